//! Sparse Cholesky, LU and selected inversion on plain slices, through faer.
//!
//! This crate serves `sparsa-core`, where it is also tested; it is not a stable API. It stands
//! apart so that faer's generic code is compiled once, here: no entry point is generic.

mod cholesky;
mod diagonal;
mod lu;
mod panels;
mod selected;
mod workspace;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use faer::Par;
use faer::dyn_stack::{MemBuffer, StackReq};
use faer::sparse::{FaerError, SymbolicSparseColMatRef};
use faer::traits::{ComplexField, RealField};
use num_complex::{Complex32, Complex64};

pub use lu::LuAnalysis;
pub use panels::SymmetricAnalysis;

/// Why a factorisation or one of its uses failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Failure {
    /// Memory ran out.
    Memory,
    /// A pivot is unfit: not positive for Cholesky, and zero or too small for LU.
    Pivot,
    /// The flag of the [`Control`] was raised.
    Stopped,
}

impl From<FaerError> for Failure {
    fn from(_: FaerError) -> Self {
        Self::Memory
    }
}

/// A result whose error is a [`Failure`].
pub type Result<T> = std::result::Result<T, Failure>;

/// How a long step runs.
#[derive(Debug, Clone, Copy)]
pub struct Control<'a> {
    /// How many threads it may use. More than one means the rayon pool in which it is called.
    pub threads: usize,
    /// Asks it to give up. The loops of this crate poll it; those of faer cannot.
    pub stop: &'a AtomicBool,
}

impl Control<'_> {
    fn parallelism(self) -> Par {
        if self.threads > 1 { Par::rayon(self.threads) } else { Par::Seq }
    }

    fn check(self) -> Result<()> {
        if self.stop.load(Ordering::Relaxed) { Err(Failure::Stopped) } else { Ok(()) }
    }
}

/// The pattern of a square matrix, by columns. Values are given in the order of `rows`.
#[derive(Debug)]
pub struct Columns {
    /// Where each column starts, and where the last ends.
    pub starts: Vec<usize>,
    /// The row of each entry, rising within a column.
    pub rows: Vec<usize>,
}

impl Columns {
    fn order(&self) -> usize {
        self.starts.len() - 1
    }

    fn view(&self) -> SymbolicSparseColMatRef<'_, usize> {
        let order = self.order();
        SymbolicSparseColMatRef::new_checked(order, order, &self.starts, None, &self.rows)
    }
}

/// A factorised matrix.
pub trait Factors<T>: Send + Sync {
    /// Overwrites `columns`, right-hand sides laid end to end, with the solutions for the matrix or
    /// for its transpose. The transpose is not conjugated.
    fn solve(&self, transposed: bool, columns: &mut [T]) -> Result<()>;

    /// By what factor the choice of pivots is known to have amplified rounding errors.
    fn growth(&self) -> f64 {
        1.0
    }

    /// Gives `factor` numbers whose product is the determinant, if these factors show their pivots.
    /// Returns whether they do.
    fn determinant(&self, factor: &mut dyn FnMut(T)) -> bool;

    /// The transposed inverse at each entry of the analysed upper triangle and at its mirror image,
    /// if the pivots are on the diagonal.
    fn selected_inverse(&self, _: Control) -> Result<Option<Vec<[T; 2]>>> {
        Ok(None)
    }
}

/// A type of which matrices can be factorised.
pub trait Factorize: Sized {
    /// Factorises the Hermitian matrix whose upper triangle has these values.
    fn cholesky(
        analysis: &Arc<SymmetricAnalysis>,
        values: &[Self],
        control: Control,
    ) -> Result<Box<dyn Factors<Self>>>;

    /// Factorises with pivots on the diagonal, unless they are unstable. `pairs` holds each entry of
    /// the upper triangle and its mirror image, scaled so that the largest of a row are near 1.
    fn diagonal_lu(
        analysis: &Arc<SymmetricAnalysis>,
        pairs: &[[Self; 2]],
        control: Control,
    ) -> Result<Box<dyn Factors<Self>>>;

    /// Factorises with partial pivoting. A zero pivot may pass, and then solutions are not finite.
    fn lu(
        analysis: &Arc<LuAnalysis>,
        values: &[Self],
        control: Control,
    ) -> Result<Box<dyn Factors<Self>>>;

    /// Like [`Self::lu`], but the factors show their pivots, and none is zero. It uses no dense
    /// blocks, so it is slower where there is much fill.
    fn lu_with_pivots(analysis: &LuAnalysis, values: &[Self]) -> Result<Box<dyn Factors<Self>>>;
}

macro_rules! factorize {
    ($($type:ty),+) => {$(
        impl Factorize for $type {
            #[inline(never)]
            fn cholesky(
                analysis: &Arc<SymmetricAnalysis>,
                values: &[Self],
                control: Control,
            ) -> Result<Box<dyn Factors<Self>>> {
                Ok(Box::new(cholesky::Cholesky::new(analysis, values, control)?))
            }

            #[inline(never)]
            fn diagonal_lu(
                analysis: &Arc<SymmetricAnalysis>,
                pairs: &[[Self; 2]],
                control: Control,
            ) -> Result<Box<dyn Factors<Self>>> {
                Ok(Box::new(diagonal::DiagonalLu::new(analysis, pairs, control)?))
            }

            #[inline(never)]
            fn lu(
                analysis: &Arc<LuAnalysis>,
                values: &[Self],
                control: Control,
            ) -> Result<Box<dyn Factors<Self>>> {
                Ok(Box::new(lu::Lu::new(analysis, values, control)?))
            }

            #[inline(never)]
            fn lu_with_pivots(
                analysis: &LuAnalysis,
                values: &[Self],
            ) -> Result<Box<dyn Factors<Self>>> {
                Ok(Box::new(lu::OpenLu::new(analysis, values)?))
            }
        }
    )+};
}

factorize!(f32, f64, Complex32, Complex64);

trait Number: ComplexField + Copy + 'static {
    /// The modulus, to within a factor of √2.
    fn size(self) -> f64;

    /// The gap between 1 and the next number.
    fn epsilon() -> f64;
}

impl<T: ComplexField<Real: Into<f64>> + Copy + 'static> Number for T {
    #[inline(always)]
    fn size(self) -> f64 {
        T::abs1_impl(&self).into()
    }

    fn epsilon() -> f64 {
        T::Real::epsilon_impl().into()
    }
}

fn scratch(request: StackReq) -> Result<MemBuffer> {
    MemBuffer::try_new(request).map_err(|_| Failure::Memory)
}

fn filled<T: Clone>(len: usize, value: T) -> Result<Vec<T>> {
    let mut items = Vec::new();
    items.try_reserve_exact(len).map_err(|_| Failure::Memory)?;
    items.resize(len, value);
    Ok(items)
}

fn copied<T: Clone>(items: &[T]) -> Result<Vec<T>> {
    let mut copy = Vec::new();
    copy.try_reserve_exact(items.len()).map_err(|_| Failure::Memory)?;
    copy.extend_from_slice(items);
    Ok(copy)
}
