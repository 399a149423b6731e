//! Merging the sorted lanes of two patterns. The results are flags, by which both index arrays and
//! values then move.

use super::bits::{WORD, Writer};
use super::{Bits, Index, Indices, offsets};
use crate::error::Result;
use crate::executor::{Context, parts};
use crate::{memory, with_width};

/// The offsets of some lanes, and their keys, which strictly increase in each.
pub type Keyed<'a> = (&'a Indices, &'a Indices);

/// The offsets of the union, and for each side which entries of the union it has.
pub fn unite(ctx: &Context, sides: [Keyed; 2]) -> Result<(Indices, [Bits; 2])> {
    with_width!(sides[0].1.len() + sides[1].1.len(), O => {
        let mut ends = memory::cleared::<O>(ctx, sides[0].0.len())?;
        let flags = merge::<O, true>(ctx, sides, &mut ends[1..])?;
        Ok((O::share(ends), flags))
    })
}

/// For each side, which of its entries the other has too.
pub fn intersect(ctx: &Context, sides: [Keyed; 2]) -> Result<[Bits; 2]> {
    merge::<u32, false>(ctx, sides, &mut [])
}

fn merge<O: Index, const UNION: bool>(
    ctx: &Context,
    sides: [Keyed; 2],
    ends: &mut [O],
) -> Result<[Bits; 2]> {
    let longer = sides[usize::from(sides[0].1.len() < sides[1].1.len())].0;
    let tasks = offsets::split(ctx, longer, 4);
    let ends_by_task = parts(ends, tasks.clone(), usize::from(UNION));
    let is_wide = sides.iter().any(|side| matches!(side.1, Indices::Wide(_)));
    let found = with_width!(if is_wide { usize::MAX } else { 0 }, K => {
        let keys = sides.map(|side| K::view(side.1));
        ctx.map(ends_by_task, |(lanes, ends)| {
            let sizes = sides.map(|side| offsets::span(side.0, &lanes).len());
            let sizes = if UNION { [sizes[0] + sizes[1]; 2] } else { sizes };
            let mut flags = [Writer::new(sizes[0])?, Writer::new(sizes[1])?];
            ctx.isa.dispatch(#[inline(always)] || for (nth, lane) in lanes.enumerate() {
                let of = |side: usize| &keys[side][offsets::span(sides[side].0, &(lane..lane + 1))];
                merge_lane::<K, UNION>(of(0), of(1), &mut flags);
                if UNION {
                    ends[nth] = O::new(flags[0].len());
                }
            });
            Ok(flags)
        })?
    });
    let mut before = 0;
    for ((_, ends), flags) in parts(ends, tasks, usize::from(UNION)).zip(&found) {
        ends.iter_mut().for_each(|end| *end = *end + O::new(before));
        before += flags[0].len();
    }
    let side = |side: usize| Bits::concat(found.iter().map(|flags| &flags[side]));
    Ok([side(0)?, side(1)?])
}

#[inline(always)]
fn merge_lane<K: Index, const UNION: bool>(
    mut left: &[K],
    mut right: &[K],
    flags: &mut [Writer; 2],
) {
    let has_same_ends = left.len() == right.len() && left.last() == right.last();
    if has_same_ends && left == right {
        return flags.iter_mut().for_each(|flags| flags.repeat(true, left.len()));
    }
    while !left.is_empty() && !right.is_empty() {
        // Few enough that the flags of one round fit a word.
        let most = if UNION { WORD / 2 } else { WORD };
        let (a, b) = (&left[..left.len().min(most)], &right[..right.len().min(most)]);
        let (mut i, mut j, mut steps, mut words) = (0, 0, 0, [0; 2]);
        // Which side advances cannot be predicted, so nothing branches on it.
        while i < a.len() && j < b.len() {
            let takes = [a[i] <= b[j], b[j] <= a[i]];
            if UNION {
                words[0] |= u64::from(takes[0]) << steps;
                words[1] |= u64::from(takes[1]) << steps;
            } else {
                words[0] |= u64::from(a[i] == b[j]) << i;
                words[1] |= u64::from(a[i] == b[j]) << j;
            }
            (i, j, steps) = (i + usize::from(takes[0]), j + usize::from(takes[1]), steps + 1);
        }
        flags[0].push(words[0], if UNION { steps } else { i });
        flags[1].push(words[1], if UNION { steps } else { j });
        (left, right) = (&left[i..], &right[j..]);
    }
    for (flags, own) in flags.iter_mut().zip([left.len(), right.len()]) {
        flags.repeat(UNION && own > 0, if UNION { left.len() + right.len() } else { own });
    }
}
