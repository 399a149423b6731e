//! Attention, `softmax(scores + bias) · V` over the stored entries of each row, and its gradients.
//!
//! One *pass* goes over the rows and gives the result, and keeps no scores. The gradients take a pass over
//! the rows, for the queries, and one over the columns, for the keys and values. The first leaves three
//! *statistics* of each row and head, from which the second computes the scores again. But where the
//! weights and their gradients take at most half the room of the operands, it *hands them over* instead.
//!
//! A pass takes a [`Group`] at a time, whose scores fill a small buffer with a few numbers for each
//! *partner*, which is a key or in the last pass a query. They are the heads of an entry ([`run`]), or
//! where neighbouring lanes have much the same partners, one head of a panel of lanes ([`panel`]). Either
//! way the softmax ([`weights`]) runs down the buffer.
#![allow(unsafe_code)]

mod panel;
mod run;
mod weights;

use std::ops::Range;

use pulp::Simd;
use sparsa_base::error::Result;
use sparsa_base::executor::{Context, Disjoint, parts};
use sparsa_base::memory::Buffer;
use sparsa_base::pattern::{Lanes, PANEL, Panels};
use sparsa_base::simd::real::Real;
use sparsa_base::simd::with_simd;

use self::panel::Panel;
use self::run::Run;
use self::weights::{Buffers, Work};
use super::{Dropout, Score};

/// The greatest score, one over the sum of the exponentials, and the mean gradient of a weight.
const STATISTICS: usize = 3;
/// The most numbers in a vector. Arrays that are copied in whole vectors have so many to spare.
const SLACK: usize = 16;

/// The operands. Dense ones are `[members, rows, heads, width]`.
pub struct Attention<'a, T> {
    pub score: Score,
    pub members: usize,
    pub heads: usize,
    /// Of the queries and keys, and of the values.
    pub widths: [usize; 2],
    pub queries: &'a [T],
    pub keys: &'a [T],
    pub values: &'a [T],
    pub bias: Option<Bias<'a, T>>,
    /// For a member, its dropout. Draws are numbered by head, and then by slot.
    pub dropout: Option<&'a (dyn Fn(usize) -> Dropout + Sync)>,
}

/// A number for each slot, which members or heads may share.
#[derive(Clone, Copy)]
pub struct Bias<'a, T> {
    pub numbers: &'a [T],
    /// Where those of a member start.
    pub start: &'a (dyn Fn(usize) -> usize + Sync),
    /// How far apart those of two heads are.
    pub step: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    Forward,
    Queries,
    Keys,
}

impl Direction {
    /// The sides on which it writes weighted sums.
    fn outputs(self) -> Range<usize> {
        match self {
            Self::Forward => 1..2,
            Self::Queries => 0..1,
            Self::Keys => 0..2,
        }
    }
}

/// One pass over `lanes`. Of each pair of arrays the first has the width of the keys, and the second
/// that of the values.
struct Pass<'a, T> {
    attention: &'a Attention<'a, T>,
    direction: Direction,
    lanes: &'a Lanes,
    panels: Option<&'a Panels>,
    /// A row for each lane.
    own: [&'a [T]; 2],
    /// A row for each index.
    partners: [&'a [T]; 2],
    /// Of the partners, in the pass over the columns: `[members, rows, STATISTICS, heads]`.
    statistics: &'a [T],
    /// `[members, heads, slots]`.
    bias_gradient: Option<Disjoint<'a, T>>,
    /// The weights and the gradients of the scores, as `[members, slots, 2, heads]`.
    handed: Option<&'a Disjoint<'a, T>>,
}

/// What a task reads and writes, within one member.
struct Task<'a, T> {
    member: usize,
    lanes: Range<usize>,
    own: [&'a [T]; 2],
    partners: [&'a [T]; 2],
    statistics: &'a [T],
    /// For these lanes alone.
    outputs: [&'a mut [T]; 2],
}

/// Lanes and heads whose scores are computed together. `side` chooses between the two arrays of a pair.
trait Group<T: Real> {
    /// The length of the buffer: a whole number of vectors.
    fn room(&self) -> usize;
    /// How many numbers a partner has. They fill whole vectors, or divide one.
    fn stride(&self) -> usize;
    /// The parts of the buffer over which a softmax runs. Each starts with a vector.
    fn segments(&self) -> impl Iterator<Item = Range<usize>>;
    /// Whether the buffer has places that are no entry.
    fn has_gaps(&self) -> bool;
    /// Calls `visit` with the place in the buffer, the head and the slot of each entry.
    fn entries(&self, visit: impl FnMut(usize, usize, usize));
    /// Writes the statistics of a segment, and of one of a partner's vectors, to the task's output.
    fn keep<S: Simd>(
        &self,
        simd: S,
        task: &mut Task<T>,
        place: [usize; 2],
        statistics: [T::Vector<S>; STATISTICS],
    );
    /// Those of the partners, for a vector of the buffer.
    fn statistics<S: Simd>(
        &self,
        simd: S,
        task: &Task<T>,
        vector: usize,
    ) -> [T::Vector<S>; STATISTICS];
    /// Fills the buffer with the products of own rows and those of the partners.
    fn products<S: Simd>(&mut self, simd: S, task: &Task<T>, side: usize, buffer: &mut [T]);
    /// Writes the sums of the partners' rows, with the weights in the buffer, to the task's output.
    fn sums<S: Simd>(&mut self, simd: S, task: &mut Task<T>, side: usize, buffer: &[T]);
}

impl<T: Real> Attention<'_, T> {
    /// Dense panels multiply by zeros where nothing is stored, which must never meet an infinity. So
    /// if `run` leaves a number that is not finite, it runs again without them.
    fn on_panels_or_lanes(
        &self,
        has_panels: bool,
        mut run: impl FnMut(bool) -> Result<bool>,
    ) -> Result<()> {
        if !(has_panels && matches!(self.score, Score::Product { .. }) && run(true)?) {
            run(false)?;
        }
        Ok(())
    }

    /// The result, given the rows of the mask.
    pub fn forward(&self, ctx: &Context, rows: &Lanes, out: &mut [T]) -> Result<()> {
        let panels = rows.panels(ctx)?;
        self.on_panels_or_lanes(panels.is_some(), |is_dense| {
            let pass = Pass {
                attention: self,
                direction: Direction::Forward,
                lanes: rows,
                panels: panels.filter(|_| is_dense),
                own: [self.queries, &[]],
                partners: [self.keys, self.values],
                statistics: &[],
                bias_gradient: None,
                handed: None,
            };
            pass.run(ctx, [(&mut [], 0), (out, self.widths[1])])
        })
    }

    /// The gradients of the queries, the keys, the values and, unless it is empty, the bias.
    pub fn gradients(
        &self,
        ctx: &Context,
        [rows, columns]: [&Lanes; 2],
        cotangent: &[T],
        [queries, keys, values, bias]: [&mut [T]; 4],
    ) -> Result<()> {
        let panels = match rows.panels(ctx)? {
            Some(panels) => columns.panels(ctx)?.map(|others| [panels, others]),
            None => None,
        };
        assert!(bias.is_empty() || bias.len() == self.members * self.heads * rows.len());
        self.on_panels_or_lanes(panels.is_some(), |is_dense| {
            let (panels, [width, value_width]) = (panels.filter(|_| is_dense), self.widths);
            let hands_over = panels.is_none()
                && bias.is_empty()
                && 4 * rows.len() <= (rows.count() + columns.count()) * (width + value_width);
            let (each, for_slots) = if hands_over { (0, 2 * rows.len()) } else { (STATISTICS, 0) };
            let buffer =
                |len: usize| Buffer::new(self.members * self.heads * len + SLACK, size_of::<T>());
            let (mut statistics, mut handed) = (buffer(each * rows.count())?, buffer(for_slots)?);
            let handed = Disjoint::new(handed.as_mut_slice());
            let by_rows = Pass {
                attention: self,
                direction: Direction::Queries,
                lanes: rows,
                panels: panels.map(|both| both[0]),
                own: [self.queries, cotangent],
                partners: [self.keys, self.values],
                statistics: &[],
                bias_gradient: (!bias.is_empty()).then(|| Disjoint::new(bias)),
                handed: hands_over.then_some(&handed),
            };
            let is_finite =
                by_rows.run(ctx, [(queries, width), (statistics.as_mut_slice(), each)])?;
            let by_columns = Pass {
                direction: Direction::Keys,
                lanes: columns,
                panels: panels.map(|both| both[1]),
                own: by_rows.partners,
                partners: by_rows.own,
                statistics: statistics.as_slice(),
                bias_gradient: None,
                ..by_rows
            };
            Ok(is_finite && by_columns.run(ctx, [(keys, width), (values, value_width)])?)
        })
    }
}

impl<T: Real> Pass<'_, T> {
    /// Fills two outputs, each with its width. With panels it says whether they are finite.
    fn run(&self, ctx: &Context, [first, second]: [(&mut [T], usize); 2]) -> Result<bool> {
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
        let outputs = parts(first.0, ranges.clone(), heads * first.1).zip(parts(
            second.0,
            ranges,
            heads * second.1,
        ));
        let threads = if runs.len() > 1 { ctx } else { &across };
        let finite =
            threads.map(all.zip(outputs), |((member, lanes), ((_, first), (_, second)))| {
                ctx.check_interrupt()?;
                let of_member = |array, rows: usize, width: usize| {
                    <[T]>::get(array, member * rows * heads * width..).unwrap_or_default()
                };
                let mut task = Task {
                    member,
                    lanes,
                    own: [0, 1].map(|side| of_member(self.own[side], count, widths[side])),
                    partners: [0, 1]
                        .map(|side| of_member(self.partners[side], extent, widths[side])),
                    statistics: of_member(self.statistics, extent, STATISTICS),
                    outputs: [first, second],
                };
                let Some(panels) = self.panels else {
                    return with_simd!(ctx.isa, simd => self.by_runs(simd, &mut task))
                        .map(|()| true);
                };
                with_simd!(ctx.isa, simd => self.by_panels(simd, panels, &mut task))
            })?;
        Ok(!finite.contains(&false))
    }

    #[inline(always)]
    fn by_runs<S: Simd>(&self, simd: S, task: &mut Task<T>) -> Result<()> {
        let (mut buffers, mut run, mut left) =
            (Buffers::default(), Run::new::<S>(self), task.lanes.clone());
        while !left.is_empty() {
            run.take::<S>(&mut left)?;
            buffers.fit::<T>(run.room())?;
            let work = match self.handed.filter(|_| self.direction == Direction::Keys) {
                Some(handed) => {
                    run.receive(simd, handed, task.member, buffers.split(run.room(), false, false))
                }
                None => self.weigh(simd, &mut run, task, &mut buffers, true),
            };
            if let Some(handed) = self.handed.filter(|_| self.direction == Direction::Queries) {
                run.hand_over(simd, handed, task.member, &work);
            }
            self.sum(simd, &mut run, task, &work);
        }
        sparsa_base::simd::prefetch::finish_streaming();
        Ok(())
    }

    #[inline(always)]
    fn by_panels<S: Simd>(&self, simd: S, panels: &Panels, task: &mut Task<T>) -> Result<bool> {
        let (mut buffers, mut panel) = (Buffers::default(), Panel::new(self, panels));
        let has_own_bias = self.attention.bias.is_some_and(|bias| bias.step > 0);
        for first in task.lanes.clone().step_by(PANEL) {
            for head in 0..self.attention.heads {
                panel.move_to::<S>(task, first / PANEL, head)?;
                buffers.fit::<T>(panel.room())?;
                let work =
                    self.weigh(simd, &mut panel, task, &mut buffers, head == 0 || has_own_bias);
                self.sum(simd, &mut panel, task, &work);
            }
        }
        let numbers = task.outputs.iter().flat_map(|output| output.iter());
        Ok(numbers.fold(true, |finite, number| finite & (number.times(T::ZERO) == T::ZERO)))
    }

    /// The weights and gradients of a group. Unless `has_new_bias`, the buffers still hold that of the last group.
    #[inline(always)]
    fn weigh<'b, S: Simd>(
        &self,
        simd: S,
        group: &mut impl Group<T>,
        task: &mut Task<T>,
        buffers: &'b mut Buffers,
        has_new_bias: bool,
    ) -> Work<'b, T> {
        let (&Attention { heads, bias, dropout, score, .. }, slots) =
            (self.attention, self.lanes.len());
        let mut work =
            buffers.split::<T>(group.room(), bias.is_some() || group.has_gaps(), dropout.is_some());
        if let Some(base) = work.bias.as_mut().filter(|_| has_new_bias) {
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
        for side in 0..if self.direction == Direction::Forward { 1 } else { 2 } {
            group.products(simd, task, side, if side == 0 { work.scores } else { work.gradients });
        }
        if self.direction == Direction::Keys {
            work.for_keys(simd, score, group, task);
        } else {
            work.for_queries(simd, self, group, task);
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

    #[inline(always)]
    fn sum<S: Simd>(&self, simd: S, group: &mut impl Group<T>, task: &mut Task<T>, work: &Work<T>) {
        for side in self.direction.outputs() {
            group.sums(simd, task, side, if side == 0 { work.gradients } else { work.weights });
        }
    }
}
