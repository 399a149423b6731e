"""Index arrays and layout names as the core takes them."""

from __future__ import annotations

import contextlib
import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._backends.base import Array, is_compiling
from .._backends.select import BY_TYPE, backend_of
from .._errors import OutOfRangeError
from .arrays import as_array, dtype_of

_READY = ("int64", "int32")
"""The dtypes of indices that kernels read."""


class SparseMask(NamedTuple):
    """A sparse boolean index: its shape, and the coordinates at which it is true."""

    shape: tuple[int, ...]
    indices: NDArray[Any]


def _read(operation: str, argument: str, value: Any) -> NDArray[Any]:
    """`value` as a NumPy array. Integers become int32 or int64, and other dtypes stay."""
    array = as_array(operation, argument, value)
    host = backend_of(array).to_numpy(array, operation)
    if host.size == 0 and host.dtype != bool:
        return host.astype(np.int64)
    if host.dtype.kind not in "iu" or host.dtype in (np.int32, np.int64):
        return host
    if host.max() > np.iinfo(np.int64).max:
        raise OutOfRangeError(f"{operation}: {argument} holds {host.max()}, which is out of range")
    return host.astype(np.int64)


def index_array(operation: str, argument: str, value: Any) -> NDArray[Any]:
    """An index argument of a constructor, as a NumPy array of integers."""
    array = _read(operation, argument, value)
    if array.dtype.kind != "i" and array.size:
        raise TypeError(f"{operation}: {argument} has type {array.dtype}, but integers are needed")
    return array


def indices_as_data(operation: str, argument: str, value: Any, like: Any) -> Array:
    """An operand of indices, as integers of 32 or 64 bits. It may be traced or on a device."""
    own = None if is_compiling() else BY_TYPE.get(type(value))
    needs_copy = own is not None and own.name == "numpy" and type(like) is not np.ndarray
    if own is not None and not needs_copy and own.dtype(value) in _READY:
        return value
    array = as_array(operation, argument, value)
    xp, dtype = backend_of(array), dtype_of(array)
    if "int" not in dtype and 0 not in array.shape:
        raise TypeError(f"{operation}: {argument} has type {dtype}, but integers are needed")
    if xp.name == "numpy" and not is_compiling():
        array = _read(operation, argument, array)
        # The backward pass reads it, and no framework notices a change made through NumPy.
        return array if backend_of(like).name == "numpy" else array.copy()
    return array if dtype in _READY else xp.cast(array, xp.widest_int())


def subscript(item: Any) -> Any:
    """One item of an indexing key, as a Python constant or else as an array."""
    if isinstance(item, SparseMask):
        return item
    if isinstance(item, slice):
        return slice(*[_bound(name, getattr(item, name)) for name in ("start", "stop", "step")])
    is_integer = isinstance(item, int) and not isinstance(item, bool)
    return item if is_integer or item is None or item is Ellipsis else _subscript_array(item)


def _bound(name: str, value: Any) -> int | None:
    try:
        return None if value is None else operator.index(value)
    except (TypeError, RuntimeError):
        # A traced number gets the same error as a traced array.
        with contextlib.suppress(IndexError):
            _subscript_array(value)
        raise TypeError(f"index: {name} cannot be {value!r}: an integer is needed") from None


def _subscript_array(item: Any) -> NDArray[Any]:
    """An array in an indexing key, as booleans or 64-bit integers."""
    try:
        array = _read("index", "an index", item)
    except TypeError as error:
        raise IndexError(str(error)) from None
    if array.dtype.kind not in "ib":
        raise IndexError(f"index: an index has type {array.dtype}, but integers are needed")
    return array.astype(np.int64, copy=False) if array.dtype.kind == "i" else array


def layout_name(layout: Any) -> str | None:
    """A layout's name, from that name or from one of PyTorch's layouts."""
    if layout is None or isinstance(layout, str):
        # `A.layout` is a subclass of `str`, which Dynamo in older releases cannot treat as a
        # constant.
        name: str | None = getattr(layout, "_name", layout)
        return name
    return str(layout).removeprefix("torch.sparse_")
