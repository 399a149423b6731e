"""Indexing and updates. NumPy is the oracle for which element ends up where."""

import numpy as np
import torch

import sparsa
from support.operands import Dense, M, N, Sparse

from .common import HEADS, HYBRID, A, Entries

OPS = Entries()
op = OPS.add


def index(name, spec, key):
    def oracle(a):
        return a.reshape(-1)[torch.tensor(np.arange(a.numel()).reshape(a.shape)[key].copy())]

    op(f"index {name}", spec, lambda a: a[key], oracle)


index("row", A, 1)
index("column", A, np.s_[:, -3])
index("element", A, np.s_[0, 1])
index("slices", A, np.s_[:5, 1:9:2])
index("reversed", A, np.s_[::-1, ::-2])
index("new axes", A, np.s_[None, ..., None])
index("rows with repeats", A, [4, 0, 4, -1])
index("points", A, np.s_[[0, 0, 1, 5], [1, 1, 3, 2]])
index("grid", A, np.s_[[[0], [5], [0]], [1, 7, 1, 2]])
index("mask", Sparse((6, M)), [True, False, True, False, True, True])
index("dense dims", HYBRID, np.s_[:5, :, [1, 0, 1]])
index("arrays apart", HYBRID, np.s_[[0, 1], :, [1, 0]])
index("batch", HEADS, np.s_[1])
index("batch and rows", HEADS, np.s_[[1, 0], [0, 5]])
op("index_select", A, lambda a: a.index_select(1, [1, 1, 4]), lambda a: a[:, [1, 1, 4]])


def sample(name, spec, nodes):
    def oracle(a):
        """The choice follows from the stored positions, whatever their layout and values."""
        stored = np.array(
            [[bool(x) for x in row] for row in a.stored.reshape(-1, *a.shape[-2:])[0]]
        )
        drawn = sparsa.sample_neighbors(sparsa.to_sparse(stored), nodes, 2, seed=3).to_dense()
        assert (drawn.sum(1) == stored[nodes].sum(1).clip(max=2)).all()
        return a[..., nodes, :] * torch.tensor(drawn)

    op(name, spec, lambda a: sparsa.sample_neighbors(a, nodes, 2, seed=3), oracle)


sample("sample_neighbors", A, [4, 0, 4, -1])
sample("sample_neighbors heads", HEADS, [5, 1, 2])


def put(name, spec, key, shape, accumulate=False):
    def oracle(a, x):
        places = np.arange(a.numel()).reshape(a.shape)[key]
        sources = np.broadcast_to(np.arange(x.numel()).reshape(x.shape), places.shape)
        pairs = list(zip(places.ravel(), sources.ravel(), strict=True))
        moves = np.zeros((a.numel(), x.numel()))
        np.add.at(moves, tuple(np.transpose(pairs if accumulate else list(dict(pairs).items()))), 1)
        kept = a * torch.tensor(accumulate | ~moves.any(1)).reshape(a.shape)
        return kept + (torch.tensor(moves, dtype=x.dtype) @ x.reshape(-1)).reshape(a.shape)

    op(
        f"index_put {name}",
        (spec, Dense(shape)),
        lambda a, x: a.index_put(key, x, accumulate),
        oracle,
    )


put("points", A, np.s_[[0, 2, 0, 5], [1, 1, 1, -3]], (4,))
put("accumulate", HYBRID, np.s_[[0, 2, 0, 5], [1, 1, 1, -3]], (4, 1), accumulate=True)
put("slices", HEADS, np.s_[:, [[4], [0]], 1:6:2], (2, 1, 1, 3))
put("one member", HEADS, np.s_[1, 2:4, [0, 7]], (2,))
op(
    "diagonal_scatter",
    (A, Dense((N,))),
    lambda a, x: a.diagonal_scatter(x, 1),
    lambda a, x: a * (1 - torch.eye(6, 12).roll(1, 1)) + x[:, None] * torch.eye(6, 12).roll(1, 1),
)
