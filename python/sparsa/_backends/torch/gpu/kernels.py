"""The kernels of products, remaps, segments and edge lists.

Both compute a term for each entry and feature (see `launch.Terms`). One reduces the terms of each
row or column, and the other stores them, or their sums over each head.

Arrays are contiguous `[members, rows, heads, width]`, where the members are those of a batch. An
array comes with its number of rows, which is 0 if all members share it, and with its place. A lane
takes one head of a piece (see `schedule`) or of an entry, and `WIDE` features of it. The width is
passed as `units` of `UNIT` features, which shows the compiler that rows are aligned for vector
loads. Sums are in float32, or in float64 for float64 inputs.
"""

from typing import Any

import triton
import triton.language as tl

ROW, COLUMN, ENTRY = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2)
"""The places of an array: the index by which an entry finds its row there."""
PER_HEAD, PER_ROW = tl.constexpr(4), tl.constexpr(8)
"""Added to a place if the array has only one number for each head, or for each row."""

LEVEL = ["groups", "cuts", "pieces", "base", "finer", "shift", "coarser"]
"""The numbers of a `schedule.Level`, for which no kernel is compiled anew."""
_ROWS = ["a_rows", "b_rows", "m_rows", "n_rows", "best_rows", "divisor_rows"]

INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)


def _interpreted_steps(*bounds: Any) -> range:
    # The interpreter of Triton 3.6 cannot turn a scalar into an index with NumPy 2.4.
    return range(*[x.handle.data.item() if isinstance(x, tl.tensor) else x for x in bounds])


steps = _interpreted_steps if INTERPRETED else tl.range
"""`range` in a kernel."""


@triton.jit
def widened(x: tl.tensor) -> tl.tensor:
    return x if x.dtype == tl.float64 else x.to(tl.float32)


@triton.jit
def fetch(pointers: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return widened(tl.load(pointers, mask, other=0))


@triton.jit
def dot(a: tl.tensor, b: tl.tensor, total: tl.tensor, PRECISION: tl.constexpr) -> tl.tensor:
    """`total + a @ b`. `PRECISION` is `"tf32"` or `"ieee"`, and matters only for float32."""
    if INTERPRETED or a.dtype != b.dtype:
        # The interpreter would multiply the bits of bfloat16 numbers as integers.
        a, b = widened(a), widened(b)
    return tl.dot(a, b, total, input_precision=PRECISION, out_dtype=total.dtype)


@triton.jit
def repeated(flag: tl.tensor, SIZE: tl.constexpr) -> tl.tensor:
    """A mask of one flag. The interpreter would broadcast a scalar comparison as integers."""
    return tl.zeros([SIZE], tl.int32) + flag.to(tl.int32) > 0


@triton.jit
def locate(blocks: tl.tensor, tiles: tl.tensor) -> tuple[tl.tensor, ...]:
    """This program's batch member, and its indices among `blocks` and among `tiles`."""
    number = tl.program_id(0)
    member, block = number // tiles // blocks, number // tiles % blocks
    return member.to(tl.int64), block.to(tl.int64), number % tiles


@triton.jit
def blocks_of(count: tl.tensor, heads: tl.tensor, LANES: tl.constexpr) -> tl.tensor:
    return ((count.to(tl.int64) * heads + (LANES - 1)) // LANES).to(tl.int32)


@triton.jit
def ceiling(count: tl.tensor, bits: tl.tensor) -> tl.tensor:
    return -(-count >> bits)


@triton.jit
def read_pieces(
    offsets: tl.tensor,
    owners: tl.tensor,
    ranking: tl.tensor,
    groups: tl.tensor,
    cuts: tl.tensor,
    pieces: tl.tensor,
    base: tl.tensor,
    finer: tl.tensor,
    shift: tl.tensor,
    coarser: tl.tensor,
    piece: tl.tensor,
) -> tuple[tl.tensor, ...]:
    """Whether a piece of a `schedule.Level` has work, its group, its first item and its length.

    After the cuts, the first level has a piece for each group. The others have one for each item,
    which has work if it is the first item of a group that ends at this level.
    """
    exists, is_cut, own, bits = piece < pieces, piece < cuts, piece - cuts, coarser - shift
    if finer is None:
        group = own
        if ranking is not None:
            group = tl.load(ranking + own, exists & (own >= 0), other=0).to(tl.int64)
        if owners is not None:
            group = tl.where(is_cut, tl.load(owners + piece, is_cut, other=0), group)
    else:
        cut = tl.where(is_cut, piece << bits, own) << (shift - base)
        group = tl.load(owners + cut, exists, other=0).to(tl.int64)
    exists &= group < groups
    first = tl.load(offsets + group, exists, other=0).to(tl.int64)
    last = tl.load(offsets + group + 1, exists, other=0).to(tl.int64)
    low, high = ceiling(first, shift), ceiling(last, shift)
    exists &= (ceiling(high - low, bits) > 1) == is_cut
    if finer is not None:
        was_long = ceiling(ceiling(last, finer) - ceiling(first, finer), shift - finer) > 1
        exists &= is_cut | (was_long & (own == low))
    # A group's first cut also takes the items before it.
    start = tl.where(is_cut & (piece > ceiling(low, bits)), piece << bits, low)
    end = tl.where(is_cut, tl.minimum((piece + 1) << bits, high), high)
    return exists, group, start, tl.where(exists, end - start, 0).to(tl.int32)


@triton.jit
def read_entries(
    slots: tl.tensor, sources: tl.tensor, position: tl.tensor, end: tl.tensor
) -> tuple[tl.tensor, ...]:
    """The entry at a position of a schedule, and its other index, if that is before `end`."""
    # Triton 3.6 fails at some widths if these loads share a mask with the loads of the rows.
    slot, mask = position, position < end
    if slots is not None:
        slot = tl.load(slots + position, mask, other=0).to(tl.int64)
    other = slot
    if sources is not None:
        other = tl.load(sources + position, mask, other=0).to(tl.int64)
    return slot, other


@triton.jit
def deliver(
    result: tl.tensor, out: tl.tensor, partial: tl.tensor, is_cut: tl.tensor, mask: tl.tensor
) -> None:
    """Stores a piece's result in `out` if it is its group's only piece, else in `partial`."""
    tl.store(out, result.to(out.dtype.element_ty), mask & ~is_cut)
    tl.store(partial, result, mask & is_cut)


@triton.jit
def read(
    x: tl.tensor, rows: tl.tensor, PLACE: tl.constexpr, at: tl.tensor, tile: tl.tensor
) -> tl.tensor:
    """A tile of an operand, or a column if it has no features. Masked elements are 0."""
    row, column, entry, exists = at
    member, head, heads, features, width = tile
    if COLUMN & PLACE:
        row = column
    if ENTRY & PLACE:
        row = entry
    index = member * rows + row
    if PLACE < PER_ROW:
        index = index * heads + head
    if PLACE < PER_HEAD:
        mask = exists[:, None] & (features < width)
        found = tl.load(x + index[:, None] * width + features, mask, other=0)
    else:
        found = tl.load(x + index, exists, other=0)[:, None]
    return found


@triton.jit
def divided(terms: tl.tensor, divisor: tl.tensor) -> tl.tensor:
    return terms / tl.where(divisor == 0, 1, divisor).to(terms.dtype)


@triton.jit
def terms_of(
    a: tl.tensor,
    a_rows: tl.tensor,
    A: tl.constexpr,
    b: tl.tensor,
    b_rows: tl.tensor,
    B: tl.constexpr,
    m: tl.tensor,
    m_rows: tl.tensor,
    M: tl.constexpr,
    n: tl.tensor,
    n_rows: tl.tensor,
    N: tl.constexpr,
    best: tl.tensor,
    best_rows: tl.tensor,
    ADDS: tl.constexpr,
    RULE: tl.constexpr,
    at: tl.tensor,
    tile: tl.tensor,
) -> tl.tensor:
    """The terms that `launch.Terms` describes, before the division."""
    if m is not None:
        message = widened(read(m, m_rows, M, at, tile))
        if n is not None:
            second = widened(read(n, n_rows, N, at, tile))
            message = message + second if ADDS else message * second
    if a is None:
        terms = message
    else:
        terms = widened(read(a, a_rows, A, at, tile))
        if b is not None:
            terms = terms * widened(read(b, b_rows, B, at, tile))
    if RULE == "relu":
        terms = tl.where(message <= 0, 0, terms)
    if best is not None:
        peak = read(best, best_rows, ROW, at, tile)
        if RULE == "ties":
            terms = ((message == peak) | (message != message)).to(terms.dtype)
        elif RULE == "winners":
            terms = tl.where((message == peak) | (message != message), terms, 0)
        elif RULE == "exp":
            terms = tl.exp(tl.where(message == peak, 0, message - peak))
        else:
            # An infinite maximum gives NaN, unless it means that the whole row is masked out.
            terms = tl.where(tl.abs(peak) == float("inf"), float("nan"), message - peak)
            if RULE == "masked_softmax":
                terms = tl.where(peak == float("-inf"), peak, terms)
            if RULE != "log_softmax":
                terms = tl.exp(terms)
    return terms


@triton.jit
def across(total: tl.tensor, MODE: tl.constexpr, ALONG: tl.constexpr) -> tl.tensor:
    """Reduces each `ALONG` consecutive lanes, and gives the result to all of them."""
    parts = tl.reshape(total, [total.shape[0] // ALONG, ALONG, total.shape[1]])
    if MODE == "sum":
        whole = tl.sum(parts, 1)
    else:
        # Triton's maximum skips NaN, so a sum carries it.
        nans = tl.sum(tl.where(parts != parts, parts, 0), 1)
        numbers = tl.where(parts != parts, 0, parts)
        whole = tl.max(numbers, 1) if MODE == "amax" else tl.min(numbers, 1)
        whole = tl.where(nans != nans, nans, whole)
    return tl.reshape(tl.broadcast_to(whole[:, None, :], parts.shape), total.shape)


@triton.jit(do_not_specialize=[*LEVEL, *_ROWS, "out_rows"])
def reduce_pieces(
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
    a: tl.tensor,
    a_rows: tl.tensor,
    A: tl.constexpr,
    b: tl.tensor,
    b_rows: tl.tensor,
    B: tl.constexpr,
    m: tl.tensor,
    m_rows: tl.tensor,
    M: tl.constexpr,
    n: tl.tensor,
    n_rows: tl.tensor,
    N: tl.constexpr,
    best: tl.tensor,
    best_rows: tl.tensor,
    divisor: tl.tensor,
    divisor_rows: tl.tensor,
    DIVISOR: tl.constexpr,
    ADDS: tl.constexpr,
    RULE: tl.constexpr,
    out: tl.tensor,
    partial: tl.tensor,
    out_rows: tl.tensor,
    heads: tl.tensor,
    units: tl.tensor,
    UNIT: tl.constexpr,
    WIDE: tl.constexpr,
    LANES: tl.constexpr,
    ALONG: tl.constexpr,
    MODE: tl.constexpr,
    BY_COLUMN: tl.constexpr,
) -> None:
    """The `"sum"`, `"amax"` or `"amin"` of the terms of each piece, or 0 if it has none.

    `ALONG` lanes share a piece and read consecutive entries, so that narrow rows are coalesced.
    `out_rows` counts the heads of all rows of one member of `out`.
    """
    width = units * UNIT
    member, block, part = locate(blocks_of(pieces, heads, LANES // ALONG), tl.cdiv(width, WIDE))
    lanes = block * (LANES // ALONG) + tl.arange(0, LANES) // ALONG
    piece, head, along = lanes // heads, lanes % heads, tl.arange(0, LANES) % ALONG
    exists, group, start, length = read_pieces(
        offsets, owners, ranking, groups, cuts, pieces, base, finer, shift, coarser, piece
    )
    features = (part * WIDE + tl.arange(0, WIDE))[None, :]
    tile = member, head, heads, features, width
    total = tl.zeros([LANES, WIDE], partial.dtype.element_ty)
    if MODE == "amax":
        total -= float("inf")
    if MODE == "amin":
        total += float("inf")
    for step in steps(0, tl.max(length, 0), ALONG):
        is_left = step + along < length
        slot, other = read_entries(slots, sources, start + step + along, start + length)
        at = (other, group, slot, is_left) if BY_COLUMN else (group, other, slot, is_left)
        terms = terms_of(
            a, a_rows, A, b, b_rows, B, m, m_rows, M, n, n_rows, N, best, best_rows,
            ADDS, RULE, at, tile,
        )  # fmt: skip
        if divisor is not None and BY_COLUMN:
            terms = divided(terms, read(divisor, divisor_rows, DIVISOR, at, tile))
        if MODE == "sum":
            total += tl.where(is_left[:, None], terms, 0)
        else:
            wins = terms > total if MODE == "amax" else terms < total
            total = tl.where(is_left[:, None] & (wins | (terms != terms)), terms, total)
    if ALONG > 1:
        total = across(total, MODE, ALONG)
    if MODE != "sum":
        total = tl.where((length == 0)[:, None], 0, total)
    own, is_cut = group * heads + head, piece < cuts
    exists &= (along == 0) & (own < out_rows)
    if divisor is not None and not BY_COLUMN:
        whole = group, group, group, exists & ~is_cut
        total = divided(total, read(divisor, divisor_rows, DIVISOR, whole, tile))
    deliver(
        total,
        out + (member * out_rows + own)[:, None] * width + features,
        partial + (member * cuts * heads + lanes)[:, None] * width + features,
        is_cut[:, None],
        exists[:, None] & (features < width),
    )


@triton.jit(do_not_specialize=["entries", "row_count", *_ROWS])
def map_entries(
    rows: tl.tensor,
    columns: tl.tensor,
    entries: tl.tensor,
    row_count: tl.tensor,
    a: tl.tensor,
    a_rows: tl.tensor,
    A: tl.constexpr,
    b: tl.tensor,
    b_rows: tl.tensor,
    B: tl.constexpr,
    m: tl.tensor,
    m_rows: tl.tensor,
    M: tl.constexpr,
    n: tl.tensor,
    n_rows: tl.tensor,
    N: tl.constexpr,
    best: tl.tensor,
    best_rows: tl.tensor,
    divisor: tl.tensor,
    divisor_rows: tl.tensor,
    DIVISOR: tl.constexpr,
    ADDS: tl.constexpr,
    RULE: tl.constexpr,
    out: tl.tensor,
    heads: tl.tensor,
    units: tl.tensor,
    UNIT: tl.constexpr,
    WIDE: tl.constexpr,
    LANES: tl.constexpr,
    SUMS: tl.constexpr,
) -> None:
    """The terms of each entry, or their `SUMS` over each head. Padding has the row `row_count`."""
    width = units * UNIT
    parts = 1 if SUMS else tl.cdiv(width, WIDE)
    member, block, first = locate(blocks_of(entries, heads, LANES), parts)
    lanes = block * LANES + tl.arange(0, LANES)
    entry, head, own = lanes // heads, lanes % heads, member * entries * heads + lanes
    exists = entry < entries
    row = tl.load(rows + entry, exists, other=0).to(tl.int64)
    column = row
    if columns is not None:
        column = tl.load(columns + entry, exists, other=0).to(tl.int64)
    is_real = exists & (row < row_count)
    at = row, column, entry, is_real
    total = widened(tl.zeros([LANES, WIDE], out.dtype.element_ty))
    for part in steps(first, tl.cdiv(width, WIDE) if SUMS else first + 1):
        features = (part * WIDE + tl.arange(0, WIDE))[None, :]
        tile = member, head, heads, features, width
        terms = terms_of(
            a, a_rows, A, b, b_rows, B, m, m_rows, M, n, n_rows, N, best, best_rows,
            ADDS, RULE, at, tile,
        )  # fmt: skip
        if divisor is not None:
            shared = read(divisor, divisor_rows, DIVISOR, at, tile)
            terms = terms - tl.log(shared) if RULE == "log_softmax" else divided(terms, shared)
        terms = tl.where(is_real[:, None] & (features < width), terms, 0)
        if SUMS:
            total += terms
        else:
            places, inside = (
                out + own[:, None] * width + features,
                exists[:, None] & (features < width),
            )
            tl.store(places, terms.to(out.dtype.element_ty), inside)
    if SUMS:
        tl.store(out + own, tl.sum(total, 1).to(out.dtype.element_ty), exists)
