//! Two isolating passes for entries that are too small to make their row a suspect.
//!
//! A row whose own columns are all unseeded must give exactly zero, so such a pass shows a missing entry
//! of any size. But it tests a row only against the columns that stay seeded, and to test every row
//! against every column takes more passes than the Jacobian itself.

use sparsa_base::cache::mix;

use super::comparison::Matrix;
use super::directions::Scaling;
use crate::field::Field;

/// The rows that an isolating pass examines.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Target {
    /// The suspects of a comparison.
    Suspects,
    /// The row that came closest to being a suspect, against every column outside its pattern. This finds
    /// one entry that stands out from rounding, and a term of any size that every row lacks.
    WorstRow,
    /// A pseudo-random sample of the rows. This finds a term of any size that many rows lack.
    Sample,
}

impl Target {
    pub const ALL: [Self; 3] = [Self::Suspects, Self::WorstRow, Self::Sample];
}

impl<T: Field> Matrix<'_, T> {
    /// Writes a seed that is zero in the columns of the `rows`.
    pub fn seed_without(&self, rows: impl IntoIterator<Item = usize>, out: &mut [T]) {
        Scaling::Plain.unweighted(self.tolerances.bits, out);
        for row in rows {
            self.columns(row).for_each(|column| out[column] = 0.0.cast());
        }
    }

    /// The rows of [`Target::Sample`]. A row of `d` entries is drawn once in `d + 1` times, which leaves
    /// about a third of the columns seeded, and tests the most pairs of a row and a column.
    pub fn sampled_rows(&self) -> impl Iterator<Item = usize> {
        (0..self.lanes.count()).filter(|&row| {
            let len = self.lanes.range(row).len();
            let draw = mix(mix(mix(3, row), row), row) >> 32;
            2 * len <= self.lanes.extent() && draw * (len as u64 + 1) < 1 << 32
        })
    }

    /// Of the `rows`, the unseeded one with the largest finite element of the `image`, if that is not zero.
    pub fn most_reached(
        &self,
        rows: impl Iterator<Item = usize>,
        [seed, image]: [&[T]; 2],
    ) -> Option<usize> {
        let size = |row: &usize| image[*row].size();
        rows.filter(|row| size(row) > 0.0 && size(row).is_finite() && self.is_unseeded(*row, seed))
            .max_by(|a, b| size(a).total_cmp(&size(b)))
    }
}
