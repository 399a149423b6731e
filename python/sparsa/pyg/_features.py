"""Sparse node features. They may be `torch.sparse` tensors, which PyG's loaders can batch."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary
from torch_geometric import nn

from .._backends.base import uncompiled
from .._tensor.constructors import to_sparse
from .._tensor.tensor import SparseTensor
from ..torch import SparseLinear

# The last pattern of each `torch.sparse` tensor. Reusing it reuses the plans cached in it.
_PATTERNS: Any = WeakIdKeyDictionary()
_TAKING_PAIRS = (
    nn.GATConv,
    nn.GATv2Conv,
    nn.GINConv,
    nn.GraphConv,
    nn.SAGEConv,
    nn.TransformerConv,
)
_LINEAR_FORWARDS = {kind.forward for kind in (*_TAKING_PAIRS, nn.ChebConv, nn.GCNConv, nn.SGConv)}


def _is_sparse(x: Any) -> bool:
    return isinstance(x, SparseTensor) or (
        isinstance(x, torch.Tensor) and x.layout != torch.strided
    )


@uncompiled
def _converted(x: torch.Tensor) -> SparseTensor:
    own, known = to_sparse(x), _PATTERNS.get(x)
    if known == own.pattern:
        return SparseTensor(known, own.values())
    _PATTERNS[x] = own.pattern
    return own


def _as_sparse_tensor(x: Any) -> Any:
    return _converted(x) if isinstance(x, torch.Tensor) and _is_sparse(x) else x


def _starts_linear(module: Any) -> bool:
    if type(module) is torch.nn.Sequential and len(module):
        return _starts_linear(module[0])
    return type(module) in (torch.nn.Linear, nn.Linear, nn.MLP, SparseLinear)


def _multiplies_by_weights(layer: Any) -> bool:
    """Whether the features, or their sums, go to a linear layer, which takes them sparse."""
    if layer._unaccelerated.forward not in _LINEAR_FORWARDS or layer.explain:
        return False
    return not isinstance(layer, nn.GINConv) or _starts_linear(layer.nn)


def has_sparse(x: Any) -> bool:
    """Whether these features, or those of either side, are sparse."""
    if isinstance(x, (tuple, list)):
        return any([_is_sparse(side) for side in x])  # noqa: C419
    return _is_sparse(x)


def prepared(layer: Any, x: Any) -> Any:
    """Converts sparse features to a form that the `forward` of one of PyG's layers can use."""
    is_pair = isinstance(x, (tuple, list))
    sides = [_as_sparse_tensor(side) for side in (x if is_pair else [x])]
    if not _multiplies_by_weights(layer):
        sides = [side.to_dense() if _is_sparse(side) else side for side in sides]
        return tuple(sides) if is_pair else sides[0]
    if is_pair:
        return tuple(sides)
    # These layers treat anything that is not a `Tensor` as a (source, target) pair.
    return (sides[0], sides[0]) if isinstance(layer, _TAKING_PAIRS) else sides[0]
