"""The methods of SciPy's sparse arrays that we know by other names. They work on every backend."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..._arguments.checks import is_scalar
from ..._backends.base import Array
from ..arithmetic import Arithmetic
from ..shaping import Shaping

if TYPE_CHECKING:
    from typing_extensions import Self


class ScipyHabits(Arithmetic, Shaping):
    def _in_layout(self, layout: str, copy: bool, blocksize: Any = None) -> Self:
        return (self.clone() if copy else self).to_sparse(layout=layout, blocksize=blocksize)

    def tocoo(self, copy: bool = False) -> Self:
        """`to_sparse(layout="coo")`."""
        return self._in_layout("coo", copy)

    def tocsr(self, copy: bool = False) -> Self:
        """`to_sparse(layout="csr")`."""
        return self._in_layout("csr", copy)

    def tocsc(self, copy: bool = False) -> Self:
        """`to_sparse(layout="csc")`."""
        return self._in_layout("csc", copy)

    def tobsr(self, blocksize: Sequence[int] | None = None, copy: bool = False) -> Self:
        """`to_sparse(layout="bsr", blocksize=blocksize)`."""
        return self._in_layout("bsr", copy, blocksize)

    def astype(self, dtype: Any, *, copy: bool = True) -> Self:
        """`to(dtype)`, with values of its own unless `copy` is false."""
        result = self._to("astype", dtype)
        return self.clone() if copy and result is self else result

    def dot(self, other: Any) -> Any:
        """`self @ other`, or `self * other` for a number."""
        return self.mul(other) if is_scalar(other) else self.matmul(other)

    toarray = todense = Shaping.to_dense
    copy = Shaping.clone
    multiply = Arithmetic.mul
    power = Arithmetic.pow
    conjugate = Arithmetic.conj

    # What `scipy.sparse.linalg` asks of an operator.

    def matvec(self, x: Any) -> Array:
        """`self @ x`."""
        return self.matmul(x)

    def rmatvec(self, x: Any) -> Array:
        """The conjugate transpose times `x`."""
        return (self.conj() if self.is_complex() else self).mT.matmul(x)

    matmat = matvec
    rmatmat = rmatvec
