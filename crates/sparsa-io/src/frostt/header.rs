//! What a `.tns` file says before its entries, if anything.
//!
//! These all announce a 2 × 3 × 4 tensor, and all but ParTI its 7 entries:
//!
//! ```text
//! Sparsa                     ParTI     MLIR                         Tensor Toolbox
//!
//! # sparsa: version 2        3         # extended FROSTT format     sptensor
//! # sparsa: entries 7        2 3 4     3 7                          3
//! # sparsa: shape 2 3 4                2 3 4                        2 3 4
//! # sparsa: values real                                             7
//! ```
//!
//! The lines of a header are told from entries by their numbers of fields, which for entries are
//! all the same and at least two.

use sparsa_base::error::Result;
use sparsa_base::executor::Context;

use super::comments::{Comments, check_rank};
use crate::fault::{malformed, quoted};
use crate::limits::MOST_DIMS;
use crate::text;
use crate::text::{Cursor, Field, Lines, TAG};

/// What is known of a tensor before its entries are read.
pub struct Header {
    pub rank: usize,
    pub shape: Option<Vec<usize>>,
    /// How many entries the file promises.
    pub count: Option<usize>,
    pub field: Field,
    /// Whether a comment states the version.
    pub versioned: bool,
    /// The part of the file that gave the rank, for messages.
    pub basis: String,
}

impl Header {
    /// Reads up to the first entry.
    pub fn read(ctx: &Context, lines: &mut Lines) -> Result<Self> {
        let Comments { shape, field, count: declared, versioned, names_mlir } =
            Comments::read(ctx, lines)?;
        let (field, start) = (field.unwrap_or(Field::Real), lines.passed() + 1);
        let (shape, count, basis) = match shape {
            Some(shape) => (shape, None, format!("the `{TAG} shape` comment")),
            None => match find_start(lines, names_mlir)? {
                Start::Entry { rank } => {
                    let basis = format!("the first entry, on line {start}");
                    return Ok(Self {
                        rank,
                        shape: None,
                        count: declared,
                        field,
                        versioned,
                        basis,
                    });
                }
                Start::Header { rank, count } => {
                    let (shape, count) = read_shape_and_count(ctx, lines, rank, count)?;
                    (shape, count, format!("the header on line {start}"))
                }
            },
        };
        Ok(Self {
            rank: shape.len(),
            shape: Some(shape),
            count: count.or(declared),
            field,
            versioned,
            basis,
        })
    }
}

/// What the first line of numbers is.
enum Start {
    Entry { rank: usize },
    Header { rank: usize, count: Option<usize> },
}

/// Judges the current line by the lines that follow it, and passes none of them.
fn find_start(lines: &mut Lines, names_mlir: bool) -> Result<Start> {
    let (path, line) = (lines.path(), lines.passed() + 1);
    let (text, ends) = lines.look_ahead()?;
    let fields = |line: Cursor<'_>| line.fields().take(MOST_DIMS + 2).map(Vec::from).collect();
    let rows: Vec<Vec<_>> = text.filled_lines().take(3).map(fields).collect();
    classify(&rows, ends, names_mlir).map_err(|reason| malformed(path, Some(line), reason))
}

/// `rows` has the fields of up to three lines. If there are fewer, `ends` says that the file ends.
fn classify(rows: &[Vec<Vec<u8>>], ends: bool, names_mlir: bool) -> Result<Start, String> {
    let first = rows.first().ok_or("there are no entries, and no comment gives the shape")?;
    let width = |row: usize| rows.get(row).map(Vec::len);
    let sizes: Result<Vec<_>, _> = first.iter().map(|field| text::size(field)).collect();
    match *sizes.as_deref().unwrap_or_default() {
        [rank @ 1..=MOST_DIMS] => return Ok(Start::Header { rank, count: None }),
        // The next lines have too many fields, or too few, for this to be an entry of a vector.
        [rank @ (1 | 3..=MOST_DIMS), count]
            if width(1) == Some(rank) || (rank > 1 && width(2) == Some(rank + 1)) =>
        {
            return Ok(Start::Header { rank, count: Some(count) });
        }
        // Both lines of a matrix's header look like entries of a vector, so the third one decides.
        [2, count] => {
            let alone = ends && rows.len() == 2 && width(1) == Some(2);
            if width(2) == Some(3) || (alone && names_mlir) {
                return Ok(Start::Header { rank: 2, count: Some(count) });
            }
        }
        _ => {}
    }
    match &first[..] {
        [only] => Err(format!(
            "an entry must have indices and a value, separated by spaces, and a header must start \
             with a rank from 1 to {MOST_DIMS}, but the line is {}",
            quoted(only)
        )),
        _ => Ok(Start::Entry { rank: check_rank(first.len() - 1)? }),
    }
}

/// Reads the rest of the header whose first line, the current one, gave `rank` and `count`.
fn read_shape_and_count(
    ctx: &Context,
    lines: &mut Lines,
    rank: usize,
    count: Option<usize>,
) -> Result<(Vec<usize>, Option<usize>)> {
    let start = lines.passed() + 1;
    let size =
        |field: &[u8]| text::size(field).map_err(|reason| format!("in the header, {reason}"));
    lines.advance();
    let line = lines.next_filled(ctx)?.unwrap_or(Cursor::new(b""));
    let shape = match line.fields().count() {
        found if found == rank => line.fields().map(size).collect(),
        found => Err(format!(
            "line {start} starts a header of rank {rank}, so the shape must follow with {rank} \
             fields, not {found}"
        )),
    };
    let shape = shape.map_err(|reason| lines.fault(reason))?;
    lines.advance();
    if count.is_some() {
        return Ok((shape, count));
    }
    // With no count, an empty tensor cannot be told from a file that was cut short.
    let Some(line) = lines.next_filled(ctx)? else {
        let reason = format!(
            "no entry of indices and a value follows this header; for an empty tensor, replace it \
             by `# {TAG} shape` and the sizes"
        );
        return Err(malformed(lines.path(), Some(start), reason));
    };
    let [count] = line.fields().take(2).collect::<Vec<_>>()[..] else {
        return Ok((shape, None));
    };
    let count = size(count).map_err(|reason| lines.fault(reason))?;
    lines.advance();
    Ok((shape, Some(count)))
}
