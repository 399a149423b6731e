"""Times whole training steps of PyTorch Geometric models, with and without `accelerate`."""

import argparse
import copy
import itertools
import statistics
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import machine
import report
import torch
import torch.nn.functional as F
from timing import OURS, Run, contest
from torch.nn import Linear, ReLU, Sequential

# PyTorch Geometric 2.8 calls this as it is imported, and PyTorch 2.16 has removed it.
vars(torch.jit).setdefault("script", lambda function: function)

from torch_geometric import nn  # noqa: E402
from torch_geometric.data import Batch, Data  # noqa: E402
from torch_geometric.nn import global_mean_pool  # noqa: E402

import sparsa  # noqa: E402

NODES, EDGES, MOLECULES = 20_000, 300_000, 32
W, HEADS, EDGE_WIDTH, RELATIONS, CLASSES = 64, 4, 16, 8, 8


def mlp(inputs: int) -> torch.nn.Module:
    return Sequential(Linear(inputs, W), ReLU(), Linear(W, W))


class Custom(nn.MessagePassing):
    """A layer that PyG does not have: a network on both ends and the features of each edge."""

    def __init__(self) -> None:
        super().__init__(aggr="mean")
        self.network = mlp(2 * W + EDGE_WIDTH)

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor, edge_attr: torch.Tensor):
        return x + self.propagate(edge_index, x=x, edge_attr=edge_attr)

    def message(self, x_i: torch.Tensor, x_j: torch.Tensor, edge_attr: torch.Tensor):
        return self.network(torch.cat([x_i, x_j, edge_attr], 1))


def pna() -> torch.nn.Module:
    aggregators, scalers = ["mean", "min", "max", "std"], ["identity", "amplification"]
    return nn.PNAConv(W, W, aggregators, scalers, torch.ones(16), EDGE_WIDTH)


# Each kind of layer, and the attribute of the graph that it takes beside `x` and `edge_index`.
LAYERS: dict[str, tuple[Callable[[], torch.nn.Module], str | None]] = {
    "GCN": (lambda: nn.GCNConv(W, W), None),
    "GraphSAGE": (lambda: nn.SAGEConv(W, W), None),
    "GIN": (lambda: nn.GINConv(mlp(W)), None),
    "GAT": (lambda: nn.GATConv(W, W // HEADS, HEADS), None),
    "GATv2": (lambda: nn.GATv2Conv(W, W // HEADS, HEADS), None),
    "EdgeConv": (lambda: nn.EdgeConv(mlp(2 * W)), None),
    "ResGatedGraph": (lambda: nn.ResGatedGraphConv(W, W), None),
    "RGCN": (lambda: nn.RGCNConv(W, W, RELATIONS), "edge_type"),
    "GINE": (lambda: nn.GINEConv(mlp(W), edge_dim=EDGE_WIDTH), "edge_attr"),
    "CGConv": (lambda: nn.CGConv(W, EDGE_WIDTH, "mean"), "edge_attr"),
    "GAT, edges": (lambda: nn.GATConv(W, W // HEADS, HEADS, edge_dim=EDGE_WIDTH), "edge_attr"),
    "Transformer": (
        lambda: nn.TransformerConv(W, W // HEADS, HEADS, edge_dim=EDGE_WIDTH),
        "edge_attr",
    ),
    "PNA": (pna, "edge_attr"),
    "A subclass": (Custom, "edge_attr"),
}


class Network(torch.nn.Module):
    """It classifies the graphs of a batch, or else the nodes."""

    def __init__(self, kind: str, depth: int) -> None:
        super().__init__()
        make, self.extra = LAYERS[kind]
        self.layers = torch.nn.ModuleList(make() for _ in range(depth))
        self.readout = Linear(W, CLASSES)

    def forward(self, graph: Data) -> torch.Tensor:
        x, others = graph.x, [graph[self.extra]] if self.extra else []
        for layer in self.layers:
            x = layer(x, graph.edge_index, *others).relu()
        return self.readout(x if graph.batch is None else global_mean_pool(x, graph.batch))


def with_features(edge_index: torch.Tensor, nodes: int, labels: int) -> Data:
    count = edge_index.shape[1]
    x, edge_attr = torch.randn(nodes, W), torch.randn(count, EDGE_WIDTH)
    y, types = torch.randint(CLASSES, (labels,)), torch.randint(RELATIONS, (count,))
    return Data(x, edge_index, edge_attr, y, edge_type=types)


def molecule() -> Data:
    """A branched chain of about 25 atoms, with a few rings."""
    size = int(torch.randint(12, 40, ()))
    later, closing = torch.arange(1, size), torch.arange(5, size, 9)
    chain = torch.stack([later, (later - torch.randint(1, 4, (size - 1,))).clamp(min=0)])
    bonds = torch.cat([chain, torch.stack([closing, closing - 5])], 1)
    return with_features(torch.cat([bonds, bonds.flip(0)], 1), size, 1)


def training(model: torch.nn.Module, loss_of: Callable[[], torch.Tensor]) -> Run:
    optimiser = torch.optim.Adam(model.parameters())

    def step() -> list[torch.Tensor]:
        optimiser.zero_grad()
        loss = loss_of()
        loss.backward()
        optimiser.step()
        return [loss.detach()]

    return step


def step_times(kind: str, graphs: list[Data], depth: int, rounds: int) -> list[float]:
    """The median seconds of our step and of PyG's. They take turns, on the same graphs."""
    theirs = Network(kind, depth)
    steps, waiting = [], []
    for model in (sparsa.pyg.accelerate(copy.deepcopy(theirs)), theirs):
        steps.append(training(model, lambda m=model: F.cross_entropy(m(waiting[0]), waiting[0].y)))
    times: list[list[float]] = [[], []]
    for done, graph in zip(range(rounds + 1), itertools.cycle(graphs)):
        waiting[:], losses = [graph], []
        # Whichever goes first brings the graph into the processor's caches for the other.
        for side in (0, 1) if done % 2 else (1, 0):
            start = time.perf_counter()
            losses.append(steps[side]())
            times[side].append(time.perf_counter() - start)
        if not done:
            torch.testing.assert_close(*losses, rtol=1e-4, atol=0)
    return [statistics.median(each[1:]) for each in times]


def models_table(kinds: list[str], sizes: list[str]) -> str:
    works = {
        "large": lambda: ([with_features(torch.randint(NODES, (2, EDGES)), NODES, NODES)], 2, 4),
        "molecules": lambda: (
            [Batch.from_data_list([molecule() for _ in range(MOLECULES)]) for _ in range(201)],
            3,
            200,
        ),
    }
    columns = []
    for size in sizes:
        graphs, depth, rounds = works[size]()
        times = []
        for kind in kinds:
            # No model may find the edges that an earlier one has prepared.
            sparsa.clear_caches()
            times.append(step_times(kind, graphs, depth, rounds))
        ratios = [peer / ours for ours, peer in times]
        columns.append([*[f"{1000 * ours:.1f}" for ours, _ in times], ""])
        columns.append(
            [*[f"{r:.2f}×" for r in ratios], f"**{statistics.geometric_mean(ratios):.2f}×**"]
        )
    features = [
        {"edge_attr": "features", "edge_type": "types"}.get(LAYERS[k][1], "") for k in kinds
    ]
    header = [title for size in sizes for title in (f"{size.capitalize()} (ms)", "Against PyG")]
    rows = zip([*kinds, "Geometric mean"], [*features, ""], *columns, strict=True)
    return report.table(["Model", "Edges have", *header], rows)


def link_step(decoder: Callable[..., torch.Tensor], encoder: Any, edges: torch.Tensor) -> Run:
    """A step on all edges and as many random pairs, which are new in each step."""
    torch.manual_seed(0)
    model = torch.nn.ModuleList([torch.nn.Embedding(NODES, W), encoder()])
    labels = torch.cat([torch.ones(EDGES), torch.zeros(EDGES)])

    def loss() -> torch.Tensor:
        z = model[0].weight if model[1] is None else model[1](model[0].weight, edges)
        pairs = torch.cat([edges, torch.randint(NODES, (2, EDGES))], 1)
        return F.binary_cross_entropy_with_logits(decoder(pairs, z, z), labels)

    return training(model, loss)


def gathered_dot(pairs: torch.Tensor, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return (x.index_select(0, pairs[0]) * y.index_select(0, pairs[1])).sum(-1)


def links_table() -> str:
    edges, rows = torch.randint(NODES, (2, EDGES)), []
    encoders = {
        "a table of embeddings": lambda: None,
        "a two-layer GCN, accelerated on both sides": lambda: sparsa.pyg.accelerate(
            nn.GCN(W, W, 2)
        ),
    }
    for name, encoder in encoders.items():
        decoders = {OURS: sparsa.edge_dot, "gathers": gathered_dot}
        times = contest(
            {k: lambda d=d, e=encoder: link_step(d, e, edges) for k, d in decoders.items()}
        )
        ours, peer = (1000 * float(times[k]) for k in decoders)
        rows.append([name, f"{ours:.0f}", f"{peer:.0f}", f"**{peer / ours:.1f}×**"])
    return report.table(["Encoder", "`edge_dot` (ms)", "Gathers (ms)", "Speed"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["large", "molecules", "links"])
    parser.add_argument("--models", nargs="+", choices=LAYERS)
    parser.add_argument("--write", type=Path, help="a page whose tables are replaced")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    sections = {}
    if sizes := [size for size in ("large", "molecules") if options.only in (None, size)]:
        sections["pyg"] = models_table(options.models or list(LAYERS), sizes)
    if options.only in (None, "links"):
        sections["links"] = links_table()
    if options.write:
        sections["steps machine"] = machine.described("torch", "torch-geometric")
        report.write(options.write, sections)
    print(*sections.values(), sep="\n\n")
