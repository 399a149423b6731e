"""Replacements for public functions of PyG. Each leaves unusual arguments to PyG's own."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn, utils
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from .._backends.torch import private
from .._tensor import edges
from ._calls import is_edge_list, is_index, is_real, is_small
from ._deferred import Deferred, plain_index, running
from ._expressions import LINEAR_REDUCTIONS, Batched
from ._memo import remembered
from ._rebinding import REPLACEMENTS, rebound

_REDUCTIONS = {"add": "sum", "amax": "max", "amin": "min"}
_REDUCTIONS |= {name: name for name in ("sum", "mean", "max", "min")}


def _outside_scope(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Calls a function that handles deferred tensors itself, and so must not make new ones."""
    if running.scope is None:
        return function(*args, **kwargs)
    with private.without_overrides():
        return function(*args, **kwargs)


def _replaces(original: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Registers a function that returns the result of `original`, or None to leave it to that.

    It replaces nothing if the two have other parameters or defaults.
    """

    def parameters(function: Any) -> list[tuple[str, Any]]:
        return [(p.name, p.default) for p in inspect.signature(function).parameters.values()]

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def replacement(*args: Any, **kwargs: Any) -> Any:
            result = _outside_scope(function, *args, **kwargs)
            return original(*args, **kwargs) if result is None else result

        if parameters(function) == parameters(original):
            REPLACEMENTS[id(original)] = replacement
        return function

    return register


def _value(x: Any) -> Any:
    if type(x) is not Deferred:
        return x
    x.scope.check_use(None)
    return x.value()


def _axis(src: Any, index: Any, dim: Any) -> int | None:
    """`dim` as an axis, if these are real numbers with one index for each position along it."""
    is_covered = (type(src) is Deferred or is_real(src)) and is_index(index) and type(dim) is int
    if not is_covered or not -src.ndim <= dim < src.ndim or private.is_wrapped(index):
        return None
    is_alike = src.shape[dim] == index.shape[0] and src.device == index.device
    return dim % src.ndim if is_alike else None


def _size(index: Tensor, size: Any) -> int:
    if size is not None:
        return int(size)
    return int(index.max()) + 1 if index.numel() else 0


@_replaces(utils.scatter)
def scatter(src: Any, index: Any, dim: Any = 0, dim_size: Any = None, reduce: Any = "sum") -> Any:
    index, reduce = plain_index(index), _REDUCTIONS.get(reduce)
    is_linear = reduce in LINEAR_REDUCTIONS
    if is_linear and type(src) is Tensor and is_small(src.numel(), src.dtype):
        return None
    if reduce is None or (axis := _axis(src, index, dim)) is None:
        return None
    size = _size(index, dim_size)
    if type(src) is Deferred:
        src.scope.check_use(None)
        expression = src.current()
        if not isinstance(expression, Batched):
            if axis == 0:
                return expression.reduced(index, size, reduce)
        elif axis == expression.axis and expression.known is None:
            return expression.inner.reduced(index, size, reduce).movedim(0, axis).contiguous()
        src = src.value()
    return edges.scatter(src, index, axis, size, reduce)


def reduced(messages: Any, index: Tensor, dim: int, size: int, reduce: str) -> Any:
    """The result of a basic aggregation, or None if PyG's module must compute it or raise."""
    if (
        reduce in LINEAR_REDUCTIONS
        and is_real(messages)
        and is_small(messages.numel(), messages.dtype)
    ):
        try:
            return utils.scatter(messages, index, dim, size, reduce)
        except (ValueError, RuntimeError):
            return None
    return _outside_scope(scatter, messages, index, dim, size, reduce)


@_replaces(utils.softmax)
def softmax(
    src: Any, index: Any = None, ptr: Any = None, num_nodes: Any = None, dim: Any = 0
) -> Any:
    index = plain_index(index)
    axis = _axis(src, index, dim)
    # With `ptr`, PyG ignores `index`. Only in message passing do the two surely agree.
    if axis is None or (ptr is not None and running.scope is None):
        return None
    return edges.scatter_softmax(_value(src), index, axis, _size(index, num_nodes))


def _remembering(original: Any) -> None:
    """Replaces a pure function of `edge_index` and other arguments by one that caches."""

    def call(edge_index: Any, names: tuple[str, ...], *others: Any) -> Any:
        count = len(others) - len(names)
        return original(
            edge_index, *others[:count], **dict(zip(names, others[count:], strict=True))
        )

    def is_constant(x: Any) -> bool:
        if isinstance(x, Tensor):
            return is_real(x) and x.is_cpu and not private.has_derivative(x)
        return x is None or isinstance(x, (int, float, str, torch.dtype))

    @functools.wraps(original)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        edge_index, others = args[0] if args else None, [*args[1:], *kwargs.values()]
        # On a device, to compare the arguments the host would have to wait.
        is_covered = type(edge_index) is Tensor and is_edge_list(edge_index) and edge_index.is_cpu
        if not is_covered or private.in_transform() or not all(map(is_constant, others)):
            return original(*args, **kwargs)
        return remembered(call, (edge_index, tuple(kwargs), *others))

    REPLACEMENTS[id(original)] = replacement


for _function in (gcn_norm, utils.get_laplacian, utils.remove_self_loops, utils.add_self_loops):
    _remembering(_function)

for _function in (nn.global_add_pool, nn.global_mean_pool, nn.global_max_pool):
    REPLACEMENTS[id(_function)] = rebound(_function) or _function
