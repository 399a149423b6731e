"""Pivoting, preconditioners and failures, at sizes where the methods differ."""

import runpy

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg
import torch
from numpy.linalg import LinAlgError
from torch import func

import sparsa
from sparsa.linalg import factorize, logdet, selected_inverse, slogdet, solve
from support import ROOT
from support.operands import assert_close
from support.problems import convection, poisson, scattered, stokes, wave


def ours(matrix, backend="numpy"):
    return sparsa.to_sparse(matrix).to_backend(backend)


def residual(matrix, x, b):
    return np.linalg.norm(matrix @ np.asarray(x) - b) / np.linalg.norm(b)


def hermitian(matrix):
    return sp.csr_array(matrix + matrix.conj().T)


def shuffled(matrix):
    return matrix[np.random.default_rng(1).permutation(matrix.shape[0])]


PIVOTED = {
    "definite": poisson(7, 8, 6),
    "saddle point": stokes(11),
    "shifted": sp.csr_array(poisson(18, 17) - 3.3 * sp.eye_array(306)),
    "no diagonal": hermitian(scattered(300, 300, 4)),
    "complex Hermitian": hermitian(scattered(200, 200, 4, dtype=complex)),
    "windy": convection(17, 9.0),
    "shuffled": shuffled(convection(17)),
    "scattered": shuffled(sp.csr_array(scattered(250, 250, 3, dtype=complex) + sp.eye_array(250))),
    "badly scaled": sp.csr_array(stokes(8) * np.outer(*[10 ** (6 * wave(175))] * 2)),
}


@pytest.mark.parametrize("name", PIVOTED)
def test_every_use_of_pivoted_factors_matches_dense_arithmetic(name):
    matrix = PIVOTED[name]
    dense, a, b = (
        matrix.toarray(),
        ours(matrix, "torch").requires_grad_(),
        wave(matrix.shape[0], 35),
    )
    factors, inverse = factorize(a), np.linalg.inv(dense)

    def check(found, expected):
        np.testing.assert_allclose(
            found.numpy(force=True), expected, atol=1e-8 * np.abs(expected).max()
        )

    check(factors.solve(b), inverse @ b)
    check(factors.solve(b[:, 0], adjoint=True), inverse.conj().T @ b[:, 0])
    assert_close(tuple(factors.slogdet()), tuple(np.linalg.slogdet(dense)))
    selected, at = factors.selected_inverse(), tuple(a.indices().numpy())
    assert selected.pattern is a.pattern
    check(selected.values(), inverse[at])
    check(torch.autograd.grad(slogdet(a)[1], a.values())[0], inverse.conj().T[at])
    weights = np.zeros(dense.shape)
    weights[at] = wave(a.nnz)
    loss = (selected.values() * torch.tensor(weights[at])).real.sum()
    expected = -(inverse.conj().T @ weights @ inverse.conj().T)[at]
    check(torch.autograd.grad(loss, a.values())[0], expected)


def test_auto_takes_ldl_for_a_saddle_point_and_the_method_of_a_determinant_counts():
    a, b = ours(stokes(30)), wave(stokes(30).shape[0])
    assert (solve(a, b) == solve(a, b, "ldl")).all()
    assert residual(stokes(30), solve(a, b), b) < 1e-12
    assert_close(slogdet(a, "lu"), slogdet(a, "ldl"))
    negated = ours(-poisson(4))
    assert_close(logdet(negated), np.log(5))
    with pytest.raises(LinAlgError, match="not positive definite"):
        logdet(negated, "cholesky")


@pytest.mark.parametrize(("dtype", "decades"), [(np.float32, 8), (np.float64, 16)])
def test_ldl_is_accurate_on_the_systems_of_an_interior_point_method(dtype, decades):
    links = sp.random(60, 196, 0.04, random_state=1)
    for seed in range(40):
        rng = np.random.default_rng(seed)
        barrier = sp.diags_array(10 ** rng.uniform(-decades, decades, 196))
        matrix = sp.block_array([[barrier, links.T], [links, None]], format="csr").astype(dtype)
        b = rng.normal(size=256).astype(dtype)
        found, expected = (solve(ours(matrix), b, method) for method in ("ldl", "lu"))
        assert np.abs(found - expected).max() <= np.finfo(dtype).eps ** 0.5 * np.abs(expected).max()


@pytest.mark.parametrize("method", ["auto", "lu"])
def test_scales_that_mislead_the_pivots(method):
    values = [-18, -2e-16, 3e-9, -5.5, 4, -4e-13, 2e-4, 1e-5]
    half = sp.coo_array((values, ([0, 0, 0, 1, 1, 3, 4, 5], [1, 2, 4, 1, 2, 3, 5, 5]))).toarray()
    a, dense = ours(half + half.T), half + half.T
    assert_close(slogdet(a, method), tuple(np.linalg.slogdet(dense)))
    assert_close(solve(a, np.ones(6), method), np.linalg.solve(dense, np.ones(6)))


def test_a_logarithm_that_is_nan_has_no_finite_gradient():
    a = ours(-poisson(3), "torch").requires_grad_()
    logdet(a, on_failure="nan").backward()
    assert a.grad.values().isnan().all()


def test_a_long_path_without_a_diagonal_has_a_cheap_gradient():
    ones = torch.ones(100_001, dtype=torch.float64)
    a = sparsa.diags([ones, ones], [-1, 1]).requires_grad_()
    slogdet(a).logabsdet.backward()
    assert_close(a.grad.values().sum(), 100_002)


def test_samples_have_the_inverse_as_their_covariance():
    matrix = poisson(9, 11) * np.outer(*[2 ** (3 * wave(99))] * 2)
    root = factorize(ours(matrix)).sample(np.eye(99))
    assert_close(root @ root.T, np.linalg.inv(matrix.toarray()))
    a, z = ours(poisson(5, 6), "torch"), torch.tensor(wave(30, 2))
    assert sparsa.gradcheck(lambda a, z: factorize(a + a.T).sample(z), (a, z))
    with pytest.raises(LinAlgError, match=r"sample: .*not positive definite"):
        factorize(ours(stokes(3))).sample(np.ones(20))


@pytest.mark.parametrize(
    ("method", "preconditioner", "matrix", "most"),
    [
        ("cg", "jacobi", poisson(60, 60), 250),
        ("cg", "ic", poisson(60, 60), 80),
        ("cg", "amg", poisson(60, 60), 20),
        ("cg", "amg", poisson(16, 16, 16), 20),
        ("minres", "amg", poisson(60, 60), 20),
        ("minres", "jacobi", stokes(12), 1500),
        ("gmres", "ilu", convection(60), 60),
        ("gmres", "amg", convection(60, 0.1), 30),
        ("gmres", "jacobi", convection(30), 600),
        ("bicgstab", "ilu", convection(60), 40),
        ("gmres", "ilu", convection(30) * (1 + 1j) + 1j * sp.eye_array(900), 40),
        ("cg", "amg", poisson(40, 40) + 0.01 * hermitian(1j * sp.eye_array(1600, k=1)), 40),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_preconditioners_do_their_work_in_both_passes(method, preconditioner, matrix, most):
    a = ours(sp.csr_array(matrix), "torch")
    b = torch.tensor(wave(a.shape[0]), dtype=a.dtype, requires_grad=True)
    x = solve(a, b, method, preconditioner=preconditioner, maxiter=most)
    x.real.sum().backward()
    assert residual(matrix, x.detach(), b.detach().numpy()) <= 1e-10
    assert residual(matrix.conj().T, b.grad.resolve_conj(), np.ones(len(b))) <= 1e-10


@pytest.mark.parametrize("method", ["cg", "minres", "bicgstab", "gmres"])
def test_an_approximate_inverse_works_in_both_passes(method):
    matrix = poisson(8, 8).toarray() * (1 + 0j)
    matrix += (0.3j if method in ("cg", "minres") else 0.3) * (np.eye(64, k=1) - np.eye(64, k=-1))
    a, b = ours(matrix, "torch"), torch.tensor(wave(64) + 0j, requires_grad=True)
    inverse = ours(np.linalg.inv(matrix).round(5), "torch")
    x = solve(a, b, method, preconditioner=inverse, maxiter=4)
    x.real.sum().backward()
    assert residual(matrix, x.detach(), b.detach().numpy()) <= 1e-10
    assert residual(matrix.conj().T, b.grad.resolve_conj(), np.ones(64)) <= 1e-10
    with pytest.raises(ValueError, match="preconditioner"):
        solve(a, b, method, preconditioner=inverse[1:, 1:])


def test_factors_of_a_similar_matrix_and_a_guess_save_iterations():
    matrix, b = poisson(40, 40), wave(1600)
    newer = sp.csr_array(matrix + sp.diags_array(0.002 * wave(1600) ** 2))
    older = factorize(ours(matrix))
    for method in ("cg", "minres", "bicgstab", "gmres"):
        x = solve(ours(newer), b, method, preconditioner=older, maxiter=8)
        assert residual(newer, x, b) <= 1e-10
        assert_close(solve(ours(newer), b, method, x0=x, maxiter=0), x)
        with pytest.raises(LinAlgError, match=f"{method} did not converge.* after 8 iterations"):
            solve(ours(newer), b, method, maxiter=8)
    batch = sparsa.stack([ours(newer), ours(newer * 2)])
    assert_close(solve(batch, b, "cg", preconditioner=older, maxiter=8), [x, x / 2])
    assert_close(solve(batch, b, "cg", preconditioner=factorize(batch), maxiter=1), [x, x / 2])


@pytest.mark.parametrize(
    ("method", "preconditioner"),
    [("cg", "jacobi"), ("cg", "ic"), ("cg", "amg"), ("minres", None), ("gmres", "ilu")],
)
def test_a_pure_neumann_problem_and_its_gradient(method, preconditioner):
    edges = sp.triu(poisson(14, 13), 1).tocoo()
    ends = np.stack(edges.coords, 1)
    assembly = sparsa.Assembly((ends[:, :, None], ends[:, None, :]), layout="csr")
    b, element = torch.tensor(wave(182) - wave(182).mean()), torch.tensor([[1, -1], [-1, 1]])

    def loss(conductivity, solver):
        a = assembly(conductivity[:, None, None] * element)
        return (solver(a) - 1)[:40].square().sum()

    def iterated(a):
        return solve(a, b, method, rtol=1e-13, preconditioner=preconditioner)

    conductivity = torch.tensor(1.5 + wave(len(ends)))
    assert_close(
        func.grad_and_value(loss)(conductivity, iterated),
        func.grad_and_value(loss)(conductivity, lambda a: torch.linalg.solve(a.to_dense() + 1, b)),
    )
    with pytest.raises(LinAlgError, match="subtract the mean"):
        solve(ours(poisson(5, 5, neumann=True)), np.ones(25), method)


@pytest.mark.parametrize(
    ("name", "tolerance"),
    [
        ("bcsstk16", 1e-14),
        ("bcsstk17", 1e-14),
        ("shallow_water1", 1e-14),
        ("af23560", 1e-13),
        ("conf5.0-00l4x4-1000", 1e-13),
    ],
)
def test_real_matrices_are_solved_and_inverted(name, tolerance, data):
    a = sparsa.load(data / f"matrices/{name}.mtx.gz")
    matrix, b = a.to_scipy(), wave(a.shape[0])
    x = solve(a, b)
    assert abs(matrix @ x - b).max() <= tolerance * (abs(matrix) @ abs(x) + abs(b)).max()
    assert_close((selected_inverse(a.extend(a.T)).T * a).sum(1), np.ones(len(b)), 1e-8)


@pytest.mark.parametrize("name", ["bcsstk16", "bcsstk18", "s1rmq4m1"])
def test_real_matrices_have_the_eigenvalues_that_scipy_finds(name, data):
    a = sparsa.load(data / f"matrices/{name}.mtx.gz")
    expected = np.sort(scipy.sparse.linalg.eigsh(a.to_scipy().tocsc(), 3, sigma=0)[0])
    np.testing.assert_allclose(sparsa.linalg.eigsh(a, 3, which="SA")[0], expected, 1e-6)


@pytest.mark.parametrize("name", ["af23560", "memplus"])
def test_gmres_solves_real_matrices(name, data):
    a = sparsa.load(data / f"matrices/{name}.mtx.gz")
    b = np.ones(a.shape[0])
    x = solve(a, b, "gmres", preconditioner="ilu", rtol=1e-9)
    assert residual(a.to_scipy(), x, b) <= 1e-9


@pytest.mark.parametrize(
    "f",
    [
        lambda a, **how: solve(a, torch.ones(6), **how),
        lambda a, **how: solve(a, torch.ones(6), "cg", preconditioner="ic", **how),
        lambda a, **how: solve(a, torch.ones(6), "gmres", **how),
        lambda a, **how: sparsa.linalg.solve_triangular(a, torch.ones(6), True, **how),
        lambda a, **how: logdet(a, "cholesky", **how),
        lambda a, **how: selected_inverse(a, **how).values(),
        lambda a, **how: factorize(a, **how).sample(torch.ones(6)),
        lambda a, **how: sparsa.linalg.eigsh(a, 1, a * a + a, **how)[1],
    ],
)
def test_one_bad_member_need_not_abort_a_batch(f):
    a, scales = ours(poisson(6), "torch"), torch.tensor([1.0, 0.0, torch.nan, 2.0]).double()

    def loss(scale, on_failure="nan"):
        return f(a * scale, on_failure=on_failure).sum()

    gradients, values = func.vmap(func.grad_and_value(loss))(scales)
    assert gradients[1:3].isnan().all()
    assert values[1:3].isnan().all()
    for member in (0, 3):
        alone = func.grad_and_value(loss)(scales[member], "raise")
        assert_close((gradients[member], values[member]), alone)
    with pytest.raises(LinAlgError):
        func.vmap(lambda scale: loss(scale, "raise"))(scales)


GRAPHS = {
    "star": sp.coo_array((np.ones(99), (np.zeros(99, int), np.arange(1, 100))), (100, 100)),
    "pairs": sp.block_diag([np.eye(2, k=1)] * 200),
    "parts and lone vertices": sp.block_diag([np.eye(n, k=1) for n in (150, 1, 2, 1, 30)]),
    "small grid": -sp.triu(poisson(3, 3), 1),
}


@pytest.mark.parametrize("method", ["cg", "minres", "gmres", "bicgstab"])
@pytest.mark.parametrize("name", GRAPHS)
def test_laplacians_with_a_hub_or_many_parts_have_their_pseudo_inverse(name, method):
    weights = (GRAPHS[name] + GRAPHS[name].T).toarray()
    dense = np.diag(weights.sum(1)) - weights
    inverse, given = np.linalg.pinv(dense, 1e-12), wave(len(dense), 8)
    for preconditioner in ("jacobi", "ic", "ilu", "amg"):
        b = torch.tensor(dense @ given, requires_grad=True)
        x = solve(ours(dense, "torch"), b, method, preconditioner=preconditioner)
        x.backward(torch.tensor(given))
        assert_close((x, b.grad), (inverse @ dense @ given, inverse @ given), 1e-5, preconditioner)


def test_a_bad_member_of_one_pattern_leaves_the_samples_of_the_others_their_gradients():
    def gradient(dense):
        a = ours(dense, "torch").requires_grad_()
        factorize(a, on_failure="nan").sample(torch.ones(a.shape[:-1]))[-1].sum().backward()
        return a.grad.to_dense()[-1]

    both = np.stack([np.ones((3, 3)), poisson(3).toarray()])
    assert_close(gradient(both), gradient(both[1:]))


def test_an_iteration_that_overflows_gives_nan_and_factors_precondition_at_any_scale():
    assert np.isnan(
        solve(ours(poisson(6) * 1e-200), np.full(6, 1e200), "cg", on_failure="nan")
    ).all()
    for scale in (1e-200, 1e200):
        a = ours(poisson(6, 5) * scale)
        x = solve(a * 1.1, wave(30), "cg", preconditioner=factorize(a))
        assert residual(poisson(6, 5) * 1.1, x * scale, wave(30)) < 1e-9


@pytest.mark.parametrize(("method", "preconditioner"), [("cg", "ic"), ("gmres", "ilu")])
def test_incomplete_factors_do_not_walk_an_early_hub_for_each_row(method, preconditioner):
    """That would take 1e11 steps."""
    size = 400_000
    star = sp.coo_array(
        (np.ones(size - 1), (np.zeros(size - 1, int), np.arange(1, size))), (size,) * 2
    )
    matrix = (sp.diags_array((star + star.T).sum(1) + 1) - star - star.T).tocsr()
    x = solve(
        ours(matrix), wave(size), method, rtol=1e-8, maxiter=10, preconditioner=preconditioner
    )
    assert residual(matrix, x, wave(size)) < 1e-8


def test_bad_settings():
    a, b = ours(poisson(4)), np.ones(4)
    for message, f in {
        'preconditioner is "ssor"': lambda: solve(a, b, "cg", preconditioner="ssor"),
        "preconditioners need cg": lambda: solve(a, b, preconditioner="ilu"),
        "x0 and preconditioners need": lambda: solve(a, b, "lu", x0=b),
        "x0 has shape": lambda: solve(a, b, "cg", x0=np.ones(3)),
        "the shape of A": lambda: solve(a, b, "cg", preconditioner=factorize(ours(poisson(3)))),
        'on_failure is "warn"': lambda: solve(a, b, on_failure="warn"),
        "auto, cholesky, ldl or lu": lambda: logdet(a, "cg"),
        "as many rows": lambda: solve(a, np.ones(3), on_failure="nan"),
    }.items():
        with pytest.raises(ValueError, match=message):
            f()


def test_the_field_example_finds_its_parameters():
    example = runpy.run_path(str(ROOT / "examples/field.py"))
    np.testing.assert_allclose(example["Survey"](48).fit(), example["TRUTH"], rtol=0.35)
