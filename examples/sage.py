"""Trains the GraphSAGE of Hamilton, Ying and Leskovec, with new patterns at each step."""

import argparse
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from graphs import Graph, load_graph

import sparsa

NODES = 100_000  # of the generated graph
FANOUTS = (10, 25)  # the neighbours that each layer reads, at most


class Layer(NamedTuple):
    """What one layer reads to update some of its input nodes."""

    edges: sparsa.SparseTensor  # a row for each of those, with its sampled neighbours
    own: torch.Tensor  # where they are among the input nodes


def sample(graph: Graph, nodes: torch.Tensor) -> tuple[sparsa.SparseTensor, list[Layer]]:
    """Draws neighbours from the last layer back to the first, and gives that one's features."""
    layers = []
    for fanout in reversed(FANOUTS):
        drawn, count = sparsa.sample_neighbors(graph.adjacency, nodes, fanout), len(nodes)
        nodes, places = torch.cat([nodes, drawn.col_indices()]).unique(return_inverse=True)
        ones, shape = torch.ones(drawn.nnz), (count, len(nodes))
        edges = sparsa.csr_tensor(drawn.crow_indices(), places[count:], ones, shape)
        layers.insert(0, Layer(edges, places[:count]))
    return graph.features[nodes], layers


class SAGE(torch.nn.Module):
    def __init__(self, features: int, classes: int, hidden: int = 64) -> None:
        super().__init__()
        # Each holds the weights for a node itself and for its neighbours, side by side.
        self.weights = torch.nn.ParameterList(
            torch.nn.init.xavier_uniform_(torch.empty(inputs, 2 * outputs))
            for inputs, outputs in [(features, hidden), (hidden, classes)]
        )

    def forward(self, x: Any, layers: list[Layer]) -> torch.Tensor:
        for depth, (weight, layer) in enumerate(zip(self.weights, layers, strict=True)):
            x = F.dropout(x.relu(), 0.5, self.training) if depth else x
            own, others = (x @ weight).chunk(2, 1)
            x = own.index_select(0, layer.own) + layer.edges.matmul(others, "mean")
        return x


def stepper(model: SAGE, graph: Graph) -> Callable[[torch.Tensor], Any]:
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)

    def step(nodes: torch.Tensor) -> torch.Tensor:
        optimiser.zero_grad()
        scores = model(*sample(graph, nodes))
        F.cross_entropy(scores, graph.labels[nodes]).backward()
        optimiser.step()
        return scores

    return step


def train(graph: Graph, compiled: bool = False, steps: int = 200, batch: int = 512) -> float:
    """Trains on every node outside the validation and test sets, and returns the test accuracy."""
    model = SAGE(graph.features.shape[1], graph.classes)
    if compiled:
        model.compile(dynamic=True, fullgraph=True)
    nodes = torch.arange(len(graph.labels))
    nodes = nodes[~torch.isin(nodes, torch.cat([graph.val, graph.test]))]
    step, times = stepper(model, graph), []
    for _ in range(steps):
        start = time.perf_counter()
        step(nodes[torch.randperm(len(nodes))[:batch]])
        times.append(time.perf_counter() - start)
    print(f"median step: {1000 * sorted(times)[steps // 2]:.2f} ms")
    with torch.no_grad():
        scores = model.eval().forward(*sample(graph, graph.test))
    return (scores.argmax(1) == graph.labels[graph.test]).float().mean().item()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="a graph's files; by default one is generated")
    parser.add_argument("--compile", action="store_true", help="use torch.compile")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.manual_seed(options.seed)
    print(f"test accuracy: {train(load_graph(options.folder, NODES), options.compile):.3f}")
