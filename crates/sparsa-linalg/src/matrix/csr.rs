//! A CSR matrix that owns its values, for iterative methods.

use std::ops::Range;
use std::sync::Arc;

use sparsa_base::array::{Input, Output};
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::indices::{Index, Indices};
use sparsa_base::pattern::Lanes;
use sparsa_base::{memory, with_indices, with_width};
use sparsa_core::field::{Field, dot};
use sparsa_core::primitive::product::{Product, Role};
use sparsa_core::primitive::spgemm::SpgemmPlan;
use sparsa_core::primitive::spmm::{CsrView, SpmmPlan, kernel as spmm};

use super::sliced::Sliced;
use super::vectors::{blocks, inner};

/// A CSR matrix that owns its values.
pub struct Csr<W> {
    /// The pattern. It needs no slot permutation, since the values are in CSR order.
    plan: SpmmPlan,
    /// The rows of that plan, which are quicker to reach here.
    lanes: Lanes,
    /// The values in CSR order.
    pub values: Vec<W>,
    /// A copy by diagonals for fast matrix-vector products. Once it exists, `values` must not
    /// change.
    sliced: Option<Sliced<W>>,
}

type Rows<'a, W> = dyn Fn(Range<usize>, &mut CsrBuilder<W>) -> Result<()> + Sync + 'a;

/// Builds a [`Csr`] row by row.
pub(crate) struct CsrBuilder<W> {
    pub starts: Vec<usize>,
    pub columns: Vec<usize>,
    pub values: Vec<W>,
}

impl<W: Field> CsrBuilder<W> {
    pub fn new(capacity: usize) -> Result<Self> {
        Ok(Self {
            starts: vec![0],
            columns: memory::reserved(capacity)?,
            values: memory::reserved(capacity)?,
        })
    }

    /// Appends a row. Its columns must ascend.
    pub fn push(&mut self, entries: impl IntoIterator<Item = (usize, W)>) -> Result<()> {
        for (column, value) in entries {
            if self.values.len() == self.values.capacity().min(self.columns.capacity()) {
                memory::reserve(&mut self.columns, 1)?;
                memory::reserve(&mut self.values, 1)?;
            }
            self.columns.push(column);
            self.values.push(value);
        }
        memory::reserve(&mut self.starts, 1)?;
        self.starts.push(self.columns.len());
        Ok(())
    }

    pub fn finish(self, ctx: &Context, width: usize) -> Result<Csr<W>> {
        let arrays = [
            Indices::from_slice(&self.starts, self.columns.len())?,
            Indices::from_slice(&self.columns, width)?,
        ];
        Ok(Csr::of(SpmmPlan::from_rows(Lanes::new(ctx, arrays, width)?), self.values))
    }
}

impl<W: Field> Csr<W> {
    fn of(plan: SpmmPlan, values: Vec<W>) -> Self {
        Self { lanes: plan.native().0.lanes.clone(), plan, values, sliced: None }
    }

    /// The matrix with the pattern `rows`, where `value` gives the value of each slot.
    pub fn new(ctx: &Context, rows: &Lanes, value: impl Fn(usize) -> W + Sync) -> Result<Self> {
        let values =
            memory::filled(ctx, ctx.split(rows.len(), rows.len() / 2), &|_, share, out| {
                out.iter_mut().zip(share).for_each(|(out, entry)| *out = value(rows.slot(entry)));
            })?;
        Ok(Self::of(SpmmPlan::from_rows(rows.clone().without_slots()), values))
    }

    /// The matrix of this `shape` to which `body` appends ranges of rows, in parallel. `work` is about the
    /// number of entries that it reads.
    pub(crate) fn by_rows(
        ctx: &Context,
        shape: [usize; 2],
        work: usize,
        body: &Rows<W>,
    ) -> Result<Self> {
        let shares = ctx.split(shape[0], 4 * work);
        let capacity = work.min(8 * shape[0]) / shares.len();
        let pieces = ctx.map(shares, |share| {
            let mut rows = CsrBuilder::new(capacity)?;
            body(share, &mut rows).map(|()| rows)
        })?;
        let (len, mut starts, mut end) =
            (pieces.iter().map(|own| own.values.len()).sum(), memory::reserved(shape[0] + 1)?, 0);
        starts.push(0);
        let mut shares = Vec::new();
        for own in &pieces {
            starts.extend(own.starts[1..].iter().map(|start| end + start));
            shares.push(end..end + own.values.len());
            end += own.values.len();
        }
        let values = memory::filled(ctx, shares.clone(), &|piece, _, out| {
            out.copy_from_slice(&pieces[piece].values)
        })?;
        let columns = with_width!(shape[1].max(len), I => I::share(memory::filled(ctx, shares, &|piece, _, out| {
            out.iter_mut().zip(&pieces[piece].columns).for_each(|(out, &column)| *out = I::new(column));
        })?));
        let arrays = [Indices::from_slice(&starts, shape[1].max(len))?, columns];
        Ok(Self::of(SpmmPlan::from_rows(Lanes::new(ctx, arrays, shape[1])?), values))
    }

    /// This matrix in another type.
    pub(crate) fn cast<U: Field>(&self, ctx: &Context) -> Result<Csr<U>> {
        let cast = Csr::new(ctx, self.lanes(), |entry| self.values[entry].cast())?;
        if self.sliced.is_some() { cast.sliced(ctx) } else { Ok(cast) }
    }

    /// Prepares for many matrix-vector products, by adding a `Sliced` copy if the pattern suits
    /// one.
    pub fn sliced(self, ctx: &Context) -> Result<Self> {
        Ok(Self { sliced: Sliced::new(ctx, self.lanes(), &self.values)?, ..self })
    }

    /// The number of stored values, including those of the sliced copy.
    pub fn stored_values(&self) -> usize {
        self.values.len() + self.sliced.as_ref().map_or(0, Sliced::len)
    }

    /// The row offsets and column indices.
    #[inline]
    pub fn lanes(&self) -> &Lanes {
        &self.lanes
    }

    /// The pattern, as the SpMM and SDDMM kernels take it.
    pub fn view(&self) -> CsrView<'_> {
        self.plan.native().0
    }

    /// The numbers of rows and columns.
    pub fn shape(&self) -> [usize; 2] {
        self.plan.shape()
    }

    /// The column and the value of each entry of a row.
    #[inline]
    pub fn row(&self, row: usize) -> impl Iterator<Item = (usize, W)> + Clone {
        let lanes = self.lanes();
        lanes.range(row).map(|entry| (lanes.indices().at(entry), self.values[entry]))
    }

    /// A number for each row, computed in parallel.
    pub(crate) fn per_row<U: bytemuck::Pod + Send>(
        &self,
        ctx: &Context,
        each: impl Fn(usize) -> U + Sync,
    ) -> Result<Vec<U>> {
        memory::filled(ctx, self.lanes.split(ctx, 2), &|_, share, out| {
            out.iter_mut().zip(share).for_each(|(out, row)| *out = each(row))
        })
    }

    /// The diagonal entry of a row, or zero if it is not stored.
    #[inline]
    pub(crate) fn on_diagonal(&self, row: usize) -> W {
        let entries = self.lanes.range(row);
        let found = with_indices!(self.lanes.indices(), columns => columns[entries.clone()].iter().position(|own| own.get() == row));
        found.map_or(W::ZERO, |at| self.values[entries.start + at])
    }

    /// The diagonal, with zeros where it is not stored.
    pub fn diagonal(&self) -> Result<Vec<W>> {
        self.per_row(&Context::alone(), |row| self.on_diagonal(row))
    }

    /// The 1-norm of a row.
    #[inline]
    pub(crate) fn row_size(&self, row: usize) -> f64 {
        self.values[self.lanes.range(row)].iter().map(|value| value.modulus()).sum()
    }

    /// The 1-norm of each row.
    pub fn row_sizes(&self) -> Result<Vec<f64>> {
        self.per_row(&Context::alone(), |row| self.row_size(row))
    }

    /// Whether each entry has a mirror image, from whose conjugate it differs by at most `tolerance` times
    /// the geometric mean of their `diagonal` entries.
    pub(crate) fn is_hermitian(&self, diagonal: &[W], tolerance: f64) -> Result<bool> {
        // For each earlier row, its first entry right of the diagonal that has not met its image.
        let (lanes, mut unmet) = (&self.lanes, memory::reserved::<usize>(diagonal.len())?);
        let roots =
            memory::collected(diagonal.iter().map(|value| (tolerance * value.size()).sqrt()))?;
        with_indices!(lanes.indices(), columns => for row in 0..diagonal.len() {
            let mut own = lanes.range(row);
            while let Some(column) = columns[own.clone()].first().map(|own| own.get()).filter(|&own| own <= row) {
                let image = unmet.get_mut(column).map_or(own.start, |next| std::mem::replace(next, *next + 1));
                if columns.get(image).map(|own| own.get()) != Some(row)
                    || (self.values[image].conjugate() - self.values[own.start]).size() > roots[row] * roots[column]
                {
                    return Ok(false);
                }
                own.start += 1;
            }
            unmet.push(own.start);
        });
        Ok(unmet.iter().enumerate().all(|(row, &next)| next == lanes.range(row).end))
    }

    /// One row of `|A| |x|`.
    #[inline]
    pub fn abs_product(&self, row: usize, x: &[W]) -> f64 {
        self.row(row).map(|(column, value)| value.size() * x[column].size()).sum()
    }

    /// `out = A x`, for a row-major `x` of any width.
    pub fn apply(&self, ctx: &Context, x: &[W], out: &mut [W]) -> Result<()> {
        if x.is_empty() || out.is_empty() {
            out.fill(W::ZERO);
            return Ok(());
        }
        match (&self.sliced, out.len() / self.shape()[0]) {
            (Some(sliced), 1) => {
                let sizes = [out.len(), 0, self.row_cost()];
                blocks(ctx, sizes, [out], &|block, [out], _| {
                    sliced.multiply(ctx, (self.lanes(), &self.values), block, x, out)
                })
                .map(drop)
            }
            (_, width) => spmm::spmm(ctx, self.view(), width, &self.values, x, out),
        }
    }

    /// Writes `out = A x` for one vector, and returns `xᴴ A x`.
    pub fn quadratic_form(&self, ctx: &Context, x: &[W], out: &mut [W]) -> Result<W> {
        let Some(sliced) = &self.sliced else {
            self.apply(ctx, x, out)?;
            return inner(ctx, x, out);
        };
        let sums = blocks(ctx, [out.len(), 1, self.row_cost()], [out], &|block, [out], sums| {
            sliced.multiply(ctx, (self.lanes(), &self.values), block.clone(), x, out);
            sums[0] = ctx.isa.run(
                #[inline(always)]
                || dot(&x[block], out),
            );
        })?;
        Ok(sums[0])
    }

    /// The memory reads that a product spends on an average row.
    fn row_cost(&self) -> usize {
        2 + 2 * self.values.len() / self.shape()[0].max(1)
    }

    /// The conjugate transpose.
    pub fn adjoint(&self, ctx: &Context) -> Result<Self> {
        Self::new(ctx, &self.lanes().transposed(ctx)?, |slot| self.values[slot].conjugate())
    }

    /// The submatrix in these `rows` and `columns`.
    pub fn block(&self, ctx: &Context, rows: Range<usize>, columns: Range<usize>) -> Result<Self> {
        let lanes = self.lanes();
        let most = lanes.offsets().at(rows.end) - lanes.offsets().at(rows.start);
        let mut values = memory::reserved(most)?;
        let arrays = with_width!(most.max(columns.len()), I => with_indices!(lanes.indices(), indices => {
            let (mut starts, mut kept) = (memory::reserved(rows.len() + 1)?, memory::reserved(most)?);
            starts.push(I::new(0));
            for row in rows {
                for entry in lanes.range(row).filter(|&entry| columns.contains(&indices[entry].get())) {
                    kept.push(I::new(indices[entry].get() - columns.start));
                    values.push(self.values[entry]);
                }
                starts.push(I::new(kept.len()));
            }
            [starts, kept].map(I::share)
        }));
        Ok(Self::of(SpmmPlan::from_rows(Lanes::new(ctx, arrays, columns.len())?), values))
    }

    /// The sparse product `self · right`.
    pub fn times(&self, ctx: &Context, right: &Self) -> Result<Self> {
        let (lanes, terms) = SpgemmPlan::symbolic(ctx, &self.plan, &right.plan)?;
        let (mut values, plan) = (memory::zeroed(lanes.len())?, SpmmPlan::from_rows(lanes));
        let product = SpgemmPlan::new([self.plan.clone(), right.plan.clone(), plan.clone()], terms);
        let lens = [[self.values.len()], [right.values.len()], [values.len()]];
        let inputs = [Input::new(&self.values, &lens[0])?, Input::new(&right.values, &lens[1])?];
        Product::Spgemm(Arc::new(product)).run(
            ctx,
            Role::Y,
            &inputs,
            Output::new(&mut values, &lens[2])?,
        )?;
        Ok(Self::of(plan, values))
    }
}
