"""A few eigenpairs or singular triplets."""

from __future__ import annotations

from typing import Any

from .._backends.base import COMPLEX, Array
from .._backends.select import backend_of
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
) -> Any:
    """`k` eigenvalues of `A v = λ M v`, ascending, and their eigenvectors as columns.

    `A` is Hermitian, `M` is positive definite, and `Vᴴ M V = I`. `which` chooses the largest
    magnitudes (`"LM"`), the greatest (`"LA"`), the least (`"SA"`) or the smallest magnitudes
    (`"SM"`). With `sigma` it applies to `1 / (λ − sigma)`, so by default the eigenvalues nearest
    `sigma` are found. The search fails after `maxiter` products or solves (by default 20 for each
    row, and at least 10,000). Each pair is checked by its residual, and one that fails raises
    `LinAlgError`.

    At a repeated eigenvalue, a derivative is returned if it exists. That of the sum of the equal
    values does, for example.
    """
    stacked = SparseTensor._apply(
        "eigsh",
        [A] if M is None else [A, M],
        k=k,
        sigma=sigma,
        which=which,
        maxiter=maxiter,
        return_eigenvectors=return_eigenvectors,
        on_failure=on_failure,
    )
    return (_values(stacked), stacked[..., 1:, :]) if return_eigenvectors else _values(stacked)


def svds(
    A: SparseTensor,
    k: int = 6,
    *,
    maxiter: int | None = None,
    return_singular_vectors: bool = True,
    on_failure: str = "raise",
) -> Any:
    """`(U, S, Vh)` for the `k` greatest singular values, descending. The rest is as in `eigsh`."""
    stacked = SparseTensor._apply(
        "svds",
        [A],
        k=k,
        maxiter=maxiter,
        return_singular_vectors=return_singular_vectors,
        on_failure=on_failure,
    )
    if not return_singular_vectors:
        return _values(stacked)
    end = 1 + A.shape[-2]
    return stacked[..., 1:end, :], _values(stacked), stacked[..., end:, :].swapaxes(-1, -2)
