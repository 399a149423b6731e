//! The [`Group`] for dense regions of a mask: one head of a panel of lanes, computed by dense
//! matrix products with all the panel's partners.

use std::ops::Range;

use pulp::Simd;
use sparsa_base::error::Result;
use sparsa_base::indices::Index;
use sparsa_base::memory::Buffer;
use sparsa_base::pattern::{PANEL, Panels};
use sparsa_base::simd::gemm::{ROWS, Strided, gemm};
use sparsa_base::simd::lanes;
use sparsa_base::simd::real::Real;

use super::{AttentionPass, AttentionTask, Group, STATISTICS};
use crate::dense::transpose::transpose_block;

pub struct Panel<'a, T> {
    pass: &'a AttentionPass<'a, T>,
    panels: &'a Panels,
    head: usize,
    lanes: Range<usize>,
    partners: &'a [u32],
    /// For each side the partners' rows, padded to whole vectors, and then room for the lanes' own
    /// rows.
    scratch: Option<Buffer>,
    /// The padded widths.
    steps: [usize; 2],
}

impl<'a, T: Real> Panel<'a, T> {
    pub fn new(pass: &'a AttentionPass<'a, T>, panels: &'a Panels) -> Self {
        Self { pass, panels, head: 0, lanes: 0..0, partners: &[], scratch: None, steps: [0; 2] }
    }

    #[inline(always)]
    pub fn move_to<S: Simd>(
        &mut self,
        task: &AttentionTask<T>,
        panel: usize,
        head: usize,
    ) -> Result<()> {
        let (heads, widths) = (self.pass.attention.heads, self.pass.attention.widths);
        self.lanes = panel * PANEL..self.pass.lanes.count().min((panel + 1) * PANEL);
        (self.head, self.partners) = (head, self.panels.indices(panel));
        self.steps = widths.map(|width| width.next_multiple_of(lanes::<T, S>()));
        let needed =
            (self.partners.len().next_multiple_of(ROWS) + PANEL) * (self.steps[0] + self.steps[1]);
        if self.scratch.as_ref().is_none_or(|scratch| scratch.as_slice::<T>().len() < needed) {
            self.scratch
                .insert(Buffer::new(2 * needed, size_of::<T>())?)
                .as_mut_slice::<u8>()
                .fill(0);
        }
        for side in (0..2).filter(|&side| widths[side] > 0) {
            let (partners, step, width) = (self.partners, self.steps[side], widths[side]);
            for (partner, packed) in partners.iter().zip(self.arrays(side).0.chunks_exact_mut(step))
            {
                copy::<T, S>(
                    &task.partners[side][(partner.get() * heads + head) * width..][..width],
                    packed,
                );
            }
        }
        Ok(())
    }

    /// The two parts of `scratch` for one side: the partners' rows, and the room for the lanes' own
    /// rows.
    #[inline(always)]
    fn arrays(&mut self, side: usize) -> (&mut [T], &mut [T]) {
        let (count, [first, second]) = (self.partners.len().next_multiple_of(ROWS), self.steps);
        let scratch = self.scratch.as_mut().map_or(&mut [][..], Buffer::as_mut_slice);
        let (packed, own) = scratch.split_at_mut(count * (first + second));
        (
            &mut packed[side * count * first..][..count * self.steps[side]],
            &mut own[..PANEL * self.steps[side]],
        )
    }
}

/// Copies a short row without calling `memcpy`.
#[inline(always)]
fn copy<T: Real, S: Simd>(from: &[T], to: &mut [T]) {
    let (vectors, to) = (from.chunks_exact(lanes::<T, S>()), &mut to[..from.len()]);
    let (whole, rest) = to.split_at_mut(from.len() - vectors.remainder().len());
    rest.iter_mut().zip(vectors.remainder()).for_each(|(to, &from)| *to = from);
    whole
        .chunks_exact_mut(lanes::<T, S>())
        .zip(vectors)
        .for_each(|(to, from)| to.copy_from_slice(from));
}

impl<T: Real> Group<T> for Panel<'_, T> {
    #[inline(always)]
    fn room(&self) -> usize {
        self.partners.len().next_multiple_of(ROWS) * PANEL
    }

    #[inline(always)]
    fn stride(&self) -> usize {
        PANEL
    }

    #[inline(always)]
    fn segments(&self) -> impl Iterator<Item = Range<usize>> {
        std::iter::once(0..self.partners.len() * PANEL)
    }

    #[inline(always)]
    fn has_gaps(&self) -> bool {
        let all = self.pass.lanes;
        all.range(self.lanes.end - 1).end - all.range(self.lanes.start).start
            < self.partners.len() * PANEL
    }

    #[inline(always)]
    fn entries(&self, mut visit: impl FnMut(usize, usize, usize)) {
        for (nth, lane) in self.lanes.clone().enumerate() {
            let entries = self.pass.lanes.range(lane);
            for (entry, place) in entries.clone().zip(self.panels.places(entries)) {
                visit(place.get() * PANEL + nth, self.head, self.pass.lanes.slot(entry));
            }
        }
    }

    #[inline(always)]
    fn keep<S: Simd>(
        &self,
        _: S,
        task: &AttentionTask<T>,
        _: usize,
        vector: usize,
        statistics: [T::Vector<S>; STATISTICS],
        out: &mut [T],
    ) {
        let (heads, first) =
            (self.pass.attention.heads, self.lanes.start + vector * lanes::<T, S>());
        for (which, statistic) in statistics.iter().enumerate() {
            for (lane, &number) in (first..self.lanes.end).zip(T::numbers::<S>(statistic)) {
                let row = (lane - task.lanes.start) * STATISTICS + which;
                out[row * heads + self.head] = number;
            }
        }
    }

    #[inline(always)]
    fn statistics<S: Simd>(&self, simd: S, all: &[T], vector: usize) -> [T::Vector<S>; STATISTICS] {
        let (heads, partner) =
            (self.pass.attention.heads, self.partners[vector * lanes::<T, S>() / PANEL].get());
        let own = &all[partner * STATISTICS * heads + self.head..];
        [T::splat(simd, own[0]), T::splat(simd, own[heads]), T::splat(simd, own[2 * heads])]
    }

    #[inline(always)]
    fn products<S: Simd>(
        &mut self,
        simd: S,
        _: &AttentionTask<T>,
        side: usize,
        own: &[T],
        buffer: &mut [T],
    ) {
        let (heads, width) = (self.pass.attention.heads, self.pass.attention.widths[side]);
        let (lanes, head, step) = (self.lanes.clone(), self.head, self.steps[side]);
        let (partners, transposed) = self.arrays(side);
        if lanes.len() < PANEL {
            transposed.fill(T::ZERO);
        }
        let own = &own[(lanes.start * heads + head) * width..];
        transpose_block([lanes.len(), width], (own, heads * width), (transposed, PANEL));
        gemm(
            simd,
            Strided { data: partners, steps: [step, 1] },
            &transposed[..width * PANEL],
            PANEL,
            buffer,
        );
    }

    #[inline(always)]
    fn sums<S: Simd>(
        &mut self,
        simd: S,
        task: &AttentionTask<T>,
        side: usize,
        buffer: &[T],
        out: &mut [T],
    ) {
        let (heads, width) = (self.pass.attention.heads, self.pass.attention.widths[side]);
        let (lanes, head, step, count) =
            (self.lanes.clone(), self.head, self.steps[side], self.partners.len());
        if width == 0 {
            return;
        }
        let (partners, sums) = self.arrays(side);
        gemm(
            simd,
            Strided { data: buffer, steps: [1, PANEL] },
            &partners[..count * step],
            step,
            sums,
        );
        for (lane, sums) in lanes.zip(sums.chunks_exact(step)) {
            copy::<T, S>(
                &sums[..width],
                &mut out[((lane - task.lanes.start) * heads + head) * width..],
            );
        }
    }
}
