"""Trains the graph attention network of Veličković et al., with the heads as a batch."""

import argparse
from collections.abc import Callable

import torch
import torch.nn.functional as F
from graphs import Graph, load_graph

import sparsa

DROPOUT = 0.6


def weights(*shape: int) -> torch.nn.Parameter:
    bound = (6 / sum(shape[-2:])) ** 0.5
    return torch.nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


class Attention(torch.nn.Module):
    def __init__(self, inputs: int, heads: int, width: int) -> None:
        super().__init__()
        self.project = weights(inputs, heads * width)
        self.attend = weights(heads, width, 2)
        self.bias = torch.nn.Parameter(torch.zeros(heads * width))

    def forward(
        self,
        edges: sparsa.Pattern,
        x: torch.Tensor | sparsa.SparseTensor,
        fetch: Callable[[torch.Tensor], torch.Tensor] | None = None,
    ) -> torch.Tensor:
        """If the columns of `edges` are other nodes than its rows, `fetch` gives their values."""
        projected = F.dropout(x, DROPOUT, self.training) @ self.project
        values = projected.unflatten(1, (len(self.attend), -1)).transpose(0, 1)
        own, other = (values @ self.attend).unbind(-1)  # each has a number for every head and node
        if fetch is not None:
            values = fetch(values)
            other = (values @ self.attend)[..., 1]
        dropout = DROPOUT if self.training else 0
        mixed = sparsa.additive_attention(own, other, values, edges, dropout_p=dropout)
        return mixed.transpose(0, 1).flatten(1) + self.bias


def train(graph: Graph, epochs: int = 300) -> float:
    """Returns the test accuracy at the epoch of least validation loss."""
    layers = torch.nn.ModuleList(
        [Attention(graph.features.shape[1], 8, 8), Attention(64, 1, graph.classes)]
    )
    optimiser = torch.optim.Adam(layers.parameters(), lr=0.005, weight_decay=5e-4)

    def evaluate(nodes: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        edges = graph.adjacency.pattern
        scores = layers[1](edges, F.elu(layers[0](edges, graph.features)))
        return scores, F.cross_entropy(scores[nodes], graph.labels[nodes])

    results = []
    for epoch in range(1, epochs + 1):
        layers.train()
        optimiser.zero_grad()
        evaluate(graph.train)[1].backward()
        optimiser.step()
        layers.eval()
        with torch.no_grad():
            scores, loss = evaluate(graph.val)
        results.append((loss.item(), graph.accuracy(scores, graph.test)))
        if epoch % 20 == 0:
            print(f"epoch {epoch:3}  validation loss {loss.item():.4f}")
    return min(results)[1]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="a graph's files; by default one is generated")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.manual_seed(options.seed)
    print(f"test accuracy: {train(load_graph(options.folder)):.3f}")
