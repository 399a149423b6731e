//! Products of a few columns with one vector. Most columns are short, so a masked vector takes their ends.
#![allow(unsafe_code)]

use pulp::Simd;
use sparsa_base::simd::{Isa, lanes, prefetch::prefetch};
use sparsa_base::with_simd;

use crate::number::Number;

/// The columns that [`subtract_product`] reads side by side.
pub(crate) const STREAMS: usize = 8;
/// The least distance in bytes at which the factors are prefetched.
const AHEAD: usize = 4096;

/// Reads a whole vector, or the lanes of a `mask`.
///
/// # Safety
/// Those lanes must be readable.
#[inline(always)]
unsafe fn load<T: Number, S: Simd>(
    simd: S,
    mask: Option<T::Mask<S>>,
    from: *const T,
) -> T::Vector<S> {
    // SAFETY: the caller vouches for the lanes.
    unsafe {
        match mask {
            Some(mask) => T::load_masked(simd, mask, from),
            None => from.cast::<T::Vector<S>>().read_unaligned(),
        }
    }
}

/// Runs `$body` at the start of each vector of `0..len`. The last has a mask if it is not whole.
macro_rules! for_each_vector {
    ($simd:ident, $len:expr, |$at:ident, $mask:ident| $body:block) => {{
        let (len, mut $at, $mask) = ($len, 0, None);
        while $at + lanes::<T, S>() <= len {
            $body;
            $at += lanes::<T, S>();
        }
        if $at < len {
            let $mask = Some(T::mask($simd, len - $at));
            $body;
        }
    }};
}

/// `target −= Σ factors[k] · column k`, where the columns start `stride` apart in `columns`.
#[inline(always)]
pub(crate) fn subtract_product<T: Number>(
    isa: Isa,
    target: &mut [T],
    (columns, stride): (&[T], usize),
    factors: &[T],
) {
    #[inline(always)]
    fn run<T: Number, S: Simd>(
        simd: S,
        target: &mut [T],
        (columns, stride): (&[T], usize),
        factors: &[T],
    ) {
        let ahead = (STREAMS * stride).max(AHEAD / size_of::<T>());
        let (columns, out, minus) =
            (columns.as_ptr(), target.as_mut_ptr(), T::splat(simd, -T::one_impl()));
        // SAFETY: each column has the length of `target`, as was asserted, and no access passes that.
        unsafe {
            for_each_vector!(simd, target.len(), |at, mask| {
                let mut sum = T::splat(simd, T::zero_impl());
                for (k, &factor) in factors.iter().enumerate() {
                    let from = columns.add(k * stride + at);
                    prefetch(from.wrapping_add(ahead));
                    sum = T::mul_add(simd, load(simd, mask, from), T::splat(simd, factor), sum);
                }
                let left = T::mul_add(simd, sum, minus, load(simd, mask, out.add(at)));
                match mask {
                    Some(mask) => T::store_masked(simd, mask, out.add(at), left),
                    None => out.add(at).cast::<T::Vector<S>>().write_unaligned(left),
                }
            });
        }
    }
    if target.is_empty() || factors.is_empty() {
        return;
    }
    assert!(columns.len() >= (factors.len() - 1) * stride + target.len());
    with_simd!(isa, simd => run(simd, target, (columns, stride), factors));
}

/// The products of `count` columns, from 1 to 4, with `vector`, without conjugation. The columns before
/// them in memory are prefetched.
#[inline(always)]
pub(crate) fn dots<T: Number>(
    isa: Isa,
    (columns, stride): (&[T], usize),
    count: usize,
    vector: &[T],
) -> [T; 4] {
    #[inline(always)]
    fn run<T: Number, S: Simd>(
        simd: S,
        columns: [*const T; 4],
        back: usize,
        vector: &[T],
    ) -> [T; 4] {
        let mut sums = [T::splat(simd, T::zero_impl()); 4];
        // SAFETY: each column has the length of `vector`, as was asserted, and no access passes that.
        unsafe {
            for_each_vector!(simd, vector.len(), |at, mask| {
                let own = load(simd, mask, vector.as_ptr().add(at));
                for k in 0..4 {
                    prefetch(columns[k].add(at).wrapping_sub(back));
                    sums[k] = T::mul_add(simd, load(simd, mask, columns[k].add(at)), own, sums[k]);
                }
            });
        }
        T::sum_four(simd, sums)
    }
    if vector.is_empty() {
        return [T::zero_impl(); 4];
    }
    assert!(columns.len() >= (count - 1) * stride + vector.len());
    let starts = std::array::from_fn(|k| columns[k.min(count - 1) * stride..].as_ptr());
    with_simd!(isa, simd => run(simd, starts, (4 * stride).max(AHEAD / size_of::<T>()), vector))
}
