"""The device form of a convolution's routed product, on Triton kernels."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import torch

from ...base import Array, Leaves, Shape
from ...portable.routes import routed
from ...portable.transfers import on_device
from . import launch
from . import route_kernels as kernels
from .program import Run

_PIECES = 64
"""The most partial sums of one matrix's gradient."""


@functools.wraps(routed, assigned=())
def _routed(run: Run, arrays: Leaves, shape: Shape, **fields: Any) -> Array:
    """Scales, batches and rows that several routes of a matrix share take the portable form."""
    rows, omit, (inner, outer) = fields["rows"], fields["omit"], fields["matrix"]
    wide = [own.to(launch.accumulator(own.dtype)).contiguous() for own in arrays]
    if len(rows) > 2 or len(shape) > 2 or not fields["distinct"]:
        return routed(run.xp, wide, shape, **fields).to(run.dtypes[0])
    (first, second), ends = wide, [on_device(run.xp, own, wide[0]) for own in rows]
    if omit == 0:
        first, second = second, first.view(len(first), inner, outer).mT.contiguous()
        inner, outer, ends = outer, inner, ends[::-1]
    is_tf32 = first.dtype == torch.float32 and launch.allows_tf32()
    size, out = 64 if is_tf32 else 32, first.new_zeros(shape)
    sizes = *launch.in_units(inner), *launch.in_units(outer), size, "tf32" if is_tf32 else "ieee"
    across = -(-outer // size)
    for number, (start, end) in enumerate(itertools.pairwise(fields["starts"])):
        routes, strips = (*ends, start, end - start), -(-(end - start) // size)
        if omit != 1:
            given = *routes, first, second, number, out, *sizes
            launch.launch(kernels.add_routed_rows, strips * across, *given)
        elif strips:
            each = max(-(-strips // _PIECES), 8)
            partial = out.new_empty((-(-strips // each), shape[-1]))
            given = *routes, each * size, first, second, partial, *sizes
            launch.launch(
                kernels.sum_routed_products, len(partial) * -(-inner // size) * across, *given
            )
            torch.sum(partial, 0, out=out[number])
    return out.to(run.dtypes[0])


FORMS: dict[str, Callable[..., Array]] = {"routed": _routed}
