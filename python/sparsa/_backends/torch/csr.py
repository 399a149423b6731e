"""SpMM and SDDMM by PyTorch's CSR product and `sampled_addmm`, which on CUDA are cuSPARSE."""

from __future__ import annotations

import itertools
import math
import warnings
from typing import NamedTuple

import numpy as np
import torch

from ... import _core
from ..arrays import Arrays
from ..portable.transfers import cached, grouped

DEVICES = {"cuda"}
"""The device types whose sparse library is faster than gathers and scatters."""

# The library needs a call for each member of a batch, whereas gathers take the whole batch at once.
_MOST_MEMBERS = 16


class _Structure(NamedTuple):
    shape: tuple[int, int]
    offsets: torch.Tensor
    order: torch.Tensor | None
    """For each CSR entry the index of its value, or None if the values are in CSR order."""
    columns: torch.Tensor

    def matrix(self, entries: torch.Tensor) -> torch.Tensor:
        return torch.sparse_csr_tensor(
            self.offsets, self.columns, entries, self.shape, check_invariants=False
        )


def _is_csr(rows: _core.IndexArray, columns: _core.IndexArray) -> bool:
    """Whether the columns of each row strictly increase, which they do not after broadcasting."""
    (offsets, order), listed = rows.grouped(), columns.read()
    listed = listed if order is None else listed[order]
    rises = np.concatenate([[True], listed[1:] > listed[:-1], [True]])
    rises[offsets] = True
    # PyTorch warns, once, that its layout is in beta. Our users did not choose it.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        torch.zeros(1, 1).to_sparse_csr()
    return bool(len(listed) and listed.dtype == offsets.dtype and rises.all())


def spmm(structure: _Structure, values: torch.Tensor, dense: torch.Tensor) -> torch.Tensor:
    entries = values if structure.order is None else values.index_select(0, structure.order)
    return torch.mm(structure.matrix(entries.contiguous()), dense.contiguous())


def sddmm(structure: _Structure, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    mask = structure.matrix(x.new_zeros(structure.columns.shape))
    entries: torch.Tensor = torch.sparse.sampled_addmm(
        mask, y.contiguous(), x.contiguous().T, beta=0
    ).values()
    if structure.order is None:
        return entries
    return torch.zeros_like(entries).index_add_(0, structure.order, entries)


def structure_of(
    xp: Arrays, rows: _core.IndexArray, columns: _core.IndexArray, like: torch.Tensor
) -> _Structure | None:
    """The matrix with these coordinates, if the library of the device of `like` takes it."""
    if like.device.type in DEVICES and cached(rows, "is csr", lambda: _is_csr(rows, columns)):
        return _Structure((rows.bound, columns.bound), *grouped(xp, rows, columns, like))
    return None


def product(
    xp: Arrays,
    rows: _core.IndexArray,
    columns: _core.IndexArray,
    omit: int,
    first: torch.Tensor,
    second: torch.Tensor,
) -> torch.Tensor | None:
    """See `Arrays.library_product`."""
    inexact = first.is_floating_point() or first.is_complex()
    batch = np.broadcast_shapes(tuple(first.shape[:-2]), tuple(second.shape[:-2]))
    if not (inexact and first.numel() and second.numel()) or math.prod(batch) > _MOST_MEMBERS:
        return None
    structure = structure_of(xp, *((columns, rows) if omit == 1 else (rows, columns)), first)
    if structure is None:
        return None
    first, second = (array.expand(*batch, -1, -1) for array in (first, second))
    members = [
        spmm(structure, first[member][:, 0], second[member])
        if omit
        else sddmm(structure, first[member], second[member])[:, None]
        for member in itertools.product(*map(range, batch))
    ]
    whole = members[0] if len(members) == 1 else torch.stack(members)
    return whole.reshape(*batch, *members[0].shape)
