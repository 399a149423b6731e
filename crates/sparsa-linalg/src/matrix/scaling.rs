//! Magnitudes, and scales that are powers of two and so cause no rounding.

/// The binary exponent of a positive number, clamped so that its negation is a valid exponent too.
pub(crate) fn exponent(number: f64) -> i64 {
    ((number.to_bits() >> 52) as i64 - 1023).clamp(-1022, 1022)
}

/// The power of two that brings a positive `size` near 1.
pub(crate) fn scale_for(size: f64) -> f64 {
    f64::from_bits(((1023 - exponent(size)) as u64) << 52)
}

/// The least and the greatest of the nonzero `sizes`.
pub(crate) fn extremes(sizes: impl IntoIterator<Item = f64>) -> [f64; 2] {
    let positive = sizes.into_iter().filter(|&size| size > 0.0);
    positive.fold([f64::INFINITY, 0.0], |[least, most], size| [least.min(size), most.max(size)])
}

/// The ratio of the greatest of `sizes` to the least nonzero one.
pub(crate) fn spread(sizes: &[f64]) -> f64 {
    let [least, most] = extremes(sizes.iter().copied());
    most / least
}
