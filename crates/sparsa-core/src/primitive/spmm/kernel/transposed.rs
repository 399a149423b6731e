//! SpMV with the transpose of the stored lanes, `out[j] = Σᵢ A(i, j) · y[i]`, without transposing them.
//!
//! Each strip of lanes adds its terms into sums of its own, and those are added in order. The strips
//! depend on the pattern alone, so the result does not depend on the threads.
#![allow(unsafe_code)]

use sparsa_base::element::Scalar;
use sparsa_base::error::Result;
use sparsa_base::executor::{Context, parts};
use sparsa_base::indices::Index;
use sparsa_base::memory::Buffer;
use sparsa_base::pattern::{Lanes, Strip};
use sparsa_base::with_indices;

use crate::primitive::spmm::CsrView;

/// Whether [`spmv`] can compute a product of this width with the transpose of `view`.
pub fn applies(view: CsrView, width: usize) -> bool {
    width == 1 && view.block.len() == 1 && view.lanes.slots().is_none()
}

/// `out = Aᵀ y`, where `lanes` are the rows of `A`.
pub fn spmv<T: Scalar>(
    ctx: &Context,
    lanes: &Lanes,
    values: &[T],
    y: &[T],
    out: &mut [T],
) -> Result<()> {
    let strips = lanes.strips(ctx)?;
    let threads = if ctx.task_count(lanes.len()) > 1 { *ctx } else { ctx.serial() };
    if let [strip] = strips {
        out.fill(T::ZERO);
        add_terms(lanes, strip, values, y, &mut out[strip.indices.clone()]);
        return Ok(());
    }
    let sums = threads.map(strips, |strip| {
        let mut sums = Buffer::new(strip.indices.len(), size_of::<T>())?;
        sums.as_mut_slice().fill(T::ZERO);
        add_terms(lanes, strip, values, y, sums.as_mut_slice());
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

fn add_terms<T: Scalar>(lanes: &Lanes, strip: &Strip, values: &[T], y: &[T], sums: &mut [T]) {
    assert_eq!(sums.len(), strip.indices.len());
    let sums = sums.as_mut_ptr().wrapping_sub(strip.indices.start);
    with_indices!(lanes.indices(), indices => for lane in strip.lanes.clone() {
        let (entries, scale) = (lanes.range(lane), y[lane]);
        for (j, &value) in indices[entries.clone()].iter().zip(&values[entries]) {
            // SAFETY: the strip's range holds every index of its lanes.
            let sum = unsafe { &mut *sums.wrapping_add(j.get()) };
            *sum = sum.plus(value.times(scale));
        }
    });
}
