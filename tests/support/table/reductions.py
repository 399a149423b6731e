"""Reductions, norms and softmax."""

import math

import torch

import sparsa
from support.operands import N, Sparse

from .common import (
    CUBE,
    HEADS,
    HYBRID,
    A,
    Entries,
    on_stored,
    stored_extreme,
    stored_mean,
    stored_softmax,
)

OPS = Entries()
op = OPS.add


def squares(z):
    return (z * z.conj()).real


def safe_norm(p, dim):
    def oracle(a):
        total = on_stored(lambda a: a.abs() ** p)(a).sum(dim)
        return (total + (total == 0)) ** (1 / p) * (total != 0)

    return oracle


op("sum", A, lambda a: a.sum())
op("sum rows", A, lambda a: a.sum(1))
op("sum columns", HYBRID, lambda a: a.sum((0, 2), keepdim=True))
op("sum heads", HEADS, lambda a: a.sum(0))
op("sum stays sparse", CUBE, lambda a: a.sum(0, keepdim=True))
op("mean", A, lambda a: a.mean(0))
op("mean stored", HYBRID, lambda a: a.mean((1, 2), stored=True), stored_mean((1, 2)))
op("amax", A, lambda a: a.amax(1), real_only=True)
op("amin", CUBE, lambda a: a.amin(0), real_only=True)
op("amax of all", HYBRID, lambda a: a.amax(), real_only=True)
op(
    "amax stored",
    HEADS,
    lambda a: a.amax(1, stored=True),
    stored_extreme("amax", 1),
    real_only=True,
)
op(
    "amin stored",
    HYBRID,
    lambda a: a.amin(2, stored=True),
    stored_extreme("amin", 2),
    real_only=True,
)
op("prod", Sparse((N, 2)), lambda a: a.prod(1), lambda a: a[:, 0] * a[:, 1])
op(
    "prod stored",
    HYBRID,
    lambda a: a.prod((1, 2), stored=True),
    lambda a: math.prod(torch.where(a.stored, a, 1).flatten(1).unbind(1)),
)
op(
    "var",
    HEADS,
    lambda a: a.var((0, 2)),
    lambda a: squares(a - a.mean((0, 2), True)).sum((0, 2)) / 23,
)
op("var stays sparse", CUBE, lambda a: a.var(0), lambda a: squares(a[0] - a[1]) / 2)
op(
    "std stored",
    A,
    lambda a: a.std(stored=True, correction=0),
    lambda a: (
        stored_mean((0, 1))(a).mul(-1).add(a).mul(a.stored).norm()
        / a.stored.sum().double().sqrt().item()
    ),
)
op("count_nonzero", HYBRID, lambda a: (a * (a.count_nonzero(0) > 2) * (a.any(0) ^ a.all(0))).sum(0))
op(
    "normalize",
    A,
    lambda a: a.normalize(),
    lambda a: a / (safe_norm(2, 1)(a) + ~a.stored.any(1))[:, None],
)
op(
    "matrix_norm",
    HEADS,
    lambda a: sparsa.linalg.matrix_norm(a, 1),
    lambda a: on_stored(torch.abs)(a).sum(1).amax(1),
)
op("softmax", A, lambda a: a.softmax(1), stored_softmax(1), real_only=True)
op("softmax columns", HYBRID, lambda a: a.softmax(0), stored_softmax(0), real_only=True)
op("softmax heads", HEADS, lambda a: a.softmax((0, 2)), stored_softmax((0, 2)), real_only=True)
op("log_softmax", HEADS, lambda a: a.log_softmax(-1), stored_softmax(-1, True), real_only=True)
op(
    "logsumexp",
    HEADS,
    lambda a: a.logsumexp((1, 2)),
    lambda a: (a.exp() * a.stored).sum((1, 2)).log(),
    real_only=True,
)
op("norm", A, lambda a: a.norm(), safe_norm(2, (0, 1)))
op("norm rows", A, lambda a: a.norm(3, 1), safe_norm(3, 1))
op("norm inf", A, lambda a: a.norm(math.inf), lambda a: on_stored(torch.abs)(a).amax())
