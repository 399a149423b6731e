"""The arguments other than the differentiated one, and what a pattern may assume about them.

A pattern must hold for any numbers in the arrays. The same goes for *host values*, which are floats
and NumPy arrays, as long as the function accepts the framework's arrays in their place. Anything
else is a setting, and each value of a setting gets its own pattern.
"""

from __future__ import annotations

import copy
import dataclasses
import hashlib
import operator
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from .._backends.base import Array, Shape
from .._backends.select import backend_of
from .._engine.pattern import Pattern
from .._tensor.tensor import SparseTensor


def shape_of(array: Array) -> Shape:
    return tuple([operator.index(size) for size in array.shape])


def is_host_value(value: Any) -> bool:
    is_numeric = isinstance(value, np.ndarray) and value.dtype.kind in "biufc"
    return is_numeric or isinstance(value, (float, np.floating))


def _fields(value: Any) -> list[str] | None:
    is_record = dataclasses.is_dataclass(value) and not isinstance(value, type)
    return [field.name for field in dataclasses.fields(value)] if is_record else None


def signature(value: Any, exactly: bool) -> Any:
    """A cache key for a tree of arguments, computed in a way that Dynamo can trace.

    If `exactly`, it holds the host values themselves, and otherwise only their shapes.
    """
    if isinstance(value, (tuple, list)):
        return tuple([signature(item, exactly) for item in value])
    if isinstance(value, dict):
        return tuple([(key, signature(item, exactly)) for key, item in value.items()])
    if isinstance(value, SparseTensor):
        return value._pattern._id, shape_of(value._array)
    if isinstance(value, Pattern):
        return value._id
    if value is None or isinstance(value, (bool, str)):
        return value
    if isinstance(value, (int, np.integer)):
        return "int", operator.index(value)
    if isinstance(value, (float, np.floating)):
        return ("float", float(value)) if exactly else ()
    if is_host_value(value) and exactly:
        return value.shape, value.dtype.str, hashlib.blake2b(value.tobytes()).digest()
    if is_host_value(value) or backend_of(value).name != "numpy":
        return shape_of(value)
    if (fields := _fields(value)) is not None:
        return type(value), signature([getattr(value, name) for name in fields], exactly)
    # An unhashable setting equals no earlier key, so its pattern is detected again.
    return value if isinstance(value, Hashable) else object()


def with_leaves(value: Any, replace: Callable[[Any], Any]) -> Any:
    """A tree of tuples, lists, dictionaries and dataclasses with `replace` applied to each leaf.

    None is no leaf, and a sparse tensor is one.
    """
    if isinstance(value, (tuple, list)):
        items = [with_leaves(item, replace) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if isinstance(value, SparseTensor):
        return replace(value)
    if isinstance(value, dict):
        made = copy.copy(value)
        made.update({key: with_leaves(item, replace) for key, item in value.items()})
        return made
    if (fields := _fields(value)) is not None:
        made = copy.copy(value)
        for name in fields:
            object.__setattr__(made, name, with_leaves(getattr(value, name), replace))
        return made
    return None if value is None else replace(value)


def replaced(value: Any, replace: Callable[[Any], Any], host_values: bool) -> Any:
    """The tree with `replace` applied to each array, and to each host value if `host_values`."""

    def visit(leaf: Any) -> Any:
        if isinstance(leaf, SparseTensor):
            return leaf._like(replace(leaf._array))
        is_array = (host_values and is_host_value(leaf)) or backend_of(leaf).name != "numpy"
        return replace(leaf) if is_array else leaf

    return with_leaves(value, visit)
