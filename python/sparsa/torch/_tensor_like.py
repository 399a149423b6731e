"""How a `SparseParameter` answers code that takes it for a dense parameter."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from .._backends.base import Shape
from .._engine.pattern import Pattern
from .._tensor.tensor import SparseTensor
from ._replicas import Replicated


class TensorLike(Replicated):
    values: torch.nn.Parameter
    """The values, in the order of the pattern's layout."""
    _batch: Shape
    _dense: Shape

    def _around(self, values: torch.Tensor) -> SparseTensor:
        return SparseTensor._make(self._pattern, self._batch, self._dense, values)

    @property
    def pattern(self) -> Pattern:
        """The stored positions, without any candidates."""
        return self._pattern

    @property
    def grad(self) -> SparseTensor | None:
        """The gradient of `values`, on the pattern."""
        return None if self.values.grad is None else self._around(self.values.grad)

    @grad.setter
    def grad(self, grad: SparseTensor | None) -> None:
        self._around(self.values).grad = grad

    @property
    def shape(self) -> torch.Size:
        """The shape of the tensor."""
        return torch.Size(self._batch + self._pattern.shape + self._dense)

    @property
    def ndim(self) -> int:
        """The number of dimensions of the tensor."""
        return len(self.shape)

    def size(self, dim: int | None = None) -> Any:
        """The shape, or the size of one dimension."""
        return self.shape if dim is None else self.shape[dim]

    @property
    def dtype(self) -> torch.dtype:
        """The type of the values."""
        return self.values.dtype

    @property
    def device(self) -> torch.device:
        """Where the values are."""
        return self.values.device

    @property
    def requires_grad(self) -> bool:
        """Whether the values are trained."""
        return self.values.requires_grad

    @requires_grad.setter
    def requires_grad(self, requires_grad: bool) -> None:
        self._around(self.values).requires_grad_(requires_grad)

    @property
    def data(self) -> SparseTensor:
        """The tensor, detached. It can be set to another one on the same pattern."""
        return self._around(self.values.data)

    @data.setter
    def data(self, data: SparseTensor) -> None:
        if not isinstance(data, SparseTensor):
            raise TypeError(
                f"SparseParameter: data is a {type(data).__name__}, but a SparseTensor is needed; "
                "`sparsa.sparse_mask(dense, weight.pattern)` makes one"
            )
        if data.pattern != self._pattern or data.shape != self.shape:
            raise ValueError(
                "SparseParameter: data has another pattern or shape; replace the module with a "
                "new SparseParameter"
            )
        self.values.data = data.detach().to_backend("torch").values()

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        # Having this method also keeps `nn.Transformer*` off the fused path for dense weights.
        return func(*_called(args), **{key: _called(item) for key, item in (kwargs or {}).items()})


def _called(item: Any) -> Any:
    """An argument with each parameter in it replaced by its tensor."""
    if type(item) in (tuple, list):
        return type(item)(_called(each) for each in item)
    return item() if isinstance(item, TensorLike) else item
