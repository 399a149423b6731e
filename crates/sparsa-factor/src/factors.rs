//! The interface of a factorised matrix, and the choices of pivoting.

use crate::control::{Control, Result};
use crate::number::Number;

/// How the multifrontal method chooses its pivots.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Pivoting {
    /// No pivoting. Every diagonal pivot must be positive.
    Cholesky,
    /// 1×1 and 2×2 pivots on the diagonal of a Hermitian matrix.
    Ldl,
    /// The same for a complex symmetric matrix, with no conjugation.
    Symmetric,
    /// Threshold pivoting: any entry that is at least this fraction of the largest in its column,
    /// preferring the diagonal.
    Lu(f64),
}

impl Pivoting {
    /// Whether one triangle determines the other.
    #[inline(always)]
    pub fn is_symmetric(self) -> bool {
        !matches!(self, Self::Lu(_))
    }

    /// Whether the upper triangle is the conjugate of the lower.
    #[inline(always)]
    pub(crate) fn conjugates<T: Number>(self) -> bool {
        !T::IS_REAL && matches!(self, Self::Cholesky | Self::Ldl)
    }

    /// The mirror image of an entry.
    #[inline(always)]
    pub(crate) fn image<T: Number>(self, value: T) -> T {
        if self.conjugates::<T>() { T::conj_impl(&value) } else { value }
    }

    /// A diagonal entry. If the matrix is Hermitian, its imaginary part is only rounding error.
    #[inline(always)]
    pub(crate) fn diagonal<T: Number>(self, value: T) -> T {
        if self.conjugates::<T>() { T::from_real_impl(&T::real_part_impl(&value)) } else { value }
    }

    /// The least size of a pivot, relative to the largest entry in its column.
    pub(crate) fn threshold(self) -> f64 {
        match self {
            Self::Cholesky => 0.0,
            Self::Ldl | Self::Symmetric => 0.01,
            Self::Lu(threshold) => threshold,
        }
    }

    /// The least relative size of a pivot that is taken without looking for a 2×2 one.
    pub(crate) fn preferred(self) -> f64 {
        if matches!(self, Self::Ldl | Self::Symmetric) { 0.1 } else { self.threshold() }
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

    /// The number of entries of the triangular factors, counting the diagonal once, if that is known.
    fn entries(&self) -> Option<usize> {
        None
    }

    /// The number of negative eigenvalues, if these are the factors of a Hermitian matrix.
    fn negative_pivots(&self) -> Option<usize> {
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
