"""The kernels of products, remaps and segments.

Arrays are contiguous `[members, rows, width]`, where the members are those of a batch. An array
that all members share has a step (stride) of 0. A tile is `LANES` pieces (see `schedule`) or
entries by `WIDE` features. Sums are in float32, or in float64 for float64 inputs.
"""

import triton
import triton.language as tl


@triton.jit
def widened(x: tl.tensor) -> tl.tensor:
    return x if x.dtype == tl.float64 else x.to(tl.float32)


@triton.jit
def fetch(pointers: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return widened(tl.load(pointers, mask, other=0))


@triton.jit
def locate(count: tl.tensor, tiles: tl.tensor, LANES: tl.constexpr) -> tuple[tl.tensor, ...]:
    """This program's batch member, its items among `count`, and its index among `tiles`."""
    number, blocks = tl.program_id(0).to(tl.int64), tl.cdiv(count, LANES)
    lanes = number // tiles % blocks * LANES + tl.arange(0, LANES)
    return number // tiles // blocks, lanes, number % tiles


@triton.jit
def read_pieces(table: tl.tensor, pieces: tl.tensor, lanes: tl.tensor) -> tuple[tl.tensor, ...]:
    """The four rows of `Level.table`."""
    exists, step = lanes < pieces, pieces.to(tl.int64)
    start = tl.load(table + lanes, exists, other=0)
    length = tl.load(table + step + lanes, exists, other=0)
    group = tl.load(table + 2 * step + lanes, exists, other=0).to(tl.int64)
    place = tl.load(table + 3 * step + lanes, exists, other=0).to(tl.int64)
    return start, length, group, place


@triton.jit
def deliver(
    result: tl.tensor, out: tl.tensor, partial: tl.tensor, place: tl.tensor, mask: tl.tensor
) -> None:
    """Stores a piece's result in `out` if it is its group's only piece, else in `partial`."""
    tl.store(out, result.to(out.dtype.element_ty), mask & (place < 0))
    tl.store(partial, result, mask & (place >= 0))


@triton.jit
def wins(terms: tl.tensor, best: tl.tensor) -> tl.tensor:
    return (terms == best) | (terms != terms)


@triton.jit(
    do_not_specialize=["pieces", "partial_rows", "rows", "weights_step", "selector_weights_step"]
)
def reduce_pieces(
    table: tl.tensor,
    slots: tl.tensor,
    sources: tl.tensor,
    pieces: tl.tensor,
    partial_rows: tl.tensor,
    out: tl.tensor,
    partial: tl.tensor,
    rows: tl.tensor,
    width: tl.tensor,
    x: tl.tensor,
    x_step: tl.tensor,
    weights: tl.tensor,
    weights_step: tl.tensor,
    best: tl.tensor,
    best_step: tl.tensor,
    selector_x: tl.tensor,
    selector_x_step: tl.tensor,
    selector_weights: tl.tensor,
    selector_weights_step: tl.tensor,
    MODE: tl.constexpr,
    TRANSPOSED: tl.constexpr,
    LANES: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    """For each piece, the `"sum"`, `"amax"` or `"amin"` of `weights[slot] * x[source]`.

    `"exp"` sums `exp(x − best[group])`. With selectors, an entry counts only if its term
    `selector_weights * selector_x` equals the `best` of its row. That row is the group, or the
    source if `TRANSPOSED`. Without `x` the terms are ones.
    """
    member, lanes, tile = locate(pieces, tl.cdiv(width, WIDE), LANES)
    start, length, group, place = read_pieces(table, pieces, lanes)
    features = (tile * WIDE + tl.arange(0, WIDE))[None, :]
    inside = (lanes < pieces)[:, None] & (features < width)
    own = group[:, None] * width + features
    total = tl.zeros([LANES, WIDE], partial.dtype.element_ty)
    if MODE == "amax":
        total -= float("inf")
    if MODE == "amin":
        total += float("inf")
    if best is not None:
        if TRANSPOSED:
            kept = fetch(selector_x + member * selector_x_step + own, inside)
        else:
            kept = fetch(best + member * best_step + own, inside)
    step, longest = 0, tl.max(length, 0)
    while step < longest:
        is_left = step < length
        counts = inside & is_left[:, None]
        other = (
            tl.load(sources + start + step, is_left, other=0).to(tl.int64)[:, None] * width
            + features
        )
        slot = tl.load(slots + start + step, is_left, other=0)
        if selector_x is not None:
            selector = fetch(selector_weights + member * selector_weights_step + slot, is_left)[
                :, None
            ]
            if TRANSPOSED:
                counts &= wins(selector * kept, fetch(best + member * best_step + other, counts))
            else:
                counts &= wins(
                    selector * fetch(selector_x + member * selector_x_step + other, counts), kept
                )
        if x is None:
            terms = tl.full([LANES, WIDE], 1, total.dtype)
        else:
            terms = fetch(x + member * x_step + other, counts)
        if weights is not None:
            terms *= fetch(weights + member * weights_step + slot, is_left)[:, None]
        if MODE == "exp":
            terms = tl.exp(tl.where(terms == kept, 0, terms - kept))
        if MODE == "amax":
            total = tl.where(counts & ((terms > total) | (terms != terms)), terms, total)
        elif MODE == "amin":
            total = tl.where(counts & ((terms < total) | (terms != terms)), terms, total)
        else:
            total += tl.where(counts, terms, 0)
        step += 1
    deliver(
        total,
        out + member * rows * width + own,
        partial + (member * partial_rows + place[:, None]) * width + features,
        place[:, None],
        inside,
    )


@triton.jit(do_not_specialize=["entries", "selector_weights_step"])
def sample_entries(
    rows: tl.tensor,
    columns: tl.tensor,
    entries: tl.tensor,
    out: tl.tensor,
    width: tl.tensor,
    x: tl.tensor,
    x_step: tl.tensor,
    y: tl.tensor,
    y_step: tl.tensor,
    best: tl.tensor,
    best_step: tl.tensor,
    selector_x: tl.tensor,
    selector_x_step: tl.tensor,
    selector_weights: tl.tensor,
    selector_weights_step: tl.tensor,
    LANES: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    """For each slot, the dot product of `x[column]` and `y[row]`, with selectors as above."""
    member, lanes, _ = locate(entries, 1, LANES)
    exists = lanes < entries
    row = tl.load(rows + lanes, exists, other=0).to(tl.int64)[:, None] * width
    column = tl.load(columns + lanes, exists, other=0).to(tl.int64)[:, None] * width
    total, first = widened(tl.zeros([LANES, WIDE], out.dtype.element_ty)), 0
    while first < width:
        features = first + tl.arange(0, WIDE)[None, :]
        counts = exists[:, None] & (features < width)
        if best is not None:
            selector = fetch(selector_weights + member * selector_weights_step + lanes, exists)[
                :, None
            ]
            selector *= fetch(selector_x + member * selector_x_step + column + features, counts)
            counts &= wins(selector, fetch(best + member * best_step + row + features, counts))
        left = fetch(x + member * x_step + column + features, counts)
        total += left * fetch(y + member * y_step + row + features, counts)
        first += WIDE
    tl.store(out + member * entries + lanes, tl.sum(total, 1).to(out.dtype.element_ty), exists)


@triton.jit(do_not_specialize=["entries", "count"])
def normalize_entries(
    groups: tl.tensor,
    entries: tl.tensor,
    count: tl.tensor,
    out: tl.tensor,
    width: tl.tensor,
    x: tl.tensor,
    maxima: tl.tensor,
    sums: tl.tensor,
    LOG: tl.constexpr,
    LANES: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    """Each entry's softmax, or its logarithm, from the maximum and the sum of its group."""
    member, lanes, tile = locate(entries, tl.cdiv(width, WIDE), LANES)
    features = (tile * WIDE + tl.arange(0, WIDE))[None, :]
    inside = (lanes < entries)[:, None] & (features < width)
    own = (member * entries + lanes[:, None]) * width + features
    group = tl.load(groups + lanes, lanes < entries, other=0)
    shared = (member * count + group[:, None]) * width + features
    shifted = fetch(x + own, inside) - fetch(maxima + shared, inside)
    total = tl.load(sums + shared, inside, other=1)
    result = shifted - tl.log(total) if LOG else tl.exp(shifted) / total
    tl.store(out + own, result.to(out.dtype.element_ty), inside)
