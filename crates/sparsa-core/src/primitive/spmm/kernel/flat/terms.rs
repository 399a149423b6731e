//! The products `a(i, j) · x[j]` of consecutive entries, for a vector `x`.
#![allow(unsafe_code)]

use std::ops::Range;

use bytemuck::Pod;
use pulp::Simd;
use sparsa_base::element::Element;
use sparsa_base::indices::Indices;
use sparsa_base::pattern::{Lanes, ShortIndices};
use sparsa_base::simd::{Vectorised, half, lanes};

use crate::primitive::spmm::kernel::sweep::L2_CACHE;

/// The operands of `a(i, j) · x[j]` that are the same for all runs.
pub struct Terms<'a, T> {
    pub(super) indices: &'a [u32],
    pub(super) short: Option<&'a ShortIndices>,
    pub(super) x: &'a [T],
}

/// Evaluates `$body` for each piece of `$entries`, with its first entry, its indices of 16 or 32 bits, and
/// the address in `x` from which they count. Pieces are cut at multiples of 1,024 entries.
macro_rules! each_piece {
    ($terms:expr, $entries:expr, |$first:ident, $indices:ident, $x:ident| $body:expr) => {
        if let Some(short) = $terms.short {
            for ($first, base, $indices) in short.pieces($entries.clone()) {
                let $x = $terms.x[base..].as_ptr();
                $body
            }
        } else {
            let ($first, $indices) = ($entries.start, &$terms.indices[$entries.clone()]);
            let $x = $terms.x.as_ptr();
            $body
        }
    };
}

#[cfg(target_arch = "x86_64")]
pub(super) use each_piece;

impl<'a, T: Vectorised> Terms<'a, T> {
    pub fn new(lanes: &'a Lanes, x: &'a [T]) -> Self {
        let Indices::Narrow(indices) = lanes.indices() else { unreachable!("they are plain") };
        assert_eq!(x.len(), lanes.extent());
        let is_large = size_of_val(&indices[..]) > L2_CACHE / 2;
        let short = (is_large && lanes.is_reused()).then(|| lanes.short_indices()).flatten();
        Self { indices, short, x }
    }

    /// Writes `a(i, j) · x[j]` for `entries`.
    ///
    /// # Safety
    /// `a` must be readable and `out` writable, from the first of `entries` to the last. They may
    /// be the same. A 16-bit `X` must be supported.
    #[inline(always)]
    pub unsafe fn multiply<X: Element<Accumulator = T>, S: Simd>(
        &self,
        simd: S,
        entries: Range<usize>,
        a: *const X,
        out: *mut T,
    ) {
        each_piece!(self, entries, |first, indices, x| {
            let skipped = first - entries.start;
            // SAFETY: the caller vouches for the entries, and indices are below the length of `x`.
            unsafe { multiply(simd, indices, x, a.add(skipped), out.add(skipped)) };
        });
    }
}

/// `out[k] = a[k] · x[indices[k]]`, for indices of 16 or 32 bits.
///
/// # Safety
/// All those elements must exist, and a 16-bit `X` must be supported.
#[inline(always)]
unsafe fn multiply<X: Element<Accumulator = T>, T: Vectorised, I: Pod + Into<u32>, S: Simd>(
    simd: S,
    indices: &[I],
    x: *const T,
    a: *const X,
    out: *mut T,
) {
    let whole = indices.len() / 8 * 8;
    // SAFETY: the caller vouches for the elements, and a vector has at most eight.
    unsafe {
        let vectors = if const { lanes::<T, S>() <= 8 } { whole } else { 0 };
        for first in (0..vectors).step_by(8) {
            let mut gathered = [T::ZERO; 16];
            for k in (0..8).step_by(2) {
                // Loads are the bottleneck, so indices are read in pairs.
                let pair = indices.as_ptr().add(first + k);
                let [i, j] = if const { cfg!(target_endian = "big") } {
                    pair.cast::<[I; 2]>().read().map(Into::into)
                } else if const { size_of::<I>() == 2 } {
                    let pair = pair.cast::<u32>().read_unaligned();
                    [pair & 0xffff, pair >> 16]
                } else {
                    let pair = pair.cast::<u64>().read_unaligned();
                    [pair as u32, (pair >> 32) as u32]
                };
                (gathered[k], gathered[k + 1]) = (*x.add(i as usize), *x.add(j as usize));
            }
            for k in (0..8).step_by(lanes::<T, S>()) {
                let x = half::read(simd, gathered.as_ptr().add(k));
                let product = T::mul(simd, half::read(simd, a.add(first + k)), x);
                out.add(first + k).cast::<T::Vector<S>>().write_unaligned(product);
            }
        }
        for (k, &index) in indices.iter().enumerate().skip(vectors) {
            *out.add(k) = (*a.add(k)).widen().times(*x.add(index.into() as usize));
        }
    }
}
