"""The kernels that only edge lists need: the check of their indices, and `gather_mm`."""

import triton
import triton.language as tl

from .kernels import LEVEL, deliver, dot, locate, read_pieces, repeated, steps, widened


@triton.jit(
    do_not_specialize=["step", "stride", "count", "source_count", "target_count", "ignored"]
)
def check_edges(
    index: tl.tensor,
    step: tl.tensor,
    stride: tl.tensor,
    count: tl.tensor,
    source_count: tl.tensor,
    target_count: tl.tensor,
    ignored: tl.tensor,
    sources: tl.tensor,
    targets: tl.tensor,
    failed: tl.tensor,
    LANES: tl.constexpr,
) -> None:
    """Copies the ends of each edge, and sets `failed` if one is out of range.

    Both ends of such an edge, and of padding, become the number of their rows. Other kernels see
    only these copies. `step` leads from the sources of `index` to its targets.
    """
    edge = tl.program_id(0).to(tl.int64) * LANES + tl.arange(0, LANES)
    exists = edge < count
    target = tl.load(index + step + edge * stride, exists, other=0).to(tl.int64)
    is_real = (target >= 0) & (target < target_count)
    is_wrong = ~is_real
    if ignored is not None:
        is_real, is_wrong = is_real & (target != ignored), is_wrong & (target != ignored)
    if sources is not None:
        source = tl.load(index + edge * stride, exists, other=0).to(tl.int64)
        fits = (source >= 0) & (source < source_count)
        if ignored is None:
            is_real, is_wrong = is_real & fits, is_wrong | ~fits
        else:
            is_real &= fits & (source != ignored)
            is_wrong |= ~fits & (source != ignored)
        source = tl.where(is_real, source, source_count)
        tl.store(sources + edge, source.to(sources.dtype.element_ty), exists)
    target = tl.where(is_real, target, target_count)
    tl.store(targets + edge, target.to(targets.dtype.element_ty), exists)
    tl.store(failed, 1, tl.max((exists & is_wrong).to(tl.int32), 0) > 0)


@triton.jit
def block_of(
    x: tl.tensor, rows: tl.tensor, mask: tl.tensor, features: tl.tensor, width: tl.tensor
) -> tl.tensor:
    inside = mask[:, None] & (features[None, :] < width)
    return tl.load(x + rows[:, None] * width + features[None, :], inside, other=0)


@triton.jit(do_not_specialize=[*LEVEL, "x_rows", "matrix_count", "count"])
def multiply_rows(
    offsets: tl.tensor,
    owners: tl.tensor,
    ranking: tl.tensor,
    slots: tl.tensor,
    sources: tl.tensor,
    groups: tl.tensor,
    cuts: tl.tensor,
    pieces: tl.tensor,
    base: tl.tensor,
    finer: tl.tensor,
    shift: tl.tensor,
    coarser: tl.tensor,
    x: tl.tensor,
    x_rows: tl.tensor,
    matrices: tl.tensor,
    matrix_count: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    inner_units: tl.tensor,
    INNER_UNIT: tl.constexpr,
    units: tl.tensor,
    UNIT: tl.constexpr,
    SIZE: tl.constexpr,
    PRECISION: tl.constexpr,
    TRANSPOSED: tl.constexpr,
) -> None:
    """The rows of `x` in a piece times the matrix of their group, or its transpose."""
    inner, width = inner_units * INNER_UNIT, units * UNIT
    member, piece, part = locate(pieces, tl.cdiv(width, SIZE))
    _, group, start, length = read_pieces(
        offsets, owners, ranking, groups, cuts, pieces, base, finer, shift, coarser, piece
    )
    span, matrix = tl.arange(0, SIZE), member * matrix_count + group
    features = part * SIZE + span
    for step in steps(0, length, SIZE):
        is_left = step + span < length
        slot = tl.load(slots + start + step + span, is_left, other=0).to(tl.int64)
        total = widened(tl.zeros([SIZE, SIZE], out.dtype.element_ty))
        for done in steps(tl.cdiv(inner, SIZE)):
            terms = done * SIZE + span
            if TRANSPOSED:
                right = block_of(
                    matrices, matrix * width + features, features < width, terms, inner
                )
                right = tl.trans(right)
            else:
                right = block_of(matrices, matrix * inner + terms, terms < inner, features, width)
            left = block_of(x, member * x_rows + slot, is_left, terms, inner)
            total = dot(left, right, total, PRECISION)
        places = out + (member * count + slot)[:, None] * width + features[None, :]
        inside = is_left[:, None] & (features[None, :] < width)
        tl.store(places, total.to(out.dtype.element_ty), inside)


@triton.jit(do_not_specialize=[*LEVEL, "x_rows", "y_rows"])
def sum_outer_products(
    offsets: tl.tensor,
    owners: tl.tensor,
    ranking: tl.tensor,
    slots: tl.tensor,
    sources: tl.tensor,
    groups: tl.tensor,
    cuts: tl.tensor,
    pieces: tl.tensor,
    base: tl.tensor,
    finer: tl.tensor,
    shift: tl.tensor,
    coarser: tl.tensor,
    x: tl.tensor,
    x_rows: tl.tensor,
    y: tl.tensor,
    y_rows: tl.tensor,
    out: tl.tensor,
    partial: tl.tensor,
    inner_units: tl.tensor,
    INNER_UNIT: tl.constexpr,
    units: tl.tensor,
    UNIT: tl.constexpr,
    SIZE: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """`x.T @ y` over the rows in a piece. A program computes one tile of that matrix."""
    inner, width = inner_units * INNER_UNIT, units * UNIT
    across = tl.cdiv(width, SIZE)
    member, piece, part = locate(pieces, tl.cdiv(inner, SIZE) * across)
    exists, group, start, length = read_pieces(
        offsets, owners, ranking, groups, cuts, pieces, base, finer, shift, coarser, piece
    )
    span = tl.arange(0, SIZE)
    terms, features = part // across * SIZE + span, part % across * SIZE + span
    total = tl.zeros([SIZE, SIZE], partial.dtype.element_ty)
    for step in steps(0, length, SIZE):
        is_left = step + span < length
        slot = tl.load(slots + start + step + span, is_left, other=0).to(tl.int64)
        left = block_of(x, member * x_rows + slot, is_left, terms, inner)
        right = block_of(y, member * y_rows + slot, is_left, features, width)
        total = dot(tl.trans(left), right, total, PRECISION)
    deliver(
        total,
        out + ((member * groups + group) * inner + terms)[:, None] * width + features[None, :],
        partial + ((member * cuts + piece) * inner + terms)[:, None] * width + features[None, :],
        repeated(piece < cuts, SIZE)[:, None],
        repeated(exists, SIZE)[:, None] & (terms[:, None] < inner) & (features[None, :] < width),
    )
