"""Trains a small sparse U-Net to tell the floor, balls and boxes in generated point clouds.

Each step has a new scene. The network sees only which voxels are occupied, so it must go by shape.
"""

import argparse

import torch

import sparsa
from sparsa.torch import SparseConv3d, SparseInverseConv3d, SubMConv3d

Tensor = torch.Tensor


def scene(count: int) -> tuple[Tensor, Tensor]:
    """Points on a floor and on four objects, in units of a voxel, and the class of each."""
    side, each = 0.45 * count**0.5, count // 6
    parts = [torch.rand(2 * each, 3) * torch.tensor([side, side, 0])]
    kinds = [0, 0]
    for corner, kind in zip(
        torch.cartesian_prod(*[torch.arange(2)] * 2), torch.randperm(4) % 2, strict=True
    ):
        directions, radius = torch.randn(each, 3), side * (0.13 + 0.05 * torch.rand(()))
        shell = directions / directions.norm(torch.inf if kind else 2, dim=1, keepdim=True)
        parts.append(radius * shell + torch.cat([side * (0.25 + 0.5 * corner), radius[None] + 1]))
        kinds.append(1 + kind)
    return torch.cat(parts), torch.tensor(kinds).repeat_interleave(each)


class Block(torch.nn.Module):
    """A convolution, whose stored features then go through ordinary layers."""

    def __init__(self, conv: torch.nn.Module) -> None:
        super().__init__()
        self.conv = conv
        self.rest = torch.nn.Sequential(torch.nn.BatchNorm1d(conv.out_channels), torch.nn.ReLU())

    def forward(self, x: sparsa.SparseTensor) -> sparsa.SparseTensor:
        return self.conv(x).map_values(self.rest)


class UNet(torch.nn.Module):
    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.before, self.after = (Block(SubMConv3d(widths[0], widths[0], 3)) for _ in range(2))
        self.inner = None
        if len(widths) > 1:
            key = f"level {len(widths)}"
            self.inner = torch.nn.Sequential(
                Block(SparseConv3d(widths[0], widths[1], 2, 2, indice_key=key)),
                UNet(widths[1:]),
                Block(SparseInverseConv3d(widths[1], widths[0], 2, key)),
            )

    def forward(self, x: sparsa.SparseTensor) -> sparsa.SparseTensor:
        x = self.before(x)
        return self.after(x if self.inner is None else x + self.inner(x))


def scores(model: torch.nn.Module, points: Tensor) -> Tensor:
    x, entries = sparsa.voxelize(points, torch.ones(len(points), 1), 1.0, shape=(1024,) * 3)
    return model(x).values()[entries]


def trained(steps: int, count: int) -> torch.nn.Module:
    torch.manual_seed(0)
    model = torch.nn.Sequential(
        Block(SubMConv3d(1, 16, 3)), UNet((16, 32, 32)), SubMConv3d(16, 3, 1)
    )
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(steps):
        points, kinds = scene(count)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(scores(model, points), kinds).backward()
        optimizer.step()
    return model.eval()


@torch.no_grad()
def accuracy(model: torch.nn.Module, count: int) -> float:
    scenes = [scene(count) for _ in range(5)]
    return (
        torch.cat([scores(model, points).argmax(1) == kinds for points, kinds in scenes])
        .float()
        .mean()
        .item()
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=150)
    parser.add_argument("--points", type=int, default=12_000)
    parser.add_argument("--picture", help="a file to draw in")
    args = parser.parse_args()
    model = trained(args.steps, args.points)
    print(f"{accuracy(model, args.points):.1%} of the points of new scenes are right.")
    if args.picture:
        from matplotlib import pyplot

        points, _ = scene(args.points)
        figure = pyplot.figure(figsize=(7, 3), layout="constrained")
        colours = {"points": points[:, 2] * 0, "classes found": scores(model, points).argmax(1)}
        for place, (title, colour) in enumerate(colours.items(), 1):
            ax = figure.add_subplot(
                1, 2, place, projection="3d", computed_zorder=False, title=title
            )
            ax.scatter(*points.T, c=colour, s=0.5, cmap="cividis" if place == 1 else "brg")
            ax.set_box_aspect((points.amax(0) - points.amin(0)).tolist(), zoom=1.35)
            ax.axis("off")
        figure.savefig(args.picture, dpi=72)
