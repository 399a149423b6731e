"""The layer that `sparsify` makes of a pruned 1 × 1 convolution."""

from __future__ import annotations

from typing import Any, cast

import torch

from .._tensor.functions import matmul
from ._linear import SparseLinear

DENSEST = 0.3
"""Above this density, the dense layer is as fast."""


def is_pointwise(layer: torch.nn.Module) -> bool:
    """Whether `layer` is a convolution that multiplies the channels of each pixel by one matrix."""
    return (
        isinstance(layer, torch.nn.Conv2d)
        and (layer.kernel_size, layer.groups) == ((1, 1), 1)
        and layer.padding in ((0, 0), "valid", "same")
    )


class PointwiseConv2d(SparseLinear):
    """A `torch.nn.Conv2d` whose `(out, in, 1, 1)` weight is sparse in its channels."""

    stride: tuple[int, int]
    _KERNEL = (1, 1)

    def forward(self, input: Any) -> torch.Tensor:
        """As that of the dense layer. The result has the memory format of `input`."""
        if input.ndim not in (3, 4) or input.shape[-3] != self.in_features:
            raise ValueError(
                f"Conv2d: input has shape {tuple(input.shape)}, but it must be images of "
                f"{self.in_features} channels"
            )
        weight, images = self.weight(), input[..., :: self.stride[0], :: self.stride[1]]
        matrix = weight.with_values(weight.values()[..., 0, 0])
        if input.stride(-3) == 1 and not input.is_contiguous():
            output = matmul(images.movedim(-3, -1), matrix.T).contiguous().movedim(-1, -3)
        else:
            output = (
                matmul(matrix, images.flatten(-2)).unflatten(-1, images.shape[-2:]).contiguous()
            )
        if self.bias is not None:
            output = output + self.bias.to(output.dtype)[:, None, None]
        return cast(torch.Tensor, output)
