"""Reductions, norms and softmax."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from ..._arguments.checks import real_number
from ..._backends.base import COMPLEX, INEXACT, Array
from ..._errors import reported_as
from ..base import T, TensorBase, array_of
from .inspection import numel
from .pointwise import imag, real, to_boolean

Dims: TypeAlias = int | Sequence[int] | None


def real_parts(self: TensorBase) -> list[TensorBase]:
    """The operands of an operation with a real result: a real tensor, or a complex one's parts."""
    return [real(self), imag(self)] if self._backend.dtype(self._array) in COMPLEX else [self]


def _mapped(result: Any, f: Callable[[Array], Array]) -> Any:
    """Applies `f` to a dense result, or to the values of a sparse one."""
    return result._like(f(result._array)) if isinstance(result, TensorBase) else f(result)


def dims_and_keepdim(
    operation: str, dim: Dims, keepdim: bool, axis: Dims, keepdims: bool
) -> dict[str, Any]:
    """The arguments `dim` and `keepdim`, which may have been given as `axis` and `keepdims`."""
    if dim is not None and axis is not None:
        raise TypeError(f"{operation}: dim and axis are one argument, but both are given")
    return {
        "dim": axis if dim is None else dim,
        "keepdim": keepdim if keepdims is False else keepdims,
    }


def sum(
    self: TensorBase,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: Any = None,
    axis: Dims = None,
    keepdims: bool = False,
) -> Any:
    """The sum over `dim`, or over everything. A `dtype` converts the values first."""
    terms = self._to("sum", dtype)
    total = terms._apply_unary("sum", **dims_and_keepdim("sum", dim, keepdim, axis, keepdims))
    return total if dtype is None else _cast_like(terms, total)


def _cast_like(self: TensorBase, result: Any) -> Any:
    """A dense or sparse `result` in the dtype of `self`."""
    xp = self._backend
    return _mapped(result, lambda array: xp.cast(array, xp.dtype(self._array)))


def mean(
    self: TensorBase,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    stored: bool = False,
    dtype: Any = None,
    axis: Dims = None,
    keepdims: bool = False,
) -> Any:
    """The mean. With `stored` it ranges over stored entries only, and is 0 if there is none."""
    over = dims_and_keepdim("mean", dim, keepdim, axis, keepdims)
    terms, xp = self._to("mean", dtype), self._backend
    if dtype is None or xp.dtype(terms._array) in INEXACT:
        return terms._apply_unary("mean", **over, stored=stored)
    # As in NumPy, the sum wraps around in this dtype, and the quotient is rounded towards zero.
    total = _cast_like(terms, terms._apply_unary("sum", **over))
    wide = xp.widest_int().replace("int", "float")
    if stored:
        counts = array_of(
            terms._like(xp.full(terms._array.shape, 1, terms._array))._apply_unary("sum", **over)
        )
        counts = xp.cast(xp.module.where(counts == 0, 1, counts), wide)
    else:
        counts = float(max(numel(self) // max(math.prod(total.shape), 1), 1))
    return _cast_like(terms, _mapped(total, lambda array: xp.cast(array, wide) / counts))


def amax(
    self: TensorBase,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    stored: bool = False,
    axis: Dims = None,
    keepdims: bool = False,
) -> Any:
    """The maximum. With `stored` it ranges over stored entries only, and is 0 if there is none.

    Ties share the gradient equally, and the share of unstored zeros is dropped.
    """
    return self._apply_unary(
        "amax", **dims_and_keepdim("amax", dim, keepdim, axis, keepdims), stored=stored
    )


def amin(
    self: TensorBase,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    stored: bool = False,
    axis: Dims = None,
    keepdims: bool = False,
) -> Any:
    """The minimum, by the rules of `amax`."""
    return self._apply_unary(
        "amin", **dims_and_keepdim("amin", dim, keepdim, axis, keepdims), stored=stored
    )


def prod(
    self: TensorBase,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    stored: bool = False,
    dtype: Any = None,
    axis: Dims = None,
    keepdims: bool = False,
) -> Any:
    """The product, with unstored positions as zeros.

    With `stored` it ranges over stored entries only, is 1 if there is none, and is dense.
    """
    terms = self._to("prod", dtype)
    product = terms._apply_unary(
        "prod", **dims_and_keepdim("prod", dim, keepdim, axis, keepdims), stored=stored
    )
    return product if dtype is None else _cast_like(terms, product)


def var(
    self: TensorBase,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    stored: bool = False,
    axis: Dims = None,
    ddof: float | None = None,
    keepdims: bool = False,
) -> Any:
    """The variance. With `stored` it ranges over stored entries only, and is 0 if there is none.

    The divisor is the count minus `correction`, which NumPy calls `ddof`. As in PyTorch it is 1 by
    default, and 0 if `unbiased` is false.
    """
    over = (dim, keepdim, axis, keepdims)
    return _spread("var", self, over, (unbiased, correction, ddof), stored)


def std(
    self: TensorBase,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    stored: bool = False,
    axis: Dims = None,
    ddof: float | None = None,
    keepdims: bool = False,
) -> Any:
    """The square root of `var`. Its gradient at 0 is 0."""
    over = (dim, keepdim, axis, keepdims)
    return _spread("std", self, over, (unbiased, correction, ddof), stored)


def _spread(
    name: str,
    self: TensorBase,
    over: tuple[Dims, bool, Dims, bool],
    corrections: tuple[bool | None, float | None, float | None],
    stored: bool,
) -> Any:
    """`var` or `std`, from all the spellings of their arguments."""
    if isinstance(over[0], bool):
        over, corrections = (None, *over[1:]), (over[0], *corrections[1:])
    given = [setting for setting in corrections if setting is not None]
    if len(given) > 1:
        raise TypeError(f"{name}: correction, unbiased and ddof are one argument; give only one")
    correction = real_number(name, "correction", given[0]) if given else 1
    return self._apply(
        name,
        real_parts(self),
        **dims_and_keepdim(name, *over),
        correction=correction,
        stored=stored,
    )


@reported_as("count_nonzero")
def count_nonzero(
    self: TensorBase,
    dim: Dims = None,
    *,
    keepdim: bool = False,
    axis: Dims = None,
    keepdims: bool = False,
) -> Any:
    """How many elements are not zero. Stored zeros do not count."""
    over = dims_and_keepdim("count_nonzero", dim, keepdim, axis, keepdims)
    return (
        to_boolean(self)
        ._to("count_nonzero", self._backend.widest_int())
        ._apply_unary("sum", **over)
    )


@reported_as("any")
def any(
    self: TensorBase,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    axis: Dims = None,
    keepdims: bool = False,
) -> Any:
    """Whether any element is not zero."""
    count = count_nonzero(self, dim, keepdim=keepdim, axis=axis, keepdims=keepdims)
    return _mapped(count, lambda array: array != 0)


@reported_as("all")
def all(
    self: TensorBase,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    axis: Dims = None,
    keepdims: bool = False,
) -> Any:
    """Whether all elements are non-zero. An unstored element is zero."""
    over = dims_and_keepdim("all", dim, keepdim, axis, keepdims)
    return _mapped(
        to_boolean(self)._apply_unary("prod", **over, stored=False), lambda array: array != 0
    )


def logsumexp(
    self: TensorBase,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    axis: Dims = None,
    keepdims: bool = False,
) -> Array:
    """`log(sum(exp(x)))` over stored entries: always dense, and −inf where there is none."""
    return self._apply_unary(
        "logsumexp", **dims_and_keepdim("logsumexp", dim, keepdim, axis, keepdims)
    )


def softmax(self: T, dim: int | Sequence[int]) -> T:
    """The softmax over the stored entries along `dim`, on the same pattern."""
    result: T = self._apply_unary("softmax", dim=dim)
    return result


def log_softmax(self: T, dim: int | Sequence[int]) -> T:
    """The logarithm of `softmax`, computed without forming it."""
    result: T = self._apply_unary("log_softmax", dim=dim)
    return result


def norm(
    self: TensorBase,
    p: float | str = 2,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    axis: Dims = None,
    keepdims: bool = False,
) -> Any:
    """The vector `p`-norm, for `p` from 0 to `inf`, or `"fro"`. Its gradient at 0 is 0."""
    over = dims_and_keepdim("norm", dim, keepdim, axis, keepdims)
    return self._apply("norm", real_parts(self), p=_order("norm", p), **over)


def _order(operation: str, p: float | str | None) -> float:
    if p is None or (isinstance(p, str) and p == "fro"):
        return 2.0
    if isinstance(p, str):
        raise ValueError(f"{operation}: p is {p!r}, but it must be 'fro' or a number")
    order: float = real_number(operation, "p", p)
    return order


def normalize(self: T, p: float = 2.0, dim: Dims = 1, eps: float = 1e-12) -> T:
    """Divides by the `p`-norm along `dim`, or by `eps` if that is greater, as `F.normalize`."""
    parts, p, eps = real_parts(self), _order("normalize", p), real_number("normalize", "eps", eps)
    quotient: T = self._apply("normalize", parts, dim=dim, p=p, eps=eps, stacks=len(parts) > 1)
    if len(parts) == 1:
        return quotient
    real_part, imaginary_part = quotient._array
    return self._like(real_part + 1j * imaginary_part)
