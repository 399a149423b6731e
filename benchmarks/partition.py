"""Memory and traffic of the row-partitioned product, beside an all-gather of the dense operand.

The matrix joins each point of a square grid to its four neighbours, and a share of the points also
to one anywhere. Each rank builds its own rows and runs a product with both gradients. Both figures
are the largest over the ranks, as Linux counts them: the growth of the peak resident memory, and
the bytes written to sockets in one forward and backward pass.

With `--shuffled` the points are numbered at random, and the product is measured on that order and
on the one from `sparsa.partition`. Every rank then builds the whole matrix, so memory is left out.
"""

import argparse
import os
import re
import tempfile
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

import sparsa
from sparsa.torch import PartitionedMatrix


def grid_rows(side: int, far: float, rank: int, ranks: int) -> sparsa.SparseTensor:
    order = side * side
    height = order // ranks
    rng, own = np.random.default_rng(rank), np.arange(height)
    linked = np.flatnonzero(rng.random(height) < far)
    near = [(own + rank * height + step) % order for step in (-side, -1, 0, 1, side)]
    rows = np.concatenate([*[own] * len(near), linked])
    cols = np.concatenate([*near, rng.integers(order, size=len(linked))])
    return sparsa.Assembly([rows, cols], (height, order), layout="csr")(torch.ones(len(rows)))


def shuffled_rows(side: int, far: float, rank: int, ranks: int, cut: bool) -> sparsa.SparseTensor:
    """A rank's rows of the shuffled grid: consecutive ones, or with `cut` those of one part."""
    numbers = np.random.default_rng(0).permutation(side * side)
    matrix = grid_rows(side, far, 0, 1)[numbers][:, numbers]
    consecutive = torch.arange(side * side) * ranks // (side * side)
    parts = sparsa.partition(matrix, ranks) if cut else consecutive
    order = parts.argsort(stable=True)
    return matrix[order[parts[order] == rank]][:, order]


class AllGather(torch.autograd.Function):
    """Every rank's rows. The gradient of each row is summed at the rank that holds it."""

    @staticmethod
    def forward(ctx: object, x: torch.Tensor) -> torch.Tensor:
        whole = x.new_empty(dist.get_world_size() * len(x), x.shape[1])
        for rank, part in enumerate(whole.split(len(x))):
            dist.broadcast(part.copy_(x), rank)
        return whole

    @staticmethod
    def backward(ctx: object, *grads: torch.Tensor) -> torch.Tensor:
        parts = torch.empty_like(grads[0])
        dist.all_to_all_single(parts, grads[0].contiguous())
        return parts.unflatten(0, (dist.get_world_size(), -1)).sum(0)


METHODS = ("partitioned", "all-gather")
SHUFFLED_METHODS = ("shuffled", "after `partition`")


def counter(file: str, name: str) -> int:
    return int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self", file).read_text())[0])


def step(method: str, side: int, options: argparse.Namespace) -> int:
    """Returns the bytes that the product and its gradients sent."""
    where = (side, options.far, dist.get_rank(), dist.get_world_size())
    rows = shuffled_rows(*where, method != "shuffled") if options.shuffled else grid_rows(*where)
    rows.requires_grad_()
    matrix = rows if method == "all-gather" else PartitionedMatrix(rows)
    x = torch.ones(rows.shape[0], options.width, requires_grad=True)
    before = counter("io", "wchar")
    y = matrix @ (AllGather.apply(x) if method == "all-gather" else x)
    y.sum().backward()
    dist.barrier()
    sent = counter("io", "wchar") - before
    assert torch.equal(y[:, 0], rows.sum(1))
    return sent


def measure(rank: int, ranks: int, method: str, folder: str, options: argparse.Namespace) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", world_size=ranks, rank=rank)
    # A small run first, so that loading code is not counted.
    step(method, 2 * ranks, options)
    start = counter("status", "VmRSS")
    sent = step(method, options.side, options)
    figures = torch.tensor([1024 * (counter("status", "VmHWM") - start), sent])
    dist.all_reduce(figures, dist.ReduceOp.MAX)
    if rank == 0:
        memory, traffic = (figures / 1e6).tolist()
        shown = "" if options.shuffled else f"{memory:.0f}"
        print(f"| {ranks} | {method} | {shown} | {traffic:.2f} |", flush=True)
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=720, help="points along a side of the grid")
    parser.add_argument("--width", type=int, default=64, help="columns of the dense operand")
    parser.add_argument("--far", type=float, default=0.01, help="share of points with a far link")
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2, 4, 8])
    parser.add_argument("--shuffled", action="store_true", help="show what `partition` saves")
    options = parser.parse_args()
    if any(options.side % ranks for ranks in options.ranks):
        parser.error("every number of ranks must divide the side")
    print(
        "| Ranks | Method | Memory per rank, MB | Sent per rank, MB |\n|---|---|---|---|",
        flush=True,
    )
    for ranks in options.ranks:
        for method in SHUFFLED_METHODS if options.shuffled else METHODS:
            with tempfile.TemporaryDirectory() as folder:
                torch.multiprocessing.start_processes(
                    measure, (ranks, method, folder, options), ranks, start_method="fork"
                )


if __name__ == "__main__":
    main()
