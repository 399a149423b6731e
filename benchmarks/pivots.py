"""Times determinants and selected inverses against a solve, and prints a Markdown table.

Each runs through PyTorch, with new values on a known pattern, and is the best of three calls.
"""

import argparse
import contextlib
import itertools
import math
import sys
import time
from collections.abc import Callable
from pathlib import Path

import machine
import torch
from report import table, write

import sparsa

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.problems import stokes

SCALES = (1 + step / 1024 for step in itertools.count())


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
    parser.add_argument("--write", type=Path, help="a page whose table is replaced")
    args = parser.parse_args()
    # PyTorch's first backward pass starts its engine, which is no cost of a solve.
    torch.ones(1, requires_grad=True).sum().backward()
    folder = args.folder / "matrices" if (args.folder / "matrices").is_dir() else args.folder
    real = {path.name.split(".mtx")[0]: sparsa.load(path) for path in sorted(folder.glob("*.mtx*"))}
    rows = []
    for name, given in {**real, "Stokes, 111²": stokes(111)}.items():
        # Some of the matrices are singular, or not square.
        with contextlib.suppress(ValueError):
            rows.append([name, *time_pivots(sparsa.to_sparse(given).to_backend("torch"), 3)])
    header = ["Matrix", "`solve` (ms)", "`slogdet`", "with gradient", "`selected_inverse`"]
    text = f"{machine.described('torch')}\n\n{table([*header, 'with gradient'], rows)}"
    print(text)
    if args.write:
        write(args.write, {"pivots": text})


if __name__ == "__main__":
    main()
