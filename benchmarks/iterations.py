"""Times iterations, least squares and exponentials beside SciPy.

Every time includes the set-up from the values. The pattern has been seen before, except in the
column for the first call. Results must agree.
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import machine
import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg as scipy_linalg
from report import table, write
from timing import Unavailable, contest

import sparsa
from sparsa import linalg

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.problems import convection, poisson, scattered

RTOL = 1e-8
Solve = Callable[[Any, Any], Any]


def converged(result: tuple[Any, int]) -> Any:
    if result[1]:
        raise Unavailable("does not converge")
    return result[0]


def scipy_cg(a: Any, b: Any) -> Any:
    return converged(scipy_linalg.cg(a, b, rtol=RTOL, M=sp.diags_array(1 / a.diagonal())))


def scipy_gmres(a: Any, b: Any) -> Any:
    inverse = scipy_linalg.LinearOperator(a.shape, scipy_linalg.spilu(a.tocsc()).solve)
    return converged(scipy_linalg.gmres(a, b, rtol=RTOL, M=inverse, restart=30, maxiter=30))


def scipy_lstsq(a: Any, b: Any) -> Any:
    return scipy_linalg.lsqr(a, b, atol=1e-14, btol=1e-14)[0]


def iterating(method: str, preconditioner: str) -> Solve:
    return lambda a, b: linalg.solve(a, b, method, rtol=RTOL, preconditioner=preconditioner)


def cases(folder: Path | None) -> Iterator[tuple[str, Any, Solve, str, Solve]]:
    cube = poisson(64, 64, 64)
    for name, matrix in {"300²": poisson(300, 300), "64³": cube}.items():
        yield f"CG, Poisson {name}", matrix, iterating("cg", "jacobi"), "`cg`", scipy_cg
    unsymmetric = {"convection 300²": convection(300)}
    for name in ("af23560", "memplus"):
        for path in folder.rglob(f"{name}.mtx*") if folder else ():
            unsymmetric[name] = sp.csr_array(sparsa.load(path).to_scipy())
    for name, matrix in unsymmetric.items():
        yield f"GMRES with ILU, {name}", matrix, iterating("gmres", "ilu"), "`spilu`", scipy_gmres
    smoothing = sp.vstack([poisson(200, 200), 0.3 * sp.eye_array(40_000)], format="csr")
    tall = {"random 200,000 × 50,000": scattered(200_000, 50_000, 5), "smoothing 200²": smoothing}
    for name, matrix in tall.items():
        yield f"`lstsq`, {name}", matrix, linalg.lstsq, "`lsqr`", scipy_lstsq
    heat, waves = -20 * poisson(300, 300), 5j * poisson(40, 40, 40)
    for name, matrix in {"heat 300²": heat, "Schrödinger 40³": waves}.items():
        theirs = scipy_linalg.expm_multiply
        yield f"`expm_multiply`, {name}", matrix, linalg.expm_multiply, "SciPy's", theirs


def row(title: str, matrix: Any, ours: Solve, peer: str, theirs: Solve) -> list[str]:
    a, b = sparsa.to_sparse(matrix), np.random.default_rng(0).standard_normal(matrix.shape[0])
    start = time.perf_counter()
    ours(a, b)
    first = time.perf_counter() - start
    runs = {"ours": lambda: lambda: ours(a, b), peer: lambda: lambda: theirs(matrix, b)}
    own, other = contest(runs, lambda x: [x]).values()
    cells = [title, f"{1e3 * first:,.0f}", f"{1e3 * float(own):,.0f}", peer]
    if isinstance(other, str):
        return [*cells, other, ""]
    return [*cells, f"{1e3 * other:,.0f}", f"{other / float(own):.1f}×"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="with af23560 and memplus")
    parser.add_argument("--only", default="", help="a part of the titles to run")
    parser.add_argument("--write", type=Path, help="a page whose table is replaced")
    args = parser.parse_args()
    rows = [row(*case) for case in cases(args.folder) if args.only in case[0]]
    header = ["Work", "First call (ms)", "Again (ms)", "Peer", "Peer (ms)", "Speed-up"]
    text = f"{machine.described('scipy')}\n\n{table(header, rows)}"
    print(text)
    if args.write:
        write(args.write, {"iterations": text})


if __name__ == "__main__":
    main()
