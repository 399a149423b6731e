//! Dense linear algebra in fixed point, with far more digits than any matrix of the tests can lose.

use std::ops::{Add, Div, Mul, Sub};

use num_bigint::BigInt;
use num_traits::{Float, Signed, ToPrimitive};

pub use crate::linalg::hard_solves::exact::{Rows, table};

/// A number with this many binary digits after the point.
#[derive(Clone, Default)]
struct Fixed<const BITS: i64>(BigInt);

impl<const BITS: i64> Fixed<BITS> {
    fn new(number: f64) -> Self {
        let (mantissa, exponent, sign) = number.integer_decode();
        Self((BigInt::from(mantissa) * sign) << (BITS + i64::from(exponent)).max(0))
    }

    fn rounded(&self) -> f64 {
        let shift = self.0.bits().saturating_sub(64);
        libm::ldexp((&self.0 >> shift).to_f64().unwrap(), (shift as i64 - BITS) as i32)
    }

    /// `√(1 + x²)`.
    fn secant(&self) -> Self {
        Self(((&(self * self) + &Self::new(1.0)).0 << BITS).sqrt())
    }
}

macro_rules! operators {
    ($($name:ident $method:ident |$a:ident, $b:ident| $body:expr;)+) => {$(
        impl<const BITS: i64> $name for &Fixed<BITS> {
            type Output = Fixed<BITS>;
            fn $method(self, other: Self) -> Fixed<BITS> {
                let ($a, $b) = (&self.0, &other.0);
                Fixed($body)
            }
        }
    )+};
}

operators! {
    Add add |a, b| a + b;
    Sub sub |a, b| a - b;
    Mul mul |a, b| (a * b) >> BITS;
    Div div |a, b| (a << BITS) / b;
}

/// The eigenvalues of a symmetric matrix, their differences, and their vectors as rows.
pub struct Spectrum {
    pub values: Vec<f64>,
    pub gaps: Rows,
    pub vectors: Rows,
}

impl Spectrum {
    /// By Jacobi's rotations.
    pub fn new(rows: &Rows) -> Self {
        type Number = Fixed<640>;
        let (order, one) = (rows.len(), Number::new(1.0));
        let mut a = table(order, order, |i, j| Number::new(rows[i][j]));
        let mut vectors = table(order, order, |i, j| Number::new(f64::from(u8::from(i == j))));
        let pairs = || (0..order).flat_map(|p| (0..p).map(move |q| (p, q)));
        let size = |a: &[Vec<Number>], (p, q): (usize, usize)| a[p][q].0.bits();
        while let Some((p, q)) =
            pairs().max_by_key(|&at| size(&a, at)).filter(|&at| size(&a, at) > 240)
        {
            let ratio = &(&a[q][q] - &a[p][p]) / &(&a[p][q] + &a[p][q]);
            let tangent = &one
                / &if ratio.0.is_negative() {
                    &ratio - &ratio.secant()
                } else {
                    &ratio + &ratio.secant()
                };
            let cosine = &one / &tangent.secant();
            let sine = &tangent * &cosine;
            let turned = |x: &Number, y: &Number| {
                (&(&cosine * x) - &(&sine * y), &(&sine * x) + &(&cosine * y))
            };
            for k in 0..order {
                (a[p][k], a[q][k]) = turned(&a[p][k], &a[q][k]);
                (vectors[p][k], vectors[q][k]) = turned(&vectors[p][k], &vectors[q][k]);
            }
            a.iter_mut().for_each(|row| (row[p], row[q]) = turned(&row[p], &row[q]));
        }
        Self {
            values: (0..order).map(|k| a[k][k].rounded()).collect(),
            gaps: table(order, order, |i, j| (&a[i][i] - &a[j][j]).rounded()),
            vectors: table(order, order, |i, j| vectors[i][j].rounded()),
        }
    }
}

/// The shortest least-squares solution, with the gradients of its inner product with some `g`.
pub struct Fit {
    pub x: Vec<f64>,
    pub in_b: Vec<f64>,
    /// The gradient in the matrix is the sum of these two.
    pub in_a: [Rows; 2],
}

impl Fit {
    /// By the normal equations, with one more damping that is far below every singular value but zero.
    pub fn new(rows: &Rows, [b, g]: [&[f64]; 2], damp: f64) -> Self {
        type Number = Fixed<2400>;
        let ([m, n], damp) = ([b.len(), g.len()], Number::new(damp));
        let a = table(m, n, |i, j| Number::new(rows[i][j]));
        let sum = |len: usize, term: &dyn Fn(usize) -> Number| {
            (0..len).fold(Number::default(), |sum, k| &sum + &term(k))
        };
        let damping = &(&damp * &damp) + &Number::new(0.5f64.powi(800));
        let mut normal = table(n, n + 2, |i, j| match j.checked_sub(n) {
            Some(0) => sum(m, &|k| &a[k][i] * &Number::new(b[k])),
            Some(_) => Number::new(g[i]),
            None => {
                &sum(m, &|k| &a[k][i] * &a[k][j])
                    + &if i == j { damping.clone() } else { Number::default() }
            }
        });
        for k in 0..n {
            let pivot: Vec<_> = normal[k].iter().map(|own| own / &normal[k][k]).collect();
            for row in &mut normal {
                let factor = row[k].clone();
                row.iter_mut().zip(&pivot).for_each(|(own, by)| *own = &*own - &(&factor * by));
            }
            normal[k] = pivot;
        }
        let images = table(m, 2, |i, side| sum(n, &|k| &a[i][k] * &normal[k][n + side]));
        Self {
            x: normal.iter().map(|row| row[n].rounded()).collect(),
            in_b: images.iter().map(|row| row[1].rounded()).collect(),
            in_a: [
                table(m, n, |i, j| {
                    (&(&Number::new(b[i]) - &images[i][0]) * &normal[j][n + 1]).rounded()
                }),
                table(m, n, |i, j| -(&images[i][1] * &normal[j][n]).rounded()),
            ],
        }
    }
}
