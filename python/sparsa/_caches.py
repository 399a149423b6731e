"""The memory that Sparsa keeps for reuse: plans, derived patterns and freed results."""

from __future__ import annotations

from typing import NamedTuple

from . import _core
from ._arguments.checks import integer
from ._backends.portable.transfers import BUDGET


class CacheInfo(NamedTuple):
    """The bytes that the caches hold now, and their limit."""

    size: int
    budget: int


def cache_info(*, on_devices: bool = False) -> CacheInfo:
    """How full the host's caches are, or those on devices, as `(size, budget)` in bytes."""
    return CacheInfo(BUDGET.size, BUDGET.limit) if on_devices else CacheInfo(*_core.cache_info())


def set_cache_budget(budget: int, *, on_devices: bool = False) -> None:
    """Limits the host's caches, or those on devices, to `budget` bytes. No result depends on it.

    By default the host's limit is a sixteenth of the machine's memory, and at least 512 MiB. That
    of the devices is 8 GiB.
    """
    size = integer("set_cache_budget", "budget", budget)
    if not 0 <= size < 2**63:
        raise ValueError(f"set_cache_budget: budget is {size}, but it must be from 0 to 2**63 - 1")
    if on_devices:
        BUDGET.limit = size
        BUDGET.shrink_to(size)
    else:
        _core.set_cache_budget(size)


def clear_caches() -> None:
    """Empties the caches. What they held is computed again when it is needed."""
    _core.clear_caches()
    BUDGET.shrink_to(0)
