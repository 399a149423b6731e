"""Trains the network of `gcn.py` on a graph whose nodes are spread over the ranks.

torchrun --standalone --nproc-per-node 3 examples/gcn_partitioned.py [folder]
"""

import torch
import torch.distributed as dist
from gcn import GCN
from graphs import Graph
from graphs_partitioned import main, share_of
from torch.nn.parallel import DistributedDataParallel


def train(graph: Graph, seed: int, epochs: int = 200) -> float:
    """Returns the test accuracy over all ranks."""
    share = share_of(graph)
    torch.manual_seed(seed * dist.get_world_size() + dist.get_rank())
    network = GCN(graph.features.shape[1], graph.classes)
    model, optimiser = DistributedDataParallel(network), network.optimiser()
    for _ in range(epochs):
        optimiser.zero_grad()
        share.loss(model(share.adjacency, share.features), graph.train).backward()
        optimiser.step()
    with torch.no_grad():
        return share.accuracy(network.eval()(share.adjacency, share.features), graph.test)


if __name__ == "__main__":
    main(train, __doc__)
