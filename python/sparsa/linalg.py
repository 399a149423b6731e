"""Differentiable solves and determinants.

The matrix is the last two dimensions of a `SparseTensor`, and any others are a batch. All of it is
read, and its gradient lies on its pattern and is never symmetrised. Derivatives of any order reuse
the factorisation, and the symbolic analysis is kept with the pattern.

A matrix that is singular, not finite or unfit for the method, and an iteration that does not
converge, raise `numpy.linalg.LinAlgError`.
"""

from . import _imports
from ._autodiff.root import root
from ._tensor.linalg import (
    Factorization,
    SlogdetResult,
    factorize,
    logdet,
    matrix_norm,
    slogdet,
    solve,
    solve_triangular,
)

__all__ = [
    "Factorization",
    "SlogdetResult",
    "factorize",
    "logdet",
    "matrix_norm",
    "root",
    "slogdet",
    "solve",
    "solve_triangular",
]

_imports.publish(__name__)
