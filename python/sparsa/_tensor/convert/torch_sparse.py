"""Conversion to and from `torch.sparse`.

PyTorch's sparse constructors drop second derivatives or allocate the dense matrix in their backward
pass, so each direction is an `autograd.Function` whose backward is the other direction.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch

from ..._arguments.indices import layout_name
from ..._backends.base import uncompiled
from ..._backends.torch import private
from ..assemble import compressed, coo
from ..base import T, TensorBase
from ..masks import on_mask
from ..methods.autograd import detach


class _Positions(NamedTuple):
    """A sparsity pattern, both as one of our tensors and as PyTorch's index arrays."""

    ours: TensorBase
    layout: torch.layout
    indices: list[torch.Tensor]
    # For a batch of compressed matrices: the shape of PyTorch's values, and where each of ours is.
    placement: tuple[torch.Size, torch.Tensor] | None = None


def _compressed_indices(x: torch.Tensor) -> list[torch.Tensor]:
    if x.layout in (torch.sparse_csr, torch.sparse_bsr):
        return [x.crow_indices(), x.col_indices()]
    return [x.ccol_indices(), x.row_indices()]


@uncompiled
def _imported(kind: type[T], x: torch.Tensor, values: torch.Tensor | None = None) -> T:
    """Converts `x`, optionally with other values, and with no derivative. A batch becomes COO."""
    x = x.detach()
    if x.layout == torch.sparse_coo:
        return coo(kind, *private.coo_parts(x), x.shape)
    indices = _compressed_indices(x)
    arrays = (indices[0], indices[1], x.values() if values is None else values)
    return _stacked(kind, layout_name(x.layout) or "", arrays, x.shape[: indices[0].ndim + 1])


def _stacked(kind: type[T], layout: str, arrays: Any, shape: Any) -> T:
    offsets, indices, values = arrays
    dense = values.shape[indices.ndim + (2 if layout[0] == "b" else 0) :]
    if offsets.ndim == 1:
        return compressed(kind, layout, arrays, (*shape, *dense))
    if not len(offsets):
        return coo(kind, [[]] * len(shape), values.reshape(0, *dense), (*shape, *dense))
    members = [_stacked(kind, layout, member, shape[1:]) for member in zip(*arrays, strict=True)]
    batch: T = kind._apply("stack", members, dim=0)
    return batch


def _values_at(x: Any, mask: TensorBase) -> Any:
    return on_mask(type(mask), "sparse_mask", [x], mask)._read("values")


class _Values(torch.autograd.Function):
    """The elements of a `torch.sparse` tensor at the given `_Positions`."""

    @staticmethod
    def forward(x: torch.Tensor, where: Any) -> Any:
        ours = where().ours
        return _values_at(_imported(type(ours), x), ours).clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        ctx.where = inputs[1]

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        return _Sparse.apply(grad, ctx.where), None


class _Sparse(torch.autograd.Function):
    """The `torch.sparse` tensor with these values at the given `_Positions`."""

    @staticmethod
    def forward(values: torch.Tensor, where: Any) -> Any:
        ours, layout, indices, placement = where()
        values = values.detach().resolve_conj().clone(memory_format=torch.contiguous_format)
        if placement is not None:
            shape, places = placement
            values = torch.empty_like(values).index_copy_(0, places, values).reshape(shape)
        indices = [array.clone() for array in indices]
        if layout == torch.sparse_coo:
            return torch.sparse_coo_tensor(
                indices[0], values, ours.shape, is_coalesced=True, check_invariants=False
            )
        return torch.sparse_compressed_tensor(
            indices[0], indices[1], values, ours.shape, layout=layout, check_invariants=False
        )

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        ctx.where = inputs[1]

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        if grad.layout == torch.strided:
            return _values_at(grad, ctx.where().ours), None
        return _Values.apply(grad, ctx.where), None


def _positions_of(ours: TensorBase) -> _Positions:
    indices = [torch.from_numpy(array).to(ours.device) for array in ours.pattern._arrays()]
    return _Positions(detach(ours), getattr(torch, f"sparse_{ours.layout}"), indices)


def from_torch_sparse(kind: type[T], x: torch.Tensor) -> T:
    ours = _imported(kind, x)
    if not (x.requires_grad and torch.is_grad_enabled()):
        return ours
    if layout_name(x.layout) == ours.layout:
        where = _positions_of(ours)
    else:
        values = x.detach().values()
        counted = values.shape[: values.ndim - x.dense_dim()]
        places = _imported(
            kind, x, torch.arange(counted.numel(), device=x.device).reshape(counted)
        )._array
        indices = [array.clone() for array in _compressed_indices(x.detach())]
        where = _Positions(ours, x.layout, indices, (values.shape, places))
    # The lambda keeps `torch.func` from treating the index tensors as inputs.
    return ours._like(_Values.apply(x, lambda: where))


@uncompiled
def to_torch_sparse(tensor: TensorBase) -> Any:
    if math.prod(tensor.shape) >= 2**63:
        raise ValueError(f"to_torch_sparse: the shape {tensor.shape} is too large for PyTorch")
    if tensor._batch:
        tensor = tensor._apply_sparse("to_flat_coo", hybrid=True)
    where = _positions_of(tensor)
    return _Sparse.apply(tensor._checked("to_torch_sparse"), lambda: where)
