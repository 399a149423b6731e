//! The ordering and the lower triangular factor of a symmetric pattern, as dense panels.

use std::ops::Range;
use std::sync::OnceLock;

use faer::sparse::linalg::cholesky::{
    SymbolicCholesky, SymbolicCholeskyRaw, SymmetricOrdering, factorize_symbolic_cholesky,
};
use faer::{MatMut, MatRef, Par, Side};

use crate::{Columns, Result, filled, workspace};

/// The least work, in multiplications, for which a panel is shared among threads.
const PARALLEL_WORK: usize = 1 << 22;

/// The ordering and the fill of a symmetric pattern, for pivots on the diagonal.
#[derive(Debug)]
pub struct SymmetricAnalysis {
    pub(crate) upper: Columns,
    pub(crate) symbolic: SymbolicCholesky<usize>,
    /// The panel of each column.
    owners: Vec<usize>,
    work: f64,
    places: OnceLock<Vec<(usize, bool)>>,
}

/// Neighbouring columns of the factor, stored as one column-major block: first their own rows, and
/// then the rows `below`. What lies above the diagonal means nothing.
pub(crate) struct Panel<'a> {
    pub columns: Range<usize>,
    pub below: &'a [usize],
    /// Where the block starts among the values.
    pub offset: usize,
}

impl Panel<'_> {
    pub fn width(&self) -> usize {
        self.columns.len()
    }

    pub fn height(&self) -> usize {
        self.width() + self.below.len()
    }

    /// Where the block lies among the values.
    pub fn block(&self) -> Range<usize> {
        self.offset..self.offset + self.height() * self.width()
    }

    pub fn view<'v, T>(&self, values: &'v [T]) -> MatRef<'v, T> {
        MatRef::from_column_major_slice(&values[self.block()], self.height(), self.width())
    }

    pub fn view_mut<'v, T>(&self, values: &'v mut [T]) -> MatMut<'v, T> {
        MatMut::from_column_major_slice_mut(&mut values[self.block()], self.height(), self.width())
    }

    fn work(&self) -> usize {
        self.height().saturating_pow(2).saturating_mul(self.width())
    }

    /// `par`, if this panel is large enough for it.
    pub fn parallelism(&self, par: Par) -> Par {
        if self.work() >= PARALLEL_WORK { par } else { Par::Seq }
    }

    /// Where the column numbered `column` in the whole factor starts among the values.
    fn start_of(&self, column: usize) -> usize {
        self.offset + (column - self.columns.start) * self.height()
    }
}

impl SymmetricAnalysis {
    /// Analyses a matrix of at least one row from the pattern of its upper triangle.
    pub fn new(upper: Columns) -> Result<Self> {
        let (pattern, ordering) = (upper.view(), SymmetricOrdering::Amd);
        let symbolic =
            factorize_symbolic_cholesky(pattern, Side::Upper, ordering, Default::default())?;
        let mut owners = filled(upper.order(), 0)?;
        let analysis =
            Self { upper, symbolic, owners: Vec::new(), work: 0.0, places: OnceLock::new() };
        analysis.panels().enumerate().for_each(|(index, panel)| owners[panel.columns].fill(index));
        let work = analysis.panels().map(|panel| panel.work() as f64).sum();
        Ok(Self { owners, work, ..analysis })
    }

    /// How many numbers a triangular factor holds.
    pub fn factor_len(&self) -> usize {
        self.symbolic.len_val()
    }

    /// About how many multiplications a factorisation takes.
    pub fn work(&self) -> f64 {
        self.work
    }

    /// Gives the threads of `par` their workspace, if the factor has dense blocks.
    pub(crate) fn prepare(&self, par: Par) -> Result<()> {
        match self.symbolic.raw() {
            SymbolicCholeskyRaw::Simplicial(_) => Ok(()),
            SymbolicCholeskyRaw::Supernodal(_) => workspace::prepare(par),
        }
    }

    /// The row and column of the factor that stand for `index` of the matrix.
    #[inline]
    pub(crate) fn moved(&self, index: usize) -> usize {
        self.symbolic.perm().map_or(index, |order| order.arrays().1[index])
    }

    pub(crate) fn panels(&self) -> impl DoubleEndedIterator<Item = Panel<'_>> {
        let count = match self.symbolic.raw() {
            SymbolicCholeskyRaw::Simplicial(factor) => factor.ncols(),
            SymbolicCholeskyRaw::Supernodal(factor) => factor.n_supernodes(),
        };
        (0..count).map(|index| self.panel(index))
    }

    /// The most rows below a panel.
    pub(crate) fn depth(&self) -> usize {
        self.panels().map(|panel| panel.below.len()).max().unwrap_or(0)
    }

    #[inline]
    fn panel(&self, index: usize) -> Panel<'_> {
        match self.symbolic.raw() {
            SymbolicCholeskyRaw::Simplicial(factor) => {
                let (offset, end) = (factor.col_ptr()[index], factor.col_ptr()[index + 1]);
                let below = &factor.row_idx()[offset + 1..end];
                Panel { columns: index..index + 1, below, offset }
            }
            SymbolicCholeskyRaw::Supernodal(factor) => Panel {
                columns: factor.supernode_begin()[index]..factor.supernode_end()[index],
                below: factor.supernode(index).pattern(),
                offset: factor.col_ptr_for_val()[index],
            },
        }
    }

    /// For each entry of the analysed triangle, its place in the factor, and whether the ordering
    /// keeps it above the diagonal, so that the place is its mirror image's.
    pub(crate) fn places(&self) -> Result<&[(usize, bool)]> {
        if let Some(places) = self.places.get() {
            return Ok(places);
        }
        let mut places = filled(self.upper.rows.len(), (0, false))?;
        for (column, bounds) in self.upper.starts.windows(2).enumerate() {
            let rows = &self.upper.rows[bounds[0]..bounds[1]];
            for (place, &row) in places[bounds[0]..].iter_mut().zip(rows) {
                let (row, column) = (self.moved(row), self.moved(column));
                let (low, high) = (row.min(column), row.max(column));
                let panel = self.panel(self.owners[low]);
                let inside = match high < panel.columns.end {
                    true => high - panel.columns.start,
                    false => panel.width() + panel.below.partition_point(|&other| other < high),
                };
                *place = (panel.start_of(low) + inside, row < column);
            }
        }
        Ok(self.places.get_or_init(|| places))
    }

    /// Room for the `places` of [`Self::visit`].
    pub(crate) fn room_for_places(&self) -> Result<Vec<usize>> {
        filled(self.depth(), 0)
    }

    /// Walks the lower triangle of the block `rows × rows`, where `rows` are those below a panel.
    /// It lies on the pattern of later panels. In `visit(k, start, places)`, the entry in column
    /// `rows[k]` and row `rows[k + i]` is at `start + places[i]` among the values.
    #[inline]
    pub(crate) fn visit(
        &self,
        rows: &[usize],
        places: &mut Vec<usize>,
        mut visit: impl FnMut(usize, usize, &[usize]),
    ) {
        let mut first = 0;
        while first < rows.len() {
            let (panel, rest) = (self.panel(self.owners[rows[first]]), &rows[first..]);
            let own = rest.iter().take_while(|&&row| row < panel.columns.end).count();
            places.clear();
            places.extend(rest[..own].iter().map(|row| row - panel.columns.start));
            let mut next = 0;
            places.extend(rest[own..].iter().map(|&row| {
                if panel.below[next] != row {
                    next += panel.below[next..].partition_point(|&other| other < row);
                }
                next += 1;
                panel.width() + next - 1
            }));
            for (k, &column) in rest[..own].iter().enumerate() {
                visit(first + k, panel.start_of(column), &places[k..]);
            }
            first += own;
        }
    }

    /// The diagonal of a factor.
    pub(crate) fn diagonal<T: Copy>(&self, factor: &[T]) -> impl Iterator<Item = T> {
        self.panels().flat_map(move |panel| {
            (0..panel.width()).map(move |k| factor[panel.offset + k * (panel.height() + 1)])
        })
    }
}
