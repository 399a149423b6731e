"""MKL's PARDISO, called directly, with its parallel nested dissection."""

from ctypes import byref, c_int

import numpy as np
from timing import Run

from . import Matrix, systems
from .handles import address, check
from .mkl import lib

TYPES = {"cholesky": (2, 4), "ldl": (-2, -4), "symmetric": (-2, 6), "lu": (11, 13)}
"""PARDISO's number for a real and for a complex matrix of each kind."""


class Solver:
    def __init__(self, a: Matrix, kind: str) -> None:
        self.a, self.type = a, TYPES[kind][np.iscomplexobj(a.data)]
        self.state, self.options = np.zeros(64, np.int64), np.zeros(64, np.int32)
        lib.pardisoinit(address(self.state), byref(c_int(self.type)), address(self.options))
        # The ordering, and indices that start at 0.
        self.options[1], self.options[34], self.phase = 3, 1, 13

    def __call__(self, values: np.ndarray, b: np.ndarray) -> np.ndarray:
        x, status = np.empty_like(b), c_int()
        head = [byref(c_int(n)) for n in (1, 1, self.type, self.phase, self.a.shape[0])]
        matrix = map(address, (values, self.a.indptr, self.a.indices))
        tail = [byref(c_int(1)), address(self.options), byref(c_int(0)), address(b), address(x)]
        lib.pardiso(address(self.state), *head, *matrix, None, *tail, byref(status))
        check(status.value)
        self.phase = 23
        return x

    def __del__(self) -> None:
        self.phase = -1
        self(self.a.data, np.zeros(1))


def direct(a: Matrix, kind: str, is_first: bool) -> Run:
    given = a if kind == "lu" else systems.upper_triangle(a)
    return systems.direct(a, given.data, lambda: Solver(given, kind), is_first)
