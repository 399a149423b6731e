"""Running a check when, and only when, JAX differentiates the values of a Jacobian."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from ..base import Array, Leaves
from ..interfaces import DifferentiatedInputs, Guard


def guarded(values: Array, f: Callable[[Array], Array], x: Array, guard: Guard) -> Array:
    """See `Autodiff.guard_derivatives`. Under `jit` only a derivative rule can tell what moves."""
    explicit, captured = _closure_converted(f, x)

    def checked_one(inputs: Leaves, moving: Sequence[bool], order: int) -> Array:
        x, *arrays = map(jax.lax.stop_gradient, inputs)
        places = [k for k, moves in enumerate(moving[1:]) if moves]

        def of_moving(x: Array, others: Leaves) -> Array:
            moved = dict(zip(places, others, strict=True))
            return explicit(x, [moved.get(k, array) for k, array in enumerate(arrays)])

        found = DifferentiatedInputs(of_moving, x, [arrays[k] for k in places], moving[0])
        one = guard(jnp.ones((), values.dtype), found, [order], True).astype(values.dtype)
        if values.size == 0:
            # Nothing depends on empty values, so XLA would drop the check.
            jax.debug.callback(lambda _: None, one)
        return one

    def watched(array: Array, inputs: Leaves, order: int, moved: Sequence[bool]) -> Array:
        """`array`, whose derivative runs the check of `order`. Inner derivatives have `moved`."""

        def rule(primals: Leaves, tangents: Leaves) -> tuple[Array, Any]:
            (array, *inputs), tangent = primals, tangents[0]
            moving = [was or _moves(t) for was, t in zip(moved, tangents[1:], strict=True)]
            one = checked_one(inputs, moving, order)
            if order == 2:
                return watched(array, inputs, 2, moving) * one, tangent
            # The derivative carries the factor, so differentiating it again runs the next check.
            one = watched(one, inputs, 2, moving)
            tangent = tangent if isinstance(tangent, SymbolicZero) else tangent * one
            return watched(array, inputs, 1, moved), tangent

        identity = jax.custom_jvp(lambda array, *_: array)
        identity.defjvp(rule, symbolic_zeros=True)
        return identity(array, *inputs)

    return watched(values, [x, *captured], 1, [False] * (1 + len(captured)))


def _moves(tangent: Any) -> bool:
    return not isinstance(tangent, SymbolicZero) and jnp.issubdtype(tangent.dtype, jnp.inexact)


def _closure_converted(
    f: Callable[[Array], Array], x: Array
) -> tuple[Callable[[Array, Leaves], Array], Leaves]:
    """`f` as a function of `x` and of the traced arrays that it captures, and those arrays."""
    try:
        closed = jax.make_jaxpr(lambda x: f(x))(x)
    except (TypeError, ValueError, IndexError):
        # `f` reads values, so it cannot be traced. Its linearisation can, and has its Jacobian.
        if not isinstance(f(jax.lax.stop_gradient(x)), jax.core.Tracer):
            return lambda x, _: f(x), []
        closed = jax.make_jaxpr(jax.linearize(f, x)[1])(x)
    jaxpr, is_traced = closed.jaxpr, [isinstance(c, jax.core.Tracer) for c in closed.consts]
    known = [None if traced else c for c, traced in zip(closed.consts, is_traced, strict=True)]

    def explicit(x: Array, captured: Leaves) -> Array:
        supply = iter(captured)
        consts = [next(supply) if const is None else const for const in known]
        return jax.core.eval_jaxpr(jaxpr, consts, x)[0]

    return explicit, [c for c, traced in zip(closed.consts, is_traced, strict=True) if traced]
