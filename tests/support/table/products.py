"""Matrix products and sampled products."""

import numpy as np
import torch

import sparsa
from support.operands import Dense, M, N, Sparse

from .common import CUBE, HEADS, VECTOR, A, Entries, stored_extreme, stored_mean, stored_softmax

OPS = Entries()
op = OPS.add


def product(a, b):
    return a @ b


def reduced(name):
    def oracle(a, x):
        terms = a[..., None] * x
        terms.stored = a.stored[..., None].expand(terms.shape)
        return (stored_mean(-2) if name == "mean" else stored_extreme(name, -2))(terms)

    return oracle


def sampled(x, y, mask):
    return (x @ y) * mask.stored


def attention(q, k, v, mask):
    scores = q @ k
    scores.stored = mask.stored.expand(scores.shape)
    return stored_softmax(-1)(scores) @ v


op("matmul", (A, Dense((M, 3))), product)
op("matvec", (A, Dense((M,))), product)
op("dense matmul", (Dense((3, N)), A), product)
op("vecmat", (Dense((N,)), A), product)
op("matmul dense batch", (A, Dense((2, M, 2))), product)
op("dense batch matmul", (Dense((2, 2, N)), A), product)
op("matmul heads", (HEADS, Dense((2, M, 2))), product)
op("matmul heads broadcast", (HEADS, Dense((2, 1, M, 2))), product)
op("matmul members", (CUBE, Dense((2, M, 2))), product)
op("dense matmul members", (Dense((2, N)), CUBE), product)
op("matmul hybrid", (Sparse((N,), dense=(3,)), Dense((3, 2))), product)
op("sparse dot", (VECTOR, Dense((M,))), product)
op("sparse matmul", (A, Sparse((M, N))), product)
op("sparse matvec", (A, VECTOR), product)
op("sparse matmul heads", (HEADS, Sparse((M, N))), product)
op("sparse matmul members", (Sparse((M, N)), CUBE), product)
for name in ("mean", "amax", "amin"):
    op(
        f"matmul {name}",
        (HEADS if name == "amin" else A, Dense((M, 2))),
        lambda a, x, name=name: sparsa.matmul(a, x, name),
        reduced(name),
        real_only=name != "mean",
    )
op("sampled", (Dense((N, 2)), Dense((2, M)), A), sparsa.sampled_matmul, sampled)
FULL = sparsa.to_sparse(np.ones((12, 12))).pattern
op("by panels", (Dense((2, 12)), Sparse((12, 12))), lambda x, a: x @ a.extend(FULL), torch.matmul)
op("sampled heads", (Dense((2, N, 2)), Dense((2, M)), A), sparsa.sampled_matmul, sampled)
op("sampled members", (Dense((N, 2)), Dense((2, 2, M)), CUBE), sparsa.sampled_matmul, sampled)
op("sampled sparse", (Sparse((N, N)), A, A), sparsa.sampled_matmul, sampled)
op("sampled mixed", (Dense((N, 2)), Sparse((2, M)), A), sparsa.sampled_matmul, sampled)
op(
    "attention",
    (Dense((2, N, 2)), Dense((2, 2, M)), Dense((2, M, 1)), A),
    lambda q, k, v, mask: sparsa.sampled_matmul(q, k, mask).softmax(-1) @ v,
    attention,
    real_only=True,
)

op(
    "sampled_add",
    (Dense((2, N, 1)), Dense((M,)), A),
    sparsa.sampled_add,
    lambda x, y, m: (x + y) * m.stored,
)
op(
    "sampled_add sparse",
    (A, Dense((M,)), CUBE),
    sparsa.sampled_add,
    lambda x, y, m: (x + y) * m.stored,
)
