"""A few eigenpairs or singular triplets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._arguments.checks import is_scalar
from .._backends.base import COMPLEX, INEXACT, Array
from .._backends.select import backend_of
from .preconditioners import Block, like, run_preconditioned
from .tensor import SparseTensor


def _values(stacked: Array) -> Array:
    """The eigenvalues or singular values. The core returns them as a row above the vectors."""
    values = stacked[..., 0, :]
    return values.real if backend_of(stacked).dtype(stacked) in COMPLEX else values


def eigsh(
    A: SparseTensor,
    k: int = 6,
    M: SparseTensor | None = None,
    sigma: float | None = None,
    which: str = "LM",
    *,
    maxiter: int | None = None,
    return_eigenvectors: bool = True,
    on_failure: str = "raise",
    tol: float | None = None,
    v0: Any = None,
    preconditioner: str | Block | Sequence[Block] | None = None,
) -> Any:
    """`k` eigenvalues of `A v = λ M v`, ascending, and their eigenvectors as columns.

    `A` is Hermitian, `M` is positive definite, and `Vᴴ M V = I`. `which` chooses the largest
    magnitudes (`"LM"`), the greatest (`"LA"`), the least (`"SA"`) or the smallest magnitudes
    (`"SM"`). With `sigma` it applies to `1 / (λ − sigma)`, so by default the eigenvalues nearest
    `sigma` are found. The search fails after `maxiter` products or solves (by default 20 for each
    row, and at least 10,000). Each pair is checked by its residual, and one that fails raises
    `LinAlgError`.

    With `sigma`, `M` may be indefinite if `A` is definite, as in buckling; each `vᴴ M v` is then 1
    or −1. `tol` is the relative accuracy of the values, and `v0` a starting vector or several as
    columns. With a `preconditioner` for `A`, as in `solve`, the lowest values are found without a
    factorisation.

    At a repeated eigenvalue, a derivative is returned if it exists. That of the sum of the equal
    values does, for example.
    """
    A = SparseTensor._coerce(A)
    operands = [A] if M is None else [A, M]
    if v0 is not None and isinstance(A, SparseTensor):
        operands.append(like(A, v0, "eigsh", "v0"))
    settings = {
        "k": k,
        "sigma": sigma,
        "which": which,
        "maxiter": maxiter,
        "return_eigenvectors": return_eigenvectors,
        "on_failure": on_failure,
        "tol": tol,
        "has_start": v0 is not None,
    }
    stacked = run_preconditioned("eigsh", operands, preconditioner, settings)
    return (_values(stacked), stacked[..., 1:, :]) if return_eigenvectors else _values(stacked)


def eigs(
    A: SparseTensor,
    k: int = 6,
    sigma: complex | None = None,
    which: str = "LM",
    *,
    maxiter: int | None = None,
    return_eigenvectors: bool = True,
    on_failure: str = "raise",
) -> Any:
    """`k` eigenvalues of any square matrix, best first, and their unit eigenvectors as columns.

    Both are complex. `which` chooses the largest or smallest magnitudes (`"LM"`, `"SM"`), real
    parts (`"LR"`, `"SR"`) or imaginary parts (`"LI"`, `"SI"`). With `sigma` it applies to
    `1 / (λ − sigma)`. A value that is too sensitive to be found accurately raises `LinAlgError`,
    and only a simple one has derivatives. The rest is as in `eigsh`.
    """
    A = SparseTensor._coerce(A)
    if not isinstance(A, SparseTensor):
        raise TypeError(f"eigs: A is a {type(A).__name__}, but a SparseTensor is needed")
    if not (sigma is None or is_scalar(sigma)):
        raise TypeError(f"eigs: sigma is a {type(sigma).__name__}, but a number is needed")
    dtype = A._backend.dtype(A._array)
    is_double = (dtype if dtype in INEXACT else A._backend.default_float()) in (
        "float64",
        "complex128",
    )
    stacked = SparseTensor._apply(
        "eigs",
        [A.to("complex128" if is_double else "complex64")],
        k=k,
        sigma=None if sigma is None else (float(sigma.real), float(sigma.imag)),
        which=which,
        maxiter=maxiter,
        is_real=dtype not in COMPLEX,
        return_eigenvectors=return_eigenvectors,
        on_failure=on_failure,
    )
    return (stacked[..., 0, :], stacked[..., 1:, :]) if return_eigenvectors else stacked[..., 0, :]


def svds(
    A: SparseTensor,
    k: int = 6,
    *,
    maxiter: int | None = None,
    return_singular_vectors: bool = True,
    on_failure: str = "raise",
    which: str = "LM",
) -> Any:
    """`(U, S, Vh)` for the `k` greatest singular values, descending.

    With `which="SM"` they are the `k` least, which needs a factorisation. See `eigsh` for the rest.
    """
    stacked = SparseTensor._apply(
        "svds",
        [A],
        k=k,
        maxiter=maxiter,
        return_singular_vectors=return_singular_vectors,
        which=which,
        on_failure=on_failure,
    )
    if not return_singular_vectors:
        return _values(stacked)
    end = 1 + A.shape[-2]
    return stacked[..., 1:end, :], _values(stacked), stacked[..., end:, :].swapaxes(-1, -2)
