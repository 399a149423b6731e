"""Selecting entries, or their indices, by value."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..._arguments.arrays import assigned, lossless
from ..._arguments.checks import is_scalar, real_number
from ..._backends.base import INEXACT, Array, uncompiled
from ..._backends.select import backend_of
from ..._errors import reported_as
from ..base import T, TensorBase, array_of
from ..masks import without_repeats
from .autograd import detach
from .inspection import indices
from .pointwise import to_boolean
from .reductions import dims_and_keepdim


class Ranked(NamedTuple):
    """Elements and their indices along a dimension."""

    values: Array
    indices: Array


def _check_boolean(operation: str, argument: str, operand: Any) -> None:
    array = array_of(operand)
    if backend_of(array).dtype(array) != "bool":
        raise TypeError(f"{operation}: {argument} has type {array.dtype}, but booleans are needed")


def choose(kind: type[TensorBase], name: str, condition: Any, input: Any, other: Any) -> Any:
    """`sparsa.where`. Errors name the operation `name`."""
    condition = kind._operand(name, "the condition", condition)
    _check_boolean(name, "the condition", condition)
    given = [x if is_scalar(x) else kind._operand(name, "an operand", x) for x in (input, other)]
    like = array_of(next(x for x in (*given, condition) if not is_scalar(x)))
    operands = [assigned(name, x, like) if is_scalar(x) else x for x in given]
    if isinstance(condition, TensorBase):
        operands[0] = without_repeats(operands[0], condition)
    are_zero = [bool(x == 0) if is_scalar(x) else None for x in given]
    return kind._apply(
        "where", [condition, *operands], input_is_zero=are_zero[0], other_is_zero=are_zero[1]
    )


def where(self: TensorBase, condition: Any, other: Any) -> Any:
    """This tensor where `condition` is true, and `other` elsewhere; see `sparsa.where`."""
    return choose(type(self), "where", condition, self, other)


@reported_as("masked_fill")
def masked_fill(self: T, mask: Any, value: Any) -> T:
    """The number `value` where the boolean `mask` is true, and this tensor elsewhere.

    Unless `value` is 0, the result also stores the positions of a sparse mask, or the true
    positions of a dense one. A dense mask then cannot be traced by `jit` or `vmap`.
    """
    mask = self._operand("masked_fill", "mask", mask)
    _check_boolean("masked_fill", "mask", mask)
    value = lossless(value, self._array)
    is_zero = is_scalar(value) and value == 0
    if not is_zero:
        value = assigned("masked_fill", value, self._array)
        if value.ndim:
            raise ValueError(
                f"masked_fill: value has shape {tuple(value.shape)}, but one number is needed; "
                "`sparsa.where(mask, value, A)` takes an array"
            )
        mask = mask if isinstance(mask, TensorBase) else self._from_array(mask)
    result: T = choose(type(self), "masked_fill", mask, value, self)
    return result


@uncompiled
def prune(self: T, threshold: float = 0) -> T:
    """Drops the positions at which no value is greater than `threshold` in magnitude.

    NaN stays. Kept entries keep their gradient.
    """
    threshold = real_number("prune", "threshold", threshold)
    if not threshold >= 0:
        raise ValueError(f"prune: threshold is {threshold!r}, but it cannot be negative")
    xp = self._backend
    with xp.untraced():
        values = xp.detach(self._checked("prune"))
        if threshold == 0:
            keep = values != 0
        elif xp.dtype(values) in INEXACT:
            keep = ~(abs(values) <= threshold)
        else:
            keep = (values > threshold) | (xp.cast(values, xp.widest_int()) < -threshold)
    return self._apply_sparse("prune", keep=xp.to_numpy(keep, "prune"))


@uncompiled
@reported_as("filter")
def filter(self: T, keep: Any) -> T:
    """Keeps only the entries at which `keep` is true. The result is differentiable.

    `keep` is a sparse boolean tensor, a dense one of this shape, or a boolean for each entry in
    the order of `values()`. If it spans batch or dense dimensions, those become sparse.
    """
    keep = self._operand("filter", "keep", keep)
    _check_boolean("filter", "keep", keep)
    xp = backend_of(array_of(keep))
    shape = tuple(keep.shape)
    if isinstance(keep, TensorBase) or self.shape == shape != tuple(self._array.shape):
        mask = self._pattern if shape == self._pattern.shape else self
        with xp.untraced():
            sampled = self._apply("sparse_mask", [keep], mask=self._mask_structure("filter", mask))
        if sampled.shape != mask.shape:
            raise ValueError(
                f"filter: keep has shape {shape}, but it must broadcast to {self.shape}"
            )
        keep = sampled._array
    return self._apply_sparse("filter", keep=xp.to_numpy(keep, "filter"))


@uncompiled
@reported_as("keep_topk")
def keep_topk(self: T, k: int, dim: int = -1, largest: bool = True) -> T:
    """Keeps the `k` largest, or smallest, stored entries along `dim`. It is differentiable.

    Ties go to the lowest index, and NaN counts as largest. Each index of a batch or dense dimension
    gets its own selection, so those dimensions become sparse.
    """
    with self._backend.untraced():
        keep = detach(self)._apply_unary("keep_topk", k=k, dim=dim, largest=largest)._array != 0
    return filter(self, keep)


def topk(
    self: TensorBase, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Ranked:
    """The `k` largest, or smallest, elements along `dim`, and their indices, as dense arrays.

    Unstored zeros count as elements. The result is always sorted. Ties go to the lowest index, and
    NaN counts as largest.
    """
    values = self._apply_unary("topk", k=k, dim=dim, largest=largest)
    return Ranked(
        values,
        detach(self)._apply_unary(
            "topk", k=k, dim=dim, largest=largest, index_dtype=self._backend.widest_int()
        ),
    )


def argmax(
    self: TensorBase,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    axis: int | None = None,
    keepdims: bool = False,
) -> Array:
    """The index of the first maximum along `dim`, or else in the flattened tensor. It is dense."""
    over = dims_and_keepdim("argmax", dim, keepdim, axis, keepdims)
    return detach(self)._apply_unary("argmax", **over, dtype=self._backend.widest_int())


def argmin(
    self: TensorBase,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    axis: int | None = None,
    keepdims: bool = False,
) -> Array:
    """The index of the first minimum, by the rules of `argmax`."""
    over = dims_and_keepdim("argmin", dim, keepdim, axis, keepdims)
    return detach(self)._apply_unary("argmin", **over, dtype=self._backend.widest_int())


def nonzero_entries(self: T) -> T:
    """The elements that are not zero, with every dimension sparse and in row-major order."""
    with self._backend.untraced():
        truth = to_boolean(self)
        is_flat = not (truth._batch or truth._dense)
        if not (is_flat and self._backend.dispatcher.is_all_true(truth._checked("nonzero"))):
            truth = filter(truth, truth._array)
            is_flat = not (truth._batch or truth._dense)
        if is_flat and truth._pattern._layout in ("coo", "csr"):
            return truth
        return truth._apply_sparse("to_flat_coo", hybrid=False)


@uncompiled
@reported_as("nonzero")
def nonzero(self: TensorBase, *, as_tuple: bool = False) -> Any:
    """The coordinates of the elements that are not zero, in row-major order.

    As in PyTorch they have the shape `(count, ndim)`; with `as_tuple` they are one vector for
    each dimension, as in NumPy and SciPy.
    """
    coordinates = indices(nonzero_entries(self))
    return tuple(coordinates) if as_tuple else coordinates.T
