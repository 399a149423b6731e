//! Attention entry by entry, for any mask.
//!
//! The forward kernel is one *pass* over the rows. The backward kernel is a pass over the rows, for the
//! gradient of the queries, and one over the columns, for those of the keys and values. As in
//! FlashAttention, the first saves three softmax *statistics* for each row and head, from which the
//! second recomputes the weights. But if the weights and their gradients are small beside the operands,
//! the first pass stores those and *hands them over* instead.
//!
//! The *partners* of a lane are the rows of the other operand that its entries point to: keys in a pass
//! over the rows, and queries in the pass over the columns. A task has a *team* of heads of one batch
//! member, and takes a [`run`] of a few lanes at a time. Their scores fill a small buffer, with a number for
//! each partner and head. The [`products`] fill and read it, and the softmax ([`weights`]) is vectorised
//! along it.
#![allow(unsafe_code)]

mod products;
mod run;
mod weights;

use std::ops::Range;

use pulp::Simd;
use sparsa_base::error::Result;
use sparsa_base::executor::{Context, Disjoint};
use sparsa_base::memory::Buffer;
use sparsa_base::pattern::{Lanes, Schedule, WINDOW};
use sparsa_base::simd::prefetch::finish_streaming;
use sparsa_base::simd::with_simd;

use self::run::{Batch, Run};
use self::weights::{Buffers, Work};
use super::{Attention, Gradients, Number, Operand, Target};

/// The number of statistics of a row and head: the greatest score, the reciprocal of the sum of the
/// exponentials, and the weighted mean of the gradients of the weights.
const STATISTICS: usize = 3;
/// The most elements in a SIMD vector. Arrays that are copied in whole vectors have this much
/// padding.
const SLACK: usize = 16;
/// A mask with fewer rows than this, as in decoding, has small teams, which give it more tasks.
const FEW_ROWS: usize = 16;
/// The most heads in such a team.
const SMALL_TEAM: usize = 4;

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

/// What the backward pass over the rows leaves for that over the columns.
#[derive(Clone, Copy)]
enum Saved<'a, T> {
    Nothing,
    /// `[teams, rows, STATISTICS, heads]`, and [`SLACK`].
    Statistics(&'a Disjoint<'a, T>),
    /// The weights and the gradients of the scores, as `[teams, slots, 2, heads]`.
    Handed(&'a Disjoint<'a, T>),
}

/// One pass over `lanes`. Arrays come in pairs, which a `side` indexes: side 0 has the width of the
/// queries and keys, and side 1 that of the values and of the cotangent.
struct Pass<'a, T> {
    attention: &'a Attention<'a, T>,
    direction: Direction,
    lanes: &'a Lanes,
    /// The number of heads in a team. Every operand has a constant stride along them.
    heads: usize,
    /// A row for each lane. The forward pass has no cotangent, so nothing on side 1.
    own: [Option<&'a Operand<'a, T>>; 2],
    /// A row for each index.
    partners: [&'a Operand<'a, T>; 2],
    /// The weighted sums of the partners' rows, on each side where they are wanted.
    sums: [Option<&'a Target<'a, T>>; 2],
    bias_gradient: Option<&'a Target<'a, T>>,
    saved: Saved<'a, T>,
}

/// Consecutive heads of one batch member.
#[derive(Clone, Copy)]
struct Team {
    /// Its number among all teams.
    number: usize,
    member: usize,
    first_head: usize,
}

/// The most heads that can make a team.
fn team_size<T: Number>(attention: &Attention<T>, cotangent: Option<&Operand<T>>) -> usize {
    let Attention { queries, keys, values, heads, rows, .. } = attention;
    let fits = |size: &usize| {
        let mut operands = [queries, keys, values].into_iter().chain(cotangent);
        operands.all(|operand| operand.even_heads().0.is_multiple_of(*size))
    };
    let most = if rows.count() < FEW_ROWS { SMALL_TEAM } else { keys.even_heads().0 };
    (1..=most.min(*heads)).rev().find(fits).unwrap_or(1)
}

/// Computes the result.
pub fn forward<T: Number>(ctx: &Context, attention: &Attention<T>, out: &Target<T>) -> Result<()> {
    let pass = Pass {
        attention,
        direction: Direction::Forward,
        lanes: attention.rows,
        heads: team_size(attention, None),
        own: [Some(&attention.queries), None],
        partners: [&attention.keys, &attention.values],
        sums: [None, Some(out)],
        bias_gradient: None,
        saved: Saved::Nothing,
    };
    pass.run(ctx)
}

/// Computes the gradients, given the mask by columns and the cotangent of the result.
pub fn gradients<T: Number>(
    ctx: &Context,
    attention: &Attention<T>,
    columns: &Lanes,
    cotangent: &Operand<T>,
    out: &Gradients<T>,
) -> Result<()> {
    let Attention { rows, members, heads, queries, keys, values, .. } = attention;
    assert!(
        [columns.count(), columns.extent(), columns.len()]
            == [rows.extent(), rows.count(), rows.len()]
    );
    let operands = (rows.count() + columns.count()) * (keys.width + values.width);
    let hands_over = out.bias.is_none() && 4 * rows.len() <= operands;
    let len = if hands_over { 2 * rows.len() } else { STATISTICS * rows.count() };
    let mut saved = Buffer::new(members * heads * len + SLACK, size_of::<T>())?;
    let saved = &Disjoint::new(saved.as_mut_slice());
    let by_rows = Pass {
        attention,
        direction: Direction::Queries,
        lanes: rows,
        heads: team_size(attention, Some(cotangent)),
        own: [Some(queries), Some(cotangent)],
        partners: [keys, values],
        sums: [Some(&out.queries), None],
        bias_gradient: out.bias.as_ref(),
        saved: if hands_over { Saved::Handed(saved) } else { Saved::Statistics(saved) },
    };
    by_rows.run(ctx)?;
    let by_columns = Pass {
        direction: Direction::Keys,
        lanes: columns,
        own: [Some(keys), Some(values)],
        partners: [queries, cotangent],
        sums: [Some(&out.keys), Some(&out.values)],
        bias_gradient: None,
        ..by_rows
    };
    by_columns.run(ctx)
}

impl<T: Number> Pass<'_, T> {
    fn run(&self, ctx: &Context) -> Result<()> {
        let (each, [width, value_width]) =
            (self.attention.heads / self.heads, self.attention.widths());
        let (teams, cost) =
            (self.attention.members * each, self.heads * (width + value_width + 16) / 16);
        let (across, inside) = ctx.nest(teams, self.lanes.len().saturating_mul(cost));
        let cut = if teams < 4 * ctx.executor.threads() { ctx } else { &inside };
        // Lanes of like length end where the processor predicts it, in every loop of a run.
        let order = self.lanes.by_length();
        let unit = if order.is_some() { WINDOW } else { 1 };
        let rounded = |lane: usize| lane.next_multiple_of(unit).min(self.lanes.count());
        let shares = self.lanes.split(cut, cost).into_iter();
        let shares = shares.map(|lanes| rounded(lanes.start)..rounded(lanes.end));
        let shares: Vec<_> = shares.filter(|lanes| !lanes.is_empty()).collect();
        let threads = if shares.len() > 1 { ctx } else { &across };
        let tasks =
            (0..teams).flat_map(|team| shares.iter().map(move |lanes| (team, lanes.clone())));
        threads.map(tasks, |(number, lanes)| {
            ctx.check_interrupt()?;
            let team =
                Team { number, member: number / each, first_head: number % each * self.heads };
            with_simd!(ctx.isa, simd => self.task(simd, team, lanes, order))
        })?;
        Ok(())
    }

    #[inline(always)]
    fn task<S: Simd>(
        &self,
        simd: S,
        team: Team,
        mut lanes: Range<usize>,
        order: Option<&Schedule>,
    ) -> Result<()> {
        let (mut buffers, mut batch) = (Buffers::default(), Batch::new::<S>(self, team));
        let mut order = order.map(|order| order.within(&lanes).iter());
        let mut next = || match &mut order {
            Some(order) => order.next().map(|&lane| lane as usize),
            None => lanes.next(),
        };
        while batch.take::<S>(&mut next)? {
            for run in batch.runs() {
                let mut work = buffers.fitted(self, run.room)?;
                match (self.saved, self.direction) {
                    (Saved::Handed(all), Direction::Keys) => run.receive(simd, all, &mut work),
                    _ => self.weights(simd, &run, &mut work),
                }
                if let (Saved::Handed(all), Direction::Queries) = (self.saved, self.direction) {
                    run.hand_over(simd, all, &work);
                }
                // Side 0 is weighted by the gradients of the scores.
                for (side, out) in self.sums.into_iter().enumerate() {
                    let Some(out) = out else { continue };
                    run.sums(
                        simd,
                        side,
                        if side == 0 { work.gradients } else { work.weights },
                        out,
                    );
                }
            }
        }
        finish_streaming();
        Ok(())
    }

    /// Computes a run's softmax weights and, in the backward passes, the gradients of its scores.
    #[inline(always)]
    fn weights<S: Simd>(&self, simd: S, run: &Run<T>, work: &mut Work<T>) {
        let (Team { member, first_head, .. }, slots) = (run.team, self.lanes.len());
        if let Some((base, bias)) = work.bias.as_mut().zip(self.attention.bias) {
            let numbers = bias.of(member, first_head);
            run.entries(|place, head, slot| base[place] = numbers[head * bias.step + slot]);
        }
        if let Some((kept, dropout)) = work.kept.as_mut().zip(self.attention.dropout) {
            let dropout = dropout(member).skip(first_head * slots);
            kept.fill(T::ZERO);
            run.entries(|place, head, slot| kept[place] = dropout.factor(head * slots + slot));
        }
        for side in (0..2).filter(|&side| self.own[side].is_some()) {
            run.products(simd, side, if side == 0 { work.scores } else { work.gradients });
        }
        match (self.saved, self.direction) {
            (Saved::Statistics(all), Direction::Keys) => {
                run.gather_statistics(simd, all, work.statistics);
                work.for_keys(simd, run);
            }
            _ => work.for_queries(simd, run),
        }
        if let Some(out) = self.bias_gradient {
            // SAFETY: the array has a number for each member, head and slot, and slots are a
            // permutation of the entries, so this one belongs to this task alone.
            run.entries(|place, head, slot| unsafe {
                out.at(member, 0, first_head + head).add(slot).write(work.weights[place]);
            });
        }
    }
}
