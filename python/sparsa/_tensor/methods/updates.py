"""New tensors with some elements replaced. The pattern grows as needed."""

from __future__ import annotations

from typing import Any

from ..._arguments.arrays import assigned, lossless
from ..._errors import reported_as
from ..base import T, TensorBase
from .indexing import subscripts


def _updated(self: T, name: str, values: Any, **arguments: Any) -> T:
    values = self._coerce(values)
    if isinstance(values, TensorBase):
        values = values._like(assigned(name, values._read(name), self._array))
    else:
        values = assigned(name, lossless(values, self._array), self._array)
    result: T = self._apply(name, [self, values], **arguments)
    return result


@reported_as("index_put")
def index_put(self: T, indices: Any, values: Any, accumulate: bool = False) -> T:
    """A copy after `copy[indices] = values`, or with `accumulate` after adding `values` there.

    `indices` is a tuple or list with an item for each dimension that it indexes, by NumPy's
    rules. The result stores every position that it names. If a position is repeated the last value
    wins, and with `accumulate` all are added.
    """
    key = tuple(indices) if isinstance(indices, list) else indices
    return _updated(
        self, "index_put", values, accumulate=accumulate, key=subscripts(type(self), key)
    )


def diagonal_scatter(self: T, values: Any, offset: int = 0, dim1: int = 0, dim2: int = 1) -> T:
    """A copy that stores `values`, broadcast, along a whole diagonal; see `diagonal`."""
    return _updated(self, "diagonal_scatter", values, offset=offset, dim1=dim1, dim2=dim2)


def extend(self: T, other: Any) -> T:
    """A copy that also stores zeros at the positions of `other`, so that they get a gradient."""
    result: T = self._apply("extend", [self], mask=self._mask_structure("extend", other))
    return result
