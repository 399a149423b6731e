"""Programs in a framework's own operations, for devices without our kernels.

Each form stands in for the kernel of one primitive, and is never differentiated. Every array is
read as `[*batch, entries, width]`. No step depends on the values, so all can be traced. A program
with a primitive that has no form here goes through the CPU.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .arrays import Arrays
from .base import INEXACT, Array, Leaves, Shape

CHUNK = 1 << 22
"""About how many elements are gathered at a time."""

Listed = tuple[list[Any], list[int], list[list[int]]]
"""The steps of a call, the registers of its outputs, and the shape of each register."""

_T = TypeVar("_T")


VIEWS = (
    "permute",
    "transpose",
    "reshape",
    "flatten",
    "squeeze",
    "unsqueeze",
    "to_sparse",
    "to_flat_coo",
    "factorize",
    "einsum",
)
"""The operations whose result may share its operand's memory. Others copy, whatever moves."""


def covers(call: _core.Call) -> bool:
    """Whether every step has a form."""
    return all(step[0] in FORMS for step in call.listed()[0])


def fits_in_a_program(call: _core.Call) -> bool:
    """Whether it is covered, and lists few enough multiplications to hold them as constants."""
    plans = [step[1][0] for step in call.listed()[0] if step[0] == "spgemm"]
    return covers(call) and all(plan.terms(0, CHUNK)[1] is None for plan in plans)


def run(xp: Arrays, call: _core.Call, arrays: Leaves) -> list[Array]:
    """The outputs, on the device of the inputs. They may share memory with those."""
    return interpreted(xp, call.listed(), arrays, FORMS)


def interpreted(
    xp: Arrays, listed: Listed, arrays: Leaves, forms: dict[str, Callable[..., Array]]
) -> list[Array]:
    """The same by these `forms`, each of which gets the shapes of its outputs last."""
    (steps, outputs, _), registers = listed, dict(enumerate(arrays))
    last = {register: place for place, step in enumerate(steps) for register in step[2]}
    for place, (name, settings, inputs, first, shapes) in enumerate(steps):
        operands = [registers[register] for register in inputs] or arrays[:1]
        made = forms[name](xp, settings, operands, *shapes)
        registers.update(enumerate(made if isinstance(made, list) else [made], first))
        for register in {own for own in inputs if last[own] == place and own not in outputs}:
            del registers[register]
    return [registers[register] for register in outputs]


def viewed(xp: Arrays, call: _core.Call, arrays: Leaves) -> list[Array]:
    """The outputs of a call that moves no element."""
    outputs = run(xp, call, arrays)
    return outputs if call.name in VIEWS else [xp.copy(output) for output in outputs]


def cached(plan: Any, key: object, make: Callable[[], _T]) -> _T:
    """What `make` gives, kept as long as the plan lives. It must not hold the plan."""
    cache = plan.cache
    if key not in cache:
        cache[key] = made = make()
        parts = made if isinstance(made, (tuple, list)) else [made]
        plan.grew(sum(getattr(part, "nbytes", 0) for part in parts))
    kept: _T = cache[key]
    return kept


def resident(
    xp: Arrays, plan: Any, name: str, like: Array, make: Callable[[], NDArray[Any] | None]
) -> Array:
    def moved() -> Array:
        array = make()
        return None if array is None else xp.resident(array, like)

    return cached(plan, (name, xp.name, str(xp.device(like))), moved)


def destinations(xp: Arrays, plan: _core.Remap, like: Array) -> Array:
    return resident(xp, plan, "destinations", like, plan.destinations)


def coordinates(xp: Arrays, plan: _core.Product, like: Array) -> list[Array]:
    """The row and the column of each slot. A matrix and its transpose share both."""
    sides = plan.matrix(False), plan.matrix(True)
    return [resident(xp, side, "rows", like, side.rows) for side in sides]


def _budget(arrays: Leaves, shape: Shape) -> int:
    """How many entries make a chunk, given all the batch axes and the width that they have."""
    sizes = np.broadcast_shapes(*[(*s[:-2], s[-1]) for s in (*(a.shape for a in arrays), shape)])
    return max(1, CHUNK // max(1, math.prod(sizes)))


def _chunks(count: int, budget: int) -> list[slice]:
    return [slice(start, start + budget) for start in range(0, max(count, 1), budget)]


def fitted(xp: Arrays, terms: Array, batch: Shape) -> Array:
    """`terms` with the batch axes `batch`: summed where that has size 1, and otherwise spread."""
    *own, entries, width = terms.shape
    if tuple(own) == batch:
        return terms
    full = np.broadcast_shapes(tuple(own), batch)
    kept = (1,) * (len(full) - len(batch)) + batch
    terms = xp.expand(terms, (*full, entries, width))
    summed = tuple(axis for axis, size in enumerate(full) if size != kept[axis])
    return (terms.sum(summed) if summed else xp.copy(terms)).reshape(*batch, entries, width)


# Dense steps


def _permute(xp: Arrays, order: list[int], arrays: Leaves, shape: Shape) -> Array:
    lead = len(shape) - len(order)
    return xp.permute(arrays[0], [*range(lead), *[lead + axis for axis in order]])


def _sum(xp: Arrays, settings: None, arrays: Leaves, shape: Shape) -> Array:
    axes = tuple(axis for axis, size in enumerate(shape) if size != arrays[0].shape[axis])
    return arrays[0].sum(axes).reshape(shape)


def _split(xp: Arrays, axis: int, arrays: Leaves, *shapes: Shape) -> Leaves:
    bounds = itertools.accumulate((shape[axis] for shape in shapes), initial=0)
    after = [slice(None)] * (-1 - axis)
    return [arrays[0][(..., slice(*pair), *after)] for pair in itertools.pairwise(bounds)]


def _constant(xp: Arrays, plan: _core.Constant, arrays: Leaves, shape: Shape) -> Array:
    """Nothing is sent to the device after the first time, since that would wait for it."""
    like = arrays[0]
    if math.prod(shape) == 1:
        return xp.full(shape, plan.numbers().item(), like)
    numbers = resident(xp, plan, "numbers", like, plan.numbers)
    return xp.copy(xp.cast(numbers, xp.dtype(like))).reshape(shape)


def _by_sign(xp: Arrays, numbers: list[float], arrays: Leaves, shape: Shape) -> Array:
    return xp.module.where(arrays[0] > 0, *[xp.full((), number, arrays[0]) for number in numbers])


def _gate(xp: Arrays, truth: bool, arrays: Leaves, shape: Shape) -> Array:
    flags, values = arrays
    return xp.module.where(flags != 0 if truth else flags == 0, values, xp.full((), 0, values))


def _matmul(xp: Arrays, transposed: list[bool], arrays: Leaves, shape: Shape) -> Array:
    pairs = zip(arrays, transposed, strict=True)
    left, right = (array.swapaxes(-1, -2) if flag else array for array, flag in pairs)
    return left @ right


def _operator(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda xp, settings, arrays, shape: function(*arrays)


# Remaps and segments


def _remap(xp: Arrays, plan: _core.Remap, arrays: Leaves, shape: Shape) -> Array:
    source, adjoint, dtype = arrays[0], plan.transposed(), xp.dtype(arrays[0])
    src, dst = destinations(xp, adjoint, source), destinations(xp, plan, source)
    if dst is not None or dtype not in INEXACT:
        source = xp.cast(source, xp.accumulator(dtype))
    if dst is None:
        return xp.cast(xp.copy(source) if src is None else xp.gather(source, src), dtype)
    total = xp.full(shape, 0, source)
    for chunk in _chunks(len(dst), _budget([], total.shape)):
        terms = source[..., chunk, :] if src is None else xp.gather(source, src[chunk])
        total = xp.scatter(total, dst[chunk], terms)
    return xp.cast(total, dtype)


def segment_of_each(xp: Arrays, plan: _core.Segments, like: Array) -> Array:
    return resident(xp, plan, "segments", like, plan.of_entries)


def _per_segment(
    xp: Arrays, plan: _core.Segments, entries: Array, reduce: str = "sum"
) -> tuple[Array, Array]:
    """The sum or maximum of each segment, and that of its segment for each entry."""
    segment = segment_of_each(xp, plan, entries)
    shape = (*entries.shape[:-2], plan.count, entries.shape[-1])
    start = xp.full(shape, 0 if reduce == "sum" else -math.inf, entries)
    totals = xp.scatter(start, segment, entries, reduce)
    return totals, xp.gather(totals, segment)


def _softmax(kind: str, xp: Arrays, plan: _core.Segments, arrays: Leaves, shape: Shape) -> Array:
    (x,), module = arrays, xp.module
    peaks, peak = _per_segment(xp, plan, x, "amax")
    if kind == "masked_softmax":
        peak = module.where(peak == -math.inf, 0, peak)
    shifted = x - peak
    if kind == "logsumexp":
        # An infinite peak is the logsumexp, but leaves the other two undefined.
        shifted = module.where(x == peak, 0, shifted)
    powers = module.exp(shifted)
    sums, own_sum = _per_segment(xp, plan, powers)
    if kind == "logsumexp":
        return peaks + module.log(sums)
    if kind == "masked_softmax":
        return powers / module.where(own_sum == 0, 1, own_sum)
    return powers / own_sum if kind == "softmax" else shifted - module.log(own_sum)


# Products


def _product(
    xp: Arrays, settings: tuple[_core.Product, int], arrays: Leaves, shape: Shape
) -> Array:
    (plan, omit), dtype = settings, xp.dtype(arrays[0])
    arrays = [xp.cast(array, xp.accumulator(dtype)) for array in arrays]
    roles = [role for role in range(3) if role != omit] + [0, 1]
    # The values of a sparse matrix become a column.
    is_values = [plan.kind == "spgemm" or role == 0 for role in range(3)]
    arrays = [array[..., None] if is_values[roles[k]] else array for k, array in enumerate(arrays)]
    wide = (*shape, 1) if is_values[omit] else shape
    form = {"spmm": _spmm, "spgemm": _spgemm}.get(plan.kind, _argmax)
    return xp.cast(form(xp, plan, omit, arrays, wide).reshape(shape), dtype)


def _spmm(xp: Arrays, plan: _core.Product, omit: int, arrays: Leaves, shape: Shape) -> Array:
    direct = xp.library_product(plan, omit, *arrays)
    if direct is not None:
        return fitted(xp, direct, shape[:-2])
    return _contracted(xp, _Entries(xp, plan, arrays, shape), omit, arrays, shape)


class _Entries:
    """The entries of a matrix, in chunks."""

    def __init__(self, xp: Arrays, plan: _core.Product, arrays: Leaves, shape: Shape) -> None:
        rows, cols = coordinates(xp, plan, arrays[0])
        self.xp, self.index = xp, {1: cols, 2: rows}
        self.chunks = _chunks(len(rows), _budget(arrays, shape))

    def read(self, role: int, array: Array, chunk: slice) -> Array:
        """What each entry of a chunk meets of the operand with this role."""
        return self.xp.gather(array, self.index[role][chunk]) if role else array[..., chunk, :]


def _contracted(
    xp: Arrays,
    entries: _Entries,
    omit: int,
    arrays: Leaves,
    shape: Shape,
    weighted: Callable[[Array, slice], Array] = lambda terms, chunk: terms,
) -> Array:
    def terms(chunk: slice) -> Array:
        roles = [role for role in range(3) if role != omit]
        first, second = (entries.read(role, arrays[k], chunk) for k, role in enumerate(roles))
        each = weighted(first * second, chunk)
        return fitted(xp, each if omit else each.sum(-1)[..., None], shape[:-2])

    if omit == 0:
        return xp.module.concatenate([terms(chunk) for chunk in entries.chunks], -2)
    total = xp.full(shape, 0, arrays[0])
    for chunk in entries.chunks:
        total = xp.scatter(total, entries.index[omit][chunk], terms(chunk))
    return total


def _argmax(xp: Arrays, plan: _core.Product, omit: int, arrays: Leaves, shape: Shape) -> Array:
    first, second, values, cross = arrays
    entries, where, dtype = _Entries(xp, plan, arrays, shape), xp.module.where, xp.dtype(cross)
    rows = entries.index[2]

    def contenders(chunk: slice) -> Array:
        return entries.read(0, values, chunk) * entries.read(1, cross, chunk)

    def wins(chunk: slice) -> Array:
        terms = contenders(chunk)
        return (terms == entries.read(2, best, chunk)) | (terms != terms)

    batch = np.broadcast_shapes(tuple(values.shape[:-2]), tuple(cross.shape[:-2]))
    start, zeros = competing_zeros(xp, plan, cross)
    best = xp.full((*batch, plan.shape[0], cross.shape[-1]), 0, cross) + start
    for chunk in entries.chunks:
        best = xp.scatter(best, rows[chunk], contenders(chunk), plan.kind)
    if dtype not in INEXACT:
        # Integers have no derivatives, so the operands are the selectors.
        return fitted(xp, best, shape[:-2])

    ties = where(best == 0, zeros, 0)
    for chunk in entries.chunks:
        ties = xp.scatter(ties, rows[chunk], xp.cast(wins(chunk), dtype))

    def shared(terms: Array, chunk: slice) -> Array:
        # A loser gives zero, even times infinity.
        return where(wins(chunk), terms / entries.read(2, ties, chunk), 0)

    result = _contracted(xp, entries, omit, arrays, shape, shared)
    if omit != 2:
        return result
    # The mean of the winners is their common value, which this way is not rounded.
    if np.broadcast_shapes(tuple(first.shape[:-2]), tuple(second.shape[:-2])) != batch:
        return result
    exact = _same(first, values) & _same(second, cross)
    return where(exact, fitted(xp, best, shape[:-2]), result)


def competing_zeros(xp: Arrays, plan: _core.Product, like: Array) -> tuple[Array, Array]:
    """Columns of what each row's terms must beat, and for floats of how many zeros it has."""
    dtype = xp.dtype(like)
    start = resident(xp, plan, f"start {dtype}", like, lambda: _to_beat(plan, dtype))
    if dtype not in INEXACT:
        return start, None
    return start, resident(xp, plan, f"zeros {dtype}", like, lambda: _zeros(plan, dtype))


def _same(left: Array, right: Array) -> Array:
    return ((left == right) | ((left != left) & (right != right))).all()


def _to_beat(plan: _core.Product, dtype: str) -> NDArray[Any]:
    """For each row 0, if it is empty or an unstored zero competes, or else the worst number."""
    low, high = (-np.inf, np.inf) if dtype in INEXACT else _limits(dtype)
    start = np.zeros(plan.shape[0], dtype)
    start[plan.rows()] = low if plan.kind == "amax" else high
    start[plan.zeros() > 0] = 0
    return start[:, None]


def _limits(dtype: str) -> tuple[int, int]:
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def _zeros(plan: _core.Product, dtype: str) -> NDArray[Any]:
    counts: NDArray[Any] = np.minimum(plan.zeros(), np.finfo(dtype).max).astype(dtype)
    return counts[:, None]


def _spgemm(xp: Arrays, plan: _core.Product, omit: int, arrays: Leaves, shape: Shape) -> Array:
    roles = [role for role in range(3) if role != omit]
    total = xp.full(shape, 0, arrays[0])
    for slots in _multiplications(xp, plan, _budget(arrays, shape), arrays[0]):
        first, second = (xp.gather(arrays[k], slots[role]) for k, role in enumerate(roles))
        total = xp.scatter(total, slots[omit], fitted(xp, first * second, shape[:-2]))
    return total


def _multiplications(
    xp: Arrays, plan: _core.Product, budget: int, like: Array
) -> Iterator[list[Array]]:
    """The slots of the terms, a chunk at a time. Only a list that is one chunk is ever kept."""
    key = ("terms", xp.name, str(xp.device(like)))
    if key in plan.cache:
        slots = plan.cache[key]
        yield from ([each[chunk] for each in slots] for chunk in _chunks(len(slots[0]), budget))
        return
    start: int | None = 0
    while start is not None:
        listed, following = plan.terms(start, budget)
        slots = [xp.resident(each, like) for each in listed]
        if start == 0 and following is None:
            cached(plan, key, slots.copy)
        yield slots
        start = following


SOFTMAXES = ("softmax", "log_softmax", "logsumexp", "masked_softmax")
FORMS: dict[str, Callable[..., Array]] = {
    "reshape": lambda xp, settings, arrays, shape: arrays[0].reshape(shape),
    "permute": _permute,
    "expand": lambda xp, settings, arrays, shape: xp.expand(arrays[0], shape),
    "sum": _sum,
    "concat": lambda xp, axis, arrays, shape: xp.module.concatenate(arrays, axis),
    "split": _split,
    "constant": _constant,
    "by_sign": _by_sign,
    "gate": _gate,
    "matmul": _matmul,
    "exp": lambda xp, settings, arrays, shape: xp.module.exp(arrays[0]),
    "div": _operator(operator.truediv),
    **{name: _operator(getattr(operator, name)) for name in ("add", "sub", "mul", "neg")},
    "remap": _remap,
    **dict.fromkeys(["spmm", "spgemm", "argmax"], _product),
    **{kind: functools.partial(_softmax, kind) for kind in SOFTMAXES},
}
