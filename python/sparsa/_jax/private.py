"""Every use of JAX's private interfaces."""

from __future__ import annotations

from typing import Any, TypeVar

from jax._src import core, util

from .._backend import Array, Leaves
from .._imports import require_supported

require_supported("jax")

_C = TypeVar("_C", bound=type)


def held_weakly(cls: _C) -> _C:
    """Keeps JAX's cache of result types from holding parameters of this class, and their plans."""
    util.weakref_cache_key_types.add(cls)
    return cls


def varying_alike(arrays: Leaves) -> Leaves:
    """Inside `shard_map`, the arrays marked as differing between the same devices.

    The transpose of that mark is the sum over devices that a shared operand's gradient needs.
    """
    marked: Leaves = core.auto_insert_reshard(*arrays)
    return marked


def concrete(array: Array) -> Array | None:
    """The numbers behind an array, unless a transform hides them."""
    return core.to_concrete_value(array)


def is_committed(array: Any) -> bool:
    """Whether the array was placed on its device on purpose, so that results must stay there."""
    return bool(getattr(array, "_committed", False))
