"""Converting anything to a sparse tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._arguments.arrays import as_array, is_foreign_sparse
from .._arguments.indices import layout_name
from .._backends.base import uncompiled
from .._backends.select import backend_of
from .._tensor.tensor import SparseTensor


def to_sparse(
    x: Any,
    sparse_dim: int | None = None,
    *,
    layout: Any = None,
    blocksize: Sequence[int] | None = None,
) -> SparseTensor:
    """A sparse tensor from a dense array, or from a sparse one of SciPy, PyTorch or JAX.

    A dense array keeps the positions of its first `sparse_dim` dimensions at which it is not all
    zero, as COO by default, and those entries get the gradient. A sparse one keeps its stored
    zeros, and by default its layout.
    """
    if not isinstance(x, SparseTensor):
        if not is_foreign_sparse(x):
            return _from_dense(x, sparse_dim, layout_name(layout), blocksize)
        x = _from_foreign(x)
    converted: SparseTensor = x.to_sparse(sparse_dim, layout=layout, blocksize=blocksize)
    return converted


@uncompiled
def _from_dense(x: Any, *options: Any) -> SparseTensor:
    array = as_array("to_sparse", "x", x)
    xp = backend_of(array)
    with xp.untraced():
        nonzero = xp.to_numpy(array != 0, "to_sparse")
    result: SparseTensor = SparseTensor._apply("to_sparse", [array], *options, nonzero)
    return result


@uncompiled
def _from_foreign(x: Any) -> SparseTensor:
    if backend_of(x).name == "torch":
        from .torch_sparse import from_torch_sparse

        return from_torch_sparse(x)
    if any(kind.__module__.startswith("jax") for kind in type(x).__mro__):
        from .jax_sparse import from_jax_sparse

        return from_jax_sparse(x)
    from .scipy import from_scipy

    return from_scipy(x)
