"""The methods of SciPy's sparse arrays, in terms of ours. They work on every backend."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._arguments.checks import is_scalar
from ..._backends.base import Array
from ..base import T, TensorBase
from .arithmetic import matmul, mul
from .autograd import clone
from .conversions import to_sparse
from .inspection import is_complex
from .pointwise import apply_named
from .shaping import transpose


def _in_layout(self: T, layout: str, copy: bool, blocksize: Any = None) -> T:
    return to_sparse(clone(self) if copy else self, layout=layout, blocksize=blocksize)


def tocoo(self: T, copy: bool = False) -> T:
    """`to_sparse(layout="coo")`."""
    return _in_layout(self, "coo", copy)


def tocsr(self: T, copy: bool = False) -> T:
    """`to_sparse(layout="csr")`."""
    return _in_layout(self, "csr", copy)


def tocsc(self: T, copy: bool = False) -> T:
    """`to_sparse(layout="csc")`."""
    return _in_layout(self, "csc", copy)


def tobsr(self: T, blocksize: Sequence[int] | None = None, copy: bool = False) -> T:
    """`to_sparse(layout="bsr", blocksize=blocksize)`."""
    return _in_layout(self, "bsr", copy, blocksize)


def astype(self: T, dtype: Any, *, copy: bool = True) -> T:
    """`to(dtype)`, which always copies the values unless `copy` is false."""
    result = self._to("astype", dtype)
    return clone(self) if copy and result is self else result


def dot(self: TensorBase, other: Any) -> Any:
    """`self @ other`, or `self * other` for a number."""
    return mul(self, other) if is_scalar(other) else matmul(self, other)


# The interface that `scipy.sparse.linalg` expects of a linear operator.


def matvec(self: TensorBase, x: Any) -> Array:
    """`self @ x`."""
    return matmul(self, x)


def rmatvec(self: TensorBase, x: Any) -> Array:
    """The conjugate transpose times `x`."""
    return matmul(transpose(apply_named(self, "conj") if is_complex(self) else self, -2, -1), x)
