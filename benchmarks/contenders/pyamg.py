"""CG with PyAMG's smoothed aggregation."""

import numpy as np
import pyamg
from timing import Run

from . import Matrix, systems


def multigrid(a: Matrix, motions: np.ndarray | None, dim: int) -> Run:
    b, given = systems.right_hand_side(a), a if motions is None else a.tobsr((dim, dim))

    def solve(values: np.ndarray) -> np.ndarray:
        levels = pyamg.smoothed_aggregation_solver(systems.like(given, values), motions)
        return levels.solve(b, tol=systems.RTOL, accel="cg", maxiter=2000)

    return systems.with_new_values(given.data, solve)
