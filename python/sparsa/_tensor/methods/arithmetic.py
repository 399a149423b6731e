"""Arithmetic and the matrix product."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from ..._arguments.arrays import unified, widens
from ..._arguments.checks import is_scalar, python_number
from ..._backends.base import COMPLEX, Array, is_compiling
from ..._backends.select import BY_TYPE, backend_of
from ..._errors import not_sparse, reported_as
from ..base import T, TensorBase, array_of
from ..masks import without_repeats
from ..sparse_grad import product
from .comparisons import check_dtypes, pairwise, second_operand
from .pointwise import apply_function, apply_named
from .writes import write


def scaled(kind: type[TensorBase], operation: str, first: Any, operand: Any, alpha: Any) -> Any:
    """`alpha * operand` in the dtype of its sum with `first`. It is free if `alpha` is 1."""
    if not is_scalar(alpha):
        raise TypeError(
            f"{operation}: alpha is a {type(alpha).__name__}, but a number is needed; multiply "
            "the operand by it instead"
        )
    if alpha == 1:
        return operand
    if is_scalar(first) or is_scalar(operand):
        return operand * alpha
    operand = kind._operand(operation, "other", operand)
    values = operand._checked(operation) if isinstance(operand, TensorBase) else operand
    xp, arrays = unified(operation, [array_of(first), values])
    dtype = xp.common_dtype(arrays)
    array = xp.cast(arrays[1], dtype) * (bool(alpha) if dtype == "bool" else alpha)
    return operand._like(array) if isinstance(operand, TensorBase) else array


def augmented(symbol: str, combine: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """The method for `+=` or the like. It returns a new tensor, unless `self` is writable."""

    def method(self: Any, other: Any) -> Any:
        result = combine(self, other)
        if self._role == "writable":
            return write(self, symbol, result)
        # Under `no_grad` this is an optimiser's step, which would not update the trained values.
        if self.requires_grad and not result.requires_grad and self._array.is_leaf:
            raise TypeError(
                f"{symbol}: a SparseTensor cannot be changed in place; to update a leaf, change "
                "its `values()`, as in `A.values().sub_(rate * A.grad.values())`"
            )
        return result

    return method


def matmul(self: TensorBase, other: Any, reduce: str = "sum", *, sparse_grad: bool = False) -> Any:
    """`self @ other`; see `sparsa.matmul`."""
    if sparse_grad:
        return product(type(self), "matmul", [self, other], reduce=reduce)
    return self._apply("matmul", [self, other], reduce=reduce)


def times(self: TensorBase, other: Any) -> Any:
    """`self @ other`."""
    # On a small matrix `_apply` adds a quarter, so a plain array goes straight to the fast path.
    if not is_compiling() and (backend := BY_TYPE.get(type(other))):
        found = backend.dispatcher.fast_path("matmul", (self, other), {"reduce": "sum"}, None)
        if found is not None:
            return found
    return self._apply("matmul", [self, other], reduce="sum")


def add_or_sub(
    self: TensorBase, name: str, left: Any, right: Any, *, negates_self: bool = False
) -> Any:
    """`left + right` or `left - right`, where one is `self`. Only `x - self` negates it."""
    other = right if left is self else left
    if not is_scalar(other):
        return self._apply(name, [left, right])
    if other != 0:
        raise not_sparse(name)
    zero = python_number(name, "other", other)
    own = apply_function(self, name, operator.add, zero) if widens(zero, self._array) else self
    return apply_named(own, "neg") if negates_self else own


def add(self: TensorBase, other: Any, *, alpha: float = 1) -> Any:
    """`self + alpha * other`: on the union of the patterns, or dense if `other` is."""
    return add_or_sub(self, "add", self, scaled(type(self), "add", self, other, alpha))


def sub(self: TensorBase, other: Any, *, alpha: float = 1) -> Any:
    """`self - alpha * other`: on the union of the patterns, or dense if `other` is."""
    return add_or_sub(self, "sub", self, scaled(type(self), "sub", self, other, alpha))


def _scale(self: T, name: str, combine: Callable[[Any, Any], Array], other: Any) -> T:
    if is_scalar(other):
        return apply_function(self, name, combine, python_number(name, "other", other))
    result: T = self._apply(name, [self, without_repeats(other, self)])
    return result


def mul(self: T, other: Any) -> T:
    """The elementwise product. For two sparse tensors it is on the intersection of the patterns."""
    return _scale(self, "mul", operator.mul, other)


def div(self: T, other: Any, *, rounding_mode: str | None = None) -> T:
    """Divides the stored values by a number or a dense array.

    `rounding_mode` may be `"floor"` or `"trunc"`.
    """
    if rounding_mode is None:
        return _scale(self, "div", operator.truediv, other)
    return _rounded(self, rounding_mode, other)


@reported_as("div")
def _rounded(self: T, mode: str, other: Any) -> T:
    if mode not in ("floor", "trunc"):
        raise ValueError(f"div: rounding_mode is {mode!r}, but it must be 'floor' or 'trunc'")
    return _rounded_quotient(self, f"{mode}_divide", other)


@reported_as("floor_divide")
def floor_divide(self: T, other: Any) -> T:
    """The stored values divided by a number or a dense array, and rounded down."""
    return _rounded_quotient(self, "floor_divide", other)


def _rounded_quotient(self: T, name: str, other: Any) -> T:
    def divide(x: Array, y: Array) -> Array:
        return backend_of(x).function(name)(x, y)

    other = second_operand(self, name, other)
    check_dtypes(name, [self, other], COMPLEX, "a real type")
    if isinstance(other, TensorBase):
        raise not_sparse(name)
    if is_scalar(other):
        return apply_function(self, name, divide, other)
    result: T = pairwise(self, name, divide, other, intersect=True)
    return result
