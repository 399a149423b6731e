"""Reading and updating a few rows of a large embedding table, with row-sparse gradients."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ... import _core
from ..portable.transfers import derived_on_device, narrowed
from . import kernel, private


def beside(table: torch.Tensor, positions: NDArray[np.int64], cache: Any) -> torch.Tensor:
    """The positions on the device of `table`, to which they are copied once for each `cache`."""
    if table.is_cpu or table.is_meta or private.is_intercepted():
        return torch.from_numpy(positions).to(table.device)
    owner: Any = SimpleNamespace(cache=cache)
    kept = derived_on_device(kernel.ARRAYS, owner, "used", table, lambda: narrowed(positions))
    # A gradient holds the result, and must not share memory with the cache.
    wide: torch.Tensor = kept.to(torch.int64, copy=True)
    return wide


def _rows(table: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
    """`index_select` of rows. The core prefetches them, which halves the time."""
    native = kernel.native_if_allowed()
    found = native and _core.table_rows(native, table, positions, torch.get_num_threads())
    return table.index_select(0, positions) if found is None else found


def adamw_rows(
    tables: list[torch.Tensor], grad: torch.Tensor, numbers: list[float], maximize: bool
) -> bool:
    """Takes the core's step if `grad` holds increasing rows that it can read, and says so."""
    native, (indices, values) = kernel.native_if_allowed(), private.coo_parts(grad)
    if native is None or len(indices) != 1:
        return False
    threads = torch.get_num_threads()
    done = _core.adamw_rows(native, tables, indices[0], values, numbers, maximize, threads)
    torch.autograd.graph.increment_version(tables if done else [])
    return done


def with_totals(grad: torch.Tensor) -> tuple[tuple[torch.Tensor, ...], torch.Tensor]:
    """The places of a sparse gradient, which may repeat, and the whole gradient at each.

    For rows this neither sorts nor waits for a device, as `coalesce` would.
    """
    if grad.is_cpu or grad.sparse_dim() != 1:
        grad = grad.coalesce()
    indices, values = private.coo_parts(grad)
    if not grad.is_coalesced():
        # One of the entries in a row stands for all of them.
        leaders = indices.new_empty(grad.shape[0])
        leaders[indices[0]] = torch.arange(len(values), device=grad.device)
        leader = leaders[indices[0]]
        values = torch.zeros_like(values).index_add_(0, leader, values).index_select(0, leader)
    return tuple(indices), values


class _Slices(torch.autograd.Function):
    """`index_select` whose gradient is a sparse COO tensor."""

    @staticmethod
    def forward(ctx: Any, table: torch.Tensor, axis: int, positions: torch.Tensor) -> Any:
        ctx.shape, ctx.axis, ctx.positions = table.shape, axis, positions
        return table.index_select(axis, positions) if axis else _rows(table, positions)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        # PyTorch's sparse dimensions come first, so those before the axis are listed in full.
        indices = ctx.positions[None]
        if ctx.axis:
            leading = [torch.arange(size, device=grad.device) for size in ctx.shape[: ctx.axis]]
            indices = torch.cartesian_prod(*leading, ctx.positions).T.contiguous()
        values = grad.flatten(0, ctx.axis).contiguous()
        options: Any = {"is_coalesced": True, "check_invariants": False}
        return torch.sparse_coo_tensor(indices, values, ctx.shape, **options), None, None


def slices(table: torch.Tensor, axis: int, positions: torch.Tensor) -> torch.Tensor:
    """`index_select` at increasing positions. The table may also be the transpose of a leaf."""
    leaf = private.transposed_leaf(table)
    if leaf is not None:
        return slices(leaf, 1 - axis, positions).T
    if table.requires_grad and table.is_leaf and torch.is_grad_enabled():
        taken: torch.Tensor = _Slices.apply(table, axis, positions)
        return taken
    return table.index_select(axis, positions)
