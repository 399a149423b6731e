"""Times a solve and its gradient beside SciPy and CHOLMOD, and prints Markdown tables.

Sparsa runs through PyTorch, forward and backward, with new values on a known pattern. The others
factorise and solve twice, which is the least that a gradient needs. CHOLMOD reuses its analysis,
and is shown if CVXOPT is installed. Each figure is the best of the repeats.
"""

import argparse
import itertools
import math
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import scipy.sparse.linalg
import torch

import sparsa

SCALES = (1 + step / 1024 for step in itertools.count())


def milliseconds(run: Callable[[float], object], repeats: int) -> float:
    """`run` gets a new number each time, to scale its values by."""
    best = math.inf
    for scale in itertools.islice(SCALES, repeats):
        start = time.perf_counter()
        run(scale)
        best = min(best, time.perf_counter() - start)
    return 1e3 * best


def cholmod(matrix: scipy.sparse.csc_array, repeats: int) -> str:
    try:
        import cvxopt.cholmod
    except ImportError:
        return "not installed"
    lower = scipy.sparse.tril(matrix, format="coo")
    ours = cvxopt.spmatrix(lower.data, lower.row.tolist(), lower.col.tolist(), lower.shape)
    factor = cvxopt.cholmod.symbolic(ours)

    def run(scale: float) -> None:
        cvxopt.cholmod.numeric(ours * scale, factor)
        for _ in range(2):
            cvxopt.cholmod.solve(factor, cvxopt.matrix(1.0, (lower.shape[0], 1)))

    return f"{milliseconds(run, repeats):.1f}"


def is_positive_definite(a: sparsa.SparseTensor) -> bool:
    try:
        sparsa.linalg.factorize(a, "cholesky")
    except np.linalg.LinAlgError:
        return False
    return True


def time_solve(a: sparsa.SparseTensor, repeats: int) -> list[str]:
    matrix, b = a.to_scipy().tocsc(), torch.ones(a.shape[0], dtype=a.dtype)

    def ours(scale: float) -> None:
        scaled = (a * scale).requires_grad_()
        sparsa.linalg.solve(scaled, b).real.sum().backward()

    def theirs(scale: float) -> None:
        factors = scipy.sparse.linalg.splu(matrix * scale)
        factors.solve(b.numpy())
        factors.solve(b.numpy(), "H")

    first, again = milliseconds(ours, 1), milliseconds(ours, repeats)
    splu, definite = milliseconds(theirs, repeats), is_positive_definite(a)
    return [
        "positive definite" if definite else "unsymmetric",
        *(f"{each:.1f}" for each in (first, again, splu)),
        f"{splu / again:.1f}×",
        cholmod(matrix, repeats) if definite else "",
    ]


def time_logdet(a: sparsa.SparseTensor, repeats: int) -> list[str]:
    def both(scale: float) -> None:
        sparsa.linalg.slogdet((a * scale).requires_grad_()).logabsdet.backward()

    value = milliseconds(lambda scale: sparsa.linalg.slogdet(a * scale), repeats)
    gradient = milliseconds(both, repeats)
    return [f"{value:.1f}", f"{gradient:.1f}", f"{gradient / value:.1f}×"]


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a folder of Matrix Market files")
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    # PyTorch's first backward pass starts its engine, which is no cost of a solve.
    torch.ones(1, requires_grad=True).sum().backward()
    matrices = {}
    print_header(
        "Matrix", "Order", "Kind", "First call (ms)", "New values (ms)", "`splu` (ms)", "Speed-up",
        "CHOLMOD (ms)",
    )  # fmt: skip
    for path in sorted(args.folder.glob("*.mtx*")):
        name, a = path.name.split(".mtx")[0], sparsa.load(path).to_backend("torch")
        if a.shape[0] != a.shape[1]:
            continue
        try:
            print_row(name, f"{a.shape[0]:,}", *time_solve(a, args.repeats))
        except np.linalg.LinAlgError:
            continue
        matrices[name] = a
    print_header("Matrix", "`slogdet` (ms)", "With its gradient (ms)", "Ratio")
    for name, a in matrices.items():
        print_row(name, *time_logdet(a, args.repeats))


if __name__ == "__main__":
    main()
