"""Running a call on JAX's arrays, eagerly or as part of a compiled program."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.interpreters import mlir

from ... import _core
from .. import portable
from ..base import Array, Leaves, Shape
from . import constants, private
from .arrays import ARRAYS

PORTABLE_ON_CPU = False
"""Sends CPU arrays down the path of other devices, so that it can be tested without one."""

RESIDUALS = jax.ShapeDtypeStruct((6,), np.uint32)
"""The type of an array that refers to residuals."""

_TARGET = "sparsa_kernel"
# A view is left to XLA, which may not have to copy it.
_NATIVE = _core.Tensors.of_numpy(lambda call, arrays: [None])


@private.held_weakly
@dataclass(frozen=True, repr=False)
class Bound:
    """The primitive's parameter. It compares by value, so XLA can merge equal calls."""

    call: _core.Call
    takes_residuals: bool
    """Whether the last input is the residuals of an earlier call."""
    keeps_residuals: bool
    """Whether the last output is this call's residuals."""

    def __repr__(self) -> str:
        return self.call.name

    def split(self, arrays: Leaves) -> tuple[Leaves, Array]:
        """The inputs, and the residuals or None."""
        return (arrays[:-1], arrays[-1]) if self.takes_residuals else (arrays, None)

    def outputs(self, working: Any) -> list[tuple[Shape, Any]]:
        """The shape and the dtype of each output."""
        dtypes = [working if own is None else np.dtype(own) for own in self.call.dtypes]
        return list(zip(self.call.shapes, dtypes, strict=True))

    def portably(self, *arrays: Array) -> Leaves:
        """The outputs for a compiled graph. Its steps on the host keep their own residuals."""
        forms, inputs = portable.forms_for_graph(self.call), self.split(arrays)[0]
        with jax.numpy_rank_promotion("allow"):
            outputs = portable.interpret(ARRAYS, self.call.lowered(forms), inputs, forms)
        return [*outputs, *[np.zeros(RESIDUALS.shape, RESIDUALS.dtype)] * self.keeps_residuals]


def eagerly(*arrays: Array, bound: Bound) -> Leaves:
    """Runs a call without compiling, so that a new pattern is cheap and errors stay typed."""
    inputs, residuals = bound.split(arrays)
    placed = [array.sharding for array in inputs if getattr(array, "committed", False)]
    devices = {device for array in inputs for device in getattr(array, "devices", tuple)()}
    on_cpu = not PORTABLE_ON_CPU and all(device.platform == "cpu" for device in devices)
    where = _whole(max(placed, key=lambda sharding: sharding.num_devices)) if placed else None
    given = [] if residuals is None else np.asarray(residuals).view(np.int64).tolist()
    if on_cpu:
        found, left = bound.call.run([np.asarray(array) for array in inputs], given, 0)
        like = _on_one_cpu(inputs)
        outputs = [
            jax.device_put(output, where) if like is None else private.put_beside(output, like)
            for output in found
        ]
    else:
        host = portable.Host(given)
        with jax.numpy_rank_promotion("allow"):
            found = portable.run(ARRAYS, bound.call, [*map(jax.numpy.asarray, inputs)], host)
        outputs = [jax.device_put(output, where) for output in found]
        left = host.residuals[-1] if host.residuals else np.zeros(3, np.int64)
    if bound.keeps_residuals and left is not None:
        outputs.append(jax.device_put(left.view(RESIDUALS.dtype).copy(), where))
        # JAX's array owns nothing, so this keeps the residuals for as long as it lives.
        weakref.finalize(outputs[-1], id, left)
    return outputs


def directly(name: str, operands: Sequence[Any], arguments: dict[str, Any], mask: Any) -> Any:
    """`Dispatcher.fast_path`, for floating-point arrays on one CPU while no transform is active."""
    if PORTABLE_ON_CPU or not private.is_untraced():
        return None
    arrays = [getattr(operand, "_array", operand) for operand in operands]
    like = _on_one_cpu(arrays)
    if like is None or arrays[0].dtype.kind not in "fc":
        return None
    indexed = _core.takes_indices(name)
    if any(array.dtype != arrays[0].dtype for array in arrays[1 : len(arrays) - indexed]):
        return None
    views = [np.asarray(array) for array in arrays]
    on_host = [
        view if operand is array else operand._like(view)
        for operand, array, view in zip(operands, arrays, views, strict=True)
    ]
    found = _NATIVE.apply(name, on_host, arguments, mask, 0, None)
    structure, output = found if type(found) is tuple else (None, found)
    if output is None:
        return None
    same = [array for array, view in zip(arrays, views, strict=True) if view is output]
    output = same[0] if same else private.put_beside(output, like)
    return output if structure is None else (structure, output)


def _on_one_cpu(arrays: Leaves) -> Array:
    """The array whose placement a result gets, if all are plain arrays on one CPU; else None."""
    like: Array = None
    for array in arrays:
        if isinstance(array, jax.core.Tracer) or not isinstance(array, jax.Array):
            return None
        if like is not None and array.sharding != like.sharding:
            return None
        dtype = array.dtype
        if not isinstance(dtype, np.dtype) or jax.dtypes.canonicalize_dtype(dtype) != dtype:
            return None
        like = array if like is None or array.committed else like
    is_plain = (
        like is not None
        and isinstance(like.sharding, jax.sharding.SingleDeviceSharding)
        and like.device.platform == "cpu"
        and jax.sharding.get_abstract_mesh().empty
    )
    return like if is_plain else None


def _whole(sharding: Any) -> Any:
    """The sharding that puts a full copy on each device of `sharding`."""
    named = isinstance(sharding, jax.NamedSharding)
    return sharding.update(spec=jax.P()) if named else sharding


def lowered_for_cpu(ctx: mlir.LoweringRuleContext, *operands: Any, bound: Bound) -> Any:
    if PORTABLE_ON_CPU:
        return lowered_portably(ctx, *operands, bound=bound)
    call, patterns, handles = _core.xla_attributes(bound.call, private.is_exporting(ctx))
    # Unless it is exported, the program only refers to its patterns. The handles keep them alive
    # until XLA has built the executable, and stop the executable from being pickled.
    for handle in handles:
        ctx.module_context.add_keepalive(handle)
    return jax.ffi.ffi_lowering(_TARGET)(ctx, *operands, call=call, patterns=patterns)


def lowered_portably(ctx: mlir.LoweringRuleContext, *operands: Any, bound: Bound) -> Any:
    return mlir.lower_fun(constants.with_shared(bound.portably))(ctx, *operands)


def _register_handler() -> None:
    """Registers the custom call. An exported program may need it before any other use."""
    capsules = _core.xla_capsules()
    state: Any = {name: capsules[name] for name in ("type_id", "type_info")}
    jax.ffi.register_ffi_type(_TARGET, state)
    jax.ffi.register_ffi_target(
        _TARGET, {stage: capsules[stage] for stage in ("instantiate", "execute")}
    )


_register_handler()
