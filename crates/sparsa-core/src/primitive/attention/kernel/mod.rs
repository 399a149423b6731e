//! Attention, `softmax(scores + bias) · V` over the stored entries of each row, and its gradients.
//!
//! There are two kernels, and neither stores the scores for the backward pass. Where neighbouring rows
//! share most of their keys, [`panels`] computes one head at a time by small dense products. For any
//! other mask, [`scattered`] takes several heads of a few rows, entry by entry.

mod operand;
mod panels;
mod scattered;

use pulp::Simd;
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::pattern::{Lanes, Panels};
use sparsa_base::simd::real::Real;

use self::operand::Target;
pub use self::operand::{Number, Operand};
use super::Score;
use super::dropout::Dropout;

/// The operands of attention.
pub struct Attention<'a, T> {
    pub score: Score,
    /// The rows of the mask.
    pub rows: &'a Lanes,
    /// The rows as panels, if the scores are products and the mask is dense enough.
    pub panels: Option<&'a Panels>,
    /// The size of the batch.
    pub members: usize,
    pub heads: usize,
    pub queries: Operand<'a, T>,
    /// The keys and values may be 16-bit floats in a forward pass of product scores without panels.
    pub keys: Operand<'a, T>,
    pub values: Operand<'a, T>,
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

impl<'a, T> Bias<'a, T> {
    /// The numbers from those of one head on.
    fn of(self, member: usize, head: usize) -> &'a [T] {
        &self.numbers[(self.start)(member) + head * self.step..]
    }
}

/// Where the gradients go. Each is row-major, in the shape of its operand.
pub struct GradientOutputs<'a, T> {
    pub queries: &'a mut [T],
    pub keys: &'a mut [T],
    pub values: &'a mut [T],
    /// `[members, heads, slots]`, if it is wanted.
    pub bias: Option<&'a mut [T]>,
}

/// [`GradientOutputs`], shared among tasks. The bias has one row, as wide as the slots.
struct Gradients<'a, T> {
    queries: Target<'a, T>,
    keys: Target<'a, T>,
    values: Target<'a, T>,
    bias: Option<Target<'a, T>>,
}

impl<T: Real> Attention<'_, T> {
    /// The width of the queries and keys, and that of the values.
    fn widths(&self) -> [usize; 2] {
        [self.queries.width, self.values.width]
    }

    fn target<'b>(&self, array: &'b mut [T], rows: usize, width: usize) -> Target<'b, T> {
        Target::new(array, [self.members, rows, self.heads, width])
    }

    /// Checks the sizes on which the unchecked loops rely.
    fn check(&self) {
        let sizes = |rows: usize| [self.members, rows, self.heads];
        assert!(self.queries.sizes() == sizes(self.rows.count()));
        assert!(self.keys.width == self.queries.width);
        assert!([self.keys.sizes(), self.values.sizes()] == [sizes(self.rows.extent()); 2]);
    }
}

impl<T: Number> Attention<'_, T> {
    /// Computes the result.
    ///
    /// Panels multiply by zeros where nothing is stored, which turns an infinity into NaN. So a result
    /// that is not finite is computed again without them.
    pub fn forward(&self, ctx: &Context, out: &mut [T]) -> Result<()> {
        self.check();
        let out = self.target(out, self.rows.count(), self.values.width);
        match self.panels {
            Some(all) if panels::forward(ctx, self, all, &out)? => Ok(()),
            _ => scattered::forward(ctx, self, &out),
        }
    }

    /// Computes the gradients, from the cotangent of the result. `columns` gives the mask by columns.
    pub fn gradients<'b>(
        &self,
        ctx: &Context,
        columns: impl FnOnce() -> Result<&'b Lanes>,
        cotangent: &Operand<T>,
        GradientOutputs { queries, keys, values, bias }: GradientOutputs<T>,
    ) -> Result<()> {
        self.check();
        assert!(cotangent.sizes() == self.queries.sizes() && cotangent.width == self.values.width);
        let [width, value_width] = self.widths();
        let out = Gradients {
            queries: self.target(queries, self.rows.count(), width),
            keys: self.target(keys, self.rows.extent(), width),
            values: self.target(values, self.rows.extent(), value_width),
            bias: bias.map(|bias| self.target(bias, 1, self.rows.len())),
        };
        match self.panels {
            Some(all) if panels::gradients(ctx, self, all, cotangent, &out)? => Ok(()),
            _ => scattered::gradients(ctx, self, columns()?, cotangent, &out),
        }
    }
}

/// Replaces numbers that are at most zero by their exponentials.
#[inline(always)]
fn exponentiate_each<T: Real, S: Simd>(simd: S, vectors: &mut [T::Vector<S>]) {
    let (fours, rest) = vectors.as_chunks_mut::<4>();
    for four in fours {
        *four = T::exp_vectors(simd, *four);
    }
    for one in rest {
        [*one] = T::exp_vectors(simd, [*one]);
    }
}
