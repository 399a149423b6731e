"""Times a stiff Brusselator in diffrax, with its gradient, by Sparsa's solver and the dense one."""

import argparse
import time
from collections.abc import Callable
from typing import Any

import diffrax
import jax
import jax.numpy as jnp
import numpy as np

from sparsa.jax import LinearSolver


def brusselator(t: Any, y: Any, parameters: Any) -> Any:
    """Two reacting species that diffuse on the periodic unit square."""
    (u, v), (a, b, diffusion) = y, parameters

    def laplacian(w: Any) -> Any:
        neighbours = sum(jnp.roll(w, shift, axis) for shift in (-1, 1) for axis in (0, 1))
        return (neighbours - 4 * w) * w.size

    reaction = u * u * v - b * u
    return a - u + reaction + diffusion * laplacian(u), diffusion * laplacian(v) - reaction


def loss(shape: tuple[int, int], **settings: Any) -> Callable[[Any], Any]:
    """The final mean square of one species, and the number of steps, as a function."""
    x, y = np.meshgrid(*[np.arange(n) / n for n in shape], indexing="ij")
    start = 22 * (y * (1 - y)) ** 1.5, 27 * (x * (1 - x)) ** 1.5
    finder = diffrax.with_stepsize_controller_tols(diffrax.VeryChord)(**settings)

    def of(parameters: Any) -> Any:
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(brusselator),
            diffrax.Kvaerno5(root_finder=finder),
            *(0.0, 2.0, 1e-3, start, parameters),
            stepsize_controller=diffrax.PIDController(rtol=1e-6, atol=1e-8),
        )
        return (solution.ys[0] ** 2).mean(), solution.stats["num_steps"]

    return of


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--grid", type=int, nargs=2, default=(18, 25), help="points along x and y")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    parameters, results, times = jnp.array([1.0, 3.4, 0.1]), [], []
    print(f"{2 * np.prod(options.grid)} unknowns\n")
    print("| Linear solver | Steps | Compilation | Value and gradient |\n|---|---|---|---|")
    for name, settings in [("Sparsa", {"linear_solver": LinearSolver()}), ("dense LU", {})]:
        began = time.perf_counter()
        both = jax.value_and_grad(loss(options.grid, **settings), has_aux=True)
        compiled = jax.jit(both).lower(parameters).compile()
        compilation, rounds = time.perf_counter() - began, []
        for _ in range(options.rounds):
            began = time.perf_counter()
            (value, steps), gradient = jax.block_until_ready(compiled(parameters))
            rounds.append(time.perf_counter() - began)
        results.append([value, *gradient])
        times.append(np.median(rounds))
        print(f"| {name} | {steps} | {compilation:.1f} s | {times[-1]:.3f} s |", flush=True)
    np.testing.assert_allclose(*results, rtol=1e-6)
    print(f"\nSparsa is {times[1] / times[0]:.1f}× as fast.")


if __name__ == "__main__":
    main()
