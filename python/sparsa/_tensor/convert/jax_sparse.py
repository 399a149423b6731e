"""Conversion to and from `jax.experimental.sparse`."""

from __future__ import annotations

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCOO, BCSR
from numpy.typing import NDArray

from ..._arguments.indices import index_array
from ..._backends.jax.backend import BACKEND
from ..assemble import coo
from ..base import T, TensorBase
from ..methods.conversions import to_sparse


def from_jax_sparse(kind: type[T], x: Any) -> T:
    """Drops the padding and sums duplicates. Batch dimensions become leading sparse ones."""
    if not isinstance(x, (BCOO, BCSR)):
        raise TypeError(f"to_sparse: x is JAX's {type(x).__name__}, but BCOO or BCSR is needed")
    indices = index_array("to_sparse", "indices", x.indices)
    if isinstance(x, BCSR):
        indices = np.stack(np.broadcast_arrays(_rows(x), indices), -1)
    count = x.n_batch + x.n_sparse
    listed, dense = (*x.shape[: x.n_batch], x.nse), x.shape[count:]
    total, sizes = math.prod(listed), np.array(x.shape[:count], np.int64)[:, None]
    own = np.broadcast_to(indices, (*listed, x.n_sparse)).reshape(total, x.n_sparse).T
    coordinates = np.concatenate([np.indices(listed)[:-1].reshape(x.n_batch, total), own])
    # As in JAX, a negative index counts from the end, and one out of range marks padding.
    coordinates = np.where(coordinates < 0, coordinates + sizes, coordinates)
    kept = np.flatnonzero(((coordinates >= 0) & (coordinates < sizes)).all(0))
    values = jnp.broadcast_to(x.data, (*listed, *dense)).reshape(total, *dense)
    tensor = coo(
        kind, coordinates[:, kept], values if len(kept) == total else values[kept], x.shape
    )
    return to_sparse(tensor, layout="csr") if isinstance(x, BCSR) and not x.n_batch else tensor


def _rows(x: BCSR) -> NDArray[Any]:
    """The row of each slot. Slots after the last offset are padding, and get one out of range."""
    offsets = index_array("to_sparse", "indptr", x.indptr)
    if offsets[..., 0].any() or (np.diff(offsets) < 0).any() or (offsets > x.nse).any():
        raise ValueError(f"to_sparse: indptr must rise from 0 to at most {x.nse}, but is {offsets}")
    rows = np.empty((*offsets.shape[:-1], x.nse), np.int64)
    for member in np.ndindex(offsets.shape[:-1]):
        rows[member] = np.searchsorted(offsets[member], np.arange(x.nse), "right") - 1
    return rows


def to_jax_sparse(tensor: TensorBase) -> Any:
    compressed = tensor.layout == "csr" and not tensor._batch
    tensor = tensor if compressed else tensor._apply_sparse("to_flat_coo", hybrid=True)
    values, arrays = tensor._checked("to_jax_sparse"), tensor.pattern._arrays()
    arrays = arrays[::-1] if compressed else [arrays[0].T]
    # JAX marks padding with the size of a dimension, so the type must hold that too.
    small = max((tensor.nnz, *tensor.pattern.shape)) <= np.iinfo(np.int32).max
    indices = [BACKEND.from_numpy(array.astype(np.int32) if small else array) for array in arrays]
    kind: Any = BCSR if compressed else BCOO
    with BACKEND.untraced():
        return kind(
            (values, *indices), shape=tensor.shape, indices_sorted=True, unique_indices=True
        )
