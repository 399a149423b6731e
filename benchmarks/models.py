"""Times a recommender's step, and writes that table of docs/performance.md."""

import argparse
import warnings
from pathlib import Path
from typing import Any

import machine
import report
import torch
import torch.nn.functional as F
from timing import OURS, Run, contest

import sparsa
from sparsa.torch import LazyAdamW

ROWS, FACTORS, PAIRS = 500_000, 32, 1024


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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.parse_args()
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    sections = {"recommender": recommender_table()}
    sections["models machine"] = machine.described("torch")
    report.write(Path(__file__).parents[1] / "docs/performance.md", sections)
    print(*sections.values(), sep="\n\n")
