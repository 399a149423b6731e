//! The componentwise backward error of a solution, and the iterative refinement that makes it
//! small.
//!
//! The backward error of an equation is `|b − A x| / (|A| |x| + |b|)` in its row. It is the least
//! relative change of that row's coefficients that makes `x` exact (Oettli and Prager), so no
//! scaling of rows or columns can hide it.

use sparsa_base::element::Scalar;
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::indices::Index;
use sparsa_base::pattern::Lanes;
use sparsa_base::{memory, with_indices};
use sparsa_core::field::{Field, all_finite, largest};

use super::scaled::ScaledFactors;
use crate::matrix::scaling::scale_for;
use crate::matrix::square::entries;
use crate::matrix::view::Matrix;

/// The maximum number of refinement steps. An unknown that is far smaller than the others needs one
/// step for each factor of ε.
const STEPS: usize = 48;
/// How many steps may fail to halve the residual of the equations that are not yet satisfied.
const PATIENCE: usize = 2;
/// The number of right-hand sides that are checked together, in vector registers.
const LANES: usize = 8;

/// The largest backward error that a returned solution may have.
pub(super) fn tolerance<T: Field>() -> f64 {
    T::EPSILON * if T::EPSILON > f64::EPSILON { 16.0 } else { 128.0 }
}

/// The system `A x = b`, or its transpose, together with approximate factors of `A`.
#[derive(Clone, Copy)]
pub(super) struct ScaledSystem<'a, T> {
    matrix: Matrix<'a, T>,
    factors: &'a ScaledFactors<T>,
    transposed: bool,
    rows: &'a Lanes,
    /// The row and column scales of the factors, swapped if the system is transposed.
    scales: [&'a [f64]; 2],
}

/// The residual of one equation of the scaled system, and its backward error.
pub(super) struct Equation<W> {
    pub residual: W,
    pub error: f64,
}

impl<'a, T: Field> ScaledSystem<'a, T> {
    pub fn new(
        matrix: Matrix<'a, T>,
        factors: &'a ScaledFactors<T>,
        transposed: bool,
    ) -> Result<Self> {
        let (rows, scales) = (matrix.square.rows(transposed)?, factors.scales_of(transposed));
        Ok(Self { matrix, factors, transposed, rows, scales })
    }

    /// The column and the value of each entry in a row of the scaled matrix.
    #[inline]
    pub fn scaled_row(&self, row: usize) -> impl Iterator<Item = (usize, T::Double)> {
        entries(self.rows, row).map(move |(column, slot)| {
            let value = self.matrix.values[slot].cast::<T::Double>();
            (column, value.scaled(self.scales[0][row]).scaled(self.scales[1][column]))
        })
    }

    /// Evaluates one equation of the scaled system. The sum is compensated, since the rounding
    /// error of a long row would otherwise exceed the tolerance.
    #[inline]
    pub fn equation(
        &self,
        row: usize,
        b: T::Double,
        x: impl Fn(usize) -> T::Double,
    ) -> Equation<T::Double> {
        let (mut sum, mut lost, mut terms) = (b, T::Double::ZERO, b.size());
        for (column, value) in self.scaled_row(row) {
            let term = -value * x(column);
            let next = sum + term;
            let added = next - sum;
            lost += (sum - (next - added)) + (term - added);
            (sum, terms) = (next, terms + term.size());
        }
        let residual = sum + lost;
        if residual.size() > T::EPSILON * terms {
            // A subnormal unknown has fewer digits, so allow for the error that this leaves in its
            // term.
            let least = |column: usize| (T::TINY / self.scales[1][column]).max(f64::TINY);
            let floors = self.scaled_row(row).map(|(column, value)| value.size() * least(column));
            terms += floors.sum::<f64>() / T::EPSILON;
        }
        let error = if residual == T::Double::ZERO { 0.0 } else { residual.modulus() / terms };
        Equation { residual, error: if error.is_nan() { f64::INFINITY } else { error } }
    }

    /// Solves the scaled system by substitution alone. `b` is normalised first, so any magnitude
    /// works.
    pub fn substituted(&self, ctx: &Context, b: &[T::Double]) -> Result<Vec<T::Double>> {
        let scale = scale_for(largest(b));
        let mut x = memory::collected(b.iter().map(|b| b.scaled(scale).cast::<T>()))?;
        self.factors.substitute_scaled(ctx, self.transposed, &mut x)?;
        memory::collected(x.iter().map(|x| x.cast::<T::Double>().scaled(1.0 / scale)))
    }

    /// Refines a solution of the scaled system, and returns the backward error that it reaches.
    ///
    /// Each correction solves only for the residuals that are still above rounding level. So the
    /// corrections shrink with those residuals, and can resolve arbitrarily small unknowns.
    pub fn refine(&self, ctx: &Context, b: &[T::Double], x: &mut [T::Double]) -> Result<f64> {
        let (mut residual, mut best, mut stalls) = (memory::zeroed(b.len())?, f64::INFINITY, 0);
        for step in 0.. {
            ctx.check_interrupt()?;
            let (mut worst, mut unmet) = (0.0f64, 0.0f64);
            for (row, out) in residual.iter_mut().enumerate() {
                let Equation { residual, error } = self.equation(row, b[row], |column| x[column]);
                *out = if error > 2.0 * T::EPSILON { residual } else { T::Double::ZERO };
                worst = worst.max(error);
                unmet = if error > tolerance::<T>() { unmet.max(residual.size()) } else { unmet };
            }
            (best, stalls) = if unmet < best / 2.0 { (unmet, stalls) } else { (best, stalls + 1) };
            if worst <= tolerance::<T>()
                || worst.is_infinite()
                || stalls > PATIENCE
                || step == STEPS
            {
                return Ok(worst);
            }
            let change = self.substituted(ctx, &residual)?;
            // An unknown that should be zero would otherwise keep the rounding errors of each
            // correction.
            let noise = T::EPSILON.powf(2.0 / 3.0) * largest(&change);
            for (x, change) in x.iter_mut().zip(change) {
                let sum = *x + change;
                *x = if sum.size() <= noise.min(2.0 * change.size()) {
                    T::Double::ZERO
                } else {
                    sum
                };
            }
        }
        unreachable!("the last step returns")
    }

    /// The columns of the row-major `x` whose backward error is too large. A column whose `b` is
    /// not finite is never listed.
    fn unmet(&self, ctx: &Context, b: &[T], x: &[T]) -> Result<Vec<usize>> {
        let width = b.len() / self.rows.count();
        let confirm = |unmet: &mut [bool], row: usize, k: usize| {
            let b = b[row * width + k].cast::<T::Double>().scaled(self.scales[0][row]);
            let x = |column: usize| {
                x[column * width + k].cast::<T::Double>().scaled(1.0 / self.scales[1][column])
            };
            unmet[k] = unmet[k] || self.equation(row, b, x).error > tolerance::<T>();
        };
        let found = ctx.map(self.rows.split(ctx, width), |share| {
            let (mut unmet, mut moved) = (memory::collected(std::iter::repeat_n(false, width))?, Vec::new());
            with_indices!(self.rows.indices(), columns => ctx.isa.run(
                #[inline(always)]
                || {
                    for row in share {
                        let range = self.rows.range(row);
                        let values = match self.rows.slots() {
                            None => &self.matrix.values[range.clone()],
                            Some(slots) => {
                                moved.clear();
                                memory::reserve(&mut moved, range.len())?;
                                with_indices!(slots, slots => moved.extend(slots[range.clone()].iter().map(|slot| self.matrix.values[slot.get()])));
                                &moved[..]
                            }
                        };
                        let (entries, b) = ((&columns[range], values), &b[row * width..][..width]);
                        let (blocks, rest) = b.as_chunks::<LANES>();
                        for (first, b) in (0..).step_by(LANES).zip(blocks) {
                            if !plainly_met(entries, b, &x[first..], width) {
                                (first..first + LANES).for_each(|k| confirm(&mut unmet, row, k));
                            }
                        }
                        for (k, &b) in (width - rest.len()..).zip(rest) {
                            if !plainly_met(entries, &[b], &x[k..], width) {
                                confirm(&mut unmet, row, k);
                            }
                        }
                    }
                    Result::<()>::Ok(())
                },
            ))?;
            Ok(unmet)
        })?;
        let is_finite = |k: usize| b[k..].iter().step_by(width).all(|&b| all_finite(&[b]));
        Ok((0..width).filter(|&k| found.iter().any(|unmet| unmet[k]) && is_finite(k)).collect())
    }

    /// Solves for the columns of the row-major `b`, and lists those that refinement cannot bring
    /// within the [`tolerance`].
    pub fn solve(&self, ctx: &Context, b: &[T], x: &mut [T]) -> Result<Vec<usize>> {
        let (order, transposed) = (self.rows.count(), self.transposed);
        self.factors.substitute(ctx, transposed, b, x)?;
        let unmet = self.unmet(ctx, b, x)?;
        if unmet.is_empty() {
            return Ok(unmet);
        }
        // One step of plain refinement is usually enough, and it handles all columns at once.
        let (b, mut own) =
            (read_columns::<T, T>(b, order, &unmet)?, read_columns::<T, T>(x, order, &unmet)?);
        let (mut residual, mut change) = (memory::zeroed(b.len())?, memory::zeroed(b.len())?);
        self.matrix.apply(ctx, transposed, &own, &mut residual)?;
        residual.iter_mut().zip(&b).for_each(|(product, &b)| *product = b - *product);
        self.factors.substitute(ctx, transposed, &residual, &mut change)?;
        own.iter_mut()
            .zip(change)
            .filter(|pair| all_finite(&[pair.1]))
            .for_each(|(x, change)| *x += change);
        let mut failed = Vec::new();
        for k in self.unmet(ctx, &b, &own)? {
            let (mut b, mut x) = (
                read_columns::<T, T::Double>(&b, order, &[k])?,
                read_columns::<T, T::Double>(&own, order, &[k])?,
            );
            b.iter_mut().zip(self.scales[0]).for_each(|(b, &scale)| *b = b.scaled(scale));
            x.iter_mut().zip(self.scales[1]).for_each(|(x, &scale)| *x = x.scaled(1.0 / scale));
            if self.refine(ctx, &b, &mut x)? > tolerance::<T>() {
                failed.push(unmet[k]);
            }
            x.iter_mut().zip(self.scales[1]).for_each(|(x, &scale)| *x = x.scaled(scale));
            write_columns(&x, &[k], &mut own);
        }
        write_columns(&own, &unmet, x);
        Ok(failed)
    }
}

/// Fast check, without compensated sums, that the first `N` columns of `x` satisfy the equation
/// with these entries. The rows of `x` are `width` apart.
#[inline(always)]
fn plainly_met<T: Field, I: Index, const N: usize>(
    (columns, values): (&[I], &[T]),
    b: &[T; N],
    x: &[T],
    width: usize,
) -> bool {
    let (mut residuals, mut terms) = ([T::Double::ZERO; N], [0.0; N]);
    let products = |column: &I, value: &T| {
        let x = &x[column.get() * width..][..N];
        std::array::from_fn::<_, N, _>(|k| value.cast::<T::Double>() * x[k].cast())
    };
    // Adding pairs first halves the chain of dependent additions.
    let ((column_pairs, last_column), (value_pairs, last_value)) =
        (columns.as_chunks::<2>(), values.as_chunks::<2>());
    for (columns, values) in column_pairs.iter().zip(value_pairs) {
        let (left, right) = (products(&columns[0], &values[0]), products(&columns[1], &values[1]));
        for k in 0..N {
            residuals[k] += left[k] + right[k];
            terms[k] += left[k].size() + right[k].size();
        }
    }
    if let ([column], [value]) = (last_column, last_value) {
        for (k, product) in products(column, value).into_iter().enumerate() {
            (residuals[k], terms[k]) = (residuals[k] + product, terms[k] + product.size());
        }
    }
    (0..N).fold(true, |all, k| {
        let allowed = tolerance::<T>() * (terms[k] + b[k].size());
        all & ((residuals[k] - b[k].cast()).size() <= allowed) & (allowed < f64::INFINITY)
    })
}

/// Copies these `columns` out of a row-major array with `order` rows.
pub(super) fn read_columns<T: Field, U: Field>(
    array: &[T],
    order: usize,
    columns: &[usize],
) -> Result<Vec<U>> {
    let mut part = memory::reserved(order * columns.len())?;
    for row in array.chunks_exact(array.len() / order) {
        part.extend(columns.iter().map(|&k| row[k].cast::<U>()));
    }
    Ok(part)
}

/// Writes `part` to these `columns` of a row-major array.
pub(super) fn write_columns<T: Field, U: Field>(part: &[U], columns: &[usize], array: &mut [T]) {
    let width = array.len() / (part.len() / columns.len());
    for (row, own) in array.chunks_exact_mut(width).zip(part.chunks_exact(columns.len())) {
        columns.iter().zip(own).for_each(|(&k, value)| row[k] = value.cast());
    }
}
