"""The values of a `mask` argument: a stored `False` is masked out."""

from __future__ import annotations

from typing import Any, TypeVar

from .._arguments.arrays import dtype_of, unified
from .._backends.base import Array, is_compiling
from .._backends.interfaces import Backend
from .._backends.select import backend_of
from .stored import Stored, array_of, mask_structure

_S = TypeVar("_S", bound=Stored)


def is_boolean(tensor: Any) -> bool:
    return dtype_of(array_of(tensor)) == "bool"


def beside(operation: str, array: Array, flags: Array) -> tuple[Backend, Array, Array]:
    """Both arrays in one framework and on one device: those of `array`, if the flags can move."""
    own = backend_of(flags)
    if is_compiling():
        from .._engine.graph import check_exportable

        check_exportable(operation, [flags])
    elif own is not backend_of(array) and own.tracing.is_concrete(flags):
        # The backward pass reads them, and no framework notices a change made through NumPy.
        flags = own.to_numpy(flags, operation).copy()
    xp, (array, flags) = unified(operation, [array, flags])
    return xp, array, flags if xp.places_operands else xp.to(flags, device=xp.device(array))


def narrowed(operand: Any, sparse: Any) -> Any:
    """An operand that is read at the positions of `sparse`, a tensor or a pattern, and broadcasts.

    If it is expanded and needs a gradient, it comes without the repeats that `sparse` spans.
    """
    if is_compiling() or isinstance(operand, Stored) or getattr(operand, "grad_fn", None) is None:
        return operand
    from .._backends.torch.expanded import without_dense_gradient

    return without_dense_gradient(operand, sparse.shape)


def masked_out(operation: str, result: _S, mask: Any) -> _S:
    """A `result` on the pattern of `mask`, with zeros where that stores `False`."""
    if not (isinstance(mask, Stored) and is_boolean(mask)):
        return result
    xp, values, flags = beside(operation, result._array, mask._checked(operation))
    before, after = len(result._batch) - len(mask._batch), len(result._dense) - len(mask._dense)
    flags = flags[(*[None] * before, ..., *[None] * after)]
    return result._like(xp.module.where(flags, values, xp.full((), 0, values)))


def on_mask(kind: type[_S], name: str, operands: list[Any], mask: Any) -> _S:
    """The operation `name`, whose result has the pattern of `mask`."""
    mask = kind._own(mask)
    structure = mask_structure(name, mask)
    if name != "sampled_matmul":
        operands = [
            narrowed(x, mask) if getattr(x, "ndim", 0) <= len(mask.shape) else x for x in operands
        ]
    result: _S = kind._apply(name, operands, mask=structure)
    return masked_out(name, result, mask)
