"""SpMM and SDDMM by PyTorch's CSR product and `sampled_addmm`, which on CUDA are cuSPARSE."""

from __future__ import annotations

import itertools
import math
import warnings
from typing import NamedTuple

import numpy as np
import torch

from ... import _core
from ..portable.transfers import cached

DEVICES = {"cuda"}
"""The device types whose sparse library is faster than gathers and scatters."""

# The library needs a call for each member of a batch, whereas gathers take the whole batch at once.
_MOST_MEMBERS = 16


class _Structure(NamedTuple):
    shape: tuple[int, int]
    offsets: torch.Tensor
    columns: torch.Tensor
    order: torch.Tensor | None
    """For each CSR entry the index of its value, or None if the values are in CSR order."""

    def matrix(self, entries: torch.Tensor) -> torch.Tensor:
        return torch.sparse_csr_tensor(
            self.offsets, self.columns, entries, self.shape, check_invariants=False
        )


def _structure(
    row_indices: _core.IndexArray, column_indices: _core.IndexArray, device: torch.device
) -> _Structure | None:
    """The CSR indices, or None if a position repeats (as after broadcasting), which CSR forbids."""
    rows, cols = row_indices.read(), column_indices.read()
    shape = row_indices.bound, column_indices.bound
    order = np.lexsort((cols, rows))
    rows, cols = rows[order], cols[order]
    if ((rows[1:] == rows[:-1]) & (cols[1:] == cols[:-1])).any():
        return None
    offsets = np.searchsorted(rows, np.arange(shape[0] + 1))
    dtype = torch.int32 if max(len(rows), *shape) < 2**31 else torch.int64
    in_order = bool((order[1:] > order[:-1]).all())
    structure = _Structure(
        shape,
        torch.from_numpy(offsets).to(device, dtype),
        torch.from_numpy(cols).to(device, dtype),
        None if in_order else torch.from_numpy(order).to(device),
    )
    # PyTorch warns, once, that its layout is in beta. Our users did not choose it.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        structure.matrix(torch.empty(len(rows), device=device))
    return structure


def _spmm(structure: _Structure, values: torch.Tensor, dense: torch.Tensor) -> torch.Tensor:
    entries = values[:, 0] if structure.order is None else values[structure.order, 0]
    return torch.mm(structure.matrix(entries.contiguous()), dense.contiguous())


def _sddmm(structure: _Structure, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    mask = structure.matrix(x.new_zeros(len(structure.columns)))
    entries: torch.Tensor = torch.sparse.sampled_addmm(
        mask, y.contiguous(), x.contiguous().T, beta=0
    ).values()
    if structure.order is not None:
        entries = torch.empty_like(entries).index_copy_(0, structure.order, entries)
    return entries[:, None]


def product(
    rows: _core.IndexArray,
    columns: _core.IndexArray,
    omit: int,
    first: torch.Tensor,
    second: torch.Tensor,
) -> torch.Tensor | None:
    """See `Arrays.library_product`."""
    device, inexact = first.device, first.is_floating_point() or first.is_complex()
    if device.type not in DEVICES or not inexact or not first.numel() or not second.numel():
        return None
    batch = np.broadcast_shapes(tuple(first.shape[:-2]), tuple(second.shape[:-2]))
    if math.prod(batch) > _MOST_MEMBERS:
        return None
    if omit == 1:
        rows, columns = columns, rows
    structure = cached(rows, ("csr", device), lambda: _structure(rows, columns, device))
    if structure is None or not len(structure.columns):
        return None
    first, second = (array.expand(*batch, -1, -1) for array in (first, second))
    members = [
        (_spmm if omit else _sddmm)(structure, first[member], second[member])
        for member in itertools.product(*map(range, batch))
    ]
    whole = members[0] if len(members) == 1 else torch.stack(members)
    return whole.reshape(*batch, *members[0].shape)
