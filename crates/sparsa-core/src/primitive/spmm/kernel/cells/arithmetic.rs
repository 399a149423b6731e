//! The instructions with which a cell is multiplied: fused multiply-adds, or the dot products of
//! pairs of `bfloat16` that AVX-512 BF16 adds.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use pulp::{Simd, WithSimd};
use sparsa_base::element::Element;
use sparsa_base::simd::{Isa, Vectorised};

/// A register. It holds sums, or as many bytes of a panel.
pub type Register<A, S> = <<A as Arithmetic>::Sum as Vectorised>::Vector<S>;

/// A way to multiply. Its functions may be called only by an `op` that it has dispatched.
pub trait Arithmetic: Sized + Sync {
    /// The type of the values and of the panels.
    type Packed: Element<Accumulator = Self::Sum>;
    /// The type of the sums.
    type Sum: Vectorised;
    /// Whether two packed numbers take the place of one sum.
    const PAIRS: bool = size_of::<Self::Packed>() < size_of::<Self::Sum>();

    /// Runs `op` with the instructions enabled.
    fn dispatch<Op: WithSimd>(isa: Isa, op: Op) -> Op::Output {
        isa.dispatch(op)
    }

    /// Adds to each of `sums` the products of the packed numbers at its place in `a` and `b`.
    fn add_products<S: Simd>(
        simd: S,
        a_b: [Register<Self, S>; 2],
        sums: Register<Self, S>,
    ) -> Register<Self, S>;

    /// For [`Self::PAIRS`], pairs each number of `a` with that of `b`. Of each eight, the first
    /// result has the first four, and the second the others.
    fn interleave<S: Simd>(a_b: [Register<Self, S>; 2]) -> [Register<Self, S>; 2] {
        a_b
    }
}

/// Fused multiply-adds in `T`.
pub struct Plain<T>(PhantomData<T>);

impl<T: Vectorised> Arithmetic for Plain<T> {
    type Packed = T;
    type Sum = T;

    #[inline(always)]
    fn add_products<S: Simd>(
        simd: S,
        [a, b]: [T::Vector<S>; 2],
        sums: T::Vector<S>,
    ) -> T::Vector<S> {
        T::mul_add(simd, a, b, sums)
    }
}

#[cfg(target_arch = "x86_64")]
pub use x86::Bfloat16Pairs;

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;
    use std::mem::transmute_copy as cast;

    use pulp::{Arch, Simd, WithSimd};
    use sparsa_base::element::bf16;
    use sparsa_base::executor::Context;

    use super::{Arithmetic, Isa};

    /// `vdpbf16ps`. Its products are exact and its sums are in `f32`, but it takes subnormals for zeros.
    pub struct Bfloat16Pairs;

    impl Bfloat16Pairs {
        /// Whether `isa` has the instruction.
        pub fn exist(isa: Isa) -> bool {
            matches!(isa.0, Arch::V4(_)) && is_x86_feature_detected!("avx512bf16")
        }

        /// Whether the instruction exists and does the work of two multiply-adds in the time of
        /// one. It does on AMD's processors, which are those that have SSE4a, and not on Intel's.
        pub fn pay(isa: Isa) -> bool {
            Self::exist(isa) && is_x86_feature_detected!("sse4a")
        }

        /// Whether each of `numbers` is zero or at least 2⁻⁵⁶ in magnitude. Products of such numbers
        /// are multiples of 2⁻¹²⁶, so no sum of them is subnormal.
        pub fn meet_no_subnormal(ctx: &Context, numbers: &[bf16]) -> bool {
            const LEAST: u16 = (127 - 56) << 7;
            let is_safe = |number: &bf16| (number.to_bits() & 0x7fff).wrapping_sub(1) >= LEAST - 1;
            ctx.all(numbers.len(), numbers.len() / 16, &|piece| {
                ctx.isa.run(
                    #[inline(always)]
                    || numbers[piece].iter().fold(true, |all, number| all & is_safe(number)),
                )
            })
        }
    }

    impl Arithmetic for Bfloat16Pairs {
        type Packed = bf16;
        type Sum = f32;

        fn dispatch<Op: WithSimd>(isa: Isa, op: Op) -> Op::Output {
            #[target_feature(enable = "avx512f,avx512bw,avx512cd,avx512dq,avx512vl,avx512bf16")]
            fn enabled<Op: WithSimd>(simd: pulp::x86::V4, op: Op) -> Op::Output {
                op.with_simd(simd)
            }
            let (Arch::V4(simd), true) = (isa.0, Self::exist(isa)) else {
                unreachable!("the caller asks whether the instruction exists")
            };
            // SAFETY: `simd` shows that the machine has AVX-512, and BF16 has just been detected.
            unsafe { enabled(simd, op) }
        }

        #[inline(always)]
        fn add_products<S: Simd>(_: S, [a, b]: [S::f32s; 2], sums: S::f32s) -> S::f32s {
            // SAFETY: `dispatch` has checked the instruction, and its registers have 64 bytes.
            unsafe { cast(&_mm512_dpbf16_ps(cast(&sums), cast(&a), cast(&b))) }
        }

        #[inline(always)]
        fn interleave<S: Simd>([a, b]: [S::f32s; 2]) -> [S::f32s; 2] {
            // SAFETY: as above.
            unsafe {
                let (a, b) = (cast(&a), cast(&b));
                [cast(&_mm512_unpacklo_epi16(a, b)), cast(&_mm512_unpackhi_epi16(a, b))]
            }
        }
    }
}
