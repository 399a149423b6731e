//! The eigenpairs of one matrix.

use sparsa_base::error::{ErrorKind, Result, SolverError};
use sparsa_base::executor::Context;
use sparsa_core::field::{Field, all_finite, largest};

use super::basis::Basis;
use super::clusters::Clusters;
use super::lanczos::{FINEST, Found, Search};
use super::lobpcg::Lobpcg;
use super::operator::Operator;
use super::pencil::{Pencil, PencilOperator, Route};
use super::problem::{Accuracy, EigenProblem, End, Which, phase_weights, smaller_side, unresolved};
use super::residual::worst_residual;
use super::singular::{Gram, InverseGram, negative_partner, singular_value};
use crate::matrix::error::is_numerical;
use crate::matrix::vectors::add;
use crate::matrix::view::Matrix;

/// The `k` wanted pairs of the scaled pencil in ascending order, followed by the other pairs that
/// the search met. Those are kept for deflation, since one may dwarf the rest of the operator.
pub(super) struct Pairs<W: Field> {
    pub pencil: Pencil<W>,
    pub values: Vec<f64>,
    /// The eigenvalues `θ` of the operator. Close to a shift, they cannot be recovered accurately
    /// from `values`.
    pub thetas: Vec<f64>,
    pub basis: Basis<W>,
    pub clusters: Clusters,
    pub problem: EigenProblem,
    pub member: Option<usize>,
}

/// The result of one search, with the best pairs first.
struct Candidates<W> {
    values: Vec<f64>,
    thetas: Vec<f64>,
    accuracies: Vec<Accuracy>,
    basis: Basis<W>,
    /// An estimate of the best eigenvalue among the rest.
    next: Option<f64>,
    /// The largest residual of a wanted pair, as a multiple of the target tolerance and of the
    /// accepted tolerance.
    residual: [f64; 2],
}

/// The variants of a search, from the fastest to the most careful.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Strategy {
    Plain,
    Graded,
    /// Graded, on the larger Gram matrix. Only `B Bᴴ` can deflate a huge row, and only `Bᴴ B` a
    /// huge column.
    Transposed,
}

impl<W: Field> Candidates<W> {
    fn new(
        ctx: &Context,
        operator: &PencilOperator<W>,
        problem: &EigenProblem,
        strategy: Strategy,
        start: &[Vec<W>],
        member: Option<usize>,
    ) -> Result<Self> {
        let (pencil, k, is_graded) = (operator.pencil, problem.k, strategy != Strategy::Plain);
        let finest = (pencil.precision / 16.0).max(FINEST);
        let tolerance = if is_graded {
            FINEST
        } else {
            problem.tol.map_or(finest, |tol| finest.max(tol / 4.0))
        };
        let (maxiter, widest_tie) =
            (problem.most_steps(operator.order()), problem.tol.unwrap_or(f64::INFINITY));
        let mut sum = start.first().cloned().unwrap_or_default();
        start.iter().skip(1).for_each(|own| add(&mut sum, W::one(), own));
        let search = |operator: &dyn Operator<W>| {
            let (end, start) =
                (pencil.end, Some(&sum[..]).filter(|own| !is_graded && largest(own) > 1e-8));
            Search { ctx, operator, end, start, tolerance, widest_tie, is_graded, maxiter, member }
                .run(k)
        };
        let (values, thetas, accuracies, basis, next): (Vec<_>, Vec<_>, _, _, _);
        if let Route::Preconditioned(inverse) = &pencil.route {
            (values, accuracies, basis) =
                Lobpcg { ctx, operator, inverse, problem, member }.run(start)?;
            (thetas, next) = (values.clone(), None);
        } else if let (Some(rows), &Route::Augmented(diagonal)) = (problem.singular, &pencil.route)
        {
            let gram = InverseGram {
                whole: operator,
                small: smaller_side(rows, operator.order()),
                diagonal,
            };
            let found = search(&gram)?;
            (values, accuracies, basis) = gram.completed(ctx, &found)?;
            (thetas, next) = (values.clone(), found.next.map(|theta| gram.value(theta)));
        } else if let Some(rows) = problem.singular {
            let gram = Gram::new(ctx, &pencil.a, rows, strategy == Strategy::Transposed)?;
            let found = gram.completed(ctx, search(&gram)?, is_graded)?;
            (values, accuracies) = found.values.into_iter().map(singular_value).unzip();
            (thetas, basis) = (values.clone(), found.basis);
            next = found.next.map(|square| square.max(0.0).sqrt());
        } else {
            let Found { values: ritz, basis: own, next: theta } = search(operator)?;
            thetas = ritz.iter().map(|ritz| ritz.value).collect();
            values = thetas.iter().map(|&theta| pencil.value(theta)).collect();
            let each = ritz.iter().zip(&own.vectors);
            accuracies = each.map(|(&ritz, vector)| pencil.accuracy(ritz, vector)).collect();
            (basis, next) = (own, theta.map(|theta| pencil.value(theta)));
        }
        for ((&value, vector), dual) in values[..k].iter().zip(&basis.vectors).zip(&basis.duals) {
            if !pencil.buckles()
                && problem.tol.is_none_or(|tol| tol < 1e-7)
                && !pencil.has_pair(ctx, value, [vector, dual])?
            {
                return Err(SolverError::IndefiniteMass { member }.into());
            }
        }
        // The shift was moved off an eigenvalue, and values nearer to the new shift have crowded
        // that eigenvalue out.
        if thetas[..k].iter().all(|theta| theta.abs() * pencil.moved > 1.1) {
            return Err(unresolved(member));
        }
        let residual = worst_residual(ctx, operator, problem, [&values, &thetas], &basis)?;
        Ok(Self { values, thetas, accuracies, basis, next, residual })
    }

    /// Tries ever more careful searches, until the pairs pass the residual check.
    fn checked(
        ctx: &Context,
        operator: &PencilOperator<W>,
        problem: &EigenProblem,
        start: &[Vec<W>],
        member: Option<usize>,
    ) -> Result<Self> {
        let mut best = Self::new(ctx, operator, problem, Strategy::Plain, start, member)?;
        for strategy in
            [Strategy::Graded].into_iter().chain(problem.singular.map(|_| Strategy::Transposed))
        {
            if best.residual[0] <= 1.0 || matches!(operator.pencil.route, Route::Preconditioned(_))
            {
                break;
            }
            match Self::new(ctx, operator, problem, strategy, start, member) {
                Ok(found) if found.residual[1] < best.residual[1] => best = found,
                Err(error) if !is_numerical(&error) => return Err(error),
                _ => {}
            }
        }
        if best.residual[1] <= 1.0 { Ok(best) } else { Err(unresolved(member)) }
    }
}

impl<W: Field> Pairs<W> {
    pub fn new<T: Field>(
        ctx: &Context,
        matrices: [Matrix<T>; 2],
        problem: &EigenProblem,
        (route, start): (Route<W>, &[Vec<W>]),
    ) -> Result<Self> {
        let may_buckle = matches!(route, Route::Lanczos)
            && problem.generalized
            && problem.sigma.is_some()
            && problem.which != Which::SmallestMagnitude;
        let found = Self::found(ctx, matrices, problem, (route, start)).or_else(|error| {
            use SolverError::{IndefiniteMass, NotPositiveDefinite, Unresolved};
            let blames_mass = matches!(
                error.kind(),
                ErrorKind::Solver(
                    IndefiniteMass { .. } | NotPositiveDefinite { .. } | Unresolved { .. }
                )
            );
            if !(may_buckle && blames_mass) {
                return Err(error);
            }
            Self::found(ctx, matrices, problem, (Route::Buckling(1.0), start)).map_err(|second| {
                match second.kind() {
                    ErrorKind::Solver(
                        NotPositiveDefinite { .. }
                        | Unresolved { .. }
                        | SolverError::Singular { .. },
                    ) => error,
                    _ => second,
                }
            })
        });
        // The advice in a factorisation's error is meant for `solve`, so replace it.
        found.map_err(|error| match *error.kind() {
            ErrorKind::Solver(SolverError::NotHermitian { member, row, column, .. }) => {
                let advice = match problem.generalized {
                    true => " of A and of M",
                    false => ", or for singular values use svds",
                };
                SolverError::NotHermitian { member, row, column, advice }.into()
            }
            ErrorKind::Solver(SolverError::NotPositiveDefinite { member }) => {
                match problem.generalized {
                    true => SolverError::IndefiniteMass { member }.into(),
                    false => unresolved(member),
                }
            }
            ErrorKind::Solver(SolverError::Unstable { member }) => {
                let advice = "the factorisation is unstable; choose another sigma";
                SolverError::Unresolved { member, subject: "the wanted values", advice }.into()
            }
            _ => error,
        })
    }

    fn found<T: Field>(
        ctx: &Context,
        matrices: [Matrix<T>; 2],
        problem: &EigenProblem,
        (route, start): (Route<W>, &[Vec<W>]),
    ) -> Result<Self> {
        match problem.singular {
            Some(rows) => matrices[0].check_finite_augmented(rows, false)?,
            None => matrices.iter().try_for_each(Matrix::check_finite)?,
        }
        let (Matrix { square, member, .. }, k) = (matrices[0], problem.k);
        let pencil = Pencil::<W>::new(ctx, matrices, problem, route)?;
        let mut found = Candidates::checked(
            ctx,
            &PencilOperator { pencil: &pencil, square },
            problem,
            start,
            member,
        )?;
        if matches!(pencil.route, Route::Preconditioned(_)) && problem.which != Which::Smallest {
            let sigma = problem.sigma.unwrap_or(0.0) * pencil.scales[0] / pencil.scales[1];
            // Only then are the lowest values also the nearest to the shift.
            if sigma - found.values[0]
                > (found.values[k.min(found.values.len() - 1)] - sigma)
                    .max(found.accuracies[0].unresolved())
            {
                let advice = "a preconditioner finds the lowest values, and others are nearer to sigma or to zero; leave it out";
                return Err(SolverError::Unresolved {
                    member,
                    subject: "the wanted values",
                    advice,
                }
                .into());
            }
        }
        let mut order: Vec<_> = (0..found.values.len()).collect();
        order[..k].sort_by(|&a, &b| found.values[a].total_cmp(&found.values[b]));
        let [mut values, thetas] = [&found.values, &found.thetas]
            .map(|all| order.iter().map(|&j| all[j]).collect::<Vec<_>>());
        let accuracies: Vec<_> = order.iter().map(|&j| found.accuracies[j]).collect();
        // A zero singular value coincides with its negative, and an eigenvalue at the centre may be
        // repeated among the unwanted ones.
        let implied = match pencil.end {
            End::Magnitude(centre) if pencil.shift.is_none() && k < square.order() => Some(centre),
            _ => problem.singular.map(|_| 0.0),
        };
        let clusters = Clusters::new((&values, k), &accuracies, [implied, found.next], T::EPSILON);
        let (mut basis, weights) = (found.basis.taken(&order), phase_weights(square.order())?);
        for j in 0..k {
            let sum = basis.vectors[j]
                .iter()
                .zip(&weights)
                .fold(W::ZERO, |sum, (value, &weight)| sum + value.scaled(weight));
            let phase =
                if sum == W::ZERO { W::one() } else { sum.conjugate().scaled(1.0 / sum.modulus()) };
            basis.vectors[j]
                .iter_mut()
                .chain(basis.duals.get_mut(j).into_iter().flatten())
                .for_each(|value| *value *= phase);
        }
        // Deflate the eigenvalues `−σ` too, since a huge one would dwarf the rest of the operator.
        if let (Some(rows), true) = (problem.singular, basis.is_graded) {
            for j in 0..values.len() {
                basis.vectors.push(negative_partner(&basis.vectors[j], rows)?);
                values.push(-values[j]);
            }
        }
        Ok(Self { pencil, values, thetas, basis, clusters, problem: *problem, member })
    }

    /// How many pairs are wanted.
    pub fn k(&self) -> usize {
        self.clusters.statuses.len()
    }

    /// The approximate number of stored values.
    pub fn len(&self) -> usize {
        2 * self.basis.len() * self.pencil.a.shape()[0] + 16 * self.pencil.a.values.len()
    }

    /// Writes the eigenvalues as a diagonal `[k, k]` matrix, the `[n, k]` vectors, the three
    /// arrays of [`Clusters::write`], and the sign of each `vᴴ M v`.
    pub fn write<T: Field>(
        &self,
        [values, vectors, flags @ .., signs]: [&mut [T]; 6],
    ) -> Result<()> {
        let ([a, m], k) = (self.pencil.scales, self.k());
        values.fill(T::ZERO);
        let diagonal = values.iter_mut().step_by(k + 1).zip(&self.values);
        diagonal.for_each(|(out, value)| *out = (value * m / a).cast());
        let masses = || self.values[..k].iter().map(|&value| self.pencil.mass_of(value));
        signs.iter_mut().zip(masses()).for_each(|(out, mass)| *out = mass.signum().cast());
        let factors = Vec::from_iter(masses().map(|mass| (m / mass.abs()).sqrt()));
        for (row, out) in vectors.chunks_exact_mut(k).enumerate() {
            let each = out.iter_mut().zip(&self.basis.vectors).zip(&factors);
            each.for_each(|((out, vector), &factor)| *out = vector[row].scaled(factor).cast());
        }
        self.clusters.write(|i, j| (self.values[j] - self.values[i]) * m / a, flags);
        match all_finite(values) && all_finite(vectors) {
            true => Ok(()),
            false => Err(SolverError::Overflow { member: self.member }.into()),
        }
    }
}
