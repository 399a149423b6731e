"""Conversion to and from SciPy's sparse arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse

from ..assemble import compressed, coo
from ..base import T, TensorBase
from ..methods.conversions import numpy_values, to_sparse


def from_scipy(kind: type[T], x: Any) -> T:
    if not scipy.sparse.issparse(x):
        raise TypeError(
            f"a {type(x).__name__} has no stored entries, but a sparse matrix is needed; pass the "
            "matrix itself, or for a function take `sparsa.jacobian`"
        )
    if x.format in ("csr", "csc", "bsr") and x.ndim == 2:
        # SciPy allows spare room after the last entry.
        end = int(x.indptr[-1:].max(initial=0))
        return compressed(kind, x.format, (x.indptr, x.indices[:end], x.data[:end]), x.shape)
    triplets = x.tocoo()
    return coo(kind, np.stack(triplets.coords), triplets.data, triplets.shape)


def to_scipy(tensor: TensorBase) -> Any:
    if not tensor.ndim:
        raise ValueError("to_scipy: the tensor has no dimensions, but SciPy needs at least one")
    tensor = tensor._like(numpy_values(tensor, "to_scipy"))
    if tensor.layout == "bsc":
        tensor = to_sparse(tensor, layout="bsr", blocksize=tensor.blocksize)
    if tensor.layout != "coo" and tensor.ndim == 2:
        offsets, indices = tensor.pattern._arrays()
        make = getattr(scipy.sparse, f"{tensor.layout}_array")
        return make((tensor._array.copy(), indices, offsets), shape=tensor.shape)
    flat = tensor._apply_sparse("to_flat_coo", hybrid=False)
    return scipy.sparse.coo_array(
        (flat._array.copy(), tuple(flat.pattern._native.indices())), shape=flat.shape
    )
