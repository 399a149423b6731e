//! Solves, determinants, selected inverses and samples of every matrix in a batch.

use std::ops::Range;
use std::sync::Arc;

use sparsa_base::array::{Input, Output};
use sparsa_base::element::Complex64;
use sparsa_base::error::{Error, Result, SolverError, named};
use sparsa_base::executor::{Context, parts};
use sparsa_base::remap::Remap;
use sparsa_base::shape;
use sparsa_core::dense::over_members;
use sparsa_core::field::{Field, with_field};
use sparsa_core::primitive::product::Product;
use sparsa_core::program::Residuals;

use crate::error::is_singular;
use crate::factors::{Factors, Inverse};
use crate::krylov::Request;
use crate::matrix::Matrix;
use crate::method::Purpose;
use crate::solver::{Algorithm, Solver};
use crate::{OnFailure, inverse, triangular};

/// What a [`Linalg`] computes from the values `a` of its matrix, which are `[nnz]`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Quantity {
    /// `x = A⁻¹ b` from `a` and `b`, which is `[rows, width]`. A guess like `b` may follow.
    Solve,
    /// The logarithm of the determinant of each matrix in the plan, as `[matrices]`. A real type
    /// gives the logarithm of the absolute value.
    LogDet,
    /// The determinant over the exponential of [`Self::LogDet`]: 0 for a singular matrix, −1 for a
    /// real one with a negative determinant, and otherwise 1. It has no derivative.
    Sign,
    /// `(A⁻¹ V₁ A⁻¹ ⋯ Vₘ A⁻¹)ᵀ` on the pattern, from `a` and any number of `vᵢ` like it.
    Inverse,
    /// `L⁻ᴴ z` from `a` and `z`, which is like `b`, for Cholesky's factor in the order of its analysis.
    Sample,
}

/// A quantity of the matrices on one pattern. Inputs may have leading batch axes, which broadcast to
/// those of the output.
#[derive(Debug, Clone)]
pub struct Linalg {
    solver: Arc<Solver>,
    quantity: Quantity,
    transposed: bool,
    purpose: Purpose,
    /// Whether a determinant without a logarithm is an error.
    strict: bool,
}

/// The inputs of one call, as members of their batches.
struct Operands<'a, T: Field> {
    batches: Vec<&'a [usize]>,
    data: Vec<&'a [T]>,
    factors: Option<Arc<Factors<T>>>,
    width: usize,
}

impl Linalg {
    pub(crate) fn new(solver: &Arc<Solver>, quantity: Quantity, strict: bool) -> Self {
        Self {
            solver: solver.clone(),
            quantity,
            transposed: false,
            purpose: Purpose::Value,
            strict,
        }
    }

    pub(crate) fn solver(&self) -> &Arc<Solver> {
        &self.solver
    }

    /// The factors for [`Self::run`], from the values of the matrices.
    pub fn factorize(&self, ctx: &Context, values: Input) -> Result<Residuals> {
        self.solver.factorize(ctx, &[values], &Residuals::default())
    }

    /// What it computes.
    pub fn quantity(&self) -> Quantity {
        self.quantity
    }

    /// The solve with the transposed matrix, on the same slots and factors.
    #[must_use]
    pub fn transposed(&self) -> Self {
        Self { transposed: !self.transposed, ..self.clone() }
    }

    /// The same solve for a derivative, in the right-hand side alone or `in_matrix` too.
    pub(crate) fn serving(self, in_matrix: bool) -> Self {
        let purpose = if in_matrix { Purpose::MatrixDerivative } else { Purpose::RhsDerivative };
        Self { purpose, ..self }
    }

    /// [`Quantity::Inverse`] on the same factors, which must show their pivots.
    #[must_use]
    pub fn inverse(&self) -> Self {
        Self::new(&self.solver, Quantity::Inverse, self.strict)
    }

    /// The product with the matrix that a solve inverts.
    pub fn product(&self) -> Product {
        let whole = &self.solver.stack.whole;
        Product::Spmm(if self.transposed { whole.transposed() } else { whole.clone() })
    }

    /// The remap that gives each slot the number that belongs to its matrix.
    pub fn owners(&self) -> &Remap {
        &self.solver.stack.owners
    }

    /// The number of trailing axes of the input numbered `input` that are not batch axes.
    fn rank(&self, input: usize) -> usize {
        if matches!(self.quantity, Quantity::Solve | Quantity::Sample) && input > 0 { 2 } else { 1 }
    }

    /// The batch shape of each input, and the width of a right-hand side.
    fn batches<'a>(&self, shapes: &[&'a [usize]]) -> Result<(Vec<&'a [usize]>, usize)> {
        let fits = match self.quantity {
            Quantity::Solve => matches!(shapes.len(), 2 | 3),
            Quantity::Sample => shapes.len() == 2,
            Quantity::LogDet | Quantity::Sign => shapes.len() == 1,
            Quantity::Inverse => !shapes.is_empty(),
        };
        if !fits {
            let expected = format!("{:?} takes another number", self.quantity);
            return Err(Error::value("the number of operands", shapes.len(), expected));
        }
        let (whole, last) = (&self.solver.stack.whole, shapes[shapes.len() - 1]);
        let width = last.last().copied().unwrap_or(0);
        let batches = shapes.iter().enumerate().map(|(input, found)| {
            let member = match self.rank(input) {
                1 => vec![whole.nnz()],
                _ => vec![whole.shape()[0], width],
            };
            let expected = || format!("the plan needs {member:?} last");
            found
                .strip_suffix(&*member)
                .ok_or_else(|| Error::shape("an operand", found, expected()))
        });
        Ok((batches.collect::<Result<_>>()?, width))
    }

    /// The shape of the output, for inputs of these shapes.
    pub fn output_shape(&self, shapes: &[&[usize]]) -> Result<Vec<usize>> {
        let ((batches, width), stack) = (self.batches(shapes)?, &self.solver.stack);
        let mut shape = batches.iter().try_fold(vec![], |all, one| shape::broadcast(&all, one))?;
        match self.quantity {
            Quantity::Solve | Quantity::Sample => shape.extend([stack.whole.shape()[0], width]),
            Quantity::LogDet | Quantity::Sign => shape.push(stack.squares.len()),
            Quantity::Inverse => shape.push(stack.whole.nnz()),
        }
        Ok(shape)
    }

    /// Computes the quantity, with the `factors` of the first input. All arrays have one type:
    /// `f32`, `f64` or a complex one.
    pub fn run(
        &self,
        ctx: &Context,
        factors: &Residuals,
        inputs: &[Input],
        out: Output,
    ) -> Result<()> {
        named(self.solver.name, || {
            let shapes: Vec<_> = inputs.iter().map(Input::shape).collect();
            let (expected, dtype) = (self.output_shape(&shapes)?, out.dtype());
            if shape::broadcast(out.shape(), &expected).as_deref() != Ok(out.shape()) {
                return Err(Error::shape(
                    "the output",
                    out.shape(),
                    format!("{expected:?} is needed"),
                ));
            }
            let (batches, width) = self.batches(&shapes)?;
            let batch = &out.shape()[..out.shape().len() - self.rank(inputs.len() - 1)];
            with_field!(dtype, T => {
                let data = inputs.iter().map(Input::as_slice).collect::<Result<_>>()?;
                let operands = Operands { batches, data, factors: factors.of_type().next(), width };
                self.compute::<T>(ctx, &operands, batch, out.into_slice()?)
            })
        })
    }

    /// The part of one member of the output that belongs to the matrix `square`. The other inputs
    /// are laid out like the output.
    fn part(&self, square: usize, width: usize) -> Range<usize> {
        let stack = &self.solver.stack;
        match self.quantity {
            Quantity::Solve | Quantity::Sample => {
                square * stack.order * width..(square + 1) * stack.order * width
            }
            Quantity::LogDet | Quantity::Sign => square..square + 1,
            Quantity::Inverse => stack.squares[square].slots.clone(),
        }
    }

    fn compute<T: Field>(
        &self,
        ctx: &Context,
        Operands { batches, data, factors, width }: &Operands<T>,
        batch: &[usize],
        out: &mut [T],
    ) -> Result<()> {
        let (solver, count) = (&self.solver, self.solver.stack.squares.len());
        if solver.stack.order == 0 || count == 0 {
            out.fill(if self.quantity == Quantity::Sign { T::one() } else { T::ZERO });
            return Ok(());
        }
        let values = (data[0], shape::count(batches[0])?);
        let one = |ctx: &Context, number: usize, given: &[&[T]], out: &mut [T]| {
            ctx.check_interrupt()?;
            let matrix = solver.matrix(values, number);
            let done = match (factors, solver.algorithm) {
                (_, Algorithm::Substitute(triangle)) => matrix.check_finite().and_then(|()| {
                    triangular::solve(ctx, (matrix, triangle), self.transposed, given[0], out)?;
                    matrix.check_result(given, out)
                }),
                (Some(factors), _) => self.with_factors(ctx, (factors, number), matrix, given, out),
                (None, _) => unreachable!("every other algorithm has factors"),
            };
            done.or_else(|error| solver.forgives(&error).then(|| out.fill(T::nan())).ok_or(error))
        };
        if out.is_empty() {
            // A matrix is checked even if nothing is asked of it. Those without values are alike.
            let members = if data[0].is_empty() { values.1.min(1) } else { values.1 };
            return (0..members * count).try_for_each(|number| one(ctx, number, &[&[]], &mut []));
        }
        let ranges: Vec<_> = (0..count).map(|square| self.part(square, *width)).collect();
        let (len, work) = (ranges[count - 1].end, solver.stack.whole.nnz().saturating_mul(16));
        over_members(ctx, batches, batch, work, out, |ctx, members, out| {
            let (outside, inside) = ctx.nest(count, work / count);
            let tasks = parts(out, ranges.clone(), 1).enumerate();
            let done = outside.map(tasks, |(square, (range, out))| {
                let others = data.iter().zip(members).skip(1);
                let given: Vec<_> =
                    others.map(|(data, k)| &data[k * len..][range.clone()]).collect();
                one(&inside, members[0] * count + square, &given, out)
            });
            done.map(drop)
        })
    }

    fn with_factors<T: Field>(
        &self,
        ctx: &Context,
        (factors, number): (&Factors<T>, usize),
        matrix: Matrix<T>,
        given: &[&[T]],
        out: &mut [T],
    ) -> Result<()> {
        let invertible = || {
            let factored = factors.direct(number)?;
            factored.verify(ctx, matrix).map(|()| factored)
        };
        match self.quantity {
            Quantity::Solve => match (
                factors.inverses[number].as_ref().map_err(Clone::clone)?,
                self.solver.algorithm,
            ) {
                (Inverse::Iterative(prepared), Algorithm::Solve(method, _)) => {
                    let request = Request {
                        stopping: method
                            .iteration()
                            .map(|iteration| iteration.1)
                            .unwrap_or_default(),
                        transposed: self.transposed,
                        is_derivative: self.purpose != Purpose::Value,
                        lenient: self.solver.on_failure == OnFailure::Nan,
                        member: matrix.member,
                    };
                    prepared.solve(ctx, request, (given[0], given.get(1).copied()), out)?;
                    if request.lenient {
                        return Ok(());
                    }
                }
                (Inverse::Augmented(augmented), _) => {
                    augmented.solve(
                        ctx,
                        matrix.square,
                        (self.transposed, self.purpose),
                        given[0],
                        out,
                    )?;
                }
                _ => invertible()?.solve(ctx, (matrix, self.transposed), given[0], out)?,
            },
            Quantity::Sample => invertible()?.sample(ctx, matrix, given[0], out)?,
            Quantity::Inverse => {
                let factored = invertible()?;
                // A logarithm that has become NaN has no derivative either.
                let may_fail = self.strict
                    && self.solver.on_failure == OnFailure::Nan
                    && !T::DTYPE.is_complex();
                if may_fail && factored.determinant(ctx, matrix, 0.0)?.phase.re < 0.0 {
                    return Err(SolverError::NegativeDeterminant { member: matrix.member }.into());
                }
                if !out.is_empty() {
                    inverse::sample(ctx, matrix, factored, given, out)?;
                }
            }
            Quantity::LogDet | Quantity::Sign => {
                // An error may rest on less evidence than a silent determinant of zero. For that, a pivot must be
                // at the level of rounding, with a margin for growth.
                let suspect = if self.strict {
                    T::EPSILON.powf(0.25)
                } else {
                    (64.0 * T::EPSILON).max(1e-11)
                };
                let (phase, log) = match factors
                    .direct(number)
                    .and_then(|f| f.determinant(ctx, matrix, suspect))
                {
                    Err(error) if !self.strict && is_singular(&error) => {
                        (Complex64::ZERO, f64::NEG_INFINITY)
                    }
                    found => found.map(|found| (found.phase, found.log))?,
                };
                let sign = if T::DTYPE.is_complex() { phase.norm().round() } else { phase.re };
                if self.strict && sign < 0.0 {
                    return Err(SolverError::NegativeDeterminant { member: matrix.member }.into());
                }
                // Adding zero turns −0 into +0, so that a negative determinant has the angle +π.
                let log = Complex64::new(log, (phase.im + 0.0).atan2(phase.re));
                out.fill(if self.quantity == Quantity::Sign { sign.cast() } else { log.cast() });
                return Ok(());
            }
        }
        matrix.check_result(given, out)
    }
}
