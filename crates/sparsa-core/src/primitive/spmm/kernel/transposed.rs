//! SpMV with the transpose of the stored lanes, `out[j] = Σᵢ A(i, j) · y[i]`, without transposing them.
//!
//! Each strip of lanes adds its terms into sums of its own, and those are added in order. The strips
//! depend on the pattern alone, so the result does not depend on the threads.
#![allow(unsafe_code)]

use sparsa_base::element::{Element, Scalar};
use sparsa_base::error::Result;
use sparsa_base::executor::{Context, parts};
use sparsa_base::indices::Index;
use sparsa_base::memory::Buffer;
use sparsa_base::pattern::{Lanes, Strip};
use sparsa_base::simd::{Vectorised, half};
use sparsa_base::with_indices;

use super::flat;

/// `out = Aᵀ y`, where `lanes` are the rows of `A` and have no slots.
pub fn spmv<X: Element<Accumulator = T>, T: Vectorised>(
    ctx: &Context,
    lanes: &Lanes,
    values: &[X],
    y: &[T],
    out: &mut [T],
) -> Result<()> {
    by_strips(ctx, lanes, out, |strip, sums| add_terms(ctx, lanes, strip, (values, y), sums))
}

/// Adds up the sums that `add_terms` leaves for each strip's range of indices. They start as zeros.
pub fn by_strips<T: Scalar>(
    ctx: &Context,
    lanes: &Lanes,
    out: &mut [T],
    add_terms: impl Fn(&Strip, &mut [T]) -> Result<()> + Sync,
) -> Result<()> {
    let strips = lanes.strips(ctx)?;
    let threads = if ctx.task_count(lanes.len()) > 1 { *ctx } else { ctx.serial() };
    if let [strip] = strips {
        out.fill(T::ZERO);
        return add_terms(strip, &mut out[strip.indices.clone()]);
    }
    let sums = threads.map(strips, |strip| {
        let mut sums = Buffer::new(strip.indices.len(), size_of::<T>())?;
        sums.as_mut_slice().fill(T::ZERO);
        add_terms(strip, sums.as_mut_slice())?;
        Ok(sums)
    })?;
    let work = (out.len() + strips.iter().map(|strip| strip.indices.len()).sum::<usize>()) / 8;
    ctx.map(parts(out, ctx.split(lanes.extent(), work), 1), |(share, out)| {
        out.fill(T::ZERO);
        for (Strip { indices, .. }, sums) in strips.iter().zip(&sums) {
            let (start, end) = (share.start.max(indices.start), share.end.min(indices.end));
            if start < end {
                let sums = &sums.as_slice::<T>()[start - indices.start..end - indices.start];
                let out = &mut out[start - share.start..];
                out.iter_mut().zip(sums).for_each(|(out, &sum)| *out = out.plus(sum));
            }
        }
        Ok(())
    })
    .map(drop)
}

/// Adds the terms of one strip to its sums, in the order of the entries.
fn add_terms<X: Element<Accumulator = T>, T: Vectorised>(
    ctx: &Context,
    lanes: &Lanes,
    strip: &Strip,
    (values, y): (&[X], &[T]),
    sums: &mut [T],
) -> Result<()> {
    assert_eq!(sums.len(), strip.indices.len());
    let sums = sums.as_mut_ptr().wrapping_sub(strip.indices.start);
    // SAFETY: it is called with the indices of the strip's lanes, which its range holds.
    let add =
        |j: usize, term| unsafe { *sums.wrapping_add(j) = (*sums.wrapping_add(j)).plus(term) };
    let (mut widened, mut repeated) = (Vec::new(), Vec::new());
    for (run, entries) in flat::runs(lanes, strip.lanes.clone()) {
        let values: &[T] = if const { half::is_half::<X>() } {
            let widened = &mut flat::scratch(&mut widened, entries.len())?[..entries.len()];
            half::convert(ctx.isa, &values[entries.clone()], widened);
            widened
        } else {
            bytemuck::cast_slice(&values[entries.clone()])
        };
        if !flat::are_short(lanes) {
            with_indices!(lanes.indices(), indices => for lane in run {
                let (own, scale) = (lanes.range(lane), y[lane]);
                let values = &values[own.start - entries.start..];
                indices[own].iter().zip(values).for_each(|(j, value)| add(j.get(), value.times(scale)));
            });
            continue;
        }
        // With `y[i]` repeated for all entries of lane `i`, no branch is left at the end of a lane.
        let terms = flat::repeated(ctx.isa, (lanes, run), &mut repeated, move |lane| y[lane])?;
        ctx.isa.run(
            #[inline(always)]
            || terms.iter_mut().zip(values).for_each(|(term, &value)| *term = value.times(*term)),
        );
        with_indices!(lanes.indices(), indices => {
            // Four indices are read before any sum is written, so that no load waits for the address of a store.
            let (fours, rest) = indices[entries].as_chunks::<4>();
            for (&four, terms) in fours.iter().zip(terms.as_chunks::<4>().0) {
                four.into_iter().zip(terms).for_each(|(j, &term)| add(j.get(), term));
            }
            rest.iter().zip(&terms[4 * fours.len()..]).for_each(|(j, &term)| add(j.get(), term));
        });
    }
    Ok(())
}
