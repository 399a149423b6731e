//! The plan that the primitives share: a pattern, an algorithm, and the latest factors.

use std::sync::{Arc, Mutex, PoisonError};

use super::direct::Factored;
use super::error::is_singular;
use super::field::Field;
use super::kept::{Erased, Kept, Recipe, Register};
use super::matrix::{Matrix, Square};
use super::method::Method;
use super::triangular::Triangle;
use crate::error::Result;
use crate::executor::Context;
use crate::indices::Indices;
use crate::pattern::Pattern;
use crate::plan::{Remap, SpmmPlan};
use crate::{memory, shape};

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
    register: Register,
}

impl Stack {
    fn new(pattern: &Pattern) -> Result<Self> {
        let (lead, matrix) = pattern.shape().split_at(pattern.ndim() - 2);
        let (order, count, nnz) = (matrix[0], shape::count(lead)?, pattern.nnz());
        let (rows, cols) = ([lead, &[order, 1]].concat(), [lead, &[1, order]].concat());
        let (whole, mut squares) =
            (SpmmPlan::over(pattern, &rows, &cols, true)?, memory::reserved(count)?);
        let owners = if count == 1 {
            squares.push(Square::new(SpmmPlan::over(pattern, &rows, &cols, false)?, 0..nnz));
            Indices::from_fn(nnz, 0, |_| 0)?
        } else {
            // Only COO has leading dimensions, so each matrix has a run of slots.
            let entries = pattern.entries()?;
            let owners = entries.offsets_in(&[lead, &[1, 1]].concat())?;
            for square in 0..count {
                let [start, end] = [square, square + 1].map(|k| owners.lower_bound(0..nnz, k));
                let along =
                    |dim| Indices::from_fn(end - start, order, |k| entries.at(dim, start + k));
                let (rows, cols) = (along(lead.len())?, along(lead.len() + 1)?);
                let plan = SpmmPlan::from_coordinates([order; 2], &rows, &cols)?;
                squares.push(Square::new(plan, start..end));
            }
            owners
        };
        let (owners, register) = (Remap::gather(count, owners), Register::default());
        Ok(Self { squares, order, whole, owners, register })
    }
}

/// One use of a pattern. It holds the factors of the values that it saw last, so a derivative that
/// holds the plan reuses them, and they go when it does. Meanwhile other plans find them too.
#[derive(Debug)]
pub(crate) struct Solver {
    /// The operation that the user called.
    pub(super) name: &'static str,
    pub(super) stack: Arc<Stack>,
    pub(super) algorithm: Algorithm,
    kept: Mutex<Option<Arc<Erased>>>,
}

impl Solver {
    /// The last two dimensions of `pattern` must be equal.
    pub fn new(name: &'static str, pattern: &Pattern, algorithm: Algorithm) -> Result<Arc<Self>> {
        let stack = pattern.cached("solver", &[], &[], || Stack::new(pattern).map(Arc::new))?;
        Ok(Arc::new(Self { name, stack, algorithm, kept: Mutex::new(None) }))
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

    fn hold(&self, kept: Option<Arc<Erased>>) {
        *self.kept.lock().unwrap_or_else(PoisonError::into_inner) = kept;
    }

    /// The factors of each matrix of `values`, unless the algorithm has none.
    pub(super) fn factors<T: Field>(
        &self,
        ctx: &Context,
        (values, members): (&[T], usize),
    ) -> Result<Option<Arc<Kept<T>>>> {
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
        if let Some(kept) = self.stack.register.find(recipe, values, count) {
            self.hold(Some(kept.clone()));
            return Ok(Some(kept));
        }
        self.hold(None);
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
        let kept = Arc::new(Kept { recipe, values: copy, factors });
        self.stack.register.add(&kept);
        self.hold(Some(kept.clone()));
        Ok(Some(kept))
    }
}
