"""Running a call on PyTorch's tensors, by the fast path or by the general route."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from ... import _core
from .. import portable
from ..base import Array, Leaves, Ran
from ..interfaces import Dispatcher
from . import autograd, kernel, private, substitution


class TorchDispatcher(Dispatcher):
    def run(self, call: _core.Call, arrays: Leaves, residuals: Array = None) -> Ran:
        if substitution.ACTIVE:
            arrays = substitution.shown(arrays)
        return autograd.run(call, arrays, residuals)

    def fast_path(
        self, name: str | None, operands: Sequence[Any], arguments: dict[str, Any], mask: Any
    ) -> tuple[_core.Call, Array] | None:
        # On a small matrix the general route costs more than the kernel.
        native = kernel.native_if_allowed()
        if native is None or substitution.ACTIVE:
            return None
        # Inside an `autograd.Function`, the general route must check for untracked arguments.
        if not (private.forward_gradients_are_enabled() or torch.is_inference_mode_enabled()):
            return None
        found = native.apply(name, operands, arguments, mask, torch.get_num_threads())
        if found is None:
            return None
        call, tensors, ran = found
        if ran is None:
            return call, portable.viewed(kernel.ARRAYS, call, tensors)[0]
        outputs, left = ran
        for tensor in tensors:
            if tensor.requires_grad and torch.is_grad_enabled():
                residuals = None if left is None else torch.from_numpy(left)
                computed = autograd.Computed(call, outputs, residuals)
                return call, autograd.record(computed, *tensors)[0]
        return call, outputs[0]
