"""Times direct solves and determinants beside SciPy and CHOLMOD, and prints Markdown tables.

Sparsa runs through PyTorch, forward and backward, with new values on a known pattern. The others
factorise and solve twice, which is the least that a gradient needs. CHOLMOD reuses its analysis,
and is shown if CVXOPT is installed. Each figure is the best of the repeats.
"""

import argparse
import itertools
import math
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import machine
import numpy as np
import scipy.sparse.linalg
import torch
from report import table, write

import sparsa

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.problems import poisson, stokes

SCALES = (1 + step / 1024 for step in itertools.count())
KINDS = {"cholesky": "positive definite", "ldl": "indefinite", "lu": "unsymmetric"}
LARGEST_SPLU = 100_000
"""SciPy takes minutes beyond this order in three dimensions."""


def milliseconds(run: Callable[[float], object], repeats: int) -> float:
    """`run` gets a new number each time, to scale its values by. A slow one is repeated less."""
    best, spent = math.inf, 0.0
    for scale in itertools.islice(SCALES, repeats):
        start = time.perf_counter()
        run(scale)
        taken = time.perf_counter() - start
        best, spent = min(best, taken), spent + taken
        if spent > 2:
            break
    return 1e3 * best


def cholmod(matrix: scipy.sparse.csc_array, repeats: int) -> float | None:
    try:
        import cvxopt.cholmod
    except ImportError:
        return None
    lower = scipy.sparse.tril(matrix, format="coo")
    ours = cvxopt.spmatrix(lower.data, lower.row.tolist(), lower.col.tolist(), lower.shape)
    factor = cvxopt.cholmod.symbolic(ours)

    def run(scale: float) -> None:
        cvxopt.cholmod.numeric(ours * scale, factor)
        for _ in range(2):
            cvxopt.cholmod.solve(factor, cvxopt.matrix(1.0, (lower.shape[0], 1)))

    return milliseconds(run, repeats)


def kind_of(a: sparsa.SparseTensor) -> str:
    for method in ("cholesky", "ldl"):
        try:
            sparsa.linalg.factorize(a, method)
        except np.linalg.LinAlgError:
            continue
        return method
    return "lu"


def time_solve(a: sparsa.SparseTensor, repeats: int, ratios: list[float]) -> list[str]:
    matrix, b = a.to_scipy().tocsc(), torch.ones(a.shape[0], dtype=a.dtype)

    def ours(scale: float) -> None:
        scaled = (a * scale).requires_grad_()
        sparsa.linalg.solve(scaled, b).real.sum().backward()

    def theirs(scale: float) -> None:
        factors = scipy.sparse.linalg.splu(matrix * scale)
        factors.solve(b.numpy())
        factors.solve(b.numpy(), "H")

    first, again, kind = milliseconds(ours, 1), milliseconds(ours, repeats), kind_of(a)
    splu = milliseconds(theirs, 2) if a.shape[0] <= LARGEST_SPLU else None
    best = cholmod(matrix, repeats) if kind == "cholesky" else None
    ratios += [best / again] if best else []
    peers = [f"{each:,.1f} ({each / again:.1f}×)" if each else "" for each in (splu, best)]
    return [KINDS[kind], f"{first:,.1f}", f"{again:,.1f}", *peers]


def time_pivots(a: sparsa.SparseTensor, repeats: int) -> list[str]:
    def timed(f: Callable[[sparsa.SparseTensor], torch.Tensor], gradient: bool) -> float:
        def run(scale: float) -> None:
            result = f((a * scale).requires_grad_(gradient))
            if gradient:
                result.real.sum().backward()

        return milliseconds(run, repeats)

    b = torch.ones(a.shape[0], dtype=a.dtype)
    solve = timed(lambda a: sparsa.linalg.solve(a, b), False)
    uses = (
        lambda a: sparsa.linalg.slogdet(a).logabsdet,
        lambda a: sparsa.linalg.selected_inverse(a).values(),
    )
    times = [timed(f, gradient) for f in uses for gradient in (False, True)]
    return [f"{solve:,.1f}", *[f"{each / solve:.1f}" for each in times]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with Matrix Market files, perhaps in `matrices`")
    parser.add_argument("--repeats", type=int, default=9)
    parser.add_argument("--write", type=Path, help="a page whose tables are replaced")
    args = parser.parse_args()
    # PyTorch's first backward pass starts its engine, which is no cost of a solve.
    torch.ones(1, requires_grad=True).sum().backward()
    folder = args.folder / "matrices" if (args.folder / "matrices").is_dir() else args.folder
    real = {path.name.split(".mtx")[0]: sparsa.load(path) for path in sorted(folder.glob("*.mtx*"))}
    made = {"Stokes, 111²": stokes(111), "Poisson, 50³": poisson(50, 50, 50)}
    solves, pivots, ratios = [], [], []
    for name, given in {**real, **made}.items():
        a = sparsa.to_sparse(given).to_backend("torch")
        try:
            solves.append([name, f"{a.shape[0]:,}", *time_solve(a, args.repeats, ratios)])
        except ValueError:
            continue
        pivots += [[name, *time_pivots(a, 3)]] if a.shape[0] <= LARGEST_SPLU else []
    header = ["Matrix", "Order", "Kind", "First call", "New values", "`splu`", "CHOLMOD"]
    parts = [machine.described("torch", "scipy"), table(header, solves)]
    if ratios:
        parts.append(f"Over CHOLMOD: {statistics.geometric_mean(ratios):.2f}×.")
    header = ["Matrix", "`solve` (ms)", "`slogdet`", "with gradient", "`selected_inverse`"]
    sections = {"solves": "\n\n".join(parts), "pivots": table([*header, "with gradient"], pivots)}
    print(*sections.values(), sep="\n\n")
    if args.write:
        write(args.write, sections)


if __name__ == "__main__":
    main()
