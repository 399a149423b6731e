//! The pattern of a matrix.

/// No node, such as the parent of a root.
pub(crate) const NONE: usize = usize::MAX;

/// The CSC pattern of a square matrix. Values are given in the order of `rows`.
#[derive(Debug)]
pub struct Columns {
    /// Where each column starts, and where the last ends.
    pub starts: Vec<usize>,
    /// The row of each entry, ascending within a column.
    pub rows: Vec<u32>,
}

impl Columns {
    pub(crate) fn order(&self) -> usize {
        self.starts.len() - 1
    }

    /// The rows above the diagonal in a column of an upper triangle.
    #[inline]
    pub(crate) fn above(&self, column: usize) -> &[u32] {
        let rows = &self.rows[self.starts[column]..self.starts[column + 1]];
        rows.strip_suffix(&[column as u32]).unwrap_or(rows)
    }

    /// The row and the column of each entry.
    pub fn positions(&self) -> impl Iterator<Item = (usize, usize)> + '_ {
        self.starts.windows(2).enumerate().flat_map(|(column, bounds)| {
            self.rows[bounds[0]..bounds[1]].iter().map(move |&row| (row as usize, column))
        })
    }
}
