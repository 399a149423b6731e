"""Conversions, masks and constructors."""

import torch

import sparsa
from support.operands import Dense, M, N, Sparse

from .common import CUBE, HEADS, HYBRID, A, Entries, identity

OPS = Entries()
op = OPS.add


op("to_dense", A, lambda a: a.to_dense(), identity, dense=True)
op(
    "to_dense batch hybrid",
    Sparse((N, M), (2,), (2,)),
    lambda a: a.to_dense(),
    identity,
    dense=True,
)
for layout in ("coo", "csr", "csc"):
    op(f"to {layout}", HYBRID, lambda a, layout=layout: a.to_sparse(layout=layout), identity)
for layout in ("bsr", "bsc"):
    op(f"to {layout}", A, lambda a, to=layout: a.to_sparse(layout=to, blocksize=(3, 2)), identity)
op("more sparse dims", HYBRID, lambda a: a.to_sparse(3), identity)
op("fewer sparse dims", A, lambda a: a.to_sparse(1), identity)
op("to_sparse", Dense((N, M)), sparsa.to_sparse, identity, dense=True, reads_values=True)
op("to_sparse hybrid", Dense((N, 3)), lambda x: sparsa.to_sparse(x, 1), identity, reads_values=True)
op("prune", A, lambda a: a.prune(0.5), lambda a: a * (a.abs() > 0.5), reads_values=True)
op("extend", (A, A), lambda a, b: a.extend(b), lambda a, b: a)
op("mask dense", (Dense((N, M)), A), sparsa.sparse_mask, lambda x, m: x * m.stored, dense=True)
op("mask broadcast", (Dense((M,)), HEADS), sparsa.sparse_mask, lambda x, m: x * m.stored)
op("mask sparse", (A, A), sparsa.sparse_mask, lambda x, m: x * m.stored)
op("mask across forms", (CUBE, HEADS), sparsa.sparse_mask, lambda x, m: x * m.stored)
op("map_values", A, lambda a: a.map_values(lambda v: v * v + 1), lambda a: (a * a + 1) * a.stored)

INDICES = [[3, 0, 3, 1, 0], [1, 2, 1, 5, 0]]
ASSEMBLY = sparsa.Assembly(INDICES, (4, 6), layout="csc")


def scattered(values):
    places = torch.nn.functional.one_hot(torch.tensor([19, 2, 19, 11, 0]), 24)
    return (values @ places.to(values.dtype)).reshape(4, 6)


op("Assembly", Dense((5,)), ASSEMBLY, scattered)
op(
    "diags",
    (Dense((3,)), Dense((2,))),
    lambda main, upper: sparsa.diags([main, upper], [0, 1]),
    lambda main, upper: torch.diag(main) + torch.diag(upper, 1),
)
