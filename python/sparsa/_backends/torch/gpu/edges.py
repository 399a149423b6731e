"""The device forms of the operations on edge lists, on Triton kernels.

Edges are checked and sorted on the device, and the host never waits for it. In the terms of the
kernels, an edge's target is its row and its source is its column.

A sort lasts for one run of a program. A later call cannot tell, without waiting, whether the same
memory still holds the same edges.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from ...arrays import Arrays
from ...base import Array, Leaves, Shape
from ...portable.edges import Place
from . import edge_kernels as kernels
from . import launch, schedule
from .forms import softmax_terms
from .launch import COLUMN, ENTRY, ROW, Operand, Terms, accumulator, in_units, listed, reduce
from .program import Run
from .schedule import Schedule

_PLACES = {"target": ROW, "source": COLUMN, "edge": ENTRY}


class _Edges:
    """An edge list that all members of a batch share."""

    def __init__(self, xp: Arrays, index: Array, sizes: Sequence[Any]) -> None:
        # The index is kept so that its address identifies it for as long as this list lives.
        self.index, self.count = index, index.shape[-1]
        self.source_count, self.target_count, self.ignored = sizes[:3]
        dtype = torch.int32 if max(sizes[0] or 0, sizes[1]) < 2**31 - 1 else torch.int64
        self.targets = index.new_empty(self.count, dtype=dtype)
        self.sources = None if sizes[0] is None else torch.empty_like(self.targets)
        self._schedules: dict[tuple[bool, int], Schedule] = {}
        self._sorts: dict[bool, tuple[Array, Array]] = {}
        failed = index.new_zeros(1, dtype=torch.int32)
        step = 0 if self.sources is None else index.stride(-2)
        given = index, step, index.stride(-1), self.count, *sizes[:3], self.sources, self.targets
        programs = -(-self.count // launch.TILE)
        launch.launch(kernels.check_edges, programs, *given, failed, launch.TILE)
        self._assert_in_range(xp, failed)

    def _assert_in_range(self, xp: Arrays, failed: Array) -> None:
        try:
            # A gather out of range is an assertion on the device, for which the host need not wait.
            failed.index_select(0, failed)
        except IndexError:
            # In the interpreter it raises at once, and the portable check then names the index.
            ends = self.index.reshape(-1, self.count).long()
            for row, size in zip(
                ends.flip(0), (self.target_count, self.source_count), strict=False
            ):
                xp.checked_indices(row, size, self.ignored)
            raise

    def schedule(self, by_source: bool = False, bits: int = 0) -> Schedule:
        """The edges of each target or source, in order, with cuts at least `2**bits` apart."""
        bits = max(bits, schedule.BITS)
        if (by_source, bits) not in self._schedules:
            own, other = (self.sources, self.targets) if by_source else (self.targets, self.sources)
            assert own is not None
            if by_source not in self._sorts:
                self._sorts[by_source] = own.sort(stable=True)
            keys, order = self._sorts[by_source]
            others = None if other is None else other.index_select(0, order)
            groups = self.source_count if by_source else self.target_count
            self._schedules[by_source, bits] = schedule.of_sorted(keys, groups, order, others, bits)
        return self._schedules[by_source, bits]

    def degrees(self, wanted: bool) -> Array | None:
        """The number of edges of each target, as a column."""
        return self.schedule()[0].offsets.diff()[:, None] if wanted else None


def _members(
    run: Run, arrays: Leaves, out: Array, sizes: Sequence[Any]
) -> Iterator[tuple[_Edges, Leaves, Array]]:
    """Each edge list of a batch, with its arrays and its part of `out`, unless there is no work."""
    *values, index = arrays
    if not sizes[3] or not out.numel():
        out.zero_()
    elif math.prod(index.shape[:-2]) != 1:
        for k, member in enumerate(out):
            own = [x if x.ndim < out.ndim else x[min(k, len(x) - 1)] for x in arrays]
            yield from _members(run, own, member, sizes)
    else:
        key = index.data_ptr(), index.shape[-2:], index.stride()[-2:], *sizes[:3]
        if key not in run.edge_lists:
            run.edge_lists[key] = _Edges(run.xp, index, sizes)
        yield run.edge_lists[key], values, out


def _operands(arrays: Leaves, places: Sequence[Place]) -> list[Operand]:
    return [(x, _PLACES[at]) for x, (at, _) in zip(arrays, places, strict=True)]


def _heads(places: Sequence[Place], width: int) -> int:
    return max([length for _, length in places if length != width], default=1)


def _product(
    run: Run,
    arrays: Leaves,
    shape: Shape,
    *,
    edges: Sequence[Any],
    factors: Sequence[Place],
    result: Place,
    message: Sequence[Place],
    adds: bool,
    filter: str | None,
    mean: bool,
) -> Array:
    whole, width = run.empty(arrays[0], shape), edges[3]
    heads, by_source = _heads([*factors, *message, result], width), result[0] == "source"
    for on, values, out in _members(run, arrays, whole, edges):
        given, sent = _operands(values[: len(factors)], factors), values[len(factors) :]
        terms = Terms(given, _operands(sent, message), adds, filter, None, on.degrees(mean))
        if filter in ("amax", "amin"):
            sizes = *launch.batch_of(*sent), on.target_count, width
            best = out.new_empty(sizes, dtype=accumulator(out.dtype))
            reduce(on.schedule(), best, Terms([], terms.message, adds), filter, heads)
            counted = Terms([], terms.message, adds, "ties", best)
            ties = reduce(on.schedule(), torch.empty_like(best), counted, "sum", heads)
            terms = Terms(given, terms.message, adds, "winners", best, ties)
        if result[0] == "edge":
            listed(on.targets, on.sources, on.target_count, out, terms, width, heads)
        else:
            reduce(on.schedule(by_source), out, terms, "sum", heads, by_source)
    return whole


def _aggregate(
    run: Run,
    arrays: Leaves,
    shape: Shape,
    *,
    edges: Sequence[Any],
    message: Sequence[Place],
    adds: bool,
    filter: str | None,
    mean: bool,
) -> Array:
    whole = run.empty(arrays[0], shape)
    mode, rule = (filter, None) if filter in ("amax", "amin") else ("sum", filter)
    for on, values, out in _members(run, arrays, whole, edges):
        terms = Terms([], _operands(values, message), adds, rule, None, on.degrees(mean))
        reduce(on.schedule(), out, terms, mode, _heads(message, edges[3]))
    return whole


def _softmax(run: Run, arrays: Leaves, shape: Shape, *, edges: Sequence[Any]) -> Array:
    whole = run.empty(arrays[0], shape)
    for on, (x,), out in _members(run, arrays, whole, edges):
        terms = softmax_terms(on.schedule(), x.contiguous(), out.shape[:-2], "softmax")
        listed(on.targets, None, on.target_count, out, terms, shape[-1])
    return whole


def _gather_mm(
    run: Run,
    arrays: Leaves,
    shape: Shape,
    *,
    edges: Sequence[Any],
    matrix: Sequence[int],
    omit: int,
) -> Array:
    whole, width = run.empty(arrays[0], shape), edges[3]
    is_tf32 = whole.dtype == torch.float32 and launch.allows_tf32()
    size = 64 if is_tf32 or whole.dtype.itemsize == 2 else 32
    inner, outer = reversed(matrix) if omit == 0 else matrix
    sizes = *in_units(inner), *in_units(outer), size, "tf32" if is_tf32 else "ieee"
    for on, values, out in _members(run, arrays, whole, edges):
        first, second = (launch.stepped(x, out.shape[:-2]) for x in values)
        members = math.prod(out.shape[:-2])
        if omit == 1:
            # Pieces are so long that their partial results are smaller than the wider operand.
            levels = on.schedule(bits=(4 * min(matrix) - 1).bit_length())
            partial = out.new_empty((members, levels[0].cuts, width), dtype=accumulator(out.dtype))
            programs = members * levels[0].pieces * -(-inner // size) * -(-outer // size)
            given = *levels[0], *first, *second, out, partial, *sizes
            launch.launch(kernels.sum_outer_products, programs, *given)
            launch.combine(levels, out.view(members, -1, width), partial, 1)
        else:
            level, pair = on.schedule()[0], (*second, *first) if omit == 0 else (*first, *second)
            programs = members * level.pieces * -(-outer // size)
            launch.launch(
                kernels.multiply_rows, programs, *level, *pair, out, on.count, *sizes, omit == 0
            )
    return whole


FORMS: dict[str, Callable[..., Array]] = {
    "edge_product": _product,
    "aggregate": _aggregate,
    "edge_softmax": _softmax,
    "gather_mm": _gather_mm,
}
