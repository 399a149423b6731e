//! Removing the empty rows of a pattern, or its empty slices along another dimension.

use super::{Entries, Lanes, Layout, Pattern};
use crate::error::Result;
use crate::executor::Context;
use crate::indices::Indices;

impl Pattern {
    /// The positions along `dim` at which something is stored, in order, and the pattern of those alone.
    /// That has the same slots. The cost does not depend on the size of `dim`, unless it is compressed.
    pub fn compacted(&self, ctx: &Context, dim: usize) -> Result<(Indices, Self)> {
        let derived = self.derive("compact", &[dim], &[], || {
            // The columns of a single row are distinct and in order already.
            if let (Layout::Csr, [1, _], 1, Some(row)) =
                (self.layout(), self.shape(), dim, self.lanes())
            {
                let all = Indices::from_fn(row.len(), row.len(), |column| column)?;
                let lanes = Lanes::new(ctx, [row.offsets().clone(), all], row.len())?;
                let pattern = Self::from_lanes(&[1, row.len()], self.format(), lanes)?;
                return Ok((pattern, row.indices().clone()));
            }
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
