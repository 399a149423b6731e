//! Dense matrices of exact rational numbers.

use num_bigint::BigInt;
use num_traits::{Float, Signed, ToPrimitive, Zero};

pub type Rows = Vec<Vec<f64>>;

pub fn table<T>(rows: usize, columns: usize, mut at: impl FnMut(usize, usize) -> T) -> Vec<Vec<T>> {
    (0..rows).map(|i| (0..columns).map(|j| at(i, j)).collect()).collect()
}

pub fn transposed<T: Clone>(rows: &[Vec<T>]) -> Vec<Vec<T>> {
    table(rows[0].len(), rows.len(), |i, j| rows[j][i].clone())
}

/// The product of the magnitudes of the `factors`.
pub fn magnitudes(factors: &[&Rows]) -> Rows {
    let first = table(factors[0].len(), factors[0][0].len(), |i, j| factors[0][i][j].abs());
    factors[1..].iter().fold(first, |left, right| {
        table(left.len(), right[0].len(), |i, j| {
            left[i].iter().zip(*right).map(|(left, right)| left * right[j].abs()).sum()
        })
    })
}

/// `numerators · 2^exponent / denominator`.
#[derive(Clone)]
pub struct Exact {
    numerators: Vec<Vec<BigInt>>,
    exponent: i64,
    denominator: BigInt,
}

/// A number as `mantissa · 2^exponent`, to double precision.
fn split(number: &BigInt) -> (f64, i64) {
    let shift = number.bits().saturating_sub(64);
    ((number >> shift).to_f64().unwrap(), shift as i64)
}

impl Exact {
    pub fn new(rows: &Rows) -> Self {
        let parts = |x: f64| {
            let (mantissa, exponent, sign) = x.integer_decode();
            let zeros = mantissa.trailing_zeros().min(63);
            (i64::from(sign) * (mantissa >> zeros) as i64, i64::from(exponent) + i64::from(zeros))
        };
        let used = rows.iter().flatten().filter(|x| **x != 0.0);
        let exponent = used.map(|&x| parts(x).1).min().unwrap_or(0);
        let numerators = table(rows.len(), rows[0].len(), |i, j| {
            let (mantissa, own) = parts(rows[i][j]);
            BigInt::from(mantissa) << (own - exponent).max(0)
        });
        Self { numerators, exponent, denominator: 1.into() }
    }

    pub fn rounded(&self) -> Rows {
        let below = split(&self.denominator);
        table(self.numerators.len(), self.numerators[0].len(), |i, j| {
            let above = split(&self.numerators[i][j]);
            libm::ldexp(above.0 / below.0, (above.1 - below.1 + self.exponent) as i32)
        })
    }

    pub fn transposed(&self) -> Self {
        Self { numerators: transposed(&self.numerators), ..self.clone() }
    }

    pub fn times(&self, right: &Self) -> Self {
        let numerators = table(self.numerators.len(), right.numerators[0].len(), |i, j| {
            self.numerators[i]
                .iter()
                .zip(&right.numerators)
                .map(|(left, right)| left * &right[j])
                .sum()
        });
        let denominator = &self.denominator * &right.denominator;
        Self { numerators, exponent: self.exponent + right.exponent, denominator }
    }

    /// The inverse of a matrix from [`Self::new`], and the sign and the logarithm of its determinant, by Bareiss's
    /// elimination. None if it is singular.
    pub fn inverse(&self) -> Option<(Self, [f64; 2])> {
        let order = self.numerators.len();
        let mut rows = table(order, 2 * order, |i, j| {
            self.numerators[i].get(j).cloned().unwrap_or_else(|| u8::from(j == order + i).into())
        });
        let (mut previous, mut sign) = (BigInt::from(1), 1.0);
        for k in 0..order {
            let best = (k..order).find(|&row| !rows[row][k].is_zero())?;
            rows.swap(k, best);
            sign *= if best == k { 1.0 } else { -1.0 };
            let pivot = rows[k].clone();
            for (_, row) in rows.iter_mut().enumerate().filter(|row| row.0 != k) {
                let factor = row[k].clone();
                row.iter_mut()
                    .zip(&pivot)
                    .for_each(|(own, by)| *own = (&*own * &pivot[k] - &factor * by) / &previous);
            }
            previous = pivot[k].clone();
        }
        let (mantissa, shift) = split(&previous.abs());
        let log = mantissa.ln() + (shift + self.exponent * order as i64) as f64 * 2f64.ln();
        let sign = if previous.is_negative() { -sign } else { sign };
        let numerators = rows.iter().map(|row| row[order..].to_vec()).collect();
        Some((Self { numerators, exponent: -self.exponent, denominator: previous }, [sign, log]))
    }
}
