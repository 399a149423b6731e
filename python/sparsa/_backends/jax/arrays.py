"""JAX's dense arrays."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import NDArray

from ... import _core
from ..._errors import OutOfRangeError, traced_pattern
from ..arrays import Arrays
from ..base import DTYPES, Array, Leaves, Shape, dtype_name
from . import private

_T = TypeVar("_T")
_SCATTERS = {"sum": lax.scatter_add, "amax": lax.scatter_max, "amin": lax.scatter_min}
_TRUSTED = lax.GatherScatterMode.PROMISE_IN_BOUNDS


class JaxArrays(Arrays):
    name = "jax"
    module = jnp
    places_operands = True
    gains_from_order = True

    def from_numpy(self, array: NDArray[Any], device: Any = None) -> Array:
        # A constant that is committed to no device moves to that of the other operands. JAX may
        # read the NumPy array much later, so it gets a copy.
        with self.untraced():
            return jax.device_put(_narrowed(array))

    def to_numpy(self, array: Array, operation: str) -> NDArray[Any]:
        numbers = private.concrete(array)
        if numbers is None:
            raise traced_pattern(operation, "JAX")
        return np.asarray(numbers)

    def untraced(self) -> contextlib.AbstractContextManager[None]:
        return jax.ensure_compile_time_eval()

    def to(self, array: Array, dtype: Any = None, device: Any = None) -> Array:
        if dtype is not None and array.dtype.name != dtype_name(dtype):
            array = array.astype(dtype_name(dtype))
        if device is None or device == self.device(array):
            return array
        return jax.device_put(array, _device_named(device) if isinstance(device, str) else device)

    def dtype(self, array: Array) -> str:
        dtype = array.dtype
        # Random keys and `float0` may sit in a tree beside the arrays that we compute with.
        if not isinstance(dtype, np.dtype):
            return str(dtype)
        name = dtype_name(dtype)
        if name not in DTYPES and dtype != jax.float0:
            raise TypeError(f"values of type {name} are not supported")
        return name

    def device(self, array: Array) -> Any:
        return None if isinstance(array, jax.core.Tracer) else array.device

    def may_be_rearranged(self, array: Array) -> bool:
        return isinstance(array, jax.core.Tracer)

    def default_float(self) -> str:
        return dtype_name(jax.dtypes.canonicalize_dtype(np.float64))

    def widest_int(self) -> str:
        return dtype_name(jax.dtypes.canonicalize_dtype(np.int64))

    def detach(self, array: Array) -> Array:
        return lax.stop_gradient(array)

    def random_bytes(self, operation: str, seed: Any, like: Array) -> Array:
        if seed is None:
            raise ValueError(
                f"{operation}: under JAX, drawing at random needs a random key as `seed`"
            )
        if not isinstance(seed, jax.Array):
            return jnp.asarray(super().random_bytes(operation, seed, like))
        is_number = seed.ndim == 0 and jnp.issubdtype(seed.dtype, jnp.integer)
        return jax.random.bits(jax.random.key(seed) if is_number else seed, (8,), jnp.uint8)

    def function(self, name: str) -> Callable[..., Array]:
        if name in ("erf", "erfinv"):
            return jax.scipy.special.erf if name == "erf" else jax.scipy.special.erfinv
        return super().function(name)

    def resident(self, array: NDArray[Any], like: Array) -> Array:
        return self.from_numpy(array)

    def checked_indices(self, index: Array, size: int, ignored: int | None) -> Array:
        check = functools.partial(super().checked_indices, size=size, ignored=ignored)
        if not isinstance(index, jax.core.Tracer):
            return check(index)
        # XLA's gathers never fail. Only a wrong index goes to the host, which raises.
        kind = jax.ShapeDtypeStruct(index.shape, index.dtype)
        return lax.cond(
            self.are_out_of_range(index, size, ignored).any(),
            lambda: jax.pure_callback(check, kind, index, vmap_method="sequential"),
            lambda: index,
        )

    def gather(self, array: Array, index: Array) -> Array:
        *batch, size, width = array.shape
        if not size:
            return jnp.zeros_like(array)
        dims = lax.GatherDimensionNumbers(*_indexed_axes(array))
        return lax.gather(array, index[:, None], dims, (*batch, 1, width), mode=_TRUSTED)

    def scatter(
        self, total: Array, index: Array, terms: Array, reduce: str = "sum", is_sorted: bool = False
    ) -> Array:
        if not terms.size:
            return total
        dims = lax.ScatterDimensionNumbers(*_indexed_axes(total))
        combine = _SCATTERS[reduce]
        return combine(
            total, index[:, None], terms, dims, indices_are_sorted=is_sorted, mode=_TRUSTED
        )

    def folded(
        self, count: int, length: int, step: Callable[[Array, Any], Array], total: Array
    ) -> Array:
        if not self._rolls(count, length):
            return super().folded(count, length, step, total)
        whole = count // length
        total = lax.fori_loop(0, whole, lambda k, own: step(own, jax.ds(k * length, length)), total)
        return step(total, slice(whole * length, count)) if count % length else total

    def joined(self, count: int, length: int, part: Callable[[Any], Array]) -> Array:
        if not self._rolls(count, length):
            return super().joined(count, length, part)

        def step(rows: Array, chunk: Any) -> Array:
            return lax.dynamic_update_slice_in_dim(rows, part(chunk), chunk.start, rows.ndim - 2)

        kind = jax.eval_shape(lambda: part(slice(length)))
        empty = jnp.zeros((*kind.shape[:-2], count, kind.shape[-1]), kind.dtype)
        return self.folded(count, length, step, empty)

    def _rolls(self, count: int, length: int) -> bool:
        """Whether chunks become a loop of the program. Outside one, a loop would be compiled."""
        return count > 2 * length and self.is_traced(jnp.zeros(()))

    def wide_integers(self) -> contextlib.AbstractContextManager[Any]:
        context: contextlib.AbstractContextManager[Any] = jax.enable_x64(True)
        return context

    def is_traced(self, array: Array) -> bool:
        return isinstance(array, jax.core.Tracer)

    def loop(
        self, proceeds: Callable[[_T], Array], body: Callable[[_T], _T], state: _T, stride: int
    ) -> _T:
        if any(map(self.is_traced, jax.tree.leaves(state))):
            return lax.while_loop(proceeds, body, state)
        return super().loop(proceeds, body, state, stride)

    def either(self, flag: Array, outputs: Leaves, otherwise: Callable[[], Leaves]) -> Leaves:
        if not self.is_traced(flag):
            return super().either(flag, outputs, otherwise)
        chosen: Leaves = lax.cond(flag, lambda: outputs, otherwise)
        return chosen

    def called_back(self, step: _core.HostStep, arrays: Leaves) -> Leaves:
        # The callback may run on a thread where 64-bit types are off, and JAX would narrow them.
        # So arrays travel as bytes.
        kinds = [(x.dtype, x.shape) for x in arrays]
        latest = [np.zeros(0, np.int64)]

        def on_bytes(*given: Array) -> Leaves:
            pairs = zip(given, kinds, strict=True)
            typed = [np.ascontiguousarray(x).view(own).reshape(shape) for x, (own, shape) in pairs]
            outputs, left = step.run(typed, latest[0].tolist(), 0)
            latest[:] = latest if left is None else [left]
            return [output.ravel().view(np.uint8) for output in outputs]

        wanted = [(np.dtype(own or arrays[0].dtype), tuple(shape)) for shape, own in step.outputs]
        sizes = [math.prod(shape) * own.itemsize for own, shape in wanted]
        types = [jax.ShapeDtypeStruct((size,), np.uint8) for size in sizes]
        outputs = jax.pure_callback(on_bytes, types, *[x.ravel().view(np.uint8) for x in arrays])
        return [x.view(own).reshape(shape) for x, (own, shape) in zip(outputs, wanted, strict=True)]


def _indexed_axes(array: Array) -> tuple[Shape, Shape, Shape]:
    """XLA's dimension numbers for a gather or scatter along the second-last axis."""
    axis = array.ndim - 2
    return (*range(axis), axis + 1), (axis,), (axis,)


def _narrowed(array: NDArray[Any]) -> NDArray[Any]:
    """A copy in JAX's canonical dtype. It raises where JAX would let integers wrap around."""
    narrow = np.array(array, jax.dtypes.canonicalize_dtype(array.dtype))
    if array.dtype.kind in "iu" and narrow.dtype != array.dtype and (narrow != array).any():
        raise OutOfRangeError(
            f"the integer {array[narrow != array][0]} does not fit JAX's {narrow.dtype}; turn on "
            "`jax_enable_x64`"
        )
    return narrow


def _device_named(name: str) -> Any:
    platform, _, number = name.partition(":")
    try:
        return jax.local_devices(backend=platform)[int(number or 0)]
    except (RuntimeError, IndexError, ValueError):
        raise ValueError(f"to: JAX has no device {name!r}") from None


ARRAYS = JaxArrays()
