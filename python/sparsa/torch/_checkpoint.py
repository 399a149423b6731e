"""Encodes a pattern as one integer tensor, so that any checkpoint format can store it.

The core defines the encoding. Exported graphs use the same one.
"""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np
import torch

from .. import _core
from .._backends.torch import private
from .._backends.torch.arrays import read
from .._engine.pattern import Pattern, wrapped


def encoded(pattern: Pattern, batch_dims: int) -> torch.Tensor:
    numbers = pattern._native.encoded(batch_dims)
    return torch.from_numpy(numbers.astype(np.int32) if numbers.max() < 2**31 else numbers)


def decoded(stored: object, values: torch.Tensor) -> tuple[Pattern, int]:
    """Decodes the pattern of `values`, and their number of batch axes."""
    if not isinstance(stored, torch.Tensor) or stored.dtype not in (torch.int32, torch.int64):
        found = getattr(stored, "dtype", type(stored).__name__)
        raise TypeError(f"the pattern has type {found}, but a tensor of integers is needed")
    numbers = read(stored, "SparseParameter").astype(np.int64, copy=False).ravel()
    native, batch_dims = _core.Pattern.decoded(numbers, values.shape)
    return wrapped(native), batch_dims


def holds(stored: torch.Tensor, pattern: Pattern, batch_dims: int) -> bool:
    return np.array_equal(read(stored, "SparseParameter"), pattern._native.encoded(batch_dims))


def is_saving_pretrained() -> bool:
    """Whether the running `state_dict` call belongs to a model that has `save_pretrained`.

    A layer does not know its parent modules, so this looks for them on the call stack.
    """
    frame = inspect.currentframe()
    while frame is not None:
        owner = frame.f_locals.get("self") if frame.f_code.co_name == "state_dict" else None
        if hasattr(type(owner), "save_pretrained"):
            return True
        frame = frame.f_back
    return False


def shared(stored: Any) -> torch.Tensor:
    """The encoded pattern without the axes of `vmap`. All members of the batch must have it."""
    with private.unobserved():
        members = private.without_transforms(stored)
        if members.ndim > stored.ndim:
            members = members.reshape(-1, members.shape[-1])
            if not (members == members[0]).all():
                raise ValueError("SparseParameter: the members of a vmap have different patterns")
            members = members[0]
    return members
