"""Intel MKL's inspector-executor interface, called directly."""

import sys
from ctypes import CDLL, POINTER, Structure, byref, c_float, c_int, c_void_p
from pathlib import Path

import numpy as np
from timing import Run, Unavailable

from . import Matrix, aligned, columns
from .handles import address, check, copied, with_sorted_rows

if not (found := sorted(Path(sys.prefix, "lib").glob("libmkl_rt.so*"))):
    raise Unavailable("mkl is not installed")
lib = CDLL(str(found[0]))


class Description(Structure):
    _fields_ = [("type", c_int), ("mode", c_int), ("diag", c_int)]


PLAIN, TRANSPOSED, ROW_MAJOR, AGGRESSIVE, CALLS = 10, 11, 101, 81, 10**6
GENERAL, ONE, ZERO = Description(type=20), c_float(1), c_float(0)


class Handle(c_void_p):
    @classmethod
    def of(cls, a: Matrix) -> "Handle":
        self = cls()
        self.pointers = [address(x) for x in (a.indptr, a.indptr[1:], a.indices, a.data)]
        check(lib.mkl_sparse_s_create_csr(byref(self), 0, *map(int, a.shape), *self.pointers))
        return self

    def sort(self) -> "Handle":
        check(lib.mkl_sparse_order(self))
        return self

    def arrays(self) -> list[np.ndarray]:
        base, rows, cols = (c_int() for _ in range(3))
        starts, ends, indices, values = (POINTER(t)() for t in (c_int, c_int, c_int, c_float))
        outputs = base, rows, cols, starts, ends, indices, values
        check(lib.mkl_sparse_s_export_csr(self, *map(byref, outputs)))
        return copied(rows.value, starts, indices, values)

    def __del__(self) -> None:
        lib.mkl_sparse_destroy(self)


arrays = Handle.arrays


def product(a: Matrix, width: int) -> Run:
    handle, y = Handle.of(a), aligned(a.shape[0], width)
    source, target = address(columns(a.shape[1], width)), address(y)
    if width == 1:
        lib.mkl_sparse_set_mv_hint(handle, PLAIN, GENERAL, CALLS)
        multiply, operands = lib.mkl_sparse_s_mv, (source, ZERO, target)
    else:
        lib.mkl_sparse_set_mm_hint(handle, PLAIN, GENERAL, ROW_MAJOR, width, CALLS)
        multiply = lib.mkl_sparse_s_mm
        operands = ROW_MAJOR, source, width, width, ZERO, target, width
    check(lib.mkl_sparse_set_memory_hint(handle, AGGRESSIVE))
    check(lib.mkl_sparse_optimize(handle))
    return lambda: check(multiply(PLAIN, ONE, handle, GENERAL, *operands)) or [y]


def transpose(a: Matrix) -> Run:
    return with_sorted_rows(Handle, lambda a, c: lib.mkl_sparse_convert_csr(a, TRANSPOSED, c), a)


def add(a: Matrix, b: Matrix) -> Run:
    return with_sorted_rows(Handle, lambda a, b, c: lib.mkl_sparse_s_add(PLAIN, a, ONE, b, c), a, b)


def spgemm(a: Matrix, b: Matrix) -> Run:
    return with_sorted_rows(Handle, lambda a, b, c: lib.mkl_sparse_spmm(PLAIN, a, b, c), a, b)
