"""Checks of arguments."""

from __future__ import annotations

from typing import Any

from .._arguments.checks import integer
from .._tensor.tensor import SparseTensor


def natural(operation: str, argument: str, value: Any) -> int:
    """An integer that is not negative, and that an index can hold."""
    number = integer(operation, argument, value)
    if not 0 <= number < 2**63:
        raise ValueError(f"{operation}: {argument} is {number}, but it must be from 0 to 2**63 - 1")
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
