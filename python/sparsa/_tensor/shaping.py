"""Indexing, and changes of shape and of layout."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from .. import _core
from .._arguments.arrays import is_foreign_sparse
from .._arguments.checks import integer
from .._arguments.indices import layout_name
from .._backends.base import Array, is_compiling
from .._backends.select import backend_of
from .._errors import blaming
from .inspect import Inspection
from .stored import Stored

if TYPE_CHECKING:
    from typing_extensions import Self


def _listed(items: tuple[Any, ...]) -> tuple[Any, ...]:
    """Arguments that were given either one by one or as one sequence."""
    return tuple(items[0]) if len(items) == 1 and isinstance(items[0], (tuple, list)) else items


def _is_expanded_mask(item: Any) -> bool:
    if is_compiling() or isinstance(item, Stored) or getattr(item, "ndim", 0) < 2:
        return False
    if is_foreign_sparse(item) or not str(getattr(item, "dtype", "")).endswith("bool"):
        return False
    return backend_of(item).unexpanded(item) is not item


def subscripts(key: Any) -> tuple[Any, ...]:
    """The items between brackets, with sparse and expanded masks as the core takes them."""
    items = key if isinstance(key, tuple) else (key,)
    for item in items:
        if isinstance(item, Stored) or _is_expanded_mask(item):
            masks = [Stored._interop.to_sparse(x) if _is_expanded_mask(x) else x for x in items]
            return tuple([x._as_subscript() if hasattr(x, "_as_subscript") else x for x in masks])
    return items


class Shaping(Inspection):
    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # Otherwise PyTorch reads `x[mask]` as `x[mask[0], mask[1], ...]`.
        _core.hide_sequence_length(cls)

    def to_dense(self) -> Array:
        """The dense array."""
        return self._do("to_dense")

    def to_sparse(
        self, sparse_dim: int | None = None, *, layout: Any = None, blocksize: Any = None
    ) -> Self:
        """The same tensor in another layout, or with another number of sparse dimensions.

        What is not given stays, except that a new layout has blocks of 1 × 1 by default. If
        nothing changes, this tensor is returned.
        """
        result = self._shaped("to_sparse", sparse_dim, layout_name(layout), blocksize)
        return self if result._array is self._array and result._pattern is self._pattern else result

    def __getitem__(self, key: Any) -> Any:
        """Indexes by NumPy's rules. The result is sparse until no sparse dimension remains."""
        return self._do("index", *subscripts(key))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len: the tensor has no dimensions")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def __reversed__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self) - 1, -1, -1))

    @blaming("index_select")
    def index_select(self, dim: int, index: Any) -> Self:
        """The positions `index`, which may repeat, along `dim`."""
        return self._shaped("index_select", dim, index)

    def narrow(self, dim: int, start: int, length: int) -> Self:
        """The `length` positions along `dim` from `start` on."""
        return self._shaped("narrow", dim, start, length)

    @blaming("select")
    def select(self, dim: int, index: int) -> Any:
        """The position `index` along `dim`, without that dimension."""
        self.size(integer("select", "dim", dim))
        return self[(*[slice(None)] * (dim % self.ndim), integer("select", "index", index))]

    @blaming("unbind")
    def unbind(self, dim: int = 0) -> tuple[Any, ...]:
        """`select` of every position along `dim`."""
        count = self.size(integer("unbind", "dim", dim))
        return tuple([self.select(dim, index) for index in range(count)])

    @blaming("split")
    def split(self, split_size: int | Sequence[int], dim: int = 0) -> tuple[Self, ...]:
        """Consecutive parts along `dim`: of these sizes, or all but the last of this one."""
        total = self.size(integer("split", "dim", dim))
        if isinstance(split_size, (list, tuple)):
            sizes = [integer("split", "a size", size) for size in split_size]
        elif integer("split", "split_size", split_size) > 0:
            step = integer("split", "split_size", split_size)
            sizes = [min(step, total - start) for start in range(0, max(total, 1), step)]
        else:
            sizes = [integer("split", "split_size", split_size)]
        if sum(sizes) != total or min([0, *sizes]) < 0:
            raise ValueError(f"split: split_size is {split_size}, but the size to cut is {total}")
        parts, start = [], 0
        for size in sizes:
            parts.append(self.narrow(dim, start, size))
            start += size
        return tuple(parts)

    @blaming("chunk")
    def chunk(self, chunks: int, dim: int = 0) -> tuple[Self, ...]:
        """`split` into at most so many equal parts, of which the last may be shorter."""
        if integer("chunk", "chunks", chunks) < 1:
            raise ValueError(f"chunk: chunks is {chunks}, but it must be positive")
        total = self.size(integer("chunk", "dim", dim))
        return self.split(-(-total // chunks) if total else [0] * chunks, dim)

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

    def transpose(self, dim0: int | Sequence[int] | None = None, dim1: int | None = None) -> Self:
        """Swaps two dimensions. As in NumPy, it is `T` with neither and `permute` with a list."""
        if dim0 is None and dim1 is None:
            return self.T
        if isinstance(dim0, (tuple, list)) and dim1 is None:
            return self.permute(dim0)
        return self._shaped("transpose", dim0, dim1)

    def permute(self, *dims: int | Sequence[int]) -> Self:
        """Reorders the dimensions."""
        return self._shaped("permute", _listed(dims))

    def reshape(self, *shape: int | Sequence[int]) -> Self:
        """The same elements, in row-major order, in another shape. One size may be −1."""
        return self._shaped("reshape", _listed(shape))

    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> Self:
        """Merges the dimensions from `start_dim` to `end_dim` into one."""
        return self._shaped("flatten", start_dim, end_dim)

    def broadcast_to(self, *size: int | Sequence[int]) -> Self:
        """Repeats the entries along dimensions of size 1, and new leading ones."""
        return self._shaped("broadcast_to", _listed(size))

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
