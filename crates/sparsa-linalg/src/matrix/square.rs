//! The sparsity pattern of one square matrix, with its cached symbolic analyses.

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::indices::Indices;
use sparsa_base::lock::lock_briefly;
use sparsa_base::memory;
use sparsa_base::pattern::Lanes;
use sparsa_core::primitive::spmm::SpmmPlan;
use sparsa_factor::{Columns, LuAnalysis, SymmetricAnalysis};

use super::error::out_of_memory;
use super::job::Job;
use super::locality::Renumbered;
use super::matching::structural;
use super::mirror::{Mirror, UNSTORED};

/// With at least this many entries, computing an ordering may take long.
const LONG_ORDERING: usize = 1 << 19;
/// A row counts as dense if it has more than `DENSE_ROW[0]` entries, and more than `DENSE_ROW[1]`
/// times the mean.
const DENSE_ROW: [usize; 2] = [64, 8];

/// The sparsity pattern of one square matrix. Each symbolic analysis is computed on first use.
///
/// A *slot* is the position of an entry in the array of values.
#[derive(Debug)]
pub(crate) struct SquarePattern {
    /// The product plan: scalar entries without blocks, sorted within each row and column.
    pub plan: SpmmPlan,
    /// The slots of this matrix in the values of the whole, possibly batched, pattern.
    pub slots: Range<usize>,
    mirror: OnceLock<Mirror>,
    symmetric: OnceLock<Arc<SymmetricAnalysis>>,
    lu: OnceLock<Arc<LuAnalysis>>,
    matched: OnceLock<Option<Arc<RowOrder>>>,
    /// The row order of the most recent weighted matching, which depends on the values.
    weighted: Mutex<Option<Arc<RowOrder>>>,
    renumbered: Mutex<Option<Arc<Renumbered>>>,
}

/// A permutation of the rows that leaves no structural zero on the diagonal.
#[derive(Debug)]
pub(crate) struct RowOrder {
    /// The original row at each position of the permuted matrix.
    pub rows: Vec<usize>,
    square: OnceLock<Box<SquarePattern>>,
}

impl RowOrder {
    fn new(rows: Vec<usize>) -> Arc<Self> {
        Arc::new(Self { rows, square: OnceLock::new() })
    }
}

/// The index and the slot of each entry in one row or column.
#[inline]
pub(crate) fn entries(
    lanes: &Lanes,
    lane: usize,
) -> impl DoubleEndedIterator<Item = (usize, usize)> {
    lanes.range(lane).map(|entry| (lanes.indices().at(entry), lanes.slot(entry)))
}

/// `OnceLock::get_or_try_init`, which is not stable yet. Racing threads may each call `make`.
pub(crate) fn get_or_try_init<T>(
    cell: &OnceLock<T>,
    make: impl FnOnce() -> Result<T>,
) -> Result<&T> {
    if let Some(value) = cell.get() {
        return Ok(value);
    }
    let value = make()?;
    Ok(cell.get_or_init(|| value))
}

impl SquarePattern {
    /// A pattern with no analysis computed yet.
    pub fn new(plan: SpmmPlan, slots: Range<usize>) -> Self {
        let (mirror, symmetric, lu, matched, weighted, renumbered) = Default::default();
        Self { plan, slots, mirror, symmetric, lu, matched, weighted, renumbered }
    }

    /// The number of rows, which is also the number of columns.
    pub fn order(&self) -> usize {
        self.plan.shape()[0]
    }

    /// The rows of the matrix, or of its transpose.
    pub fn rows(&self, transposed: bool) -> Result<&Lanes> {
        let ctx = &Context::alone();
        Ok(if transposed { self.plan.by_column(ctx)? } else { self.plan.by_row(ctx)? }.lanes)
    }

    /// The symmetrised pattern, which pairs each entry with its mirror image.
    pub fn mirror(&self) -> Result<&Mirror> {
        get_or_try_init(&self.mirror, || Mirror::new(self.rows(false)?, || self.rows(true)))
    }

    /// Whether at least half of the diagonal is stored, and whether at least half of the other entries have
    /// a mirror image.
    pub fn likeness(&self) -> Result<[bool; 2]> {
        let mirror = self.mirror()?;
        let diagonal = mirror.diagonal().filter(|&slot| slot != UNSTORED).count();
        let pairs = mirror.slots.len() - self.order();
        Ok([2 * diagonal >= self.order(), 4 * pairs <= 3 * (self.slots.len() - diagonal)])
    }

    /// The rows that are far longer than the mean, as `(row, length)`.
    pub fn dense_rows(&self) -> Result<impl Iterator<Item = (usize, usize)> + Clone> {
        let rows = self.rows(false)?;
        let least = DENSE_ROW[0].max(DENSE_ROW[1] * rows.len() / rows.count());
        Ok((0..rows.count())
            .map(|row| (row, rows.range(row).len()))
            .filter(move |dense_row| dense_row.1 > least))
    }

    fn ordering(&self) -> Job {
        Job { long: self.slots.len() >= LONG_ORDERING, parallel: false }
    }

    /// The ordering and assembly tree of [`Self::mirror`], for the multifrontal factorisations.
    pub fn symmetric(&self, ctx: &Context) -> Result<&Arc<SymmetricAnalysis>> {
        get_or_try_init(&self.symmetric, || {
            let upper = self.mirror()?.upper.clone();
            let job = Job { parallel: true, ..self.ordering() };
            let analysis = job.run(ctx, move |control| SymmetricAnalysis::new(&upper, control))?;
            analysis.map(Arc::new).map_err(out_of_memory(self.slots.len()))
        })
    }

    /// The column ordering for LU with partial pivoting.
    pub fn lu(&self, ctx: &Context) -> Result<&Arc<LuAnalysis>> {
        get_or_try_init(&self.lu, || {
            let columns = self.mirror().and(self.rows(true))?;
            let starts = memory::collected(columns.offsets().iter())?;
            let rows = memory::collected(columns.indices().iter().map(|row| row as u32))?;
            let analysis =
                self.ordering().run(ctx, |_| LuAnalysis::new(Columns { starts, rows }))?;
            analysis.map(Arc::new).map_err(out_of_memory(self.slots.len()))
        })
    }

    /// A row order with a full diagonal, from the pattern alone. `None` if the pattern is
    /// structurally singular.
    pub fn matched(&self, ctx: &Context) -> Result<Option<&Arc<RowOrder>>> {
        let make = || Ok(structural(ctx, self.rows(false)?)?.map(RowOrder::new));
        Ok(get_or_try_init(&self.matched, make)?.as_ref())
    }

    /// The pattern in an order that suits products, in which each `group` of rows stays together.
    pub fn renumbered(&self, ctx: &Context, group: usize) -> Result<Option<Arc<Renumbered>>> {
        let kept = lock_briefly(&self.renumbered).and_then(|kept| kept.clone());
        if kept.as_ref().is_some_and(|kept| kept.group == group) {
            return Ok(kept);
        }
        let made = Renumbered::new(ctx, self.rows(false)?, group)?.map(Arc::new);
        lock_briefly(&self.renumbered).into_iter().for_each(|mut kept| kept.clone_from(&made));
        Ok(made)
    }

    /// Wraps the row order `rows`. If it equals the previous one, its symbolic analysis is reused.
    pub fn in_order(&self, rows: Vec<usize>) -> Arc<RowOrder> {
        let Some(mut latest) = lock_briefly(&self.weighted) else {
            return RowOrder::new(rows);
        };
        latest.take_if(|matched| matched.rows != rows);
        latest.get_or_insert_with(|| RowOrder::new(rows)).clone()
    }

    /// This pattern with its rows permuted by `matched`, if that is given. The slots do not change.
    pub fn reordered<'a>(
        &'a self,
        ctx: &Context,
        matched: Option<&'a Arc<RowOrder>>,
    ) -> Result<&'a Self> {
        let Some(matched) = matched.filter(|matched| !matched.rows.is_sorted()) else {
            return Ok(self);
        };
        let make = || {
            let (mut places, [rows, columns]) =
                (memory::zeroed(self.order())?, self.plan.coordinates()?);
            matched.rows.iter().enumerate().for_each(|(place, &row)| places[row] = place);
            Self::of(ctx, self.order(), rows.len(), |slot| {
                [places[rows[slot] as usize], columns[slot] as usize]
            })
            .map(Box::new)
        };
        Ok(get_or_try_init(&matched.square, make)?)
    }

    /// The pattern whose slot `k < len` is at `position(k) = [row, column]`. Within a row, the
    /// columns must ascend.
    pub fn of(
        ctx: &Context,
        order: usize,
        len: usize,
        position: impl Fn(usize) -> [usize; 2],
    ) -> Result<Self> {
        let [rows, columns] =
            [0, 1].map(|axis| Indices::from_fn(len, order, |slot| position(slot)[axis]));
        Ok(Self::new(SpmmPlan::from_coordinates(ctx, [order; 2], &rows?, &columns?)?, 0..len))
    }
}

impl Weigh for SquarePattern {
    fn weigh(&self, scale: &mut Scale) {
        self.plan.weigh(scale);
        let weighted = lock_briefly(&self.weighted).and_then(|latest| latest.clone());
        for matched in self.matched.get().into_iter().flatten().chain(&weighted) {
            scale.add(size_of_val(&matched.rows[..]));
            matched.square.get().iter().for_each(|square| square.weigh(scale));
        }
        // An analysis holds a few words for each entry.
        let analyses = [
            self.mirror.get().is_some(),
            self.symmetric.get().is_some(),
            self.lu.get().is_some(),
            lock_briefly(&self.renumbered).is_some_and(|own| own.is_some()),
        ];
        scale.add(
            size_of::<Self>()
                + 16 * self.slots.len() * analyses.iter().filter(|&&made| made).count(),
        );
    }
}
