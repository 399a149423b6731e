"""Operations on the pattern of a `mask` argument, in which a stored `False` is masked out."""

from __future__ import annotations

from typing import Any

from .._arguments.arrays import dtype_of, unified
from .._backends.base import Array, is_compiling
from .._backends.interfaces import Backend
from .._backends.select import backend_of
from .base import T, TensorBase, array_of


def is_boolean(tensor: Any) -> bool:
    return dtype_of(array_of(tensor)) == "bool"


def colocate(operation: str, array: Array, flags: Array) -> tuple[Backend, Array, Array]:
    """Brings `flags` to the backend and device of `array`, or if they are traced, the reverse."""
    own = backend_of(flags)
    if is_compiling():
        from .._engine.graph import check_exportable

        check_exportable(operation, [flags])
    elif own is not backend_of(array) and own.tracing.is_concrete(flags):
        # The backward pass reads them, and no framework notices a change made through NumPy.
        flags = own.to_numpy(flags, operation).copy()
    xp, (array, flags) = unified(operation, [array, flags])
    return xp, array, flags if xp.places_operands else xp.to(flags, device=xp.device(array))


def without_repeats(operand: Any, sparse: Any) -> Any:
    """Prepares a dense operand that is read at the positions of `sparse`, a tensor or a pattern.

    The gradient of an expanded PyTorch tensor would be dense. So its expanded dimensions are cut
    back to size 1 where `sparse` broadcasts them anyway.
    """
    if (
        is_compiling()
        or isinstance(operand, TensorBase)
        or getattr(operand, "grad_fn", None) is None
    ):
        return operand
    from .._backends.torch.expanded import without_dense_gradient

    return without_dense_gradient(operand, sparse.shape)


def masked_out(operation: str, result: T, mask: Any) -> T:
    """Zeroes `result`, which has the pattern of `mask`, where `mask` stores `False`."""
    if not (isinstance(mask, TensorBase) and is_boolean(mask)):
        return result
    xp, values, flags = colocate(operation, result._array, mask._checked(operation))
    before, after = len(result._batch) - len(mask._batch), len(result._dense) - len(mask._dense)
    flags = flags[(*[None] * before, ..., *[None] * after)]
    return result._like(xp.module.where(flags, values, xp.full((), 0, values)))


def on_mask(
    kind: type[T], name: str, operands: list[Any], mask: Any, *, elementwise: bool = True
) -> T:
    """Runs the operation `name`, whose result has the pattern of `mask`.

    The operands of an `elementwise` one broadcast, so expanded ones are not copied in full.
    """
    mask = kind._coerce(mask)
    structure = kind._mask_structure(name, mask)
    if elementwise:
        operands = [
            without_repeats(x, mask) if getattr(x, "ndim", 0) <= len(mask.shape) else x
            for x in operands
        ]
    result: T = kind._apply(name, operands, mask=structure)
    return masked_out(name, result, mask)
