//! Finding the slots of given positions, by bisection.

use super::Ordered;
use crate::error::Result;
use crate::executor::Context;
use crate::indices::window::search;
use crate::indices::{Bits, Index, Indices, Positions, offsets};
use crate::simd::with_simd;
use crate::{memory, with_indices, with_width};

impl Ordered {
    /// The slot of the position whose coordinate along each axis is `at(axis)`, if it is stored.
    #[inline]
    pub fn find(&self, at: impl Fn(usize) -> usize) -> Option<usize> {
        let last = self.sizes.len() - 1;
        let lane = (0..last)
            .fold(0..self.len(), |among, axis| self.narrow(among, axis, at(axis)..at(axis) + 1));
        let found = with_indices!(self.along(last), coords => {
            coords[lane.clone()].binary_search_by_key(&at(last), |coordinate| coordinate.get())
        });
        found.ok().map(|nth| lane.start + nth)
    }

    /// Which of `count` positions are stored, and the slots of those. The `k`-th has the coordinates
    /// `at(axis, k)`.
    pub fn find_all(
        &self,
        ctx: &Context,
        count: usize,
        at: impl Fn(usize, usize) -> usize + Sync,
    ) -> Result<(Bits, Indices)> {
        let lookup = if self.offsets().is_some() { 4 } else { 64 };
        let (absent, shares) = (self.len(), ctx.split(count, count.saturating_mul(lookup)));
        let slots = with_width!(absent, I => I::share(memory::filled(ctx, shares, &|_, share, out: &mut [I]| {
            let (Some(offsets), [_, _]) = (self.offsets(), &self.sizes[..]) else {
                return out.iter_mut().zip(share).for_each(|(out, k)| {
                    *out = I::new(self.find(|axis| at(axis, k)).unwrap_or(absent));
                });
            };
            with_indices!(self.along(1), indices => with_simd!(ctx.isa, simd => {
                for (out, k) in out.iter_mut().zip(share) {
                    let lane = offsets::span(offsets, &(at(0, k)..at(0, k) + 1));
                    let (place, is_stored) = search(simd, &indices[lane.start..], lane.len(), Index::new(at(1, k)));
                    *out = I::new(std::hint::select_unpredictable(is_stored, lane.start + place, absent));
                }
            }));
        })?));
        let found =
            with_indices!(&slots, slots => Bits::passing(ctx, slots, |slot| slot.get() != absent))?;
        let slots = Positions::Flagged(found.clone()).take(ctx, &slots)?;
        Ok((found, slots))
    }
}
