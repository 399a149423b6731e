"""Every use of JAX's private interfaces.

Eager use needs none of them. A transform raises `MissingInterfaceError` if it needs a name that the
installed release lacks.
"""

from __future__ import annotations

import inspect
from typing import Any, TypeVar

import jax
from numpy.typing import NDArray

from ..._imports import require_supported
from ..base import Array, Leaves
from ..private_names import Feature, optional

require_supported(jax)

_C = TypeVar("_C", bound=type)
_WEAK_KEYS = optional("jax._src.util.weakref_cache_key_types", set())

_SHARD_MAP = Feature("jax.shard_map")
_mark_varying = _SHARD_MAP.needs("jax._src.core.auto_insert_reshard")
_value_of_tracer = Feature("reading traced arrays").needs("jax._src.core.to_concrete_value")
_VMAP = Feature("jax.vmap")
_BatchTracer = _VMAP.needs("jax._src.interpreters.batching.BatchTracer")
_put_on_devices = optional("jax._src.interpreters.pxla.batched_device_put")

is_untraced = optional("jax._src.core.trace_state_clean", lambda: False)
"""Whether it is certain that no transform is active."""


def put_beside(array: NDArray[Any], like: Array) -> Array:
    """`jax.device_put` of a canonical dtype to the one device of `like`, in a fifth of the time."""
    if _put_on_devices is None:
        return jax.device_put(array, like.sharding if like.committed else None)
    kind = jax.core.ShapedArray(array.shape, array.dtype)
    return _put_on_devices(kind, like.sharding, [array], [like.device], like.committed)


def held_weakly(cls: _C) -> _C:
    """Keeps JAX's cache of result types from holding parameters of this class, and their plans."""
    _WEAK_KEYS.add(cls)
    return cls


def varying_alike(arrays: Leaves) -> Leaves:
    """Inside `shard_map`, marks all the arrays as varying over the same mesh axes.

    The transpose of that mark is the sum over devices that a shared operand's gradient needs.
    """
    if not (_SHARD_MAP.is_available or jax.sharding.get_abstract_mesh().manual_axes):
        return arrays
    marked: Leaves = _mark_varying(*arrays)
    return marked


def concrete(array: Array) -> Array | None:
    """The concrete value of an array, or None if it is traced or batched."""
    return _value_of_tracer(array) if isinstance(array, jax.core.Tracer) else array


def _is_batched(array: Array) -> bool:
    if not isinstance(array, jax.core.Tracer):
        return False
    _VMAP.check()
    return isinstance(array, _BatchTracer)


def mapped_axis(array: Array) -> int:
    """The axis that the innermost `vmap` has taken from an argument, or 0 if it has none."""
    return int(array.batch_dim or 0) if _is_batched(array) else 0


def out_axes_being_applied() -> list[Any]:
    """The `out_axes` of the `vmap` that is assembling its results, if one is."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_name != "vmap_f":
        frame = frame.f_back
    variables = {} if frame is None else frame.f_locals
    return jax.tree.leaves(variables["out_axes"]) if "out_flat" in variables else []


def unbatched(array: Array) -> Array | None:
    """The array inside the tracers of `vmap`, unless there is another tracer."""
    while _is_batched(array):
        array = array.val
    return None if isinstance(array, jax.core.Tracer) else array


def is_exporting(ctx: Any) -> bool:
    """Whether a lowering is for `jax.export`."""
    return bool(ctx.module_context.lowering_parameters.for_export)
