"""The interface to a framework's dense arrays."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._errors import OutOfRangeError
from .base import COMPLEX, HALF, INEXACT, Array, Leaves, Shape, dtype_name

_T = TypeVar("_T")


class Arrays(ABC):
    """The dense arrays of a framework. Dtypes are passed as strings, with NumPy's names."""

    name: str
    module: Any
    """The namespace of the framework's array functions, which are called by NumPy's names."""
    places_operands = False
    """Whether the framework itself moves the operands of an operation to one device."""
    sums_as_numpy = True
    """Whether a sum of unsigned integers is unsigned, as in NumPy."""
    gains_from_order = False
    """Whether `scatter` is faster if it is told that its indices are sorted."""

    # Conversion, dtypes and devices

    @abstractmethod
    def from_numpy(self, array: NDArray[Any], device: Any = None) -> Array:
        """Converts a NumPy array. The result may share memory with it."""

    def copied_from_numpy(self, array: NDArray[Any], device: Any = None) -> Array:
        """Like `from_numpy`, but in memory that the framework has allocated."""
        return self.from_numpy(array, device)

    @abstractmethod
    def to_numpy(self, array: Array, operation: str) -> NDArray[Any]:
        """Converts to NumPy, dropping any derivative. Raises if the array is traced or batched."""

    def untraced(self) -> contextlib.AbstractContextManager[None]:
        """A context in which operations on concrete arrays stay concrete, even while tracing."""
        return contextlib.nullcontext()

    @abstractmethod
    def to(self, array: Array, dtype: Any = None, device: Any = None) -> Array:
        """Converts to a dtype, which may be any framework's, or moves to a device."""

    def cast(self, array: Array, dtype: str) -> Array:
        return array if self.dtype(array) == dtype else self.to(array, dtype)

    def cast_operand(self, array: Array, dtype: str) -> Array:
        """`cast` for an array that is only read. It does not materialise a broadcast array."""
        if self.dtype(array) == dtype:
            return array
        compact = self.unexpanded(array)
        converted = self.to(compact, dtype)
        return converted if compact is array else self.module.broadcast_to(converted, array.shape)

    def unexpanded(self, array: Array) -> Array:
        """A view with size 1 on each broadcast axis, or the array itself if it has none."""
        return array

    def memory_order(self, array: Array) -> str:
        """How the elements lie in memory, by the names of the core's `Storage`."""
        return "rows"

    def may_be_rearranged(self, array: Array) -> bool:
        """Whether a compiler may compute the array in full, as by transposing, to pass it to us."""
        return False

    def check_storage(self, operation: str, array: Array, /) -> None:
        """Raises if the array's memory has been freed."""
        return None

    def dtype(self, array: Array) -> str:
        return dtype_name(array.dtype)

    def device(self, array: Array) -> Any:
        return "cpu"

    def common_dtype(self, arrays: Leaves) -> str:
        return dtype_name(self.module.result_type(*arrays))

    def default_float(self) -> str:
        return "float64"

    def widest_int(self) -> str:
        return "int64"

    def accumulator(self, dtype: str) -> str:
        """The dtype in which sums and products of `dtype` are computed."""
        return "float32" if dtype in HALF else dtype if dtype in INEXACT else self.widest_int()

    def product_dtype(self, array: Array, dtype: str) -> str:
        """The dtype of a matrix product of operands of `dtype`, which autocast may narrow."""
        return dtype

    def threads(self) -> int:
        """How many of the framework's threads the kernels use, or 0 for Sparsa's own pool."""
        return 0

    # Dense operations

    def detach(self, array: Array) -> Array:
        return array

    def constant(self, shape: Shape, value: float, like: Array, dtype: str) -> Array:
        """A new array on the device of `like`. Unlike `full`, it is never batched by `vmap`."""
        return self.module.full(shape, value, dtype)

    def random_bytes(self, operation: str, seed: Any, like: Array) -> Array:
        """Eight bytes that seed a kernel's dropout, from the user's `seed`, on `like`'s device."""
        if seed is None:
            return np.random.randint(256, size=8, dtype=np.uint8)
        return np.array(seed_bytes(operation, seed), np.uint8)

    def random_rewinder(self, like: Array) -> Callable[[], None]:
        """A function that restores the global random generator to its present state."""
        return lambda: None

    def permute(self, array: Array, order: Sequence[int]) -> Array:
        return self.module.transpose(array, order)

    def expand(self, array: Array, shape: Shape) -> Array:
        return self.module.broadcast_to(array, shape)

    def copy(self, array: Array) -> Array:
        return array.copy()

    def function(self, name: str) -> Callable[..., Array]:
        """The elementwise function that PyTorch calls `name`."""
        module = self.module
        special: dict[str, Callable[..., Array]] = {
            "neg": module.negative,
            "clamp": module.clip,
            "relu": lambda x: module.where(x <= 0, module.zeros_like(x), x),
            "leaky_relu": lambda x, slope: module.where(x > 0, x, x * slope),
            "frac": lambda x: x - module.trunc(x),
            "sgn": lambda x: module.sign(x) if self.dtype(x) not in COMPLEX else _phase(module, x),
            "trunc_divide": lambda x, y: (
                module.trunc(x / y)
                if dtype_name(module.result_type(x, y)) in INEXACT
                else (x - module.fmod(x, y)) // y
            ),
        }
        inverse = name in ("asin", "asinh", "atan", "atanh")
        return special.get(name) or getattr(module, f"arc{name[1:]}" if inverse else name)

    # For `portable`. Indices apply to the second-last axis, and nothing is differentiated.

    def resident(self, array: NDArray[Any], like: Array) -> Array:
        """Moves a plan's array to the device of `like`, to be cached. It is never a tracer."""
        return array

    def full(self, shape: Shape, value: float, like: Array) -> Array:
        """A new array with the dtype and device of `like`."""
        return self.module.full(shape, value, like.dtype)

    def checked_indices(self, index: Array, size: int, ignored: int | None) -> Array:
        """`index`, after a check that each item is `ignored` or in `range(size)`."""
        wrong = index[self.are_out_of_range(index, size, ignored)]
        if len(wrong):
            raise OutOfRangeError(f"index {wrong[0]} is out of range for a size of {size}")
        return index

    def are_out_of_range(self, index: Array, size: int, ignored: int | None) -> Array:
        flags = (index < 0) | (index >= size)
        return flags if ignored is None else flags & (index != ignored)

    def gather(self, array: Array, index: Array) -> Array:
        """`array[..., index, :]`."""
        return array[..., index, :]

    def scatter(
        self, total: Array, index: Array, terms: Array, reduce: str = "sum", is_sorted: bool = False
    ) -> Array:
        """Combines `terms` into `total[..., index, :]` by `"sum"`, `"amax"` or `"amin"`.

        The other axes agree, an index may repeat, and NaN propagates. `total` may be overwritten.
        """
        combine: Any = {"sum": np.add, "amax": np.maximum, "amin": np.minimum}[reduce]
        combine.at(total, (..., index, slice(None)), terms)
        return total

    def folded(
        self, count: int, length: int, step: Callable[[Array, slice], Array], total: Array
    ) -> Array:
        """`total` after a `step` for each chunk of `length` entries. There is at least one."""
        for start in range(0, max(count, 1), length):
            total = step(total, slice(start, start + length))
        return total

    def joined(self, count: int, length: int, part: Callable[[slice], Array]) -> Array:
        """The `part` of each chunk of `length` entries, one after the other."""
        parts = [part(slice(start, start + length)) for start in range(0, max(count, 1), length)]
        return parts[0] if len(parts) == 1 else self.module.concatenate(parts, -2)

    def arange(self, count: int, like: Array) -> Array:
        """The widest integers from 0 to `count - 1`, on the device of `like`."""
        return self.module.arange(count)

    def argsort(self, array: Array) -> Array:
        """The order of a stable sort along the last axis."""
        return self.module.argsort(array, stable=True)

    def take_along(self, array: Array, index: Array) -> Array:
        """The elements at `index` along the last axis."""
        return self.module.take_along_axis(array, index, -1)

    def has_float64(self, like: Array) -> bool:
        """Whether the device of `like` can compute in double precision."""
        return self.default_float() == "float64"

    def wide_integers(self) -> contextlib.AbstractContextManager[Any]:
        """A context in which integers may have 64 bits."""
        return contextlib.nullcontext()

    def is_traced(self, array: Array) -> bool:
        """Whether the array has no numbers yet."""
        return False

    def loop(
        self, proceeds: Callable[[_T], Array], body: Callable[[_T], _T], state: _T, stride: int
    ) -> _T:
        """Applies `body` while `proceeds`, which may be asked only once in `stride` steps."""
        while proceeds(state):
            for _ in range(stride):
                state = body(state)
        return state

    def either(self, flag: Array, outputs: Leaves, otherwise: Callable[[], Leaves]) -> Leaves:
        """`outputs` if the boolean array `flag` holds."""
        return outputs if flag else otherwise()

    def fetched(self, array: Array) -> NDArray[Any]:
        """The array on the host, as the core's kernels read it."""
        return np.asarray(array)

    def returned(self, array: NDArray[Any], like: Array) -> Array:
        """A kernel's result on the device of `like`."""
        return self.resident(array, like)

    def called_back(self, step: _core.HostStep, arrays: Leaves) -> Leaves:
        """The outputs of a step on the host, for traced arrays."""
        raise NotImplementedError

    def library_product(
        self, rows: _core.IndexArray, columns: _core.IndexArray, omit: int, *operands: Array
    ) -> Array:
        """A dense product by the device's sparse library, or None to leave it to gathers.

        The values of the matrix are a column, and batch axes broadcast but are not summed.
        """
        return None


def without_repeats(array: Array, strides: Sequence[int]) -> Array:
    """A view with size 1 on each axis that has stride 0, or the array if it has none."""
    repeats = [stride == 0 and size > 1 for size, stride in zip(array.shape, strides, strict=True)]
    if not any(repeats) or 0 in array.shape:
        return array
    return array[tuple([slice(1 if is_repeated else None) for is_repeated in repeats])]


def _phase(module: Any, z: Array) -> Array:
    return module.where(z == 0, 0, z / abs(module.where(z == 0, 1, z)))


def seed_bytes(operation: str, seed: Any) -> list[int]:
    if not isinstance(seed, (int, np.integer)):
        raise TypeError(f"{operation}: seed is a {type(seed).__name__}, but an integer is needed")
    return [int(seed) // 256**place % 256 for place in range(8)]
