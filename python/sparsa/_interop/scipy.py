"""Conversion to and from SciPy's sparse arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse

from .._tensor.build import compressed_tensor, coo_tensor
from .._tensor.tensor import SparseTensor


def from_scipy(x: Any) -> SparseTensor:
    if not scipy.sparse.issparse(x):
        raise TypeError(
            f"a {type(x).__name__} has no stored entries, but a sparse matrix is needed; pass the "
            "matrix itself, or for a function take `sparsa.jacobian`"
        )
    if x.format in ("csr", "csc", "bsr") and x.ndim == 2:
        # SciPy allows spare room after the last entry.
        end = int(x.indptr[-1:].max(initial=0))
        return compressed_tensor(x.format, (x.indptr, x.indices[:end], x.data[:end]), x.shape)
    coo = x.tocoo()
    return coo_tensor(np.stack(coo.coords), coo.data, coo.shape)


def to_scipy(tensor: SparseTensor) -> Any:
    if not tensor.ndim:
        raise ValueError("to_scipy: the tensor has no dimensions, but SciPy needs at least one")
    tensor = tensor._like(tensor._constant("to_scipy"))
    if tensor.layout == "bsc":
        tensor = tensor.to_sparse(layout="bsr", blocksize=tensor.blocksize)
    if tensor.layout != "coo" and tensor.ndim == 2:
        offsets, indices = tensor.pattern._arrays()
        make = getattr(scipy.sparse, f"{tensor.layout}_array")
        return make((tensor.values().copy(), indices, offsets), shape=tensor.shape)
    flat = tensor._shaped("to_flat_coo", False)
    return scipy.sparse.coo_array((flat.values().copy(), tuple(flat.indices())), shape=flat.shape)
