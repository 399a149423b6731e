//! Sparse Cholesky, LDLᴴ, LU and selected inversion on plain slices, built on faer.
//!
//! This is an internal crate of Sparsa, with no stable API. It is separate so that faer's generic
//! code is compiled only once: no entry point is generic.

mod analysis;
mod dense;
mod frontal;
mod lu;
mod ordering;
mod workspace;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use faer::Par;
use faer::dyn_stack::{MemBuffer, StackReq};
use faer::sparse::{FaerError, SymbolicSparseColMatRef};
use faer::traits::ComplexField;
use num_complex::{Complex32, Complex64};

pub use analysis::SymmetricAnalysis;
pub use dense::{Dense, symmetric_eigen};
pub use frontal::is_odd;
pub use lu::LuAnalysis;

/// No node, such as the parent of a root.
const NONE: usize = usize::MAX;

/// Why a factorisation or one of its uses failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Failure {
    /// Memory ran out.
    Memory,
    /// A pivot is zero, or for Cholesky not positive.
    Pivot,
    /// Delayed pivots have made the fronts larger than [`Delays::Limited`] allows.
    Delays,
    /// The stop flag of the [`Control`] was set.
    Stopped,
}

impl From<FaerError> for Failure {
    fn from(_: FaerError) -> Self {
        Self::Memory
    }
}

/// A result whose error is a [`Failure`].
pub type Result<T> = std::result::Result<T, Failure>;

/// A caller's thread pool: `team(n, work)` calls `work` on up to `n` threads, and waits for them.
pub type Team<'a> = dyn Fn(usize, &(dyn Fn(usize) + Sync)) + Sync + 'a;

/// The threads and the stop flag of a computation.
#[derive(Clone, Copy)]
pub struct Control<'a> {
    /// The maximum number of threads.
    pub threads: usize,
    /// The caller's threads, which work on independent subtrees only. With `None`, the current
    /// rayon pool is used, and shares large dense products too.
    pub team: Option<&'a Team<'a>>,
    /// Set to cancel the computation. The loops of this crate poll it; those of faer do not.
    pub stop: &'a AtomicBool,
}

impl Control<'_> {
    fn parallelism(self) -> Par {
        if self.threads > 1 && self.team.is_none() { Par::rayon(self.threads) } else { Par::Seq }
    }

    /// Calls `work` on up to `most` threads.
    fn share(self, most: usize, work: &(dyn Fn() + Sync)) {
        match (self.threads.min(most), self.team) {
            (..=1, _) => work(),
            (threads, Some(team)) => team(threads, &|_| work()),
            (threads, None) => rayon::in_place_scope(|scope| {
                (1..threads).for_each(|_| scope.spawn(|_| work()));
                work();
            }),
        }
    }

    fn check(self) -> Result<()> {
        if self.stop.load(Ordering::Relaxed) { Err(Failure::Stopped) } else { Ok(()) }
    }
}

/// The CSC pattern of a square matrix. Values are given in the order of `rows`.
#[derive(Debug)]
pub struct Columns {
    /// Where each column starts, and where the last ends.
    pub starts: Vec<usize>,
    /// The row of each entry, ascending within a column.
    pub rows: Vec<usize>,
}

impl Columns {
    fn order(&self) -> usize {
        self.starts.len() - 1
    }

    /// The row and the column of each entry.
    pub fn positions(&self) -> impl Iterator<Item = (usize, usize)> + '_ {
        self.starts.windows(2).enumerate().flat_map(|(column, bounds)| {
            self.rows[bounds[0]..bounds[1]].iter().map(move |&row| (row, column))
        })
    }

    fn view(&self) -> SymbolicSparseColMatRef<'_, usize> {
        let order = self.order();
        SymbolicSparseColMatRef::new_checked(order, order, &self.starts, None, &self.rows)
    }
}

/// How the multifrontal method chooses its pivots.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Pivoting {
    /// No pivoting. Every diagonal pivot must be positive.
    Cholesky,
    /// 1×1 and 2×2 pivots on the diagonal of a Hermitian matrix.
    Ldl,
    /// Threshold pivoting: any entry that is at least this fraction of the largest in its column,
    /// preferring the diagonal.
    Lu(f64),
}

impl Pivoting {
    fn is_hermitian(self) -> bool {
        !matches!(self, Self::Lu(_))
    }
}

/// How many columns the multifrontal method may delay because they have no stable pivot.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Delays {
    /// Any number, which may make the factors dense.
    Unlimited,
    /// So few that the fronts stay within a small multiple of their analysed size.
    Limited,
}

/// A factorised matrix.
#[allow(clippy::len_without_is_empty)]
pub trait Factors<T>: Send + Sync {
    /// Overwrites the column-major right-hand sides in `columns` with the solutions for the matrix
    /// or for its transpose. The transpose is not conjugated.
    fn solve(&self, transposed: bool, columns: &mut [T], control: Control) -> Result<()>;

    /// The number of values in the factors, if that is known.
    fn len(&self) -> Option<usize> {
        None
    }

    /// Calls `factor` with numbers whose product is the determinant. Returns false if these factors
    /// do not expose their pivots.
    fn determinant(&self, _factor: &mut dyn FnMut(T)) -> Result<bool> {
        Ok(false)
    }

    /// The transposed inverse at each entry of the analysed upper triangle and at its mirror image,
    /// if these factors are multifrontal.
    fn selected_inverse(&self, _: Control) -> Result<Option<Vec<[T; 2]>>> {
        Ok(None)
    }

    /// Turns standard normal `columns` into draws whose covariance is the inverse. Returns false,
    /// and changes nothing, unless these are Cholesky factors.
    fn sample(&self, _columns: &mut [T], _: Control) -> Result<bool> {
        Ok(false)
    }
}

/// An element type whose matrices can be factorised.
pub trait Factorize: Sized {
    /// Factorises by the multifrontal method. `values` are those of the upper triangle; for LU,
    /// each `A[i, j]` is followed by `A[j, i]`. They must be scaled so that the largest of each row
    /// is near 1.
    fn frontal(
        analysis: &Arc<SymmetricAnalysis>,
        pivoting: Pivoting,
        delays: Delays,
        values: &[Self],
        control: Control,
    ) -> Result<Box<dyn Factors<Self>>>;

    /// Factorises by faer's LU with partial pivoting. A zero pivot may go unreported, and solutions
    /// are then not finite.
    fn lu(
        analysis: &Arc<LuAnalysis>,
        values: &[Self],
        control: Control,
    ) -> Result<Box<dyn Factors<Self>>>;

    /// Writes the row-major product of two dense matrices, on the calling thread.
    fn product(left: Dense<Self>, right: Dense<Self>, out: &mut [Self]) -> Result<()>;
}

macro_rules! factorize {
    ($($type:ty),+) => {$(
        impl Factorize for $type {
            #[inline(never)]
            fn frontal(
                analysis: &Arc<SymmetricAnalysis>,
                pivoting: Pivoting,
                delays: Delays,
                values: &[Self],
                control: Control,
            ) -> Result<Box<dyn Factors<Self>>> {
                Ok(Box::new(frontal::Frontal::new(analysis, pivoting, delays, values, control)?))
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
            fn product(left: Dense<Self>, right: Dense<Self>, out: &mut [Self]) -> Result<()> {
                dense::product(left, right, out)
            }
        }
    )+};
}

factorize!(f32, f64, Complex32, Complex64);

trait Number: ComplexField + bytemuck::Pod {
    /// The modulus, to within a factor of √2.
    fn size(self) -> f64;

    fn real_part(self) -> f64;
}

impl<T: ComplexField<Real: Into<f64>> + bytemuck::Pod> Number for T {
    #[inline(always)]
    fn size(self) -> f64 {
        T::abs1_impl(&self).into()
    }

    #[inline(always)]
    fn real_part(self) -> f64 {
        T::real_part_impl(&self).into()
    }
}

fn scratch(request: StackReq) -> Result<MemBuffer> {
    MemBuffer::try_new(request).map_err(|_| Failure::Memory)
}

fn reserved<T>(capacity: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    items.try_reserve_exact(capacity).map_err(|_| Failure::Memory)?;
    Ok(items)
}

/// Makes room for `more` items.
#[inline]
fn reserve<T>(items: &mut Vec<T>, more: usize) -> Result<()> {
    items.try_reserve(more).map_err(|_| Failure::Memory)
}

/// Makes `items` at least `len` long.
#[inline]
fn grow<T: Clone>(items: &mut Vec<T>, len: usize, value: T) -> Result<()> {
    if len > items.len() {
        items.try_reserve_exact(len - items.len()).map_err(|_| Failure::Memory)?;
        items.resize(len, value);
    }
    Ok(())
}

fn filled<T: Clone>(len: usize, value: T) -> Result<Vec<T>> {
    let mut items = Vec::new();
    grow(&mut items, len, value).map(|()| items)
}

fn copied<T: Clone>(items: &[T]) -> Result<Vec<T>> {
    let mut copy = reserved(items.len())?;
    copy.extend_from_slice(items);
    Ok(copy)
}
