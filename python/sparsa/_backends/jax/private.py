"""Every use of JAX's private interfaces. One that a release lacks is an `ImportError`."""

from __future__ import annotations

import inspect
from typing import Any, TypeVar

import jax

from ..._imports import private_name, require_supported
from ..base import Array, Leaves

require_supported("jax")

_C = TypeVar("_C", bound=type)
_WEAK_KEYS = private_name("jax._src.util.weakref_cache_key_types")
_CORE = private_name("jax._src.core", having="auto_insert_reshard to_concrete_value")
_BATCH_TRACER = private_name("jax._src.interpreters.batching.BatchTracer")


def held_weakly(cls: _C) -> _C:
    """Keeps JAX's cache of result types from holding parameters of this class, and their plans."""
    _WEAK_KEYS.add(cls)
    return cls


def varying_alike(arrays: Leaves) -> Leaves:
    """Inside `shard_map`, the arrays marked as differing between the same devices.

    The transpose of that mark is the sum over devices that a shared operand's gradient needs.
    """
    marked: Leaves = _CORE.auto_insert_reshard(*arrays)
    return marked


def concrete(array: Array) -> Array | None:
    """The numbers behind an array, unless a transform hides them."""
    return _CORE.to_concrete_value(array)


def mapped_axis(array: Array) -> int:
    """The axis that the innermost `vmap` has taken from an argument, or 0 if it has none."""
    return int(array.batch_dim or 0) if isinstance(array, _BATCH_TRACER) else 0


def out_axes_being_applied() -> list[Any]:
    """The `out_axes` of the `vmap` that is assembling its results, if one is."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_name != "vmap_f":
        frame = frame.f_back
    variables = {} if frame is None else frame.f_locals
    return jax.tree.leaves(variables["out_axes"]) if "out_flat" in variables else []


def unbatched(array: Array) -> Array | None:
    """The array inside the tracers of `vmap`, unless there is another tracer."""
    while isinstance(array, _BATCH_TRACER):
        array = array.val
    return None if isinstance(array, jax.core.Tracer) else array


def is_committed(array: Any) -> bool:
    """Whether the array was placed on its device on purpose, so that results must stay there."""
    return bool(getattr(array, "_committed", False))


def is_exporting(ctx: Any) -> bool:
    """Whether a lowering is for `jax.export`."""
    return bool(ctx.module_context.lowering_parameters.for_export)
