"""The functions of `sparsa.linalg`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._arguments.checks import is_scalar
from .._backends.base import COMPLEX, Array, is_compiling
from .._backends.select import backend_of
from .._errors import blaming
from .tensor import SparseTensor


def solve(
    A: SparseTensor,
    b: Any,
    method: str = "auto",
    *,
    rtol: float | None = None,
    maxiter: int | None = None,
) -> Array:
    """The dense `x` with `A @ x == b`.

    `b` holds vectors if it has one dimension or the shape `A.shape[:-1]`, and otherwise matrices.
    Batch dimensions broadcast.

    `"auto"` takes Cholesky where `A` is Hermitian and positive definite, and LU otherwise.
    `"cholesky"`, `"lu"` and the iterative `"cg"` and `"bicgstab"` can be named. An iteration, with
    a Jacobi preconditioner, must reach `‖b − A x‖ ≤ rtol ‖b‖` (by default 1e-10 in double precision
    and otherwise 1e-6) within `maxiter` steps (by default ten for each row, and at least 100).
    """
    return SparseTensor._apply("solve", [A, b], method, rtol, maxiter)


def solve_triangular(A: SparseTensor, b: Any, upper: bool, *, unitriangular: bool = False) -> Array:
    """Like `solve`, with the upper or lower triangle of `A`.

    The other triangle is ignored and gets a zero gradient. With `unitriangular` so does the
    diagonal, which counts as ones.
    """
    return SparseTensor._apply("solve_triangular", [A, b], upper, unitriangular)


class Factorization:
    """A matrix with its factors, which `factorize` makes."""

    def __init__(self, A: SparseTensor, method: str = "auto") -> None:
        self._matrix, self._method = SparseTensor._own(A), method
        self._factors = SparseTensor._run("factorize", [self._matrix], (method, None, None))[2]

    def solve(self, b: Any) -> Array:
        """As `sparsa.linalg.solve`, and differentiable in both the matrix and `b`."""
        operands, args = [self._matrix, b], (self._method, None, None)
        _, x, factors = SparseTensor._run("solve", operands, args, (), self._factors)
        # They are new if the matrix has changed in place, or `b` has a wider type.
        if factors is not None and not is_compiling():
            self._factors = factors
        return x

    def __reduce__(self) -> tuple[Any, ...]:
        return Factorization, (self._matrix, self._method)


def factorize(A: SparseTensor, method: str = "auto") -> Factorization:
    """Factorises `A` now, for any number of calls of `.solve(b)`."""
    return Factorization(A, method)


def logdet(A: SparseTensor) -> Array:
    """The logarithm of the determinant, on the principal branch if `A` is complex.

    A singular matrix, and a real one with a negative determinant, are errors; see `slogdet`.
    """
    return SparseTensor._apply("logdet", [A])


class SlogdetResult(NamedTuple):
    """A determinant as `sign * exp(logabsdet)`."""

    sign: Array
    logabsdet: Array


def slogdet(A: SparseTensor) -> SlogdetResult:
    """The sign of the determinant, of modulus 1, and the logarithm of its modulus.

    A singular matrix gives `(0, -inf)`, as in NumPy, and asking for its gradient is an error.
    """
    both = SparseTensor._apply("slogdet", [A])
    xp = backend_of(both)
    sign, log = xp.detach(both[0]), both[1]
    if xp.dtype(both) in COMPLEX:
        return SlogdetResult(sign * xp.module.exp(1j * log.imag), log.real)
    return SlogdetResult(sign, log)


@blaming("matrix_norm")
def matrix_norm(
    A: SparseTensor, ord: float | str = "fro", dim: Sequence[int] = (-2, -1), keepdim: bool = False
) -> Array:
    """The dense norm of the matrices in the dimensions `dim`.

    `"fro"` is Frobenius's. 1 is the greatest sum of magnitudes of a column and `inf` that of a row;
    −1 and `-inf` are the least.
    """
    A = SparseTensor._own(A)
    if not isinstance(A, SparseTensor):
        raise TypeError(f"matrix_norm: A is a {type(A).__name__}, but a SparseTensor is needed")
    sizes = [A.size(each) for each in dim] if isinstance(dim, (tuple, list)) else []
    if len(sizes) != 2 or (dim[0] - dim[1]) % A.ndim == 0:
        raise ValueError(f"matrix_norm: dim is {dim!r}, but two dimensions are needed")
    if isinstance(ord, str) and ord == "fro":
        norm = A.norm(2, dim, keepdim)
    elif is_scalar(ord) and ord in (1, -1, math.inf, -math.inf):
        sums = A.norm(1, dim[0] if ord in (1, -1) else dim[1], True)
        reduce = "amax" if ord in (1, math.inf) else "amin"
        if isinstance(sums, SparseTensor):
            norm = getattr(sums, reduce)(dim, keepdim)
        elif 0 in sizes:
            norm = A.norm(1, dim, keepdim)
        else:
            norm = getattr(backend_of(sums).module, reduce)(sums, tuple(dim), keepdims=keepdim)
    else:
        raise ValueError(
            f"matrix_norm: ord is {ord!r}, but it must be 'fro', 1, -1, inf or -inf; for another, "
            "give `to_dense()` to the framework"
        )
    return norm.to_dense() if isinstance(norm, SparseTensor) else norm
