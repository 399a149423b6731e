"""Layers that loop over relations or types, as one grouped product.

These replace a whole `forward`. So each is first compared with PyG's on a small example, once in a
process, and is not used if a release of PyG computes something else.
"""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn

from .._tensor import edges
from ._calls import (
    is_autocast,
    is_edge_list,
    is_index,
    is_real,
    is_real_like,
    reduction_of,
    saveable,
)
from ._protocol import has_steps_of

_LOG = logging.getLogger("sparsa")
# While there are at most this many pairs of a target and a relation for each edge, all pairs get a
# row. Beyond that only those with an edge do.
_DENSE_PAIRS = 2


def _relational(layer: Any, x: Any, edge_index: Tensor, edge_type: Tensor) -> Tensor:
    sources, targets = x if isinstance(x, tuple) else (x, x)
    count, height, weight = layer.num_relations, targets.shape[0], layer.weight
    if layer.num_bases is not None:
        weight = (layer.comp @ weight.flatten(1)).view(count, *weight.shape[1:])
    pairs, reduce = edge_index[1].long() * count + edge_type, reduction_of(layer) or ""
    if reduce in ("max", "min"):
        sources = saveable(sources)
    out: Tensor
    if height * count <= _DENSE_PAIRS * len(pairs):
        rows = edges.propagate(
            (edge_index[0], pairs), sources, reduce=reduce, dim_size=height * count
        )
        out = rows.view(height, -1) @ weight.flatten(0, 1)
    else:
        used, places = pairs.unique(return_inverse=True)
        rows = edges.propagate((edge_index[0], places), sources, reduce=reduce, dim_size=len(used))
        out = edges.scatter(edges.gather_mm(rows, weight, used % count), used // count, 0, height)
    if layer.root is not None:
        out = torch.addmm(out, targets, layer.root)
    return out if layer.bias is None else out + layer.bias


def _is_relational(layer: Any, x: Any, edge_index: Any, edge_type: Any = None) -> bool:
    if not has_steps_of(layer, nn.RGCNConv):
        return False
    if reduction_of(layer) is None or layer.num_blocks is not None:
        return False
    if type(edge_index) is not Tensor or not is_edge_list(edge_index):
        return False
    sides = x if isinstance(x, tuple) else (x,)
    return (
        all(_is_matrix_for(side, layer.weight) for side in sides)
        # PyG starts from zeros of the default dtype.
        and layer.weight.dtype.itemsize >= torch.get_default_dtype().itemsize
        and edge_index.device == layer.weight.device
        and _are_types(edge_type, edge_index[0], layer.num_relations)
    )


def _is_matrix_for(x: Any, weight: Tensor) -> bool:
    return is_real(weight) and is_real_like(x, weight) and x.ndim == 2 and not is_autocast(x.device)


def _are_types(types: Any, rows: Tensor, count: int) -> bool:
    if not is_index(types) or (len(types), types.device) != (len(rows), rows.device):
        return False
    if not len(types):
        return False
    least, greatest = types.aminmax()
    return bool((least >= 0) & (greatest < count))


def _typed(layer: Any, x: Tensor, type_vec: Tensor) -> Tensor:
    out: Tensor = edges.gather_mm(saveable(x), layer.weight, type_vec)
    return out if layer.bias is None else out + edges.gather(layer.bias, type_vec)


def _is_typed(layer: Any, x: Any, type_vec: Any) -> bool:
    return (
        _is_matrix_for(x, layer.weight)
        and _are_types(type_vec, x, layer.num_types)
        and not (layer.is_sorted and (type_vec[1:] < type_vec[:-1]).any())
    )


class _Example(nn.RGCNConv):  # type: ignore[misc]
    """PyG generates code for the class of each layer that is made, so this spares its own."""


def _examples(original: Any) -> list[tuple[Any, ...]]:
    x, types = torch.randn(5, 3), torch.tensor([2, 0, 0, 1, 0, 2])
    if original is nn.HeteroLinear:
        return [(nn.HeteroLinear(3, 2, 3), x, types[:5])]
    index = torch.tensor([[0, 1, 2, 3, 3, 4], [1, 1, 1, 0, 3, 0]])
    options: list[dict[str, Any]] = [{}, {"num_bases": 2, "aggr": "max", "root_weight": False}]
    return [(_Example(3, 2, 3, **each), x, index, types) for each in options]


@functools.cache
def _agrees(original: Any) -> bool:
    with torch.random.fork_rng([]), torch.device("cpu"), torch.no_grad():
        for layer, *arguments in _examples(original):
            for parameter in layer.parameters():
                parameter.normal_()
            ours = _FORWARDS[original][1](layer, *arguments)
            if not torch.allclose(ours, layer(*arguments), atol=1e-3):
                _LOG.warning("this PyG's %s differs, and is not fused", original.__name__)
                return False
    return True


_FORWARDS: dict[Any, tuple[Callable[..., bool], Callable[..., Tensor]]] = {
    nn.RGCNConv: (_is_relational, _relational),
    nn.HeteroLinear: (_is_typed, _typed),
}


def grouped_forward(original: Any) -> tuple[Callable[..., bool], Callable[..., Tensor]] | None:
    """For a class with one of these `forward`s: a test of a call's arguments, and our function."""
    for owner, functions in _FORWARDS.items():
        if original.forward is owner.forward and _agrees(owner):
            return functions
    return None
