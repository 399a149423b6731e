"""`SparseParameter.propose` and `rewire`."""

import copy
import math

import pytest
import torch

import sparsa
from sparsa.torch import SparseLinear, SparseParameter
from support.operands import LAYOUTS, assert_close
from support.training import OPTIMISERS, random


def test_the_smallest_entries_are_replaced_by_those_with_the_largest_gradient():
    parameter = SparseParameter(sparsa.to_sparse(torch.tensor([[3.0, 0, -1], [0, -2, 0]])))
    optimiser = torch.optim.SGD(parameter.parameters(), lr=0, momentum=0.9)
    parameter.propose(sparsa.to_sparse(torch.ones(2, 3)))
    (parameter() * torch.tensor([[10, 1, 20], [-5, 30, 4]])).sum().backward()
    optimiser.step()
    assert parameter.rewire(1, optimiser) == 1
    assert parameter().indices().tolist() == [[0, 1, 1], [0, 0, 1]]
    assert parameter.values.tolist() == [3, 0, -2]
    assert parameter.values.grad.tolist() == [10, 0, 30]
    assert optimiser.state[parameter.values]["momentum_buffer"].tolist() == [10, 0, 30]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("options", [{}, {"batch": (2,), "dense": (3,)}])
def test_every_layout_against_a_dense_computation(layout, options):
    a = random(layout, **options)
    parameter, (height, width) = SparseParameter(a), a.blocksize
    grad = torch.randn(a.shape, dtype=a.dtype)
    parameter.propose(sparsa.to_sparse(torch.ones(6, 12)).pattern)
    assert_close(parameter(), a.to_dense())
    (parameter() * grad).sum().backward()
    assert_close(parameter.grad.values(), sparsa.sparse_mask(grad, a).values())
    assert parameter.rewire(2, None) == 2

    def per_block(dense):
        dense = dense.abs().sum((0, 3)) if options else dense.abs()
        return dense.reshape(-1, height, 12 // width, width).sum((1, 3)).flatten()

    sizes, scores = per_block(a.to_dense()), per_block(grad)
    dropped = sizes.where(sizes > 0, math.inf).argsort()[:2]
    grown = scores.where(sizes == 0, -1).argsort()[-2:]
    after = parameter()
    assert (after.layout, after.blocksize, after.nnz) == (layout, a.blocksize, a.nnz)
    stored = per_block(after.map_values(torch.ones_like).to_dense()) > 0
    assert torch.equal(stored, (sizes > 0).index_fill(0, dropped, False).index_fill(0, grown, True))
    assert_close(per_block(after.to_dense()), sizes.index_fill(0, dropped, 0))
    assert_close(after * after, (after * a).to_dense())


@pytest.mark.parametrize("kind", OPTIMISERS, ids=lambda kind: kind.__name__)
@pytest.mark.parametrize("layout", ["csc", "bsr"])
def test_the_state_of_every_optimiser_follows_the_entries(kind, layout):
    parameter = SparseParameter(random(layout))
    settings = {"momentum": 0.9} if kind is torch.optim.SGD else {}
    optimiser = kind(parameter.parameters(), lr=0.01, **settings)
    target = 3 + torch.rand(6, 12, dtype=torch.float64)

    def closure():
        optimiser.zero_grad()
        loss = (parameter().to_dense() - target).square().sum()
        loss.backward()
        return loss

    def on_pattern():
        state = optimiser.state[parameter.values]
        return {
            name: parameter().with_values(item.expand(parameter.values.shape).clone())
            for name, item in state.items()
            if getattr(item, "ndim", 0) and kind is not torch.optim.LBFGS
        }

    optimiser.step(closure)
    before = on_pattern()
    parameter.propose(200)
    optimiser.step(closure) if kind is torch.optim.LBFGS else closure()
    assert parameter.rewire(2, optimiser) == 2
    kept = parameter().to_dense() != 0
    assert on_pattern().keys() == before.keys()
    for name, state in on_pattern().items():
        assert_close(state.to_dense()[kept], before[name].to_dense()[kept])
    grown = parameter.values == 0
    optimiser.step(closure)
    # An optimiser whose rate is kept for each entry must not leave the new ones standing.
    assert grown.any() and (parameter.values[grown] > 1e-5).all()


def test_nothing_is_dense_in_a_huge_layer():
    layer = SparseLinear(1_000_000, 1_000_000, density=1e-8)
    before = layer.weight.pattern
    layer.weight.propose(10_000)
    layer(torch.rand(1_000_000)).sum().backward()
    assert layer.weight.rewire(3000, None) == 3000
    assert layer.weight.pattern.nnz == 10_000
    assert layer.weight().extend(before).nnz == 13_000


def test_candidates_whose_gradient_overflowed_do_not_grow():
    parameter = SparseParameter(sparsa.coo_tensor([0, 1], torch.tensor([1.0, 2]), (5,)))
    parameter.propose(sparsa.to_sparse(torch.ones(5)))
    (parameter() * torch.tensor([1, 1, math.inf, 1, math.nan])).sum().backward()
    assert parameter.rewire(2, None) == 1
    assert parameter().indices().tolist() == [[1, 3]]


def test_random_candidates_follow_the_pattern_or_the_generator():
    parameter = SparseParameter(random())

    def extended(**options):
        torch.seed()
        parameter.propose(10, **options)
        return parameter().pattern

    assert extended() == extended() != parameter.pattern
    seeded = [extended(generator=torch.Generator().manual_seed(seed)) for seed in (1, 1, 2)]
    assert seeded[0] == seeded[1] != seeded[2]


def test_candidates_survive_a_copy_and_stay_out_of_a_checkpoint():
    parameter = SparseParameter(random())
    saved = copy.deepcopy(parameter.state_dict())
    parameter.propose(50)
    torch.testing.assert_close(parameter.state_dict(), saved)
    twin = copy.deepcopy(parameter).float()
    twin().sum().backward()
    assert twin.rewire(3, None) == 3 and twin.pattern != parameter.pattern


def test_a_backward_pass_from_before_the_rewiring_is_refused():
    layer, x = SparseLinear(8, 8, density=0.3), torch.rand(8, requires_grad=True)
    stale = layer(x).sum()
    layer.weight.propose(30)
    layer(x).sum().backward()
    layer.weight.rewire(3, None)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()


def test_bad_calls():
    parameter = SparseParameter(random())
    with pytest.raises(ValueError, match="rewire: there are no candidates"):
        parameter.rewire(1, None)
    with pytest.raises(ValueError, match=r"propose: candidates .* \(2, 2\)"):
        parameter.propose(sparsa.eye(2))
    with pytest.raises(TypeError, match=r"propose: candidates is 0\.5"):
        parameter.propose(0.5)
    parameter.propose(5)
    with pytest.raises(ValueError, match="rewire: the candidates have no gradient"):
        parameter.rewire(1, None)
    with pytest.raises(ValueError, match="rewire: count is -1"):
        parameter.rewire(-1, None)
    with pytest.raises(TypeError, match="rewire: optimizer is a str"):
        parameter.rewire(1, "adam")
    with pytest.raises(ValueError, match="does not hold the parameter"):
        parameter.rewire(1, torch.optim.SGD([torch.ones(1, requires_grad=True)]))
