//! The plan that the primitives share: a pattern and an algorithm.

use std::sync::Arc;

use sparsa_base::array::Input;
use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::error::{Result, named};
use sparsa_base::executor::Context;
use sparsa_base::indices::Indices;
use sparsa_base::pattern::Pattern;
use sparsa_base::remap::Remap;
use sparsa_base::{cache, memory, shape};
use sparsa_core::field::{Field, with_field};
use sparsa_core::primitive::spmm::SpmmPlan;
use sparsa_core::program::{Residuals, State};

use crate::error::is_numerical;
use crate::factored::Factored;
use crate::factors::{Factors, Inverse, Recipe, Register, Wanted};
use crate::krylov::{Older, Prepared};
use crate::least_squares::Augmented;
use crate::matrix::Matrix;
use crate::method::{Method, OnFailure, Preconditioner};
use crate::square::Square;
use crate::triangular::Triangle;
use crate::vectors::copy;

/// What a [`Solver`] does with values.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Algorithm {
    /// Solves by this method.
    Solve(Method, Option<Preconditioner>),
    /// Solves by substitution.
    Substitute(Triangle),
    /// Factorises by this direct method, into factors that show their pivots.
    Pivots(Method),
    /// Solves the augmented system of a least-squares problem with this many rows, which are the
    /// columns of the user's matrix if that is wide.
    Augmented { rows: usize, is_wide: bool },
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
    pub pattern: u64,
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
                let position = |k| [0, 1].map(|axis| entries.at(lead.len() + axis, start + k));
                squares.push(Square::new(
                    Square::of(ctx, order, end - start, position)?.plan,
                    start..end,
                ));
            }
            owners
        };
        let (owners, register) = (Remap::gather(count, owners), Register::default());
        Ok(Self { squares, order, whole, owners, pattern: pattern.id(), register })
    }
}

/// One use of a pattern.
#[derive(Debug, Clone)]
pub(crate) struct Solver {
    /// The operation that the user called.
    pub(super) name: &'static str,
    pub(super) stack: Arc<Stack>,
    pub(super) algorithm: Algorithm,
    pub(super) on_failure: OnFailure,
    /// The plan of the matrices whose factors precondition its iteration.
    older: Option<Arc<Self>>,
}

impl Solver {
    /// The last two dimensions of `pattern` must be equal.
    pub fn new(
        ctx: &Context,
        name: &'static str,
        pattern: &Pattern,
        algorithm: Algorithm,
        on_failure: OnFailure,
    ) -> Result<Arc<Self>> {
        let stack =
            pattern.cached("solver", &[], &[], || Stack::new(ctx, pattern).map(Arc::new))?;
        Ok(Arc::new(Self { name, stack, algorithm, on_failure, older: None }))
    }

    /// The same with the factors of `older` as the preconditioner.
    pub fn preconditioned(&self, older: Arc<Self>) -> Arc<Self> {
        Arc::new(Self { older: Some(older), ..self.clone() })
    }

    /// Whether `error` turns results into NaN, and is not raised.
    pub(super) fn forgives(&self, error: &sparsa_base::Error) -> bool {
        self.on_failure == OnFailure::Nan && is_numerical(error)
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

    /// The matrix that comes `number`-th among `factors`, with its own.
    fn factored<'a, T: Field>(
        &'a self,
        factors: &'a Factors<T>,
        number: usize,
    ) -> Result<(Matrix<'a, T>, &'a Factored<T>)> {
        let members = factors.inverses.len() / self.stack.squares.len();
        Ok((self.matrix((&factors.values, members), number), factors.direct(number)?))
    }

    /// The factors of the matrices whose values are the first input, as a state. They are `given` ones, or
    /// others that are still alive, if those belong to the same values. A second input has the values of the
    /// older matrices, whose factors are then the second state.
    pub fn factorize(
        &self,
        ctx: &Context,
        inputs: &[Input],
        given: &Residuals,
    ) -> Result<Residuals> {
        named(self.name, || {
            with_field!(inputs[0].dtype(), T => {
                let older = match &self.older {
                    Some(solver) => solver.factors::<T>(ctx, inputs[1], None, given)?.map(|factors| (factors, inputs[1])),
                    None => None,
                };
                let own = self.factors::<T>(ctx, inputs[0], older.as_ref(), given)?;
                let both = own.into_iter().flat_map(|own| [Some(own.clone()), own.older.clone()]).flatten();
                Ok(both.map(|factors| factors as Arc<dyn State>).collect())
            })
        })
    }

    fn recipe(&self) -> Option<Recipe> {
        Some(match self.algorithm {
            Algorithm::Solve(method, preconditioner) => match method.iteration() {
                Some((krylov, _)) => Recipe::Iterative(krylov, preconditioner.unwrap_or_default()),
                None => Recipe::Direct(method, false),
            },
            Algorithm::Pivots(method) => Recipe::Direct(method, true),
            Algorithm::Augmented { rows, is_wide } => Recipe::Augmented { rows, is_wide },
            Algorithm::Substitute(_) => return None,
        })
    }

    /// The factors of each matrix of `input`, unless the algorithm has none.
    fn factors<T: Field>(
        &self,
        ctx: &Context,
        input: Input,
        older: Option<&(Arc<Factors<T>>, Input)>,
        given: &Residuals,
    ) -> Result<Option<Arc<Factors<T>>>> {
        let batch = |input: &Input| input.shape()[..input.shape().len() - 1].to_vec();
        let (values, members, squares) =
            (input.as_slice::<T>()?, shape::count(&batch(&input))?, self.stack.squares.len());
        let count = shape::count(&[members, squares])?;
        let Some(recipe) = self.recipe().filter(|_| count > 0 && self.stack.order > 0) else {
            return Ok(None);
        };
        let wanted = Wanted { recipe, older: older.map(|older| &older.0), values, count };
        let mut given = given.of_type::<Factors<T>>().filter(|f| f.pattern == self.stack.pattern);
        if let Some(factors) = given
            .find(|factors| factors.serves(wanted))
            .or_else(|| self.stack.register.find(wanted))
        {
            return Ok(Some(factors));
        }
        memory::check(count as f64, size_of::<Inverse<T>>())?;
        let (values, (outside, inside)) =
            (copy(values)?, ctx.nest(count, 64 * values.len() / count));
        let inverses = outside.map(0..count, |number| {
            let older = self.older.clone().zip(older).map(|(solver, (factors, theirs))| {
                let member = shape::offset(
                    number / squares,
                    &batch(&input),
                    &shape::strides(&batch(theirs)),
                );
                let each = solver.stack.squares.len();
                let (number, factors) = (member * each + number % each, factors.clone());
                Arc::new(move |ctx: &Context, transposed: bool, b: &[T], x: &mut [T]| {
                    let (matrix, factored) = solver.factored(&factors, number)?;
                    factored.approximate(ctx, (matrix, transposed), b, x)
                }) as Older<T>
            });
            match Inverse::new(&inside, self.matrix((&values, members), number), recipe, older) {
                Err(error) if !is_numerical(&error) => Err(error),
                made => Ok(made),
            }
        })?;
        let factors = Arc::new(Factors {
            pattern: self.stack.pattern,
            recipe,
            older: wanted.older.cloned(),
            values,
            inverses,
        });
        self.stack.register.add(&factors);
        // The first factorisation has also made an analysis.
        cache::grew(48 * self.stack.whole.nnz());
        Ok(Some(factors))
    }
}

impl<T: Field> Inverse<T> {
    fn new(
        ctx: &Context,
        matrix: Matrix<T>,
        recipe: Recipe,
        older: Option<Older<T>>,
    ) -> Result<Self> {
        match recipe {
            Recipe::Augmented { rows, is_wide } => matrix.check_finite_augmented(rows, is_wide)?,
            _ => matrix.check_finite()?,
        }
        Ok(match recipe {
            Recipe::Direct(Method::Cholesky, _) => Self::Direct(Factored::cholesky(ctx, matrix)?),
            Recipe::Direct(Method::Ldl, _) => Self::Direct(Factored::ldl(ctx, matrix)?),
            Recipe::Direct(Method::Lu, pivots) => Self::Direct(Factored::lu(ctx, matrix, pivots)?),
            Recipe::Direct(_, pivots) => Self::Direct(Factored::auto(ctx, matrix, pivots)?),
            Recipe::Iterative(krylov, preconditioner) => Self::Iterative(Box::new(Prepared::new(
                ctx,
                matrix,
                krylov,
                preconditioner,
                older,
            )?)),
            Recipe::Augmented { rows, .. } => {
                Self::Augmented(Box::new(Augmented::new(ctx, matrix, rows)?))
            }
        })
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
        self.older.iter().for_each(|older| older.weigh(scale));
    }
}
