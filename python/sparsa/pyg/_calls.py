"""Tests of arguments and layers, which decide whether a call runs on Sparsa's kernels."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing, aggr

from .._backends.base import is_compiling
from .._backends.torch import private
from .._backends.torch.storage import PLAIN

_REDUCTIONS = {
    aggr.SumAggregation: "sum",
    aggr.MeanAggregation: "mean",
    aggr.MaxAggregation: "max",
    aggr.MinAggregation: "min",
}
_INDEX_TYPES = (torch.int64, torch.int32)
_HOOKS = [
    f"{name.removeprefix('register')}s"
    for name in vars(MessagePassing)
    if name.startswith("register_") and name.endswith("_hook")
]

FEW_FOR_KERNELS = 2**20
"""With fewer elements than this, PyTorch's own gather and sum are as fast as Sparsa's."""
FEW_FOR_FUSION = 2**18
"""With fewer elements than this in all messages, deferring them costs more than it saves."""


def is_small(elements: int, dtype: torch.dtype, defers: bool = False) -> bool:
    # PyG would sum 16-bit floats with less precision.
    return elements < (FEW_FOR_FUSION if defers else FEW_FOR_KERNELS) and dtype.itemsize > 2


def is_real(x: Any) -> bool:
    """Whether this is an ordinary dense tensor of floating-point numbers."""
    is_dense = type(x) in PLAIN and x.layout == torch.strided and not x.is_meta
    return is_dense and bool(x.is_floating_point())


def is_real_like(x: Any, other: Any) -> bool:
    """Whether `x` is such a tensor, with the dtype and the device of `other`."""
    return is_real(x) and x.dtype == other.dtype and x.device == other.device


def is_index(x: Any) -> bool:
    return type(x) is Tensor and x.ndim == 1 and x.dtype in _INDEX_TYPES and not x.is_meta


def is_edge_list(edge_index: Any) -> bool:
    return (
        type(edge_index) in (Tensor, EdgeIndex)
        and edge_index.layout == torch.strided
        and edge_index.ndim == 2
        and edge_index.shape[0] == 2
        and edge_index.dtype in _INDEX_TYPES
        and not edge_index.is_meta
    )


def is_autocast(device: torch.device) -> bool:
    return torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)


def saveable(x: Tensor) -> Tensor:
    """`x` for an operation that saves it, where PyG saves a gather and lets `x` be overwritten."""
    return x.clone() if torch.is_grad_enabled() and not is_compiling() else x


def is_traced() -> bool:
    """Whether a compiler or another tracer sees the running code."""
    return is_compiling() or private.is_intercepted()


def has_hooks(layer: Any) -> bool:
    """Whether there is a hook on any step of the layer's message passing, or we cannot tell."""
    return any([getattr(layer, name, True) for name in _HOOKS])  # noqa: C419


def reduction_of(layer: Any) -> str | None:
    """Sparsa's name for the layer's aggregation, if it is a basic one without hooks."""
    module = layer.aggr_module
    if module is None or private.has_hooks(module) or getattr(module, "_is_derived", False):
        return None
    if "forward" in vars(module) or "reduce" in vars(module):
        return None
    return _REDUCTIONS.get(getattr(module, "_unaccelerated", type(module)))
