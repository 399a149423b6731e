//! Linear algebra.

use std::str::FromStr;

use sparsa_base::element::Complex64;
use sparsa_base::error::{Error, Result};
use sparsa_base::shape::Size;
use sparsa_base::structure::Operand;
use sparsa_core::ops::reduced_shape;
use sparsa_linalg::ops::{self, Block, EigshInputs, Extras, Fact, Inversion, solution_shape};
use sparsa_linalg::{
    EigsOptions, EigshOptions, Method, OnFailure, Preconditioner, Settings, Stopping, SvdsOptions,
    Triangular, Which, WhichComplex,
};

use super::reduce::parts;
use crate::argument::from_name;
use crate::declaration::{operations, sparse};
use crate::parameter::parameter_group;
use crate::shape_rules::{broadcast, leading, sum};

from_name!(Fact, Method, OnFailure, Preconditioner, Recipe, Which, WhichComplex);

parameter_group!(Settings, (
    method: Method = Method::Auto,
    rtol: Option<f64> = None,
    maxiter: Option<usize> = None,
    preconditioner: Option<Preconditioner> = None,
    on_failure: OnFailure = OnFailure::Raise,
) => {
    let mut stopping = Stopping::new();
    (stopping.rtol, stopping.maxiter) = (rtol, maxiter);
    Settings { method: method.until(stopping)?, preconditioner, on_failure }
});

operations! { |ctx|
    // `others` may hold a guess, and then the operands of the preconditioner's `blocks`. Stored graphs may
    // name the direct method of a single block instead.
    "solve" [A: sparse, b, others @ ..] (
        settings: Settings,
        adjoint: bool = false,
        preconditioner_method: Option<Method> = None,
        blocks: Vec<Recipe> = Vec::new(),
    ) {
        plan: {
            let factors = preconditioner_method.map(|method| Recipe::Solver(method.into()));
            let (guess, preconditioner) = split(others, factors.iter().chain(&blocks))?;
            let extras = Extras { adjoint, reports: false, guess: guess.first(), preconditioner: &preconditioner };
            ops::solve(ctx, A, b, settings, extras)
        },
        shape: solution_shape(A, b)?,
    }
    "solve_ex" [A: sparse, b, others @ ..] (settings: Settings, blocks: Vec<Recipe> = Vec::new()) {
        plan: {
            let (guess, preconditioner) = split(others, blocks.iter())?;
            let extras = Extras { adjoint: false, reports: true, guess: guess.first(), preconditioner: &preconditioner };
            ops::solve(ctx, A, b, settings, extras)
        },
        shape: [vec![4.into()], solution_shape(A, b)?].concat(),
    }
    "factor_fact" [A: sparse] (settings: Settings, fact: Fact) {
        plan: ops::fact(ctx, A, settings, fact),
        shape: [&[2.into()], leading(A, 2)].concat(),
    }
    "factorize" [A: sparse] (settings: Settings) {
        plan: ops::factorize(ctx, A, settings),
        shape: [leading(A, 1), &[0.into()]].concat(),
        properties: [may_alias, keeps_state],
    }
    "amg" [A: sparse, vectors @ ..] (blocksize: Option<usize> = None) {
        plan: ops::amg(ctx, A, blocksize, vectors.first()),
        shape: [leading(A, 1), &[0.into()]].concat(),
        properties: [may_alias, keeps_state],
    }
    "solve_triangular" [A: sparse, b] (
        upper: bool,
        unitriangular: bool,
        on_failure: OnFailure = OnFailure::Raise,
    ) {
        plan: {
            let triangle = Triangular { upper, unit: unitriangular };
            ops::solve_triangular(ctx, A, b, triangle, on_failure)
        },
        shape: solution_shape(A, b)?,
    }
    "logdet" [A: sparse] (settings: Settings) {
        plan: ops::logdet(ctx, A, settings),
        shape: leading(A, 2).to_vec(),
    }
    "slogdet" [A: sparse] (settings: Settings) {
        plan: ops::slogdet(ctx, A, settings),
        shape: [&[2.into()], leading(A, 2)].concat(),
    }
    "selected_inverse" [A: sparse] (settings: Settings) {
        plan: ops::selected_inverse(ctx, A, settings),
        shape: A.clone(),
    }
    "sample" [A: sparse, z] (on_failure: OnFailure = OnFailure::Raise) {
        plan: ops::sample(ctx, A, z, on_failure),
        shape: solution_shape(A, z)?,
    }
    // If the argument `damp` is `None`, the damping is a third operand.
    "lstsq" [A: sparse, b, damping @ ..] (
        damp: Option<f64>,
        on_failure: OnFailure = OnFailure::Raise,
    ) {
        plan: ops::lstsq(ctx, A, b, damp, on_failure),
        shape: solution_shape(A, b)?,
    }
    "expm_multiply" [A: sparse, b] () {
        plan: ops::expm_multiply(ctx, A, b),
        shape: solution_shape(A, b)?,
    }
    // An `ord` of `None` is the Frobenius norm.
    "matrix_norm" [A: sparse, imag @ ..] (ord: Option<f64>, dim: [i64; 2], keepdim: bool) {
        plan: sparsa_linalg::matrix_norm(ctx, A, parts(A, imag)?, ord, dim, keepdim),
        shape: reduced_shape(A, &dim, keepdim)?,
    }
    // `others` may hold `M`, then `v0`, and then the operands of the preconditioner's `blocks`.
    "eigsh" [A: sparse, others @ ..] (
        k: usize,
        sigma: Option<f64>,
        which: Which = Which::LargestMagnitude,
        maxiter: Option<usize>,
        return_eigenvectors: bool,
        on_failure: OnFailure = OnFailure::Raise,
        tol: Option<f64> = None,
        has_start: bool = false,
        preconditioner: Option<Preconditioner> = None,
        blocks: Vec<Recipe> = Vec::new(),
    ) {
        plan: {
            let (mut rest, blocks) = split(others, blocks.iter())?;
            let start = has_start.then(|| rest.split_off_last()).flatten();
            let mass = rest.first().map(|M| sparse(M, "M")).transpose()?;
            let options = EigshOptions { k, which, sigma, maxiter, tol, vectors: return_eigenvectors, on_failure };
            ops::eigsh(ctx, A, options, EigshInputs { mass, start, preconditioner, blocks: &blocks })
        },
        shape: {
            let vectors = blocks.iter().filter(|own| matches!(own, Recipe::Multigrid(_, true))).count();
            let M = &others[..others.len().saturating_sub(blocks.len() + vectors + usize::from(has_start))];
            let batch = broadcast(M.iter().chain([A]).map(|matrix| leading(matrix, 2)))?;
            spectrum_shape(&batch, &A[A.len() - 1..], k, return_eigenvectors)
        },
    }
    // `sigma` has a real and an imaginary part.
    "eigs" [A: sparse] (
        k: usize,
        sigma: Option<[f64; 2]>,
        which: WhichComplex,
        maxiter: Option<usize>,
        is_real: bool,
        return_eigenvectors: bool,
        on_failure: OnFailure = OnFailure::Raise,
    ) {
        plan: {
            let (sigma, vectors) = (sigma.map(|[re, im]| Complex64::new(re, im)), return_eigenvectors);
            ops::eigs(ctx, A, EigsOptions { k, which, sigma, maxiter, is_real, vectors, on_failure })
        },
        shape: spectrum_shape(leading(A, 2), &A[A.len() - 1..], k, return_eigenvectors),
    }
    "svds" [A: sparse] (
        k: usize,
        maxiter: Option<usize>,
        return_singular_vectors: bool,
        on_failure: OnFailure = OnFailure::Raise,
        which: Which = Which::LargestMagnitude,
    ) {
        plan: {
            let vectors = return_singular_vectors;
            ops::svds(ctx, A, SvdsOptions { k, which, maxiter, vectors, on_failure })
        },
        shape: spectrum_shape(leading(A, 2), &A[A.len() - 2..], k, return_singular_vectors),
    }
}

/// An [`Inversion`] by its name: `"inverse"`; a method, perhaps with its preconditioner, as in `"cg ic"`; or
/// `"amg"` with the blocksize or `"None"`, and with `"B"` if it has vectors.
#[derive(Debug, Clone, Copy)]
enum Recipe {
    Given,
    Solver(Settings),
    Multigrid(Option<usize>, bool),
}

impl FromStr for Recipe {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(match Vec::from_iter(name.split(' '))[..] {
            ["inverse"] => Self::Given,
            ["amg", blocksize, ref vectors @ ..] => {
                Self::Multigrid(blocksize.parse().ok(), vectors == ["B"])
            }
            [method, preconditioner] => {
                let preconditioner = Some(preconditioner.parse()?);
                Self::Solver(Settings { preconditioner, ..method.parse::<Method>()?.into() })
            }
            _ => Self::Solver(name.parse::<Method>()?.into()),
        })
    }
}

/// Takes the operands of the blocks of a preconditioner from the end of `others`, and returns the rest too.
fn split<'a, 'b>(
    mut others: &'a [Operand],
    recipes: impl DoubleEndedIterator<Item = &'b Recipe>,
) -> Result<(&'a [Operand], Vec<Block<'a>>)> {
    let mut last = || {
        others
            .split_off_last()
            .ok_or_else(|| Error::operand("preconditioner", "given with its method"))
    };
    let blocks = recipes.rev().map(|recipe| {
        let inversion = match *recipe {
            Recipe::Given => Inversion::Given,
            Recipe::Solver(settings) => Inversion::Solver(settings),
            Recipe::Multigrid(blocksize, has_vectors) => {
                Inversion::Multigrid(blocksize, has_vectors.then(&mut last).transpose()?)
            }
        };
        Ok((sparse(last()?, "preconditioner")?, inversion))
    });
    let mut blocks = blocks.collect::<Result<Vec<_>>>()?;
    blocks.reverse();
    Ok((others, blocks))
}

/// A row of `k` values, and below it, with `vectors`, a block of vectors for each of `lengths`.
fn spectrum_shape<S: Size>(batch: &[S], lengths: &[S], k: usize, vectors: bool) -> Vec<S> {
    let lengths = lengths.iter().copied().filter(|_| vectors);
    [batch, &[sum(lengths.chain([1.into()])), k.into()]].concat()
}
