"""Helpers for arrays of shape `[*batch, entries, width]`: chunks of entries, and batch axes."""

from __future__ import annotations

import math

import numpy as np

from ..arrays import Arrays
from ..base import Array, Leaves, Shape

CHUNK = 1 << 22
"""About how many elements are gathered at a time."""


def chunk_length(arrays: Leaves, shape: Shape) -> int:
    """The entries in a chunk, given the batch axes and width of the inputs and of the output."""
    shapes = {(*s[:-2], s[-1]) for s in (*(a.shape for a in arrays), shape)}
    sizes = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    return max(1, CHUNK // max(1, math.prod(sizes)))


def to_batch(xp: Arrays, terms: Array, batch: Shape) -> Array:
    """`terms` with the batch shape `batch`: summed where that has size 1, and else broadcast."""
    *own, entries, width = terms.shape
    if tuple(own) == batch:
        return terms
    full = np.broadcast_shapes(tuple(own), batch)
    kept = (1,) * (len(full) - len(batch)) + batch
    terms = xp.expand(terms, (*full, entries, width))
    summed = tuple(axis for axis, size in enumerate(full) if size != kept[axis])
    return (terms.sum(summed) if summed else xp.copy(terms)).reshape(*batch, entries, width)


def flat(xp: Arrays, vector: Array, index: Array) -> Array:
    """`vector[index]`, for an index of any shape."""
    return xp.gather(vector[:, None], index.reshape(-1)).reshape(index.shape)


def reduced(xp: Arrays, size: int, index: Array, terms: Array, reduce: str = "sum") -> Array:
    """A vector of zeros into which the vector `terms` is combined at `index`."""
    return xp.scatter(xp.full((size, 1), 0, terms), index, terms[:, None], reduce)[:, 0]


def are_equal(left: Array, right: Array) -> Array:
    """Whether all elements are equal, or are NaN in both."""
    return ((left == right) | ((left != left) & (right != right))).all()
