"""One round of message passing, as a product or as attention."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from .._backends.base import uncompiled
from .._tensor.attention import additive_attention, attention
from ._graphs import Edges, Graph, Preparation, Tensors


class Passing(NamedTuple):
    """The settings of one round."""

    operation: str
    """A reduction of `matmul`, or `"product attention"` or `"additive attention"`."""
    slope: float
    dropout: float
    height: int
    """The number of targets."""
    preparation: Preparation


@uncompiled
def pass_messages(
    passing: Passing, edge_index: torch.Tensor, tensors: Tensors, memo: dict[str, Any]
) -> torch.Tensor:
    """The aggregated messages. `memo` keeps the matrix for later rounds of the same `forward`.

    The sources' features are `tensors["x"]`.
    """
    # PyG's messages have the dtype of their factors, also under autocast.
    with torch.autocast("cpu", enabled=False):
        if passing.operation.endswith("attention"):
            return _attended(passing, Edges(edge_index, passing.preparation, {}), tensors)
        return _reduced(passing, edge_index, tensors, memo)


def _by_column(graph: Graph, x: torch.Tensor) -> torch.Tensor:
    """Expands features `(..., sources, width)` to one row for each column of the graph."""
    copied: torch.Tensor = x if graph.copies is None else graph.copies.to(x.dtype) @ x
    return copied


def _reduced(
    passing: Passing, edge_index: torch.Tensor, tensors: Tensors, memo: dict[str, Any]
) -> torch.Tensor:
    x, weight, operation = tensors["x"], tensors.get("weight"), passing.operation
    is_extreme = operation in ("amax", "amin")
    if not memo or memo["weight"] is not weight or memo["dtype"] != x.dtype:
        edges, shape = (
            Edges(edge_index, passing.preparation, tensors),
            (passing.height, x.shape[-2]),
        )
        graph = edges.graph(shape, apart=is_extreme)
        weighted = edges.weighted(graph, min(shape), x.dtype, operation == "mean")
        memo.update(weight=weight, dtype=x.dtype, found=(graph, *weighted))
    graph, matrix, dtype = memo["found"]
    reduced: torch.Tensor = matrix.matmul(_by_column(graph, x), operation if is_extreme else "sum")
    return reduced.to(dtype)


def _attended(passing: Passing, edges: Edges, tensors: Tensors) -> torch.Tensor:
    """Attention over the edges. The first dimensions of each operand are nodes and heads."""
    x, own, other = tensors["x"], tensors.get("own"), tensors["other"]
    graph = edges.graph((passing.height, len(x)), apart=True)

    def by_head(source: torch.Tensor) -> torch.Tensor:
        copied = _by_column(graph, source.flatten(1))
        return copied.reshape(len(copied), *source.shape[1:]).transpose(0, 1)

    own = other.new_zeros(passing.height, *other.shape[1:]) if own is None else own
    values = by_head(x)
    operands = own.transpose(0, 1), values if other is x else by_head(other), values, graph.pattern
    seed = int(tensors["seed"]) if "seed" in tensors else None
    if passing.operation == "product attention":
        output: torch.Tensor = attention(*operands, dropout_p=passing.dropout, seed=seed)
    else:
        output = additive_attention(
            *operands,
            negative_slope=passing.slope,
            weight=tensors["att"][0] if "att" in tensors else None,
            dropout_p=passing.dropout,
            seed=seed,
        )
    return output.transpose(0, 1).contiguous()
