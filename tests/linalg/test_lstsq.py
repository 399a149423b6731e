"""Least squares, against dense arithmetic."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from numpy.linalg import LinAlgError
from torch import func

import sparsa
from sparsa.linalg import lstsq
from support.operands import assert_close
from support.problems import poisson, scattered, wave

to_sparse = sparsa.to_sparse


@pytest.mark.parametrize("shape", [(40, 15), (15, 40), (900, 300), (300, 900)])
@pytest.mark.parametrize("damp", [0, 0.3])
def test_least_squares(shape, damp):
    matrix = scattered(max(shape), min(shape), 3, dtype=complex).tolil()
    matrix[:, 3] = 0
    matrix, b = sp.csr_array(matrix if shape[0] > shape[1] else matrix.T), wave(shape[0], 2)
    stacked = np.vstack([matrix.toarray(), damp * np.eye(shape[1])])
    expected = np.linalg.lstsq(stacked, np.vstack([b, np.zeros((shape[1], 2))]), rcond=None)[0]
    assert_close(lstsq(to_sparse(matrix), b, damp), expected)


@pytest.mark.parametrize("rows", [30, 300])
def test_least_squares_at_a_condition_number_of_1e9(rows):
    rng = np.random.default_rng(0)
    left, right = (np.linalg.qr(rng.standard_normal((size, 12)))[0] for size in (rows, 12))
    dense, x = left * np.logspace(0, -9, 12) @ right.T, right @ wave(12)
    assert_close(lstsq(to_sparse(dense), dense @ x), x, 1e-6)
    assert_close(lstsq(to_sparse(dense.T), dense.T @ left @ wave(12)), left @ wave(12), 1e-6)


def test_the_units_of_a_column_do_not_matter():
    dense, units = wave(200, 20), np.r_[1e14, np.ones(19)]
    assert_close(lstsq(to_sparse(dense * units), dense.sum(1)) * units, np.ones(20))


def test_a_field_is_found_from_its_slopes():
    step, eye = sp.eye_array(119, 120) - sp.eye_array(119, 120, k=1), sp.eye_array(120)
    slopes, field = sp.vstack([sp.kron(step, eye), sp.kron(eye, step)], "csr"), wave(120 * 120)
    assert_close(lstsq(to_sparse(slopes), slopes @ field), field - field.mean())


def test_least_squares_without_full_rank_gives_the_shortest_solution():
    matrix, b = poisson(7, 6, neumann=True), wave(42)
    assert_close(lstsq(to_sparse(matrix), b), np.linalg.pinv(matrix.toarray(), 1e-10) @ b)
    a = to_sparse(matrix).to_backend("torch").requires_grad_()
    with pytest.raises(LinAlgError, match=r"lacks full rank.*pass damp"):
        lstsq(a, b).sum().backward()


@pytest.mark.parametrize("shape", [(2, 3), (5, 50), (60, 400)])
def test_a_wide_matrix_with_equal_rows_that_disagree(shape):
    dense, b = wave(*shape), torch.tensor(wave(shape[0]), requires_grad=True)
    dense[1] = dense[0]
    x = lstsq(to_sparse(dense).to_backend("torch"), b)
    assert_close(x, np.linalg.pinv(dense, 1e-10) @ wave(shape[0]))
    (x * torch.tensor(wave(shape[1]))).sum().backward()
    assert_close(b.grad, wave(shape[1]) @ np.linalg.pinv(dense, 1e-10))


@pytest.mark.parametrize("backend", ["numpy", "torch", "jax"])
def test_the_rank_is_that_at_the_precision_of_the_input(backend):
    columns = np.float32([[0.1, 0, 0.9, 0.6], [0.7, 0.3, 0.2, 0]])
    a = to_sparse(np.c_[columns.T, columns.sum(0)]).to_backend(backend)
    np.testing.assert_allclose(lstsq(a, np.float32([1, 2, 3, 4])), [2.270, -0.431, 1.839], 1e-3)


@pytest.mark.parametrize("shape", [(20, 12), (12, 20), (90, 60), (60, 90)])
@pytest.mark.parametrize("dtype", [np.float32, np.complex64, np.float64])
def test_a_rounded_matrix_of_low_rank_and_its_derivatives_in_b(shape, dtype):
    kind = complex if dtype is np.complex64 else float
    dense = (scattered(shape[0], 5, 9, dtype=kind) @ scattered(5, shape[1], 99, 1, kind)).toarray()
    a, inverse = to_sparse(dense.astype(dtype)).to_backend("torch"), np.linalg.pinv(dense, 1e-10)
    b, g = (torch.tensor(wave(size).astype(dtype)) for size in shape)
    (x, pull), tolerance = func.vjp(lambda b: lstsq(a, b), b), 100 * np.finfo(dtype).eps
    np.testing.assert_allclose(x, inverse @ wave(shape[0]), atol=tolerance)
    np.testing.assert_allclose(
        pull(g)[0].resolve_conj(), wave(shape[1]) @ inverse.conj(), atol=tolerance
    )
    with pytest.raises(LinAlgError, match="lacks full rank"):
        func.vjp(lambda values: lstsq(a.with_values(values), b), a.values())[1](g)


def test_jax_has_the_derivative_in_b_without_full_rank():
    import jax

    a, b = to_sparse(np.ones((3, 2), np.float32)).to_backend("jax"), jax.numpy.ones(3)
    for transform in (jax.grad, jax.jacfwd):
        np.testing.assert_allclose(jax.jit(transform(lambda b: lstsq(a, b)[0]))(b), 1 / 6, 1e-6)


def test_a_tiny_damping_is_neither_lost_nor_magnifies_rounding():
    a = to_sparse(1e4 * np.outer([1.0, 2, 3], [1, 2]))
    assert_close(lstsq(a, 1e4 * np.array([1.0, 0, 2]), 1e-4), [0.1, 0.2])
    tiny = np.float32([1e-25])
    assert lstsq(sparsa.diags(tiny), tiny, 1e-25) == pytest.approx(0.5)


@pytest.mark.parametrize("order", [100, 1000])
def test_a_curve_is_found_from_its_fourth_differences(order):
    second = sp.diags_array([1.0, -2, 1], offsets=[0, 1, 2], shape=(order - 2, order))
    matrix, curve, line = sp.csr_array(second.T @ second), np.rint(9 * wave(order)), range(order)
    trend = np.polyval(np.polyfit(line, curve, 1), line)
    assert_close(lstsq(to_sparse(matrix), matrix @ curve), curve - trend)


@pytest.mark.parametrize("weight", [1e8, 1e20])
def test_heavy_rows_act_as_constraints(weight):
    slopes = sp.eye_array(799, 800, k=1) - sp.eye_array(799, 800)
    matrix = sp.vstack([slopes, weight * sp.eye_array(800, format="csr")[[0, 799]]], "csr")
    assert_close(lstsq(to_sparse(matrix), np.r_[np.zeros(800), 799 * weight]), np.arange(800.0))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_dependent_columns_beside_others_in_any_units(dtype):
    groups, units = np.eye(4)[np.arange(4000) % 4], np.r_[np.ones(5), 1e6, 1e-6]
    dense, b = np.c_[np.ones(4000), groups, wave(4000, 2)], wave(4000) ** 3
    x = lstsq(to_sparse((dense * units).astype(dtype)), b.astype(dtype))
    np.testing.assert_allclose(x * units, np.linalg.pinv(dense, 1e-10) @ b, 1e-5)


def test_a_matrix_whose_rank_has_no_clear_value_is_refused():
    hilbert = to_sparse(1 / (1 + np.add.outer(np.arange(20), np.arange(20))))
    with pytest.raises(LinAlgError, match=r"cannot be found accurately.*pass damp"):
        lstsq(hilbert, wave(20))
    assert np.isnan(lstsq(hilbert, wave(20), on_failure="nan")).all()


@pytest.mark.parametrize("transposed", [False, True])
def test_a_dense_row_or_column_leaves_the_factors_sparse(transposed):
    """Dense factors would take 50 GB."""
    diagonal, row = np.random.default_rng(0).standard_normal((2, 40_000))
    matrix = sp.vstack([sp.diags_array(diagonal), sp.csr_array(row[None])], "csr")
    matrix = sp.csr_array(matrix.T) if transposed else matrix
    b = wave(matrix.shape[0])
    x = lstsq(to_sparse(matrix), b, 0.01)
    np.testing.assert_allclose(matrix.T @ (b - matrix @ x), 1e-4 * x, atol=1e-9)


@pytest.mark.parametrize("phase", [1, 0.6 + 0.8j])
def test_a_polynomial_is_fitted_to_many_points(phase):
    """The condition number is 1e9."""
    dense = np.vander(np.linspace(-0.1 * phase, phase, 2500) + 0.01 * phase**2, 15)
    assert_close(lstsq(to_sparse(dense), dense @ wave(15)), wave(15) + 0 * phase, 1e-5)


@pytest.mark.parametrize("damp", [0.0, 2.0])
def test_a_large_matrix_that_stores_nothing_has_a_gradient(damp):
    a = sparsa.zeros((5000, 3), dtype=torch.float64, requires_grad=True)
    b = torch.ones(5000, dtype=torch.float64, requires_grad=True)
    x = sparsa.linalg.lstsq(a, b, damp)
    x.sum().backward()
    assert x.tolist() == [0, 0, 0] and a.grad.nnz == 0 and not b.grad.any()
