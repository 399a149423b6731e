"""Predicts a property of molecules with a PyTorch Geometric model, which one line accelerates.

The molecules are generated. Their property is a sum over the bonds, of a number that depends on the
bond's order and on both atoms.
"""

import argparse
import time

import torch
import torch.nn.functional as F
from torch.nn import Embedding, Linear, ReLU, Sequential

# PyTorch Geometric 2.8 calls this as it is imported, and PyTorch 2.16 has removed it.
vars(torch.jit).setdefault("script", lambda function: function)

from torch_geometric.data import Data  # noqa: E402
from torch_geometric.loader import DataLoader  # noqa: E402
from torch_geometric.nn import GINEConv, MessagePassing, global_add_pool  # noqa: E402

import sparsa  # noqa: E402

ELEMENTS, ORDERS, WIDTH = 5, 3, 64


def generate(count: int) -> list[Data]:
    """Branched chains of 12 to 39 atoms, with a few rings."""
    energies = torch.randn(ELEMENTS, ELEMENTS, ORDERS) / 5
    molecules = []
    for size in torch.randint(12, 40, (count,)).tolist():
        later = torch.arange(1, size)
        chain = torch.stack([later, (later - torch.randint(1, 4, (size - 1,))).clamp(min=0)])
        closing = torch.arange(5, size, 9)
        bonds = torch.cat([chain, torch.stack([closing, closing - 5])], 1)
        atoms, orders = torch.randint(ELEMENTS, (size,)), torch.randint(ORDERS, (bonds.shape[1],))
        bonds, orders = torch.cat([bonds, bonds.flip(0)], 1), orders.repeat(2)
        energy = energies[atoms[bonds[0]], atoms[bonds[1]], orders].sum()
        molecules.append(Data(atoms, bonds, orders, energy))
    return molecules


class PairConv(MessagePassing):
    """A layer of our own. Accelerated, it applies both linear maps to atoms and not to bonds."""

    def __init__(self) -> None:
        super().__init__(aggr="sum")
        self.network = Sequential(Linear(3 * WIDTH, WIDTH), ReLU(), Linear(WIDTH, WIDTH))

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor, bonds: torch.Tensor):
        return self.propagate(edge_index, x=x, bonds=bonds)

    def message(self, x_i: torch.Tensor, x_j: torch.Tensor, bonds: torch.Tensor):
        return self.network(torch.cat([x_i, x_j, bonds], 1))


class Network(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.atoms, self.bonds = Embedding(ELEMENTS, WIDTH), Embedding(ORDERS, WIDTH)
        mixing = Sequential(Linear(WIDTH, WIDTH), ReLU(), Linear(WIDTH, WIDTH))
        self.layers = torch.nn.ModuleList([PairConv(), GINEConv(mixing)])
        self.readout = Linear(WIDTH, 1)

    def forward(self, batch: Data) -> torch.Tensor:
        x, bonds = self.atoms(batch.x), self.bonds(batch.edge_attr)
        for layer in self.layers:
            x = x + layer(x, batch.edge_index, bonds)
        return self.readout(global_add_pool(x, batch.batch) / 25).squeeze(1)


def train(count: int = 2000, epochs: int = 10, accelerated: bool = True) -> tuple[float, float]:
    """Returns the mean absolute error on held-out molecules, and that of guessing the mean."""
    molecules, model = generate(count), Network()
    if accelerated:
        sparsa.pyg.accelerate(model)
    test = next(iter(DataLoader(molecules[: count // 5], count)))
    loader = DataLoader(molecules[count // 5 :], 32, shuffle=True)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.003)
    for epoch in range(1, epochs + 1):
        start = time.perf_counter()
        for batch in loader:
            optimiser.zero_grad()
            F.mse_loss(model(batch), batch.y).backward()
            optimiser.step()
        with torch.no_grad():
            error = F.l1_loss(model(test), test.y).item()
        print(f"epoch {epoch:2}  error {error:.3f}  {time.perf_counter() - start:.2f} s")
    return error, (test.y - test.y.mean()).abs().mean().item()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plain", action="store_true", help="leave the model to PyG, to compare")
    torch.manual_seed(0)
    error, baseline = train(accelerated=not parser.parse_args().plain)
    print(f"test error: {error:.3f}, against {baseline:.3f} for the mean")
