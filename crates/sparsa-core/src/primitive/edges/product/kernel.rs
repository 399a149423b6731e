//! The kernel of a [`Product`].

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::memory::Buffer;

use super::Product;
use crate::dense::{self, CHEAP, Runs};
use crate::primitive::edges::dispatch::Kernel;
use crate::primitive::edges::kernel::rows::{Rows, RowsMut, Step, dot};
use crate::primitive::edges::kernel::{Block, Number, Operand, Traversal};
use crate::primitive::edges::list::EdgeList;
use crate::primitive::edges::{At, Filter, Message};
use crate::primitive::spmm::kernel::spmm;

/// The terms of a product, without the division by ties or by degrees.
struct Terms<'a, T> {
    /// The first factor, which has all the features. `None` stands for ones.
    a: Option<Operand<'a, T>>,
    b: Option<Operand<'a, T>>,
    ones: Vec<T>,
    /// The message with its arrays.
    filter: Option<(&'a Message, &'a [&'a [T]])>,
    /// The extreme of each target. Without it, the filter passes what is positive.
    extremes: Option<Operand<'a, T>>,
}

impl<T: Number> Terms<'_, T> {
    fn ones(&self) -> Rows<'_, T> {
        Rows { stride: 0, ..Rows::consecutive(&self.ones, self.ones.len()) }
    }

    fn factors<'s>(&'s self, block: &Block<'s>) -> (Rows<'s, T>, Option<Rows<'s, T>>) {
        (self.a.map_or_else(|| self.ones(), |a| block.rows(a)), self.b.map(|b| block.rows(b)))
    }

    /// Writes each edge's term to `out`. It may overwrite `room`.
    fn write(&self, block: &Block, out: &mut RowsMut<T>, room: &mut RowsMut<T>) {
        let (isa, (mut a, b)) = (block.isa, self.factors(block));
        let Some((message, arrays)) = self.filter else {
            return match b {
                Some(b) => Step::Mul.binary(isa, out, a, b),
                None => Step::Copy.unary(isa, out, a),
            };
        };
        if let Some(b) = b {
            Step::Mul.binary(isa, room, a, b);
            a = room.written();
        }
        block.send(message, arrays, out);
        match self.extremes {
            Some(extremes) => Step::IfTie.binary(isa, out, a, block.rows(extremes)),
            None => Step::IfPositive.unary(isa, out, a),
        }
    }

    /// Adds each edge's term to `out`.
    fn add(&self, block: &Block, out: &mut RowsMut<T>, scratch: &mut [T]) {
        match (self.filter, self.factors(block)) {
            (None, (a, None)) => Step::Sum.unary(block.isa, out, a),
            (None, (a, Some(b))) => Step::SumMul.binary(block.isa, out, a, b),
            _ => {
                let [mut terms, mut room] = block.scratch(scratch);
                self.write(block, &mut terms, &mut room);
                Step::Sum.unary(block.isa, out, terms.written());
            }
        }
    }

    /// Writes the sum of each edge's terms within each head to `out`.
    fn reduce(&self, block: &Block, out: &mut RowsMut<T>, scratch: &mut [T]) {
        if let (None, (a, Some(b))) = (self.filter, self.factors(block)) {
            return dot(block.isa, out, a, b);
        }
        let [mut terms, mut room] = block.scratch(scratch);
        self.write(block, &mut terms, &mut room);
        dot(block.isa, out, terms.written(), self.ones());
    }

    /// The sums `by` one end as a sparse matrix product, if each edge has one weight and that pays.
    fn by_spmm(&self, on: Traversal, by: At, out: &mut [T]) -> Result<bool> {
        let (Traversal { ctx, list, edges }, width) = (on, on.edges.width);
        let is_weighted_sum = self.filter.is_none() && self.b.is_none_or(|b| b.1.len == 1);
        let pays = T::DTYPE.is_float() && width > 1 && !on.is_small();
        let Some(Operand(x, from)) = self.a.filter(|_| is_weighted_sum && pays) else {
            return Ok(false);
        };
        let (order, matrix) = (&list.sorted(ctx, by)?.order, list.matrix(ctx, by, from.at)?);
        let mut copy = Buffer::new(order.len(), size_of::<T>())?;
        let weights = match (self.b, &order.edges) {
            (Some(weights), None) => weights.0,
            (Some(weights), Some(edges)) => {
                edges.read_rows(ctx, bytemuck::cast_slice(weights.0), copy.as_mut_slice())?;
                copy.as_slice()
            }
            (None, _) => {
                copy.as_mut_slice().fill(T::from_real(1.0));
                copy.as_slice()
            }
        };
        let [rows, columns] = matrix.shape().map(|size| size * edges.width);
        out[rows..].fill(T::ZERO);
        spmm(ctx, matrix.by_row(ctx)?, width, weights, &x[..columns], &mut out[..rows])
            .map(|()| true)
    }
}

impl Product {
    /// The extreme of each target and feature, and how many messages tie for it.
    fn ties<T: Number>(&self, on: Traversal, arrays: &[&[T]]) -> Result<Option<[Buffer; 2]>> {
        let Some((message, filter)) = self.filter.filter(|own| own.1 != Filter::Positive) else {
            return Ok(None);
        };
        let new = || Buffer::new(self.edges.targets, self.edges.width * size_of::<T>());
        let (mut extremes, mut counts) = (new()?, new()?);
        on.extremes((&message, filter), arrays, extremes.as_mut_slice())?;
        let found = Operand(extremes.as_slice(), self.edges.full(At::Target));
        on.sum::<T>(At::Target, counts.as_mut_slice(), &|block, out, scratch| {
            let [mut room, _] = block.scratch(scratch);
            let messages = block.messages(&message, arrays, &mut room);
            Step::CountTies.binary(block.isa, out, messages, block.rows(found));
        })?;
        Ok(Some([extremes, counts]))
    }
}

impl Kernel for Product {
    fn compute<T: Number>(
        &self,
        ctx: &Context,
        list: &EdgeList,
        arrays: &[&[T]],
        out: &mut [T],
    ) -> Result<()> {
        let (on, width) = (Traversal { ctx, list, edges: &self.edges }, self.edges.width);
        let (factors, message) = arrays.split_at(self.factors.len());
        let mut factors: Vec<_> =
            factors.iter().zip(&self.factors).map(|(&data, &place)| Operand(data, place)).collect();
        let ties = self.ties(on, message)?;
        // The division by ties or degrees is applied to the one array that lies at the targets.
        let share = |rows: &[T], shares: &mut [T]| {
            let Some([_, counts]) = &ties else {
                shares.copy_from_slice(rows);
                return on.average(shares);
            };
            let runs = Runs::broadcast(&[rows.len()], [&[rows.len()]; 2]);
            dense::zip(ctx, (&runs, [rows, counts.as_slice()]), shares, CHEAP, |x: T, count| {
                if count == T::ZERO { x } else { x.over(count) }
            })
        };
        let (is_shared, mut shares) = (self.mean || ties.is_some(), None);
        if let Some(factor) = factors.iter_mut().find(|own| is_shared && own.1.at == At::Target) {
            let shares = shares.insert(Buffer::new(factor.0.len(), size_of::<T>())?);
            share(factor.0, shares.as_mut_slice())?;
            factor.0 = shares.as_slice();
        }

        // The widest factor comes first, and at width 1 the one that is not a weight.
        factors.sort_by_key(|own| (own.1.len < width, own.1.at == At::Edge));
        let has_full = factors[0].1.len == width;
        let needs_ones = !has_full || self.result.len < width;
        let terms = Terms {
            a: has_full.then_some(factors[0]),
            b: factors.get(usize::from(has_full)).copied(),
            ones: vec![T::from_real(1.0); if needs_ones { width } else { 0 }],
            filter: self.filter.as_ref().map(|own| (&own.0, message)),
            extremes: ties
                .as_ref()
                .map(|own| Operand(own[0].as_slice(), on.edges.full(At::Target))),
        };
        let sum = |by: At, out: &mut [T]| match terms.by_spmm(on, by, out)? {
            true => Ok(()),
            false => on.sum(by, out, &|block, out, scratch| terms.add(block, out, scratch)),
        };
        match self.result.at {
            At::Edge if self.result.len < width => {
                on.map(self.result.len, out, &|block, out, room| terms.reduce(block, out, room))
            }
            At::Edge => on.map(width, out, &|block, out, scratch| {
                terms.write(block, out, &mut block.scratch(scratch)[0]);
            }),
            At::Target if ties.is_some() => {
                let mut sums = Buffer::new(out.len(), size_of::<T>())?;
                sum(At::Target, sums.as_mut_slice())?;
                share(sums.as_slice(), out)
            }
            At::Target if self.mean => sum(At::Target, out).and_then(|()| on.average(out)),
            by => sum(by, out),
        }
    }
}
