"""The methods of `torch.sparse` that we know by other names. They work on every backend."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from ..._backends.base import INEXACT, Array
from ..._errors import blaming
from ..arithmetic import Arithmetic
from ..choosing import Choosing, Ranked
from ..masks import on_mask
from ..reductions import Reductions
from ..shaping import Shaping
from ..stored import array_of

if TYPE_CHECKING:
    from typing_extensions import Self

_T = TypeVar("_T", bound="TorchHabits")


def _cast(name: str, dtype: str) -> Callable[[_T], _T]:
    def method(self: _T) -> _T:
        return self._to(name, dtype)

    method.__name__, method.__doc__ = name, f"With values of `{dtype}`."
    return method


def _extreme(name: str) -> Callable[..., Any]:
    def method(
        self: Any,
        dim: Any = None,
        keepdim: builtins.bool = False,
        *,
        axis: Any = None,
        keepdims: builtins.bool = False,
    ) -> Any:
        if isinstance(dim, TorchHabits) or getattr(dim, "ndim", 0) > 0:
            return getattr(self, f"{name}imum")(dim)
        if dim is None:
            return getattr(self, f"a{name}")(None, keepdim, axis=axis, keepdims=keepdims)
        indices = getattr(self, f"arg{name}")(dim, keepdim, axis=axis, keepdims=keepdims)
        values = self._do("topk", 1, dim, name == "max").reshape(indices.shape)
        if name == "min" and self.is_floating_point():
            # NaN is the least only here.
            nan = self.isnan()._do("topk", 1, dim, True).reshape(indices.shape)
            values = self._backend.module.where(nan, builtins.float("nan"), values)
        return Ranked(values, indices)

    method.__name__ = name
    method.__doc__ = (
        f"`a{name}` of everything, or along `axis` as in NumPy. As in PyTorch, along `dim` it is "
        f"the dense values and indices, and with a tensor it is `{name}imum`."
    )
    return blaming(name)(method)


class TorchHabits(Arithmetic, Choosing, Reductions, Shaping):
    @property
    def is_sparse(self) -> builtins.bool:
        """True, in every layout."""
        return True

    @property
    def is_sparse_csr(self) -> builtins.bool:
        """Whether the layout is `csr`."""
        return self._pattern._layout == "csr"

    @property
    def is_cuda(self) -> builtins.bool:
        """Whether the values are PyTorch's, on a CUDA device."""
        return builtins.bool(getattr(self._array, "is_cuda", False))

    @property
    def is_meta(self) -> builtins.bool:
        """Whether the values are on PyTorch's meta device, and so have no numbers."""
        return builtins.bool(getattr(self._array, "is_meta", False))

    @property
    def is_leaf(self) -> builtins.bool:
        """Whether PyTorch has recorded no operation that made the values."""
        return builtins.bool(getattr(self._array, "is_leaf", True))

    @property
    def grad_fn(self) -> Any:
        """PyTorch's record of the operation that made the values, or None."""
        return getattr(self._array, "grad_fn", None)

    def retain_grad(self) -> None:
        """Makes PyTorch fill `grad`, although this is no leaf."""
        if not self.requires_grad:
            raise ValueError("retain_grad: the values do not require a gradient")
        self._array.retain_grad()

    def is_coalesced(self) -> builtins.bool:
        """True: every tensor is sorted and free of duplicates."""
        return True

    def is_same_size(self, other: Any) -> builtins.bool:
        """Whether `other` has this shape."""
        return self.shape == tuple(self._operand("is_same_size", "other", other).shape)

    def is_signed(self) -> builtins.bool:
        """Whether the type of the values has negative numbers."""
        dtype = self._backend.dtype(self._array)
        return dtype in INEXACT or dtype.startswith("int")

    def is_nonzero(self) -> builtins.bool:
        """Whether the only element is not zero."""
        if self.numel() != 1:
            raise ValueError(f"is_nonzero: the shape is {self.shape}, but one element is needed")
        return builtins.bool(self.any())

    def element_size(self) -> builtins.int:
        """The bytes of one value."""
        return builtins.int(self._array.itemsize)

    def _nnz(self) -> builtins.int:
        """As in PyTorch, a block counts once."""
        return self._pattern._values_shape[0]

    def _indices(self) -> Array:
        return self.indices()

    def _values(self) -> Array:
        """As in PyTorch, they share their memory and have no derivative."""
        return self._backend.detach(self._read("_values", False))

    def coalesce(self) -> Self:
        """Returns this tensor: every tensor is sorted and free of duplicates."""
        return self

    def positive(self) -> Self:
        """Returns this tensor."""
        return self

    def mm(self, mat2: Any) -> Any:
        """`self @ mat2`."""
        return self.matmul(mat2)

    def mv(self, vec: Any) -> Any:
        """`self @ vec`."""
        return self.matmul(vec)

    bmm = smm = mm

    def sparse_mask(self, mask: Any) -> Self:
        """`sparsa.sparse_mask(self, mask)`."""
        return on_mask(type(self), "sparse_mask", [self], mask)

    def adjoint(self) -> Self:
        """The conjugate of `mT`."""
        return self.mT.conj()

    def clamp_min(self, min: Any) -> Self:
        """`clamp(min=min)`."""
        return self.clamp(min=min)

    def clamp_max(self, max: Any) -> Self:
        """`clamp(max=max)`."""
        return self.clamp(max=max)

    def to_sparse_coo(self) -> Self:
        """`to_sparse(layout="coo")`."""
        return self.to_sparse(layout="coo")

    def to_sparse_csr(self) -> Self:
        """`to_sparse(layout="csr")`."""
        return self.to_sparse(layout="csr")

    def to_sparse_csc(self) -> Self:
        """`to_sparse(layout="csc")`."""
        return self.to_sparse(layout="csc")

    def to_sparse_bsr(self, blocksize: Sequence[builtins.int]) -> Self:
        """`to_sparse(layout="bsr", blocksize=blocksize)`."""
        return self.to_sparse(layout="bsr", blocksize=blocksize)

    def to_sparse_bsc(self, blocksize: Sequence[builtins.int]) -> Self:
        """`to_sparse(layout="bsc", blocksize=blocksize)`."""
        return self.to_sparse(layout="bsc", blocksize=blocksize)

    def type_as(self, other: Any) -> Self:
        """With values of the type of `other`, on its device."""
        array = array_of(self._operand("type_as", "other", other))
        return self._to("type_as", array.dtype, getattr(array, "device", None))

    def cpu(self) -> Self:
        """With the values on the CPU."""
        return self._to("cpu", None, "cpu")

    def cuda(self, device: Any = None) -> Self:
        """With the values on a CUDA device, by default the current one."""
        return self._to("cuda", None, "cuda" if device is None else device)

    bool = _cast("bool", "bool")
    byte = _cast("byte", "uint8")
    char = _cast("char", "int8")
    short = _cast("short", "int16")
    int = _cast("int", "int32")
    long = _cast("long", "int64")
    half = _cast("half", "float16")
    bfloat16 = _cast("bfloat16", "bfloat16")
    float = _cast("float", "float32")
    double = _cast("double", "float64")
    cfloat = _cast("cfloat", "complex64")
    cdouble = _cast("cdouble", "complex128")

    max = _extreme("max")
    min = _extreme("min")

    absolute = Arithmetic.abs
    negative = Arithmetic.neg
    arcsin = Arithmetic.asin
    arcsinh = Arithmetic.asinh
    arctan = Arithmetic.atan
    arctanh = Arithmetic.atanh
    clip = Arithmetic.clamp
    fix = Arithmetic.trunc
    conj_physical = Arithmetic.conj
    subtract = Arithmetic.sub
    divide = true_divide = Arithmetic.div
    greater = Arithmetic.gt
    greater_equal = Arithmetic.ge
    less = Arithmetic.lt
    less_equal = Arithmetic.le
    not_equal = Arithmetic.ne
    narrow_copy = Shaping.narrow
    swapaxes = swapdims = Shaping.transpose
    ndimension = Shaping.dim
    nelement = Shaping.numel
