"""Finding the weights that a pruned layer keeps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.utils import parametrize

from .._engine.pattern import Pattern
from .._tensor.constructors import to_sparse
from .._tensor.functions import sparse_mask
from .._tensor.tensor import SparseTensor
from . import _entries


def masked(layer: Any, name: str) -> tuple[torch.Tensor, torch.Tensor | None]:
    """A parameter and its mask, from `torch.nn.utils.prune` or of `torch.ao.pruning`.

    `torch.nn.utils.prune` updates the masked weight only in a forward pass, so that may be stale.
    """
    if parametrize.is_parametrized(layer, name):
        steps = layer.parametrizations[name]
        if [type(step).__name__ for step in steps] == ["FakeSparsity"]:
            return steps.original, steps[0].mask
    mask = getattr(layer, f"{name}_mask", None)
    if mask is None or not hasattr(layer, f"{name}_orig"):
        return getattr(layer, name), None
    return getattr(layer, f"{name}_orig"), mask


def stored(
    weight: torch.Tensor, mask: torch.Tensor | None, layout: Any, blocksize: Sequence[int] | None
) -> SparseTensor:
    """The weights that the mask keeps, or without a mask the non-zero ones, as a sparse tensor."""
    weight = weight.detach() if mask is None else weight.detach() * mask
    if weight.ndim > 2:
        # The kernel of a pointwise convolution stays, as dense dimensions of size 1.
        matrix = stored(
            weight.flatten(1), None if mask is None else mask.flatten(1), layout, blocksize
        )
        return matrix.with_values(matrix.values()[..., None, None])
    kept = to_sparse(weight if mask is None else mask, layout=layout, blocksize=blocksize)
    return sparse_mask(weight, kept)


def from_checkpoint(dense: torch.Tensor, mask: torch.Tensor | None, like: Pattern) -> SparseTensor:
    """The weight in a dense checkpoint, in the layout of `like`.

    `for_checkpoint` marks stored zeros as negative zeros. But a negative weight times a zero mask
    gives one too, so they are stored only if that gives the `nnz` of `like`.
    """
    options = like.layout, _entries.blocksize(like)
    weight = stored(dense, mask, *options)
    if mask is not None or weight.nnz >= like.nnz:
        return weight
    with_zeros = stored(dense, (dense != 0) | dense.real.signbit(), *options)
    return with_zeros if with_zeros.nnz == like.nnz else weight


def for_checkpoint(weight: SparseTensor) -> torch.Tensor:
    """The dense weight, with a negative zero for each zero that is stored."""
    dense: torch.Tensor = weight.to_dense().contiguous()
    values = weight.values()
    if not values.is_meta and (values == 0).any():
        dense.real.masked_fill_(weight.with_values(values == 0).to_dense(), -0.0)
    return dense


def largest(weight: SparseTensor, sparsity: float) -> SparseTensor:
    """Drops the smallest entries or blocks down to `sparsity`. Of equal ones the first stay."""
    (rows, cols), (height, width) = weight.pattern.shape, weight.pattern.blocksize
    total, values = rows // height * (cols // width), weight.values()
    count = total - round(sparsity * total)
    if count >= len(values):
        return weight
    sizes = _entries.magnitudes(values, 0)
    places = to_sparse(torch.ones(len(sizes), dtype=torch.bool))
    kept = places.with_values(sizes).keep_topk(count).indices()[0]
    return SparseTensor(_entries.keeping(weight.pattern, kept), values[kept.to(values.device)])
