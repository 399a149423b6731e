//! The element types, as the kernels see them.

use faer::traits::ComplexField;
use sparsa_base::simd::Vectorised;

pub(crate) trait Number: ComplexField + Vectorised {
    /// The modulus, to within a factor of √2.
    fn size(self) -> f64;

    fn real_part(self) -> f64;
}

impl<T: ComplexField<Real: Into<f64>> + Vectorised> Number for T {
    #[inline(always)]
    fn size(self) -> f64 {
        T::abs1_impl(&self).into()
    }

    #[inline(always)]
    fn real_part(self) -> f64 {
        T::real_part_impl(&self).into()
    }
}
