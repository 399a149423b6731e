"""Converting anything to a sparse tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._arguments.arrays import as_array, is_foreign_sparse, is_from
from .._arguments.indices import layout_name
from .._backends.base import uncompiled
from .._backends.select import backend_of
from .._tensor.build import coo_tensor
from .._tensor.tensor import SparseTensor


def to_sparse(
    x: Any,
    sparse_dim: int | None = None,
    *,
    layout: Any = None,
    blocksize: Sequence[int] | None = None,
) -> SparseTensor:
    """A sparse tensor from a dense array, or a sparse one of SciPy, pydata/sparse, PyTorch or JAX.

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
def _from_dense(x: Any, sparse_dim: int | None, layout: str | None, blocksize: Any) -> SparseTensor:
    array = as_array("to_sparse", "x", x)
    xp = backend_of(array)
    xp.check_storage("to_sparse", array)
    compact = xp.unexpanded(array)
    if compact is not array:
        count = (
            min(2, array.ndim) if sparse_dim is None and layout not in (None, "coo") else sparse_dim
        )
        repeated = _from_dense(compact, count, None, None).broadcast_to(*array.shape)
        return repeated.to_sparse(layout=layout, blocksize=blocksize)
    options = sparse_dim, layout, blocksize
    with xp.untraced():
        nonzero = xp.to_numpy(array != 0, "to_sparse")
    result: SparseTensor = SparseTensor._apply("to_sparse", [array], *options, nonzero)
    return result


@uncompiled
def _from_foreign(x: Any) -> SparseTensor:
    if backend_of(x).name == "torch":
        from .torch_sparse import from_torch_sparse

        return from_torch_sparse(x)
    if is_from(x, "sparse"):
        return _from_pydata(x)
    if is_from(x, "jax"):
        from .jax_sparse import from_jax_sparse

        return from_jax_sparse(x)
    from .scipy import from_scipy

    return from_scipy(x)


def _from_pydata(x: Any) -> SparseTensor:
    if x.fill_value != 0:
        raise ValueError(
            f"to_sparse: x has the fill_value {x.fill_value}, but unstored positions are zeros "
            "here; convert `x - x.fill_value`, or `x.todense()`"
        )
    coo = x.asformat("coo")
    tensor = coo_tensor(coo.coords, coo.data, coo.shape)
    compressed = tuple(getattr(x, "compressed_axes", None) or ()) if x.ndim == 2 else ()
    return tensor.to_sparse(layout=("csr", "csc")[compressed[0]]) if compressed else tensor
