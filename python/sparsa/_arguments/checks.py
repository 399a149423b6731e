"""Checks of the arguments that are not arrays and do not reach the core."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .._errors import OutOfRangeError


def is_scalar(value: object) -> bool:
    return isinstance(value, (int, float, complex, np.bool_, np.number))


def real_number(operation: str, argument: str, value: Any) -> Any:
    """A real number for an argument that has no derivative, and so cannot be an array."""
    if not is_scalar(value) or isinstance(value, (complex, np.complexfloating)):
        raise TypeError(
            f"{operation}: {argument} is a {type(value).__name__}, but a real number is needed"
        )
    return python_number(operation, argument, value)


def python_number(operation: str, argument: str, value: Any) -> Any:
    """`value` as a Python number, which does not affect the dtype of a result as NumPy's would."""
    if type(value) is float or (type(value) is int and -(2**63) <= value < 2**63):
        return value
    number = value.item() if isinstance(value, np.generic) else value
    if isinstance(number, np.generic) or isinstance(value, np.timedelta64):
        raise TypeError(f"{operation}: {argument} has the unsupported type {value.dtype}")
    if isinstance(number, int) and not -(2**63) <= number < 2**63:
        raise OutOfRangeError(f"{operation}: {argument} is {number}, which is out of range")
    return number


def integer(operation: str, argument: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{operation}: {argument} is {value!r}, but an integer is needed") from None


def checked_function(operation: str, f: Callable[..., Any]) -> Callable[..., Any]:
    if not callable(f):
        raise TypeError(f"{operation}: f is a {type(f).__name__}, but a function is needed")
    return f


def broadcast(operation: str, left: tuple[int, ...], right: tuple[int, ...]) -> tuple[int, ...]:
    """The broadcast of two shapes, written so that Dynamo can trace it."""
    longer, shorter = (left, right) if len(left) >= len(right) else (right, left)
    lead = len(longer) - len(shorter)
    pairs = list(zip(longer[lead:], shorter, strict=True))
    if any(size != other and size != 1 and other != 1 for size, other in pairs):
        raise ValueError(f"{operation}: shapes {left} and {right} do not broadcast")
    return (*longer[:lead], *[other if size == 1 else size for size, other in pairs])
