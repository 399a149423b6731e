"""Model problems, as SciPy's matrices."""

import functools

import numpy as np
import scipy.sparse as sp


def poisson(*sides, neumann=False):
    """The Laplacian of a grid."""

    def line(side):
        diagonal = np.full(side, 2.0)
        diagonal[[0, -1]] -= neumann
        return sp.diags_array(
            [-np.ones(side - 1), diagonal, -np.ones(side - 1)], offsets=[-1, 0, 1]
        )

    matrix = sp.csr_array(functools.reduce(sp.kronsum, map(line, sides)))
    matrix.eliminate_zeros()
    return matrix


def stokes(side):
    """On a staggered grid, without the last pressure. The lower right block is empty."""
    step, eye = (
        sp.eye_array(side, side - 1) - sp.eye_array(side, side - 1, k=-1),
        sp.eye_array(side),
    )
    velocity = sp.block_diag([poisson(side - 1, side), poisson(side, side - 1)])
    divergence = sp.csr_array(sp.hstack([sp.kron(eye, step), sp.kron(step, eye)]))[:-1]
    matrix = sp.block_array([[velocity, divergence.T], [divergence, None]], format="csr")
    matrix.eliminate_zeros()
    return matrix


def convection(side, speed=0.7):
    """Diffusion with a wind, by central differences."""
    wind = sp.eye_array(side * side, k=1) - sp.eye_array(side * side, k=-1)
    return sp.csr_array(poisson(side, side) + speed * wind)


def scattered(rows, columns, each, seed=0, dtype=float):
    """With about `each` entries in a row."""
    rng = np.random.default_rng(seed)
    at = np.repeat(np.arange(rows), each), rng.integers(columns, size=rows * each)
    values = rng.standard_normal((rows * each, 2)) @ ([1, 1j] if dtype is complex else [1, 0])
    return sp.csr_array((values, at), shape=(rows, columns))
