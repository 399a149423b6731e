"""Indexing, and changes of shape."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from .._backends.base import Array
from .._errors import blaming
from .inspect import Inspection

if TYPE_CHECKING:
    from typing_extensions import Self


def _listed(items: tuple[Any, ...]) -> tuple[Any, ...]:
    """Arguments that were given either one by one or as one sequence."""
    return tuple(items[0]) if len(items) == 1 and isinstance(items[0], (tuple, list)) else items


class Shaping(Inspection):
    def _shaped(self, name: str, *args: Any) -> Self:
        result: Self = self._do(name, *args)
        return result

    def __getitem__(self, key: Any) -> Any:
        """Indexes by NumPy's rules. The result is sparse until no sparse dimension remains."""
        return self._do("index", *(key if isinstance(key, tuple) else (key,)))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len: the tensor has no dimensions")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    @blaming("index_select")
    def index_select(self, dim: int, index: Any) -> Self:
        """The positions `index`, which may repeat, along `dim`."""
        return self._shaped("index_select", dim, index)

    @property
    def T(self) -> Self:
        """The dimensions in reverse. It swaps `csr` with `csc` and shares their values."""
        return self._shaped("permute", tuple(range(self.ndim - 1, -1, -1)))

    @property
    def mT(self) -> Self:
        """The last two dimensions swapped."""
        return self.transpose(-2, -1)

    def t(self) -> Self:
        """The transpose of a matrix."""
        if self.ndim > 2:
            raise ValueError(f"t: the tensor has shape {self.shape}, but a matrix is needed")
        return self.T

    def transpose(self, dim0: int, dim1: int) -> Self:
        """Swaps two dimensions."""
        return self._shaped("transpose", dim0, dim1)

    def permute(self, *dims: int | Sequence[int]) -> Self:
        """Reorders the dimensions."""
        return self._shaped("permute", _listed(dims))

    def reshape(self, *shape: int | Sequence[int]) -> Self:
        """The same elements, in row-major order, in another shape. One size may be −1."""
        return self._shaped("reshape", _listed(shape))

    def squeeze(self, dim: int | Sequence[int] | None = None) -> Self:
        """Drops those of `dim`, or of all dimensions, whose size is 1."""
        return self._shaped("squeeze", dim)

    def unsqueeze(self, dim: int) -> Self:
        """Inserts a dimension of size 1."""
        return self._shaped("unsqueeze", dim)

    def diagonal(self, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Self:
        """A diagonal of two dimensions, as a sparse last dimension."""
        return self._shaped("diagonal", offset, dim1, dim2)

    def trace(self) -> Array:
        """The sum of the main diagonal of a matrix."""
        return self._do("trace")

    def tril(self, diagonal: int = 0) -> Self:
        """The entries on and below a diagonal of the last two dimensions."""
        return self._shaped("tril", diagonal)

    def triu(self, diagonal: int = 0) -> Self:
        """The entries on and above a diagonal of the last two dimensions."""
        return self._shaped("triu", diagonal)
