"""Elementwise functions and arithmetic."""

import torch

from support.operands import Dense, M, N, Sparse

from .common import CUBE, HEADS, HYBRID, POSITIVE, VECTOR, A, Entries, identity, on_stored

OPS = Entries()
op = OPS.add


for name in [
    "abs",
    "neg",
    "square",
    "sin",
    "sinh",
    "tan",
    "tanh",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "log1p",
    "expm1",
    "conj",
    "sgn",
]:
    op(name, A, lambda a, name=name: getattr(a, name)(), on_stored(getattr(torch, name)))
REAL = [
    "relu",
    "sign",
    "erf",
    "erfinv",
    "ceil",
    "floor",
    "round",
    "trunc",
    "frac",
    "deg2rad",
    "rad2deg",
]
for name in REAL:
    op(name, A, lambda a, name=name: getattr(a, name)(), getattr(torch, name), real_only=True)
op("nan_to_num", A, lambda a: a.nan_to_num(), identity)
op("sqrt", POSITIVE, lambda a: a.sqrt(), on_stored(torch.sqrt))
op("pow", POSITIVE, lambda a: a**1.5, on_stored(lambda a: a**1.5))
op("real", A, lambda a: a.real)
op("clamp", A, lambda a: a.clamp(-0.5, 0.4), real_only=True)
op(
    "leaky_relu",
    A,
    lambda a: a.leaky_relu(0.2),
    lambda a: torch.where(a > 0, a, a / 5),
    real_only=True,
)
op("scalars", A, lambda a: 0 - 3 * a / 2)
op("add", (A, A), lambda a, b: a + b)
op("add one pattern", A, lambda a: a + a * a)
op("sub broadcast", (A, Sparse((1, M))), lambda a, b: a - b)
op("add forms", (HEADS, CUBE), lambda a, b: a + b)
op("add dense", (A, Dense((M,))), lambda a, x: a + x, dense=True)
op("dense sub", (A, Dense((N, M))), lambda a, x: x - a, dense=True)
op("mul", (A, A), lambda a, b: a * b)
op("mul broadcast", (A, Sparse((N, 1))), lambda a, b: a * b)
op("mul outer", (Sparse((N, 1)), VECTOR), lambda a, b: a * b)
op("mul dense", (A, Dense((N, 1))), lambda a, x: x * a)
op("mul into batch", (A, Dense((2, 1, M))), lambda a, x: a * x)
op("div dense", (HYBRID, Dense((M, 2))), lambda a, x: a / x)
