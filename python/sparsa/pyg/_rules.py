"""For each PyTorch function that can be deferred, the expression of its result.

A rule takes the function's arguments, with expressions in place of deferred tensors. It returns an
expression, or a tensor if it has computed the result. It returns None for arguments that it does
not cover, invalid ones included, and PyTorch then runs the function on the operands' values.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .._tensor import edges
from ._calls import is_real, is_real_like
from ._expressions import (
    Activated,
    Batched,
    Expression,
    Gathered,
    Joined,
    Product,
    Projected,
    SparseGathered,
    SparseStored,
    Stored,
    Sum,
    added,
    are_like_gathers,
    edge_list,
)

Rule = Callable[..., Any]
RULES: dict[Any, Rule] = {}
VIEWS: set[Any] = set()
"""The functions whose result shares memory with their first argument."""
AUTOCAST: set[Any] = set()
"""The functions whose dtype autocast may change. Under it, their rules are not used."""

# Sums up to this width are computed at once. They are cheap, and differences of coordinates would
# lose precision if a linear map were applied to the nodes first.
_NARROW = 8


def _rule(*functions: Any, within: set[Any] | None = None) -> Callable[[Rule], Rule]:
    """Registers a rule, for the calls whose keywords and number of arguments it accepts."""

    def register(rule: Rule) -> Rule:
        parameters = inspect.signature(rule).parameters.values()
        names = {p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD}
        is_variadic = any(p.kind is p.VAR_POSITIONAL for p in parameters)
        most = math.inf if is_variadic else len(parameters)
        least = sum(p.default is p.empty and p.kind is not p.VAR_POSITIONAL for p in parameters)

        def checked(args: list[Any], kwargs: dict[str, Any]) -> Any:
            is_covered = least <= len(args) + len(kwargs) <= most and names.issuperset(kwargs)
            return rule(*args, **kwargs) if is_covered else None

        RULES.update(dict.fromkeys(functions, checked))
        if within is not None:
            within.update(functions)
        return rule

    return register


def _is_rows(x: Any) -> bool:
    return isinstance(x, Expression) and not isinstance(x, (Batched, SparseStored))


def _rows_like(x: Any, other: Expression) -> Expression | None:
    """`x` as an expression, if it has the same edges and number of dimensions as `other`."""
    if is_real(x):
        x = Stored(x)
    is_alike = _is_rows(x) and len(x.shape) == len(other.shape) and x.shape[0] == other.shape[0]
    return x if is_alike and x.device == other.device else None


def _is_constant(x: Any, other: Expression) -> bool:
    """Whether `x` is the same for all edges, and broadcasts to the shape and dtype of `other`."""
    if type(x) in (int, float):
        return math.isfinite(x)
    if not is_real_like(x, other):
        return False
    room = (1, *other.shape[1:])
    return x.ndim <= len(room) and _broadcasts(x.shape, room[len(room) - x.ndim :])


def _broadcasts(shape: Any, full: Any) -> bool:
    return all(n in (1, m) for n, m in zip(shape, full, strict=True))


def _feature_axis(x: Expression, dim: Any, extra: int = 0) -> int | None:
    count = len(x.shape) + extra
    return (dim % count or None) if type(dim) is int and -count <= dim < count else None


def _is_affine(x: Expression) -> bool:
    return x.known is None and x.is_affine


# Gathers


def gathered(table: Any, dim: Any, index: Tensor) -> Expression | None:
    """`table.index_select(dim, index)`."""
    if isinstance(table, SparseStored):
        return SparseGathered(table, index) if dim in (0, -2) else None
    if not is_real(table) or type(dim) is not int or not -table.ndim <= dim < table.ndim:
        return None
    if not table.numel() or table.device != index.device:
        return None
    if axis := dim % table.ndim:
        return Batched(Gathered(table.movedim(axis, 0), index, True), axis)
    return Gathered(table, index, True)


def _new(name: str) -> Rule:
    def rule(args: list[Any], kwargs: dict[str, Any]) -> Any:
        like = torch.empty(0, dtype=args[0].dtype, device=args[0].device)
        return getattr(like, name)(*args[1:], **kwargs)

    return rule


# These read only the dtype and the device.
RULES.update({getattr(Tensor, name): _new(name) for name in ("new_empty", "new_ones", "new_zeros")})
RULES[torch.is_floating_point] = lambda args, kwargs: True


# Views


def _reshaped(x: Expression, features: Any) -> Expression:
    return x.mapped(lambda rows: rows.reshape(rows.shape[0], *features), True)


@_rule(Tensor.view, Tensor.reshape, torch.reshape, within=VIEWS)
def _view(x: Any, /, *shape: Any) -> Any:
    if len(shape) == 1 and isinstance(shape[0], (tuple, list)):
        shape = tuple(shape[0])
    if not _is_rows(x) or not shape or any(type(n) is not int or n < -1 for n in shape):
        return None
    given = math.prod([n for n in shape if n != -1])
    if not given or shape.count(-1) > 1:
        return None
    rows, *features = (math.prod(x.shape) // given if n == -1 else n for n in shape)
    return _reshaped(x, features) if (rows, math.prod(features)) == (x.shape[0], x.width) else None


@_rule(Tensor.unsqueeze, torch.unsqueeze, within=VIEWS)
def _unsqueeze(x: Any, /, dim: Any) -> Any:
    axis = _feature_axis(x, dim, 1) if _is_rows(x) else None
    return axis and _reshaped(x, (*x.shape[1:axis], 1, *x.shape[axis:]))


@_rule(Tensor.squeeze, torch.squeeze, within=VIEWS)
def _squeeze(x: Any, /, dim: Any) -> Any:
    axis = _feature_axis(x, dim) if _is_rows(x) else None
    if axis is None or x.shape[axis] != 1:
        return None
    return _reshaped(x, (*x.shape[1:axis], *x.shape[axis + 1 :]))


@_rule(Tensor.__getitem__, within=VIEWS)
def _slice(x: Any, key: Any, /) -> Any:
    if not _is_rows(x) or type(key) is not tuple or len(key) < 2:
        return None
    if not all(k is None or k is ... or type(k) in (int, slice) for k in key):
        return None
    named = sum(k is not None and k is not ... for k in key)
    if key[0] != slice(None) and not (key[0] is ... and named < len(x.shape)):
        return None
    keeps_last = ... not in key and named < len(x.shape)
    if isinstance(x, Joined) and x.known is None and keeps_last:
        return Joined([part.mapped(lambda rows: rows[key], True) for part in x.parts])
    return x.mapped(lambda rows: rows[key], True) if _is_affine(x) else None


# Copies


@_rule(Tensor.repeat)
def _repeat(x: Any, /, *counts: Any) -> Any:
    if not _is_rows(x) or not _is_affine(x) or len(counts) != len(x.shape) or counts[0] != 1:
        return None
    return x.mapped(lambda rows: rows.repeat(counts))


@_rule(torch.stack)
def _stack(tensors: Any, /, dim: Any = 0) -> Any:
    x = tensors[0]
    axis = _feature_axis(x, dim, 1) if len(tensors) == 1 and _is_rows(x) else None
    if axis is None or not _is_affine(x):
        return None
    return x.mapped(lambda rows: rows.unsqueeze(axis), True)


@_rule(torch.cat, torch.concat, within=AUTOCAST)
def _cat(tensors: Any, /, dim: Any = 0) -> Any:
    first = next((x for x in tensors if _is_rows(x)), None)
    if first is None or _feature_axis(first, dim) != len(first.shape) - 1:
        return None
    parts: list[Expression] = []
    for tensor in tensors:
        part = _rows_like(tensor, first)
        if part is None or (part.shape[:-1], part.dtype) != (first.shape[:-1], first.dtype):
            return None
        parts += part.parts if isinstance(part, Joined) and part.known is None else [part]
    return Joined(parts)


# Arithmetic


def _settled(x: Expression) -> Expression | Tensor:
    return x.value() if isinstance(x, Sum) and x.width <= _NARROW else x


@_rule(Tensor.add, Tensor.__add__, Tensor.__radd__, torch.add)
def _add(a: Any, b: Any, /) -> Any:
    a, b = (a, b) if _is_rows(a) else (b, a)
    if not _is_rows(a):
        return None
    if _is_constant(b, a):
        if not _is_affine(a):
            return None
        is_tensor = isinstance(b, Tensor)
        return a.shifted(
            b.clone() if is_tensor else torch.full((), b, dtype=a.dtype, device=a.device)
        )
    other = _rows_like(b, a)
    if other is None or (other.shape, other.dtype) != (a.shape, a.dtype):
        return None
    return _settled(added(a, other)) if a.known is None or other.known is None else None


@_rule(Tensor.neg, Tensor.__neg__, torch.neg)
def _neg(x: Any, /) -> Any:
    return x.mapped(torch.neg) if _is_rows(x) and _is_affine(x) else None


@_rule(Tensor.sub, Tensor.__sub__, torch.sub)
def _sub(a: Any, b: Any, /) -> Any:
    if _is_rows(a) and _is_constant(b, a):
        return _add(a, -b)
    negated = _neg(b)
    return negated and _add(a, negated)


def _promoted(x: Expression, dtype: torch.dtype) -> Expression:
    if x.dtype == dtype:
        return x
    if isinstance(x, Gathered) and x.known is None:
        return Gathered(x.table.to(dtype), x.index, True)
    return Stored(x.value().to(dtype))


def _repeated(row: Tensor, like: Expression) -> Gathered:
    table = row.expand(1, *like.shape[1:]).contiguous()
    return Gathered(table, row.new_zeros(like.shape[0], dtype=torch.int32))


@_rule(Tensor.mul, Tensor.__mul__, Tensor.__rmul__, torch.mul)
def _mul(a: Any, b: Any, /) -> Any:
    a, b = (a, b) if isinstance(a, Expression) else (b, a)
    if isinstance(a, Batched) and is_real(b) and 0 < b.ndim <= len(a.shape):
        moved = b[(None,) * (len(a.shape) - b.ndim)].movedim(a.axis, 0)
        product = _mul(a.inner, moved)
        return Batched(product, a.axis) if isinstance(product, Expression) else None
    if not _is_rows(a):
        return None
    if _is_constant(b, a):
        if _is_affine(a) or not isinstance(b, Tensor):
            return a.mapped(lambda rows: rows * b) if a.known is None else None
        return Product(a, _repeated(b, a)) if b.numel() > 1 else None
    b = _rows_like(b, a)
    if b is None:
        return None
    if a.shape == b.shape and isinstance(b, Gathered) and not isinstance(a, Gathered):
        a, b = b, a
    factor, weight = (a, b) if _broadcasts(b.shape, a.shape) else (b, a)
    if not _broadcasts(weight.shape, factor.shape):
        return None
    dtype = torch.promote_types(a.dtype, b.dtype)
    factor, weight = _promoted(factor, dtype), _promoted(weight, dtype)
    if are_like_gathers(factor, weight):
        (index, table), (_, scale) = factor.lookup(), weight.lookup()
        return Gathered(table * scale, index)
    if isinstance(factor, Product) and factor.known is None:
        inner = factor.weight
        if _broadcasts(weight.shape, inner.shape) or _broadcasts(inner.shape, weight.shape):
            return Product(factor.factor, Stored(inner.value() * weight.value()))
    return Product(factor, weight)


@_rule(Tensor.div, Tensor.__truediv__, torch.div)
def _div(a: Any, b: Any, /) -> Any:
    if _is_rows(a) and _is_affine(a) and type(b) in (int, float) and b:
        return a.mapped(lambda rows: rows / b)
    return None


@_rule(Tensor.sum, torch.sum, within=AUTOCAST)
def _sum(x: Any, /, dim: Any, keepdim: Any = False) -> Any:
    axis = _feature_axis(x, dim) if _is_rows(x) and x.known is None else None
    if axis is None:
        return None
    if isinstance(x, Product) and axis == len(x.shape) - 1 and x.weight.shape == x.shape:
        sides = sorted([x.factor.lookup(), x.weight.lookup()], key=lambda s: s[0].storage_offset())
        (sources, left), (targets, right) = sides
        dots = edges.edge_dot(edge_list(sources, targets), left, right)
        return dots.unsqueeze(-1) if keepdim else dots
    return x.mapped(lambda rows: rows.sum(axis, keepdim=keepdim))


# Matrix products


def _multiplied(x: Expression, matrix: Tensor, bias: Tensor | None) -> Expression:
    """`x @ matrix + bias`. Whatever part of `x` is gathered is multiplied on the nodes."""
    if isinstance(x, Joined) and x.known is None and any(map(_is_affine, x.parts)):
        blocks = torch.split(matrix, [part.shape[-1] for part in x.parts])
        first = [*map(_is_affine, x.parts)].index(True)
        pairs = enumerate(zip(x.parts, blocks, strict=True))
        return added(*[_multiplied(*pair, bias if k == first else None) for k, pair in pairs])
    if _is_affine(x) and not _widens_projection(x, matrix):
        product = x.mapped(lambda rows: rows @ matrix)
    elif len(x.shape) == 2:
        return Projected(x, matrix, None if bias is None else bias[None])
    else:
        product = Stored(x.value() @ matrix)
    if bias is None:
        return product
    return product.shifted(bias) if _is_affine(product) else Stored(product.value() + bias)


def _widens_projection(x: Expression, matrix: Tensor) -> bool:
    """Whether one product with both matrices would cost more than the two."""
    middle, last = matrix.shape
    return isinstance(x, Projected) and len(x.table) * last > middle * (len(x.table) + last)


def _are_factors(x: Any, matrix: Any) -> bool:
    if not _is_rows(x) or not is_real_like(matrix, x):
        return False
    return bool(matrix.ndim == 2 and len(x.shape) >= 2 and matrix.numel())


@_rule(F.linear, within=AUTOCAST)
def linear(x: Any, /, weight: Any, bias: Any = None) -> Any:
    if not _are_factors(x, weight) or weight.shape[1] != x.shape[-1]:
        return None
    if bias is not None and not (is_real_like(bias, x) and bias.shape == weight.shape[:1]):
        return None
    return _settled(_multiplied(x, weight.t(), bias))


def _by_generated_matrices(x: Gathered, matrices: Projected) -> Expression | None:
    """`x @ matrices`, where a linear layer generates the matrix of each edge, as in `NNConv`."""
    table, inputs = matrices.table, matrices.inputs
    if len(x.table) * len(table) > x.shape[0] * x.shape[2]:
        return None
    if matrices.bias is not None:
        table, inputs = (
            torch.cat([table, matrices.bias]),
            Stored(F.pad(inputs.value(), (0, 1), value=1)),
        )
    products = x.own_table()[:, 0] @ table.transpose(0, 1).flatten(1)
    terms = Gathered(torch.unflatten(products, 1, (len(table), -1)), x.index)
    weighted = Product(terms, Stored(inputs.value()[:, :, None]))
    return weighted.mapped(lambda rows: rows.sum(1, keepdim=True))


@_rule(torch.bmm, Tensor.bmm, within=AUTOCAST)
def _bmm(x: Any, matrices: Any, /) -> Any:
    if not _is_rows(matrices) or matrices.known is not None or len(matrices.shape) != 3:
        return None
    x = _rows_like(x, matrices)
    if x is None or (x.shape[1:], x.dtype) != ((1, matrices.shape[1]), matrices.dtype):
        return None
    if isinstance(matrices, Gathered):
        rows = x.value().squeeze(1)
        return edges.gather_mm(rows, matrices.own_table(), matrices.index).unsqueeze(1)
    if isinstance(matrices, Projected) and isinstance(x, Gathered) and _is_affine(x):
        return _by_generated_matrices(x, matrices)
    return None


@_rule(torch.matmul, Tensor.matmul, Tensor.__matmul__, within=AUTOCAST)
def _matmul(x: Any, matrix: Any, /) -> Any:
    if _are_factors(x, matrix) and len(matrix) == x.shape[-1]:
        return _settled(_multiplied(x, matrix, None))
    return _bmm(x, matrix)


# Activations


def _activated(x: Any, function: Any, in_place: Any = None) -> Any:
    if not _is_rows(x) or x.known is not None:
        return None
    # These functions have finite derivatives, so nodes that no edge reads get no gradient.
    if isinstance(x, Gathered) and x.is_affine:
        return x.mapped(function)
    return Activated(x, function, in_place)


@_rule(torch.relu, Tensor.relu, F.relu)
def _relu(x: Any, /, inplace: bool = False) -> Any:
    return _activated(x, torch.relu, torch.relu_)


@_rule(F.leaky_relu)
def _leaky_relu(x: Any, /, negative_slope: float = 0.01, inplace: bool = False) -> Any:
    return _activated(
        x,
        lambda rows: F.leaky_relu(rows, negative_slope),
        (lambda rows: F.leaky_relu_(rows, negative_slope)) if negative_slope > 0 else None,
    )


@_rule(torch.sigmoid, Tensor.sigmoid)
def _sigmoid(x: Any, /) -> Any:
    return _activated(x, torch.sigmoid, torch.sigmoid_)


@_rule(torch.tanh, Tensor.tanh)
def _tanh(x: Any, /) -> Any:
    return _activated(x, torch.tanh, torch.tanh_)


@_rule(F.dropout, within=VIEWS)
def _dropout(x: Any, /, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    return x if _is_rows(x) and 0 <= p <= 1 and not (training and p) else None
