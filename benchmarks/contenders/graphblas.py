"""SuiteSparse:GraphBLAS, through its C interface, with 32-bit indices."""

from collections.abc import Callable
from typing import Any

import numpy as np
from suitesparse_graphblas import ffi, initialize, lib
from timing import Run

from . import Matrix, aligned, columns, triplets
from .handles import check

initialize(memory_manager="c")
NULL, FLOAT, SEMIRING = ffi.NULL, lib.GrB_FP32, lib.GrB_PLUS_TIMES_SEMIRING_FP32


def _owned(create: Callable[..., int], *arguments: Any) -> Any:
    """A new matrix, vector or container. Its type's `_free` runs when the Python object dies."""
    place = ffi.new(ffi.typeof(create).args[0])
    check(create(place, *arguments))
    free = getattr(lib, create.__name__.rpartition("_")[0] + "_free")
    return ffi.gc(place[0], lambda _: free(place))


def _empty(rows: int, cols: int) -> Any:
    return _owned(lib.GrB_Matrix_new, FLOAT, rows, cols)


def _finished(matrix: Any) -> Any:
    """Completes deferred work, which includes sorting the rows."""
    check(lib.GrB_Matrix_wait(matrix, lib.GrB_MATERIALIZE))
    return matrix


def _lend(vector: Any, array: np.ndarray) -> None:
    """Makes an array the storage of a vector, without a copy. The array must outlive it."""
    kind = FLOAT if array.dtype == np.float32 else lib.GrB_UINT32
    place = ffi.new("void**", ffi.from_buffer(array))
    check(
        lib.GxB_Vector_load(
            vector, place, kind, array.size, array.nbytes, lib.GxB_IS_READONLY, NULL
        )
    )


def _vector(array: np.ndarray) -> Any:
    vector = _owned(lib.GrB_Vector_new, FLOAT, 0)
    _lend(vector, array)
    return vector


def _matrix(a: Matrix | np.ndarray) -> Any:
    """A copy of a sparse or dense matrix. A single column is stored as one."""
    box, view = _owned(lib.GxB_Container_new), _empty(0, 0)
    box.nrows, box.ncols = a.shape
    box.nvals, box.nrows_nonempty, box.ncols_nonempty = a.size, -1, -1
    box.orientation = lib.GrB_COLMAJOR if a.shape[1] == 1 else lib.GrB_ROWMAJOR
    if isinstance(a, np.ndarray):
        box.format, parts = lib.GxB_FULL, [(box.x, a)]
    else:
        box.format, parts = lib.GxB_SPARSE, [(box.p, a.indptr), (box.i, a.indices), (box.x, a.data)]
    for vector, array in parts:
        _lend(vector, array)
    check(lib.GxB_load_Matrix_from_Container(view, box, NULL))
    return _finished(_owned(lib.GrB_Matrix_dup, view))


def arrays(matrix: Any) -> list[np.ndarray]:
    sizes = [ffi.new("GrB_Index*") for _ in range(3)]
    check(lib.GrB_Matrix_exportSize(*sizes, lib.GrB_CSR_FORMAT, matrix))
    found = [np.empty(n[0], dtype) for n, dtype in zip(sizes, ("u8", "u8", "f4"), strict=True)]
    pointers = map(ffi.from_buffer, ("GrB_Index[]", "GrB_Index[]", "float[]"), found)
    check(lib.GrB_Matrix_export_FP32(*pointers, *sizes, lib.GrB_CSR_FORMAT, matrix))
    return found


class _Dense:
    """A dense result, which is copied out of GraphBLAS only to be compared."""

    def __init__(self, array: np.ndarray) -> None:
        self.matrix = _matrix(array)

    def __array__(self, dtype: object = None, copy: object = None) -> np.ndarray:
        return arrays(self.matrix)[2]


def product(a: Matrix, width: int) -> Run:
    """Clears a dense result and adds to it in place, which is faster than making a new one."""
    rows, left = a.shape[0], _matrix(a)
    x, y = _matrix(columns(a.shape[1], width).reshape(-1, width)), _Dense(aligned(rows, width))

    def run() -> list[_Dense]:
        everywhere = lib.GrB_ALL, rows, lib.GrB_ALL, width
        check(lib.GrB_Matrix_assign_FP32(y.matrix, NULL, NULL, 0, *everywhere, NULL))
        check(lib.GrB_mxm(y.matrix, NULL, lib.GrB_PLUS_FP32, SEMIRING, left, x, NULL))
        return [y]

    return run


def _operation(function: Callable[..., int], shape: tuple[int, ...], *operands: Any) -> Run:
    def run() -> Any:
        result = _empty(*shape)
        check(function(result, NULL, NULL, *operands, NULL))
        return _finished(result)

    return run


def transpose(a: Matrix) -> Run:
    return _operation(lib.GrB_transpose, a.shape[::-1], _matrix(a))


def add(a: Matrix, b: Matrix) -> Run:
    function = lib.GrB_Matrix_eWiseAdd_BinaryOp
    return _operation(function, a.shape, lib.GrB_PLUS_FP32, _matrix(a), _matrix(b))


def spgemm(a: Matrix, b: Matrix) -> Run:
    return _operation(lib.GrB_mxm, (a.shape[0], b.shape[1]), SEMIRING, _matrix(a), _matrix(b))


def build(a: Matrix) -> Run:
    coordinates, values = triplets(a)

    def run() -> Any:
        result, lists = _empty(*a.shape), map(_vector, (*coordinates, values))
        check(lib.GxB_Matrix_build_Vector(result, *lists, lib.GrB_PLUS_FP32, NULL))
        return _finished(result)

    return run
