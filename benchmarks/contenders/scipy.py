"""SciPy's sparse arrays, and dense layers on NumPy's BLAS."""

from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse
from timing import Run

from . import Matrix, columns, dense, pruned_weight, triplets


def arrays(a: scipy.sparse.sparray) -> list[np.ndarray]:
    a = a.tocsr()
    return [a.indptr, a.indices, a.data]


def product(a: Matrix, width: int) -> Run:
    x = columns(a.shape[1], width)
    return lambda: [a @ x]


def transpose(a: Matrix) -> Run:
    return lambda: a.T.tocsr()


def add(a: Matrix, b: Matrix) -> Run:
    return lambda: a + b


def spgemm(a: Matrix, b: Matrix) -> Run:
    return lambda: (c := a @ b).sort_indices() or c


def build(a: Matrix) -> Run:
    coordinates, values = triplets(a)
    return lambda: Matrix((values, tuple(coordinates)), a.shape)


def read(path: Path) -> Run:
    return lambda: scipy.io.mmread(path)


def layer(outputs: int, inputs: int, sparsity: float, batch: int, train: bool) -> Run:
    weight, bias = pruned_weight(outputs, inputs, sparsity), dense(outputs, seed=1)
    x, grad = dense(batch, inputs, seed=2), dense(batch, outputs, seed=3)

    def run() -> list[np.ndarray]:
        y = x @ weight.T
        y += bias
        if not train:
            return [y]
        _of_weight = grad.T @ x
        return [y, grad @ weight, grad.sum(0)]

    return run
