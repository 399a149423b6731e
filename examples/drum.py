"""Finds the drum of a given area with the lowest note, which is known to be round.

The rim is a Fourier series, and a mesh of triangles stretches with it. The lowest eigenvalue of the
stiffness and the mass matrix is differentiated in the coefficients.
"""

import argparse
import math

import torch

import sparsa

MODES = torch.arange(2, 7)
ROUND = math.pi * 2.404825557695773**2
"""The lowest eigenvalue of a disc, times its area."""


class Drum:
    def __init__(self, side: int) -> None:
        line = torch.linspace(-1, 1, side, dtype=torch.float64)
        x, y = torch.cartesian_prod(line, line).T
        self.disc = torch.complex(x * (1 - y**2 / 2).sqrt(), y * (1 - x**2 / 2).sqrt())
        self.inside = (torch.maximum(x.abs(), y.abs()) < 1).nonzero()[:, 0]
        corners = torch.arange(side * side).reshape(side, side)[:-1, :-1].reshape(-1, 1, 1)
        halves = torch.tensor([[0, side, side + 1], [0, side + 1, 1]])
        self.cells = (corners + halves).reshape(-1, 3)
        indices = (self.cells[:, :, None], self.cells[:, None, :])
        self.assembly = sparsa.Assembly(indices, layout="csr")

    def points(self, coefficients: torch.Tensor) -> torch.Tensor:
        return self.disc * (self.disc[:, None] ** MODES @ coefficients).real.exp()

    def note(self, coefficients: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The lowest eigenvalue times the area, and its mode."""
        corners = self.points(coefficients)[self.cells]
        sides = corners.roll(1, 1) - corners.roll(2, 1)
        areas = (sides[:, 0].conj() * sides[:, 1]).imag[:, None, None] / 2
        stiffness = (sides[:, :, None] * sides[:, None, :].conj()).real / (4 * areas)
        mass = areas * (1 + torch.eye(3)) / 12
        K, M = (self.assembly(own)[self.inside][:, self.inside] for own in (stiffness, mass))
        values, modes = sparsa.linalg.eigsh(K, 1, M, sigma=0)
        return values[0] * areas.sum(), modes[:, 0]

    def tuned(self, start: torch.Tensor) -> torch.Tensor:
        coefficients = start.clone().requires_grad_()
        optimizer = torch.optim.Rprop([coefficients], lr=0.02)
        for _ in range(25):
            optimizer.zero_grad()
            self.note(coefficients)[0].backward()
            optimizer.step()
        return coefficients.detach()


START = torch.tensor([0.15, 0.2j, 0, 0.1, 0], dtype=torch.complex128) / 1.5

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=61)
    parser.add_argument("--picture", help="a file to draw in")
    args = parser.parse_args()
    drum = Drum(args.side)
    shapes = [START, drum.tuned(START)]
    notes = [drum.note(shape) for shape in shapes]
    print(f"From {notes[0][0]:.2f} to {notes[1][0]:.2f}; a disc has {ROUND:.2f}.")
    if args.picture:
        from matplotlib import pyplot

        figure, axes = pyplot.subplots(1, 2, figsize=(6, 3), layout="constrained")
        for ax, shape, (value, mode) in zip(axes, shapes, notes, strict=True):
            points = drum.points(shape)
            height = torch.zeros_like(points.real).index_put([drum.inside], mode)
            ax.tricontourf(points.real, points.imag, drum.cells, height, 12)
            ax.set(title=f"λ × area = {value:.2f}", aspect=1)
            ax.axis("off")
        figure.savefig(args.picture, dpi=72)
