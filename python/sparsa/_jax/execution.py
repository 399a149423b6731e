"""Running one kernel on JAX's arrays, at once or as part of a compiled program."""

from __future__ import annotations

import functools
import threading
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.interpreters import mlir

from .. import _core, _portable
from .._backend import Array, Leaves, Shape, backend_named
from .._primitives import Primitive, Product, ProductGradients
from . import private

PORTABLE_ON_CPU = False
"""Sends CPU arrays down the path of other devices, so that it can be checked without one."""

_TARGET = "sparsa_kernel"
_REGISTERING = threading.Lock()


@private.held_weakly
class Call:
    """A primitive, and the shapes of its outputs. XLA runs equal calls on equal inputs once."""

    def __init__(self, primitive: Primitive, shapes: Sequence[Shape]) -> None:
        self.primitive, self.shapes = primitive, tuple(map(tuple, shapes))
        self._key = (type(primitive), *vars(primitive).values(), self.shapes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Call) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return type(self.primitive).__name__

    def on_host(self, *arrays: Array) -> Leaves:
        return self.primitive.compute([np.asarray(array) for array in arrays], self.shapes, 0)

    def through_host(self, *arrays: Array) -> Leaves:
        # The callback may run on a thread where 64-bit types are off, and JAX would narrow them.
        # So the numbers travel as words, and every type that accumulates is made of whole ones.
        dtype, word = arrays[0].dtype, np.dtype(np.uint32)

        def on_words(*inputs: Array) -> Leaves:
            outputs = self.on_host(*[np.ascontiguousarray(each).view(dtype) for each in inputs])
            return [output.view(word) for output in outputs]

        words = dtype.itemsize // word.itemsize
        types = [jax.ShapeDtypeStruct((*s[:-1], s[-1] * words), word) for s in self.shapes]
        outputs = jax.pure_callback(on_words, types, *[array.view(word) for array in arrays])
        return [output.view(dtype) for output in outputs]

    def portably(self, *arrays: Array) -> Leaves:
        with jax.numpy_rank_promotion("allow"):
            return _portable.run(backend_named("jax"), self.primitive, arrays, self.shapes)


def eagerly(*arrays: Array, call: Call) -> Leaves:
    """Compiles no kernel, so that a new pattern costs nothing and an error keeps its type."""
    placed = [array.sharding for array in arrays if private.is_committed(array)]
    devices = {device for array in arrays for device in getattr(array, "devices", tuple)()}
    on_cpu = not PORTABLE_ON_CPU and all(device.platform == "cpu" for device in devices)
    if not on_cpu and _portable.covers(call.primitive):
        return call.portably(*map(jax.numpy.asarray, arrays))
    where = _whole(max(placed, key=lambda sharding: sharding.num_devices)) if placed else None
    return [jax.device_put(output, where) for output in call.on_host(*arrays)]


def _whole(sharding: Any) -> Any:
    """The placement with a whole copy on each device of `sharding`."""
    named = isinstance(sharding, jax.NamedSharding)
    return sharding.update(spec=jax.P()) if named else sharding


def lowered_for_cpu(ctx: mlir.LoweringRuleContext, *operands: Any, call: Call) -> Any:
    if PORTABLE_ON_CPU:
        return lowered_portably(ctx, *operands, call=call)
    with _REGISTERING:
        _register_handler()
    ticket = _core.Ticket(call.primitive.kernel())
    # This lasts until XLA has built the executable. It also stops that from being serialised, to
    # be loaded in a process where the number means another kernel.
    ctx.module_context.add_keepalive(ticket)
    return jax.ffi.ffi_lowering(_TARGET)(ctx, *operands, ticket=np.int64(ticket.number))


@functools.cache
def _register_handler() -> None:
    capsules = _core.xla_capsules()
    state: Any = {name: capsules[name] for name in ("type_id", "type_info")}
    jax.ffi.register_ffi_type(_TARGET, state)
    jax.ffi.register_ffi_target(
        _TARGET, {stage: capsules[stage] for stage in ("instantiate", "execute")}
    )


def lowered_portably(ctx: mlir.LoweringRuleContext, *operands: Any, call: Call) -> Any:
    form = call.portably if _fits_in_a_program(call.primitive) else call.through_host
    return mlir.lower_fun(form)(ctx, *operands)


def _fits_in_a_program(primitive: Primitive) -> bool:
    """A program holds every index as a constant, so it must not list many multiplications."""
    if isinstance(primitive, (Product, ProductGradients)) and primitive.plan.kind == "sparse":
        return primitive.plan.terms(0, _portable.CHUNK)[1] is None
    return _portable.covers(primitive)
