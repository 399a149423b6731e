//! The instruction set, chosen at run time, and the vector operations that kernels use. In this
//! module a *lane* is an element of a SIMD vector, not a row of a matrix.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
pub mod avx512;
#[cfg(target_arch = "x86_64")]
pub mod expand;
pub mod exponential;
pub mod gemm;
pub mod half;
pub mod prefetch;
pub mod real;
pub mod tile;

use pulp::{Arch, MemMask, Simd};

use crate::element::{Complex32, Complex64, Scalar};

/// An instruction set that this machine has.
#[derive(Debug, Clone, Copy)]
pub struct Isa(#[doc(hidden)] pub Arch);

/// Evaluates `$body` with the instructions of an [`Isa`] enabled, and `$simd` as their `pulp`
/// token. Only code that is inlined into `$body` is compiled with them.
#[macro_export]
macro_rules! with_simd {
    ($isa:expr, $simd:ident => $body:expr) => {
        match $isa.0 {
            #[cfg(target_arch = "x86_64")]
            pulp::Arch::V4($simd) => $crate::simd::enabled(
                $simd,
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "x86_64")]
            pulp::Arch::V3($simd) => $crate::simd::enabled(
                $simd,
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "aarch64")]
            pulp::Arch::Neon($simd) => $crate::simd::enabled(
                $simd,
                #[inline(always)]
                || $body,
            ),
            _ => {
                let $simd = pulp::Scalar::new();
                $crate::simd::enabled(
                    $simd,
                    #[inline(always)]
                    || $body,
                )
            }
        }
    };
}

pub use with_simd;

/// Calls `body` as a function of its own, with the instructions of `simd` enabled. The bound matters: a
/// closure that is not known to be `FnOnce` is called through a shim, which may not be inlined, and then
/// every vector instruction is a call.
#[inline(always)]
pub fn enabled<S: Simd, R>(simd: S, body: impl FnOnce() -> R) -> R {
    simd.vectorize(body)
}

impl Isa {
    /// Every instruction set of this machine, from plain scalar code to the widest vectors.
    pub fn available() -> Vec<Self> {
        let mut all = vec![Self(Arch::Scalar)];
        #[cfg(target_arch = "x86_64")]
        all.extend(pulp::x86::V3::try_new().map(|simd| Self(Arch::V3(simd))));
        let widest = Self(Arch::new());
        if all.iter().all(|isa| isa.name() != widest.name()) {
            all.push(widest);
        }
        all
    }

    /// The instruction set that `SPARSA_SIMD` names, if the machine has it, and otherwise the
    /// widest.
    pub fn best() -> Self {
        static BEST: std::sync::LazyLock<Isa> = std::sync::LazyLock::new(|| {
            let asked = std::env::var("SPARSA_SIMD").unwrap_or_default();
            let named = Isa::available().into_iter().find(|isa| isa.name() == asked);
            named.unwrap_or_else(|| Isa(Arch::new()))
        });
        *BEST
    }

    /// `"avx512"`, `"avx2"`, `"neon"` or `"scalar"`.
    pub fn name(self) -> &'static str {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Arch::V4(_) => "avx512",
            #[cfg(target_arch = "x86_64")]
            Arch::V3(_) => "avx2",
            #[cfg(target_arch = "aarch64")]
            Arch::Neon(_) => "neon",
            _ => "scalar",
        }
    }

    /// Whether it has vectors of several numbers.
    pub fn has_vectors(self) -> bool {
        !matches!(self.0, Arch::Scalar)
    }

    /// This instruction set, or AVX2 in the place of AVX-512, for data that would not fill 64 bytes.
    #[must_use]
    pub fn at_most_32_bytes(self) -> Self {
        #[cfg(target_arch = "x86_64")]
        if let Arch::V4(simd) = self.0 {
            return Self(Arch::V3(*simd));
        }
        self
    }

    /// [`Self::dispatch`] with vectors of at most 16 bytes. `op` is compiled once more for it.
    #[inline(always)]
    pub fn dispatch_16_bytes<Op: pulp::WithSimd>(self, op: Op) -> Op::Output {
        #[cfg(target_arch = "x86_64")]
        if let Arch::V3(simd) = self.at_most_32_bytes().0 {
            return enabled(
                simd,
                #[inline(always)]
                || op.with_simd(pulp::x86::V3_128b(simd)),
            );
        }
        self.dispatch(op)
    }

    /// The size of one vector.
    #[inline]
    pub fn vector_bytes(self) -> usize {
        fn of<S: Simd>(_: S) -> usize {
            size_of::<S::f64s>()
        }
        with_simd!(self, simd => of(simd))
    }

    /// The size of all its vector registers together.
    pub fn register_bytes(self) -> usize {
        fn count<S: Simd>(_: S) -> usize {
            S::REGISTER_COUNT
        }
        with_simd!(self, simd => count(simd)) * self.vector_bytes()
    }

    /// Runs `op` with these instructions enabled. Only code inlined into it gets them.
    #[inline(always)]
    pub fn dispatch<Op: pulp::WithSimd>(self, op: Op) -> Op::Output {
        self.0.dispatch(op)
    }

    /// Runs a closure with these instructions enabled. [`Self::dispatch`] would call it through a
    /// shim: see [`enabled`].
    #[inline(always)]
    pub fn run<R>(self, body: impl FnOnce() -> R) -> R {
        with_simd!(self, _simd => body())
    }
}

/// A number type with its vectors under any instruction set.
pub trait Vectorised: Scalar<Accumulator = Self> {
    /// A vector register of these numbers.
    type Vector<S: Simd>: Copy;
    /// Which leading lanes of a vector exist.
    type Mask<S: Simd>: Copy;
    /// The most vectors in a tile. Rarer types have fewer, to limit the size of the code.
    const WIDEST_TILE: usize;

    /// A vector with `value` in every lane.
    fn splat<S: Simd>(simd: S, value: Self) -> Self::Vector<S>;
    /// `a + b`.
    fn add<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    /// `a * b`.
    fn mul<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    /// `a * b + c`.
    fn mul_add<S: Simd>(
        simd: S,
        a: Self::Vector<S>,
        b: Self::Vector<S>,
        c: Self::Vector<S>,
    ) -> Self::Vector<S>;
    /// The sum of all lanes.
    fn sum<S: Simd>(simd: S, vector: Self::Vector<S>) -> Self;
    /// The mask of the first `lanes` lanes.
    fn mask<S: Simd>(simd: S, lanes: usize) -> Self::Mask<S>;

    /// The sum of each of four vectors.
    #[inline(always)]
    fn sum_four<S: Simd>(simd: S, [a, b, c, d]: [Self::Vector<S>; 4]) -> [Self; 4] {
        #[cfg(target_arch = "x86_64")]
        if const { matches!(Self::DTYPE, crate::DType::F32) && lanes::<Self, S>() >= 4 } {
            // SAFETY: these are vectors of `f32`, and `simd` shows that the machine has them.
            return unsafe { std::mem::transmute_copy(&transposing_sum([a, b, c, d])) };
        }
        #[cfg(target_arch = "x86_64")]
        if const { matches!(Self::DTYPE, crate::DType::F64) && lanes::<Self, S>() == 4 } {
            use std::arch::x86_64::*;
            // SAFETY: these are vectors of four `f64`, which exist only under AVX.
            return unsafe {
                let [a, b, c, d]: [__m256d; 4] = std::mem::transmute_copy(&[a, b, c, d]);
                let left = _mm256_add_pd(_mm256_unpacklo_pd(a, b), _mm256_unpackhi_pd(a, b));
                let right = _mm256_add_pd(_mm256_unpacklo_pd(c, d), _mm256_unpackhi_pd(c, d));
                let crossed = _mm256_permute2f128_pd::<0x21>(left, right);
                std::mem::transmute_copy(&_mm256_add_pd(
                    _mm256_blend_pd::<12>(left, right),
                    crossed,
                ))
            };
        }
        [Self::sum(simd, a), Self::sum(simd, b), Self::sum(simd, c), Self::sum(simd, d)]
    }

    /// The sum of each of several vectors.
    #[inline(always)]
    fn sum_each<S: Simd, const R: usize>(simd: S, vectors: [Self::Vector<S>; R]) -> [Self; R] {
        let mut sums = [Self::ZERO; R];
        for (sums, &four) in sums.as_chunks_mut().0.iter_mut().zip(vectors.as_chunks().0) {
            *sums = Self::sum_four(simd, four);
        }
        for r in R / 4 * 4..R {
            sums[r] = Self::sum(simd, vectors[r]);
        }
        sums
    }

    /// Reads the lanes of `mask`, and gives zero in the others.
    ///
    /// # Safety
    /// Those lanes must be readable at `from`.
    unsafe fn load_masked<S: Simd>(
        simd: S,
        mask: Self::Mask<S>,
        from: *const Self,
    ) -> Self::Vector<S>;

    /// Writes the lanes of `mask`.
    ///
    /// # Safety
    /// Those lanes must be writable at `to`.
    unsafe fn store_masked<S: Simd>(
        simd: S,
        mask: Self::Mask<S>,
        to: *mut Self,
        vector: Self::Vector<S>,
    );
}

/// Sums four vectors by folding them into each other, in a third of the instructions.
///
/// # Safety
/// `V` must be a vector of 4, 8 or 16 `f32`, on a machine that has such.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn transposing_sum<V>(vectors: [V; 4]) -> std::arch::x86_64::__m128 {
    use std::arch::x86_64::*;
    macro_rules! fold {
        ($vector:ty, $add:ident, $low:ident, $high:ident, $shuffle:ident) => {{
            let [a, b, c, d]: [$vector; 4] = std::mem::transmute_copy(&vectors);
            let (left, right) = ($add($low(a, b), $high(a, b)), $add($low(c, d), $high(c, d)));
            $add($shuffle::<0x44>(left, right), $shuffle::<0xee>(left, right))
        }};
    }
    // SAFETY: the caller vouches for the type and for the instructions.
    unsafe {
        if const { size_of::<V>() == 16 } {
            return fold!(__m128, _mm_add_ps, _mm_unpacklo_ps, _mm_unpackhi_ps, _mm_shuffle_ps);
        }
        let halves = if const { size_of::<V>() == 64 } {
            let all = fold!(
                __m512,
                _mm512_add_ps,
                _mm512_unpacklo_ps,
                _mm512_unpackhi_ps,
                _mm512_shuffle_ps
            );
            _mm256_add_ps(_mm512_castps512_ps256(all), _mm512_extractf32x8_ps::<1>(all))
        } else {
            fold!(__m256, _mm256_add_ps, _mm256_unpacklo_ps, _mm256_unpackhi_ps, _mm256_shuffle_ps)
        };
        _mm_add_ps(_mm256_castps256_ps128(halves), _mm256_extractf128_ps::<1>(halves))
    }
}

/// How many numbers a vector holds.
#[inline(always)]
pub const fn lanes<T: Vectorised, S: Simd>() -> usize {
    size_of::<T::Vector<S>>() / size_of::<T>()
}

/// `vector` with zeros after its first `len` numbers. `len` may be from -128 to 128 bytes' worth.
///
/// # Safety
/// `len` must be in that range.
#[inline(always)]
pub unsafe fn leading<T: Vectorised, S: Simd>(
    simd: S,
    vector: T::Vector<S>,
    len: isize,
) -> T::Vector<S> {
    static STEP: [[u8; 128]; 3] = [[u8::MAX; 128], [0; 128], [0; 128]];
    if const { lanes::<T, S>() == 1 } {
        return if len > 0 { vector } else { T::splat(simd, T::ZERO) };
    }
    // SAFETY: the mask lies inside the table, and vectors of several numbers are one register.
    unsafe {
        let mask = STEP.as_ptr().cast::<u8>().offset(128 - len * size_of::<T>() as isize);
        let mask = mask.cast::<S::u32s>().read_unaligned();
        std::mem::transmute_copy(&simd.and_u32s(std::mem::transmute_copy(&vector), mask))
    }
}

macro_rules! vectorised {
    ($($type:ty, $widest:literal, $vector:ident, $mask:ident, $between:ident, $parts:literal,
       $splat:ident, $add:ident, $mul:ident, $mul_add:ident, $sum:ident, $load:ident, $store:ident;)+) => {$(
        impl Vectorised for $type {
            type Vector<S: Simd> = S::$vector;
            type Mask<S: Simd> = S::$mask;
            const WIDEST_TILE: usize = $widest;

            #[inline(always)]
            fn splat<S: Simd>(simd: S, value: Self) -> S::$vector {
                simd.$splat(value)
            }
            #[inline(always)]
            fn add<S: Simd>(simd: S, a: S::$vector, b: S::$vector) -> S::$vector {
                simd.$add(a, b)
            }
            #[inline(always)]
            fn mul<S: Simd>(simd: S, a: S::$vector, b: S::$vector) -> S::$vector {
                simd.$mul(a, b)
            }
            #[inline(always)]
            fn mul_add<S: Simd>(simd: S, a: S::$vector, b: S::$vector, c: S::$vector) -> S::$vector {
                simd.$mul_add(a, b, c)
            }
            #[inline(always)]
            fn sum<S: Simd>(simd: S, vector: S::$vector) -> Self {
                simd.$sum(vector)
            }
            #[inline(always)]
            fn mask<S: Simd>(simd: S, lanes: usize) -> S::$mask {
                simd.$between(0, ($parts * lanes) as _).mask()
            }
            #[inline(always)]
            unsafe fn load_masked<S: Simd>(simd: S, mask: S::$mask, from: *const Self) -> S::$vector {
                // SAFETY: the caller vouches for the lanes of the mask, and no other is touched.
                unsafe { simd.$load(MemMask::new(mask), from) }
            }
            #[inline(always)]
            unsafe fn store_masked<S: Simd>(simd: S, mask: S::$mask, to: *mut Self, vector: S::$vector) {
                // SAFETY: the caller vouches for the lanes of the mask, and no other is touched.
                unsafe { simd.$store(MemMask::new(mask), to, vector) }
            }
        }
    )+};
}

vectorised! {
    f32, 16, f32s, m32s, mask_between_m32s, 1, splat_f32s, add_f32s, mul_f32s, mul_add_e_f32s,
        reduce_sum_f32s, mask_load_ptr_f32s, mask_store_ptr_f32s;
    f64, 16, f64s, m64s, mask_between_m64s, 1, splat_f64s, add_f64s, mul_f64s, mul_add_e_f64s,
        reduce_sum_f64s, mask_load_ptr_f64s, mask_store_ptr_f64s;
    Complex32, 4, c32s, m32s, mask_between_m32s, 2, splat_c32s, add_c32s, mul_e_c32s,
        mul_add_e_c32s, reduce_sum_c32s, mask_load_ptr_c32s, mask_store_ptr_c32s;
    Complex64, 4, c64s, m64s, mask_between_m64s, 2, splat_c64s, add_c64s, mul_e_c64s,
        mul_add_e_c64s, reduce_sum_c64s, mask_load_ptr_c64s, mask_store_ptr_c64s;
}

/// Integers use vectors of one lane.
impl Vectorised for i64 {
    type Vector<S: Simd> = Self;
    type Mask<S: Simd> = ();
    const WIDEST_TILE: usize = 1;

    fn splat<S: Simd>(_: S, value: Self) -> Self {
        value
    }
    fn add<S: Simd>(_: S, a: Self, b: Self) -> Self {
        a.plus(b)
    }
    fn mul<S: Simd>(_: S, a: Self, b: Self) -> Self {
        a.times(b)
    }
    fn mul_add<S: Simd>(_: S, a: Self, b: Self, c: Self) -> Self {
        a.times(b).plus(c)
    }
    fn sum<S: Simd>(_: S, vector: Self) -> Self {
        vector
    }
    fn mask<S: Simd>(_: S, _: usize) {}
    unsafe fn load_masked<S: Simd>(_: S, (): (), from: *const Self) -> Self {
        // SAFETY: the caller vouches for the one lane.
        unsafe { from.read() }
    }
    unsafe fn store_masked<S: Simd>(_: S, (): (), to: *mut Self, vector: Self) {
        // SAFETY: the caller vouches for the one lane.
        unsafe { to.write(vector) }
    }
}
