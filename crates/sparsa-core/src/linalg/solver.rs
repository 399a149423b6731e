//! The plan that the primitives share: a pattern and an algorithm.

use std::sync::Arc;

use super::direct::Factored;
use super::error::is_singular;
use super::factors::{Factors, Recipe, Register};
use super::field::Field;
use super::matrix::{Matrix, Square};
use super::method::Method;
use super::triangular::Triangle;
use crate::array::Input;
use crate::cache::{self, Scale, Weigh};
use crate::element::{Complex32, Complex64};
use crate::error::{Error, Result, named};
use crate::executor::Context;
use crate::indices::Indices;
use crate::pattern::Pattern;
use crate::plan::{Remap, SpmmPlan};
use crate::program::{Residuals, State};
use crate::{memory, shape, with_element};

/// What a [`Solver`] does with values.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Algorithm {
    /// Solves by this method.
    Solve(Method),
    /// Solves by substitution.
    Substitute(Triangle),
    /// Factorises like [`Method::Auto`], into factors that show their pivots.
    Determinant,
}

impl Algorithm {
    /// Substitution in the upper or lower triangle, whose diagonal is ones if `unit`.
    pub fn triangular(upper: bool, unit: bool) -> Self {
        Self::Substitute(Triangle { upper, unit })
    }
}

/// The square matrices of a pattern, one for each position in its leading dimensions. It is cached
/// with the pattern, and so are their analyses.
#[derive(Debug)]
pub(super) struct Stack {
    pub squares: Vec<Square>,
    /// The order of each.
    pub order: usize,
    /// The matrix that has them along its diagonal.
    pub whole: SpmmPlan,
    /// Gathers, for each slot, the number that belongs to its matrix.
    pub owners: Remap,
    /// The id of the pattern.
    pattern: u64,
    register: Register,
}

impl Stack {
    fn new(ctx: &Context, pattern: &Pattern) -> Result<Self> {
        let (lead, matrix) = pattern.shape().split_at(pattern.ndim() - 2);
        let (order, count, nnz) = (matrix[0], shape::count(lead)?, pattern.nnz());
        let (rows, cols) = ([lead, &[order, 1]].concat(), [lead, &[1, order]].concat());
        let (whole, mut squares) =
            (SpmmPlan::over(ctx, pattern, &rows, &cols, true)?, memory::reserved(count)?);
        let owners = if count == 1 {
            squares.push(Square::new(SpmmPlan::over(ctx, pattern, &rows, &cols, false)?, 0..nnz));
            Indices::from_fn(nnz, 0, |_| 0)?
        } else {
            // Only COO has leading dimensions, so each matrix has a run of slots.
            let entries = pattern.entries(ctx)?;
            let owners = entries.offsets_in(ctx, &[lead, &[1, 1]].concat())?;
            for square in 0..count {
                let [start, end] = [square, square + 1].map(|k| owners.lower_bound(0..nnz, k));
                let along =
                    |dim| Indices::from_fn(end - start, order, |k| entries.at(dim, start + k));
                let (rows, cols) = (along(lead.len())?, along(lead.len() + 1)?);
                let plan = SpmmPlan::from_coordinates(ctx, [order; 2], &rows, &cols)?;
                squares.push(Square::new(plan, start..end));
            }
            owners
        };
        let (owners, register) = (Remap::gather(count, owners), Register::default());
        Ok(Self { squares, order, whole, owners, pattern: pattern.id(), register })
    }
}

/// One use of a pattern.
#[derive(Debug)]
pub(crate) struct Solver {
    /// The operation that the user called.
    pub(super) name: &'static str,
    pub(super) stack: Arc<Stack>,
    pub(super) algorithm: Algorithm,
}

impl Solver {
    /// The last two dimensions of `pattern` must be equal.
    pub fn new(
        ctx: &Context,
        name: &'static str,
        pattern: &Pattern,
        algorithm: Algorithm,
    ) -> Result<Arc<Self>> {
        let stack =
            pattern.cached("solver", &[], &[], || Stack::new(ctx, pattern).map(Arc::new))?;
        Ok(Arc::new(Self { name, stack, algorithm }))
    }

    /// The matrix that comes `number`-th in `values`, which holds `members` arrays of slots.
    pub(super) fn matrix<'a, T>(
        &'a self,
        (values, members): (&'a [T], usize),
        number: usize,
    ) -> Matrix<'a, T> {
        let Stack { squares, whole, .. } = &*self.stack;
        let square = &squares[number % squares.len()];
        let values = &values[number / squares.len() * whole.nnz()..][square.slots.clone()];
        Matrix { square, values, member: (members * squares.len() > 1).then_some(number) }
    }

    /// The factors of the matrices with these values, as a state. They are `given` ones, or others
    /// that are still alive, if those belong to the same values.
    pub fn factorize(&self, ctx: &Context, values: Input, given: &Residuals) -> Result<Residuals> {
        let members = shape::count(&values.shape()[..values.shape().len() - 1])?;
        named(self.name, || {
            with_element!(values.dtype(), T => {
                let factors = self.factors::<T>(ctx, (values.as_slice()?, members), given)?;
                Ok(factors.map(|factors| factors as Arc<dyn State>).into())
            }, [F32: f32, F64: f64, C64: Complex32, C128: Complex64],
            else Err(Error::dtype("an operand", values.dtype(), "solvers have no kernel for it")))
        })
    }

    /// The factors of each matrix of `values`, unless the algorithm has none.
    fn factors<T: Field>(
        &self,
        ctx: &Context,
        (values, members): (&[T], usize),
        given: &Residuals,
    ) -> Result<Option<Arc<Factors<T>>>> {
        let recipe = match self.algorithm {
            Algorithm::Solve(Method::Auto) => Recipe::Auto,
            Algorithm::Solve(Method::Cholesky) => Recipe::Cholesky,
            Algorithm::Solve(Method::Lu) => Recipe::Lu,
            Algorithm::Determinant => Recipe::Determinant,
            Algorithm::Solve(Method::Cg(_) | Method::Bicgstab(_)) | Algorithm::Substitute(_) => {
                return Ok(None);
            }
        };
        let count = shape::count(&[members, self.stack.squares.len()])?;
        if count == 0 || self.stack.order == 0 {
            return Ok(None);
        }
        let mut given = given.of_type::<Factors<T>>().filter(|f| f.pattern == self.stack.pattern);
        let found = given.find(|factors| factors.serves(recipe, values, count));
        if let Some(factors) = found.or_else(|| self.stack.register.find(recipe, values, count)) {
            return Ok(Some(factors));
        }
        memory::check(count as f64, size_of::<Factored<T>>())?;
        let mut copy = memory::reserved(values.len())?;
        copy.extend_from_slice(values);
        let (outside, inside) = ctx.nest(count, 64 * values.len() / count.max(1));
        let factors = outside.map(0..count, |number| {
            let matrix = self.matrix((&copy, members), number);
            matrix.check_finite()?;
            let factored = match recipe {
                Recipe::Cholesky => Factored::cholesky(&inside, matrix),
                Recipe::Lu => Factored::lu(&inside, matrix, false),
                _ => Factored::auto(&inside, matrix, recipe == Recipe::Determinant),
            };
            if factored.as_ref().is_err_and(is_singular) { Ok(factored) } else { factored.map(Ok) }
        })?;
        let factors =
            Arc::new(Factors { pattern: self.stack.pattern, recipe, values: copy, factors });
        self.stack.register.add(&factors);
        // The first factorisation has also made an analysis.
        cache::grew(48 * self.stack.whole.nnz());
        Ok(Some(factors))
    }
}

impl Weigh for Stack {
    fn weigh(&self, scale: &mut Scale) {
        self.squares.weigh(scale);
        self.whole.weigh(scale);
        self.owners.weigh(scale);
    }
}

impl Weigh for Solver {
    fn weigh(&self, scale: &mut Scale) {
        self.stack.weigh(scale);
    }
}
