"""AMD's AOCL-Sparse, called directly in the copy that the package aoclda loads."""

from ctypes import CDLL, POINTER, byref, c_float, c_int, c_void_p
from pathlib import Path

import aoclda._aoclda
import numpy as np
from timing import Run

from . import Matrix, aligned, columns
from .handles import address, check, copied, with_sorted_rows

lib = CDLL(str(next(Path(aoclda.__file__).parents[1].glob("aoclda.libs/libaoclsparse*"))))

PLAIN, ROW_MAJOR, CALLS = 111, 0, 10**6
GENERAL, ONE, ZERO = c_void_p(), c_float(1), c_float(0)
check(lib.aoclsparse_create_mat_descr(byref(GENERAL)))


def _csr(a: Matrix) -> tuple[list[int], list[c_void_p]]:
    return [*map(int, a.shape), int(a.nnz)], [address(x) for x in (a.indptr, a.indices, a.data)]


class Handle(c_void_p):
    @classmethod
    def of(cls, a: Matrix) -> "Handle":
        self = cls()
        sizes, self.pointers = _csr(a)
        check(lib.aoclsparse_create_scsr(byref(self), 0, *sizes, *self.pointers))
        return self

    def sort(self) -> "Handle":
        check(lib.aoclsparse_order_mat(self))
        return self

    def arrays(self) -> list[np.ndarray]:
        base, rows, cols, entries = (c_int() for _ in range(4))
        pointers = [POINTER(t)() for t in (c_int, c_int, c_float)]
        check(lib.aoclsparse_export_scsr(self, *map(byref, (base, rows, cols, entries, *pointers))))
        return copied(rows.value, *pointers)

    def __del__(self) -> None:
        lib.aoclsparse_destroy(byref(self))


arrays = Handle.arrays


def product(a: Matrix, width: int) -> Run:
    handle, y = Handle.of(a), aligned(a.shape[0], width)
    source, target = address(columns(a.shape[1], width)), address(y)
    y.fill(0)
    if width == 1:
        hint, multiply = lib.aoclsparse_set_mv_hint, lib.aoclsparse_smv
        operands = byref(ONE), handle, GENERAL, source, byref(ZERO), target
    else:
        hint, multiply = lib.aoclsparse_set_mm_hint, lib.aoclsparse_scsrmm
        operands = ONE, handle, GENERAL, ROW_MAJOR, source, width, width, ZERO, target, width
    check(hint(handle, PLAIN, GENERAL, CALLS))
    check(lib.aoclsparse_optimize(handle))
    return lambda: check(multiply(PLAIN, *operands)) or [y]


def transpose(a: Matrix) -> Run:
    sizes, pointers = _csr(a)

    def run() -> list[np.ndarray]:
        offsets = np.empty(a.shape[1] + 1, np.int32)
        indices, values = np.empty_like(a.indices), np.empty_like(a.data)
        outputs = map(address, (indices, offsets, values))
        check(lib.aoclsparse_scsr2csc(*sizes, GENERAL, 0, *pointers, *outputs))
        return [offsets, indices, values]

    return run


def add(a: Matrix, b: Matrix) -> Run:
    return with_sorted_rows(Handle, lambda a, b, c: lib.aoclsparse_sadd(PLAIN, a, ONE, b, c), a, b)


def spgemm(a: Matrix, b: Matrix) -> Run:
    return with_sorted_rows(Handle, lambda a, b, c: lib.aoclsparse_spmm(PLAIN, a, b, c), a, b)
