//! Random tensors.

use std::f64::consts::{FRAC_1_SQRT_2, TAU};
use std::ops::Range;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use sparsa_base::error::named;

use crate::array::Array;
use crate::{DType, Error, Result, Tensor, dtype};

/// A seeded source of random tensors. There is no global one: the same seed and calls give the
/// same numbers. It is not fit for cryptography.
#[derive(Debug, Clone)]
pub struct Rng(Xoshiro256PlusPlus);

impl Rng {
    /// A source that starts from `seed`.
    pub fn new(seed: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    /// Numbers spread evenly over `range`. Integer types, which must hold the range, get them
    /// rounded down. Other types get them rounded to the nearest, which may be the range's end, and
    /// complex types get two for each element.
    pub fn uniform(&mut self, shape: &[usize], range: Range<f64>, dtype: DType) -> Result<Tensor> {
        named("uniform", || {
            let (width, whole) = (range.end - range.start, !dtype::is_differentiable(dtype));
            if !(width.is_finite() && width >= 0.0) {
                let expected = "it must be finite and may not fall";
                return Err(Error::value("range", format!("{range:?}"), expected));
            }
            let ends = [range.start.floor(), (range.end.ceil() - 1.0).max(range.start.floor())];
            if whole && Tensor::new(ends)?.to_dtype(dtype)?.to_vec::<f64>()? != ends {
                let expected = format!("{dtype} cannot hold all of it");
                return Err(Error::value("range", format!("{range:?}"), expected));
            }
            self.draw(shape, dtype, |rng| {
                let number = range.start + width * rng.fraction();
                if whole { number.floor() } else { number }
            })
        })
    }

    /// Normally distributed numbers with mean 0 and variance 1.
    pub fn normal(&mut self, shape: &[usize], dtype: DType) -> Result<Tensor> {
        named("normal", || {
            dtype::need_differentiable("the result", dtype)?;
            let scale = if dtype.is_complex() { FRAC_1_SQRT_2 } else { 1.0 };
            self.draw(shape, dtype, |rng| {
                scale * (-2.0 * (1.0 - rng.fraction()).ln()).sqrt() * (TAU * rng.fraction()).cos()
            })
        })
    }

    /// The seed of another source.
    pub(crate) fn seed(&mut self) -> u64 {
        self.0.random()
    }

    /// A number from 0 up to, but without, 1.
    pub(crate) fn fraction(&mut self) -> f64 {
        self.0.random()
    }

    /// A tensor with `number` called for each element, or for each part of a complex one.
    pub(crate) fn draw(
        &mut self,
        shape: &[usize],
        dtype: DType,
        number: impl Fn(&mut Self) -> f64,
    ) -> Result<Tensor> {
        let drawn = if dtype.is_complex() { DType::C128 } else { DType::F64 };
        let array = Array::build(drawn, shape, |out: &mut [f64]| {
            out.fill_with(|| number(self));
            Ok(())
        })?;
        array.cast(dtype).map(Tensor::constant)
    }
}

#[cfg(feature = "io")]
mod checkpoint {
    use super::{Rng, SeedableRng, Xoshiro256PlusPlus};
    use crate::checkpoint::{Entries, State, refusal};
    use crate::{Error, Result, Tensor, Tree, Walker};

    /// [`save_tree`](crate::save_tree) stores its state. Transforms pass over it.
    impl Tree for Rng {
        fn walk(&self, walker: &mut Walker) -> Self {
            walker.state(self)
        }
    }

    /// The four words of xoshiro256++, which `rand` shows only to a serialiser.
    impl State for Rng {
        fn save(&self, name: &str, entries: &mut Entries) -> Result<()> {
            let words: [u64; 4] = serde_json::to_value(&self.0)
                .and_then(|mut fields| serde_json::from_value(fields["s"].take()))
                .map_err(Error::custom)?;
            entries.put(name, Tensor::new(words.map(u64::cast_signed))?)
        }

        fn load(&mut self, name: &str, entries: &mut Entries) -> Result<()> {
            let bytes = entries.take_words(name)?.into_iter().flat_map(i64::to_le_bytes);
            let seed = bytes.collect::<Vec<_>>().try_into();
            let seed = seed.map_err(|_| refusal(name, "a random source needs four integers"))?;
            self.0 = Xoshiro256PlusPlus::from_seed(seed);
            Ok(())
        }
    }
}
