"""Trains a sparse network twice from one start: with its pattern fixed, and with rewiring.

Only 16 of the 1,000 inputs bear on the class, so a random pattern wastes most of its entries.
"""

import argparse

import torch
import torch.nn.functional as F

from sparsa.torch import SparseLinear, SparseParameter

INPUTS, RELEVANT, HIDDEN, CLASSES = 1000, 16, 128, 4
RULE = torch.randn(RELEVANT, CLASSES, generator=torch.Generator().manual_seed(0))


def batch(size: int) -> tuple[torch.Tensor, torch.Tensor]:
    x = torch.randn(size, INPUTS)
    return x, (x[:, :RELEVANT] @ RULE).argmax(1)


def train(rewiring: bool, seed: int, steps: int = 600) -> float:
    """Returns the accuracy on fresh samples."""
    torch.manual_seed(seed)
    model = torch.nn.Sequential(
        SparseLinear(INPUTS, HIDDEN, density=0.005),
        torch.nn.ReLU(),
        SparseLinear(HIDDEN, CLASSES, density=0.5),
    )
    optimiser = torch.optim.Adam(model.parameters(), lr=0.02)
    weights = [module for module in model.modules() if isinstance(module, SparseParameter)]
    for step in range(1, steps + 1):
        moving = weights if rewiring and step % 20 == 0 and step < 0.75 * steps else []
        for weight in moving:
            weight.propose(8 * weight.pattern.nnz)
        x, labels = batch(128)
        optimiser.zero_grad()
        F.cross_entropy(model(x), labels).backward()
        optimiser.step()
        for weight in moving:
            weight.rewire(round(0.3 * (1 - step / steps) * weight.pattern.nnz), optimiser)
    x, labels = batch(4000)
    with torch.no_grad():
        return (model(x).argmax(1) == labels).float().mean().item()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print(f"accuracy with a fixed pattern: {train(False, options.seed):.3f}")
    print(f"accuracy with rewiring: {train(True, options.seed):.3f}")
