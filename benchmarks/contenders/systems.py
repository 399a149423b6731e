"""What the contenders among the solvers share."""

import itertools
from collections.abc import Callable

import numpy as np
import scipy.sparse
from timing import Fresh, Run

from . import Matrix

Solve = Callable[[np.ndarray, np.ndarray], np.ndarray]
RTOL = 1e-8


def right_hand_side(a: Matrix) -> np.ndarray:
    return a @ np.random.default_rng(0).standard_normal(a.shape[0])


def with_new_values(values: np.ndarray, solve: Callable[[np.ndarray], np.ndarray]) -> Run:
    """Each call gets values that differ a little, so that nothing can reuse its factors."""
    scales = (1 + step * 2.0**-40 for step in itertools.count())
    return Fresh(lambda: [values * next(scales)], lambda own: [solve(own)])


def direct(a: Matrix, values: np.ndarray, analysed: Callable[[], Solve], is_first: bool) -> Run:
    """A solve with the `analysed` pattern of `a`, which a first call has to analyse itself."""
    b, kept = right_hand_side(a), None if is_first else analysed()
    return with_new_values(values, lambda own: (kept or analysed())(own, b))


def upper_triangle(a: Matrix) -> Matrix:
    """With every diagonal entry stored."""
    upper, diagonal = scipy.sparse.triu(a, format="coo"), np.arange(a.shape[0], dtype=np.int32)
    at = [np.append(index, diagonal) for index in (upper.row, upper.col)]
    return Matrix((np.append(upper.data, 0 * diagonal), at))


def like(a: Matrix, values: np.ndarray) -> Matrix:
    return type(a)((values, a.indices, a.indptr), a.shape)
