"""Trains the network of `gat.py` on a graph whose nodes are spread over the ranks.

torchrun --standalone --nproc-per-node 3 examples/gat_partitioned.py [folder]
"""

import gat
import torch
import torch.distributed as dist
import torch.nn.functional as F
from graphs import Graph
from graphs_partitioned import main, share_of
from torch.nn.parallel import DistributedDataParallel

import sparsa
from sparsa.torch import PartitionedMatrix


class GAT(torch.nn.Module):
    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.first, self.second = gat.Attention(features, 8, 8), gat.Attention(64, 1, classes)

    def forward(self, graph: PartitionedMatrix, x: sparsa.SparseTensor) -> torch.Tensor:
        # Each layer attends from this rank's nodes to their neighbours, which `exchange` fetches.
        edges, fetch = graph.local.pattern, graph.exchange
        return self.second(edges, F.elu(self.first(edges, x, fetch)), fetch)


def train(graph: Graph, seed: int, epochs: int = 300) -> float:
    """Returns the test accuracy over all ranks, at the epoch of least validation loss."""
    share = share_of(graph)
    torch.manual_seed(seed * dist.get_world_size() + dist.get_rank())
    network = GAT(graph.features.shape[1], graph.classes)
    model = DistributedDataParallel(network)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.005, weight_decay=5e-4)
    results = []
    for _ in range(epochs):
        optimiser.zero_grad()
        share.loss(model.train()(share.adjacency, share.features), graph.train).backward()
        optimiser.step()
        with torch.no_grad():
            scores = network.eval()(share.adjacency, share.features)
        loss = share.loss(scores, graph.val)
        dist.all_reduce(loss)
        results.append((loss.item(), share.accuracy(scores, graph.test)))
    return min(results)[1]


if __name__ == "__main__":
    main(train, __doc__)
