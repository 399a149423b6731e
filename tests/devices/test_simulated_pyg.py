"""`accelerate` on a simulated device: PyG's answers, fused, and with no more traffic than PyG."""

import pytest
import torch
from torch.utils._pytree import tree_map
from torch_geometric import nn

from sparsa.pyg import report
from support.operands import assert_close
from support.pyg import edges, features, kernels, no_graph_is_small, outcome, twins  # noqa: F401
from support.simulated import DEVICE, traffic
from training.test_pyg_layers import LAYERS, built, float64, inputs  # noqa: F401
from training.test_pyg_messages import MESSAGES, Layer, Overriding, given


def moved(x):
    return x.detach().to(DEVICE).requires_grad_(x.requires_grad) if torch.is_tensor(x) else x


def check_on_device(layer, *args, **kwargs):
    (ours, theirs), waits = twins(layer), []
    expected = outcome(theirs, *args, **kwargs)
    args, kwargs = tree_map(moved, (args, kwargs))
    for model in theirs.to(DEVICE), ours.to(DEVICE):
        with traffic() as seen:
            found = outcome(model, *args, **kwargs)
        waits.append(len(seen.waits + seen.uploads + seen.downloads))
    assert_close([x.cpu() for x in found], expected)
    assert waits[1] <= waits[0] and set(report(ours).values()) == {"accelerated"}


@pytest.mark.parametrize("name", ["GCN", "SAGE", "GAT", "GINE", "PNA", "RGCN", "NN", "HGT"])
def test_a_layer_is_fused(name, kernels):  # noqa: F811
    layer = built(getattr(nn, f"{name}Conv"), LAYERS[f"{name}Conv"][0])
    check_on_device(layer, **inputs(layer))
    assert "propagate" in kernels


@pytest.mark.parametrize("name", ["network", "constants", "dots"])
def test_a_node_without_edges_may_hold_anything(name):
    x, index, e = given()
    x[0].data[-1], x[1].data[-1] = torch.nan, torch.inf
    check_on_device(Layer(MESSAGES[name]), x, index, e)


def test_a_negative_index_counts_from_the_end():
    check_on_device(Overriding(), features(), edges())
