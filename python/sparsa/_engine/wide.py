"""Gathering the slices that a wide product uses, by the framework's own indexing.

The core's planner gathers them too (`ops/product/used_slices.rs`). That comes too late for an
operand that is first converted to another dtype, or that XLA first transposes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from .._backends.base import Array, Leaves
from .._backends.interfaces import Backend
from .pattern import Structure, wrapped

_WIDE = 4
"""A matrix is wide if its dense operand has so many slices for each stored entry."""
_SMALLEST = 2**16
"""An operand with fewer elements is left whole."""


def on_used_slices(
    xp: Backend,
    structures: Sequence[Structure],
    arrays: Leaves,
    is_copied: Callable[[Array], bool],
) -> tuple[list[Structure], Leaves] | None:
    """Smaller operands for a `matmul` or `sampled_matmul`, or None if there are none.

    They give the same values. Only an array that `is_copied` whole before the product is narrowed.
    """
    sparse = [place for place, structure in enumerate(structures) if structure[0] is not None]
    pattern, batch, dense = structures[sparse[0]]
    if pattern is None or len(sparse) > 1 or dense or len(pattern.shape) < 2:
        return None
    # For each dense operand: its place, its indexed axis, and the pattern's dimension for that.
    reads = [[(1, -2, -1)], [(0, -1, -2)], [(0, -2, -2), (1, -1, -1)]][sparse[0]]
    narrowed, arrays = list(structures), list(arrays)
    for place, axis, dim in reads:
        x = arrays[place]
        is_wide = pattern.nnz * _WIDE <= pattern.shape[dim] and math.prod(x.shape) >= _SMALLEST
        if is_wide and is_copied(x):
            used, compact = pattern._native.compacted(len(pattern.shape) + dim, xp.threads())
            after = [slice(None)] * (-1 - max(axis, -x.ndim))
            arrays[place] = x = x[(..., xp.from_numpy(used, xp.device(x)), *after)]
            pattern = wrapped(compact)
            narrowed[place], narrowed[sparse[0]] = (None, (), tuple(x.shape)), (pattern, batch, ())
    return None if pattern is structures[sparse[0]][0] else (narrowed, arrays)
