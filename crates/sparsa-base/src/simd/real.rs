//! The vector operations that only real numbers have: comparisons, quotients and the exponential.

use pulp::Simd;

use super::exponential::Exponential;
use super::{Vectorised, lanes};

/// A floating-point type with its vector operations.
pub trait Real: Vectorised + PartialOrd + Into<f64> {
    /// Negative infinity.
    const NEG_INFINITY: Self;

    /// `a - b`.
    fn sub<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    /// `a / b`.
    fn div<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    /// `yes` where `a > b`, and otherwise `no`.
    fn if_greater<S: Simd>(
        simd: S,
        a_b: [Self::Vector<S>; 2],
        yes_no: [Self::Vector<S>; 2],
    ) -> Self::Vector<S>;
    /// `yes` where `a == b`, and otherwise `no`.
    fn if_equal<S: Simd>(
        simd: S,
        a_b: [Self::Vector<S>; 2],
        yes_no: [Self::Vector<S>; 2],
    ) -> Self::Vector<S>;
    /// [`Exponential::exp_nonpositive`] of each element. Each step is taken for all the vectors, which
    /// hides its latency.
    fn exp_vectors<S: Simd, const N: usize>(
        simd: S,
        x: [Self::Vector<S>; N],
    ) -> [Self::Vector<S>; N];

    /// Rotates the elements by `places` towards the end.
    fn rotate<S: Simd>(simd: S, x: Self::Vector<S>, places: usize) -> Self::Vector<S>;

    /// The elementwise maximum. Where an operand is NaN, the result may be either operand.
    fn greater<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;

    /// Loads a vector from the start of `numbers`.
    fn vector<S: Simd>(numbers: &[Self]) -> Self::Vector<S>;
    /// The elements of a vector.
    fn numbers<S: Simd>(vector: &Self::Vector<S>) -> &[Self];
    /// Views `numbers`, which are aligned and fill whole vectors, as vectors.
    fn vectors<S: Simd>(numbers: &mut [Self]) -> &mut [Self::Vector<S>];
}

macro_rules! real {
    ($($float:ident, $vector:ident, $sub:ident, $div:ident, $max:ident, $greater:ident, $equal:ident, $select:ident, $rotate:ident;)+) => {$(
        impl Real for $float {
            const NEG_INFINITY: Self = Self::NEG_INFINITY;

            #[inline(always)]
            fn sub<S: Simd>(simd: S, a: S::$vector, b: S::$vector) -> S::$vector {
                simd.$sub(a, b)
            }
            #[inline(always)]
            fn div<S: Simd>(simd: S, a: S::$vector, b: S::$vector) -> S::$vector {
                simd.$div(a, b)
            }
            #[inline(always)]
            fn greater<S: Simd>(simd: S, a: S::$vector, b: S::$vector) -> S::$vector {
                simd.$max(a, b)
            }
            #[inline(always)]
            fn if_greater<S: Simd>(simd: S, [a, b]: [S::$vector; 2], [yes, no]: [S::$vector; 2]) -> S::$vector {
                simd.$select(simd.$greater(a, b), yes, no)
            }
            #[inline(always)]
            fn if_equal<S: Simd>(simd: S, [a, b]: [S::$vector; 2], [yes, no]: [S::$vector; 2]) -> S::$vector {
                simd.$select(simd.$equal(a, b), yes, no)
            }
            #[inline(always)]
            fn exp_vectors<S: Simd, const N: usize>(simd: S, x: [S::$vector; N]) -> [S::$vector; N] {
                if S::IS_SCALAR {
                    return x.map(|x| bytemuck::cast(bytemuck::cast::<_, Self>(x).exp_nonpositive::<false>()));
                }
                macro_rules! all {
                    ($number:expr) => {
                        Self::splat(simd, $number)
                    };
                }
                macro_rules! mul_add {
                    ($a:expr, $b:expr, $c:expr) => {
                        <Self as Vectorised>::mul_add(simd, $a, $b, $c)
                    };
                }
                // This many bits of the mantissa lie in the 32 bits that hold the exponent.
                const SHIFT: u32 = ($float::MANTISSA_DIGITS - 1) % 32;
                let (mut rests, mut scales) = (x, x);
                for n in 0..N {
                    // The floor has a scale of zero. A comparison keeps NaN, which a maximum may not.
                    let floor = all!(Self::LOWEST - std::$float::consts::LN_2);
                    let x = Self::if_greater(simd, [all!(Self::LOWEST), x[n]], [floor, x[n]]);
                    let rounded = mul_add!(x, all!(std::$float::consts::LOG2_E), all!(Self::ROUND));
                    let power = simd.$sub(rounded, all!(Self::ROUND));
                    rests[n] = mul_add!(power, all!(-Self::LN_2[1]), mul_add!(power, all!(-Self::LN_2[0]), x));
                    let biased = match const { size_of::<Self>() } {
                        4 => rounded,
                        _ => <Self as Vectorised>::add(simd, power, all!(((1 << SHIFT) + $float::MAX_EXP - 1) as Self)),
                    };
                    let scale = simd.wrapping_dyn_shl_u32s(bytemuck::cast(biased), simd.splat_u32s(SHIFT));
                    scales[n] = bytemuck::cast(scale);
                }
                let mut sums = [all!(Self::TAYLOR[Self::TAYLOR.len() - 1]); N];
                for &term in Self::TAYLOR.iter().rev().skip(1) {
                    for n in 0..N {
                        sums[n] = mul_add!(sums[n], rests[n], all!(term));
                    }
                }
                for n in 0..N {
                    sums[n] = <Self as Vectorised>::mul(simd, sums[n], scales[n]);
                }
                sums
            }
            #[inline(always)]
            fn rotate<S: Simd>(simd: S, x: S::$vector, places: usize) -> S::$vector {
                simd.$rotate(x, places)
            }
            #[inline(always)]
            fn vector<S: Simd>(numbers: &[Self]) -> S::$vector {
                bytemuck::pod_read_unaligned(bytemuck::cast_slice(&numbers[..lanes::<Self, S>()]))
            }
            #[inline(always)]
            fn numbers<S: Simd>(vector: &S::$vector) -> &[Self] {
                bytemuck::cast_slice(std::slice::from_ref(vector))
            }
            #[inline(always)]
            fn vectors<S: Simd>(numbers: &mut [Self]) -> &mut [S::$vector] {
                bytemuck::cast_slice_mut(numbers)
            }
        }
    )+};
}

real! {
    f32, f32s, sub_f32s, div_f32s, max_f32s, greater_than_f32s, equal_f32s, select_f32s, rotate_right_f32s;
    f64, f64s, sub_f64s, div_f64s, max_f64s, greater_than_f64s, equal_f64s, select_f64s, rotate_right_f64s;
}
