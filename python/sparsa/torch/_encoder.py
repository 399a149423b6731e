"""Makes a sparse `nn.TransformerEncoder` give the dense one's output at padded positions.

In inference the dense encoder skips those positions and gives zeros there. It does so only if the
weights of its first layer are plain tensors, so a forward hook does it for sparse weights.
"""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import torch

from .._backends.torch import private
from ._parameter import SparseParameter


class _ProbeLayer:
    """A no-op layer with plain tensors as weights. It records whether its input was nested."""

    def __init__(self, layer: Any) -> None:
        self.layer, self.is_packed = layer, False

    def __getattr__(self, name: str) -> Any:
        part = getattr(self.layer, name)
        weight = getattr(part, "weight", None)
        if isinstance(weight, SparseParameter):
            return SimpleNamespace(weight=weight.values, bias=part.bias)
        return part

    def __call__(self, src: torch.Tensor, **options: Any) -> torch.Tensor:
        self.is_packed = src.is_nested
        return src


def _starts_sparse(encoder: Any) -> bool:
    return any(
        isinstance(m, SparseParameter) for layer in encoder.layers[:1] for m in layer.modules()
    )


def _padded_as_dense(encoder: Any, args: Any, kwargs: dict[str, Any], output: torch.Tensor) -> Any:
    """The forward hook. Pickles refer to it by name, so the name must never change."""
    padding = args[2] if len(args) > 2 else kwargs.get("src_key_padding_mask")
    if padding is None or encoder.layers[0].training or torch.compiler.is_compiling():
        return output
    # PyTorch's own `forward` decides whether it would pack the sequences.
    layer = _ProbeLayer(encoder.layers[0])
    settings = {name: getattr(encoder, name) for name in ("use_nested_tensor", "mask_check")}
    empty: Any = SimpleNamespace(layers=[layer], norm=None, **settings)
    torch.nn.TransformerEncoder.forward(empty, *args, **kwargs)
    if not layer.is_packed:
        return output
    zeros = torch.zeros_like(output[:1, :1])
    filling = zeros if encoder.norm is None else encoder.norm(zeros)
    return torch.where(padding[..., None] != 0, filling, output)


_padded_as_dense.__module__ = "sparsa.torch"


def update_hook(encoder: Any) -> None:
    """Registers the hook on an encoder that needs it, and otherwise removes it."""
    private.remove_forward_hook(encoder, _padded_as_dense)
    if type(encoder).forward is torch.nn.TransformerEncoder.forward and _starts_sparse(encoder):
        encoder.register_forward_hook(_padded_as_dense, prepend=True, with_kwargs=True)
