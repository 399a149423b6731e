"""Convolutions and pooling of tensors of the shape `(batch, *space, channels)`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from .. import _core
from .._arguments.checks import real_number
from .._arguments.indices import index_array
from .._backends.base import COMPLEX, Array, uncompiled
from .._backends.select import backend_of
from .._engine.pattern import Pattern, wrapped
from .._errors import reported_as
from .edges import scatter
from .masks import masked_out
from .tensor import SparseTensor

Sizes: TypeAlias = int | Sequence[int]
"""One number for all dimensions of space, or one for each."""


def _each(**settings: Any) -> dict[str, Any]:
    return {
        name: tuple(own) if isinstance(own, (tuple, list)) else (own,)
        for name, own in settings.items()
    }


def _operands(x: SparseTensor, weight: Array, bias: Array | None) -> list[Any]:
    return [x, weight] if bias is None else [x, weight, bias]


def conv(
    x: SparseTensor,
    weight: Array,
    bias: Array | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    *,
    submanifold: bool = False,
) -> SparseTensor:
    """The convolution of `x` with a `weight` of the shape `(out, in, *kernel)`, as in PyTorch.

    `x` is `(batch, *space, in)`, with one to three dimensions of space and dense channels. The
    result stores every position that an entry reaches, and the bias goes to those alone. With
    `submanifold` the kernel is centred, and the result has the pattern of `x`.
    """
    name = "submanifold_conv" if submanifold else "conv"
    settings = _each(stride=stride, padding=padding, dilation=dilation)
    result: SparseTensor = SparseTensor._apply(name, _operands(x, weight, bias), **settings)
    return result


def conv_transpose(
    x: SparseTensor,
    weight: Array,
    bias: Array | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    *,
    output_padding: Sizes = 0,
    mask: SparseTensor | Pattern | None = None,
) -> SparseTensor:
    """The transposed convolution, with a `weight` of the shape `(in, out, *kernel)`.

    The result stores every position that an entry reaches, or else has the pattern of `mask`. To go
    back up a U-Net, give the input of the convolution that made `x`, and the same settings.
    """
    operands = _operands(x, weight, bias)
    settings = _each(
        stride=stride, padding=padding, dilation=dilation, output_padding=output_padding
    )
    if mask is None:
        result: SparseTensor = SparseTensor._apply("conv_transpose", operands, **settings)
    else:
        structure = SparseTensor._mask_structure("conv_transpose", mask)
        whole = SparseTensor._apply("masked_conv_transpose", operands, mask=structure, **settings)
        result = masked_out("conv_transpose", whole, mask)
    return result


def max_pool(
    x: SparseTensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0
) -> SparseTensor:
    """The greatest stored value in each window, for each channel. Ties share the gradient.

    `x` is as in `conv`, and `stride` is by default `kernel_size`.
    """
    stride = kernel_size if stride is None else stride
    settings = _each(kernel_size=kernel_size, stride=stride, padding=padding)
    result: SparseTensor = SparseTensor._apply("max_pool", [x], **settings)
    return result


@uncompiled
@reported_as("voxelize")
def voxelize(
    points: Array,
    features: Array,
    voxel_size: float | Sequence[float],
    batch: Array | None = None,
    reduce: str = "mean",
    *,
    shape: Sequence[int] | None = None,
) -> tuple[SparseTensor, Array]:
    """The tensor of the voxels that `points` fall into, and each point's entry in its values.

    `points` is `(count, dims)`, `features` is `(count, channels)`, and `batch` has the number of
    each point's cloud. A point lies in the voxel `floor(point / voxel_size)`; a dimension in which
    that is negative somewhere is shifted to start at zero. `shape` is that of space, by default the
    least that fits. The features of a voxel's points are reduced as by `scatter`.
    """
    points, features = (
        SparseTensor._operand("voxelize", "an operand", x) for x in (points, features)
    )
    own, xp = backend_of(points), backend_of(features)
    if (
        isinstance(points, SparseTensor)
        or isinstance(features, SparseTensor)
        or own.dtype(points) in COMPLEX
    ):
        raise TypeError("voxelize: points must be dense and real, and features dense")
    if features.ndim != 2:
        raise ValueError(
            f"voxelize: features has shape {tuple(features.shape)}, not (count, channels)"
        )
    wide = own.cast(own.detach(points), own.accumulator(own.dtype(points)))
    native, entries = _core.voxels(
        np.ascontiguousarray(own.to_numpy(wide, "voxelize"), np.float64),
        [real_number("voxelize", "voxel_size", own) for own in _each(size=voxel_size)["size"]],
        None if batch is None else index_array("voxelize", "batch", batch).astype(np.int64).ravel(),
        shape,
        xp.threads(),
    )
    pattern, index = wrapped(native), xp.copied_from_numpy(entries, xp.device(features))
    return SparseTensor(pattern, scatter(features, index, 0, pattern.nnz, reduce)), index
