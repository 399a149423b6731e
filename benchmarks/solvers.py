"""Times our solvers beside the strongest libraries, each in a process of its own.

A direct solve is a factorisation and one substitution, with whatever checks a library makes. A
first call also analyses the pattern. Multigrid includes its whole set-up. Results must agree.
"""

import argparse
import contextlib
import functools
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import machine
import numpy as np
import scipy.io
import scipy.sparse as sp
from report import table, write
from timing import OURS, Started, interleaved
from workers import Worker

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import meshes

PEERS = {
    "direct": ["CHOLMOD", "PARDISO", "MUMPS"],
    "multigrid": ["hypre", "PyAMG"],
    "eigenpairs": ["CHOLMOD"],
    "batch": ["klujax"],
}
KINDS = {"cholesky": "Cholesky", "ldl": "LDLᵀ", "lu": "LU", "symmetric": "Complex symmetric"}
REAL = {
    "cholesky": ["bcsstk16", "bcsstk17", "bcsstk18", "s1rmq4m1", "shallow_water1"],
    "lu": ["af23560", "memplus", "conf5.0-00l4x4-1000"],
}
MESHED: dict[str, list[tuple[str, Callable[[Any], Any], tuple[int, int]]]] = {
    "cholesky": [
        ("diffusion", meshes.diffusion, (200_000, 50_000)),
        ("elasticity", meshes.elasticity, (60_000, 15_000)),
    ],
    "ldl": [
        ("Stokes", meshes.stokes, (12_000, 1_700)),
        ("Helmholtz", meshes.helmholtz, (150_000, 40_000)),
    ],
    "lu": [("advection", meshes.advection, (150_000, 30_000))],
    "symmetric": [("Helmholtz", lambda mesh: meshes.helmholtz(mesh, 0.1), (100_000, 25_000))],
}
"""For each kind its equations, and the points of their meshes in two and in three dimensions."""


class Case(NamedTuple):
    group: str
    name: str
    function: str
    arguments: Callable[[], tuple[Any, ...]]


def cases(folder: Path | None, scale: float) -> Iterator[Case]:
    @functools.lru_cache(1)
    def meshed(equation: Callable[[Any], Any], points: int, dim: int) -> Any:
        return equation(meshes.Mesh(points * scale, [1] * dim))

    def beam() -> tuple[Any, ...]:
        mesh = meshes.Mesh(33_500 * scale, [10, 1, 1])
        return meshes.elasticity(mesh), meshes.rigid_motions(mesh), 3

    def batch() -> tuple[Any, ...]:
        a = meshes.advection(meshes.Mesh(232, [1.07, 1]))
        return a, a.data * np.random.default_rng(0).uniform(0.95, 1.05, (int(1000 * scale), a.nnz))

    def case(group: str, name: str, function: str, matrix: Callable[[], Any], *rest: Any) -> Case:
        return Case(group, name, function, lambda: (matrix(), *rest))

    for kind, title in KINDS.items():
        paths = [p for name in REAL.get(kind, []) if folder for p in folder.rglob(f"{name}.mtx*")]
        inputs = {path.name.split(".mtx")[0]: functools.partial(read, path) for path in paths}
        for name, equation, sizes in MESHED[kind]:
            for dim, points in enumerate(sizes, 2):
                inputs[f"{name}, {dim}-D"] = functools.partial(meshed, equation, points, dim)
        for name, matrix in inputs.items():
            yield case(f"{title}, first call", name, "direct", matrix, kind, True)
            yield case(f"{title}, new values", name, "direct", matrix, kind, False)
    for dim, points in (2, 400_000), (3, 150_000):
        name, matrix = f"diffusion, {dim}-D", functools.partial(meshed, meshes.diffusion)
        large, small = (functools.partial(matrix, own, dim) for own in (points, points // 6))
        yield case("Multigrid CG, diffusion", name, "multigrid", large, None, dim)
        yield case("`eigsh`, 8 lowest", name, "eigenpairs", small, 8, True)
        yield case("`eigsh`, 8 highest", name, "eigenpairs", small, 8, False)
    yield Case("Multigrid CG, elasticity", "beam", "multigrid", beam)
    yield Case("1,000 small systems", "advection, 2-D", "batch", batch)


def read(path: Path) -> sp.csr_array:
    return sp.csr_array(scipy.io.mmread(path))


def measured(case: Case, peers: list[str]) -> tuple[int, dict[str, Any], dict[str, float]]:
    """The order of the matrix, each contender's time, and the memory that its first call added."""
    arguments, memory = case.arguments(), {}

    def start(name: str) -> Started:
        module = "sparsa_solvers" if name == OURS else name.lower()
        # A peer from conda-forge has an environment of its own.
        own = Path(sys.prefix, module, "bin/python")
        worker = stack.enter_context(Worker(module, str(own) if own.exists() else sys.executable))
        before = worker.ask("load")
        started = worker.start(case.function, *arguments)
        memory[name] = worker.ask("memory") - before
        return started

    with contextlib.ExitStack() as stack:
        starts = {name: functools.partial(start, name) for name in [OURS, *peers]}
        return arguments[0].shape[0], interleaved(starts, tolerance=1e-2, budget=2), memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="with the real matrices")
    parser.add_argument("--only", nargs="*", default=[], help="words that a case's title must have")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the size of each mesh")
    parser.add_argument("--alone", action="store_true", help="leaves out the peers")
    parser.add_argument("--write", type=Path, help="a page whose table is replaced")
    args = parser.parse_args()
    ratios: dict[tuple[str, str], list[tuple[float, float, str]]] = defaultdict(list)
    for case in cases(args.folder, args.scale):
        if not all(word in f"{case.group} {case.name}" for word in args.only):
            continue
        order, times, memory = measured(case, [] if args.alone else PEERS[case.function])
        timed = {name: time for name, time in times.items() if not isinstance(time, str)}
        cells = [f"{n} {1e3 * t:,.1f} ms, {memory[n] / 1e6:,.0f} MB" for n, t in timed.items()]
        cells += [f"{name}: {why}" for name, why in times.items() if why and name not in timed]
        print(f"{case.group}; {case.name} ({order:,}): {'; '.join(cells)}", flush=True)
        ours = timed.pop(OURS)
        best = [min(timed, key=timed.__getitem__)] if timed else []
        for peer in timed if case.function == "multigrid" else best:
            title = {"direct": "the best", "eigenpairs": "ARPACK"}.get(case.function, peer)
            found = timed[peer] / ours, memory[OURS] / memory[peer], case.name
            ratios[case.group, title].append(found)
    rows = []
    for key, found in ratios.items():
        speed, memory = (statistics.geometric_mean(own[k] for own in found) for k in (0, 1))
        worst = min(found)
        rows.append([*key, f"**{speed:.2f}×**", f"{worst[0]:.2f}× ({worst[2]})", f"{memory:.1f}×"])
    header = ["Work", "Against", "Speed-up", "Worst case", "Our peak memory over theirs"]
    text = f"{machine.described('mkl', 'pyamg', 'klujax')}\n\n{table(header, rows)}"
    print(text)
    if args.write:
        write(args.write, {"solvers": text})


if __name__ == "__main__":
    main()
