"""Checks of arguments."""

from __future__ import annotations

import operator
from typing import Any

from .._tensor import SparseTensor


def natural(operation: str, argument: str, value: Any) -> int:
    """An integer that is not negative."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{operation}: {argument} is {value!r}, but an integer is needed") from None
    if number < 0:
        raise ValueError(f"{operation}: {argument} is {number}, but it cannot be negative")
    return number


def sparse(operation: str, argument: str, value: object) -> SparseTensor:
    """A sparse tensor, with PyTorch's values."""
    if not isinstance(value, SparseTensor):
        raise TypeError(
            f"{operation}: {argument} is a {type(value).__name__}, but a SparseTensor is needed; "
            "`sparsa.to_sparse` makes one"
        )
    value._checked(operation)
    return value.to_backend("torch")
