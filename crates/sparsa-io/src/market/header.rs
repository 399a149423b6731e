//! The banner and the size line.

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::memory;

use super::symmetry::Symmetry;
use crate::fault::{malformed, quoted};
use crate::text;
use crate::text::{Columns, Cursor, Field, Lines};

/// Whether entries come with their indices.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Storage {
    Coordinate,
    Array,
}

const RANKS: &[(&str, usize)] = &[("matrix", 2), ("vector", 1)];
const STORAGES: &[(&str, Storage)] =
    &[("coordinate", Storage::Coordinate), ("array", Storage::Array)];
const FIELDS: &[(&str, Field)] = &[
    ("real", Field::Real),
    ("double", Field::Real),
    ("float", Field::Real),
    ("integer", Field::Integer),
    ("int", Field::Integer),
    ("unsigned-integer", Field::Integer),
    ("complex", Field::Complex),
    ("pattern", Field::Pattern),
];
const SYMMETRIES: &[(&str, Symmetry)] = &[
    ("general", Symmetry::General),
    ("symmetric", Symmetry::Symmetric),
    ("skew-symmetric", Symmetry::Skew),
    ("hermitian", Symmetry::Hermitian),
];
const EXAMPLE: &str = "\"%%MatrixMarket matrix coordinate real general\"";

/// What a file says before its entries.
pub struct Header {
    pub storage: Storage,
    pub field: Field,
    pub symmetry: Symmetry,
    pub shape: Vec<usize>,
    /// How many entries the file lists.
    pub count: usize,
    /// Whether a comment states the version.
    versioned: bool,
    /// How messages refer to the banner.
    banner: String,
}

fn choose<T: Copy>(what: &str, word: &[u8], choices: &[(&str, T)]) -> Result<T, String> {
    let chosen = choices.iter().find(|choice| word.eq_ignore_ascii_case(choice.0.as_bytes()));
    chosen.map(|choice| choice.1).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|choice| choice.0).collect();
        format!("the {what} is {}, but it must be one of {}", quoted(word), names.join(", "))
    })
}

impl Header {
    /// Reads up to and including the size line.
    pub fn read(ctx: &Context, lines: &mut Lines) -> Result<Self> {
        let mut header = Self::find_banner(ctx, lines)?;
        lines.advance();
        while let Some(mut line) = lines.current(ctx)?
            && !line.has_field()
        {
            line.enter_comment();
            let is_version = text::is_version_comment(line.fields());
            header.versioned |= is_version.map_err(|reason| lines.fault(reason))?;
            lines.advance();
        }
        let count = match lines.current(ctx)? {
            Some(line) => header.read_sizes(line),
            None => Err("the file ends before its size line".into()),
        };
        let count = count.map_err(|reason| lines.fault(reason))?;
        if count > header.columns().most_in(lines.decoder().longest()) as u128 {
            let reason = format!("the header promises {count} entries, but the file is too short");
            return Err(lines.fault(reason));
        }
        header.count = count as usize;
        // About 40 bytes for each entry: its indices, its value, and the room to sort them.
        memory::check(count as f64, 40)?;
        lines.advance();
        Ok(header)
    }

    /// What each line of the body holds.
    pub fn columns(&self) -> Columns<'_> {
        let sizes = if self.storage == Storage::Array { &[] } else { &self.shape[..] };
        Columns {
            sizes,
            field: self.field,
            count: Some(self.count),
            versioned: self.versioned,
            basis: &self.banner,
        }
    }

    /// Stops at the banner, which only comments and blank lines may precede.
    fn find_banner(ctx: &Context, lines: &mut Lines) -> Result<Self> {
        // If there is no banner, the error points at the first line that could be a misspelt one.
        let mut suspect = None;
        while let Some(mut line) = lines.current(ctx)? {
            if line.has_field() {
                let found = quoted(line.word());
                suspect.get_or_insert((lines.passed(), found));
                break;
            }
            let marks = line.enter_comment();
            // Blanks may follow "%%", but not "%": "% MatrixMarket file from ..." is a comment.
            if marks == b"%%" {
                line.has_field();
            }
            let word = line.word();
            if marks.starts_with(b"%") && word.eq_ignore_ascii_case(b"MatrixMarket") {
                return Self::from_banner(line).map_err(|reason| lines.fault(reason));
            }
            if marks == b"%%" && suspect.is_none() {
                let found = quoted(&[marks, word].concat());
                suspect = Some((lines.passed(), found));
            }
            lines.advance();
        }
        let (passed, found) = suspect.unwrap_or((0, "nothing".into()));
        let reason = format!("a banner such as {EXAMPLE} must come first, but {found} was found");
        Err(malformed(lines.path(), Some(passed + 1), reason))
    }

    fn from_banner(line: Cursor) -> Result<Self, String> {
        let words: Vec<_> = line.fields().take(5).collect();
        if let Some(extra) = words.get(4) {
            return Err(format!(
                "the banner must end at the symmetry, but {} follows",
                quoted(extra)
            ));
        }
        let [object, storage, field, symmetry] = words[..] else {
            return Err(format!(
                "the banner must name an object, a format, a field and a symmetry, like {EXAMPLE}"
            ));
        };
        let header = Self {
            shape: vec![0; choose("object", object, RANKS)?],
            storage: choose("format", storage, STORAGES)?,
            field: choose("field", field, FIELDS)?,
            symmetry: choose("symmetry", symmetry, SYMMETRIES)?,
            count: 0,
            versioned: false,
            banner: format!("the banner's {}", quoted(&[storage, field].join(&b' '))),
        };
        match (header.shape.len(), header.storage, header.field, header.symmetry) {
            (_, Storage::Array, Field::Pattern, _) => Err("an array cannot be a pattern".into()),
            (_, _, Field::Pattern, Symmetry::Skew) => {
                Err("a pattern has no signs, so it cannot be skew-symmetric".into())
            }
            (2, ..) | (.., Symmetry::General) => Ok(header),
            _ => Err("the symmetry of a vector must be general".into()),
        }
    }

    /// Sets the shape, and returns the number of entries.
    fn read_sizes(&mut self, line: Cursor) -> Result<u128, String> {
        let rank = self.shape.len();
        let sizes = line.fields().take(4).map(text::size).collect::<Result<Vec<_>, _>>();
        let sizes = sizes.map_err(|reason| format!("in the size line, {reason}"))?;
        if sizes.len() != rank + usize::from(self.storage == Storage::Coordinate) {
            let shape = if rank == 2 { "rows, columns" } else { "length" };
            let count = if self.storage == Storage::Coordinate { ", entries" } else { "" };
            let found = line.fields().count();
            return Err(format!(
                "according to {}, the size line must be ({shape}{count}), but it has {found} fields",
                self.banner
            ));
        }
        self.shape = sizes[..rank].to_vec();
        let (rows, cols) = (sizes[0] as u128, self.shape.get(1).map_or(1, |&cols| cols as u128));
        if self.symmetry != Symmetry::General && rows != cols {
            return Err(format!("a matrix with a symmetry must be square, not {rows} × {cols}"));
        }
        Ok(match (self.storage, self.symmetry) {
            (Storage::Coordinate, _) => sizes[rank] as u128,
            (_, Symmetry::General) => rows * cols,
            (_, Symmetry::Skew) => rows * rows.saturating_sub(1) / 2,
            _ => rows * (rows + 1) / 2,
        })
    }
}
