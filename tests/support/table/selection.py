"""Comparisons and selection. Booleans and indices are tested by what they select or scale."""

import torch

import sparsa
from support.operands import Dense, M, N, Sparse

from .common import HEADS, HYBRID, A, Entries

OPS = Entries()
op = OPS.add


def real_op(name, specs, ours, oracle=None, **flags):
    op(name, specs, ours, oracle, real_only=True, **flags)


def top_stored(k, dim, sign=1):
    def oracle(a):
        keys = torch.where(a.stored, sign * a.detach(), -9)
        return a * (keys >= keys.topk(k, dim).values.amin(dim, keepdim=True))

    return oracle


real_op("compare", (A, HEADS), lambda a, b: (a + b) * ((a < b) ^ (a > 0.5)))
real_op("compare dense", (A, Dense((M,))), lambda a, x: (a >= x) * x[None], dense=True)
real_op("logic", (A, A, Dense((M,))), lambda a, b, x: a * ((a > 0) & (x < 0) | (b <= -0.3)))
op("unequal", (A, Sparse((1, M))), lambda a, b: a * (a * (b != 0) != b), dense=True)
real_op("maximum", (A, A), lambda a, b: a.maximum(b))
real_op("minimum dense", (A, Dense((M,))), lambda a, x: a.minimum(x), dense=True)
real_op("where", (A, A, HEADS), lambda c, a, b: a.where(c > 0, b))
real_op(
    "where dense",
    (A, Dense((2, 1, M)), A),
    lambda c, x, a: sparsa.where(c > 0, x, 0) + sparsa.where(x > 0, 0, a),
    lambda c, x, a: torch.where(c > 0, x, 0) + torch.where(x > 0, 0, a),
)
real_op("where fills", (A, Dense((N, 1))), lambda a, x: a.where(a > 0, x), dense=True)
real_op("masked_fill", (A, A), lambda a, b: a.masked_fill(b > 0, 0.25))
real_op("filter", HEADS, lambda a: a.filter(a > 0.3), lambda a: a * (a > 0.3), reads_values=True)
real_op("sparse index", (A, A), lambda a, b: a[b > 0], reads_values=True)
real_op("keep_topk", A, lambda a: a.keep_topk(2), top_stored(2, 1), reads_values=True)
real_op(
    "keep_topk hybrid",
    HYBRID,
    lambda a: a.keep_topk(1, 0, largest=False),
    top_stored(1, 0, -1),
    reads_values=True,
)


def sorted_first(k, dim, largest):
    return lambda a: a.sort(dim=dim, descending=largest, stable=True).values.narrow(dim, 0, k)


real_op("topk", A, lambda a: a.topk(3).values, sorted_first(3, 1, True))
real_op("topk heads", HEADS, lambda a: a.topk(2, 1, False).values, sorted_first(2, 1, False))
real_op("argmax", HYBRID, lambda a: (a * (a.argmax(0) % 3 == 1)).sum(0))
