"""Running contenders in turn, and checking that they agree."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Run = Callable[[], Any]
Result = float | str
"""Seconds, or why there are none."""

OURS = "Sparsa"
ROUNDS = 3
BURST = 0.015


class Unavailable(Exception):
    """A contender cannot do this case."""


def summary(arrays: Sequence[Any]) -> list[np.ndarray]:
    """Enough of each result to compare: its size, and a few thousand evenly spaced elements."""
    flat = [
        np.asarray(a.detach().float() if hasattr(a, "detach") else a).reshape(-1) for a in arrays
    ]
    return [np.append(array[:: max(1, array.size // 4099)], 0) for array in flat]


def burst(run: Run) -> float:
    times: list[float] = []
    while sum(times) < BURST:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def contest(
    contenders: dict[str, Callable[[], Run]], comparable: Callable[[Any], Sequence[Any]] = list
) -> dict[str, Result]:
    """The best, over a few rounds, of each contender's median time in a burst of calls.

    Each is set up and called once untimed, and that result must agree with the first contender's.
    """
    results: dict[str, Result] = {}
    runs, expected = {}, None
    for name, prepare in contenders.items():
        try:
            run = prepare()
            found = summary(comparable(run()))
        except Unavailable as reason:
            results[name] = str(reason)
            continue
        expected = expected or found
        pairs = zip(expected, found, strict=True)
        if not all(np.allclose(b, a, atol=1e-3 * np.abs(a).max()) for a, b in pairs):
            # The first contender is ours, which stands only if a peer has confirmed it.
            if sum(isinstance(result, float) for result in results.values()) < 2:
                raise AssertionError(f"{name} disagrees with {next(iter(results))}")
            results[name] = "its result differs from the others'"
            continue
        results[name] = seconds = burst(run)
        # A slow call is steady enough, and letting it go frees its memory.
        if seconds < 0.25:
            runs[name] = run
    for _ in range(ROUNDS - 1):
        for name, run in runs.items():
            results[name] = min(float(results[name]), burst(run))
    return results
