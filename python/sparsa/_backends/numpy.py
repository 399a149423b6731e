"""The NumPy backend, which has no derivatives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from . import portable
from .arrays import without_repeats
from .base import Array, Leaves, Ran, Shape, dtype_name, is_compiling
from .interfaces import Backend, Dispatcher

_NATIVE = _core.Tensors.of_numpy(lambda call, arrays: portable.viewed(BACKEND, call, arrays))


class _Host(str):
    """NumPy's device. Unlike a plain `"cpu"`, it does not select PyTorch in a constructor."""

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


HOST = _Host("cpu")


class NumpyDispatcher(Dispatcher):
    def run(self, call: _core.Call, arrays: Leaves, residuals: Array = None) -> Ran:
        if call.is_view:
            return portable.viewed(BACKEND, call, arrays), None
        given = [] if residuals is None else residuals.tolist()
        return call.run([np.asarray(array) for array in arrays], given, 0)

    def fast_path(
        self, name: str | None, operands: Sequence[Any], arguments: dict[str, Any], mask: Any
    ) -> Any:
        # Iterative methods make many small products, which the general route would slow threefold.
        return _NATIVE.apply(name, operands, arguments, mask, 0, None)


class NumpyBackend(Backend):
    name = "numpy"
    module = np
    dispatcher = NumpyDispatcher()

    def from_numpy(self, array: NDArray[Any], device: Any = None) -> Array:
        return self.to(array, device=device)

    def to_numpy(self, array: Array, operation: str) -> NDArray[Any]:
        return np.asarray(array)

    def to(self, array: Array, dtype: Any = None, device: Any = None) -> Array:
        if device is not None and str(device) != "cpu":
            raise ValueError(f"to: NumPy has no device {device!r}; use `to_backend` first")
        return np.asarray(array, None if dtype is None else dtype_name(dtype))

    def argsort(self, array: Array) -> Array:
        return np.argsort(array, kind="stable")

    def device(self, array: Array) -> Any:
        return "cpu" if is_compiling() else HOST

    def unexpanded(self, array: Array) -> Array:
        is_readable = not is_compiling() and isinstance(array, np.ndarray)
        return without_repeats(array, array.strides) if is_readable else array

    def memory_order(self, array: Array) -> str:
        if is_compiling() or array.flags.c_contiguous:
            return "rows"
        return (
            "columns" if array.ndim > 1 and array.swapaxes(-1, -2).flags.c_contiguous else "strided"
        )

    def common_dtype(self, arrays: Leaves) -> str:
        # Booleans should not affect promotion, but in NumPy 1 they can widen a later scalar.
        return super().common_dtype([x for x in arrays if x.dtype != bool] or arrays)

    def expand(self, array: Array, shape: Shape) -> Array:
        # A broadcast view is read-only, and may become the values of a result.
        return np.broadcast_to(array, shape).copy()

    def function(self, name: str) -> Callable[..., Array]:
        if name in ("erf", "erfinv"):
            native = getattr(_core, name)
            return lambda x: native(x.astype(np.float64)).astype(np.result_type(x, np.float16))
        return super().function(name)


BACKEND: NumpyBackend = NumpyBackend()
