"""What MKL and AOCL share: C interfaces that keep a matrix behind a handle."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
from timing import Fresh, Run

from . import Matrix


def address(array: np.ndarray) -> ctypes.c_void_p:
    """A pointer that keeps its array alive."""
    return array.ctypes.data_as(ctypes.c_void_p)


def check(status: int) -> None:
    if status != 0:
        raise RuntimeError(f"the library returned status {status}")


def copied(rows: int, offsets: Any, indices: Any, values: Any) -> list[np.ndarray]:
    """Copies of the CSR arrays at three pointers."""
    offsets = np.ctypeslib.as_array(offsets, (rows + 1,)).copy()
    return [offsets, *(np.ctypeslib.as_array(p, (offsets[-1],)).copy() for p in (indices, values))]


def with_sorted_rows(kind: Any, operation: Callable[..., int], *operands: Matrix) -> Run:
    """Runs `operation(*handles, result)` on new handles, and sorts the result if it needs that."""

    def unsorted(*handles: Any) -> Any:
        result = kind()
        check(operation(*handles, ctypes.byref(result)))
        return result

    def make() -> list[Any]:
        return [kind.of(a) for a in operands]

    offsets, indices, values = unsorted(*make()).arrays()
    if Matrix((values, indices, offsets)).has_sorted_indices:
        return Fresh(make, unsorted)
    return Fresh(make, lambda *handles: unsorted(*handles).sort())
