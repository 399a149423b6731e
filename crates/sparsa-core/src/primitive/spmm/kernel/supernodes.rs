//! SpMM on supernodes: groups of three consecutive lanes with the same indices, as in finite
//! elements with three unknowns at a node. For an index `j`, one load of `x[j]` serves
//! `spmm_out[i + k] += A(i + k, j) · x[j]` for all `k` below 3.
#![allow(unsafe_code)]

use std::ops::Range;

use pulp::{Simd, WithSimd};
use sparsa_base::element::Element;
use sparsa_base::indices::Index;
use sparsa_base::simd::tile::{Tile, for_each_tile};
use sparsa_base::simd::{Vectorised, lanes};

use super::rows::{add_products, gather, total};
use super::run::Checked;

/// Computes the SpMM of a run's supernodes. [`Checked::lane`] gives the first lane of each.
pub struct Supernodes<'a, X, T, O, I>(pub Checked<'a, X, T, O, I>);

impl<X: Element<Accumulator = T>, T: Vectorised, O: Index, I: Index> WithSimd
    for Supernodes<'_, X, T, O, I>
{
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        if self.0.width == 1 {
            return self.single();
        }
        for_each_tile!(
            simd,
            self.0.width,
            at most S::REGISTER_COUNT / 4,
            |W, features| self.tile::<S, W>(simd, features)
        );
    }
}

impl<X: Element<Accumulator = T>, T: Vectorised, O: Index, I: Index> Supernodes<'_, X, T, O, I> {
    #[inline(always)]
    pub fn tile<S: Simd, const W: usize>(&self, simd: S, features: Range<usize>) {
        let run @ Checked { width, values, .. } = self.0;
        let tile = Tile::<T, S, W>::new(simd, features.len());
        let x = run.x.wrapping_add(features.start);
        for nth in 0..run.count {
            // SAFETY: a supernode lies in one window, so in the run, and its lanes are equally long
            // and consecutive. Indices are below the extent, and the tile is inside a row.
            unsafe {
                let (first, Range { start: mut entry, end }) = run.lane(nth);
                let (mut sums, len) = ([tile.zeros(); 3], end - entry);
                macro_rules! visit {
                    ($sums:expr) => {
                        let row = x.add(run.indices.get_unchecked(entry).get() * width);
                        let scale = |k: usize| *values.wrapping_add(entry + k * len);
                        let scales = [scale(0), scale(1), scale(2)];
                        for v in 0..W {
                            let other = tile.vector(row, v);
                            for (sums, scale) in $sums.iter_mut().zip(scales) {
                                sums[v] = T::mul_add(simd, T::splat(simd, scale), other, sums[v]);
                            }
                        }
                        entry += 1;
                    };
                }
                // A second set of sums hides the latency of addition.
                if const { W <= 2 } {
                    let mut more = [tile.zeros(); 3];
                    while entry + 2 <= end {
                        visit!(sums);
                        visit!(more);
                    }
                    for (sums, more) in sums.iter_mut().zip(more) {
                        *sums = tile.add(*sums, more);
                    }
                }
                while entry < end {
                    visit!(sums);
                }
                for (k, sums) in sums.into_iter().enumerate() {
                    tile.finish(
                        run.spmm_out.wrapping_add((first + k) * width + features.start),
                        sums,
                        run.streams,
                    );
                }
            }
        }
    }

    /// Width 1, with four entries to a vector.
    #[inline(always)]
    fn single(&self) {
        let run @ Checked { x, values, .. } = self.0;
        for nth in 0..run.count {
            // SAFETY: as in `tile`.
            unsafe {
                let (first, Range { start: mut entry, end }) = run.lane(nth);
                let (mut fours, len) = ([[T::ZERO; 4]; 3], end - entry);
                while entry + 4 <= end {
                    let others = gather(x, run.indices.as_ptr().add(entry)).map(X::widen);
                    for (k, sums) in fours.iter_mut().enumerate() {
                        add_products(sums, *values.wrapping_add(entry + k * len).cast(), others);
                    }
                    entry += 4;
                }
                let mut sums = fours.map(total);
                for entry in entry..end {
                    let other = (*x.add(run.indices.get_unchecked(entry).get())).widen();
                    for (k, sum) in sums.iter_mut().enumerate() {
                        *sum = sum.plus(other.times(*values.wrapping_add(entry + k * len)));
                    }
                }
                *run.spmm_out.wrapping_add(first).cast() = sums.map(X::narrow);
            }
        }
    }
}
