"""Recognises a `message` that only weights its source's features, and runs it as one kernel.

This needs no deferred tensors, so it is the fast path, and `torch.compile` can follow it.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from types import CodeType, FunctionType
from typing import Any, TypeAlias

from torch import Tensor, fx

from .._tensor import edges
from ._calls import saveable

Weighting: TypeAlias = tuple[str | None, tuple[tuple[str, tuple[int, ...]], ...]]
"""The parameter that holds the weights, if any, and the calls of methods that reshape them."""

_VIEWS = {"view", "reshape", "unsqueeze"}


def may_only_weight(message: FunctionType) -> bool:
    """Whether `message` has no inner function, and names no global or attribute but for views."""
    code = message.__code__
    has_inner = any(isinstance(constant, CodeType) for constant in code.co_consts)
    return not (message.__closure__ or has_inner) and _VIEWS.issuperset(code.co_names)


def weighting_of(
    message: FunctionType, source: str, others: Sequence[str], absent: Sequence[str]
) -> Weighting | None:
    """How `message` weights its parameter `source`, when the parameters `absent` are None.

    It must pass `may_only_weight`, and is traced only if it has at most one other argument, which
    must be a tensor. So only that tensor's presence decides what it does.
    """
    if len(others) > len(absent) + 1:
        return None
    graph = fx.Graph()
    given = {name: fx.Proxy(graph.placeholder(name)) for name in ["self", source, *others]}
    try:
        result = message(given.pop("self"), **{**given, **dict.fromkeys(absent)}).node
    except Exception:
        return None
    steps = [node for node in graph.nodes if node.op != "placeholder"]
    if result is given[source].node:
        return None if steps else (None, ())
    factors = [x for x in result.args if x is not given[source].node]
    if result.target is not operator.mul or len(factors) != 1:
        return None
    weight = factors[0]
    views: list[tuple[str, Any]] = []
    while isinstance(weight, fx.Node) and weight.op == "call_method" and not weight.kwargs:
        name, (weight, *sizes) = str(weight.target), weight.args
        if any(type(size) is not int for size in sizes):
            return None
        views.append((name, tuple(sizes)))
    is_parameter = any(weight is given[name].node for name in others)
    return (
        (str(weight.target), tuple(views[::-1]))
        if is_parameter and len(steps) == len(views) + 1
        else None
    )


def weighted(
    edge_index: Tensor, x: Tensor, how: Weighting, given: dict[str, Any], reduce: str, size: int
) -> Tensor | None:
    """The reduction of the weighted sources, or None if the weights do not suit the kernel."""
    (name, views), weight = how, None
    if name is not None:
        weight = given[name]
        if weight.dtype != x.dtype or weight.device != x.device:
            return None
        for method, sizes in views:
            weight = getattr(weight, method)(*sizes)
        if not fits(weight.shape, (edge_index.shape[1], *x.shape[1:])):
            return None
    if reduce in ("max", "min") or (weight is not None and weight.requires_grad):
        x = saveable(x)
    reduced: Tensor = edges.propagate(edge_index, x, weight, reduce=reduce, dim_size=size)
    return reduced


def fits(weight: Sequence[int], messages: Sequence[int]) -> bool:
    """Whether the shape `weight` starts as that of the messages does, and goes on with ones."""
    count = len(weight)
    while count > 1 and weight[count - 1] == 1:
        count -= 1
    return len(weight) == len(messages) and tuple(weight[:count]) == tuple(messages[:count])
