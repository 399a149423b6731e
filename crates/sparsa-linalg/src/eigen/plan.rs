//! The planners of `eigsh` and `svds`.

use std::sync::Arc;

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::indices::Indices;
use sparsa_base::remap::Remap;
use sparsa_base::structure::{Operand, Structure};
use sparsa_base::{memory, shape};
use sparsa_core::dense::Arithmetic;
use sparsa_core::ops::Planned;
use sparsa_core::ops::planner::{Planner, Sparse, plan};
use sparsa_core::program::Var;

use super::derivatives::eigenpairs;
use super::problem::{EigenProblem, Which, check_count};
use super::subspace::InvariantSubspace;
use crate::matrix::stack::MatrixStack;
use crate::planning::{
    augmented, batch_and_order, diagonals, sparse_matrices, square_matrices, union_of_entries,
};
use crate::solver::bound::SolverConfig;
use crate::solver::options::OnFailure;
use crate::solver::plan::{Auxiliary, operands_of, with_operands};

/// The options of [`eigsh`](crate::ops::eigsh).
#[derive(Debug, Clone, Copy)]
pub struct EigshOptions {
    /// The number of eigenpairs.
    pub k: usize,
    /// The wanted end of the spectrum.
    pub which: Which,
    /// The shift.
    pub sigma: Option<f64>,
    /// The maximum number of products or solves. By default 20 per row, and at least 10,000.
    pub maxiter: Option<usize>,
    /// The relative accuracy of the values. By default it is full precision.
    pub tol: Option<f64>,
    /// Whether the result includes the vectors.
    pub vectors: bool,
    /// What happens if the search fails on a matrix.
    pub on_failure: OnFailure,
}

/// What may speed up [`eigsh`]. Its operands follow `a` and `m`, in this order.
pub(crate) struct Guesses<'a> {
    /// A starting vector, or several as columns.
    pub start: Option<&'a Operand>,
    /// An iteration whose preconditioner is used, with its auxiliary matrices.
    pub preconditioner: Option<(SolverConfig, Vec<Auxiliary<'a>>)>,
}

/// The options of [`svds`].
#[derive(Debug, Clone, Copy)]
pub struct SvdsOptions {
    /// The number of singular values.
    pub k: usize,
    /// The wanted end: [`Which::LargestMagnitude`] or [`Which::SmallestMagnitude`].
    pub which: Which,
    /// The maximum number of products, with the default of [`EigshOptions::maxiter`].
    pub maxiter: Option<usize>,
    /// Whether the result includes the vectors.
    pub vectors: bool,
    /// What happens if the search fails on a matrix.
    pub on_failure: OnFailure,
}

/// See [`eigsh`](crate::ops::eigsh).
pub(crate) fn eigsh(
    ctx: &Context,
    a: &Structure,
    m: Option<&Structure>,
    options: EigshOptions,
    guesses: Guesses,
) -> Result<Planned> {
    let EigshOptions { k, which, sigma, maxiter, tol, vectors, on_failure } = options;
    plan(ctx, "eigsh", |b| {
        let (own, other, (mut batch, order)) =
            (b.sparse(a), m.map(|m| b.sparse(m)), batch_and_order(a)?);
        let start = guesses.start.map(|own| b.operand(own));
        let preconditioner = guesses.preconditioner.map(|(config, operands)| {
            (config, operands.iter().map(|own| operands_of(b, own)).collect())
        });
        let wants_lowest = matches!(
            (which, sigma),
            (Which::Smallest | Which::SmallestMagnitude, None) | (Which::LargestMagnitude, Some(_))
        );
        if preconditioner.is_some() && !wants_lowest {
            return Err(Error::custom(
                "a preconditioner finds the lowest values: give which=\"SA\", or a sigma below them",
            ));
        }
        if let Some(tol) = tol.filter(|tol| !(0.0..1.0).contains(tol)) {
            return Err(Error::value("tol", tol, "it must be at least 0, and below 1"));
        }
        check_count(k, order)?;
        if sigma.is_some_and(|sigma| !sigma.is_finite()) {
            return Err(Error::value("sigma", "not finite", "a number is needed"));
        }
        let mut pencil = vec![square_matrices(b, own)?];
        if let Some(m) = other {
            let theirs = batch_and_order(&m.structure).ok().filter(|theirs| theirs.1 == order);
            let both = theirs.and_then(|theirs| shape::broadcast(&batch, &theirs.0).ok());
            batch = both.ok_or_else(|| {
                Error::mismatch(
                    &a.shape(),
                    &m.shape(),
                    "M needs the order of A, and their batch dimensions must broadcast",
                )
            })?;
            let (m, whole) = (square_matrices(b, m)?, [&batch[..], &[order; 2]].concat());
            let aligned = b.align(pencil.remove(0), m)?;
            pencil = aligned
                .into_iter()
                .map(|part| b.spread(part.clone(), &whole[part.structure.sparse_dims()]))
                .collect::<Result<_>>()?;
        }
        let (patterns, members): (Vec<_>, _) = (
            pencil.iter().map(Sparse::pattern).collect(),
            &batch[..pencil[0].structure.batch.len()],
        );
        let joint = union_of_entries(b, ("pencil", &[]), &patterns, || {
            let second = patterns
                .get(1)
                .map_or_else(|| diagonals(ctx, patterns[0].shape()), |m| m.entries(ctx));
            Ok(vec![patterns[0].entries(ctx)?, second?])
        })?;
        let lens = [patterns[0].nnz(), joint.plan.sources() - patterns[0].nnz()];
        let mut spread = |side: usize| {
            let mut parts = [0, 1]
                .map(|k| b.full(f64::from(u8::from(k == side)), &[members, &[lens[k]]].concat()));
            if let Some(own) = pencil.get(side) {
                parts[side] = b.expand(&own.flat(), &parts[side].shape);
            }
            let values = b.concat(&parts, members.len())?;
            b.remap(&values, &joint.plan, [members, &[]])
        };
        let mut inputs = vec![spread(0)?, spread(1)?];
        let (stack, is_preconditioned) =
            (MatrixStack::of(ctx, &joint.pattern)?, preconditioner.is_some());
        if let Some(start) = start {
            let given = b.densified(start)?;
            let columns = given.reshaped(
                [&given.shape[..], if given.shape.len() == 1 { &[1] } else { &[] }].concat(),
            );
            let width = columns.shape.last().copied().unwrap_or(0);
            let whole = [&batch[..], &[order, width]].concat();
            if shape::broadcast(&columns.shape, &whole).as_ref() != Ok(&whole)
                || !columns.shape.ends_with(&[order, width])
            {
                return Err(Error::shape(
                    "v0",
                    &given.shape,
                    format!("it must be a vector of {order} elements, or have such columns"),
                ));
            }
            inputs.push(
                b.expand(&columns, &whole)
                    .reshaped([members, &[stack.squares.len() * order, width]].concat()),
            );
        }
        if let Some((config, operands)) = preconditioner {
            let a = pencil[0].with(joint.pattern.clone(), inputs[0].clone());
            let (solver, others) = with_operands(b, "eigsh", &a, config, operands)?;
            let state = Arc::new(solver).prepare_step(b, &inputs[0], &others);
            inputs.push(state);
        }
        let (tol, generalized) = (tol.filter(|&tol| tol > 0.0), m.is_some());
        let problem = EigenProblem { k, which, sigma, maxiter, tol, generalized, singular: None };
        let eigen =
            InvariantSubspace { name: "eigsh", stack, problem, on_failure, is_preconditioned };
        let pairs = eigenpairs(b, eigen, &inputs)?;
        stacked(b, pairs, vectors, &batch)
    })
}

/// The `k` greatest or least singular values of `a` as `[…, 1, k]`, in descending order. With `vectors`, the
/// rows of the left vectors follow, and then those of the right ones, conjugated.
pub fn svds(ctx: &Context, a: &Structure, options: SvdsOptions) -> Result<Planned> {
    let SvdsOptions { k, which, maxiter, vectors, on_failure } = options;
    plan(ctx, "svds", |b| {
        let (a, shape) = (b.sparse(a), a.shape());
        let a = sparse_matrices(b, a)?;
        let ((batch, own), count) = (
            shape.split_at(shape.len() - 2),
            shape::count(&a.pattern().shape()[..a.pattern().ndim() - 2])?,
        );
        let order = shape::size(own[0] as u128 + own[1] as u128)?;
        let which = match which {
            Which::LargestMagnitude => Which::Largest,
            Which::SmallestMagnitude => which,
            _ => return Err(Error::custom("which must be \"LM\" or \"SM\"")),
        };
        check_count(k, own[0].min(own[1]))?;
        let problem = EigenProblem {
            k,
            which,
            sigma: None,
            maxiter,
            tol: None,
            generalized: false,
            singular: Some(own[0]),
        };
        let [zeros, ones] = [0.0, 1.0].map(|value| b.full(value, &[count, order]));
        let zero = a.with(a.pattern().clone(), b.full(0.0, &a.flat().shape));
        let (whole, identity) =
            (augmented(b, &a, false, &zeros)?, augmented(b, &zero, false, &ones)?);
        let stack = MatrixStack::of(ctx, whole.pattern())?;
        let eigen = InvariantSubspace {
            name: "svds",
            stack,
            problem,
            on_failure,
            is_preconditioned: false,
        };
        let [values, both] = eigenpairs(b, eigen, &[whole.flat(), identity.flat()])?;
        let (both, left) = (
            b.scaled(&both, std::f64::consts::SQRT_2)?,
            (0..order).map(|row| f64::from(u8::from(row < own[0]))),
        );
        let (left, conjugated) =
            (b.constant(Arc::new(memory::collected(left)?), vec![order, 1]), b.conj(&both));
        let (left, right) = (b.gate(true, &left, &both)?, b.gate(false, &left, &conjugated)?);
        let both = b.arithmetic(Arithmetic::Add, &left, &right)?;
        let ascending = stacked(b, [values, both], vectors, batch)?;
        let reversal = Remap::gather(k, Indices::from_fn(k, k, |j| k - 1 - j)?);
        b.remap(&ascending, &reversal, [&ascending.shape[..=batch.len()], &[]])
    })
}

/// Stacks the values and, if they are wanted, the vectors, for a batch of this shape.
pub(super) fn stacked(
    b: &mut Planner,
    pairs: [Var; 2],
    vectors: bool,
    batch: &[usize],
) -> Result<Var> {
    let pairs =
        pairs.map(|part| part.reshaped([batch, &part.shape[part.shape.len() - 2..]].concat()));
    if vectors { b.concat(&pairs, batch.len()) } else { Ok(pairs[0].clone()) }
}
