"""Fused attention."""

import torch

import sparsa
from support.operands import Dense, M, N

from .common import CUBE, A, Entries, stored_softmax

OPS = Entries()
op = OPS.add


def with_padding(mask):
    """A mask that attends to the padding of blocks too."""
    return mask.pattern if mask.shape == mask.pattern.shape else mask.map_values(lambda v: v == v)


def attended(scores, v, stored):
    scores, stored = torch.broadcast_tensors(scores, stored)
    scores.stored = stored
    return stored_softmax(-1)(scores) @ v


op(
    "fused attention",
    (Dense((2, N, 2)), Dense((M, 2)), Dense((2, M, 3)), A),
    lambda q, k, v, mask: sparsa.attention(q, k, v, with_padding(mask)),
    lambda q, k, v, mask: attended(q @ k.mT / 2**0.5, v, mask.stored),
    real_only=True,
)
op(
    "attention members",
    (Dense((2, N, 2)), Dense((2, M, 2)), Dense((M, 1)), CUBE, A),
    lambda q, k, v, mask, bias: sparsa.attention(q, k, v, with_padding(mask), scale=1.5, bias=bias),
    lambda q, k, v, mask, bias: attended(1.5 * q @ k.mT + bias, v, mask.stored),
    real_only=True,
)
op(
    "grouped attention",
    (Dense((4, N, 2)), Dense((2, M, 2)), Dense((2, M, 1)), A),
    lambda q, k, v, mask: sparsa.attention(q, k, v, with_padding(mask), enable_gqa=True),
    lambda q, k, v, mask: attended(q @ k[[0, 0, 1, 1]].mT / 2**0.5, v[[0, 0, 1, 1]], mask.stored),
    real_only=True,
)
op(
    "additive attention",
    (Dense((2, N)), Dense((M,)), Dense((M, 2)), A, Dense((M,))),
    lambda own, other, v, mask, bias: sparsa.additive_attention(
        own, other, v, with_padding(mask), bias=bias
    ),
    lambda own, other, v, mask, bias: attended(
        torch.maximum(own[..., None] + other, (own[..., None] + other) / 5) + bias, v, mask.stored
    ),
    real_only=True,
)


def gatv2_scores(own, other, weight):
    sums = own[..., None, :] + other[..., None, :, :]
    return (torch.nn.functional.leaky_relu(sums, 0.2) * weight[..., None, None, :]).sum(-1)


op(
    "weighted attention",
    (Dense((2, N, 3)), Dense((M, 3)), Dense((M, 2)), A, Dense((2, 3))),
    lambda own, other, v, mask, weight: sparsa.additive_attention(
        own, other, v, with_padding(mask), weight=weight
    ),
    lambda own, other, v, mask, weight: attended(gatv2_scores(own, other, weight), v, mask.stored),
    real_only=True,
)
