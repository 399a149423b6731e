//! The FROSTT format: a line of indices and a value for each entry, in any number of dimensions.
//!
//! The format itself has no header, but several programs add one; see [`header`].

mod comments;
mod header;

use std::path::Path;

use super::text::{self, Columns, Field, Lines, Table};
use super::{Loaded, flatten};
use comments::TAG;
use header::Header;
use sparsa_core::array::Input;
use sparsa_core::error::{Error, Result};
use sparsa_core::executor::Context;
use sparsa_core::indices::Index;
use sparsa_core::structure::Structure;
use sparsa_core::{shape, with_width};

/// Reads a tensor. Unless the file states its shape, that is the smallest that holds the entries.
pub fn read(ctx: &Context, path: &Path) -> Result<Loaded> {
    let mut lines = Lines::open(path)?;
    let Header { rank, shape, count, field, basis } = Header::read(ctx, &mut lines)?;
    let sizes = shape.clone().unwrap_or_else(|| vec![shape::LARGEST; rank]);
    with_width!(sizes.iter().copied().max().unwrap_or(0), I => {
        let columns = Columns { sizes: &sizes, field, count, basis: &basis };
        let table = Table::<I>::read(ctx, lines, &columns)?;
        let extent = |coords: &Vec<I>| coords.iter().max().map_or(0, |most| most.get() + 1);
        let shape = shape.unwrap_or_else(|| table.coords.iter().map(extent).collect());
        table.into_tensor(ctx, &shape, field, |entry| entry)
    })
}

/// Writes a real or integer tensor.
pub fn write(
    ctx: &Context,
    path: &Path,
    gzip: bool,
    structure: &Structure,
    values: Input,
) -> Result<()> {
    let field = Field::of(values.dtype());
    if field == Field::Complex {
        let expected = ".tns has one number for each entry; use .npz or .mtx";
        return Err(Error::dtype("the tensor", values.dtype(), expected));
    }
    let sizes: String = structure.shape().iter().map(|size| format!(" {size}")).collect();
    let header = format!("# {TAG} shape{sizes}\n# {TAG} values {}\n", field.name());
    text::write(ctx, path, gzip, &header, &flatten::entries(ctx, structure)?, values)
}
