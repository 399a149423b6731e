"""Times steps with their gradients on a device, by both of our paths and by PyTorch's own means.

The graph has power-law degrees. A time is the best of several, and memory is the peak above what
the operands hold. Results must agree.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import sparsa
from sparsa._backends.torch import kernel

Forward = Callable[..., torch.Tensor]
HEADS, DEPTH, WIDTH = 8, 16, 64


def graph(nodes: int) -> sparsa.SparseTensor:
    ends = (nodes * np.random.default_rng(0).random((2, 16 * nodes)) ** 3).astype(np.int64)
    return sparsa.coo_tensor(ends, shape=(nodes, nodes)).to_sparse(layout="csr")


def measured(f: Forward, operands: list[torch.Tensor]) -> tuple[float, float, torch.Tensor]:
    """Milliseconds, megabytes, and the gradient of the last operand."""
    leaves, is_cuda = [x.detach().requires_grad_() for x in operands], operands[0].is_cuda

    def step() -> torch.Tensor:
        result = f(*leaves)
        return torch.autograd.grad(result, leaves, torch.ones_like(result))[-1]

    gradient, times = step().float(), []
    if not is_cuda:
        return float("nan"), float("nan"), gradient
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    held = torch.cuda.memory_allocated()
    for _ in range(5):
        start = time.perf_counter()
        for _ in range(3):
            step()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / 3)
    return 1e3 * min(times), (torch.cuda.max_memory_allocated() - held) / 1e6, gradient


def cases(
    a: sparsa.SparseTensor, device: str
) -> dict[str, tuple[list[Any], Forward, dict[str, Forward]]]:
    """The operands of each step, ours, and its peers."""
    nodes, (rows, columns) = a.shape[0], torch.from_numpy(a.indices()).to(device)
    offsets = torch.from_numpy(a.crow_indices()).to(device)
    values, x = torch.rand(a.nnz, device=device), torch.randn(nodes, WIDTH, device=device)
    heads = [torch.randn(nodes, HEADS, DEPTH, device=device) for _ in range(3)]

    def library(values: Any, x: Any) -> Any:
        matrix = torch.sparse_csr_tensor(offsets, columns, values, a.shape, check_invariants=False)
        return torch.sparse.mm(matrix, x)

    def gathers(reduce: str) -> Forward:
        def f(values: Any, x: Any) -> Any:
            terms = values[:, None] * x.index_select(0, columns)
            if reduce == "sum":
                return torch.zeros_like(x).index_add(0, rows, terms)
            index = rows[:, None].expand_as(terms)
            return torch.zeros_like(x).scatter_reduce(0, index, terms, reduce, include_self=False)

        return f

    def attention(q: Any, k: Any, v: Any) -> Any:
        scores = (q.index_select(0, rows) * k.index_select(0, columns)).sum(-1) / DEPTH**0.5
        peaks = scores.new_zeros(nodes, HEADS).scatter_reduce(
            0, rows[:, None].expand_as(scores), scores.detach(), "amax"
        )
        powers = (scores - peaks.index_select(0, rows)).exp()
        weights = powers / torch.zeros_like(peaks).index_add(0, rows, powers).index_select(0, rows)
        return torch.zeros_like(v).index_add(
            0, rows, weights[..., None] * v.index_select(0, columns)
        )

    def ours(reduce: str) -> Forward:
        return lambda values, x: a.with_values(values).matmul(x, reduce)

    def attend(*heads: Any) -> Any:
        return sparsa.attention(*[own.transpose(0, 1) for own in heads], a.pattern).transpose(0, 1)

    return {
        "Product": (
            [values, x],
            ours("sum"),
            {"`torch.sparse`": library, "gathers": gathers("sum")},
        ),
        "Product in bfloat16": ([values.bfloat16(), x.bfloat16()], ours("sum"), {}),
        **{
            f"Product with `{own}`": ([values, x], ours(own), {"gathers": gathers(own)})
            for own in ("amax", "mean")
        },
        "Attention": (heads, attend, {"gathers": attention}),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--nodes", type=int, default=200_000)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    a, kernel.PORTABLE_ON_CPU = graph(args.nodes), True
    name = torch.cuda.get_device_name() if args.device == "cuda" else "No device, so no timings"
    print(f"{name}; PyTorch {torch.__version__}; {args.nodes:,} nodes, {a.nnz:,} edges.\n")
    print("| Step | By | ms | MB | Over Triton's time |\n|---|---|---|---|---|")
    for title, (operands, ours, peers) in cases(a, args.device).items():
        results = {}
        for by, f in {"Sparsa, Triton": ours, "Sparsa, PyTorch": ours, **peers}.items():
            kernel.TRITON = by == "Sparsa, Triton"
            try:
                results[by] = milliseconds, megabytes, gradient = measured(f, operands)
            except torch.OutOfMemoryError:
                print(f"| {title} | {by} | out of memory | | |")
                continue
            own = results["Sparsa, Triton"]
            assert (gradient - own[2]).norm() <= 0.02 * gradient.norm(), f"{by} disagrees"
            cells = f"{milliseconds:.2f} | {megabytes:,.0f} | {milliseconds / own[0]:.1f}×"
            print(f"| {title} | {by} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
