"""The PyTorch backend."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .. import _core
from .._backend import DTYPES, Array, Backend, Leaves, Pullback, Shape, dtype_name, uncompiled
from .._pattern import give_handles
from .._primitives import Primitive
from . import csr, eager, function, private, transforms

_DTYPES = {name: getattr(torch, name) for name in DTYPES}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}


class TorchBackend(Backend):
    name = "torch"
    module = torch

    def from_numpy(self, array: NDArray[Any], device: Any = None) -> Array:
        if torch.compiler.is_dynamo_compiling():
            tensor = torch.from_numpy(array)
        elif array.dtype.name == "bfloat16":
            tensor = torch.from_numpy(array.astype(np.float32)).bfloat16()
        else:
            # PyTorch takes neither read-only memory nor negative strides.
            tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
        return tensor if device is None else tensor.to(device)

    def to_numpy(self, array: Array, operation: str) -> NDArray[Any]:
        if array.is_meta:
            raise ValueError(f"{operation}: a tensor is on the meta device, so it has no numbers")
        return function.read(array.float() if array.dtype == torch.bfloat16 else array, operation)

    def to(self, array: Array, dtype: Any = None, device: Any = None) -> Array:
        if dtype is not None and not isinstance(dtype, torch.dtype):
            dtype = _DTYPES[
                dtype if isinstance(dtype, str) and dtype in DTYPES else dtype_name(dtype)
            ]
        return array.to(device=device, dtype=dtype)

    def dtype(self, array: Array) -> str:
        if array.dtype not in _NAMES:
            raise TypeError(f"values of type {array.dtype} are not supported")
        return _NAMES[array.dtype]

    def device(self, array: Array) -> Any:
        return array.device

    def common_dtype(self, arrays: Leaves) -> str:
        if len(arrays) == 2:
            return _NAMES[torch.result_type(*arrays)]
        return _NAMES[functools.reduce(torch.promote_types, [array.dtype for array in arrays])]

    def default_float(self) -> str:
        return _NAMES[torch.get_default_dtype()]

    def product_dtype(self, array: Array, dtype: str) -> str:
        device = array.device.type
        if dtype in ("float32", "float16", "bfloat16") and _autocasts(device):
            return _NAMES[torch.get_autocast_dtype(device)]
        return dtype

    def is_plain_pair(self, first: Any, second: Any) -> bool:
        return (
            isinstance(second, torch.Tensor)
            and first.dtype == second.dtype
            and first.dtype in (torch.float32, torch.float64)
            and first.layout == second.layout == torch.strided
            and first.is_cpu
            and second.is_cpu
            and not torch.is_autocast_enabled("cpu")
        )

    def threads(self) -> int:
        return torch.get_num_threads()

    def permute(self, array: Array, order: Any) -> Array:
        return array.permute(order)

    def copy(self, array: Array) -> Array:
        return array.clone()

    def function(self, name: str) -> Callable[..., Array]:
        found: Callable[..., Array] = getattr(
            torch.nn.functional if name == "leaky_relu" else torch, name
        )
        return found

    def resident(self, array: NDArray[Any], like: Array) -> Array:
        return self.from_numpy(array, like.device)

    def full(self, shape: Shape, value: float, like: Array) -> Array:
        return like.new_full(shape, value)

    def gather(self, array: Array, index: Array) -> Array:
        return array.index_select(-2, index)

    def scatter(self, total: Array, index: Array, terms: Array, reduce: str = "sum") -> Array:
        if reduce == "sum":
            return total.index_add_(-2, index, terms)
        return total.scatter_reduce_(-2, index[:, None].expand(terms.shape), terms, reduce)

    def library_product(self, plan: _core.Product, omit: int, first: Array, second: Array) -> Array:
        return csr.product(plan, omit, first, second)

    @uncompiled
    def call(self, primitive: Primitive, arrays: Leaves, shape: Shape) -> Array:
        return function.call(primitive, arrays, shape)

    def detach(self, array: Array) -> Array:
        return array.detach()

    def has_derivative(self, array: Array) -> bool:
        return private.has_derivative(array)

    def adjoint(self, array: Array) -> Array:
        return array.conj() if array.is_complex() else array

    def vjp(self, f: Callable[..., Leaves], primals: Leaves) -> tuple[Leaves, Pullback]:
        # The ends of the recorded graph outlive their transform, which no compiled graph allows.
        outputs, pullback = private.hidden_from_compiler(transforms.vjp)(f, primals)
        return outputs, lambda cotangents: private.hidden_from_compiler(pullback)(cotangents)

    def jvp(self, f: Callable[..., Leaves], primals: Leaves, tangents: Leaves) -> Leaves:
        return transforms.jvp(f, primals, tangents)


def _autocasts(device: str) -> bool:
    return bool(torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device))


BACKEND = TorchBackend()

_core.share_openmp(torch._C.__file__)
eager.install()
give_handles(private.lasting_tensor)
private.register_pytree()
private.when_compiler_loads(private.mend_compiler)
