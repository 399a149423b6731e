"""Products that read only the rows of a table which meet a stored position.

The pattern is compacted to those rows, and the ordinary product runs on what is left.
"""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from .._backends.base import Array, uncompiled
from .._backends.select import backend_of
from .._engine.eager import Structure
from .._engine.pattern import wrapped
from .stored import Stored, array_of, mask_structure


def product(kind: type[Stored], name: str, given: list[Any], *args: Any, mask: Any = None) -> Any:
    """`kind._apply` of `"matmul"` or `"sampled_matmul"`, with sparse gradients for leaves."""
    operands = [kind._operand(name, "an operand", operand) for operand in given]
    takers = [backend_of(array_of(x)).autodiff.takes_sparse_gradients(name) for x in operands]
    if any(takers):
        found = _compact(kind, name, operands, args, mask)
        if found is not None:
            return found
    return kind._apply(name, operands, *args, mask=mask)


@uncompiled
def _compact(kind: type[Stored], name: str, operands: list[Any], args: Any, mask: Any) -> Any:
    # An error should speak of the shapes that were given, so the ordinary product raises it.
    with contextlib.suppress(ValueError):
        return _matmul(kind, *operands, *args) if mask is None else _sampled(kind, operands, mask)
    return None


def _matmul(kind: type[Stored], left: Any, right: Any, reduce: str) -> Any:
    if isinstance(left, Stored) == isinstance(right, Stored):
        return None
    inner = -2 if right.ndim > 1 else -1
    if isinstance(left, Stored):
        right, structure = _touched(right, inner, mask_structure("matmul", left), -1)
        left = kind._wrapped((structure, left._read("matmul"), None))
    else:
        left, structure = _touched(left, -1, mask_structure("matmul", right), inner)
        right = kind._wrapped((structure, right._read("matmul"), None))
    return kind._apply("matmul", [left, right], reduce)


def _sampled(kind: type[Stored], operands: list[Any], mask: Structure) -> Any:
    tables, compact = list(operands), mask
    for side, axis in enumerate((-2, -1)):
        if not isinstance(tables[side], Stored):
            tables[side], compact = _touched(tables[side], axis, compact, axis)
    found = kind._apply("sampled_matmul", tables, mask=compact)
    pattern: Any = mask[0]
    return kind._make(pattern, found._batch, found._dense, found._array)


def _touched(table: Array, axis: int, structure: Any, dim: int) -> tuple[Array, Any]:
    """The part of `table` along `axis` that the structure's `dim` touches, and its structure.

    Both count from the end.
    """
    pattern, batch, dense = structure
    shape, xp = batch + pattern.shape + dense, backend_of(table)
    if table.ndim < -axis or len(shape) < -dim or table.shape[axis] != shape[dim]:
        raise ValueError("the sizes differ")
    sparse_dim = len(shape) + dim - len(batch)
    if not 0 <= sparse_dim < len(pattern.shape):
        return xp.autodiff.slices(table, table.ndim + axis, np.arange(shape[dim])), structure
    positions, compact = pattern._native.compacted(sparse_dim, xp.threads())
    return xp.autodiff.slices(table, table.ndim + axis, positions), (wrapped(compact), batch, dense)
