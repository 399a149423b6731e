"""`A @ x` for ordinary tensors that nothing but reverse mode is watching.

This is the inner loop of training, and on a small matrix the general route costs more than the
kernel. Whatever is unusual, wrong shapes included, is left to that route.
"""

from __future__ import annotations

from typing import Any

import torch

from .. import _core
from .._backend import backend_named
from .._matrix import SHORTCUTS, TALLEST, product_of
from .._primitives import Product, Saved
from .._stored import Stored
from . import operators, private

_NATIVE: Any = _core.Eager.of(operators.PLAIN)


def install() -> None:
    """Offers the shortcut, unless PyTorch is too old to hand its tensors to native code."""
    if _NATIVE is not None:
        SHORTCUTS.update(dict.fromkeys(operators.PLAIN, _matmul))


def _matmul(a: Stored, x: torch.Tensor) -> torch.Tensor | None:
    if torch.compiler.is_dynamo_compiling() or private.frame_hook() or private.is_watched():
        return None
    pattern, values = a._pattern, a._values
    if a._batch or a._dense or len(pattern.shape) != 2 or pattern.shape[0] > TALLEST:
        return None
    if operators.PORTABLE_ON_CPU or not _is_as_stored(values, x):
        return None
    product = product_of(pattern, (False, 2))
    y: torch.Tensor | None = _NATIVE.multiply(product.plan, values, x, torch.get_num_threads())
    if y is not None and (values.requires_grad or x.requires_grad) and torch.is_grad_enabled():
        y = _Record.apply((product, y), values, x)
    return y


def _is_as_stored(*tensors: Any) -> bool:
    """Whether these are plain tensors whose memory exists, and has no negation pending."""
    for tensor in tensors:
        if type(tensor) not in operators.PLAIN or tensor.is_neg() or private.is_zeros(tensor):
            return False
    return True


class _Record(torch.autograd.Function):
    """Gives a product that is already computed its place in the graph."""

    @staticmethod
    def forward(
        ctx: Any, call: tuple[Product, torch.Tensor], values: torch.Tensor, x: torch.Tensor
    ) -> torch.Tensor:
        ctx.product = call[0]
        ctx.save_for_backward(values, x)
        ctx.set_materialize_grads(False)
        return call[1]

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor | None) -> tuple[Any, ...]:
        if grad is None:
            return None, None, None
        if grad.layout != torch.strided:
            grad = grad.to_dense()
        (values, x), wanted, grads = ctx.saved_tensors, ctx.needs_input_grad[1:], None
        if not (
            torch.is_grad_enabled()
            or torch.compiler.is_dynamo_compiling()
            or private.frame_hook()
            or private.is_watched()
        ) and _is_as_stored(values, x, grad):
            tensors = (values, x, grad.contiguous())
            grads = _NATIVE.gradients(ctx.product.plan, tensors, wanted, torch.get_num_threads())
        return None, *(grads or _by_the_rule(ctx.product, values, x, grad, wanted))


def _by_the_rule(
    product: Product, values: torch.Tensor, x: torch.Tensor, grad: torch.Tensor, wanted: Any
) -> tuple[Any, Any]:
    columns, grad = (x.unsqueeze(1), grad.unsqueeze(1)) if x.ndim == 1 else (x, grad)
    saved = Saved([values, columns], None, [values.shape, columns.shape], grad.shape)
    da, dx = product.vjp(backend_named("torch"), saved, grad, wanted)
    return da, None if dx is None else dx.reshape(x.shape)
