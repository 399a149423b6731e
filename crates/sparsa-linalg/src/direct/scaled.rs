//! One factorisation of a scaled matrix, and the results computed from it. Nothing here checks a
//! result.

use std::f64::consts::LN_2;
use std::sync::Arc;

use sparsa_base::element::Complex64;
use sparsa_base::error::Result;
use sparsa_base::executor::{Context, parts};
use sparsa_base::memory;
use sparsa_core::field::Field;
use sparsa_factor::{Control, Factors, is_odd};

use super::scales::Scales;
use crate::matrix::error::out_of_memory;
use crate::matrix::job::{Job, run_inline};
use crate::matrix::scaling::{exponent, scale_for};
use crate::matrix::square::RowOrder;
use crate::matrix::view::Matrix;

/// The number of right-hand sides that pass through the factors together.
const BLOCK: usize = 32;
/// From this many entries in the factors on, threads speed up a single solve.
const PARALLEL_LEN: usize = 1 << 17;

/// The factors of a scaled matrix, for one choice of pivots.
pub(crate) struct ScaledFactors<T> {
    factors: Arc<dyn Factors<T>>,
    pub kind: FactorKind,
    pub(super) scales: Arc<Scales>,
    /// The row permutation that was applied before factorising, if any.
    matched: Option<Arc<RowOrder>>,
}

/// The method that produced the factors.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FactorKind {
    Cholesky,
    Ldl,
    /// `L D Lᵀ` of a complex symmetric matrix.
    Symmetric,
    /// Multifrontal LU, on a nearly symmetric pattern.
    Lu,
    /// Multifrontal LU, after permuting the rows by a [`RowOrder`].
    Matched,
    /// faer's LU with partial pivoting, which does not expose its pivots.
    Partial,
}

/// The determinant of a matrix.
#[derive(Clone, Copy)]
pub(crate) struct Determinant {
    /// A number of modulus 1, or NaN if elimination has overflowed.
    pub phase: Complex64,
    /// The logarithm of the modulus.
    pub log: f64,
    /// The magnitude of the smallest pivot of the scaled matrix.
    pub least_pivot: f64,
}

impl<T: Field> ScaledFactors<T> {
    pub(super) fn new(
        factors: Box<dyn Factors<T>>,
        kind: FactorKind,
        scales: Arc<Scales>,
        matched: Option<Arc<RowOrder>>,
    ) -> Self {
        Self { factors: factors.into(), kind, scales, matched }
    }

    /// The approximate size in bytes of the factors of a matrix with this many `entries`. faer does
    /// not report the fill of partial pivoting, so that case is a guess.
    pub fn bytes(&self, entries: usize) -> usize {
        self.factors.len().unwrap_or(16 * entries) * size_of::<T>()
    }

    /// The entries of the triangular factors, unless faer hides them.
    pub fn entries(&self) -> Option<usize> {
        self.factors.entries()
    }

    /// The number of negative eigenvalues, if these factors are Hermitian.
    pub fn negative_pivots(&self) -> Option<usize> {
        self.factors.negative_pivots()
    }

    /// The scales of the rows and of the columns, of the matrix or of its transpose.
    pub fn scales_of(&self, transposed: bool) -> [&[f64]; 2] {
        [transposed, !transposed].map(|side| &self.scales.0[usize::from(side)][..])
    }

    /// Runs a substitution through the factors, in parallel if they are large enough.
    fn pass<R>(
        &self,
        ctx: &Context,
        body: impl FnOnce(Control) -> sparsa_factor::Result<R>,
    ) -> Result<R> {
        let len = self.factors.len().unwrap_or(0);
        run_inline(&if len >= PARALLEL_LEN { *ctx } else { ctx.serial() }, body)
            .map_err(out_of_memory(len))
    }

    /// Overwrites the column-major right-hand sides in `columns` with the solutions of the scaled
    /// system.
    pub fn substitute_scaled(
        &self,
        ctx: &Context,
        transposed: bool,
        columns: &mut [T],
    ) -> Result<()> {
        let Some(RowOrder { rows, .. }) = self.matched.as_deref() else {
            return self.pass(ctx, |control| self.factors.solve(transposed, columns, control));
        };
        let mut moved = memory::collected(columns.iter().copied())?;
        let places = (0..moved.len())
            .step_by(rows.len())
            .flat_map(|start| rows.iter().map(move |row| start + row));
        if !transposed {
            moved.iter_mut().zip(places.clone()).for_each(|(moved, place)| *moved = columns[place]);
        }
        self.pass(ctx, |control| self.factors.solve(transposed, &mut moved, control))?;
        match transposed {
            true => places.zip(moved).for_each(|(place, value)| columns[place] = value),
            false => columns.copy_from_slice(&moved),
        }
        Ok(())
    }

    /// Solves the unscaled system, or its transpose, for the columns of the row-major `b`, without
    /// refinement.
    pub fn substitute(&self, ctx: &Context, transposed: bool, b: &[T], x: &mut [T]) -> Result<()> {
        let scales = self.scales_of(transposed);
        by_blocks(ctx, (scales[0].len(), scales.map(Some)), b, x, &|ctx, columns| {
            self.substitute_scaled(ctx, transposed, columns)
        })
    }

    /// Turns the standard normal columns of the row-major `z` into draws whose covariance is the
    /// inverse.
    pub fn sample(&self, ctx: &Context, matrix: Matrix<T>, z: &[T], x: &mut [T]) -> Result<()> {
        let scales = [None, Some(&self.scales.0[1][..])];
        by_blocks(ctx, (matrix.square.order(), scales), z, x, &|ctx, columns| {
            let is_definite = self.pass(ctx, |control| self.factors.sample(columns, control))?;
            if is_definite { Ok(()) } else { Err(matrix.not_positive_definite()) }
        })
    }

    /// The determinant, as the product of the pivots. The factors must be multifrontal.
    pub fn determinant(&self) -> Result<Determinant> {
        let order = self.scales.0[0].len();
        let mut twos = -self.scales.0.iter().flatten().map(|&scale| exponent(scale)).sum::<i64>();
        let (mut product, mut least_pivot) = (Complex64::ONE, f64::INFINITY);
        let shown = self.factors.determinant(&mut |pivot| {
            least_pivot = least_pivot.min(pivot.size());
            product *= pivot.to_complex();
            twos += exponent(product.size());
            product *= scale_for(product.size());
        });
        assert!(shown.map_err(out_of_memory(order))?, "multifrontal factors were asked for");
        if let Some(matched) = &self.matched
            && is_odd(&matched.rows).map_err(out_of_memory(order))?
        {
            product = -product;
        }
        let modulus = product.norm();
        Ok(Determinant {
            phase: product / modulus,
            log: modulus.ln() + twos as f64 * LN_2,
            least_pivot,
        })
    }

    /// Writes `A⁻ᵀ` on the pattern of `A`. The factors must be multifrontal.
    pub fn selected_inverse(&self, ctx: &Context, matrix: Matrix<T>, out: &mut [T]) -> Result<()> {
        let (matched, len) = (self.matched.as_ref(), self.factors.len().unwrap_or(0));
        let square = matrix.square.reordered(ctx, matched)?;
        memory::check(2.0 * len as f64, size_of::<T>())?;
        let factors = self.factors.clone();
        let pairs = Job::on(square.symmetric(ctx)?)
            .run(ctx, move |control| factors.selected_inverse(control))?;
        let pairs =
            pairs.map_err(out_of_memory(len))?.expect("multifrontal factors were asked for");
        let mirror = square.mirror()?;
        mirror.upper.positions().enumerate().for_each(|(entry, (row, column))| {
            for (side, (row, column)) in [(row, column), (column, row)].into_iter().enumerate() {
                if let Some(out) = out.get_mut(mirror.slots[entry][side] as usize) {
                    let row = matched.map_or(row, |matched| matched.rows[row]);
                    *out = self.scales.apply(pairs[entry][side], row, column);
                }
            }
        });
        Ok(())
    }
}

type Pass<'a, T> = dyn Fn(&Context, &mut [T]) -> Result<()> + Sync + 'a;

/// Applies `pass` to column-major blocks of the columns of the row-major `b`, and writes the
/// results to `x`. The rows are multiplied by the scales `before` on the way in, and by `after` on
/// the way out.
fn by_blocks<T: Field>(
    ctx: &Context,
    (order, [before, after]): (usize, [Option<&[f64]>; 2]),
    b: &[T],
    x: &mut [T],
    pass: &Pass<T>,
) -> Result<()> {
    let (width, scale) = (b.len() / order, |scales: Option<&[f64]>, row: usize| {
        scales.map_or(1.0, |scales| scales[row])
    });
    if width == 1 {
        x.iter_mut().zip(b).enumerate().for_each(|(row, (x, b))| *x = b.scaled(scale(before, row)));
        pass(ctx, x)?;
        x.iter_mut().enumerate().for_each(|(row, x)| *x = x.scaled(scale(after, row)));
        return Ok(());
    }
    let blocks = (0..width).step_by(BLOCK).map(|first| first..width.min(first + BLOCK));
    let (mut columns, (outside, inside)) =
        (memory::zeroed::<T>(b.len())?, ctx.nest(blocks.len(), 4 * BLOCK * order));
    outside.map(parts(&mut columns, blocks.clone().collect(), order), |(block, columns)| {
        ctx.check_interrupt()?;
        for (row, b) in b.chunks_exact(width).enumerate() {
            for (k, b) in b[block.clone()].iter().enumerate() {
                columns[k * order + row] = b.scaled(scale(before, row));
            }
        }
        pass(&inside, columns)
    })?;
    for block in blocks {
        for (row, x) in x.chunks_exact_mut(width).enumerate() {
            block.clone().for_each(|k| x[k] = columns[k * order + row].scaled(scale(after, row)));
        }
    }
    Ok(())
}
