"""Argument checks for `sparsa.torch` and `sparsa.pyg`."""

from __future__ import annotations

import numbers
from typing import Any

import torch

from .._arguments.checks import integer
from .._tensor.tensor import SparseTensor


def non_negative(operation: str, argument: str, value: Any) -> int:
    """A non-negative integer that fits in 64 bits."""
    number = integer(operation, argument, value)
    if not 0 <= number < 2**63:
        raise ValueError(f"{operation}: {argument} is {number}, but it must be from 0 to 2**63 - 1")
    return number


def fraction(operation: str, argument: str, value: Any) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{operation}: {argument} is {value!r}, but a number is needed")
    if not 0 <= float(value) <= 1:
        raise ValueError(f"{operation}: {argument} is {value!r}, but it must be from 0 to 1")
    return float(value)


def module(operation: str, argument: str, value: object) -> torch.nn.Module:
    if not isinstance(value, torch.nn.Module):
        raise TypeError(
            f"{operation}: {argument} is a {type(value).__name__}, but a torch.nn.Module is needed"
        )
    return value


def sparse(operation: str, argument: str, value: object) -> SparseTensor:
    """A sparse tensor, converted to the PyTorch backend."""
    if not isinstance(value, SparseTensor):
        raise TypeError(
            f"{operation}: {argument} is a {type(value).__name__}, but a SparseTensor is needed; "
            "`sparsa.to_sparse` makes one"
        )
    value._checked(operation)
    return value.to_backend("torch")
