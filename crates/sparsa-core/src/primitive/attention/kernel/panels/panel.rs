//! The products of one head of one panel. Arrays come in pairs, which a `side` indexes: side 0 has the
//! width of the queries and keys, and side 1 that of the values and of the cotangent.
#![allow(unsafe_code)]

use std::hint::select_unpredictable;
use std::ops::Range;

use pulp::Simd;
use sparsa_base::error::Result;
use sparsa_base::indices::Index;
use sparsa_base::memory::{self, Buffer};
use sparsa_base::pattern::{PANEL, Panels};
use sparsa_base::simd::gemm::{Accumulate, Every, ROWS, gemm};
use sparsa_base::simd::lanes;
use sparsa_base::simd::prefetch::{prefetch, prefetch_row};
use sparsa_base::simd::real::Real;

use super::{Attention, Gradients, Operand, StripSums, Target, padded_widths, softmax};
use crate::dense::transpose::transpose_block;

/// The current panel of one batch member, with its working memory.
pub struct Panel<'a, T: Real, S: Simd> {
    place: Place<'a, T, S>,
    memory: Option<Buffer>,
    /// Whether `memory` holds a bias for this panel that all heads share.
    has_bias: bool,
    /// Room for a list of offsets.
    listed: Vec<usize>,
    /// Stays zero while all outputs are finite.
    witness: T::Vector<S>,
}

/// Which rows and keys a [`Panel`] has.
struct Place<'a, T, S> {
    simd: S,
    attention: &'a Attention<'a, T>,
    panels: &'a Panels,
    member: usize,
    index: usize,
    rows: Range<usize>,
    keys: &'a [u32],
    /// For each side the offsets of the keys' rows, padded to a multiple of [`ROWS`].
    offsets: [Vec<usize>; 2],
    /// The widths, rounded up to whole vectors.
    steps: [usize; 2],
    /// The keys, padded likewise, in consecutive parts.
    parts: Vec<Part>,
}

/// Consecutive keys of a panel, and the rows that may see them: all, or one half, as at the edges of a band.
struct Part {
    keys: Range<usize>,
    rows: Range<usize>,
}

/// Cuts the keys that have these `gaps` into `parts`.
fn cut(gaps: &[u32], parts: &mut Vec<Part>) -> Result<()> {
    const HALF: usize = PANEL / 2;
    parts.clear();
    for (nth, own) in gaps.chunks(ROWS).enumerate() {
        let unseen = own.iter().fold(u32::MAX, |all, gaps| all & gaps);
        let rows = match (unseen.trailing_ones() as usize, unseen.leading_ones() as usize) {
            (HALF.., _) => HALF..PANEL,
            (_, HALF..) => 0..HALF,
            _ => 0..PANEL,
        };
        match parts.last_mut() {
            Some(last) if last.rows == rows => last.keys.end += ROWS,
            _ => memory::push(parts, Part { keys: nth * ROWS..(nth + 1) * ROWS, rows })?,
        }
    }
    // Many short products cost more than they save.
    if parts.len() > 4 + gaps.len() / 64 {
        parts.clear();
        parts.push(Part { keys: 0..gaps.len().next_multiple_of(ROWS), rows: 0..PANEL });
    }
    Ok(())
}

/// The working arrays of a panel. The first three are `[keys, PANEL]`.
struct Arrays<'a, T> {
    /// The scores, and later the weights.
    weights: &'a mut [T],
    /// The gradients of the weights, and later of the scores.
    gradients: &'a mut [T],
    /// The factors of dropout.
    kept: &'a mut [T],
    /// For each side a copy of the panel's own rows.
    own: [&'a mut [T]; 2],
    /// Room for the transpose of those, and for the weighted sums.
    spare: &'a mut [T],
    /// Room for the keys' rows, if they do not fill whole vectors.
    padded: &'a mut [T],
}

/// `to = factor · from`, where `from` may be longer. `witness` becomes NaN if a number is not finite.
#[inline(always)]
pub fn copy_scaled<T: Real, S: Simd>(
    simd: S,
    from: &[T],
    factor: T,
    to: &mut [T],
    witness: &mut T::Vector<S>,
) {
    let (from, zero) = (from[..to.len()].chunks_exact(lanes::<T, S>()), T::splat(simd, T::ZERO));
    let mut to = to.chunks_exact_mut(lanes::<T, S>());
    let mut own = zero;
    for (to, from) in to.by_ref().zip(from.clone()) {
        let scaled = T::mul(simd, T::vector::<S>(from), T::splat(simd, factor));
        own = T::add(simd, own, T::mul(simd, scaled, zero));
        to.copy_from_slice(T::numbers::<S>(&scaled));
    }
    for (to, &from) in to.into_remainder().iter_mut().zip(from.remainder()) {
        *to = from.times(factor);
        own = T::add(simd, own, T::splat(simd, to.times(T::ZERO)));
    }
    *witness = T::add(simd, *witness, own);
}

/// `array[k] = op(array[k], other[k])`.
#[inline(always)]
fn combine<T: Real>(array: &mut [T], other: &[T], op: impl Fn(T, T) -> T) {
    array.iter_mut().zip(other).for_each(|(own, &other)| *own = op(*own, other));
}

impl<'a, T: Real, S: Simd> Panel<'a, T, S> {
    #[inline(always)]
    pub fn new(
        simd: S,
        attention: &'a Attention<'a, T>,
        panels: &'a Panels,
        member: usize,
    ) -> Self {
        let (steps, offsets) = (padded_widths(simd, attention), Default::default());
        let place = Place {
            simd,
            attention,
            panels,
            member,
            index: 0,
            rows: 0..0,
            keys: &[],
            offsets,
            steps,
            parts: Vec::new(),
        };
        let witness = T::splat(simd, T::ZERO);
        Self { place, memory: None, has_bias: false, listed: Vec::new(), witness }
    }

    /// Whether everything that has been written so far is finite.
    #[inline(always)]
    pub fn is_finite(&self) -> bool {
        T::sum(self.place.simd, self.witness) == T::ZERO
    }

    #[inline(always)]
    pub fn move_to(&mut self, index: usize) -> Result<()> {
        let (attention, place) = (self.place.attention, &mut self.place);
        place.rows = index * PANEL..attention.rows.count().min((index + 1) * PANEL);
        (place.index, place.keys, self.has_bias) = (index, place.panels.indices(index), false);
        let count = place.keys.len().next_multiple_of(ROWS);
        for (offsets, operand) in place.offsets.iter_mut().zip([&attention.keys, &attention.values])
        {
            offsets.clear();
            memory::reserve(offsets, count)?;
            offsets.extend(place.keys.iter().map(|key| operand.rows().offset(key.get())));
            offsets.resize(count, offsets.last().copied().unwrap_or(0));
        }
        cut(place.panels.gaps(index), &mut place.parts)?;
        memory::resize(&mut self.listed, count, 0)?;
        let needed: usize = place.lengths().iter().sum();
        if self.memory.as_ref().is_none_or(|memory| memory.as_slice::<T>().len() < needed) {
            self.memory = Some(Buffer::new(needed.next_power_of_two(), size_of::<T>())?);
        }
        Ok(())
    }

    /// Computes the exponentials of one head's scores, and its factors of dropout. Returns the arrays, and
    /// for each query the factor that turns its exponentials into weights.
    #[inline(always)]
    fn exponentials<'b>(
        place: &Place<T, S>,
        (memory, has_bias): (&'b mut Option<Buffer>, &mut bool),
        head: usize,
    ) -> (Arrays<'b, T>, [T; PANEL]) {
        let (attention, member) = (place.attention, place.member);
        let mut rest = memory.as_mut().map_or(&mut [][..], Buffer::as_mut_slice);
        let [weights, first, second, spare, gradients, bias, kept, padded] =
            place.lengths().map(|len| rest.split_off_mut(..len).expect("`move_to` has made room"));
        let scale = T::from_real(attention.score.slopes()[0]);
        place.copy_rows(&attention.queries, head, scale, first);
        place.products(0, head, first, spare, weights);
        if let Some(given) = attention.bias {
            if !std::mem::replace(has_bias, given.step == 0) {
                let numbers = given.of(member, head);
                bias.fill(T::ZERO);
                place.entries(|at, slot| bias[at] = numbers[slot]);
            }
            combine(weights, bias, T::plus);
        }
        for (row, &gaps) in
            weights.as_chunks_mut::<PANEL>().0.iter_mut().zip(place.panels.gaps(place.index))
        {
            if gaps != 0 {
                for (nth, score) in row.iter_mut().enumerate() {
                    *score = score.plus(select_unpredictable(
                        gaps & 1 << nth != 0,
                        T::NEG_INFINITY,
                        T::ZERO,
                    ));
                }
            }
        }
        if let Some(dropout) = attention.dropout {
            let dropout = dropout(member).skip(head * attention.rows.len());
            kept.fill(T::ZERO);
            place.entries(|at, slot| kept[at] = dropout.factor(slot));
        }
        let (values, width) = (attention.values.head(member, head), attention.values.width);
        let shares = softmax::exponentiate(
            place.simd,
            &mut weights[..place.keys.len() * PANEL],
            #[inline(always)]
            |key| prefetch_row(&values[place.offsets[1][key]..][..width]),
        );
        (Arrays { weights, gradients, kept, own: [first, second], spare, padded }, shares)
    }

    /// Writes the result of one head.
    ///
    /// # Safety
    /// No other task may write that head of this panel's rows.
    #[inline(always)]
    pub unsafe fn attend(&mut self, head: usize, out: &Target<T>) {
        let place = &self.place;
        let (mut arrays, shares) =
            Self::exponentials(place, (&mut self.memory, &mut self.has_bias), head);
        combine(arrays.weights, arrays.kept, T::times);
        place.prefetch(1, head, out);
        place.sums(1, head, &mut arrays, &mut self.listed);
        // SAFETY: the caller vouches for the rows.
        unsafe { place.write(1, head, (arrays.spare, &shares), out, &mut self.witness) };
    }

    /// Writes one head's gradients of the queries and of the bias, and adds to those of the keys and values.
    ///
    /// # Safety
    /// As for [`Self::attend`].
    #[inline(always)]
    pub unsafe fn differentiate(
        &mut self,
        head: usize,
        cotangent: &Operand<T>,
        sums: &mut StripSums,
        out: &Gradients<T>,
    ) {
        let (place, simd) = (&self.place, self.place.simd);
        let (mut arrays, shares) =
            Self::exponentials(place, (&mut self.memory, &mut self.has_bias), head);
        place.copy_rows(cotangent, head, T::from_real(1.0), arrays.own[1]);
        place.products(1, head, arrays.own[1], arrays.spare, arrays.gradients);
        combine(arrays.gradients, arrays.kept, T::times);
        let len = place.keys.len() * PANEL;
        softmax::differentiate(
            simd,
            &shares,
            &mut arrays.weights[..len],
            &mut arrays.gradients[..len],
        );
        combine(arrays.weights, arrays.kept, T::times);
        if let Some(out) = out.bias.as_ref().map(|out| out.at(place.member, 0, head)) {
            // SAFETY: slots are a permutation of the entries, so these belong to this task alone.
            place.entries(|at, slot| unsafe { out.add(slot).write(arrays.gradients[at]) });
        }
        place.prefetch(0, head, &out.queries);
        place.sums(0, head, &mut arrays, &mut self.listed);
        let scale = [T::from_real(place.attention.score.slopes()[0]); PANEL];
        // SAFETY: the caller vouches for the rows.
        unsafe { place.write(0, head, (arrays.spare, &scale), &out.queries, &mut self.witness) };
        for (side, factors) in [arrays.gradients, arrays.weights].into_iter().enumerate() {
            let (step, listed) = (place.steps[side], &mut self.listed[..]);
            listed.fill(sums.keys.len() * step);
            for (offset, key) in listed.iter_mut().zip(place.keys) {
                *offset = (key.get() - sums.keys.start) * step;
            }
            for Part { keys, rows } in &place.parts {
                gemm(
                    simd,
                    [keys.len(), place.present(rows), step],
                    (&factors[keys.start * PANEL + rows.start..], Every::<PANEL>, Every::<1>),
                    (&arrays.own[side][rows.start * step..], step),
                    (sums.arrays[side].as_mut_slice(), &listed[keys.clone()]),
                    Accumulate::Add,
                );
            }
        }
    }
}

impl<T: Real, S: Simd> Place<'_, T, S> {
    /// The lengths of the [`Arrays`] and of the bias, in the order in which they lie. Those that are not needed are empty.
    #[inline(always)]
    fn lengths(&self) -> [usize; 8] {
        let (count, [first, second]) = (self.offsets[0].len(), self.steps);
        let (scores, widest, attention) = (count * PANEL, first.max(second), self.attention);
        let [bias, kept] = [attention.bias.is_some(), attention.dropout.is_some()].map(usize::from);
        let padded = if self.steps == attention.widths() { 0 } else { count * widest };
        let own = [first, second, widest].map(|step| PANEL * step);
        [scores, own[0], own[1], own[2], scores, bias * scores, kept * scores, padded]
    }

    /// Calls `visit` with the place in an array of scores and the slot of each entry.
    #[inline(always)]
    fn entries(&self, mut visit: impl FnMut(usize, usize)) {
        let all = self.attention.rows;
        for (nth, row) in self.rows.clone().enumerate() {
            for (entry, place) in all.range(row).zip(self.panels.places(all.range(row))) {
                visit(place.get() * PANEL + nth, all.slot(entry));
            }
        }
    }

    /// How many of a part's `rows` the panel has. The last panel may lack some.
    #[inline(always)]
    fn present(&self, rows: &Range<usize>) -> usize {
        rows.end.min(self.rows.len()).saturating_sub(rows.start)
    }

    /// The keys or the values.
    #[inline(always)]
    fn partners(&self, side: usize) -> &Operand<'_, T> {
        if side == 0 { &self.attention.keys } else { &self.attention.values }
    }

    /// Copies the panel's rows of one head, times `factor`, and pads them with zeros. It prefetches those
    /// of the next head.
    #[inline(always)]
    fn copy_rows(&self, operand: &Operand<T>, head: usize, factor: T, out: &mut [T]) {
        let (step, width) = (out.len() / PANEL, operand.width);
        if step > width || self.rows.len() < PANEL {
            out.fill(T::ZERO);
        }
        let (from, mut unread) = (operand.head(self.member, head), T::splat(self.simd, T::ZERO));
        let next = operand.head(self.member, (head + 1).min(self.attention.heads - 1));
        for (nth, row) in self.rows.clone().enumerate() {
            let (offset, to) = (operand.rows().offset(row), &mut out[nth * step..][..width]);
            prefetch_row(&next[offset..][..width]);
            copy_scaled(self.simd, &from[offset..], factor, to, &mut unread);
        }
    }

    /// Fills `out` with the dot products of the rows `own` and the keys' rows on one side.
    #[inline(always)]
    fn products(&self, side: usize, head: usize, own: &[T], spare: &mut [T], out: &mut [T]) {
        let (partners, offsets) = (self.partners(side), &self.offsets[side][..]);
        transpose_block([PANEL, partners.width], (own, self.steps[side]), (spare, PANEL));
        let partners = (partners.head(self.member, head), partners.width);
        for Part { keys, rows } in &self.parts {
            let out = &mut out[keys.start * PANEL..keys.end * PANEL];
            if rows.len() < PANEL {
                out.fill(T::ZERO);
            }
            gemm(
                self.simd,
                [keys.len(), partners.1, rows.len()],
                (partners.0, &offsets[keys.clone()], Every::<1>),
                (&spare[rows.start.min(spare.len())..], Every::<PANEL>),
                (&mut out[rows.start..], Every::<PANEL>),
                Accumulate::Replace,
            );
        }
    }

    /// Fills `arrays.spare` with sums of the keys' rows: on side 0 by the gradients of the scores, and on
    /// side 1 by the weights.
    #[inline(always)]
    fn sums(&self, side: usize, head: usize, arrays: &mut Arrays<T>, listed: &mut [usize]) {
        let (step, width) = (self.steps[side], self.partners(side).width);
        let mut rows = (self.partners(side).head(self.member, head), &self.offsets[side][..]);
        if step > width {
            for ((nth, place), &offset) in listed.iter_mut().enumerate().zip(rows.1) {
                let (row, padding) = arrays.padded[nth * step..][..step].split_at_mut(width);
                row.copy_from_slice(&rows.0[offset..][..width]);
                padding.fill(T::ZERO);
                *place = nth * step;
            }
            rows = (arrays.padded, listed);
        }
        let factors = if side == 0 { &*arrays.gradients } else { &*arrays.weights };
        arrays.spare[..PANEL * step].fill(T::ZERO);
        for Part { keys, rows: own } in &self.parts {
            let keys = keys.start..keys.end.min(self.keys.len());
            gemm(
                self.simd,
                [self.present(own).next_multiple_of(ROWS), keys.len(), step],
                (&factors[keys.start * PANEL + own.start..], Every::<1>, Every::<PANEL>),
                (rows.0, &rows.1[keys]),
                (&mut arrays.spare[own.start * step..], step),
                Accumulate::Add,
            );
        }
    }

    /// Prefetches what [`Self::write`] will overwrite.
    #[inline(always)]
    fn prefetch(&self, side: usize, head: usize, out: &Target<T>) {
        for row in self.rows.clone() {
            for feature in (0..self.partners(side).width).step_by(64 / size_of::<T>()) {
                prefetch(out.at(self.member, row, head).wrapping_add(feature));
            }
        }
    }

    /// Writes the `sums` of one side, each row times its factor.
    ///
    /// # Safety
    /// No other task may write that head of this panel's rows.
    #[inline(always)]
    unsafe fn write(
        &self,
        side: usize,
        head: usize,
        (sums, factors): (&[T], &[T; PANEL]),
        out: &Target<T>,
        witness: &mut T::Vector<S>,
    ) {
        let (step, width) = (self.steps[side], self.partners(side).width);
        for (nth, row) in self.rows.clone().enumerate() {
            // SAFETY: the row is inside the array, and the caller vouches that it is this task's.
            let to =
                unsafe { std::slice::from_raw_parts_mut(out.at(self.member, row, head), width) };
            copy_scaled(self.simd, &sums[nth * step..], factors[nth], to, witness);
        }
    }
}
