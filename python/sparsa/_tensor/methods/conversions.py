"""Changing the dtype, device, backend or layout."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._arguments.indices import layout_name
from ..._backends.base import DTYPES, Array, uncompiled
from ..._backends.select import backend_named
from ..base import T, TensorBase


def _is_dtype(target: Any) -> bool:
    if isinstance(target, str):
        return target in DTYPES
    return isinstance(target, type) or "dtype" in type(target).__name__.lower()


def to(
    self: T, *targets: Any, dtype: Any = None, device: Any = None, non_blocking: bool = False
) -> T:
    """Converts the values to a dtype, or moves them to a device, or both.

    `non_blocking` is accepted as in PyTorch, but the copy always finishes first.
    """
    for target in targets:
        # `nn.Module.to` passes None for what stays unchanged, and `non_blocking` by position.
        if target is None or isinstance(target, bool):
            continue
        if hasattr(target, "dtype") and hasattr(target, "ndim") and not isinstance(target, type):
            dtype, device = target.dtype, getattr(target, "device", None)
        elif _is_dtype(target):
            dtype = target
        else:
            device = target
    return self._to("to", dtype, device)


@uncompiled
def to_backend(self: T, backend: str) -> T:
    """A copy on the backend `"numpy"`, `"torch"` or `"jax"`; this tensor if it is there already.

    Derivatives do not cross between frameworks, so values that carry one must be detached.
    """
    target = backend_named(backend)
    if target is self._backend:
        return self
    return self._like(target.copied_from_numpy(np.array(numpy_values(self, "to_backend"))))


def numpy_values(self: TensorBase, operation: str) -> Any:
    """The values as a NumPy array. Raises if that would drop a derivative."""
    values = self._checked(operation)
    if self._backend.autodiff.has_derivative(values):
        raise ValueError(
            f"{operation}: the values carry a derivative that would be lost; `detach` first"
        )
    return self._backend.to_numpy(values, operation)


def to_dense(self: TensorBase) -> Array:
    """The dense array."""
    return self._apply_unary("to_dense")


def to_sparse(
    self: T, sparse_dim: int | None = None, *, layout: Any = None, blocksize: Any = None
) -> T:
    """Converts to another layout, or to another number of sparse dimensions.

    What is not given stays as it is, except that a new layout has blocks of 1 × 1 by default. If
    nothing changes, this tensor is returned.
    """
    result = self._apply_sparse(
        "to_sparse", sparse_dim=sparse_dim, layout=layout_name(layout), blocksize=blocksize
    )
    return self if result._array is self._array and result._pattern is self._pattern else result
