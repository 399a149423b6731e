//! Restoring the triangle that a symmetric file leaves out.

use sparsa_base::error::Result;
use sparsa_base::indices::Index;
use sparsa_base::memory;

use super::header::Header;
use crate::text::{Field, Table};

/// How an entry determines its mirror image across the diagonal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Symmetry {
    General,
    Symmetric,
    Skew,
    Hermitian,
}

impl Symmetry {
    /// The first row that an array file lists in column `col`.
    pub fn first_row(self, col: usize) -> usize {
        match self {
            Self::General => 0,
            Self::Symmetric | Self::Hermitian => col,
            Self::Skew => col + 1,
        }
    }

    /// Whether the real part (0) or the imaginary part (1) changes sign.
    fn negates(self, part: usize) -> bool {
        self == Self::Skew || (self == Self::Hermitian && part == 1)
    }
}

fn negated(field: Field, word: u64) -> Option<u64> {
    match field {
        Field::Integer => (word as i64).checked_neg().map(|value| value as u64),
        _ => Some((-f64::from_bits(word)).to_bits()),
    }
}

fn is_zero(field: Field, word: u64) -> bool {
    if field == Field::Integer { word == 0 } else { f64::from_bits(word) == 0.0 }
}

/// Appends the mirror image of each entry off the diagonal. Returns, for each image, the number of
/// the entry that it mirrors.
pub fn complete<I: Index>(table: &mut Table<I>, header: &Header) -> Result<Vec<usize>> {
    let &Header { symmetry, field, .. } = header;
    if symmetry == Symmetry::General {
        return Ok(Vec::new());
    }
    check_pairs(table)?;
    let (numbers, [rows, cols]) = (field.numbers(), [0, 1].map(|dim| &table.coords[dim]));
    let (mut mirrored, mut count) = (memory::zeroed(table.len)?, 0);
    // Lists the entries off the diagonal with no branch: one on the diagonal gets overwritten.
    for (entry, (row, col)) in rows.iter().zip(cols).enumerate() {
        mirrored[count] = entry;
        count += usize::from(row != col);
    }
    mirrored.truncate(count);
    let mut images = memory::zeroed(count * numbers)?;
    for part in 0..numbers {
        let word = |entry: usize| table.words[entry * numbers + part];
        let images = images.iter_mut().skip(part).step_by(numbers).zip(&mirrored);
        if !symmetry.negates(part) {
            images.for_each(|(image, &entry)| *image = word(entry));
            continue;
        }
        if let Some(entry) =
            (0..table.len).find(|&entry| rows[entry] == cols[entry] && !is_zero(field, word(entry)))
        {
            let reason = match symmetry {
                Symmetry::Skew => "the diagonal of a skew-symmetric matrix must be zero",
                _ => "the diagonal of a Hermitian matrix must be real",
            };
            return Err(table.fault(entry, reason));
        }
        for (image, &entry) in images {
            let overflow = || table.fault(entry, "the negated value is too large for int64");
            *image = negated(field, word(entry)).ok_or_else(overflow)?;
        }
    }
    memory::reserve(&mut table.words, images.len())?;
    table.words.extend(images);
    let [rows, cols] = &mut table.coords[..] else { unreachable!("only a matrix has symmetry") };
    memory::reserve(rows, count)?;
    memory::reserve(cols, count)?;
    rows.extend(mirrored.iter().map(|&entry| cols[entry]));
    cols.extend(mirrored.iter().map(|&entry| rows[entry]));
    table.len += mirrored.len();
    Ok(mirrored)
}

/// Entries may be in either triangle, but not in both places: such a file could mean their sum,
/// or be a whole matrix under the wrong banner.
fn check_pairs<I: Index>(table: &Table<I>) -> Result<()> {
    let positions = || table.coords[0].iter().zip(&table.coords[1]).enumerate();
    let above = || positions().filter(|(_, (row, col))| row < col);
    let below = || positions().filter(|(_, (row, col))| row > col);
    if above().next().is_none() || below().next().is_none() {
        return Ok(());
    }
    let mut images = memory::reserved(above().count())?;
    images.extend(above().map(|(entry, (&row, &col))| ((col, row), entry)));
    images.sort_unstable();
    let pairs = below().filter_map(|(entry, (&row, &col))| {
        let &(image, other) = images.get(images.partition_point(|image| image.0 < (row, col)))?;
        (image == (row, col)).then_some((entry.max(other), entry.min(other)))
    });
    let Some((later, earlier)) = pairs.min() else { return Ok(()) };
    let reason = format!(
        "this entry mirrors the one on line {}; list only one of the two, or declare the matrix \
         general",
        table.line_of(earlier)
    );
    Err(table.fault(later, reason))
}
