"""The operations on edge lists, beyond the table: long lists, special values and bad input."""

import itertools
import math

import numpy as np
import pytest
import torch
from torch import func

import sparsa
from sparsa._backends.torch import kernel
from sparsa._tensor.edges import edge_sum, gather
from support.fresh import on_linux, run_fresh
from support.operands import assert_close, every_backend

NAN, INF = math.nan, math.inf
NODES = 700


@pytest.fixture(params=["native", "portable"])
def route(request, monkeypatch):
    monkeypatch.setattr(kernel, "PORTABLE_ON_CPU", request.param == "portable")


def random(*shape):
    return torch.randn(shape, dtype=torch.float64).requires_grad_()


def graph(count, padded=False):
    """More than half of the edges have one target, and the last nodes have none."""
    edges = torch.randint(NODES - 9, (2, count), generator=torch.manual_seed(count))
    edges[1, torch.rand(count) < 0.6] = 3
    return edges.masked_fill(torch.rand(2, count) < 0.1, -1) if padded else edges


def reduced(messages, index, reduce):
    index = index.view(-1, *[1] * (messages.ndim - 1)).expand_as(messages)
    start = messages.new_full((NODES, *messages.shape[1:]), 1e9)
    name = reduce if reduce in ("sum", "mean") else f"a{reduce}"
    found = start.scatter_reduce(0, index, messages, name, include_self=False)
    return torch.where(found == 1e9, 0, found)


def compare(found, expected, inputs):
    seed = torch.randn_like(expected)
    grads = [torch.autograd.grad(y, inputs, seed) for y in (found, expected)]
    assert_close([found, grads[0]], [expected, grads[1]])


@pytest.mark.parametrize("features", [(1,), (2, 4), (3, 13)], ids=str)
@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "min"])
def test_every_kind_of_message_on_a_long_list(reduce, features):
    kinds = itertools.product(range(-1, len(features) + 1), ["mul", "add"], [None, "relu"])
    for number, (rank, combine, activation) in enumerate(kinds):
        edges, x = graph(8000, padded=number % 3 == 0), random(NODES, *features)
        edge_attr = None if rank < 0 else random(8000, *features[:rank])
        options = {"combine": combine, "activation": activation, "reduce": reduce}
        found = sparsa.propagate(edges, x, edge_attr, ignore_index=-1, **options)
        real = (edges >= 0).all(0)
        messages = x[edges[0, real]]
        if edge_attr is not None:
            own = edge_attr[real].view(-1, *features[:rank], *[1] * (len(features) - rank))
            messages = getattr(torch, combine)(messages, own)
        expected = reduced(messages.relu() if activation else messages, edges[1, real], reduce)
        compare(found, expected, [x] if rank < 0 else [x, edge_attr])


@pytest.mark.parametrize("width", [1, 4, 37])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_the_other_operations_on_a_long_list(width, is_sorted):
    edges = graph(9000).int()
    edges = edges[:, edges[1].argsort()] if is_sorted else edges
    source, target = edges.long()
    x, y, src = random(NODES, width), random(NODES, width), random(9000, width)
    for reduce in ("sum", "mean", "max"):
        compare(sparsa.scatter(src, edges[1], 0, NODES, reduce), reduced(src, target, reduce), src)
    softmax = src.exp() / reduced(src.exp(), target, "sum")[target]
    compare(sparsa.scatter_softmax(src, edges[1]), softmax, src)
    compare(sparsa.edge_dot(edges, x, y), (x[source] * y[target]).sum(-1), [x, y])
    compare(gather(x, edges[0]), x[source], x)
    compare(edge_sum(edges, x, y, src), x[source] + y[target] + src, [x, y, src])
    compare(edge_sum(edges, x, y, None, "relu"), (x[source] + y[target]).relu(), [x, y])
    weight = random(NODES, width, 3)
    products = (src[:, None] @ weight[target])[:, 0]
    compare(sparsa.gather_mm(src, weight, edges[1]), products, [src, weight])


def test_indices_that_change_in_place_are_read_again():
    index, src = np.arange(5000) % 7, np.ones((5000, 2))
    assert sparsa.scatter(src, index, 0, 8)[7, 0] == 0
    index[-1] = 7
    assert sparsa.scatter(src, index, 0, 8)[7, 0] == 1
    with pytest.raises(IndexError, match="scatter: index 7 is out of range"):
        sparsa.scatter(src, index, 0, 7)
    index[-1] += 2**32
    with pytest.raises(IndexError, match="4294967303"):
        sparsa.scatter(src, index, 0, 8)


def test_a_numpy_index_that_changes_leaves_the_gradient_right():
    index, src = np.array([0, 1]), torch.ones(2, requires_grad=True)
    result = sparsa.scatter(src, index)
    index[:] = 0
    result.backward(torch.tensor([1.0, 2]))
    assert src.grad.tolist() == [1, 2]


@pytest.mark.parametrize("width", [1, 2])
def test_a_long_sum_keeps_its_digits(width):
    src, index = np.full((1 << 20, width), 0.1, np.float32), np.zeros(1 << 20, np.int32)
    np.testing.assert_allclose(sparsa.scatter(src, index, reduce="mean"), 0.1, rtol=1e-4)
    found = sparsa.propagate(np.stack([index, index]), src[:1], activation="relu", reduce="mean")
    np.testing.assert_allclose(found, 0.1, rtol=1e-4)


def test_special_values(route):
    src = torch.tensor([2, 2, 1, NAN, 5, -INF, -INF, 0, NAN], requires_grad=True)
    index = torch.tensor([0, 0, 0, 1, 1, 2, 2, 4, 9])
    found = sparsa.scatter(src, index, reduce="max", ignore_index=9)
    assert_close(found, np.array([2, NAN, -INF, 0, 0]))
    assert_close(torch.autograd.grad(found.sum(), src), [[0.5, 0.5, 0, 1, 0, 0.5, 0.5, 1, 0]])
    found = sparsa.scatter_softmax(src * 1000, index, ignore_index=9)
    assert_close(found, np.array([0.5, 0.5, 0, NAN, NAN, NAN, NAN, 1, 0]))
    assert torch.autograd.grad(found, src, torch.full((9,), NAN))[0][8] == 0
    edges = torch.tensor([[3, 5, 7], [0, 1, 2]])
    for reduce in ("sum", "max"):
        found = sparsa.propagate(edges, src, activation="relu", reduce=reduce, dim_size=3)
        assert_close(found, np.array([NAN, 0, 0]))
        assert not torch.autograd.grad(found.sum(), src)[0][4:].any()


def test_no_edges_nodes_or_features(route):
    for nodes, count, width in [(3, 0, 2), (0, 0, 2), (3, 4, 0)]:
        edges, x, src = torch.zeros(2, count).long(), random(nodes, width), random(count, width)
        results = {
            (nodes, width): sparsa.propagate(edges, x, src, reduce="max"),
            (count,): sparsa.edge_dot(edges, x, x),
            (count, width): sparsa.scatter_softmax(src, edges[0]),
            (count, 5): sparsa.gather_mm(src, random(nodes, width, 5), edges[0]),
        }
        for shape, result in results.items():
            grads = torch.autograd.grad(result.sum(), [x, src], materialize_grads=True)
            assert result.shape == shape
            assert not any(each.any() for each in (result, *grads))
    assert sparsa.scatter(np.ones((0, 2)), []).shape == (0, 2)


@every_backend
def test_integers_and_every_dtype_of_index(backend):
    def array(items, dtype):
        return sparsa.to_sparse(np.array(items, dtype)).to_backend(backend).to_dense()

    src = array([-5, -2, 2**24 + 1], "int32")
    for dtype in ("uint8", "int16", "int32", "int64"):
        index = array([2, 2, 0], dtype)
        assert sparsa.scatter(src, index).tolist() == [2**24 + 1, 0, -7]
        assert sparsa.scatter(src, index, reduce="max").tolist() == [2**24 + 1, 0, -2]
        assert sparsa.scatter(src, index, reduce="mean").tolist()[1:] == [0, -3.5]
    assert sparsa.propagate((index, index), src).tolist() == [-5, 0, 2**25 + 2]


def test_each_member_of_a_vmap_may_have_its_own_edges(route):
    edges = torch.stack([graph(50 + k, padded=True)[:, :50] for k in range(3)])
    x, weights = random(NODES, 2), random(3, 50)

    def loss(x, weights, edges):
        sums = sparsa.propagate(edges, x, weights, ignore_index=-1)
        return sparsa.edge_dot(edges, sums, x, ignore_index=-1).sin().sum()

    gradient = func.grad(loss, (0, 1))
    expected = zip(*[gradient(x, *own) for own in zip(weights, edges, strict=True)], strict=True)
    assert_close(
        func.vmap(gradient, (None, 0, 0))(x, weights, edges), [*map(torch.stack, expected)]
    )
    with pytest.raises(ValueError, match="scatter: index is traced, so dim_size is needed"):
        func.vmap(sparsa.scatter)(weights, edges[:, 0])


@pytest.mark.parametrize("index", [-1, 3, 2**40])
def test_an_index_out_of_range_is_an_error(index, route):
    x, edges = torch.ones(3, 2), torch.tensor([[0, index, 9], [1, 2, 9]])
    for call in (
        lambda: sparsa.scatter(x, edges[0], 0, 3, ignore_index=9),
        lambda: sparsa.scatter_softmax(x, edges[0], 0, 3, ignore_index=9),
        lambda: sparsa.propagate(edges, x, ignore_index=9),
        lambda: sparsa.edge_dot(edges.flip(0), x, x, ignore_index=9),
        lambda: sparsa.gather_mm(x[:2], torch.ones(3, 2, 2), edges[0, :2]),
    ):
        with pytest.raises(IndexError, match=f"index {index} is out of range"):
            call()


X, EDGES = np.ones((3, 2, 4)), np.array([[0, 1, 2], [1, 2, 0]])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: sparsa.scatter(X, EDGES), ValueError, "scatter: index has shape"),
        (lambda: sparsa.scatter(X, EDGES[0], 1), ValueError, "an item for each slice"),
        (lambda: sparsa.scatter(X, EDGES[0], 3), IndexError, "dim 3 is out of range"),
        (lambda: sparsa.scatter(X, EDGES[0] * 1.0), TypeError, "index has type float64"),
        (lambda: sparsa.scatter(X, EDGES[0] > 0), TypeError, "index has type bool"),
        (lambda: sparsa.scatter(X, EDGES[0], 0, -1), ValueError, "dim_size is -1"),
        (lambda: sparsa.scatter(X, EDGES[0], 0, 2.5), TypeError, "dim_size is 2.5"),
        (lambda: sparsa.scatter(X, EDGES[0], 0, 2**40), ValueError, "at most 4294967295"),
        (lambda: sparsa.scatter(X, EDGES[0], reduce="mul"), ValueError, "reduce"),
        (lambda: sparsa.scatter(sparsa.eye(3), EDGES[0]), TypeError, "src must be dense"),
        (lambda: sparsa.propagate(EDGES.T, X), ValueError, "edge_index has shape"),
        (lambda: sparsa.propagate(EDGES, X, X[:, 0]), ValueError, "edge_attr has shape"),
        (lambda: sparsa.propagate(EDGES, X, X[:1]), ValueError, "edge_attr has shape"),
        (lambda: sparsa.propagate(EDGES, X, combine="sub"), ValueError, "combine is 'sub'"),
        (lambda: sparsa.propagate(EDGES, X, activation="tanh"), ValueError, "activation is"),
        (lambda: sparsa.propagate(EDGES, 1.0), ValueError, "at least one dimension"),
        (lambda: sparsa.edge_dot(EDGES, X, X[:, 0]), ValueError, "need one shape"),
        (lambda: sparsa.gather_mm(X[:, 0], X, EDGES[0]), ValueError, "weight"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


@on_linux
def test_no_array_of_messages_is_formed():
    script = """
    import resource
    edges, x = torch.randint(50, (2, 50_000)), torch.randn(50, 4, 500, requires_grad=True)
    weights = torch.rand(50_000, 4, requires_grad=True)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for options in ({}, {"combine": "add", "activation": "relu"}, {"reduce": "max"}):
        y = sparsa.propagate(edges, x, weights, **options)
        sparsa.edge_dot(edges, x, y).sum().backward()
    # The messages would take 400 MB.
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 100_000
    """
    run_fresh(script, imports="sparsa, torch")


def test_a_captured_index_gives_a_sparse_jacobian():
    edges, x = torch.stack([torch.arange(900), torch.arange(900).roll(1)]), random(900, 2).detach()
    weight, kinds = torch.ones(2, 2, 2, dtype=torch.float64), edges[0] % 2

    def residual(x, edges):
        return sparsa.gather_mm(sparsa.propagate(edges, x**2, reduce="max"), weight, kinds)

    assert sparsa.jacobian(lambda x: residual(x, edges))(x).nnz == 4 * 900
    with pytest.warns(UserWarning, match="may point anywhere"):
        J = sparsa.jacobian(lambda x, edges: sparsa.propagate(edges, x**2))
        J(x[:5], edges[:, 1:5])
    other = edges[:, 1:5].flip(0)
    expected = func.jacrev(lambda x: sparsa.propagate(other, x**2))(x[:5])
    assert_close(J(x[:5], other), expected)
