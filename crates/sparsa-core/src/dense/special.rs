//! Special functions that neither Rust nor NumPy has.

use std::f64::consts::{FRAC_2_SQRT_PI, PI};

/// The inverse of the error function: infinite at ±1, and NaN beyond.
pub fn erfinv(y: f64) -> f64 {
    let size = y.abs();
    if size >= 1.0 {
        return if size == 1.0 { y * f64::INFINITY } else { f64::NAN };
    }
    // Winitzki's approximation has three digits, and each of Halley's steps triples them.
    const A: f64 = 0.147;
    let log = (-size).ln_1p() + size.ln_1p();
    let middle = 2.0 / (PI * A) + log / 2.0;
    let mut x = match size < 1e-3 {
        true => size / FRAC_2_SQRT_PI,
        false => ((middle * middle - log / A).sqrt() - middle).sqrt(),
    };
    for _ in 0..3 {
        // Near 1 only the complements keep their digits.
        let excess = if size < 0.5 { libm::erf(x) - size } else { (1.0 - size) - libm::erfc(x) };
        x -= excess / (FRAC_2_SQRT_PI * (-x * x).exp() + x * excess);
    }
    x.copysign(y)
}

#[cfg(test)]
mod tests {
    use super::erfinv;

    #[test]
    fn erfinv_inverts_erf_from_the_origin_to_the_tails() {
        for y in [1e-300, 1e-9, 9e-4, 2e-3, 0.3, 0.5] {
            assert!((libm::erf(erfinv(-y)) / -y - 1.0).abs() < 1e-15, "{y}");
        }
        for tail in (2..=53).map(|bits| 0.5f64.powi(bits)) {
            assert!((libm::erfc(erfinv(1.0 - tail)) / tail - 1.0).abs() < 1e-13, "{tail}");
        }
        assert_eq!([0.0, 1.0, -1.0].map(erfinv), [0.0, f64::INFINITY, f64::NEG_INFINITY]);
        assert!(erfinv(1.5).is_nan() && erfinv(f64::NAN).is_nan());
    }
}
