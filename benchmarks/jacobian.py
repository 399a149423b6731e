"""Times sparse Jacobians beside asdex, and counts the colours that each needs for real matrices."""

import argparse
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import machine
import numpy as np
import torch
from contenders import Matrix
from inputs import real_matrices
from report import table, write
from timing import ROUNDS, burst

import sparsa

try:
    import asdex
except ImportError:
    asdex = None


def residual(pad: Callable[[Any], Any], exp: Callable[[Any], Any], side: int) -> Callable:
    """Bratu's problem with the five-point stencil, on a flattened grid."""

    def f(u: Any) -> Any:
        grid = u.reshape(side, side)
        p = pad(grid)
        around = p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2]
        return (4 * grid - around - exp(grid) / side**2).reshape(-1)

    return f


def in_torch(side: int) -> tuple[Callable, Any]:
    f = residual(lambda u: torch.nn.functional.pad(u, (1, 1, 1, 1)), torch.exp, side)
    return f, torch.linspace(0, 1, side**2, dtype=torch.float64)


def in_jax(side: int) -> tuple[Callable, Any]:
    return residual(lambda u: jnp.pad(u, 1), jnp.exp, side), jnp.linspace(0, 1, side**2)


def seconds(run: Callable[[], Any]) -> float:
    run()
    return min(burst(lambda: jax.block_until_ready(run())) for _ in range(2 * ROUNDS))


def once(run: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return jax.block_until_ready(run()), time.perf_counter() - start


def ours_in_torch(f: Callable, u: Any) -> tuple[int, float, Callable, Callable]:
    J = sparsa.jacobian(f)
    first = once(lambda: J(u))[1]
    return J.colors, first - seconds(lambda: J(u)), f, lambda u: J(u).values()


def ours_in_jax(f: Callable, u: Any) -> tuple[int, float, Callable, Callable]:
    J = sparsa.jacobian(f)
    first = once(lambda: jax.eval_shape(lambda u: J(u).values(), u))[1]
    return J.colors, first, jax.jit(f), jax.jit(lambda u: J(u).values())


def theirs(f: Callable, u: Any) -> tuple[int, float, Callable, Callable]:
    coloring, first = once(lambda: asdex.jacobian_coloring(f, u))
    J = asdex.jacobian_from_coloring(f, coloring)
    return coloring.num_colors, first, jax.jit(f), jax.jit(lambda u: J(u).data)


def stencil(side: int) -> str:
    contenders = {
        "Sparsa, PyTorch": (in_torch, ours_in_torch),
        "Sparsa, JAX": (in_jax, ours_in_jax),
    }
    if asdex:
        contenders["asdex, JAX"] = (in_jax, theirs)
    rows, sums = [], []
    for name, (problem, contender) in contenders.items():
        # A small problem first, so that no import or compilation of a library's own code counts.
        contender(*problem(8))
        f, u = problem(side)
        colors, first, f, J = contender(f, u)
        plain, each = seconds(lambda f=f, u=u: f(u)), seconds(lambda J=J, u=u: J(u))
        sums.append(float((np.asarray(J(u)) ** 2).sum()))
        times = [f"{1e3 * t:,.0f} ms ({t / plain:,.0f} f)" for t in (first, each)]
        rows.append([name, f"{1e3 * plain:.1f} ms", colors, *times])
    np.testing.assert_allclose(sums, sums[0])
    return table(["", "f", "Colours", "Detection and colouring", "Each Jacobian"], rows)


def colors(matrix: Matrix) -> list[Any]:
    """Ours and asdex's for the matrix as a Jacobian, and for its symmetric pattern as a Hessian."""
    found: list[Any] = [sparsa.jacobian(abs, pattern=matrix).colors, "", "", ""]
    if asdex:
        pattern = asdex.SparsityPattern.from_coo(*matrix.tocoo().coords, matrix.shape)
        found[1] = min(asdex.color_cols(pattern)[1], asdex.color_rows(pattern)[1])
    if matrix.shape[0] == matrix.shape[1]:
        both = matrix + matrix.T
        found[2] = sparsa.hessian(abs, pattern=both).colors
        if asdex:
            pattern = asdex.SparsityPattern.from_coo(*both.tocoo().coords, both.shape)
            found[3] = asdex.color_symmetric(pattern)[1]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="a folder of Matrix Market files")
    parser.add_argument("--side", type=int, default=1000, help="of the grid")
    parser.add_argument("--write", type=Path, help="a page whose tables are replaced")
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore")
    line = machine.described("torch", "jax", *["asdex"] * bool(asdex))
    sections = {"jacobian": f"{line}\n\n{stencil(args.side)}"}
    if args.folder:
        rows = [[name, *colors(matrix)] for name, _, matrix in real_matrices(args.folder)]
        sections["colours"] = table(["Matrix", "Jacobian", "asdex", "Hessian", "asdex"], rows)
    print(*sections.values(), sep="\n\n")
    if args.write:
        write(args.write, sections)


if __name__ == "__main__":
    main()
