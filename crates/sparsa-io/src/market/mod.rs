//! The Matrix Market format.

mod header;
mod symmetry;

use std::path::Path;

use header::{Header, Storage};
use sparsa_base::array::Input;
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::indices::Index;
use sparsa_base::structure::Structure;
use sparsa_base::{memory, with_width};

use super::text::{Field, Lines, Table};
use super::{Loaded, flatten, text};

/// Reads a matrix or a vector.
pub fn read(ctx: &Context, lines: &mut Lines) -> Result<Loaded> {
    let header = Header::read(ctx, lines)?;
    let largest = header.shape.iter().copied().max().unwrap_or(0);
    with_width!(largest, I => read_entries::<I>(ctx, lines, &header))
}

fn read_entries<I: Index>(ctx: &Context, lines: &mut Lines, header: &Header) -> Result<Loaded> {
    let mut table = Table::<I>::read(ctx, lines, &header.columns())?;
    if header.storage == Storage::Array {
        table.coords = array_coords(header)?;
    }
    let mirrored = symmetry::complete(&mut table, header)?;
    let origin = |entry: usize| entry.checked_sub(header.count).map_or(entry, |k| mirrored[k]);
    table.into_tensor(ctx, &header.shape, header.field, origin)
}

/// The positions of an array file's values: column by column, and only below the diagonal where
/// symmetry gives the rest.
fn array_coords<I: Index>(header: &Header) -> Result<Vec<Vec<I>>> {
    let (mut rows, mut cols) = (memory::reserved(header.count)?, memory::reserved(header.count)?);
    let mut col = 0;
    while rows.len() < header.count {
        rows.extend((header.symmetry.first_row(col)..header.shape[0]).map(I::new));
        cols.resize(rows.len(), I::new(col));
        col += 1;
    }
    Ok([rows, cols].into_iter().take(header.shape.len()).collect())
}

/// Writes a matrix or a vector as general coordinates.
pub fn write(
    ctx: &Context,
    path: &Path,
    gzip: bool,
    structure: &Structure,
    values: Input,
) -> Result<()> {
    let shape = structure.shape();
    let (object, sizes) = match shape[..] {
        [len] => ("vector", len.to_string()),
        [rows, cols] => ("matrix", format!("{rows} {cols}")),
        _ => {
            let expected = "Matrix Market holds one or two dimensions; use .tns or .npz";
            return Err(Error::shape("the tensor", &shape, expected));
        }
    };
    let entries = flatten::entries(ctx, structure)?;
    let (field, count) = (Field::of(values.dtype()).name(), entries.len());
    let banner = format!("%%MatrixMarket {object} coordinate {field} general");
    let header = format!("{banner}\n{}{sizes} {count}\n", text::version_comment('%'));
    text::write(ctx, path, gzip, &header, &entries, values)
}
