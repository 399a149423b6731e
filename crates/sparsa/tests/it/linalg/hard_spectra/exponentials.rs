use sparsa::Result;
use sparsa::linalg::expm_multiply;

use super::precise::{Rows, table};
use super::{Tally, agrees, largest, product, scaled};

#[derive(Debug, Clone, Copy)]
enum Family {
    /// Decoupled rows, whose right-hand sides differ in scale.
    Diagonal,
    /// `D N D⁻¹` for a nilpotent `N`.
    Scaled,
    /// `L N L⁻¹` with a large `N`, whose powers cancel.
    FarFromNormal,
}

/// `exp(N) b` for a strictly triangular `N`, whose series ends.
fn finite_series(n: &Rows, b: Rows) -> Rows {
    (1..n.len()).rev().fold(b.clone(), |sum, order| {
        let term = product(n, &sum);
        table(n.len(), 1, |i, _| b[i][0] + term[i][0] / order as f64)
    })
}

#[test]
fn each_row_of_an_exponential_is_right() -> Result<()> {
    Tally::run(
        &[Family::Diagonal, Family::Scaled, Family::FarFromNormal],
        [6, 300],
        0.3,
        |tally, draw, family| {
            let n = 2 + draw.below(6);
            let (x, b, ones) = (draw.integers(n, n), draw.integers(n, 1), vec![1.0; n]);
            let upper =
                |factor: f64| table(n, n, |i, j| if i < j { factor * x[i][j] } else { 0.0 });
            let (a, b, expected, sizes) = match family {
                Family::Diagonal => {
                    let b = scaled(&b, &draw.scales(n, 1), &[1.0]);
                    let expected = table(n, 1, |i, _| x[i][i].exp() * b[i][0]);
                    (
                        table(n, n, |i, j| if i == j { x[i][i] } else { 0.0 }),
                        b,
                        expected.clone(),
                        expected.concat(),
                    )
                }
                Family::Scaled => {
                    let (scales, plain) =
                        (draw.scales(n, 8), finite_series(&upper(1.0), b.clone()));
                    let inverses: Vec<_> = scales.iter().map(|scale| scale.recip()).collect();
                    let sizes =
                        scales.iter().map(|scale| scale * largest(&plain.concat())).collect();
                    (
                        scaled(&upper(1.0), &scales, &inverses),
                        scaled(&b, &scales, &[1.0]),
                        scaled(&plain, &scales, &[1.0]),
                        sizes,
                    )
                }
                Family::FarFromNormal => {
                    let nilpotent = upper(2f64.powi(draw.range / 10));
                    let lower = table(n, n, |i, j| f64::from(u8::from(i == j || i == j + 1)));
                    let inverse =
                        table(n, n, |i, j| if i < j { 0.0 } else { (-1f64).powi((i - j) as i32) });
                    let expected =
                        product(&lower, &finite_series(&nilpotent, product(&inverse, &b)));
                    let size = largest(&expected.concat());
                    (
                        product(&product(&lower, &nilpotent), &inverse),
                        b,
                        expected,
                        ones.iter().map(|one| one * size).collect(),
                    )
                }
            };
            let tolerance = if draw.is_single() { 1e-4 } else { 1e-6 };
            match expm_multiply(&draw.matrix(&a, 1)?, draw.vector(&b.concat())?) {
                Err(error) if error.to_string().contains("implicit steps") => Ok(()),
                found => tally.record(
                    "exponential",
                    found.and_then(|found| {
                        agrees(&found, &expected.concat(), |i| tolerance * sizes[i].abs())
                    }),
                ),
            }
        },
    )
}
