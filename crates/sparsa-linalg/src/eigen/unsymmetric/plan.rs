//! The planner of `eigs`.

use std::str::FromStr;
use std::sync::Arc;

use sparsa_base::element::Complex64;
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::structure::Structure;
use sparsa_core::dense::Arithmetic::{Div, Mul};
use sparsa_core::ops::Planned;
use sparsa_core::ops::planner::plan;
use sparsa_core::program::Type;

use super::derivatives::RightPairs;
use crate::eigen::derivatives::with_fixed_phase;
use crate::eigen::plan::stacked;
use crate::eigen::problem::check_count;
use crate::matrix::stack::MatrixStack;
use crate::planning::{batch_and_order, diagonals, square_matrices, union_of_entries};
use crate::solver::options::OnFailure;

/// Which complex eigenvalues are wanted. With a shift `σ`, this refers to `1 / (λ − σ)`, as in SciPy.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum WhichComplex {
    /// The largest in magnitude; with a shift, the nearest to it.
    #[default]
    LargestMagnitude,
    /// The smallest in magnitude.
    SmallestMagnitude,
    /// Those with the greatest real parts.
    LargestReal,
    /// Those with the least real parts.
    SmallestReal,
    /// Those with the greatest imaginary parts, which for a real matrix count by their magnitudes.
    LargestImaginary,
    /// Those with the least imaginary parts, likewise.
    SmallestImaginary,
}

impl FromStr for WhichComplex {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "LM" => Ok(Self::LargestMagnitude),
            "SM" => Ok(Self::SmallestMagnitude),
            "LR" => Ok(Self::LargestReal),
            "SR" => Ok(Self::SmallestReal),
            "LI" => Ok(Self::LargestImaginary),
            "SI" => Ok(Self::SmallestImaginary),
            _ => Err(Error::value(
                "which",
                format!("{name:?}"),
                "it must be LM, SM, LR, SR, LI or SI",
            )),
        }
    }
}

/// The options of [`eigs`].
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct EigsOptions {
    /// The number of eigenpairs.
    pub k: usize,
    /// The wanted part of the spectrum.
    pub which: WhichComplex,
    /// The shift.
    pub sigma: Option<Complex64>,
    /// The maximum number of products or solves. By default 20 per row, and at least 10,000.
    pub maxiter: Option<usize>,
    /// Whether the user's matrix was real, before it was converted.
    pub is_real: bool,
    /// Whether the result includes the vectors.
    pub vectors: bool,
    /// What happens if the search fails on a matrix.
    pub on_failure: OnFailure,
}

/// The `k` best eigenvalues of `a`, whose dtype must be complex, as `[…, 1, k]`. With `vectors`, the rows of
/// the unit eigenvectors follow.
pub fn eigs(ctx: &Context, a: &Structure, options: EigsOptions) -> Result<Planned> {
    plan(ctx, "eigs", |b| {
        let (own, (batch, order), k) = (b.sparse(a), batch_and_order(a)?, options.k);
        if options.sigma.is_some_and(|sigma| !sigma.is_finite()) {
            return Err(Error::value("sigma", "not finite", "a number is needed"));
        }
        check_count(k, order)?;
        let a = square_matrices(b, own)?;
        let (pattern, members) = (a.pattern(), &a.structure.batch[..]);
        let joint = union_of_entries(b, ("pencil", &[]), &[pattern], || {
            Ok(vec![pattern.entries(ctx)?, diagonals(ctx, pattern.shape())?])
        })?;
        let zeros = b.full(0.0, &[members, &[joint.plan.sources() - pattern.nnz()]].concat());
        let values = b.concat(&[a.flat(), zeros], members.len())?;
        let values = b.remap(&values, &joint.plan, [members, &[]])?;
        let stack = MatrixStack::of(ctx, &joint.pattern)?;
        let [row, columns] =
            [1, order].map(|rows| [members, &[stack.squares.len(), rows, k]].concat());
        let types = vec![Type::Values(row.clone()), Type::Values(columns), Type::State];
        let made = b.call(Arc::new(RightPairs { stack, options }), &[values], types);
        // The norms are already 1. Their derivatives keep them so.
        let conjugated = b.conj(&made[1]);
        let squares = b.arithmetic(Mul, &conjugated, &made[1])?;
        let squares = b.sum_to(&squares, &row);
        let norms = b.sqrt(&squares);
        let vectors = b.arithmetic(Div, &made[1], &norms)?;
        let vectors = with_fixed_phase(b, &vectors)?;
        stacked(b, [made[0].clone(), vectors], options.vectors, &batch)
    })
}
