//! The product, the variance and the standard deviation, from primitives that have derivatives of every order.

use std::sync::Arc;

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::indices::{Indices, at_or_identity, offsets};
use sparsa_base::memory;
use sparsa_base::remap::Remap;
use sparsa_base::structure::Structure;
use sparsa_base::typing::Typing;

use super::grouping::{Grouping, Over, Parts};
use crate::dense::Arithmetic::{Add, Div, Mul, Sub};
use crate::ops::Planned;
use crate::ops::planner::{Planner, Value, plan};
use crate::primitive::softmax::Segments;
use crate::program::Var;

/// The product, with unstored positions as zeros. With `stored` it is that of the stored
/// entries, 1 where there is none, and dense.
pub fn prod(ctx: &Context, a: &Structure, over: Over, stored: bool) -> Result<Planned> {
    plan(ctx, "prod", |b| {
        let values = b.sparse(a).flat();
        b.typing = Typing::Count;
        let fills = |positions| stored || positions == 0.0;
        b.reduction(a, over, fills, |b, groups| b.prod(&values, groups, stored))
    })
}

/// Which terms a variance has, and what it divides by.
#[derive(Debug, Clone, Copy)]
pub struct Variance {
    /// The divisor is the number of terms less this.
    pub correction: f64,
    /// Whether the terms are the stored entries alone. A group without any then gives 0.
    pub stored: bool,
}

/// The variance. That of a complex tensor is the sum of those of its parts.
pub fn var(
    ctx: &Context,
    a: &Structure,
    parts: Parts,
    over: Over,
    kind: Variance,
) -> Result<Planned> {
    plan(ctx, "var", |b| b.variance_power(a, parts, over, kind, 1.0))
}

/// The square root of [`var`]. Its derivatives are zero where it is zero.
pub fn std(
    ctx: &Context,
    a: &Structure,
    parts: Parts,
    over: Over,
    kind: Variance,
) -> Result<Planned> {
    plan(ctx, "std", |b| b.variance_power(a, parts, over, kind, 0.5))
}

impl Planner<'_> {
    /// Multiplies neighbours, round after round, so that no derivative divides by a factor.
    fn prod(&mut self, values: &Var, groups: &Grouping, stored: bool) -> Result<Var> {
        let (ctx, segments, positions) = (self.ctx, groups.segments()?, groups.positions());
        let all_values = self.segmented(values, groups, &segments)?;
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

    /// Declares the operands, and gives their variance to the power `exponent`.
    fn variance_power(
        &mut self,
        a: &Structure,
        parts: Parts,
        over: Over,
        kind: Variance,
        exponent: f64,
    ) -> Result<Value> {
        let parts = self.real_parts(a, parts);
        let fills = |positions| !kind.stored && positions <= kind.correction.max(0.0);
        self.reduction(a, over, fills, |b, groups| {
            if !kind.correction.is_finite() {
                return Err(Error::value("correction", kind.correction, "it must be finite"));
            }
            let mut sum = None;
            for part in &parts {
                let variance = b.variance(part, groups, kind)?;
                b.accumulate(&mut sum, variance)?;
            }
            let variance = sum.expect("there is a part");
            Ok(if exponent == 1.0 { variance } else { b.power(&variance, exponent) })
        })
    }

    /// The variance of each group, in two passes, which lose nothing to cancellation.
    fn variance(
        &mut self,
        values: &Var,
        groups: &Grouping,
        Variance { correction, stored }: Variance,
    ) -> Result<Var> {
        let (segments, positions) = (groups.segments()?, groups.positions());
        let values = self.segmented(values, groups, &segments)?;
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
