"""Differentiation with JAX's transforms."""

from __future__ import annotations

from collections.abc import Callable

import jax
import jax.numpy as jnp

from ..base import Array, Leaves, Pullback
from ..interfaces import Autodiff, Guard, JacobianOf
from . import derivative_guard, private

_only_derivatives: jax.custom_jvp[Array] = jax.custom_jvp(lambda value, _: value)
_only_derivatives.defjvp(lambda primals, tangents: (_only_derivatives(*primals), tangents[1]))


class JaxAutodiff(Autodiff):
    def has_derivative(self, array: Array) -> bool:
        # Only the tracers of differentiation have concrete values.
        return isinstance(array, jax.core.Tracer) and private.concrete(array) is not None

    def takes_sparse_gradients(self, operation: str) -> bool:
        raise TypeError(
            f"{operation}: sparse_grad is for PyTorch, since JAX gives an array a dense gradient"
        )

    def gradient(self, f: Callable[[Array], Array]) -> Callable[[Array], Array]:
        return jax.grad(f)

    def vjp(self, f: Callable[..., Leaves], primals: Leaves) -> tuple[Leaves, Pullback]:
        # The pullback of `jax.vjp` needs a cotangent for every output, and a zero still runs its
        # branch, where it may meet an infinity. So we transpose only the outputs that have one.
        outputs, linear = jax.linearize(lambda *arrays: list(f(*arrays)), *primals)

        def pullback(cotangents: Leaves) -> Leaves:
            used = [k for k, given in enumerate(cotangents) if given is not None]
            if not used:
                return [jnp.zeros_like(primal) for primal in primals]

            def chosen(*tangents: jax.Array) -> Leaves:
                derivatives = linear(*tangents)
                return [derivatives[k] for k in used]

            grads: Leaves = jax.linear_transpose(chosen, *primals)([cotangents[k] for k in used])
            return grads

        return outputs, pullback

    def jvp(self, f: Callable[..., Leaves], primals: Leaves, tangents: Leaves) -> Leaves:
        derivatives: Leaves = jax.jvp(lambda *xs: list(f(*xs)), tuple(primals), tuple(tangents))[1]
        return derivatives

    def products(
        self, f: Callable[[Array], Array], x: Array, reverse: bool, plainly: bool
    ) -> Callable[[Array], Array]:
        y, pullback = jax.vjp(f, x) if reverse else (x, None)

        def product(seed: Array) -> Array:
            seed = seed.astype(y.dtype)
            return jax.jvp(f, (x,), (seed,))[1] if pullback is None else pullback(seed)[0]

        return (lambda seeds: jnp.stack([*map(product, seeds)])) if plainly else jax.vmap(product)

    def only_derivatives(self, value: Array, source: Array) -> Array:
        return _only_derivatives(value, source)

    def guard_derivatives(
        self, values: Array, function: JacobianOf, x: Array, guard: Guard
    ) -> Array:
        return derivative_guard.guarded(values, lambda x: function.f(x, None), x, guard)
