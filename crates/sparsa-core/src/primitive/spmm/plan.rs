//! The plan of SpMM and SDDMM: a sparse matrix `A` without its values, as the kernels read it.
//!
//! It serves all three products of the form `Σ A(i, j) · x(j, f) · y(i, f)`: `A · x` by rows,
//! `Aᵀ · y` by columns, and the SDDMM of `y` and `x` in the orientation that is stored.

use std::sync::Arc;

use sparsa_base::cache::{Memo, Scale, Weigh};
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::indices::{Grouped, Indices, offsets};
use sparsa_base::pattern::{Lanes, Orientations, Pattern};
use sparsa_base::{memory, shape};

use crate::primitive::product::{Extreme, Role};
use crate::program::device::IndexArray;

/// The shape of a block in a [`CsrView`]. Its element `(r, c)` is the value number
/// `r · row_stride + c · col_stride` of the block.
#[derive(Debug, Clone, Copy)]
pub struct Block {
    /// The height of a block, with lanes seen as rows.
    pub rows: usize,
    /// The width of a block.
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

/// A matrix or its transpose, in CSR or BSR form: the lanes are its rows, or its rows of blocks.
#[derive(Clone, Copy)]
pub struct CsrView<'a> {
    /// The rows, counted in blocks.
    pub lanes: &'a Lanes,
    /// The shape of a block.
    pub block: Block,
}

/// A sparse matrix that can be read by rows and by columns. It holds no [`Pattern`], so a pattern
/// can cache it without a cycle.
#[derive(Debug, Clone)]
pub struct SpmmPlan {
    orientations: Arc<Orientations>,
    /// The shape of a block, with the stored lanes seen as rows.
    block: Block,
    native_by_row: bool,
}

impl SpmmPlan {
    /// The plan of a matrix without blocks that has these rows.
    pub fn from_rows(rows: Lanes) -> Self {
        Self {
            orientations: Arc::new(Orientations::new(rows)),
            block: Block::UNIT,
            native_by_row: true,
        }
    }

    /// The matrix of this shape with the given row and column for each slot.
    pub fn from_coordinates(
        ctx: &Context,
        shape: [usize; 2],
        rows: &Indices,
        cols: &Indices,
    ) -> Result<Self> {
        Ok(Self::from_rows(Lanes::group(ctx, shape[0], rows, shape[1], cols)?))
    }

    /// The plan of a pattern of two dimensions, entry by entry even if it has blocks.
    pub fn of_matrix(ctx: &Context, pattern: &Pattern) -> Result<Self> {
        Self::whole(ctx, pattern, false)
    }

    /// The plan of a pattern of two dimensions, block by block if it has blocks.
    pub fn of_blocks(ctx: &Context, pattern: &Pattern) -> Result<Self> {
        Self::whole(ctx, pattern, true)
    }

    fn whole(ctx: &Context, pattern: &Pattern, blocks: bool) -> Result<Self> {
        let &[rows, cols] = pattern.shape() else {
            return Err(sparsa_base::Error::shape(
                "the pattern",
                pattern.shape(),
                "a matrix is needed",
            ));
        };
        Self::over(ctx, pattern, &[rows, 1], &[1, cols], blocks)
    }

    /// Flattens a pattern of any rank into a matrix. An entry's row is its row-major offset in a
    /// dense array of shape `rows`, and its column that in one of shape `cols`; both shapes
    /// broadcast to the pattern's. Blocks stay blocks if `blocks` allows.
    pub fn over(
        ctx: &Context,
        pattern: &Pattern,
        rows: &[usize],
        cols: &[usize],
        blocks: bool,
    ) -> Result<Self> {
        if let Some(orientations) = pattern.orientations()? {
            let [height, width] = pattern.blocksize();
            let plain = rows == [pattern.shape()[0], 1] && cols == [1, pattern.shape()[1]];
            if plain && (blocks || height * width == 1) {
                let by_row = Block { rows: height, cols: width, row_stride: width, col_stride: 1 };
                let native_by_row = !pattern.layout().is_by_column();
                let block = if native_by_row { by_row } else { by_row.transposed() };
                return Ok(Self { orientations, block, native_by_row });
            }
        }
        pattern.cached("product", &[rows, cols].concat(), &[], || {
            let (entries, shape) =
                (pattern.entries(ctx)?, [shape::count(rows)?, shape::count(cols)?]);
            Self::from_coordinates(
                ctx,
                shape,
                &entries.offsets_in(ctx, rows)?,
                &entries.offsets_in(ctx, cols)?,
            )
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

    /// The cache for device copies that belongs to this matrix, or to its argmax product with
    /// `extreme` and `zeros`.
    pub fn memo(&self, extreme: Option<Extreme>, zeros: Option<&Arc<Vec<f64>>>) -> Memo {
        self.memo_for(&[extreme.map_or(0, |extreme| 1 + extreme as usize)], zeros)
    }

    /// The cache for device copies of whatever `key` and `numbers` stand for in this matrix.
    pub(crate) fn memo_for(&self, key: &[usize], numbers: Option<&Arc<Vec<f64>>>) -> Memo {
        let Block { rows, cols, row_stride, col_stride } = self.block;
        let own = [rows, cols, row_stride, col_stride, usize::from(self.native_by_row)];
        self.orientations.memos.get(&[&own, key].concat(), numbers)
    }

    /// The row and the column of each slot, for a device form. A matrix and its transpose share both.
    pub fn device_coordinates(&self) -> [IndexArray; 2] {
        [self.clone(), self.transposed()].map(|plan| {
            let own = plan.clone();
            let list = move |ctx: &Context| own.rows_of_slots(ctx);
            let mut rows = IndexArray::of(plan.shape()[0], plan.memo(None, None), list);
            if plan.block.len() == 1 {
                rows.grouped = Arc::new(move |ctx| {
                    let lanes = plan.by_row(ctx)?.lanes;
                    let (offsets, order) = (lanes.offsets().clone(), lanes.slots().cloned());
                    Ok(Grouped { offsets, order, carried: None })
                });
            }
            rows
        })
    }

    fn rows_of_slots(&self, ctx: &Context) -> Result<Indices> {
        match self.native() {
            (CsrView { lanes, block }, by_row) if block.len() == 1 && lanes.slots().is_none() => {
                if by_row {
                    offsets::expand(ctx, lanes.offsets())
                } else {
                    Ok(lanes.indices().clone())
                }
            }
            _ => {
                let [rows, _] = self.coordinates()?;
                Indices::tabulate(ctx, rows.len(), self.shape()[0], |slot| rows[slot] as usize)
            }
        }
    }

    /// The matrix in the orientation in which it is stored, and whether its lanes are the rows.
    pub fn native(&self) -> (CsrView<'_>, bool) {
        (CsrView { lanes: self.orientations.native(), block: self.block }, self.native_by_row)
    }

    fn view(&self, ctx: &Context, by_row: bool) -> Result<CsrView<'_>> {
        if by_row == self.native_by_row {
            return Ok(self.native().0);
        }
        Ok(CsrView { lanes: self.orientations.transposed(ctx)?, block: self.block.transposed() })
    }

    /// The matrix by rows. If it is stored by columns, the first call transposes it.
    pub fn by_row(&self, ctx: &Context) -> Result<CsrView<'_>> {
        self.view(ctx, true)
    }

    /// The matrix by columns, as the rows of its transpose.
    pub fn by_column(&self, ctx: &Context) -> Result<CsrView<'_>> {
        self.view(ctx, false)
    }

    /// The view that computes the operand `omit` without scattering.
    pub(crate) fn reading(&self, ctx: &Context, omit: Role) -> Result<CsrView<'_>> {
        self.view(ctx, if omit == Role::A { self.native_by_row } else { omit == Role::Y })
    }

    /// The row and the column of each slot.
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

impl Weigh for SpmmPlan {
    fn weigh(&self, scale: &mut Scale) {
        self.orientations.weigh(scale);
    }
}
