"""Spreads a graph over the ranks, and trains a network on it under DDP."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.distributed as dist
import torch.nn.functional as F
from graphs import Graph, load_graph

import sparsa
from sparsa.torch import PartitionedMatrix


@dataclass
class Share:
    """One rank's nodes. Its methods take their scores, and a split of the whole graph's nodes."""

    adjacency: PartitionedMatrix
    features: sparsa.SparseTensor
    labels: torch.Tensor
    nodes: torch.Tensor  # their numbers in the whole graph

    def loss(self, scores: torch.Tensor, split: torch.Tensor) -> torch.Tensor:
        """The mean of this over the ranks, which DDP takes, is the loss on the whole split.

        A rank with none of those nodes still runs `backward`: its rows serve the others' losses.
        """
        own = torch.isin(self.nodes, split)
        total = F.cross_entropy(scores[own], self.labels[own], reduction="sum")
        return total * dist.get_world_size() / len(split)

    def accuracy(self, scores: torch.Tensor, split: torch.Tensor) -> float:
        right = ((scores.argmax(1) == self.labels) & torch.isin(self.nodes, split)).sum()
        dist.all_reduce(right)
        return right.item() / len(split)


def share_of(graph: Graph) -> Share:
    """For a graph too large for a rank's memory, do this beforehand, and save each rank's rows."""
    parts = sparsa.partition(graph.adjacency, dist.get_world_size())  # the same on every rank
    order = parts.argsort(stable=True)  # each rank needs consecutive nodes
    nodes = order[parts[order] == dist.get_rank()]
    adjacency = PartitionedMatrix(graph.adjacency[nodes][:, order])
    print(f"rank {dist.get_rank()}: {adjacency}")
    return Share(adjacency, graph.features[nodes], graph.labels[nodes], nodes)


def main(train: Callable[[Graph, int], float], description: str | None) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", nargs="?", help="a graph's files; by default one is generated")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    dist.init_process_group("gloo")
    accuracy = train(load_graph(options.folder), options.seed)
    if dist.get_rank() == 0:
        print(f"test accuracy: {accuracy:.3f}")
    dist.destroy_process_group()
