"""What Sparsa needs from an array framework."""

from __future__ import annotations

import contextlib
import functools
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ParamSpec, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .detection import Report

Array: TypeAlias = Any
"""A dense array of any of the frameworks."""
Shape: TypeAlias = tuple[int, ...]
Leaves: TypeAlias = Sequence[Array]
Ran: TypeAlias = tuple[Leaves, Array]
"""The outputs of a call, and an array that keeps its residuals alive, or None."""
Pullback: TypeAlias = Callable[[Leaves], Leaves]

_P = ParamSpec("_P")
_R = TypeVar("_R")

HALF = ("float16", "bfloat16")
FLOAT = (*HALF, "float32", "float64")
COMPLEX = ("complex64", "complex128")
INEXACT = (*FLOAT, *COMPLEX)
DTYPES = (*INEXACT, "bool", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)))


class Arrays(ABC):
    """The dense arrays of a framework. Element types are passed by name, as NumPy spells them."""

    name: str
    module: Any
    """The namespace of its array functions, which the default methods call by NumPy's names."""
    places_operands = False
    """Whether the framework itself brings the operands of an operation to one device."""
    sums_as_numpy = True
    """Whether its sums of unsigned integers are unsigned."""

    # Types and places

    @abstractmethod
    def from_numpy(self, array: NDArray[Any], device: Any = None) -> Array:
        """The framework's array of the same numbers; it may share memory with `array`."""

    def copied_from_numpy(self, array: NDArray[Any], device: Any = None) -> Array:
        """`from_numpy` for a result, in memory that is the framework's own."""
        return self.from_numpy(array, device)

    @abstractmethod
    def to_numpy(self, array: Array, operation: str) -> NDArray[Any]:
        """The numbers, with no derivative. Raises if a transform hides them."""

    def untraced(self) -> contextlib.AbstractContextManager[None]:
        """A context in which operations on known numbers give known numbers, even when tracing."""
        return contextlib.nullcontext()

    @abstractmethod
    def to(self, array: Array, dtype: Any = None, device: Any = None) -> Array:
        """Converts to a type, named in any framework's way, or moves to a device."""

    def cast(self, array: Array, dtype: str) -> Array:
        return array if self.dtype(array) == dtype else self.to(array, dtype)

    def cast_operand(self, array: Array, dtype: str) -> Array:
        """`cast` of an array that is only read. An expanded one stays so."""
        if self.dtype(array) == dtype:
            return array
        compact = self.unexpanded(array)
        converted = self.to(compact, dtype)
        return converted if compact is array else self.module.broadcast_to(converted, array.shape)

    def unexpanded(self, array: Array) -> Array:
        """A view with size 1 where the array repeats its memory, or else the array itself."""
        return array

    def check_storage(self, operation: str, array: Array) -> None:
        """Refuses an array whose memory has been freed."""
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
        """The type in which sums and products of `dtype` are computed."""
        return "float32" if dtype in HALF else dtype if dtype in INEXACT else self.widest_int()

    def product_dtype(self, array: Array, dtype: str) -> str:
        """The type of a matrix product of operands of type `dtype`."""
        return dtype

    # Dense operations

    def permute(self, array: Array, order: Sequence[int]) -> Array:
        return self.module.transpose(array, order)

    def expand(self, array: Array, shape: Shape) -> Array:
        return self.module.broadcast_to(array, shape)

    def copy(self, array: Array) -> Array:
        return array.copy()

    def function(self, name: str) -> Callable[..., Array]:
        """The elementwise function that PyTorch knows by `name`."""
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

    # The portable path. Indices run along the last axis but one, and nothing is differentiated.

    def resident(self, array: NDArray[Any], like: Array) -> Array:
        """A plan's array as it is cached for the device of `like`: never a traced one."""
        return array

    def full(self, shape: Shape, value: float, like: Array) -> Array:
        """A new array with the type and device of `like`."""
        return self.module.full(shape, value, like.dtype)

    def gather(self, array: Array, index: Array) -> Array:
        """`array[..., index, :]`."""
        return array[..., index, :]

    def scatter(self, total: Array, index: Array, terms: Array, reduce: str = "sum") -> Array:
        """Combines `terms` into `total[..., index, :]` by `"sum"`, `"amax"` or `"amin"`.

        The other axes agree, an index may repeat, and NaN wins. `total` may be overwritten.
        """
        combine: Any = {"sum": np.add, "amax": np.maximum, "amin": np.minimum}[reduce]
        combine.at(total, (..., index, slice(None)), terms)
        return total

    def library_product(self, plan: _core.Product, omit: int, first: Array, second: Array) -> Array:
        """A dense product by the device's sparse library, or None to leave it to gathers.

        The values of the matrix are a column, and batch axes broadcast but are not summed.
        """
        return None


class Backend(Arrays):
    """An array framework with its derivatives."""

    def threads(self) -> int:
        """How many of the framework's threads the kernels use, or 0 for our own pool."""
        return 0

    def is_symbolic(self, shapes: Iterable[Shape]) -> bool:
        """Whether a tracer wants a graph that holds for other sizes than these."""
        return False

    @abstractmethod
    def run(self, call: _core.Call, arrays: Leaves, residuals: Array = None) -> Ran:
        """Runs a call, so that the framework can differentiate and transform it.

        `residuals` are those of an earlier call, which this one may reuse.
        """

    def shortcut(
        self, name: str, operands: Sequence[Any], args: tuple[Any, ...], mask: Any
    ) -> tuple[_core.Call, Array] | None:
        """A whole operation in one native call, or None to leave it to the general route."""
        return None

    def random_bytes(self, operation: str, seed: Any, like: Array) -> Array:
        """The eight bytes that seed a kernel's dropout, from a user's `seed`, where `like` is."""
        if seed is None:
            return np.random.randint(256, size=8, dtype=np.uint8)
        return np.array(seed_bytes(operation, seed), np.uint8)

    def takes_sparse_gradients(self, operation: str) -> bool:
        """Whether `slices` can give a leaf a sparse gradient, here and now."""
        return False

    def slices(self, table: Array, axis: int, positions: NDArray[np.int64]) -> Array:
        """The slices along `axis` at increasing positions."""
        return self.module.take(table, positions, axis)

    def detach(self, array: Array) -> Array:
        return array

    def has_derivative(self, array: Array) -> bool:
        return False

    def mapped_axis(self, array: Array) -> int:
        """The axis that the innermost `vmap` has taken from an argument, or 0 if it has none."""
        return 0

    def maps_to_inner_axis(self) -> bool:
        """Whether a `vmap` is assembling its results, and puts its axis elsewhere than first."""
        return False

    def adjoint(self, array: Array) -> Array:
        """What multiplies a cotangent where `array` multiplied the primal."""
        return array

    def vjp(self, f: Callable[..., Leaves], primals: Leaves) -> tuple[Leaves, Pullback]:
        """The outputs of `f`, and their pullback. It skips the outputs whose cotangent is None."""
        raise TypeError(f"vjp: {self.name} has no derivatives; use `to_backend` first")

    def jvp(self, f: Callable[..., Leaves], primals: Leaves, tangents: Leaves) -> Leaves:
        """The derivatives of the outputs of `f` along `tangents`."""
        raise TypeError(f"jvp: {self.name} has no derivatives; use `to_backend` first")

    # For sparse Jacobians, of functions from one array to one. They refuse NumPy's arrays.

    has_sound_forward_mode = True
    """Whether its rules for forward mode deserve the same trust as those for reverse mode."""

    def repaired(self, f: Callable[[Array], Array]) -> Callable[[Array], Array]:
        """`f` with formulas in place of the operations whose derivative rules are wrong."""
        return f

    def can_detect(self) -> bool:
        """Whether a pattern can be detected again, here and now."""
        return True

    def digest(self, f: Callable[[Array, Leaves], Array], x: Array, others: Leaves) -> bytes | None:
        """A hash of all that the pattern of `f` follows from, or None if detection is as quick."""
        return None

    def trains_a_constant(self, report: Report, f: Callable[[], Array]) -> bool:
        """Where no pattern can be detected again: whether a constant has come to be trained."""
        return False

    def detect(
        self, f: Callable[[Array, Leaves], Array], x: Array, others: Leaves, report: Report
    ) -> _core.Pattern:
        """The pattern of the Jacobian of `f(x, others)`, for any numbers in those arrays."""
        raise NotImplementedError

    def gradient(self, f: Callable[[Array], Array]) -> Callable[[Array], Array]:
        raise NotImplementedError

    def products(
        self, f: Callable[[Array], Array], x: Array, reverse: bool, plainly: bool
    ) -> Callable[[Array], Array]:
        """The function from a stack of tangents, or in `reverse` of cotangents, to their images.

        If `plainly`, it does without the transforms that not every derivative rule supports.
        """
        raise NotImplementedError

    def constant(self, shape: Shape, value: float, like: Array, dtype: str) -> Array:
        """A new array on the device of `like`, which no transform batches."""
        return self.module.full(shape, value, dtype)

    def random_rewinder(self, like: Array) -> Callable[[], None]:
        """A function that makes random numbers start again from here."""
        return lambda: None

    def is_concrete(self, array: Array) -> bool:
        """Whether `to_numpy` may read it, here and now."""
        return True

    def unbatched(self, array: Array) -> Array:
        """An array that has no derivative, with an axis for each `vmap`; None if it is traced."""
        return array

    def iterate(
        self, proceeds: Callable[[Any], Array], step: Callable[[Any], Any], state: Any
    ) -> Any:
        """Repeats `step` while the state `proceeds`, in any member of a `vmap`."""
        raise NotImplementedError

    def iterate_in_graph(
        self, proceeds: Callable[[Any], Array], step: Callable[[Any], Any], state: Any, count: int
    ) -> Any:
        """As `iterate` for a traced state. A graph that has no loops takes `count` steps."""
        raise NotImplementedError

    def times_one(self, values: Array, one: Array) -> Array:
        """A vector of `values` that no compiler gives without computing `one`."""
        return values * one

    def keep_in_graph(self, number: Array) -> None:
        """Keeps a compiler from dropping the computation of a number that is not zero."""
        raise NotImplementedError


def without_repeats(array: Array, strides: Sequence[int]) -> Array:
    """See `Arrays.unexpanded`."""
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


_NAMES: dict[Any, str] = {}


def dtype_name(dtype: Any) -> str:
    """NumPy's name for a type of any framework."""
    name = _NAMES.get(dtype)
    if name is None:
        text = str(dtype)
        foreign = text.startswith("torch.") or text == "bfloat16"
        name = _NAMES[dtype] = text.removeprefix("torch.") if foreign else np.dtype(dtype).name
    return name


def is_compiling() -> bool:
    """Whether `torch.compile` is reading the calling code, and so cannot enter native code."""
    torch = sys.modules.get("torch")
    try:
        return torch is not None and bool(torch.compiler.is_dynamo_compiling())
    except AttributeError:
        # It is too old for our backend, which says so when it is loaded.
        return False


def may_be_in_function() -> bool:
    """A quick test that is true at least inside the `forward` of a `torch.autograd.Function`."""
    private = sys.modules.get("sparsa._backends.torch.private")
    return private is not None and (
        private.is_dynamo_compiling() or not private.forward_gradients_are_enabled()
    )


def constant_while_compiling(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """`torch.compiler.assume_constant_result`, which would import PyTorch and Dynamo."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def uncompiled(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Marks a function that looks at data. Under `torch.compile` it breaks the graph."""

    @functools.wraps(function)
    def wrapper(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        # Dynamo may run this frame as it is, and still pick up the frames that it calls.
        private = sys.modules.get("sparsa._backends.torch.private")
        if is_compiling() or (private is not None and private.frame_hook()):
            from .torch.dynamo import outside_graph

            result: _R = outside_graph(function, *args, **kwargs)
            return result
        return function(*args, **kwargs)

    return wrapper
