"""Converting a dense array, or a sparse array of any library, to a sparse tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._arguments.arrays import as_array, is_foreign_sparse, is_from
from ..._arguments.indices import layout_name
from ..._backends.base import uncompiled
from ..._backends.select import backend_of
from ..assemble import coo
from ..base import T, TensorBase
from ..methods import conversions
from ..methods.shaping import broadcast_to


def to_sparse(
    kind: type[T],
    x: Any,
    sparse_dim: int | None = None,
    layout: Any = None,
    blocksize: Sequence[int] | None = None,
) -> T:
    """`sparsa.to_sparse`."""
    if not isinstance(x, TensorBase):
        if not is_foreign_sparse(x):
            return _from_dense(kind, x, sparse_dim, layout_name(layout), blocksize)
        x = _from_foreign(kind, x)
    converted: T = conversions.to_sparse(x, sparse_dim, layout=layout, blocksize=blocksize)
    return converted


@uncompiled
def _from_dense(
    kind: type[T], x: Any, sparse_dim: int | None, layout: str | None, blocksize: Any
) -> T:
    array = as_array("to_sparse", "x", x)
    xp = backend_of(array)
    xp.check_storage("to_sparse", array)
    compact = xp.unexpanded(array)
    if compact is not array:
        count = (
            min(2, array.ndim) if sparse_dim is None and layout not in (None, "coo") else sparse_dim
        )
        repeated = broadcast_to(_from_dense(kind, compact, count, None, None), *array.shape)
        return conversions.to_sparse(repeated, layout=layout, blocksize=blocksize)
    with xp.untraced():
        nonzero = xp.to_numpy(array != 0, "to_sparse")
    result: T = kind._apply(
        "to_sparse",
        [array],
        sparse_dim=sparse_dim,
        layout=layout,
        blocksize=blocksize,
        nonzero=nonzero,
    )
    return result


@uncompiled
def _from_foreign(kind: type[T], x: Any) -> T:
    if backend_of(x).name == "torch":
        from .torch_sparse import from_torch_sparse

        return from_torch_sparse(kind, x)
    if is_from(x, "sparse"):
        return _from_pydata(kind, x)
    if is_from(x, "jax"):
        from .jax_sparse import from_jax_sparse

        return from_jax_sparse(kind, x)
    from .scipy import from_scipy

    return from_scipy(kind, x)


def _from_pydata(kind: type[T], x: Any) -> T:
    if x.fill_value != 0:
        raise ValueError(
            f"to_sparse: x has the fill_value {x.fill_value}, but unstored positions are zeros "
            "here; convert `x - x.fill_value`, or `x.todense()`"
        )
    triplets = x.asformat("coo")
    tensor = coo(kind, triplets.coords, triplets.data, triplets.shape)
    compressed = tuple(getattr(x, "compressed_axes", None) or ()) if x.ndim == 2 else ()
    return (
        conversions.to_sparse(tensor, layout=("csr", "csc")[compressed[0]])
        if compressed
        else tensor
    )
