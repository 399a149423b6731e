"""Slower replacements for private functions, built on PyTorch's public interfaces.

Most of those functions detect a hazard. Where a replacement cannot be exact, it reports the hazard.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad

from ...base import constant_while_compiling, uncompiled


class _TransformProbe(torch.autograd.Function):
    """A `Function` without `setup_context`, which every transform of `torch.func` refuses."""

    @staticmethod
    def forward(ctx: Any) -> None:
        return None


@constant_while_compiling
@uncompiled
def in_transform() -> bool:
    try:
        _TransformProbe.apply()
    except RuntimeError:
        return True
    return False


class ForwardLevel:
    """Replaces the module `forward_ad`, for reading its current level."""

    @property
    def _current_level(self) -> int:
        # Outside a dual level `unpack_dual` returns its argument. Inside one it rejects None before
        # any operator runs, which a tracer would record. Dynamo needs a real argument.
        probe = torch.zeros(()) if torch.compiler.is_dynamo_compiling() else None
        try:
            unpacked = forward_ad.unpack_dual(probe)  # type: ignore[no-untyped-call]
        except (TypeError, RuntimeError):
            return 0
        return -1 if unpacked.primal is probe else 0


def _is_reached_directly() -> bool:
    """The kernel of the probing operator: whether no dispatch mode lies between it and its call."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_name not in ("__torch_dispatch__", "has_mode"):
        frame = frame.f_back
    return frame is not None and frame.f_code.co_name == "has_mode"


def dispatch_mode_probe() -> Callable[[], bool]:
    """Defines an operator, and returns a function that calls it to find any dispatch mode."""
    torch.library.define("sparsa_probe::is_direct", "() -> bool")
    torch.library.impl("sparsa_probe::is_direct", "CompositeExplicitAutograd", _is_reached_directly)
    torch.library.register_fake("sparsa_probe::is_direct", lambda: False)

    @uncompiled
    def has_mode() -> bool:
        # A tracer would record the operator.
        return is_recorded() or not torch.ops.sparsa_probe.is_direct()

    return has_mode


def is_recorded() -> bool:
    """Whether `make_fx` or an export is writing operators into a graph."""
    tracer = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return tracer is not None and tracer.get_proxy_mode() is not None


def has_no_memory(tensor: torch.Tensor) -> bool:
    """Whether there is no data behind the tensor, although its storage has not been freed."""
    try:
        storage = tensor.untyped_storage()
        return storage.data_ptr() == 0 and storage.nbytes() > 0
    except RuntimeError:
        return True


def unwrapped(tensor: torch.Tensor) -> torch.Tensor:
    return torch.func.debug_unwrap(tensor, recurse=False)


def is_wrapper(tensor: torch.Tensor) -> bool:
    return unwrapped(tensor) is not tensor


def unwrap_if_dead(tensor: torch.Tensor) -> torch.Tensor:
    # Any operator removes the wrapper of a transform that has ended.
    return tensor.view_as(tensor) if is_wrapper(tensor) else tensor


def is_legacy_batched(tensor: torch.Tensor) -> bool:
    """Whether a dense tensor has no storage, although `torch.func` has not wrapped it."""
    if tensor.layout != torch.strided or is_wrapper(tensor):
        return False
    try:
        tensor.untyped_storage()
    except RuntimeError:
        return True
    return False


def is_alias(first: torch.Tensor, second: torch.Tensor) -> bool:
    is_dense = first.layout == second.layout == torch.strided
    return is_dense and first.untyped_storage() is second.untyped_storage()
