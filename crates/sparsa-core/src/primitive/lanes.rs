//! Loops over the lanes of a sparse matrix, which the kernels of several primitives share.
//!
//! A sparse matrix arrives as [`Lanes`], which are CSR arrays: a *lane* is a row, or a column if
//! the product is with the transpose. A *slot* is an entry's place in the values array, which may
//! be in another order than the lanes. Dense operands are row-major, with `width` *features* in a
//! row.

use std::borrow::Cow;
use std::ops::Range;

use sparsa_base::element::Element;
use sparsa_base::error::Result;
use sparsa_base::executor::{Context, parts};
use sparsa_base::indices::Positions;
use sparsa_base::memory;
use sparsa_base::pattern::Lanes;

/// `values`, which are in slot order, in the order of the entries of `lanes`.
pub fn in_lane_order<'a, T: Element>(
    ctx: &Context,
    lanes: &Lanes,
    values: &'a [T],
) -> Result<Cow<'a, [T]>> {
    let Some(slots) = lanes.slots() else { return Ok(Cow::Borrowed(values)) };
    let mut ordered = memory::cleared(ctx, values.len())?;
    let (input, out) = (bytemuck::cast_slice(values), bytemuck::cast_slice_mut(&mut ordered));
    Positions::Listed(slots.clone()).gather(ctx, input, size_of::<T>(), out)?;
    Ok(Cow::Owned(ordered))
}

/// [`parts`] of an output that may not be wanted. Without it there are still all the ranges.
pub fn optional_parts<T>(
    out: Option<&mut [T]>,
    ranges: Vec<Range<usize>>,
    width: usize,
) -> impl Iterator<Item = (Range<usize>, Option<&mut [T]>)> {
    let is_wanted = out.is_some();
    parts(out.unwrap_or_default(), ranges, if is_wanted { width } else { 0 })
        .map(move |(range, part)| (range, is_wanted.then_some(part)))
}

/// Computes `width` items of `out` for each entry, on all threads. `body` gets a range of lanes and
/// writes their entries' items in lane order; they are then permuted into slot order. `cost` is the
/// work for one entry.
pub fn fill_by_lanes<T: Element>(
    ctx: &Context,
    lanes: &Lanes,
    width: usize,
    cost: usize,
    out: &mut [T],
    body: impl Fn(Range<usize>, &mut [T]) -> Result<()> + Sync,
) -> Result<()> {
    let fill = |out: &mut [T]| {
        let runs = lanes.split(ctx, cost);
        let entries =
            runs.iter().map(|run| lanes.offsets().at(run.start)..lanes.offsets().at(run.end));
        let shares = parts(out, entries.collect(), width);
        ctx.map(runs.iter().cloned().zip(shares), |(run, (_, part))| body(run, part)).map(drop)
    };
    let Some(to_slots) = lanes.scatter_to_slots() else { return fill(out) };
    let mut ordered = memory::zeroed(out.len())?;
    fill(&mut ordered)?;
    to_slots.run(ctx, width, &ordered, out)
}
