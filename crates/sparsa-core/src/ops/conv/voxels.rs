//! The voxels that points fall into.

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::indices::Indices;
use sparsa_base::memory;
use sparsa_base::pattern::{Entries, IndexSlice, Layout, Pattern};

/// Beyond this, a float does not hold every integer.
const EXACT: f64 = (1u64 << 52) as f64;

/// The pattern of the occupied voxels, with a batch and then the dimensions of space, and each point's entry.
///
/// `points` is a row-major matrix of the shape `sizes`. A point lies in the voxel `floor(point / voxel_size)`, and a dimension
/// in which that is negative somewhere is shifted to start at zero. `space` is by default the least that fits.
pub fn voxels(
    ctx: &Context,
    (points, sizes): (&[f64], &[usize]),
    voxel_size: &[f64],
    batch: Option<&[i64]>,
    space: Option<&[usize]>,
) -> Result<(Pattern, Indices)> {
    let &[count, dims @ 1..=3] = sizes else {
        return Err(Error::shape(
            "points",
            sizes,
            "it needs a row of 1 to 3 coordinates for each point",
        ));
    };
    if ![1, dims].contains(&voxel_size.len())
        || !voxel_size.iter().all(|own| *own > 0.0 && own.is_finite())
    {
        return Err(Error::value(
            "voxel_size",
            format!("{voxel_size:?}"),
            format!("it must be one positive number, or {dims}"),
        ));
    }
    if let Some(batch) = batch.filter(|own| own.len() != count) {
        return Err(Error::mismatch(sizes, &[batch.len()], "batch needs a number for each point"));
    }
    if let Some(space) = space.filter(|own| own.len() != dims) {
        return Err(Error::mismatch(sizes, space, "shape needs a size for each coordinate"));
    }
    let (mut axes, first) = (Vec::new(), memory::zeroed(if batch.is_some() { 0 } else { count })?);
    for (dim, size) in voxel_size.iter().cycle().take(dims).enumerate() {
        let places =
            memory::collected(points.chunks_exact(dims).map(|own| (own[dim] / size).floor()))?;
        if let Some(point) = places.iter().position(|own| !own.is_finite() || own.abs() >= EXACT) {
            let rule = "a coordinate must be finite, and below 2⁵² voxels";
            return Err(Error::value(
                format!("points[{point}, {dim}]"),
                points[point * dims + dim],
                rule,
            ));
        }
        let least = places.iter().fold(0.0, |least, &own| own.min(least));
        axes.push(memory::collected(places.into_iter().map(|own| (own - least) as i64))?);
    }
    let coords = Vec::from_iter(
        std::iter::once(batch.unwrap_or(&first))
            .chain(axes.iter().map(Vec::as_slice))
            .map(IndexSlice::I64),
    );
    let mut shape = Vec::from_iter(coords.iter().map(|own| own.extent().max(1)));
    space.iter().for_each(|own| shape[1..].copy_from_slice(own));
    let (pattern, slots) = Pattern::with_slots(
        ctx,
        &Entries::validate(ctx, &shape, &coords, count)?,
        Layout::Coo.into(),
    )?;
    Ok((pattern, slots.map_or_else(|| Indices::from_fn(count, count, |point| point), Ok)?))
}
