//! Attention, `softmax(scores + bias) · V` over the stored entries of each row, and its gradients.
//!
//! The forward kernel is one *pass* over the rows, and stores no scores. The backward kernel is a
//! pass over the rows, for the gradient of the queries, and one over the columns, for those of the
//! keys and values. As in FlashAttention, the first saves three softmax *statistics* for each row
//! and head, from which the second recomputes the weights. But if the weights and their gradients
//! take at most half the memory of the operands, the first pass stores those and *hands them over*
//! instead.
//!
//! The *partners* of a lane are the rows of the other operand that its entries point to: keys in a
//! pass over the rows, and queries in the pass over the columns. A pass works on one [`Group`] at a
//! time, whose scores fill a small buffer with a few numbers for each partner. A group is either
//! all heads of a few lanes ([`run`]), or, where neighbouring lanes share most partners, one head
//! of a dense panel of lanes ([`panel`]). In both cases the softmax ([`weights`]) is vectorised
//! along the buffer.
#![allow(unsafe_code)]

mod panel;
mod run;
mod weights;

use std::ops::Range;

use pulp::Simd;
use sparsa_base::error::Result;
use sparsa_base::executor::{Context, Disjoint};
use sparsa_base::memory::Buffer;
use sparsa_base::pattern::{Lanes, PANEL, Panels};
use sparsa_base::simd::real::Real;
use sparsa_base::simd::with_simd;

use self::panel::Panel;
use self::run::LaneRun;
use self::weights::{Buffers, Extras, Work};
use super::Score;
use super::dropout::Dropout;
use crate::primitive::lanes::optional_parts;

/// The number of statistics of a row and head: the greatest score, the reciprocal of the sum of the
/// exponentials, and the weighted mean of the gradients of the weights.
const STATISTICS: usize = 3;
/// The most elements in a SIMD vector. Arrays that are copied in whole vectors have this much
/// padding.
const SLACK: usize = 16;

/// The operands of attention. Dense ones are `[members, rows, heads, width]`, for the members of a
/// batch.
pub struct Attention<'a, T> {
    pub score: Score,
    pub members: usize,
    pub heads: usize,
    /// The width of the queries and keys, and that of the values.
    pub widths: [usize; 2],
    pub queries: &'a [T],
    pub keys: &'a [T],
    pub values: &'a [T],
    pub bias: Option<Bias<'a, T>>,
    /// Gives the dropout generator of a batch member. Draws are numbered by head, and then by slot.
    pub dropout: Option<&'a (dyn Fn(usize) -> Dropout + Sync)>,
}

/// A number to add to the score of each slot. Batch members or heads may share them.
#[derive(Clone, Copy)]
pub struct Bias<'a, T> {
    pub numbers: &'a [T],
    /// Gives the offset in `numbers` of a batch member.
    pub start: &'a (dyn Fn(usize) -> usize + Sync),
    /// The stride between heads, which is 0 if they share their numbers.
    pub step: usize,
}

/// Where the gradients go. Each has the shape of its operand.
pub struct GradientOutputs<'a, T> {
    pub queries: &'a mut [T],
    pub keys: &'a mut [T],
    pub values: &'a mut [T],
    /// `[members, heads, slots]`, if it is wanted.
    pub bias: Option<&'a mut [T]>,
}

/// What a pass computes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    /// The result, by rows.
    Forward,
    /// The gradients of the queries and of the bias, by rows.
    Queries,
    /// The gradients of the keys and of the values, by columns.
    Keys,
}

/// One pass over `lanes`. Arrays come in pairs, which a `side` indexes: side 0 has the width of the
/// queries and keys, and side 1 that of the values and of the cotangent.
struct AttentionPass<'a, T> {
    attention: &'a Attention<'a, T>,
    direction: Direction,
    lanes: &'a Lanes,
    panels: Option<&'a Panels>,
    /// A row for each lane. The forward pass has no cotangent, so nothing on side 1.
    own: [Option<&'a [T]>; 2],
    /// A row for each index.
    partners: [&'a [T]; 2],
    /// The partners' statistics as `[members, rows, STATISTICS, heads]`, if the pass over the columns
    /// computes the scores again.
    statistics: Option<&'a [T]>,
    /// `[members, heads, slots]`.
    bias_gradient: Option<Disjoint<'a, T>>,
    /// The weights and the gradients of the scores as `[members, slots, 2, heads]`, if they are handed
    /// over from the pass over the rows to that over the columns.
    handed: Option<&'a Disjoint<'a, T>>,
}

/// What a pass, or one of its tasks, writes. Each array has a row for each of its lanes.
struct Outputs<'a, T> {
    /// The weighted sums of the partners' rows, on each side where they are wanted.
    sums: [Option<&'a mut [T]>; 2],
    /// The statistics, if the pass over the columns will need them.
    statistics: Option<&'a mut [T]>,
}

/// Some lanes of one batch member, with that member's part of the arrays that the [`AttentionPass`] reads.
struct AttentionTask<'a, T> {
    member: usize,
    lanes: Range<usize>,
    own: [Option<&'a [T]>; 2],
    partners: [&'a [T]; 2],
    statistics: Option<&'a [T]>,
}

/// Whether the buffers still hold the right bias from the previous group.
#[derive(PartialEq)]
enum BiasBuffer {
    Stale,
    Current,
}

/// Lanes and heads whose scores are computed together. `side` chooses between the two arrays of a pair.
trait Group<T: Real> {
    /// The length of the buffer: a whole number of vectors.
    fn room(&self) -> usize;
    /// How many numbers of the buffer belong to one partner. They fill whole vectors, or divide
    /// one.
    fn stride(&self) -> usize;
    /// The parts of the buffer over which a softmax runs. Each starts at a multiple of the vector
    /// length.
    fn segments(&self) -> impl Iterator<Item = Range<usize>>;
    /// Whether some places of the buffer belong to no stored entry.
    fn has_gaps(&self) -> bool;
    /// Calls `visit` with the place in the buffer, the head and the slot of each entry.
    fn entries(&self, visit: impl FnMut(usize, usize, usize));
    /// Writes the statistics of one `segment`, for one `vector` of a partner's numbers, to `out`.
    fn keep<S: Simd>(
        &self,
        simd: S,
        task: &AttentionTask<T>,
        segment: usize,
        vector: usize,
        statistics: [T::Vector<S>; STATISTICS],
        out: &mut [T],
    );
    /// The partners' statistics for one vector of the buffer, from `all` those of the batch member.
    fn statistics<S: Simd>(&self, simd: S, all: &[T], vector: usize) -> [T::Vector<S>; STATISTICS];
    /// Fills `buffer` with the dot products of the lanes' rows in `own` and their partners' rows.
    fn products<S: Simd>(
        &mut self,
        simd: S,
        task: &AttentionTask<T>,
        side: usize,
        own: &[T],
        buffer: &mut [T],
    );
    /// Writes the sums of the partners' rows, weighted by `buffer`, to `out`.
    fn sums<S: Simd>(
        &mut self,
        simd: S,
        task: &AttentionTask<T>,
        side: usize,
        buffer: &[T],
        out: &mut [T],
    );
}

impl<T: Real> Attention<'_, T> {
    /// Calls `run` with the `panels` if it can. Dense panels multiply by zeros where nothing is stored,
    /// which turns an infinity into NaN. So if `run` reports a result that is not finite, it runs again
    /// without them.
    fn on_panels_or_lanes<P>(
        &self,
        panels: Option<P>,
        mut run: impl FnMut(Option<P>) -> Result<bool>,
    ) -> Result<()> {
        if !(panels.is_some() && matches!(self.score, Score::Product { .. }) && run(panels)?) {
            run(None)?;
        }
        Ok(())
    }

    /// Computes the result, given the rows of the mask.
    pub fn forward(&self, ctx: &Context, rows: &Lanes, out: &mut [T]) -> Result<()> {
        self.on_panels_or_lanes(rows.panels(ctx)?, |panels| {
            let pass = AttentionPass {
                attention: self,
                direction: Direction::Forward,
                lanes: rows,
                panels,
                own: [Some(self.queries), None],
                partners: [self.keys, self.values],
                statistics: None,
                bias_gradient: None,
                handed: None,
            };
            pass.run(ctx, Outputs { sums: [None, Some(out)], statistics: None })
        })
    }

    /// Computes the gradients, given the mask by rows and by columns and the cotangent of the result.
    pub fn gradients(
        &self,
        ctx: &Context,
        rows: &Lanes,
        columns: &Lanes,
        cotangent: &[T],
        GradientOutputs { queries, keys, values, mut bias }: GradientOutputs<T>,
    ) -> Result<()> {
        let panels = match rows.panels(ctx)? {
            Some(panels) => columns.panels(ctx)?.map(|others| [panels, others]),
            None => None,
        };
        assert!(bias.iter().all(|bias| bias.len() == self.members * self.heads * rows.len()));
        self.on_panels_or_lanes(panels, |panels| {
            let [width, value_width] = self.widths;
            let hands_over = panels.is_none()
                && bias.is_none()
                && 4 * rows.len() <= (rows.count() + columns.count()) * (width + value_width);
            let len = if hands_over { 2 * rows.len() } else { STATISTICS * rows.count() };
            let mut saved = Buffer::new(self.members * self.heads * len + SLACK, size_of::<T>())?;
            let (handed, mut statistics) = match hands_over {
                true => (Some(Disjoint::new(saved.as_mut_slice())), None),
                false => (None, Some(saved.as_mut_slice())),
            };
            let by_rows = AttentionPass {
                attention: self,
                direction: Direction::Queries,
                lanes: rows,
                panels: panels.map(|both| both[0]),
                own: [Some(self.queries), Some(cotangent)],
                partners: [self.keys, self.values],
                statistics: None,
                bias_gradient: bias.as_deref_mut().map(Disjoint::new),
                handed: handed.as_ref(),
            };
            let outputs = Outputs {
                sums: [Some(&mut *queries), None],
                statistics: statistics.as_deref_mut(),
            };
            let is_finite = by_rows.run(ctx, outputs)?;
            let by_columns = AttentionPass {
                direction: Direction::Keys,
                lanes: columns,
                panels: panels.map(|both| both[1]),
                own: [Some(self.keys), Some(self.values)],
                partners: [self.queries, cotangent],
                statistics: statistics.as_deref(),
                bias_gradient: None,
                ..by_rows
            };
            let outputs =
                Outputs { sums: [Some(&mut *keys), Some(&mut *values)], statistics: None };
            Ok(is_finite && by_columns.run(ctx, outputs)?)
        })
    }
}

impl<'a, T: Real> AttentionPass<'a, T> {
    /// Fills the outputs. With panels it returns whether they are all finite, and otherwise true.
    fn run(&self, ctx: &Context, outputs: Outputs<T>) -> Result<bool> {
        let Attention { members, heads, widths, .. } = *self.attention;
        let (count, extent) = (self.lanes.count(), self.lanes.extent());
        let cost =
            heads * (widths[0] + widths[1] + 16) / if self.panels.is_some() { 64 } else { 16 };
        let (across, inside) = ctx.nest(members, self.lanes.len().saturating_mul(cost));
        let unit = if self.panels.is_some() { PANEL } else { 1 };
        let rounded = |lane: usize| lane.next_multiple_of(unit).min(count);
        let cut = if members < 4 * ctx.executor.threads() { ctx } else { &inside };
        let runs = self
            .lanes
            .split(cut, cost.max(1))
            .into_iter()
            .map(|run| rounded(run.start)..rounded(run.end));
        let runs: Vec<_> = runs.filter(|run| !run.is_empty()).collect();
        let all = (0..members).flat_map(|member| runs.iter().map(move |run| (member, run.clone())));
        let ranges: Vec<_> = all.clone().map(|task| task.1).collect();
        let divided = |array, width: usize| {
            optional_parts(array, ranges.clone(), heads * width).map(|part| part.1)
        };
        let Outputs { sums: [first, second], statistics } = outputs;
        let outputs = divided(first, widths[0]).zip(divided(second, widths[1]));
        let outputs = outputs.zip(divided(statistics, STATISTICS));
        let outputs = outputs.map(|(sums, statistics)| Outputs { sums: sums.into(), statistics });
        let threads = if runs.len() > 1 { ctx } else { &across };
        let finite = threads.map(all.zip(outputs), |((member, lanes), mut outputs)| {
            ctx.check_interrupt()?;
            let of_member =
                |array: &'a [T], rows: usize, width: usize| &array[member * rows * heads * width..];
            let task = AttentionTask {
                member,
                lanes,
                own: [0, 1].map(|side| Some(of_member(self.own[side]?, count, widths[side]))),
                partners: [0, 1].map(|side| of_member(self.partners[side], extent, widths[side])),
                statistics: self.statistics.map(|all| of_member(all, extent, STATISTICS)),
            };
            let Some(panels) = self.panels else {
                return with_simd!(ctx.isa, simd => self.by_runs(simd, &task, &mut outputs))
                    .map(|()| true);
            };
            with_simd!(ctx.isa, simd => self.by_panels(simd, panels, &task, &mut outputs))
        })?;
        Ok(!finite.contains(&false))
    }

    #[inline(always)]
    fn by_runs<S: Simd>(
        &self,
        simd: S,
        task: &AttentionTask<T>,
        outputs: &mut Outputs<T>,
    ) -> Result<()> {
        let (mut buffers, mut run, mut left) =
            (Buffers::default(), LaneRun::new::<S>(self), task.lanes.clone());
        while !left.is_empty() {
            run.take::<S>(&mut left)?;
            buffers.fit::<T>(run.room())?;
            let work = match self.handed.filter(|_| self.direction == Direction::Keys) {
                Some(handed) => {
                    let work = buffers.split(run.room(), Extras::default());
                    run.receive(simd, handed, task.member, work)
                }
                None => {
                    self.weights(simd, &mut run, task, outputs, &mut buffers, BiasBuffer::Stale)
                }
            };
            if let Some(handed) = self.handed.filter(|_| self.direction == Direction::Queries) {
                run.hand_over(simd, handed, task.member, &work);
            }
            sum_partners(simd, &mut run, task, &work, outputs);
        }
        sparsa_base::simd::prefetch::finish_streaming();
        Ok(())
    }

    #[inline(always)]
    fn by_panels<S: Simd>(
        &self,
        simd: S,
        panels: &Panels,
        task: &AttentionTask<T>,
        outputs: &mut Outputs<T>,
    ) -> Result<bool> {
        let (mut buffers, mut panel) = (Buffers::default(), Panel::new(self, panels));
        let has_own_bias = self.attention.bias.is_some_and(|bias| bias.step > 0);
        for first in task.lanes.clone().step_by(PANEL) {
            for head in 0..self.attention.heads {
                panel.move_to::<S>(task, first / PANEL, head)?;
                buffers.fit::<T>(panel.room())?;
                let bias =
                    if head == 0 || has_own_bias { BiasBuffer::Stale } else { BiasBuffer::Current };
                let work = self.weights(simd, &mut panel, task, outputs, &mut buffers, bias);
                sum_partners(simd, &mut panel, task, &work, outputs);
            }
        }
        let mut is_finite = true;
        for output in outputs.sums.iter().chain([&outputs.statistics]).flatten() {
            for number in output.iter() {
                is_finite &= number.times(T::ZERO) == T::ZERO;
            }
        }
        Ok(is_finite)
    }

    /// Computes a group's softmax weights and, in the backward passes, the gradients of its scores.
    #[inline(always)]
    fn weights<'b, S: Simd>(
        &self,
        simd: S,
        group: &mut impl Group<T>,
        task: &AttentionTask<T>,
        outputs: &mut Outputs<T>,
        buffers: &'b mut Buffers,
        bias_buffer: BiasBuffer,
    ) -> Work<'b, T> {
        let (&Attention { heads, bias, dropout, score, .. }, slots) =
            (self.attention, self.lanes.len());
        let extras =
            Extras { bias: bias.is_some() || group.has_gaps(), dropout: dropout.is_some() };
        let mut work = buffers.split::<T>(group.room(), extras);
        if let Some(base) = work.bias.as_mut().filter(|_| bias_buffer == BiasBuffer::Stale) {
            base.fill(T::NEG_INFINITY);
            match bias.map(|bias| (&bias.numbers[(bias.start)(task.member)..], bias.step)) {
                Some((bias, step)) => {
                    group.entries(|place, head, slot| base[place] = bias[head * step + slot])
                }
                None => group.entries(|place, _, _| base[place] = T::ZERO),
            }
        }
        if let Some((kept, dropout)) =
            work.kept.as_mut().zip(dropout.map(|dropout| dropout(task.member)))
        {
            kept.fill(T::ZERO);
            group.entries(|place, head, slot| kept[place] = dropout.factor(head * slots + slot));
        }
        for (side, own) in task.own.iter().enumerate() {
            let Some(own) = own else { break };
            group.products(
                simd,
                task,
                side,
                own,
                if side == 0 { work.scores } else { work.gradients },
            );
        }
        match task.statistics {
            Some(statistics) => work.for_keys(simd, score, group, statistics),
            None => work.for_queries(simd, self, group, task, outputs.statistics.as_deref_mut()),
        }
        if let Some(out) = self.bias_gradient.as_ref().map(Disjoint::start) {
            // SAFETY: the array has a number for each member, head and slot, and slots are a
            // permutation of the entries, so this one belongs to this task alone.
            group.entries(|place, head, slot| unsafe {
                out.add((task.member * heads + head) * slots + slot).write(work.weights[place]);
            });
        }
        work
    }
}

/// Writes a group's weighted sums: on side 0 by the gradients of the scores, on side 1 by the weights.
#[inline(always)]
fn sum_partners<T: Real, S: Simd>(
    simd: S,
    group: &mut impl Group<T>,
    task: &AttentionTask<T>,
    work: &Work<T>,
    outputs: &mut Outputs<T>,
) {
    for (side, out) in outputs.sums.iter_mut().enumerate() {
        if let Some(out) = out {
            group.sums(
                simd,
                task,
                side,
                if side == 0 { work.gradients } else { work.weights },
                out,
            );
        }
    }
}
