"""Launching kernels on arrays of the shape `[*batch, rows, width]`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch

from ...base import Shape
from . import kernels
from .schedule import Level

TILE = 1024
"""The number of elements in the tile of one Triton program."""
WIDEST = 128
"""The most features in a tile, for kernels that can split the features."""

Operands = dict[str, torch.Tensor | None]


def launch(kernel: Any, programs: int, **arguments: Any) -> None:
    if programs:
        # The interpreter computes with NumPy, also in the lanes that are masked.
        with np.errstate(all="ignore"):
            kernel[(programs,)](**arguments, enable_fp_fusion=True)


def padded(size: int) -> int:
    """The least power of two that is at least `size`."""
    return 1 << max(size - 1, 0).bit_length()


def lanes_for(wide: int) -> int:
    return min(max(TILE // wide, 2), 128)


def tiled(
    kernel: Any, members: int, count: int, /, *, splits_features: bool, **arguments: Any
) -> None:
    """Launches a program for each batch member, block of `count` items and tile of features."""
    wide = min(padded(arguments["width"]), WIDEST)
    blocks = -(-count // lanes_for(wide))
    tiles = -(-arguments["width"] // wide) if splits_features else 1
    launch(kernel, members * blocks * tiles, LANES=lanes_for(wide), WIDE=wide, **arguments)


def accumulator(like: torch.Tensor) -> torch.dtype:
    return torch.promote_types(like.dtype, torch.float32)


def batch_of(operands: Operands) -> Shape:
    return np.broadcast_shapes(*[tuple(x.shape[:-2]) for x in operands.values() if x is not None])


def stepped(operands: Operands, batch: Shape) -> dict[str, Any]:
    """Each operand in contiguous memory, with its stride between batch members."""
    arguments: dict[str, Any] = {}
    for name, x in operands.items():
        arguments[name], arguments[f"{name}_step"] = None, 0
        if x is not None and math.prod(x.shape[:-2]) == 1:
            arguments[name] = x.contiguous()
        elif x is not None:
            arguments[name] = x.expand(*batch, -1, -1).contiguous()
            arguments[f"{name}_step"] = x.shape[-2] * x.shape[-1]
    return arguments


NO_SELECTORS: Operands = dict.fromkeys(["best", "selector_x", "selector_weights"])


def reduce(
    levels: list[Level],
    out: torch.Tensor,
    mode: str = "sum",
    *,
    transposed: bool = False,
    **given: Any,
) -> torch.Tensor:
    """Fills the contiguous `out` by launching `kernels.reduce_pieces` for each level."""
    *batch, rows, width = out.shape
    for level in levels:
        operands = stepped({"x": None, "weights": None, **NO_SELECTORS, **given}, tuple(batch))
        partial = out.new_empty((*batch, level.partials, width), dtype=accumulator(out))
        arguments = {"out": out, "partial": partial, "rows": rows, "width": width, **operands}
        arguments |= {"MODE": mode, "TRANSPOSED": transposed, **level.arguments()}
        pieces = level.table.shape[1]
        tiled(kernels.reduce_pieces, math.prod(batch), pieces, splits_features=True, **arguments)
        given, mode, transposed = {"x": partial}, "sum" if mode == "exp" else mode, False
    return out
