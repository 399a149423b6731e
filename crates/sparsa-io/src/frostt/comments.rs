//! The comments and titles at the top of a `.tns` file.

use sparsa_base::error::Result;
use sparsa_base::executor::Context;

use crate::limits::MOST_DIMS;
use crate::text;
use crate::text::{Cursor, Field, Lines, TAG};

/// What the comments at the top of the file declare.
#[derive(Default)]
pub struct Comments {
    pub shape: Option<Vec<usize>>,
    pub field: Option<Field>,
    pub count: Option<usize>,
    /// Whether one states the version.
    pub versioned: bool,
    /// Whether one says "extended FROSTT", as MLIR does above its header.
    pub names_mlir: bool,
}

impl Comments {
    /// Reads up to the first line that should hold numbers.
    pub fn read(ctx: &Context, lines: &mut Lines) -> Result<Self> {
        let mut comments = Self::default();
        while let Some(mut line) = lines.current(ctx)? {
            // Older versions of MLIR open their comment with a semicolon.
            let title = matches!(line.fields().next(), Some(b";" | b"sptensor"));
            if line.has_field() && !title {
                break;
            }
            comments.note(line).map_err(|reason| lines.fault(reason))?;
            lines.advance();
        }
        let Self { shape, field, count, versioned, .. } = &comments;
        if *versioned && (shape.is_none() || field.is_none() || count.is_none()) {
            return Err(lines.fault(format!(
                "the file is cut short: `{TAG} entries`, `shape` and `values` must follow its version"
            )));
        }
        Ok(comments)
    }

    fn note(&mut self, mut line: Cursor) -> Result<(), String> {
        line.enter_comment();
        self.versioned |= text::is_version_comment(line.fields())?;
        let mut words = line.fields().skip_while(|word| word == b";");
        let (tag, key) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
        let is = |word: &[u8], name: &str| word.eq_ignore_ascii_case(name.as_bytes());
        if is(tag, "MatrixMarket") && line.word() == tag {
            Err("this is a Matrix Market file, so its name must end in .mtx".into())
        } else if is(tag, TAG) && is(key, "shape") {
            let shape = words.take(MOST_DIMS + 1).map(text::size).collect::<Result<Vec<_>, _>>()?;
            check_rank(shape.len())?;
            declare(&mut self.shape, shape)
        } else if is(tag, TAG) && is(key, "entries") {
            declare(&mut self.count, text::size(words.next().unwrap_or_default())?)
        } else if is(tag, TAG) && is(key, "values") {
            let name = words.next().unwrap_or_default();
            let field =
                [Field::Real, Field::Integer].into_iter().find(|field| is(name, field.name()));
            declare(&mut self.field, field.ok_or("the values must be real or integer")?)
        } else {
            self.names_mlir |= is(tag, "extended") && is(key, "FROSTT");
            Ok(())
        }
    }
}

fn declare<T: PartialEq>(note: &mut Option<T>, value: T) -> Result<(), String> {
    if note.as_ref().is_some_and(|earlier| *earlier != value) {
        return Err("this comment contradicts an earlier one".into());
    }
    *note = Some(value);
    Ok(())
}

/// Refuses more dimensions than a file may have.
pub fn check_rank(rank: usize) -> Result<usize, String> {
    if rank > MOST_DIMS {
        Err(format!("there are more than {MOST_DIMS} dimensions"))
    } else {
        Ok(rank)
    }
}
