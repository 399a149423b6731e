//! Reading each layout that SciPy saves.
//!
//! The shapes of all arrays are compared before any large one is unpacked.

use std::ops::Range;
use std::path::Path;

use sparsa_base::element::Element;
use sparsa_base::error::{Error, ErrorKind, Result};
use sparsa_base::executor::Context;
use sparsa_base::pattern::{Entries, Format, IndexSlice, Layout, Pattern};
use sparsa_base::remap::Remap;
use sparsa_base::{memory, with_element};

use super::archive::{Archive, Member};
use super::npy::Item;
use crate::assemble::{Loaded, assemble};
use crate::fault;
use crate::limits::MOST_DIMS;

/// Where the values of a file go.
struct Placement {
    data: Member,
    /// For DIA, the ranges of `data` that lie inside the matrix.
    spans: Option<Vec<Range<usize>>>,
    /// The pattern, and the map from the file's values to its slots.
    placed: (Pattern, Remap),
}

/// Reads a sparse array or matrix.
pub fn read(ctx: &Context, path: &Path) -> Result<Loaded> {
    let mut archive = Archive::open(ctx, path)?;
    check_fill_value(&mut archive)?;
    let placement = place(ctx, &mut archive).map_err(|error| blame_file(&archive, error))?;
    match placement.data.header.item {
        Item::Number(dtype) => with_element!(dtype, T => {
            fill(ctx, path, archive.elements::<T>(&placement.data)?, placement)
        }),
        Item::Unsigned(_) => fill(ctx, path, archive.integers(&placement.data)?, placement),
        Item::Text(_) => Err(archive.fault("the array `data` does not hold numbers")),
    }
}

/// pydata/sparse stores the value of the unstored positions, which must be zero.
fn check_fill_value(archive: &mut Archive) -> Result<()> {
    if !archive.has("fill_value") {
        return Ok(());
    }
    let member = archive.member("fill_value", &[])?;
    let is_zero = match member.header.item {
        Item::Number(dtype) => with_element!(dtype, T => {
            archive.elements::<T>(&member)? == [<T as bytemuck::Zeroable>::zeroed()]
        }),
        _ => archive.integers(&member)? == [0],
    };
    is_zero.then_some(()).ok_or_else(|| {
        archive.fault(
            "its `fill_value` is not zero, but unstored positions are zeros here; save `x - \
             x.fill_value` instead",
        )
    })
}

/// Restates the error of a pattern's constructor as one in the file, with SciPy's names for arrays.
fn blame_file(archive: &Archive, error: Error) -> Error {
    match error.kind() {
        kind @ (ErrorKind::Index { .. } | ErrorKind::Shape { .. } | ErrorKind::Value { .. }) => {
            let reason = kind.to_string();
            archive
                .fault(reason.replace("crow_indices", "indptr").replace("ccol_indices", "indptr"))
        }
        _ => error,
    }
}

fn fill<T: Element>(
    ctx: &Context,
    path: &Path,
    mut values: Vec<T>,
    placement: Placement,
) -> Result<Loaded> {
    if let Some(spans) = placement.spans {
        let mut len = 0;
        for span in spans {
            values.copy_within(span.clone(), len);
            len += span.len();
        }
        values.truncate(len);
    }
    assemble(ctx, placement.placed, &values, |_, reason| fault::malformed(path, None, reason))
}

fn place(ctx: &Context, archive: &mut Archive) -> Result<Placement> {
    let (format, shape) = (read_format(archive)?, read_shape(archive)?);
    match (&format[..], &shape[..]) {
        (b"coo", _) => coordinates(ctx, archive, &shape),
        (b"csr", &[len]) => compressed_vector(ctx, archive, len),
        (b"csr", _) => compressed(ctx, archive, &shape, Layout::Csr),
        (b"csc", _) => compressed(ctx, archive, &shape, Layout::Csc),
        (b"bsr", _) => compressed(ctx, archive, &shape, Layout::Bsr),
        (b"dia", &[rows, cols]) => diagonals(ctx, archive, rows, cols),
        (b"dia", _) => Err(Error::shape("the array", &shape, "dia needs two dimensions")),
        _ => Err(Error::value(
            "format",
            fault::quoted(&format),
            "it must be coo, csr, csc, bsr or dia",
        )),
    }
}

fn read_format(archive: &mut Archive) -> Result<Vec<u8>> {
    let member = archive.member("format", &[])?;
    let Item::Text(_) = member.header.item else {
        return Err(archive.fault("the array `format` is not a string"));
    };
    let mut name = archive.elements::<u8>(&member)?;
    name.retain(|&byte| byte != 0);
    Ok(name)
}

fn read_shape(archive: &mut Archive) -> Result<Vec<usize>> {
    let member = archive.member("shape", &[None])?;
    let rank = member.header.shape[0];
    if !(1..=MOST_DIMS).contains(&rank) {
        return Err(archive.fault(format!("there are {rank} dimensions, not 1 to {MOST_DIMS}")));
    }
    let sizes = archive.integers(&member)?;
    let shape: Option<_> = sizes.iter().map(|&size| size.try_into().ok()).collect();
    shape.ok_or_else(|| archive.fault(format!("the shape {sizes:?} has a size out of range")))
}

fn coordinates(ctx: &Context, archive: &mut Archive, shape: &[usize]) -> Result<Placement> {
    let data = archive.member("data", &[None])?;
    let len = data.header.shape[0];
    let members = if archive.has("coords") || shape.len() != 2 {
        vec![archive.member("coords", &[Some(shape.len()), Some(len)])?]
    } else {
        vec![archive.member("row", &[Some(len)])?, archive.member("col", &[Some(len)])?]
    };
    let arrays =
        members.iter().map(|member| archive.integers(member)).collect::<Result<Vec<_>>>()?;
    let along = |dim: usize| match &arrays[..] {
        [all] => IndexSlice::I64(&all[dim * len..][..len]),
        each => IndexSlice::I64(&each[dim]),
    };
    let entries =
        Entries::validate(ctx, shape, &(0..shape.len()).map(along).collect::<Vec<_>>(), len)?;
    drop(arrays);
    Ok(Placement {
        data,
        spans: None,
        placed: Pattern::from_entries(ctx, &entries, Layout::Coo.into())?,
    })
}

fn compressed(
    ctx: &Context,
    archive: &mut Archive,
    shape: &[usize],
    layout: Layout,
) -> Result<Placement> {
    let mut data =
        archive.member("data", if layout.is_blocked() { &[None; 3] } else { &[None] })?;
    let format = match data.header.shape[..] {
        [_, height, width] => Format::new(layout, [height, width])?,
        _ => layout.into(),
    };
    let mut indices = archive.member("indices", &[Some(data.header.shape[0])])?;
    let offsets = archive.member("indptr", &[Some(format.grid(shape)?[0].saturating_add(1))])?;
    let offsets = archive.integers(&offsets)?;
    // SciPy ignores whatever the arrays hold beyond the last offset.
    let used = offsets.last().and_then(|&end| usize::try_from(end).ok());
    (data.used, indices.used) = (used, used);
    let indices = archive.integers(&indices)?;
    let placed = Pattern::from_compressed(
        ctx,
        shape,
        format,
        IndexSlice::I64(&offsets),
        IndexSlice::I64(&indices),
    )?;
    Ok(Placement { data, spans: None, placed })
}

/// SciPy keeps a CSR vector as one row. Our compressed layouts are for matrices, so it becomes COO.
fn compressed_vector(ctx: &Context, archive: &mut Archive, len: usize) -> Result<Placement> {
    let Placement { data, spans, placed: (row, remap) } =
        compressed(ctx, archive, &[1, len], Layout::Csr)?;
    let (vector, _) =
        Pattern::from_entries(ctx, &row.entries(ctx)?.project(&[1]), Layout::Coo.into())?;
    Ok(Placement { data, spans, placed: (vector, remap) })
}

/// `data[k, j]` is at row `j - offsets[k]` of column `j`; what falls outside the matrix is padding.
fn diagonals(ctx: &Context, archive: &mut Archive, rows: usize, cols: usize) -> Result<Placement> {
    let data = archive.member("data", &[None, None])?;
    let (count, width) = (data.header.shape[0], data.header.shape[1]);
    let offsets = archive.member("offsets", &[Some(count)])?;
    let offsets = archive.integers(&offsets)?;
    let (mut spans, mut coords) = (memory::reserved(count)?, [Vec::new(), Vec::new()]);
    for (diagonal, &offset) in offsets.iter().enumerate() {
        let column =
            |row: usize| (row as i128 + i128::from(offset)).clamp(0, width.min(cols) as i128);
        let inside = column(0) as usize..column(rows) as usize;
        coords.iter_mut().try_for_each(|coords| memory::reserve(coords, inside.len()))?;
        coords[0].extend(inside.clone().map(|col| col as i64 - offset));
        coords[1].extend(inside.clone().map(|col| col as i64));
        spans.push(diagonal * width + inside.start..diagonal * width + inside.end);
    }
    let slices = coords.each_ref().map(|coords| IndexSlice::I64(coords));
    let entries = Entries::validate(ctx, &[rows, cols], &slices, coords[0].len())?;
    drop(coords);
    let placed = Pattern::from_entries(ctx, &entries, Layout::Coo.into())?;
    Ok(Placement { data, spans: Some(spans), placed })
}
