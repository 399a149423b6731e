"""Trains the two-layer graph convolutional network of Kipf and Welling."""

import argparse

import torch
import torch.nn.functional as F
from graphs import Graph, load_graph

import sparsa


class GCN(torch.nn.Module):
    def __init__(self, features: int, classes: int, hidden: int = 16) -> None:
        super().__init__()
        self.first = torch.nn.init.xavier_uniform_(
            torch.nn.Parameter(torch.empty(features, hidden))
        )
        self.second = torch.nn.init.xavier_uniform_(
            torch.nn.Parameter(torch.empty(hidden, classes))
        )

    def forward(self, adjacency: sparsa.SparseTensor, x: sparsa.SparseTensor) -> torch.Tensor:
        hidden = (adjacency @ (F.dropout(x, 0.5, self.training) @ self.first)).relu()
        return adjacency @ (F.dropout(hidden, 0.5, self.training) @ self.second)

    def optimiser(self) -> torch.optim.Optimizer:
        groups = [{"params": [self.first], "weight_decay": 5e-4}, {"params": [self.second]}]
        return torch.optim.Adam(groups, lr=0.01)


def train(graph: Graph, epochs: int = 200) -> float:
    """Returns the test accuracy."""
    model = GCN(graph.features.shape[1], graph.classes)
    optimiser = model.optimiser()
    for epoch in range(1, epochs + 1):
        optimiser.zero_grad()
        scores = model(graph.adjacency, graph.features)
        loss = F.cross_entropy(scores[graph.train], graph.labels[graph.train])
        loss.backward()
        optimiser.step()
        if epoch % 20 == 0:
            print(f"epoch {epoch:3}  loss {loss.item():.4f}")
    return graph.accuracy(model.eval()(graph.adjacency, graph.features), graph.test)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="a graph's files; by default one is generated")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.manual_seed(options.seed)
    print(f"test accuracy: {train(load_graph(options.folder)):.3f}")
