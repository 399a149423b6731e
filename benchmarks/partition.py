"""Memory and traffic of the row-partitioned product, and the traffic that `partition` saves.

The matrix joins each point of a square grid to its four neighbours. The ranks run a product with
both gradients. Both figures are the largest over the ranks, as Linux counts them: the growth of the
peak resident memory, and the bytes written to sockets in one forward and backward pass.

The table "ranks" has an all-gather of the dense operand beside it. A share of the points are also
joined to one anywhere, and each rank builds only its own rows. In the table "partition" the points
are numbered at random, and the ranks take consecutive ones, or the parts of `sparsa.partition`.
"""

import argparse
import functools
import os
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from report import table, write

import sparsa
from sparsa.torch import PartitionedMatrix

# Gives the rows of a rank, from its number and the number of ranks.
Rows = Callable[[int, int], sparsa.SparseTensor]


def grid_rows(side: int, far: float, rank: int, ranks: int) -> sparsa.SparseTensor:
    order = side * side
    height = order // ranks
    rng, own = np.random.default_rng(rank), np.arange(height)
    linked = np.flatnonzero(rng.random(height) < far)
    near = [(own + rank * height + step) % order for step in (-side, -1, 0, 1, side)]
    rows = np.concatenate([*[own] * len(near), linked])
    cols = np.concatenate([*near, rng.integers(order, size=len(linked))])
    return sparsa.Assembly([rows, cols], (height, order), layout="csr")(torch.ones(len(rows)))


def rows_of_part(
    matrix: sparsa.SparseTensor, parts: torch.Tensor, rank: int, ranks: int
) -> sparsa.SparseTensor:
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


def counter(file: str, name: str) -> int:
    return int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self", file).read_text())[0])


def step(rows_of: Rows, width: int, gathers: bool) -> int:
    """Returns the bytes that the product and its gradients sent."""
    rows = rows_of(dist.get_rank(), dist.get_world_size()).requires_grad_()
    matrix = rows if gathers else PartitionedMatrix(rows)
    x = torch.ones(rows.shape[0], width, requires_grad=True)
    before = counter("io", "wchar")
    y = matrix @ (AllGather.apply(x) if gathers else x)
    y.sum().backward()
    dist.barrier()
    sent = counter("io", "wchar") - before
    assert torch.equal(y[:, 0], rows.sum(1))
    return sent


def on_rank(rank: int, ranks: int, folder: str, rows_of: Rows, *settings: Any) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", world_size=ranks, rank=rank)
    # A small run first, so that loading code is not counted.
    step(functools.partial(grid_rows, 2 * ranks, 0.5), *settings)
    start = counter("status", "VmRSS")
    sent = step(rows_of, *settings)
    figures = torch.tensor([1024 * (counter("status", "VmHWM") - start), sent])
    dist.all_reduce(figures, dist.ReduceOp.MAX)
    if rank == 0:
        torch.save(figures, f"{folder}/figures")
    dist.destroy_process_group()


def measure(ranks: int, rows_of: Rows, width: int, gathers: bool = False) -> list[float]:
    """The memory and the traffic of the largest rank, in MB."""
    with tempfile.TemporaryDirectory() as folder:
        arguments = (ranks, folder, rows_of, width, gathers)
        torch.multiprocessing.start_processes(on_rank, arguments, ranks, start_method="fork")
        return (torch.load(f"{folder}/figures") / 1e6).tolist()


def beside_an_all_gather(options: argparse.Namespace) -> str:
    rows_of, rows = functools.partial(grid_rows, options.side, options.far), []
    for ranks in options.ranks:
        ours, theirs = (measure(ranks, rows_of, options.width, own) for own in (False, True))
        memory, traffic = zip(ours, theirs, strict=True)
        rows.append([ranks, *map(round, memory), *(f"{sent:.2f}" for sent in traffic)])
    return table(["Ranks", "Memory, MB", "with all-gather", "Sent, MB", "with all-gather"], rows)


def on_a_shuffled_mesh(options: argparse.Namespace) -> str:
    points, rows = options.side**2, []
    numbers = np.random.default_rng(0).permutation(points)
    mesh = grid_rows(options.side, 0, 0, 1)[numbers][:, numbers]
    for ranks in (ranks for ranks in options.ranks if ranks > 1):
        start = time.perf_counter()
        parts = sparsa.partition(mesh, ranks)
        seconds = time.perf_counter() - start
        shuffled, cut, strips = (
            measure(ranks, functools.partial(rows_of_part, mesh, own), options.width)[1]
            for own in (
                torch.arange(points) * ranks // points,
                parts,
                torch.from_numpy(numbers) * ranks // points,
            )
        )
        figures = [f"{figure:.2f}" for figure in (shuffled, cut, strips, seconds)]
        rows.append([ranks, *figures, f"**{shuffled / cut:.0f}×**"])
    header = ["Ranks", "Sent, MB", "after `partition`", "in the grid's own order"]
    return table([*header, "`partition`, s", "Saving"], rows)


# Memory comes first: ranks would reuse what this process has freed, and seem to need less.
TABLES = {"ranks": beside_an_all_gather, "partition": on_a_shuffled_mesh}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=720, help="points along a side of the grid")
    parser.add_argument("--width", type=int, default=64, help="columns of the dense operand")
    parser.add_argument("--far", type=float, default=0.01, help="share of points with a far link")
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2, 4, 8])
    parser.add_argument("--only", choices=TABLES, help="one of the tables")
    parser.add_argument("--write", type=Path, help="a page whose tables are replaced")
    options = parser.parse_args()
    if any(options.side % ranks for ranks in options.ranks):
        parser.error("every number of ranks must divide the side")
    tables = {name: run(options) for name, run in TABLES.items() if options.only in (None, name)}
    print(*tables.values(), sep="\n\n")
    if options.write:
        write(options.write, tables)


if __name__ == "__main__":
    main()
