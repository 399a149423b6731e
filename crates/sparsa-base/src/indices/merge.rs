//! Merging the sorted lanes of two patterns. The results are bit sets, which then direct the moves
//! of index arrays and values.

use pulp::Simd;

use super::bits::{WORD, Writer};
use super::window::Window;
use super::{Bits, Index, Indices, offsets};
use crate::error::Result;
use crate::executor::{Context, parts};
use crate::simd::with_simd;
use crate::{memory, with_width};

/// The offsets of some lanes, and their keys, which strictly increase in each.
pub type Keyed<'a> = (&'a Indices, &'a Indices);

/// The offsets of the union, and for each operand the flags of the union's entries that it stores.
pub fn unite(ctx: &Context, sides: [Keyed; 2]) -> Result<(Indices, [Bits; 2])> {
    with_width!(sides[0].1.len() + sides[1].1.len(), O => {
        let mut ends = memory::cleared::<O>(ctx, sides[0].0.len())?;
        let flags = merge::<O, true>(ctx, sides, &mut ends[1..])?;
        Ok((O::share(ends), flags))
    })
}

/// For each operand, the flags of its entries that the other stores too.
pub fn intersect(ctx: &Context, sides: [Keyed; 2]) -> Result<[Bits; 2]> {
    merge::<u32, false>(ctx, sides, &mut [])
}

fn merge<O: Index, const UNION: bool>(
    ctx: &Context,
    sides: [Keyed; 2],
    ends: &mut [O],
) -> Result<[Bits; 2]> {
    let is_swapped = sides[0].1.len() < sides[1].1.len();
    let sides = if is_swapped { [sides[1], sides[0]] } else { sides };
    let tasks = offsets::split(ctx, sides[0].0, 2);
    let ends_by_task = parts(ends, tasks.clone(), usize::from(UNION));
    let is_wide = sides.iter().any(|side| matches!(side.1, Indices::Wide(_)));
    let is_short = sides[0].1.len() < 6 * sides[0].0.len();
    let is_hollow = offsets::are_hollow(sides[0].0.len(), sides[0].1.len());
    let found = with_width!(if is_wide { usize::MAX } else { 0 }, K => {
        let keys = sides.map(|side| K::view(side.1));
        ctx.map(ends_by_task, |(lanes, ends)| {
            let sizes = sides.map(|side| offsets::span(side.0, &lanes).len());
            let sizes = if UNION { [sizes[0] + sizes[1]; 2] } else { sizes };
            let flags = [Writer::new(sizes[0])?, Writer::new(sizes[1])?];
            Ok(with_simd!(ctx.isa, simd => {
                let (mut flags, long, short) = (flags, &*keys[0], &*keys[1]);
                for (nth, lane) in lanes.enumerate() {
                    let [own, other] = [offsets::span(sides[0].0, &(lane..lane + 1)), offsets::span(sides[1].0, &(lane..lane + 1))];
                    match is_short {
                        _ if is_hollow && own.is_empty() && other.is_empty() => {}
                        true => merge_lane::<_, K, UNION, 8>(simd, &long[own.start..], own.len(), &short[other], &mut flags),
                        false => merge_lane::<_, K, UNION, 16>(simd, &long[own.start..], own.len(), &short[other], &mut flags),
                    }
                    if UNION {
                        ends[nth] = O::new(flags[0].len());
                    }
                }
                flags
            }))
        })?
    });
    let mut before = 0;
    for ((_, ends), flags) in parts(ends, tasks, usize::from(UNION)).zip(&found) {
        ends.iter_mut().for_each(|end| *end = *end + O::new(before));
        before += flags[0].len();
    }
    let side = |side: usize| Bits::concat(found.iter().map(|flags| &flags[side]));
    Ok([side(is_swapped.into())?, side((!is_swapped).into())?])
}

/// Merges the first `len` keys of `long` with `short`. Each key of `short` finds its place by
/// comparing itself with a whole window of the others, so that no step waits for the one before.
#[inline(always)]
fn merge_lane<S: Simd, K: Index, const UNION: bool, const WINDOW: usize>(
    simd: S,
    mut long: &[K],
    mut len: usize,
    mut short: &[K],
    flags: &mut [Writer; 2],
) {
    // Equal lanes are common, as in the sum of two matrices on one mesh. The first test is one
    // branch, which other lanes seldom pass.
    if (len > 4) & (len == short.len()) & (long.first() == short.first()) && long[..len] == *short {
        return flags.iter_mut().for_each(|flags| flags.repeat(true, len));
    }
    while len > 0 && !short.is_empty() {
        let (window, held) = (Window::<K, WINDOW>::new(long, len), len.min(WINDOW));
        let last = if held < len { long[WINDOW - 1] } else { K::new(usize::MAX) };
        // How many keys of `short` are placed, how many of those are new, and how many of the window
        // they have passed.
        let (mut placed, mut new, mut passed, mut words) = (0, 0, 0, [0u64; 2]);
        for &key in &short[..short.len().min(WINDOW)] {
            if key > last {
                break;
            }
            let (below, is_shared) = window.search(simd, key);
            if UNION {
                words[0] |= u64::from(!is_shared) << (below + new);
                words[1] |= 1 << (below + new);
            } else {
                words[0] |= u64::from(is_shared) << below;
                words[1] |= u64::from(is_shared) << placed;
            }
            (placed, new) = (placed + 1, new + usize::from(!is_shared));
            passed = below + usize::from(is_shared);
        }
        if placed < WINDOW {
            passed = held;
        }
        if UNION {
            flags[0].push(words[0] ^ u64::MAX >> (WORD - passed - new), passed + new);
            flags[1].push(words[1], passed + new);
        } else {
            flags[0].push(words[0], passed);
            flags[1].push(words[1], placed);
        }
        (long, len, short) = (&long[passed..], len - passed, &short[placed..]);
    }
    if len + short.len() > 0 {
        flags[0].repeat(UNION && len > 0, len + if UNION { short.len() } else { 0 });
        flags[1].repeat(UNION && len == 0, short.len() + if UNION { len } else { 0 });
    }
}
