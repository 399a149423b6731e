"""A pattern as one vector of integers, which any format for tensors can hold.

Version 1 is `[1, layout, block rows, block columns, batch_dims, sparse_dim, *shape, *indices]`.
The indices are the coordinates of COO, dimension by dimension, or else the offsets and then the
indices. Every later release must go on reading it.
"""

from __future__ import annotations

import numpy as np
import torch

from .._pattern import Pattern, restored, wrapped

_VERSION = 1
_LAYOUTS = ("coo", "csr", "csc", "bsr", "bsc")
_HEADER = 6


def encoded(pattern: Pattern, batch_dims: int) -> torch.Tensor:
    layout, shape = _LAYOUTS.index(pattern.layout), pattern.shape
    header = [_VERSION, layout, *pattern.blocksize, batch_dims, len(shape), *shape]
    numbers = np.concatenate([header, *[array.ravel() for array in pattern._arrays()]])
    return torch.from_numpy(numbers.astype(np.int32) if numbers.max() < 2**31 else numbers)


def decoded(stored: object, values: torch.Tensor) -> tuple[Pattern, int]:
    """The pattern that goes with `values`, and their number of batch axes."""
    if not isinstance(stored, torch.Tensor) or stored.dtype not in (torch.int32, torch.int64):
        found = getattr(stored, "dtype", type(stored).__name__)
        raise TypeError(f"the pattern has type {found}, but a tensor of integers is needed")
    numbers = stored.numpy(force=True).ravel()
    if len(numbers) and numbers[0] != _VERSION:
        raise ValueError(f"the format version is {numbers[0]}, but this Sparsa reads {_VERSION}")
    header = numbers[:_HEADER].tolist()
    whole = len(header) == _HEADER and len(numbers) >= _HEADER + header[-1]
    if not whole or min(header) < 0 or header[1] >= len(_LAYOUTS) or 0 in header[2:4]:
        raise ValueError(f"the pattern's header, {header}, is damaged")
    _, code, height, width, batch_dims, ndim = header
    layout, shape = _LAYOUTS[code], tuple(numbers[_HEADER : _HEADER + ndim].tolist())
    indices = numbers[_HEADER + ndim :]
    if layout == "coo":
        count = values.shape[batch_dims] if batch_dims < values.ndim else 0
        if len(indices) != ndim * count:
            raise ValueError(f"there are {len(indices)} coordinates for {count} values")
        arrays = [indices.reshape(ndim, count)]
    elif ndim == 2:
        lanes = shape[1] // width if layout in ("csc", "bsc") else shape[0] // height
        arrays = [indices[: lanes + 1], indices[lanes + 1 :]]
    else:
        raise ValueError(f"the layout is {layout!r}, but the shape is {shape}")
    return wrapped(restored(layout, shape, (height, width), arrays)), batch_dims
