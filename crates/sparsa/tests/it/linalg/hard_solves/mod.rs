//! Solves, determinants and inverses of hard matrices are right, or are refused for a reason, by exact arithmetic.

pub mod exact;
mod known;
mod problems;

use std::collections::BTreeMap;

use exact::{Exact, Rows, magnitudes, table, transposed};
use problems::{Family, Problem, rows_of};
use sparsa::linalg::{
    Method, Preconditioner, Solver, SolverError, Stopping, selected_inverse, slogdet,
};
use sparsa::{ErrorKind, Result, SparseTensor, Tensor, grad, vjp};

const FAMILIES: [Family; 8] = [
    Family::Integers,
    Family::Symmetric,
    Family::Penalty,
    Family::NearlySingular,
    Family::NearlySymmetric,
    Family::Bordered,
    Family::Graded,
    Family::Dominant,
];

/// Seeds that a short run must not miss: a determinant from factors with growth, and a singular matrix
/// whose condition number the first factors underestimate.
const RARE: [u64; 2] = [51_174, 188_825];

/// How many results of each kind were right, and how many refused, with the problems on which one was neither.
#[derive(Default)]
struct Tally {
    counts: BTreeMap<(&'static str, &'static str), usize>,
    faults: Vec<String>,
}

impl Tally {
    /// Runs `check` on problems of each family. It is given the number of each.
    fn of(
        families: &[Family],
        is_symmetric: bool,
        check: impl Fn(&mut Self, &Problem, u64) -> Result<()>,
    ) -> Result<Self> {
        let (mut tally, count) = (
            Self::default(),
            if std::env::var_os("SPARSA_EXHAUSTIVE").is_some() { 25_000 } else { 50 },
        );
        let rare = RARE.iter().filter(|_| families == FAMILIES).copied();
        for seed in (0..count * families.len() as u64).chain(rare) {
            let family = families[seed as usize % families.len()];
            let (problem, known) = (Problem::new(seed, family, is_symmetric), tally.faults.len());
            check(&mut tally, &problem, seed / families.len() as u64)?;
            tally.faults[known..]
                .iter_mut()
                .for_each(|fault| *fault += &format!(" in {family:?} {seed}: {problem:?}"));
        }
        tally
            .counts
            .iter()
            .for_each(|((name, outcome), count)| println!("{name}: {count} {outcome}"));
        // An inverse is refused on an estimate of its error, so a few refusals are needless.
        let doubts = tally
            .counts
            .iter()
            .filter(|entry| entry.0.1 == "refused in doubt")
            .map(|entry| *entry.1 as u64);
        assert!(doubts.sum::<u64>() * 500 <= count);
        assert!(tally.faults.is_empty(), "{}", tally.faults.join("\n"));
        Ok(tally)
    }

    /// Counts a result whose error is `excess` times what is allowed, or a refusal, which may be `excused`.
    fn record(&mut self, name: &'static str, excess: Result<f64>, excused: bool) -> Result<()> {
        let outcome = match &excess {
            Ok(excess) if *excess <= 1.0 => "right",
            Ok(_) => "wrong",
            Err(error) if !matches!(error.kind(), ErrorKind::Solver(_)) => return excess.map(drop),
            Err(_) if excused => "refused",
            Err(error)
                if matches!(error.kind(), ErrorKind::Solver(SolverError::Cancellation { .. })) =>
            {
                "refused in doubt"
            }
            Err(_) => "refused without need",
        };
        *self.counts.entry((name, outcome)).or_default() += 1;
        if !matches!(outcome, "right" | "refused" | "refused in doubt") {
            self.faults.push(format!(
                "{name} is {outcome}: {:?}",
                excess.map_err(|error| error.to_string())
            ));
        }
        Ok(())
    }
}

fn largest(rows: &Rows) -> f64 {
    rows.iter().flatten().fold(0.0, |most, entry| entry.abs().max(most))
}

/// The largest ratio of an error to what is `allowed` in its position. NaN counts as infinite.
fn excess(found: &Rows, expected: &Rows, allowed: impl Fn(usize, usize) -> f64) -> f64 {
    largest(&table(found.len(), found[0].len(), |i, j| match found[i][j] - expected[i][j] {
        0.0 => 0.0,
        gap if gap.is_nan() => f64::INFINITY,
        gap => gap / allowed(i, j),
    }))
}

/// The spectral radius of `|A⁻¹| |A|`, which is the condition number under the best scaling.
fn condition(a: &Rows, inverse: &Rows) -> f64 {
    let (mut power, mut log) = (magnitudes(&[inverse, a]), 0.0);
    for step in 0..10 {
        let size = largest(&power);
        log += size.ln() * 0.5f64.powi(step);
        power.iter_mut().flatten().for_each(|entry| *entry /= size);
        power = magnitudes(&[&power, &power]);
    }
    log.exp()
}

/// A solution of the system, and of its transpose as the gradient in `b`. The third is the gradient in the matrix.
fn solved(problem: &Problem, solver: &Solver) -> Result<[Rows; 3]> {
    let input = (problem.matrix()?, problem.dense(&problem.b)?);
    let (x, pullback) = vjp(|(a, b): &(SparseTensor, Tensor)| solver.solve(a, b), &input)?;
    let (da, db) = pullback.apply(&problem.dense(&problem.g)?)?;
    Ok([rows_of(&x)?, rows_of(&db)?, rows_of(&da.to_dense()?)?])
}

/// The least positive number that has all its digits.
fn tiny(problem: &Problem) -> f64 {
    if problem.epsilon() > f64::EPSILON { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE }
}

#[test]
fn direct_solves_and_their_gradients_are_as_accurate_as_each_unknown_allows() -> Result<()> {
    let check = |tally: &mut Tally, problem: &Problem, number: u64| {
        let found = solved(
            problem,
            &Solver::new([Method::Auto, Method::Auto, Method::Lu][number as usize % 3]),
        );
        let Some((inverse, _)) = Exact::new(&problem.a).inverse() else {
            return tally.record("singular solve", found.map(|_| f64::INFINITY), true);
        };
        let (rounded, epsilon) = (inverse.rounded(), problem.epsilon());
        let worst = found.map(|[x, y, da]| {
            let sides = [
                (&inverse, &problem.a, &problem.b, &x),
                (&inverse.transposed(), &transposed(&problem.a), &problem.g, &y),
            ];
            let solves = sides.map(|(inverse, a, b, x)| {
                let (rounded, x_or_tiny) = (
                    inverse.rounded(),
                    table(x.len(), 1, |i, _| x[i][0].abs() + tiny(problem) / epsilon),
                );
                let bounds = [magnitudes(&[&rounded, a, &x_or_tiny]), magnitudes(&[&rounded, b])];
                let tolerance = epsilon * if epsilon > f64::EPSILON { 20.0 } else { 140.0 };
                excess(x, &inverse.times(&Exact::new(b)).rounded(), |i, _| {
                    tolerance * (bounds[0][i][0] + bounds[1][i][0])
                })
            });
            let outer = problem.on_pattern(&table(x.len(), x.len(), |i, j| -y[i][0] * x[j][0]));
            let is_in_range = largest(&outer) < tiny(problem).recip();
            let gradient = excess(&da, &outer, |i, j| epsilon * outer[i][j].abs() + tiny(problem));
            solves[0].max(solves[1]).max(if is_in_range { gradient } else { 0.0 })
        });
        tally.record("solve", worst, condition(&problem.a, &rounded) * epsilon > 0.005)
    };
    Tally::of(&FAMILIES, false, check).map(drop)
}

#[test]
fn determinants_inverses_and_their_gradients_do_not_suffer_from_scaling() -> Result<()> {
    let check = |tally: &mut Tally, problem: &Problem, _| {
        let (a, epsilon) = (problem.matrix()?, problem.epsilon());
        let (sign, log) = match slogdet(&a) {
            Ok((sign, log)) => (sign.item::<f64>()?, log.item::<f64>()?),
            Err(error) => return tally.record("slogdet", Err(error), false),
        };
        let Some((inverse, expected)) = Exact::new(&problem.a).inverse() else {
            return tally.record("singular slogdet", Ok(2.0 * sign.abs()), false);
        };
        let z = inverse.rounded();
        let condition = condition(&problem.a, &z);
        let (allowed, is_singular) = (1000.0 * epsilon * condition, condition * epsilon > 0.005);
        let gap = if sign == expected[0] { (log - expected[1]).abs() } else { f64::INFINITY };
        // The condition number of the logarithm is the sum of `|A| ∘ |A⁻ᵀ|`.
        let terms = magnitudes(&[&z, &problem.a]);
        let trace: f64 = (0..z.len()).map(|k| terms[k][k]).sum();
        tally.record(
            "slogdet",
            Ok(if is_singular {
                0.0
            } else {
                gap / (allowed.max(1000.0 * epsilon * trace) + epsilon * log.abs())
            }),
            false,
        )?;

        // Each is judged beside its largest entry, at the scale that the user sees. It may be refused if the
        // rounding of the matrix would change it by about as much.
        let mut judge = |name, found: Result<SparseTensor>, expected: Rows, sensitivity: Rows| {
            let (whole, expected, sensitivity) =
                (largest(&expected), problem.on_pattern(&expected), largest(&sensitivity));
            let is_too_large = largest(&expected) > 0.01 / tiny(problem);
            let is_sensitive =
                1e3 * f64::EPSILON * sensitivity > epsilon.sqrt() * largest(&expected);
            // A result that is zero all over the pattern has no size but that of the whole matrix.
            let allowed = tiny(problem)
                + match largest(&expected) {
                    0.0 => allowed * whole,
                    size => allowed.max(epsilon.sqrt()) * size,
                };
            let worst = found.and_then(|found| {
                Ok(excess(&rows_of(&found.to_dense()?)?, &expected, |_, _| allowed))
            });
            tally.record(name, worst, is_singular || is_too_large || is_sensitive)
        };
        let sensitivity = magnitudes(&[&z, &problem.a, &z]);
        judge("selected_inverse", selected_inverse(&a), z.clone(), sensitivity.clone())?;
        judge(
            "gradient of slogdet",
            grad(|a| Ok(slogdet(a)?.1), &a),
            transposed(&z),
            sensitivity.clone(),
        )?;
        let minus_ones = problem.on_pattern(&table(z.len(), z.len(), |_, _| -1.0));
        let expected = inverse
            .times(&Exact::new(&transposed(&minus_ones)))
            .times(&inverse)
            .transposed()
            .rounded();
        let sensitivity = magnitudes(&[&sensitivity, &transposed(&minus_ones), &sensitivity]);
        judge(
            "gradient of selected_inverse",
            grad(|a| selected_inverse(a)?.values().sum(..), &a),
            expected,
            sensitivity,
        )
    };
    Tally::of(&FAMILIES, false, check).map(drop)
}

/// Judges a solution and its gradient in `b`, each beside its largest unknown.
fn check_iteration(
    tally: &mut Tally,
    problem: &Problem,
    method: Method,
    number: u64,
) -> Result<()> {
    let preconditioner =
        [Preconditioner::Jacobi, Preconditioner::Ilu, Preconditioner::Amg][number as usize / 2 % 3];
    let found = solved(problem, &Solver::new(method).preconditioner(preconditioner));
    let (inverse, _) = Exact::new(&problem.a).inverse().unwrap();
    let rtol = if problem.epsilon() > f64::EPSILON { 1e-6 } else { 1e-10 };
    let sides = [
        (inverse.clone(), problem.a.clone(), &problem.b),
        (inverse.transposed(), transposed(&problem.a), &problem.g),
    ];
    let expected = sides.each_ref().map(|(inverse, _, b)| inverse.times(&Exact::new(b)).rounded());
    let worst = found.map(|found| {
        let each = [0, 1].map(|side| {
            let bound = largest(&magnitudes(&[&sides[side].0.rounded(), sides[side].2]));
            excess(&found[side], &expected[side], |_, _| f64::max(1e3 * rtol, 1e-5) * bound)
        });
        each[0].max(each[1])
    });
    // Rounding the exact solution may already leave a residual above the tolerance.
    let is_unreachable = (0..2).any(|side| {
        100.0 * f64::EPSILON * largest(&magnitudes(&[&sides[side].1, &expected[side]]))
            > rtol * largest(sides[side].2)
    });
    tally.record(
        if is_unreachable { "iteration with an unreachable tolerance" } else { "iteration" },
        worst,
        true,
    )
}

#[test]
fn iterations_and_their_gradients_solve_every_row() -> Result<()> {
    let stopping = Stopping::new();
    let symmetric = Tally::of(
        &[Family::Penalty, Family::DominantSymmetric],
        true,
        |tally, problem, number| {
            check_iteration(
                tally,
                problem,
                [Method::Cg, Method::Minres][number as usize % 2](stopping),
                number,
            )
        },
    )?;
    let general =
        Tally::of(&[Family::Penalty, Family::Dominant], false, |tally, problem, number| {
            check_iteration(
                tally,
                problem,
                [Method::Gmres, Method::Bicgstab][number as usize % 2](stopping),
                number,
            )
        })?;
    for Tally { counts, .. } in [symmetric, general] {
        assert!(
            counts.get(&("iteration", "refused")).unwrap_or(&0) * 20
                < counts[&("iteration", "right")]
        );
    }
    Ok(())
}
