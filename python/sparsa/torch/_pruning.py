"""The weights that a pruned layer keeps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.utils import parametrize

from .._interop.convert import to_sparse
from .._tensor.functions import sparse_mask
from .._tensor.tensor import SparseTensor
from . import _places


def masked(layer: Any, name: str) -> tuple[torch.Tensor, torch.Tensor | None]:
    """A parameter and its mask, of `torch.nn.utils.prune` or of `torch.ao.pruning`.

    The first refreshes their product only in a forward pass.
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
    """What the mask keeps, or without one, what is not zero."""
    weight = weight.detach() if mask is None else weight.detach() * mask
    kept = to_sparse(weight if mask is None else mask, layout=layout, blocksize=blocksize)
    return sparse_mask(weight, kept)


def largest(weight: SparseTensor, sparsity: float) -> SparseTensor:
    """Drops the smallest entries or blocks until that share is unstored. Ties keep the earlier."""
    (rows, cols), (height, width) = weight.pattern.shape, weight.pattern.blocksize
    total, values = rows // height * (cols // width), weight.values()
    count = total - round(sparsity * total)
    if count >= len(values):
        return weight
    sizes = _places.magnitudes(values, 0)
    places = to_sparse(torch.ones(len(sizes), dtype=torch.bool))
    kept = places.with_values(sizes).keep_topk(count).indices()[0]
    return SparseTensor(_places.keeping(weight.pattern, kept), values[kept.to(values.device)])
