"""The interface of a dense parameter, for code that uses a `SparseParameter` as one."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from .._backends.base import Shape, is_compiling
from .._engine.pattern import Pattern
from .._tensor.base import Role
from .._tensor.methods.writes import IN_PLACE, in_place_method
from .._tensor.tensor import SparseTensor
from . import _replace
from ._replicas import Replicated

ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "pow", "matmul")
_WRITING = frozenset([*[f"__i{name}__" for name in ARITHMETIC], "__setitem__", "__set__"])


def is_write(name: str) -> bool:
    """Whether PyTorch's function or method of this name changes its first argument."""
    return name in _WRITING or (name[-1:] == "_" != name[-2:-1] and name != "requires_grad_")


def target_of(func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """The argument that a call of a PyTorch function writes to, or None."""
    if is_write(getattr(func, "__name__", "")) or kwargs.get("inplace"):
        return args[0] if args else kwargs.get("tensor", kwargs.get("input"))
    return kwargs.get("out")


def mapped(f: Callable[[Any], Any], item: Any) -> Any:
    """Applies `f` to each item in nested lists, tuples and dictionaries."""
    if type(item) is dict:
        return {key: mapped(f, each) for key, each in item.items()}
    if type(item) in (tuple, list):
        return type(item)([mapped(f, each) for each in item])
    return f(item)


class TensorLike(Replicated):
    values: torch.nn.Parameter
    """The values, in the order of the pattern's layout."""
    _batch: Shape
    _dense: Shape

    def _around(self, values: torch.Tensor) -> SparseTensor:
        return SparseTensor._make(self._pattern, self._batch, self._dense, values)

    def _alias(self, values: torch.Tensor, role: Role = "alias") -> SparseTensor:
        """A sparse tensor on `values`. A write to it reaches them."""
        if not is_compiling():
            _replace.watch(values)
        tensor = self._around(values)
        tensor.__dict__["_role"] = role
        return tensor

    def _writable(self, values: torch.Tensor) -> SparseTensor:
        return self._alias(values, "writable")

    @property
    def _sparse_values(self) -> torch.Tensor:
        return self.values

    @property
    def pattern(self) -> Pattern:
        """The stored positions, without any candidates."""
        return self._pattern

    @property
    def grad(self) -> SparseTensor | None:
        """The gradient of `values`, on the pattern."""
        return None if self.values.grad is None else self._writable(self.values.grad)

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
        """The dtype of the values."""
        return self.values.dtype

    @property
    def device(self) -> torch.device:
        """The device of the values."""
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
        """The tensor, detached. It can be written to, or set to another one on the same pattern."""
        return self._writable(self.values.data)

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
        target = target_of(func, args, kwargs or {})
        if isinstance(target, TensorLike):
            return target._written(func, args, kwargs or {})
        return func(*mapped(_called, args), **mapped(_called, kwargs or {}))

    def _written(self, func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """Calls a PyTorch function that writes to this parameter."""
        own, name = self._writable(self.values), func.__name__
        args, kwargs = mapped(lambda x: own if x is self else _called(x), (args, kwargs))
        if name in IN_PLACE and args:
            in_place_method(own, name)(*args[1:], **kwargs)
        else:
            func(*args, **kwargs)
        return self

    def _write(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Calls an in-place method or operator."""
        args, kwargs = mapped(_called, (args, kwargs))
        getattr(self._writable(self.values), name)(*args, **kwargs)
        return self

    def _attribute(self, name: str) -> Any:
        """Looks up an attribute of `torch.Tensor` that is not an in-place method."""
        return getattr(self(), name)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            parameters = self.__dict__.get("_parameters", ())
            if name in parameters:
                return parameters[name]
            if name[0] == "_" or "_stamped" not in self.__dict__ or not hasattr(torch.Tensor, name):
                return super().__getattr__(name)
            if name in IN_PLACE:
                return functools.partial(self._write, name)
            if is_write(name):
                raise AttributeError(
                    f"SparseParameter has no method {name!r}; to change the stored values, write "
                    f"`weight.values.{name}(...)`"
                )
            if name in ("register_hook", "register_post_accumulate_grad_hook", "retain_grad"):
                raise AttributeError(
                    f"SparseParameter has no method {name!r}; write `weight.values.{name}(...)`"
                )
            return self._attribute(name)


def _called(item: Any) -> Any:
    return item() if isinstance(item, TensorLike) else item
