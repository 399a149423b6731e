"""Convolutions and pooling as modules, with the names and arguments of spconv's."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from .._arguments.checks import integer
from .._backends.base import constant_while_compiling
from .._engine.pattern import Pattern, with_id
from .._tensor.conv import Sizes, conv, conv_transpose, max_pool
from .._tensor.tensor import SparseTensor
from ._checks import non_negative


class _Origin(NamedTuple):
    """The input of a layer with an `indice_key`, and its window."""

    pattern: Pattern | None
    """None if the result has the same, which must not keep itself alive."""
    kernel_size: tuple[int, ...]
    settings: tuple[tuple[int, ...], ...]


# Dynamo runs these two as it meets them. Its graph then holds for those patterns alone.
@constant_while_compiling
def _note_origin(result: str, key: str, source: str, window: tuple[Any, ...]) -> None:
    origin = _Origin(None if source == result else with_id(source), window[0], window[1:])
    vars(with_id(result)).setdefault("_origins", {})[key] = origin


@constant_while_compiling
def _find_origin(result: str, key: str) -> tuple[Any, ...] | None:
    origin = vars(with_id(result)).get("_origins", {}).get(key)
    return origin and (origin.pattern or with_id(result), origin.kernel_size, origin.settings)


class _Windowed(torch.nn.Module):
    _DIMS: int

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes,
        padding: Sizes,
        dilation: Sizes,
        indice_key: str | None,
    ) -> None:
        super().__init__()
        self.kernel_size = self._for_each("kernel_size", kernel_size)
        self.stride, self.padding = (
            self._for_each("stride", stride),
            self._for_each("padding", padding),
        )
        self.dilation, self.indice_key = self._for_each("dilation", dilation), indice_key

    def _for_each(self, name: str, sizes: Sizes) -> tuple[int, ...]:
        own, each = (
            type(self).__name__,
            sizes if isinstance(sizes, Sequence) else [sizes] * self._DIMS,
        )
        if len(each) != self._DIMS:
            raise ValueError(f"{own}: {name} is {sizes}, but one number or {self._DIMS} are needed")
        return tuple(non_negative(own, name, size) for size in each)

    def _checked(self, input: SparseTensor) -> SparseTensor:
        if not isinstance(input, SparseTensor):
            raise TypeError(
                f"{type(self).__name__}: input is a {type(input).__name__}, not a SparseTensor"
            )
        if input.ndim != self._DIMS + 2:
            raise ValueError(
                f"{type(self).__name__}: input has shape {tuple(input.shape)}, but it needs a "
                f"batch, {self._DIMS} dimensions of space and the channels"
            )
        return input

    def _noted(self, result: SparseTensor, input: SparseTensor) -> SparseTensor:
        if self.indice_key is not None:
            window = self.kernel_size, self.stride, self.padding, self.dilation
            _note_origin(result.pattern._id, self.indice_key, input.pattern._id, window)
        return result

    def extra_repr(self) -> str:
        return f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}"


class _Convolution(_Windowed):
    weight: torch.nn.Parameter
    """In PyTorch's layout: `(out, in, *kernel)`, or `(in, out, *kernel)` for an inverse layer."""
    bias: torch.nn.Parameter | None
    """A number for each output channel, if there is a bias."""
    _IS_INVERSE = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: str | None = None,
        *,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, dilation, indice_key)
        name = type(self).__name__
        if integer(name, "groups", groups) != 1:
            raise ValueError(f"{name}: groups is {groups}, but it must be 1, as in spconv")
        self.in_channels = non_negative(name, "in_channels", in_channels)
        self.out_channels = non_negative(name, "out_channels", out_channels)
        channels = (self.out_channels, self.in_channels)[:: -1 if self._IS_INVERSE else 1]
        weight = torch.empty(*channels, *self.kernel_size, device=device, dtype=dtype)
        self.weight = torch.nn.Parameter(weight)
        own_bias = torch.nn.Parameter(weight.new_empty(self.out_channels)) if bias else None
        self.register_parameter("bias", own_bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws new values, as PyTorch's convolutions do."""
        bound = 1 / math.sqrt(max(self.in_channels * math.prod(self.kernel_size), 1))
        for parameter in self.parameters(recurse=False):
            torch.nn.init.uniform_(parameter, -bound, bound)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, {super().extra_repr()}"


class _Submanifold(_Convolution):
    def forward(self, input: SparseTensor) -> SparseTensor:
        """The result has the pattern of `input`. As in spconv, `padding` plays no role."""
        settings = self.stride, 0, self.dilation
        return conv(self._checked(input), self.weight, self.bias, *settings, submanifold=True)


class _Strided(_Convolution):
    def forward(self, input: SparseTensor) -> SparseTensor:
        """The result stores every position that an entry of `input` reaches."""
        settings = self.stride, self.padding, self.dilation
        return self._noted(conv(self._checked(input), self.weight, self.bias, *settings), input)


class _Inverse(_Convolution):
    _IS_INVERSE = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        indice_key: str | None = None,
        bias: bool = True,
        *,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        window = kernel_size, kernel_size if stride is None else stride, padding, dilation
        super().__init__(
            in_channels, out_channels, *window, 1, bias, indice_key, device=device, dtype=dtype
        )

    def forward(
        self, input: SparseTensor, mask: SparseTensor | Pattern | None = None
    ) -> SparseTensor:
        """Goes back to the input of the layer with the same `indice_key`, by that layer's window.

        Without a key it goes to the positions of `mask`, by its own `stride`, which by default is
        `kernel_size`, `padding` and `dilation`.
        """
        name, settings = type(self).__name__, (self.stride, self.padding, self.dilation)
        pattern, key = self._checked(input).pattern, self.indice_key
        origin = None if key is None else _find_origin(pattern._id, key)
        if origin is None and (key is not None or mask is None):
            raise ValueError(
                f"{name}: no layer with indice_key={key!r} has made the pattern of input; give "
                "both layers one key, or leave it out and pass `mask`"
            )
        if origin is not None:
            if list(origin[1]) != list(self.kernel_size):
                raise ValueError(
                    f"{name}: kernel_size must be that of the layer {key!r}, {origin[1]}"
                )
            mask, settings = origin[0] if mask is None else mask, origin[2]
        return conv_transpose(input, self.weight, self.bias, *settings, mask=mask)


class _MaxPool(_Windowed):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        *,
        indice_key: str | None = None,
    ) -> None:
        super().__init__(
            kernel_size, kernel_size if stride is None else stride, padding, 1, indice_key
        )

    def forward(self, input: SparseTensor) -> SparseTensor:
        """The greatest stored value in each window."""
        settings = self.kernel_size, self.stride, self.padding
        return self._noted(max_pool(self._checked(input), *settings), input)


class SubMConv2d(_Submanifold):
    """A submanifold `sparsa.conv` in two dimensions."""

    _DIMS = 2


class SubMConv3d(_Submanifold):
    """A submanifold `sparsa.conv` in three dimensions."""

    _DIMS = 3


class SparseConv2d(_Strided):
    """`sparsa.conv` in two dimensions."""

    _DIMS = 2


class SparseConv3d(_Strided):
    """`sparsa.conv` in three dimensions."""

    _DIMS = 3


class SparseInverseConv2d(_Inverse):
    """`sparsa.conv_transpose` back to an earlier layer's input, in two dimensions."""

    _DIMS = 2


class SparseInverseConv3d(_Inverse):
    """`sparsa.conv_transpose` back to an earlier layer's input, in three dimensions."""

    _DIMS = 3


class SparseMaxPool2d(_MaxPool):
    """`sparsa.max_pool` in two dimensions."""

    _DIMS = 2


class SparseMaxPool3d(_MaxPool):
    """`sparsa.max_pool` in three dimensions."""

    _DIMS = 3
