"""Timing contenders in turn, and checking that their results agree."""

import statistics
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

Run = Callable[[], Any]
Result = float | str
"""Seconds, or why there are none."""
Started = tuple[list[np.ndarray], Callable[[], float]]
"""A sample of a contender's first result, and a function that times a burst of its calls."""

OURS = "Sparsa"
ROUNDS = 3
BURST = 0.015
BUDGET = 0.25
"""A contender gets no more rounds once its calls have taken about this many seconds."""


class Unavailable(Exception):
    """A contender cannot do this case."""


@dataclass
class Fresh:
    """A run that takes new operands in each call. `make` builds them outside the timer."""

    make: Callable[[], Sequence[Any]]
    operation: Callable[..., Any]

    def __call__(self) -> Any:
        return self.operation(*self.make())


def seconds(run: Run) -> float:
    """The time of one call, without that of freeing its result."""
    call = partial(run.operation, *run.make()) if isinstance(run, Fresh) else run
    start = time.perf_counter()
    _result = call()
    return time.perf_counter() - start


def burst(run: Run) -> float:
    """The median time in a burst of calls. A first call warms the caches, unless it is slow."""
    if (first := seconds(run)) > 3 * BURST:
        return first
    times, end = [], time.perf_counter() + BURST
    while not times or time.perf_counter() < end:
        times.append(seconds(run))
    return statistics.median(times)


def sample(array: Any) -> np.ndarray:
    """A few thousand evenly spaced elements of an array from any framework."""
    if hasattr(array, "detach"):
        array = array.detach().float() if array.is_floating_point() else array.detach()
    flat = np.asarray(array).reshape(-1)
    return flat[:: flat.size // 4099 | 1].copy()


def agree(expected: np.ndarray, found: np.ndarray, tolerance: float) -> bool:
    """Integers must be equal. For other numbers, `tolerance` is relative to the largest."""
    if expected.dtype.kind in "biu" or expected.shape != found.shape:
        return np.array_equal(expected, found)
    return np.allclose(found, expected, atol=tolerance * np.abs(expected).max(initial=0))


def interleaved(
    contenders: dict[str, Callable[[], Started]],
    rounds: int = ROUNDS,
    tolerance: float = 1e-3,
    unchecked: Collection[str] = (),
    budget: float = BUDGET,
) -> dict[str, Result]:
    """Each contender's best burst, over rounds in which they take turns.

    Every result must agree with the first contender's, except for the `unchecked` ones.
    """
    results: dict[str, Result] = {}
    timers, expected, confirmed = {}, None, False
    for name, start in contenders.items():
        try:
            found, timer = start()
        except Unavailable as reason:
            results[name] = str(reason)
            continue
        if expected is None:
            expected = found
        elif name not in unchecked:
            if all(agree(*pair, tolerance) for pair in zip(expected, found, strict=True)):
                confirmed = True
            elif confirmed:
                results[name] = "its result differs from the others'"
                continue
            else:
                raise AssertionError(f"{name} disagrees with {next(iter(timers))}")
        results[name], timers[name] = np.inf, timer
    for done in range(rounds):
        for name, timer in timers.items():
            if done == 0 or done * float(results[name]) < budget:
                results[name] = min(float(results[name]), timer())
    return results


def contest(
    contenders: dict[str, Callable[[], Run]], comparable: Callable[[Any], Sequence[Any]] = list
) -> dict[str, Result]:
    """`interleaved` within this process. `comparable` lists the arrays of a result."""

    def start(prepare: Callable[[], Run]) -> Started:
        run = prepare()
        return [sample(array) for array in comparable(run())], partial(burst, run)

    return interleaved({name: partial(start, prepare) for name, prepare in contenders.items()})
