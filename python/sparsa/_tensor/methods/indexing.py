"""Indexing and splitting."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._arguments.arrays import is_foreign_sparse
from ..._arguments.checks import integer
from ..._arguments.indices import SparseMask
from ..._backends.base import is_compiling, uncompiled
from ..._backends.select import backend_of
from ..._errors import reported_as
from ..base import T, TensorBase
from .inspection import size
from .selection import nonzero_entries


def _is_expanded_mask(item: Any) -> bool:
    """Whether `item` is a dense boolean array that repeats its memory, as `expand` gives."""
    if is_compiling() or isinstance(item, TensorBase) or getattr(item, "ndim", 0) < 2:
        return False
    if is_foreign_sparse(item) or not str(getattr(item, "dtype", "")).endswith("bool"):
        return False
    return backend_of(item).unexpanded(item) is not item


@uncompiled
def _as_subscript(mask: TensorBase) -> Any:
    """A sparse boolean index in the form that the core takes."""
    if mask._backend.dtype(mask._array) != "bool":
        raise IndexError(
            f"index: a sparse index has type {mask.dtype}, but booleans are needed; give its "
            "`values()` or `to_dense()`"
        )
    if not mask.ndim:
        return mask._apply_unary("to_dense")
    return SparseMask(mask.shape, nonzero_entries(mask)._pattern._native.indices())


def subscripts(kind: type[TensorBase], key: Any) -> tuple[Any, ...]:
    """The items of `x[key]`, with sparse and expanded masks converted for the core."""
    items = key if isinstance(key, tuple) else (key,)
    for item in items:
        if isinstance(item, TensorBase) or _is_expanded_mask(item):
            masks = [kind._from_array(x) if _is_expanded_mask(x) else x for x in items]
            return tuple([_as_subscript(x) if isinstance(x, TensorBase) else x for x in masks])
    return items


@reported_as("index_select")
def index_select(self: T, dim: int, index: Any) -> T:
    """The slices along `dim` at the positions `index`, which may repeat."""
    return self._apply_sparse("index_select", dim=dim, index=index)


def narrow(self: T, dim: int, start: int, length: int) -> T:
    """The `length` slices along `dim` from `start` on."""
    return self._apply_view("narrow", dim=dim, start=start, length=length)


@reported_as("select")
def select(self: TensorBase, dim: int, index: int) -> Any:
    """The slice at `index` along `dim`, without that dimension."""
    size(self, integer("select", "dim", dim))
    key = (*[slice(None)] * (dim % self.ndim), integer("select", "index", index))
    return self._apply_view("index", key=key)


@reported_as("unbind")
def unbind(self: TensorBase, dim: int = 0) -> tuple[Any, ...]:
    """All slices along `dim`, as `select` gives them."""
    count = size(self, integer("unbind", "dim", dim))
    return tuple([select(self, dim, index) for index in range(count)])


@reported_as("split")
def split(self: T, split_size: int | Sequence[int], dim: int = 0) -> tuple[T, ...]:
    """Consecutive parts along `dim`. `split_size` lists their sizes, or is the size of each.

    With one size, the last part may be shorter.
    """
    total = size(self, integer("split", "dim", dim))
    if isinstance(split_size, (list, tuple)):
        sizes = [integer("split", "a size", each) for each in split_size]
    elif integer("split", "split_size", split_size) > 0:
        step = integer("split", "split_size", split_size)
        sizes = [min(step, total - start) for start in range(0, max(total, 1), step)]
    else:
        sizes = [integer("split", "split_size", split_size)]
    if sum(sizes) != total or min([0, *sizes]) < 0:
        raise ValueError(f"split: split_size is {split_size}, but the size to cut is {total}")
    parts, start = [], 0
    for length in sizes:
        parts.append(narrow(self, dim, start, length))
        start += length
    return tuple(parts)


@reported_as("chunk")
def chunk(self: T, chunks: int, dim: int = 0) -> tuple[T, ...]:
    """`split` into at most `chunks` equal parts, of which the last may be shorter."""
    if integer("chunk", "chunks", chunks) < 1:
        raise ValueError(f"chunk: chunks is {chunks}, but it must be positive")
    total = size(self, integer("chunk", "dim", dim))
    return split(self, -(-total // chunks) if total else [0] * chunks, dim)
