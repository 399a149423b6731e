"""Running a call on plain tensors, below autograd and the transforms."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
from numpy.typing import NDArray

from ... import _core
from .. import portable
from ..base import Array, Leaves, Ran, Shape
from . import private, storage
from .arrays import TorchArrays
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
    if PORTABLE_ON_CPU or not first.is_cpu:
        check_storages(call, tensors)
    if TRITON and (first.is_cuda or (first.is_cpu and PORTABLE_ON_CPU)):
        from . import gpu

        if (listed := gpu.steps_of(call, first)) is not None:
            return _on_device(gpu.run, listed, tensors), None
    if (PORTABLE_ON_CPU or not first.is_cpu) and portable.covers(call):
        return _on_device(portable.run, call, tensors), None
    given = [] if residuals is None or residuals.is_meta else residuals.tolist()
    ran = None if NATIVE is None else NATIVE.run(call, tensors, given, threads)
    if ran is None:
        check_storages(call, tensors)
        arrays, left = call.run([_to_numpy(tensor) for tensor in tensors], given, threads)
        # Only a storage that PyTorch has allocated can be resized.
        ran = [_from_numpy(array).to(first.device, copy=True) for array in arrays], left
    return ran[0], None if ran[1] is None else torch.from_numpy(ran[1])


def check_storages(call: _core.Call, tensors: Leaves) -> None:
    for tensor in tensors:
        storage.check(call.name, tensor)


def empty_outputs(call: _core.Call, shapes: Sequence[Shape], like: Array) -> list[torch.Tensor]:
    dtypes = [None if dtype is None else getattr(torch, dtype) for dtype in call.dtypes]
    return [like.new_empty(shape, dtype=dtype) for shape, dtype in zip(shapes, dtypes, strict=True)]


def _to_numpy(tensor: torch.Tensor) -> NDArray[Any]:
    # NumPy has no bfloat16.
    if tensor.dtype == torch.bfloat16:
        return private.numpy_of(tensor.detach().resolve_neg().view(torch.int16)).view("V2")
    return private.numpy_of(tensor)


def _from_numpy(array: NDArray[Any]) -> torch.Tensor:
    if array.dtype.kind == "V":
        return torch.from_numpy(array.view("i2")).view(torch.bfloat16)
    return torch.from_numpy(array)


def _on_device(run: Callable[..., list[Array]], program: Any, tensors: Leaves) -> Leaves:
    device = tensors[0].device.type
    arrays = [tensor.detach().resolve_conj().resolve_neg() for tensor in tensors]
    # The dtype is already chosen, so autocast must not change it.
    autocasts = torch.amp.is_autocast_available(device)
    with torch.autocast(device, enabled=False) if autocasts else contextlib.nullcontext():
        outputs = run(ARRAYS, program, arrays)
    # Autograd assumes that no output aliases another tensor, and forbids in-place writes to views.
    storages = [array.untyped_storage() for array in arrays]
    for place, output in enumerate(outputs):
        is_shared = any(output.untyped_storage() is other for other in storages)
        outputs[place] = (output.clone() if is_shared else output).contiguous().detach()
        storages.append(outputs[place].untyped_storage())
    return outputs
