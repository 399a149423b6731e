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


def taylor_hood(side):
    """Stokes flow in a square: quadratic velocities and linear pressures, less one pressure."""

    def assembled(element, steps):
        rows, columns = (
            np.indices(element.shape)[..., None] + np.outer(steps, range(side))[:, None, None]
        )
        values = np.broadcast_to(element[..., None], rows.shape)
        return sp.csr_array((values.ravel(), (rows.ravel(), columns.ravel())))

    stiffness = assembled(np.array([[7, -8, 1], [-8, 16, -8], [1, -8, 7]]) / 3, (2, 2))[1:-1, 1:-1]
    mass = assembled(np.array([[4, 2, -1], [2, 16, 2], [-1, 2, 4]]) / 30, (2, 2))[1:-1, 1:-1]
    slope = assembled(np.array([[-5, 4, 1], [-1, -4, 5]]) / 6, (1, 2))[:, 1:-1]
    mixed = assembled(np.array([[1, 2, 0], [0, 2, 1]]) / 6, (1, 2))[:, 1:-1]
    velocity = sp.block_diag([sp.kron(stiffness, mass) + sp.kron(mass, stiffness)] * 2)
    divergence = sp.hstack([sp.kron(slope, mixed), sp.kron(mixed, slope)], format="csr")[:-1]
    return sp.block_array([[velocity, divergence.T], [divergence, None]], format="csr")


def bordered(inner, weight=1.0):
    """With one more row of ones, and a column of `weight`, which do not meet."""
    ones = np.ones((1, inner.shape[0]))
    return sp.block_array([[inner, weight * ones.T], [ones, None]], format="csr")


def markov(order, steps=(-1, 1)):
    """The balance equations of a random chain on a ring, with the last replaced by a sum."""
    rates = np.random.default_rng(0).uniform(0.5, 1.5, (len(steps), order))
    sources = np.tile(np.arange(order), len(steps))
    flows = sp.csr_array((rates.ravel(), ((sources + np.repeat(steps, order)) % order, sources)))
    balance = sp.csr_array(flows - sp.diags_array(rates.sum(0)))
    return sp.vstack([balance[:-1], np.ones((1, order))], format="csr")


def wave(*shape):
    """Numbers that look random."""
    return np.cos(np.arange(np.prod(shape)) ** 2.0).reshape(shape)
