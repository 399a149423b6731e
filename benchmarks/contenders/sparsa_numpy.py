"""Sparsa on NumPy's arrays, where it runs on its own threads."""

from timing import Run

import sparsa

from . import Matrix, columns


def product(a: Matrix, width: int) -> Run:
    tensor, x = sparsa.to_sparse(a), columns(a.shape[1], width)
    return lambda: [tensor @ x]
