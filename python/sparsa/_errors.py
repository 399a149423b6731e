"""Errors that more than one module raises."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import ParamSpec, TypeVar

_P = ParamSpec("_P")
_R = TypeVar("_R")


class OutOfRangeError(IndexError, ValueError):
    """An index or a dimension number is out of range.

    Other libraries raise either of the two bases for this, so ported code may catch either.
    """


class NotSparseError(ValueError, TypeError):
    """A comparison would be true at unstored positions. Programs may catch either base for this."""


class MissingInterfaceError(ImportError):
    """A feature needs a private name that the installed release of a framework lacks."""


class FreedStorageError(ValueError, RuntimeError):
    """A tensor reaches beyond its storage. PyTorch's own error for this is a `RuntimeError`."""


def reported_as(operation: str) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """Makes a function's error messages name `operation`, not the operations that it calls."""

    def decorator(function: Callable[_P, _R]) -> Callable[_P, _R]:
        @functools.wraps(function)
        def wrapper(*args: _P.args, **kwargs: _P.kwargs) -> _R:
            try:
                return function(*args, **kwargs)
            except (ValueError, IndexError, TypeError, MemoryError) as error:
                if len(error.args) == 1:
                    error.args = (re.sub(r"^\w+: ", f"{operation}: ", str(error)),)
                raise

        return wrapper

    return decorator


def not_sparse(operation: str) -> ValueError:
    """The error for a function that does not map zero to zero."""
    return ValueError(
        f"{operation}: the result would be non-zero at unstored positions; use `map_values` to "
        "change the stored values only, or `to_dense` first"
    )


def traced_pattern(operation: str, transform: str) -> ValueError:
    """The error for a pattern that would depend on values that a transform is tracing."""
    return ValueError(
        f"{operation}: the pattern would depend on data that {transform} is tracing; build the "
        "pattern outside, and use `sparse_mask` to take values onto it"
    )
