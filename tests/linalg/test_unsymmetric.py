"""`eigs`, against LAPACK and against spectra that are known."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
import torch

import sparsa
from sparsa.linalg import eigs
from support.problems import convection, poisson, scattered, wave

KEYS = {
    "LM": abs,
    "SM": lambda z: -abs(z),
    "LR": np.real,
    "SR": lambda z: -z.real,
    "LI": np.imag,
    "SI": lambda z: -z.imag,
}
ROUNDS = 2000 if os.environ.get("SPARSA_EXHAUSTIVE") else 120


def ours(matrix):
    return sparsa.to_sparse(sp.csr_array(matrix))


def check(matrix, k, sigma=None, which="LM", expected=None, tolerance=1e-8):
    values, vectors = eigs(ours(matrix), k, sigma, which)
    expected = np.linalg.eigvals(sp.csr_array(matrix).toarray()) if expected is None else expected

    def key(z):
        z = z.astype(complex) if sigma is None else 1 / (z - sigma + 1e-300)
        return KEYS[which](z if np.iscomplexobj(matrix) else z.real + 1j * abs(z.imag))

    size = abs(expected).max()
    best = expected[np.argsort(-key(expected))[:k]]
    measure = key if sigma is None or which != "LM" else lambda z: abs(z - sigma)
    np.testing.assert_allclose(measure(values), measure(best), 1e-6, tolerance * size)
    assert abs(values[:, None] - expected).min(1).max() <= tolerance * size
    assert (
        abs(matrix @ vectors - vectors * values).max()
        <= tolerance / 10 * abs(sp.csr_array(matrix)).max()
    )
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=0), 1)
    return values, vectors


@pytest.mark.parametrize("which", KEYS)
@pytest.mark.parametrize("dtype", [float, complex])
def test_each_part_of_the_spectrum(which, dtype):
    matrix = scattered(150, 150, 5, dtype=dtype) + sp.diags_array(wave(150))
    if (which, dtype) == ("SI", float):
        matrix = matrix[:20, :20]
    check(matrix, 5, None, which)
    check(matrix, 4, 0.3 + 0.2j if dtype is complex else 0.3, "LM")


def test_random_matrices_are_right_or_refused():
    refused = 0
    # With the last seed, the wanted values are two of three equal ones.
    for seed in [*range(ROUNDS), 913]:
        rng = np.random.default_rng(seed)
        n, dtype = rng.integers(1, 90), (float, complex)[seed % 3 == 0]
        inner = scattered(n, n, 4, seed, dtype) + sp.diags_array(rng.normal(size=n))
        expected = np.linalg.eigvals(inner.toarray())
        if seed % 4 == 1:
            inner, expected = sp.block_diag([inner] * 3), np.tile(expected, 3)
        units = (
            10.0 ** rng.uniform(-4, 4, len(expected)) if seed % 5 == 2 else 1 + 0 * expected.real
        )
        scale = 10.0 ** rng.choice([0, -100, 100])
        matrix = scale * sp.diags_array(units) @ inner @ sp.diags_array(1 / units)
        sigma = (None, None, scale * rng.normal(), scale * complex(*rng.normal(size=2)))[
            seed // 2 % 4
        ]
        which = "LM" if sigma is not None else rng.choice(["LM", "LR", "SR", "SM"])
        try:
            check(matrix, rng.integers(1, min(n, 8) + 1), sigma, str(which), scale * expected, 1e-6)
        except np.linalg.LinAlgError:
            refused += 1
    assert refused <= ROUNDS // 40


def test_repeated_values_come_with_independent_vectors():
    for matrix in sp.eye_array(50), sp.block_diag([convection(7, 0.2)] * 3), 0 * sp.eye_array(9):
        assert np.linalg.svd(check(matrix, 5)[1])[1].min() > 0.1


def test_conjugate_pairs_are_exact_and_in_order():
    ring = sp.csr_array(np.roll(np.eye(40), 1, 0))
    values, vectors = check(ring, 4, which="LR")
    assert values[0].imag == 0 and values[1] == values[2].conj() and values[1].imag > 0
    assert values[3].imag > 0
    np.testing.assert_allclose(vectors[:, 1], vectors[:, 2].conj(), atol=1e-14)
    check(ring, 6)


def test_a_shift_may_be_an_eigenvalue():
    rates = abs(scattered(300, 300, 4)) + sp.csr_array(np.roll(np.eye(300), 1, 0))
    chain = sp.diags_array(1 / rates.sum(1)) @ rates
    values, vectors = check(chain.T, 4, 1.0, tolerance=1e-10)
    assert abs(values[0] - 1) < 1e-13 and (vectors[:, 0].real > 0).all()
    check(chain - sp.eye_array(300), 3, which="SM", tolerance=1e-10)


@pytest.mark.parametrize("sigma", [None, 0.0])
def test_values_that_rounding_moves_are_refused(sigma):
    order, below, above = 400, -1.5, -0.5
    matrix = sp.diags_array([below, 2.0, above], offsets=[-1, 0, 1], shape=(order, order))
    with pytest.raises(np.linalg.LinAlgError):
        eigs(ours(matrix), 3, sigma, maxiter=3000)
    jordan = np.linalg.qr(wave(6, 6))[0]
    with pytest.raises(np.linalg.LinAlgError, match="far from normal"):
        eigs(ours(jordan @ (np.eye(6) + np.eye(6, k=1)) @ jordan.T), 2, sigma)


@pytest.mark.parametrize("sigma", [None, 0.1 + 0.3j])
def test_gradients_of_a_large_matrix_agree_with_the_dense_ones(sigma):
    units = sp.diags_array(3.0 ** wave(200))
    matrix = units @ (scattered(200, 200, 5) + sp.diags_array(wave(200))) @ units.power(-1)
    a = ours(matrix).to_backend("torch").requires_grad_()
    dense, weights = torch.tensor(matrix.toarray(), requires_grad=True), torch.tensor(wave(200, 3))

    def loss(values, vectors):
        return (values * (1 + 2j)).real.sum() + (weights * vectors.abs() ** 2).sum()

    values, vectors = eigs(a, 3, sigma)
    loss(values, vectors).backward()
    theirs = torch.linalg.eig(dense)
    chosen = (theirs[0] - values.detach()[:, None]).abs().argmin(1)
    loss(theirs[0][chosen], theirs[1][:, chosen]).backward()
    torch.testing.assert_close(a.grad.values(), sparsa.sparse_mask(dense.grad, a).values())


def test_only_a_simple_value_has_a_derivative():
    a = ours(sp.diags_array([5.0, 3, 3, 1]) + sp.eye_array(4, k=3)).to_backend("torch")

    def value(j):
        return lambda v: eigs(a.with_values(v), 2, return_eigenvectors=False)[j].real

    np.testing.assert_allclose(torch.func.grad(value(0))(a.values()), [1, 0, 0, 0, 0], atol=1e-12)
    for transform in torch.func.grad, torch.func.jacfwd:
        with pytest.raises(ValueError, match="repeated"):
            transform(value(1))(a.values())


@pytest.mark.usefixtures("x64")
def test_a_batch_under_jit_forgives_one_matrix():
    a = ours(convection(4)).to_backend("jax")

    def radius(v):
        return abs(eigs(a.with_values(v), 1, on_failure="nan", return_eigenvectors=False)[0])

    values = jnp.stack([a.values(), a.values() * jnp.nan])
    found, slopes = jax.jit(jax.vmap(jax.value_and_grad(radius)))(values)
    np.testing.assert_allclose(found[0], abs(np.linalg.eigvals(convection(4).toarray())).max())
    np.testing.assert_allclose(slopes[0] @ a.values(), found[0])
    assert jnp.isnan(found[1]) and jnp.isnan(slopes[1]).all()


def test_bad_arguments():
    a = ours(poisson(4))
    for message, f in {
        "k is 5": lambda: eigs(a, 5),
        "LM, SM, LR": lambda: eigs(a, 1, which="LA"),
        "square": lambda: eigs(a[:3], 1),
        "sigma is not finite": lambda: eigs(a, 1, np.inf),
        "did not converge": lambda: eigs(ours(convection(12)), 2, maxiter=5),
    }.items():
        with pytest.raises(ValueError, match=message):
            f()
