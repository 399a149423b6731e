"""Arithmetic and products."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from .._arguments.arrays import unified, widens
from .._arguments.checks import is_scalar, python_number
from .._backends.base import Array
from .._errors import blaming, not_sparse
from .comparisons import Comparisons
from .masks import narrowed
from .sparse_grad import product
from .stored import Stored, array_of

if TYPE_CHECKING:
    from typing_extensions import Self


def scaled(operation: str, first: Any, operand: Any, alpha: Any) -> Any:
    """`alpha * operand` in the type of its sum with `first`. It costs nothing for the number 1."""
    if not is_scalar(alpha):
        raise TypeError(
            f"{operation}: alpha is a {type(alpha).__name__}, but a number is needed; multiply "
            "the operand by it instead"
        )
    if alpha == 1:
        return operand
    if is_scalar(first) or is_scalar(operand):
        return operand * alpha
    operand = Stored._operand(operation, "other", operand)
    values = operand._checked(operation) if isinstance(operand, Stored) else operand
    xp, arrays = unified(operation, [array_of(first), values])
    dtype = xp.common_dtype(arrays)
    array = xp.cast(arrays[1], dtype) * (bool(alpha) if dtype == "bool" else alpha)
    return operand._like(array) if isinstance(operand, Stored) else array


def _augmented(symbol: str, combine: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """An augmented assignment. It binds the name to a new tensor, unless this one is writable."""

    def method(self: Any, other: Any) -> Any:
        result = combine(self, other)
        if self._role == "writable":
            return self._write(symbol, result)
        # This is an optimiser's step, which would leave the trained values as they were.
        if self.requires_grad and not result.requires_grad and self._array.is_leaf:
            raise TypeError(
                f"{symbol}: a SparseTensor cannot be changed in place; to update a leaf, change "
                "its `values()`, as in `A.values().sub_(rate * A.grad.values())`"
            )
        return result

    return method


class Arithmetic(Comparisons):
    def matmul(self, other: Any, reduce: str = "sum", *, sparse_grad: bool = False) -> Any:
        """`self @ other`; see `sparsa.matmul`."""
        if sparse_grad:
            return product(type(self), "matmul", [self, other], reduce)
        return self._apply("matmul", [self, other], reduce)

    def __matmul__(self, other: Any) -> Any:
        return self._apply("matmul", [self, other], "sum")

    def __rmatmul__(self, other: Any) -> Any:
        return self._apply("matmul", [other, self], "sum")

    def _add(self, name: str, left: Any, right: Any) -> Any:
        other = right if left is self else left
        if not is_scalar(other):
            return self._apply(name, [left, right])
        if other != 0:
            raise not_sparse(name)
        zero = python_number(name, "other", other)
        own = self._computed(name, operator.add, zero) if widens(zero, self._array) else self
        return own.neg() if name == "sub" and right is self else own

    def add(self, other: Any, *, alpha: float = 1) -> Any:
        """`self + alpha * other`: on the union of two patterns, or dense if `other` is."""
        return self._add("add", self, scaled("add", self, other, alpha))

    def sub(self, other: Any, *, alpha: float = 1) -> Any:
        """`self - alpha * other`: on the union of two patterns, or dense if `other` is."""
        return self._add("sub", self, scaled("sub", self, other, alpha))

    def _scale(self, name: str, combine: Callable[[Any, Any], Array], other: Any) -> Self:
        if is_scalar(other):
            return self._computed(name, combine, python_number(name, "other", other))
        result: Self = self._apply(name, [self, narrowed(other, self)])
        return result

    def mul(self, other: Any) -> Self:
        """The product at the stored positions; for two sparse tensors, at those of both."""
        return self._scale("mul", operator.mul, other)

    def div(self, other: Any, *, rounding_mode: str | None = None) -> Self:
        """The stored values over a number or a dense array, rounded by `"floor"` or `"trunc"`."""
        if rounding_mode is None:
            return self._scale("div", operator.truediv, other)
        return self._rounded(rounding_mode, other)

    @blaming("div")
    def _rounded(self, mode: str, other: Any) -> Self:
        if mode not in ("floor", "trunc"):
            raise ValueError(f"div: rounding_mode is {mode!r}, but it must be 'floor' or 'trunc'")
        return self._rounded_quotient(f"{mode}_divide", other)

    def __add__(self, other: Any) -> Any:
        return self.add(other)

    def __radd__(self, other: Any) -> Any:
        return self._add("add", other, self)

    def __sub__(self, other: Any) -> Any:
        return self.sub(other)

    def __rsub__(self, other: Any) -> Any:
        return self._add("sub", other, self)

    def __mul__(self, other: Any) -> Self:
        return self.mul(other)

    def __rmul__(self, other: Any) -> Self:
        return self.mul(other)

    def __truediv__(self, other: Any) -> Self:
        return self.div(other)

    def __rtruediv__(self, other: Any) -> NoReturn:
        raise not_sparse("div")

    def __pow__(self, exponent: float) -> Self:
        return self.pow(exponent)

    def __rpow__(self, base: Any) -> NoReturn:
        raise not_sparse("pow")

    __iadd__ = _augmented("+=", lambda a, b: a.add(b))
    __isub__ = _augmented("-=", lambda a, b: a.sub(b))
    __imul__ = _augmented("*=", lambda a, b: a.mul(b))
    __itruediv__ = _augmented("/=", lambda a, b: a.div(b))
    __ifloordiv__ = _augmented("//=", operator.floordiv)
    __ipow__ = _augmented("**=", operator.pow)
    __imatmul__ = _augmented("@=", lambda a, b: a.matmul(b))

    def __neg__(self) -> Self:
        return self.neg()

    def __pos__(self) -> Self:
        return self

    def __abs__(self) -> Self:
        return self.abs()
