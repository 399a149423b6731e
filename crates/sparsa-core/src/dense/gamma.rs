//! The derivatives of the logarithm of the gamma function.

use std::f64::consts::PI;

/// The Bernoulli numbers B₂, B₄, ..., B₁₆.
const BERNOULLI: [f64; 8] = [
    1.0 / 6.0,
    -1.0 / 30.0,
    1.0 / 42.0,
    -1.0 / 30.0,
    5.0 / 66.0,
    -691.0 / 2730.0,
    7.0 / 6.0,
    -3617.0 / 510.0,
];

/// The derivative of `lgamma` of order `order + 1`. It is not finite at the poles.
pub fn polygamma(order: u8, mut x: f64) -> f64 {
    let (n, sign) = (i32::from(order), if order.is_multiple_of(2) { 1.0 } else { -1.0 });
    if x < 0.0 {
        return sign * polygamma(order, 1.0 - x) - PI * cotangent_derivative(order, x);
    }
    let factorial = |n: i32| (1..=n).map(f64::from).product::<f64>();
    // The recurrence moves `x` to where the asymptotic series has double precision.
    let mut total = 0.0;
    while x < 12.0 + 2.0 * f64::from(n) {
        total += x.powi(-n - 1);
        x += 1.0;
    }
    let (mut term, mut series) = (x.powi(-n), 0.0);
    for (bernoulli, k) in BERNOULLI.iter().zip((2..).step_by(2)) {
        let first = if k == 2 { 1 } else { n + k - 2 };
        term *= f64::from(first * (n + k - 1)) / f64::from(k * (k - 1)) / (x * x);
        series += bernoulli * term;
    }
    let leading = if n == 0 { -x.ln() } else { x.powi(-n) / f64::from(n) };
    -sign * factorial(n) * (total + 0.5 * x.powi(-n - 1) + series + leading)
}

/// The derivative of `cot(πx)` of this order, which is a polynomial in the cotangent.
fn cotangent_derivative(order: u8, x: f64) -> f64 {
    let mut coefficients = vec![0.0, 1.0];
    for _ in 0..order {
        let mut next = vec![0.0; coefficients.len() + 1];
        for (power, coefficient) in coefficients.into_iter().enumerate().skip(1) {
            let slope = -PI * power as f64 * coefficient;
            next[power - 1] += slope;
            next[power + 1] += slope;
        }
        coefficients = next;
    }
    let cotangent = (PI * (x - x.round())).tan().recip();
    coefficients.iter().rev().fold(0.0, |total, coefficient| total * cotangent + coefficient)
}

#[cfg(test)]
mod tests {
    use super::{PI, polygamma};

    #[test]
    fn known_values_are_met_on_both_sides_of_zero() {
        const GAMMA: f64 = 0.577_215_664_901_532_9;
        const ZETA_3: f64 = 1.202_056_903_159_594_2;
        let known = [
            (0, 1.0, -GAMMA),
            (0, -0.5, 2.0 - GAMMA - 4f64.ln()),
            (0, 1e300, 1e300f64.ln()),
            (1, 1.0, PI * PI / 6.0),
            (1, -0.5, PI * PI / 2.0 + 4.0),
            (1, -1e15 - 0.25, 2.0 * PI * PI),
            (2, 1.0, -2.0 * ZETA_3),
            (2, -0.75, 128.0 / 27.0 - 2.0 * PI.powi(3) - 56.0 * ZETA_3),
            (5, 1.0, 120.0 * PI.powi(6) / 945.0),
        ];
        for (order, x, expected) in known {
            assert!((polygamma(order, x) / expected - 1.0).abs() < 1e-13, "{order} at {x}");
        }
        assert!([0.0, -3.0, f64::NAN].iter().all(|&x| !polygamma(1, x).is_finite()));
    }
}
