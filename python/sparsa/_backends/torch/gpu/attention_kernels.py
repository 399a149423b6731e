"""The kernels of attention. A lane takes a piece of a row or column, for one batch member and head.

Queries, keys and values are contiguous `[members, rows, heads, width]`, and numbers that belong to
a row, such as the logarithm of its softmax's sum, are `[members, rows, heads]`.
"""

import triton
import triton.language as tl

from .kernels import deliver, fetch, locate, read_pieces


@triton.jit
def scrambled(word: tl.tensor) -> tl.tensor:
    """SplitMix64, as in the core, so that every device drops the same entries."""
    word = (word ^ (word >> 30)) * tl.full([], 0xBF58476D1CE4E5B9, tl.uint64)
    word = (word ^ (word >> 27)) * tl.full([], 0x94D049BB133111EB, tl.uint64)
    return word ^ (word >> 31)


@triton.jit
def dropped(
    seeds: tl.tensor,
    threshold: tl.tensor,
    numbers: tl.tensor,
    member: tl.tensor,
    each: tl.tensor,
    draw: tl.tensor,
) -> tl.tensor:
    """The factors of dropout. `draw` counts within the `each` members that share a seed."""
    state = scrambled(tl.load(seeds + member // each).to(tl.uint64))
    state += (draw + 1).to(tl.uint64) * tl.full([], 0x9E3779B97F4A7C15, tl.uint64)
    return tl.where(scrambled(state) >= tl.load(threshold).to(tl.uint64), tl.load(numbers + 2), 0)


@triton.jit
def scored(
    query: tl.tensor, key: tl.tensor, numbers: tl.tensor, ADDITIVE: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """The scores, and their derivatives with respect to the raw sums or dot products."""
    raw = tl.sum(query + key if ADDITIVE else query * key, 1)
    slope = tl.where(raw > 0, tl.load(numbers), tl.load(numbers + 1))
    return raw * slope, slope


@triton.jit
def row_of(
    array: tl.tensor, index: tl.tensor, mask: tl.tensor, width: tl.tensor, WIDE: tl.constexpr
) -> tl.tensor:
    features = tl.arange(0, WIDE)[None, :]
    return fetch(array + index[:, None] * width + features, mask[:, None] & (features < width))


@triton.jit
def deliver_rows(
    result: tl.tensor,
    out: tl.tensor,
    partial: tl.tensor,
    own: tl.tensor,
    spare: tl.tensor,
    place: tl.tensor,
    exists: tl.tensor,
    width: tl.tensor,
    WIDE: tl.constexpr,
) -> None:
    features = tl.arange(0, WIDE)[None, :]
    out, partial = (
        out + own[:, None] * width + features,
        partial + spare[:, None] * width + features,
    )
    deliver(result, out, partial, place[:, None], exists[:, None] & (features < width))


_SIZES = ["pieces", "partial_rows", "rows", "others", "heads", "entries", "each"]
_STEPS = ["bias_member_step", "bias_head_step", "bias_slot_step"]


@triton.jit(do_not_specialize=_SIZES + _STEPS)
def attend(
    table: tl.tensor,
    slots: tl.tensor,
    sources: tl.tensor,
    pieces: tl.tensor,
    partial_rows: tl.tensor,
    out: tl.tensor,
    partial: tl.tensor,
    logs: tl.tensor,
    partial_logs: tl.tensor,
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    bias: tl.tensor,
    bias_member_step: tl.tensor,
    bias_head_step: tl.tensor,
    bias_slot_step: tl.tensor,
    numbers: tl.tensor,
    seeds: tl.tensor,
    threshold: tl.tensor,
    rows: tl.tensor,
    others: tl.tensor,
    heads: tl.tensor,
    entries: tl.tensor,
    each: tl.tensor,
    key_width: tl.tensor,
    width: tl.tensor,
    ADDITIVE: tl.constexpr,
    LANES: tl.constexpr,
    KEY_WIDE: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    """The softmax-weighted values of each piece, in one pass, and the logarithm of its sum.

    Without queries the bias alone is the score, which is how partial results are combined.
    """
    member, lanes, head = locate(pieces, heads, LANES)
    start, length, group, place = read_pieces(table, pieces, lanes)
    exists, own = lanes < pieces, (member * rows + group) * heads + head
    if queries is not None:
        query = row_of(queries, own, exists, key_width, KEY_WIDE)
    total = tl.zeros([LANES, WIDE], partial.dtype.element_ty)
    sums = tl.zeros([LANES], total.dtype)
    peak = sums - float("inf")
    step, longest = 0, tl.max(length, 0)
    while step < longest:
        is_left = step < length
        slot = tl.load(slots + start + step, is_left, other=0).to(tl.int64)
        other = (member * others + tl.load(sources + start + step, is_left, other=0)) * heads + head
        score = tl.zeros([LANES], total.dtype)
        if queries is not None:
            score, _ = scored(
                query, row_of(keys, other, is_left, key_width, KEY_WIDE), numbers, ADDITIVE
            )
        if bias is not None:
            score += fetch(
                bias + member * bias_member_step + head * bias_head_step + slot * bias_slot_step,
                is_left,
            )
        score = tl.where(is_left, score, float("-inf"))
        higher = tl.where(score > peak, score, peak)
        shift = tl.where(higher == float("-inf"), 0, higher)
        fading, weight = tl.exp(peak - shift), tl.exp(score - shift)
        sums = sums * fading + weight
        peak = higher
        if seeds is not None:
            draw = (member % each * heads + head) * entries + slot
            weight *= dropped(seeds, threshold, numbers, member, each, draw)
        total = total * fading[:, None] + weight[:, None] * row_of(
            values, other, is_left, width, WIDE
        )
        step += 1
    spare = (member * partial_rows + place) * heads + head
    total /= tl.where(sums == 0, 1, sums)[:, None]
    deliver_rows(total, out, partial, own, spare, place, exists, width, WIDE)
    deliver(peak + tl.log(sums), logs + own, partial_logs + spare, place, exists)


@triton.jit(do_not_specialize=_SIZES + _STEPS)
def attend_back(
    table: tl.tensor,
    slots: tl.tensor,
    sources: tl.tensor,
    pieces: tl.tensor,
    partial_rows: tl.tensor,
    out: tl.tensor,
    partial: tl.tensor,
    value_out: tl.tensor,
    value_partial: tl.tensor,
    bias_out: tl.tensor,
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    cotangent: tl.tensor,
    logs: tl.tensor,
    means: tl.tensor,
    bias: tl.tensor,
    bias_member_step: tl.tensor,
    bias_head_step: tl.tensor,
    bias_slot_step: tl.tensor,
    numbers: tl.tensor,
    seeds: tl.tensor,
    threshold: tl.tensor,
    rows: tl.tensor,
    others: tl.tensor,
    heads: tl.tensor,
    entries: tl.tensor,
    each: tl.tensor,
    key_width: tl.tensor,
    width: tl.tensor,
    ADDITIVE: tl.constexpr,
    LANES: tl.constexpr,
    KEY_WIDE: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    """The backward pass, by rows for the gradients of the queries and the bias, or by columns (if
    `value_out` is given) for those of the keys and the values.

    `means` is the dot product of each row's result with its cotangent.
    """
    member, lanes, head = locate(pieces, heads, LANES)
    start, length, group, place = read_pieces(table, pieces, lanes)
    exists, own = lanes < pieces, (member * rows + group) * heads + head
    if value_out is None:
        near = row_of(queries, own, exists, key_width, KEY_WIDE)
        kept = row_of(cotangent, own, exists, width, WIDE)
    else:
        near = row_of(keys, own, exists, key_width, KEY_WIDE)
        kept = row_of(values, own, exists, width, WIDE)
    total = tl.zeros([LANES, KEY_WIDE], near.dtype)
    value_total = tl.zeros([LANES, WIDE], near.dtype)
    step, longest = 0, tl.max(length, 0)
    while step < longest:
        is_left = step < length
        slot = tl.load(slots + start + step, is_left, other=0).to(tl.int64)
        other = (member * others + tl.load(sources + start + step, is_left, other=0)) * heads + head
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
            score += fetch(
                bias + member * bias_member_step + head * bias_head_step + slot * bias_slot_step,
                is_left,
            )
        log = fetch(logs + row, is_left)
        weight = tl.where(is_left, tl.exp(score - tl.where(log == float("-inf"), 0, log)), 0)
        used = weight
        if seeds is not None:
            draw = (member % each * heads + head) * entries + slot
            used *= dropped(seeds, threshold, numbers, member, each, draw)
        change = used * tl.sum(kept * met, 1) - weight * fetch(means + row, is_left)
        change = tl.where(is_left, change, 0)
        if bias_out is not None:
            tl.store(bias_out + (member * heads + head) * entries + slot, change, is_left)
        total += (change * slope)[:, None] if ADDITIVE else (change * slope)[:, None] * far
        if value_out is not None:
            value_total += used[:, None] * met
        step += 1
    spare = (member * partial_rows + place) * heads + head
    deliver_rows(total, out, partial, own, spare, place, exists, key_width, KEY_WIDE)
    if value_out is not None:
        deliver_rows(value_total, value_out, value_partial, own, spare, place, exists, width, WIDE)
