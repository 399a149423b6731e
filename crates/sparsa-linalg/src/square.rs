//! The pattern of one square matrix, and what is known of it.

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

use crate::error::exhausted;
use crate::job::Job;
use crate::matching::structural;

/// The least number of entries for which an ordering may take long.
const LONG_ORDERING: usize = 1 << 17;
/// A hub is a row with more entries than the first number, and than the second times the mean.
const HUB: [usize; 2] = [64, 8];

/// The pattern of one square matrix, with its symbolic analyses, each made when first needed.
#[derive(Debug)]
pub(super) struct Square {
    /// Entry by entry, and sorted within each lane.
    pub plan: SpmmPlan,
    /// Where its values lie among those of the whole pattern.
    pub slots: Range<usize>,
    mirror: OnceLock<Mirror>,
    symmetric: OnceLock<Arc<SymmetricAnalysis>>,
    lu: OnceLock<Arc<LuAnalysis>>,
    matched: OnceLock<Option<Arc<Matched>>>,
    /// The latest order of the rows that was chosen by the values.
    weighted: Mutex<Option<Arc<Matched>>>,
}

/// A pattern with its rows in an order that fills the diagonal.
#[derive(Debug)]
pub(super) struct Matched {
    /// The row that comes at each place.
    pub rows: Vec<usize>,
    square: OnceLock<Box<Square>>,
}

/// The upper triangle of `A + Aᵀ` by columns, with all of the diagonal.
#[derive(Debug)]
pub(super) struct Mirror {
    pub upper: Arc<Columns>,
    /// The slots of each entry and of its mirror image, or a number past the last slot.
    pub slots: Vec<[usize; 2]>,
}

impl Matched {
    fn new(rows: Vec<usize>) -> Arc<Self> {
        Arc::new(Self { rows, square: OnceLock::new() })
    }
}

impl Mirror {
    fn new(rows: &Lanes, columns: &Lanes) -> Result<Self> {
        let most = rows.len() + rows.count();
        let mut upper =
            Columns { starts: memory::reserved(rows.count() + 1)?, rows: memory::reserved(most)? };
        let mut slots = memory::reserved(most)?;
        upper.starts.push(0);
        for lane in 0..rows.count() {
            let mut sides = [columns, rows].map(|lanes| entries(lanes, lane).peekable());
            loop {
                let next = sides.iter_mut().filter_map(|side| Some(side.peek()?.0));
                let row = next.fold(lane, usize::min);
                upper.rows.push(row);
                slots.push(sides.each_mut().map(|side| {
                    side.next_if(|entry| entry.0 == row).map_or(usize::MAX, |entry| entry.1)
                }));
                if row == lane {
                    break;
                }
            }
            upper.starts.push(upper.rows.len());
        }
        upper.rows.shrink_to_fit();
        slots.shrink_to_fit();
        Ok(Self { upper: Arc::new(upper), slots })
    }
}

/// The index and the slot of each entry of a lane.
#[inline]
pub(super) fn entries(
    lanes: &Lanes,
    lane: usize,
) -> impl DoubleEndedIterator<Item = (usize, usize)> {
    lanes.range(lane).map(|entry| (lanes.indices().at(entry), lanes.slot(entry)))
}

pub(super) fn once<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    if let Some(value) = cell.get() {
        return Ok(value);
    }
    let value = make()?;
    Ok(cell.get_or_init(|| value))
}

impl Square {
    pub fn new(plan: SpmmPlan, slots: Range<usize>) -> Self {
        let (mirror, symmetric, lu, matched, weighted) = Default::default();
        Self { plan, slots, mirror, symmetric, lu, matched, weighted }
    }

    pub fn order(&self) -> usize {
        self.plan.shape()[0]
    }

    /// The rows of the matrix, or of its transpose.
    pub fn rows(&self, transposed: bool) -> Result<&Lanes> {
        let ctx = &Context::alone();
        Ok(if transposed { self.plan.by_column(ctx)? } else { self.plan.by_row(ctx)? }.lanes)
    }

    pub fn mirror(&self) -> Result<&Mirror> {
        once(&self.mirror, || Mirror::new(self.rows(false)?, self.rows(true)?))
    }

    /// Whether half of the diagonal is stored, and half of the other entries have a mirror image.
    pub fn is_nearly_symmetric(&self) -> Result<bool> {
        let Mirror { upper, slots } = self.mirror()?;
        let diagonal =
            upper.starts[1..].iter().filter(|&&end| slots[end - 1][0] != usize::MAX).count();
        Ok(2 * diagonal >= self.order()
            && 4 * (slots.len() - self.order()) <= 3 * (self.slots.len() - diagonal))
    }

    /// The rows that are far longer than most, each with its length.
    pub fn hubs(&self) -> Result<impl Iterator<Item = (usize, usize)> + Clone> {
        let rows = self.rows(false)?;
        let least = HUB[0].max(HUB[1] * rows.len() / rows.count());
        Ok((0..rows.count())
            .map(|row| (row, rows.range(row).len()))
            .filter(move |hub| hub.1 > least))
    }

    fn ordering(&self) -> Job {
        Job { long: self.slots.len() >= LONG_ORDERING, parallel: false }
    }

    /// The analysis of [`Self::mirror`].
    pub fn symmetric(&self, ctx: &Context) -> Result<&Arc<SymmetricAnalysis>> {
        once(&self.symmetric, || {
            let upper = self.mirror()?.upper.clone();
            let analysis = self.ordering().run(ctx, move |_| SymmetricAnalysis::new(&upper))?;
            analysis.map(Arc::new).map_err(exhausted(self.slots.len()))
        })
    }

    /// The analysis of the matrix by columns.
    pub fn lu(&self, ctx: &Context) -> Result<&Arc<LuAnalysis>> {
        once(&self.lu, || {
            let (columns, copy) =
                (self.rows(true)?, |indices: &Indices| memory::collected(indices.iter()));
            let (starts, rows) = (copy(columns.offsets())?, copy(columns.indices())?);
            let analysis =
                self.ordering().run(ctx, |_| LuAnalysis::new(Columns { starts, rows }))?;
            analysis.map(Arc::new).map_err(exhausted(self.slots.len()))
        })
    }

    /// An order of the rows that the pattern alone decides. None if all matrices of this pattern are singular.
    pub fn matched(&self, ctx: &Context) -> Result<Option<&Arc<Matched>>> {
        let make = || Ok(structural(ctx, self.rows(false)?)?.map(Matched::new));
        Ok(once(&self.matched, make)?.as_ref())
    }

    /// The order `rows`. While it stays the same from one matrix to the next, so does its analysis.
    pub fn in_order(&self, rows: Vec<usize>) -> Arc<Matched> {
        let Some(mut latest) = lock_briefly(&self.weighted) else {
            return Matched::new(rows);
        };
        latest.take_if(|matched| matched.rows != rows);
        latest.get_or_insert_with(|| Matched::new(rows)).clone()
    }

    /// The same slots with the rows in the order of `matched`.
    pub fn reordered<'a>(&'a self, ctx: &Context, matched: &'a Matched) -> Result<&'a Self> {
        if matched.rows.is_sorted() {
            return Ok(self);
        }
        let make = || {
            let (mut places, [rows, columns]) =
                (memory::zeroed(self.order())?, self.plan.coordinates()?);
            matched.rows.iter().enumerate().for_each(|(place, &row)| places[row] = place);
            Self::of(ctx, self.order(), rows.len(), |slot| {
                [places[rows[slot] as usize], columns[slot] as usize]
            })
            .map(Box::new)
        };
        Ok(once(&matched.square, make)?)
    }

    /// The pattern with a row and a column for each of `len` slots. Within a row, the columns must rise.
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

impl Weigh for Square {
    fn weigh(&self, scale: &mut Scale) {
        self.plan.weigh(scale);
        let weighted = lock_briefly(&self.weighted).and_then(|latest| latest.clone());
        for matched in self.matched.get().into_iter().flatten().chain(&weighted) {
            scale.add(size_of_val(&matched.rows[..]));
            matched.square.get().iter().for_each(|square| square.weigh(scale));
        }
        // An analysis holds a few words for each entry.
        let analyses =
            [self.mirror.get().is_some(), self.symmetric.get().is_some(), self.lu.get().is_some()];
        scale.add(
            size_of::<Self>()
                + 24 * self.slots.len() * analyses.iter().filter(|&&made| made).count(),
        );
    }
}
