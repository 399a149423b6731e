"""Times the loaders of `sparsa.pyg`, beside the training step on the batches that they give.

The step is that of a GraphSAGE with Adam, in PyG as it is and after `accelerate`. "Sampling" is the
sampler alone, and "batch" is the whole of the loader, which also gathers the features. There are no
workers, and each figure is a median over new batches.
"""

import argparse
import copy
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from report import table, write

import sparsa

# PyTorch Geometric 2.8 calls this as it is imported, and PyTorch 2.16 has removed it.
vars(torch.jit).setdefault("script", lambda function: function)

from torch_geometric.data import Data, HeteroData  # noqa: E402
from torch_geometric.nn import GraphSAGE, to_hetero  # noqa: E402

FEATURES, HIDDEN, CLASSES, DEGREE = 100, 128, 16, 20

# The kind of loader, the batch size, the fanouts and other arguments.
CASES: dict[str, tuple[str, int, list[int], dict[str, Any]]] = {
    "64 nodes, 10 × 5": ("nodes", 64, [10, 5], {}),
    "1,024 nodes, 15 × 10": ("nodes", 1024, [15, 10], {}),
    "256 nodes, 10 × 10 × 5": ("nodes", 256, [10, 10, 5], {}),
    "512 nodes, 10 × 10, by weight": ("nodes", 512, [10, 10], {"weight_attr": "weight"}),
    "512 nodes, 10 × 10, by time": ("nodes", 512, [10, 10], {"time_attr": "time"}),
    "256 links and negatives, 10 × 5": ("links", 256, [10, 5], {"neg_sampling": "binary"}),
    "512 nodes of three relations, 5 × 5": ("hetero", 512, [5, 5], {}),
}


def edges(nodes: int) -> torch.Tensor:
    """An undirected graph in which a few nodes have thousands of neighbours."""
    ends = torch.rand(2, DEGREE * nodes // 2) ** torch.tensor([[1.0], [2.5]])
    one_way = torch.randperm(nodes)[(ends * nodes).long().clamp(max=nodes - 1)]
    return torch.cat([one_way, one_way.flip(0)], 1)


def graphs(nodes: int) -> tuple[Data, HeteroData]:
    x, y, links = torch.randn(nodes, FEATURES), torch.randint(CLASSES, (nodes,)), edges(nodes)
    times, weights = torch.randint(1000, (nodes,)), torch.rand(links.shape[1])
    typed = HeteroData(paper={"x": x, "y": y}, author={"x": x.flip(0)})
    typed["paper", "cites", "paper"].edge_index = links
    typed["author", "writes", "paper"].edge_index = writes = edges(nodes)
    typed["paper", "rev_writes", "author"].edge_index = writes.flip(0)
    return Data(x, links, y=y, time=times, weight=weights), typed


def loss_of(model: torch.nn.Module, batch: Any) -> torch.Tensor:
    if isinstance(batch, HeteroData):
        out, batch = model(batch.x_dict, batch.edge_index_dict)["paper"], batch["paper"]
    else:
        out = model(batch.x, batch.edge_index)
    if "edge_label_index" in batch:
        scores = out[batch.edge_label_index].prod(0).sum(1)
        return F.binary_cross_entropy_with_logits(scores, batch.edge_label)
    return F.cross_entropy(out[: batch.batch_size], batch.y[: batch.batch_size])


def stepper(model: torch.nn.Module) -> Callable[[Any], None]:
    optimiser = torch.optim.Adam(model.parameters())

    def step(batch: Any) -> None:
        optimiser.zero_grad()
        loss_of(model, batch).backward()
        optimiser.step()

    return step


def measure(name: str, plain: Data, typed: HeteroData, rounds: int) -> list[object]:
    kind, size, fanouts, options = CASES[name]
    model = GraphSAGE(FEATURES, HIDDEN, len(fanouts), CLASSES)
    if kind == "hetero":
        model, options = to_hetero(model, typed.metadata()), {"input_nodes": "paper"}
    make = sparsa.pyg.LinkNeighborLoader if kind == "links" else sparsa.pyg.NeighborLoader
    loader = make(typed if kind == "hetero" else plain, fanouts, filter_per_worker=False, **options)
    steps = [stepper(sparsa.pyg.accelerate(copy.deepcopy(model))), stepper(model)]
    times: list[list[float]] = []

    def timed(run: Callable[[Any], Any], argument: Any) -> Any:
        start = time.perf_counter()
        result = run(argument)
        times[-1].append(1000 * (time.perf_counter() - start))
        return result

    for _ in range(rounds + 1):
        times.append([])
        seeds = torch.randint(len(loader.dataset), (size,)).tolist()
        batch = timed(loader.filter_fn, timed(loader.collate_fn, seeds))
        for step in steps:
            timed(step, batch)
    sampling, gathering, ours, theirs = map(statistics.median, zip(*times[1:], strict=True))
    whole = sampling + gathering
    figures = [f"{ms:.2f}" if ms < 10 else f"{ms:.0f}" for ms in (sampling, whole, ours, theirs)]
    return [name, f"{batch.num_edges:,}", *figures, f"{sampling / ours:.0%}", f"{whole / ours:.0%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=200_000)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--write", type=Path, help="a page whose tables are replaced")
    options = parser.parse_args()
    torch.manual_seed(0)
    data = graphs(options.nodes)
    header = ["Batch", "Edges", "Sampling, ms", "Batch, ms", "Accelerated step, ms"]
    header += ["PyG's step, ms", "Sampling / accelerated step", "Batch / accelerated step"]
    text = table(header, [measure(name, *data, options.rounds) for name in CASES])
    print(text)
    if options.write:
        write(options.write, {"sampling": text})


if __name__ == "__main__":
    main()
