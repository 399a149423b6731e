"""Our solvers, on NumPy's arrays."""

import numpy as np
from timing import Run

import sparsa
from sparsa import linalg

from . import Matrix, systems


def direct(a: Matrix, kind: str, is_first: bool) -> Run:
    def analysed() -> systems.Solve:
        template = sparsa.to_sparse(a)
        return lambda values, b: linalg.solve(template.with_values(values), b)

    return systems.direct(a, a.data, analysed, is_first)


def multigrid(a: Matrix, motions: np.ndarray | None, dim: int) -> Run:
    b = systems.right_hand_side(a)

    def solve(values: np.ndarray) -> np.ndarray:
        # Like its peers, it starts from nothing.
        own = sparsa.to_sparse(systems.like(a, values))
        levels = "amg" if motions is None else linalg.amg(own, motions, blocksize=dim)
        return linalg.solve(own, b, "cg", rtol=systems.RTOL, preconditioner=levels)

    return systems.with_new_values(a.data, solve)


def eigenpairs(a: Matrix, count: int, is_lowest: bool) -> Run:
    template, options = sparsa.to_sparse(a), {"sigma": 0} if is_lowest else {"which": "LA"}
    return systems.with_new_values(
        a.data, lambda values: linalg.eigsh(template.with_values(values), count, **options)[0]
    )


def batch(a: Matrix, values: np.ndarray) -> Run:
    template, b = sparsa.to_sparse(a), np.tile(systems.right_hand_side(a), (len(values), 1))
    return systems.with_new_values(
        values, lambda own: linalg.solve(template.with_values(own, batch_dims=1), b)
    )
