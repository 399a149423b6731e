"""The weight that `sparsify` leaves in place of a dense one.

Any code of the model may read it. A matrix product with it is sparse. Any other use gets the dense
matrix, so the model computes the same as before. That matrix is no larger than the weight that it
replaces.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from .._backends.base import is_compiling
from .._backends.torch import private
from .._tensor.tensor import SparseTensor
from ._parameter import SparseParameter
from ._tensor_like import ARITHMETIC, is_write, mapped, target_of

# For each product, the positions of its two factors.
_PRODUCTS = {
    **dict.fromkeys(["linear", "matmul", "mm", "__matmul__", "__rmatmul__"], (0, 1)),
    "addmm": (1, 2),
}
_METADATA = """
    shape ndim dim size numel nelement dtype device requires_grad is_cuda is_meta is_leaf
    is_floating_point is_complex element_size
""".split()  # noqa: SIM905
_TRANSPOSES = ("t", "transpose", "swapaxes", "swapdims", "permute")
_CONVERSIONS = ("to", "type", "float", "double", "half", "bfloat16", "cpu", "cuda")


def _refuse_write(name: str) -> RuntimeError:
    # Not a `TypeError`: after one in `x *= y`, Python would fall back to `x * y`.
    return RuntimeError(
        f"{name}: the target is a copy of a sparse weight, so the write would be lost; write to "
        "`weight` itself or to `weight.values`, or `clone()` the copy"
    )


class _Copy(torch.Tensor):
    """A dense copy of a weight, where the model expects a view. A write to it raises."""

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if isinstance(target_of(func, args, kwargs or {}), _Copy):
            raise _refuse_write(func.__name__)
        if func is torch.Tensor.requires_grad_:
            # This makes it a leaf of its own.
            args[0].__class__ = torch.Tensor
        return _on_dense(func, args, kwargs or {})


def _on_dense(func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Calls `func` with dense matrices for the weights."""
    copies: list[torch.Tensor] = []

    def dense(item: Any) -> Any:
        if isinstance(item, _Copy):
            with private.without_overrides():
                copies.append(item.as_subclass(torch.Tensor))
        elif isinstance(item, AsDense):
            copies.append(item._sparse().to_dense())
        else:
            return item
        return copies[-1]

    def protected(item: Any) -> Any:
        is_plain = type(item) is torch.Tensor and not item.requires_grad
        is_shared = is_plain and any(private.is_alias(item, each) for each in copies)
        return item.as_subclass(_Copy) if is_shared else item

    result = func(*mapped(dense, args), **mapped(dense, kwargs))
    return (
        result
        if is_compiling() or private.in_transform() or private.is_intercepted()
        else mapped(protected, result)
    )


class AsDense:
    """Behaves like the dense tensor that equals `_sparse()`."""

    def _sparse(self) -> SparseTensor:
        raise NotImplementedError

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        target = target_of(func, args, kwargs)
        if isinstance(target, SparseParameter):
            return target._written(func, args, kwargs)
        if isinstance(target, (AsDense, _Copy)):
            raise _refuse_write(name)
        factors = [args[k] for k in _PRODUCTS.get(name, ()) if k < len(args)]
        others = [x for x in (*args, *kwargs.values()) if isinstance(x, AsDense)]
        is_product = len(others) == 1 and any(x is others[0] for x in factors)
        if not is_product or any(getattr(x, "is_nested", False) for x in factors):
            return _on_dense(func, args, kwargs)
        sparse = [x._sparse() if x is others[0] else x for x in args]
        product = SparseTensor.__torch_function__(func, (SparseTensor,), tuple(sparse), kwargs)
        return product.to_dense() if isinstance(product, SparseTensor) else product.contiguous()

    def _operate(self, name: str, *args: Any, **kwargs: Any) -> Any:
        if name in _TRANSPOSES:
            return _Derived(getattr(self._sparse(), name)(*args, **kwargs))
        if name in _CONVERSIONS and (args or kwargs or name != "type"):
            # An empty tensor shows which dtype and device the arguments select.
            own = self._sparse()
            like = getattr(own.values().new_empty(0), name)(*mapped(_as_empty, args), **kwargs)
            return _Derived(own.to(like))
        if name == "contiguous":
            return self
        if name == "__len__":
            return self._sparse().shape[0]
        if name == "__iter__":
            return iter(self._operate("unbind"))
        return self.__torch_function__(getattr(torch.Tensor, name), (), (self, *args), kwargs)

    def _attribute(self, name: str) -> Any:
        if name in ("T", "mT"):
            return _Derived(self._sparse().T)
        if name in _METADATA:
            return getattr(self._sparse(), name)
        if name in ("is_sparse", "is_sparse_csr", "is_nested", "is_quantized", "layout"):
            return torch.strided if name == "layout" else False
        if callable(getattr(torch.Tensor, name)):
            return functools.partial(self._operate, name)
        return _on_dense(getattr, (self, name), {})


def _operator(name: str) -> Callable[..., Any]:
    def method(self: AsDense, *args: Any) -> Any:
        # Modules are compared with each other by identity.
        is_equality = name in ("__eq__", "__ne__")
        if is_equality and not isinstance(args[0], (int, float, complex, torch.Tensor)):
            return (self is args[0]) == (name == "__eq__")
        return self._operate(name, *args)

    return method


for _name in [
    *[f"{form}{name}" for name in ARITHMETIC for form in ("", "r", "i")],
    *["neg", "pos", "abs", "eq", "ne", "lt", "le", "gt", "ge", "getitem", "setitem"],
    *["len", "iter"],
]:
    if hasattr(torch.Tensor, f"__{_name}__"):
        setattr(AsDense, f"__{_name}__", _operator(f"__{_name}__"))


def _as_empty(item: Any) -> Any:
    return item._sparse().values().new_empty(0) if isinstance(item, AsDense) else item


class _Derived(AsDense):
    """The transpose of a weight, or the weight in another dtype. It stays sparse in a product."""

    def __init__(self, tensor: SparseTensor) -> None:
        self._tensor = tensor

    def _sparse(self) -> SparseTensor:
        return self._tensor

    @property
    def _sparse_values(self) -> torch.Tensor:
        values: torch.Tensor = self._tensor._array
        return values

    def __getattr__(self, name: str) -> Any:
        if name[0] == "_" or not hasattr(torch.Tensor, name):
            raise AttributeError(f"a sparse weight has no attribute {name!r}")
        return self._attribute(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "_tensor":
            raise _refuse_write(name)
        object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        return repr(self._tensor)


def _conversion(name: str) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: self._operate(name, *args, **kwargs)


class SparseWeight(AsDense, SparseParameter):
    """A `SparseParameter` that behaves like the dense weight that it replaced."""

    def _sparse(self) -> SparseTensor:
        return self.forward()

    def _operate(self, name: str, *args: Any, **kwargs: Any) -> Any:
        if is_write(name):
            return self._write(name, *args, **kwargs)
        return super()._operate(name, *args, **kwargs)

    def __bool__(self) -> bool:
        return True

    def __reduce_ex__(self, protocol: Any) -> Any:
        # A pickle may name only public classes. `SparseLinear.__setstate__` restores this class.
        return object.__new__, (SparseParameter,), self.__getstate__()


# `Module.float` and the like convert in place. On a weight they must return a new tensor.
for _name in _CONVERSIONS:
    setattr(SparseWeight, _name, _conversion(_name))
