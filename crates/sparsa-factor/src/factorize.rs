//! The entry points, compiled here for each element type.

use std::sync::Arc;

use num_complex::{Complex32, Complex64};

use crate::analysis::SymmetricAnalysis;
use crate::control::{Control, Result};
use crate::dense::Dense;
use crate::factors::{Delays, Factors, Pivoting};
use crate::lu::LuAnalysis;
use crate::{dense, frontal, lu};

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

    /// [`Self::frontal`] for several matrices at once, in the lanes of vector registers, and with the
    /// same results. A matrix that is too large for that, or needs pivoting, gets `None`.
    fn together(
        analysis: &Arc<SymmetricAnalysis>,
        pivoting: Pivoting,
        values: &[&[Self]],
        control: Control,
    ) -> Result<Vec<Option<Box<dyn Factors<Self>>>>>;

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
            fn together(
                analysis: &Arc<SymmetricAnalysis>,
                pivoting: Pivoting,
                values: &[&[Self]],
                control: Control,
            ) -> Result<Vec<Option<Box<dyn Factors<Self>>>>> {
                let each = frontal::Frontal::if_small(analysis, pivoting, values, control)?.into_iter();
                Ok(each.map(|own| own.map(|own| Box::new(own) as _)).collect())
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
