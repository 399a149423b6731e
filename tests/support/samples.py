"""Small tensors in every layout, backend and split of dimensions."""

import numpy as np
import torch

import sparsa
from support.operands import LAYOUTS, Operand, Sparse

DENSE = np.array([[0.0, 2, -1, 0], [3, 0, 0, 3], [0, 0, 0, 0], [-2, -5, -2, -4]], np.float32)


def matrix(backend="numpy", layout="csr", dense=DENSE):
    blocksize = (2, 2) if layout[0] == "b" else None
    return sparsa.to_sparse(dense, layout=layout, blocksize=blocksize).to_backend(backend)


def forms(x):
    """The array in every layout and split into batch, sparse and dense dimensions."""
    yield from (sparsa.to_sparse(x, count) for count in range(x.ndim + 1))
    shared = sparsa.to_sparse((x != 0).any(0))
    for layout in LAYOUTS:
        options = {"blocksize": (2, 2)} if layout[0] == "b" else {}
        yield sparsa.sparse_mask(x, shared.to_sparse(layout=layout, **options).pattern)


def small_integers(seed, nan=False):
    """With many ties, and lines that are empty or full."""
    rng = np.random.default_rng(seed)
    x = rng.integers(-2, 3, (3, 4, 6)) * (rng.random((1, 4, 6)) < rng.random((1, 4, 1)) * 1.3)
    return torch.tensor(np.where(nan & (rng.random(x.shape) < 0.1), np.nan, x))


def example(layout, seed=0, **parts):
    operand = Operand(Sparse((6, 12), **parts), layout, np.random.default_rng(seed))
    return operand.ours(operand.values)
