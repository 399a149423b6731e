"""A linear layer with a sparse weight."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from .._interop.convert import to_sparse
from .._tensor.build import coo_tensor
from .._tensor.functions import sparse_mask
from .._tensor.tensor import SparseTensor
from . import _places
from ._checks import natural
from ._parameter import SparseParameter

if TYPE_CHECKING:
    from typing_extensions import Self


class SparseLinear(torch.nn.Module):
    """`torch.nn.Linear` with a weight that stores the share `density` of its positions.

    The positions are drawn with PyTorch's global generator. The weights are scaled so that the
    outputs vary as much as those of a new dense layer.
    """

    weight: SparseParameter
    """The matrix of shape `(out_features, in_features)`."""
    bias: torch.nn.Parameter | None
    """The dense bias, if there is one."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        density: float,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.in_features = cols = natural("SparseLinear", "in_features", in_features)
        self.out_features = rows = natural("SparseLinear", "out_features", out_features)
        if not isinstance(density, numbers.Real):
            raise TypeError(f"SparseLinear: density is {density!r}, but a number is needed")
        if not 0 <= density <= 1:
            raise ValueError(f"SparseLinear: density is {density!r}, but it must be from 0 to 1")
        count = round(density * rows * cols)
        places = _places.distinct(count, rows * cols, _places.seeded(None)) if count else []
        indices = np.stack(np.divmod(np.array(places, np.int64), max(cols, 1)))
        mask = coo_tensor(indices, np.ones(count, bool), (rows, cols)).to_sparse(layout="csr")
        values = torch.empty(count, device=device, dtype=dtype)
        self.weight = SparseParameter(mask.with_values(values))
        own_bias = torch.nn.Parameter(values.new_empty(rows)) if bias else None
        self.register_parameter("bias", own_bias)
        self.reset_parameters()

    @classmethod
    def from_linear(
        cls, linear: torch.nn.Linear, *, layout: Any = "csr", blocksize: Sequence[int] | None = None
    ) -> Self:
        """A copy of a pruned layer, which stores the weights that are not zero.

        If the layer still has its mask from `torch.nn.utils.prune`, it stores those that the mask
        keeps.
        """
        if not isinstance(linear, torch.nn.Linear):
            raise TypeError(
                f"from_linear: linear is a {type(linear).__name__}, but a torch.nn.Linear is needed"
            )
        source, mask = _pruned(linear, "weight")
        weight = source.detach() if mask is None else source.detach() * mask
        kept = to_sparse(weight if mask is None else mask, layout=layout, blocksize=blocksize)
        layer = cls(linear.in_features, linear.out_features, False, density=0)
        layer.weight = SparseParameter(sparse_mask(weight, kept), source.requires_grad)
        if linear.bias is not None:
            source, mask = _pruned(linear, "bias")
            bias = source.detach().clone() if mask is None else source.detach() * mask
            layer.bias = torch.nn.Parameter(bias, source.requires_grad)
        return layer.train(linear.training)

    def reset_parameters(self) -> None:
        """Draws new values on the same pattern."""
        fan_in = self.weight.pattern.nnz / max(self.out_features, 1)
        for parameter, inputs in ((self.weight.values, fan_in), (self.bias, self.in_features)):
            if parameter is not None and parameter.numel():
                bound = 1 / math.sqrt(max(inputs, 1))
                torch.nn.init.uniform_(parameter, -bound, bound)

    def forward(self, input: torch.Tensor | SparseTensor) -> torch.Tensor:
        """Maps a dense or sparse `(..., in_features)` to a dense `(..., out_features)`."""
        if not isinstance(input, (torch.Tensor, SparseTensor)):
            raise TypeError(f"SparseLinear: input is a {type(input).__name__}, not a tensor")
        if isinstance(input, torch.Tensor) and input.is_nested:
            # A `TransformerEncoder` whose first layer is dense packs padded sequences so.
            parts = [self.forward(part) for part in input.unbind()]
            return torch.nested.as_nested_tensor(parts, layout=input.layout)
        if input.ndim == 0 or input.shape[-1] != self.in_features:
            raise ValueError(
                f"SparseLinear: input has shape {tuple(input.shape)}, but its last dimension must "
                f"be {self.in_features}"
            )
        leading = input.shape[:-1]
        flat = input if input.ndim == 2 else input.reshape(math.prod(leading), self.in_features)
        if isinstance(flat, SparseTensor):
            output: torch.Tensor = (flat @ self.weight().T).to_dense()
        else:
            output = (self.weight() @ flat.T).T.contiguous()
        if self.bias is not None:
            output = output + self.bias.to(output.dtype)
        return output if input.ndim == 2 else output.reshape(*leading, self.out_features)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}"


def _pruned(linear: torch.nn.Linear, name: str) -> tuple[torch.Tensor, torch.Tensor | None]:
    """A parameter and its mask. PyTorch refreshes their product only in a forward pass."""
    mask = getattr(linear, f"{name}_mask", None)
    return getattr(linear, name if mask is None else f"{name}_orig"), mask
