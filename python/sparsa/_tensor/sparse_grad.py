"""Products with `sparse_grad=True`, which read only the needed rows of a dense operand.

The pattern is renumbered to those rows, and the ordinary product runs on the smaller operands.
"""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from .._backends.base import Array, uncompiled
from .._backends.select import backend_of
from .._engine.pattern import Structure, wrapped
from .base import TensorBase, array_of


def product(
    kind: type[TensorBase], name: str, given: list[Any], mask: Any = None, **arguments: Any
) -> Any:
    """`kind._apply` of `"matmul"` or `"sampled_matmul"`, with sparse gradients for leaves."""
    operands = [kind._operand(name, "an operand", operand) for operand in given]
    supported = [backend_of(array_of(x)).autodiff.takes_sparse_gradients(name) for x in operands]
    if any(supported):
        found = _compact(kind, name, operands, arguments, mask)
        if found is not None:
            return found
    return kind._apply(name, operands, mask=mask, **arguments)


@uncompiled
def _compact(
    kind: type[TensorBase], name: str, operands: list[Any], arguments: Any, mask: Any
) -> Any:
    # An error should speak of the shapes that were given, so the ordinary product raises it.
    with contextlib.suppress(ValueError):
        return (
            _matmul(kind, *operands, **arguments)
            if mask is None
            else _sampled(kind, operands, mask)
        )
    return None


def _matmul(kind: type[TensorBase], left: Any, right: Any, reduce: str) -> Any:
    if isinstance(left, TensorBase) == isinstance(right, TensorBase):
        return None
    inner = -2 if right.ndim > 1 else -1
    if isinstance(left, TensorBase):
        right, structure = _touched(right, inner, kind._mask_structure("matmul", left), -1)
        left = kind._wrapped((structure, left._read("matmul"), None))
    else:
        left, structure = _touched(left, -1, kind._mask_structure("matmul", right), inner)
        right = kind._wrapped((structure, right._read("matmul"), None))
    return kind._apply("matmul", [left, right], reduce=reduce)


def _sampled(kind: type[TensorBase], operands: list[Any], mask: Structure) -> Any:
    tables, compact = list(operands), mask
    for side, axis in enumerate((-2, -1)):
        if not isinstance(tables[side], TensorBase):
            tables[side], compact = _touched(tables[side], axis, compact, axis, mask[0])
    found = kind._apply("sampled_matmul", tables, mask=compact)
    pattern: Any = mask[0]
    return kind._make(pattern, found._batch, found._dense, found._array)


def _touched(
    table: Array, axis: int, structure: Any, dim: int, owner: Any = None
) -> tuple[Array, Any]:
    """The slices of `table` along `axis` that the structure's `dim` uses, and the new structure.

    `axis` and `dim` are negative. `owner` is a longer-lived pattern that uses the same slices.
    """
    pattern, batch, dense = structure
    shape, xp = batch + pattern.shape + dense, backend_of(table)
    if table.ndim < -axis or len(shape) < -dim or table.shape[axis] != shape[dim]:
        raise ValueError("the sizes differ")
    sparse_dim = len(shape) + dim - len(batch)
    if not 0 <= sparse_dim < len(pattern.shape):
        return xp.autodiff.slices(table, table.ndim + axis, np.arange(shape[dim]), {}), structure
    positions, compact = pattern._native.compacted(sparse_dim, xp.threads())
    cache = vars(owner or pattern).setdefault(f"_used along {sparse_dim}", {})
    taken = xp.autodiff.slices(table, table.ndim + axis, positions, cache)
    return taken, (wrapped(compact), batch, dense)
