"""`einsum` and `tensordot`. `test_einsum` has random equations."""

import functools

import torch

import sparsa
from support.operands import Dense, M, N, Sparse

from .common import CUBE, HEADS, HYBRID, A, Entries

OPS = Entries()
op = OPS.add


def einsum(equation, *specs, **flags):
    ours, oracle = (functools.partial(f, equation) for f in (sparsa.einsum, torch.einsum))
    op(f"einsum {equation}", specs, ours, oracle, **flags)


RANK = 3
einsum("ir,jr,ij,js->is", Dense((N, RANK)), Dense((M, RANK)), A, Dense((M, 2)))
einsum("ij,jk,ki->", A, Sparse((M, N)), Sparse((N, N)))
einsum("ijk,jr,kr->ir", CUBE, Dense((N, RANK)), Dense((M, RANK)))
einsum("ir,jr,kr,ijk->ijk", Dense((2, RANK)), Dense((N, RANK)), Dense((M, RANK)), CUBE)
einsum("rij,jd,rde->ie", CUBE, Dense((M, RANK)), Dense((2, RANK, 2)))
einsum("ij,id,jde->ie", A, Dense((N, RANK)), Dense((M, RANK, 2)))
einsum("rij,dj,red->ei", Sparse((N, N, M)), Dense((RANK, M)), Dense((N, 2, RANK)))
einsum("hij,jk,ii->khi", HEADS, Sparse((M, N)), Sparse((N, N)))
op(
    "tensordot",
    (HYBRID, Dense((2, M, RANK))),
    lambda a, x: sparsa.tensordot(a, x, ([1, 2], [1, 0])),
    lambda a, x: torch.tensordot(a, x, ([1, 2], [1, 0])),
)
