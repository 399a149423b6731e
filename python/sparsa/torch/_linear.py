"""A linear layer with a sparse weight."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from .._backends.base import is_compiling
from .._backends.torch import private
from .._tensor.constructors import coo_tensor
from .._tensor.functions import matmul
from .._tensor.tensor import SparseTensor
from . import _checkpoint, _entries, _pruning
from ._checks import fraction, non_negative
from ._parameter import SparseParameter
from ._replicas import is_sharded
from ._weight import SparseWeight

if TYPE_CHECKING:
    from typing_extensions import Self

_DENSE_KEYS = (("weight",), ("weight_orig", "weight_mask"))


class SparseLinear(torch.nn.Module):
    """`torch.nn.Linear` whose weight stores the fraction `density` of its positions.

    The positions are drawn with PyTorch's global generator. The weights are scaled so that the
    outputs have the variance of those of a new dense layer.
    """

    weight: SparseParameter
    """The matrix of shape `(out_features, in_features)`."""
    bias: torch.nn.Parameter | None
    """The dense bias, if there is one."""
    # Whether this layer was made from a dense one, and whether `sparsify` did that in place.
    _was_dense = _is_in_place = False
    # The class of that dense layer, if its weight is `(in_features, out_features)`, as in `Conv1D`.
    _transposed_kind: Any = None
    # The dimensions of the dense weight after those of the matrix.
    _KERNEL: tuple[int, ...] = ()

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
        self.in_features = cols = non_negative("SparseLinear", "in_features", in_features)
        self.out_features = rows = non_negative("SparseLinear", "out_features", out_features)
        count = round(fraction("SparseLinear", "density", density) * rows * cols)
        places: Any = _entries.distinct(count, rows * cols, _entries.seeded(None)) if count else []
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

        If the layer still has its mask from `torch.nn.utils.prune` or `torch.ao.pruning`, the copy
        stores the weights that the mask keeps.
        """
        if not isinstance(linear, torch.nn.Linear):
            raise TypeError(
                f"from_linear: linear is a {type(linear).__name__}, but a torch.nn.Linear is needed"
            )
        source, mask = _pruning.masked(linear, "weight")
        weight = _pruning.stored(source, mask, layout, blocksize)
        layer = cls(linear.in_features, linear.out_features, False, density=0)
        layer.weight = SparseParameter(weight, source.requires_grad)
        layer._was_dense = True
        if linear.bias is not None:
            source, mask = _pruning.masked(linear, "bias")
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
            # A `TransformerEncoder` whose first layer is dense packs padded sequences this way.
            parts = [self.forward(part) for part in input.unbind()]
            return torch.nested.as_nested_tensor(parts, layout=input.layout)
        shape = input.shape
        if not shape or shape[-1] != self.in_features:
            raise ValueError(
                f"SparseLinear: input has shape {tuple(shape)}, but its last dimension must "
                f"be {self.in_features}"
            )
        weight, leading, is_transposed = (
            self.weight(),
            shape[:-1],
            self._transposed_kind is not None,
        )
        is_plain = not (is_compiling() or private.is_watched())
        output: torch.Tensor
        if isinstance(input, SparseTensor):
            flat = input if input.ndim == 2 else input.reshape(math.prod(leading), self.in_features)
            output = matmul(flat, weight if is_transposed else weight.T).to_dense()
            output = output if input.ndim == 2 else output.reshape(*leading, self.out_features)
        elif is_plain and not is_transposed and math.prod(leading) == 1:
            # For one token, transposing the weight would cost as much as calling the product.
            output = self._biased(matmul(weight, input.ravel()), is_plain)
            return output.view(*leading, self.out_features)
        else:
            output = matmul(input, weight if is_transposed else weight.T).contiguous()
        return self._biased(output, is_plain)

    def _biased(self, output: torch.Tensor, in_place: bool) -> torch.Tensor:
        """Adds the bias; not `in_place` under `vmap`, which may batch the bias alone."""
        bias: torch.Tensor | None = self.bias
        if bias is None:
            return output
        bias = bias if bias.dtype == output.dtype else bias.to(output.dtype)
        return output.add_(bias) if in_place else output + bias

    def __setstate__(self, state: Any) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if self._is_in_place and type(self.weight) is SparseParameter:
            self.weight.__class__ = SparseWeight

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        # `from_pretrained` builds the dense layer, so it must find the dense weight.
        if self._was_dense and not keep_vars and _checkpoint.is_saving_pretrained():
            weight = self.weight._saved().detach()
            if is_sharded(weight.values()):
                weight = weight._like(weight.values().full_tensor())
            # A write to this copy could not reach the layer. An inference tensor rejects writes.
            with torch.inference_mode():
                destination[prefix + "weight"] = _pruning.for_checkpoint(weight)
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *others: Any) -> None:
        """Also accepts the checkpoint of a dense layer, with its pruning mask if it has one."""
        name, pattern = prefix + "weight", self.weight.pattern
        shape = (*pattern.shape, *self._KERNEL)
        for names in _DENSE_KEYS:
            keys = [prefix + key for key in names]
            if not all(key in state_dict for key in keys):
                continue
            found = [state_dict.pop(key) for key in keys]
            if not all(isinstance(x, torch.Tensor) and x.shape == shape for x in found):
                shapes = [tuple(getattr(x, "shape", ())) for x in found]
                others[-1].append(
                    f"SparseLinear: cannot load {keys} of shapes {shapes} into {shape}"
                )
                continue
            mask = found[1] if len(found) > 1 else None
            weight = _pruning.from_checkpoint(found[0], mask, pattern)
            state_dict[name + ".values"] = weight.values()
            state_dict[name + ".pattern"] = _checkpoint.encoded(weight.pattern, 0)
        super()._load_from_state_dict(state_dict, prefix, *others)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}"
