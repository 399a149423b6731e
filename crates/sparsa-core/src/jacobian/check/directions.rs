//! The directions in which a pattern is checked. Weights on the columns keep a missing entry in a small
//! column from hiding beside the large ones of its row.

use sparsa_base::cache::mix;
use sparsa_base::error::Result;
use sparsa_base::memory;

use super::comparison::{Comparison, Matrix, Span};
use crate::field::Field;

/// The exponent of a row or column whose scale is not known.
const UNKNOWN: i32 = i32::MIN;

/// An entry is seen reliably if it is this many times the tolerance of its row. In half precision
/// none is, so such a check always takes a second direction.
const MARGIN: f64 = 256.0;

/// The weights of a direction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Scaling {
    /// No weights. This suits any scaling of the rows.
    Plain,
    /// The inverse of each column's largest entry. This suits any scaling of the columns.
    Columns,
    /// Weights that, together with some weights on the rows, make the entries of a spanning forest equal.
    Forest,
}

fn exponent(size: f64) -> i32 {
    (size.to_bits() >> 52) as i32 - 1023
}

fn is_usable(size: f64) -> bool {
    size > 0.0 && size.is_finite()
}

/// A pseudo-random number of magnitude 1 to 2, with `bits` mantissa bits.
#[inline(always)]
fn component(scaling: Scaling, column: usize, bits: u32) -> f64 {
    let word = mix(mix(mix(1, scaling as usize), column), column);
    let fraction = (word >> 11) & (((1 << bits) - 1) << (52 - bits));
    f64::from_bits((word & (1 << 63)) | (1023 << 52) | fraction)
}

impl<T: Field> Matrix<'_, T> {
    /// The largest finite magnitude in each column.
    pub fn column_sizes(&self) -> Result<Vec<f64>> {
        let (lanes, mut sizes) = (self.lanes, memory::zeroed::<f64>(self.lanes.extent())?);
        for entry in 0..lanes.len() {
            let (size, column) = (self.values[lanes.slot(entry)].size(), lanes.indices().at(entry));
            if size > sizes[column] && size.is_finite() {
                sizes[column] = size;
            }
        }
        Ok(sizes)
    }

    /// The exponent of each column's scale, by a breadth-first search through rows and columns. The
    /// exponents of each connected component have mean zero.
    fn forest_exponents(&self) -> Result<Vec<i32>> {
        let sides = [self.plan.by_column(self.ctx)?.lanes, self.lanes];
        let unknown =
            |side: usize| memory::collected(std::iter::repeat_n(UNKNOWN, sides[side].count()));
        let (mut exponents, mut queue) = ([unknown(0)?, unknown(1)?], Vec::new());
        for start in 0..sides[0].count() {
            if exponents[0][start] != UNKNOWN {
                continue;
            }
            exponents[0][start] = 0;
            queue.clear();
            queue.push((0, start));
            let mut next = 0;
            while let Some(&(side, line)) = queue.get(next) {
                let lanes = sides[side];
                for entry in lanes.range(line) {
                    let (size, across) =
                        (self.values[lanes.slot(entry)].size(), lanes.indices().at(entry));
                    if is_usable(size) && exponents[1 - side][across] == UNKNOWN {
                        exponents[1 - side][across] =
                            (exponent(size) - exponents[side][line]).clamp(-4096, 4096);
                        memory::push(&mut queue, (1 - side, across))?;
                    }
                }
                next += 1;
            }
            let columns = queue.iter().filter(|node| node.0 == 0).map(|node| node.1);
            let total: i64 = columns.clone().map(|column| i64::from(exponents[0][column])).sum();
            let mean = (total / columns.clone().count() as i64) as i32;
            columns.for_each(|column| exponents[0][column] -= mean);
        }
        let [columns, _] = exponents;
        Ok(columns)
    }
}

impl Scaling {
    pub const ALL: [Self; 3] = [Self::Plain, Self::Columns, Self::Forest];

    /// The next scaling to try, if one could reveal an entry that the comparison `done` would have missed.
    /// `columns` gives the span of the largest magnitudes of the columns.
    pub fn next(
        self,
        tolerance: f64,
        done: &Comparison,
        columns: impl FnOnce() -> Result<Span>,
    ) -> Result<Option<Self>> {
        let narrow = MARGIN * tolerance;
        Ok(match self {
            Self::Plain if !done.terms.exceeds(2.0 * narrow) => None,
            Self::Plain if columns()?.exceeds(narrow) => Some(Self::Columns),
            // One large row may give every column its size.
            Self::Plain => done.rows.exceeds(tolerance).then_some(Self::Forest),
            Self::Columns => done.terms.exceeds(tolerance).then_some(Self::Forest),
            Self::Forest => None,
        })
    }

    /// Writes the direction before its weights are applied.
    pub fn unweighted<T: Field>(self, bits: u32, out: &mut [T]) {
        out.iter_mut()
            .enumerate()
            .for_each(|(column, out)| *out = component(self, column, bits).cast());
    }

    /// Writes the direction. Its elements are exact in the function's precision, and none is zero.
    pub fn direction<T: Field>(self, matrix: &Matrix<T>, out: &mut [T]) -> Result<()> {
        let (bits, reach) = (matrix.tolerances.bits, matrix.tolerances.reach);
        self.unweighted(bits, out);
        let exponents = match self {
            Self::Plain => return Ok(()),
            Self::Columns => {
                let sizes = matrix.column_sizes()?;
                let span = sizes.iter().copied().fold(Span::EMPTY, Span::with);
                let middle = (exponent(span.least) + exponent(span.most)) / 2;
                // A column of zeros counts as one of the smallest.
                memory::collected(sizes.iter().map(|size| exponent(size.max(span.least)) - middle))?
            }
            Self::Forest => matrix.forest_exponents()?,
        };
        for (out, exponent) in out.iter_mut().zip(exponents) {
            *out =
                out.scaled(f64::from_bits(((1023 - exponent.clamp(-reach, reach)) as u64) << 52));
        }
        Ok(())
    }
}
