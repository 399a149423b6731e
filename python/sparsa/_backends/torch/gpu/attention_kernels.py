"""The kernels of attention. A lane takes one head of a piece of a row or column.

Queries, keys and values are contiguous `[members, rows, heads, width]`, and numbers that belong to
a row, such as the logarithm of its softmax's sum, are `[members, rows, heads]`. `out_rows` and
`other_rows` count the heads of all rows of a member. Where the heads lie before the rows in memory,
they are passed as members. Either way `member * heads + head`, the *plane*, numbers the heads of
the whole batch, of which each member of the bias has `all_heads`.
"""

import triton
import triton.language as tl

from .kernels import (
    LEVEL,
    blocks_of,
    deliver,
    fetch,
    locate,
    read_entries,
    read_pieces,
    steps,
    widened,
)

SIZES = [*LEVEL, "bias_member_step", "bias_head_step", "all_heads", "entries", "each"]
SIZES += ["out_rows", "other_rows"]
"""The numbers for which no kernel is compiled anew."""


@triton.jit
def scrambled(word: tl.tensor) -> tl.tensor:
    """SplitMix64, as in the core, so that every device drops the same entries."""
    word = (word ^ (word >> 30)) * tl.full([], 0xBF58476D1CE4E5B9, tl.uint64)
    word = (word ^ (word >> 27)) * tl.full([], 0x94D049BB133111EB, tl.uint64)
    return word ^ (word >> 31)


@triton.jit
def seeded(seeds: tl.tensor, plane: tl.tensor, each: tl.tensor) -> tl.tensor:
    """The generator's state for a plane. `each` planes share a seed of eight big-endian bytes."""
    places = tl.arange(0, 8)
    digits = widened(tl.load(seeds + plane // each * 8 + places)).to(tl.int64)
    return scrambled(tl.sum(digits << (56 - 8 * places), 0).to(tl.uint64))


@triton.jit
def dropped(
    state: tl.tensor, threshold: tl.tensor, numbers: tl.tensor, draw: tl.tensor
) -> tl.tensor:
    """The factors of dropout. `draw` counts the entries of the planes that share a seed."""
    state = state + (draw + 1).to(tl.uint64) * tl.full([], 0x9E3779B97F4A7C15, tl.uint64)
    return tl.where(scrambled(state) >= tl.load(threshold).to(tl.uint64), tl.load(numbers + 2), 0)


@triton.jit
def bias_of(
    bias: tl.tensor,
    member_step: tl.tensor,
    head_step: tl.tensor,
    all_heads: tl.tensor,
    plane: tl.tensor,
) -> tl.tensor:
    """The address of a plane's bias."""
    return bias + plane // all_heads * member_step + plane % all_heads * head_step


@triton.jit
def scored(
    query: tl.tensor, key: tl.tensor, numbers: tl.tensor, ADDITIVE: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """The scores, and their derivatives with respect to the raw sums or dot products."""
    raw = tl.sum(query + key if ADDITIVE else query * key, 1)
    slope = tl.where(raw > 0, tl.load(numbers), tl.load(numbers + 1))
    return raw * slope, slope


@triton.jit
def stored_rows(
    array: tl.tensor, index: tl.tensor, mask: tl.tensor, width: tl.tensor, WIDE: tl.constexpr
) -> tl.tensor:
    features = tl.arange(0, WIDE)[None, :]
    inside = mask[:, None] & (features < width)
    return tl.load(array + index[:, None] * width + features, inside, other=0)


@triton.jit
def row_of(
    array: tl.tensor, index: tl.tensor, mask: tl.tensor, width: tl.tensor, WIDE: tl.constexpr
) -> tl.tensor:
    return widened(stored_rows(array, index, mask, width, WIDE))


@triton.jit
def deliver_rows(
    result: tl.tensor,
    out: tl.tensor,
    partial: tl.tensor,
    own: tl.tensor,
    spare: tl.tensor,
    is_cut: tl.tensor,
    exists: tl.tensor,
    width: tl.tensor,
    WIDE: tl.constexpr,
) -> None:
    features = tl.arange(0, WIDE)[None, :]
    whole, part = out + own[:, None] * width, partial + spare[:, None] * width
    inside = exists[:, None] & (features < width)
    deliver(result, whole + features, part + features, is_cut[:, None], inside)


@triton.jit(do_not_specialize=SIZES)
def attend(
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
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    bias: tl.tensor,
    bias_member_step: tl.tensor,
    bias_head_step: tl.tensor,
    numbers: tl.tensor,
    seeds: tl.tensor,
    threshold: tl.tensor,
    all_heads: tl.tensor,
    entries: tl.tensor,
    each: tl.tensor,
    out_rows: tl.tensor,
    other_rows: tl.tensor,
    heads: tl.tensor,
    key_units: tl.tensor,
    KEY_UNIT: tl.constexpr,
    KEY_WIDE: tl.constexpr,
    units: tl.tensor,
    UNIT: tl.constexpr,
    WIDE: tl.constexpr,
    out: tl.tensor,
    partial: tl.tensor,
    logs: tl.tensor,
    partial_logs: tl.tensor,
    LANES: tl.constexpr,
    ADDITIVE: tl.constexpr,
) -> None:
    """The softmax-weighted values of each piece, in one pass, and the logarithm of its sum.

    Without queries, `values` and `bias` are the partial results and their logarithms.
    """
    key_width, width = key_units * KEY_UNIT, units * UNIT
    member, block, _ = locate(blocks_of(pieces, heads, LANES), 1)
    lanes = block * LANES + tl.arange(0, LANES)
    piece, head = lanes // heads, lanes % heads
    exists, group, start, length = read_pieces(
        offsets, owners, ranking, groups, cuts, pieces, base, finer, shift, coarser, piece
    )
    exists &= group * heads + head < out_rows
    own, plane = member * out_rows + group * heads + head, member * heads + head
    if queries is not None:
        query = row_of(queries, own, exists, key_width, KEY_WIDE)
        if bias is not None:
            biases = bias_of(bias, bias_member_step, bias_head_step, all_heads, plane)
    if seeds is not None:
        state, draws = seeded(seeds, member * heads, each), plane % each * entries
    total = tl.zeros([LANES, WIDE], partial.dtype.element_ty)
    sums = tl.zeros([LANES], total.dtype)
    peak = sums - float("inf")
    for step in steps(tl.max(length, 0)):
        is_left = step < length
        slot, source = read_entries(slots, sources, start + step, start + length)
        other = member * other_rows + source * heads + head
        if queries is None:
            score = fetch(bias + other, is_left)
        else:
            key = row_of(keys, other, is_left, key_width, KEY_WIDE)
            score = scored(query, key, numbers, ADDITIVE)[0]
            if bias is not None:
                score += fetch(biases + slot, is_left)
        score = tl.where(is_left, score, float("-inf"))
        higher = tl.where(score > peak, score, peak)
        zero = tl.where(higher == float("-inf"), 0, higher)
        fading, weight = tl.exp(peak - zero), tl.exp(score - zero)
        sums = sums * fading + weight
        peak = higher
        if seeds is not None:
            weight *= dropped(state, threshold, numbers, draws + slot)
        value = row_of(values, other, is_left, width, WIDE)
        total = total * fading[:, None] + weight[:, None] * value
    spare, is_cut = member * cuts * heads + lanes, piece < cuts
    total /= tl.where(sums == 0, 1, sums)[:, None]
    deliver_rows(total, out, partial, own, spare, is_cut, exists, width, WIDE)
    deliver(peak + tl.log(sums), logs + own, partial_logs + spare, is_cut, exists)


@triton.jit(do_not_specialize=SIZES)
def attend_back(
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
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    bias: tl.tensor,
    bias_member_step: tl.tensor,
    bias_head_step: tl.tensor,
    numbers: tl.tensor,
    seeds: tl.tensor,
    threshold: tl.tensor,
    all_heads: tl.tensor,
    entries: tl.tensor,
    each: tl.tensor,
    out_rows: tl.tensor,
    other_rows: tl.tensor,
    heads: tl.tensor,
    key_units: tl.tensor,
    KEY_UNIT: tl.constexpr,
    KEY_WIDE: tl.constexpr,
    units: tl.tensor,
    UNIT: tl.constexpr,
    WIDE: tl.constexpr,
    cotangent: tl.tensor,
    logs: tl.tensor,
    means: tl.tensor,
    out: tl.tensor,
    partial: tl.tensor,
    value_out: tl.tensor,
    value_partial: tl.tensor,
    bias_out: tl.tensor,
    LANES: tl.constexpr,
    ADDITIVE: tl.constexpr,
) -> None:
    """The backward pass, by rows for the gradients of the queries and the bias, or by columns (if
    `value_out` is given) for those of the keys and the values.

    `means` is the dot product of each row's result with its cotangent.
    """
    key_width, width = key_units * KEY_UNIT, units * UNIT
    member, block, _ = locate(blocks_of(pieces, heads, LANES), 1)
    lanes = block * LANES + tl.arange(0, LANES)
    piece, head = lanes // heads, lanes % heads
    exists, group, start, length = read_pieces(
        offsets, owners, ranking, groups, cuts, pieces, base, finer, shift, coarser, piece
    )
    own, plane = member * out_rows + group * heads + head, member * heads + head
    if value_out is None:
        near = row_of(queries, own, exists, key_width, KEY_WIDE)
        kept = row_of(cotangent, own, exists, width, WIDE)
    else:
        near = row_of(keys, own, exists, key_width, KEY_WIDE)
        kept = row_of(values, own, exists, width, WIDE)
    if bias is not None:
        biases = bias_of(bias, bias_member_step, bias_head_step, all_heads, plane)
    if seeds is not None:
        state, draws = seeded(seeds, member * heads, each), plane % each * entries
    total = tl.zeros([LANES, KEY_WIDE], near.dtype)
    value_total = tl.zeros([LANES, WIDE], near.dtype)
    for step in steps(tl.max(length, 0)):
        is_left = step < length
        slot, source = read_entries(slots, sources, start + step, start + length)
        other = member * other_rows + source * heads + head
        if value_out is None:
            far = row_of(keys, other, is_left, key_width, KEY_WIDE)
            met = row_of(values, other, is_left, width, WIDE)
            row = own
        else:
            far = row_of(queries, other, is_left, key_width, KEY_WIDE)
            met = row_of(cotangent, other, is_left, width, WIDE)
            row = other
        score, slope = scored(near, far, numbers, ADDITIVE)
        if bias is not None:
            score += fetch(biases + slot, is_left)
        log = fetch(logs + row, is_left)
        weight = tl.where(is_left, tl.exp(score - tl.where(log == float("-inf"), 0, log)), 0)
        used = weight
        if seeds is not None:
            used *= dropped(state, threshold, numbers, draws + slot)
        change = used * tl.sum(kept * met, 1) - weight * fetch(means + row, is_left)
        change = tl.where(is_left, change, 0)
        if bias_out is not None:
            rounded = change.to(bias_out.dtype.element_ty)
            tl.store(bias_out + plane * entries + slot, rounded, is_left)
        total += (change * slope)[:, None] if ADDITIVE else (change * slope)[:, None] * far
        if value_out is not None:
            value_total += used[:, None] * met
    spare, is_cut = member * cuts * heads + lanes, piece < cuts
    deliver_rows(total, out, partial, own, spare, is_cut, exists, key_width, KEY_WIDE)
    if value_out is not None:
        deliver_rows(value_total, value_out, value_partial, own, spare, is_cut, exists, width, WIDE)
