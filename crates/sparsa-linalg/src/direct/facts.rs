//! What a factorisation shows of itself: its method, its fill, and the inertia of its matrix.

use std::sync::Arc;

use sparsa_base::array::Output;
use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::error::{Result, SolverError};
use sparsa_base::executor::Context;
use sparsa_base::structure::Structure;
use sparsa_core::field::Field;
use sparsa_core::ops::Planned;
use sparsa_core::ops::planner::plan;
use sparsa_core::program::{Inputs, Primitive, Residuals};

use super::checked::CheckedFactors;
use super::methods::{DirectMethod, Ldl};
use super::pivoting::Recipe;
use super::scaled::{FactorKind, ScaledFactors};
use crate::matrix::error::keep_numerical;
use crate::matrix::stack::Extent;
use crate::matrix::view::Matrix;
use crate::planning::{batch_and_order, square_matrices};
use crate::solver::bound::{BoundSolver, MatrixKernel, SolverConfig};
use crate::solver::interface::Prepared;

/// A count is given as its quotient and remainder by this, which single precision holds exactly.
pub const RADIX: usize = 1 << 24;

/// A count that describes the factors of each matrix.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fact {
    /// 0 for Cholesky, 1 for LDL and 2 for LU.
    Method,
    /// The entries of the factors, or 0 if they are not known.
    Entries,
    /// The number of negative eigenvalues.
    Negative,
    /// The number of positive eigenvalues.
    Positive,
}

impl std::str::FromStr for Fact {
    type Err = sparsa_base::Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "method" => Ok(Self::Method),
            "entries" => Ok(Self::Entries),
            "negative" => Ok(Self::Negative),
            "positive" => Ok(Self::Positive),
            _ => Err(Self::Err::value(
                "fact",
                name,
                "it must be method, entries, negative or positive",
            )),
        }
    }
}

/// The number of eigenvalues with this `sign`, by Sylvester's law of inertia.
fn with_sign<T: Field>(
    ctx: &Context,
    matrix: Matrix<T>,
    prepared: Result<&CheckedFactors<T>>,
    sign: f64,
) -> Result<usize> {
    matrix.check_finite()?;
    matrix.hermitian::<T>(ctx)?;
    let counted = |negative: usize| if sign < 0.0 { negative } else { matrix.order() - negative };
    let known = |own: &CheckedFactors<T>| {
        Result::<_>::Ok(keep_numerical(own.negative_pivots(ctx, matrix))?.ok().flatten())
    };
    if let Ok(own) = prepared
        && let Some(negative) = known(own)?
    {
        return Ok(counted(negative));
    }
    if let Ok(own) = keep_numerical(Ldl.factorize(ctx, matrix))?
        && let Some(negative) = known(&own)?
    {
        return Ok(counted(negative));
    }
    // The matrix is singular, or nearly so. A shift moves what rounding cannot tell from zero to the other side.
    let values = matrix.symmetrized::<T::Double>(ctx)?;
    let (wide, least) = (
        Matrix { square: matrix.square, values: &values, member: matrix.member },
        (16.0 * T::EPSILON).max(1e-12),
    );
    let factors = ScaledFactors::frontal(ctx, wide, Recipe::shifted(ctx, wide, -sign * least)?)?;
    let negative = factors.and_then(|own| own.negative_pivots());
    negative.map(counted).ok_or_else(|| SolverError::Unstable { member: matrix.member }.into())
}

/// One digit of a [`Fact`].
#[derive(Debug, Clone)]
struct Digit {
    solver: Arc<BoundSolver>,
    fact: Fact,
    unit: usize,
}

impl MatrixKernel for Digit {
    const OPERANDS: Extent = Extent::PerMatrix;
    const OUTPUT: Extent = Extent::PerMatrix;

    fn solver(&self) -> &Arc<BoundSolver> {
        &self.solver
    }

    fn compute<T: Field>(
        &self,
        ctx: &Context,
        matrix: Matrix<T>,
        prepared: Result<&dyn Prepared<T>>,
        _: &[&[T]],
        out: &mut [T],
    ) -> Result<()> {
        let factors = prepared.and_then(CheckedFactors::of);
        let count = match self.fact {
            Fact::Negative | Fact::Positive if self.unit > matrix.order() => 0,
            Fact::Negative => with_sign(ctx, matrix, factors, -1.0)?,
            Fact::Positive => with_sign(ctx, matrix, factors, 1.0)?,
            Fact::Entries => factors?.in_use(ctx, matrix)?.1.unwrap_or(0),
            Fact::Method => match factors?.in_use(ctx, matrix)?.0 {
                FactorKind::Cholesky => 0,
                FactorKind::Ldl | FactorKind::Symmetric => 1,
                FactorKind::Lu | FactorKind::Matched | FactorKind::Partial => 2,
            },
        };
        out.fill(((count / self.unit % RADIX) as f64).cast());
        Ok(())
    }
}

impl Primitive for Digit {
    fn name(&self) -> &'static str {
        "fact"
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        self.run_batch(ctx, inputs, outputs)
    }

    fn is_constant(&self) -> bool {
        true
    }

    fn broadcasts(&self) -> bool {
        true
    }

    fn weigh(&self, scale: &mut Scale) {
        self.solver.weigh(scale);
    }
}

/// Plans [`ops::fact`](crate::ops::fact) with a direct solver.
pub(crate) fn fact(
    ctx: &Context,
    a: &Structure,
    config: SolverConfig,
    fact: Fact,
) -> Result<Planned> {
    const NAME: &str = "Factorization";
    plan(ctx, NAME, |b| {
        let sparse = b.sparse(a);
        let sparse = square_matrices(b, sparse)?;
        let solver = Arc::new(BoundSolver::new(ctx, NAME, sparse.pattern(), config)?);
        let matrix = [solver.prepare_step(b, &sparse.flat(), &[]), sparse.flat()];
        let row = [&[1][..], &batch_and_order(a)?.0].concat();
        let mut digit = |unit| {
            Result::<_>::Ok(
                Digit { solver: solver.clone(), fact, unit }
                    .step(b, &matrix, &[])?
                    .reshaped(&row[..]),
            )
        };
        let digits = [digit(RADIX)?, digit(1)?];
        b.concat(&digits, 0)
    })
}
