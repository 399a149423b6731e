"""Reductions and softmax."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from ._arrays import is_scalar
from ._backend import COMPLEX, INEXACT, Array, Backend, accumulator
from ._stored import Stored

if TYPE_CHECKING:
    from typing_extensions import Self

Dims: TypeAlias = int | Sequence[int] | None


def _power(xp: Backend, array: Array, exponent: float) -> Array:
    """A power of non-negative numbers whose derivatives at 0 are 0 instead of NaN."""
    zero = array == 0
    return xp.module.where(zero, 0.0, xp.module.where(zero, 1.0, array) ** exponent)


class Reductions(Stored):
    """A reduction is dense when at most one sparse dimension remains, and otherwise sparse."""

    def sum(self, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
        """The sum over `dim`, or over everything, after an optional conversion to `dtype`."""
        typed = self if dtype is None else self._like(self._backend.to(self._values, dtype))
        return typed._do("sum", dim, keepdim)

    def mean(self, dim: Dims = None, keepdim: bool = False, *, stored: bool = False) -> Any:
        """The mean. With `stored` it ranges over stored entries only, and is 0 if there is none."""
        return self._do("mean", dim, keepdim, stored)

    def amax(self, dim: Dims = None, keepdim: bool = False, *, stored: bool = False) -> Any:
        """The maximum. With `stored` it ranges over stored entries only, and is 0 with none.

        Ties share the gradient equally, and the share of unstored zeros is dropped.
        """
        return self._do("amax", dim, keepdim, stored)

    def amin(self, dim: Dims = None, keepdim: bool = False, *, stored: bool = False) -> Any:
        """The minimum, by the rules of `amax`."""
        return self._do("amin", dim, keepdim, stored)

    def logsumexp(self, dim: Dims = None, keepdim: bool = False) -> Array:
        """`log(sum(exp(x)))` over stored entries: always dense, and −inf where there is none."""
        return self._do("logsumexp", dim, keepdim)

    def softmax(self, dim: int | Sequence[int]) -> Self:
        """The softmax over the stored entries along `dim`, on the same pattern."""
        result: Self = self._do("softmax", dim)
        return result

    def log_softmax(self, dim: int | Sequence[int]) -> Self:
        """The logarithm of `softmax`, computed without forming it."""
        result: Self = self._do("log_softmax", dim)
        return result

    def norm(self, p: float | str = 2, dim: Dims = None, keepdim: bool = False) -> Any:
        """The vector `p`-norm, for `p` from 0 to `inf`, or `"fro"`. Its gradient at 0 is 0."""
        order = 2 if p == "fro" or p is None else p
        if not (isinstance(order, str) or is_scalar(order)):
            raise TypeError(f"norm: p is a {type(p).__name__}, but a number or 'fro' is needed")
        if isinstance(order, str) or not order >= 0:
            raise ValueError(
                f"norm: p is {p!r}, but it must be 'fro' or a number that is not negative"
            )
        xp, values = self._backend, self._checked("norm")
        dtype = xp.dtype(values) if xp.dtype(values) in INEXACT else xp.default_float()
        values = xp.cast(values, accumulator(xp, dtype))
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

        return (
            total._like(finished(total._values)) if isinstance(total, Stored) else finished(total)
        )
