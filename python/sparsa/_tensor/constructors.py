"""The public constructors. They copy their arguments, accept any order, and sum duplicates."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._arguments.arrays import as_array
from .._arguments.indices import index_array
from .._backends.base import Shape, is_compiling, uncompiled
from .._backends.select import backend_of
from .._engine.pattern import Pattern, wrapped
from .._pickling import packed, pickled, unpacked, unpickled
from .assemble import assemble, compressed, coo, from_coordinates
from .convert import any_array
from .tensor import SparseTensor


def _either(operation: str, shape: Any, size: Any) -> Any:
    if shape is not None and size is not None:
        raise TypeError(f"{operation}: shape and size are one argument, but both are given")
    return size if shape is None else shape


def _ones_for(indices: Any) -> Any:
    """A one for each entry. For a list of indices it is a list, which fits any backend."""
    array = as_array("coo_tensor", "indices", indices)
    xp, shape = backend_of(array), tuple(array.shape[-1:])
    if xp.name == "numpy":
        return np.ones(shape) if isinstance(indices, np.ndarray) else np.ones(shape).tolist()
    return xp.cast(xp.full(shape, 1, array), xp.default_float())


def _broadcast(indices: Any) -> tuple[Any, Shape]:
    """Indices as `(sparse_dim, count)`, and the shape that was flattened into `count`, if any."""
    if isinstance(indices, (tuple, list)) and any(_has_axes(own) for own in indices):
        arrays = [index_array("Assembly", "indices", own) for own in indices]
        try:
            indices = np.stack(np.broadcast_arrays(*arrays))
        except ValueError:
            shapes = [own.shape for own in arrays]
            raise ValueError(f"Assembly: indices of shapes {shapes} do not broadcast") from None
    if getattr(indices, "ndim", 0) < 3:
        return indices, ()
    grid = tuple(indices.shape[1:])
    return indices.reshape(len(indices), math.prod(grid)), grid


def _has_axes(index: Any) -> bool:
    return isinstance(index, (tuple, list)) or getattr(index, "ndim", 0) > 0


class Assembly:
    """Sorts indices once, in order to build many tensors from values in the original order.

    `Assembly(indices, shape)(values)` is `coo_tensor(indices, values, shape)`, in `layout` if one
    is given. Every result shares `pattern`, and with it the plans cached there.

    `indices` may also be a sequence of arrays that broadcast, one for each sparse dimension. The
    values then have the broadcast shape in place of their `nnz` axis. For example, with `(cells[:,
    :, None], cells[:, None, :])` they are the element matrices of a finite element mesh.
    """

    @uncompiled
    def __init__(
        self,
        indices: Any,
        shape: Sequence[int] | None = None,
        *,
        layout: Any = None,
        blocksize: Sequence[int] | None = None,
    ) -> None:
        indices, self._grid = _broadcast(indices)
        self._native = from_coordinates(True, indices, shape, layout, blocksize)
        self._pattern, self._dense = wrapped(self._native.pattern), self._native.dense

    @property
    def pattern(self) -> Pattern:
        """The pattern of every result."""
        return self._pattern

    def __call__(self, values: Any, batch_dims: int = 0) -> SparseTensor:
        """Sums `values` into their positions. Their first `batch_dims` axes become a batch."""
        array = as_array("Assembly", "values", values)
        if self._grid and isinstance(batch_dims, int):
            shape, end = tuple(array.shape), batch_dims + len(self._grid)
            if shape[batch_dims:end] == self._grid:
                array = array.reshape(*shape[:batch_dims], math.prod(self._grid), *shape[end:])
            elif shape[batch_dims : batch_dims + 1] != (math.prod(self._grid),):
                raise ValueError(f"Assembly: values has shape {shape}, but {self._grid} is needed")
        if is_compiling():
            from .._engine.graph import incidence_of

            masks = [(mask, (), ()) for mask in (self._pattern, incidence_of(self._native))]
            arguments = {"batch_dims": batch_dims, "blocks": False, "dense": self._dense}
            result = SparseTensor._run("assemble", [array], arguments, masks)
            tensor: SparseTensor = SparseTensor._wrapped(result)
            return tensor
        return assemble(SparseTensor, self._native, array, batch_dims)

    def __copy__(self) -> Assembly:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Assembly:
        return self

    def __getstate__(self) -> dict[str, Any]:
        indices = self._pattern._native.indices()[:, self._native.slots()]
        return pickled(
            indices=packed(indices.reshape(len(indices), *self._grid) if self._grid else indices),
            shape=self._pattern.shape,
            layout=self._pattern._layout,
            blocksize=self._pattern.blocksize,
        )

    def __setstate__(self, state: object) -> None:
        stored, shape, layout, blocksize = unpickled(
            "Assembly", state, indices=dict, shape=tuple, layout=str, blocksize=tuple
        )
        indices = unpacked("Assembly", stored)
        Assembly.__init__(self, indices, shape, layout=layout, blocksize=blocksize)


@uncompiled
def coo_tensor(
    indices: Any,
    values: Any = None,
    shape: Sequence[int] | None = None,
    *,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
    size: Sequence[int] | None = None,
    check_invariants: bool | None = None,
    is_coalesced: bool | None = None,
) -> SparseTensor:
    """A tensor from `indices` of shape `(sparse_dim, nnz)` and `values` of shape `(nnz, *dense)`.

    `shape` includes the dense dimensions, and by default is the smallest that fits the indices. The
    result is differentiable in `values`, and each duplicate gets the full gradient of its entry.
    Without `values` they are ones, of the default floating type of the framework of `indices`.

    `size` is PyTorch's name for `shape`. PyTorch's `check_invariants` and `is_coalesced` are
    accepted and ignored: indices are always checked and sorted.
    """
    shape = _either("coo_tensor", shape, size)
    if type(values).__name__ == "Size":
        raise TypeError("coo_tensor: values is a `torch.Size`; to leave them out, write `shape=`")
    if values is None:
        values = _ones_for(indices)
    return coo(SparseTensor, indices, values, shape, dtype, device, requires_grad)


def csr_tensor(
    crow_indices: Any,
    col_indices: Any,
    values: Any,
    shape: Sequence[int] | None = None,
    *,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
    size: Sequence[int] | None = None,
    check_invariants: bool | None = None,
) -> SparseTensor:
    """A matrix from row offsets, column indices and values; otherwise as `coo_tensor`."""
    arrays = (crow_indices, col_indices, values)
    return compressed(
        SparseTensor,
        "csr",
        arrays,
        _either("csr_tensor", shape, size),
        dtype,
        device,
        requires_grad,
    )


def csc_tensor(
    ccol_indices: Any,
    row_indices: Any,
    values: Any,
    shape: Sequence[int] | None = None,
    *,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
    size: Sequence[int] | None = None,
    check_invariants: bool | None = None,
) -> SparseTensor:
    """A matrix from column offsets, row indices and values; otherwise as `coo_tensor`."""
    arrays = (ccol_indices, row_indices, values)
    return compressed(
        SparseTensor,
        "csc",
        arrays,
        _either("csc_tensor", shape, size),
        dtype,
        device,
        requires_grad,
    )


def bsr_tensor(
    crow_indices: Any,
    col_indices: Any,
    values: Any,
    shape: Sequence[int] | None = None,
    *,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
    size: Sequence[int] | None = None,
    check_invariants: bool | None = None,
) -> SparseTensor:
    """As `csr_tensor`, with indices of blocks and `values` of shape `(blocks, rows, cols)`."""
    arrays = (crow_indices, col_indices, values)
    return compressed(
        SparseTensor,
        "bsr",
        arrays,
        _either("bsr_tensor", shape, size),
        dtype,
        device,
        requires_grad,
    )


def bsc_tensor(
    ccol_indices: Any,
    row_indices: Any,
    values: Any,
    shape: Sequence[int] | None = None,
    *,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
    size: Sequence[int] | None = None,
    check_invariants: bool | None = None,
) -> SparseTensor:
    """As `csc_tensor`, with indices of blocks and `values` of shape `(blocks, rows, cols)`."""
    arrays = (ccol_indices, row_indices, values)
    return compressed(
        SparseTensor,
        "bsc",
        arrays,
        _either("bsc_tensor", shape, size),
        dtype,
        device,
        requires_grad,
    )


def to_sparse(
    x: Any,
    sparse_dim: int | None = None,
    *,
    layout: Any = None,
    blocksize: Sequence[int] | None = None,
) -> SparseTensor:
    """A sparse tensor from a dense array, or a sparse one of SciPy, pydata/sparse, PyTorch or JAX.

    From a dense array it stores the positions in the first `sparse_dim` dimensions at which the
    array is not all zero, by default as COO. Those entries get the gradient. A sparse array keeps
    its stored zeros, and by default its layout.
    """
    return any_array.to_sparse(SparseTensor, x, sparse_dim, layout, blocksize)
