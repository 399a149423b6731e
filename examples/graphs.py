"""A graph for node classification: read from a folder, or generated."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

import sparsa


@dataclass
class Graph:
    adjacency: sparsa.SparseTensor  # CSR, with self loops, scaled by degree on both sides
    features: sparsa.SparseTensor  # CSR, each row summing to 1
    labels: torch.Tensor
    train: torch.Tensor  # the nodes of each split
    val: torch.Tensor
    test: torch.Tensor

    @property
    def classes(self) -> int:
        return int(self.labels.max()) + 1

    def accuracy(self, scores: torch.Tensor, nodes: torch.Tensor) -> float:
        return (scores[nodes].argmax(1) == self.labels[nodes]).float().mean().item()


def load_graph(folder: str | None, nodes: int = 2000) -> Graph:
    """Reads `adjacency.mtx.gz`, `features.mtx.gz`, `labels.txt` and `split.txt`.

    Without a folder it generates a graph of `nodes` nodes.
    """
    edges, features, labels, split = generate(nodes) if folder is None else read(Path(folder))
    edges, features = (
        tensor.to_sparse(layout="csr").to_backend("torch").to(torch.float32)
        for tensor in (edges, features)
    )
    edges = (edges + sparsa.eye(len(labels))).sign()
    scale = edges.sum(1) ** -0.5
    return Graph(
        scale[:, None] * edges * scale,
        features / features.sum(1, keepdim=True),
        torch.tensor(labels),
        *(torch.tensor(np.flatnonzero(split == name)) for name in ("train", "val", "test")),
    )


Raw = tuple[sparsa.SparseTensor, sparsa.SparseTensor, np.ndarray, np.ndarray]


def read(folder: Path) -> Raw:
    return (
        sparsa.load(folder / "adjacency.mtx.gz"),
        sparsa.load(folder / "features.mtx.gz"),
        np.loadtxt(folder / "labels.txt", dtype=np.int64),
        np.loadtxt(folder / "split.txt", dtype=str),
    )


def generate(nodes: int, classes: int = 5, words: int = 500) -> Raw:
    """Nodes that tend to link to, and to use the words of, their own class."""
    rng = np.random.default_rng(0)
    labels = np.arange(nodes) % classes

    def choices(each: int, among: int, loyalty: float) -> sparsa.SparseTensor:
        rows = np.repeat(np.arange(nodes), each)
        loyal = rng.random(rows.size) < loyalty
        kind = np.where(loyal, labels[rows], rng.integers(classes, size=rows.size))
        cols = rng.integers(among // classes, size=rows.size) * classes + kind
        return sparsa.coo_tensor([rows, cols], np.ones(rows.size), (nodes, among))

    links = choices(2, nodes, 0.8)
    split = np.repeat(["train", "val", "test"], [100, 500, nodes - 600])
    return links + links.T, choices(15, words, 0.3), labels, split
