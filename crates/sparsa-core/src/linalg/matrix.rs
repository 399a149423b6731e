//! One square matrix: what is known of its pattern, and the checks on its values.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use sparsa_factor::{Columns, LuAnalysis, SymmetricAnalysis};

use super::error::{SolverError, exhausted};
use super::field::{Field, all_finite};
use super::job::Job;
use super::matching::has_full_rank;
use crate::cache::{Scale, Weigh};
use crate::error::{Error, Result};
use crate::executor::Context;
use crate::indices::Indices;
use crate::memory;
use crate::pattern::Lanes;
use crate::plan::SpmmPlan;

/// How far mirrored entries may differ, in units of rounding of the diagonal. Assembling a
/// symmetric matrix leaves such differences, and Cholesky's own errors are as large.
const ASYMMETRY: f64 = 16.0;
/// The least number of entries for which an ordering may take long.
const LONG_ORDERING: usize = 1 << 17;

/// The pattern of one square matrix, with its symbolic analyses, each made when first needed.
#[derive(Debug)]
pub(super) struct Square {
    /// Entry by entry, and sorted within each lane.
    pub plan: SpmmPlan,
    /// Where its values lie among those of the whole pattern.
    pub slots: Range<usize>,
    mirror: OnceLock<Mirror>,
    symmetric: OnceLock<Arc<SymmetricAnalysis>>,
    lu: OnceLock<Option<Arc<LuAnalysis>>>,
}

/// The upper triangle of `A + Aᵀ` by columns, with all of the diagonal.
#[derive(Debug)]
pub(super) struct Mirror {
    starts: Vec<usize>,
    rows: Vec<usize>,
    /// The slots of each entry and of its mirror image, or a number past the last slot.
    pub slots: Vec<[usize; 2]>,
}

impl Mirror {
    fn new(rows: &Lanes, columns: &Lanes) -> Result<Self> {
        let most = rows.len() + rows.count();
        let mut mirror = Self {
            starts: memory::reserved(rows.count() + 1)?,
            rows: memory::reserved(most)?,
            slots: memory::reserved(most)?,
        };
        mirror.starts.push(0);
        for lane in 0..rows.count() {
            let mut sides = [columns, rows].map(|lanes| entries(lanes, lane).peekable());
            loop {
                let next = sides.iter_mut().filter_map(|side| Some(side.peek()?.0));
                let row = next.fold(lane, usize::min);
                mirror.rows.push(row);
                mirror.slots.push(sides.each_mut().map(|side| {
                    side.next_if(|entry| entry.0 == row).map_or(usize::MAX, |entry| entry.1)
                }));
                if row == lane {
                    break;
                }
            }
            mirror.starts.push(mirror.rows.len());
        }
        mirror.rows.shrink_to_fit();
        mirror.slots.shrink_to_fit();
        Ok(mirror)
    }

    /// The row and column of each entry.
    pub fn positions(&self) -> impl Iterator<Item = (usize, usize)> + '_ {
        self.starts.windows(2).enumerate().flat_map(|(column, bounds)| {
            self.rows[bounds[0]..bounds[1]].iter().map(move |&row| (row, column))
        })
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

fn once<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    if let Some(value) = cell.get() {
        return Ok(value);
    }
    let value = make()?;
    Ok(cell.get_or_init(|| value))
}

impl Square {
    pub fn new(plan: SpmmPlan, slots: Range<usize>) -> Self {
        let (mirror, symmetric, lu) = Default::default();
        Self { plan, slots, mirror, symmetric, lu }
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

    /// Whether at least half of the entries off a full diagonal have a mirror image.
    pub fn is_nearly_symmetric(&self) -> Result<bool> {
        let [entries, positions] = [self.slots.len(), self.mirror()?.slots.len()];
        Ok(4 * (positions - self.order()) <= 3 * entries.saturating_sub(self.order()))
    }

    fn ordering(&self) -> Job {
        Job { long: self.slots.len() >= LONG_ORDERING, parallel: false }
    }

    /// The analysis of [`Self::mirror`].
    pub fn symmetric(&self, ctx: &Context) -> Result<&Arc<SymmetricAnalysis>> {
        once(&self.symmetric, || {
            let Mirror { starts, rows, .. } = self.mirror()?;
            let (starts, rows) = (
                memory::collected(starts.iter().copied())?,
                memory::collected(rows.iter().copied())?,
            );
            let analysis =
                self.ordering().run(ctx, |_| SymmetricAnalysis::new(Columns { starts, rows }))?;
            analysis.map(Arc::new).map_err(exhausted(self.slots.len()))
        })
    }

    /// The analysis of the matrix by columns, unless all matrices of this pattern are singular.
    pub fn lu(&self, ctx: &Context) -> Result<Option<&Arc<LuAnalysis>>> {
        let analysis = once(&self.lu, || {
            let columns = self.rows(true)?;
            if !has_full_rank(ctx, columns)? {
                return Ok(None);
            }
            let copy = |indices: &Indices| memory::collected(indices.iter());
            let (starts, rows) = (copy(columns.offsets())?, copy(columns.indices())?);
            let analysis =
                self.ordering().run(ctx, |_| LuAnalysis::new(Columns { starts, rows }))?;
            Ok(Some(Arc::new(analysis.map_err(exhausted(self.slots.len()))?)))
        })?;
        Ok(analysis.as_ref())
    }
}

/// A pattern with values.
#[derive(Clone, Copy)]
pub(super) struct Matrix<'a, T> {
    pub square: &'a Square,
    pub values: &'a [T],
    /// Its number in a batch, for errors.
    pub member: Option<usize>,
}

impl<T: Field> Matrix<'_, T> {
    pub fn singular(&self, reason: impl Into<String>) -> Error {
        SolverError::Singular { member: self.member, reason: reason.into() }.into()
    }

    pub fn not_positive_definite(&self) -> Error {
        SolverError::NotPositiveDefinite { member: self.member }.into()
    }

    pub fn check_finite(&self) -> Result<()> {
        if all_finite(self.values) {
            return Ok(());
        }
        let (rows, member) = (self.square.rows(false)?, self.member);
        (0..rows.count()).try_for_each(|row| {
            match entries(rows, row).find(|entry| !all_finite(&[self.values[entry.1]])) {
                Some((column, _)) => Err(SolverError::NotFinite { member, row, column }.into()),
                None => Ok(()),
            }
        })
    }

    /// Refuses a `result` that is not finite although the other input, `given`, is. What comes from
    /// an input that is not finite passes, as in any arithmetic.
    pub fn check_result(&self, given: &[&[T]], result: &[T]) -> Result<()> {
        if all_finite(result) || !given.iter().all(|given| all_finite(given)) {
            return Ok(());
        }
        Err(SolverError::Overflow { member: self.member }.into())
    }

    /// The value in a slot of the [`Mirror`].
    #[inline]
    pub fn at(&self, slot: usize) -> T {
        self.values.get(slot).copied().unwrap_or(T::ZERO)
    }

    pub fn diagonal(&self) -> Result<Vec<T>> {
        let lanes = self.square.plan.native().0.lanes;
        let mut diagonal = memory::zeroed(lanes.count())?;
        for (lane, value) in diagonal.iter_mut().enumerate() {
            let entry = lanes.indices().lower_bound(lanes.range(lane), lane);
            if entry < lanes.range(lane).end && lanes.indices().at(entry) == lane {
                *value = self.values[lanes.slot(entry)];
            }
        }
        Ok(diagonal)
    }

    /// The values of [`Square::mirror`], each the mean of an entry and its conjugated image, and
    /// the square roots of the diagonal. Fails unless the matrix is Hermitian to within rounding,
    /// and its diagonal is positive.
    pub fn hermitian(&self) -> Result<(Vec<T>, Vec<f64>)> {
        let (mirror, diagonal) = (self.square.mirror()?, self.diagonal()?);
        let roots = memory::collected(diagonal.iter().map(|value| value.size().sqrt()))?;
        let mut upper = memory::zeroed::<T>(mirror.slots.len())?;
        for (column, bounds) in mirror.starts.windows(2).enumerate() {
            let tolerance = ASYMMETRY * T::EPSILON * roots[column];
            for (entry, mean) in (bounds[0]..).zip(&mut upper[bounds[0]..bounds[1]]) {
                let (row, [own, image]) = (mirror.rows[entry], mirror.slots[entry]);
                let gap = self.at(image).conjugate() - self.at(own);
                if gap.size() > tolerance * roots[row] {
                    let member = self.member;
                    return Err(SolverError::NotHermitian { member, row, column }.into());
                }
                *mean = self.at(own) + gap.scaled(0.5);
            }
        }
        if diagonal.iter().any(|value| value.to_complex().re <= 0.0) {
            return Err(self.not_positive_definite());
        }
        Ok((upper, roots))
    }
}

impl Weigh for Square {
    fn weigh(&self, scale: &mut Scale) {
        self.plan.weigh(scale);
        // An analysis holds a few words for each entry.
        let analyses =
            [self.mirror.get().is_some(), self.symmetric.get().is_some(), self.lu.get().is_some()];
        scale.add(
            size_of::<Self>()
                + 24 * self.slots.len() * analyses.iter().filter(|&&made| made).count(),
        );
    }
}
