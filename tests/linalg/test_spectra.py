"""Eigenpairs, singular triplets and exponentials, against dense arithmetic."""

import runpy

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
import torch
from numpy.linalg import LinAlgError
from torch import func

import sparsa
from sparsa.linalg import eigsh, expm_multiply, lstsq, matrix_norm, svds
from support import ROOT
from support.operands import assert_close
from support.problems import convection, poisson, scattered, stokes, wave

to_sparse = sparsa.to_sparse
RANDOM = scattered(150, 150, 3, dtype=complex)
HERMITIAN = {
    "grid with double values": poisson(14, 14),
    "cube with values six times": poisson(6, 6, 6),
    "two Neumann parts": sp.block_diag([poisson(8, 9, neumann=True)] * 2, "csr"),
    "saddle point": stokes(7),
    "complex": sp.csr_array(RANDOM + RANDOM.conj().T),
    "huge": poisson(40) * 1e200,
    "identity": sp.eye_array(30, format="csr"),
    "zero": sp.csr_array((12, 12)),
}


@pytest.mark.parametrize("name", HERMITIAN)
@pytest.mark.parametrize("generalised", [False, True])
def test_the_wanted_eigenpairs_are_found(name, generalised):
    matrix, order = HERMITIAN[name], HERMITIAN[name].shape[0]
    mass = sp.csr_array(3 * sp.eye_array(order) - generalised * 0.3 * poisson(order)) / 3
    exact = scipy.linalg.eigh(matrix.toarray(), mass.toarray(), eigvals_only=True)
    size = np.abs(exact).max() or 1
    shift = 0.377 * size
    for which, sigma, key in [
        ("LM", None, -abs(exact)),
        ("LA", None, -exact),
        ("SA", None, exact),
        ("SM", None, abs(exact)),
        ("LM", shift, abs(exact - shift)),
        ("LA", shift, -1 / (exact - shift)),
    ]:
        m = to_sparse(mass) if generalised else None
        values, vectors = eigsh(to_sparse(matrix), 8, m, sigma, which)
        assert_close(values / size, np.sort(exact[np.argsort(key)[:8]]) / size)
        assert_close(vectors.conj().T @ mass @ vectors, np.eye(8))
        assert_close(matrix @ vectors / size, mass @ vectors * values / size)


def test_all_pairs_single_precision_and_a_shift_that_is_an_eigenvalue():
    a = to_sparse(poisson(5))
    assert_close(eigsh(a, 5)[0], np.linalg.eigvalsh(a.to_dense()))
    assert_close(eigsh(a, 1, sigma=2, return_eigenvectors=False), [2])
    values, vectors = eigsh(to_sparse(poisson(60, 50).astype(np.float32)), 1, which="SA")
    assert (values.dtype, vectors.dtype) == (np.float32, np.float32)
    assert values[0] == pytest.approx(4 - 2 * np.cos(np.pi / 61) - 2 * np.cos(np.pi / 51), 1e-6)
    assert (vectors > 0).all()


@pytest.mark.parametrize("distance", [1e-13, -1e-11, 1e-9, -1e-7])
@pytest.mark.parametrize("which", ["LM", "LA", "SA"])
def test_a_shift_beside_a_double_eigenvalue(which, distance):
    matrix = poisson(10, 10)
    exact = np.linalg.eigvalsh(matrix.toarray())
    for sigma in exact[[1, 4, 6, 32]] + distance:
        theta = 1 / (exact - sigma)
        key = {"LM": -abs(theta), "LA": -theta, "SA": theta}[which]
        values, vectors = eigsh(to_sparse(matrix), 5, None, sigma, which)
        assert_close(values, np.sort(exact[np.argsort(key)[:5]]))
        assert_close((matrix @ vectors, vectors.T @ vectors), (vectors * values, np.eye(5)), 1e-11)


def test_the_derivative_of_a_vector_ignores_an_unwanted_value_at_the_shift():
    a = to_sparse(poisson(30) + sp.diags_array(wave(30))).to_backend("torch")
    exact = torch.linalg.eigvalsh(a.to_dense())

    def gradient(sigma):
        def loss(values):
            return eigsh(a.with_values(values), 2, None, float(sigma), "LA")[1].pow(3).sum()

        return func.grad(loss)(a.values())

    assert_close(gradient(exact[9] + 1e-11), gradient(exact[9:11].mean()))


def test_a_shift_on_an_eigenvalue_in_single_precision():
    matrix = poisson(50)
    exact = np.linalg.eigvalsh(matrix.toarray())
    for sigma in (exact[20:35, None] + [1e-14, -1e-13, 1e-12]).ravel():
        values, vectors = eigsh(to_sparse(matrix.astype(np.float32)), 3, sigma=sigma)
        assert_close(matrix @ vectors, vectors * values, 1e-6)


def test_a_singular_mass_and_one_that_is_badly_scaled():
    a, mass = to_sparse(poisson(10)).to_backend("torch"), sparsa.diags(1.0 - np.arange(10) % 2)
    values, vectors = eigsh(a, 2, mass, 0.0)
    assert_close(a @ vectors, mass @ vectors * values)
    assert sparsa.gradcheck(lambda a: torch.vstack(eigsh(a + a.T, 2, mass, 0.0)), (a,))
    with pytest.raises(LinAlgError, match="a k within its rank"):
        eigsh(a, 6, mass, 0.0)
    weights = sparsa.diags(np.repeat([1, 1e-12], 20))
    twins = weights @ to_sparse(sp.block_diag([poisson(20)] * 2))
    assert_close(eigsh(twins, 2, weights, which="LA")[0], [2 + 2 * np.cos(np.pi / 21)] * 2)


def test_a_long_run_of_near_values_keeps_each_of_them():
    matrix = (poisson(200) + 2000 * sp.eye_array(200)).astype(np.float32)
    exact = np.linalg.eigvalsh(matrix.toarray().astype(float))
    np.testing.assert_allclose(eigsh(to_sparse(matrix), 200)[0], exact, 2e-7)


def test_values_far_below_the_entries_stay_apart():
    pinned = poisson(100) + sp.diags_array(1e20 * (np.arange(100) == 0))
    exact = np.linalg.eigvalsh(poisson(99).toarray())[:3]
    for dtype in (np.float32, np.float64):
        found = eigsh(to_sparse(pinned.astype(dtype)), 3, which="SA")[0]
        np.testing.assert_allclose(found, exact, 1e-6)
    beam = to_sparse((poisson(99) @ poisson(99)).astype(np.float32))
    np.testing.assert_allclose(eigsh(beam, 3, sigma=0)[0], exact**2, 1e-6)
    zeros = (sparsa.eye(5).to_backend("torch") * 0).requires_grad_()
    with pytest.raises(ValueError, match="beyond the k"):
        eigsh(zeros, 2)[0].sum().backward()


@pytest.mark.parametrize("backend", ["numpy", "torch", "jax"])
def test_close_and_small_values_are_returned_as_computed(backend):
    def diagonal(*values):
        return sparsa.diags(np.float32(values)).to_backend(backend)

    assert eigsh(diagonal(1, 1.00002, 2, 3), 2, which="SA")[0].tolist() == [1, np.float32(1.00002)]
    np.testing.assert_allclose(svds(diagonal(1e16, 3, 2, 1), 3)[1], [1e16, 3, 2], 1e-7)
    np.testing.assert_allclose(eigsh(diagonal(1e30, -3, 2, 1), 3)[0], [-3, 2, 1e30], 1e-7)


def test_a_crowded_end_in_single_precision_has_the_gradients_of_double():
    matrix = to_sparse(poisson(500)).to_backend("torch")

    def results(a):
        def loss(values):
            found, vectors = eigsh(a.with_values(values), 3)
            return found[0] + (vectors[:, 1] * torch.tensor(wave(500))).sum(), found

        gradient, found = func.grad(loss, has_aux=True)(a.values())
        return found.double(), gradient.double()

    (values, gradient), exact = results(matrix.float()), results(matrix)
    np.testing.assert_allclose(values, 2 + 2 * np.cos(np.pi * np.array([3, 2, 1]) / 501), 1e-7)
    assert (gradient - exact[1]).abs().max() < 1e-3 * exact[1].abs().max()


def test_close_values_keep_their_own_rates():
    jax = pytest.importorskip("jax")

    def least(diagonal):
        return eigsh(sparsa.diags(diagonal), 2, which="SA")[0]

    at, along = np.float32([1, 1.00001, 2, 3]), np.float32([5, 1, 0, 0])
    assert_close(func.jvp(least, (torch.tensor(at),), (torch.tensor(along),))[1], along[:2], 1e-6)
    assert_close(jax.jvp(jax.jit(least), (at,), (along,))[1], along[:2], 1e-6)
    assert_close(jax.jacrev(least)(jax.numpy.asarray(at)), np.eye(2, 4, dtype="f"), 1e-6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_derivatives_at_close_values_are_those_of_double_precision_or_errors(dtype):
    turn = np.linalg.qr(scattered(6, 6, 20, dtype=complex if dtype.is_complex else float).toarray())
    dense = turn[0] * [1, 1.000003, 2, 3, 4, 5] @ turn[0].conj().T
    a = to_sparse(torch.tensor(dense + dense.conj().T).to(dtype))
    wide, weights = (
        a.to(torch.promote_types(dtype, torch.float64)),
        torch.tensor(wave(6, 6)).float(),
    )

    def derivative(a, transform, f):
        def along(t):
            return f(*eigsh(a.with_values(a.values() + t * weights.ravel()), 3, which="SA"))

        return transform(along)(torch.zeros(()))

    def vector(values, vectors):
        return (vectors[:, 0] * weights[0]).sum().real

    def subspace(values, vectors):
        return (vectors @ vectors.mH * weights).sum().real

    def twice(f):
        return func.jacfwd(func.grad(f))

    for transform, f in [
        (func.grad, vector),
        (func.jacfwd, vector),
        (func.grad, subspace),
        (func.grad, lambda values, _: values[0]),
        (twice, lambda values, _: values.sum()),
    ]:
        np.testing.assert_allclose(*(derivative(own, transform, f) for own in (a, wide)), 1e-3)
    for transform, f in [
        (func.grad, lambda values, vectors: (vectors * values @ vectors.mH * weights).sum().real),
        (twice, lambda values, _: values[0]),
        (twice, vector),
        (lambda f: func.grad(func.grad(f)), lambda values, _: values[0]),
        (lambda f: func.grad(func.jacfwd(f)), lambda values, _: values.square().sum()),
    ]:
        with pytest.raises(ValueError, match="equal ones apart"):
            derivative(a, transform, f)


def test_a_shift_that_rounds_to_an_eigenvalue_has_a_gradient():
    a = to_sparse(np.diag([1.0, 2, 3, 4]) + 0.01 * (np.eye(4, k=1) + np.eye(4, k=-1)))
    a = a.to_backend("torch").requires_grad_()
    (eigsh(a, 1, sigma=0.9999000049994168)[1].sum() ** 2).backward()
    assert_close(a.grad.values()[:2], [-0.019844, -0.994570], 1e-6)


def test_a_graph_with_outliers_keeps_its_least_values():
    points = np.r_[wave(60), 4, -4.5]
    weights = np.exp(-4 * np.subtract.outer(points, points) ** 2) * (1 - np.eye(62))
    laplacian = np.diag(weights.sum(1)) - weights
    assert_close(eigsh(to_sparse(laplacian), 5, which="SA")[0], np.linalg.eigvalsh(laplacian)[:5])


@pytest.mark.parametrize("dtype", [float, complex])
def test_vectors_themselves_follow_finite_differences(dtype):
    a = to_sparse(scattered(9, 9, 3, dtype=dtype)).to_backend("torch")
    assert sparsa.gradcheck(lambda a: eigsh(a + a.conj().T, 2)[1], (a,))
    assert sparsa.gradcheck(lambda a: torch.cat([svds(a, 2)[0], svds(a, 2)[2].T]), (a,))


class TestRepeatedValues:
    """On a square grid, the second and the third eigenvalue are equal."""

    grid = to_sparse(poisson(4, 4)).to_backend("torch")
    weights = torch.tensor(wave(16, 16))

    def pairs(self, t, k=3):
        """Along a plane of matrices and masses, on which they split."""
        bumps = [sparsa.diags([self.weights[row] * t[row]], [0]) for row in range(2)]
        return eigsh(self.grid + bumps[0], k, sparsa.eye(16) + bumps[1], which="SA")

    def total(self, t):
        return self.pairs(t)[0].sum()

    def subspace(self, t):
        vectors = self.pairs(t)[1][:, 1:]
        return (vectors @ vectors.T * self.weights).sum()

    @staticmethod
    def differences(f, step=1e-5):
        steps = step * torch.eye(2, dtype=torch.float64)
        return torch.stack([(f(own) - f(-own)) / (2 * step) for own in steps])

    def test_derivatives_that_exist_are_given(self):
        origin = torch.zeros(2, dtype=torch.float64)
        for f, exact in [
            (self.total, func.grad),
            (self.total, func.jacfwd),
            (self.subspace, func.grad),
            (func.grad(self.total), func.jacfwd),
            (func.grad(self.total), func.jacrev),
            (lambda t: self.pairs(t)[0].square().sum(), func.grad),
            (lambda t: self.pairs(t, 2)[1][3, 0], func.grad),
            (lambda t: self.pairs(t)[1][3, 0], func.jacfwd),
        ]:
            assert_close(exact(f)(origin), self.differences(f), 1e-6)

    def test_others_are_refused(self):
        origin = torch.zeros(2, dtype=torch.float64)
        for message, derivative in [
            ("tells the equal ones apart", func.grad(lambda t: self.pairs(t)[0][1])),
            ("tells the equal ones apart", func.grad(lambda t: self.pairs(t)[1][0, 1])),
            ("tells the equal ones apart", func.hessian(lambda t: self.pairs(t)[0].square().sum())),
            ("beyond the k", func.grad(lambda t: self.pairs(t, 2)[0].sum())),
            ("beyond the k", func.jacfwd(lambda t: self.pairs(t, 2)[0].sum())),
        ]:
            with pytest.raises(ValueError, match=message):
                derivative(origin)
        assert func.jacfwd(lambda t: self.pairs(t)[1][0, 1])(origin).isnan().all()

    @pytest.mark.usefixtures("x64")
    def test_jax_transposes_to_the_same_checks(self):
        import jax

        a = self.grid.to_backend("jax")
        vectors = np.linalg.eigh(a.to_dense())[1][:, :3]
        gradient = jax.jit(jax.grad(lambda a: eigsh(a, 3, which="SA")[0].sum()))(a)
        assert_close(gradient, sparsa.sparse_mask(vectors @ vectors.T, a))
        with pytest.raises(ValueError, match="equal ones apart"):
            jax.grad(lambda a: eigsh(a, 3, which="SA")[1][0, 1])(a)


@pytest.mark.parametrize(
    "matrix",
    [
        scattered(200, 70, 4),
        scattered(60, 190, 6, dtype=complex),
        poisson(9, 9),
        sp.csr_array(np.outer(wave(20), wave(9))),
        sp.csr_array((8, 7)),
    ],
)
def test_singular_triplets(matrix):
    a, exact = to_sparse(matrix), np.linalg.svd(matrix.toarray(), compute_uv=False)
    left, values, right = svds(a, 5)
    assert_close([values, matrix_norm(a, 2)], [exact[:5], exact[0]])
    assert_close([left.conj().T @ left, right @ right.conj().T], [np.eye(5)] * 2)
    assert_close(matrix @ right.conj().T, left * values)


@pytest.mark.parametrize(
    "matrix", [-30 * poisson(9, 8), 20j * poisson(50), convection(8, 5.0), -convection(8, 30.0)]
)
def test_the_exponential_and_its_gradient(matrix):
    a = to_sparse(matrix).to_backend("torch")
    b = torch.tensor(wave(a.shape[0], 2) * [1, 1e-30], dtype=a.dtype)

    def results(f):
        x, pull = func.vjp(lambda values, b: f(a.with_values(values), b), a.values(), b)
        return [x / x.detach().abs().amax(0), *[g / g.abs().max() for g in pull(b.cos())]]

    assert_close(results(expm_multiply), results(lambda a, b: torch.matrix_exp(a.to_dense()) @ b))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_column_that_is_not_finite_leaves_the_others_of_an_exponential_right(bad):
    matrix, b = -poisson(12, 12), wave(144, 3)
    a, spoilt = to_sparse(matrix).to_backend("torch"), torch.tensor(b)
    spoilt[5, 1] = bad
    expected = scipy.linalg.expm(matrix.toarray()) @ b * [1, np.nan, 1]

    def f(values, b):
        return expm_multiply(a.with_values(values), b)

    of_values, of_b = func.vjp(f, a.values(), torch.tensor(b))[1](spoilt)
    for found in (f(a.values(), spoilt), of_b):
        np.testing.assert_allclose(found, expected, atol=1e-13)
    tangent = torch.ones(a.nnz, dtype=a.dtype).index_fill(0, torch.tensor(7), bad)
    moved = func.jvp(lambda values: f(values, torch.tensor(b)), (a.values(),), (tangent,))[1]
    assert of_values.isnan().all() and moved.isnan().all()
    with pytest.raises(LinAlgError, match="overflows"):
        expm_multiply(a * -500, spoilt)


def test_members_of_one_pattern_get_the_exponentials_and_gradients_that_they_get_alone():
    dense = -np.array([0.1, 1, 30])[:, None, None] * (poisson(20) + sp.eye_array(20)).toarray()
    b = torch.tensor(np.ones((3, 20)) * [[1e20], [np.nan], [1]], dtype=torch.float32)

    def last(dense, b):
        a = to_sparse(torch.tensor(dense, dtype=torch.float32)).requires_grad_()
        x = expm_multiply(a, b)[-1]
        x.sum().backward()
        return x.detach(), a.grad.to_dense()[-1]

    found, alone = last(dense, b), last(dense[2:], b[2:])
    assert all(map(torch.equal, found, alone))
    np.testing.assert_allclose(found[0], scipy.linalg.expm(dense[2]).sum(1), 1e-5)


def test_a_large_column_does_not_end_the_series_of_a_small_one():
    found = expm_multiply(sparsa.diags(np.float32([0, -19.7])), np.eye(2, dtype=np.float32))
    assert found[1, 1] == pytest.approx(np.exp(-19.7), rel=1e-5, abs=0)

    def gradient(size):
        turn = 4 * torch.eye(20).roll(1, 1)
        a = to_sparse(turn - turn.T).requires_grad_()
        expm_multiply(a, torch.tensor(np.c_[np.full(20, size), wave(20)]).float())[0, 1].backward()
        return a.grad

    assert_close(gradient(1e10), gradient(1), 1e-6)


def test_a_large_row_does_not_end_the_series_of_a_small_one():
    rates, b = np.array([0.0, 5, -5]), np.array([1e20, 1, 1])
    np.testing.assert_allclose(expm_multiply(sparsa.diags(rates), b), np.exp(rates) * b, 1e-10)
    found = expm_multiply(sparsa.diags(np.array([-800.0])), np.array([1e300]))
    np.testing.assert_allclose(found, np.exp(np.log(1e300) - 800), 1e-10)


def test_a_value_that_is_not_finite_is_named_by_its_own_position():
    dense = np.array([[1.0, 2, 0], [0, 3, np.nan]])
    for own, place in ((dense, r"\(1, 2\)"), (dense.T, r"\(2, 1\)")):
        with pytest.raises(LinAlgError, match=place):
            svds(to_sparse(own), 1)
        with pytest.raises(LinAlgError, match=place):
            lstsq(to_sparse(own), np.ones(len(own)))
    with pytest.raises(LinAlgError, match=r"matrix 1 of the batch .* \(1, 1\)"):
        expm_multiply(to_sparse(np.stack([dense[:, :2], dense[:, 1:]])), np.ones(2))


def test_failures_and_bad_arguments():
    a, wide = to_sparse(poisson(300)), to_sparse(scattered(3, 5, 2))
    for error, message, f in [
        (LinAlgError, "after 20 products 0 pairs", lambda: eigsh(a, maxiter=20)),
        (LinAlgError, "eigsh: .*not Hermitian.*use svds$", lambda: eigsh(a.triu())),
        (LinAlgError, "M is not positive definite", lambda: eigsh(a, 2, -a)),
        (LinAlgError, "svds: .*non-finite", lambda: svds(wide * np.inf, 1)),
        (LinAlgError, "lstsq: .*non-finite", lambda: lstsq(wide * np.inf, np.ones(3))),
        (LinAlgError, "overflows", lambda: expm_multiply(a * 500, wave(300))),
        (ValueError, "implicit steps", lambda: expm_multiply(a * -1e9, np.ones(300))),
        (ValueError, "k is 0", lambda: eigsh(a, 0)),
        (ValueError, "between 1 and 3", lambda: svds(wide)),
        (ValueError, "square", lambda: eigsh(wide, 1)),
        (ValueError, 'which is "BE"', lambda: eigsh(a, which="BE")),
        (ValueError, "sigma", lambda: eigsh(a, sigma=np.nan)),
        (ValueError, "the order of A", lambda: eigsh(a, 1, a[1:, 1:])),
        (ValueError, "damp is -1", lambda: lstsq(wide, np.ones(3), -1)),
        (ValueError, "one number", lambda: lstsq(wide, np.ones(3), np.ones(5))),
        (ValueError, "as many rows", lambda: lstsq(wide, np.ones(5))),
    ]:
        with pytest.raises(error, match=message):
            f()


def test_the_drum_example_becomes_round():
    example = runpy.run_path(str(ROOT / "examples/drum.py"))
    drum, start = example["Drum"](21), example["START"]
    assert drum.note(start)[0] > 1.05 * example["ROUND"]
    assert drum.note(drum.tuned(start))[0] == pytest.approx(example["ROUND"], rel=0.01)
