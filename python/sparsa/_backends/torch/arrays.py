"""PyTorch's dense tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ... import _core
from ..._errors import traced_pattern
from ..arrays import Arrays, seed_bytes, without_repeats
from ..base import DTYPES, Array, Leaves, Shape, dtype_name
from . import csr, private, storage

_DTYPES = {name: getattr(torch, name) for name in DTYPES}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}


def _nan_to_num(x: torch.Tensor, **numbers: float) -> torch.Tensor:
    """`nan_to_num` on each part of a complex tensor, for which older releases have no gradient."""
    if not x.is_complex():
        return x.nan_to_num(**numbers)
    return torch.complex(x.real.nan_to_num(**numbers), x.imag.nan_to_num(**numbers))


_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "trunc_divide": lambda x, y: torch.div(x, y, rounding_mode="trunc"),
    # The gradient of a real `sgn` is a zero tensor, which `numpy()` may read as garbage.
    "sgn": lambda x: x.sgn() if x.is_complex() else x.sign(),
    "nan_to_num": _nan_to_num,
}


class TorchArrays(Arrays):
    name = "torch"
    module = torch
    sums_as_numpy = False

    def from_numpy(self, array: NDArray[Any], device: Any = None) -> Array:
        if torch.compiler.is_dynamo_compiling():
            tensor = torch.from_numpy(array)
        elif array.dtype.name == "bfloat16":
            tensor = torch.from_numpy(array.astype(np.float32)).bfloat16()
        else:
            # PyTorch takes neither read-only memory nor negative strides.
            tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
        return tensor if device is None else tensor.to(device)

    def copied_from_numpy(self, array: NDArray[Any], device: Any = None) -> Array:
        # Only a storage that PyTorch has allocated can be resized.
        return self.from_numpy(array).to(device=device, copy=True)

    def to_numpy(self, array: Array, operation: str) -> NDArray[Any]:
        if array.is_meta:
            raise ValueError(f"{operation}: a tensor is on the meta device, so it has no numbers")
        storage.check(operation, array)
        return read(array.float() if array.dtype == torch.bfloat16 else array, operation)

    def to(self, array: Array, dtype: Any = None, device: Any = None) -> Array:
        if dtype is not None and not isinstance(dtype, torch.dtype):
            dtype = _DTYPES[
                dtype if isinstance(dtype, str) and dtype in DTYPES else dtype_name(dtype)
            ]
        storage.check("to", array)
        return array.to(device=device, dtype=dtype)

    check_storage = staticmethod(storage.check)

    def unexpanded(self, array: Array) -> Array:
        # The strides must be ignored in a saved graph, which may later get other strides, and when
        # differentiating, since each element of an expanded tensor has its own derivative.
        if torch.compiler.is_dynamo_compiling():
            is_fixed = private.is_exporting() or array.is_floating_point() or array.is_complex()
        else:
            is_fixed = private.is_intercepted() or private.has_derivative(array)
        return array if is_fixed else without_repeats(array, array.stride())

    def memory_order(self, array: Array) -> str:
        if array.is_contiguous():
            return "rows"
        is_transposed = array.ndim > 1 and array.stride()[-2:] == (1, array.shape[-2])
        return "columns" if is_transposed else "strided"

    def dtype(self, array: Array) -> str:
        if array.dtype not in _NAMES:
            raise TypeError(f"values of type {array.dtype} are not supported")
        return _NAMES[array.dtype]

    def device(self, array: Array) -> Any:
        return array.device

    def common_dtype(self, arrays: Leaves) -> str:
        if len(arrays) == 2 and (arrays[0].ndim == 0) != (arrays[1].ndim == 0):
            return _NAMES[_with_scalar(*[a.dtype for a in sorted(arrays, key=lambda a: -a.ndim)])]
        return _NAMES[functools.reduce(torch.promote_types, [array.dtype for array in arrays])]

    def default_float(self) -> str:
        return _NAMES[torch.get_default_dtype()]

    def product_dtype(self, array: Array, dtype: str) -> str:
        device = array.device.type
        if dtype in ("float32", "float16", "bfloat16") and autocasts(device):
            return _NAMES[torch.get_autocast_dtype(device)]
        return dtype

    def threads(self) -> int:
        return torch.get_num_threads()

    def detach(self, array: Array) -> Array:
        return array.detach()

    def constant(self, shape: Shape, value: float, like: Array, dtype: str) -> Array:
        return torch.full(shape, value, dtype=getattr(torch, dtype), device=like.device)

    def random_bytes(self, operation: str, seed: Any, like: Array) -> Array:
        if seed is None:
            return torch.randint(256, (8,), dtype=torch.uint8, device=like.device)
        return torch.tensor(seed_bytes(operation, seed), dtype=torch.uint8, device=like.device)

    def random_rewinder(self, like: Array) -> Callable[[], None]:
        generator = (
            torch.cuda.default_generators[like.device.index]
            if like.is_cuda
            else torch.default_generator
        )
        with private.unobserved():
            state = generator.get_state()

        def rewind() -> None:
            generator.set_state(state)

        return rewind

    def permute(self, array: Array, order: Any) -> Array:
        return array.permute(order)

    def copy(self, array: Array) -> Array:
        storage.check("clone", array)
        return array.clone()

    def function(self, name: str) -> Callable[..., Array]:
        if name in _FUNCTIONS:
            return _FUNCTIONS[name]
        found: Callable[..., Array] = getattr(
            torch.nn.functional if name == "leaky_relu" else torch, name
        )
        return found

    def resident(self, array: NDArray[Any], like: Array) -> Array:
        return self.from_numpy(array, like.device)

    def full(self, shape: Shape, value: float, like: Array) -> Array:
        return like.new_full(shape, value)

    def checked_indices(self, index: Array, size: int, ignored: int | None) -> Array:
        if index.is_cpu:
            return super().checked_indices(index, size, ignored)
        # A gather out of range is an assertion on the device, for which the host need not wait.
        index.new_zeros(1).index_select(0, self.are_out_of_range(index, size, ignored).long())
        return index

    def gather(self, array: Array, index: Array) -> Array:
        return array.index_select(-2, index)

    def scatter(
        self, total: Array, index: Array, terms: Array, reduce: str = "sum", is_sorted: bool = False
    ) -> Array:
        if reduce == "sum":
            return total.index_add_(-2, index, terms)
        return total.scatter_reduce_(-2, index.long()[:, None].expand(terms.shape), terms, reduce)

    def arange(self, count: int, like: Array) -> Array:
        return torch.arange(count, device=like.device)

    def take_along(self, array: Array, index: Array) -> Array:
        return array.gather(-1, index)

    def has_float64(self, like: Array) -> bool:
        return not like.is_mps

    def fetched(self, array: Array) -> NDArray[Any]:
        # NumPy has no bfloat16.
        if array.dtype == torch.bfloat16:
            return private.numpy_of(array.detach().resolve_neg().view(torch.int16)).view("V2")
        return private.numpy_of(array)

    def returned(self, array: NDArray[Any], like: Array) -> Array:
        is_bfloat16 = array.dtype.kind == "V"
        tensor = torch.from_numpy(array.view("i2") if is_bfloat16 else array)
        # Only a storage that PyTorch has allocated can be resized.
        return (tensor.view(torch.bfloat16) if is_bfloat16 else tensor).to(like.device, copy=True)

    def library_product(
        self, rows: _core.IndexArray, columns: _core.IndexArray, omit: int, *operands: Array
    ) -> Array:
        return csr.product(self, rows, columns, omit, *operands)


def autocasts(device: str) -> bool:
    return _has_autocast(device) and bool(torch.is_autocast_enabled(device))


@private.constant_while_compiling
def _has_autocast(device: str) -> bool:
    return bool(torch.amp.is_autocast_available(device))


@private.constant_while_compiling
def _with_scalar(array: torch.dtype, scalar: torch.dtype) -> torch.dtype:
    """The promoted dtype of a tensor that has dimensions and a zero-dimensional one."""
    pair = torch.empty(1, dtype=array, device="meta"), torch.empty((), dtype=scalar, device="meta")
    return torch.result_type(*pair)


class _Read(torch.autograd.Function):
    """Reads a tensor under a transform, where only a `Function`'s forward sees its memory."""

    @staticmethod
    def forward(tensor: torch.Tensor, operation: str, receive: Any) -> torch.Tensor:
        receive(private.numpy_of(tensor))
        return torch.zeros((), dtype=torch.bool)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        pass

    @staticmethod
    def vmap(info: Any, in_dims: Any, tensor: torch.Tensor, operation: str, receive: Any) -> Any:
        raise traced_pattern(operation, "vmap")


def read(tensor: torch.Tensor, operation: str) -> NDArray[Any]:
    """The tensor as a NumPy array. It works under any transform that does not batch the tensor."""
    if not private.in_transform() and not private.is_wrapped(tensor):
        return private.numpy_of(tensor)
    found: list[NDArray[Any]] = []
    _Read.apply(tensor.detach(), operation, found.append)
    return found[0]
