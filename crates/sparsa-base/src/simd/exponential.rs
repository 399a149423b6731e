//! An exponential function that the compiler can vectorise.

use num_traits::Float;

use crate::element::Scalar;

/// A float with an exponential that the compiler can vectorise.
pub trait Exponential: Scalar + Float {
    /// Adding this rounds to an integer, and leaves the biased exponent in the low bits.
    const ROUND: Self;
    /// The logarithm of the least normal number.
    const LOWEST: Self;
    /// The two parts of ln 2.
    const LN_2: [Self; 2];
    /// The coefficients of the exponential near zero.
    const TAYLOR: &[Self];

    /// `exp(self)` for `self <= 0` or NaN; results below the normal range are flushed to zero.
    fn exp_nonpositive<const FUSED: bool>(self) -> Self;
}

macro_rules! exponential {
    ($($float:ident, $degree:literal, $ln2_high:literal, $ln2_low:literal;)+) => {$(
        impl Exponential for $float {
            const ROUND: Self = (3u64 << (Self::MANTISSA_DIGITS - 2)) as Self + (Self::MAX_EXP - 1) as Self;
            const LOWEST: Self = (Self::MIN_EXP - 1) as Self * std::$float::consts::LN_2;
            const LN_2: [Self; 2] = [$ln2_high, $ln2_low];
            const TAYLOR: &[Self] = &{
                let (mut terms, mut k) = ([1.0; $degree + 1], 1);
                while k <= $degree {
                    terms[k] = terms[k - 1] / k as Self;
                    k += 1;
                }
                terms
            };

            #[inline(always)]
            fn exp_nonpositive<const FUSED: bool>(self) -> Self {
                let mul_add = |a: Self, b: Self, c: Self| if FUSED { a.mul_add(b, c) } else { a * b + c };
                let rounded = mul_add(self, std::$float::consts::LOG2_E, Self::ROUND);
                let power = rounded - Self::ROUND;
                let rest = mul_add(power, -Self::LN_2[1], mul_add(power, -Self::LN_2[0], self));
                let mut sum = Self::TAYLOR[$degree];
                for k in (0..$degree).rev() {
                    sum = mul_add(sum, rest, Self::TAYLOR[k]);
                }
                let result = sum * Self::from_bits(rounded.to_bits() << (Self::MANTISSA_DIGITS - 1));
                if self < Self::LOWEST { 0.0 } else { result }
            }
        }
    )+};
}

// ln 2 is split so that its high part times any power is exact.
exponential! {
    f32, 7, 0.693_359_4, -2.121_944_4e-4;
    f64, 13, 0.693_147_180_369_123_8, 1.908_214_929_270_587_7e-10;
}

#[cfg(test)]
mod tests {
    use super::Exponential;

    #[test]
    fn the_exponential_is_right_to_a_few_units_in_the_last_place() {
        for step in 0..20_000 {
            let x = -f64::from(step) * 0.0353;
            for found in [x.exp_nonpositive::<true>(), x.exp_nonpositive::<false>()] {
                assert!((found / x.exp() - 1.0).abs() < 3.0 * f64::EPSILON, "{x}");
            }
            let x = (x / 8.2) as f32;
            for found in [x.exp_nonpositive::<true>(), x.exp_nonpositive::<false>()] {
                assert!((found / x.exp() - 1.0).abs() < 3.0 * f32::EPSILON, "{x}");
            }
        }
        assert_eq!(f32::NEG_INFINITY.exp_nonpositive::<true>(), 0.0);
        assert!(f64::NAN.exp_nonpositive::<true>().is_nan());
    }
}
