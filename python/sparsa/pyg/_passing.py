"""Chooses how one call of a layer's `propagate` or `edge_updater` runs."""

from __future__ import annotations

import logging
import math
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.parameter import UninitializedParameter
from torch_geometric import EdgeIndex

from .._backends.base import uncompiled
from .._backends.torch import private
from .._tensor.tensor import SparseTensor
from ._calls import has_hooks, is_edge_list, is_real, is_small
from ._deferred import Deferred, Scope, running
from ._expressions import SparseStored, checked_gather
from ._protocol import Round, round_of
from ._snapshot import Snapshot

_LOG = logging.getLogger("sparsa")

LAST_CALL: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
"""The layers whose last call was not fused because of its graph or its settings, and why."""
UNFUSED: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
"""The layers whose messages have failed with deferred tensors, and why."""
_NEVER_DEFERRED: weakref.WeakSet[Any] = weakref.WeakSet()
_WIDEST_ROWS: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
NOT_FUSED = "accelerated, but not fused"


def operands_of(named: dict[str, Any]) -> list[Any]:
    return [x for y in named.values() for x in (y if type(y) in (tuple, list) else (y,))]


def _as_tensors(x: Any, scope: Scope | None) -> Any:
    """An argument with each sparse tensor deferred, or else made dense."""
    if type(x) in (tuple, list):
        return type(x)(_as_tensors(item, scope) for item in x)
    if not isinstance(x, SparseTensor):
        return x
    if scope is not None and scope.fuses and x.ndim == 2 and x.is_floating_point():
        return scope.deferred(SparseStored(x))
    return x.to_dense()


def _widest_row(layer: Any) -> int:
    """The most numbers that a parameter can give for an edge: as a linear map, or as one matrix."""
    width = _WIDEST_ROWS.get(layer)
    if width is None:
        shapes = [p.shape for p in layer.parameters() if is_real(p) and p.ndim > 1]
        widths = [shape[0] if len(shape) == 2 else math.prod(shape[1:]) for shape in shapes]
        width = _WIDEST_ROWS[layer] = max(widths, default=0)
    return width


def _is_worth_deferring(layer: Any, count: int, operands: list[Any]) -> bool:
    """Whether an operand would be large if it had `count` rows, or a parameter's result would."""
    for x in operands:
        if is_real(x) and x.ndim:
            rows = x.shape[layer.node_dim if -x.ndim <= layer.node_dim < x.ndim else 0]
            if not is_small(count * x.numel() // max(rows, 1), x.dtype, defers=True):
                return True
    # The parameter may be applied only to the nodes, so this takes the higher limit.
    elements = count * _widest_row(layer)
    return elements > 0 and not is_small(elements, torch.float32)


def _unserved_graph(layer: Any, name: str, edge_index: Any) -> str | None:
    if not is_edge_list(edge_index):
        return "not a list of edges"
    is_sorted = type(edge_index) is EdgeIndex and edge_index.is_sorted_by_col
    if is_sorted and name == "propagate" and getattr(layer, "SUPPORTS_FUSED_EDGE_INDEX", False):
        return "a sorted `EdgeIndex`" if layer.fuse and not layer.explain else None
    return None


@uncompiled
def pass_messages(
    layer: Any, name: str, method: Callable[..., Any], edge_index: Any, args: Any, kwargs: Any
) -> Any:
    """The result of PyG's `method`, which is `propagate` or `edge_updater` as `name` says."""
    if graph := _unserved_graph(layer, name, edge_index):
        _LOG.debug("a call of %s is left to PyG: its graph is %s", type(layer).__name__, graph)
        LAST_CALL[layer] = f"its last graph was {graph}, so PyG's own code ran"
        return method(layer, edge_index, *args, **kwargs)
    if layer in LAST_CALL:
        del LAST_CALL[layer]

    is_hidden = running.scope or private.is_intercepted() or private.is_wrapped(edge_index)
    direct: Round | None = None if is_hidden or args else round_of(layer, name, edge_index, kwargs)
    if direct is not None and (result := direct.weighted()) is not None:
        return result
    count, operands = edge_index.shape[1], operands_of(kwargs)
    has_sparse = SparseTensor in map(type, operands)

    def call(scope: Scope | None) -> Any:
        if direct is not None and not has_sparse:
            if scope is None:
                return direct.run(direct.arguments(checked_gather))
            return scope.run(direct.run, lambda: direct.arguments(scope.gather))

        def given() -> Any:
            return (
                {key: _as_tensors(x, scope) for key, x in kwargs.items()} if has_sparse else kwargs
            )

        def run(named: Any) -> Any:
            return method(layer, edge_index, *args, **named)

        return run(given()) if scope is None else scope.run(run, given)

    if is_hidden:
        # Inside another layer's message, that layer's scope serves this one too.
        if running.scope is None:
            LAST_CALL[layer] = (
                "its last call was traced or mapped over edges, so PyG's own code ran"
            )
        return call(None)
    if not (has_sparse or _is_worth_deferring(layer, count, operands)):
        LAST_CALL[layer] = f"{NOT_FUSED}: its last graph was too small for that to save time"
        return call(None)
    if private.make_wrapper_tensor is None or private.in_transform():
        LAST_CALL[layer] = f"{NOT_FUSED}: PyTorch could not defer tensors in its last call"
        return call(Scope(edge_index, fuses=False))
    if (direct is None and has_hooks(layer)) or layer in _NEVER_DEFERRED:
        return call(Scope(edge_index, fuses=False))
    return _fused_if_possible(layer, call, edge_index, operands)


def _fused_if_possible(
    layer: Any, call: Callable[[Scope], Any], edge_index: Any, operands: Any
) -> Any:
    """Runs `call` with deferred tensors, and again without them if that could be wrong."""
    snapshot = Snapshot(layer, edge_index.device)
    if UninitializedParameter in map(type, snapshot.values):
        # The initialisation of a lazy module cannot be undone.
        LAST_CALL[layer] = f"{NOT_FUSED}: its last call had lazy parameters"
        return call(Scope(edge_index, fuses=False))
    scope = Scope(edge_index, fuses=True, snapshot=snapshot)
    try:
        result = call(scope)
        if scope.living() and Deferred in map(type, operands_of(vars(layer))):
            scope.failure = "the layer keeps it"
    except (RuntimeError, TypeError) as error:
        # Native code refuses a deferred tensor with any message. A true error will recur.
        if scope.has_written(operands):
            raise
        scope.failure = scope.failure or f"that raised {error!r}"
    if scope.failure is None:
        return result
    if scope.has_written(operands):
        scope.give_up(scope.failure)
    snapshot.restore()
    result = call(Scope(edge_index, fuses=False))
    # A checkpoint needs its recomputation to save what this call has, in both runs.
    if not private.has_saved_tensor_hooks():
        _NEVER_DEFERRED.add(layer)
    UNFUSED[layer] = f"a tensor of its messages was deferred, but {scope.failure}"
    _LOG.info("%s is not fused: %s", type(layer).__name__, UNFUSED[layer])
    return result
