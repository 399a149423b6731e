//! Removing the empty rows of a pattern, or its empty slices along another dimension.

use super::{Entries, Pattern};
use crate::error::Result;
use crate::executor::Context;
use crate::indices::Indices;

impl Pattern {
    /// The positions along `dim` at which something is stored, in order, and the pattern of those alone.
    /// That has the same slots. The cost does not depend on the size of `dim`, unless it is compressed.
    pub fn compacted(&self, ctx: &Context, dim: usize) -> Result<(Indices, Self)> {
        let derived = self.derive("compact", &[dim], &[], || {
            let entries = self.entries(ctx)?;
            let (occupied, arrangement) = entries.project(&[dim]).distinct(ctx)?;
            let (mut shape, mut coords) = (self.shape().to_vec(), entries.coords().to_vec());
            (shape[dim], coords[dim]) = (occupied.len(), arrangement.remap().target_of_each(ctx)?);
            let entries = Entries::new(shape, coords, entries.len());
            Ok((Self::with_slots(ctx, &entries, self.format())?.0, occupied.coords()[0].clone()))
        })?;
        Ok((derived.plan, derived.pattern))
    }
}
