"""PyG's neighbour loaders, on the core's sampler."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch_geometric.loader
from torch_geometric.sampler.base import SubgraphType

from ._loader_features import with_sparse_features
from ._loader_graph import NAME
from ._loader_sampler import NeighborSampler


def _sampler(
    given: Any,
    data: Any,
    num_neighbors: Any,
    directed: bool,
    kwargs: dict[str, Any],
    **options: Any,
) -> Any:
    """The sampler that was `given`, or else ours with these `options`."""
    # PyG drops this argument, because Lightning passes a loader's own back to it.
    collate = kwargs.get("collate_fn")
    if collate and not isinstance(getattr(collate, "__self__", None), torch.utils.data.DataLoader):
        raise TypeError(f"{NAME}: a collate_fn cannot be used; give a transform")
    kind = SubgraphType(options["subgraph_type"])
    if not directed and kind == SubgraphType.bidirectional:
        raise ValueError(
            f"{NAME}: directed=False means subgraph_type='induced', not {kind.value!r}"
        )
    options["subgraph_type"] = kind if directed else SubgraphType.induced
    if given is None:
        return NeighborSampler(data, num_neighbors, kwargs.get("generator"), **options)
    # PyG asks for `time_attr` beside the seeds' times, whatever the sampler.
    defaults = (False, None, "uniform", SubgraphType.directional)
    for name, value in options.items():
        if name != "time_attr" and value not in defaults:
            raise ValueError(f"{NAME}: {name} cannot be given together with a neighbor_sampler")
    if isinstance(given, NeighborSampler):
        given.check_shared(num_neighbors, options["time_attr"])
    return given


def _without_type(seeds: Any) -> Any:
    """The indices in `input_nodes` or `edge_label_index`, or None if it gives only a type."""
    if isinstance(seeds, (tuple, list)) and seeds and isinstance(seeds[0], (str, tuple)):
        seeds = seeds[-1]
    return None if isinstance(seeds, str) else seeds


def _check_nodes(input_nodes: Any) -> None:
    """PyG casts a list or a NumPy array to integers, so a mask would give the nodes 0 and 1."""
    nodes = _without_type(input_nodes)
    if isinstance(nodes, (list, tuple, np.ndarray)) and len(nodes):
        dtype = np.asarray(nodes).dtype
        if dtype.kind not in "iu":
            raise TypeError(f"{NAME}: input_nodes holds {dtype}; give integers or a boolean tensor")


def _check_links(edge_label_index: Any) -> None:
    links = _without_type(edge_label_index)
    if isinstance(links, torch.Tensor) and (links.ndim != 2 or len(links) != 2):
        raise ValueError(f"{NAME}: edge_label_index has shape {tuple(links.shape)}, not (2, links)")


def _check_length(argument: str, given: torch.Tensor | None, seeds: int) -> None:
    if given is not None and len(given) != seeds:
        raise ValueError(f"{NAME}: {argument} has {len(given)} items for {seeds} seeds")


class NeighborLoader(torch_geometric.loader.NeighborLoader):  # type: ignore[misc]
    """PyG's `NeighborLoader`, with its arguments and batches, which needs no pyg-lib.

    It keeps a copy of the graph's edges, times and weights, so a changed graph needs a new loader.
    Draws come from `generator` if that is given, and otherwise from PyTorch's global generator.
    Features may be a `SparseTensor`.
    """

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        input_nodes: Any = None,
        input_time: torch.Tensor | None = None,
        replace: bool = False,
        subgraph_type: Any = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Callable[..., Any] | None = None,
        transform_sampler_output: Callable[..., Any] | None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: Any = None,
        directed: bool = True,
        **kwargs: Any,
    ) -> None:
        _check_nodes(input_nodes)
        sampler = _sampler(
            neighbor_sampler,
            data,
            num_neighbors,
            directed,
            kwargs,
            replace=replace,
            subgraph_type=subgraph_type,
            disjoint=disjoint,
            temporal_strategy=temporal_strategy,
            time_attr=time_attr,
            weight_attr=weight_attr,
        )
        super().__init__(
            data,
            num_neighbors,
            input_nodes,
            input_time,
            time_attr=time_attr,
            transform=transform,
            transform_sampler_output=transform_sampler_output,
            is_sorted=is_sorted,
            filter_per_worker=filter_per_worker,
            neighbor_sampler=sampler,
            **kwargs,
        )
        _check_length("input_time", input_time, len(self.dataset))

    def filter_fn(self, out: Any) -> Any:
        """Gathers the attributes of a sampled subgraph, sparse ones included, into a batch."""
        return with_sparse_features(self, torch_geometric.loader.NeighborLoader, out)


class LinkNeighborLoader(torch_geometric.loader.LinkNeighborLoader):  # type: ignore[misc]
    """PyG's `LinkNeighborLoader`, with its arguments and batches; see `NeighborLoader`."""

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        edge_label_index: Any = None,
        edge_label: torch.Tensor | None = None,
        edge_label_time: torch.Tensor | None = None,
        replace: bool = False,
        subgraph_type: Any = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        neg_sampling: Any = None,
        neg_sampling_ratio: float | None = None,
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Callable[..., Any] | None = None,
        transform_sampler_output: Callable[..., Any] | None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: Any = None,
        directed: bool = True,
        **kwargs: Any,
    ) -> None:
        _check_links(edge_label_index)
        if neg_sampling is not None and neg_sampling_ratio:
            raise ValueError(f"{NAME}: give neg_sampling or neg_sampling_ratio, not both")
        sampler = _sampler(
            neighbor_sampler,
            data,
            num_neighbors,
            directed,
            kwargs,
            replace=replace,
            subgraph_type=subgraph_type,
            disjoint=disjoint,
            temporal_strategy=temporal_strategy,
            time_attr=time_attr,
            weight_attr=weight_attr,
        )
        super().__init__(
            data,
            num_neighbors,
            edge_label_index,
            edge_label,
            edge_label_time,
            neg_sampling=neg_sampling,
            neg_sampling_ratio=neg_sampling_ratio,
            time_attr=time_attr,
            transform=transform,
            transform_sampler_output=transform_sampler_output,
            is_sorted=is_sorted,
            filter_per_worker=filter_per_worker,
            neighbor_sampler=sampler,
            **kwargs,
        )
        _check_length("edge_label", edge_label, len(self.dataset))
        _check_length("edge_label_time", edge_label_time, len(self.dataset))

    def filter_fn(self, out: Any) -> Any:
        """Gathers the attributes of a sampled subgraph, sparse ones included, into a batch."""
        return with_sparse_features(self, torch_geometric.loader.LinkNeighborLoader, out)
