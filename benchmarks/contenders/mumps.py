"""MUMPS on a threaded OpenBLAS, through python-mumps."""

import mumps
import numpy as np
import scipy.sparse
from timing import Run

from . import Matrix, systems


def direct(a: Matrix, kind: str, is_first: bool) -> Run:
    is_symmetric = kind != "lu"
    given = scipy.sparse.coo_array(systems.upper_triangle(a) if is_symmetric else a)

    def analysed() -> systems.Solve:
        context = mumps.Context()
        context.set_matrix(given, symmetric=is_symmetric)
        context.analyze()

        def solve(values: np.ndarray, b: np.ndarray) -> np.ndarray:
            context.data[:] = values
            context.factor(reuse_analysis=True)
            return context.solve(b)

        return solve

    return systems.direct(a, given.data, analysed, is_first)
