"""Common operations beside what a user would write without Sparsa."""

import functools
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import jax
import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg as spl
import torch
from jax.experimental.sparse import BCOO, bcoo_dot_general_sampled
from sweep_cases import STRIDES, Row, Selection, random_tensor, seconds, values_of, with_gradients

import sparsa

Pairs = dict[str, tuple[Callable[..., Any], Callable[..., Any]]]

SHAPES = {
    "small": ((64, 64), 256),
    "large": ((20_000, 20_000), 160_000),
    "wide": ((64, 200_000), 2000),
}
"""Shapes with their numbers of entries. A wide matrix is a batch of sparse features."""
WIDTH = 32


def same(f: Callable[..., Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return f, f


# Each function takes two sparse matrices of one shape, and the arrays of `dense_operands`.
SCIPY: Pairs = {
    "A @ x": same(lambda a, b, d: a @ d.x),
    "A @ X": same(lambda a, b, d: a @ d.X),
    "y @ A": same(lambda a, b, d: d.y @ a),
    "A.T @ Y": same(lambda a, b, d: a.T @ d.Y),
    "A @ B.T": same(lambda a, b, d: a @ b.T),
    "A + B": same(lambda a, b, d: a + b),
    "A * B": same(lambda a, b, d: a * b),
    "A * x": same(lambda a, b, d: a * d.x),
    "A * y[:, None]": same(lambda a, b, d: a * d.y[:, None]),
    "2 * A": same(lambda a, b, d: 2 * a),
    "abs": same(lambda a, b, d: abs(a)),
    "A > 0.5": same(lambda a, b, d: a > 0.5),
    "maximum": same(lambda a, b, d: a.maximum(b)),
    "sum": same(lambda a, b, d: a.sum()),
    "sum(0)": same(lambda a, b, d: a.sum(0)),
    "sum(1)": same(lambda a, b, d: a.sum(1)),
    "mean(0)": same(lambda a, b, d: a.mean(0)),
    "amax(1)": (lambda a, b, d: a.amax(1), lambda a, b, d: a.max(1)),
    "argmax(1)": same(lambda a, b, d: a.argmax(1)),
    "count_nonzero(1)": same(lambda a, b, d: a.count_nonzero(1)),
    "norm(2, 1)": (lambda a, b, d: a.norm(2, 1), lambda a, b, d: spl.norm(a, axis=1)),
    "diagonal": same(lambda a, b, d: a.diagonal()),
    "trace": same(lambda a, b, d: a.trace()),
    "tril": (lambda a, b, d: a.tril(), lambda a, b, d: sp.tril(a)),
    "nonzero": same(lambda a, b, d: a.nonzero()),
    "reshape": same(lambda a, b, d: a.reshape((a.shape[0] // 2, -1))),
    "A[3]": same(lambda a, b, d: a[3]),
    "A[3, 5]": same(lambda a, b, d: a[3, 5]),
    "A[8:40]": same(lambda a, b, d: a[8:40]),
    "A[:, 8:40]": same(lambda a, b, d: a[:, 8:40]),
    "A[rows]": same(lambda a, b, d: a[d.rows]),
    "A[:, rows]": same(lambda a, b, d: a[:, d.rows]),
    "A[rows, rows]": same(lambda a, b, d: a[d.rows, d.rows]),
    "A[mask]": same(lambda a, b, d: a[d.y > 0.5]),
    "cat": (lambda a, b, d: sparsa.cat([a, b]), lambda a, b, d: sp.vstack([a, b])),
    "cat(1)": (lambda a, b, d: sparsa.cat([a, b], 1), lambda a, b, d: sp.hstack([a, b])),
    "block_diag": (lambda a, b, d: sparsa.block_diag(a, b), lambda a, b, d: sp.block_diag([a, b])),
    "kron": (lambda a, b, d: sparsa.kron(a, d.X[:2, :2]), lambda a, b, d: sp.kron(a, d.X[:2, :2])),
    "to COO": (lambda a, b, d: a.to_sparse(layout="coo"), lambda a, b, d: a.tocoo(True)),
    "to CSR": (lambda a, b, d: a.to_sparse(layout="csr"), lambda a, b, d: a.tocsr(True)),
    "to CSC": (lambda a, b, d: a.to_sparse(layout="csc"), lambda a, b, d: a.tocsc(True)),
    "to BSR": (
        lambda a, b, d: a.to_sparse(layout="bsr", blocksize=(2, 2)),
        lambda a, b, d: a.tobsr((2, 2)),
    ),
    "diags": (lambda a, b, d: sparsa.diags(d.y), lambda a, b, d: sp.diags_array(d.y).tocsr()),
}

# Each function takes a definite matrix and a vector.
SOLVERS: Pairs = {
    "solve": (sparsa.linalg.solve, spl.spsolve),
    "solve cg": (
        lambda a, b: sparsa.linalg.solve(a, b, "cg", rtol=1e-8),
        lambda a, b: spl.cg(a, b, rtol=1e-8),
    ),
    "solve_triangular": (
        lambda a, b: sparsa.linalg.solve_triangular(a.tril(), b, upper=False),
        lambda a, b: spl.spsolve_triangular(sp.tril(a, format="csr"), b),
    ),
    "expm_multiply": (sparsa.linalg.expm_multiply, spl.expm_multiply),
    "eigsh": (
        lambda a, b: sparsa.linalg.eigsh(a, 4, sigma=0),
        lambda a, b: spl.eigsh(a, 4, sigma=0),
    ),
}


def scattered(index: torch.Tensor, terms: torch.Tensor, size: int) -> torch.Tensor:
    return terms.new_zeros(size, *terms.shape[1:]).index_add_(0, index, terms)


def gathered(x: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    """`x[index]`, read along the rows of its memory, which gives its gradient that layout too."""
    is_transposed = x.stride(0) == 1
    return x.T.index_select(1, index).T if is_transposed else x.index_select(0, index)


def segment_softmax(e: Any, v: torch.Tensor) -> torch.Tensor:
    weights = (v - v.new_zeros(e.n).scatter_reduce(0, e.i, v.detach(), "amax")[e.i]).exp()
    return weights / scattered(e.i, weights, e.n)[e.i]


# Ours takes the sparse matrix, and the other its entries and values. Both then take `X` and `Y`.
GATHER: Pairs = {
    "A @ X": (
        lambda a, X, Y: a @ X,
        lambda e, v, X, Y: scattered(e.i, v[:, None] * gathered(X, e.j), e.n),
    ),
    "A.T @ Y": (
        lambda a, X, Y: a.T @ Y,
        lambda e, v, X, Y: scattered(e.j, v[:, None] * gathered(Y, e.i), e.m),
    ),
    "X.T @ A.T": (
        lambda a, X, Y: X.T @ a.T,
        lambda e, v, X, Y: scattered(e.i, v[:, None] * gathered(X, e.j), e.n).T,
    ),
    "F.linear": (
        lambda a, X, Y: torch.nn.functional.linear(a, X.T),
        lambda e, v, X, Y: scattered(e.i, v[:, None] * gathered(X, e.j), e.n),
    ),
    "einsum": (
        lambda a, X, Y: sparsa.einsum("ij,jk->ik", a, X),
        lambda e, v, X, Y: scattered(e.i, v[:, None] * gathered(X, e.j), e.n),
    ),
    "matmul mean": (
        lambda a, X, Y: sparsa.matmul(a, X, "mean"),
        lambda e, v, X, Y: (
            scattered(e.i, v[:, None] * gathered(X, e.j), e.n)
            / e.i.bincount(minlength=e.n).clamp(min=1)[:, None]
        ),
    ),
    "sampled_matmul": (
        lambda a, X, Y: sparsa.sampled_matmul(Y, X.T, a),
        lambda e, v, X, Y: (gathered(Y, e.i) * gathered(X, e.j)).sum(1),
    ),
    "sampled_add": (
        lambda a, X, Y: sparsa.sampled_add(Y[:, :1], X[:, 0], a),
        lambda e, v, X, Y: Y[:, 0][e.i] + X[:, 0][e.j],
    ),
    "A * x": (lambda a, X, Y: a * X[:, 0], lambda e, v, X, Y: v * X[:, 0][e.j]),
    "sum(1)": (lambda a, X, Y: a.sum(1), lambda e, v, X, Y: scattered(e.i, v, e.n)),
    "softmax(1)": (lambda a, X, Y: a.softmax(1), lambda e, v, X, Y: segment_softmax(e, v)),
}
READS_NO_DENSE = ("sum(1)", "softmax(1)")

# Each function takes two COO matrices, `X` and `Y`.
TORCH_SPARSE: Pairs = {
    "A @ X": same(lambda a, b, X, Y: a @ X),
    "Y.T @ A": same(lambda a, b, X, Y: Y.T @ a),
    "A + B": same(lambda a, b, X, Y: a + b),
    "A * B": same(lambda a, b, X, Y: a * b),
    "2 * A": same(lambda a, b, X, Y: 2 * a),
    "torch.sin": same(lambda a, b, X, Y: torch.sin(a)),
    "sum(1)": same(lambda a, b, X, Y: a.sum(1)),
    "softmax(1)": same(lambda a, b, X, Y: torch.sparse.softmax(a, 1)),
    "torch.cat": same(lambda a, b, X, Y: torch.cat([a, b])),
}

# Each function takes a matrix, `X` and `Y`.
JAX_SPARSE: Pairs = {
    "A @ X": same(lambda a, X, Y: a @ X),
    "A @ W.T": same(lambda a, X, Y: a @ X.reshape(WIDTH, -1).T),
    "Y.T @ A": same(lambda a, X, Y: Y.T @ a),
    "sampled_matmul": (
        lambda a, X, Y: sparsa.sampled_matmul(Y, X.T, a).values(),
        lambda a, X, Y: bcoo_dot_general_sampled(
            Y, X, a.indices, dimension_numbers=(([1], [1]), ([], []))
        ),
    ),
    "sum(1)": (lambda a, X, Y: a.sum(1), lambda a, X, Y: a.sum(1).todense()),
}


@functools.cache
def matrices(size: str, layout: str) -> list[Any]:
    return [random_tensor(*SHAPES[size], layout, seed) for seed in range(2)]


@functools.cache
def dense_operands(size: str) -> SimpleNamespace:
    (n, m), rng = SHAPES[size][0], np.random.default_rng(0)
    X, Y = (rng.random((length, WIDTH), np.float32) for length in (m, n))
    rows = rng.integers(n, size=n // 8)
    return SimpleNamespace(X=X, Y=Y, x=X[:, 0].copy(), y=Y[:, 0].copy(), rows=rows)


def chosen(selection: Selection, group: str, pairs: Pairs) -> list[Any]:
    return [(name, *pair) for name, pair in pairs.items() if selection.takes(group, name)]


def beside_scipy(selection: Selection, size: str) -> Iterator[Row]:
    d = dense_operands(size)
    for name, ours, other in chosen(selection, group := "new pattern / SciPy", SCIPY):
        for layout in ("csr", "csc", "coo"):
            theirs = [a.to_scipy() for a in matrices(size, layout)]
            # SciPy indexes COO by scanning it, so its users convert first.
            if layout != "coo" or not name.startswith("A["):
                time = seconds(ours, lambda s=theirs: (*map(sparsa.to_sparse, s), d))
                base = seconds(functools.partial(other, *theirs, d))
                yield Row(group, name, f"{size} {layout}", time, base)
    for name, ours, other in chosen(selection, group := "reused pattern / SciPy", SCIPY):
        own = matrices(size, "csr")
        base = seconds(functools.partial(other, *[a.to_scipy() for a in own], d))
        yield Row(group, name, size, seconds(functools.partial(ours, *own, d)), base)


def beside_scipy_solvers(selection: Selection, size: str) -> Iterator[Row]:
    side = {"small": 6, "large": 60}.get(size)
    for name, ours, other in chosen(
        selection, group := "new pattern / SciPy", SOLVERS if side else {}
    ):
        line = sp.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(side, side))
        a, b = sp.csr_array(sp.kronsum(line, line)), np.ones(side * side)
        time = seconds(ours, lambda a=a, b=b: (sparsa.to_sparse(a), b))
        yield Row(group, name, size, time, seconds(functools.partial(other, a, b)))


def beside_gathers(selection: Selection, size: str) -> Iterator[Row]:
    a, d = matrices(size, "csr")[0].to_backend("torch"), dense_operands(size)
    i, j = a.to_sparse(layout="coo").indices()
    entries = SimpleNamespace(i=i, j=j, n=a.shape[0], m=a.shape[1])
    forms = {"contiguous": lambda x: x, **STRIDES, "bfloat16": lambda x: x.bfloat16()}
    for form, convert in forms.items():
        arrays = [convert(torch.from_numpy(x)) for x in (d.X, d.Y)]
        arrays = [a.values().to(arrays[0].dtype), *arrays]
        for group, run in [
            ("PyTorch / gather and index_add", functools.partial),
            ("PyTorch backward / gather and index_add", with_gradients),
        ]:
            for name, ours, other in chosen(selection, group, GATHER):
                if form == "contiguous" or not (size == "small" or name in READS_NO_DENSE):
                    time = seconds(run(lambda v, *x, f=ours: f(a.with_values(v), *x), *arrays))
                    base = seconds(run(functools.partial(other, entries), *arrays))
                    yield Row(group, name, f"{size} {form}", time, base)


def beside_torch_sparse(selection: Selection, size: str) -> Iterator[Row]:
    own, d = [a.to_backend("torch") for a in matrices(size, "coo")], dense_operands(size)
    theirs, dense = [a.to_torch_sparse() for a in own], list(map(torch.from_numpy, (d.X, d.Y)))
    for name, ours, other in chosen(selection, group := "PyTorch / torch.sparse", TORCH_SPARSE):
        times = [
            seconds(functools.partial(f, *x, *dense)) for f, x in [(ours, own), (other, theirs)]
        ]
        yield Row(group, name, size, *times)


def beside_bcoo(selection: Selection, size: str) -> Iterator[Row]:
    a, d = matrices(size, "coo")[0].to_backend("jax"), dense_operands(size)
    arrays, indices = [a.values(), *map(jax.numpy.asarray, (d.X, d.Y))], a.indices().T
    makers = [a.with_values, lambda values: BCOO((values, indices), shape=a.shape)]

    def gradient(f: Callable[..., Any]) -> Callable[..., Any]:
        return jax.jit(jax.grad(lambda *x: (f(*x) ** 2).sum(), (0, 1, 2)))

    def timed(f: Callable[..., Any]) -> float:
        return seconds(lambda: jax.block_until_ready(f(*arrays)))

    for mode, transform in {
        "JAX": lambda f: f,
        "jax.jit": jax.jit,
        "jax.grad in jit": gradient,
    }.items():
        for name, *pair in chosen(selection, group := f"{mode} / BCOO", JAX_SPARSE):
            times = [
                timed(transform(lambda v, *x, f=f, make=make: values_of(f(make(v), *x))))
                for f, make in zip(pair, makers, strict=True)
            ]
            yield Row(group, name, size, *times)


def rows(selection: Selection) -> Iterator[Row]:
    for beside in (
        beside_scipy,
        beside_scipy_solvers,
        beside_gathers,
        beside_torch_sparse,
        beside_bcoo,
    ):
        for size in SHAPES:
            yield from beside(selection, size)
