"""Turning what users pass into arrays of one framework."""

from __future__ import annotations

import importlib.util
import math
import sys
from typing import Any

import numpy as np

from .._backends.base import COMPLEX, DTYPES, INEXACT, Array, Leaves, dtype_name, is_compiling
from .._backends.interfaces import Backend
from .._backends.numpy import HOST
from .._backends.select import backend_named, backend_of
from .._errors import OutOfRangeError
from .checks import is_scalar, python_number

_LIMITS: dict[str, tuple[float, float]] = {
    **{name: (np.iinfo(name).min, np.iinfo(name).max) for name in DTYPES if "int" in name},
    "float16": (-65504.0, 65504.0),
    "bfloat16": (-(2 - 2**-7) * 2**127, (2 - 2**-7) * 2**127),
    "float32": (-(2 - 2**-23) * 2**127, (2 - 2**-23) * 2**127),
}


def is_foreign_sparse(value: Any) -> bool:
    """Whether this is a sparse array of SciPy, pydata/sparse, PyTorch or JAX."""
    if isinstance(value, (np.ndarray, int, float, complex, list, tuple)):
        return False
    name = backend_of(value).name
    if name == "torch":
        return bool(value.layout != sys.modules["torch"].strided)
    return name != "jax" and is_from(value, "scipy.sparse", "jax.experimental.sparse", "sparse")


def is_from(value: object, *packages: str) -> bool:
    """Whether one of these packages defines the type of `value`, or a base of it."""
    prefixes = tuple([f"{package}." for package in packages])
    return any(f"{kind.__module__}.".startswith(prefixes) for kind in type(value).__mro__)


def _framework_of(value: object) -> Backend | None:
    """The backend of the first PyTorch or JAX array in nested sequences, if any."""
    if isinstance(value, (list, tuple)):
        inner = (_framework_of(item) for item in value if not isinstance(item, (int, float)))
        return next((backend for backend in inner if backend is not None), None)
    backend = backend_of(value)
    return None if backend.name == "numpy" else backend


def as_array(operation: str, argument: str, value: Any) -> Array:
    """A dense array of a supported dtype. A list of arrays is stacked differentiably."""
    if is_foreign_sparse(value):
        raise TypeError(
            f"{operation}: {argument} is another library's sparse array; convert it with "
            "`sparsa.to_sparse` first"
        )
    backend = _framework_of(value)
    if backend is None:
        # Dynamo cannot read the dtype of a NumPy array, and traces only dtypes that PyTorch has.
        if is_compiling() and isinstance(value, np.ndarray):
            return value
        if type(value).__module__.startswith("numpy.ma"):
            raise TypeError(f"{operation}: {argument} is a masked array; call its `filled` first")
        try:
            value = np.asarray(value)
        except (ValueError, TypeError) as error:
            kind = ValueError if isinstance(error, ValueError) else TypeError
            raise kind(f"{operation}: {argument} is not an array: {error}") from None
        if dtype_name(value.dtype) not in DTYPES:
            raise TypeError(f"{operation}: {argument} has the unsupported type {value.dtype}")
        return value if value.dtype.isnative else value.astype(value.dtype.newbyteorder("="))
    if isinstance(value, (list, tuple)):
        items = unified(operation, [as_array(operation, argument, item) for item in value])[1]
        shapes = [tuple(item.shape) for item in items]
        if any(shape != shapes[0] for shape in shapes):
            raise ValueError(f"{operation}: {argument} is not an array: its items have {shapes=}")
        return backend.module.stack(items)
    if backend.name == "torch" and value.is_nested:
        raise TypeError(f"{operation}: {argument} is a nested tensor, which has no one shape")
    try:
        backend.dtype(value)
    except TypeError:
        raise TypeError(f"{operation}: {argument} has the unsupported type {value.dtype}") from None
    return value


def unified(operation: str, arrays: Leaves) -> tuple[Backend, Leaves]:
    """The common backend of the arrays, and the arrays in it. NumPy arrays become constants."""
    backends = [backend_of(array) for array in arrays]
    names = [backend.name for backend in backends]
    if len(set(names)) == 1:
        return backends[0], arrays
    lead = next(k for k, name in enumerate(names) if name != "numpy")
    if any(name not in ("numpy", names[lead]) for name in names):
        raise TypeError(f"{operation}: operands of {names} cannot be mixed; use `to_backend`")
    backend = backends[lead]
    return backend, [
        _constant(backend, array, arrays[lead]) if name == "numpy" else array
        for name, array in zip(names, arrays, strict=True)
    ]


def _constant(backend: Backend, array: Any, like: Array) -> Array:
    """Moves a NumPy array to the device of `like`. Floats also take the precision of `like`."""
    compact = backend_of(array).unexpanded(array)
    if compact is not array:
        return backend.module.broadcast_to(_constant(backend, compact, like), array.shape)
    constant = backend.from_numpy(array, backend.device(like))
    own, other = backend.dtype(constant), backend.dtype(like)
    if own not in INEXACT:
        return constant
    target = other if other in INEXACT else backend.default_float()
    if own in COMPLEX and target not in COMPLEX:
        target = "complex128" if target == "float64" else "complex64"
    # The backward pass may read it, and no framework notices a change made through NumPy.
    return backend.copy(constant) if own == target else backend.cast(constant, target)


def dtype_of(array: Array) -> str:
    """The name of an array's dtype. Under Dynamo a NumPy array must first become a tensor."""
    if is_compiling() and isinstance(array, np.ndarray):
        array = sys.modules["torch"].from_numpy(array)
    return backend_of(array).dtype(array)


def _kind(dtype: str) -> int:
    """Ranks a dtype: 0 for booleans, 1 for integers, 2 for floats and 3 for complex numbers."""
    return (dtype != "bool") + (dtype in INEXACT) + (dtype in COMPLEX)


def _number_kind(number: Any) -> int:
    return [isinstance(number, each) for each in (bool, int, float, complex)].index(True)


def widens(number: Any, like: Array) -> bool:
    """Whether a Python number has a higher `_kind` than the dtype of `like`."""
    return _number_kind(number) > _kind(dtype_of(like))


def lossless(value: Any, like: Array) -> Any:
    """Converts a number to a bool or int, if that is the dtype of `like` and nothing is lost."""
    own = backend_of(like).dtype(like)
    if own in INEXACT or not isinstance(value, (int, float, np.integer, np.floating)):
        return value
    if own == "bool" and value in (0, 1):
        return bool(value)
    return int(value) if own != "bool" and math.isfinite(value) and value == int(value) else value


def beyond_range(number: Any, like: Array) -> Any:
    """Replaces an integer outside the range of `like`, which might wrap around, by an infinity."""
    own = backend_of(like).dtype(like)
    if (
        isinstance(number, int)
        and "int" in own
        and not _LIMITS[own][0] <= number <= _LIMITS[own][1]
    ):
        return math.inf if number > 0 else -math.inf
    return number


def assigned(operation: str, values: Any, like: Array) -> Array:
    """Prepares a number or an array for assignment to elements of `like`.

    It takes the dtype of `like`, unless its `_kind` is higher.
    """
    xp, own = backend_of(like), backend_of(like).dtype(like)
    if not is_scalar(values):
        array = as_array(operation, "values", values)
        backend = backend_of(array)
        fits = backend is xp and _kind(xp.dtype(array)) <= _kind(own)
        is_constant = backend.name == "numpy" and backend is not xp and own not in INEXACT
        if is_constant and not is_compiling() and _kind(backend.dtype(array)) <= _kind(own):
            return backend.cast(array, own)
        return xp.cast(array, own) if fits else array
    number = python_number(operation, "a number", values)
    kind = _number_kind(number)
    if kind > _kind(own):
        is_double = (own if own in INEXACT else xp.default_float()) == "float64"
        wider = [xp.widest_int(), xp.default_float(), "complex128" if is_double else "complex64"]
        like = xp.cast(xp.full((), 0, like), wider[kind - 1])
    low, high = _LIMITS.get(xp.dtype(like), (-math.inf, math.inf))
    if kind in (1, 2) and math.isfinite(number) and not low <= number <= high:
        raise OutOfRangeError(f"{operation}: {number} is out of range for {like.dtype}")
    return xp.full((), number, like)


def _ask_for_torch(dtype: Any, device: Any) -> bool:
    """Whether a constructor's `dtype` or `device` selects PyTorch."""
    if "torch" in (type(dtype).__module__, type(device).__module__):
        return True
    if not isinstance(device, (str, int)) or device is HOST:
        return False
    # NumPy has a "cpu" device too. That is meant with a NumPy dtype, or if PyTorch is missing.
    return device != "cpu" or not (
        isinstance(dtype, (np.dtype, type)) or importlib.util.find_spec("torch") is None
    )


def as_values(operation: str, values: Any, dtype: Any, device: Any, requires_grad: bool) -> Array:
    """The values of a new tensor, in the backend, dtype and device that the options ask for."""
    array = as_array(operation, "values", values)
    backend = backend_of(array)
    if not isinstance(requires_grad, (int, np.bool_)):
        raise TypeError(f"{operation}: requires_grad is {requires_grad!r}, but a bool is needed")
    if backend.name == "numpy" and is_from(device, "jaxlib", "jax"):
        backend = backend_named("jax")
        array = backend.from_numpy(array)
    elif backend.name == "numpy" and (requires_grad or _ask_for_torch(dtype, device)):
        backend, own = backend_named("torch"), dtype_name(array.dtype)
        # Python's numbers have no precision of their own, so they take PyTorch's default.
        if dtype is None and not isinstance(values, np.ndarray):
            if own in COMPLEX:
                dtype = "complex128" if backend.default_float() == "float64" else "complex64"
            elif own in INEXACT or requires_grad:
                dtype = backend.default_float()
        array = backend.from_numpy(array)
    if requires_grad and backend.name != "torch":
        raise TypeError(f"{operation}: requires_grad is for PyTorch, not for {backend.name} values")
    return converted(operation, array, dtype, device)


def converted(operation: str, array: Array, dtype: Any, device: Any = None) -> Array:
    """Converts an array to the dtype and device that the user gave, if any."""
    if dtype is None and device is None:
        return array
    backend = backend_of(array)
    try:
        known = dtype is None or dtype_name(dtype) in DTYPES
    except (TypeError, ValueError, SyntaxError):
        known = False
    if not known:
        raise TypeError(f"{operation}: dtype is {dtype!r}, which is not supported")
    if backend.name == "torch" and device is not None:
        try:
            backend.module.device(device)
        except (RuntimeError, TypeError, ValueError) as error:
            raise ValueError(f"{operation}: device is {device!r}: {error}") from None
    return backend.to(array, dtype, device)
