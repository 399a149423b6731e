"""Making the linear layers of a whole model sparse, and dense again.

A layer changes its class and stays the same object, so its hooks and all references to it hold.
"""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch.nn.utils import parametrize, prune

from .._arguments.indices import layout_name
from .._errors import blaming
from .._tensor.tensor import SparseTensor
from . import _pruning
from ._checks import module, share
from ._linear import SparseLinear
from ._parameter import SparseParameter
from ._readers import read_by_parents

_M = TypeVar("_M", bound=torch.nn.Module)
_LOG = logging.getLogger("sparsa")


def _holders(model: torch.nn.Module) -> Counter[int]:
    """For each address, how many parameters and buffers start there."""
    tensors: list[Any] = [
        tensor
        for part in model.modules()
        for tensor in (*part._parameters.values(), *part._buffers.values())
        if type(tensor) in (torch.Tensor, torch.nn.Parameter)
    ]
    return Counter(x.data_ptr() for x in tensors if x.layout == torch.strided)


def _refusal(layer: Any, holders: Counter[int], is_read: bool) -> str | None:
    if type(layer) is SparseLinear:
        weight: torch.Tensor = layer.weight.values
    elif parametrize.type_before_parametrizations(layer) is torch.nn.Linear:
        weight = _pruning.masked(layer, "weight")[0]
    else:
        return f"it is a {type(layer).__name__}, which may differ from a plain layer"
    if type(weight) is not torch.nn.Parameter or parametrize.is_parametrized(layer, "bias"):
        return "its parameters are computed, or are no ordinary tensors"
    if weight.numel() and holders[weight.data_ptr()] > 1:
        return "its weight is tied to another"
    is_dense = type(layer) is not SparseLinear
    return "a module above it reads its weight" if is_read and is_dense else None


def _sparse_weight(
    layer: Any, sparsity: float | None, layout: Any, blocksize: Sequence[int] | None
) -> SparseParameter | None:
    """The layer's new weight, or None if it stays as it is."""
    if type(layer) is SparseLinear:
        source: Any = layer.weight
        weight: SparseTensor = source.data
        if layout is not None:
            weight = weight.to_sparse(layout=layout, blocksize=blocksize)
    else:
        source, mask = _pruning.masked(layer, "weight")
        weight = _pruning.stored(source, mask, layout or "csr", blocksize)
    weight = weight if sparsity is None else _pruning.largest(weight, sparsity)
    if isinstance(source, SparseParameter) and weight.pattern == source.pattern:
        return None
    return SparseParameter(weight, source.requires_grad).train(layer.training)


def sparsify(
    model: _M,
    sparsity: float | None = None,
    *,
    filter: Callable[[str, torch.nn.Module], bool] | None = None,
    layout: Any = None,
    blocksize: Sequence[int] | None = None,
) -> _M:
    """Turns a model's `torch.nn.Linear` layers into `SparseLinear` ones, in place.

    Each stores what its mask keeps, or without one what is not zero. With a `sparsity` it then
    drops its smallest weights, or blocks, until that share is unstored; so does a layer that is
    sparse already. `filter(name, layer)` chooses the layers. The layout is CSR by default.

    A layer is left as it is if its weight is tied or computed, or is read by a module above it, or
    if it is of a subclass. The logger `"sparsa"` says so at the level `INFO`.
    """
    module("sparsify", "model", model)
    sparsity = None if sparsity is None else share("sparsify", "sparsity", sparsity)
    if filter is not None and not callable(filter):
        raise TypeError(f"sparsify: filter is a {type(filter).__name__}, but a function is needed")
    if layout is None and blocksize is not None:
        layout = "bsr"
    layout = blaming("sparsify")(layout_name)(layout)
    holders, read, weights = _holders(model), read_by_parents(model), {}
    for name, layer in model.named_modules():
        if not isinstance(layer, (torch.nn.Linear, SparseLinear)):
            continue
        if filter is not None and not filter(name, layer):
            continue
        if any(parameter.is_meta for parameter in layer.parameters()):
            raise ValueError(f"sparsify: {name!r} is on the meta device, so it has no weights")
        if (reason := _refusal(layer, holders, layer in read)) is not None:
            _LOG.info("sparsify: %r is left as it is: %s", name, reason)
            continue
        make = blaming(f"sparsify: layer {name!r}")(_sparse_weight)
        weights[layer] = make(layer, sparsity, layout, blocksize)
    if not weights:
        _LOG.warning("sparsify: the model has no torch.nn.Linear that is chosen and can change")
    # Nothing has changed so far, and nothing fails from here on.
    for layer, weight in weights.items():
        if weight is not None:
            _install(layer, weight)
    return model


def _install(layer: Any, weight: SparseParameter) -> None:
    if parametrize.is_parametrized(layer):
        # Copies of a parametrised layer share its class, which PyTorch's way of undoing changes.
        del layer.parametrizations
    elif "weight_orig" in layer._parameters:
        prune.remove(layer, "weight")  # type: ignore[no-untyped-call]
    layer.__class__ = SparseLinear
    layer._parameters.pop("weight", None)
    layer.weight = weight


def densify(model: _M) -> _M:
    """Turns a model's `SparseLinear` layers into `torch.nn.Linear` ones, in place."""
    layers = [m for m in module("densify", "model", model).modules() if type(m) is SparseLinear]
    weights = [torch.nn.Parameter(m.weight.data.to_dense(), m.weight.requires_grad) for m in layers]
    for layer, weight in zip(layers, weights, strict=True):
        del layer.weight
        layer.__class__ = torch.nn.Linear  # type: ignore[assignment]
        # A checkpoint of an optimiser goes by the order of the parameters.
        others = dict(layer._parameters)
        layer._parameters.clear()
        layer._parameters.update(weight=weight, **others)
    return model
