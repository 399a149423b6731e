//! The Kronecker product of two compressed patterns, whose entries come out sorted.

use super::Lanes;
use crate::error::Result;
use crate::executor::Context;
use crate::indices::{Index, Indices, offsets};
use crate::{memory, shape, with_width};

impl Lanes {
    /// The lanes of the Kronecker product with `inner`, and for each of their entries the entry of
    /// each operand that it pairs.
    pub fn kronecker(&self, ctx: &Context, inner: &Self) -> Result<(Self, [Indices; 2])> {
        memory::check(self.len() as f64 * inner.len() as f64, 12)?;
        let count = shape::size(self.count() as u128 * inner.count() as u128)?;
        let extent = shape::size(self.extent() as u128 * inner.extent() as u128)?;
        let sides =
            |lane: usize| [self.range(lane / inner.count()), inner.range(lane % inner.count())];
        let starts =
            offsets::of_lengths(count, |lane| sides(lane).map(|own| own.len()).iter().product())?;
        let tasks = offsets::split(ctx, &starts, 1);
        // The array of `value` of each pair of entries. None may exceed `most`.
        macro_rules! of_pairs {
            ($most:expr, $value:expr) => {{
                let shares = tasks.iter().map(|task| offsets::span(&starts, task)).collect();
                with_width!($most, I => I::share(memory::filled(ctx, shares, &|task, _, mut out: &mut [I]| {
                    for [own, other] in tasks[task].clone().map(sides).filter(|[_, other]| !other.is_empty()) {
                        for left in own {
                            let run = out.split_off_mut(..other.len()).unwrap_or_default();
                            run.iter_mut().zip(other.clone()).for_each(|(out, right)| *out = I::new($value(left, right)));
                        }
                    }
                })?))
            }};
        }
        let index =
            |left, right| self.indices().at(left) * inner.extent() + inner.indices().at(right);
        let indices = of_pairs!(extent, index);
        let entries =
            [of_pairs!(self.len(), |left, _| left), of_pairs!(inner.len(), |_, right| right)];
        Ok((Self::new(ctx, [starts, indices], extent)?, entries))
    }
}
