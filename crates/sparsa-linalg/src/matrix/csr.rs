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
    /// The values in CSR order.
    pub values: Vec<W>,
    /// A copy by diagonals for fast matrix-vector products. Once it exists, `values` must not
    /// change.
    sliced: Option<Sliced<W>>,
}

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
        Self { plan, values, sliced: None }
    }

    /// The matrix with the pattern `rows`, where `value` gives the value of each slot.
    pub fn new(ctx: &Context, rows: &Lanes, value: impl Fn(usize) -> W + Sync) -> Result<Self> {
        let values =
            memory::filled(ctx, ctx.split(rows.len(), rows.len() / 2), &|_, share, out| {
                out.iter_mut().zip(share).for_each(|(out, entry)| *out = value(rows.slot(entry)));
            })?;
        Ok(Self::of(SpmmPlan::from_rows(rows.clone().without_slots()), values))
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
    pub fn lanes(&self) -> &Lanes {
        self.view().lanes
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

    /// The diagonal, with zeros where it is not stored.
    pub fn diagonal(&self) -> Result<Vec<W>> {
        let each = |row: usize| {
            self.row(row).find(|entry| entry.0 == row).map_or(W::ZERO, |entry| entry.1)
        };
        memory::collected((0..self.shape()[0]).map(each))
    }

    /// The 1-norm of each row.
    pub fn row_sizes(&self) -> Result<Vec<f64>> {
        let each = |row: usize| {
            self.values[self.lanes().range(row)].iter().map(|value| value.modulus()).sum()
        };
        memory::collected((0..self.shape()[0]).map(each))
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
