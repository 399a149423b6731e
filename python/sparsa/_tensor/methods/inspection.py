"""The sizes, values and indices of a tensor."""

from __future__ import annotations

import math
from typing import Any

from ..._arguments.checks import integer
from ..._backends.base import COMPLEX, FLOAT, Array, is_compiling
from ..._errors import OutOfRangeError
from ..base import TensorBase


def dim(self: TensorBase) -> int:
    """The number of dimensions."""
    return self.ndim


def size(self: TensorBase, dim: int | None = None) -> Any:
    """The shape, or the size of one dimension."""
    shape = self.shape
    if dim is not None and not -len(shape) <= integer("size", "dim", dim) < len(shape):
        raise OutOfRangeError(f"size: dim {dim} is out of range for {len(shape)} dimensions")
    return shape if dim is None else shape[dim]


def numel(self: TensorBase) -> int:
    """The number of elements, stored or not."""
    return math.prod(self.shape)


def is_floating_point(self: TensorBase) -> bool:
    """Whether the values have a real floating-point dtype."""
    return self._backend.dtype(self._array) in FLOAT


def is_complex(self: TensorBase) -> bool:
    """Whether the values are complex."""
    return self._backend.dtype(self._array) in COMPLEX


def sparse_dim(self: TensorBase) -> int:
    """The number of dimensions that the pattern has."""
    return len(self._pattern.shape)


def dense_dim(self: TensorBase) -> int:
    """The number of trailing dimensions that are stored in full at each position."""
    return len(self._dense)


def values(self: TensorBase) -> Array:
    """The array of stored values, not a copy, in the order of the layout.

    Its shape is `(*batch, nnz, *dense)`, with `blocks, rows, columns` in place of `nnz` in a block
    layout.
    """
    return self._read("values")


def _index_array(self: TensorBase, *which: bool) -> Array:
    """The coordinates, or with `which = (by_columns, offsets)` an array of a compressed layout."""
    if is_compiling():
        from ..._engine.graph import index_array_in_graph

        return index_array_in_graph(self._pattern, which, self._array)
    native = self._pattern._native
    array = native.compressed(*which) if which else native.indices()
    return self._backend.copied_from_numpy(array, self.device)


def indices(self: TensorBase) -> Array:
    """A copy of the coordinates, `(sparse_dim, nnz)`, in the values' order, for any layout."""
    return _index_array(self)


def crow_indices(self: TensorBase) -> Array:
    """A copy of the row offsets of `csr` or `bsr`."""
    return _index_array(self, False, True)


def col_indices(self: TensorBase) -> Array:
    """A copy of the column indices of `csr` or `bsr`."""
    return _index_array(self, False, False)


def ccol_indices(self: TensorBase) -> Array:
    """A copy of the column offsets of `csc` or `bsc`."""
    return _index_array(self, True, True)


def row_indices(self: TensorBase) -> Array:
    """A copy of the row indices of `csc` or `bsc`."""
    return _index_array(self, True, False)
