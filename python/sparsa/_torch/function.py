"""The primitives as PyTorch's differentiable functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import NDArray

from .._backend import Shape, backend_named
from .._errors import traced_pattern
from .._primitives import Primitive, Saved
from . import operators, private


def call(primitive: Primitive, tensors: Sequence[torch.Tensor], shape: Shape) -> Any:
    """Takes the cheapest route that still records every derivative."""
    if private.in_transform() or private.in_forward_mode():
        return _Transformable.apply(primitive, shape, *tensors)
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor.requires_grad:
                return _Reverse.apply(primitive, shape, *tensors)
    return operators.run(primitive, tensors, [shape])[0]


def _remember(
    ctx: Any, primitive: Primitive, tensors: Sequence[torch.Tensor], output: torch.Tensor
) -> list[torch.Tensor]:
    kept = list(tensors) if primitive.keeps_inputs else []
    if primitive.keeps_output:
        kept.append(output)
    ctx.call = primitive, [tensor.shape for tensor in tensors], output.shape
    ctx.save_for_backward(*kept)
    ctx.set_materialize_grads(False)
    return kept


def _recalled(ctx: Any, kept: Sequence[torch.Tensor]) -> tuple[Primitive, Saved]:
    primitive, input_shapes, output_shape = ctx.call
    if primitive.keeps_output:
        return primitive, Saved(kept[:-1], kept[-1], input_shapes, output_shape)
    return primitive, Saved(kept, None, input_shapes, output_shape)


def _backward(ctx: Any, grad: torch.Tensor | None) -> tuple[Any, ...]:
    wanted = ctx.needs_input_grad[2:]
    grads: Sequence[Any] = ()
    if grad is not None:
        xp = backend_named("torch")
        primitive, saved = _recalled(ctx, ctx.saved_tensors)
        if grad.layout != torch.strided:
            grad = grad.to_dense()
        last = not (torch.is_grad_enabled() or private.in_transform() or private.in_forward_mode())
        fused = primitive.fused_vjp(xp, saved, grad, wanted) if last else None
        grads = operators.run(*fused) if fused else primitive.vjp(xp, saved, grad, wanted)
        if primitive.holds_factors and private.frees_graph():
            del ctx.call
    return None, None, *grads, *[None] * (len(wanted) - len(grads))


class _Reverse(torch.autograd.Function):
    """Reverse mode alone. Binding arguments for `setup_context` would triple the cost of a call."""

    @staticmethod
    def forward(
        ctx: Any, primitive: Primitive, shape: Shape, *tensors: torch.Tensor
    ) -> torch.Tensor:
        (output,) = operators.run(primitive, tensors, [shape])
        _remember(ctx, primitive, tensors, output)
        return output

    backward = staticmethod(_backward)


class _Transformable(torch.autograd.Function):
    """Both modes and `vmap`, nested in any way."""

    @staticmethod
    def forward(primitive: Primitive, shape: Shape, *tensors: torch.Tensor) -> torch.Tensor:
        return operators.run(primitive, tensors, [shape])[0]

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        ctx.save_for_forward(*_remember(ctx, inputs[0], inputs[2:], output))

    backward = staticmethod(_backward)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        xp = backend_named("torch")
        if not private.in_transform():
            primitive, saved = _recalled(ctx, ctx.saved_tensors)
            return primitive.jvp(xp, saved, tangents[2:])
        # PyTorch runs this rule with forward mode off at every level, so an outer level would
        # take it for a constant. Only this level's tangents may be dropped.
        with private.forward_gradients_enabled():
            primals = [private.unpack_dual(tensor).primal for tensor in ctx.saved_tensors]
            primitive, saved = _recalled(ctx, primals)
            return primitive.jvp(xp, saved, tangents[2:])

    @staticmethod
    def vmap(
        info: Any, in_dims: Any, primitive: Primitive, shape: Shape, *tensors: torch.Tensor
    ) -> Any:
        leading = [
            tensor.unsqueeze(0) if dim is None else tensor.movedim(dim, 0)
            for tensor, dim in zip(tensors, in_dims[2:], strict=True)
        ]
        size = int(info.batch_size)
        return call(primitive.batched(size), leading, (size, *shape)), 0


class _Read(torch.autograd.Function):
    """Under a transform only a function's forward sees tensors that have memory."""

    @staticmethod
    def forward(tensor: torch.Tensor, operation: str, receive: Any) -> torch.Tensor:
        receive(private.numpy_of(tensor, force=True))
        return torch.zeros((), dtype=torch.bool)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        pass

    @staticmethod
    def vmap(info: Any, in_dims: Any, tensor: torch.Tensor, operation: str, receive: Any) -> Any:
        raise traced_pattern(operation, "vmap")


def read(tensor: torch.Tensor, operation: str) -> NDArray[Any]:
    """The numbers of a tensor, under any transform that does not batch it."""
    if not private.in_transform() and not private.is_wrapped(tensor):
        return private.numpy_of(tensor, force=True)
    found: list[NDArray[Any]] = []
    _Read.apply(tensor.detach(), operation, found.append)
    return found[0]
