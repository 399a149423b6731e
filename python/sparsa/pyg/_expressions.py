"""Tensors with a row for each edge, described and not yet computed.

An expression can compute its value. It can also be reduced by target, and most kinds do that with
one fused operation, without the value. Nothing here knows PyG.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._errors import OutOfRangeError
from .._tensor import edges
from ._calls import is_small
from ._memo import assembled

FeatureMap = Callable[[Tensor], Tensor]
"""A linear function that treats each row alike, and takes any number of rows."""

LINEAR_REDUCTIONS = ("sum", "mean")


def checked_gather(table: Tensor, dim: int, index: Tensor) -> Tensor:
    """`table.index_select(dim, index)`, with an error that names an index out of range."""
    try:
        return table.index_select(dim, index)
    except (IndexError, RuntimeError) as error:
        wrong = index[(index < 0) | (index >= table.shape[dim])]
        if not len(wrong):
            raise
        message = f"edge_index holds {int(wrong[0])}, but there are {table.shape[dim]} nodes"
        raise OutOfRangeError(message) from error


def _gather(table: Tensor, index: Tensor) -> Tensor:
    if is_small(len(index) * math.prod(table.shape[1:]), table.dtype):
        return checked_gather(table, 0, index)
    gathered: Tensor = edges.gather(table, index)
    return gathered


def _is_finite(x: Tensor) -> bool:
    return math.isfinite(x.detach().sum(dtype=torch.promote_types(x.dtype, torch.float32)))


def _without_unread(table: Tensor, index: Tensor) -> Tensor:
    """A copy of the table, with zeros in the rows that are not in `index`."""
    is_read = table.new_zeros(len(table), *[1] * (table.ndim - 1), dtype=torch.bool)
    return table.where(is_read.index_fill_(0, index.long(), True), 0)


class Expression:
    """A tensor whose first dimension is the edges."""

    known: Tensor | None = None
    """The value, once it has been computed."""
    is_affine = False
    """Whether `mapped` and `shifted` change a small table, and so cost nothing for each edge."""

    def __init__(self, shape: Sequence[int], like: Any, *operands: Any) -> None:
        self.shape, self.dtype, self.device = tuple(shape), like.dtype, like.device
        self._operands = operands

    @property
    def width(self) -> int:
        return math.prod(self.shape[1:])

    def value(self) -> Tensor:
        if self.known is None:
            self.known = self._computed()
        return self.known

    def reads(self) -> list[Tensor]:
        """The tensors on which the value and the reductions still depend."""
        if self.known is not None:
            return [self.known]
        parts = [x.reads() if isinstance(x, Expression) else [x] for x in self._operands]
        return [tensor for part in parts for tensor in part if tensor is not None]

    def lookup(self) -> tuple[Tensor, Tensor]:
        """An index and a table whose rows at that index are the value, for a fused operation."""
        return torch.arange(self.shape[0], device=self.device), self.value()

    def mapped(self, function: FeatureMap, only_moves: bool = False) -> Expression:
        """`function` of this. With `only_moves`, it rearranges the features and computes none."""
        if self.known is not None:
            return Stored(function(self.known))
        return self._mapped(function, only_moves)

    def shifted(self, constant: Tensor) -> Expression:
        """This plus a row, if it is affine."""
        raise NotImplementedError

    def activated(self, function: FeatureMap, in_place: FeatureMap | None) -> Tensor:
        """The value of an elementwise function of this. `in_place` is its form that overwrites."""
        return function(self.value())

    def reduced(self, index: Tensor, size: int, reduce: str, is_rectified: bool = False) -> Any:
        """The reduction of the rows, or of their ReLU, to `size` targets."""
        fused = None if self.known is not None else self._fused(index, size, reduce, is_rectified)
        if fused is not None:
            return fused
        value = self.activated(torch.relu, torch.relu_) if is_rectified else self.value()
        return edges.scatter(value, index, 0, size, reduce)

    def _computed(self) -> Tensor:
        raise NotImplementedError

    def _mapped(self, function: FeatureMap, only_moves: bool) -> Expression:
        return Mapped(self, function, only_moves)

    def _fused(self, index: Tensor, size: int, reduce: str, is_rectified: bool) -> Any:
        return None


def edge_list(sources: Tensor, targets: Tensor) -> Tensor:
    """Both indices as one tensor, which is a view if they are the rows of one."""
    gap = targets.storage_offset() - sources.storage_offset()
    is_alike = sources.dtype == targets.dtype and sources.stride() == targets.stride()
    if gap > 0 and is_alike and sources.untyped_storage() is targets.untyped_storage():
        return sources.as_strided((2, sources.shape[0]), (gap, sources.stride(0)))
    return torch.stack([sources, targets])


def _propagated(
    source: Expression,
    attribute: Tensor | None,
    combine: str,
    index: Tensor,
    size: int,
    reduce: str,
    is_rectified: bool,
) -> Tensor:
    is_saved = is_rectified or reduce not in LINEAR_REDUCTIONS
    is_saved = is_saved or (attribute is not None and attribute.requires_grad)
    is_plain_gather = isinstance(source, Gathered) and source.known is None and not is_saved
    rows, table = (source.index, source.table) if is_plain_gather else source.lookup()  # type: ignore[attr-defined]
    reduced: Tensor = edges.propagate(
        edge_list(rows, index),
        table,
        attribute,
        combine=combine,
        activation="relu" if is_rectified else None,
        reduce=reduce,
        dim_size=size,
    )
    return reduced


class Stored(Expression):
    """An ordinary tensor."""

    def __init__(self, value: Tensor) -> None:
        super().__init__(value.shape, value)
        self.known = value


class Gathered(Expression):
    """`table[index]`."""

    _is_copied = False

    def __init__(self, table: Tensor, index: Tensor, is_borrowed: bool = False) -> None:
        """A borrowed table is the caller's, who may write to it before the backward pass."""
        super().__init__((index.shape[0], *table.shape[1:]), table, table, index)
        self.table, self.index, self._is_borrowed = table, index, is_borrowed

    @functools.cached_property
    def is_affine(self) -> bool:  # type: ignore[override]
        # A function of the table also reads nodes without edges, whose NaN would reach gradients.
        if self.table.shape[0] > self.shape[0]:
            return False
        if self._is_borrowed and not self.table.is_cpu:
            # To look for a NaN, the host would have to wait for the device.
            self.table, self._is_borrowed = _without_unread(self.table, self.index), False
        return not self._is_borrowed or _is_finite(self.table)

    def own_table(self) -> Tensor:
        """The table, for an operation that saves it. The gather itself would not have."""
        if self._is_borrowed and not self._is_copied and torch.is_grad_enabled():
            self.table, self._is_copied = self.table.clone(), True
        return self.table

    def has_index_of(self, other: Gathered) -> bool:
        is_alike = self.table.shape[0] == other.table.shape[0]
        return is_alike and (self.index is other.index or self.index.is_set_to(other.index))

    def lookup(self) -> tuple[Tensor, Tensor]:
        return (self.index, self.own_table()) if self.known is None else super().lookup()

    def shifted(self, constant: Tensor) -> Expression:
        return Gathered(self.table + constant, self.index)

    def _computed(self) -> Tensor:
        return _gather(self.table, self.index)

    def _mapped(self, function: FeatureMap, only_moves: bool) -> Expression:
        if only_moves:
            return Gathered(function(self.table), self.index, self._is_borrowed)
        if self.is_affine:
            return Gathered(function(self.own_table()), self.index)
        return Stored(function(self.value()))

    def _fused(self, index: Tensor, size: int, reduce: str, is_rectified: bool) -> Any:
        return _propagated(self, None, "mul", index, size, reduce, is_rectified)


class Projected(Expression):
    """`inputs @ table + bias`, for `(edges, k)`, `(k, *features)` and `(1, *features)`."""

    is_affine = True

    def __init__(self, inputs: Expression, table: Tensor, bias: Tensor | None) -> None:
        super().__init__((inputs.shape[0], *table.shape[1:]), table, inputs, table, bias)
        self.inputs, self.table, self.bias = inputs, table, bias

    def shifted(self, constant: Tensor) -> Expression:
        bias = constant if self.bias is None else self.bias + constant
        return Projected(self.inputs, self.table, bias.expand(1, *self.shape[1:]))

    def _applied(self, inputs: Tensor, bias: Tensor | None) -> Tensor:
        matrix = _flat(self.table)
        flat = inputs @ matrix if bias is None else torch.addmm(_flat(bias), inputs, matrix)
        return _unflattened(flat, self.shape)

    def _computed(self) -> Tensor:
        return self._applied(self.inputs.value(), self.bias)

    def _mapped(self, function: FeatureMap, only_moves: bool) -> Expression:
        bias = None if self.bias is None else function(self.bias)
        return Projected(self.inputs, function(self.table), bias)

    def _fused(self, index: Tensor, size: int, reduce: str, is_rectified: bool) -> Any:
        if is_rectified or reduce not in LINEAR_REDUCTIONS or size >= self.shape[0]:
            return None
        bias = self.bias
        if bias is not None:
            # A 16-bit float could not count the edges exactly.
            counts = edges.scatter(index.new_ones(len(index), 1).float(), index, 0, size, reduce)
            bias = counts.to(self.dtype) * _flat(bias)
        return self._applied(self.inputs.reduced(index, size, reduce), bias)


def _flat(x: Tensor) -> Tensor:
    return x if x.ndim == 2 else x.reshape(x.shape[0], math.prod(x.shape[1:]))


def _unflattened(flat: Tensor, shape: Sequence[int]) -> Tensor:
    return flat if len(shape) == 2 else flat.view(flat.shape[0], *shape[1:])


def _summed(index: Tensor, table: Tensor, other: Any, activation: str | None = None) -> Tensor:
    """`table[index]` plus a gather. The sources come first, as they lie in `edge_index`."""
    sides = [(index, table), (other.index, other.table)]
    (sources, x), (targets, y) = sorted(sides, key=lambda side: side[0].storage_offset())
    total: Tensor = edges.edge_sum(edge_list(sources, targets), x, y, activation=activation)
    return total


class Sum(Expression):
    """The sum of two or more expressions of one shape. Make it with `added`."""

    def __init__(self, terms: list[Expression]) -> None:
        super().__init__(terms[0].shape, terms[0], *terms)
        self.terms = terms

    @functools.cached_property
    def is_affine(self) -> bool:  # type: ignore[override]
        return all(term.is_affine for term in self.terms)

    def shifted(self, constant: Tensor) -> Expression:
        pending = [k for k, term in enumerate(self.terms) if term.known is None]
        if not pending:
            return Stored(self.value() + constant)
        terms = list(self.terms)
        terms[pending[0]] = terms[pending[0]].shifted(constant)
        return Sum(terms)

    def activated(self, function: FeatureMap, in_place: FeatureMap | None) -> Tensor:
        if self.known is not None or in_place is None:
            return function(self.value())
        gathers, others = self._gathers_and_others()
        if function is torch.relu and len(gathers) == 2 and not others:
            return _summed(gathers[0].index, gathers[0].table, gathers[1], "relu")
        return _unflattened(in_place(self._flat_sum()), self.shape)

    def _gathers_and_others(self) -> tuple[list[Gathered], list[Expression]]:
        gathers = [x for x in self.terms if isinstance(x, Gathered) and x.known is None]
        return gathers, [x for x in self.terms if x not in gathers]

    def _flat_sum(self) -> Tensor:
        """The value as a new matrix. All terms go into that one, since new memory is slow."""
        gathers, others = self._gathers_and_others()
        if not gathers:
            return functools.reduce(torch.add, [_flat(term.value()) for term in others])
        products = [x for x in others if isinstance(x, Projected) and x.known is None]
        index, table = gathers[0].index, gathers[0].table
        table = _flat(sum([x.bias for x in products if x.bias is not None], table))
        total: Tensor
        if len(gathers) > 1:
            total = _summed(index, table, gathers[1].mapped(_flat, True))
        else:
            total = _gather(table, index)
        for term in [*gathers[2:], *others]:
            if isinstance(term, Projected) and term in products:
                total.addmm_(term.inputs.value(), _flat(term.table))
            else:
                total.add_(_flat(term.value()))
        return total

    def _computed(self) -> Tensor:
        return _unflattened(self._flat_sum(), self.shape)

    def _mapped(self, function: FeatureMap, only_moves: bool) -> Expression:
        if not (self.is_affine or only_moves):
            return Mapped(self, function, only_moves)
        return Sum([term.mapped(function, only_moves) for term in self.terms])

    def _fused(self, index: Tensor, size: int, reduce: str, is_rectified: bool) -> Any:
        gathers, others = self._gathers_and_others()
        if len(gathers) != 1:
            return None
        attribute = (others[0] if len(others) == 1 else Sum(others)).value()
        return _propagated(gathers[0], attribute, "add", index, size, reduce, is_rectified)


def added(*parts: Expression) -> Expression:
    """The sum of expressions of one shape, in which gathers at the same index are one."""
    terms: list[Expression] = []
    for part in parts:
        for term in part.terms if isinstance(part, Sum) and part.known is None else [part]:
            for k, other in enumerate(terms):
                if are_like_gathers(term, other):
                    terms[k] = Gathered(other.table + term.table, other.index)  # type: ignore[attr-defined]
                    break
            else:
                terms.append(term)
    return terms[0] if len(terms) == 1 else Sum(terms)


def are_like_gathers(a: Expression, b: Expression) -> bool:
    """Whether both are gathers at one index, so that they can be combined on the nodes."""
    return (
        isinstance(a, Gathered)
        and isinstance(b, Gathered)
        and a.known is None
        and b.known is None
        and a.has_index_of(b)
        and a.is_affine
        and b.is_affine
    )


class Joined(Expression):
    """Expressions that are concatenated along their last dimension."""

    def __init__(self, parts: list[Expression]) -> None:
        width = sum(part.shape[-1] for part in parts)
        super().__init__((*parts[0].shape[:-1], width), parts[0], *parts)
        self.parts = parts

    def _computed(self) -> Tensor:
        return torch.cat([part.value() for part in self.parts], -1)


class Activated(Expression):
    """An elementwise function of an expression."""

    def __init__(
        self, inner: Expression, function: FeatureMap, in_place: FeatureMap | None
    ) -> None:
        super().__init__(inner.shape, inner, inner)
        self._inner, self._function, self._in_place = inner, function, in_place

    def _computed(self) -> Tensor:
        return self._inner.activated(self._function, self._in_place)

    def _fused(self, index: Tensor, size: int, reduce: str, is_rectified: bool) -> Any:
        is_relu = self._function is torch.relu
        return self._inner.reduced(index, size, reduce, True) if is_relu else None


class Product(Expression):
    """`factor * weight`. The factor has the product's shape, and the weight broadcasts to it."""

    def __init__(self, factor: Expression, weight: Expression) -> None:
        super().__init__(factor.shape, factor, factor, weight)
        self.factor, self.weight = factor, weight

    def _computed(self) -> Tensor:
        return self.factor.value() * self.weight.value()

    def _fused(self, index: Tensor, size: int, reduce: str, is_rectified: bool) -> Any:
        shape = self.weight.shape
        while len(shape) > 1 and shape[-1] == 1:
            shape = shape[:-1]
        if shape != self.shape[: len(shape)]:
            return None
        weight = self.weight.value()
        weight = weight if weight.ndim == len(shape) else weight.reshape(shape)
        is_matrix = weight.ndim == 1 and not is_rectified and reduce in LINEAR_REDUCTIONS
        if is_matrix and isinstance(self.factor, SparseGathered) and self.factor.known is None:
            return self.factor.product(index, size, reduce, weight)
        return _propagated(self.factor, weight, "mul", index, size, reduce, is_rectified)


class Mapped(Expression):
    """A linear function of each row. It follows the reduction where the two commute."""

    def __init__(self, inner: Expression, function: FeatureMap, only_moves: bool) -> None:
        empty = function(torch.empty(0, *inner.shape[1:], dtype=inner.dtype, device=inner.device))
        super().__init__((inner.shape[0], *empty.shape[1:]), inner, inner)
        self._inner, self._function, self._only_moves = inner, function, only_moves

    def _computed(self) -> Tensor:
        return self._function(self._inner.value())

    def _fused(self, index: Tensor, size: int, reduce: str, is_rectified: bool) -> Any:
        if self._only_moves or (reduce in LINEAR_REDUCTIONS and not is_rectified):
            return self._function(self._inner.reduced(index, size, reduce, is_rectified))
        return None


class Batched(Expression):
    """An expression with its edges moved to the dimension `axis`, behind those of a batch.

    It alone does not start with the edges, so it is no operand of the other kinds.
    """

    def __init__(self, inner: Expression, axis: int) -> None:
        rows, *others = inner.shape
        super().__init__((*others[:axis], rows, *others[axis:]), inner, inner)
        self.inner, self.axis = inner, axis

    def _computed(self) -> Tensor:
        return self.inner.value().movedim(0, self.axis).contiguous()


class SparseStored(Expression):
    """A sparse matrix of node features."""

    def __init__(self, matrix: Any) -> None:
        super().__init__(matrix.shape, matrix.values(), matrix.values())
        self.matrix = matrix

    def _computed(self) -> Tensor:
        dense: Tensor = self.matrix.to_dense()
        return dense


class SparseGathered(Expression):
    """Rows of a sparse matrix. Their sums and means are sparse too."""

    def __init__(self, table: SparseStored, index: Tensor) -> None:
        super().__init__((index.shape[0], table.shape[1]), table, table, index)
        self._table, self._index = table, index

    def product(self, index: Tensor, size: int, reduce: str, weight: Tensor | None) -> Any:
        assembly = assembled(index, self._index, (size, self._table.shape[0]))
        # A 16-bit float could not count the edges exactly.
        wide = torch.promote_types(self.dtype, torch.float32)
        ones = torch.ones(self.shape[0], dtype=wide, device=self.device)
        matrix = assembly(ones if weight is None else weight.to(wide))
        if reduce == "mean":
            matrix = matrix / assembly(ones).sum(1, keepdim=True)
        return (matrix @ self._table.matrix).to(self.dtype)

    def _computed(self) -> Tensor:
        return _gather(self._table.value(), self._index)

    def _fused(self, index: Tensor, size: int, reduce: str, is_rectified: bool) -> Any:
        if is_rectified or reduce not in LINEAR_REDUCTIONS:
            # A maximum or minimum ranges over the neighbours' zeros too.
            dense = Gathered(self._table.value(), self._index)
            return dense.reduced(index, size, reduce, is_rectified)
        return self.product(index, size, reduce, None)
