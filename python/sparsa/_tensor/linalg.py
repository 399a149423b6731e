"""The solves, determinants and norms of `sparsa.linalg`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from .._arguments.checks import is_scalar, real_number
from .._backends.base import Array
from .._backends.select import backend_of
from .factorization import Factorization, SlogdetResult, slogdet_result
from .methods.reductions import real_parts
from .preconditioners import Block, run_preconditioned
from .tensor import SparseTensor


def solve(
    A: SparseTensor,
    b: Any,
    method: str = "auto",
    *,
    rtol: float | None = None,
    maxiter: int | None = None,
    x0: Any = None,
    preconditioner: str | Block | Sequence[Block] | None = None,
    on_failure: str = "raise",
) -> Array:
    """The dense `x` with `A @ x == b`.

    `b` holds vectors if it has one dimension or the shape `A.shape[:-1]`, and otherwise matrices.
    Batch dimensions broadcast.

    `"auto"` takes `"cholesky"` where `A` is positive definite, `"ldl"` where it is Hermitian or
    complex symmetric, and otherwise `"lu"`. Their answers have a small componentwise backward
    error.

    The iterative methods are `"cg"`, `"minres"`, `"bicgstab"` and `"gmres"`. Each starts at `x0`
    and must reach `‖b − A x‖ ≤ rtol ‖b‖` (by default 1e-10 in double precision and otherwise 1e-6),
    and about the same with the rows equilibrated, within `maxiter` steps (by default ten for each
    row, and at least 100). The `preconditioner` is `"jacobi"` (the default), `"ic"`, `"ilu"`,
    `"amg"`, the result of `amg`, the `Factorization` of a similar matrix, a sparse matrix that
    approximates `A⁻¹`, or a list of the last three for a block diagonal.

    With `on_failure="nan"`, a matrix on which the arithmetic fails gives NaN and not an error.
    """
    settings = {"method": method, "rtol": rtol, "maxiter": maxiter, "on_failure": on_failure}
    return run_preconditioned(
        "solve", [A, b] if x0 is None else [A, b, x0], preconditioner, settings
    )


class SolveInfo(NamedTuple):
    """The report of `solve_ex`. Each array has an element for each right-hand side."""

    converged: Array
    iterations: Array
    """The steps that were taken, which are none for a direct method."""
    residual: Array
    """`‖b − A x‖ / ‖b‖`."""


def solve_ex(
    A: SparseTensor,
    b: Any,
    method: str = "auto",
    *,
    rtol: float | None = None,
    maxiter: int | None = None,
    x0: Any = None,
    preconditioner: str | Block | Sequence[Block] | None = None,
    on_failure: str = "raise",
) -> tuple[Array, SolveInfo]:
    """`solve` with a report.

    An iteration that does not converge gives its last iterate and no error. Differentiating such an
    `x` is an error.
    """
    settings = {"method": method, "rtol": rtol, "maxiter": maxiter, "on_failure": on_failure}
    A, b = SparseTensor._coerce(A), SparseTensor._operand("solve_ex", "b", b)
    parts = run_preconditioned(
        "solve_ex", [A, b] if x0 is None else [A, b, x0], preconditioner, settings
    )
    xp, is_vector = backend_of(parts), b.ndim == 1 or tuple(b.shape) == tuple(A.shape[:-1])
    rows = xp.detach(parts)[1:].real
    failed, steps, residual = rows[..., :1].sum(-1) if is_vector else rows[..., :1, :].sum(-2)
    # A matrix that has failed as a whole gives NaN throughout.
    steps = xp.cast(xp.module.where(steps > 0, steps, 0), xp.widest_int())
    return parts[0], SolveInfo(failed == 0, steps, residual)


def solve_triangular(
    A: SparseTensor, b: Any, upper: bool, *, unitriangular: bool = False, on_failure: str = "raise"
) -> Array:
    """Like `solve`, with the upper or lower triangle of `A`.

    The other triangle is ignored and gets a zero gradient. With `unitriangular` so does the
    diagonal, which counts as ones.
    """
    return SparseTensor._apply(
        "solve_triangular", [A, b], upper=upper, unitriangular=unitriangular, on_failure=on_failure
    )


def factorize(
    A: SparseTensor,
    method: str = "auto",
    *,
    rtol: float | None = None,
    maxiter: int | None = None,
    preconditioner: str | None = None,
    on_failure: str = "raise",
) -> Factorization:
    """Factorises `A` for repeated use. For an iterative method it builds the preconditioner."""
    return Factorization(
        A, method, rtol=rtol, maxiter=maxiter, preconditioner=preconditioner, on_failure=on_failure
    )


def logdet(A: SparseTensor, method: str = "auto", *, on_failure: str = "raise") -> Array:
    """The logarithm of the determinant, on the principal branch if `A` is complex.

    A singular matrix, and a real one with a negative determinant, are errors; see `slogdet`. With
    `method="cholesky"` so is any matrix that is not positive definite.
    """
    return SparseTensor._apply("logdet", [A], method=method, on_failure=on_failure)


def slogdet(A: SparseTensor, method: str = "auto", *, on_failure: str = "raise") -> SlogdetResult:
    """The sign of the determinant, of modulus 1, and the logarithm of its modulus.

    A singular matrix gives `(0, -inf)`, as in NumPy, and asking for its gradient is an error.
    """
    return slogdet_result(SparseTensor._apply("slogdet", [A], method=method, on_failure=on_failure))


def selected_inverse(
    A: SparseTensor, method: str = "auto", *, on_failure: str = "raise"
) -> SparseTensor:
    """The entries of the inverse at the stored positions of `A`."""
    inverse: SparseTensor = SparseTensor._apply(
        "selected_inverse", [A], method=method, on_failure=on_failure
    )
    return inverse


def lstsq(A: SparseTensor, b: Any, damp: Any = 0.0, *, on_failure: str = "raise") -> Array:
    """The shortest `x` that minimises `‖A x − b‖² + damp² ‖x‖²`, with the shapes of `solve`.

    `damp` is a number, or a 0-dimensional array, which then gets a gradient. The rank is decided at
    the precision of `A`. Without full rank there is a derivative only with respect to `b`. A
    solution whose estimated error is too large raises `LinAlgError`.
    """
    if hasattr(damp, "shape") and not is_scalar(damp):
        if tuple(damp.shape) != ():
            raise ValueError(f"lstsq: damp has shape {tuple(damp.shape)}, but one number is needed")
        return SparseTensor._apply("lstsq", [A, b, damp], damp=None, on_failure=on_failure)
    return SparseTensor._apply(
        "lstsq", [A, b], damp=0.0 if damp is None else damp, on_failure=on_failure
    )


def expm_multiply(A: SparseTensor, b: Any) -> Array:
    """`exp(A) @ b`, with the shapes of `solve`. The exponential is never formed."""
    return SparseTensor._apply("expm_multiply", [A, b])


def matrix_norm(
    A: SparseTensor, ord: float | str = "fro", dim: Sequence[int] = (-2, -1), keepdim: bool = False
) -> Array:
    """The dense norm of the matrices in the dimensions `dim`.

    `"fro"` is the Frobenius norm. 1 is the greatest sum of magnitudes of a column and `inf` that of
    a row; −1 and `-inf` are the least. 2 is the greatest singular value.
    """
    A = SparseTensor._coerce(A)
    if not isinstance(A, SparseTensor):
        raise TypeError(f"matrix_norm: A is a {type(A).__name__}, but a SparseTensor is needed")
    if not isinstance(dim, (tuple, list)) or len(dim) != 2:
        raise ValueError(f"matrix_norm: dim is {dim!r}, but two dimensions are needed")
    if not (is_scalar(ord) or (isinstance(ord, str) and ord == "fro")):
        raise ValueError(
            f"matrix_norm: ord is {ord!r}, but it must be 'fro' or a number; for another, give "
            "`to_dense()` to the framework"
        )
    order = None if isinstance(ord, str) else real_number("matrix_norm", "ord", ord)
    operands = [A] if order == 2 else real_parts(A)
    return A._apply("matrix_norm", operands, ord=order, dim=dim, keepdim=keepdim).real
