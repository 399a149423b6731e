"""Building a tensor from index arrays and values, for the constructors and the conversions.

The conversions cannot import `SparseTensor`, so the class is passed as `kind`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .. import _core
from .._arguments.arrays import as_values
from .._arguments.indices import index_array, layout_name
from .._backends.base import Array, uncompiled
from .._backends.select import backend_of
from .._engine import eager
from .base import T
from .methods import autograd


def assemble(kind: type[T], assembly: _core.Assembly, values: Array, batch_dims: int = 0) -> T:
    call = assembly.call(values.shape, batch_dims)
    tensor: T = kind._wrapped(eager.run(backend_of(values), call, [values]))
    return tensor


def with_requires_grad(tensor: T, requires_grad: bool) -> T:
    """Applies a constructor's `requires_grad`. Values that are already in a graph stay in it."""
    if not requires_grad:
        return tensor
    if autograd.requires_grad(tensor):
        tensor._read("values").retain_grad()
        return tensor
    # Detaching would drop a tangent of forward mode.
    has_tangent = tensor._backend.autodiff.has_derivative(tensor._read("values"))
    return autograd.requires_grad_(
        autograd.clone(tensor) if has_tangent else autograd.detach(tensor)
    )


def _fast_path(
    kind: type[T],
    arguments: eager.Arguments,
    values: Any,
    dtype: Any,
    device: Any,
    requires_grad: bool,
) -> T | None:
    """The tensor from one native call, or None if the arguments need converting first."""
    backend = backend_of(values)
    is_plain = requires_grad is False or (requires_grad is True and backend.name == "torch")
    if not is_plain or dtype is not None or device is not None:
        return None
    found = backend.dispatcher.fast_path(None, [values], arguments, None)
    return (
        None if found is None else with_requires_grad(kind._from_fast_path(*found), requires_grad)
    )


def from_coordinates(
    reusable: bool, indices: Any, shape: Any, layout: Any, blocksize: Any
) -> _core.Assembly:
    """The core's plan for sorting and summing values at `indices`."""
    array = index_array("Assembly" if reusable else "coo_tensor", "indices", indices)
    if array.ndim == 1:
        # A flat list is one sparse dimension, but an empty one fits every dimension of the shape.
        count = 1 if shape is None or array.size else max(len(shape), 1)
        array = array.reshape(count, array.size)
    options = (shape, layout_name(layout) or "coo", blocksize, backend_of(indices).threads())
    return _core.Assembly.coordinates(reusable, array, *options)


def coo(
    kind: type[T],
    indices: Any,
    values: Any,
    shape: Sequence[int] | None,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> T:
    """`coo_tensor`, once its optional arguments are resolved."""
    arguments = {"layout": "coo", "arrays": (indices,), "shape": shape}
    made = _fast_path(kind, arguments, values, dtype, device, requires_grad)
    if made is not None:
        return made
    array = as_values("coo_tensor", values, dtype, device, requires_grad)
    return with_requires_grad(
        assemble(kind, from_coordinates(False, indices, shape, None, None), array), requires_grad
    )


@uncompiled
def compressed(
    kind: type[T],
    layout: str,
    arrays: tuple[Any, Any, Any],
    shape: Sequence[int] | None,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> T:
    """`csr_tensor`, or that of another compressed layout. `arrays` are offsets, indices, values."""
    arguments = {"layout": layout, "arrays": arrays[:2], "shape": shape}
    made = _fast_path(kind, arguments, arrays[2], dtype, device, requires_grad)
    if made is not None:
        return made
    name = f"{layout}_tensor"
    names = ("ccol_indices", "row_indices") if layout[2] == "c" else ("crow_indices", "col_indices")
    values = as_values(name, arrays[2], dtype, device, requires_grad)
    indices = [index_array(name, names[k], arrays[k]) for k in range(2)]
    assembly = _core.Assembly.compressed(
        layout, indices, shape, values.shape, backend_of(values).threads()
    )
    return with_requires_grad(assemble(kind, assembly, values), requires_grad)
