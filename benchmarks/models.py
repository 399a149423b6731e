"""Times PyG's layers and a recommender's step, and writes those tables of docs/performance.md."""

import argparse
import copy
import statistics
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import machine
import report
import torch
import torch.nn.functional as F
from timing import OURS, Run, Unavailable, contest

import sparsa
from sparsa.torch import LazyAdamW

NODES, EDGES, WIDTH, HEADS = 20_000, 300_000, 64, 4
ROWS, FACTORS, PAIRS = 500_000, 32, 1024


def pyg_layers() -> dict[str, torch.nn.Module]:
    # PyTorch Geometric 2.8 calls this as it is imported, and PyTorch 2.16 has removed it.
    vars(torch.jit).setdefault("script", lambda function: function)
    from torch_geometric import nn

    return {
        "GCNConv": nn.GCNConv(WIDTH, WIDTH),
        **{f"SAGEConv, {r}": nn.SAGEConv(WIDTH, WIDTH, r) for r in ("mean", "sum", "max")},
        "GINConv": nn.GINConv(torch.nn.Linear(WIDTH, WIDTH)),
        "GraphConv": nn.GraphConv(WIDTH, WIDTH),
        "GATConv": nn.GATConv(WIDTH, WIDTH // HEADS, HEADS),
        "GATv2Conv": nn.GATv2Conv(WIDTH, WIDTH // HEADS, HEADS),
        "TransformerConv": nn.TransformerConv(WIDTH, WIDTH // HEADS, HEADS),
        "APPNP, K=10": nn.APPNP(10, 0.1),
        "SGConv, K=2": nn.SGConv(WIDTH, WIDTH, 2),
        "ChebConv, K=3": nn.ChebConv(WIDTH, WIDTH, 3),
        "LGConv": nn.LGConv(),
    }


def pyg_ratios(theirs: torch.nn.Module) -> list[Any]:
    """Our milliseconds, and our speed against PyG: as it is, on new edges, and with CSR."""
    ours = sparsa.pyg.accelerate(copy.deepcopy(theirs))
    x, grad = torch.randn(NODES, WIDTH, requires_grad=True), torch.randn(NODES, WIDTH)
    edges = torch.randint(NODES, (2, EDGES))

    def stepping(layer: torch.nn.Module, graph: Callable[[], torch.Tensor]) -> Run:
        leaves = [x, *layer.parameters()]
        return lambda: (y := layer(x, graph()), torch.autograd.grad(y, leaves, grad)[0])

    def with_csr() -> Run:
        matrix = torch.sparse_coo_tensor(edges.flip(0), torch.ones(EDGES), (NODES, NODES))
        csr = matrix.to_sparse_csr()
        run = stepping(theirs, lambda: csr)
        try:
            run()
        except (AssertionError, RuntimeError, ValueError, IndexError) as error:
            raise Unavailable("fails") from error
        return run

    times = contest(
        {
            OURS: lambda: stepping(ours, lambda: edges),
            "PyG": lambda: stepping(theirs, lambda: edges),
            "new": lambda: stepping(ours, edges.clone),
        }
    )
    # Its results differ, since the matrix merges repeated edges and counts loops otherwise.
    csr = contest({"CSR": with_csr})["CSR"]
    fixed, peer, new = (float(times[name]) for name in (OURS, "PyG", "new"))
    return [1000 * fixed, peer / fixed, peer / new, csr if isinstance(csr, str) else csr / fixed]


def pyg_table() -> str:
    found = {name: pyg_ratios(layer) for name, layer in pyg_layers().items()}
    rows = [
        [name, f"{ms:.1f}", *[r if isinstance(r, str) else f"{r:.1f}×" for r in ratios]]
        for name, (ms, *ratios) in found.items()
    ]
    columns = [
        [r for r in each if not isinstance(r, str)] for each in zip(*found.values(), strict=True)
    ]
    means = [f"**{statistics.geometric_mean(each):.1f}×**" for each in columns[1:]]
    header = ["Layer", "ms", "Against PyG", "With new edges", "Against PyG with CSR"]
    return report.table(header, [*rows, ["Geometric mean", "", *means]])


def recommender_step(kind: str, rows: int) -> Run:
    torch.manual_seed(0)
    tables = [torch.nn.Parameter(torch.randn(rows, FACTORS) / FACTORS) for _ in range(2)]
    optimiser = torch.optim.SparseAdam(tables) if kind == "peer" else LazyAdamW(tables)

    def run() -> Any:
        pairs, ratings = torch.randint(rows, (2, PAIRS)), torch.rand(PAIRS)
        if kind == "peer":
            u, v = (F.embedding(*each, sparse=True) for each in zip(pairs, tables, strict=True))
            loss = F.mse_loss((u * v).sum(1), ratings)
        else:
            batch = sparsa.coo_tensor(pairs, ratings, (rows, rows))
            found = sparsa.sampled_matmul(tables[0], tables[1].T, batch, sparse_grad=kind == OURS)
            loss = F.mse_loss(found.values(), batch.values())
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        return [loss.detach()]

    # The first step makes the optimiser's state.
    first = run()
    return lambda: (run(), first)[1]


def recommender_table() -> str:
    lines = []
    for rows in (ROWS // 10, ROWS, 4 * ROWS):
        kinds = (OURS, "peer", "dense")
        times = contest({k: lambda k=k, rows=rows: recommender_step(k, rows) for k in kinds})
        ours, peer, dense = (1000 * float(times[kind]) for kind in kinds)
        lines.append(
            [f"{rows:,}", f"{ours:.2f}", f"{peer:.2f}", f"**{peer / ours:.1f}×**", f"{dense:.0f}"]
        )
    header = ["Rows", "`sparse_grad` (ms)", "`SparseAdam` (ms)", "Speed", "Dense gradients (ms)"]
    return report.table(header, lines)


if __name__ == "__main__":
    tables = {"pyg": pyg_table, "recommender": recommender_table}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=tables, help="print one table, and write nothing")
    only = parser.parse_args().only
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    sections = {name: make() for name, make in tables.items() if only in (None, name)}
    if only is None:
        sections["models machine"] = machine.described("torch", "torch-geometric")
        report.write(Path(__file__).parents[1] / "docs/performance.md", sections)
    print(*sections.values(), sep="\n\n")
