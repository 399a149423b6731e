"""Our primitives as JAX primitives.

`sparsa` runs one kernel, and takes its derivatives and batching from `_primitives`. JAX gets
reverse mode by transposing each term of a tangent apart, which would never reach a kernel that
gives several gradients at once. So where there is such a kernel, the terms stay together in one
`sparsa_derivative`, which every other transform replaces by the plain calls that it stands for.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from .._backend import Array, Leaves, Shape, backend_named
from .._primitives import Primitive, Saved
from . import execution, private
from .execution import Call

_CALL = core.Primitive("sparsa")
_DERIVATIVE = core.Primitive("sparsa_derivative")


def bind(primitive: Primitive, arrays: Leaves, shapes: Sequence[Shape]) -> Leaves:
    """The outputs of a primitive, recorded by whichever transforms are active."""
    if any(map(ad.is_undefined_primal, arrays)):
        raise TypeError(
            f"linear_transpose: {type(primitive).__name__} is not linear in these arguments"
        )
    call = Call(primitive, shapes)
    outputs: Leaves = _CALL.bind(*private.varying_alike([*map(_gathered, arrays)]), call=call)
    return outputs


def _gathered(array: Array) -> Array:
    """A kernel reads whole arrays. Where types state a sharding, that must be said."""
    sharding = jax.typeof(array).sharding
    if sharding.mesh.empty or not any(sharding.spec):
        return array
    return jax.reshard(array, sharding.update(spec=jax.P()))


def _types(like: Any, shapes: Sequence[Shape]) -> list[Any]:
    sharding = like.sharding.update(spec=jax.P())
    return [like.update(shape=shape, weak_type=False, sharding=sharding) for shape in shapes]


def _shapes(arrays: Leaves) -> tuple[Shape, ...]:
    return tuple((x.aval if ad.is_undefined_primal(x) else x).shape for x in arrays)


def _given(array: Array) -> Array | None:
    return None if type(array) is ad.Zero else array


def _chosen(arrays: Leaves, flags: Sequence[bool]) -> list[Array]:
    return [array for array, flag in zip(arrays, flags, strict=True) if flag]


def _placed(arrays: Leaves, flags: Sequence[bool], others: Leaves | None = None) -> list[Array]:
    """Undoes `_chosen`, with `others` or None in the remaining places."""
    supply = iter(arrays)
    return [next(supply) if flag else others and others[k] for k, flag in enumerate(flags)]


# One kernel


def _call_jvp(primals: Leaves, tangents: Leaves, *, call: Call) -> tuple[Leaves, Leaves]:
    xp, primitive = backend_named("jax"), call.primitive
    (output,) = _CALL.bind(*primals, call=call)
    saved = Saved(primals, output, _shapes(primals), output.shape)
    tangents = [_given(tangent) for tangent in tangents]
    moving = tuple(tangent is not None for tangent in tangents)
    if primitive.fused_vjp(xp, saved, output, moving) is None:
        tangent = primitive.jvp(xp, saved, tangents)
    else:
        derivative = Derivative(call, _shapes(primals), moving, transposed=False)
        arrays = [*derivative.kept(saved), *_chosen(tangents, moving)]
        (tangent,) = _DERIVATIVE.bind(*arrays, derivative=derivative)
    return [output], [ad.Zero(jax.typeof(output).to_tangent_aval()) if tangent is None else tangent]


def _call_transpose(cotangents: Leaves, *arrays: Array, call: Call) -> Leaves:
    wanted = [ad.is_undefined_primal(array) for array in arrays]
    (grad,) = cotangents
    if _given(grad) is None:
        return [None] * len(arrays)
    saved = Saved(arrays, ad.UndefinedPrimal(jax.typeof(grad)), _shapes(arrays), grad.shape)
    return call.primitive.vjp(backend_named("jax"), saved, grad, wanted)


def _call_batched(arrays: Leaves, axes: Sequence[int | None], *, call: Call) -> tuple[Any, Any]:
    pairs = list(zip(arrays, axes, strict=True))
    size = next(array.shape[axis] for array, axis in pairs if axis is not None)
    leading = [
        array[None] if axis is None else jnp.moveaxis(array, axis, 0) for array, axis in pairs
    ]
    shapes = [(size, *shape) for shape in call.shapes]
    return bind(call.primitive.batched(size), leading, shapes), [0] * len(shapes)


_CALL.multiple_results = True
_CALL.def_impl(execution.eagerly)
_CALL.def_abstract_eval(lambda first, *others, call: _types(first, call.shapes))
mlir.register_lowering(_CALL, execution.lowered_for_cpu, platform="cpu")
mlir.register_lowering(_CALL, execution.lowered_portably)
ad.primitive_jvps[_CALL] = _call_jvp
ad.primitive_transposes[_CALL] = _call_transpose
batching.primitive_batchers[_CALL] = _call_batched


# A whole derivative


@private.held_weakly
@dataclass(frozen=True, repr=False)
class Derivative:
    """The Jacobian of a call for its `moving` inputs, or its transpose.

    It takes the arrays that the primitive keeps, and then the tangents or the cotangent.
    """

    call: Call
    input_shapes: tuple[Shape, ...]
    moving: tuple[bool, ...]
    transposed: bool

    def __repr__(self) -> str:
        return f"{'vjp' if self.transposed else 'jvp'} of {self.call}"

    @property
    def shapes(self) -> Sequence[Shape]:
        return _chosen(self.input_shapes, self.moving) if self.transposed else self.call.shapes

    def kept(self, saved: Saved) -> list[Array]:
        primitive = self.call.primitive
        inputs = saved.inputs if primitive.keeps_inputs else []
        return [*inputs, *([saved.output] if primitive.keeps_output else [])]

    def split(self, arrays: Leaves) -> tuple[Saved, Leaves]:
        primitive = self.call.primitive
        count = len(self.input_shapes) if primitive.keeps_inputs else 0
        output = arrays[count] if primitive.keeps_output else None
        saved = Saved(arrays[:count], output, self.input_shapes, self.call.shapes[0])
        return saved, arrays[count + primitive.keeps_output :]

    def by_rules(self, *arrays: Array) -> Leaves:
        xp, primitive = backend_named("jax"), self.call.primitive
        saved, linear = self.split(arrays)
        if not self.transposed:
            return [primitive.jvp(xp, saved, _placed(linear, self.moving))]
        return _chosen(primitive.vjp(xp, saved, linear[0], self.moving), self.moving)

    def by_rules_in(self, flags: Sequence[bool], arrays: Leaves) -> Callable[..., Leaves]:
        """`by_rules` as a function of the flagged arrays alone."""
        return lambda *chosen: self.by_rules(*_placed(chosen, flags, arrays))


def _derivative_value(*arrays: Array, derivative: Derivative) -> Leaves:
    """No transform is left at this point, so the fused kernel, which has no rules, may run."""
    if derivative.transposed:
        saved, (grad,) = derivative.split(arrays)
        xp, moving = backend_named("jax"), derivative.moving
        fused = derivative.call.primitive.fused_vjp(xp, saved, grad, moving)
        if fused is not None:
            return bind(*fused)
    return derivative.by_rules(*arrays)


def _derivative_jvp(primals: Leaves, tangents: Leaves, *, derivative: Derivative) -> Any:
    moving = [_given(tangent) is not None for tangent in tangents]
    f = derivative.by_rules_in(moving, primals)
    return jax.jvp(f, _chosen(primals, moving), _chosen(tangents, moving))


def _derivative_transpose(cotangents: Leaves, *arrays: Array, derivative: Derivative) -> Leaves:
    wanted = [ad.is_undefined_primal(array) for array in arrays]
    used = [_given(cotangent) is not None for cotangent in cotangents]
    if not any(used):
        return [None] * len(arrays)
    saved, linear = derivative.split(arrays)
    kept = derivative.kept(saved)
    if not derivative.transposed and wanted == [False] * len(kept) + [True] * len(linear):
        transposed = replace(derivative, transposed=True)
        return _placed(_DERIVATIVE.bind(*kept, *cotangents, derivative=transposed), wanted)
    f = derivative.by_rules_in(wanted, arrays)
    types = [array.aval for array in _chosen(arrays, wanted)]
    pullback = jax.linear_transpose(lambda *chosen: _chosen(f(*chosen), used), *types)
    return _placed(pullback(_chosen(cotangents, used)), wanted)


def _derivative_batched(arrays: Leaves, axes: Any, *, derivative: Derivative) -> tuple[Any, Any]:
    outputs = jax.vmap(derivative.by_rules, tuple(axes))(*arrays)
    return outputs, [0] * len(outputs)


_DERIVATIVE.multiple_results = True
_DERIVATIVE.def_impl(_derivative_value)
_DERIVATIVE.def_abstract_eval(lambda first, *others, derivative: _types(first, derivative.shapes))
mlir.register_lowering(_DERIVATIVE, mlir.lower_fun(_derivative_value))
ad.primitive_jvps[_DERIVATIVE] = _derivative_jvp
ad.primitive_transposes[_DERIVATIVE] = _derivative_transpose
batching.primitive_batchers[_DERIVATIVE] = _derivative_batched
