"""The memory that Sparsa keeps for reuse: plans, derived patterns and freed results."""

from __future__ import annotations

from typing import NamedTuple

from . import _core
from ._arguments.checks import integer


class CacheInfo(NamedTuple):
    """The bytes that the caches hold now, and their limit."""

    size: int
    budget: int


def cache_info() -> CacheInfo:
    """How full the caches are, as `(size, budget)` in bytes."""
    return CacheInfo(*_core.cache_info())


def set_cache_budget(budget: int) -> None:
    """Limits all caches together to `budget` bytes. No result depends on it.

    By default the limit is a sixteenth of the machine's memory, and at least 512 MiB.
    """
    size = integer("set_cache_budget", "budget", budget)
    if not 0 <= size < 2**63:
        raise ValueError(f"set_cache_budget: budget is {size}, but it must be from 0 to 2**63 - 1")
    _core.set_cache_budget(size)


def clear_caches() -> None:
    """Empties the caches. What they held is computed again when it is needed."""
    _core.clear_caches()
