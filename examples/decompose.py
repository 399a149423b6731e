"""Fits a CP decomposition to the stored entries of a tensor, from a `.tns` file or generated.

The model is evaluated on those entries alone, and its gradient is one MTTKRP for each factor. A
tenth of the entries is held out.
"""

import argparse
import string

import torch

import sparsa


def model(factors: list[torch.Tensor], like: sparsa.SparseTensor) -> sparsa.SparseTensor:
    """`"ar,br,cr,abc->abc"` for three dimensions, with ones on the pattern of `like`."""
    modes = string.ascii_lowercase[: like.ndim]
    equation = ",".join(f"{mode}R" for mode in modes) + f",{modes}->{modes}"
    return sparsa.einsum(equation, *factors, like.map_values(torch.ones_like))


def generated(shape: tuple[int, ...], entries: int, rank: int) -> sparsa.SparseTensor:
    torch.manual_seed(0)
    where = sparsa.coo_tensor(
        torch.stack([torch.randint(n, (entries,)) for n in shape]), shape=shape
    )
    exact = model([torch.randn(size, rank) + 0.5 for size in shape], where)
    return exact.map_values(lambda values: values + 0.1 * torch.randn_like(values))


def fit(tensor: sparsa.SparseTensor, rank: int, steps: int) -> float:
    """The relative error on the entries that were held out."""
    tensor, is_held = tensor / tensor.values().square().mean().sqrt(), torch.rand(tensor.nnz) < 0.1
    seen, held = tensor.filter(~is_held), tensor.filter(is_held)
    factors = [(0.5 * torch.rand(size, rank)).requires_grad_() for size in tensor.shape]
    optimizer = torch.optim.Adam(factors, lr=0.05)
    for _ in range(steps):
        optimizer.zero_grad()
        (model(factors, seen) - seen).values().square().mean().backward()
        optimizer.step()
    with torch.no_grad():
        return float((model(factors, held) - held).norm() / held.norm())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", help="a tensor in FROSTT's format")
    parser.add_argument("--rank", type=int, default=8)
    parser.add_argument("--steps", type=int, default=300)
    args = parser.parse_args()
    if args.file:
        tensor = sparsa.load(args.file).to_backend("torch").to(torch.float32)
    else:
        tensor = generated((2000, 1500, 300), 500_000, args.rank)
    error = fit(tensor, args.rank, args.steps)
    print(f"{tensor.nnz:,} entries in {tuple(tensor.shape)}: relative error {error:.3f} held out")
