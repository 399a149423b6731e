"""Transposing, reshaping and taking diagonals."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._backends.base import Array
from ..base import T, TensorBase


def _listed(items: tuple[Any, ...]) -> tuple[Any, ...]:
    """Arguments that were given either one by one or as one sequence."""
    return tuple(items[0]) if len(items) == 1 and isinstance(items[0], (tuple, list)) else items


def reverse_dims(self: T) -> T:
    return self._apply_view("permute", dims=tuple(range(self.ndim - 1, -1, -1)))


def t(self: T) -> T:
    """The transpose of a matrix."""
    if self.ndim > 2:
        raise ValueError(f"t: the tensor has shape {self.shape}, but a matrix is needed")
    return reverse_dims(self)


def transpose(self: T, dim0: int | Sequence[int] | None = None, dim1: int | None = None) -> T:
    """Swaps two dimensions. As in NumPy, it is `T` without arguments and `permute` with a list."""
    if dim0 is None and dim1 is None:
        return reverse_dims(self)
    if isinstance(dim0, (tuple, list)) and dim1 is None:
        return permute(self, dim0)
    return self._apply_view("transpose", dim0=dim0, dim1=dim1)


def permute(self: T, *dims: int | Sequence[int]) -> T:
    """Reorders the dimensions."""
    return self._apply_view("permute", dims=_listed(dims))


def reshape(self: T, *shape: int | Sequence[int]) -> T:
    """Gives the elements, in row-major order, another shape. One size may be −1."""
    return self._apply_view("reshape", shape=_listed(shape))


def flatten(self: T, start_dim: int = 0, end_dim: int = -1) -> T:
    """Merges the dimensions from `start_dim` to `end_dim` into one."""
    return self._apply_view("flatten", start_dim=start_dim, end_dim=end_dim)


def broadcast_to(self: T, *size: int | Sequence[int]) -> T:
    """Repeats the entries along dimensions of size 1, and new leading ones."""
    return self._apply_sparse("broadcast_to", shape=_listed(size))


def squeeze(self: T, dim: int | Sequence[int] | None = None) -> T:
    """Removes the dimensions of size 1: all of them, or those among `dim`."""
    return self._apply_view("squeeze", dim=dim)


def unsqueeze(self: T, dim: int) -> T:
    """Inserts a dimension of size 1."""
    return self._apply_view("unsqueeze", dim=dim)


def diagonal(self: T, offset: int = 0, dim1: int = 0, dim2: int = 1) -> T:
    """A diagonal of two dimensions, as a sparse last dimension."""
    return self._apply_view("diagonal", offset=offset, dim1=dim1, dim2=dim2)


def trace(self: TensorBase) -> Array:
    """The sum of the main diagonal of a matrix."""
    return self._apply_unary("trace")


def tril(self: T, diagonal: int = 0) -> T:
    """The entries on and below a diagonal of the last two dimensions."""
    return self._apply_sparse("tril", diagonal=diagonal)


def triu(self: T, diagonal: int = 0) -> T:
    """The entries on and above a diagonal of the last two dimensions."""
    return self._apply_sparse("triu", diagonal=diagonal)
