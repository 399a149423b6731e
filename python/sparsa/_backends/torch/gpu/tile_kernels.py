"""Products and attention on tensor cores, for patterns whose entries fill square tiles.

A program takes a piece of a row or column of tiles (see `tiles` and `schedule`). The other
arguments are those of `kernels` and `attention_kernels`.

A matrix product also multiplies the zeros at unstored positions, and gives NaN where one of them
meets an infinity or NaN. So a program whose result is not finite computes it again, `CAREFUL`ly,
from the stored positions alone.
"""

import triton
import triton.language as tl

from .attention_kernels import SIZES, bias_of, deliver_rows, dropped, seeded, stored_rows
from .kernels import (
    LEVEL,
    deliver,
    dot,
    fetch,
    locate,
    read_entries,
    read_pieces,
    repeated,
    steps,
    widened,
)


@triton.jit
def read_tile(
    table: tl.tensor, tile: tl.tensor, SIZE: tl.constexpr, TRANSPOSED: tl.constexpr
) -> tl.tensor:
    """The entry at each position of a tile, or −1."""
    span = tl.arange(0, SIZE)
    if TRANSPOSED:
        places = span[None, :] * SIZE + span[:, None]
    else:
        places = span[:, None] * SIZE + span[None, :]
    return tl.load(table + tile * (SIZE * SIZE) + places)


@triton.jit
def add_product(
    total: tl.tensor, weights: tl.tensor, is_stored: tl.tensor, x: tl.tensor, CAREFUL: tl.constexpr
) -> tl.tensor:
    """`total + weights @ x`, where `weights` is zero at unstored positions."""
    if CAREFUL:
        span = tl.arange(0, x.shape[0])
        for k in steps(x.shape[0]):
            is_own = span[None, :] == k
            column = tl.sum(tl.where(is_own, widened(weights), 0), 1)
            counts = tl.max((is_own & is_stored).to(tl.int32), 1) > 0
            row = tl.sum(tl.where(span[:, None] == k, widened(x), 0), 0)
            total += tl.where(counts[:, None], column[:, None] * row[None, :], 0)
    else:
        total = dot(weights.to(x.dtype), x, total, "tf32")
    return total


@triton.jit
def pairwise(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    """The dot product of each row of `x` with each row of `y`."""
    return dot(x, tl.trans(y), tl.zeros([x.shape[0], y.shape[0]], tl.float32), "tf32")


@triton.jit
def is_finite(x: tl.tensor) -> tl.tensor:
    return tl.min((tl.abs(x) < float("inf")).to(tl.int32)) > 0


@triton.jit(do_not_specialize=[*LEVEL, "value_rows", "x_rows", "out_rows", "other_rows"])
def multiply_tiles(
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
    table: tl.tensor,
    values: tl.tensor,
    value_rows: tl.tensor,
    x: tl.tensor,
    x_rows: tl.tensor,
    out: tl.tensor,
    partial: tl.tensor,
    out_rows: tl.tensor,
    other_rows: tl.tensor,
    units: tl.tensor,
    UNIT: tl.constexpr,
    WIDE: tl.constexpr,
    SIZE: tl.constexpr,
    BY_COLUMN: tl.constexpr,
) -> None:
    """The sparse matrix, or its transpose, times `WIDE` features of `x`."""
    width = units * UNIT
    member, piece, part = locate(pieces, tl.cdiv(width, WIDE))
    is_due, group, start, length = read_pieces(
        offsets, owners, ranking, groups, cuts, pieces, base, finer, shift, coarser, piece
    )
    span, features = tl.arange(0, SIZE), (part * WIDE + tl.arange(0, WIDE))[None, :]
    own = group * SIZE + span[:, None]
    for CAREFUL in tl.static_range(2):
        if is_due:
            total = tl.zeros([SIZE, WIDE], tl.float32)
            for step in steps(length):
                tile, source = read_entries(slots, sources, start + step, start + length)
                slot, other = read_tile(table, tile, SIZE, BY_COLUMN), source * SIZE + span[:, None]
                weights = tl.load(values + member * value_rows + slot, slot >= 0, other=0)
                inside = (other < other_rows) & (features < width)
                rows = tl.load(x + (member * x_rows + other) * width + features, inside, other=0)
                total = add_product(total, weights, slot >= 0, rows, CAREFUL)
            is_done = is_due if CAREFUL else is_finite(total)
            deliver(
                total,
                out + (member * out_rows + own) * width + features,
                partial + ((member * cuts + piece) * SIZE + span[:, None]) * width + features,
                repeated(piece < cuts, SIZE)[:, None],
                repeated(is_done, SIZE)[:, None] & (own < out_rows) & (features < width),
            )
            is_due = ~is_done


@triton.jit(do_not_specialize=["count", "x_rows", "y_rows", "entries", "row_count", "column_count"])
def sample_tiles(
    table: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    count: tl.tensor,
    x: tl.tensor,
    x_rows: tl.tensor,
    y: tl.tensor,
    y_rows: tl.tensor,
    out: tl.tensor,
    entries: tl.tensor,
    row_count: tl.tensor,
    column_count: tl.tensor,
    units: tl.tensor,
    UNIT: tl.constexpr,
    WIDE: tl.constexpr,
    SIZE: tl.constexpr,
) -> None:
    """The dot product of `x[column]` and `y[row]` at each stored position of a tile."""
    width, span = units * UNIT, tl.arange(0, SIZE)[:, None]
    member, tile, _ = locate(count, 1)
    row = tl.load(rows + tile).to(tl.int64) * SIZE + span
    column = tl.load(columns + tile).to(tl.int64) * SIZE + span
    total = tl.zeros([SIZE, SIZE], tl.float32)
    for part in steps(tl.cdiv(width, WIDE)):
        features = (part * WIDE + tl.arange(0, WIDE))[None, :]
        inside = (row < row_count) & (features < width)
        left = tl.load(y + (member * y_rows + row) * width + features, inside, other=0)
        inside = (column < column_count) & (features < width)
        right = tl.load(x + (member * x_rows + column) * width + features, inside, other=0)
        total = dot(left, tl.trans(right), total, "tf32")
    slot = read_tile(table, tile, SIZE, False)
    tl.store(out + member * entries + slot, total.to(out.dtype.element_ty), slot >= 0)


@triton.jit
def rows_in(
    tile: tl.tensor,
    member: tl.tensor,
    rows: tl.tensor,
    heads: tl.tensor,
    head: tl.tensor,
    SIZE: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """The index of one head of each row in a row of tiles, and whether that row exists."""
    index = (tile * SIZE + tl.arange(0, SIZE)) * heads + head
    return member * rows + index, index < rows


@triton.jit(do_not_specialize=SIZES)
def attend_tiles(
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
    SIZE: tl.constexpr,
    table: tl.tensor,
) -> None:
    """`attention_kernels.attend` for one head of `SIZE` rows."""
    key_width, width = key_units * KEY_UNIT, units * UNIT
    member, piece, head = locate(pieces, heads)
    is_due, group, start, length = read_pieces(
        offsets, owners, ranking, groups, cuts, pieces, base, finer, shift, coarser, piece
    )
    own, exists = rows_in(group, member, out_rows, heads, head, SIZE)
    spare, _ = rows_in(piece, member, cuts.to(tl.int64) * SIZE * heads, heads, head, SIZE)
    plane, is_cut = member * heads + head, repeated(piece < cuts, SIZE)
    if bias is not None:
        biases = bias_of(bias, bias_member_step, bias_head_step, all_heads, plane)
    if seeds is not None:
        state, draws = seeded(seeds, plane, each), plane % each * entries
    for CAREFUL in tl.static_range(2):
        if is_due:
            query = stored_rows(queries, own, exists, key_width, KEY_WIDE)
            total, sums = tl.zeros([SIZE, WIDE], tl.float32), tl.zeros([SIZE], tl.float32)
            peak = sums - float("inf")
            for step in steps(length):
                tile, source = read_entries(slots, sources, start + step, start + length)
                slot = read_tile(table, tile, SIZE, False)
                other, inside = rows_in(source, member, other_rows, heads, head, SIZE)
                score = pairwise(query, stored_rows(keys, other, inside, key_width, KEY_WIDE))
                score *= tl.load(numbers)
                if bias is not None:
                    score += fetch(biases + slot, slot >= 0)
                score = tl.where(slot >= 0, score, float("-inf"))
                higher = tl.max(tl.where(score > peak[:, None], score, peak[:, None]), 1)
                zero = tl.where(higher == float("-inf"), 0, higher)
                fading, weight = tl.exp(peak - zero), tl.exp(score - zero[:, None])
                sums = sums * fading + tl.sum(weight, 1)
                peak = higher
                if seeds is not None:
                    weight *= dropped(state, threshold, numbers, draws + slot)
                value = stored_rows(values, other, inside, width, WIDE)
                total = add_product(total * fading[:, None], weight, slot >= 0, value, CAREFUL)
            is_done = is_due if CAREFUL else is_finite(total)
            total /= tl.where(sums == 0, 1, sums)[:, None]
            mask = exists & repeated(is_done, SIZE)
            deliver_rows(total, out, partial, own, spare, is_cut, mask, width, WIDE)
            deliver(peak + tl.log(sums), logs + own, partial_logs + spare, is_cut, mask)
            is_due = ~is_done


@triton.jit(do_not_specialize=SIZES)
def attend_tiles_back(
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
    SIZE: tl.constexpr,
    table: tl.tensor,
) -> None:
    """`attention_kernels.attend_back` for one head of `SIZE` rows or columns."""
    key_width, width = key_units * KEY_UNIT, units * UNIT
    member, piece, head = locate(pieces, heads)
    is_due, group, start, length = read_pieces(
        offsets, owners, ranking, groups, cuts, pieces, base, finer, shift, coarser, piece
    )
    own, exists = rows_in(group, member, out_rows, heads, head, SIZE)
    spare, _ = rows_in(piece, member, cuts.to(tl.int64) * SIZE * heads, heads, head, SIZE)
    plane, is_cut = member * heads + head, repeated(piece < cuts, SIZE)
    if bias is not None:
        biases = bias_of(bias, bias_member_step, bias_head_step, all_heads, plane)
    if seeds is not None:
        state, draws = seeded(seeds, plane, each), plane % each * entries
    for CAREFUL in tl.static_range(2):
        if is_due:
            if value_out is None:
                near = stored_rows(queries, own, exists, key_width, KEY_WIDE)
                kept = stored_rows(cotangent, own, exists, width, WIDE)
            else:
                near = stored_rows(keys, own, exists, key_width, KEY_WIDE)
                kept = stored_rows(values, own, exists, width, WIDE)
            total = tl.zeros([SIZE, KEY_WIDE], tl.float32)
            value_total = tl.zeros([SIZE, WIDE], tl.float32)
            for step in steps(length):
                tile, source = read_entries(slots, sources, start + step, start + length)
                slot = read_tile(table, tile, SIZE, value_out is not None)
                other, inside = rows_in(source, member, other_rows, heads, head, SIZE)
                if value_out is None:
                    far = stored_rows(keys, other, inside, key_width, KEY_WIDE)
                    met = stored_rows(values, other, inside, width, WIDE)
                    log = fetch(logs + own, exists)[:, None]
                    mean = fetch(means + own, exists)[:, None]
                else:
                    far = stored_rows(queries, other, inside, key_width, KEY_WIDE)
                    met = stored_rows(cotangent, other, inside, width, WIDE)
                    log = fetch(logs + other, inside)[None, :]
                    mean = fetch(means + other, inside)[None, :]
                score = pairwise(near, far) * tl.load(numbers)
                if bias is not None:
                    score += fetch(biases + slot, slot >= 0)
                weight = tl.exp(score - tl.where(log == float("-inf"), 0, log))
                weight = tl.where(slot >= 0, weight, 0)
                used = weight
                if seeds is not None:
                    used *= dropped(state, threshold, numbers, draws + slot)
                change = tl.where(slot >= 0, used * pairwise(kept, met) - weight * mean, 0)
                if bias_out is not None and not CAREFUL:
                    rounded = change.to(bias_out.dtype.element_ty)
                    tl.store(bias_out + plane * entries + slot, rounded, slot >= 0)
                total = add_product(total, change, slot >= 0, far, CAREFUL)
                if value_out is not None:
                    value_total = add_product(value_total, used, slot >= 0, met, CAREFUL)
            is_done = is_due if CAREFUL else is_finite(total) & is_finite(value_total)
            total, mask = total * tl.load(numbers), exists & repeated(is_done, SIZE)
            deliver_rows(total, out, partial, own, spare, is_cut, mask, key_width, KEY_WIDE)
            if value_out is not None:
                deliver_rows(
                    value_total, value_out, value_partial, own, spare, is_cut, mask, width, WIDE
                )
            is_due = ~is_done
