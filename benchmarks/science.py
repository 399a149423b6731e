"""Times whole scientific jobs beside SciPy: a fit, a stiff equation, and eigenproblems.

Each is run once, set-up included, after a small one has warmed up both sides. Results must agree.
"""

import argparse
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import machine
import numpy as np
import pyamg
import scipy.integrate
import scipy.optimize
import scipy.sparse as sp
import scipy.sparse.linalg
import torch
from report import table, write
from scipy.spatial.transform import Rotation

import sparsa

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import meshes, problems

Job = tuple[str, str, Callable[[], Any], Callable[[], Any], float]
"""Its name, its peer, a function for each side, and the relative tolerance of their results."""


def projected(xp: Any, cameras: Any, points: Any) -> Any:
    """Each camera has a rotation vector, a shift, a focal length and two radial distortions."""
    angle = xp.sqrt((cameras[:, :3] ** 2).sum(1)[:, None])
    axis, cos = cameras[:, :3] / angle, xp.cos(angle)
    turned = cos * points + xp.sin(angle) * xp.linalg.cross(axis, points)
    seen = turned + (1 - cos) * (axis * points).sum(1)[:, None] * axis + cameras[:, 3:6]
    image = -seen[:, :2] / seen[:, 2:]
    square = (image**2).sum(1)[:, None]
    return image * cameras[:, 6:7] * (1 + square * (cameras[:, 7:8] + square * cameras[:, 8:]))


def bundle(scale: float) -> Iterator[Job]:
    yield adjustment(scale, "an object", 0)
    yield adjustment(scale, "a street", 1)


def adjustment(scale: float, scene: str, stride: float) -> Job:
    """Four nearby cameras see each point. Each stands a `stride` further on than the last."""
    rng, views, count = np.random.default_rng(0), max(6, int(49 * scale)), int(7850 * scale)
    sizes = np.array([0.3, 0.3, 0.3, 1, 1, 1, 20, 0.01, 0.001])
    cameras = rng.normal(size=(views, 9)) * sizes + [0, 0, 0, 0, 0, -8, 500, 0, 0]
    points, which = rng.normal(size=(count, 3)), np.repeat(np.arange(count), 4)
    first = rng.integers(views - 5, size=(count, 1))
    by = (first + np.array([0, 1, 3, 5])).ravel()
    points[:, :1] += stride * (first + 2.5 - views / 2)
    stands = np.outer(stride * (np.arange(views) - views / 2), [1, 0, 0])
    cameras[:, 3:6] -= Rotation.from_rotvec(cameras[:, :3]).apply(stands)
    pixels = projected(np, cameras[by], points[which]) + rng.normal(size=(len(by), 2))
    cameras += 0.01 * sizes * rng.normal(size=cameras.shape)
    points += 0.05 * rng.normal(size=points.shape)

    def ours() -> Any:
        i, j, data = map(torch.tensor, (by, which, pixels))

        def f(x: Any) -> Any:
            return projected(torch, x[0][i], x[1][j]) - data

        start = torch.tensor(cameras), torch.tensor(points)
        return f(sparsa.linalg.least_squares(f, start, rtol=1e-3)).square().sum() / 2

    def theirs() -> Any:
        def f(x: Any) -> Any:
            own, rest = x[: 9 * views].reshape(-1, 9), x[9 * views :].reshape(-1, 3)
            return (projected(np, own[by], rest[which]) - pixels).ravel()

        blocks = [
            sp.kron(sp.eye_array(n, format="csr")[k], np.ones((2, width)))
            for n, k, width in [(views, by, 9), (count, which, 3)]
        ]
        start = np.concatenate([cameras.ravel(), points.ravel()])
        options = {
            "jac_sparsity": sp.hstack(blocks),
            "x_scale": "jac",
            "ftol": 1e-6,
            "max_nfev": 100,
        }
        return scipy.optimize.least_squares(f, start, **options).cost

    return (
        f"Bundle adjustment, {scene}, {9 * views + 3 * count:,} unknowns",
        "`least_squares`",
        ours,
        theirs,
        1e-3,
    )


def stiff(scale: float) -> Iterator[Job]:
    side, steps, end = int(100 * scale**0.5), 100, 1.0
    diffusion = sp.csr_array(-0.01 * side**2 * problems.poisson(side, side))
    wave = np.sin(np.pi * (np.arange(side) + 1) / (side + 1))
    start, eye = np.outer(wave, wave**2).ravel() * 0.9, sp.eye_array(side**2)

    def ours() -> Any:
        """Second-order backward differences, with new factors in every tenth step."""
        spread, identity = (sparsa.to_sparse(own).to_backend("torch") for own in (diffusion, eye))
        rate = torch.tensor(5.0, dtype=torch.float64, requires_grad=True)
        before = u = torch.tensor(start)

        def f(v: Any, known: Any, h: float) -> Any:
            return v - known - h * (spread @ v + rate * (v - v**3))

        for step in range(steps):
            h, known = end / steps * (2 / 3 if step else 1), (4 * u - before) / 3
            if step % 10 == 1 or step == 0:
                slopes = (rate * (1 - 3 * u**2)).detach()
                factors = sparsa.linalg.factorize(identity * (1 - h * slopes) - h * spread)
            before, u = u, sparsa.linalg.root(f, 2 * u - before, known, h, jac=factors, rtol=1e-6)
        return u.detach()

    def theirs() -> Any:
        """Its steps are no longer than ours."""
        return scipy.integrate.solve_ivp(
            lambda t, v: diffusion @ v + 5 * (v - v**3),
            (0, end),
            start,
            "BDF",
            [end],
            jac=lambda t, v: diffusion + sp.diags_array(5 * (1 - 3 * v**2)),
            max_step=end / steps,
            rtol=1e-6,
            atol=1e-9,
        ).y[:, 0]

    yield f"100 implicit steps, {side**2:,} unknowns", "BDF", ours, theirs, 1e-2


def laplacian(scale: float) -> Iterator[Job]:
    a = sp.csr_array(meshes.diffusion(meshes.Mesh(401_000 * scale, [1, 1])))

    def ours() -> Any:
        return sparsa.linalg.eigsh(
            sparsa.to_sparse(a), 10, which="SA", tol=1e-8, preconditioner="amg"
        )[0]

    def theirs() -> Any:
        narrow = sp.csr_matrix((a.data, a.indices.astype("i"), a.indptr.astype("i")))
        inverse = pyamg.smoothed_aggregation_solver(narrow).aspreconditioner()
        start = np.random.default_rng(0).normal(size=(a.shape[0], 10))
        options = {"M": inverse, "tol": 1e-8, "maxiter": 500, "largest": False}
        return np.sort(scipy.sparse.linalg.lobpcg(a, start, **options)[0])

    yield f"10 lowest pairs, {a.shape[0]:,} nodes", "LOBPCG with PyAMG", ours, theirs, 1e-8


def unsymmetric(scale: float) -> Iterator[Job]:
    def job(name: str, a: Any, sigma: float | None) -> Job:
        def run(eigs: Callable[..., Any], matrix: Any) -> Any:
            return np.sort(abs(eigs(matrix, 6, sigma=sigma)[0]))

        sides = (
            lambda: run(sparsa.linalg.eigs, sparsa.to_sparse(a)),
            lambda: run(scipy.sparse.linalg.eigs, a),
        )
        return f"`eigs`, {name}, {a.shape[0]:,} rows", "ARPACK", *sides, 1e-8

    for dim, points in (2, 60_000), (3, 25_000):
        mesh = meshes.Mesh(points * scale, [1] * dim)
        a = sp.csr_array(0.9 * meshes.diffusion(mesh) + 0.1 * meshes.advection(mesh))
        yield job(f"largest, {dim}-D", a, None)
        yield job(f"nearest to 0, {dim}-D", a, 0.0)


JOBS = {own.__name__: own for own in (bundle, stiff, laplacian, unsymmetric)}


def timed(run: Callable[[], Any]) -> tuple[float, np.ndarray]:
    began, result = time.perf_counter(), run()
    return time.perf_counter() - began, np.asarray(result)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--scale", type=float, default=1, help="multiplies the size of each job")
    parser.add_argument("--write", type=Path, help="a page whose table is replaced")
    args, rows = parser.parse_args(), []
    warnings.simplefilter("ignore", UserWarning)
    for make in map(JOBS.get, args.only):
        for job in make(0.02):
            job[2](), job[3]()
        for name, peer, ours, theirs, tolerance in make(args.scale):
            (own, found), (other, expected) = timed(ours), timed(theirs)
            np.testing.assert_allclose(found, expected, tolerance, tolerance * abs(expected).min())
            rows.append([name, f"{own:.2f}", peer, f"{other:.2f}", f"**{other / own:.1f}×**"])
            print(*rows[-1], sep="; ", flush=True)
    header = ["Job", "Sparsa (s)", "SciPy's", "SciPy (s)", "Speed-up"]
    if args.write:
        write(
            args.write,
            {"science": f"{machine.described('scipy', 'pyamg', 'torch')}\n\n{table(header, rows)}"},
        )


if __name__ == "__main__":
    main()
