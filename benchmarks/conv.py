"""Times sparse convolutions, a U-Net, a mixture of experts and a pruned 1 × 1 convolution.

The peer in plain PyTorch gathers, multiplies and adds for each element of the kernel, and finds its
kernel maps by `searchsorted`. Results must agree.
"""

import argparse
import copy
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import machine
import torch
from report import table, write
from timing import OURS, Unavailable, contest

import sparsa
import sparsa.torch

Tensor = torch.Tensor
Case = tuple[str, dict[str, Callable[[], Callable[[], Any]]]]
SIDE = 256


def surface(count: int) -> Tensor:
    """The coordinates of about `count` voxels on a bumpy sphere, sorted."""
    directions = torch.nn.functional.normalize(torch.randn(12 * count, 3))
    radius = (count / 21) ** 0.5 * (1 + 0.1 * (5 * directions).sin().sum(1, keepdim=True))
    places = (radius * directions + SIDE / 2).long().unique(dim=0)
    return torch.nn.functional.pad(places, (1, 0)).T


def keys_of(indices: Tensor) -> Tensor:
    return (indices[1] * SIDE + indices[2]) * SIDE + indices[3]


def neighbours(keys: Tensor) -> list[tuple[Tensor, Tensor]]:
    maps = []
    for x, y, z in itertools.product((-1, 0, 1), repeat=3):
        wanted = keys + (x * SIDE + y) * SIDE + z
        found = torch.searchsorted(keys, wanted).clamp(max=len(keys) - 1)
        targets = (keys[found] == wanted).nonzero()[:, 0]
        maps.append((found[targets], targets))
    return maps


def coarsened(indices: Tensor) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
    keys, parents = keys_of(indices // 2).unique(return_inverse=True)
    corners = (indices[1] % 2 * 2 + indices[2] % 2) * 2 + indices[3] % 2
    children = [(corners == corner).nonzero()[:, 0] for corner in range(8)]
    coarse = torch.stack([0 * keys, keys // SIDE**2, keys // SIDE % SIDE, keys % SIDE])
    return coarse, [(own, parents[own]) for own in children]


def plain(x: Tensor, weight: Tensor, maps: list[tuple[Tensor, Tensor]], count: int) -> Tensor:
    out = x.new_zeros(count, len(weight))
    for matrix, (sources, targets) in zip(
        weight.flatten(2).permute(2, 1, 0).contiguous(), maps, strict=True
    ):
        out.index_add_(0, targets, x.index_select(0, sources) @ matrix)
    return out


def with_gradients(f: Callable[[], Tensor], *inputs: Tensor) -> Callable[[], Callable[[], Any]]:
    def run() -> Any:
        out = f()
        return out, *torch.autograd.grad(out, inputs, out.detach())

    return lambda: run


def tensor(indices: Tensor, values: Tensor) -> sparsa.SparseTensor:
    return sparsa.coo_tensor(indices, values, (1, SIDE, SIDE, SIDE, values.shape[1]))


def layers(indices: Tensor, width: int) -> Iterator[Case]:
    values = torch.randn(indices.shape[1], width, requires_grad=True)
    weight = (torch.randn(width, width, 3, 3, 3) / width).requires_grad_()
    x, maps = tensor(indices, values), neighbours(keys_of(indices))

    def ours() -> Tensor:
        return sparsa.conv(x.with_values(values), weight, submanifold=True).values()

    def of_spconv() -> Callable[[], Any]:
        """Its CPU build is right only on one thread. Its kernel map is kept, as ours is."""
        try:
            import spconv.pytorch as spconv
        except ImportError as error:
            raise Unavailable(str(error)) from error
        layer = spconv.SubMConv3d(width, width, 3, bias=False, indice_key="kept")
        layer.weight.data = weight.detach().movedim(1, -1).contiguous()

        @torch.no_grad()
        def run() -> Any:
            threads = torch.get_num_threads()
            torch.set_num_threads(1)
            out = layer(given[0])
            torch.set_num_threads(threads)
            given[0].indice_dict = out.indice_dict
            return [out.features]

        given = [
            spconv.SparseConvTensor(values.detach(), indices.T.int().contiguous(), [SIDE] * 3, 1)
        ]
        return run

    theirs = with_gradients(lambda: plain(values, weight, maps, len(values)), values, weight)
    yield (
        f"Submanifold layer with gradients, width {width}",
        {OURS: with_gradients(ours, values, weight), "plain PyTorch": theirs},
    )
    yield (
        f"Submanifold layer, forward, width {width}",
        {OURS: lambda: torch.no_grad()(lambda: [ours()]), "spconv": of_spconv},
    )


def unet(indices: Tensor, widths: tuple[int, ...] = (16, 32, 64, 128)) -> Case:
    """Two submanifold layers on each level, and strided ones between the levels, with Adam."""
    shapes = [[(a, a, 3, 3, 3)] * 2 + [(b, a, 2, 2, 2)] * 2 for a, b in itertools.pairwise(widths)]
    shapes.append([(widths[-1], widths[-1], 3, 3, 3)] * 2)
    start = [[torch.randn(own) / (8 * own[1]) ** 0.5 for own in level] for level in shapes]
    features = torch.randn(indices.shape[1], widths[0])

    def ours(x: Any, weights: Any) -> Any:
        (first, last, *between), *rest = weights
        x = sparsa.conv(x, first, submanifold=True).relu()
        if rest:
            inner = ours(sparsa.conv(x, between[0], stride=2).relu(), rest)
            x = x + sparsa.conv_transpose(inner, between[1], stride=2, mask=x).relu()
        return sparsa.conv(x, last, submanifold=True).relu()

    def theirs(indices: Tensor, x: Tensor, weights: Any) -> Tensor:
        (first, last, *between), *rest = weights
        maps = neighbours(keys_of(indices))
        x = plain(x, first, maps, len(x)).relu()
        if rest:
            coarse, down = coarsened(indices)
            inner = theirs(coarse, plain(x, between[0], down, coarse.shape[1]).relu(), rest)
            x = (
                x
                + plain(
                    inner, between[1].transpose(0, 1), [own[::-1] for own in down], len(x)
                ).relu()
            )
        return plain(x, last, maps, len(x)).relu()

    def training(model: Callable[[Any], Tensor]) -> Callable[[], Any]:
        weights = [[own.clone().requires_grad_() for own in level] for level in start]
        optimizer = torch.optim.Adam(itertools.chain(*weights), 1e-4)

        def step() -> Any:
            optimizer.zero_grad()
            (out := model(weights)).square().mean().backward()
            optimizer.step()
            return [out]

        return step

    return "U-Net's training step on a new cloud", {
        OURS: lambda: training(lambda weights: ours(tensor(indices, features), weights).values()),
        "plain PyTorch": lambda: training(lambda weights: theirs(indices, features, weights)),
    }


def experts(tokens: int, count: int, width: int) -> Case:
    """Each token goes to two experts, chosen anew in each call."""
    x, weight = torch.randn(tokens, width), torch.randn(count, width, width) / width**0.5
    logits = torch.randn(tokens, count)
    inputs = [own.requires_grad_() for own in (x, weight, logits)]

    def ours() -> Tensor:
        gates, chosen = logits.softmax(1).topk(2)
        places = torch.stack([torch.arange(tokens).repeat_interleave(2), chosen.ravel()])
        return sparsa.einsum(
            "ne,nd,edf->nf", sparsa.coo_tensor(places, gates.ravel(), logits.shape), x, weight
        )

    def theirs() -> Tensor:
        (gates, chosen), out = logits.softmax(1).topk(2), torch.zeros_like(x)
        for number, matrix in enumerate(weight.unbind()):
            rows, ranks = torch.where(chosen == number)
            out.index_add_(0, rows, x.index_select(0, rows) @ matrix * gates[rows, ranks, None])
        return out

    sides = {OURS: with_gradients(ours, *inputs), "a loop": with_gradients(theirs, *inputs)}
    return f"{count} experts of width {width}, with gradients", sides


def pointwise(sparsity: float) -> Case:
    model, x = torch.nn.Sequential(torch.nn.Conv2d(256, 512, 1)), torch.randn(8, 256, 28, 28)
    model = sparsa.torch.sparsify(model, sparsity)
    sides = {OURS: model, "the dense layer": sparsa.torch.densify(copy.deepcopy(model))}
    runs = {name: lambda own=own: torch.no_grad()(lambda: [own(x)]) for name, own in sides.items()}
    return f"1 × 1 convolution, {sparsity:.0%} pruned, forward", runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--voxels", type=int, default=45_000)
    parser.add_argument("--only", default="", help="a text that a case's title must have")
    parser.add_argument("--write", type=Path, help="a page whose table is replaced")
    args, rows = parser.parse_args(), []
    torch.manual_seed(0)
    indices = surface(args.voxels)
    cases = sorted(
        [case for width in (16, 32, 64, 128) for case in layers(indices, width)],
        key=lambda own: own[0][:20],
    )
    cases += [
        unet(indices),
        experts(4096, 8, 512),
        experts(4096, 64, 128),
        *map(pointwise, (0.9, 0.71)),
    ]
    for title, sides in cases:
        if args.only in title:
            (_, ours), (peer, theirs) = contest(sides).items()
            cells = (
                [theirs, ""]
                if isinstance(theirs, str)
                else [f"{1e3 * theirs:.1f}", f"**{theirs / ours:.1f}×**"]
            )
            rows.append([title, f"{1e3 * ours:.1f}", peer, *cells])
            print(*rows[-1], sep="; ", flush=True)
    header = [
        f"Work, on {indices.shape[1]:,} voxels",
        "Sparsa (ms)",
        "Peer",
        "Peer (ms)",
        "Speed-up",
    ]
    if args.write:
        write(
            args.write, {"conv": f"{machine.described('torch', 'spconv')}\n\n{table(header, rows)}"}
        )


if __name__ == "__main__":
    main()
