"""The general route: running a call under autograd and any nesting of `torch.func` transforms.

The transforms are removed one at a time, from the innermost. Each asks the call for its derivative
or its batched form, which is another call. An ordinary `autograd.Function` would be slower, since
`torch.func` builds a class each time that it meets one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch

from ... import _core
from .. import portable
from ..base import Array, Leaves, Ran, uncompiled
from . import custom_op, kernel, private

Call: TypeAlias = _core.Call | custom_op.Deferred


class Computed(NamedTuple):
    """A call that has run, and that autograd has yet to record."""

    call: Call
    outputs: Leaves
    residuals: Array
    may_be_dual: bool = False
    """Whether its inputs may have tangents."""
    in_graph: bool = False
    """Whether a compiled or exported graph made the call."""


def run(call: Call, tensors: Leaves, residuals: Array = None, in_graph: bool = False) -> Ran:
    """Runs a call, and records it for autograd and for every active transform.

    A graph may have entered forward mode unknown to Python, so `in_graph` looks for tangents.
    """
    if isinstance(call, _core.Call) and call.is_view:
        return portable.viewed(kernel.ARRAYS, call, tensors), None
    if private.is_jit_tracing():
        raise RuntimeError("torch.jit.trace cannot record a SparseTensor; use `torch.export`")
    tensors = [private.unwrap_if_dead(tensor) for tensor in tensors]
    level = private.innermost_transform(tensors)
    if level is None:
        outputs, left = custom_op.run(call, tensors, residuals)
        may_be_dual = private.in_forward_mode() or (
            in_graph and private.may_be_dual_in_graph(tensors, not custom_op.is_direct(tensors))
        )
        return _recorded(Computed(call, outputs, left, may_be_dual, in_graph), tensors), left
    if level.kind == "vmap":
        return _batched(level, call, tensors, residuals, in_graph)
    tensors = [level.lift(tensor) for tensor in tensors]
    unwrapped = [level.unwrap(tensor) for tensor in tensors]
    with level:
        outputs, left = run(call, unwrapped, residuals, in_graph)
    outputs = [level.wrap(output) for output in outputs]
    if level.kind == "functionalize":
        return outputs, left
    computed = Computed(call, outputs, left, level.kind == "jvp", in_graph)
    with private.single_level_functions():
        return _recorded(computed, tensors), left


def _batched(level: Any, call: Call, tensors: Leaves, residuals: Array, in_graph: bool) -> Ran:
    """Runs a call under a vmap, as one batched call."""
    unwrapped = [level.unwrap(tensor) for tensor in tensors]
    batched = [dim is not None for _, dim in unwrapped]
    with level:
        if not any(batched):
            return run(call, tensors, residuals, in_graph)
        leading = [x if dim is None else x.movedim(dim, 0) for x, dim in unwrapped]
        size = leading[batched.index(True)].shape[0]
        outputs, left = run(call.vmap(size, batched), leading, residuals, in_graph)
    return [level.wrap(output) for output in outputs], left


def _recorded(computed: Computed, tensors: Leaves) -> Leaves:
    """The outputs, attached to autograd's graph if any input is differentiated."""
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor.requires_grad:
                return record(computed, *tensors)
    return record(computed, *tensors) if computed.may_be_dual else computed.outputs


def adjoint(tensor: torch.Tensor) -> torch.Tensor:
    """Conjugates. The core gives Aᵀg, while PyTorch's gradient is conj(Aᵀ conj(g))."""
    return tensor.conj() if tensor.is_complex() else tensor


def _placed(found: Leaves, places: Sequence[int], count: int) -> list[Any]:
    """A list of length `count`, with `found` at `places` and None elsewhere."""
    results: list[Any] = [None] * count
    for place, tensor in zip(places, found, strict=True):
        results[place] = tensor
    return results


@uncompiled
def _gradients(ctx: Any, residuals: Array, read: Leaves, grads: Sequence[Any]) -> list[Any]:
    """The general route of the backward pass. `read` are the saved inputs and outputs."""
    vjp, wanted = ctx.derivative, ctx.needs_input_grad[1:]
    # An incoming gradient may be a `torch.sparse` tensor.
    seeds = [
        adjoint(g if g.layout == torch.strided else g.to_dense()) for g in grads if g is not None
    ]
    if len(seeds) < len(grads):
        saved = dict(zip(vjp.reads, read, strict=True))
        vjp = ctx.call.vjp(wanted, [grad is not None for grad in grads])
        read = [saved[place] for place in vjp.reads]
    found = run(vjp, [*read, *seeds], residuals, ctx.in_graph)[0] if vjp.yields else []
    return _placed([adjoint(grad) for grad in found], vjp.yields, len(wanted))


class _Record(private.SingleLevelFunction):  # type: ignore[misc]
    """The autograd node of a call. Its forward returns outputs that are already computed."""

    @staticmethod
    def forward(ctx: Any, computed: Computed, *tensors: torch.Tensor) -> Any:
        call, outputs, residuals = computed.call, computed.outputs, computed.residuals
        ends, wanted = (*tensors, *outputs), ctx.needs_input_grad[1:]
        ctx.call, ctx.in_graph = call, computed.in_graph
        ctx.set_materialize_grads(False)
        if True in wanted:
            ctx.derivative = vjp = call.vjp(wanted, (True,) * len(outputs))
            # Saving the residuals frees them with the rest of the graph.
            ctx.save_for_backward(residuals, *map(ends.__getitem__, vjp.reads))
        if computed.may_be_dual:
            ctx.save_for_forward(residuals, *ends)
        return ends[len(tensors) :]

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor | None) -> Any:
        (residuals, *read), vjp = ctx.saved_tensors, ctx.derivative
        # Fast path for a first-order backward pass on real tensors, with no tracer active.
        if not (
            torch.compiler.is_dynamo_compiling()
            or torch.is_grad_enabled()
            or (native := kernel.native_if_allowed()) is None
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
        # its result for a constant. Only this level's tangents may be dropped.
        with private.forward_gradients_enabled(private.in_transform()):
            # PyTorch may have widened the dtype of a scalar's tangent.
            seeds = [t.to(outputs[0].dtype) for t in tangents if t is not None]
            read = [private.primal(ends[place]) for place in jvp.reads]
            found = run(jvp, read + seeds, residuals, ctx.in_graph)[0] if jvp.yields else []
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
    """The operator's autograd kernel. It calls `run`, so that a graph has every derivative."""
    is_known = custom_op.is_direct([*patterns, *inputs])
    call: Call = (
        custom_op.restored(text, sizes, shapes, patterns)
        if is_known
        else custom_op.deferred(text, sizes, shapes, patterns, inputs)
    )
    outputs, left = run(call, inputs, residuals, in_graph=True)
    # An operator's outputs are never views of its inputs.
    return custom_op.finished(
        call, ([x.clone() for x in outputs] if call.is_view else outputs, left), keep
    )


for _key in private.KEYS_BEFORE_TRANSFORMS:
    custom_op.LIBRARY.impl("call", _dispatched, _key)  # type: ignore[no-untyped-call]
