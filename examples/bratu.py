"""Finds a heat source from the temperature that it causes in a reacting plate.

The temperature solves Bratu's nonlinear equation, −Δu = source · exp(u), with u = 0 on the edge.
The residual is ordinary PyTorch. `root` finds its sparse Jacobian, solves by Newton's method, and
differentiates the solution, so L-BFGS can fit the source to measurements.
"""

import argparse

import torch
import torch.nn.functional as F

import sparsa


def residual(u: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
    p = F.pad(u, (1, 1, 1, 1))
    around = p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2]
    return (4 * u - around) * (len(u) + 1) ** 2 - source * u.exp()


def temperature(parameters: torch.Tensor, start: torch.Tensor) -> torch.Tensor:
    """For a round source with the position and the strength in `parameters`."""
    x, y, strength = parameters
    line = torch.linspace(0, 1, len(start) + 2, dtype=start.dtype)[1:-1]
    source = strength * torch.exp(-20 * ((line[:, None] - x) ** 2 + (line - y) ** 2))
    return sparsa.linalg.root(residual, start, 5 * source)


def fit(side: int, truth: torch.Tensor) -> torch.Tensor:
    u = torch.zeros(side, side, dtype=torch.float64)
    sensors = (slice(side // 8, None, side // 4),) * 2
    measured = temperature(truth, u)[sensors]
    parameters = torch.tensor([0.5, 0.5, 1.0], dtype=u.dtype, requires_grad=True)
    optimizer = torch.optim.LBFGS([parameters], max_iter=40, line_search_fn="strong_wolfe")

    def misfit() -> torch.Tensor:
        optimizer.zero_grad()
        loss = 1e3 * (temperature(parameters, u)[sensors] - measured).square().sum()
        loss.backward()
        return loss

    optimizer.step(misfit)
    return parameters.detach()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=96)
    side = parser.parse_args().side
    zeros, J = torch.zeros(side, side), sparsa.jacobian(residual)
    print(f"The Jacobian has {J(zeros, zeros).nnz:,} entries, from {J.colors} passes.")
    truth = torch.tensor([0.3, 0.6, 1.5], dtype=torch.float64)
    print("Position and strength:", truth.tolist(), "found:", fit(side, truth).tolist())
