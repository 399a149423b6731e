"""Type aliases, dtype names, and markers for `torch.compile` that need no import of PyTorch."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeAlias, TypeVar

import numpy as np

Array: TypeAlias = Any
"""A dense array of any of the frameworks."""
Shape: TypeAlias = tuple[int, ...]
Leaves: TypeAlias = Sequence[Array]
"""A flat list of arrays."""
Ran: TypeAlias = tuple[Leaves, Array]
"""The outputs of a call, and an array that keeps its residuals alive, or None."""
Pullback: TypeAlias = Callable[[Leaves], Leaves]
"""Maps the cotangents of a function's outputs to those of its inputs."""

_P = ParamSpec("_P")
_R = TypeVar("_R")

HALF = ("float16", "bfloat16")
FLOAT = (*HALF, "float32", "float64")
COMPLEX = ("complex64", "complex128")
INEXACT = (*FLOAT, *COMPLEX)
DTYPES = (*INEXACT, "bool", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)))


_NAMES: dict[Any, str] = {}


def dtype_name(dtype: Any) -> str:
    """NumPy's name for a dtype of any framework."""
    name = _NAMES.get(dtype)
    if name is None:
        text = str(dtype)
        foreign = text.startswith("torch.") or text == "bfloat16"
        name = _NAMES[dtype] = text.removeprefix("torch.") if foreign else np.dtype(dtype).name
    return name


def is_compiling() -> bool:
    """Whether `torch.compile` is tracing the calling code, and so cannot enter native code."""
    torch = sys.modules.get("torch")
    try:
        return torch is not None and bool(torch.compiler.is_dynamo_compiling())
    except AttributeError:
        # This PyTorch is too old for Sparsa. Its backend reports that when it is loaded.
        return False


def may_be_in_function() -> bool:
    """A quick test that is true at least under Dynamo and in an `autograd.Function`'s forward."""
    private = sys.modules.get("sparsa._backends.torch.private")
    return private is not None and (
        private.is_dynamo_compiling() or not private.forward_gradients_are_enabled()
    )


def constant_while_compiling(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Does what `torch.compiler.assume_constant_result` does, without importing PyTorch."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def uncompiled(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Marks a function that reads data, so that `torch.compile` runs it outside the graph."""

    @functools.wraps(function)
    def wrapper(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        # Dynamo may leave this frame uncompiled, and still compile the frames that it calls.
        private = sys.modules.get("sparsa._backends.torch.private")
        if is_compiling() or (private is not None and private.frame_hook()):
            from .torch.graph_break import outside_graph

            result: _R = outside_graph(function, *args, **kwargs)
            return result
        return function(*args, **kwargs)

    return wrapper
