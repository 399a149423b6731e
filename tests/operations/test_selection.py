"""Selecting by value: `where`, `masked_fill`, `topk` and `argmax`."""

import itertools
import math

import numpy as np
import pytest
import torch

import sparsa
from support.operands import assert_close
from support.samples import DENSE, forms, matrix, small_integers


def test_what_where_does_not_select_affects_neither_value_nor_gradient():
    values = torch.tensor([math.inf, 2.0, math.nan], requires_grad=True)
    a = sparsa.coo_tensor([[0, 1, 2]], values, (4,))
    kept = a.masked_fill(a.isnan() | a.isinf(), 0)
    kept.values().backward(torch.tensor([math.nan, 1, math.inf]))
    assert (kept.values().tolist(), values.grad.tolist()) == ([0, 2, 0], [0, 1, 0])
    with pytest.raises(ValueError, match="where: the result would be non-zero"):
        sparsa.where(a > 0, a, 1)
    with pytest.raises(TypeError, match="booleans are needed"):
        sparsa.where(a, a, 0)


@pytest.mark.parametrize("seed", range(6))
def test_topk_and_argmax_agree_with_a_stable_sort(seed):
    x = small_integers(seed, nan=seed % 2 == 1)
    for a, dim, largest in itertools.product(forms(x), range(3), (True, False)):
        values, indices = x.sort(dim=dim, descending=largest, stable=True)
        for k in (0, 1, 2, x.shape[dim]):
            assert_close(
                a.topk(k, dim, largest), [values.narrow(dim, 0, k), indices.narrow(dim, 0, k)]
            )
        name = "max" if largest else "min"
        assert_close(getattr(a, name)(dim), getattr(x, name)(dim))
        for over in (dim, None):
            found, expected = (getattr(each, f"arg{name}")(over, True) for each in (a, x))
            assert found.dtype == torch.int64 and found.equal(expected)

        stored = a.map_values(torch.ones_like).to_dense() > 0
        ranks = (stored.gather(dim, indices).cumsum(dim)).gather(dim, indices.argsort(dim))
        kept = a.keep_topk(2, dim, largest)
        assert (kept.map_values(torch.ones_like).to_dense() > 0).equal(stored & (ranks <= 2))
        assert_close(kept, torch.where(stored & (ranks <= 2), x, 0))


HUGE = 2**40


def test_argmax_is_traced_batched_and_checked_under_jax():
    import jax

    a = matrix("jax")
    both = jax.numpy.stack([a.values(), -a.values()])
    found = jax.jit(jax.vmap(lambda v: a.with_values(v).argmax(1)))(both)
    assert found.dtype == np.int32
    assert found.tolist() == [DENSE.argmax(1).tolist(), DENSE.argmin(1).tolist()]
    with pytest.raises(ValueError, match="64-bit"):
        sparsa.coo_tensor([[1]], jax.numpy.ones(1), (HUGE,)).argmax()


def test_a_graph_learner_trains_compiled_and_exported(tmp_path):
    class Learner(torch.nn.Module):
        """Learns which candidate edges to use."""

        def __init__(self, candidates):
            super().__init__()
            self.weights = sparsa.torch.SparseParameter(candidates)

        def forward(self, x):
            a = self.weights()
            a = a.where(a > 0.2, 0).maximum(a.T * 0.5).diagonal_scatter(1.0)
            y = torch.nn.functional.normalize(a, 1) @ x
            best = a.topk(2)
            return y * best.values.sum(1, keepdim=True) + x[best.indices[:, 1]] * a.std(1)[:, None]

    torch.manual_seed(0)
    model, x = Learner(sparsa.random((30, 30), 0.2, dtype=torch.float32)), torch.randn(30, 4)
    torch.export.save(torch.export.export(model, (x,)), tmp_path / "learner.pt2")
    assert_close(torch.export.load(tmp_path / "learner.pt2").module()(x), model(x), 1e-6)
    compiled, losses = torch.compile(model, backend="aot_eager", fullgraph=True), []
    optimiser = torch.optim.Adam(model.parameters(), 0.05)
    for _ in range(30):
        optimiser.zero_grad()
        losses.append((compiled(x) - x).square().mean())
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < losses[0] / 3
