"""Transposing, reshaping and joining."""

import torch

import sparsa
from support.operands import Dense, M, N, Sparse

from .common import CUBE, HEADS, HYBRID, A, Entries

OPS = Entries()
op = OPS.add


def padded_blocks(a, b):
    pad = torch.nn.functional.pad
    return pad(a, (0, b.shape[1], 0, b.shape[0])) + pad(b, (a.shape[1], 0, a.shape[0], 0))


op("T", A, lambda a: a.T)
op("transpose", HYBRID, lambda a: a.transpose(1, 2))
op("permute", CUBE, lambda a: a.permute(2, 0, 1))
op("permute heads last", HEADS, lambda a: a.permute(2, 1, 0))
op("reshape", A, lambda a: a.reshape(a.shape[1], -1))
op("reshape flat", HYBRID, lambda a: a.reshape(-1))
op("squeeze", Sparse((N, 1)), lambda a: a.squeeze())
op("unsqueeze", A, lambda a: a.unsqueeze(1))
op("diagonal", A, lambda a: a.diagonal(1))
op("diagonal hybrid", HYBRID, lambda a: a.diagonal(-1, 1, 0))
op("trace", A, lambda a: a.trace(), lambda a: a.diagonal().sum())
op("tril", A, lambda a: a.tril(1))
op("triu", HEADS, lambda a: a.triu())
op("cat", (A, A), lambda a, b: sparsa.cat([a, b], 1), lambda a, b: torch.cat([a, b], 1))
op("cat forms", (HEADS, CUBE), lambda a, b: sparsa.cat([a, b]), lambda a, b: torch.cat([a, b]))
op("stack", (A, A), lambda a, b: sparsa.stack([a, b], 1), lambda a, b: torch.stack([a, b], 1))
op("block_diag", (A, Sparse((2, 3))), sparsa.block_diag, padded_blocks)
op("flatten", CUBE, lambda a: a.flatten(0, 1))
op("narrow", HYBRID, lambda a: a.narrow(1, 1, 7))
op("split", HEADS, lambda a: a.split([1, 1])[1] * a.chunk(2)[0])
op("broadcast_to", Sparse((N, 1)), lambda a: a.broadcast_to((2, a.shape[0], 3)))
op(
    "block",
    (A, Sparse((2, M)), Dense((2, 3))),
    lambda a, b, x: sparsa.block([[a, None], [b, x]]),
    lambda a, b, x: torch.cat([torch.nn.functional.pad(a, (0, 3)), torch.cat([b, x], 1)]),
)
op("kron", (A, Sparse((2, 3))), sparsa.kron, torch.kron)
op("kron dense", (Dense((2, 2)), A), sparsa.kron, torch.kron)
