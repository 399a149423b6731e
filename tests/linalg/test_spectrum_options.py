"""`eigsh` with guesses and with an indefinite `M`, and the least singular values."""

import os

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
import torch

import sparsa
from sparsa.linalg import amg, eigsh, factorize, svds
from support.problems import poisson, scattered, wave

ROUNDS = 1500 if os.environ.get("SPARSA_EXHAUSTIVE") else 80


def ours(matrix):
    return sparsa.to_sparse(sp.csr_array(matrix))


def lowest(a, k, m=None):
    return scipy.linalg.eigh(a.toarray(), None if m is None else m.toarray(), eigvals_only=True)[:k]


PRECONDITIONERS = {
    "amg": lambda a: "amg",
    "jacobi": lambda a: "jacobi",
    "kept": amg,
    "factors": lambda a: factorize(a + sparsa.eye(a.shape[0]) * 0.1),
    "blocks": lambda a: [amg(a[:100, :100]), sparsa.eye(a.shape[0] - 100) * 0.25],
}


@pytest.mark.parametrize("name", PRECONDITIONERS)
@pytest.mark.parametrize("neumann", [False, True])
def test_a_preconditioner_finds_repeated_values_too(name, neumann):
    matrix = poisson(18, 18, neumann=neumann)
    a = ours(matrix)
    values, vectors = eigsh(a, 6, which="SA", preconditioner=PRECONDITIONERS[name](a))
    np.testing.assert_allclose(values, lowest(matrix, 6), 1e-11, 1e-14)
    np.testing.assert_allclose(matrix @ vectors, vectors * values, atol=1e-10)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(6), atol=1e-12)


@pytest.mark.parametrize("preconditioner", [None, "amg"])
def test_a_guess_never_changes_the_answer(preconditioner):
    matrix = poisson(20, 17)
    values, vectors = np.linalg.eigh(matrix.toarray())
    for v0 in vectors[:, 1:4], vectors[:, :3], vectors[:, 9], np.zeros(340), np.full(340, np.nan):
        found = eigsh(ours(matrix), 3, which="SA", v0=v0, preconditioner=preconditioner)[0]
        np.testing.assert_allclose(found, values[:3], 1e-11)
    found = eigsh(ours(matrix), 3, v0=vectors[:, -5:-2])[0]
    np.testing.assert_allclose(found, values[-3:], 1e-12)


@pytest.mark.parametrize("tol", [1e-2, 1e-5, 1e-8])
def test_tol_is_the_accuracy_of_the_values(tol):
    matrix = poisson(24, 24)
    expected = lowest(matrix, None)
    for options, wanted in [
        ({}, expected[-5:]),
        ({"which": "SA"}, expected[:5]),
        ({"sigma": -1.0, "preconditioner": "amg"}, expected[:5]),
    ]:
        np.testing.assert_allclose(eigsh(ours(matrix), 5, tol=tol, **options)[0], wanted, tol)


def test_badly_scaled_pencils_with_a_preconditioner_are_right_or_refused():
    refused = 0
    for seed in range(ROUNDS):
        rng = np.random.default_rng(seed)
        n = rng.integers(2, 70)
        root = scattered(n, n, 3, seed, (float, complex)[seed % 2]) + sp.eye_array(n)
        a, m = root @ root.conj().T + 0.1 * sp.eye_array(n), sp.diags_array(rng.uniform(1, 2, n))
        k, units = rng.integers(1, min(n, 6) + 1), sp.diags_array(10.0 ** rng.uniform(-3, 3, n))
        expected, scale = lowest(a, k, m), 10.0 ** rng.choice([0, -60, 60])
        a, m = ours(scale * units @ a @ units), ours(units @ m @ units)
        try:
            found = eigsh(a, k, m, which="SM", preconditioner=["jacobi", "ic"][seed // 2 % 2])[0]
        except np.linalg.LinAlgError:
            refused += 1
            continue
        np.testing.assert_allclose(found, scale * expected, 1e-8)
    assert refused <= ROUNDS // 40


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("sigma", [0.0, 1e-9, 2.0])
@pytest.mark.parametrize("kind", ["signs", "no diagonal", "positive diagonal"])
def test_buckling(kind, sigma, sign):
    a, side = sign * poisson(11, 13), sp.diags_array([1.0, 1.0], offsets=[-1, 1], shape=(143, 143))
    m = {"signs": sp.diags_array(wave(143)), "no diagonal": side}.get(
        kind, side + sp.eye_array(143)
    )
    m = m + 0.01 * sp.diags_array(wave(141), offsets=2, shape=m.shape)
    m = (m + m.T) / 2
    expected = 1 / lowest(sign * m, None, sign * a)
    values, vectors = eigsh(ours(a), 4, ours(m), sigma)
    np.testing.assert_allclose(
        values, np.sort(expected[np.argsort(abs(expected - sigma))[:4]]), 1e-10
    )
    np.testing.assert_allclose(vectors.T @ m @ vectors, np.diag(np.sign(sign * values)), atol=1e-8)
    np.testing.assert_allclose(a @ vectors, m @ vectors * values, atol=1e-8)


def test_the_least_singular_values_are_right_or_refused():
    refused = 0
    for seed in range(ROUNDS):
        rng = np.random.default_rng(seed)
        shape = rng.integers(1, 60, 2) if seed % 3 else 2 * [rng.integers(1, 60)]
        matrix = scattered(*shape, 4, seed, (float, complex)[seed % 2]) * 10.0 ** rng.choice(
            [0, 80]
        )
        k, expected = rng.integers(1, min(*shape, 6) + 1), scipy.linalg.svdvals(matrix.toarray())
        try:
            u, values, vh = svds(ours(matrix), k, which="SM")
        except np.linalg.LinAlgError:
            refused += 1
            continue
        np.testing.assert_allclose(values, expected[-k:], 1e-8, 1e-12 * expected[0])
        for difference in (
            matrix @ vh.conj().T - u * values,
            u.conj().T @ matrix - values[:, None] * vh,
        ):
            assert abs(difference).max() <= 1e-7 * expected[0]
        for gram in u.conj().T @ u, vh @ vh.conj().T:
            np.testing.assert_allclose(gram, np.eye(k), atol=1e-9)
    assert refused <= ROUNDS // 40


def test_the_condition_number_is_not_squared():
    order = 20_000
    expected = 4 * np.sin(np.pi * np.array([2, 1]) / (2 * order + 2)) ** 2
    np.testing.assert_allclose(svds(ours(poisson(order)), 2, which="SM")[1], expected, 1e-7)


@pytest.mark.parametrize("kind", ["preconditioned", "buckling", "singular"])
def test_derivatives_of_vectors_beyond_the_basis(kind):
    a = ours(poisson(9, 11) + sp.diags_array(abs(wave(99)))).to_backend("torch")
    m, weights = ours(sp.diags_array(wave(99))).to_backend("torch"), torch.tensor(wave(99, 2))

    def loss(t):
        moved = a + t * m
        if kind == "singular":
            vectors, values, _ = svds(moved[:, 7:], 2, which="SM")
        elif kind == "buckling":
            values, vectors = eigsh(moved, 2, m + t * a / 8, 0.0)
        else:
            values, vectors = eigsh(
                moved, 2, m * m + a * (0.01 + t), which="SA", preconditioner="ic"
            )
        return values.sum() + (weights * vectors).sum()

    zero, step = torch.tensor(0.0).double(), 1e-6
    for f in loss, torch.func.grad(loss):
        difference = (f(zero + step) - f(zero - step)) / (2 * step)
        torch.testing.assert_close(torch.func.grad(f)(zero), difference, rtol=1e-5, atol=0)


def test_bad_arguments():
    a, signs = ours(poisson(30)), ours(sp.diags_array(wave(30)))
    for message, f in {
        "finds the lowest": lambda: eigsh(a, 2, preconditioner="amg"),
        "others are nearer": lambda: eigsh(a, 2, sigma=2.0, preconditioner="amg"),
        "v0 has shape": lambda: eigsh(a, 2, v0=np.ones(29)),
        "tol is": lambda: eigsh(a, 2, tol=-1.0),
        "A must be definite": lambda: eigsh(signs + a / 9, 2, signs, 0.5),
        "LM": lambda: svds(a, 2, which="SA"),
    }.items():
        with pytest.raises(ValueError, match=message):
            f()
