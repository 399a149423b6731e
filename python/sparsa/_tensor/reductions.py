"""Reductions and softmax."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from .._arguments.checks import real_number
from .._backends.base import COMPLEX, INEXACT, Array, Backend
from .._errors import blaming
from .stored import Stored

if TYPE_CHECKING:
    from typing_extensions import Self

Dims: TypeAlias = int | Sequence[int] | None


def _power(xp: Backend, array: Array, exponent: float) -> Array:
    """A power of non-negative numbers whose derivatives at 0 are 0 instead of NaN."""
    zero = array == 0
    return xp.module.where(zero, 0.0, xp.module.where(zero, 1.0, array) ** exponent)


def _mapped(result: Any, f: Callable[[Array], Array]) -> Any:
    """`f` of the array of a dense or sparse result."""
    return result._like(f(result._values)) if isinstance(result, Stored) else f(result)


def _range(
    operation: str, dim: Dims, keepdim: bool, axis: Dims, keepdims: bool
) -> tuple[Dims, bool]:
    """`dim` and `keepdim`, by either spelling."""
    if dim is not None and axis is not None:
        raise TypeError(f"{operation}: dim and axis are one argument, but both are given")
    return axis if dim is None else dim, keepdim if keepdims is False else keepdims


class Reductions(Stored):
    """A reduction is dense when at most one sparse dimension remains, and otherwise sparse.

    As in PyTorch, NumPy's `axis` and `keepdims` may stand for `dim` and `keepdim`.
    """

    def sum(
        self,
        dim: Dims = None,
        keepdim: bool = False,
        *,
        dtype: Any = None,
        axis: Dims = None,
        keepdims: bool = False,
    ) -> Any:
        """The sum over `dim`, or over everything. With `dtype` the terms and the sum have it."""
        terms = self._to("sum", dtype)
        total = terms._do("sum", *_range("sum", dim, keepdim, axis, keepdims))
        return total if dtype is None else terms._in_own_type(total)

    def _in_own_type(self, result: Any) -> Any:
        xp = self._backend
        return _mapped(result, lambda array: xp.cast(array, xp.dtype(self._values)))

    def mean(
        self,
        dim: Dims = None,
        keepdim: bool = False,
        *,
        stored: bool = False,
        dtype: Any = None,
        axis: Dims = None,
        keepdims: bool = False,
    ) -> Any:
        """The mean. With `stored` it ranges over stored entries only, and is 0 if there is none."""
        over = _range("mean", dim, keepdim, axis, keepdims)
        terms, xp = self._to("mean", dtype), self._backend
        if dtype is None or xp.dtype(terms._values) in INEXACT:
            return terms._do("mean", *over, stored)
        # As in NumPy, the mean in a type of integers is rounded towards zero.
        widest = terms._to("mean", xp.widest_int().replace("int", "float"))
        return terms._in_own_type(widest._do("mean", *over, stored))

    def amax(
        self,
        dim: Dims = None,
        keepdim: bool = False,
        *,
        stored: bool = False,
        axis: Dims = None,
        keepdims: bool = False,
    ) -> Any:
        """The maximum. With `stored` it ranges over stored entries only, and is 0 with none.

        Ties share the gradient equally, and the share of unstored zeros is dropped.
        """
        return self._do("amax", *_range("amax", dim, keepdim, axis, keepdims), stored)

    def amin(
        self,
        dim: Dims = None,
        keepdim: bool = False,
        *,
        stored: bool = False,
        axis: Dims = None,
        keepdims: bool = False,
    ) -> Any:
        """The minimum, by the rules of `amax`."""
        return self._do("amin", *_range("amin", dim, keepdim, axis, keepdims), stored)

    def logsumexp(
        self, dim: Dims = None, keepdim: bool = False, *, axis: Dims = None, keepdims: bool = False
    ) -> Array:
        """`log(sum(exp(x)))` over stored entries: always dense, and −inf where there is none."""
        return self._do("logsumexp", *_range("logsumexp", dim, keepdim, axis, keepdims))

    def softmax(self, dim: int | Sequence[int]) -> Self:
        """The softmax over the stored entries along `dim`, on the same pattern."""
        result: Self = self._do("softmax", dim)
        return result

    def log_softmax(self, dim: int | Sequence[int]) -> Self:
        """The logarithm of `softmax`, computed without forming it."""
        result: Self = self._do("log_softmax", dim)
        return result

    @blaming("norm")
    def norm(
        self,
        p: float | str = 2,
        dim: Dims = None,
        keepdim: bool = False,
        *,
        axis: Dims = None,
        keepdims: bool = False,
    ) -> Any:
        """The vector `p`-norm, for `p` from 0 to `inf`, or `"fro"`. Its gradient at 0 is 0."""
        dim, keepdim = _range("norm", dim, keepdim, axis, keepdims)
        order = 2 if p is None or (isinstance(p, str) and p == "fro") else p
        order = order if isinstance(order, str) else real_number("norm", "p", order)
        if isinstance(order, str) or not order >= 0:
            raise ValueError(
                f"norm: p is {p!r}, but it must be 'fro' or a number that is not negative"
            )
        xp, values = self._backend, self._checked("norm")
        dtype = xp.dtype(values) if xp.dtype(values) in INEXACT else xp.default_float()
        values = xp.cast(values, xp.accumulator(dtype))
        if order == 2:
            # Squaring the absolute value would lose the second derivative at a stored zero.
            terms = values.real**2 + values.imag**2 if dtype in COMPLEX else values**2
        else:
            # JAX gives the absolute value a slope of 1 at 0.
            terms = xp.module.where(values == 0, 0.0, abs(values))
            if order == 0:
                terms = xp.module.sign(terms)
            elif order not in (1, math.inf):
                terms = _power(xp, terms, order)
        reduction = ("amax", dim, keepdim, False) if order == math.inf else ("sum", dim, keepdim)
        total = self._like(terms)._do(*reduction)

        def finished(array: Array) -> Array:
            root = array if order in (0, 1, math.inf) else _power(xp, array, 1 / order)
            return root if dtype in COMPLEX else xp.cast(root, dtype)

        return _mapped(total, finished)
