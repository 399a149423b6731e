"""Multigrid on unstructured meshes, and preconditioners that are kept and composed."""

import copy
import pickle

import jax
import numpy as np
import pytest
import scipy.sparse as sp
import torch
from numpy.linalg import LinAlgError

import sparsa
from sparsa.linalg import amg, factorize, solve
from support import STORED, meshes
from support.meshes import mesh
from support.operands import assert_close
from support.problems import poisson, wave

from .test_solvers import ours, residual


def check_both_passes(matrix, method, preconditioner, most):
    b = torch.tensor(matrix @ wave(matrix.shape[0]), requires_grad=True)
    x = solve(ours(matrix, "torch"), b, method, preconditioner=preconditioner, maxiter=most)
    seed = matrix.conj().T @ wave(matrix.shape[0])
    x.backward(torch.tensor(seed))
    assert residual(matrix, x.detach(), b.detach().numpy()) <= 1e-10
    assert residual(matrix.conj().T, b.grad.resolve_conj(), seed) <= 1e-10


@pytest.mark.parametrize("points", [1_500, 24_000])
@pytest.mark.parametrize("dim", [2, 3])
def test_the_steps_hardly_grow_with_the_mesh(points, dim):
    check_both_passes(meshes.diffusion(mesh(points, *[1] * dim)), "cg", "amg", 26)


@pytest.mark.parametrize("kept", [False, True])
@pytest.mark.parametrize("kind", ["unsymmetric", "complex", "Neumann", "penalty", "contrast"])
def test_a_large_mesh_in_random_order(kind, kept):
    """It is renumbered, and its finest level is in single precision where that is harmless."""
    own = mesh(24_000, 1, 1)
    stiffness, method = own.stiffness(), "cg"
    if kind == "unsymmetric":
        matrix, method = (9 * meshes.diffusion(own) + meshes.advection(own)) / 10, "gmres"
    elif kind == "complex":
        matrix, method = stiffness + (1 + 9j) * own.mass(), "bicgstab"
    elif kind == "contrast":
        is_hard = (np.sin(9 * own.points[own.cells].mean(1)) > 0.5).all(1)[:, None, None]
        blocks = own.slopes @ own.slopes.transpose(0, 2, 1) * np.where(is_hard, 1e6, 1)
        matrix = meshes.without(own.assembled(blocks), own.is_held)
    else:
        matrix = stiffness + sp.diags_array(own.is_held * (1e60 if kind == "penalty" else 0.0))
    check_both_passes(sp.csr_array(matrix), method, amg(ours(matrix)) if kept else "amg", 60)


def test_rigid_motions_solve_a_slender_beam():
    own = mesh(2_500, 12, 1, 1)
    matrix, motions = meshes.elasticity(own), meshes.rigid_motions(own)
    a, b = ours(matrix), wave(matrix.shape[0])
    repeated = np.hstack([motions, motions[:, :2] * 1e-9, 0 * motions[:, :1]])
    blocked = a.to_sparse(layout="bsr", blocksize=(3, 3))
    for levels in amg(a, motions, blocksize=3), amg(blocked, repeated):
        check_both_passes(matrix, "cg", levels, 60)
    with pytest.raises(LinAlgError, match="did not converge"):
        solve(a, b, "cg", preconditioner=amg(a, blocksize=3), maxiter=60)
    named, kept = (
        solve(blocked, b, "cg", rtol=1e-3, preconditioner=p) for p in ("amg", amg(blocked))
    )
    assert_close(named, kept, 1e-4)


@pytest.mark.parametrize("points", [200, 3_200])
def test_minres_with_a_block_diagonal_solves_stokes_flow_on_any_mesh(points):
    own = mesh(points, 1, 1)
    matrix, count = meshes.stokes(own), len(own.points)
    viscous = ours(matrix[:-count, :-count])
    inverse = sp.diags_array(1 / own.mass().diagonal())
    for blocks in (
        [factorize(viscous), factorize(ours(own.mass()))],
        [amg(viscous, blocksize=2), inverse],
        (factorize(viscous, "cg", preconditioner="amg"), ours(inverse)),
    ):
        check_both_passes(matrix, "minres", blocks, 200)


def small():
    matrix = poisson(15, 15)
    return matrix, np.stack([np.ones(225), np.arange(225.0)], 1), wave(225)


def test_it_owns_its_inputs_and_is_a_pytree():
    matrix, vectors, b = small()
    a, expected = ours(matrix, "torch"), np.linalg.solve(matrix.toarray(), b)
    given, b = [a.clone(), torch.tensor(vectors)], torch.tensor(b)
    levels = amg(*given)
    given[0].values().zero_(), given[1].fill_(torch.nan)

    def f(levels, b):
        return solve(a, b, "cg", preconditioner=levels, maxiter=20)

    for own in levels, copy.deepcopy(levels), pickle.loads(pickle.dumps(levels)):
        assert_close(f(own, b), expected)
    assert_close(torch.compile(f, fullgraph=True, backend="aot_eager")(levels, b), expected)
    assert_close(torch.vmap(f, (None, 0))(levels, torch.stack([b, -b])), [expected, -expected])
    assert_close(f(torch.load(STORED / "multigrid-1.pt"), b), expected)


def test_it_is_made_and_used_under_jit(x64):
    matrix, vectors, b = small()
    a, expected = ours(matrix, "jax"), np.linalg.solve(matrix.toarray(), b)

    def f(a, levels):
        return solve(a, b, "cg", preconditioner=levels, maxiter=20)

    assert_close(jax.jit(f)(a, amg(a, vectors)), expected)
    assert_close(jax.jit(f)(a, amg(a)), expected)
    scaled = jax.jit(jax.vmap(lambda scale: f(a * scale, amg(a * scale, vectors))))
    assert_close(scaled(np.array([1.0, 4])), [expected, expected / 4])


def test_float32_stays_float32():
    matrix, vectors, b = small()
    a = ours(matrix.astype(np.float32))
    assert solve(a, b.astype(np.float32), "cg", preconditioner=amg(a, vectors)).dtype == np.float32


@pytest.mark.parametrize(
    ("f", "error", "message"),
    [
        (lambda a, v: amg(a, v[1:]), ValueError, "225 rows"),
        (lambda a, v: amg(a, v[:, :0]), ValueError, "a column for each"),
        (lambda a, v: amg(a, v * np.nan), ValueError, "finite"),
        (lambda a, v: amg(a, v * 1j), TypeError, "complex"),
        (lambda a, v: amg(a, blocksize=2), ValueError, "divide"),
        (lambda a, v: amg(a, blocksize=0), ValueError, "positive"),
        (lambda a, v: amg(a[1:]), ValueError, "square"),
        (lambda a, v: amg(a * np.nan), LinAlgError, "finite"),
        (lambda a, v: amg(v), TypeError, "sparse"),
        (lambda a, v: solve(a, v, "cg", preconditioner=[]), ValueError, "empty"),
        (lambda a, v: solve(a, v, "cg", preconditioner=[a, a]), ValueError, "add up"),
        (lambda a, v: solve(a, v, "cg", preconditioner=["amg"]), TypeError, "str"),
        (lambda a, v: solve(a, v, preconditioner=amg(a)), ValueError, "need cg"),
    ],
)
def test_bad_input_is_refused(f, error, message):
    matrix, vectors, _ = small()
    with pytest.raises(error, match=message):
        f(sparsa.to_sparse(matrix), vectors)
