//! Dropout on attention weights, by a counter-based generator that every pass and device can repeat.

use sparsa_base::array::Output;
use sparsa_base::element::Scalar;
use sparsa_base::error::Result;
use sparsa_base::executor::{Context, parts};
use sparsa_base::shape;
use sparsa_base::simd::real::Real;

use crate::field::with_real;
use crate::program::{DeviceForm, Inputs, Primitive, Residuals, filling};

/// The number of bytes in a seed. Each is stored as one element, since every dtype holds a byte
/// exactly.
pub const SEED: usize = 8;

/// The factors of dropout. Each is a function of the seed and of its own index, so no pass has to
/// store them.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Dropout {
    state: u64,
    threshold: u64,
    scale: f64,
}

/// The increment of the SplitMix64 generator.
const GAMMA: u64 = 0x9e37_79b9_7f4a_7c15;

#[inline(always)]
fn scrambled(mut word: u64) -> u64 {
    word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ word >> 31
}

impl Dropout {
    /// A generator whose factors are zero with probability `p`, and otherwise `1 / (1 − p)`.
    pub fn new<T: Real>(p: f64, seed: &[T]) -> Self {
        let seed = seed.iter().fold(0, |word, &byte| word << 8 | u64::from(byte.into() as u8));
        let scale = if p < 1.0 { (1.0 - p).recip() } else { 0.0 };
        Self { state: scrambled(seed), threshold: (p * u64::MAX as f64) as u64, scale }
    }

    /// This generator advanced by `count` draws.
    #[must_use]
    #[inline(always)]
    pub fn skip(self, count: usize) -> Self {
        Self { state: self.state.wrapping_add(GAMMA.wrapping_mul(count as u64)), ..self }
    }

    #[inline(always)]
    pub fn factor<T: Scalar>(self, draw: usize) -> T {
        let is_kept = scrambled(self.skip(draw + 1).state) >= self.threshold;
        std::hint::select_unpredictable(is_kept, T::from_real(self.scale), T::ZERO)
    }
}

/// The primitive that lists the factors of dropout with this probability, as the fused kernels draw
/// them from a seed.
#[derive(Debug)]
pub(super) struct DropoutFactors(pub f64);

impl Primitive for DropoutFactors {
    fn name(&self) -> &'static str {
        "dropout"
    }

    fn device_form(&self) -> Option<DeviceForm> {
        Some(DeviceForm::Dropout { probability: self.0 })
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        let seeds = inputs.arrays[0];
        filling(outputs, |out| {
            with_real!(out.dtype(), T => {
                let (each, out) = (shape::count(&out.shape()[out.shape().len() - 3..])?, out.into_slice::<T>()?);
                for (out, seed) in out.chunks_exact_mut(each.max(1)).zip(seeds.as_slice::<T>()?.chunks_exact(SEED)) {
                    let dropout = Dropout::new(self.0, seed);
                    ctx.map(parts(out, ctx.split(each, each), 1), |(draws, out)| {
                        out.iter_mut().zip(draws).for_each(|(out, draw)| *out = dropout.factor(draw));
                        Ok(())
                    })?;
                }
                Ok(())
            })
        })
    }

    fn is_constant(&self) -> bool {
        true
    }
}
