"""A matrix as a graph: sampling neighbours, and partitioning."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import _core
from .._backends.base import uncompiled
from .._backends.numpy import BACKEND as NUMPY
from .._engine.pattern import Pattern
from .._errors import reported_as
from .tensor import SparseTensor


def _matrix(operation: str, A: Any) -> SparseTensor:
    matrix = SparseTensor._coerce(A)
    if not isinstance(matrix, SparseTensor):
        raise TypeError(
            f"{operation}: A is a {type(A).__name__}, but a sparse matrix is needed; "
            "`sparsa.to_sparse` makes one"
        )
    return matrix


@uncompiled
@reported_as("sample_neighbors")
def sample_neighbors(A: SparseTensor, nodes: Any, k: int, *, seed: Any = None) -> SparseTensor:
    """The rows `nodes` of `A`, each with at most `k` of its stored entries, drawn evenly.

    Entries are drawn without replacement, and anew for a repeated row. They keep their columns,
    values and derivatives. The result is COO if `A` is, and otherwise CSR. Time and memory follow
    the sample; CSC and block layouts are ordered by rows on the first call.

    `seed` is an integer or, as JAX needs, a random key. Without it, the seed comes from the
    framework's global generator.
    """
    A = _matrix("sample_neighbors", A)
    # An integer means the same in every framework.
    xp = NUMPY if isinstance(seed, (int, np.integer)) else A._backend
    with xp.untraced():
        drawn = xp.to_numpy(xp.random_bytes("sample_neighbors", seed, A._array), "sample_neighbors")
    number = int.from_bytes(drawn.tobytes(), "little", signed=True)
    return A._apply_sparse("sample_neighbors", nodes=nodes, k=k, seed=number)


@uncompiled
def partition(A: SparseTensor | Pattern, parts: int) -> Any:
    """The part of each row of a square matrix, from 0 to `parts - 1`, as an array of integers.

    Few stored entries have their row and column in different parts. The parts' sizes are within 3%
    of their mean, or are the mean rounded. Values play no role, and the result is always the same.
    The array is of `A`'s framework, or NumPy's for a pattern.
    """
    if isinstance(A, Pattern):
        return _core.partition(A._native, parts, 0)
    A = _matrix("partition", A)
    found = _core.partition(A._pattern._native, parts, A._backend.threads())
    return A._backend.copied_from_numpy(found, A.device)
