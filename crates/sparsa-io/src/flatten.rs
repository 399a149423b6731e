//! Batch and dense dimensions as sparse ones, since no file format has them.

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::pattern::Entries;
use sparsa_base::shape;
use sparsa_base::structure::Structure;

/// The position in the whole tensor of each element of the values, in their order.
pub fn entries(ctx: &Context, structure: &Structure) -> Result<Entries> {
    let Structure { pattern, batch, dense } = structure;
    let stored = pattern.entries(ctx)?;
    if batch.is_empty() && dense.is_empty() {
        return Ok(stored);
    }
    // The values have the batch axes, then one axis over the stored entries, then the dense axes.
    let (axes, sparse) = (structure.flat_shape(), structure.sparse_dims());
    let strides = shape::strides(&axes);
    let along = |axis: usize, element: usize| {
        element.checked_div(strides[axis]).map_or(0, |above| above % axes[axis])
    };
    Entries::from_fn(ctx, &structure.shape(), shape::count(&axes)?, |dim, element| {
        if dim < sparse.start {
            along(dim, element)
        } else if dim < sparse.end {
            stored.at(dim - sparse.start, along(sparse.start, element))
        } else {
            along(dim + 1 - sparse.len(), element)
        }
    })
}
