//! The scores of GATv2, `Σ_f leaky_relu(u[i] + v[j])[f] · w[f]`, without an array of entries × features.
//!
//! The leaky ReLU multiplies by a *slope*, which the sign of `u[i] + v[j]` chooses. With those slopes
//! fixed the scores are linear in `p = w · u` and `q = w · v`, and [`Slopes::sums`] is their transpose.

use std::hint::select_unpredictable;

use sparsa_base::error::Result;
use sparsa_base::executor::{Context, parts};
use sparsa_base::pattern::Lanes;
use sparsa_base::simd::prefetch::{AHEAD, prefetch_row};
use sparsa_base::simd::real::Real;
use sparsa_base::simd::with_simd;

use crate::primitive::lanes::fill_by_lanes;

/// How many features are taken at a time, in arrays that the compiler keeps in vectors.
const STEP: usize = 8;

/// The slope of each entry and feature. Dense arrays are `[rows, heads, width]`, and none is empty.
pub struct Slopes<'a, T> {
    pub lanes: &'a Lanes,
    pub heads: usize,
    pub width: usize,
    /// A row for each lane.
    pub u: &'a [T],
    /// A row for each index.
    pub v: &'a [T],
    /// The slope where `u + v` is not above zero.
    pub negative_slope: T,
}

impl<T: Real> Slopes<'_, T> {
    #[inline(always)]
    fn row<'a>(&self, array: &'a [T], row: usize) -> &'a [T] {
        &array[row * self.heads * self.width..][..self.heads * self.width]
    }

    /// The row of `array` at an entry's index. It also prefetches the row of a later entry.
    #[inline(always)]
    fn partner<'a>(&self, array: &'a [T], entry: usize) -> &'a [T] {
        let indices = self.lanes.indices();
        prefetch_row(self.row(array, indices.at((entry + AHEAD).min(self.lanes.len() - 1))));
        self.row(array, indices.at(entry))
    }

    #[inline(always)]
    fn slope(&self, u: T, v: T) -> T {
        select_unpredictable(u.plus(v) > T::ZERO, T::from_real(1.0), self.negative_slope)
    }

    fn cost(&self) -> usize {
        self.heads * self.width.div_ceil(STEP)
    }

    #[inline(always)]
    fn score(&self, rows: [&[T]; 4]) -> T {
        let term = |u, v, p: T, q| self.slope(u, v).times(p.plus(q));
        let [u, v, p, q] = rows.map(<[T]>::as_chunks::<STEP>);
        let mut sums = [T::ZERO; STEP];
        for ((u, v), (p, q)) in u.0.iter().zip(v.0).zip(p.0.iter().zip(q.0)) {
            sums = std::array::from_fn(|k| sums[k].plus(term(u[k], v[k], p[k], q[k])));
        }
        let [a, b, c, d] = std::array::from_fn(|k| sums[k].plus(sums[k + STEP / 2]));
        let rest = u.1.iter().zip(v.1).zip(p.1.iter().zip(q.1));
        rest.fold(a.plus(c).plus(b.plus(d)), |sum, ((&u, &v), (&p, &q))| sum.plus(term(u, v, p, q)))
    }

    /// `out[slot, head] = Σ_f slope · (p[i] + q[j])`.
    pub fn scores(&self, ctx: &Context, p: &[T], q: &[T], out: &mut [T]) -> Result<()> {
        let &Self { u, v, width, .. } = self;
        fill_by_lanes(ctx, self.lanes, self.heads, self.cost(), out, |lanes, out| {
            let mut out = out.chunks_exact_mut(self.heads);
            with_simd!(ctx.isa, _simd => for lane in lanes {
                let (u, p) = (self.row(u, lane), self.row(p, lane));
                for (entry, out) in self.lanes.range(lane).zip(&mut out) {
                    let (v, q) = (self.partner(v, entry), self.partner(q, entry));
                    for (head, out) in out.iter_mut().enumerate() {
                        *out = self.score([u, v, p, q].map(|row| &row[head * width..][..width]));
                    }
                }
            });
            Ok(())
        })
    }

    /// `out[i] = Σ_j slope · factors[slot, head]`.
    pub fn sums(&self, ctx: &Context, factors: &[T], out: &mut [T]) -> Result<()> {
        let (&Self { heads, width, u, v, .. }, row) = (self, self.heads * self.width);
        let tasks = parts(out, self.lanes.split(ctx, self.cost()), row);
        ctx.map(tasks, |(lanes, out)| {
            with_simd!(ctx.isa, _simd => for (lane, out) in lanes.zip(out.chunks_exact_mut(row)) {
                out.fill(T::ZERO);
                let u = self.row(u, lane);
                for entry in self.lanes.range(lane) {
                    let v = self.partner(v, entry);
                    let factors = &factors[self.lanes.slot(entry) * heads..][..heads];
                    for (head, &factor) in factors.iter().enumerate() {
                        let added = |sum: T, u, v| sum.plus(self.slope(u, v).times(factor));
                        let [u, v] = [u, v].map(|row| row[head * width..][..width].as_chunks::<STEP>());
                        let out = out[head * width..][..width].as_chunks_mut::<STEP>();
                        for (out, (u, v)) in out.0.iter_mut().zip(u.0.iter().zip(v.0)) {
                            *out = std::array::from_fn(|k| added(out[k], u[k], v[k]));
                        }
                        for (out, (&u, &v)) in out.1.iter_mut().zip(u.1.iter().zip(v.1)) {
                            *out = added(*out, u, v);
                        }
                    }
                }
            });
            Ok(())
        })
        .map(drop)
    }
}
