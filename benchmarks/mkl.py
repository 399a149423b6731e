"""MKL's inspector-executor product, called directly."""

import ctypes
import functools
import os
import sys
import weakref
from pathlib import Path

import torch
from inputs import Matrix
from timing import Run, Unavailable

NON_TRANSPOSE, GENERAL, ROW_MAJOR, AGGRESSIVE = 10, 20, 101, 81


class Description(ctypes.Structure):
    _fields_ = [("type", ctypes.c_int), ("mode", ctypes.c_int), ("diag", ctypes.c_int)]


@functools.cache
def library() -> ctypes.CDLL:
    found = sorted(Path(sys.prefix, "lib").glob("libmkl_rt.so*"))
    if not found:
        raise Unavailable("not installed")
    # The same OpenMP threads as PyTorch, so that two pools do not compete.
    os.environ["MKL_THREADING_LAYER"] = "GNU"
    return ctypes.CDLL(str(found[0]), os.RTLD_DEEPBIND)


def optimised_product(a: Matrix, x: torch.Tensor) -> Run:
    mkl, handle, kind = library(), ctypes.c_void_p(), Description(GENERAL, 0, 0)
    mkl.MKL_Set_Num_Threads(torch.get_num_threads())
    arrays = [
        ctypes.c_void_p(array.ctypes.data) for array in (a.indptr, a.indptr[1:], a.indices, a.data)
    ]
    width, one, zero = x.shape[1], ctypes.c_float(1), ctypes.c_float(0)
    mkl.mkl_sparse_s_create_csr(ctypes.byref(handle), 0, *a.shape, *arrays)
    if width == 1:
        mkl.mkl_sparse_set_mv_hint(handle, NON_TRANSPOSE, kind, 10**6)
    else:
        mkl.mkl_sparse_set_mm_hint(handle, NON_TRANSPOSE, kind, ROW_MAJOR, width, 10**6)
    mkl.mkl_sparse_set_memory_hint(handle, AGGRESSIVE)
    mkl.mkl_sparse_optimize(handle)

    def run() -> list[torch.Tensor]:
        y = torch.empty(a.shape[0], width)
        source, target = ctypes.c_void_p(x.data_ptr()), ctypes.c_void_p(y.data_ptr())
        if width == 1:
            mkl.mkl_sparse_s_mv(NON_TRANSPOSE, one, handle, kind, source, zero, target)
        else:
            mkl.mkl_sparse_s_mm(
                NON_TRANSPOSE,
                one,
                handle,
                kind,
                ROW_MAJOR,
                source,
                width,
                width,
                zero,
                target,
                width,
            )
        return [y]

    weakref.finalize(run, mkl.mkl_sparse_destroy, handle)
    return run
