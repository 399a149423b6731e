//! SpMV in two passes: the product of each entry, and then the sum of each lane.
#![allow(unsafe_code)]

use pulp::Simd;
use sparsa_base::element::Element;
use sparsa_base::error::Result;
use sparsa_base::executor::{Context, parts};
use sparsa_base::indices::Index;
use sparsa_base::pattern::Lanes;
use sparsa_base::simd::{Vectorised, half, lanes, leading, with_simd};

use super::terms::Terms;
use super::{runs, scratch};

/// `out[i] = Σⱼ A(i, j) · x[j]`, for [plain](super::is_plain) lanes.
pub fn spmv<X: Element<Accumulator = T>, T: Vectorised>(
    ctx: &Context,
    lanes: &Lanes,
    values: &[X],
    x: &[T],
    out: &mut [T],
) -> Result<()> {
    assert!(!half::is_half::<X>() || half::is_supported(X::DTYPE));
    #[cfg(target_arch = "x86_64")]
    if const { matches!(T::DTYPE, sparsa_base::DType::F32) }
        && let Some(simd) = super::scan::applies::<X>(ctx.isa, lanes)
    {
        let (x, out) = (bytemuck::cast_slice(x), bytemuck::cast_slice_mut(out));
        return super::scan::spmv((ctx, simd), lanes, values, x, out);
    }
    let (terms, isa) = (Terms::new(lanes, x), ctx.isa.at_most_32_bytes());
    let (starts, is_short) =
        (u32::view(lanes.offsets()), !lanes.often(|lane| lanes.range(lane).len() > 7));
    ctx.map(parts(out, lanes.split(ctx, 1), 1), |(task, out)| {
        let mut products = Vec::new();
        for (run, entries) in runs(lanes, task.clone()) {
            let (products, values) =
                (scratch(&mut products, entries.len())?, &values[entries.clone()]);
            let starts = &starts[run.start..=run.end];
            let out = &mut out[run.start - task.start..run.end - task.start];
            // SAFETY: there is a value and a product for each entry, and the slack after those.
            with_simd!(isa, simd => unsafe {
                terms.multiply(simd, entries, values.as_ptr(), products.as_mut_ptr());
                match is_short {
                    true => sum_lanes::<T, _, 8>(simd, starts, products.as_ptr(), out),
                    false => sum_lanes::<T, _, 16>(simd, starts, products.as_ptr(), out),
                }
            });
        }
        Ok(())
    })
    .map(drop)
}

/// Adds up the `products` of each lane, where most have at most `STEP` and so take no branch.
///
/// # Safety
/// `starts` must not fall. `products` must be readable for their entries and the [slack](super::SLACK) after.
#[inline(always)]
unsafe fn sum_lanes<T: Vectorised, S: Simd, const STEP: usize>(
    simd: S,
    starts: &[u32],
    products: *const T,
    out: &mut [T],
) {
    assert_eq!(starts.len(), out.len() + 1);
    let products = products.wrapping_sub(starts[0] as usize);
    macro_rules! partial_sums {
        ($lane:expr) => {
            // SAFETY: the lane is in the run, and a step ends within the slack.
            unsafe {
                let start = starts.get_unchecked($lane).get();
                let (from, len) =
                    (products.wrapping_add(start), starts.get_unchecked($lane + 1).get() - start);
                if len <= STEP {
                    step::<T, S, STEP>(simd, from, len)
                } else {
                    let whole = (len - 1) / 16 * 16;
                    let mut sum = step::<T, S, 16>(simd, from.add(whole), len - whole);
                    for first in (0..whole).step_by(16) {
                        let mut more = half::read(simd, from.add(first));
                        for next in (lanes::<T, S>()..16).step_by(lanes::<T, S>()) {
                            more = T::add(simd, more, half::read(simd, from.add(first + next)));
                        }
                        sum = T::add(simd, sum, more);
                        // Unrolling would add branches that cannot be predicted.
                        std::hint::black_box(());
                    }
                    sum
                }
            }
        };
    }
    let (fours, rest) = out.as_chunks_mut::<4>();
    for (nth, out) in fours.iter_mut().enumerate() {
        let lane = 4 * nth;
        let sums = [
            partial_sums!(lane),
            partial_sums!(lane + 1),
            partial_sums!(lane + 2),
            partial_sums!(lane + 3),
        ];
        *out = T::sum_four(simd, sums);
    }
    for (nth, out) in rest.iter_mut().enumerate() {
        *out = T::sum_four(simd, [partial_sums!(4 * fours.len() + nth); 4])[0];
    }
}

/// Adds the first `len` of `STEP` numbers into one vector.
///
/// # Safety
/// `STEP` numbers must be readable, and `len` must not exceed that.
#[inline(always)]
unsafe fn step<T: Vectorised, S: Simd, const STEP: usize>(
    simd: S,
    from: *const T,
    len: usize,
) -> T::Vector<S> {
    // SAFETY: the caller vouches for the numbers, of which there are at most 128 bytes.
    unsafe {
        let mut sum = leading::<T, S>(simd, half::read(simd, from), len as isize);
        for first in (lanes::<T, S>()..STEP).step_by(lanes::<T, S>()) {
            let own = leading::<T, S>(
                simd,
                half::read(simd, from.add(first)),
                len as isize - first as isize,
            );
            sum = T::add(simd, sum, own);
        }
        sum
    }
}
