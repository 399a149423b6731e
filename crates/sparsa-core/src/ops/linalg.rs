//! Solves and determinants, over the last two dimensions of a tensor.

use std::sync::Arc;

use super::Planned;
use super::builder::{Builder, Sparse, Value, plan};
use crate::error::{Error, Result};
use crate::executor::Context;
use crate::linalg::{Algorithm, Linalg, Method, Quantity, Solver};
use crate::program::Var;
use crate::shape;
use crate::structure::{Operand, Structure};
use crate::typing::Typing;

/// The shape of the batch of matrices that `a` is, and their order.
fn matrices(a: &Structure) -> Result<(Vec<usize>, usize)> {
    match a.shape()[..] {
        [ref batch @ .., rows, cols] if rows == cols => Ok((batch.to_vec(), rows)),
        _ => Err(Error::shape("A", &a.shape(), "it must be a square matrix or a batch of them")),
    }
}

/// Solves `a x = rhs`. The result is dense.
///
/// `rhs` holds vectors if it has one dimension, or the shape of `a` without its last; otherwise it
/// holds matrices. Batch dimensions broadcast.
pub fn solve(ctx: &Context, a: &Structure, rhs: &Operand, method: Method) -> Result<Planned> {
    plan(ctx, "solve", |b| {
        let (a, rhs) = (b.sparse(a), b.operand(rhs));
        let a = b.matrices(a)?;
        b.solve(
            &Solver::new(ctx, "solve", a.pattern(), Algorithm::Solve(method.checked()?))?,
            &a,
            rhs,
        )
    })
}

/// Factorises `a`, or says why it cannot. The result is empty.
///
/// The residuals of its run are the factors, for the runs of [`solve`].
pub fn factorize(ctx: &Context, a: &Structure, method: Method) -> Result<Planned> {
    plan(ctx, "factorize", |b| {
        let (sparse, (batch, order)) = (b.sparse(a), matrices(a)?);
        let a = b.matrices(sparse)?;
        let solver =
            Solver::new(ctx, "factorize", a.pattern(), Algorithm::Solve(method.checked()?))?;
        let shape = [&vec![1; batch.len()][..], &[order, 0]].concat();
        let nothing = b.constant(Arc::default(), shape);
        b.solve(&solver, &a, nothing.into())
    })
}

/// Like [`solve`], reading only one triangle of `a`, and not its diagonal if that is `unit`.
pub fn solve_triangular(
    ctx: &Context,
    a: &Structure,
    rhs: &Operand,
    upper: bool,
    unit: bool,
) -> Result<Planned> {
    const NAME: &str = "solve_triangular";
    plan(ctx, NAME, |b| {
        let (sparse, rhs) = (b.sparse(a), b.operand(rhs));
        let (sparse, gap) = (b.matrices(sparse)?, i64::from(unit));
        let band = if upper { [gap, i64::MAX] } else { [i64::MIN, -gap] };
        let triangle = b.band(sparse, band)?;
        let solver =
            Solver::new(ctx, NAME, triangle.pattern(), Algorithm::triangular(upper, unit))?;
        b.solve(&solver, &triangle, rhs)
    })
}

/// The logarithm of the determinant of each matrix. It is an error if there is none.
pub fn logdet(ctx: &Context, a: &Structure) -> Result<Planned> {
    plan(ctx, "logdet", |b| {
        let (solver, values) = b.determinants("logdet", a)?;
        let log = b.linalg(Linalg::new(&solver, Quantity::LogDet, true), &values)?;
        Ok(log.reshaped(matrices(a)?.0))
    })
}

/// [`Quantity::Sign`] and [`Quantity::LogDet`] of each matrix, along a new first dimension.
///
/// For a complex type the front end moves the angle: the results are `sign · exp(i · Im log)` and
/// `Re log`.
pub fn slogdet(ctx: &Context, a: &Structure) -> Result<Planned> {
    plan(ctx, "slogdet", |b| {
        let (solver, values) = b.determinants("slogdet", a)?;
        let row = [&[1][..], &matrices(a)?.0].concat();
        let mut part = |quantity| {
            let part = b.linalg(Linalg::new(&solver, quantity, false), &values);
            part.map(|part| part.reshaped(row.clone()))
        };
        let parts = [part(Quantity::Sign)?, part(Quantity::LogDet)?];
        b.concat(&parts, 0)
    })
}

impl Builder<'_> {
    /// Checks that `a` is square, and makes its last two dimensions sparse.
    fn matrices(&mut self, a: Sparse) -> Result<Sparse> {
        let lead = matrices(&a.structure)?.0.len();
        self.typing = Typing::Fraction;
        self.absorb(a, lead..lead + 2)
    }

    /// Declares the operand `a`, and gives its plan, and its factors with its values.
    fn determinants(
        &mut self,
        name: &'static str,
        a: &Structure,
    ) -> Result<(Arc<Solver>, [Var; 2])> {
        let a = self.sparse(a);
        let a = self.matrices(a)?;
        let solver = Solver::new(self.ctx, name, a.pattern(), Algorithm::Determinant)?;
        let factors = self.factorize(&solver, &a.flat());
        Ok((solver, [factors, a.flat()]))
    }

    fn solve(&mut self, solver: &Arc<Solver>, a: &Sparse, rhs: Value) -> Result<Var> {
        let (shape, given, (own, order)) = (a.shape(), rhs.shape(), matrices(&a.structure)?);
        let is_vector = given.len() == 1 || given == shape[..shape.len() - 1];
        let columns = [&given[..], if is_vector { &[1] } else { &[] }].concat();
        let refused = |rule| Error::mismatch(&shape, &given, rule);
        let (theirs, width) = match columns[..] {
            [ref batch @ .., rows, width] if rows == order => (batch, width),
            _ => return Err(refused("b must have as many rows as A")),
        };
        let batch = shape::broadcast(&own, theirs)
            .map_err(|_| refused("their batch dimensions must broadcast"))?;
        let rhs = match rhs {
            Value::Dense(array) => array,
            Value::Sparse(sparse) => self.densify(&sparse)?,
        };

        // A batch dimension that only `b` has joins its columns. One that is sparse in `a` joins
        // the rows, of a block-diagonal matrix.
        let (lead, result) = (batch.len(), [&batch[..], &[order, width]].concat());
        let start = lead - own.len() + a.structure.batch.len();
        let own = shape::padded(&own, lead);
        let (mut features, kept): (Vec<_>, Vec<_>) = (0..lead).partition(|&dim| own[dim] == 1);
        let (members, blocks) = kept.split_at(kept.partition_point(|&dim| dim < start));
        let rows = [blocks, &[lead]].concat();
        features.push(lead + 1);
        let axes = [members, &rows, &features].concat();
        let size = |dims: &[usize]| shape::count(&shape::select(&result, dims));
        let (members, member) = (shape::select(&result, members), [size(&rows)?, size(&features)?]);

        let rhs = self.expand(&rhs.reshaped(columns.clone()), &result);
        let rhs = self.permute(&rhs, &axes).reshaped([&members[..], &member].concat());
        let values = a.flat().reshaped([&members[..], &[a.pattern().nnz()]].concat());
        let inputs = [self.factorize(solver, &values), values, rhs];
        let x = self.linalg(Linalg::new(solver, Quantity::Solve, false), &inputs)?;
        let x = self.permute(&x.reshaped(shape::select(&result, &axes)), &shape::inverse(&axes));
        Ok(x.reshaped(&result[..result.len() - usize::from(is_vector)]))
    }
}
