"""The general route: a call under autograd and the transforms of `torch.func`, nested in any way.

Each transform is peeled off in turn, and asks the call for its derivative or its batched form,
which is a call again. PyTorch's own way with a `Function` builds a class for every operation.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch

from ... import _core
from .. import portable
from ..base import Array, Leaves, Ran, uncompiled
from . import custom_op, kernel, private

Call: TypeAlias = _core.Call | custom_op.Deferred
Done: TypeAlias = tuple[Call, Leaves, Array, bool]
"""A call with its outputs and residuals, and whether its inputs may have tangents."""


def run(call: Call, tensors: Leaves, residuals: Array = None) -> Ran:
    """Runs a call, and records it for every transform that is active."""
    if isinstance(call, _core.Call) and call.is_view:
        return portable.viewed(kernel.ARRAYS, call, tensors), None
    if private.is_jit_tracing():
        raise RuntimeError("torch.jit.trace cannot record a SparseTensor; use `torch.export`")
    tensors = [private.unwrap_if_dead(tensor) for tensor in tensors]
    level = private.innermost_transform(tensors)
    if level is None:
        outputs, left = custom_op.run(call, tensors, residuals)
        is_dual = private.may_be_dual(tensors, not custom_op.is_direct(tensors))
        return _recorded((call, outputs, left, is_dual), tensors), left
    if level.kind == "vmap":
        return _batched(level, call, tensors, residuals)
    tensors = [level.lift(tensor) for tensor in tensors]
    unwrapped = [level.unwrap(tensor) for tensor in tensors]
    with level:
        outputs, left = run(call, unwrapped, residuals)
    outputs = [level.wrap(output) for output in outputs]
    if level.kind == "functionalize":
        return outputs, left
    with private.single_level_functions():
        return _recorded((call, outputs, left, level.kind == "jvp"), tensors), left


def _batched(level: Any, call: Call, tensors: Leaves, residuals: Array) -> Ran:
    unwrapped = [level.unwrap(tensor) for tensor in tensors]
    batched = [dim is not None for _, dim in unwrapped]
    with level:
        if not any(batched):
            return run(call, tensors, residuals)
        leading = [x if dim is None else x.movedim(dim, 0) for x, dim in unwrapped]
        outputs, left = run(
            call.vmap(leading[batched.index(True)].shape[0], batched), leading, residuals
        )
    return [level.wrap(output) for output in outputs], left


def _recorded(done: Done, tensors: Leaves) -> Leaves:
    """Gives outputs that are already computed their place in autograd's graph."""
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor.requires_grad:
                return record(done, *tensors)
    return record(done, *tensors) if done[3] else done[1]


def adjoint(tensor: torch.Tensor) -> torch.Tensor:
    """The core transposes, and PyTorch's gradient is that between two conjugations."""
    return tensor.conj() if tensor.is_complex() else tensor


def _placed(found: Leaves, places: Sequence[int], count: int) -> list[Any]:
    results: list[Any] = [None] * count
    for place, tensor in zip(places, found, strict=True):
        results[place] = tensor
    return results


@uncompiled
def _gradients(ctx: Any, residuals: Array, read: Leaves, grads: Sequence[Any]) -> list[Any]:
    vjp, wanted = ctx.derivative, ctx.needs_input_grad[1:]
    # PyTorch may hand over a sparse gradient.
    seeds = [
        adjoint(g if g.layout == torch.strided else g.to_dense()) for g in grads if g is not None
    ]
    if len(seeds) < len(grads):
        saved = dict(zip(vjp.reads, read, strict=True))
        vjp = ctx.call.vjp(wanted, [grad is not None for grad in grads])
        read = [saved[place] for place in vjp.reads]
    found = run(vjp, [*read, *seeds], residuals)[0] if vjp.yields else []
    return _placed([adjoint(grad) for grad in found], vjp.yields, len(wanted))


class _Record(private.SingleLevelFunction):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, done: Done, *tensors: torch.Tensor) -> Any:
        call, outputs, residuals, is_dual = done
        ends, wanted = (*tensors, *outputs), ctx.needs_input_grad[1:]
        ctx.call = call
        ctx.set_materialize_grads(False)
        if True in wanted:
            ctx.derivative = vjp = call.vjp(wanted, (True,) * len(outputs))
            # Saving the residuals frees them with the rest of the graph.
            ctx.save_for_backward(residuals, *map(ends.__getitem__, vjp.reads))
        if is_dual:
            ctx.save_for_forward(residuals, *ends)
        return ends[len(tensors) :]

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor | None) -> Any:
        (residuals, *read), vjp = ctx.saved_tensors, ctx.derivative
        # The shortcut's way back, where nothing will differentiate, watch or conjugate.
        if not (
            torch.compiler.is_dynamo_compiling()
            or torch.is_grad_enabled()
            or (native := kernel.unwatched()) is None
            or type(vjp) is not _core.Call
            or grads[0] is None
            or grads[0].is_complex()
        ) and (places := vjp.yields):
            given = () if residuals is None else residuals.tolist()
            ran = native.run(vjp, [*read, *grads], given, torch.get_num_threads())
            if ran is not None:
                count = len(ctx.needs_input_grad) - 1
                return None, *(ran[0] if len(places) == count else _placed(ran[0], places, count))
        return None, *_gradients(ctx, residuals, read, grads)

    @staticmethod
    @uncompiled
    def jvp(ctx: Any, _: None, *tangents: torch.Tensor | None) -> Any:
        (residuals, *ends), jvp = ctx.saved_tensors, ctx.call.jvp([t is not None for t in tangents])
        outputs = ends[len(tangents) :]
        # PyTorch runs this rule with forward mode off at every level, so an outer level would take
        # it for a constant. Only this level's tangents may be dropped.
        with private.forward_gradients_enabled(private.in_transform()):
            # PyTorch may have widened the tangent of a single number.
            seeds = [t.to(outputs[0].dtype) for t in tangents if t is not None]
            read = [private.primal(ends[place]) for place in jvp.reads]
            found = run(jvp, read + seeds, residuals)[0] if jvp.yields else []
        pairs = zip(_placed(found, jvp.yields, len(outputs)), outputs, strict=True)
        return tuple(torch.zeros_like(output) if t is None else t for t, output in pairs)


record: Callable[..., Leaves] = _Record.apply


def _dispatched(
    text: str,
    sizes: list[int],
    shapes: list[int],
    patterns: Leaves,
    inputs: Leaves,
    residuals: Array,
    keep: bool,
) -> list[torch.Tensor]:
    """The operator in a graph takes the same route, so an exported model has every derivative."""
    is_known = custom_op.is_direct([*patterns, *inputs])
    call: Call = (
        custom_op.restored(text, sizes, shapes, patterns)
        if is_known
        else custom_op.deferred(text, sizes, shapes, patterns, inputs)
    )
    outputs, left = run(call, inputs, residuals)
    # An operator's outputs are never views of its inputs.
    return custom_op.finished(
        call, ([x.clone() for x in outputs] if call.is_view else outputs, left), keep
    )


for _key in private.KEYS_BEFORE_TRANSFORMS:
    custom_op.LIBRARY.impl("call", _dispatched, _key)  # type: ignore[no-untyped-call]
