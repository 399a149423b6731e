"""Reads the graph of any of PyG's containers, in the form that the core's sampler takes.

A homogeneous graph has one node type and one edge type, both called `None`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch_geometric import Index
from torch_geometric.data import Data, FeatureStore, GraphStore, HeteroData, remote_backend_utils

NAME = "neighbor sampling"


@dataclass
class Graph:
    """The parts of a graph that sampling reads, each by node type or by edge type."""

    node_counts: dict[Any, int]
    edges: dict[Any, tuple[torch.Tensor, torch.Tensor]]
    node_times: dict[Any, torch.Tensor]
    edge_times: dict[Any, torch.Tensor]
    weights: dict[Any, torch.Tensor]

    def has_edges_of(self, other: Graph) -> bool:
        """Whether both have the same nodes, and the same edges in the same order."""
        if self.node_counts != other.node_counts or self.edges.keys() != other.edges.keys():
            return False
        return all(
            np.array_equal(integers("edge_index", ours), integers("edge_index", theirs))
            for kind, pair in self.edges.items()
            for ours, theirs in zip(pair, other.edges[kind], strict=True)
        )

    def times_of(self, edge_type: Any) -> NDArray[np.int64] | None:
        """The time of each edge, which may be that of its source."""
        if edge_type in self.edge_times:
            return integers("time_attr", self.edge_times[edge_type])
        return self.times_at(ends(edge_type)[0], integers("edge_index", self.edges[edge_type][0]))

    def limits_edges_by_time(self) -> bool:
        """Whether any edge has a time. The times of nodes that no edge leaves limit nothing."""
        return bool(self.edge_times) or any(ends(kind)[0] in self.node_times for kind in self.edges)

    def times_at(self, node_type: Any, nodes: NDArray[np.int64]) -> NDArray[np.int64] | None:
        """The times of some nodes, if that type has times. The core reports a node out of range."""
        times = self.node_times.get(node_type)
        return None if times is None else times.numpy().take(nodes, mode="clip")

    def weights_of(self, edge_type: Any) -> NDArray[np.float64] | None:
        weights = self.weights.get(edge_type)
        return None if weights is None else _vector("weight_attr", weights).double().numpy()


def ends(edge_type: Any) -> tuple[Any, Any]:
    """The node types of the sources and the targets."""
    return (None, None) if edge_type is None else (edge_type[0], edge_type[-1])


def _vector(argument: str, tensor: torch.Tensor) -> torch.Tensor:
    if tensor.ndim != 1:
        raise ValueError(
            f"{NAME}: {argument} has shape {tuple(tensor.shape)}, but must be a vector"
        )
    if tensor.is_complex():
        raise TypeError(f"{NAME}: {argument} has type {tensor.dtype}, but must be real")
    plain = tensor.as_tensor() if isinstance(tensor, Index) else tensor
    return plain.detach().cpu().contiguous()


def integers(argument: str, tensor: torch.Tensor) -> NDArray[np.int64]:
    if tensor.is_floating_point() or tensor.dtype == torch.bool:
        raise TypeError(f"{NAME}: {argument} has type {tensor.dtype}, but integers are needed")
    return _vector(argument, tensor).long().numpy()


def _is_pair_of_stores(data: Any) -> bool:
    is_pair = isinstance(data, (tuple, list)) and len(data) == 2
    return is_pair and isinstance(data[0], FeatureStore) and isinstance(data[1], GraphStore)


def read_graph(data: Any, time_attr: str | None, weight_attr: str | None) -> Graph:
    if isinstance(data, (Data, HeteroData)):
        graph = _of_data(data, time_attr, weight_attr)
    elif _is_pair_of_stores(data):
        graph = _of_stores(data[0], data[1], time_attr, weight_attr)
    else:
        raise TypeError(
            f"{NAME}: data is a {type(data).__name__}, but a Data, a HeteroData or a pair of a "
            "FeatureStore and a GraphStore is needed"
        )
    if time_attr is not None and bool(graph.node_times) == bool(graph.edge_times):
        raise ValueError(
            f"{NAME}: time_attr is {time_attr!r}, but it must name an attribute of either the "
            "nodes or the edges"
        )
    if weight_attr is not None and not graph.weights:
        raise ValueError(
            f"{NAME}: weight_attr is {weight_attr!r}, but no edges have that attribute"
        )
    for kind, times in graph.node_times.items():
        graph.node_times[kind] = torch.tensor(integers("time_attr", times))
        if len(times) != graph.node_counts[kind]:
            raise ValueError(
                f"{NAME}: time_attr has {len(times)} times for {graph.node_counts[kind]} nodes"
            )
    return graph


def _edges_of(store: Any) -> tuple[torch.Tensor, torch.Tensor]:
    if "adj_t" in store or "adj" in store:
        raise TypeError(f"{NAME}: the graph is given as an adjacency matrix; give an `edge_index`")
    edge_index = store.edge_index if "edge_index" in store else torch.empty(2, 0).long()
    if not isinstance(edge_index, torch.Tensor) or edge_index.layout != torch.strided:
        raise TypeError(f"{NAME}: edge_index must be a dense tensor of shape (2, edges)")
    if edge_index.ndim != 2 or len(edge_index) != 2:
        raise ValueError(f"{NAME}: edge_index has shape {tuple(edge_index.shape)}, not (2, edges)")
    return edge_index[0], edge_index[1]


def _of_data(data: Any, time_attr: str | None, weight_attr: str | None) -> Graph:
    def collect(stores: dict[Any, Any], name: str | None) -> dict[Any, torch.Tensor]:
        return {kind: torch.as_tensor(own[name]) for kind, own in stores.items() if name in own}

    if isinstance(data, HeteroData):
        nodes, edges = dict(data.node_items()), dict(data.edge_items())
        node_times, edge_times = collect(nodes, time_attr), collect(edges, time_attr)
    else:
        nodes = edges = {None: data}
        times = collect(nodes, time_attr)
        node_times = times if times and data.is_node_attr(time_attr) else {}
        edge_times = times if times and not node_times and data.is_edge_attr(time_attr) else {}
    counts = {kind: store.num_nodes for kind, store in nodes.items()}
    for kind in (end for edge_type in edges for end in ends(edge_type)):
        counts.setdefault(kind, None)
    for kind, count in counts.items():
        if count is None:
            which = "the graph" if kind is None else f"the node type {kind!r}"
            raise ValueError(f"{NAME}: {which} needs dense features or `num_nodes`")
    pairs = {kind: _edges_of(store) for kind, store in edges.items()}
    return Graph(counts, pairs, node_times, edge_times, collect(edges, weight_attr))


def _of_stores(features: Any, graph: Any, time_attr: str | None, weight_attr: str | None) -> Graph:
    def collect(name: str | None) -> dict[Any, torch.Tensor]:
        kinds = [own.group_name for own in features.get_all_tensor_attrs() if own.attr_name == name]
        return {
            kind: torch.as_tensor(features.get_tensor(group_name=kind, attr_name=name, index=None))
            for kind in kinds
        }

    sources, targets, _ = graph.coo()
    times = collect(time_attr)
    if not isinstance(sources, dict):
        counts: dict[Any, int] = {None: max(graph.get_all_edge_attrs()[0].size)}
        edges = {None: (sources, targets)}
        # PyG tells the times of nodes from those of edges by this name.
        node_times, edge_times = (times, {}) if time_attr == "time" else ({}, times)
    else:
        edges = {kind: (sources[kind], targets[kind]) for kind in sources}
        kinds = [own.group_name for own in features.get_all_tensor_attrs()]
        kinds += [end for kind in edges for end in ends(kind)]
        counts = {
            kind: remote_backend_utils.num_nodes(features, graph, kind)
            for kind in dict.fromkeys(kinds)
            if isinstance(kind, str)
        }
        node_times = {kind: own for kind, own in times.items() if kind in counts}
        edge_times = {kind: own for kind, own in times.items() if kind in edges}
    weights = {kind: own for kind, own in collect(weight_attr).items() if kind in edges}
    return Graph(counts, edges, node_times, edge_times, weights)
