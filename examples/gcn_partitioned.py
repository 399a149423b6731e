"""Trains the network of `gcn.py` on a graph whose nodes are spread over the ranks.

torchrun --standalone --nproc-per-node 3 examples/gcn_partitioned.py [folder]
"""

import argparse

import torch
import torch.distributed as dist
import torch.nn.functional as F
from gcn import GCN
from graphs import Graph, load_graph
from torch.nn.parallel import DistributedDataParallel

from sparsa.torch import PartitionedMatrix


def train(graph: Graph, seed: int, epochs: int = 200) -> float:
    """Returns the test accuracy over all ranks."""
    rank, ranks, nodes = dist.get_rank(), dist.get_world_size(), len(graph.labels)
    start, stop = nodes * rank // ranks, nodes * (rank + 1) // ranks
    # Only these rows are used. With a graph too large for one machine, read no others.
    adjacency = PartitionedMatrix(graph.adjacency[start:stop])
    features, labels = graph.features[start:stop], graph.labels[start:stop]
    training, test = (
        ids[(start <= ids) & (ids < stop)] - start for ids in (graph.train, graph.test)
    )
    print(f"rank {rank}: {adjacency}")

    torch.manual_seed(seed * ranks + rank)
    network = GCN(features.shape[1], graph.classes)
    model, optimiser = DistributedDataParallel(network), network.optimiser()
    for _ in range(epochs):
        optimiser.zero_grad()
        scores = model(adjacency, features)
        # A rank without training nodes still runs `backward`: its rows serve the others' losses.
        loss = F.cross_entropy(scores[training], labels[training], reduction="sum")
        # DDP divides the summed gradient by the number of ranks.
        (loss * ranks / len(graph.train)).backward()
        optimiser.step()

    with torch.no_grad():
        right = (network.eval()(adjacency, features)[test].argmax(1) == labels[test]).sum()
    dist.all_reduce(right)
    return right.item() / len(graph.test)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="a graph's files; by default one is generated")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    dist.init_process_group("gloo")
    accuracy = train(load_graph(options.folder), options.seed)
    if dist.get_rank() == 0:
        print(f"test accuracy: {accuracy:.3f}")
    dist.destroy_process_group()
