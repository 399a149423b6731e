"""PyG's neighbour loaders, on the core's sampler."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import torch_geometric.loader
from torch_geometric.sampler.base import SubgraphType

from ._loader_features import with_sparse_features
from ._loader_graph import NAME
from ._loader_sampler import NeighborSampler
from ._loader_seeds import check_length, check_links, check_nodes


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
        return given.shared(data, num_neighbors, options["time_attr"], kwargs.get("generator"))
    return given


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
        check_nodes(data, input_nodes)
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
        check_length("input_time", input_time, len(self.dataset))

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
        check_links(data, edge_label_index)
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
        check_length("edge_label", edge_label, len(self.dataset))
        check_length("edge_label_time", edge_label_time, len(self.dataset))

    def filter_fn(self, out: Any) -> Any:
        """Gathers the attributes of a sampled subgraph, sparse ones included, into a batch."""
        return with_sparse_features(self, torch_geometric.loader.LinkNeighborLoader, out)
