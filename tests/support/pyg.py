"""Graphs and comparisons for the tests of `sparsa.pyg`."""

import copy

import pytest
import torch

from sparsa.pyg import _calls, _expressions, accelerate

from .operands import assert_close

NODES, TARGETS, WIDTH = 9, 6, 10


@pytest.fixture(autouse=True)
def no_graph_is_small(monkeypatch):
    """Sends the tiny graphs of the tests down the path of large ones."""
    monkeypatch.setattr(_calls, "FEW_FOR_KERNELS", 0)
    monkeypatch.setattr(_calls, "FEW_FOR_FUSION", 0)
    torch.manual_seed(0)


@pytest.fixture
def kernels(monkeypatch):
    """The names of the edge-list operations that have been called."""
    called = []

    def watched(name, function):
        return lambda *args, **kwargs: (called.append(name), function(*args, **kwargs))[1]

    names = "scatter scatter_softmax propagate edge_dot gather_mm edge_sum gather"
    for name in names.split():
        function = getattr(_expressions.edges, name)
        monkeypatch.setattr(_expressions.edges, name, watched(name, function))
    return called


def twins(theirs):
    """An accelerated copy of a model, and the model, in `float64`."""
    return accelerate(copy.deepcopy(theirs.double())), theirs


def edges(sources=NODES, targets=NODES, count=30):
    """With repeats, a repeated loop, and a last node on each side that has no edge."""
    drawn = torch.stack(
        [torch.randint(sources - 1, (count,)), torch.randint(targets - 1, (count,))]
    )
    return torch.cat([drawn, drawn[:, :4], drawn[:, :2], torch.tensor([[1, 1, 2]] * 2)], 1)


def features(*shape, width=WIDTH):
    return torch.randn(*shape or [NODES], width, dtype=torch.float64, requires_grad=True)


def weights(edge_index):
    return torch.rand(edge_index.shape[1], dtype=torch.float64) + 0.5


def outcome(model, *args, **kwargs):
    """The outputs, and the gradients of the arguments and parameters."""
    torch.manual_seed(1)
    leaves = torch.utils._pytree.tree_leaves
    outputs = [y for y in leaves(model(*args, **kwargs)) if y is not None]
    given = [*leaves((args, kwargs)), *model.parameters()]
    moving = [x for x in given if getattr(x, "requires_grad", False)]
    loss = sum(y.sin().sum() for y in outputs)
    return [*outputs, *torch.autograd.grad(loss, moving, materialize_grads=True)]


def agree(ours, theirs, *args, **kwargs):
    found = outcome(ours, *args, **kwargs)
    assert type(found[0]) is torch.Tensor
    assert_close(found, outcome(theirs, *args, **kwargs))
