"""Fits a Gaussian Markov random field to noisy measurements by their likelihood.

The field has the Matérn precision `τ (κ² I + L)²`, where `L` is the Laplacian of a grid. One
factorisation of the posterior precision gives its determinant, the mean, the variances and samples.
"""

import argparse

import torch

import sparsa
from sparsa import linalg

TRUTH = torch.tensor([0.2, 2.0, 0.3], dtype=torch.float64)
"""κ, τ and the deviation of the noise."""


def laplacian(side: int) -> sparsa.SparseTensor:
    grid = torch.arange(side * side).reshape(side, side)
    edges = torch.cat([lines.unfold(1, 2, 1).reshape(-1, 2) for lines in (grid, grid.T)])
    spring = torch.tensor([[1.0, -1.0], [-1.0, 1.0]], dtype=torch.float64)
    assembly = sparsa.Assembly((edges[:, :, None], edges[:, None, :]), layout="csr")
    return assembly(spring.expand(len(edges), 2, 2))


class Survey:
    def __init__(self, side: int) -> None:
        torch.manual_seed(0)
        self.grid, self.eye = laplacian(side), sparsa.eye(side * side, layout="csr")
        self.field = linalg.factorize(self.prior(TRUTH)).sample(self.normal())
        self.seen = (torch.rand(side, side) < torch.linspace(0.02, 0.6, side)).flatten().double()
        self.measured = self.seen * (self.field + TRUTH[2] * self.normal())

    def normal(self) -> torch.Tensor:
        return torch.randn(self.grid.shape[0], dtype=torch.float64)

    def prior(self, parameters: torch.Tensor) -> sparsa.SparseTensor:
        root = self.grid + self.eye * parameters[0] ** 2
        return parameters[1] * (root @ root)

    def posterior(self, parameters: torch.Tensor) -> tuple[linalg.Factorization, torch.Tensor]:
        """The factors of its precision, and its mean."""
        weights = self.seen / parameters[2] ** 2
        factors = linalg.factorize(self.prior(parameters) + self.eye * weights)
        return factors, factors.solve(weights * self.measured)

    def surprise(self, parameters: torch.Tensor) -> torch.Tensor:
        """Twice the negative logarithm of the likelihood, without its constant."""
        (factors, mean), noise = self.posterior(parameters), parameters[2] ** 2
        misfit = self.measured @ (self.measured - mean) / noise + self.seen.sum() * noise.log()
        return misfit + factors.logdet() - linalg.logdet(self.prior(parameters))

    def fit(self) -> torch.Tensor:
        logs = torch.zeros(3, dtype=torch.float64, requires_grad=True)
        optimizer = torch.optim.LBFGS([logs], max_iter=30, line_search_fn="strong_wolfe")

        def closure() -> torch.Tensor:
            optimizer.zero_grad()
            loss = self.surprise(logs.exp()) / self.seen.sum()
            loss.backward()
            return loss

        optimizer.step(closure)
        return logs.detach().exp()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=96)
    parser.add_argument("--picture", help="a file to draw in")
    args = parser.parse_args()
    survey = Survey(args.side)
    found = survey.fit()
    print("κ, τ and the noise:", TRUTH.tolist(), "found:", found.round(decimals=3).tolist())
    if args.picture:
        from matplotlib import pyplot

        factors, mean = survey.posterior(found)
        panels = {
            "Measured": survey.measured / survey.seen,
            "Mean": mean,
            "Deviation": factors.selected_inverse().diagonal().to_dense().sqrt(),
            "A sample": mean + factors.sample(survey.normal()),
        }
        figure, axes = pyplot.subplots(1, 4, figsize=(10, 2.9), layout="constrained")
        for ax, (title, values) in zip(axes, panels.items(), strict=True):
            ax.imshow(values.reshape(args.side, -1), "magma" if title == "Deviation" else None)
            ax.set(title=title, xticks=[], yticks=[])
        figure.savefig(args.picture, dpi=72)
