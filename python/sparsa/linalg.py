"""Differentiable solves, determinants, least squares, eigenpairs and exponentials.

The matrix is the last two dimensions of a `SparseTensor`, and any others are a batch. Both of its
triangles are read. Its gradient has its pattern, and is not symmetrised, except in `eigsh` and
`sample`. Derivatives reuse the factorisation, and the symbolic analysis is kept with the
pattern.

A matrix that is singular, not finite or unsuitable for the method, and an iteration that does not
converge, raise `numpy.linalg.LinAlgError`.
"""

from . import _imports
from ._autodiff.least_squares import least_squares
from ._autodiff.root import root
from ._tensor.factorization import Factorization, SlogdetResult
from ._tensor.linalg import (
    SolveInfo,
    expm_multiply,
    factorize,
    logdet,
    lstsq,
    matrix_norm,
    selected_inverse,
    slogdet,
    solve,
    solve_ex,
    solve_triangular,
)
from ._tensor.preconditioners import Multigrid, amg
from ._tensor.spectrum import eigs, eigsh, svds

__all__ = [
    "Factorization",
    "Multigrid",
    "SlogdetResult",
    "SolveInfo",
    "amg",
    "eigs",
    "eigsh",
    "expm_multiply",
    "factorize",
    "least_squares",
    "logdet",
    "lstsq",
    "matrix_norm",
    "root",
    "selected_inverse",
    "slogdet",
    "solve",
    "solve_ex",
    "solve_triangular",
    "svds",
]

_imports.publish(__name__)
