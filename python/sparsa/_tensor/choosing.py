"""Choosing entries, or their indices, by value."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from .._arguments.arrays import assigned, lossless
from .._arguments.checks import is_scalar, real_number
from .._arguments.indices import SparseMask
from .._backends.base import INEXACT, Array, uncompiled
from .._backends.select import backend_of
from .._errors import blaming
from .masks import narrowed
from .pointwise import Pointwise
from .reductions import dims_and_keepdim
from .stored import Stored, array_of, mask_structure

if TYPE_CHECKING:
    from typing_extensions import Self


class Ranked(NamedTuple):
    """Elements and their indices along a dimension."""

    values: Array
    indices: Array


def _check_boolean(operation: str, argument: str, operand: Any) -> None:
    array = array_of(operand)
    if backend_of(array).dtype(array) != "bool":
        raise TypeError(f"{operation}: {argument} has type {array.dtype}, but booleans are needed")


class Choosing(Pointwise):
    @classmethod
    def _where(cls, name: str, condition: Any, input: Any, other: Any) -> Any:
        condition = cls._operand(name, "the condition", condition)
        _check_boolean(name, "the condition", condition)
        given = [x if is_scalar(x) else cls._operand(name, "an operand", x) for x in (input, other)]
        like = array_of(next(x for x in (*given, condition) if not is_scalar(x)))
        operands = [assigned(name, x, like) if is_scalar(x) else x for x in given]
        if isinstance(condition, Stored):
            operands[0] = narrowed(operands[0], condition)
        are_zero = [bool(x == 0) if is_scalar(x) else None for x in given]
        return cls._apply("where", [condition, *operands], *are_zero)

    def where(self, condition: Any, other: Any) -> Any:
        """This tensor where `condition` is true, and `other` elsewhere; see `sparsa.where`."""
        return self._where("where", condition, self, other)

    @blaming("masked_fill")
    def masked_fill(self, mask: Any, value: Any) -> Self:
        """The number `value` where the boolean `mask` is true, and this tensor elsewhere.

        Unless `value` is 0, the pattern grows by that of a sparse mask, or by the true positions of
        a dense one, which then cannot be traced.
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
            mask = mask if isinstance(mask, Stored) else self._interop.to_sparse(mask)
        result: Self = self._where("masked_fill", mask, value, self)
        return result

    @uncompiled
    def prune(self, threshold: float = 0) -> Self:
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
        return self._shaped("prune", xp.to_numpy(keep, "prune"))

    @uncompiled
    @blaming("filter")
    def filter(self, keep: Any) -> Self:
        """Only the entries at which `keep` is true. They keep their gradient.

        `keep` is a sparse boolean tensor, a dense one of this shape, or a boolean for each entry in
        the order of `values()`. If it spans batch or dense dimensions, those become sparse.
        """
        keep = self._operand("filter", "keep", keep)
        _check_boolean("filter", "keep", keep)
        xp = backend_of(array_of(keep))
        shape = tuple(keep.shape)
        if isinstance(keep, Stored) or self.shape == shape != tuple(self._array.shape):
            mask = self._pattern if shape == self._pattern.shape else self
            with xp.untraced():
                sampled = self._apply("sparse_mask", [keep], mask=mask_structure("filter", mask))
            if sampled.shape != mask.shape:
                raise ValueError(
                    f"filter: keep has shape {shape}, but it must broadcast to {self.shape}"
                )
            keep = sampled._array
        return self._shaped("filter", xp.to_numpy(keep, "filter"))

    @uncompiled
    @blaming("keep_topk")
    def keep_topk(self, k: int, dim: int = -1, largest: bool = True) -> Self:
        """Only the `k` greatest, or least, stored entries along `dim`. They keep their gradient.

        Ties go to the lowest index, and NaN is the greatest. Batch and dense dimensions choose for
        themselves, and so become sparse.
        """
        with self._backend.untraced():
            keep = self.detach()._do("keep_topk", k, dim, largest)._array != 0
        return self.filter(keep)

    def topk(self, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Ranked:
        """The `k` greatest, or least, elements along `dim`, and their indices, as dense arrays.

        Unstored zeros compete. The result is always sorted; ties go to the lowest index, and NaN is
        the greatest.
        """
        values = self._do("topk", k, dim, largest)
        return Ranked(
            values, self.detach()._do("topk", k, dim, largest, self._backend.widest_int())
        )

    def argmax(
        self,
        dim: int | None = None,
        keepdim: bool = False,
        *,
        axis: int | None = None,
        keepdims: bool = False,
    ) -> Array:
        """The dense index of the first maximum along `dim`, or in row-major order of all."""
        over = dims_and_keepdim("argmax", dim, keepdim, axis, keepdims)
        return self.detach()._do("argmax", *over, self._backend.widest_int())

    def argmin(
        self,
        dim: int | None = None,
        keepdim: bool = False,
        *,
        axis: int | None = None,
        keepdims: bool = False,
    ) -> Array:
        """The dense index of the first minimum, by the rules of `argmax`."""
        over = dims_and_keepdim("argmin", dim, keepdim, axis, keepdims)
        return self.detach()._do("argmin", *over, self._backend.widest_int())

    def _nonzero(self) -> Self:
        """The elements that are not zero, with every dimension sparse and in row-major order."""
        with self._backend.untraced():
            truth = self._truth()
            kept = truth.filter(truth._array)
            return kept if kept.layout == "csr" else kept._shaped("to_flat_coo", False)

    @uncompiled
    @blaming("nonzero")
    def nonzero(self, *, as_tuple: bool = False) -> Any:
        """The coordinates of the elements that are not zero, in row-major order.

        As in PyTorch they have the shape `(count, ndim)`; with `as_tuple` they are one vector for
        each dimension, as in NumPy and SciPy.
        """
        indices = self._nonzero().indices()
        return tuple(indices) if as_tuple else indices.T

    @uncompiled
    def _as_subscript(self) -> Any:
        """What indexes as this tensor does."""
        if self._backend.dtype(self._array) != "bool":
            raise IndexError(
                f"index: a sparse index has type {self.dtype}, but booleans are needed; give its "
                "`values()` or `to_dense()`"
            )
        if not self.ndim:
            return self._do("to_dense")
        return SparseMask(self.shape, self._nonzero()._pattern._native.indices())
