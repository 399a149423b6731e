"""Every layer, aggregation and pooling of PyG, accelerated, against itself."""

import inspect

import pytest
import torch
from torch.nn import Linear, ReLU, Sequential
from torch_geometric import nn
from torch_geometric.llm.models import protein_mpnn
from torch_geometric.nn.models import lpformer, schnet, visnet

from sparsa.pyg import report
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
    weights,
)

W, KINDS = WIDTH, [("a", "to", "b"), ("b", "to", "a"), ("a", "to", "a")]
METADATA = ["a", "b"], KINDS
DEGREES = torch.tensor([1, 2, 3, 2, 1])
SCALED = ["mean", "min", "max", "std"], ["identity", "amplification"], DEGREES


def mlp(*widths):
    return Sequential(Linear(*widths[:2]), ReLU(), Linear(*widths[1:]))


# For each class, its arguments: a tuple, which may end in a dictionary of keywords.
LAYERS = {
    "AGNNConv": [()],
    "APPNP": [(2, 0.1)],
    "ARMAConv": [(W, W, 2, 2)],
    "AntiSymmetricConv": [(W,)],
    "CGConv": [(W, 3, {"batch_norm": True}), (W, {"aggr": "mean"})],
    "ChebConv": [(W, W, 3)],
    "ClusterGCNConv": [(W, W, 0.5)],
    "DNAConv": [(W, 2)],
    "DirGNNConv": [lambda: (nn.GCNConv(W, W),)],
    "DynamicEdgeConv": [lambda: (mlp(2 * W, W, W), 3)],
    "EGConv": [(W, W, ["symnorm", "mean", "max", "std"], 2, 2)],
    "EdgeConv": [lambda: (mlp(2 * W, W, W),), lambda: (nn.MLP([2 * W, W, W]), "mean")],
    "FAConv": [(W, {"normalize": False})],
    "FastRGCNConv": [(W, W, 3), (W, W, 3, {"num_blocks": 2})],
    "FeaStConv": [(W, W, 2)],
    "FiLMConv": [(W, W), (W, W, 3)],
    "GATConv": [(W, 5, 2, {"dropout": 0.3}), (W, 5, 2, {"edge_dim": 3})],
    "GATv2Conv": [(W, 5, 2), (W, 5, 2, {"edge_dim": 3, "dropout": 0.3})],
    "GCN2Conv": [(W, 0.1)],
    "GCNConv": [(W, W)],
    "GENConv": [(W, W, {"edge_dim": 3, "learn_t": True}), (W, W, "powermean")],
    "GINConv": [lambda: (mlp(W, W, W),)],
    "GINEConv": [lambda: (mlp(W, W, W), {"edge_dim": 3})],
    "GMMConv": [(W, W, 3, 2), (W, W, 3, 2, True)],
    "GPSConv": [lambda: (W, nn.GINConv(Linear(W, W)))],
    "GatedGraphConv": [(W, 2)],
    "GeneralConv": [
        (W, 5, 3, {"heads": 2, "attention": True, "directed_msg": False}),
        (W, 5, {"heads": 2, "attention": True, "attention_type": "dot_product"}),
    ],
    "GraphConv": [(W, W)],
    "GravNetConv": [(W, W, 2, W, 3)],
    "HANConv": [(W, W, METADATA, 2)],
    "HEATConv": [(W, 5, 3, 3, 2, 3, 2, 2)],
    "HGTConv": [(W, W, METADATA, 2)],
    "HeteroConv": [lambda: ({kind: nn.SAGEConv(W, W) for kind in KINDS},)],
    "HypergraphConv": [(W, W), (W, 5, True, {"heads": 2})],
    "LEConv": [(W, W)],
    "LGConv": [()],
    "MFConv": [(W, W)],
    "MeshCNNConv": [(W, W)],
    "MixHopConv": [(W, W)],
    "NNConv": [lambda: (W, 2, mlp(3, 4, 2 * W)), lambda: (W, 2, Linear(3, 2 * W), "max")],
    "PDNConv": [(W, W, 3, 4)],
    "PNAConv": [(W, W, *SCALED, 3), (W, W, *SCALED, {"towers": 2, "pre_layers": 2})],
    "PPFConv": [lambda: (mlp(W + 4, W, W),)],
    "PointGNNConv": [lambda: (mlp(W, W, 3), mlp(W + 3, W, W), mlp(W, W, W))],
    "PointNetConv": [lambda: (mlp(W + 3, W, W),)],
    "PointTransformerConv": [(W, W)],
    "RGATConv": [(W, 5, 3, {"heads": 2, "edge_dim": 3}), (W, 5, 3, 2, {"mod": "additive"})],
    "RGCNConv": [(W, W, 3), (W, W, 20, 2, {"aggr": "max"}), (W, W, 3, {"num_blocks": 2})],
    "ResGatedGraphConv": [(W, W), (W, W, {"edge_dim": 3})],
    "SAGEConv": [(W, W), (W, W, ["mean", "max", "var"]), (W, W, "median")],
    "SGConv": [(W, W, 2)],
    "SSGConv": [(W, W, 0.1, 2)],
    "SignedConv": [(W, W, True), (5, W, False)],
    "SimpleConv": [("max", "self_loop")],
    "SplineConv": [(W, W, 3, 2)],
    "SuperGATConv": [(W, 5, 2), (W, 5, 2, {"attention_type": "SD"})],
    "TAGConv": [(W, W, 2)],
    "TransformerConv": [(W, 5, 2, {"dropout": 0.3}), (W, 5, 2, {"edge_dim": 3})],
    "WLConvContinuous": [()],
}
# These need a package with compiled code of its own, or pass no messages.
UNTESTED = "CuGraphGATConv CuGraphRGCNConv CuGraphSAGEConv FusedGATConv PANConv WLConv XConv"


def built(kind, arguments):
    arguments = arguments() if callable(arguments) else arguments
    is_keywords = len(arguments) > 1 and isinstance(arguments[-1], dict)
    return kind(*arguments[:-1], **arguments[-1]) if is_keywords else kind(*arguments)


def has_edge_features(layer):
    if isinstance(layer, nn.CGConv):
        return layer.dim > 0
    if isinstance(layer, nn.GeneralConv):
        return layer.in_edge_channels is not None
    if isinstance(layer, nn.GENConv):
        return hasattr(layer, "lin_edge")
    return getattr(layer, "edge_dim", 3) is not None


def inputs(layer):
    """An argument for each parameter of `forward` that has a known name."""
    index = edges()
    if isinstance(layer, nn.MeshCNNConv):
        index = torch.stack([torch.randint(NODES, (4 * NODES,)), torch.arange(4 * NODES) // 4])
    count, across = index.shape[1], edges(NODES, TARGETS)
    known = {
        "x": features(NODES, 3) if isinstance(layer, nn.DNAConv) else features(),
        "x_0": features(),
        "pos": features(width=3),
        "normal": features(width=3),
        "edge_index": index,
        "hyperedge_index": across,
        "hyperedge_attr": features(TARGETS - 1),
        "pos_edge_index": index,
        "neg_edge_index": edges(),
        "edge_weight": weights(index).requires_grad_(),
        "edge_attr": features(count, width=3) if has_edge_features(layer) else None,
        "edge_type": torch.randint(3, (count,)),
        "node_type": torch.randint(3, (NODES,)),
        "x_dict": {"a": features(), "b": features(TARGETS)},
        "edge_index_dict": dict(zip(KINDS, [across, across.flip(0), index], strict=True)),
    }
    if isinstance(layer, nn.HeteroConv):
        return {name: known[name] for name in ("x_dict", "edge_index_dict")}
    return {
        name: known[name] for name in inspect.signature(layer.forward).parameters if name in known
    }


def nearest(x, y, *others):
    """Stands in for the search for neighbours, which needs a package with compiled code."""
    found = torch.cdist(y, x).topk(3, largest=False).indices
    return torch.stack([torch.arange(len(y)).repeat_interleave(3), found.flatten()])


def spline_basis(pseudo, *others):
    """Stands in for another function of that package, as does `spline_weighting`."""
    return pseudo.cos(), (pseudo > 0).long()


def spline_weighting(x, weight, basis, index):
    return torch.einsum("ea,ek,ekab->eb", x, basis, weight[index])


@pytest.fixture(autouse=True)
def float64():
    """Some layers make tensors of the default dtype."""
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def test_no_layer_of_pyg_is_forgotten():
    assert {*LAYERS, *UNTESTED.split(), "MessagePassing"} >= set(nn.conv.__all__)


@pytest.mark.parametrize("name", LAYERS)
def test_layer(name, kernels, monkeypatch, caplog):  # noqa: F811
    caplog.set_level("DEBUG", "sparsa")
    if name in ("DynamicEdgeConv", "GravNetConv"):
        for owner in (inspect.getmodule(getattr(nn, name)), torch.ops.pyg):
            monkeypatch.setattr(owner, "knn", nearest, raising=False)
        monkeypatch.setattr("torch_geometric.typing.WITH_KNN", True, raising=False)
    for function in (spline_basis, spline_weighting):
        monkeypatch.setattr(inspect.getmodule(nn.SplineConv), function.__name__, function)
    for arguments in LAYERS[name]:
        ours, theirs = twins(built(getattr(nn, name), arguments))
        kernels.clear()
        agree(ours, theirs, **inputs(theirs))
        assert kernels and not caplog.text
        assert set(report(ours).values()) == {"accelerated"}
        assert list(ours.state_dict()) == list(theirs.state_dict())


def test_the_features_of_typed_layers_may_be_overwritten_before_the_backward_pass():
    x, index = features(), edges()
    for layer, *others in [
        (nn.HeteroLinear(W, W, 3), torch.arange(NODES) % 3),
        (nn.RGCNConv(W, W, 3, aggr="max", root_weight=False), index, index[0] % 3),
    ]:
        found = []
        for model in twins(layer):
            h = x + 0
            h += model(h, *others)
            found.append(torch.autograd.grad(h.sin().sum(), x))
        torch.testing.assert_close(*found)


# The operations of a layer's forward pass. `gather` and `edge_sum` make a row for each edge.
FUSED = {
    ("AGNNConv", 0): "edge_dot scatter_softmax propagate",
    ("ARMAConv", 0): "propagate propagate",
    ("CGConv", 0): "edge_sum edge_sum propagate",
    ("EdgeConv", 0): "edge_sum scatter",
    ("FastRGCNConv", 0): "gather gather_mm scatter gather scatter",
    ("GATConv", 1): "edge_sum scatter_softmax propagate",
    ("GATv2Conv", 1): "edge_sum edge_dot scatter_softmax propagate",
    ("GCNConv", 0): "propagate",
    ("GINEConv", 0): "propagate",
    ("GMMConv", 0): "propagate",
    ("HANConv", 0): "edge_sum scatter_softmax propagate " * 3,
    ("HGTConv", 0): "gather_mm gather_mm edge_dot scatter_softmax propagate",
    ("NNConv", 0): "propagate",
    ("PNAConv", 0): "edge_sum scatter scatter scatter scatter propagate",
    ("RGCNConv", 0): "propagate",
    ("RGCNConv", 1): "propagate gather_mm scatter",
    ("TransformerConv", 0): "edge_dot scatter_softmax propagate",
}


@pytest.mark.parametrize("case", FUSED, ids=str)
def test_what_is_fused(case, kernels):  # noqa: F811
    ours, theirs = twins(built(getattr(nn, case[0]), LAYERS[case[0]][case[1]]))
    kernels.clear()
    ours(**inputs(theirs))
    assert kernels == FUSED[case].split()


@pytest.mark.parametrize(
    "make",
    [
        *[getattr(nn, f"{name}Aggregation") for name in ("Sum", "Mean", "Max", "Min", "Std")],
        nn.VariancePreservingAggregation,
        lambda: nn.SoftmaxAggregation(learn=True, channels=W),
        lambda: nn.SoftmaxAggregation(semi_grad=True),
        lambda: nn.MultiAggregation(["sum", "std", "softmax"]),
        lambda: nn.AttentionalAggregation(Linear(W, 1), Linear(W, W)),
        lambda: nn.DeepSetsAggregation(Linear(W, W), Linear(W, W)),
        lambda: nn.Set2Set(W, 2),
        lambda: nn.GraphNorm(W),
    ],
)
def test_aggregation(make, kernels):  # noqa: F811
    ours, theirs = twins(make())
    agree(ours, theirs, features(), torch.tensor([0, 0, 0, 1, 3, 3, 3, 3, 3]))
    assert kernels


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.TopKPooling(W, min_score=0.1),
        lambda: nn.SAGPooling(W),
        lambda: nn.ASAPooling(W),
        lambda: nn.EdgePooling(W),
    ],
)
def test_pooling_layer(make, kernels):  # noqa: F811
    (ours, theirs), x, index = twins(make()), features(), edges().unique(dim=1)
    for model in (ours, theirs):
        model.register_forward_hook(lambda module, args, output: output[:2])
    agree(ours, theirs, x, index, batch=torch.zeros(NODES, dtype=torch.int64))
    assert kernels


def test_models_with_layers_of_their_own(kernels):  # noqa: F811
    index, batch = edges(), torch.tensor([0, 0, 0, 0, 1, 1, 1, 1, 1])
    x, lengths, count = features(), weights(index), index.shape[1]
    wide, narrow = features(count), features(count, width=3)
    geometry = features(NODES, 3), index, lengths, wide, narrow
    for model, *arguments in [
        (nn.AttentiveFP(W, W, 2, 3, 2, 2), x, index, narrow, batch),
        (nn.LINKX(NODES, W, W, W, 1), x, index, lengths),
        (schnet.InteractionBlock(W, 3, W, 5.0), x, index, lengths, narrow),
        (visnet.NeighborEmbedding(W, 3, 5.0), batch, x, index, lengths, narrow),
        (visnet.ViS_MP(2, W, 5.0, None, False), x, *geometry),
        (visnet.ViS_MP_Vertex(2, W, 5.0, None, False), x, *geometry),
        (lpformer.LPAttLayer(W // 2, W, W, 1, 0.1), index, x, features(), wide),
        (protein_mpnn.Encoder(3 * W, W), x, index, wide),
        (protein_mpnn.Decoder(4 * W, W), x, index, wide, features(), narrow[:, :1]),
    ]:
        ours, theirs = twins(model)
        kernels.clear()
        agree(ours, theirs, *arguments)
        assert kernels and set(report(ours).values()) == {"accelerated"}
    labels = [model(batch, index) for model in twins(nn.LabelPropagation(2, 0.5))]
    torch.testing.assert_close(*labels)
