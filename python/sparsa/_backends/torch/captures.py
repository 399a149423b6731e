"""Which of the tensors that a function captures are constants."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ..base import Array, Leaves
from . import private
from .rules import tensors_in


def may_change(tensor: torch.Tensor, inner: torch.Tensor) -> bool:
    """Whether a tensor that the function captures is trained, differentiated or batched."""
    is_trained = inner.requires_grad or isinstance(inner, torch.nn.Parameter)
    return is_trained or inner.ndim != tensor.ndim or private.has_derivative(tensor)


class _Captures(TorchFunctionMode):
    """Notes, of each tensor that comes from outside, whether it may change."""

    def __init__(self, inputs: Leaves) -> None:
        self.flags: list[bool] = []
        self._seen = weakref.WeakValueDictionary({id(tensor): tensor for tensor in inputs})

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        for tensor in tensors_in([args, list((kwargs or {}).values())]):
            if id(tensor) not in self._seen:
                self._seen[id(tensor)] = tensor
                self.flags.append(may_change(tensor, private.without_transforms(tensor)))
        result = function(*args, **(kwargs or {}))
        self._seen.update({id(tensor): tensor for tensor in tensors_in(result)})
        return result


def varying(f: Callable[[Array, Leaves], Array], x: Array, others: Leaves) -> tuple[int, ...]:
    if private.is_intercepted():
        # A tracer would record this evaluation, and has no numbers for another detection.
        return ()
    x, *others = inputs = [tensor.detach() for tensor in (x, *others)]
    with torch.enable_grad(), (captures := _Captures(inputs)):
        f(x, others)
    return tuple(place for place, flag in enumerate(captures.flags) if flag)
