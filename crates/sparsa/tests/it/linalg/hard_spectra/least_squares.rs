use sparsa::linalg::{SolverError, lstsq};
use sparsa::{ErrorKind, Result, SparseTensor, Tensor, grad, jvp};

use super::precise::{Fit, Rows, table};
use super::{Draw, Tally, agrees, largest, product, scaled, stored};
use crate::{assert_near, matrix, refusal};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Family {
    ScaledRows,
    ScaledColumns,
    ScaledBoth,
    Penalty,
    Deficient,
    /// Without full rank only before it is rounded to single precision.
    Blurred,
    NearlyDeficient,
    /// A diagonal with a dense row or column.
    Hub,
}

fn problem(draw: &mut Draw, family: Family) -> Rows {
    let [m, n] = [(); 2].map(|()| 1 + draw.below(7));
    let rank = 1 + draw.below(m.min(n));
    let (a, low) = (draw.integers(m, n), product(&draw.integers(m, rank), &draw.integers(rank, n)));
    let [left, right, ones] = [draw.scales(m, 1), draw.scales(n, 1), vec![1.0; 8]];
    match family {
        Family::ScaledRows => scaled(&a, &left, &ones[..n]),
        Family::ScaledColumns => scaled(&a, &ones[..m], &right),
        Family::ScaledBoth => scaled(&a, &left, &right),
        Family::Penalty => scaled(&a, &draw.penalties(m), &ones[..n]),
        Family::Deficient => scaled(&low, &left, &right),
        Family::Blurred => {
            let factors: Vec<_> = draw.numbers(n).iter().map(|own| own + 2.0).collect();
            scaled(&low, &ones[..m], &factors)
        }
        Family::NearlyDeficient => {
            table(m, n, |i, j| low[i][j] * 2f64.powi(draw.range / 2) + a[i][j])
        }
        Family::Hub => {
            let at = |i: usize, j: usize| {
                if i == n {
                    right[0] * (1 + j) as f64
                } else {
                    f64::from(u8::from(i == j)) * right[j]
                }
            };
            if m % 2 == 0 { table(n + 1, n, at) } else { table(n, n + 1, |i, j| at(j, i)) }
        }
    }
}

/// Enough copies along a diagonal are solved by iteration.
fn check(tally: &mut Tally, draw: &mut Draw, family: Family, entries: usize) -> Result<()> {
    let rows = problem(draw, family);
    let (mut b, g) = (draw.numbers(rows.len()), draw.numbers(rows[0].len()));
    if draw.below(2) == 0 {
        b.iter_mut()
            .zip(&rows)
            .for_each(|(b, row)| *b *= largest(row).max(1e-30).log2().floor().exp2());
    }
    let damp = if family != Family::Blurred && draw.below(4) == 0 {
        0.5f64.powi(draw.below(10) as i32)
    } else {
        0.0
    };
    let (fit, tolerance) =
        (Fit::new(&rows, [&b, &g], damp), if draw.is_single() { 1e-5 } else { 1e-7 });
    // The rounding of the entries moves the solution by their precision times the square of the condition number.
    let tolerance = if family == Family::Blurred && draw.is_single() { 1e-2 } else { tolerance };
    let copies = entries.div_ceil(stored(&rows, &rows).len().max(1));
    let (a, b, g) = (
        draw.matrix(&rows, copies)?,
        draw.vector(&b.repeat(copies))?,
        draw.vector(&g.repeat(copies))?,
    );
    let loss = |a: &SparseTensor, b: &Tensor| lstsq(a, b, damp)?.mul(&g)?.sum(..);
    let judged = |found: Result<Tensor>, expected: &[f64], size: f64| {
        agrees(&found?, expected, |_| tolerance * size + 1e-37)
    };
    tally.record("solution", judged(lstsq(&a, &b, damp), &fit.x, largest(&fit.x)))?;
    tally.record(
        "gradient in b",
        judged(grad(|b| loss(&a, b), &b), &fit.in_b, largest(&fit.in_b)),
    )?;
    let terms = fit.in_a.each_ref().map(|term| stored(&rows, term));
    let sum: Vec<_> =
        terms[0].iter().zip(&terms[1]).map(|(first, second)| first + second).collect();
    let size = largest(fit.in_a.iter().flatten().flatten());
    match grad(|a| loss(a, &b), &a) {
        Err(error) if damp == 0.0 && error.to_string().contains("lacks full rank") => Ok(()),
        _ if size > 1e37 && draw.is_single() => Ok(()),
        found => {
            tally.record("gradient in A", judged(found.map(|own| own.values().clone()), &sum, size))
        }
    }
}

const FAMILIES: [Family; 8] = [
    Family::ScaledRows,
    Family::ScaledColumns,
    Family::ScaledBoth,
    Family::Penalty,
    Family::Deficient,
    Family::Blurred,
    Family::NearlyDeficient,
    Family::Hub,
];

#[test]
fn small_problems_and_their_gradients_are_right() -> Result<()> {
    Tally::run(&FAMILIES, [10, 1000], 0.02, |tally, draw, family| check(tally, draw, family, 1))
}

#[test]
fn problems_large_enough_to_iterate_are_right() -> Result<()> {
    // Hundreds of null vectors are slow without optimisation.
    let is_long = std::env::var_os("SPARSA_EXHAUSTIVE").is_some();
    let families = if is_long { &FAMILIES[..] } else { &[Family::Hub] };
    Tally::run(families, [2, 10], 0.05, |tally, draw, family| check(tally, draw, family, 1100))
}

#[test]
fn the_rank_is_that_at_the_precision_of_the_input() -> Result<()> {
    let rows = [[0.1f32, 0.7], [0.0, 0.3], [0.9, 0.2], [0.6, 0.0]].map(|[a, b]| [a, b, a + b]);
    let a = Tensor::new(rows)?.to_sparse(sparsa::Layout::Csr)?;
    let x = lstsq(&a, Tensor::new([1f32, 2.0, 3.0, 4.0])?, 0.0)?;
    assert!(agrees(&x, &[2.269716, -0.430927, 1.838789], |_| 1e-5)?);
    Ok(())
}

#[test]
fn a_tiny_damping_does_not_magnify_rounding() -> Result<()> {
    let a = matrix([[1e4, 2e4], [2e4, 4e4], [3e4, 6e4]])?;
    assert_near(&lstsq(&a, Tensor::new([1e4, 0.0, 2e4])?, 1e-4)?, &[0.1, 0.2]);
    Ok(())
}

#[test]
fn without_full_rank_there_is_a_derivative_in_b_alone() -> Result<()> {
    let (a, b) = (matrix([[1.0; 2]; 3])?, Tensor::new([1.0, 2.0, 6.0])?);
    assert_near(&grad(|b| lstsq(&a, b, 0.0)?.narrow(0, 0, 1)?.sum(..), &b)?, &[1.0 / 6.0; 3]);
    assert_near(&jvp(|b| lstsq(&a, b, 0.0), &b, &b)?.1, &[1.5; 2]);
    let kind = refusal("lstsq", grad(|a| lstsq(a, &b, 0.0)?.sum(..), &a));
    assert!(matches!(kind, ErrorKind::Solver(SolverError::Singular { .. })), "{kind}");
    Ok(())
}
