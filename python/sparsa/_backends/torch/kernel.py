"""Running a call on plain tensors, below autograd and the transforms."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence

import torch

from ... import _core
from .. import portable
from ..base import Array, Leaves, Ran, Shape
from . import private, storage, streams  # noqa: F401
from .arrays import TorchArrays, autocasts
from .storage import PLAIN as PLAIN


def _asks_for_triton() -> bool:
    asked = os.environ.get("SPARSA_KERNELS", "")
    if asked not in ("", "torch", "triton"):
        raise ValueError(f"SPARSA_KERNELS is {asked!r}, but it must be torch or triton")
    return asked == "triton"


TRITON = _asks_for_triton()
"""Whether CUDA tensors use the Triton kernels. With `PORTABLE_ON_CPU`, so do CPU tensors."""

PORTABLE_ON_CPU = TRITON and os.environ.get("TRITON_INTERPRET") == "1"
"""Sends CPU tensors down the path of other devices, so that it can be tested without one."""

ARRAYS = TorchArrays()

NATIVE = (
    None
    if storage.empty is None
    else _core.Tensors.of(
        PLAIN,
        [torch.Tensor.is_neg, private.is_zero_tensor],
        storage,
        functools.partial(portable.viewed, ARRAYS),
    )
)
"""Runs kernels directly on tensors, without NumPy. None if this PyTorch does not allow that."""


def native_if_allowed() -> _core.Tensors | None:
    """`NATIVE`, or None if an active transform, tracer or mode rules out the fast path."""
    return None if PORTABLE_ON_CPU or private.is_watched() else NATIVE


def run(call: _core.Call, tensors: Leaves, residuals: Array) -> Ran:
    first, threads = tensors[call.lead], torch.get_num_threads()
    if first.is_meta:
        return empty_outputs(call, call.shapes, first), None
    given = [] if residuals is None or residuals.is_meta else residuals.tolist()
    ran: Ran | None
    if PORTABLE_ON_CPU or not first.is_cpu:
        ran = _on_device(call, tensors, given)
    elif NATIVE is None or (ran := NATIVE.run(call, tensors, given, threads)) is None:
        check_storages(call, tensors)
        arrays, left = call.run([ARRAYS.fetched(tensor) for tensor in tensors], given, threads)
        ran = [ARRAYS.returned(array, first) for array in arrays], left
    return ran[0], None if ran[1] is None else torch.from_numpy(ran[1])


def check_storages(call: _core.Call, tensors: Leaves) -> None:
    for tensor in tensors:
        storage.check(call.name, tensor)


def empty_outputs(call: _core.Call, shapes: Sequence[Shape], like: Array) -> list[torch.Tensor]:
    dtypes = [None if dtype is None else getattr(torch, dtype) for dtype in call.dtypes]
    return [like.new_empty(shape, dtype=dtype) for shape, dtype in zip(shapes, dtypes, strict=True)]


def _on_device(call: _core.Call, tensors: Leaves, residuals: list[int]) -> Ran:
    first = tensors[call.lead]
    device = first.device.type
    if autocasts(device):
        # The dtype is already chosen, so autocast must not change it.
        with torch.autocast(device, enabled=False):
            return _on_device(call, tensors, residuals)
    check_storages(call, tensors)
    arrays, program = [_resolved(tensor.detach()) for tensor in tensors], None
    if TRITON and device in ("cuda", "cpu"):
        from . import gpu

        program = gpu.steps_of(call, first)
    host = portable.Host(residuals) if call.has_residuals else None
    if program is None or host is not None:
        outputs = portable.run(ARRAYS, call, arrays, host)
    else:
        outputs = gpu.run(ARRAYS, program, arrays)
    # Autograd assumes that no output aliases another tensor, and forbids in-place writes to views.
    storages = [array.untyped_storage() for array in arrays]
    for place, output in enumerate(outputs):
        memory = output.untyped_storage()
        is_shared = memory in storages
        outputs[place] = _resolved(output.clone() if is_shared else output).contiguous().detach()
        storages.append(memory)
    return outputs, host.residuals[-1] if host and host.residuals else None


def _resolved(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.resolve_conj().resolve_neg() if tensor.is_conj() or tensor.is_neg() else tensor
