"""Planning an operation on its real patterns and sizes, and running it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from .. import _core
from .._arguments.indices import subscript
from .._backends.base import Array, Leaves, Shape, uncompiled
from .._backends.interfaces import Backend
from .pattern import Pattern, Structure, wrapped
from .wide import on_used_slices

Result: TypeAlias = tuple[tuple[Pattern, Shape, Shape] | None, Array, Array]
"""The structure of a sparse result, the result's array, and the residuals."""
Arguments: TypeAlias = dict[str, Any]
"""An operation's arguments other than its operands, by the names that `sparsa-call` declares."""


def plan(
    xp: Backend, name: str, structures: Sequence[Structure], arguments: Arguments
) -> _core.Call:
    operands = [(None if p is None else p._native, batch, dense) for p, batch, dense in structures]
    return _core.plan(name, operands, arguments, xp.threads(), subscript)


def result_of(call: _core.Call) -> tuple[Pattern, Shape, Shape] | None:
    """The structure of the call's result, or None if that is dense."""
    result = call.result
    return None if result is None else (wrapped(result[0]), result[1], result[2])


def together(xp: Backend, name: str, arrays: Leaves, count: int) -> tuple[Leaves, str]:
    """The arrays, moved to one device, and the dtype to which the first `count` promote."""
    if len(arrays) == 1:
        return arrays, xp.dtype(arrays[0])
    devices = [] if xp.places_operands else [xp.device(array) for array in arrays]
    if any(device != devices[0] for device in devices):
        # As in PyTorch, a zero-dimensional CPU tensor may be combined with any device.
        pairs = zip(arrays, devices, strict=True)
        found = sorted({str(device) for x, device in pairs if x.ndim or str(device) != "cpu"})
        if len(found) > 1:
            raise ValueError(f"{name}: the operands are on different devices, {found}")
        arrays = [xp.to(array, device=found[0]) for array in arrays]
    return arrays, xp.common_dtype(arrays[:count])


def finished(xp: Backend, is_product: bool, output: Array, dtype: str) -> Array:
    """`output` in the result's dtype, which autocast may lower for a product."""
    return xp.cast(output, xp.product_dtype(output, dtype) if is_product else dtype)


def _types(xp: Backend, call: _core.Call, common: str) -> tuple[str, str]:
    """The working dtype and the result's."""
    return call.types(common, xp.default_float(), xp.widest_int(), xp.sums_as_numpy)


def run(xp: Backend, call: _core.Call, arrays: Leaves, residuals: Array = None) -> Result:
    count = len(arrays) - (call.index_input is not None)
    arrays, common = together(xp, call.name, arrays, count)
    working, dtype = _types(xp, call, common)
    inputs = [*[xp.cast_operand(array, working) for array in arrays[:count]], *arrays[count:]]
    outputs, left = xp.dispatcher.run(call, inputs, residuals)
    return result_of(call), finished(xp, call.is_product, outputs[0], dtype), left


@uncompiled
def apply(
    xp: Backend,
    name: str,
    structures: Sequence[Structure],
    arguments: Arguments,
    arrays: Leaves,
    residuals: Array,
) -> Result:
    call = plan(xp, name, structures, arguments)
    if name in ("matmul", "sampled_matmul"):

        def is_copied(x: Array) -> bool:
            working = _types(xp, call, xp.common_dtype(arrays))[0]
            return working != xp.dtype(x) or xp.may_be_rearranged(x)

        if narrowed := on_used_slices(xp, structures, arrays, is_copied):
            smaller = plan(xp, name, narrowed[0], arguments)
            return result_of(call), *run(xp, smaller, narrowed[1], residuals)[1:]
    return run(xp, call, arrays, residuals)
