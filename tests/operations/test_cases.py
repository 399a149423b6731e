"""Situations with known answers, in every layout."""

import math

import numpy as np
import pytest
import torch
from torch import func

import sparsa
from support.operands import LAYOUTS, assert_close

pytestmark = pytest.mark.parametrize("layout", LAYOUTS)
F64 = torch.float64


def tensor(values):
    return torch.tensor(values, dtype=F64, requires_grad=True)


def leaf(rows, layout):
    """A matrix whose None are unstored."""
    stored = [(i, j, v) for i, row in enumerate(rows) for j, v in enumerate(row) if v is not None]
    i, j, values = zip(*stored, strict=True)
    a = sparsa.coo_tensor([i, j], values, (len(rows), len(rows[0])), dtype=F64)
    return a.to_sparse(layout=layout).detach().requires_grad_()


def diagonal(values, layout):
    return sparsa.diags(values, layout=layout, dtype=F64, requires_grad=True)


def check(output, value, *pairs):
    """Compares a result, and the gradients of (input, expected in row-major order) pairs."""
    assert_close(output, value)
    grads = torch.autograd.grad(output, [given for given, _ in pairs])
    for grad, (given, expected) in zip(grads, pairs, strict=True):
        if isinstance(given, sparsa.SparseTensor):
            assert grad.pattern is given.pattern
            grad = grad.to_sparse(layout="coo").values()
        assert_close(grad, np.array(expected))


def test_indexing(layout):
    a = leaf([[None, 2, None], [-3, None, 5]], layout)
    check((a[1] ** 2).sum(), 34, (a, [0, -6, 10]))
    check(sum(a[i].sum() for i in range(2)), 4, (a, [1, 1, 1]))
    check(a.to_sparse(layout="coo").values()[0] ** 2, 4, (a, [4, 0, 0]))
    check(a[0, 0], 0, (a, [0, 0, 0]))


def test_conversions(layout):
    a, x = diagonal([4, 6], layout), tensor([2, -1])
    assert a.to_sparse(layout=layout) is a
    chained = a
    for other in LAYOUTS:
        chained = chained.to_sparse(layout=other)
        check((a.to_sparse(layout=other) @ x).sum(), 2, (a, [2, -1]))
    check((chained @ x).sum(), 2, (a, [2, -1]))


def test_the_gradient_keeps_the_pattern(layout):
    a, x, v = diagonal([2, 5], layout), tensor([3, 7]), tensor([2, 5])
    (a @ x).sum().backward()
    assert a.grad.pattern is a.pattern
    assert (a.grad.layout, a.grad.values().flatten().tolist()) == (layout, [3, 7])
    check((a @ x).sum(), 41, (x, [2, 5]))
    built = sparsa.csr_tensor([0, 1, 2], [0, 1], v).to_sparse(layout=layout)
    check((built @ x).sum(), 41, (v, [3, 7]))
    full = a.extend(sparsa.to_sparse(np.ones((2, 2)))).detach().requires_grad_()
    check((full @ x).sum(), 41, (full, [3, 7, 3, 7]))


@pytest.mark.parametrize("flags", [[1, 1, 1], [1, 0, 1], [0, 0, 0]])
def test_masks(layout, flags):
    d, mask = tensor([[4, 5, 6]]), sparsa.to_sparse(np.array([flags]), layout=layout)
    kept = np.array([[4, 5, 6]]) * flags
    check((sparsa.sparse_mask(d, mask) ** 2).sum(), (kept**2).sum(), (d, 2 * kept))
    assert sparsa.gradcheck(lambda d: sparsa.sparse_mask(d, mask) ** 2, d)
    assert sparsa.gradcheck(lambda a: a.to_dense() ** 2, sparsa.sparse_mask(d, mask))
    assert sparsa.gradcheck(lambda d: sparsa.to_sparse(d, layout=layout) ** 2, d)
    assert sparsa.gradcheck(lambda d: sparsa.to_sparse(d, sparse_dim=1) ** 2, d)


def test_vjp_of_a_dense_sum(layout):
    a, cotangent = diagonal([2, 5], layout), torch.tensor([[1, 2], [3, 4]], dtype=F64)
    output, pullback = sparsa.vjp(lambda a: torch.ones(2, 2, dtype=F64) + a, a)
    (grad,) = pullback(cotangent)
    assert grad.pattern is a.pattern
    assert_close((output, grad), (np.array([[3, 1], [1, 6]]), np.diag([1, 4])))


def test_products_of_large_matrices(layout):
    n = 200_000
    identity = sparsa.eye(n, layout=layout, dtype=F64, requires_grad=True)
    check((identity @ torch.ones(n, 8, dtype=F64)).sum(), 8 * n, (identity, np.full(n, 8)))
    u, v = (torch.tensor(row, dtype=F64).repeat(n, 1).requires_grad_() for row in ([1, 2], [3, 4]))
    check(sparsa.sampled_matmul(u, v.T, identity).sum(), 11 * n, (u, v.detach()), (v, u.detach()))
    assert ((2 * identity) @ (3 * identity)).nnz == n


def test_sparse_times_sparse(layout):
    a, b = diagonal([2, 3, 4], layout), diagonal([5, 6, 7], layout)
    check((a @ b).sum(), 56, (a, [5, 6, 7]), (b, [2, 3, 4]))


def test_stored_zeros_and_duplicates(layout):
    a = leaf([[0, 1]], layout)
    check((a @ tensor([6, 2])).sum(), 2, (a, [6, 2]))
    assert (a - a).nnz == 2
    values = tensor([2, 5])
    merged = sparsa.coo_tensor([[0, 0], [0, 0]], values).to_sparse(layout=layout)
    check((merged**2).sum(), 49, (values, [14, 14]))


def test_unstored_zeros_in_reductions(layout):
    a, b = leaf([[2, None, 6, None]], layout), leaf([[-4, None, -1]], layout)
    assert_close([a.mean(), a.amin(), a.mean(stored=True), a.amin(stored=True)], [2, 0, 4, 2])
    check(b.amax(), 0, (b, [0, 0]))
    check(b.amax(stored=True), -1, (b, [0, 1]))


def test_ties_share_the_gradient(layout):
    a, b = leaf([[0, None, -1, 0]], layout), leaf([[0.1, 0.1, None, 0.1]], layout)
    check(a.amax(), 0, (a, [1 / 3, 0, 1 / 3]))
    check(a.amax(stored=True), 0, (a, [1 / 2, 0, 1 / 2]))
    assert b.amax().item() == 0.1
    x = tensor([[1], [1], [9], [0]])
    check(
        sparsa.matmul(b, x, "amax").sum(), 0.1, (b, [0.5, 0.5, 0]), (x, [[0.05], [0.05], [0], [0]])
    )


@pytest.mark.parametrize("reduce, expected", [("add", -4), ("max", 2), ("min", -6)])
def test_reductions_of_a_product_by_their_other_names(layout, reduce, expected):
    a, x = leaf([[2, None, -3, None]], layout), tensor([[1], [9], [2], [9]])
    assert sparsa.matmul(a, x, reduce).item() == expected


def test_softmax(layout):
    a = leaf([[0, None, math.log(3)], [None, None, None], [1e4, 1e4, -math.inf]], layout)
    assert_close(a.softmax(1), np.array([[1 / 4, 0, 3 / 4], [0, 0, 0], [1 / 2, 1 / 2, 0]]))
    assert_close(a.logsumexp(1), np.array([math.log(4), -math.inf, 1e4 + math.log(2)]))
    check(a.logsumexp(1)[:2].exp().sum(), 4, (a, [1, 3, 0, 0, 0]))
    assert a.to(torch.float32).log_softmax(1)[2, 0].item() == pytest.approx(-math.log(2))


def test_a_constant_matrix_under_a_transform(layout):
    a = leaf([[2, None, -1]], layout).detach()
    for constant in (a, a.to_backend("numpy")):
        gradient = func.grad(lambda x, a=constant: (a @ x).sum())(torch.ones(3, dtype=F64))
        assert gradient.tolist() == [2, 0, -1]


def test_second_derivatives_through_a_constructor(layout):
    def f(v, x):
        return (sparsa.coo_tensor([[0], [0]], v).to_sparse(layout=layout) @ x).sum() ** 2

    v, x = tensor([2]), tensor([3])
    for hessian in (func.hessian(f, (0, 1))(v, x), torch.autograd.functional.hessian(f, (v, x))):
        assert [[entry.item() for entry in row] for row in hessian] == [[18, 24], [24, 8]]
    assert func.jacfwd(func.jacfwd(f), 1)(v, x).item() == 24


def test_adam(layout):
    a = diagonal([1, 2], layout)
    optimiser = torch.optim.Adam([a.values()], lr=0.1)
    (a @ tensor([4, -9])).sum().backward()
    optimiser.step()
    assert_close(a, np.diag([0.9, 2.1]), 1e-7)
