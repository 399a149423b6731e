"""Reductions, norms and softmax."""

import itertools
import math

import numpy as np
import pytest
import torch

import sparsa
from support.known_answers import check, leaf, tensor
from support.operands import assert_close, densified, every_layout
from support.samples import forms, small_integers


@every_layout
def test_unstored_zeros_in_reductions(layout):
    a, b = leaf([[2, None, 6, None]], layout), leaf([[-4, None, -1]], layout)
    assert_close([a.mean(), a.amin(), a.mean(stored=True), a.amin(stored=True)], [2, 0, 4, 2])
    check(b.amax(), 0, (b, [0, 0]))
    check(b.amax(stored=True), -1, (b, [0, 1]))


@every_layout
def test_ties_share_the_gradient(layout):
    a, b = leaf([[0, None, -1, 0]], layout), leaf([[0.1, 0.1, None, 0.1]], layout)
    check(a.amax(), 0, (a, [1 / 3, 0, 1 / 3]))
    check(a.amax(stored=True), 0, (a, [1 / 2, 0, 1 / 2]))
    assert b.amax().item() == 0.1
    x = tensor([[1], [1], [9], [0]])
    check(
        sparsa.matmul(b, x, "amax").sum(), 0.1, (b, [0.5, 0.5, 0]), (x, [[0.05], [0.05], [0], [0]])
    )


@every_layout
def test_softmax(layout):
    a = leaf([[0, None, math.log(3)], [None, None, None], [1e4, 1e4, -math.inf]], layout)
    assert_close(a.softmax(1), np.array([[1 / 4, 0, 3 / 4], [0, 0, 0], [1 / 2, 1 / 2, 0]]))
    assert_close(a.logsumexp(1), np.array([math.log(4), -math.inf, 1e4 + math.log(2)]))
    check(a.logsumexp(1)[:2].exp().sum(), 4, (a, [1, 3, 0, 0, 0]))
    assert a.to(torch.float32).log_softmax(1)[2, 0].item() == pytest.approx(-math.log(2))


@pytest.mark.parametrize("seed", range(4))
def test_reductions_and_masks_in_every_form(seed):
    x = small_integers(seed)
    for a, dim in itertools.product(forms(x), (None, 0, 1, 2, (0, 2))):
        assert_close([a.var(dim), a.std(dim, correction=0)], [x.var(dim), x.std(dim, correction=0)])
        assert_close([a.any(dim), a.all(dim)], [np.any(x.numpy(), dim), np.all(x.numpy(), dim)])
        assert_close(
            [a.count_nonzero(dim), a.prod(dim)], [x.count_nonzero(dim), np.prod(x.numpy(), dim)]
        )
        assert_close(
            [a.nonzero(), a[a > 0], a[:, a[0] < 0]], [x.nonzero(), x[x > 0], x[:, x[0] < 0]]
        )
        assert_close([x[(a > 0,)], a.filter(a.values() > 0)], [x[x > 0], x.relu()])
        assert_close(
            a.diagonal_scatter(9, -1, 2, 0), x.diagonal_scatter(torch.full((4, 3), 9.0), -1, 2, 0)
        )


def test_prod_has_the_right_derivatives_at_stored_zeros():
    a = sparsa.coo_tensor([[0] * 5, range(5)], torch.tensor([2.0, 0, 3, 0, 5]), (2, 5))
    hessian = torch.func.hessian(lambda v: a.with_values(v).prod(1).sum())(a.values())
    assert_close(hessian, torch.func.hessian(lambda v: math.prod(v))(a.values()))
    assert a.prod(1, stored=True).tolist() == [0, 1]
    large = np.array([[1e30, 1e30, 0], [np.inf, 0, 0], [np.inf, 2, 1]], np.float32)
    assert_close(sparsa.to_sparse(large).prod(1), [0, np.nan, np.inf])


def test_the_variance_is_accurate_with_a_large_mean():
    x = (1e4 + np.random.default_rng(0).normal(size=300_000)).astype(np.float32)
    assert sparsa.to_sparse(x).var() == pytest.approx(x.astype(np.float64).var(ddof=1), rel=1e-4)
    flat = sparsa.to_sparse(torch.ones(3)).requires_grad_()
    flat.std().backward()
    assert flat.grad.values().tolist() == [0, 0, 0]


def test_the_norm_has_a_second_derivative_at_a_stored_zero():
    a, v = sparsa.eye(2), torch.tensor([0.0, 2.0], dtype=torch.float64)
    assert_close(torch.func.hessian(lambda v: a.with_values(v).norm())(v), np.diag([0.5, 0]))
    assert_close(torch.func.grad(lambda v: a.with_values(v).norm())(0 * v), np.zeros(2))


@pytest.mark.parametrize("order", ["fro", 1, -1, math.inf, -math.inf])
def test_matrix_norms(order):
    x = small_integers(1)
    for a in forms(x):
        for args in ((), ((2, 0), True)):
            assert_close(
                torch.linalg.matrix_norm(a, order, *args), torch.linalg.matrix_norm(x, order, *args)
            )
        assert_close(
            torch.linalg.norm(
                a[0].to_sparse() if a.sparse_dim() > 1 else sparsa.to_sparse(x[0]), order
            ),
            torch.linalg.norm(x[0], order),
        )
        for dim in range(3):
            found = torch.nn.functional.normalize(a, 1, dim)
            assert found.pattern is a.pattern
            assert_close(densified(found), torch.nn.functional.normalize(x, 1, dim))


@pytest.mark.parametrize("p", [0, 0.5, 1, 2, 3, math.inf])
def test_complex_norms_and_quotients_are_those_of_the_dense_tensor(p):
    values = torch.tensor([3 + 4j, -2j, 1e-3, -1 + 1j], dtype=torch.complex128, requires_grad=True)
    a = sparsa.coo_tensor(torch.tensor([[0, 0, 1, 2], [0, 2, 1, 2]]), values, (4, 3))
    norms = torch.linalg.vector_norm(a.to_dense().detach(), p, 1)
    torch.testing.assert_close(a.norm(p, 1), norms)
    quotient = a.to_dense() / norms.clamp_min(0.01)[:, None]
    torch.testing.assert_close(a.normalize(p, 1, 0.01).to_dense(), quotient)
    assert torch.autograd.gradcheck(lambda v: a.with_values(v).normalize(p, 0).values(), [values])


def test_a_magnitude_neither_overflows_nor_loses_a_nan():
    large = sparsa.to_sparse(np.array([[3e30 + 4e30j, 0]], np.complex64))
    np.testing.assert_allclose([large.norm(1), large.norm(math.inf)], 5e30, rtol=1e-6)
    a = sparsa.to_sparse(torch.tensor([[math.nan, 1, 0]]))
    assert a.norm(0) == a.to_dense().norm(0) == 2
    assert a.norm(1).isnan() and a.norm(math.inf).isnan()


def test_an_infinite_argument_survives_in_a_graph():
    a = sparsa.to_sparse(torch.tensor([[1.0, -3, 0], [0, 2, 0]]))

    def norms(a):
        return a.norm(math.inf), sparsa.linalg.matrix_norm(a, -math.inf)

    assert_close(torch.compile(norms, backend="aot_eager", fullgraph=True)(a), [3, 2])
