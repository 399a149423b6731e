"""JAX behind the backend interface."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
from jax import lax

from ... import _core
from .. import portable
from ..base import Array, Backend, Leaves, Pullback, Ran
from ..detection import Report
from . import detection, primitive, private, transforms
from .arrays import JaxArrays


class JaxBackend(JaxArrays, Backend):
    def run(self, call: _core.Call, arrays: Leaves, residuals: Array = None) -> Ran:
        # XLA can fuse and shard its own operations.
        if not call.is_sparse or (call.name == "decompress" and not self.is_concrete(arrays[0])):
            return portable.run(self, call, arrays), None
        return primitive.bind(call, arrays, residuals, keep=call.name == "factorize")

    def random_bytes(self, operation: str, seed: Any, like: Array) -> Array:
        if seed is None:
            raise ValueError(f"{operation}: under JAX, dropout needs a random key as `seed`")
        if not isinstance(seed, jax.Array):
            return jax.numpy.asarray(super().random_bytes(operation, seed, like))
        is_number = seed.ndim == 0 and jax.numpy.issubdtype(seed.dtype, jax.numpy.integer)
        return jax.random.bits(jax.random.key(seed) if is_number else seed, (8,), jax.numpy.uint8)

    def takes_sparse_gradients(self, operation: str) -> bool:
        raise TypeError(
            f"{operation}: sparse_grad is for PyTorch, since JAX gives an array a dense gradient"
        )

    def detach(self, array: Array) -> Array:
        return lax.stop_gradient(array)

    def has_derivative(self, array: Array) -> bool:
        # The only tracers that show their numbers are those of differentiation.
        return isinstance(array, jax.core.Tracer) and private.concrete(array) is not None

    def mapped_axis(self, array: Array) -> int:
        return private.mapped_axis(array)

    def maps_to_inner_axis(self) -> bool:
        return any(private.out_axes_being_applied())

    def vjp(self, f: Callable[..., Leaves], primals: Leaves) -> tuple[Leaves, Pullback]:
        return transforms.vjp(f, primals)

    def jvp(self, f: Callable[..., Leaves], primals: Leaves, tangents: Leaves) -> Leaves:
        return transforms.jvp(f, primals, tangents)

    def detect(
        self, f: Callable[[Array, Leaves], Array], x: Array, others: Leaves, report: Report
    ) -> _core.Pattern:
        return detection.detect(f, x, others, report)

    def gradient(self, f: Callable[[Array], Array]) -> Callable[[Array], Array]:
        return jax.grad(f)

    def products(
        self, f: Callable[[Array], Array], x: Array, reverse: bool, plainly: bool
    ) -> Callable[[Array], Array]:
        return transforms.products(f, x, reverse, plainly)

    def is_concrete(self, array: Array) -> bool:
        return private.concrete(array) is not None

    def unbatched(self, array: Array) -> Array:
        return private.unbatched(array)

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

    def iterate(
        self, proceeds: Callable[[Any], Array], step: Callable[[Any], Any], state: Any
    ) -> Any:
        # Known numbers need nothing compiled, and keep the types of errors.
        while self.is_concrete(goes := proceeds(state)):
            if not goes:
                return state
            state = step(state)
        return lax.while_loop(proceeds, step, state)


BACKEND = JaxBackend()
