"""Running a call on PyTorch's tensors, by the fast path or by the general route."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from ... import _core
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
    ) -> Any:
        # On a small matrix the general route costs more than the kernel.
        native = kernel.NATIVE
        if native is None or substitution.ACTIVE:
            return None
        # Inside an `autograd.Function`, the general route must check for untracked arguments.
        if not (private.forward_gradients_are_enabled() or torch.is_inference_mode_enabled()):
            return None
        threads, is_watched = torch.get_num_threads(), private.is_watched()
        if not (kernel.PORTABLE_ON_CPU or is_watched):
            record = autograd.record if torch.is_grad_enabled() else None
            found = native.apply(name, operands, arguments, mask, threads, record)
            if found is not None:
                return found
        # Under a transform or autocast, and on other devices, only the planning is native.
        if name is None or (is_watched and (private.frame_hook() or private.is_intercepted())):
            return None
        planned = native.plan(name, operands, arguments, mask, threads)
        return None if planned is None else _result(*planned, is_watched)

    def is_all_true(self, flags: Array) -> bool:
        if not isinstance(flags, torch.Tensor):
            return super().is_all_true(flags)
        native = None if substitution.ACTIVE or private.is_watched() else kernel.NATIVE
        return native is not None and native.is_all_true(flags)


def _result(call: _core.Call, tensors: Leaves, is_watched: bool) -> Any:
    """Runs a call that the native module cannot, and returns what `fast_path` does."""
    if call.is_view:
        kernel.check_storages(call, tensors)
    # PyTorch's test for any autocast leaves out Apple's devices.
    first = tensors[0]
    is_plain = not (is_watched or first.is_mps) and (kernel.PORTABLE_ON_CPU or not first.is_cpu)
    outputs = (is_plain and autograd.run_plainly(call, tensors)) or autograd.run(call, tensors)[0]
    output, structure = outputs[0], call.result
    if not is_plain and call.is_product:
        xp = kernel.ARRAYS
        output = xp.cast(output, xp.product_dtype(output, xp.dtype(output)))
    return output if structure is None else (structure, output)
