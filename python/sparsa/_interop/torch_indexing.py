"""Indexing PyTorch's dense tensors by sparse masks."""

from __future__ import annotations

from typing import Any

import torch

from .._arguments.indices import SparseMask
from .._backends.base import uncompiled
from .._tensor.methods.indexing import subscripts
from .._tensor.tensor import SparseTensor


def _dims_of(item: Any) -> int:
    """How many dimensions one item of a subscript indexes."""
    if item is None or item is Ellipsis or isinstance(item, bool):
        return 0
    if isinstance(item, (int, slice)):
        return 1
    if isinstance(item, SparseMask):
        return len(item.shape)
    array = torch.as_tensor(item)
    return array.ndim if array.dtype in (torch.bool, torch.uint8) else 1


@uncompiled
def dense_key(input: torch.Tensor, key: Any) -> tuple[Any, ...]:
    """The `key` of `input[key]`, with the coordinates of each sparse mask in its place."""
    items = subscripts(SparseTensor, key)
    spare = input.ndim - sum(map(_dims_of, items))
    plain: list[Any] = []
    dim = 0
    for item in items:
        if not isinstance(item, SparseMask):
            plain.append(item)
        elif spare >= 0 and item.shape == tuple(input.shape[dim : dim + len(item.shape)]):
            plain.extend(torch.from_numpy(item.indices).to(input.device))
        else:
            raise IndexError(
                f"index: a mask of shape {item.shape} does not match a tensor of shape "
                f"{tuple(input.shape)} from dimension {dim} on"
            )
        dim += spare if item is Ellipsis else _dims_of(item)
    return tuple(plain)


def read(input: torch.Tensor, key: Any) -> torch.Tensor:
    return input[dense_key(input, key)]


def write(input: torch.Tensor, key: Any, values: Any) -> None:
    input[dense_key(input, key)] = values.to_dense() if isinstance(values, SparseTensor) else values
