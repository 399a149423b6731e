"""What solves and factorisations report about themselves."""

import jax
import numpy as np
import pytest
import scipy.sparse as sp
import torch
from numpy.linalg import LinAlgError

import sparsa
from sparsa.linalg import factorize, solve, solve_ex
from support.operands import assert_close
from support.problems import bordered, convection, poisson, scattered, stokes, wave

from .test_solvers import hermitian, ours, residual, shuffled


@pytest.mark.parametrize("method", ["cg", "minres", "bicgstab", "gmres"])
def test_the_report_of_an_iteration(method):
    matrix, b = poisson(9, 9), wave(81, 3) * [1e-200, 1, 0]
    a = ours(matrix)
    x, info = solve_ex(a, b, method)
    np.testing.assert_array_equal(x, solve(a, b, method))
    steps = info.iterations[1]
    assert (info.converged.tolist(), info.iterations[2], info.residual[2]) == ([True] * 3, 0, 0)
    assert 0 < info.residual[0] <= 1e-10
    solve(a, b[:, 1], method, maxiter=steps)
    x, info = solve_ex(a, b[:, 1], method, maxiter=steps - 5)
    assert (info.converged, info.iterations, info.residual.shape) == (False, steps - 5, ())
    assert_close(info.residual / residual(matrix, x, b[:, 1]), 1, 1e-4)
    assert solve_ex(a, b[:, 1], method, x0=x)[1].iterations < steps - 5


def test_the_reports_of_a_batch_and_of_a_direct_method():
    a = ours(poisson(5, 5))
    batch, b = sparsa.stack([a, 0 * a, a + 99 * sparsa.eye(25)]), wave(2, 1, 25, 4)
    x, info = solve_ex(batch, b, on_failure="nan")
    assert_close(x[:, ::2], solve(batch[::2], b))
    assert info.converged.tolist() == [[[True] * 4, [False] * 4, [True] * 4]] * 2
    assert not info.iterations.any()
    info = solve_ex(batch[::2], wave(2, 25), "cg", maxiter=7)[1]
    assert info.converged.tolist() == [False, True]
    assert solve_ex(a[:0, :0], np.ones(0))[1].converged


def test_an_iterate_has_no_derivative(x64):
    a, b = ours(poisson(9, 9), "torch"), torch.tensor(wave(81))

    def f(a, b, maxiter=3):
        return solve_ex(a, b, "cg", maxiter=maxiter)[0].sum()

    on_jax = a.to_backend("jax"), b.numpy()
    assert_close(jax.jit(f)(*on_jax), torch.compile(f, fullgraph=True, backend="aot_eager")(a, b))
    # The gradient's own iteration would converge at once.
    seed = a @ torch.zeros_like(b)
    for derivative in (
        lambda: solve_ex(a, b.clone().requires_grad_(), "cg", maxiter=3)[0].backward(seed),
        lambda: torch.func.jvp(lambda b: f(a, b), (b,), (seed,)),
        lambda: jax.grad(f)(*on_jax),
    ):
        with pytest.raises(LinAlgError, match="not converged"):
            derivative()


def test_the_method_and_the_fill():
    full = np.eye(5) + 0.1
    cases = [(full, "cholesky", 15), (-full, "ldl", 15), (full + np.tri(5), "lu", 25)]
    for dense, method, entries in [*cases, (full * (1 + 1j), "ldl", 15)]:
        factors = factorize(ours(dense))
        assert (factors.method, factors.nnz) == (method, entries)
    factors = factorize(ours(np.stack([case[0] for case in cases]), "torch").bfloat16())
    assert (factors.method, factors.nnz) == (["cholesky", "ldl", "lu"], [15, 15, 25])
    for factors, method in (
        (factorize(ours(full), "cg"), "cg"),
        (factorize(ours(shuffled(convection(9)))), "lu"),
    ):
        assert (factors.method, factors.nnz) == (method, None)


@pytest.mark.parametrize("method", ["auto", "lu", "minres"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "matrix",
    [
        poisson(6, 6),
        stokes(7),
        poisson(12, 11) - 3.3 * sp.eye_array(132),
        hermitian(scattered(90, 90, 4, dtype=complex)),
        sp.block_diag([poisson(7, 5, neumann=True), -poisson(4, neumann=True), np.zeros((2, 2))]),
        bordered(bordered(sp.csr_array((90, 90)))),
    ],
)
def test_inertia_counts_the_signs_of_the_eigenvalues(matrix, dtype, method):
    values = np.linalg.eigvalsh(matrix.toarray())
    expected = (values > 1e-9).sum(), (values < -1e-9).sum(), (abs(values) <= 1e-9).sum()
    scales = sp.diags_array(2.0 ** np.round(4 * wave(len(values))))
    scaled = (scales @ matrix @ scales).astype(
        np.result_type(dtype, 1j) if matrix.dtype == complex else dtype
    )
    assert factorize(ours(scaled), method, on_failure="nan").inertia() == expected


def test_an_unsymmetric_matrix_has_no_inertia():
    for matrix in convection(4), poisson(4) * 1j:
        with pytest.raises(LinAlgError, match="Hermitian"):
            factorize(ours(matrix)).inertia()
