"""Factorises a matrix of ratings, in steps that touch only their batch's users and items.

It generates ratings, or reads users × items from a file such as MovieTweetings in Matrix Market.
"""

import argparse

import torch
import torch.nn.functional as F

import sparsa
from sparsa.torch import LazyAdamW


class Factors(torch.nn.Module):
    def __init__(self, users: int, items: int, mean: torch.Tensor, width: int = 16) -> None:
        super().__init__()
        self.users = torch.nn.Parameter(0.05 * torch.randn(users, width))
        self.items = torch.nn.Parameter(0.05 * torch.randn(items, width))
        self.biases = torch.nn.ModuleList(
            torch.nn.Embedding.from_pretrained(torch.zeros(count, 1), freeze=False, sparse=True)
            for count in (users, items)
        )
        self.register_buffer("mean", mean)

    def forward(self, pairs: sparsa.SparseTensor) -> torch.Tensor:
        """A rating for each stored pair."""
        tastes = sparsa.sampled_matmul(self.users, self.items.T, pairs, sparse_grad=True)
        biases = (
            bias(index)[:, 0] for bias, index in zip(self.biases, pairs.indices(), strict=True)
        )
        return self.mean + tastes.values() + sum(biases)

    def recommend(self, users: torch.Tensor, rated: sparsa.SparseTensor, k: int) -> torch.Tensor:
        """For each of these users, the best `k` items that they have not rated."""
        scores = self.users[users] @ self.items.T + self.biases[1].weight.T
        scores[tuple(rated[users].indices())] = -torch.inf
        return scores.topk(k).indices


def generate(users: int = 2000, items: int = 500) -> sparsa.SparseTensor:
    pairs = sparsa.random((users, items), 0.08, seed=0)
    tastes = sparsa.sampled_matmul(torch.randn(users, 3), torch.randn(3, items), pairs)
    return tastes.map_values(lambda values: 6 + values + 0.3 * torch.randn_like(values))


def train(ratings: sparsa.SparseTensor, epochs: int = 8) -> tuple[Factors, float, float]:
    """The model, and on a tenth that is held out, its RMSE and that of the mean rating."""
    indices, values = ratings.indices(), ratings.values()
    held, known = torch.randperm(ratings.nnz).tensor_split([ratings.nnz // 10])

    def some(chosen: torch.Tensor) -> sparsa.SparseTensor:
        return sparsa.coo_tensor(indices[:, chosen], values[chosen], ratings.shape)

    model = Factors(*ratings.shape, values[known].mean())
    groups = [{"params": model.biases.parameters(), "weight_decay": 0.1}]
    groups.append({"params": [model.users, model.items], "weight_decay": 0.5})
    optimiser = LazyAdamW(groups, lr=0.02)
    for _ in range(epochs):
        for batch in map(some, known[torch.randperm(len(known))].split(1024)):
            optimiser.zero_grad()
            F.mse_loss(model(batch), batch.values()).backward()
            optimiser.step()
    test = some(held)
    errors = [guess.detach() - test.values() for guess in (model(test), model.mean)]
    return model, *[error.square().mean().sqrt().item() for error in errors]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?")
    file = parser.parse_args().file
    torch.manual_seed(0)
    ratings = generate() if file is None else sparsa.load(file).to_backend("torch").float()
    model, error, baseline = train(ratings.to_sparse(layout="coo"))
    print(f"RMSE on held-out ratings: {error:.3f}; of their mean: {baseline:.3f}")
    for user, items in enumerate(model.recommend(torch.arange(3), ratings, 5).tolist()):
        print(f"user {user}: items {items}")
