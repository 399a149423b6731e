"""Checking that the storage of an operand has not been freed, and allocating results."""

from __future__ import annotations

import torch

from ..._errors import FreedStorageError
from . import private

PLAIN = (torch.Tensor, torch.nn.Parameter)


def check(operation: str, tensor: torch.Tensor, /) -> None:
    """Raises if a tensor reaches beyond its storage, on which even PyTorch's kernels may crash."""
    if private.is_dynamo_compiling() or type(tensor) not in PLAIN:
        return
    # Fast path, for a contiguous tensor at the start of its storage.
    if not (private.in_transform() or tensor.storage_offset()) and tensor.is_contiguous():
        try:
            if tensor.nbytes <= tensor.untyped_storage().nbytes():
                return
        except RuntimeError:
            # A wrapper that has outlived its transform has no storage.
            pass
    if private.is_wrapped(tensor):
        inner = private.without_transforms(tensor)
        return None if inner is tensor else check(operation, inner)
    if not (tensor.is_cpu or tensor.is_cuda):
        return
    span = tensor.numel()
    if not tensor.is_contiguous():
        axes = zip(tensor.shape, tensor.stride(), strict=True)
        span = 1 + sum((size - 1) * stride for size, stride in axes)
    needed = (tensor.storage_offset() + span) * tensor.itemsize
    held = tensor.untyped_storage().nbytes()
    if needed > held and span and not private.is_zero_tensor(tensor):
        raise FreedStorageError(
            f"{operation}: a tensor of shape {tuple(tensor.shape)} needs {needed} bytes of its "
            f"storage, which has {held}; it has been freed or shrunk, as FSDP and offloading do "
            "outside a forward or backward pass"
        )


def _recycle(new: torch.UntypedStorage, old: torch.UntypedStorage) -> None:
    """Gives `new` the memory of `old`, unless `old` is in use or has been resized or shared."""
    if old.nbytes() == new.nbytes() and old.resizable():
        private.take_unused_memory(new, old)


# The native module looks up these two functions to allocate results.
empty = private.empty_on_cpu
recycle = _recycle if private.CAN_REUSE_MEMORY else None
