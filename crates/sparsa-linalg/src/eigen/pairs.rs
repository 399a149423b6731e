//! The eigenpairs of one matrix.

use sparsa_base::error::{ErrorKind, Result, SolverError};
use sparsa_base::executor::Context;
use sparsa_core::field::{Field, all_finite};

use super::clusters::Clusters;
use super::lanczos::{Basis, FINEST, Found, Operator, Search};
use super::pencil::{Pencil, PencilOperator};
use super::problem::{Accuracy, EigenProblem, End, phase_weights, unresolved};
use super::residual::worst_residual;
use super::singular::{Gram, negative_partner, singular_value};
use crate::matrix::error::is_numerical;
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
    pub maxiter: usize,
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
        member: Option<usize>,
    ) -> Result<Self> {
        let (pencil, k, is_graded) = (operator.pencil, problem.k, strategy != Strategy::Plain);
        let tolerance = if is_graded { FINEST } else { (pencil.precision / 16.0).max(FINEST) };
        let maxiter = problem.most_steps(operator.order());
        let search = |operator: &dyn Operator<W>| {
            Search { ctx, operator, end: pencil.end, tolerance, is_graded, maxiter, member }.run(k)
        };
        let (values, thetas, accuracies, basis, next): (Vec<_>, Vec<_>, _, _, _);
        if let Some(rows) = problem.singular {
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
            if !pencil.has_pair(ctx, value, [vector, dual])? {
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
        member: Option<usize>,
    ) -> Result<Self> {
        let mut best = Self::new(ctx, operator, problem, Strategy::Plain, member)?;
        for strategy in
            [Strategy::Graded].into_iter().chain(problem.singular.map(|_| Strategy::Transposed))
        {
            if best.residual[0] <= 1.0 {
                break;
            }
            match Self::new(ctx, operator, problem, strategy, member) {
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
    ) -> Result<Self> {
        // The advice in a factorisation's error is meant for `solve`, so replace it.
        Self::found(ctx, matrices, problem).map_err(|error| match *error.kind() {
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
    ) -> Result<Self> {
        match problem.singular {
            Some(rows) => matrices[0].check_finite_augmented(rows, false)?,
            None => matrices.iter().try_for_each(Matrix::check_finite)?,
        }
        let (Matrix { square, member, .. }, k) = (matrices[0], problem.k);
        let pencil = Pencil::<W>::new(ctx, matrices, problem)?;
        let mut found =
            Candidates::checked(ctx, &PencilOperator { pencil: &pencil, square }, problem, member)?;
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
        let maxiter = problem.most_steps(square.order());
        Ok(Self { pencil, values, thetas, basis, clusters, maxiter, member })
    }

    /// How many pairs are wanted.
    pub fn k(&self) -> usize {
        self.clusters.statuses.len()
    }

    /// The approximate number of stored values.
    pub fn len(&self) -> usize {
        2 * self.basis.len() * self.pencil.a.shape()[0] + 16 * self.pencil.a.values.len()
    }

    /// Writes the eigenvalues as a diagonal `[k, k]` matrix, the `[n, k]` vectors, and the three
    /// arrays of [`Clusters::write`].
    pub fn write<T: Field>(&self, [values, vectors, flags @ ..]: [&mut [T]; 5]) -> Result<()> {
        let ([a, m], k) = (self.pencil.scales, self.k());
        values.fill(T::ZERO);
        let diagonal = values.iter_mut().step_by(k + 1).zip(&self.values);
        diagonal.for_each(|(out, value)| *out = (value * m / a).cast());
        for (row, out) in vectors.chunks_exact_mut(k).enumerate() {
            out.iter_mut()
                .zip(&self.basis.vectors)
                .for_each(|(out, vector)| *out = vector[row].scaled(m.sqrt()).cast());
        }
        self.clusters.write(|i, j| (self.values[j] - self.values[i]) * m / a, flags);
        match all_finite(values) && all_finite(vectors) {
            true => Ok(()),
            false => Err(SolverError::Overflow { member: self.member }.into()),
        }
    }
}
