"""Finds a robot's path from noisy odometry and loop closures, some of which are false.

The fit is `sparsa.linalg.least_squares` with a robust loss. Differentiating through it then shows
which measurements the end of the path depends on most.
"""

import argparse
from typing import NamedTuple

import torch

import sparsa

Tensor = torch.Tensor
NOISE = torch.tensor([0.02, 0.02, 0.01], dtype=torch.float64)
"""The deviation of a measured step: forward, sideways, and in angle."""


class Graph(NamedTuple):
    truth: Tensor
    """The position and the heading at each time."""
    pairs: Tensor
    measured: Tensor
    """The second pose of each pair, as seen from the first."""


def relative(poses: Tensor, pairs: Tensor) -> Tensor:
    first, change = poses[pairs[0]], poses[pairs[1]] - poses[pairs[0]]
    cos, sin, (x, y, turn) = first[:, 2].cos(), first[:, 2].sin(), change.unbind(1)
    return torch.stack([cos * x + sin * y, cos * y - sin * x, turn], 1)


def drive(count: int) -> Graph:
    """Four laps of a figure of eight. A twentieth of the closures join the wrong places."""
    torch.manual_seed(0)
    t, lap, times = (
        torch.arange(count).double() * 8 * torch.pi / count,
        count // 4,
        torch.arange(count),
    )
    place = (20 + t / 8) * torch.complex(t.sin(), (2 * t).sin() / 2)
    ahead = place.diff(append=2 * place[-1:] - place[-2:-1])
    heading = ahead[0].angle() + (ahead / torch.cat([ahead[:1], ahead[:-1]])).angle().cumsum(0)
    truth, seen = torch.stack([place.real, place.imag, heading], 1), times[lap::3]
    pairs = torch.cat([torch.stack([times[:-1], times[1:]]), torch.stack([seen - lap, seen])], 1)
    measured = relative(truth, pairs) + NOISE * torch.randn(pairs.shape[1], 3)
    pairs[0, count::20] = torch.randint(lap, pairs[0, count::20].shape)
    return Graph(truth, pairs, measured)


def dead_reckoning(graph: Graph) -> Tensor:
    steps, start = graph.measured[: len(graph.truth) - 1], graph.truth[:1]
    heading = torch.cat([start[:, 2], steps[:, 2]]).cumsum(0)
    moves = torch.view_as_complex(steps[:, :2].contiguous()) * (1j * heading[:-1]).exp()
    return torch.cat(
        [torch.cat([start[:, :2], torch.view_as_real(moves)]).cumsum(0), heading[:, None]], 1
    )


def residuals(poses: Tensor, graph: Graph) -> tuple[Tensor, Tensor]:
    """The first pose is anchored, since otherwise the whole path could move."""
    return (relative(poses, graph.pairs) - graph.measured) / NOISE, (
        poses[0] - graph.truth[0]
    ) / NOISE


def fitted(graph: Graph) -> Tensor:
    """A robust loss has local minima, so the fit starts from the odometry."""
    start = dead_reckoning(graph).detach()
    return sparsa.linalg.least_squares(residuals, start, graph, loss="cauchy", f_scale=3.0)


def error(poses: Tensor, graph: Graph) -> float:
    return (poses - graph.truth)[:, :2].norm(dim=1).mean().item()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--poses", type=int, default=400)
    parser.add_argument("--picture", help="a file to draw in")
    args = parser.parse_args()
    graph = drive(args.poses)
    paths = {"odometry": dead_reckoning(graph)}
    graph.measured.requires_grad_()
    paths["fitted"] = fitted(graph)
    paths["fitted"][-1, 0].backward()
    influence = (graph.measured.grad * NOISE).norm(dim=1)
    print(*(f"{name}: mean error {error(path, graph):.2f};" for name, path in paths.items()))
    print(f"the last x has a deviation of {influence.norm():.2f}.")
    if args.picture:
        from matplotlib import pyplot

        figure, axes = pyplot.subplots(1, 2, figsize=(8, 2.6), layout="constrained")
        for ax, (name, path) in zip(axes, paths.items(), strict=True):
            ax.plot(*graph.truth[:, :2].T, color="0.8", linewidth=3)
            ax.scatter(*path.detach()[1:, :2].T, 3, influence[: args.poses - 1], zorder=2)
            ax.set(title=name, aspect=1)
            ax.axis("off")
        figure.savefig(args.picture, dpi=72)
