"""Copies the arrays of a plan to a device once, and keeps them for as long as the plan lives."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from numpy.typing import NDArray

from ... import _core
from ..arrays import Arrays
from ..base import Array

_T = TypeVar("_T")


def cached(owner: _core.PlanData, key: object, make: Callable[[], _T]) -> _T:
    """The result of `make`, cached in the plan of `owner`. It must not refer to that plan."""
    cache = owner.cache
    if key not in cache:
        cache[key] = made = make()
        parts = made if isinstance(made, (tuple, list)) else [made]
        owner.grew(sum(getattr(part, "nbytes", 0) for part in parts))
    kept: _T = cache[key]
    return kept


def device_key(xp: Arrays, name: str, like: Array) -> tuple[str, str, str]:
    """The cache key of the array `name` on the device of `like`."""
    return name, xp.name, str(xp.device(like))


def derived_on_device(
    xp: Arrays, owner: _core.PlanData, name: str, like: Array, make: Callable[[], NDArray[Any]]
) -> Array:
    """The array that `make` computes on the host, cached on the device of `like`."""
    return cached(owner, device_key(xp, name, like), lambda: xp.resident(make(), like))


def on_device(xp: Arrays, array: _core.IndexArray | _core.NumberArray, like: Array) -> Array:
    """The elements of `array`, cached on the device of `like`."""
    return derived_on_device(xp, array, "elements", like, array.read)
