"""Optimisers and random matrices for the tests of `sparsa.torch`."""

import numpy as np
import torch

from support.operands import Operand, Sparse

# SparseAdam takes only `torch.sparse` gradients, and Muon only parameters that are matrices.
OPTIMISERS = [
    kind
    for name, kind in vars(torch.optim).items()
    if isinstance(kind, type) and name not in ("Optimizer", "SparseAdam", "Muon")
]


def random(layout="csr", seed=0, shape=(6, 12), **options):
    operand = Operand(Sparse(shape, **options), layout, np.random.default_rng(seed))
    return operand.ours(torch.tensor(operand.values))
