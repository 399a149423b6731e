"""`sparsify` and `densify`, which convert the linear layers of a whole model.

A layer changes its class and stays the same object, so its hooks and references to it stay valid.
Its weight stays the same parameter, so optimisers go on training it.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch.nn.utils import parametrize, prune

from .._arguments.indices import layout_name
from .._errors import reported_as
from .._tensor.tensor import SparseTensor
from . import _pruning
from ._checks import fraction, module
from ._linear import SparseLinear
from ._parameter import SparseParameter
from ._pointwise import DENSEST, PointwiseConv2d, is_pointwise
from ._referrers import Referrers
from ._replicas import is_sharded
from ._weight import SparseWeight

_M = TypeVar("_M", bound=torch.nn.Module)
_LOG = logging.getLogger("sparsa")
_SPARSE = SparseLinear, PointwiseConv2d


def _kind(layer: torch.nn.Module) -> type:
    kind: type = parametrize.type_before_parametrizations(layer)
    return kind


def _is_conv1d(layer: torch.nn.Module) -> bool:
    """Whether `layer` is a `Conv1D`, GPT-2's linear layer, whose weight is transposed."""
    return any(kind.__name__ == "Conv1D" for kind in type(layer).__mro__) and (
        getattr(getattr(layer, "weight", None), "ndim", 0) == 2
    )


@torch.no_grad()
def _computes_product(layer: Any) -> bool:
    """Tests on a sample input whether a `Conv1D` computes `x @ weight + bias`."""
    if any(name != "parametrizations" for name, _ in layer.named_children()):
        return False
    weight, bias = layer.weight, getattr(layer, "bias", None)
    x = torch.linspace(-3, 4, 2 * len(weight)).to(weight).reshape(1, 2, -1)
    expected = x @ weight if bias is None else torch.addmm(bias, x[0], weight)[None]
    try:
        found = layer.forward(x)
    except (RuntimeError, TypeError, ValueError, IndexError):
        return False
    is_alike = isinstance(found, torch.Tensor) and found.shape == expected.shape
    slack = 16 * torch.finfo(weight.dtype).eps * (x.abs() @ weight.abs() + expected.abs())
    return is_alike and not ((found - expected).abs() > slack).any()


def _parameter(layer: Any) -> torch.Tensor:
    """The parameter that trains the layer's weight."""
    return layer.weight.values if type(layer) in _SPARSE else _pruning.masked(layer, "weight")[0]


def _why_skipped(layer: Any, referrers: Referrers) -> str | None:
    is_plain = _kind(layer) in (torch.nn.Linear, torch.nn.Conv2d, *_SPARSE) or (
        _kind(layer).__name__ == "Conv1D" and _is_conv1d(layer) and _computes_product(layer)
    )
    if not is_plain:
        return f"it is a {type(layer).__name__}, which may differ from a plain layer"
    if "forward" in vars(layer):
        return "its `forward` has been replaced"
    weight = _parameter(layer)
    if type(weight) is not torch.nn.Parameter or parametrize.is_parametrized(layer, "bias"):
        return "its parameters are computed, or are no ordinary tensors"
    return "its weight is tied to another" if referrers.is_tied(weight) else None


def _sparse_weight(
    layer: Any, sparsity: float | None, layout: Any, blocksize: Sequence[int] | None
) -> SparseTensor | None:
    """The layer's new weight, or None if it stays as it is."""
    is_sparse = type(layer) in _SPARSE
    if layout is None and (blocksize is not None or not is_sparse):
        # The kernels are fastest when the weights of each output are stored together.
        is_transposed = layer._transposed_kind is not None if is_sparse else _is_conv1d(layer)
        layout = ("cs" if blocksize is None else "bs") + ("c" if is_transposed else "r")
    if is_sparse:
        weight: SparseTensor = layer.weight._saved().detach()
        if layout is not None:
            weight = weight.to_sparse(layout=layout, blocksize=blocksize)
    else:
        weight = _pruning.stored(*_pruning.masked(layer, "weight"), layout, blocksize)
    weight = weight if sparsity is None else _pruning.largest(weight, sparsity)
    if is_pointwise(layer) and weight.pattern.nnz > DENSEST * layer.weight.numel():
        return None
    return None if is_sparse and weight.pattern == layer.weight.pattern else weight.clone()


def sparsify(
    model: _M,
    sparsity: float | None = None,
    *,
    filter: Callable[[str, torch.nn.Module], bool] | None = None,
    layout: Any = None,
    blocksize: Sequence[int] | None = None,
) -> _M:
    """Turns a model's `torch.nn.Linear` and `Conv1D` layers into `SparseLinear` ones, in place.

    Each layer stores the weights that its pruning mask keeps, or without a mask the non-zero ones.
    With a `sparsity` it then drops its smallest weights, or blocks, until that fraction is
    unstored. This also applies to a layer that is sparse already. `filter(name, layer)` chooses the
    layers. The layout is CSR by default, and CSC for the transposed weight of a `Conv1D`.
    Optimisers go on training the weights, and keep their state at the positions that stay.

    A `torch.nn.Conv2d` with a 1 × 1 kernel is converted too, if at most 30% of its weights remain.

    A layer is left as it is if its weight is tied or computed, or if its class is a subclass. The
    logger `"sparsa"` then warns, as it does if no layer changes.
    """
    module("sparsify", "model", model)
    sparsity = None if sparsity is None else fraction("sparsify", "sparsity", sparsity)
    if filter is not None and not callable(filter):
        raise TypeError(f"sparsify: filter is a {type(filter).__name__}, but a function is needed")
    layout = reported_as("sparsify")(layout_name)(layout)
    referrers, weights, left = Referrers("sparsify", model), {}, []
    for name, layer in model.named_modules():
        if not (
            isinstance(layer, (torch.nn.Linear, SparseLinear))
            or _is_conv1d(layer)
            or is_pointwise(layer)
        ):
            continue
        if filter is not None and not filter(name, layer):
            continue
        if any(parameter.is_meta for parameter in layer.parameters()):
            raise ValueError(f"sparsify: {name!r} is on the meta device, so it has no weights")
        if (reason := _why_skipped(layer, referrers)) is not None:
            _LOG.info("sparsify: %r is left as it is: %s", name, reason)
            left.append(f"{name!r}: {reason}")
            continue
        make = reported_as(f"sparsify: layer {name!r}")(_sparse_weight)
        if (weight := make(layer, sparsity, layout, blocksize)) is not None:
            weights[layer] = weight
    referrers.require_unwrapped(map(_parameter, weights))
    if left or not weights:
        _warn(len(weights), left)
    # Nothing has changed so far, and nothing fails from here on.
    for layer, weight in weights.items():
        _install(layer, weight, referrers)
    referrers.update_encoders(model.modules())
    return model


def _warn(changed: int, left: list[str]) -> None:
    outcome = f"{changed} layers change" if changed else "the model is unchanged"
    reasons = f"{len(left)} are left as they are, such as {left[0]}" if left else ""
    _LOG.warning(
        "sparsify: %s; %s", outcome, reasons or "no chosen linear layer has weights to drop"
    )


def _install(layer: Any, weight: SparseTensor, referrers: Referrers) -> None:
    parameter = _parameter(layer)
    if type(layer) in _SPARSE:
        optimizer_groups = referrers.move(parameter, layer.weight._saved().detach(), weight)
        layer.weight._set_pattern(weight.pattern)
        layer.weight._note_states(optimizer_groups)
        return
    if _is_conv1d(layer):
        layer._transposed_kind = _kind(layer)
        layer.in_features, layer.out_features = weight.shape
        if not hasattr(layer, "bias"):
            layer.register_parameter("bias", None)
    kind = PointwiseConv2d if is_pointwise(layer) else SparseLinear
    if kind is PointwiseConv2d:
        layer.out_features, layer.in_features = weight.shape[:2]
    if parametrize.is_parametrized(layer):
        # Copies of a parametrised layer share its class, which `remove_parametrizations` would
        # change.
        del layer.parametrizations
    elif "weight_orig" in layer._parameters:
        prune.remove(layer, "weight")  # type: ignore[no-untyped-call]
    optimizer_groups = referrers.move(parameter, None, weight)
    layer.__class__ = kind
    layer._parameters.pop("weight", None)
    layer.weight = SparseWeight._holding(parameter, weight).train(layer.training)
    layer.weight._note_states(optimizer_groups)
    layer._was_dense = layer._is_in_place = True


def densify(model: _M) -> _M:
    """Turns a model's `SparseLinear` layers into dense ones, in place.

    Each becomes a `torch.nn.Linear`, or the `Conv1D` or `Conv2d` that it was. Optimisers go on
    training the weights.
    """
    layers: list[Any] = [
        m for m in module("densify", "model", model).modules() if type(m) in _SPARSE
    ]
    if any(is_sharded(layer.weight.values) for layer in layers):
        raise ValueError("densify: the weights are sharded; call it on a model that is not")
    referrers = Referrers("densify", model)
    referrers.require_unwrapped(map(_parameter, layers))
    weights: dict[SparseParameter, SparseTensor] = {
        m.weight: m.weight._saved().detach() for m in layers
    }
    dense = [tensor.to_dense().contiguous() for tensor in weights.values()]
    for (weight, tensor), matrix in zip(weights.items(), dense, strict=True):
        referrers.move(weight.values, tensor, matrix)
    for layer in layers:
        parameter, kind = layer.weight.values, layer._transposed_kind
        del layer.weight
        for name in ("_was_dense", "_is_in_place", "_transposed_kind"):
            vars(layer).pop(name, None)
        layer.__class__ = torch.nn.Conv2d if layer._KERNEL else kind or torch.nn.Linear
        # An optimiser's checkpoint identifies parameters by their order, so the weight comes first.
        others = dict(layer._parameters)
        layer._parameters.clear()
        layer._parameters.update(weight=parameter, **others)
    referrers.update_encoders(layers)
    return model
