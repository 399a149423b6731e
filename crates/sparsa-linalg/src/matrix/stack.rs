//! The square matrices of a batched pattern, and the loop over them.
//!
//! A batch has two parts. The sparse leading dimensions of a pattern form a *stack* of matrices
//! with patterns of their own. The dense leading axes of the values are *members*, each with
//! values for the whole stack. Matrices are numbered by member first.

use std::ops::Range;
use std::sync::Arc;

use sparsa_base::array::{Input, Output};
use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::error::Result;
use sparsa_base::executor::{Context, parts};
use sparsa_base::indices::Indices;
use sparsa_base::pattern::Pattern;
use sparsa_base::remap::Remap;
use sparsa_base::{memory, shape};
use sparsa_core::dense::over_members;
use sparsa_core::field::Field;
use sparsa_core::primitive::spmm::SpmmPlan;

use super::registry::Registry;
use super::square::SquarePattern;
use super::view::Matrix;

/// The square matrices of a pattern, one for each position in its leading dimensions. It is cached
/// with the pattern, and so are their symbolic analyses.
#[derive(Debug)]
pub(crate) struct MatrixStack {
    pub squares: Vec<SquarePattern>,
    /// The order of each matrix.
    pub order: usize,
    /// The product plan of the block diagonal matrix of the whole stack.
    pub whole: SpmmPlan,
    /// Gathers, from one number per matrix, one number per slot.
    pub owners: Remap,
    /// The id of the pattern.
    pub pattern: u64,
    pub registry: Registry,
}

/// The trailing axes of an array that belongs to a stack of matrices. Earlier axes are batch axes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// `[nnz]`, like the values.
    PerEntry,
    /// `[rows, width]`, like a right-hand side. The rows of the matrices follow each other.
    PerRow,
    /// `[matrices]`, like a determinant.
    PerMatrix,
}

impl Extent {
    /// Splits a shape into its batch axes and its trailing axes.
    pub(crate) fn split(self, shape: &[usize]) -> (&[usize], &[usize]) {
        shape.split_at(shape.len() - if self == Self::PerRow { 2 } else { 1 })
    }
}

/// Computes one matrix's part of an output, from its number, the matrix, and its operands.
pub(crate) type MatrixBody<'a, T> =
    dyn Fn(&Context, usize, Matrix<T>, &[&[T]], &mut [T]) -> Result<()> + Sync + 'a;

impl MatrixStack {
    /// The cached stack of `pattern`, whose last two dimensions must be equal.
    pub fn of(ctx: &Context, pattern: &Pattern) -> Result<Arc<Self>> {
        pattern.cached("solver", &[], &[], || Self::new(ctx, pattern).map(Arc::new))
    }

    fn new(ctx: &Context, pattern: &Pattern) -> Result<Self> {
        let (lead, matrix) = pattern.shape().split_at(pattern.ndim() - 2);
        let (order, count, nnz) = (matrix[0], shape::count(lead)?, pattern.nnz());
        let (rows, cols) = ([lead, &[order, 1]].concat(), [lead, &[1, order]].concat());
        let whole = SpmmPlan::over(ctx, pattern, &rows, &cols, true)?;
        let mut squares = memory::reserved(count)?;
        let owners = if count == 1 {
            let plan = SpmmPlan::over(ctx, pattern, &rows, &cols, false)?;
            squares.push(SquarePattern::new(plan, 0..nnz));
            Indices::from_fn(nnz, 0, |_| 0)?
        } else {
            // Only COO has sparse leading dimensions, so the slots of each matrix are contiguous.
            let entries = pattern.entries(ctx)?;
            let owners = entries.offsets_in(ctx, &[lead, &[1, 1]].concat())?;
            for square in 0..count {
                let [start, end] = [square, square + 1].map(|k| owners.lower_bound(0..nnz, k));
                let position = |k| [0, 1].map(|axis| entries.at(lead.len() + axis, start + k));
                let plan = SquarePattern::of(ctx, order, end - start, position)?.plan;
                squares.push(SquarePattern::new(plan, start..end));
            }
            owners
        };
        let (owners, registry) = (Remap::gather(count, owners), Registry::default());
        Ok(Self { squares, order, whole, owners, pattern: pattern.id(), registry })
    }

    /// The number of matrices in an array of `values`.
    pub fn count_in(&self, values: Input) -> Result<usize> {
        let members = shape::count(Extent::PerEntry.split(values.shape()).0)?;
        shape::count(&[members, self.squares.len()])
    }

    /// The matrix with this `number` among the `count` matrices whose values are `values`.
    pub fn matrix<'a, T>(&'a self, values: &'a [T], number: usize, count: usize) -> Matrix<'a, T> {
        let (member, square) = (number / self.squares.len(), number % self.squares.len());
        let square = &self.squares[square];
        let values = &values[member * self.whole.nnz()..][square.slots.clone()];
        Matrix { square, values, member: (count > 1).then_some(number) }
    }

    /// The trailing axes of an array with this `extent`.
    pub fn trailing_shape(&self, extent: Extent, width: usize) -> Vec<usize> {
        match extent {
            Extent::PerEntry => vec![self.whole.nnz()],
            Extent::PerRow => vec![self.whole.shape()[0], width],
            Extent::PerMatrix => vec![self.squares.len()],
        }
    }

    /// The elements of one member of an array that belong to the matrix `square`.
    fn part(&self, extent: Extent, square: usize, width: usize) -> Range<usize> {
        match extent {
            Extent::PerEntry => self.squares[square].slots.clone(),
            Extent::PerRow => square * self.order * width..(square + 1) * self.order * width,
            Extent::PerMatrix => square..square + 1,
        }
    }

    /// Runs `body` on each matrix of `values`, in parallel. The batch axes of all arrays broadcast
    /// as in [`over_members`]. `cost` is the work per stored entry.
    pub fn for_each_matrix<T: Field>(
        &self,
        ctx: &Context,
        values: Input,
        operands: &[(Input, Extent)],
        (out, extent): (Output, Extent),
        cost: usize,
        body: &MatrixBody<T>,
    ) -> Result<()> {
        let (mut batches, mut width) = (vec![Extent::PerEntry.split(values.shape()).0], 0);
        let mut arrays = Vec::with_capacity(operands.len());
        for (input, extent) in operands {
            let (batch, trailing) = extent.split(input.shape());
            width = trailing.get(1).copied().unwrap_or(width);
            batches.push(batch);
            arrays.push((input.as_slice::<T>()?, shape::count(trailing)?, *extent));
        }
        let (count, squares) = (self.count_in(values)?, self.squares.len());
        let (values, work) = (values.as_slice::<T>()?, self.whole.nnz().saturating_mul(cost));
        let batch = extent.split(out.shape()).0;
        over_members(ctx, &batches, batch, work, out.into_slice()?, |ctx, members, out| {
            let (outside, inside) = ctx.nest(squares, work / squares);
            let ranges = (0..squares).map(|square| self.part(extent, square, width)).collect();
            let done = outside.map(parts(out, ranges, 1).enumerate(), |(square, (_, out))| {
                let own =
                    arrays.iter().zip(&members[1..]).map(|(&(array, len, extent), member)| {
                        &array[member * len..][self.part(extent, square, width)]
                    });
                let (own, number) = (Vec::from_iter(own), members[0] * squares + square);
                body(&inside, number, self.matrix(values, number, count), &own, out)
            });
            done.map(drop)
        })
    }
}

impl Weigh for MatrixStack {
    fn weigh(&self, scale: &mut Scale) {
        self.squares.weigh(scale);
        self.whole.weigh(scale);
        self.owners.weigh(scale);
    }
}
