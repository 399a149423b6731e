"""The kernels of the routed product. A launch serves the routes of one matrix."""

import triton
import triton.language as tl

from .edge_kernels import block_of
from .kernels import dot, steps, widened


@triton.jit(do_not_specialize=["start", "count", "number"])
def add_routed_rows(
    sources: tl.tensor,
    targets: tl.tensor,
    start: tl.tensor,
    count: tl.tensor,
    x: tl.tensor,
    matrices: tl.tensor,
    number: tl.tensor,
    out: tl.tensor,
    inner_units: tl.tensor,
    INNER_UNIT: tl.constexpr,
    units: tl.tensor,
    UNIT: tl.constexpr,
    SIZE: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Adds each route's row of `x` times the matrix to its row of `out`, which no other shares."""
    inner, width, span = inner_units * INNER_UNIT, units * UNIT, tl.arange(0, SIZE)
    across = tl.cdiv(width, SIZE)
    routes = tl.program_id(0) // across * SIZE + span
    features, is_left = tl.program_id(0) % across * SIZE + span, routes < count
    source = tl.load(sources + start + routes, is_left, other=0).to(tl.int64)
    target = tl.load(targets + start + routes, is_left, other=0).to(tl.int64)
    total = widened(block_of(out, target, is_left, features, width))
    for done in steps(tl.cdiv(inner, SIZE)):
        terms = done * SIZE + span
        right = block_of(
            matrices, number.to(tl.int64) * inner + terms, terms < inner, features, width
        )
        total = dot(block_of(x, source, is_left, terms, inner), right, total, PRECISION)
    inside = is_left[:, None] & (features[None, :] < width)
    tl.store(out + target[:, None] * width + features[None, :], total, inside)


@triton.jit(do_not_specialize=["start", "count", "length"])
def sum_routed_products(
    sources: tl.tensor,
    targets: tl.tensor,
    start: tl.tensor,
    count: tl.tensor,
    length: tl.tensor,
    x: tl.tensor,
    y: tl.tensor,
    partial: tl.tensor,
    inner_units: tl.tensor,
    INNER_UNIT: tl.constexpr,
    units: tl.tensor,
    UNIT: tl.constexpr,
    SIZE: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """`x.T @ y` over each piece of `length` routes. A program computes one tile for one piece."""
    inner, width, span = inner_units * INNER_UNIT, units * UNIT, tl.arange(0, SIZE)
    across = tl.cdiv(width, SIZE)
    tiles = tl.cdiv(inner, SIZE) * across
    piece, part = (tl.program_id(0) // tiles).to(tl.int64), tl.program_id(0) % tiles
    terms, features = part // across * SIZE + span, part % across * SIZE + span
    total = tl.zeros([SIZE, SIZE], partial.dtype.element_ty)
    for step in steps(0, length, SIZE):
        routes = piece * length + step + span
        is_left = routes < count
        source = tl.load(sources + start + routes, is_left, other=0).to(tl.int64)
        target = tl.load(targets + start + routes, is_left, other=0).to(tl.int64)
        left, right = (
            block_of(x, source, is_left, terms, inner),
            block_of(y, target, is_left, features, width),
        )
        total = dot(tl.trans(left), right, total, PRECISION)
    inside = (terms[:, None] < inner) & (features[None, :] < width)
    tl.store(partial + (piece * inner + terms)[:, None] * width + features[None, :], total, inside)
