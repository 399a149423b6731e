"""Conversion to and from `torch.sparse`.

PyTorch's sparse constructors drop second derivatives or allocate the dense matrix in their backward
pass, so each direction is a function of ours whose derivative is the other.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from .._arguments.indices import layout_name
from .._backends.base import uncompiled
from .._tensor.build import compressed_tensor, coo_tensor
from .._tensor.functions import sparse_mask, stack
from .._tensor.tensor import SparseTensor


class _Form(NamedTuple):
    """A tensor of ours, for its structure, and the same positions as PyTorch indexes them."""

    ours: SparseTensor
    layout: torch.layout
    indices: list[torch.Tensor]
    # For a batch of compressed matrices: the shape of PyTorch's values, and where each of ours is.
    placement: tuple[torch.Size, torch.Tensor] | None = None


def _index_arrays(x: torch.Tensor) -> list[torch.Tensor]:
    if x.layout == torch.sparse_coo:
        return [x._indices()]
    if x.layout in (torch.sparse_csr, torch.sparse_bsr):
        return [x.crow_indices(), x.col_indices()]
    return [x.ccol_indices(), x.row_indices()]


def _imported(x: torch.Tensor, values: torch.Tensor | None = None) -> SparseTensor:
    """`x`, or other values at its indices, with no derivative. A batch becomes COO."""
    x = x.detach()
    indices = _index_arrays(x)
    if x.layout == torch.sparse_coo:
        return coo_tensor(indices[0], x._values(), x.shape)
    arrays = (indices[0], indices[1], x.values() if values is None else values)
    return _stacked(layout_name(x.layout) or "", arrays, x.shape[: indices[0].ndim + 1])


def _stacked(layout: str, arrays: Any, shape: Any) -> SparseTensor:
    offsets, indices, values = arrays
    dense = values.shape[indices.ndim + (2 if layout[0] == "b" else 0) :]
    if offsets.ndim == 1:
        return compressed_tensor(layout, arrays, (*shape, *dense))
    if not len(offsets):
        return coo_tensor([[]] * len(shape), values.reshape(0, *dense), (*shape, *dense))
    return stack([_stacked(layout, member, shape[1:]) for member in zip(*arrays, strict=True)])


class _Values(torch.autograd.Function):
    """The elements of a `torch.sparse` tensor at the positions of a form."""

    @staticmethod
    def forward(x: torch.Tensor, form: Any) -> Any:
        return sparse_mask(_imported(x), form().ours).values().clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        ctx.form = inputs[1]

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        return _Sparse.apply(grad, ctx.form), None


class _Sparse(torch.autograd.Function):
    """The `torch.sparse` tensor with these values at the positions of a form."""

    @staticmethod
    def forward(values: torch.Tensor, form: Any) -> Any:
        ours, layout, indices, placement = form()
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
        ctx.form = inputs[1]

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        if grad.layout == torch.strided:
            return sparse_mask(grad, ctx.form().ours).values(), None
        return _Values.apply(grad, ctx.form), None


def _form_of(ours: SparseTensor) -> _Form:
    indices = [torch.from_numpy(array).to(ours.device) for array in ours.pattern._arrays()]
    return _Form(ours.detach(), getattr(torch, f"sparse_{ours.layout}"), indices)


def from_torch_sparse(x: torch.Tensor) -> SparseTensor:
    ours = _imported(x)
    if not (x.requires_grad and torch.is_grad_enabled()):
        return ours
    if layout_name(x.layout) == ours.layout:
        form = _form_of(ours)
    else:
        values = x.detach().values()
        counted = values.shape[: values.ndim - x.dense_dim()]
        places = _imported(
            x, torch.arange(counted.numel(), device=x.device).reshape(counted)
        ).values()
        indices = [array.clone() for array in _index_arrays(x.detach())]
        form = _Form(ours, x.layout, indices, (values.shape, places))
    # Behind a function, so that no transform takes the form's tensors for inputs.
    return ours._like(_Values.apply(x, lambda: form))


@uncompiled
def to_torch_sparse(tensor: SparseTensor) -> Any:
    if tensor.numel() >= 2**63:
        raise ValueError(f"to_torch_sparse: the shape {tensor.shape} is too large for PyTorch")
    if tensor._batch:
        tensor = tensor._shaped("to_flat_coo", True)
    form = _form_of(tensor)
    return _Sparse.apply(tensor._checked("to_torch_sparse"), lambda: form)
