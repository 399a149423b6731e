//! Equilibration: scaling a matrix to `R A C`, where the diagonal `R` and `C` bring its entries
//! near 1.
//!
//! The scales are powers of two, so scaling causes no rounding.

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::indices::Index;
use sparsa_base::{memory, with_indices};
use sparsa_core::field::Field;

use crate::matrix::scaling::{scale_for, spread};
use crate::matrix::vectors::copy;
use crate::matrix::view::Matrix;

/// The diagonals of `R` and `C`.
pub(super) struct Scales(pub [Vec<f64>; 2]);

impl Scales {
    /// The scales of a positive definite matrix, from the square roots of its diagonal.
    pub fn symmetric(mut roots: Vec<f64>) -> Result<Self> {
        roots.iter_mut().for_each(|root| *root = scale_for(*root));
        Ok(Self([memory::collected(roots.iter().copied())?, roots]))
    }

    /// The scales of a symmetric matrix, by a few rounds of Ruiz's iteration. A zero row is an error if
    /// it `is_strict`.
    pub fn balanced<T: Field>(ctx: &Context, matrix: Matrix<T>, is_strict: bool) -> Result<Self> {
        let mut scales = memory::collected(std::iter::repeat_n(1.0, matrix.square.order()))?;
        for round in 0..12 {
            let mut sizes = matrix.row_maxima(ctx, (round > 0).then_some(&scales))?;
            sizes.iter_mut().zip(&scales).for_each(|(size, scale)| *size *= scale);
            if is_strict && let Some(row) = sizes.iter().position(|&size| size == 0.0) {
                return Err(matrix.singular(format!("row {row} is zero")));
            }
            sizes.iter_mut().filter(|size| **size == 0.0).for_each(|size| *size = 1.0);
            if sizes.iter().all(|size| (0.25..4.0).contains(size)) {
                break;
            }
            scales.iter_mut().zip(sizes).for_each(|(scale, size)| *scale *= scale_for(size.sqrt()));
        }
        Ok(Self([memory::collected(scales.iter().copied())?, scales]))
    }

    /// The scales that divide each row by its largest entry, and then each column by its largest.
    pub fn general<T: Field>(ctx: &Context, matrix: Matrix<T>) -> Result<Self> {
        let inverted = |mut sizes: Vec<f64>, name: &str| {
            if let Some(lane) = sizes.iter().position(|&size| size == 0.0) {
                return Err(matrix.singular(format!("{name} {lane} is zero")));
            }
            sizes.iter_mut().for_each(|size| *size = scale_for(*size));
            Ok(sizes)
        };
        let (rows, scales) =
            (matrix.square.rows(false)?, inverted(matrix.row_maxima(ctx, None)?, "row")?);
        let mut sizes = memory::zeroed::<f64>(scales.len())?;
        with_indices!(rows.indices(), columns => for (row, scale) in scales.iter().enumerate() {
            for entry in rows.range(row) {
                let (most, size) = (&mut sizes[columns[entry].get()], matrix.values[rows.slot(entry)].size() * scale);
                *most = if size > *most { size } else { *most };
            }
        });
        Ok(Self([scales, inverted(sizes, "column")?]))
    }

    /// The scales with these binary exponents. `None` if one would be near the limits of `f64`.
    pub fn of_exponents(exponents: &[Vec<i64>; 2]) -> Result<Option<Self>> {
        if exponents.iter().flatten().any(|exponent| exponent.abs() > 1000) {
            return Ok(None);
        }
        let [rows, columns] = exponents
            .each_ref()
            .map(|side| memory::collected(side.iter().map(|&exponent| (exponent as f64).exp2())));
        Ok(Some(Self([rows?, columns?])))
    }

    /// A copy in which the scale of each dense row, given as `(row, length)`, is divided by that
    /// length and by `2^bits`. If `sides` is 2, the column with the same index is scaled down too.
    pub fn shrunk(
        &self,
        dense_rows: impl Iterator<Item = (usize, usize)>,
        bits: i32,
        sides: usize,
    ) -> Result<Self> {
        let mut scales = [copy(&self.0[0])?, copy(&self.0[1])?];
        for (dense_row, len) in dense_rows {
            let factor = scale_for(len as f64) * 0.5f64.powi(bits);
            scales[..sides].iter_mut().for_each(|side| side[dense_row] *= factor);
        }
        Ok(Self(scales))
    }

    /// The largest ratio between the scales of two entries.
    pub fn spread(&self) -> f64 {
        self.0.iter().map(|side| spread(side)).product()
    }

    /// Scales the entry at a position.
    #[inline(always)]
    pub fn apply<T: Field>(&self, value: T, row: usize, column: usize) -> T {
        T::from_complex(value.to_complex() * self.0[0][row] * self.0[1][column])
    }
}
