//! What a search needs of the map whose eigenvalues it finds.

use sparsa_base::error::Result;
use sparsa_base::executor::Context;

/// A linear map that is self-adjoint in the inner product of some `M`.
pub(super) trait Operator<W> {
    /// The length of a vector.
    fn order(&self) -> usize;
    /// Applies the operator. `vector` is `[v, M v]`.
    fn apply(&self, ctx: &Context, vector: [&[W]; 2], out: &mut [W]) -> Result<()>;
    /// `M v`, called the *dual* of `v`, or `None` if `M` is the identity.
    fn dual(&self, ctx: &Context, vector: &[W]) -> Result<Option<Vec<W>>>;
    /// Scales a random vector so that each unknown has about the same share of its `M`-norm.
    fn balance(&self, _vector: &mut [W]) -> Result<()> {
        Ok(())
    }
    /// Whether the operator is a linear solve. With a nearly singular system, its errors far exceed
    /// [`Self::noise`].
    fn is_inverse(&self) -> bool {
        false
    }
    /// The rounding error of one application. `here` is the largest eigenvalue of this round, and
    /// `overall` the largest of all.
    fn noise(&self, here: f64, overall: f64) -> f64;
    /// The magnitude of the terms summed in applying the operator to `vector`, ignoring
    /// cancellation.
    fn reach(&self, vector: &[W]) -> f64;
    /// The interval of eigenvalues that cannot be distinguished from the `ritz` value, whose vector
    /// is `vector`.
    fn tie(&self, ritz: Ritz, vector: &[W]) -> [f64; 2];
}

/// A Ritz value: an approximate eigenvalue of the operator.
#[derive(Debug, Clone, Copy)]
pub(super) struct Ritz {
    pub value: f64,
    /// The norm of its residual, not counting rounding errors.
    pub residual: f64,
    /// The magnitude to which its rounding errors are proportional.
    pub scale: f64,
}
