"""When a layer, or one call of it, falls back to PyG's own code.

Each function returns the reason, or None if there is none.
"""

from __future__ import annotations

from typing import Any

import torch
from torch_geometric import EdgeIndex
from torch_geometric.nn import GATConv, GATv2Conv, TransformerConv, aggr

from .._backends.base import is_compiling
from .._backends.torch import private
from .._tensor.tensor import SparseTensor

REDUCTIONS = {
    aggr.SumAggregation: "sum",
    aggr.MeanAggregation: "mean",
    aggr.MaxAggregation: "amax",
    aggr.MinAggregation: "amin",
}
ATTENTION_LAYERS = (GATConv, GATv2Conv, TransformerConv)
_STEPS = ("propagate", "message", "aggregate", "edge_update")
_HOOKS = [f"_{step}_forward{when}_hooks" for step in _STEPS for when in ("_pre", "")]
_HANDLED = ("edge_weight", "size", "batch", "lambda_max")


def layer_fallback(layer: Any) -> str | None:
    for name in ("forward", "update", "edge_updater", *_STEPS):
        # PyG itself puts the class's `propagate` there, after an explanation.
        own = vars(layer).get(name)
        if own is not None and getattr(own, "__func__", None) is not getattr(type(layer), name):
            return f"its `{name}` has been replaced"
    return _option_fallback(layer)


def _option_fallback(layer: Any) -> str | None:
    reduction = REDUCTIONS.get(type(layer.aggr_module))
    if reduction is None or (reduction != "sum" and isinstance(layer, ATTENTION_LAYERS)):
        return f"the aggregation {layer.aggr!r} is not covered"
    if getattr(layer, "edge_dim", None) is not None:
        return "edge features (`edge_dim`) are not covered"
    return None


def state_fallback(layer: Any) -> str | None:
    """Why an accelerated layer falls back in its current state."""
    if layer.explain:
        return "it is being explained"
    if layer.decomposed_layers != 1:
        return "`decomposed_layers` is set"
    if any(getattr(layer, hooks) for hooks in _HOOKS) or private.has_forward_hooks(
        layer.aggr_module
    ):
        return "it has hooks on its message passing"
    return _option_fallback(layer)


def _is_plain(tensor: Any) -> bool:
    return isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided and tensor.is_cpu


def _tracer_fallback(edge_index: torch.Tensor) -> str | None:
    if is_compiling():
        hidden = private.is_exporting() or private.in_transform() or private.in_forward_mode()
    else:
        hidden = private.is_intercepted() or private.is_wrapped(edge_index)
    return "a tracer or a transform hides the edges" if hidden else None


def _feature_fallback(layer: Any, x: Any, edge_index: torch.Tensor) -> str | None:
    sides = list(x) if isinstance(x, (tuple, list)) else [x, x]
    if len(sides) != 2 or sides[0] is None:
        return "the sources have no features"
    for side in sides:
        if side is None:
            continue
        if not isinstance(side, (torch.Tensor, SparseTensor)) or str(side.device) != "cpu":
            return "the features are not tensors on the CPU"
        if not side.is_floating_point():
            return "the features are not real numbers"
        if side.ndim < 2 or layer.node_dim not in (-2, side.ndim - 2):
            return "the nodes are not the features' last dimension but one"
    # With a reversed flow, PyG's layers take their sources from one side, and their count from the
    # other.
    is_reversed = layer.flow == "target_to_source"
    if (
        is_reversed
        and not isinstance(layer, TransformerConv)
        and (sides[1] is None or sides[0].shape[-2] != sides[1].shape[-2])
    ):
        return "the flow is reversed between sides of different sizes"
    if isinstance(edge_index, EdgeIndex):
        for side, size in zip(
            sides[:: -1 if is_reversed else 1], edge_index.sparse_size(), strict=True
        ):
            if side is None or (size is not None and size != side.shape[-2]):
                return "the EdgeIndex has sizes that the features do not"
    return None


def call_fallback(layer: Any, x: Any, edge_index: Any, others: dict[str, Any]) -> str | None:
    """Why a call with these arguments falls back. Invalid ones do too, so that PyG rejects them."""
    is_list = _is_plain(edge_index) and edge_index.ndim == 2 and edge_index.shape[0] == 2
    if not is_list or edge_index.dtype not in (torch.int64, torch.int32):
        return "edge_index is not a list of edges on the CPU"
    for name, argument in others.items():
        # Without `edge_dim`, GATConv reads no edge features.
        is_unread = name == "edge_attr" and isinstance(layer, GATConv)
        if argument is not None and name not in _HANDLED and not is_unread:
            return f"`{name}` is given"
    weight = others.get("edge_weight")
    if weight is not None and not (
        _is_plain(weight)
        and weight.is_floating_point()
        and weight.shape[:1] == edge_index.shape[1:]
        and weight.numel() == edge_index.shape[1]
    ):
        return "edge_weight is not one real number for each edge"
    return (
        state_fallback(layer)
        or _tracer_fallback(edge_index)
        or _feature_fallback(layer, x, edge_index)
    )
