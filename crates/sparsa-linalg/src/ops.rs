//! The planners of all operations. They work on the last two dimensions of a tensor.
//!
//! Those defined here only turn [`Settings`] into a solver, and call the planner of their subject.

use std::sync::Arc;

use sparsa_base::error::{Error, Result, named};
use sparsa_base::executor::Context;
use sparsa_base::structure::{Operand, Structure};
use sparsa_core::ops::Planned;

use crate::direct::{determinant, facts, selected_inverse as inverse};
use crate::eigen::plan::{EigshOptions, Guesses};
use crate::krylov::kept::Cycle;
use crate::krylov::preconditioner::operand::{Multiplier, OperandInverse};
use crate::planning::batch_and_order;
use crate::settings::{Method, Preconditioner, Settings};
use crate::solver;
use crate::solver::bound::SolverConfig;
use crate::solver::options::{OnFailure, Stopping};

pub use crate::direct::facts::{Fact, RADIX};
pub use crate::direct::sample::sample;
pub use crate::direct::triangular::solve_triangular;
pub use crate::eigen::plan::svds;
pub use crate::eigen::unsymmetric::plan::eigs;
pub use crate::expm::plan::expm_multiply;
pub use crate::lstsq::plan::lstsq;
pub use crate::planning::{holds_vectors, solution_shape};
pub use crate::solver::plan::{Auxiliary, SolveInputs, solve_with};

/// The optional arguments of [`solve`]. Their operands follow `a` and `rhs`, in this order.
#[derive(Debug, Clone, Copy, Default)]
pub struct Extras<'a> {
    /// Whether to solve with the conjugate transpose.
    pub adjoint: bool,
    /// See [`SolveInputs::reports`].
    pub reports: bool,
    /// The initial guess of an iterative method.
    pub guess: Option<&'a Operand>,
    /// The diagonal blocks of the preconditioner of an iterative method.
    pub preconditioner: &'a [Block<'a>],
}

/// A square matrix, and how it gives an approximate inverse.
pub type Block<'a> = (&'a Structure, Inversion<'a>);

/// How a matrix gives an approximate inverse.
#[derive(Debug, Clone, Copy)]
pub enum Inversion<'a> {
    /// It is one already.
    Given,
    /// By the factors of a direct method, or the preconditioner of an iterative one.
    Solver(Settings),
    /// By a cycle of multigrid, with the unknowns at a node and perhaps near-null vectors, whose operand
    /// follows the matrix. By default a block of the layout is a node.
    Multigrid(Option<usize>, Option<&'a Operand>),
}

/// The unknowns at a node, by the layout's square blocks.
fn node_size(a: &Structure) -> usize {
    let [rows, columns] = a.pattern.blocksize();
    if rows == columns && a.dense.is_empty() { rows } else { 1 }
}

fn auxiliary<'a>(&(matrix, inversion): &Block<'a>) -> Result<Auxiliary<'a>> {
    let (config, vectors) = match inversion {
        Inversion::Given => (SolverConfig::new(Multiplier, OnFailure::Raise), None),
        Inversion::Solver(settings) => (settings.solver_for(node_size(matrix))?, None),
        Inversion::Multigrid(blocksize, vectors) => {
            let (blocksize, order) =
                (blocksize.unwrap_or(node_size(matrix)), batch_and_order(matrix)?.1);
            if blocksize == 0 || order % blocksize != 0 {
                return Err(Error::value(
                    "blocksize",
                    blocksize,
                    format!("it must divide the order, {order}"),
                ));
            }
            (SolverConfig::new(Cycle { blocksize }, OnFailure::Raise), vectors)
        }
    };
    Ok(Auxiliary { matrix, config, vectors })
}

/// Solves `a x = rhs`, with the shapes of [`solve_with`].
pub fn solve(
    ctx: &Context,
    a: &Structure,
    rhs: &Operand,
    settings: Settings,
    Extras { adjoint, reports, guess, preconditioner }: Extras,
) -> Result<Planned> {
    named("solve", || {
        if guess.is_some() || !preconditioner.is_empty() {
            settings.method.check_iterative("x0 and preconditioners")?;
        }
        let (config, operands) = preconditioned(a, settings, preconditioner)?;
        solve_with(
            ctx,
            a,
            rhs,
            config,
            SolveInputs { adjoint, reports, guess, operands: &operands },
        )
    })
}

/// The solver of `a` with these `blocks` as its preconditioner, if there are any, and its auxiliary matrices.
fn preconditioned<'a>(
    a: &Structure,
    settings: Settings,
    blocks: &[Block<'a>],
) -> Result<(SolverConfig, Vec<Auxiliary<'a>>)> {
    let Some((first, _)) = blocks.first() else {
        return Ok((settings.solver_for(node_size(a))?, Vec::new()));
    };
    let orders = blocks.iter().map(|block| batch_and_order(block.0).map(|own| own.1));
    let orders = orders.collect::<Result<Vec<_>>>().unwrap_or_default();
    if orders.iter().sum::<usize>() != batch_and_order(a)?.1 || orders.is_empty() {
        let rule = "a preconditioner needs the shape of A, or that of one matrix, and the orders of its blocks must add up to that";
        return Err(Error::mismatch(&a.shape(), &first.shape(), rule));
    }
    let operands = blocks.iter().map(auxiliary).collect::<Result<_>>()?;
    Ok((settings.solver_with(Arc::new(OperandInverse { orders }))?, operands))
}

/// The optional arguments of [`eigsh`]. Their operands follow `a`, in this order.
#[derive(Debug, Clone, Copy, Default)]
pub struct EigshInputs<'a> {
    /// The matrix `M`.
    pub mass: Option<&'a Structure>,
    /// A starting vector, or several as columns.
    pub start: Option<&'a Operand>,
    /// A preconditioner to build from `a`.
    pub preconditioner: Option<Preconditioner>,
    /// The diagonal blocks of a given preconditioner.
    pub blocks: &'a [Block<'a>],
}

/// The `k` eigenvalues of `a v = λ m v` as `[…, 1, k]`, in ascending order. With `vectors`, the
/// `n` rows of the eigenvectors follow.
pub fn eigsh(
    ctx: &Context,
    a: &Structure,
    options: EigshOptions,
    inputs: EigshInputs,
) -> Result<Planned> {
    let EigshInputs { mass, start, preconditioner, blocks } = inputs;
    let settings = Settings { preconditioner, ..Method::Minres(Stopping::new()).into() };
    let is_given = preconditioner.is_some() || !blocks.is_empty();
    let preconditioner =
        named("eigsh", || is_given.then(|| preconditioned(a, settings, blocks)).transpose())?;
    crate::eigen::plan::eigsh(ctx, a, mass, options, Guesses { start, preconditioner })
}

/// Factorises `a`, or sets up an iterative method, or fails. The result is empty: the residuals
/// of the run hold the factors, for later runs of [`solve`].
pub fn factorize(ctx: &Context, a: &Structure, settings: Settings) -> Result<Planned> {
    let own = named("factorize", || auxiliary(&(a, Inversion::Solver(settings))))?;
    solver::plan::factorize(ctx, "factorize", &own)
}

/// [`factorize`] for [`Inversion::Multigrid`].
pub fn amg(
    ctx: &Context,
    a: &Structure,
    blocksize: Option<usize>,
    vectors: Option<&Operand>,
) -> Result<Planned> {
    solver::plan::factorize(
        ctx,
        "amg",
        &named("amg", || auxiliary(&(a, Inversion::Multigrid(blocksize, vectors))))?,
    )
}

/// A count for each matrix, as its two digits in base [`RADIX`] along a new first dimension.
pub fn fact(ctx: &Context, a: &Structure, settings: Settings, fact: Fact) -> Result<Planned> {
    let method = if settings.method.is_iterative() { Method::Auto } else { settings.method };
    facts::fact(ctx, a, Settings::from(method).solver()?, fact)
}

/// The logarithm of the determinant of each matrix. It is an error if there is none.
pub fn logdet(ctx: &Context, a: &Structure, settings: Settings) -> Result<Planned> {
    determinant::logdet(ctx, a, named("logdet", || settings.pivoting_solver())?)
}

/// The [`DeterminantSign`](crate::DeterminantSign) and the [`LogDet`](crate::LogDet) of each
/// matrix, stacked along a new first dimension.
///
/// For a complex dtype the front end moves the angle into the sign: its results are
/// `sign · exp(i · Im log)` and `Re log`.
pub fn slogdet(ctx: &Context, a: &Structure, settings: Settings) -> Result<Planned> {
    determinant::slogdet(ctx, a, named("slogdet", || settings.pivoting_solver())?)
}

/// The entries of the inverse at the stored positions of `a`.
pub fn selected_inverse(ctx: &Context, a: &Structure, settings: Settings) -> Result<Planned> {
    inverse::selected_inverse(ctx, a, named("selected_inverse", || settings.pivoting_solver())?)
}
