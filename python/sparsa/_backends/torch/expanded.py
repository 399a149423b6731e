"""The gradient of a large expanded operand, without the dense array that autograd would sum.

The operation runs on the operand with size 1 along the expanded axes, so that its gradient is
already summed. That sum reaches the node of `expand` inside a tensor subclass that has the expanded
shape and no memory.
"""

from __future__ import annotations

from typing import Any

import torch

from ..base import Shape
from . import private, storage

_LARGE = 2**26
"""A dense gradient of at least this many bytes is not formed."""


class _Summed(torch.Tensor):
    """A gradient of which only the sums along some `axes` are known."""

    sums: torch.Tensor
    axes: tuple[int, ...]
    __torch_function__ = private.no_torch_function

    @staticmethod
    def of(sums: torch.Tensor, axes: tuple[int, ...], shape: Shape) -> _Summed:
        made: _Summed = private.make_wrapper_tensor(
            _Summed, shape, dtype=sums.dtype, device=sums.device
        )
        made.sums, made.axes = sums, axes
        return made

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        aten = torch.ops.aten
        is_along_axes = op is aten.sum.dim_IntList and {*args[0].axes} <= {*(args[1] or ())}
        if is_along_axes or op is aten.sum.default:
            return op(args[0].sums, *args[1:], **(kwargs or {}))
        if op is aten.add.Tensor and not kwargs and args[0].shape == args[1].shape:
            axes = tuple(sorted({axis for x in args if isinstance(x, cls) for axis in x.axes}))
            left, right = [(x.sums if isinstance(x, cls) else x).sum(axes, True) for x in args]
            return cls.of(left + right, axes, args[0].shape)
        raise TypeError(
            "the gradient of a large expanded operand goes only to the tensor that was expanded; "
            "to get it in full, call `retain_grad()` on the operand before it is used"
        )


class _Narrow(torch.autograd.Function):
    """Takes the first slice along each expanded axis. Its gradient is a `_Summed`."""

    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, axes: tuple[int, ...]) -> torch.Tensor:
        ctx.form = axes, tensor.shape
        return tensor.detach()[tuple(slice(1 if k in axes else None) for k in range(tensor.ndim))]

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        return _Widen.apply(grad, *ctx.form), None


class _Widen(torch.autograd.Function):
    """The adjoint of `_Narrow`."""

    @staticmethod
    def forward(ctx: Any, sums: torch.Tensor, axes: tuple[int, ...], shape: Shape) -> torch.Tensor:
        ctx.axes = axes
        return _Summed.of(sums.detach(), axes, shape)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        # Only sums can have read the output, so its gradient is the same all along the axes.
        return _Narrow.apply(grad, ctx.axes), None, None


def without_dense_gradient(tensor: torch.Tensor, spanned: Shape) -> torch.Tensor:
    """Narrows to size 1 each expanded axis whose size `spanned`, aligned at the end, also has."""
    if type(tensor) not in storage.PLAIN or tensor.numel() * tensor.itemsize < _LARGE:
        return tensor
    if private.in_transform() or private.in_forward_mode() or private.is_intercepted():
        return tensor
    before = None if torch.is_anomaly_enabled() else private.shape_before_expand(tensor)
    if before is None:
        return tensor
    own, others = [(1,) * tensor.ndim + tuple(shape) for shape in (before, spanned)]
    ends = range(-tensor.ndim, 0)
    axes = [k % tensor.ndim for k in ends if own[k] == 1 < tensor.shape[k] == others[k]]
    narrow: torch.Tensor = _Narrow.apply(tensor, tuple(axes)) if axes else tensor
    return narrow
