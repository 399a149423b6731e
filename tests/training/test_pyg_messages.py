"""Users' own messages: each rule for deferred tensors, and code that could mislead them."""

import copy
import logging
from collections import namedtuple

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import scatter, softmax

import sparsa
from support.operands import assert_close
from support.pyg import (  # noqa: F401
    NODES,
    TARGETS,
    WIDTH,
    agree,
    edges,
    features,
    kernels,
    no_graph_is_small,
    twins,
)

W = WIDTH


class Layer(MessagePassing):
    """Its message is `function(layer, x_i, x_j, edge_attr)`."""

    def __init__(self, function, aggr="sum", **options):
        super().__init__(aggr, **options)
        self.function, self.scale = function, torch.nn.Parameter(torch.randn(W))
        self.lin, self.wide = torch.nn.Linear(W, W), torch.nn.Linear(3 * W, W)

    def forward(self, x, edge_index, edge_attr):
        return self.propagate(edge_index, x=x, edge_attr=edge_attr)

    def message(self, x_i, x_j, edge_attr):
        return self.function(self, x_i, x_j, edge_attr)


def given(sources=NODES, count=30):
    index = edges(sources, TARGETS, count)
    return (features(sources), features(TARGETS)), index, features(index.shape[1])


def heads(x):
    return x.view(-1, 2, W // 2)


MESSAGES = {
    "difference": lambda s, i, j, e: (j - i) / 3 + 1,
    "constants": lambda s, i, j, e: (2 * -j * s.scale - s.scale + i).tanh() * 0.5,
    "constant minus": lambda s, i, j, e: s.scale - j,
    "keywords": lambda s, i, j, e: torch.add(j, e, alpha=2) + torch.sum(i, dim=1, keepdim=True),
    "rectified sum": lambda s, i, j, e: F.relu(j + s.lin(e) + e),
    "rectified product": lambda s, i, j, e: (j * e[:, :1]).relu().relu(),
    "rectified gather": lambda s, i, j, e: j.relu() * j.sigmoid(),
    "negative slope": lambda s, i, j, e: F.leaky_relu(i + j, -0.5),
    "two weights": lambda s, i, j, e: e[:, :1] * j * e[:, 1:2] * e,
    "heads": lambda s, i, j, e: (heads(j) * e[:, :2, None]).view(len(j), -1),
    "channels": lambda s, i, j, e: (heads(j) * e[:, None, :5]).sum(1),
    "outer": lambda s, i, j, e: (j.unsqueeze(2) * i.unsqueeze(1)).reshape(-1, W * W),
    "dots": lambda s, i, j, e: (i * j).sum(-1, keepdim=True) * ((i + e) * s.scale).sum(1)[:, None],
    "network": lambda s, i, j, e: s.lin(s.wide(torch.cat([i, j - i, e], -1)).relu()),
    "nested": lambda s, i, j, e: s.wide(torch.cat([torch.cat([e, j.exp()], 1), s.lin(e)], 1)),
    "named tuple": lambda s, i, j, e: torch.hstack(namedtuple("Ends", "i j")(i, j)),
    "linear twice": lambda s, i, j, e: s.lin(s.lin(e)) @ s.lin.weight + j,
    "edges alone": lambda s, i, j, e: (s.lin(e) + e + s.lin(2 * e)).sigmoid() + s.scale,
    "shared": lambda s, i, j, e: (h := i + j) * h.relu() + h.sin() + h,
    "slices": lambda s, i, j, e: torch.cat([heads(j)[:, 0], (i + j)[..., 1::2], j[:, [0, 2]]], 1),
    "across edges": lambda s, i, j, e: j - j.sum(0) + i.flip(0) + i[:1] + j.view(W, -1).T,
    "other dtype": lambda s, i, j, e: (j * e[:, :1].float() + i.float()).double(),
    "type tests": lambda s, i, j, e: j * isinstance(j, torch.Tensor) * j.requires_grad * j.ndim,
    "dropout": lambda s, i, j, e: F.dropout(j, 0.5) + F.dropout(i, 0.5, False),
    "our own operation": lambda s, i, j, e: sparsa.eye(len(j), dtype=j.dtype) @ (j + i),
}


@pytest.mark.parametrize("name", MESSAGES)
def test_a_message_is_that_of_pyg(name, caplog):
    caplog.set_level(logging.INFO, "sparsa")
    for reduce in ("sum", "mean", "min" if "rectified" not in name else "std"):
        agree(*twins(Layer(MESSAGES[name], reduce)), *given())
    # With more nodes than edges, nothing is computed on the nodes.
    agree(*twins(Layer(MESSAGES[name])), *given(40, 3))
    assert name == "our own operation" or not caplog.text


def writes_to_a_view(s, i, j, e):
    heads(j)[:, 0].mul_(2)
    return j


def writes_to_a_base(s, i, j, e):
    view = heads(j)
    j += i
    return view.view(-1, W) + i


def writes_to_an_operand(s, i, j, e):
    h = e + 1
    before, also = j + h, i + j
    h[:, 0] = 5
    torch.relu_(i)
    return before + F.relu(j, inplace=True) + also + i


def writes_to_a_weight(s, i, j, e):
    h = s.lin(e.detach())
    s.lin.bias.data.neg_()
    return h + j


def writes_by_keyword(s, i, j, e):
    h = e.detach() + 1
    total = j + h
    torch.nn.init.constant_(h, 2)
    return total + h


def writes_through_numpy(s, i, j, e):
    h = e.detach() + 1
    before, array = j + h, h.numpy()
    after = s.lin(i) + h
    array[:] = 0
    return before + after


@pytest.mark.parametrize(
    "message",
    [
        writes_to_a_view,
        writes_to_a_base,
        writes_to_an_operand,
        writes_to_a_weight,
        writes_by_keyword,
        writes_through_numpy,
    ],
)
def test_a_write_in_place_shows_where_it_would_have(message, caplog):
    caplog.set_level(logging.INFO, "sparsa")
    (ours, theirs), arguments = twins(Layer(message)), given()
    agree(ours, theirs, *arguments)
    with torch.inference_mode():
        assert_close(ours(*arguments), theirs(*arguments))
    assert not caplog.text


@pytest.mark.parametrize("name", ["rectified sum", "network", "two weights", "dots"])
def test_the_features_and_the_result_may_be_overwritten_before_the_backward_pass(name):
    class Residual(Layer):
        def forward(self, x, edge_index, edge_attr):
            x = x + 0
            x += super().forward(x, edge_index, edge_attr).mul_(2)
            return x

    index = edges()
    agree(*twins(Residual(MESSAGES[name])), features(), index, features(index.shape[1]))


class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x)
    backward = staticmethod(lambda ctx, grad: -grad)


class Doubled(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: 2 * x)
    backward = staticmethod(lambda ctx, grad: 2 * grad)


class StraightThrough(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x, rounded: rounded.clone())
    backward = staticmethod(lambda ctx, grad: (grad, None))


def without_gradient(s, i, j, e):
    with torch.no_grad():
        gate = i + j
    return gate * j


def writes_without_gradient(s, i, j, e):
    h = e + 1
    total = j + h
    torch.nn.init.zeros_(h)
    return total


def force(s, i, j, e):
    difference = j - i
    energy = s.lin(difference).square().sum() + difference.sin().sum()
    return torch.autograd.grad(energy, difference, create_graph=True)[0]


def hooked(s, i, j, e):
    out = s.lin(j)
    j.register_hook(lambda grad: 3 * grad)
    return out


UNFUSED = {
    "function": lambda s, i, j, e: Doubled.apply(j) + i,
    "identity function": lambda s, i, j, e: Reversed.apply(j) + i,
    "straight through": lambda s, i, j, e: StraightThrough.apply(j, e.round()) + i,
    "checkpoint": lambda s, i, j, e: checkpoint(lambda h: s.lin(h).sin(), j, use_reentrant=False),
    "vmap": lambda s, i, j, e: torch.vmap(torch.sin)(j + i),
    "without gradient": without_gradient,
    "writes without gradient": writes_without_gradient,
    "force": force,
    "hooked": hooked,
}


@pytest.mark.parametrize("name", UNFUSED)
def test_code_that_follows_gradients_itself_gets_ordinary_tensors(name, caplog, kernels):  # noqa: F811
    caplog.set_level(logging.INFO, "sparsa")
    ours, theirs = twins(Layer(UNFUSED[name]))
    for _ in range(2):
        kernels.clear()
        agree(ours, theirs, *given())
    assert kernels == ["gather", "gather", "scatter"]
    assert caplog.text.count("is not fused") == 1


@pytest.mark.parametrize("name", ["straight through", "hooked"])
def test_such_code_runs_inside_a_checkpoint(name):
    layers, arguments = twins(Layer(UNFUSED[name])), given()
    outputs = [checkpoint(layer, *arguments, use_reentrant=False) for layer in layers]
    assert_close(*[torch.autograd.grad(y.sin().sum(), arguments[0][0]) for y in outputs])


def test_a_repeated_call_draws_the_same_numbers_and_changes_the_layer_once():
    def message(s, i, j, e):
        s.calls += 1
        s.total = s.total + 1
        s.log.append(torch.rand((), generator=s.generator))
        return F.dropout(s.norm(s.lin(i))) * Doubled.apply(j) * s.calls * sum(s.log)

    layer = Layer(message)
    layer.norm, layer.calls, layer.log = torch.nn.BatchNorm1d(W), 0, []
    layer.generator = torch.Generator()
    layer.register_buffer("total", torch.zeros(()))
    ours, theirs = twins(layer)
    agree(ours, theirs, *given())
    assert "not fused" in sparsa.pyg.report(ours)[""]
    assert_close([*ours.buffers()], [*theirs.buffers()])


def test_a_lazy_module_in_a_message_is_initialised_once():
    layer = Layer(lambda s, i, j, e: s.lazy(i) + Doubled.apply(j))
    layer.lazy = torch.nn.LazyLinear(W)
    agree(*twins(layer), *given())


def test_an_infinite_factor_leaves_a_target_without_edges_at_zero():
    (ours, theirs), arguments = twins(Layer(lambda s, i, j, e: j * e * torch.inf)), given()
    torch.testing.assert_close(ours(*arguments), theirs(*arguments), equal_nan=True)


def test_a_node_without_edges_may_hold_anything():
    x, index, e = given()
    x[0].data[-1], x[1].data[-1] = torch.nan, torch.inf
    for name in ("network", "rectified gather", "constants", "dots"):
        agree(*twins(Layer(MESSAGES[name])), x, index, e)


def test_a_message_may_branch_on_an_argument_that_is_no_tensor():
    class Signed(MessagePassing):
        def forward(self, x, edge_index, negated):
            return self.propagate(edge_index, x=x, negated=negated)

        def message(self, x_j, negated):
            return -x_j if negated is True else x_j

    agree(*twins(Signed()), features(), edges(), True)


def test_a_call_that_has_changed_its_input_is_not_repeated():
    ours, (x, index, e) = twins(Layer(lambda s, i, j, e: e.mul_(2) + Doubled.apply(j)))[0], given()
    with pytest.raises(RuntimeError, match="was deferred"):
        ours(x, index, e.detach())


def test_a_tensor_that_the_layer_keeps_is_an_ordinary_one():
    def message(s, i, j, e):
        s.kept = j - i
        return s.lin(s.kept)

    arguments = given()
    found = [torch.autograd.grad(x(*arguments).sum(), x.kept) for x in twins(Layer(message))]
    assert_close(*found)


def test_a_tensor_that_a_hook_keeps_has_its_value_and_never_a_wrong_gradient():
    kept, (x, index, e) = [], given()
    for layer in twins(Layer(MESSAGES["network"])):
        layer.wide.register_forward_hook(lambda module, args, output: kept.append(output))
        out = layer(x, index, e)
    x[0].data.zero_()
    assert_close(copy.deepcopy(kept[0].detach()), kept[1])
    assert_close(*[torch.autograd.grad(h.sin().sum(), e) for h in kept])
    through = lambda h: StraightThrough.apply(h, e).sum().backward()  # noqa: E731
    for use in (lambda h: torch.autograd.grad(out.sum(), h), Doubled.apply, through):
        with pytest.raises(RuntimeError, match="was deferred"):
            use(kept[0])


def test_differences_of_coordinates_keep_their_precision():
    ours, theirs = twins(Layer(lambda s, i, j, e: (j[:, :3] - i[:, :3]) @ s.lin.weight[:3]))
    x, index = features().detach() + 1e12, edges()
    assert_close(ours(x, index, x), theirs(x, index, x))


class Overriding(MessagePassing):
    """It has a method of its own for every step, and a layer inside its message."""

    def __init__(self, **options):
        super().__init__(None, **options)
        self.inner = Layer(MESSAGES["difference"])

    def forward(self, x, edge_index):
        scores = self.edge_updater(edge_index, x=x)
        return self.propagate(edge_index, x=x, scores=scores)

    def propagate(self, edge_index, **given):
        return -super().propagate(edge_index.flip(0), **given)

    def edge_update(self, x_i, x_j, index):
        return softmax((x_i * x_j).sum(1), index)

    def message(self, x, x_j, scores, edge_index, edge_index_i):
        return self.inner(x_j, edge_index, x_j) * scores[:, None], x[edge_index_i - 1]

    def aggregate(self, inputs, index, dim_size):
        return sum(scatter(x, index, 0, dim_size, "mean") for x in inputs)

    def update(self, inputs, x):
        return inputs * x


@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
def test_a_layer_that_overrides_every_step(flow, kernels):  # noqa: F811
    agree(*twins(Overriding(flow=flow)), features(), edges())
    assert kernels[:2] == ["edge_dot", "scatter_softmax"]


def test_a_layer_with_its_own_aggregate_and_a_base_that_keeps_a_registry(kernels):  # noqa: F811
    known = {}

    class Registered(MessagePassing):
        def __init_subclass__(cls, key):
            known[key] = cls

    class Twice(Registered, key="twice"):
        def forward(self, x, edge_index):
            return self.propagate(edge_index, x=x)

        def aggregate(self, inputs, index, dim_size):
            return 2 * super().aggregate(inputs, index, dim_size=dim_size)

    agree(*twins(Twice()), features(), edges())
    assert kernels == ["propagate"] and known == {"twice": Twice}


@pytest.mark.parametrize("node_dim", [0, 1, -2, -1])
def test_the_nodes_may_be_any_dimension(node_dim):
    index, shape = edges(), [2, 3, 4]
    shape[node_dim] = NODES
    x = features(*shape[:2], width=shape[2])
    shape[node_dim] = index.shape[1]
    e = features(*shape[:2], width=shape[2])
    for message in (lambda s, i, j, e: j * e, lambda s, i, j, e: (j + i).sin() * e[0]):
        agree(*twins(Layer(message, "max", node_dim=node_dim)), x, index, e)


@pytest.mark.parametrize("name", ["network", "rectified sum", "dots", "heads"])
def test_other_derivatives_and_autocast(name):
    (x, index, e), layers = given(), twins(Layer(MESSAGES[name], "mean"))

    def second(layer):
        (grad,) = torch.autograd.grad(layer(x, index, e).sin().sum(), e, create_graph=True)
        return torch.autograd.grad(grad.square().sum(), x[0])

    def tangent(layer):
        with torch.autograd.forward_ad.dual_level():
            dual = torch.autograd.forward_ad.make_dual(x[0], torch.ones_like(x[0]))
            return torch.autograd.forward_ad.unpack_dual(layer((dual, x[1]), index, e)).tangent

    for derivative in (second, tangent):
        assert_close(*map(derivative, layers))
    with torch.autocast("cpu"):
        ours, theirs = (f.float()((x[0].float(), x[1].float()), index, e.float()) for f in layers)
    assert ours.dtype == theirs.dtype
    assert_close(ours.float(), theirs.float(), 0.05)
