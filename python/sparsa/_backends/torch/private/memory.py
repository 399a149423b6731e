"""The memory of tensors: reading it, allocating it, and finding out who else uses it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ...private_names import exists, optional
from . import fallbacks

NATIVE_LIBRARY: str | None = optional("torch._C.__file__")
"""The shared library whose OpenMP threads the kernels use. Without it they use their own pool."""

is_zero_tensor: Callable[[torch.Tensor], bool] = optional(
    "torch._C.TensorBase._is_zerotensor", fallbacks.has_no_memory
)
"""Whether this is one of autograd's zero tensors, which have no memory whatever their address."""
is_alias: Callable[[torch.Tensor, torch.Tensor], bool] = optional(
    "torch._C._is_alias_of", fallbacks.is_alias
)
empty_on_cpu: Callable[..., torch.Tensor] | None = optional(
    "torch._C._dynamo.guards._empty_strided_cpu"
)
"""`empty_strided(shape, strides, dtype)`, hidden from modes and transforms. Without it, results
are copied from NumPy arrays."""

_swap_memory = optional("torch.UntypedStorage._swap_data_ptr_")
_storage_use_count = optional("torch._C._storage_Use_Count")
CAN_REUSE_MEMORY = bool(
    _swap_memory and _storage_use_count and exists("torch.UntypedStorage._cdata")
)

_use_count = optional("torch.Tensor._use_count")
_HAS_VERSIONS = exists("torch.Tensor._version")
_CAN_READ_UNCOALESCED = exists("torch.Tensor._indices") and exists("torch.Tensor._values")


def numpy_of(tensor: torch.Tensor) -> NDArray[Any]:
    """The tensor as a NumPy array, without a copy where that is possible.

    `Tensor.numpy` would crash on a zero tensor, and stop the storage from ever being resized.
    """
    tensor = (tensor.clone() if is_zero_tensor(tensor) else tensor).detach()
    return np.from_dlpack(tensor.resolve_conj().resolve_neg().cpu())


def take_unused_memory(new: torch.UntypedStorage, old: torch.UntypedStorage) -> None:
    """Gives `new` the memory of `old`, unless a tensor uses it. Needs `CAN_REUSE_MEMORY`."""
    if _storage_use_count(old._cdata) <= 1:
        _swap_memory(new, old)


def coo_parts(tensor: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The indices and values of a COO tensor, which may have duplicates.

    This avoids `coalesce`, since autograd drops the flag of a gradient that is coalesced already.
    """
    if _CAN_READ_UNCOALESCED:
        return tensor._indices(), tensor._values()
    tensor = tensor.detach().coalesce()
    return tensor.indices(), tensor.values()


def version(tensor: torch.Tensor) -> float:
    """The number of writes to a tensor. If that is unknown it is NaN, which equals no version."""
    return tensor._version if _HAS_VERSIONS else math.nan


_fix_weakref: Callable[[torch.Tensor], None] = optional("torch.Tensor._fix_weakref", lambda _: None)


def dereferenced(reference: Callable[[], Any]) -> Any:
    """The tensor of a weak reference, or None.

    An older PyTorch hands a Python object over to the native code that alone holds its tensor. It
    must be told when Python holds the object again, or it miscounts the tensor's owners.
    """
    if (tensor := reference()) is not None:
        _fix_weakref(tensor)
    return tensor


def is_held_by_native_code(tensor: torch.Tensor) -> bool:
    """Whether a graph or DDP's reducer may hold the tensor, besides its Python object."""
    return _use_count is None or bool(_use_count(tensor) > 1)
