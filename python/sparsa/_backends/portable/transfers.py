"""Copies the arrays of a plan to a device once, and keeps them within a budget of their own.

A copy lives as long as its plan, unless the budget is exceeded. Then the least recently used go.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from ... import _core
from ..arrays import Arrays
from ..base import Array, Leaves

_T = TypeVar("_T")

GUARDS: list[Callable[[Leaves], Callable[[], None] | None]] = []
"""A framework's function that takes newly kept arrays, and may give one to call on each use."""

_EVICTED: Any = object()
_CLOCK = itertools.count()


class Budget:
    """The arrays that are kept on all devices."""

    def __init__(self) -> None:
        self.limit, self.size = 8 << 30, 0
        self.entries: weakref.WeakSet[_Kept] = weakref.WeakSet()

    def shrink_to(self, size: int) -> None:
        if self.size > size:
            for kept in sorted(self.entries, key=lambda kept: kept.used):
                if self.size > size:
                    kept.evict()


BUDGET = Budget()


def _arrays_in(value: Any) -> Iterator[Array]:
    if isinstance(value, (tuple, list)):
        for part in value:
            yield from _arrays_in(part)
    elif hasattr(value, "nbytes"):
        yield value


class _Kept:
    nbytes = 0

    def __init__(self, value: Any) -> None:
        arrays, self._budget = list(_arrays_in(value)), BUDGET
        self.on_use = next(filter(None, (guard(arrays) for guard in GUARDS)), None)
        self.value, self.used = value, next(_CLOCK)
        self.nbytes = sum(array.nbytes for array in arrays)
        BUDGET.size += self.nbytes
        BUDGET.shrink_to(BUDGET.limit)
        BUDGET.entries.add(self)

    def evict(self) -> None:
        self._budget.size -= self.nbytes
        self.value, self.on_use, self.nbytes = _EVICTED, None, 0

    __del__ = evict


def keep(owner: _core.PlanData, key: object, value: _T) -> _T:
    """Caches `value` in the plan of `owner`, to which it must not refer."""
    owner.cache[key] = _Kept(value)
    return value


def cached(owner: _core.PlanData, key: object, make: Callable[[], _T]) -> _T:
    """The result of `make`: an array, or tuples and lists of them. See `keep`."""
    kept = owner.cache.get(key)
    if kept is not None:
        on_use, value = kept.on_use, kept.value
        if value is not _EVICTED:
            kept.used = next(_CLOCK)
            if on_use is not None:
                on_use()
            return value  # type: ignore[no-any-return]
    return keep(owner, key, make())


def device_key(xp: Arrays, name: str, like: Array) -> tuple[str, str, Any]:
    """The cache key of the array `name` on the device of `like`."""
    return name, xp.name, xp.device(like)


def narrowed(indices: NDArray[Any]) -> NDArray[Any]:
    """The indices in 32 bits, if they fit."""
    return indices.astype(np.int32) if indices.max(initial=0) < 2**31 else indices


def derived_on_device(
    xp: Arrays, owner: _core.PlanData, name: str, like: Array, make: Callable[[], NDArray[Any]]
) -> Array:
    """The array that `make` computes on the host, cached on the device of `like`."""
    return cached(owner, device_key(xp, name, like), lambda: xp.resident(make(), like))


def on_device(xp: Arrays, array: _core.IndexArray | _core.NumberArray, like: Array) -> Array:
    """The elements of `array`, cached on the device of `like`."""
    key = "elements", xp.name, xp.device(like)
    return cached(array, key, lambda: xp.resident(array.read(), like))


def is_sorted(xp: Arrays, array: _core.IndexArray) -> bool:
    """The hint for `xp.scatter` with these indices."""
    return xp.gains_from_order and cached(array, "is sorted", lambda: array.grouped()[1] is None)


class Grouped(NamedTuple):
    """Entries in the order of their groups, such as the rows of a matrix."""

    offsets: Array
    order: Array
    """The number of each entry, or None if the entries are in that order already."""
    sources: Array
    """The other index of each entry, such as its column, if there is one."""


def grouped(
    xp: Arrays, groups: _core.IndexArray, sources: _core.IndexArray | None, like: Array
) -> Grouped:
    """The entries as the core has sorted them by `groups`, cached on the device of `like`."""

    def make() -> Grouped:
        offsets, order = groups.grouped()
        others = None if order is None or sources is None else sources.read()[order]
        moved = (None if x is None else xp.resident(x, like) for x in (offsets, order, others))
        return Grouped(*moved)

    found = cached(groups, device_key(xp, f"grouped {sources is None}", like), make)
    if found.order is None and sources is not None:
        return Grouped(found.offsets, None, on_device(xp, sources, like))
    return found
