//! The plan of a product between a sparse matrix and dense rows.

use std::sync::Arc;

use super::{Extreme, Memo};
use crate::error::Result;
use crate::indices::Indices;
use crate::pattern::{Lanes, Orientations, Pattern};
use crate::{memory, shape};

/// How a block lies across a lane.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Block {
    /// How many rows of the lane's own operand it spans.
    pub rows: usize,
    /// How many rows of the crossed operand it spans.
    pub cols: usize,
    pub row_stride: usize,
    pub col_stride: usize,
}

impl Block {
    const UNIT: Self = Self { rows: 1, cols: 1, row_stride: 1, col_stride: 1 };

    pub fn len(self) -> usize {
        self.rows * self.cols
    }

    fn transposed(self) -> Self {
        let Self { rows, cols, row_stride, col_stride } = self;
        Self { rows: cols, cols: rows, row_stride: col_stride, col_stride: row_stride }
    }
}

/// One way through a matrix.
#[derive(Clone, Copy)]
pub(crate) struct CsrView<'a> {
    pub lanes: &'a Lanes,
    pub block: Block,
}

/// A sparse matrix that can be walked by rows and by columns. It holds no pattern.
#[derive(Debug, Clone)]
pub struct SpmmPlan {
    orientations: Arc<Orientations>,
    /// As seen from the native lanes.
    block: Block,
    native_by_row: bool,
}

impl SpmmPlan {
    pub(crate) fn from_rows(rows: Lanes) -> Self {
        Self {
            orientations: Arc::new(Orientations::new(rows)),
            block: Block::UNIT,
            native_by_row: true,
        }
    }

    /// The matrix of this shape with the given row and column for each slot.
    pub(crate) fn from_coordinates(
        shape: [usize; 2],
        rows: &Indices,
        cols: &Indices,
    ) -> Result<Self> {
        Ok(Self::from_rows(Lanes::group(shape[0], rows, shape[1], cols)?))
    }

    /// The plan of a pattern of two dimensions, entry by entry even if it has blocks.
    pub fn of_matrix(pattern: &Pattern) -> Result<Self> {
        Self::whole(pattern, false)
    }

    /// The plan of a pattern of two dimensions, block by block if it has blocks.
    pub fn of_blocks(pattern: &Pattern) -> Result<Self> {
        Self::whole(pattern, true)
    }

    fn whole(pattern: &Pattern, blocks: bool) -> Result<Self> {
        let &[rows, cols] = pattern.shape() else {
            return Err(crate::Error::shape("the pattern", pattern.shape(), "a matrix is needed"));
        };
        Self::over(pattern, &[rows, 1], &[1, cols], blocks)
    }

    /// The matrix whose rows and columns are places in dense arrays of the shapes `rows` and
    /// `cols`, which broadcast to the pattern's. Blocks stay blocks if `blocks` allows.
    pub(crate) fn over(
        pattern: &Pattern,
        rows: &[usize],
        cols: &[usize],
        blocks: bool,
    ) -> Result<Self> {
        if let Some(orientations) = pattern.orientations() {
            let [height, width] = pattern.blocksize();
            let plain = rows == [pattern.shape()[0], 1] && cols == [1, pattern.shape()[1]];
            if plain && (blocks || height * width == 1) {
                let by_row = Block { rows: height, cols: width, row_stride: width, col_stride: 1 };
                let native_by_row = !pattern.layout().is_by_column();
                let block = if native_by_row { by_row } else { by_row.transposed() };
                return Ok(Self { orientations: orientations.clone(), block, native_by_row });
            }
        }
        pattern.cached("product", &[rows, cols].concat(), &[], || {
            let (entries, shape) = (pattern.entries()?, [shape::count(rows)?, shape::count(cols)?]);
            Self::from_coordinates(shape, &entries.offsets_in(rows)?, &entries.offsets_in(cols)?)
        })
    }

    /// The plan of the transposed matrix, on the same slots.
    #[must_use]
    pub fn transposed(&self) -> Self {
        Self { native_by_row: !self.native_by_row, ..self.clone() }
    }

    /// The numbers of rows and columns.
    pub fn shape(&self) -> [usize; 2] {
        let lanes = self.orientations.native();
        let (rows, cols) = (lanes.count() * self.block.rows, lanes.extent() * self.block.cols);
        if self.native_by_row { [rows, cols] } else { [cols, rows] }
    }

    /// The number of slots.
    pub fn nnz(&self) -> usize {
        self.orientations.native().len() * self.block.len()
    }

    /// The memo of the product with this matrix, plain or over the `extreme` terms and `zeros`.
    pub(super) fn memo(&self, extreme: Option<Extreme>, zeros: Option<&Arc<Vec<f64>>>) -> Memo {
        let Block { rows, cols, row_stride, col_stride } = self.block;
        let kind = extreme.map_or(0, |extreme| 1 + extreme as usize);
        let key = [rows, cols, row_stride, col_stride, usize::from(self.native_by_row), kind];
        self.orientations.memos.get(&key, zeros)
    }

    /// The walk that needs no second structure, and whether it goes by rows.
    pub(crate) fn native(&self) -> (CsrView<'_>, bool) {
        (CsrView { lanes: self.orientations.native(), block: self.block }, self.native_by_row)
    }

    fn view(&self, by_row: bool) -> Result<CsrView<'_>> {
        if by_row == self.native_by_row {
            return Ok(self.native().0);
        }
        Ok(CsrView { lanes: self.orientations.transposed()?, block: self.block.transposed() })
    }

    pub(crate) fn by_row(&self) -> Result<CsrView<'_>> {
        self.view(true)
    }

    pub(crate) fn by_column(&self) -> Result<CsrView<'_>> {
        self.view(false)
    }

    /// The row and the column of each slot, for back ends that cannot run our kernels.
    pub fn coordinates(&self) -> Result<[Vec<i64>; 2]> {
        let (CsrView { lanes, block }, by_row) = self.native();
        let (mut rows, mut cols) = (memory::zeroed(self.nnz())?, memory::zeroed(self.nnz())?);
        for lane in 0..lanes.count() {
            for (entry, inside) in
                lanes.range(lane).flat_map(|e| (0..block.len()).map(move |k| (e, k)))
            {
                let (r, c) = (inside / block.cols, inside % block.cols);
                let slot =
                    lanes.slot(entry) * block.len() + r * block.row_stride + c * block.col_stride;
                rows[slot] = (lane * block.rows + r) as i64;
                cols[slot] = (lanes.indices().at(entry) * block.cols + c) as i64;
            }
        }
        Ok(if by_row { [rows, cols] } else { [cols, rows] })
    }
}
