"""Traced and batched arrays of JAX, and control flow in its programs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
from jax import lax

from ..base import Array
from ..interfaces import Tracing
from . import private


class JaxTracing(Tracing):
    def is_concrete(self, array: Array) -> bool:
        return private.concrete(array) is not None

    def unbatched(self, array: Array) -> Array:
        return private.unbatched(array)

    def mapped_axis(self, array: Array) -> int:
        return private.mapped_axis(array)

    def maps_to_inner_axis(self) -> bool:
        return any(private.out_axes_being_applied())

    def iterate(
        self, proceeds: Callable[[Any], Array], step: Callable[[Any], Any], state: Any
    ) -> Any:
        # While the condition is concrete, a Python loop compiles nothing and keeps errors typed.
        while self.is_concrete(goes := proceeds(state)):
            if not goes:
                return state
            state = step(state)
        return lax.while_loop(proceeds, step, state)

    def iterate_in_graph(
        self, proceeds: Callable[[Any], Array], step: Callable[[Any], Any], state: Any, count: int
    ) -> Any:
        return lax.while_loop(proceeds, step, state)

    def times_one(self, values: Array, one: Array) -> Array:
        # XLA updates one element in place, where a product would copy them all. The barriers keep
        # it from seeing that the others do not depend on `one`.
        values, one = lax.optimization_barrier((values, one))
        return lax.optimization_barrier(lax.dynamic_update_slice(values, values[:1] * one, (0,)))

    def keep_in_graph(self, number: Array) -> None:
        jax.debug.callback(lambda _: None, number)
