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
"""The elements that a program holds in each of its arrays."""
WIDEST = 128
"""The most features among those, where they can be cut."""

Operands = dict[str, torch.Tensor | None]


def launch(kernel: Any, programs: int, **arguments: Any) -> None:
    if programs:
        # The interpreter computes with NumPy, also in the lanes that are masked.
        with np.errstate(all="ignore"):
            kernel[(programs,)](**arguments, enable_fp_fusion=True)


def padded(size: int) -> int:
    """The least power of two that holds it."""
    return 1 << max(size - 1, 0).bit_length()


def lanes_for(wide: int) -> int:
    return min(max(TILE // wide, 2), 128)


def tiled(kernel: Any, members: int, count: int, cut: bool, /, **arguments: Any) -> None:
    """One program for each member, block of `count` and, if they are `cut`, tile of features."""
    wide = min(padded(arguments["width"]), WIDEST)
    blocks, tiles = -(-count // lanes_for(wide)), -(-arguments["width"] // wide) if cut else 1
    launch(kernel, members * blocks * tiles, LANES=lanes_for(wide), WIDE=wide, **arguments)


def accumulator(like: torch.Tensor) -> torch.dtype:
    return torch.promote_types(like.dtype, torch.float32)


def batch_of(operands: Operands) -> Shape:
    return np.broadcast_shapes(*[tuple(x.shape[:-2]) for x in operands.values() if x is not None])


def stepped(operands: Operands, batch: Shape) -> dict[str, Any]:
    """Each operand in contiguous memory, with the distance between its members."""
    arguments: dict[str, Any] = {}
    for name, x in operands.items():
        arguments[name], arguments[f"{name}_step"] = None, 0
        if x is not None and math.prod(x.shape[:-2]) == 1:
            arguments[name] = x.contiguous()
        elif x is not None:
            arguments[name] = x.expand(*batch, -1, -1).contiguous()
            arguments[f"{name}_step"] = x.shape[-2] * x.shape[-1]
    return arguments


NO_RIVALS: Operands = dict.fromkeys(["best", "rival_x", "rival_weights"])


def reduce(
    levels: list[Level],
    out: torch.Tensor,
    mode: str = "sum",
    transposed: bool = False,
    **given: Any,
) -> torch.Tensor:
    """Fills the contiguous `out` as `kernels.reduce_pieces` says."""
    *batch, rows, width = out.shape
    for level in levels:
        operands = stepped({"x": None, "weights": None, **NO_RIVALS, **given}, tuple(batch))
        partial = out.new_empty((*batch, level.partials, width), dtype=accumulator(out))
        arguments = {"out": out, "partial": partial, "rows": rows, "width": width, **operands}
        arguments |= {"MODE": mode, "TRANSPOSED": transposed, **level.arguments()}
        tiled(kernels.reduce_pieces, math.prod(batch), level.table.shape[1], True, **arguments)
        given, mode, transposed = {"x": partial}, "sum" if mode == "exp" else mode, False
    return out
