"""Products with a wide matrix read only the used slices of a dense operand, at any strides."""

import tracemalloc

import jax
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import func

import sparsa
from sparsa._backends.select import backend_named
from support.operands import Operand, Sparse, assert_close, densified, every_backend, every_layout

WIDE = 3000
STRIDES = {
    "contiguous": lambda x: x,
    "transposed": lambda x: x.mT.contiguous().mT,
    "sliced": lambda x: torch.cat([x, x], -1)[..., 1 : 1 + x.shape[-1]],
    "sliced transpose": lambda x: torch.cat([x.mT, x.mT], -1)[..., :WIDE].mT,
    "expanded": lambda x: x[..., :1, :].expand(x.shape),
}
Y = torch.linspace(0, 1, 36, dtype=torch.float64).reshape(6, 6)


def mean(a, x):
    return a @ x / (a != 0).sum(-1, keepdim=True).clamp(min=1)


PRODUCTS = {
    "right": (lambda a, x: a @ x, None),
    "left": (lambda a, x: x.mT @ a.mT, None),
    "einsum": (lambda a, x: sparsa.einsum("ij,...jk->...ik", a, x), torch.matmul),
    "tensordot": (
        lambda a, x: sparsa.tensordot(x.mT, a, ([-1], [1])),
        lambda a, x: x.mT @ a.mT,
    ),
    "mean": (lambda a, x: sparsa.matmul(a, x, "mean"), mean),
    "sampled": (lambda a, x: sparsa.sampled_matmul(Y, x.mT, a) * a, lambda a, x: Y @ x.mT * a),
    "sampled rows": (
        lambda a, x: sparsa.sampled_matmul(x, Y, a.mT) * a.mT,
        lambda a, x: x @ Y * a.mT,
    ),
}


def wide(layout, columns=WIDE):
    """A matrix whose few entries lie in scattered columns."""
    corner = Operand(Sparse((6, 12)), "coo", np.random.default_rng(0))
    rows, cols = corner.indices
    a = sparsa.coo_tensor(np.stack([rows, cols * 241]), torch.tensor(corner.values), (6, columns))
    return a.to_sparse(layout=layout, **({"blocksize": (2, 3)} if layout[0] == "b" else {}))


@every_layout
@pytest.mark.parametrize("strides", STRIDES)
def test_values_and_derivatives_equal_the_dense_ones(layout, strides):
    a, generator = wide(layout), torch.Generator().manual_seed(0)
    for batch in [(), (2,)]:
        x = torch.rand(*batch, WIDE, 6, dtype=torch.float64, generator=generator)
        for name, (ours, dense) in PRODUCTS.items():
            # The padding of blocks is stored, so it counts in a mean.
            if name == "mean" and layout[0] == "b":
                continue

            def found(v, x, ours=ours):
                return densified(ours(a.with_values(v), STRIDES[strides](x)))

            def expected(v, x, dense=dense or ours):
                return dense(a.with_values(v).to_dense(), STRIDES[strides](x))

            results = []
            for f in (found, expected):
                y, pull = func.vjp(f, a.values(), x)
                results.append([y, f(a.values(), x), pull(y)])
            assert_close(*results, note=name)


@pytest.mark.parametrize("mode", ["eager", "vmap", "numpy", "compiled"])
def test_an_operand_too_large_to_copy(mode):
    a, row = wide("csr", 2**40), torch.arange(4.0, dtype=torch.float64)
    x, expected = row.expand(2**40, 4), a.sum(1)[:, None] * row
    if mode == "numpy":
        a, x = a.to_backend("numpy"), np.broadcast_to(row.numpy(), x.shape)
    f = {
        "vmap": lambda a, x: func.vmap(lambda v: a.with_values(v) @ x)(a.values()[None])[0],
        "compiled": torch.compile(sparsa.matmul, backend="aot_eager", fullgraph=True),
    }.get(mode, sparsa.matmul)
    assert_close(f(a, x), expected)


def test_every_spelling_of_a_product_with_an_operand_too_large_to_copy():
    a, row = wide("coo", 2**40), torch.arange(6.0, dtype=torch.float64)
    x, expected = row.expand(2**40, 6), a.sum(1)[:, None] * row
    for y in (sparsa.einsum("ij,jk", a, x), sparsa.tensordot(a, x, 1), F.linear(a, x.T)):
        assert_close(y, expected)
    assert_close(sparsa.sampled_matmul(Y, x.T, a).values(), (Y @ row)[a.indices()[0]])


@every_backend
def test_only_the_used_slices_of_an_operand_change_their_dtype(backend):
    a, x = wide("csr", 2**16).to(torch.float32), torch.rand(2**16, 2).half()
    own, y = a.to_backend(backend), backend_named(backend).from_numpy(x.numpy())
    expected = a.to_dense() @ x.float()
    assert_close(own @ y, expected, 1e-5)
    assert_close(y.T @ own.T, expected.T, 1e-5)
    assert_close(own @ y[:, 0], expected[:, 0], 1e-5)
    sampled = sparsa.sampled_matmul(own @ y, y.T, own)
    assert sampled.pattern is a.pattern
    assert_close(sampled, expected @ x.float().T * (a != 0).to_dense(), 1e-5)
    if backend == "numpy":
        tracemalloc.start()
        own @ y
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < y.nbytes / 4
    if backend == "torch":
        (gradient,) = torch.autograd.grad((own @ y.requires_grad_()).sum(), y)
        assert_close(gradient.float(), a.sum(0)[:, None].expand(-1, 2), 1e-2)


def test_the_gradient_of_a_linear_layer_has_the_layout_of_its_weight():
    a, layer = wide("csr"), torch.nn.Linear(WIDE, 8, dtype=torch.float64)
    found, expected = [
        torch.autograd.grad(layer(x).square().sum(), layer.weight)[0] for x in (a, a.to_dense())
    ]
    assert found.is_contiguous()
    assert_close(found, expected)


def test_a_wide_product_in_jax_and_one_that_stores_nothing():
    a, x = wide("csr").to(torch.float32), torch.rand(32, WIDE)
    b, y = a.to_backend("jax"), jax.numpy.asarray(x.numpy())
    gradient = jax.jit(jax.grad(lambda y: (y @ b.T).sum()))(y)
    assert_close(jax.jit(lambda y: y @ b.T)(y), x @ a.to_dense().T, 1e-5)
    assert_close(gradient, a.sum(0).expand(32, WIDE), 1e-5)
    assert not (a.prune(9) @ x.T).any()
