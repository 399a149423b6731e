"""A call as a JAX primitive. Each of its rules gets another call from the core."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from ... import _core
from ..base import Array, Leaves, Ran
from . import execution, private
from .execution import RESIDUALS, Bound

_CALL = core.Primitive("sparsa")


def bind(call: _core.Call, arrays: Leaves, residuals: Array = None, keep: bool = False) -> Ran:
    """Runs a call under the active transforms. It also returns the residuals if `keep`."""
    bound = Bound(call, call.has_residuals and residuals is not None, call.has_residuals and keep)
    operands = [*arrays, *[residuals] * bound.takes_residuals]
    outputs = _CALL.bind(*private.varying_alike([*map(_gathered, operands)]), bound=bound)
    return (outputs[:-1], outputs[-1]) if bound.keeps_residuals else (outputs, None)


def _gathered(array: Array) -> Array:
    """Replicates an explicitly sharded array, since a kernel reads whole arrays."""
    sharding = jax.typeof(array).sharding
    if sharding.mesh.empty or not any(sharding.spec):
        return array
    return jax.reshard(array, sharding.update(spec=jax.P()))


def _types(*inputs: Any, bound: Bound) -> list[Any]:
    first = inputs[bound.call.lead]
    like = first.update(weak_type=False, sharding=first.sharding.update(spec=jax.P()))
    types = [like.update(shape=shape, dtype=dtype) for shape, dtype in bound.outputs(first.dtype)]
    return (
        types + [like.update(shape=RESIDUALS.shape, dtype=RESIDUALS.dtype)] * bound.keeps_residuals
    )


def _are_given(arrays: Leaves) -> list[bool]:
    """Which tangents are not known to be zero. That of an array of indices has the type float0."""
    return [type(array) is not ad.Zero and array.dtype != jax.float0 for array in arrays]


def _derivative(call: _core.Call, read: Leaves, seeds: Leaves, residuals: Array) -> Leaves:
    given = itertools.compress(seeds, _are_given(seeds))
    return bind(call, [*read, *given], residuals)[0] if call.shapes else []


def _jvp(primals: Leaves, tangents: Leaves, *, bound: Bound) -> tuple[Leaves, Leaves]:
    (inputs, residuals), tangents = bound.split(primals), bound.split(tangents)[0]
    outputs, left = bind(bound.call, inputs, residuals, keep=True)
    ends, jvp = [*inputs, *outputs], bound.call.jvp(_are_given(tangents))
    found = _derivative(jvp, [ends[place] for place in jvp.reads], tangents, left)
    outputs, placed = (
        [*outputs, *[left] * bound.keeps_residuals],
        dict(zip(jvp.yields, found, strict=True)),
    )
    zeros = [ad.Zero(jax.typeof(output).to_tangent_aval()) for output in outputs]
    return outputs, [placed.get(place, zero) for place, zero in enumerate(zeros)]


def _transpose(cotangents: Leaves, *arrays: Array, bound: Bound) -> Leaves:
    (inputs, residuals), cotangents = bound.split(arrays), cotangents[: len(bound.call.shapes)]
    linear = [ad.is_undefined_primal(array) for array in inputs]
    transposed = bound.call.transposed(linear, _are_given(cotangents))
    if transposed is None:
        raise TypeError(f"linear_transpose: {bound} is not linear in these arguments")
    vjp, reads, yields = transposed
    found = _derivative(vjp, [inputs[place] for place in reads], cotangents, residuals)
    placed = dict(zip(yields, found, strict=True))
    return [placed.get(place) for place in range(len(arrays))]


def _batched(arrays: Leaves, axes: Sequence[int | None], *, bound: Bound) -> tuple[Any, Any]:
    pairs = zip(arrays, axes, strict=True)
    leading = [array if axis is None else jnp.moveaxis(array, axis, 0) for array, axis in pairs]
    (inputs, residuals), batched = bound.split(leading), [axis is not None for axis in axes]
    size = leading[batched.index(True)].shape[0]
    # Residuals belong to a whole run, so a batch of them cannot be used.
    residuals = None if batched[-1] else residuals
    call = bound.call.vmap(size, batched[: len(inputs)])
    outputs, left = bind(call, inputs, residuals, bound.keeps_residuals)
    kept = bound.keeps_residuals
    return [*outputs, *[left] * kept], [0] * len(outputs) + [None] * kept


_CALL.multiple_results = True
_CALL.def_impl(execution.eagerly)
_CALL.def_abstract_eval(_types)
mlir.register_lowering(_CALL, execution.lowered_for_cpu, platform="cpu")
mlir.register_lowering(_CALL, execution.lowered_portably)
ad.primitive_jvps[_CALL] = _jvp
ad.primitive_transposes[_CALL] = _transpose
batching.primitive_batchers[_CALL] = _batched
