//! The FROSTT format: a line of indices and a value for each entry, in any number of dimensions.
//!
//! It has no header, so what the entries cannot tell goes into comments, which other readers skip:
//!
//! ```text
//! # sparsa: shape 4 5 6
//! # sparsa: values integer
//! ```

use std::path::Path;

use super::text::{self, Columns, Cursor, Field, Lines, Table};
use super::{Loaded, MOST_DIMS, flatten};
use sparsa_core::array::Input;
use sparsa_core::error::{Error, Result};
use sparsa_core::executor::Context;
use sparsa_core::indices::Index;
use sparsa_core::structure::Structure;
use sparsa_core::{shape, with_width};

const TAG: &str = "sparsa:";

/// What the comments before the first entry declare.
#[derive(Default)]
struct Notes {
    shape: Option<Vec<usize>>,
    field: Option<Field>,
}

fn declare<T: PartialEq>(note: &mut Option<T>, value: T) -> Result<(), String> {
    if note.as_ref().is_some_and(|earlier| *earlier != value) {
        return Err("this comment contradicts an earlier one".into());
    }
    *note = Some(value);
    Ok(())
}

impl Notes {
    fn read_comment(&mut self, mut line: Cursor) -> Result<(), String> {
        line.enter_comment();
        let mut words = line.fields();
        let (tag, key) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
        let is = |word: &[u8], name: &str| word.eq_ignore_ascii_case(name.as_bytes());
        if is(tag, "MatrixMarket") && line.word() == tag {
            Err("this is a Matrix Market file, so its name must end in .mtx".into())
        } else if is(tag, TAG) && is(key, "shape") {
            let shape = words.take(MOST_DIMS + 1).map(text::size).collect::<Result<Vec<_>, _>>()?;
            check_rank(shape.len())?;
            declare(&mut self.shape, shape)
        } else if is(tag, TAG) && is(key, "values") {
            let name = words.next().unwrap_or_default();
            let field =
                [Field::Real, Field::Integer].into_iter().find(|field| is(name, field.name()));
            declare(&mut self.field, field.ok_or("the values must be real or integer")?)
        } else {
            Ok(())
        }
    }
}

fn check_rank(rank: usize) -> Result<usize, String> {
    if rank > MOST_DIMS {
        Err(format!("there are more than {MOST_DIMS} dimensions"))
    } else {
        Ok(rank)
    }
}

/// The number of dimensions that the first entry implies.
fn rank_of(line: Cursor) -> Result<usize, String> {
    match line.fields().count() {
        ..2 => Err("an entry must have indices and a value, separated by spaces".into()),
        fields => check_rank(fields - 1),
    }
}

/// Reads a tensor. Unless a comment gives the shape, it is the smallest that holds the entries.
pub fn read(ctx: &Context, path: &Path) -> Result<Loaded> {
    let (mut lines, mut notes) = (Lines::open(path)?, Notes::default());
    let rank = loop {
        let Some(mut line) = lines.current(ctx)? else {
            break Err("there are no entries, and no comment gives the shape".into());
        };
        if line.has_field() {
            break rank_of(line);
        }
        notes.read_comment(line).map_err(|reason| lines.fault(reason))?;
        lines.advance();
    };
    let sizes = match &notes.shape {
        Some(shape) => shape.clone(),
        None => vec![shape::LARGEST; rank.map_err(|reason| lines.fault(reason))?],
    };
    let field = notes.field.unwrap_or(Field::Real);
    with_width!(sizes.iter().copied().max().unwrap_or(0), I => {
        let table = Table::<I>::read(ctx, lines, &Columns { sizes: &sizes, field, count: None })?;
        let extent = |coords: &Vec<I>| coords.iter().max().map_or(0, |most| most.get() + 1);
        let shape = notes.shape.unwrap_or_else(|| table.coords.iter().map(extent).collect());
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
    text::write(ctx, path, gzip, &header, &flatten::entries(structure)?, values)
}
