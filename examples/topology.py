"""Finds the stiffest beam that a given amount of material can make.

Each square element has a density. The stiffness matrix is assembled from the densities, and the
gradient of the compliance comes from differentiating through the assembly and the solve. The beam
rests on its two ends and is loaded in the middle, so only its right half is modelled.
"""

import argparse
import itertools

import numpy as np
import torch

import sparsa

POISSON = 0.3
PENALTY = 3
VOID_STIFFNESS = 1e-9
MOVE_LIMIT = 0.2
CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])


def element_stiffness() -> torch.Tensor:
    """The 8 × 8 matrix of a bilinear unit square in plane stress, by Gauss quadrature."""
    material = np.array([[1, POISSON, 0], [POISSON, 1, 0], [0, 0, (1 - POISSON) / 2]])
    signs, stiffness = 2 * CORNERS - 1, np.zeros((8, 8))
    for point in signs / np.sqrt(3):
        dx, dy = (signs * (1 + signs * point)[:, ::-1] / 2).T
        strain = np.zeros((3, 8))
        strain[0, 0::2], strain[1, 1::2], strain[2, 0::2], strain[2, 1::2] = dx, dy, dy, dx
        stiffness += strain.T @ material @ strain / (4 * (1 - POISSON**2))
    return torch.tensor(stiffness)


class Beam:
    """A grid of elements, numbered by columns, with its supports and its load."""

    def __init__(self, width: int, height: int) -> None:
        nodes = np.arange((width + 1) * (height + 1)).reshape(width + 1, height + 1)
        corners = np.stack([nodes[x : x + width, y : y + height].ravel() for x, y in CORNERS], 1)
        free = np.ones((nodes.size, 2), bool)
        free[nodes[0], 0] = free[nodes[-1, 0], 1] = False
        unknowns = np.where(free, free.cumsum().reshape(-1, 2) - 1, -1)
        rows, columns = np.broadcast_arrays(
            unknowns[corners].reshape(-1, 8, 1), unknowns[corners].reshape(-1, 1, 8)
        )
        kept, count = (rows >= 0) & (columns >= 0), int(free.sum())
        # Sorting the contributions happens here, once; each step only sums them.
        self.assemble = sparsa.Assembly(np.stack([rows[kept], columns[kept]]), (count, count))
        self.element_of = torch.tensor(kept.nonzero()[0])
        self.contributions = element_stiffness().expand(kept.shape)[torch.tensor(kept)]
        self.load = torch.zeros(count, dtype=torch.float64)
        self.load[unknowns[nodes[0, -1], 1]] = -1

    def compliance(self, density: torch.Tensor) -> torch.Tensor:
        modulus = VOID_STIFFNESS + (1 - VOID_STIFFNESS) * density**PENALTY
        stiffness = self.assemble(modulus[self.element_of] * self.contributions)
        return self.load @ sparsa.linalg.solve(stiffness, self.load)


def blur(width: int, height: int, radius: float) -> sparsa.SparseTensor:
    """Averages over a cone around each element, which keeps checkerboards out of the design."""
    reach = range(-int(radius), int(radius) + 1)
    terms = [
        sparsa.kron(
            sparsa.diags([torch.ones(width - abs(dx), dtype=torch.float64)], [dx]),
            sparsa.diags([torch.ones(height - abs(dy), dtype=torch.float64)], [dy]),
        )
        * (radius - (dx**2 + dy**2) ** 0.5)
        for dx, dy in itertools.product(reach, reach)
        if dx**2 + dy**2 < radius**2
    ]
    weights = sum(terms)
    return weights / weights.sum(1, keepdim=True)


def updated(
    design: torch.Tensor, gradient: torch.Tensor, shares: torch.Tensor, volume: float
) -> torch.Tensor:
    """One step of the optimality criteria method, with bisection on the price of material."""
    benefit = (-gradient / shares).clamp(min=0)
    floor, ceiling = (design - MOVE_LIMIT).clamp(min=0), (design + MOVE_LIMIT).clamp(max=1)
    low, high = 1e-12, 1e12
    while high > low * (1 + 1e-6):
        price = (low * high) ** 0.5
        proposal = (design * (benefit / price).sqrt()).clamp(floor, ceiling)
        low, high = (price, high) if shares @ proposal > volume else (low, price)
    return proposal


def optimise(
    width: int, height: int, steps: int, volume: float
) -> tuple[torch.Tensor, list[float]]:
    """Returns the densities as `[width, height]`, and the compliance before each step."""
    beam, smooth = Beam(width, height), blur(width, height, max(1.5, height / 20))
    shares = smooth.mean(0)
    design, history = torch.full((width * height,), volume, dtype=torch.float64), []
    for step in range(1, steps + 1):
        gradient, compliance = torch.func.grad_and_value(lambda x: beam.compliance(smooth @ x))(
            design
        )
        previous, design = design, updated(design, gradient, shares, volume)
        history.append(compliance.item())
        if step == 1 or step % 10 == 0:
            change = (design - previous).abs().max()
            print(f"step {step:4}  compliance {history[-1]:9.2f}  change {change:.3f}", flush=True)
    return (smooth @ design).reshape(width, height), history


def main() -> None:
    import matplotlib.image

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, default=150, help="elements along the half beam")
    parser.add_argument("--height", type=int, default=50)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--volume", type=float, default=0.5, help="the share that is material")
    parser.add_argument("--output", default="topology.png")
    args = parser.parse_args()
    density, _ = optimise(args.width, args.height, args.steps, args.volume)
    whole = torch.cat([density.flip(0), density]).T.numpy()
    pixels = whole.repeat(2, 0).repeat(2, 1)
    matplotlib.image.imsave(args.output, pixels, vmin=0, vmax=1, cmap="Greys", origin="lower")
    print(f"saved {args.output}")


if __name__ == "__main__":
    main()
