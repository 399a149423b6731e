//! The FROSTT format: a line of indices and a value for each entry, in any number of dimensions.
//!
//! The format itself has no header, but several programs add one; see [`header`].

mod comments;
mod header;

use std::path::Path;

use header::Header;
use sparsa_base::array::Input;
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::indices::Index;
use sparsa_base::structure::Structure;
use sparsa_base::{shape, with_width};

use super::text::{Columns, Field, Lines, TAG, Table};
use super::{Loaded, flatten, text};

/// Reads a tensor. Unless the file states its shape, that is the smallest that holds the entries.
pub fn read(ctx: &Context, lines: &mut Lines) -> Result<Loaded> {
    let Header { rank, shape, count, field, versioned, basis } = Header::read(ctx, lines)?;
    let sizes = shape.clone().unwrap_or_else(|| vec![shape::LARGEST; rank]);
    with_width!(sizes.iter().copied().max().unwrap_or(0), I => {
        let columns = Columns { sizes: &sizes, field, count, versioned, basis: &basis };
        let table = Table::<I>::read(ctx, lines, &columns)?;
        if shape.is_none() && field == Field::Real && may_start_with_header(&table) {
            return Err(table.fault(0, format!(
                "this line may be an entry, or the shape and the number of entries; remove it if it \
                 is a header, and otherwise add `# {TAG} shape` with the sizes above it"
            )));
        }
        let extent = |coords: &Vec<I>| coords.iter().max().map_or(0, |most| most.get() + 1);
        let shape = shape.unwrap_or_else(|| table.coords.iter().map(extent).collect());
        table.into_tensor(ctx, &shape, field, |entry| entry)
    })
}

/// Whether the first of some real entries also reads as the shape and the number of the others.
fn may_start_with_header<I: Index>(table: &Table<I>) -> bool {
    table.len > 2
        && f64::from_bits(table.words[0]) == (table.len - 1) as f64
        && table.coords.iter().all(|coords| coords.iter().all(|&index| index <= coords[0]))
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
    let (entries, version) = (flatten::entries(ctx, structure)?, text::version_comment('#'));
    let (count, field) = (entries.len(), field.name());
    let header =
        format!("{version}# {TAG} entries {count}\n# {TAG} shape{sizes}\n# {TAG} values {field}\n");
    text::write(ctx, path, gzip, &header, &entries, values)
}
