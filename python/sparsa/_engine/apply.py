"""Running an operation without the native fast path: in a graph if one is traced, else eagerly."""

from __future__ import annotations

from collections.abc import Sequence

from .._arguments.arrays import unified
from .._backends.base import Array, Leaves, is_compiling
from .._backends.select import backend_of
from . import eager
from .eager import Arguments, Result
from .pattern import Structure


def apply(
    name: str,
    structures: Sequence[Structure],
    arguments: Arguments,
    arrays: Leaves,
    residuals: Array = None,
) -> Result:
    """Runs the operation `name` on `arrays`. Structures without an array are masks."""
    if not arrays:
        raise ValueError(f"{name}: at least one tensor is needed")
    if is_compiling():
        from .graph import check_exportable

        check_exportable(name, arrays)
    xp, arrays = unified(name, arrays)
    # The core also finds a state by its values, as it must if that was made on another backend.
    if residuals is not None and backend_of(residuals) is not xp:
        residuals = None
    if name in ("matmul", "sampled_matmul", "einsum", "tensordot"):
        storage = tuple([xp.memory_order(array) for array in arrays])
        if storage != ("rows",) * len(storage):
            arguments = {**arguments, "storage": storage}
    if is_compiling() or xp.tracing.is_symbolic(array.shape for array in arrays):
        from .graph import apply_in_graph

        result = apply_in_graph(name, structures, arguments, arrays, residuals)
        if result is not None:
            return result
    return eager.apply(xp, name, structures, arguments, arrays, residuals)
