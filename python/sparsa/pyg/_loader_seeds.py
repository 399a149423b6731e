"""Rejects seed nodes and links that PyG's loaders would misread, or refuse without a message."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data, HeteroData

from ._loader_graph import NAME


def _split(argument: str, data: Any, seeds: Any) -> tuple[Any, Any]:
    """The node or edge type and the indices in `seeds`. Either may be None."""
    kind, indices = None, seeds
    is_sequence = isinstance(seeds, (tuple, list)) and len(seeds) > 0
    if isinstance(seeds, str) or (is_sequence and isinstance(seeds[-1], str)):
        kind, indices = seeds, None
    elif is_sequence and len(seeds) == 2 and _is_type(seeds[0]):
        kind, indices = seeds
    if isinstance(data, HeteroData) and kind is None:
        raise ValueError(f"{NAME}: on a HeteroData, {argument} must be a type or (type, indices)")
    if isinstance(data, Data) and kind is not None:
        raise ValueError(f"{NAME}: {argument} names the type {kind!r}, but a Data has no types")
    return kind, indices


def _is_type(item: Any) -> bool:
    parts = item if isinstance(item, (tuple, list)) else [item]
    return all(isinstance(part, str) for part in parts)


def check_nodes(data: Any, input_nodes: Any) -> None:
    kind, nodes = _split("input_nodes", data, input_nodes)
    if isinstance(data, HeteroData) and kind not in data.node_types:
        raise ValueError(f"{NAME}: the graph has no nodes of type {kind!r}")
    # PyG reads any mask but a boolean tensor as the nodes 0 and 1.
    if isinstance(nodes, (list, tuple, np.ndarray)) and len(nodes):
        dtype = np.asarray(nodes).dtype
        if dtype.kind not in "iu" or dtype == np.uint8:
            raise TypeError(f"{NAME}: input_nodes holds {dtype}; give int64 or a boolean tensor")
    if not isinstance(nodes, torch.Tensor):
        return
    if nodes.dtype == torch.uint8:
        raise TypeError(f"{NAME}: input_nodes holds uint8; give int64 or a boolean tensor")
    if nodes.ndim != 1:
        raise ValueError(
            f"{NAME}: input_nodes has shape {tuple(nodes.shape)}, but must be a vector"
        )
    if nodes.dtype == torch.bool and isinstance(data, (Data, HeteroData)):
        count = (data if kind is None else data[kind]).num_nodes
        if count not in (None, len(nodes)):
            raise ValueError(f"{NAME}: input_nodes is a mask of {len(nodes)} for {count} nodes")


def check_links(data: Any, edge_label_index: Any) -> None:
    _, links = _split("edge_label_index", data, edge_label_index)
    if links is None:
        return
    if not isinstance(links, torch.Tensor):
        raise TypeError(f"{NAME}: edge_label_index is a {type(links).__name__}, not a tensor")
    if links.ndim != 2 or len(links) != 2:
        raise ValueError(f"{NAME}: edge_label_index has shape {tuple(links.shape)}, not (2, links)")


def check_length(argument: str, given: torch.Tensor | None, seeds: int) -> None:
    if given is not None and len(given) != seeds:
        raise ValueError(f"{NAME}: {argument} has {len(given)} items for {seeds} seeds")
