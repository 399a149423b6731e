"""How dependency sets pass through each of JAX's primitives."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .... import _core
from ...base import Array, Shape
from ...detection import Factor, Ids, Report, empty, pooled, scattered, spread


class Value(NamedTuple):
    """What the interpreter knows about an array."""

    shape: Shape
    constant: Array = None
    """The array's value, if it is the same in every call."""
    ids: Ids | None = None
    joined: Sequence[Value] = ()
    """The parts concatenated along the last axis. Some parts of an index may be constant."""

    @staticmethod
    def of(ids: Ids) -> Value:
        return Value(ids.shape, None, ids if ids.any() else None)

    def sets(self) -> Ids:
        return empty(self.shape) if self.ids is None else self.ids

    def factor(self) -> Factor:
        nonzero = None if self.constant is None else np.asarray(np.asarray(self.constant) != 0)
        return Factor(self.shape, self.ids, nonzero)

    def is_constant_of(self, *kinds: Any) -> bool:
        dtype = None if self.constant is None else jax.typeof(self.constant).dtype
        return dtype is not None and any(jnp.issubdtype(dtype, kind) for kind in kinds)

    def at(self, key: int | slice) -> Value:
        """Indexes the first axis."""
        constant, ids = [None if array is None else array[key] for array in self[1:3]]
        return Value(
            self.shape if isinstance(key, slice) else self.shape[1:],
            constant,
            ids if ids is None else np.asarray(ids),
        )


class Site(NamedTuple):
    """One equation of a jaxpr. `site(name)` gives its parameter `name`."""

    sets: _core.Sets
    eqn: Any
    inputs: Sequence[Value]
    report: Report

    @property
    def shape(self) -> Shape:
        return tuple(self.eqn.outvars[0].aval.shape)

    def __call__(self, name: str) -> Any:
        return self.eqn.params[name]

    def indices(self, values: Sequence[Value], dtype: Any) -> tuple[list[Array], list[bool]]:
        """The indices, with zeros in place of varying ones, and a flag for each that varies."""
        varies = [value.constant is None for value in values]
        if any(varies):
            self.report.varying_index()
        return [
            np.zeros(value.shape, dtype) if value.constant is None else value.constant
            for value in values
        ], varies

    def starts(self, first: int) -> tuple[list[Array], list[bool]]:
        """The `indices` of a dynamic slice, which are its inputs from `first` on."""
        return self.indices(self.inputs[first:], self.eqn.invars[-1].aval.dtype)

    def coordinates(self, axes: Sequence[int]) -> tuple[Array, list[int]]:
        """The `indices` of a gather or a scatter along `axes`, and the axes where they vary."""
        parts = self.inputs[1].joined or [self.inputs[1]]
        indices, varies = self.indices(parts, self.eqn.invars[1].aval.dtype)
        by_axis = np.repeat(varies, [part.shape[-1] for part in parts])
        return np.concatenate(indices, -1), list(itertools.compress(axes, by_axis))

    def bind(self, *inputs: Array, **changes: Any) -> Any:
        """Runs the primitive itself on the ids of sets."""
        made = self.eqn.primitive.bind(*inputs, **{**self.eqn.params, **changes})
        return [*map(np.asarray, made)] if self.eqn.primitive.multiple_results else np.asarray(made)


Rule: TypeAlias = Callable[[Site], "Ids | list[Any] | None"]
"""Gives the sets of the results, or None if the rule does not cover this equation."""


def _elementwise(site: Site) -> Ids:
    return site.sets.union([v.ids for v in site.inputs if v.ids is not None], site.shape)


def _select(site: Site) -> Ids:
    which, *cases = site.inputs
    if which.constant is None:
        return _elementwise(site)
    return np.asarray(
        np.choose(np.asarray(which.constant, np.intp), [case.sets() for case in cases], mode="clip")
    )


def _dot(site: Site) -> Ids:
    (summed, batch), factors = site("dimension_numbers"), []
    for side, value in enumerate(site.inputs):
        free = [
            axis for axis in range(len(value.shape)) if axis not in (*summed[side], *batch[side])
        ]
        groups = [batch[side], *([summed[side], free] if side else [free, summed[side]])]
        sizes = [math.prod(value.shape[axis] for axis in group) for group in groups]
        factors.append(value.factor().arranged([axis for group in groups for axis in group], sizes))
    return site.sets.matmul(*factors).reshape(site.shape)


def _moves(
    strides: Any, padding: Any, dilation: Any, input_dilation: Any
) -> list[tuple[int, int, int, int]]:
    return list(zip(strides, [low for low, _ in padding], dilation, input_dilation, strict=True))


def _convolution(site: Site) -> Ids | None:
    if site("batch_group_count") != 1:
        return None
    operands = [*[value.factor() for value in site.inputs], Factor(site.shape)]
    orders = site("dimension_numbers")
    x, w, y = [
        own.arranged(order, [own.shape[axis] for axis in order])
        for own, order in zip(operands, orders, strict=True)
    ]
    moves = _moves(
        *[site(name) for name in ("window_strides", "padding", "rhs_dilation", "lhs_dilation")]
    )
    return site.sets.convolved((x, w, y), moves, 2).transpose(np.argsort(orders.out_spec))


def _window(site: Site) -> Ids:
    ones = (1,) * len(site.shape)
    dilations = [site.eqn.params.get(name, ones) for name in ("window_dilation", "base_dilation")]
    moves = _moves(site("window_strides"), site("padding"), *dilations)
    backwards = site.eqn.primitive.name == "select_and_scatter_add"
    return pooled(
        site.sets, site.inputs[0].sets(), site.shape, site("window_dimensions"), moves, backwards
    )


def _gather(site: Site) -> Any:
    indices, axes = site.coordinates(site("dimension_numbers").start_index_map)
    return site.bind(
        spread(site.sets, site.inputs[0].sets(), axes),
        indices,
        fill_value=0,
        indices_are_sorted=False,
        unique_indices=False,
    )


def _scatter(site: Site) -> Ids:
    (operand, _, updates), dims = site.inputs, site("dimension_numbers")
    indices, varying = site.coordinates(dims.scatter_dims_to_operand_dims)
    # The gather with the same dimensions says where each update goes.
    windows = iter([updates.shape[axis] for axis in dims.update_window_dims])
    single = (*dims.inserted_window_dims, *dims.operand_batching_dims)
    sizes = [1 if axis in single else next(windows) for axis in range(len(site.shape))]
    labels = np.arange(math.prod(site.shape), dtype=np.int32).reshape(site.shape)
    mode = "clip" if site("mode") == lax.GatherScatterMode.CLIP else "fill"
    targets = np.asarray(
        lax.gather(
            labels, indices, lax.GatherDimensionNumbers(*dims), sizes, mode=mode, fill_value=-1
        )
    )
    added = scattered(site.sets, updates.sets(), targets, site.shape)
    kept = operand.sets()
    if varying:
        added = spread(site.sets, added, varying)
    elif site.eqn.primitive.name == "scatter":
        kept = kept.copy()
        kept.reshape(-1)[targets[targets >= 0]] = 0
    return site.sets.union([kept, added], site.shape)


def _dynamic_slice(site: Site) -> Any:
    starts, varies = site.starts(1)
    return site.bind(
        spread(site.sets, site.inputs[0].sets(), np.flatnonzero(varies).tolist()), *starts
    )


def _dynamic_update(site: Site) -> Any:
    operand, update = [value.sets() for value in site.inputs[:2]]
    starts, varies = site.starts(2)
    axes = [
        axis
        for axis, flag in enumerate(varies)
        if flag and update.shape[axis] < operand.shape[axis]
    ]
    if not axes:
        return site.bind(operand, update, *starts)
    placed = site.bind(empty(site.shape), update, *starts)
    return site.sets.union([operand, site.sets.reduced(placed, axes)], site.shape)


def _triangular_solve(site: Site) -> Ids | None:
    matrix, given = site.inputs
    return (
        spread(site.sets, given.sets(), [-2 if site("left_side") else -1])
        if matrix.ids is None
        else None
    )


def _sparse_dot(site: Site) -> Ids | None:
    """A matrix of `jax.experimental.sparse`, with constant indices, times a dense array."""
    (values, *indices, dense), ((own, other), batch) = site.inputs, site("dimension_numbers")
    shape = site("lhs_spinfo").shape
    is_plain = len(shape) == 2 and len(own) == len(values.shape) == 1 and not batch[0]
    if not is_plain or any(index.constant is None for index in indices):
        return None
    coords, *offsets = [np.asarray(index.constant, np.int64) for index in indices]
    if offsets:
        rows = np.searchsorted(offsets[0], np.arange(len(coords)), "right") - 1
        coords = np.stack([rows, coords], 1)
    ids = np.moveaxis(dense.sets(), other[0], 0)
    read = ids.reshape(len(ids), -1).take(coords[:, own[0]], 0, mode="clip")
    terms = site.sets.union([read, values.sets()[:, None]], read.shape)
    return site.sets.scattered(terms, coords[:, 1 - own[0]].copy(), shape[1 - own[0]]).reshape(
        site.shape
    )


def _sparsa_call(site: Site) -> list[Any]:
    bound = site("bound")
    place, index = bound.call.index_input, None
    if place is not None and (index := site.inputs[place].constant) is None:
        site.report.varying_index()
    ids = [value.ids for value in bound.split(site.inputs)[0]]
    return site.sets.through(bound.call, ids, None if index is None else np.asarray(index))


_NAMED: dict[str, Rule] = {
    """abs acos acosh add add_any asin asinh atan atan2 atanh cbrt ceil clamp complex conj
    convert_element_type copy cos cosh div erf erf_inv erfc exp exp2 expm1 floor imag integer_pow
    log log1p logistic max min name neg pow pvary real reduce_precision rem reshard round rsqrt
    sharding_constraint sign sin sinh sqrt square stop_gradient sub tan tanh""": _elementwise,
    """broadcast_in_dim concatenate pad reshape rev slice split squeeze stack tile transpose
    unstack""": (lambda site: site.bind(*[value.sets() for value in site.inputs])),
    "device_put optimization_barrier": lambda site: [value.ids for value in site.inputs],
    "reduce_max reduce_min reduce_prod reduce_sum": (
        lambda site: site.sets.reduced(site.inputs[0].sets(), site("axes")).reshape(site.shape)
    ),
    "cumlogsumexp cummax cummin cumprod cumsum": (
        lambda site: site.sets.cumulative(site.inputs[0].sets(), site("axis"), site("reverse"))
    ),
    "mul": lambda site: site.sets.product(*[value.factor() for value in site.inputs]),
    "select_n": _select,
    "dot_general": _dot,
    "conv_general_dilated": _convolution,
    "reduce_window_sum select_and_gather_add select_and_scatter_add": _window,
    "gather": _gather,
    "scatter scatter-add scatter-max scatter-min scatter-mul scatter-sub": _scatter,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update,
    "triangular_solve": _triangular_solve,
    "tridiagonal_solve": lambda site: spread(site.sets, site.inputs[3].sets(), [-2]),
    "bcoo_dot_general bcsr_dot_general": _sparse_dot,
    "sparsa": _sparsa_call,
}
RULES = {name: rule for names, rule in _NAMED.items() for name in names.split()}
