"""Solves that bad scaling, a penalty or a dense row makes hard. Rust has the property tests."""

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg
import torch
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose

from sparsa import to_sparse
from sparsa.linalg import eigsh, factorize, selected_inverse, slogdet, solve
from support.problems import bordered, markov, poisson, stokes, taylor_hood

ITERATIONS = ("cg", "minres", "gmres", "bicgstab")


def backward_error(matrix, x, b):
    x = np.asarray(x, float)
    terms = abs(matrix) @ abs(x) + abs(b)
    return (abs(matrix @ x - b) / np.where(terms > 0, terms, 1)).max()


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("backend", ["numpy", "torch", "jax"])
@pytest.mark.parametrize(("dtype", "large"), [("float64", 1e30), ("float32", 1e12)])
def test_a_matrix_that_looks_hermitian_is_not_averaged(backend, dtype, large):
    a = to_sparse(np.array([[large, 0], [1, 1]], dtype)).to_backend(backend)
    for method in ("auto", "cholesky", "ldl", "lu"):
        assert_allclose(solve(a, np.array([large, 0], dtype), method), [1, -1], 1e-6)
        assert_allclose(selected_inverse(a, method).values(), [1 / large, -1 / large, 1], 1e-6)


@pytest.mark.parametrize(("dtype", "large"), [("float64", 1e20), ("float32", 1e8)])
@pytest.mark.parametrize("width", [1, 19])
def test_a_tiny_unknown_with_a_large_coefficient_is_found(dtype, large, width):
    dense, factors = np.array([[1, 1], [large, 1]], dtype), np.arange(1, width + 1, dtype=dtype)
    b, expected = np.outer(np.array([1, 2], dtype), factors), np.outer([1 / large, 1], factors)
    assert_allclose(solve(to_sparse(dense), b), expected, 1e-6)
    assert_allclose(factorize(to_sparse(dense.T)).solve(b, adjoint=True), expected, 1e-6)
    assert_allclose(solve(to_sparse(dense * 1j), b), expected * -1j, 1e-6)


def test_a_column_does_not_depend_on_what_was_solved_before():
    rng = np.random.default_rng(0)
    matrix = sp.csr_array(stokes(5) * np.outer(*2 ** rng.uniform(-60, 60, (2, 64))))
    b, factors = np.eye(64), factorize(to_sparse(matrix))
    alone = [solve(to_sparse(matrix), column) for column in b]
    assert all((factors.solve(column) == x).all() for column, x in zip(b, alone, strict=True))
    assert backward_error(matrix, factors.solve(b), b) < 3e-14


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_solution_may_decay_until_it_underflows(dtype):
    matrix = sp.csr_array(poisson(2000) + 8 * sp.eye_array(2000), dtype=dtype)
    x = solve(to_sparse(matrix), np.eye(1, 2000, dtype=dtype)[0])
    assert_allclose(x[:30], (5 - 24**0.5) ** np.arange(1, 31), 1e-5)
    assert not x[400:].any()


@pytest.mark.parametrize("preconditioner", ["jacobi", "ilu", "amg"])
@pytest.mark.parametrize("method", ITERATIONS)
@pytest.mark.parametrize(("order", "penalty"), [(5, 1e12), (150, 1e12), (150, 1e30)])
def test_iterations_solve_the_rows_between_penalties(order, penalty, method, preconditioner):
    matrix = poisson(order).tolil()
    matrix[0, 0] = matrix[-1, -1] = penalty
    a, line = to_sparse(matrix).to_backend("torch"), np.linspace(0, 1, order)
    b = torch.tensor(penalty * (line == 1), requires_grad=True)
    x = solve(a, b, method, preconditioner=preconditioner)
    x.backward(b.detach().flip(0))
    assert_allclose([x.detach(), b.grad], [line, 1 - line], atol=1e-7)


@pytest.mark.parametrize("method", ["gmres", "bicgstab"])
def test_iterations_solve_rows_that_are_tiny_beside_those_of_the_boundary(method):
    dense = 1e-12 * poisson(5).toarray()
    dense[[0, -1]] = np.eye(5)[[0, -1]]
    b = np.array([5.0, 0, 0, 0, 1])
    for guess in (None, b):
        assert_allclose(solve(to_sparse(dense), b, method, x0=guess), [5, 4, 3, 2, 1], 1e-9)
    with pytest.raises(LinAlgError, match="did not converge"):
        solve(to_sparse(dense), b, method, x0=b, maxiter=0)


@pytest.mark.parametrize("method", ITERATIONS)
def test_a_small_neumann_part_is_judged_by_its_own_size(method):
    line, b = poisson(4, neumann=True), np.array([1.0, 0, 0, -1])
    a = to_sparse(sp.block_diag([line, 1e-14 * line]))
    assert_allclose(solve(a, np.r_[b, 1e-14 * b], method), [1.5, 0.5, -0.5, -1.5] * 2, 1e-8)
    with pytest.raises(LinAlgError, match="subtract the mean"):
        solve(a, np.r_[b, np.full(4, 1e-14)], method)


DENSE_ROWS = {
    "weak diagonal": lambda n: bordered(1e-6 * sp.eye_array(n), 2),
    "weak symmetric diagonal": lambda n: bordered(1e-12 * sp.eye_array(n)),
    "graded diagonal": lambda n: bordered(sp.diags_array(np.logspace(-12, 0, n))),
    "chain": lambda n: bordered(poisson(n)),
    "singular block": lambda n: bordered(poisson(n // 20, 20, neumann=True)),
    "two borders": lambda n: bordered(bordered(poisson(n))),
    "Markov chain": lambda n: markov(n, (-1, 1, 2)),
    "one-way Markov chain": lambda n: markov(n, (1, 3)),
}


@pytest.mark.parametrize("name", DENSE_ROWS)
def test_a_dense_row_leaves_the_factors_sparse(name):
    """At the larger order, dense factors would take 80 GB."""
    small, large = DENSE_ROWS[name](400), DENSE_ROWS[name](100_000)
    assert_allclose(slogdet(to_sparse(small)), np.linalg.slogdet(small.toarray()), 1e-9)
    b = np.cos(np.arange(large.shape[0]) ** 2.0)
    factors = factorize(to_sparse(large))
    assert backward_error(large, factors.solve(b), b) < 1e-13
    assert backward_error(large.T, factors.solve(b, adjoint=True), b) < 1e-13


def test_a_saddle_point_is_matched_in_any_order_of_its_rows():
    matrix = taylor_hood(12)
    matrix = matrix[np.random.default_rng(0).permutation(matrix.shape[0])]
    assert_allclose(slogdet(to_sparse(matrix)), np.linalg.slogdet(matrix.toarray()), 1e-10)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_large_singular_laplacian_has_the_determinant_zero(dtype):
    assert slogdet(to_sparse(poisson(100, 100, neumann=True).astype(dtype))) == (0, -np.inf)


def test_an_inverse_that_scaling_leaves_to_rounding_is_refused():
    # The last two columns are proportional in the first two rows, but for their rounding.
    dense = np.array([[1, 1, 3], [2, 0.1, 0.1 * 3], [1, 1, 1]]) * np.outer(
        [1, 1, 1e-30], [1e-30, 1, 1]
    )
    with pytest.raises(LinAlgError, match="scale them to like sizes"):
        selected_inverse(to_sparse(dense))
    assert np.isnan(selected_inverse(to_sparse(dense), on_failure="nan").values()).all()


def test_rounding_in_entries_that_are_not_returned_does_not_refuse_an_inverse():
    integers = np.array(
        [[-3, 0, 7, 0, 0], [0, 7, 0, 7, 0], [3, 0, 1, 3, -3], [0, 7, -3, 7, 0], [7, 3, 0, 2, 7]]
    )
    scales = 10.0 ** np.array([[6], [5], [15], [0], [-6]]) * 10.0 ** np.array([-14, -5, 2, 2, 6])
    # The adjugate is made of integers, so rounding it restores the exact zeros of the inverse.
    determinant = round(np.linalg.det(integers))
    inverse = np.round(np.linalg.inv(integers) * determinant) / determinant / scales.T
    stored = integers != 0

    a = to_sparse(torch.tensor(integers * scales)).requires_grad_()
    found = selected_inverse(a).values()
    found.sum().backward()
    gradient = -inverse.T @ stored @ inverse.T
    for actual, expected in [
        (found.detach(), inverse[stored]),
        (a.grad.values(), gradient[stored]),
    ]:
        assert_allclose(actual, expected, rtol=0, atol=1e-8 * abs(expected).max())


def test_messages_advise_what_has_not_failed():
    saddle, a = to_sparse(stokes(4)), to_sparse(poisson(4))
    for method, preconditioner in [("minres", "amg"), ("minres", "ic"), ("gmres", "ic")]:
        with pytest.raises(LinAlgError, match=f"preconditioner needs under {method}; use .*jacobi"):
            solve(saddle, np.ones(39), method, preconditioner=preconditioner)
    operator = scipy.sparse.linalg.aslinearoperator(poisson(4))
    for call in (lambda: solve(operator, np.ones(4)), lambda: eigsh(a, 1, operator)):
        with pytest.raises(TypeError, match="LinearOperator has no stored entries"):
            call()
    with pytest.raises(TypeError, match="not a name, a Factorization"):
        solve(a, np.ones(4), "cg", preconditioner=operator)
