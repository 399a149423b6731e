//! Linear algebra.

use sparsa_base::error::{Error, Result};
use sparsa_base::shape::Size;
use sparsa_base::structure::Operand;
use sparsa_core::ops::reduced_shape;
use sparsa_linalg::ops::{self, Extras, solution_shape};
use sparsa_linalg::{
    EigshOptions, Method, OnFailure, Preconditioner, Settings, Stopping, SvdsOptions, Triangular,
    Which,
};

use super::reduce::parts;
use crate::argument::from_name;
use crate::declaration::{operations, sparse};
use crate::parameter::parameter_group;
use crate::shape_rules::{broadcast, leading, sum};

from_name!(Method, OnFailure, Preconditioner, Which);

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
    // `others` may hold a guess, and then a matrix that `preconditioner_method` factorises, or an approximate
    // inverse.
    "solve" [A: sparse, b, others @ ..] (
        settings: Settings,
        adjoint: bool = false,
        preconditioner_method: Option<Method> = None,
        has_inverse: bool = false,
    ) {
        plan: ops::solve(ctx, A, b, settings, extras(others, adjoint, preconditioner_method, has_inverse)?),
        shape: solution_shape(A, b)?,
    }
    "factorize" [A: sparse] (settings: Settings) {
        plan: ops::factorize(ctx, A, settings),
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
    "eigsh" [A: sparse, M @ ..] (
        k: usize,
        sigma: Option<f64>,
        which: Which = Which::LargestMagnitude,
        maxiter: Option<usize>,
        return_eigenvectors: bool,
        on_failure: OnFailure = OnFailure::Raise,
    ) {
        plan: {
            let M = M.first().map(|M| sparse(M, "M")).transpose()?;
            let vectors = return_eigenvectors;
            ops::eigsh(ctx, A, M, EigshOptions { k, which, sigma, maxiter, vectors, on_failure })
        },
        shape: {
            let batch = broadcast(M.iter().chain([A]).map(|matrix| leading(matrix, 2)))?;
            spectrum_shape(&batch, &A[A.len() - 1..], k, return_eigenvectors)
        },
    }
    "svds" [A: sparse] (
        k: usize,
        maxiter: Option<usize>,
        return_singular_vectors: bool,
        on_failure: OnFailure = OnFailure::Raise,
    ) {
        plan: {
            let vectors = return_singular_vectors;
            ops::svds(ctx, A, SvdsOptions { k, maxiter, vectors, on_failure })
        },
        shape: spectrum_shape(leading(A, 2), &A[A.len() - 2..], k, return_singular_vectors),
    }
}

fn extras(
    others: &[Operand],
    adjoint: bool,
    method: Option<Method>,
    has_inverse: bool,
) -> Result<Extras<'_>> {
    let (guess, preconditioner) = match (others, method.is_some() || has_inverse) {
        (guess, false) => (guess, None),
        ([guess @ .., matrix], true) => (guess, Some((sparse(matrix, "preconditioner")?, method))),
        ([], true) => return Err(Error::operand("preconditioner", "given with its method")),
    };
    Ok(Extras { adjoint, guess: guess.first(), preconditioner })
}

/// A row of `k` values, and below it, with `vectors`, a block of vectors for each of `lengths`.
fn spectrum_shape<S: Size>(batch: &[S], lengths: &[S], k: usize, vectors: bool) -> Vec<S> {
    let lengths = lengths.iter().copied().filter(|_| vectors);
    [batch, &[sum(lengths.chain([1.into()])), k.into()]].concat()
}
