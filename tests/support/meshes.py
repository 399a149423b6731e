"""Finite elements on Delaunay meshes of random points, as SciPy's matrices."""

import functools
import itertools
import math

import numpy as np
import scipy.sparse as sp
from scipy.spatial import Delaunay


class Mesh:
    """A box with these `sides`. Its points are a shaken grid, numbered at random."""

    def __init__(self, points, sides, seed=0):
        rng, sides = np.random.default_rng(seed), np.array(sides, float)
        counts = np.round(sides * (points / sides.prod()) ** (1 / len(sides))).astype(int)
        grid = np.indices(counts).reshape(len(sides), -1).T
        is_inside = (grid > 0) & (grid < counts - 1)
        shaken = (grid + is_inside * rng.uniform(-0.4, 0.4, grid.shape)) * sides / (counts - 1)
        self.points, self.dim = rng.permutation(shaken), len(sides)
        cells = Delaunay(self.points).simplices
        corners = np.concatenate([np.ones((*cells.shape, 1)), self.points[cells]], 2)
        volumes = abs(np.linalg.det(corners)) / math.factorial(self.dim)
        is_solid = volumes > 1e-3 * volumes.mean()
        self.cells, self.volumes = cells[is_solid], volumes[is_solid]
        # For each cell, the gradient of the hat function of each corner.
        self.slopes = np.linalg.inv(corners[is_solid])[:, 1:].transpose(0, 2, 1)
        self.is_held = self.points[:, 0] == 0
        self.overlaps = (1 + np.eye(self.dim + 1)) / (self.dim + 1) / (self.dim + 2)

    def assembled(self, blocks, rows=None, columns=None):
        rows = self.cells if rows is None else rows
        at = np.broadcast_arrays(rows[:, :, None], (rows if columns is None else columns)[:, None])
        values = (blocks * self.volumes[:, None, None]).ravel()
        return sp.csr_array((values, [index.ravel().astype(np.int32) for index in at]))

    def stiffness(self):
        return self.assembled(self.slopes @ self.slopes.transpose(0, 2, 1))

    def mass(self):
        return self.assembled(self.overlaps)

    def vector_unknowns(self, cells):
        return (self.dim * cells[..., None] + np.arange(self.dim)).reshape(len(cells), -1)


def without(matrix, is_dropped):
    kept = sp.csr_array(matrix[~is_dropped][:, ~is_dropped])
    kept.sort_indices()
    return kept


def diffusion(mesh):
    return without(mesh.stiffness(), mesh.is_held)


def advection(mesh):
    """Diffusion with a wind that is about as strong across a cell."""
    wind = mesh.slopes.sum(2)[:, None] * len(mesh.points) ** (1 / mesh.dim) / (mesh.dim + 1)
    return without(mesh.stiffness() + mesh.assembled(wind.repeat(mesh.dim + 1, 1)), mesh.is_held)


def helmholtz(mesh, damping=0.0):
    """With twenty points to a wave. It is indefinite, and with `damping` complex symmetric."""
    square = (0.3 * len(mesh.points) ** (1 / mesh.dim)) ** 2
    factor = square * (1 + 1j * damping) if damping else square
    return without(mesh.stiffness() - factor * mesh.mass(), mesh.is_held)


def elasticity(mesh, lame=1.5):
    """Clamped at one end. The unknowns of a node are neighbours."""
    pairs = np.einsum("cai,cbj->caibj", mesh.slopes, mesh.slopes)
    shear = np.einsum("cakbk,ij->caibj", pairs, np.eye(mesh.dim)) + pairs.swapaxes(2, 4)
    unknowns = mesh.vector_unknowns(mesh.cells)
    blocks = (shear + lame * pairs).reshape(*unknowns.shape, -1)
    return without(mesh.assembled(blocks, unknowns), mesh.is_held.repeat(mesh.dim))


def rigid_motions(mesh):
    """The translations and rotations, as columns, on the unknowns of `elasticity`."""
    points, eye = mesh.points[~mesh.is_held], np.eye(mesh.dim)
    turns = [np.outer(u, v) - np.outer(v, u) for u, v in itertools.combinations(eye, 2)]
    motions = [np.tile(shift, len(points)) for shift in eye] + [(points @ t).ravel() for t in turns]
    return np.stack(motions, 1)


def stokes(mesh):
    """Taylor and Hood's elements. The block of the pressures, which come last, is empty."""
    corners, count = range(mesh.dim + 1), len(mesh.points)
    sides = list(itertools.combinations(corners, 2))
    ends = np.sort(mesh.cells[:, sides].astype(np.int64))
    edges, numbers = np.unique(ends @ [count, 1], return_inverse=True)
    nodes = np.hstack([mesh.cells, count + numbers.reshape(len(ends), -1)])
    # The gradient of basis function a is the sum of weights[a, k, m] · hat m · the slope of hat k.
    weights = np.zeros((nodes.shape[1], len(corners), len(corners)))
    for k in corners:
        weights[k, k] = 4 * np.eye(len(corners))[k] - 1
    for a, (k, m) in enumerate(sides, len(corners)):
        weights[a, k, m] = weights[a, m, k] = 4
    gradients = np.einsum("akm,cki->caim", weights, mesh.slopes)
    weighted = gradients @ mesh.overlaps
    viscous = mesh.assembled(np.einsum("caim,cbim->cab", weighted, gradients), nodes)
    blocks = weighted.reshape(len(nodes), -1, len(corners))
    gradient = mesh.assembled(blocks, mesh.vector_unknowns(nodes), mesh.cells)
    velocity = sp.kron(viscous, sp.eye_array(mesh.dim), format="csr")
    whole = sp.block_array([[velocity, gradient], [gradient.T, None]], format="csr")
    is_held = np.append(mesh.is_held, mesh.is_held[edges // count] & mesh.is_held[edges % count])
    return without(whole, np.append(is_held.repeat(mesh.dim), np.zeros(count, bool)))


@functools.cache
def mesh(points, *sides):
    return Mesh(points, sides)
