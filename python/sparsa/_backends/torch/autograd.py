"""The general route: running a call under autograd and any nesting of `torch.func` transforms.

The transforms are removed one at a time, from the innermost. Each asks the call for its derivative
or its batched form, which is another call. An ordinary `autograd.Function` would be slower, since
`torch.func` builds a class each time that it meets one.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch

from ... import _core
from .. import portable
from ..base import Array, Leaves, Ran, uncompiled
from . import custom_op, kernel, plain_products, private

Call: TypeAlias = _core.Call | custom_op.Deferred

_requires_grad = operator.attrgetter("requires_grad")


class Recording(NamedTuple):
    """A call that has run, for autograd to record. The fast path gives a plain tuple."""

    call: Call
    vjp: Call | None
    in_graph: bool
    """Whether a compiled or exported graph made the call."""
    for_backward: Leaves
    """The residuals, which are then freed with the graph, and the tensors that `vjp` reads."""
    for_forward: Leaves | None
    """The residuals, inputs and outputs, if an input may have a tangent."""
    outputs: Leaves


def run(call: Call, tensors: Leaves, residuals: Array = None, in_graph: bool = False) -> Ran:
    """Runs a call, and records it for autograd and for every active transform.

    A graph may have entered forward mode unknown to Python, so `in_graph` looks for tangents.
    """
    if isinstance(call, _core.Call) and call.is_view:
        return portable.viewed(kernel.ARRAYS, call, tensors), None
    if private.is_jit_tracing():
        raise RuntimeError("torch.jit.trace cannot record a SparseTensor; use `torch.export`")
    tensors = list(map(private.unwrap_if_dead, tensors))
    level = private.innermost_transform(tensors)
    if level is None:
        outputs, left = custom_op.run(call, tensors, residuals)
        may_be_dual = private.in_forward_mode() or (
            in_graph and private.may_be_dual_in_graph(tensors, not custom_op.is_direct(tensors))
        )
        return _recorded(call, tensors, (outputs, left), may_be_dual, in_graph), left
    if level.kind == "vmap":
        return _batched(level, call, tensors, residuals, in_graph)
    tensors, unwrapped = level.lifted(tensors)
    with level:
        outputs, left = run(call, unwrapped, residuals, in_graph)
    outputs = list(map(level.wrap, outputs))
    if level.kind == "functionalize":
        return outputs, left
    with private.single_level_functions():
        return _recorded(call, tensors, (outputs, left), level.kind == "jvp", in_graph), left


def run_plainly(call: _core.Call, tensors: Leaves) -> Leaves | None:
    """`run` by the fast path for products on a device, or None."""
    with torch.set_grad_enabled(False):
        outputs = plain_products.run(call, tensors)
    return outputs and _recorded(call, tensors, (outputs, None), False, False)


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


def _recorded(call: Call, tensors: Leaves, ran: Ran, may_be_dual: bool, in_graph: bool) -> Leaves:
    """The outputs, attached to autograd's graph if any input is differentiated."""
    (outputs, residuals), vjp, saved = ran, None, []
    wanted = list(map(_requires_grad, tensors)) if torch.is_grad_enabled() else []
    if True not in wanted and not may_be_dual:
        return outputs
    ends = (*tensors, *outputs)
    if True in wanted:
        vjp = call.vjp(wanted, (True,) * len(outputs))
        saved = [residuals, *map(ends.__getitem__, vjp.reads)]
    for_forward = (residuals, *ends) if may_be_dual else None
    return record(Recording(call, vjp, in_graph, saved, for_forward, tuple(outputs)), *tensors)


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
    def forward(ctx: Any, recording: Recording, *tensors: torch.Tensor) -> Any:
        ctx.call, ctx.derivative, ctx.in_graph, for_backward, for_forward, outputs = recording
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*for_backward)
        if for_forward is not None:
            ctx.save_for_forward(*for_forward)
        return outputs

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor | None) -> Any:
        saved, vjp = ctx.saved_tensors, ctx.derivative
        # Fast path for a first-order backward pass on real tensors, with no tracer active.
        if not (
            private.is_dynamo_compiling()
            or torch.is_grad_enabled()
            or private.is_watched()
            or type(vjp) is not _core.Call
        ):
            count, first = len(ctx.needs_input_grad), grads[0]
            if first is not None and (kernel.PORTABLE_ON_CPU or not first.is_cpu):
                given = len(grads) == 1 and plain_products.run(vjp, [*saved[1:], first])
                found = given and (None, *_placed(given, vjp.yields, count - 1))
            else:
                native = None if kernel.PORTABLE_ON_CPU else kernel.NATIVE
                found = native and native.backward(
                    vjp, saved, grads, count, torch.get_num_threads()
                )
            if found:
                return found
        return None, *_gradients(ctx, saved[0], saved[1:], grads)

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
