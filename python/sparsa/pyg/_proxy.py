"""The proxy that PyG's `forward` gets as `self`: the layer's attributes, with our `propagate`.

`forward` also gets a placeholder for `edge_index`, so that it neither normalises the edges nor adds
self-loops. `propagate` does that instead, where the result can be cached.
"""

from __future__ import annotations

from typing import Any

import torch
from torch_geometric import EdgeIndex
from torch_geometric.nn import (
    APPNP,
    ChebConv,
    GATConv,
    GATv2Conv,
    GCNConv,
    LGConv,
    MessagePassing,
    SGConv,
)

from .._backends.base import is_compiling
from ._fallback import ATTENTION_LAYERS, REDUCTIONS
from ._graphs import Preparation
from ._messages import Passing, pass_messages
from ._operator import pass_messages_in_graph

_PLACEHOLDER = "the edges"
_OWN = ("_layer", "_edge_index", "_dtype", "_scaling", "_memo")


def _preparation(layer: Any) -> str:
    if isinstance(layer, (GATConv, GATv2Conv)):
        return "loops" if layer.add_self_loops else "none"
    if isinstance(layer, ChebConv):
        return f"laplacian {layer.normalization or ''}"
    if not isinstance(layer, (APPNP, GCNConv, LGConv, SGConv)):
        return "none"
    if not getattr(layer, "normalize", True):
        return "none"
    if isinstance(layer, LGConv) or not layer.add_self_loops:
        return "gcn"
    return "gcn improved" if getattr(layer, "improved", False) else "gcn loops"


def _handles_weights(layer: Any) -> bool:
    """Whether `forward` needs the normalised weights itself, to cache them or to apply dropout."""
    if isinstance(layer, APPNP) and layer.dropout > 0 and layer.training:
        return True
    if isinstance(layer, (APPNP, GCNConv)):
        return bool(layer.cached) or layer._cached_edge_index is not None
    return False


def _plain(edge_index: torch.Tensor) -> torch.Tensor:
    return edge_index.as_tensor() if isinstance(edge_index, EdgeIndex) else edge_index


class LayerProxy:
    def __init__(self, layer: Any, x: Any, edge_index: torch.Tensor) -> None:
        self._layer, self._edge_index = layer, edge_index
        self._dtype = getattr(x, "dtype", torch.float32)
        self._scaling: dict[str, Any] = {}
        self._memo: dict[str, Any] = {}

    @property
    def edges(self) -> Any:
        """What `forward` should be given for `edge_index`."""
        return self._edge_index if _handles_weights(self._layer) else _PLACEHOLDER

    def __getattr__(self, name: str) -> Any:
        return getattr(self._layer, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _OWN:
            object.__setattr__(self, name, value)
        else:
            setattr(self._layer, name, value)

    def __norm__(
        self,
        edges: Any,
        num_nodes: int,
        edge_weight: Any,
        normalization: Any,
        lambda_max: Any = None,
        dtype: Any = None,
        batch: Any = None,
    ) -> tuple[Any, Any]:
        if lambda_max is not None:
            is_tensor = isinstance(lambda_max, torch.Tensor)
            scale = lambda_max if is_tensor else torch.tensor(lambda_max, dtype=dtype)
            self._scaling.update(lambda_max=scale, batch=batch)
        return edges, edge_weight

    def edge_updater(self, edges: Any, size: Any = None, **given: Any) -> Any:
        """The operands of the scores, which `forward` hands on to `propagate`."""
        return self._source_first(given["alpha" if "alpha" in given else "x"], "edge_updater")

    def _source_first(self, pair: Any, method: str) -> Any:
        """Orders a pair. PyG's generated code ignores `flow`, but `MessagePassing` follows it."""
        is_generated = getattr(type(self._layer), method).__module__ != MessagePassing.__module__
        return pair if is_generated or self._layer.flow == "source_to_target" else pair[::-1]

    def propagate(self, edges: Any, size: Any = None, **given: Any) -> torch.Tensor:
        layer = self._layer
        is_reversed = layer.flow == "target_to_source"
        if "x" in given:
            x = given["x"]
            is_pair = isinstance(x, (tuple, list))
            x, targets = self._source_first(x, "propagate") if is_pair else (x, x)
        else:
            x, targets = given["value"], given["query"]
        height = self._height(x, targets, size)

        operation = REDUCTIONS[type(layer.aggr_module)]
        if operation in ("amax", "amin") and not isinstance(x, torch.Tensor):
            # A maximum or minimum ranges over the neighbours' zeros too.
            x = x.to_dense()
        tensors = {"x": x, "weight": given.get("edge_weight", given.get("norm"))}
        if "query" in given:
            operation = "product attention"
            tensors.update(own=given["query"], other=given["key"])
        elif "alpha" in given:
            operation = "additive attention"
            tensors.update(own=given["alpha"][1], other=given["alpha"][0])
            tensors.update(att=layer.att if isinstance(layer, GATv2Conv) else None)
        dropout = (
            float(layer.dropout) if isinstance(layer, ATTENTION_LAYERS) and layer.training else 0.0
        )
        if dropout > 0:
            tensors.update(seed=torch.randint(2**62, ()))
        tensors = {name: t for name, t in {**tensors, **self._scaling}.items() if t is not None}

        is_prepared = isinstance(edges, torch.Tensor)
        kind = "none" if is_prepared else _preparation(layer)
        slope = float(getattr(layer, "negative_slope", 0))
        passing = Passing(
            operation, slope, dropout, height, Preparation(kind, is_reversed, self._dtype)
        )
        edge_index = _plain(edges if is_prepared else self._edge_index)
        if is_compiling() and isinstance(x, torch.Tensor):
            return pass_messages_in_graph(passing, edge_index, tensors)
        return pass_messages(passing, edge_index, tensors, self._memo)

    def _height(self, sources: torch.Tensor, targets: Any, size: Any) -> Any:
        """The number of targets. Without features or a size, there are as many as sources."""
        counts = [None if x is None else x.shape[self._layer.node_dim] for x in (sources, targets)]
        stated = (None, None) if size is None else size
        for count, other in zip(counts, stated, strict=True):
            if count is not None and other is not None and count != other:
                raise ValueError(
                    f"{type(self._layer).__name__}: size is {tuple(size)}, but one side has "
                    f"features for {count} nodes"
                )
        if counts[1] is not None:
            return counts[1]
        return counts[0] if stated[1] is None else stated[1]
