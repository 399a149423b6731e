"""Selects the rows of sparse features for a batch.

PyG does not take a `SparseTensor` for an attribute of nodes or edges, and would leave the whole
graph's rows in each batch.
"""

from __future__ import annotations

import copy
from typing import Any, NamedTuple

from torch_geometric.data import Data, HeteroData

from .._tensor.tensor import SparseTensor
from ._loader_graph import NAME


class Features(NamedTuple):
    """A sparse attribute with a row for each node, or for each edge, of one type."""

    kind: Any
    name: str
    rows: SparseTensor
    of_nodes: bool


def sparse_features(data: Any) -> list[Features]:
    """Finds them by their number of rows. As in PyG, the name decides if that fits both."""
    if not isinstance(data, (Data, HeteroData)):
        return []
    stores = [(None, data)] if isinstance(data, Data) else data.node_items() + data.edge_items()
    found = []
    for kind, store in stores:
        for name, value in store.items():
            if not isinstance(value, SparseTensor):
                continue
            fits_nodes = not isinstance(kind, tuple) and value.shape[:1] == (store.num_nodes,)
            fits_edges = not isinstance(kind, str) and value.shape[:1] == (store.num_edges,)
            if not fits_nodes and not fits_edges:
                raise ValueError(
                    f"{NAME}: the sparse attribute {name!r} has shape {tuple(value.shape)}, but "
                    "needs a row for each node or edge; set `num_nodes` if PyG's count is wrong"
                )
            of_nodes = fits_nodes and not (fits_edges and "edge" in name)
            found.append(Features(kind, name, value, of_nodes))
    return found


def with_sparse_features(loader: Any, base: Any, sampled: Any) -> Any:
    """The batch of `base.filter_fn`, with its sparse features selected before the transform."""
    features = sparse_features(loader.data)
    if not features:
        return base.filter_fn(loader, sampled)
    if loader.transform_sampler_output:
        sampled = loader.transform_sampler_output(sampled)
    untransformed = copy.copy(loader)
    untransformed.transform = untransformed.transform_sampler_output = None
    batch = base.filter_fn(untransformed, sampled)
    for kind, name, rows, of_nodes in features:
        ids = sampled.node if of_nodes else sampled.edge
        store, ids = (batch, ids) if kind is None else (batch[kind], ids[kind])
        store[name] = None if ids is None else rows[ids]
    return batch if loader.transform is None else loader.transform(batch)
