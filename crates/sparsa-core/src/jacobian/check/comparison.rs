//! Finding the *suspects*, the rows in which the image of a pass differs from the product of the
//! Jacobian's values with its seed, and building the seeds that isolate them.

use sparsa_base::cache::mix;
use sparsa_base::element::DType;
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::indices::Index;
use sparsa_base::pattern::Lanes;
use sparsa_base::{memory, with_indices};

use crate::field::Field;
use crate::primitive::spmm::SpmmPlan;

/// The floating dtypes, least precise first. A check assumes the first that the function is seen to use.
pub const PRECISIONS: [DType; 4] = [DType::BF16, DType::F16, DType::F32, DType::F64];

/// A suspect is *gross* if its gap exceeds this fraction of its row's size.
const GROSS: f64 = 1.0 / 64.0;
/// The most isolating passes for one direction, without a gross suspect and with one.
const ROUNDS: [usize; 2] = [3, 12];
/// How many isolating passes go to a single suspect, when there are more suspects than passes.
const ALONE: [usize; 2] = [1, 2];

/// The thresholds of a check, which follow from the precision of the function.
#[derive(Debug, Clone, Copy)]
pub(super) struct Tolerances {
    /// A row whose gap exceeds this fraction of its norm is a suspect.
    pub suspect: f64,
    /// A gap is large above this fraction of its row, plus its square times the largest row.
    far: f64,
    /// The relative change within which a second pass repeats a number.
    pub repeatable: f64,
    /// Below this size, scaling by a power of two may not be exact.
    pub underflow: f64,
    /// How many mantissa bits an element of a seed may use.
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

/// A row in which an image differs from the product of the values with the seed.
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

    /// Whether the least is below this fraction of the greatest.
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

/// The comparison of an image with the product of the values and the seed.
pub(super) struct Comparison {
    /// The suspects: gross ones first, and then by decreasing gap.
    pub suspects: Vec<Suspect>,
    /// Of the other rows that could lack an entry, the greatest ratio of gap to size, and its row. Without
    /// any gap it is the middle row, which is the least likely to lie on a boundary.
    pub worst: (f64, usize),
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
    pub fn columns(&self, row: usize) -> impl Iterator<Item = usize> + Clone {
        self.lanes.range(row).map(|entry| self.lanes.indices().at(entry))
    }

    /// Whether the seed is zero in all the columns of a row.
    pub fn is_unseeded(&self, row: usize, seed: &[T]) -> bool {
        self.columns(row).all(|column| seed[column].real() == 0.0)
    }

    /// Compares the `image` of a pass in this `direction`. A scaled direction may overflow, so an image
    /// that is not finite counts only if the direction `is_plain`.
    ///
    /// A row with a value that is not finite is not judged: the derivative really is infinite or NaN, and
    /// the frameworks turn the rest of the row into NaN.
    pub fn compare(&self, direction: &[T], image: &[T], is_plain: bool) -> Result<Comparison> {
        let (lanes, tolerance) = (self.lanes, self.tolerances.suspect);
        let empty = || Comparison::empty(lanes.count(), self.tolerances);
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
                // The second bound is near the Euclidean norm, which for a long row is tighter than the sum of magnitudes.
                if gap <= tolerance * most || gap <= tolerance * most.sqrt() * size.sqrt() {
                    if gap / size > part.worst.0 && lanes.range(row).len() < lanes.extent() {
                        part.worst = (gap / size, row);
                    }
                    continue;
                }
                // In an empty row, NaN is zero times the infinite derivative of a term that is not used.
                let is_unused = found.is_nan() && lanes.range(row).is_empty();
                if found.is_finite() || (is_plain && !is_unused) {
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
            if part.worst.0 > whole.worst.0 {
                whole.worst = part.worst;
            }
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
    /// The comparison of none of so many `rows`.
    pub fn empty(rows: usize, tolerances: Tolerances) -> Self {
        Self {
            suspects: Vec::new(),
            worst: (0.0, rows / 2),
            rows: Span::EMPTY,
            terms: Span::EMPTY,
            are_values_finite: true,
            is_image_finite: true,
            far: tolerances.far,
        }
    }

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
    /// A single suspect is tested against every column outside its pattern. Of many, a random half is
    /// tested in one pass and the other half in the next. The suspects that are left out keep their columns seeded, since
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
