"""CHOLMOD on a threaded OpenBLAS, through scikit-sparse, and ARPACK on its factors."""

import numpy as np
import scipy.sparse.linalg
from sksparse import cholmod
from timing import Run, Unavailable

from . import Matrix, systems


def by_columns(a: Matrix) -> scipy.sparse.csc_matrix:
    """The lower triangle of a real symmetric matrix."""
    return scipy.sparse.csc_matrix(systems.upper_triangle(a).T)


def direct(a: Matrix, kind: str, is_first: bool) -> Run:
    if kind != "cholesky":
        raise Unavailable("")
    lower = by_columns(a)

    def analysed() -> systems.Solve:
        factors = cholmod.analyze(lower)

        def solve(values: np.ndarray, b: np.ndarray) -> np.ndarray:
            factors.cholesky_inplace(systems.like(lower, values))
            return factors(b)

        return solve

    return systems.direct(a, lower.data, analysed, is_first)


def eigenpairs(a: Matrix, count: int, is_lowest: bool) -> Run:
    lower = by_columns(a)
    factors = cholmod.analyze(lower)

    def lowest(values: np.ndarray) -> np.ndarray:
        factors.cholesky_inplace(systems.like(lower, values))
        inverse = scipy.sparse.linalg.LinearOperator(a.shape, factors, dtype=a.dtype)
        return np.sort(scipy.sparse.linalg.eigsh(a, count, sigma=0, OPinv=inverse)[0])

    def highest(values: np.ndarray) -> np.ndarray:
        return np.sort(scipy.sparse.linalg.eigsh(systems.like(a, values), count, which="LA")[0])

    return systems.with_new_values(*((lower.data, lowest) if is_lowest else (a.data, highest)))
