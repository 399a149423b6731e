//! The product and the variance, from primitives that have derivatives of every order.

use std::sync::Arc;

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::indices::{Indices, at_or_identity, offsets};
use sparsa_base::memory;
use sparsa_base::remap::Remap;
use sparsa_base::structure::Structure;
use sparsa_base::typing::Typing;

use super::grouping::{Grouping, Over};
use crate::dense::Arithmetic::{Add, Div, Mul, Sub};
use crate::ops::Planned;
use crate::ops::planner::{Planner, Sparse};
use crate::primitive::softmax::Segments;
use crate::program::Var;

/// The product, with unstored positions as zeros. With `stored` it is that of the stored
/// entries, 1 where there is none, and dense.
pub fn prod(ctx: &Context, a: &Structure, over: Over, stored: bool) -> Result<Planned> {
    over.plan(
        ctx,
        "prod",
        a,
        |positions| stored || positions == 0.0,
        |b, sparse, groups| {
            b.typing = Typing::Count;
            b.prod(sparse, groups, stored)
        },
    )
}

/// The sum of squared distances from the mean, over the number of terms less `correction`. With
/// `stored` it ranges over stored entries, and is 0 where there is none.
pub fn var(
    ctx: &Context,
    a: &Structure,
    over: Over,
    (correction, stored): (f64, bool),
) -> Result<Planned> {
    let fills = |positions| !stored && positions <= correction.max(0.0);
    over.plan(ctx, "var", a, fills, |b, sparse, groups| {
        (b.typing, b.real_only) = (Typing::Fraction, true);
        if !correction.is_finite() {
            return Err(Error::value("correction", correction, "it must be finite"));
        }
        b.variance(sparse, groups, correction, stored)
    })
}

impl Planner<'_> {
    /// Multiplies neighbours, round after round, so that no derivative divides by a factor.
    fn prod(&mut self, sparse: &Sparse, groups: &Grouping, stored: bool) -> Result<Var> {
        let (ctx, segments, positions) = (self.ctx, groups.segments()?, groups.positions());
        let all_values = self.segmented(sparse, groups, &segments)?;
        let (mut values, (all, order)) = (all_values.clone(), segments.members());
        let counts = |&group: &usize| stored || segments.size(group) as f64 == positions;
        let mut counted = Vec::new();
        (0..segments.count()).filter(counts).try_for_each(|g| memory::push(&mut counted, g))?;
        let mut factors =
            memory::collected(counted.iter().map(|&g| offsets::span(all, &(g..g + 1))))?;
        let (one, mut order) = (self.full(1.0, &[values.shape[0], 1, values.shape[2]]), order);
        loop {
            let halves = |line: usize| factors[line].len().div_ceil(2).max(1);
            let (next, spare) = (offsets::of_lengths(factors.len(), halves)?, values.shape[1]);
            let (line_of, padded) =
                (offsets::expand(ctx, &next)?, self.concat(&[values, one.clone()], 1)?);
            let [left, right] = [0, 1].map(|side| {
                let sources = Indices::tabulate(ctx, line_of.len(), spare + 1, |pair| {
                    let line = line_of.at(pair);
                    let factor = factors[line].clone().nth(2 * (pair - next.at(line)) + side);
                    factor.map_or(spare, |factor| at_or_identity(order, factor))
                });
                sources.map(|sources| self.remapped(&Remap::gather(spare + 1, sources), &padded))
            });
            (values, order) = (self.arithmetic(Mul, &left?, &right?)?, None);
            if line_of.len() == factors.len() {
                break;
            }
            for (line, factors) in factors.iter_mut().enumerate() {
                *factors = offsets::span(&next, &(line..line + 1));
            }
        }
        let places = Indices::from_slice(&counted, segments.count())?;
        let products =
            self.remapped(&Remap::gather(segments.count(), places).transposed(), &values);
        if stored {
            return Ok(products);
        }
        // Each factor meets the unstored zero by itself, so only one that is not finite gives NaN.
        let (zero, zeros) = (
            self.full(0.0, &[]),
            groups.per_group("has zeros", |size| f64::from(u8::from(size < positions)))?,
        );
        let vanished = self.arithmetic(Mul, &all_values, &zero)?;
        let (vanished, zeros) = (self.remapped(segments.sums(), &vanished), self.column(zeros));
        let vanished = self.gate(true, &zeros, &vanished)?;
        self.arithmetic(Add, &products, &vanished)
    }

    /// The sum of each segment. That of a single one is pairwise, since it may be very long.
    fn totals(&mut self, segments: &Segments, values: &Var) -> Var {
        match segments.count() {
            1 => self.sum(values, &[1]),
            _ => self.remapped(segments.sums(), values),
        }
    }

    /// In two passes, which lose nothing to cancellation.
    fn variance(
        &mut self,
        sparse: &Sparse,
        groups: &Grouping,
        correction: f64,
        stored: bool,
    ) -> Result<Var> {
        let (segments, positions) = (groups.segments()?, groups.positions());
        let values = self.segmented(sparse, groups, &segments)?;
        let freedom = |count: f64| (count - correction).max(0.0);
        let [counts, divisors] = if stored {
            let sizes = (0..segments.count()).map(|group| segments.size(group) as f64);
            let divisors = sizes.map(|size| if size == 0.0 { 1.0 } else { freedom(size) });
            [
                groups.per_group("counts", |size| size.max(1.0))?,
                Arc::new(memory::collected(divisors)?),
            ]
        } else {
            [positions, freedom(positions)].map(|number| Arc::new(vec![number]))
        };
        let (total, counts) = (self.totals(&segments, &values), self.column(counts));
        let mean = self.arithmetic(Div, &total, &counts)?;
        let means = self.remapped(&segments.sums().transposed(), &mean);
        let distances = self.arithmetic(Sub, &values, &means)?;
        let squares = self.arithmetic(Mul, &distances, &distances)?;
        let mut squares = self.totals(&segments, &squares);
        if !stored {
            let zeros = self.column(groups.per_group("zeros", |size| positions - size)?);
            let share = self.arithmetic(Mul, &mean, &zeros)?;
            let share = self.arithmetic(Mul, &share, &mean)?;
            squares = self.arithmetic(Add, &squares, &share)?;
        }
        let divisors = self.column(divisors);
        self.arithmetic(Div, &squares, &divisors)
    }
}
