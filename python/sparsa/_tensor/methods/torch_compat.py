"""The methods of `torch.Tensor`, in terms of ours. They work on every backend."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..._backends.base import INEXACT, Array
from ..._errors import reported_as
from ..base import T, TensorBase, array_of
from ..masks import on_mask
from . import comparisons, reductions, selection
from .arithmetic import matmul
from .autograd import requires_grad
from .conversions import to_sparse
from .inspection import is_floating_point, numel
from .pointwise import apply_named, clamp
from .shaping import transpose


def cast(name: str, dtype: str) -> Callable[[T], T]:
    """The method `name`, which converts to `dtype`."""

    def method(self: T) -> T:
        return self._to(name, dtype)

    method.__name__, method.__doc__ = name, f"Converts the values to `{dtype}`."
    return method


def retain_grad(self: TensorBase) -> None:
    """Makes PyTorch fill `grad`, even if this tensor is not a leaf."""
    if not requires_grad(self):
        raise ValueError("retain_grad: the values do not require a gradient")
    self._array.retain_grad()


def is_coalesced(self: TensorBase) -> bool:
    """True: every tensor is sorted and free of duplicates."""
    return True


def is_same_size(self: TensorBase, other: Any) -> bool:
    """Whether `other` has this shape."""
    return self.shape == tuple(self._operand("is_same_size", "other", other).shape)


def is_signed(self: TensorBase) -> bool:
    """Whether the dtype can hold negative numbers."""
    dtype = self._backend.dtype(self._array)
    return dtype in INEXACT or dtype.startswith("int")


def is_nonzero(self: TensorBase) -> bool:
    """Whether the only element is not zero."""
    if numel(self) != 1:
        raise ValueError(f"is_nonzero: the shape is {self.shape}, but one element is needed")
    return bool(reductions.any(self))


def element_size(self: TensorBase) -> int:
    """The size of one value in bytes."""
    return int(self._array.itemsize)


def _nnz(self: TensorBase) -> int:
    """The number of stored entries. As in PyTorch, a block counts once."""
    return self._pattern._values_shape[0]


def _values(self: TensorBase) -> Array:
    """The values. As in PyTorch, they are detached and not copied."""
    return self._backend.detach(self._read("_values", False))


def coalesce(self: T) -> T:
    """Returns this tensor: every tensor is sorted and free of duplicates."""
    return self


def positive(self: T) -> T:
    """Returns this tensor."""
    return self


def mm(self: TensorBase, mat2: Any) -> Any:
    """`self @ mat2`."""
    return matmul(self, mat2)


def mv(self: TensorBase, vec: Any) -> Any:
    """`self @ vec`."""
    return matmul(self, vec)


def sparse_mask(self: T, mask: Any) -> T:
    """`sparsa.sparse_mask(self, mask)`."""
    return on_mask(type(self), "sparse_mask", [self], mask)


def adjoint(self: T) -> T:
    """The conjugate of `mT`."""
    return apply_named(transpose(self, -2, -1), "conj")


def clamp_min(self: T, min: Any) -> T:
    """`clamp(min=min)`."""
    return clamp(self, min=min)


def clamp_max(self: T, max: Any) -> T:
    """`clamp(max=max)`."""
    return clamp(self, max=max)


def to_sparse_coo(self: T) -> T:
    """`to_sparse(layout="coo")`."""
    return to_sparse(self, layout="coo")


def to_sparse_csr(self: T) -> T:
    """`to_sparse(layout="csr")`."""
    return to_sparse(self, layout="csr")


def to_sparse_csc(self: T) -> T:
    """`to_sparse(layout="csc")`."""
    return to_sparse(self, layout="csc")


def to_sparse_bsr(self: T, blocksize: Sequence[int]) -> T:
    """`to_sparse(layout="bsr", blocksize=blocksize)`."""
    return to_sparse(self, layout="bsr", blocksize=blocksize)


def to_sparse_bsc(self: T, blocksize: Sequence[int]) -> T:
    """`to_sparse(layout="bsc", blocksize=blocksize)`."""
    return to_sparse(self, layout="bsc", blocksize=blocksize)


def type_as(self: T, other: Any) -> T:
    """Converts the values to the dtype and device of `other`."""
    array = array_of(self._operand("type_as", "other", other))
    return self._to("type_as", array.dtype, getattr(array, "device", None))


def cpu(self: T) -> T:
    """Moves the values to the CPU."""
    return self._to("cpu", None, "cpu")


def cuda(self: T, device: Any = None) -> T:
    """Moves the values to a CUDA device, by default the current one."""
    return self._to("cuda", None, "cuda" if device is None else device)


def _extremum(
    name: str, elementwise: Callable[..., Any], reduce: Callable[..., Any], arg: Callable[..., Any]
) -> Callable[..., Any]:
    """The method `max` or `min`, which does one of three things, depending on its arguments."""

    def method(
        self: TensorBase,
        dim: Any = None,
        keepdim: bool = False,
        *,
        axis: Any = None,
        keepdims: bool = False,
    ) -> Any:
        if isinstance(dim, TensorBase) or getattr(dim, "ndim", 0) > 0:
            return elementwise(self, dim)
        if dim is None:
            return reduce(self, None, keepdim, axis=axis, keepdims=keepdims)
        indices = arg(self, dim, keepdim, axis=axis, keepdims=keepdims)
        values = self._apply_unary("topk", k=1, dim=dim, largest=name == "max").reshape(
            indices.shape
        )
        if name == "min" and is_floating_point(self):
            # `topk` ranks NaN as largest, but `min` must return it.
            nan = (
                apply_named(self, "isnan")
                ._apply_unary("topk", k=1, dim=dim, largest=True)
                .reshape(indices.shape)
            )
            values = self._backend.module.where(nan, float("nan"), values)
        return selection.Ranked(values, indices)

    method.__name__ = name
    method.__doc__ = (
        f"`a{name}` of all elements, or along `axis` as in NumPy. As in PyTorch, with `dim` it "
        f"returns dense values and indices, and with a tensor it is `{name}imum`."
    )
    return reported_as(name)(method)


max = _extremum("max", comparisons.maximum, reductions.amax, selection.argmax)
min = _extremum("min", comparisons.minimum, reductions.amin, selection.argmin)
