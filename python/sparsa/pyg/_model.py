"""`accelerate` and `report`."""

from __future__ import annotations

import logging
import warnings
from typing import Any, TypeVar

import torch
from torch_geometric.nn import MessagePassing

from ..torch._checks import module
from ._calls import has_hooks
from ._layers import STEPS, Accelerated, convert, has_own_pickling, is_pygs_propagate
from ._passing import LAST_CALL, NOT_FUSED, UNFUSED

_M = TypeVar("_M", bound=torch.nn.Module)
_LOG = logging.getLogger("sparsa")
_ACCELERATED = "accelerated"


def _status(layer: Any) -> str:
    for name in STEPS:
        if name in vars(layer) and not is_pygs_propagate(layer, vars(layer)[name]):
            return f"its `{name}` has been replaced"
    if not isinstance(layer, Accelerated):
        if has_own_pickling(layer):
            return "its class defines how it is pickled"
        return "`accelerate` has not been called on it"
    if layer in LAST_CALL:
        return LAST_CALL[layer]
    if has_hooks(layer):
        return f"{NOT_FUSED}: it has hooks on its message passing"
    if layer in UNFUSED:
        return f"{NOT_FUSED}: {UNFUSED[layer]}"
    return _ACCELERATED


def accelerate(model: _M) -> _M:
    """Makes a model, or one layer, pass messages and pool with Sparsa's kernels, in place.

    It serves every `MessagePassing` layer, also subclasses of your own, and warns if it finds
    nothing to serve. Calls, parameters and `state_dict` keys stay as they are, and so do results
    and gradients, up to rounding. Where a maximum or minimum is 0, PyG loses part of its gradient,
    and these layers do not. The features of PyG's layers may be sparse, also as `torch.sparse`
    tensors. `report` tells which layers still run PyG's own code.
    """
    parts = list(module("accelerate", "model", model).modules())
    for part in parts:
        convert(part)
    for name, status in report(model).items():
        if status != _ACCELERATED:
            _LOG.info("accelerate: layer %r: %s", name, status)
    if not any(isinstance(part, Accelerated) for part in parts):
        message = f"accelerate: {type(model).__name__} has no message passing or pooling to serve"
        warnings.warn(f"{message}, so nothing has changed", stacklevel=2)
    return model


def report(model: torch.nn.Module) -> dict[str, str]:
    """For the name of each message-passing layer, `"accelerated"` or the reason why it is not.

    A reason that depends on the graph, such as its size or format, is that of the last eager call.
    """
    parts = module("report", "model", model).named_modules()
    return {name: _status(part) for name, part in parts if isinstance(part, MessagePassing)}
