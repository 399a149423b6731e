//! Noticing that a pattern lacks an entry, which would spoil others of its colour in silence.
//!
//! One more pass, in a direction that looks random, must give what the matrix gives.

use super::Coloring;
use crate::array::Input;
use crate::element::{DType, Element};
use crate::error::{Error, Result};
use crate::executor::Context;
use crate::indices::mix;
use crate::{memory, with_element};

/// Of size 1 to 2, and exact in every floating type.
fn component(line: usize) -> f32 {
    let bits = mix(mix(1, line), line) >> 40;
    f32::from(bits as u8 % 64 + 64) / if bits & 256 == 0 { 64.0 } else { -64.0 }
}

impl Coloring {
    /// The tangent of that pass, or for `reverse` mode its cotangent.
    pub fn probe(&self, reverse: bool) -> Result<Vec<f32>> {
        memory::collected((0..self.matrix.shape()[usize::from(!reverse)]).map(component))
    }

    /// Whether the matrix with these `values` gives the `result` of that pass, as far as rounding in
    /// the type `precision` lets one tell. Both are `f32` or both are `f64`.
    pub fn explains(
        &self,
        ctx: &Context,
        reverse: bool,
        [values, result]: [Input; 2],
        precision: DType,
    ) -> Result<bool> {
        let tolerance = match precision {
            DType::F64 => 1e-6,
            DType::F32 => 2e-3,
            _ => 0.25,
        };
        with_element!(values.dtype(), T => self.explains_within(ctx, reverse, [values.as_slice::<T>()?, result.as_slice()?], tolerance),
            [F32: f32, F64: f64], else Err(Error::dtype("the values", values.dtype(), "a float is needed")))
    }

    fn explains_within<T: Element + Into<f64>>(
        &self,
        ctx: &Context,
        reverse: bool,
        [values, result]: [&[T]; 2],
        tolerance: f64,
    ) -> Result<bool> {
        let lanes = super::sides(ctx, &self.matrix)?[usize::from(reverse)];
        if [values.len(), result.len()] != [lanes.len(), lanes.count()] {
            return Err(Error::shape("the result", &[result.len()], "the pattern needs another"));
        }
        // A lane may be all rounding errors, so the largest of all has a say too.
        let found = ctx.map(lanes.split(ctx, 4), |run| {
            Ok(run.fold([0.0f64; 2], |[excess, largest], lane| {
                let terms = lanes.range(lane).map(|e| {
                    values[lanes.slot(e)].into() * f64::from(component(lanes.indices().at(e)))
                });
                let (gap, size) = terms
                    .fold((result[lane].into(), 0.0), |(gap, size), term: f64| {
                        (gap - term, size + term.abs())
                    });
                match gap.is_finite() {
                    true => [excess.max(gap.abs() - tolerance * size), largest.max(size)],
                    false => [excess, largest],
                }
            }))
        })?;
        let [excess, largest] =
            [0, 1].map(|k| found.iter().fold(0.0, |most, found| found[k].max(most)));
        Ok(excess <= tolerance * tolerance * largest)
    }
}
