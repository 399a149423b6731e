"""Constructors. They copy their arguments, accept any order, and sum duplicates."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _core
from .._arguments.arrays import as_array, as_values
from .._arguments.indices import index_array, layout_name
from .._backends.base import Array, Shape, is_compiling, uncompiled
from .._backends.select import backend_of
from .._engine import eager
from .._engine.pattern import Pattern, wrapped
from .._pickling import packed, pickled, unpacked, unpickled
from .tensor import SparseTensor


def assembled(assembly: _core.Assembly, values: Array, batch_dims: int = 0) -> SparseTensor:
    call = assembly.call(values.shape, batch_dims)
    tensor: SparseTensor = SparseTensor._wrapped(eager.run(backend_of(values), call, [values]))
    return tensor


def finished(tensor: SparseTensor, requires_grad: bool) -> SparseTensor:
    """A leaf if one is asked for. Values that already have a history keep it."""
    if not requires_grad:
        return tensor
    if tensor.requires_grad:
        tensor.values().retain_grad()
        return tensor
    # Detaching would drop a tangent of forward mode.
    has_tangent = tensor._backend.autodiff.has_derivative(tensor.values())
    return (tensor.clone() if has_tangent else tensor.detach()).requires_grad_()


def _either(operation: str, shape: Any, size: Any) -> Any:
    if shape is not None and size is not None:
        raise TypeError(f"{operation}: shape and size are one argument, but both are given")
    return size if shape is None else shape


def _ones_for(indices: Any) -> Any:
    """A value for each entry. Python's numbers leave the framework to the other arguments."""
    array = as_array("coo_tensor", "indices", indices)
    xp, shape = backend_of(array), tuple(array.shape[-1:])
    if xp.name == "numpy":
        return np.ones(shape) if isinstance(indices, np.ndarray) else np.ones(shape).tolist()
    return xp.cast(xp.full(shape, 1, array), xp.default_float())


def _at_once(
    name: str, values: Any, args: tuple[Any, ...], dtype: Any, device: Any, requires_grad: bool
) -> SparseTensor | None:
    """The tensor, if the backend's shortcut can make it from the arguments as they are."""
    backend = backend_of(values)
    is_plain = requires_grad is False or (requires_grad is True and backend.name == "torch")
    if not is_plain or dtype is not None or device is not None:
        return None
    found = backend.dispatcher.fast_path(name, [values], args, None)
    if found is None:
        return None
    tensor = SparseTensor._wrapped((eager.result_of(found[0]), found[1], None))
    return finished(tensor, requires_grad)


def _coordinates(
    reusable: bool, indices: Any, shape: Any, layout: Any, blocksize: Any
) -> _core.Assembly:
    array = index_array("Assembly" if reusable else "coo_tensor", "indices", indices)
    if array.ndim == 1:
        # A flat list is one sparse dimension, but an empty one fits every dimension of the shape.
        count = 1 if shape is None or array.size else max(len(shape), 1)
        array = array.reshape(count, array.size)
    options = (shape, layout_name(layout) or "coo", blocksize, backend_of(indices).threads())
    return _core.Assembly.coordinates(reusable, array, *options)


def _broadcast(indices: Any) -> tuple[Any, Shape]:
    """Indices as `(sparse_dim, count)`, and the axes that the count stands for, if several."""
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
    """Indices that are sorted once, for values that arrive again and again in their order.

    `Assembly(indices, shape)(values)` is `coo_tensor(indices, values, shape)`, in `layout` if one
    is given. Every result shares `pattern`, and with it the plans cached there.

    `indices` may also be a sequence of arrays that broadcast, one for each sparse dimension. Values
    then have that shape in place of their axis of entries: with `(cells[:, :, None], cells[:, None,
    :])` they are element matrices.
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
        self._native = _coordinates(True, indices, shape, layout, blocksize)
        self._pattern, self._dense = wrapped(self._native.pattern), self._native.dense

    @property
    def pattern(self) -> Pattern:
        """The pattern of every result."""
        return self._pattern

    def __call__(self, values: Any, batch_dims: int = 0) -> SparseTensor:
        """Sums `values` into place. Their first `batch_dims` axes become a batch."""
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
            result = SparseTensor._run("assemble", [array], (batch_dims, False, self._dense), masks)
            tensor: SparseTensor = SparseTensor._wrapped(result)
            return tensor
        return assembled(self._native, array, batch_dims)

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

    `shape` includes the dense dimensions, and by default just holds the indices. The result is
    differentiable in `values`, and each duplicate gets the full gradient of its entry. Without
    `values` they are ones, of the default floating type of the framework of `indices`.

    `size` is PyTorch's name for `shape`. Indices are always checked and sorted, whatever its
    `check_invariants` and `is_coalesced` say.
    """
    shape = _either("coo_tensor", shape, size)
    if type(values).__name__ == "Size":
        raise TypeError("coo_tensor: values is a `torch.Size`; to leave them out, write `shape=`")
    if values is None:
        values = _ones_for(indices)
    made = _at_once("coo_tensor", values, (indices, shape), dtype, device, requires_grad)
    if made is not None:
        return made
    array = as_values("coo_tensor", values, dtype, device, requires_grad)
    return finished(
        assembled(_coordinates(False, indices, shape, None, None), array), requires_grad
    )


@uncompiled
def compressed_tensor(
    layout: str,
    arrays: tuple[Any, Any, Any],
    shape: Sequence[int] | None,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> SparseTensor:
    name = f"{layout}_tensor"
    made = _at_once(name, arrays[2], (*arrays[:2], shape), dtype, device, requires_grad)
    if made is not None:
        return made
    names = ("ccol_indices", "row_indices") if layout[2] == "c" else ("crow_indices", "col_indices")
    values = as_values(name, arrays[2], dtype, device, requires_grad)
    indices = [index_array(name, names[k], arrays[k]) for k in range(2)]
    assembly = _core.Assembly.compressed(
        layout, indices, shape, values.shape, backend_of(values).threads()
    )
    return finished(assembled(assembly, values), requires_grad)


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
    return compressed_tensor(
        "csr", arrays, _either("csr_tensor", shape, size), dtype, device, requires_grad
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
    return compressed_tensor(
        "csc", arrays, _either("csc_tensor", shape, size), dtype, device, requires_grad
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
    return compressed_tensor(
        "bsr", arrays, _either("bsr_tensor", shape, size), dtype, device, requires_grad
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
    return compressed_tensor(
        "bsc", arrays, _either("bsc_tensor", shape, size), dtype, device, requires_grad
    )
