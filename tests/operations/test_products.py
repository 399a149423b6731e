"""Matrix products and sampled products."""

import math

import numpy as np
import pytest
import scipy.sparse
import torch
from torch import func

import sparsa
from support.known_answers import F64, check, diagonal, leaf, tensor
from support.operands import assert_close, every_layout


@every_layout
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


@every_layout
def test_products_of_large_matrices(layout):
    n = 200_000
    identity = sparsa.eye(n, layout=layout, dtype=F64, requires_grad=True)
    check((identity @ torch.ones(n, 8, dtype=F64)).sum(), 8 * n, (identity, np.full(n, 8)))
    u, v = (torch.tensor(row, dtype=F64).repeat(n, 1).requires_grad_() for row in ([1, 2], [3, 4]))
    check(sparsa.sampled_matmul(u, v.T, identity).sum(), 11 * n, (u, v.detach()), (v, u.detach()))
    assert ((2 * identity) @ (3 * identity)).nnz == n


@every_layout
def test_sparse_times_sparse(layout):
    a, b = diagonal([2, 3, 4], layout), diagonal([5, 6, 7], layout)
    check((a @ b).sum(), 56, (a, [5, 6, 7]), (b, [2, 3, 4]))


@every_layout
@pytest.mark.parametrize("reduce, expected", [("add", -4), ("max", 2), ("min", -6)])
def test_reductions_of_a_product_by_their_other_names(layout, reduce, expected):
    a, x = leaf([[2, None, -3, None]], layout), tensor([[1], [9], [2], [9]])
    assert sparsa.matmul(a, x, reduce).item() == expected


@every_layout
def test_a_constant_matrix_under_a_transform(layout):
    a = leaf([[2, None, -1]], layout).detach()
    for constant in (a, a.to_backend("numpy")):
        gradient = func.grad(lambda x, a=constant: (a @ x).sum())(torch.ones(3, dtype=F64))
        assert gradient.tolist() == [2, 0, -1]


@every_layout
def test_unstored_positions_are_never_multiplied_by_infinity(layout):
    a = sparsa.diags([2.0, 3.0], layout=layout)
    x = np.array([[1, math.inf], [math.nan, 1]])
    assert_close(a @ x, np.array([[2, math.inf], [math.nan, 3]]))
    assert_close(a * x, np.diag([2, 3]))
    odd = sparsa.to_sparse(x, layout=layout)
    assert_close(sparsa.sampled_matmul(a, odd, a), np.diag([2, 3]))
    assert_close([odd.amax(1), odd.amin(0)], [x.max(1), x.min(0)])
    assert_close(odd.logsumexp(1), np.array([math.inf, math.nan]))
    assert odd.prune(5).nnz == 2


@pytest.mark.parametrize("width", [16, 25, 160])
@pytest.mark.parametrize("unknowns", [1, 3], ids=["rows", "supernodes"])
def test_results_larger_than_the_cpu_caches(width, unknowns):
    rng, nodes = np.random.default_rng(0), 5_000_000 // (width * unknowns)
    line = scipy.sparse.diags_array([1.0, 2.0, 3.0], offsets=[-1, 0, 2], shape=(nodes, nodes))
    a = scipy.sparse.kron(line, np.ones((unknowns, unknowns)), "csr").astype("float32")
    x = rng.integers(-9, 9, (a.shape[1], width)).astype("float32")
    assert np.array_equal(sparsa.to_sparse(a) @ x, a @ x)


def pruned(layout, density, dtype=F64):
    """A weight with enough entries for the kernels of pruned layers, and its dense twin."""
    generator = torch.Generator().manual_seed(0)
    kept = torch.rand(700, 500, generator=generator) < density
    dense = (kept * torch.randint(1, 5, kept.shape, generator=generator)).to(dtype)
    return sparsa.to_sparse(dense, layout=layout), dense


@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
@pytest.mark.parametrize("density, batch", [(0.02, 40), (0.04, 9), (0.1, 3), (0.1, 70)])
def test_a_pruned_weight_has_derivatives_of_every_order(layout, density, batch):
    weight, dense = pruned(layout, density)
    x, v = torch.randn(batch, 500, dtype=F64), weight.values()
    places = weight.with_values(torch.arange(weight.nnz, dtype=F64) + 1).to_dense().long()

    def derivatives(product):
        def loss(v, x):
            return product(v, x).sin().sum()

        def size(v, x):
            return sum(g.square().sum() for g in func.grad(loss, (0, 1))(v, x))

        gradient = func.grad(loss, (0, 1))
        return [
            product(v, x),
            *func.grad(size, (0, 1))(v, x),
            *func.jvp(gradient, (v, x), (v.cos(), x.cos()))[1],
            *func.vmap(gradient, (None, 0))(v, torch.stack([x, 2 * x])),
        ]

    expected = derivatives(lambda v, x: x @ torch.cat([v.new_zeros(1), v])[places].T)
    torch.testing.assert_close(expected[0], x @ dense.T)
    torch.testing.assert_close(derivatives(lambda v, x: x @ weight.with_values(v).T), expected)
    torch.testing.assert_close(derivatives(lambda v, x: (weight.with_values(v) @ x.T).T), expected)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("layout", ["csr", "csc"])
@pytest.mark.parametrize("batch", [1, 3, 8, 150])
def test_a_pruned_weight_of_16_bits_rounds_each_result_once(dtype, layout, batch):
    weight, dense = pruned(layout, 0.1, dtype)
    x, dy = (torch.randint(-9, 9, (batch, size)).to(dtype) for size in (500, 700))
    y = x.requires_grad_() @ weight.requires_grad_().T
    y.backward(dy)
    dense, wide, dy = dense.double(), x.detach().double(), dy.double()
    assert torch.equal(y, (wide @ dense.T).to(dtype))
    assert torch.equal(x.grad, (dy @ dense).to(dtype))
    assert torch.equal(weight.grad.to_dense(), (dy.T @ wide * (dense != 0)).to(dtype))


def test_a_pruned_weight_keeps_subnormals_of_bfloat16():
    weight, dense = pruned("csr", 0.1, torch.bfloat16)
    x = torch.full((40, 500), 2.0**-130, dtype=torch.bfloat16)
    assert torch.equal(x @ weight.T, (x.double() @ dense.double().T).to(torch.bfloat16))
