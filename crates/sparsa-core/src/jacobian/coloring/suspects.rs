//! The rows in which a pass differs from the values of a Jacobian, and the seeds that isolate them.

use sparsa_base::cache::mix;
use sparsa_base::element::DType;
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::indices::Index;
use sparsa_base::pattern::Lanes;
use sparsa_base::{memory, with_indices};

use super::scaling::Scaling;
use crate::field::Field;
use crate::primitive::spmm::SpmmPlan;

/// A suspect is gross if its gap exceeds this part of its row.
const GROSS: f64 = 1.0 / 64.0;
/// The most isolating passes for one direction, without a gross suspect and with one.
const ROUNDS: [usize; 2] = [3, 12];
/// How many of those passes each take one suspect alone, if there are too few for all.
const ALONE: [usize; 2] = [1, 2];

/// What the precision of a function lets a check tell.
#[derive(Debug, Clone, Copy)]
pub(super) struct Tolerances {
    /// A row whose gap exceeds this part of its norm is a suspect.
    pub suspect: f64,
    /// A gap is far beyond this part of its row, and the square of it of the largest row.
    far: f64,
    /// The relative change within which a second pass repeats a number.
    pub repeatable: f64,
    /// Below this size, scaling by a power of two may not be exact.
    pub underflow: f64,
    /// The bits after the point that a seed may have.
    pub bits: u32,
    /// The greatest exponent of a column's weight.
    pub reach: i32,
}

impl Tolerances {
    pub fn of(precision: DType) -> Self {
        let (exponents, far, bits, reach) = match precision {
            DType::F64 => ([-30, -16, -960], 1e-6, 23, 500),
            DType::F32 => ([-14, -16, -100], 2e-3, 23, 62),
            DType::F16 => ([-7, -8, -10], 0.25, 10, 6),
            _ => ([-5, -6, -100], 0.25, 7, 62),
        };
        let [suspect, repeatable, underflow] = exponents.map(|exponent| 2f64.powi(exponent));
        Self { suspect, far, repeatable, underflow, bits, reach }
    }
}

/// A row of an image that is not what the values give.
#[derive(Debug, Clone, Copy)]
pub(super) struct Suspect {
    pub row: usize,
    /// The magnitude of the difference. It is infinite if the image is not finite.
    pub gap: f64,
    /// The sum of the magnitudes of the row's terms.
    pub size: f64,
}

impl Suspect {
    fn is_gross(&self) -> bool {
        self.gap > GROSS * self.size
    }
}

/// The least and the greatest of some magnitudes, not counting zeros.
#[derive(Debug, Clone, Copy)]
pub(super) struct Span {
    pub least: f64,
    pub most: f64,
}

impl Span {
    pub const EMPTY: Self = Self { least: f64::INFINITY, most: 0.0 };

    #[inline(always)]
    pub fn with(self, size: f64) -> Self {
        let least = if size < self.least && size > 0.0 { size } else { self.least };
        Self { least, most: if size > self.most { size } else { self.most } }
    }

    #[inline(always)]
    fn joined(self, other: Self) -> Self {
        let least = if other.least < self.least { other.least } else { self.least };
        Self { least, most: if other.most > self.most { other.most } else { self.most } }
    }

    /// Whether the least is below this part of the greatest.
    pub fn exceeds(self, part: f64) -> bool {
        self.least < part * self.most
    }
}

/// The sum of a row's terms, the sum of their magnitudes, and the span of those.
#[inline(always)]
fn totals(terms: impl Iterator<Item = f64>) -> (f64, f64, Span) {
    terms.fold((0.0, 0.0, Span::EMPTY), |(sum, size, span), term| {
        (sum + term, size + term.abs(), span.with(term.abs()))
    })
}

/// An image beside what the values give.
pub(super) struct Comparison {
    /// The gross ones first, and then by their gaps.
    pub suspects: Vec<Suspect>,
    /// The sizes of the rows that are finite.
    pub rows: Span,
    /// The magnitudes of the values times their elements of the direction.
    pub terms: Span,
    pub are_values_finite: bool,
    pub is_image_finite: bool,
    far: f64,
}

/// The values of a Jacobian, with a row for each element of an image.
pub(super) struct Matrix<'a, T> {
    pub ctx: &'a Context<'a>,
    pub plan: &'a SpmmPlan,
    pub lanes: &'a Lanes,
    pub values: &'a [T],
    pub tolerances: Tolerances,
}

impl<T: Field> Matrix<'_, T> {
    fn columns(&self, row: usize) -> impl Iterator<Item = usize> + Clone {
        self.lanes.range(row).map(|entry| self.lanes.indices().at(entry))
    }

    /// Whether the seed is zero in all the columns of a row.
    pub fn is_unseeded(&self, row: usize, seed: &[T]) -> bool {
        self.columns(row).all(|column| seed[column].real() == 0.0)
    }

    /// Compares the `image` of a pass in this `direction`.
    ///
    /// A row with a value that is not finite is not judged: that is the derivative's own answer, and
    /// the frameworks turn the rest of the row into NaN.
    pub fn compare(&self, direction: &[T], image: &[T], scaling: Scaling) -> Result<Comparison> {
        let (lanes, tolerance) = (self.lanes, self.tolerances.suspect);
        let empty = || Comparison {
            suspects: Vec::new(),
            rows: Span::EMPTY,
            terms: Span::EMPTY,
            are_values_finite: true,
            is_image_finite: true,
            far: self.tolerances.far,
        };
        let parts = self.ctx.map(lanes.split(self.ctx, 4), |run| {
            let mut part = empty();
            with_indices!(lanes.indices(), columns => for row in run {
                let (range, of) = (lanes.range(row), |value: T, column: usize| value.real() * direction[column].real());
                let columns = columns[range.clone()].iter().map(|column| column.get());
                let (sum, size, terms) = match lanes.slots() {
                    None => totals(self.values[range].iter().zip(columns).map(|(&value, column)| of(value, column))),
                    Some(slots) => totals(range.zip(columns).map(|(entry, column)| of(self.values[slots.at(entry)], column))),
                };
                let found = image[row].real();
                part.is_image_finite &= found.is_finite();
                if !size.is_finite() {
                    part.are_values_finite = false;
                    continue;
                }
                (part.rows, part.terms) = (part.rows.with(size), part.terms.joined(terms));
                let (gap, most) = ((found - sum).abs(), terms.most);
                // The second bound is near the Euclidean norm, in which a long row hides less than in its size.
                if gap <= tolerance * most || gap <= tolerance * most.sqrt() * size.sqrt() {
                    continue;
                }
                // In an empty row, NaN is zero times the infinite derivative of a term that is not used.
                let is_unused = found.is_nan() && lanes.range(row).is_empty();
                if found.is_finite() || (scaling == Scaling::Plain && !is_unused) {
                    let gap = if gap.is_nan() { f64::INFINITY } else { gap };
                    memory::push(&mut part.suspects, Suspect { row, gap, size })?;
                }
            });
            Ok(part)
        })?;
        let mut whole = empty();
        for part in parts {
            memory::reserve(&mut whole.suspects, part.suspects.len())?;
            whole.suspects.extend(part.suspects);
            whole.rows = whole.rows.joined(part.rows);
            whole.terms = whole.terms.joined(part.terms);
            whole.are_values_finite &= part.are_values_finite;
            whole.is_image_finite &= part.is_image_finite;
        }
        whole.suspects.sort_unstable_by(|a, b| {
            b.is_gross().cmp(&a.is_gross()).then(b.gap.total_cmp(&a.gap)).then(a.row.cmp(&b.row))
        });
        Ok(whole)
    }
}

impl Comparison {
    /// Whether a finite `magnitude` is large beside a suspect's row, and not tiny beside the largest row.
    pub fn is_far(&self, suspect: &Suspect, magnitude: f64) -> bool {
        magnitude.is_finite() && magnitude > self.far * (suspect.size + self.far * self.rows.most)
    }

    fn severity(&self) -> usize {
        usize::from(self.suspects.first().is_some_and(Suspect::is_gross))
    }

    /// How many isolating passes the suspects get.
    pub fn rounds(&self) -> usize {
        self.suspects.len().min(ROUNDS[self.severity()])
    }

    /// Turns the direction into the seed of an isolating pass, by zeroing the columns of some suspects.
    ///
    /// A suspect that is alone meets every column outside its pattern. Of many, a random half is taken,
    /// and the other half in the next pass. Those that are left out keep their columns seeded, since
    /// the missing entry of one suspect often lies in a column of another.
    pub fn isolate<T: Field>(
        &self,
        matrix: &Matrix<T>,
        round: usize,
        seed: &mut [T],
    ) -> Result<()> {
        let (count, zero) = (self.suspects.len(), 0.0.cast());
        let alone = if count == self.rounds() { count } else { ALONE[self.severity()] };
        let Some(shared) = round.checked_sub(alone) else {
            matrix.columns(self.suspects[round].row).for_each(|column| seed[column] = zero);
            return Ok(());
        };
        let mut is_kept = memory::zeroed::<u8>(seed.len())?;
        for &Suspect { row, .. } in &self.suspects[alone..] {
            let mut columns = matrix.columns(row);
            if 2 * matrix.lanes.range(row).len() > seed.len() {
                continue;
            }
            let coin = mix(mix(mix(1, shared / 2), row), row) >> 63;
            if coin as usize != shared % 2 {
                columns.filter(|&c| seed[c].real() != 0.0).for_each(|column| is_kept[column] = 1);
            } else if columns.all(|column| is_kept[column] == 0) {
                matrix.columns(row).for_each(|column| seed[column] = zero);
            }
        }
        Ok(())
    }
}
