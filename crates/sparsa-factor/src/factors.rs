//! The interface of a factorised matrix, and the choices of pivoting.

use crate::control::{Control, Result};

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
    pub(crate) fn is_hermitian(self) -> bool {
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
