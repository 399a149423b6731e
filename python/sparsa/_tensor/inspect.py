"""Looking at a sparse tensor, and PyTorch's autograd attributes."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from .._arguments.checks import integer
from .._backends.base import COMPLEX, FLOAT, INEXACT, Array, Shape, is_compiling
from .._engine.pattern import LAYOUTS, Pattern
from .._errors import OutOfRangeError
from .stored import Stored

if TYPE_CHECKING:
    from typing_extensions import Self


class Inspection(Stored):
    @property
    def shape(self) -> Shape:
        """The batch dimensions, then the sparse ones, then the dense ones."""
        return self._shape("shape")

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self.shape)

    def dim(self) -> int:
        """The number of dimensions."""
        return self.ndim

    def size(self, dim: int | None = None) -> Any:
        """The shape, or the size of one dimension."""
        shape = self.shape
        if dim is not None and not -len(shape) <= integer("size", "dim", dim) < len(shape):
            raise OutOfRangeError(f"size: dim {dim} is out of range for {len(shape)} dimensions")
        return shape if dim is None else shape[dim]

    def numel(self) -> int:
        """The number of positions, stored or not."""
        return math.prod(self.shape)

    @property
    def dtype(self) -> Any:
        """The framework's type of the values."""
        return self._array.dtype

    def is_floating_point(self) -> bool:
        """Whether the values are real and floating."""
        return self._backend.dtype(self._array) in FLOAT

    def is_complex(self) -> bool:
        """Whether the values are complex."""
        return self._backend.dtype(self._array) in COMPLEX

    @property
    def device(self) -> Any:
        """Where the values are."""
        return self._backend.device(self._array)

    @property
    def pattern(self) -> Pattern:
        """The stored positions."""
        return self._pattern

    @property
    def layout(self) -> str:
        """`"coo"`, `"csr"`, `"csc"`, `"bsr"` or `"bsc"`; it also equals PyTorch's constant."""
        return LAYOUTS[self._pattern._layout]

    @property
    def blocksize(self) -> tuple[int, int]:
        """The rows and columns of a block; `(1, 1)` outside the block layouts."""
        return self._pattern.blocksize

    @property
    def nnz(self) -> int:
        """The number of stored positions of the pattern, the padding of blocks included."""
        return self._pattern.nnz

    def sparse_dim(self) -> int:
        """The number of dimensions that the pattern has."""
        return len(self._pattern.shape)

    def dense_dim(self) -> int:
        """The number of trailing dimensions that are stored in full at each position."""
        return len(self._dense)

    def values(self) -> Array:
        """The array of values itself, in the layout's order.

        Its shape is `(*batch, nnz, *dense)`, with `blocks, rows, columns` for `nnz` in a block
        layout.
        """
        return self._read("values")

    def _index_array(self, *which: bool) -> Array:
        if is_compiling():
            from .._engine.graph import index_array_in_graph

            return index_array_in_graph(self._pattern, which, self._array)
        native = self._pattern._native
        array = native.compressed(*which) if which else native.indices()
        return self._backend.copied_from_numpy(array, self.device)

    def indices(self) -> Array:
        """A copy of the coordinates, `(sparse_dim, nnz)`, in the values' order, for any layout."""
        return self._index_array()

    def crow_indices(self) -> Array:
        """A copy of the row offsets of `csr` or `bsr`."""
        return self._index_array(False, True)

    def col_indices(self) -> Array:
        """A copy of the column indices of `csr` or `bsr`."""
        return self._index_array(False, False)

    def ccol_indices(self) -> Array:
        """A copy of the column offsets of `csc` or `bsc`."""
        return self._index_array(True, True)

    def row_indices(self) -> Array:
        """A copy of the row indices of `csc` or `bsc`."""
        return self._index_array(True, False)

    @property
    def requires_grad(self) -> bool:
        """Whether PyTorch records operations on the values."""
        return bool(getattr(self._array, "requires_grad", False))

    @requires_grad.setter
    def requires_grad(self, requires_grad: bool) -> None:
        self.requires_grad_(requires_grad)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Makes PyTorch record operations on the values, and returns this tensor."""
        backend = self._backend
        if backend.name != "torch":
            raise TypeError(
                f"requires_grad_: the values are {backend.name}'s; use `to_backend('torch')` first"
            )
        if requires_grad and backend.dtype(self._array) not in INEXACT:
            raise TypeError(f"requires_grad_: values of type {self.dtype} have no gradient")
        self._array.requires_grad_(requires_grad)
        return self

    @property
    def grad(self) -> Self | None:
        """The gradient that PyTorch has accumulated, on this same pattern."""
        grad = getattr(self._array, "grad", None)
        return None if grad is None else self._alias(grad, "writable")

    @grad.setter
    def grad(self, grad: Self | None) -> None:
        if self._backend.name != "torch":
            raise TypeError(f"grad: the values are {self._backend.name}'s, which hold no gradient")
        if grad is not None and not (isinstance(grad, Stored) and grad._pattern == self._pattern):
            raise ValueError("grad: it must be None, or a SparseTensor with this tensor's pattern")
        try:
            self._array.grad = None if grad is None else grad._array
        except (RuntimeError, TypeError) as error:
            raise ValueError(f"grad: {error}") from None

    def detach(self) -> Self:
        """The same numbers as a constant."""
        return self._alias(self._backend.detach(self._read("detach", False)))

    def clone(self) -> Self:
        """A differentiable copy of the values, on the same pattern."""
        return self._like(self._backend.copy(self._read("clone")))
