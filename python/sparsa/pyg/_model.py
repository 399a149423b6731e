"""`accelerate` and `report`."""

from __future__ import annotations

import logging
from typing import Any, TypeVar

import torch
from torch_geometric.nn import MessagePassing

from ..torch._checks import module
from ._fallback import layer_fallback, state_fallback
from ._layers import ACCELERATED, Accelerated

_M = TypeVar("_M", bound=torch.nn.Module)
_LOG = logging.getLogger("sparsa")


def _layers(operation: str, model: torch.nn.Module) -> dict[str, Any]:
    parts = module(operation, "model", model).named_modules()
    return {name: part for name, part in parts if isinstance(part, MessagePassing)}


def _why_skipped(layer: Any) -> str | None:
    if type(layer) in ACCELERATED:
        return layer_fallback(layer)
    for base in ACCELERATED:
        if isinstance(layer, base):
            return f"{type(layer).__name__} is a subclass of {base.__name__}, and may differ"
    return f"{type(layer).__name__} is not covered"


def accelerate(model: _M) -> _M:
    """Makes the layers of a model, or one layer, pass messages with Sparsa's kernels, in place.

    Calls, parameters and `state_dict` keys stay as they are, and so do results and gradients, up to
    rounding and the random numbers of attention dropout. Where a maximum or minimum is 0, PyG loses
    part of its gradient, and these layers do not. Features may be sparse, also as `torch.sparse`
    tensors. `report` tells which layers still run PyG's own code.
    """
    for name, layer in _layers("accelerate", model).items():
        if isinstance(layer, Accelerated):
            continue
        if (reason := _why_skipped(layer)) is None:
            layer.__class__ = ACCELERATED[type(layer)]
        else:
            _LOG.info("accelerate: %r is left to PyG: %s", name, reason)
    return model


def report(model: torch.nn.Module) -> dict[str, str]:
    """For the name of each message-passing layer, `"accelerated"` or the reason why it is not."""
    return {
        name: state_fallback(layer) or "accelerated"
        if isinstance(layer, Accelerated)
        else _why_skipped(layer) or "`accelerate` has not been called on it"
        for name, layer in _layers("report", model).items()
    }
