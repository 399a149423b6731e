"""The index arrays of a program for a device: one copy of each, which XLA treats as data.

JAX writes a constant out again for each call that uses it, and XLA then evaluates whatever depends
on constants alone while it compiles. So each array is the result of one function of the module.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
from jax.extend import core
from jax.interpreters import mlir

from ..base import Array, Leaves

_SMALLEST = 64
"""An array with fewer elements is left as it is."""


class _Held:
    """An array as a parameter of a primitive, compared by identity."""

    def __init__(self, array: Array) -> None:
        self.array = array

    def __hash__(self) -> int:
        return id(self.array)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Held) and other.array is self.array


def _opaque(*, held: _Held) -> Array:
    return jax.lax.optimization_barrier(held.array)


def _type(*, held: _Held) -> Any:
    return jax.typeof(held.array)


_SHARED = core.Primitive("sparsa_indices")
_SHARED.def_abstract_eval(_type)
mlir.register_lowering(_SHARED, mlir.lower_fun(_opaque, multiple_results=False), inline=False)


def with_shared(f: Callable[..., Leaves]) -> Callable[..., Any]:
    """`f` for lowering, with the large arrays that it closes over shared."""

    def shared(*arrays: Array) -> Any:
        traced = jax.make_jaxpr(f)(*arrays)
        found = [x if x.size < _SMALLEST else _SHARED.bind(held=_Held(x)) for x in traced.consts]
        return jax.core.eval_jaxpr(traced.jaxpr, found, *arrays)

    return shared
