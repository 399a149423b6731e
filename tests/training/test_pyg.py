"""`accelerate`: the options and inputs of common layers, caches, copies, compiling and `report`."""

import copy
import io
import logging
import pickle
import weakref

import pytest
import torch
from torch.nn.utils import parametrize
from torch_geometric import EdgeIndex, nn
from torch_geometric.data import Batch, Data
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.nn import global_max_pool

import sparsa
from sparsa.pyg import _calls, _memo, _relations, accelerate, report
from support import STORED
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
    outcome,
    twins,
    weights,
)

REDUCTIONS = ("sum", "mean", "max", "min")
LAYERS = {
    "gcn": lambda **k: nn.GCNConv(WIDTH, 3, **k),
    "gcn improved": lambda **k: nn.GCNConv(WIDTH, 3, improved=True, **k),
    "gcn without loops": lambda **k: nn.GCNConv(WIDTH, 3, add_self_loops=False, **k),
    "gcn raw": lambda **k: nn.GCNConv(WIDTH, 3, normalize=False, bias=False, **k),
    "gcn cached": lambda **k: nn.GCNConv(WIDTH, 3, cached=True, **k),
    "gcn max": lambda **k: nn.GCNConv(WIDTH, 3, aggr="max", **k),
    "appnp": lambda **k: nn.APPNP(3, 0.1, **k),
    "appnp dropout": lambda **k: nn.APPNP(3, 0.1, dropout=0.3, **k),
    "sg": lambda **k: nn.SGConv(WIDTH, 3, K=2, **k),
    "sg cached": lambda **k: nn.SGConv(WIDTH, 3, K=2, cached=True, **k),
    "lg": lambda **k: nn.LGConv(**k),
    **{
        f"cheb {norm}": lambda norm=norm, **k: nn.ChebConv(WIDTH, 3, 3, norm, **k)
        for norm in ("sym", "rw", None)
    },
    **{f"sage {r}": lambda r=r, **k: nn.SAGEConv(WIDTH, 3, r, **k) for r in REDUCTIONS},
    **{f"graph {r}": lambda r=r, **k: nn.GraphConv(WIDTH, 3, r, **k) for r in REDUCTIONS},
    "sage projected": lambda **k: nn.SAGEConv(WIDTH, 3, project=True, normalize=True, **k),
    "gin": lambda **k: nn.GINConv(torch.nn.Linear(WIDTH, 3), 0.3, train_eps=True, **k),
    "gat": lambda **k: nn.GATConv(WIDTH, 3, 2, negative_slope=0.3, **k),
    "gat mean": lambda **k: nn.GATConv((WIDTH,) * 2, 3, 2, False, add_self_loops=False, **k),
    "gatv2": lambda **k: nn.GATv2Conv(WIDTH, 3, 2, residual=True, **k),
    "gatv2 shared": lambda **k: nn.GATv2Conv(WIDTH, 3, share_weights=True, **k),
    "transformer": lambda **k: nn.TransformerConv(WIDTH, 3, 2, beta=True, **k),
}
WEIGHTED = ("gcn", "appnp", "sg", "lg", "cheb", "graph")
BIPARTITE = ("sage", "graph", "gin", "gat", "gatv2", "transformer")


def of(*families):
    return [name for name in LAYERS if name.split()[0] in families]


def pair(name, **options):
    torch.manual_seed(0)
    return twins(LAYERS[name](**options))


@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
@pytest.mark.parametrize("name", LAYERS)
def test_results_and_gradients_are_those_of_pyg(name, flow):
    ours, theirs = pair(name, flow=flow)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    x, index = features(), edges()
    for given in (index, index, EdgeIndex(index, sparse_size=(NODES, NODES)), index.unique(dim=1)):
        agree(ours, theirs, x, given)
    assert_close(outcome(ours, x, index.int()), outcome(theirs, x, index))
    if name in of(*WEIGHTED):
        weight = weights(index)
        for given in (weight, weight, 2 * weight, weight.clone().requires_grad_()):
            agree(*((ours, theirs) if "cached" not in name else pair(name)), x, index, given)
    if name not in of("gat", "gatv2", "transformer"):
        agree(*pair(name, flow=flow), features(2, NODES), index)
    agree(*pair(name, flow=flow), x, index[:, :0])


@pytest.mark.parametrize("name", of(*BIPARTITE))
def test_two_kinds_of_nodes(name):
    ours, theirs = pair(name)
    x, y, index = features(), features(TARGETS), edges(NODES, TARGETS)
    agree(ours, theirs, (x, y), index)
    agree(ours, theirs, (y, x), index.flip(0))
    agree(*pair(name, flow="target_to_source"), (x, features()), edges())
    if name == "transformer":
        agree(*pair(name, flow="target_to_source"), (x, y), index.flip(0))
    elif name not in of("gatv2"):
        agree(ours, theirs, (x, None), index, size=(NODES, TARGETS))
        agree(ours, theirs, x=(x, None), edge_index=index)
        with pytest.raises(ValueError, match="expected size"):
            ours((x, y), index, size=(NODES, NODES))


@pytest.mark.parametrize("name", ["sage mean", "gatv2"])
def test_a_reversed_pair_is_read_as_pyg_does_when_it_cannot_generate_code(name, monkeypatch):
    ours, theirs = pair(name, flow="target_to_source")
    for method in ("propagate", "edge_updater"):
        monkeypatch.setattr(type(theirs), method, getattr(nn.MessagePassing, method))
    agree(ours, theirs, (features(), features()), edges())


def test_a_batch_of_graphs_with_a_scale_for_each():
    graphs = [Data(features(count).detach(), edges(count, count, 5)) for count in (4, 6, 5)]
    batch, (ours, theirs) = Batch.from_data_list(graphs), pair("cheb rw")
    scales = torch.tensor([1.5, 2, 3], dtype=torch.float64)
    for scale in (scales, scales.flip(0), 2.5, 3, scales.clone().requires_grad_()):
        agree(ours, theirs, batch.x, batch.edge_index, batch=batch.batch, lambda_max=scale)


def test_repeated_edges_each_share_in_a_tie():
    x = torch.ones(3, WIDTH, dtype=torch.float64, requires_grad=True)
    agree(*pair("sage max"), x, torch.tensor([[0, 0, 1], [2, 2, 2]]))


@pytest.mark.parametrize("name", ["gcn", "cheb sym", "gat"])
def test_prepared_edges_are_shared_and_reused_until_they_change_in_any_way(name):
    (ours, theirs), x, index = pair(name), features(), edges()
    weight = None if name == "gat" else weights(index)
    with torch.inference_mode():
        pair(name)[0](x, index, weight)
    changes = [lambda: None, lambda: index[0].copy_(index[0].roll(1)), lambda: index.numpy().sort()]
    if weight is not None:
        changes.append(lambda: weight.data[0].add_(1))
    for change in [*changes, sparsa.clear_caches]:
        change()
        for _ in range(2):
            agree(ours, theirs, x, index, weight)


def test_a_remembered_result_is_computed_once_and_dies_with_its_edges():
    index, calls = edges(), []

    def doubled(index):
        calls.append(None)
        return (2 * index,)

    _memo.remembered(doubled, [index])[0].zero_()
    assert torch.equal(_memo.remembered(doubled, [index])[0], 2 * index) and len(calls) == 1
    storage = weakref.ref(index.untyped_storage())
    assert storage() in _memo._CACHES
    del index
    assert storage() is None


@pytest.mark.parametrize("name", ["sage mean", "gat mean", "transformer"])
@pytest.mark.parametrize("node", [-1, NODES])
def test_an_edge_to_no_node_is_refused(name, node):
    with pytest.raises(IndexError):
        pair(name)[0](features(), torch.tensor([[node], [0]]))


@pytest.mark.parametrize("name", ["gcn", "sage max", "gatv2"])
def test_higher_derivatives_transforms_and_narrow_types(name):
    x, index = features(), edges()
    found = [
        (
            torch.func.hessian(lambda x, layer=layer: layer(x, index).sin().sum())(x),
            torch.func.grad(lambda x, layer=layer: layer(x, index.clone()).sum())(x),
        )
        for layer in pair(name)
    ]
    assert_close(*found)
    with torch.autocast("cpu"):
        ours, theirs = (layer.float()(x.float(), index) for layer in pair(name))
    assert ours.dtype == theirs.dtype
    assert_close(ours.float(), theirs.float(), 0.05)


def test_a_sparse_adjacency_is_left_to_pyg_and_the_report_says_so():
    (ours, theirs), x, index = pair("gin"), features(), edges()
    adjacency = torch.sparse_coo_tensor(index, weights(index), (NODES, NODES)).to_sparse_csr()
    agree(ours, theirs, x, adjacency)
    assert "not a list of edges" in report(ours)[""]
    agree(ours, theirs, x, index)
    assert report(ours) == {"": "accelerated"}


def test_the_report_says_that_pyg_has_multiplied_by_a_sorted_edge_index():
    ours, theirs = (layer.float() for layer in pair("graph sum"))
    index = EdgeIndex(edges(), sparse_size=(NODES, NODES)).sort_by("col")[0]
    agree(ours, theirs, features().float(), index)
    assert "a sorted `EdgeIndex`" in report(ours)[""]


@pytest.mark.parametrize("name", ["gat", "gatv2", "transformer"])
def test_attention_weights_are_returned(name):
    agree(*pair(name), features(), edges(), return_attention_weights=True)


@pytest.mark.parametrize("step", ["propagate", "message", "aggregate", "edge_update"])
def test_hooks_see_ordinary_tensors_and_take_effect(step, kernels):  # noqa: F811
    (ours, theirs), seen = pair("gatv2"), set()

    def doubled(layer, inputs, output):
        seen.update(type(x) for x in [output, *inputs[-1].values()] if torch.is_tensor(x))
        return 2 * output

    for layer in (ours, theirs):
        getattr(layer, f"register_{step}_forward_hook")(doubled)
    agree(ours, theirs, features(), edges())
    assert seen == {torch.Tensor} and {"gather", "scatter"} <= set(kernels)


def test_decomposed_layers(kernels):  # noqa: F811
    agree(*pair("gcn", decomposed_layers=2), features(), edges())
    assert kernels == ["propagate"] * 2


def test_a_small_graph_is_left_to_pygs_operations(kernels, monkeypatch):  # noqa: F811
    monkeypatch.setattr(_calls, "FEW_FOR_KERNELS", 1000)
    monkeypatch.setattr(_calls, "FEW_FOR_FUSION", 2000)
    ours, theirs = twins(nn.GINEConv(torch.nn.Identity()))
    for count, expected, status in [(30, [], "save time"), (200, ["propagate"], "accelerated")]:
        index = edges(count=count)
        agree(ours, theirs, features(), index, features(index.shape[1]))
        assert kernels == expected and report(ours)[""].endswith(status)


def test_a_small_graph_is_fused_if_each_edge_gets_a_matrix(kernels, monkeypatch):  # noqa: F811
    monkeypatch.setattr(_calls, "FEW_FOR_KERNELS", 1000)
    monkeypatch.setattr(_calls, "FEW_FOR_FUSION", 1000)
    layer, index = nn.NNConv(WIDTH, WIDTH, torch.nn.Linear(3, WIDTH**2)), edges()
    agree(*twins(layer), features(), index, features(index.shape[1], width=3))
    assert kernels == ["propagate"]


@pytest.mark.parametrize("name", LAYERS)
def test_sparse_features(name, caplog):
    caplog.set_level(logging.DEBUG, "sparsa")
    x, index = features().detach().relu().requires_grad_(), edges()
    y, x_grad, *grads = outcome(pair(name)[1], x, index)
    for sparse in (
        x.detach().to_sparse(),
        x.detach().to_sparse_csr(),
        sparsa.to_sparse(x.detach()),
    ):
        found = outcome(pair(name)[0], sparse.requires_grad_(), index)
        assert type(found[0]) is torch.Tensor and not caplog.text
        assert_close([found[0], found[2:]], [y, grads])
        values = found[1].to_dense()
        assert_close(values if values.ndim == 1 else values[x != 0], x_grad[x != 0])


def test_sparse_features_go_through_a_batch_and_stay_sparse(monkeypatch):
    graphs = [Data(features(n).detach().relu().to_sparse(), edges(n, n, 5)) for n in (4, 6)]
    batch = Batch.from_data_list(graphs).to("cpu")
    for name in ("sage mean", "gin", "graph sum", "cheb sym", "sg", "gat"):
        ours, theirs = pair(name)
        expected = theirs(batch.x.to_dense(), batch.edge_index)
        with monkeypatch.context() as patch:
            patch.delattr(sparsa.SparseTensor, "to_dense")
            assert_close([ours(batch.x, batch.edge_index) for _ in range(2)], [expected] * 2)


@pytest.mark.parametrize("name", ["sage max", "graph min"])
def test_an_extreme_of_zero_has_the_gradient_of_finite_differences(name):
    x = torch.tensor([[0.0] * WIDTH, [1.0] * WIDTH], dtype=torch.float64, requires_grad=True)
    ours = pair(name)[0]
    assert torch.autograd.gradcheck(lambda x: ours(x, torch.tensor([[0], [1]])), x)


@pytest.mark.parametrize("is_reentrant", [False, True])
@pytest.mark.parametrize("name", ["gcn max", "gatv2"])
def test_a_layer_runs_inside_a_checkpoint(name, is_reentrant):
    (ours, theirs), x, index = pair(name), features(), edges()
    y = torch.utils.checkpoint.checkpoint(ours, x, index, use_reentrant=is_reentrant)
    y.sin().sum().backward()
    assert_close([y, x.grad], outcome(theirs, x, index)[:2])
    agree(ours, theirs, x, index)


def test_the_report_says_what_was_left_and_why(caplog):
    class Mine(nn.GCNConv):
        pass

    class Pickled(nn.LGConv):
        def __reduce__(self):
            return nn.LGConv, ()

    layers = [nn.GCNConv(2, 2), Mine(2, 2), nn.LGConv(), Pickled(), torch.nn.ReLU()]
    layers[2].propagate = lambda edge_index, x, edge_weight: -x
    model = torch.nn.ModuleList(layers)
    assert "not been called" in report(model)["0"]
    with caplog.at_level(logging.INFO, "sparsa"):
        assert accelerate(accelerate(model)) is model
    words = ["accelerated", "accelerated", "`propagate`", "pickled"]
    assert all(word in text for word, text in zip(words, report(model).values(), strict=True))
    assert "layer '2': its `propagate`" in caplog.text
    assert "accelerated GCNConv(2, 2)" in repr(model)
    with pytest.raises(TypeError, match="accelerate: model is a list"):
        accelerate(layers)
    with pytest.warns(UserWarning, match="nothing has changed"):
        accelerate(torch.nn.Linear(2, 2))


class Pooled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.SAGEConv(-1, 3, ["mean", "max"])

    def forward(self, x, index, batch):
        x = self.layer(x, index)
        return nn.global_add_pool(x, batch) + SCALE * global_max_pool(x, batch, size=3)


SCALE = 1


def test_a_model_pools_with_our_kernel_and_reads_its_globals_as_they_change(kernels, monkeypatch):  # noqa: F811
    ours, given = accelerate(Pooled().double()), (features(), edges(), torch.arange(NODES) % 3)
    ours(*given)
    assert "lazy parameters" in report(ours)["layer"]
    kernels.clear()
    ours(*given)
    assert kernels == ["propagate", "propagate", "scatter", "scatter"]
    theirs = Pooled().double()
    theirs.load_state_dict(ours.state_dict())
    monkeypatch.setitem(globals(), "SCALE", 2)
    agree(pickle.loads(pickle.dumps(ours)), theirs, *given)


def test_a_layer_whose_forward_differs_in_this_pyg_keeps_it(monkeypatch):
    class Changed(nn.RGCNConv):
        pass

    forward = nn.RGCNConv.forward
    monkeypatch.setattr(nn.RGCNConv, "forward", lambda *args: 2 * forward(*args))
    monkeypatch.setattr(_relations, "_agrees", _relations._agrees.__wrapped__)
    index = edges()
    agree(*twins(Changed(WIDTH, 3, 2)), features(), index, index[0] % 2)


def test_methods_that_change_after_the_first_call_take_effect():
    class Edited(nn.MessagePassing):
        def forward(self, x, index, batch):
            return nn.global_add_pool(self.propagate(index, x=x), batch)

        def message(self, x_j):
            return x_j

    class Typed(nn.RGCNConv):
        pass

    (ours, theirs), x, index = twins(Edited()), features(), edges()
    # This is how a notebook reloads a module.
    for method, new in [
        (Edited.message, Edited.message),
        (Edited.message, lambda self, x_j: -x_j),
        (Edited.forward, lambda self, x, index, batch: self.propagate(index, x=x)),
    ]:
        method.__code__ = new.__code__
        agree(ours, theirs, x, index, torch.arange(NODES) % 3)
    for layer in (ours, theirs):
        layer.aggr_module.forward = nn.MeanAggregation().forward
    agree(ours, theirs, x, index, None)
    layers = twins(Typed(WIDTH, 3, 2))
    Typed.forward = lambda self, x, edge_index, edge_type: 3 * x
    agree(*layers, x, index, index[0] % 2)


def test_a_subclass_of_an_accelerated_class_keeps_its_methods_also_in_a_copy():
    ours, theirs = pair("gcn")
    for layer in (ours, theirs):
        members = {"message": lambda self, x_j, edge_weight: -x_j}
        layer.__class__ = type("Negated", (type(layer),), members)
    for layer in (ours, copy.deepcopy(ours)):
        agree(layer, theirs, features(), edges())


def test_a_parametrisation_can_be_removed_from_an_accelerated_layer(kernels):  # noqa: F811
    ours, theirs = pair("gatv2")[1], pair("gatv2")[1]
    for layer in (ours, theirs):
        parametrize.register_parametrization(layer, "att", torch.nn.Tanh())
    agree(accelerate(ours), theirs, features(), edges())
    for layer in (ours, theirs):
        parametrize.remove_parametrizations(layer, "att")
    agree(pickle.loads(pickle.dumps(ours)), theirs, features(), edges())
    assert kernels.count("propagate") == 2


def test_an_explanation_is_that_of_pyg_and_the_model_is_fast_again_after_it(kernels):  # noqa: F811
    theirs, x, index = nn.GCN(WIDTH, 5, 2, 1).double(), features(), edges()
    ours, masks = accelerate(copy.deepcopy(theirs)), []
    assert report(type(ours.convs[0])(2, 2)) == {"": "accelerated"}
    for model in (ours, theirs):
        torch.manual_seed(0)
        kind = {"mode": "regression", "task_level": "node", "return_type": "raw"}
        explainer = Explainer(model, GNNExplainer(2), "model", kind, edge_mask_type="object")
        masks.append(explainer(x.detach(), index, index=0).edge_mask)
    assert_close(*masks)
    kernels.clear()
    agree(pickle.loads(pickle.dumps(ours)), theirs, x, index)
    assert kernels == ["propagate"] * 2


def test_a_model_for_many_kinds_of_edges():
    kinds = [("a", "to", "b"), ("b", "to", "a")]
    theirs = nn.to_hetero(nn.GraphSAGE(WIDTH, 5, 2), (["a", "b"], kinds)).double()
    ours, index = accelerate(copy.deepcopy(theirs)), edges(NODES, TARGETS)
    assert list(report(ours).values()) == ["accelerated"] * 4
    given = {"a": features(), "b": features(TARGETS)}, {kinds[0]: index, kinds[1]: index.flip(0)}
    agree(ours, theirs, *given)


def test_a_model_whose_kinds_of_edges_share_bases(kernels):  # noqa: F811
    class Model(torch.nn.Module):
        def forward(self, x, edge_index):
            return self.layer(x, edge_index)

    model, kinds = Model(), [("a", "to", "b"), ("b", "to", "a")]
    model.layer = nn.SAGEConv(WIDTH, 5)
    layers, index = twins(nn.to_hetero_with_bases(model, (["a", "b"], kinds), 2)), edges()
    agree(*layers, {"a": features(), "b": features()}, dict.fromkeys(kinds, index))
    assert kernels


@pytest.mark.parametrize("name", ["gcn cached", "gatv2 shared", "cheb sym"])
def test_copies_and_pickles_stay_accelerated(name):
    (ours, theirs), x, index, file = pair(name), features(), edges(), io.BytesIO()
    agree(ours, theirs, x, index)
    torch.save(ours, file)
    file.seek(0)
    for again in (copy.copy(ours), copy.deepcopy(ours), torch.load(file, weights_only=False)):
        assert type(again) is type(ours)
        agree(again, theirs, x, index)


def test_a_stored_layer_opens(kernels):  # noqa: F811
    layer = pickle.loads((STORED / "pyg-1.pickle").read_bytes())
    assert report(layer) == {"": "accelerated"}
    assert layer(torch.tensor([[1.0], [10]]), torch.tensor([[0], [1]])).tolist() == [[3], [32]]
    assert kernels == ["propagate"]


class Many(torch.nn.Module):
    def __init__(self):
        super().__init__()
        names = [
            "gcn",
            "appnp",
            "cheb sym",
            "graph max",
            "sage mean",
            "gat",
            "gatv2",
            "transformer",
        ]
        self.layers = torch.nn.ModuleList(LAYERS[name]() for name in names)

    def forward(self, x, index, weight):
        weighted = [layer(x, index, weight) for layer in self.layers[:4]]
        return torch.cat([*weighted, *[layer(x, index) for layer in self.layers[4:]]], 1)


# An older Dynamo must be told to capture a size that depends on data.
@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)
def test_one_compiled_graph_serves_all_edges():
    theirs, graphs, compiled = Many().double(), [], []

    def counting(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    ours = accelerate(copy.deepcopy(theirs))
    ours = torch.compile(ours, backend=counting, fullgraph=True, dynamic=True)
    for count in (NODES, 12):
        index = edges(count, count, 3 * count)
        given = features(count), index, weights(index).requires_grad_()
        assert_close(outcome(ours, *given), outcome(theirs, *given))
        compiled.append(len(graphs))
    assert compiled[0] == compiled[1]


def test_an_export_takes_edges_as_an_input():
    (ours, theirs), x = pair("sage mean"), features()
    exported, index = torch.export.export(ours, (x, edges())).module(), edges()
    assert_close(exported(x, index), theirs(x, index))
