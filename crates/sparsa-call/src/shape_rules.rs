//! Parts of shape rules that operations on different subjects share.
//!
//! A shape rule gives the shape of an operation's result from the shapes of its operands, so that one
//! compiled graph serves many sizes. It is generic over [`Size`], like the functions of `shape` and
//! `ops` with which the planners compute shapes, and it uses those where it can. It validates nothing:
//! it runs only on operands that the planner has accepted.

use sparsa_base::error::Result;
use sparsa_base::shape::{self, Size};

/// Guards on sizes that the planner needs to be equal, so that the compiler knows that they are.
pub fn require_equal<S: Size>(left: &[S], right: &[S]) {
    let _ = left == right;
}

/// The shape to which all `shapes` broadcast.
pub fn broadcast<S: Size>(shapes: impl IntoIterator<Item: AsRef<[S]>>) -> Result<Vec<S>> {
    shapes.into_iter().try_fold(Vec::new(), |all, each| shape::broadcast(&all, each.as_ref()))
}

/// All but the last `count` dimensions.
pub fn leading<S>(shape: &[S], count: usize) -> &[S] {
    &shape[..shape.len().saturating_sub(count)]
}

/// `shape` with another `size` along `dim`.
pub fn with_size<S: Size>(shape: &[S], dim: i64, size: S) -> Result<Vec<S>> {
    let mut result = shape.to_vec();
    result[shape::dim(dim, shape.len())?] = size;
    Ok(result)
}

/// `shape` with a new dimension of this `size` at `dim`.
pub fn with_new_dim<S: Size>(shape: &[S], dim: i64, size: usize) -> Result<Vec<S>> {
    let mut result = shape.to_vec();
    result.insert(shape::dim(dim, shape.len() + 1)?, size.into());
    Ok(result)
}

/// The sum of `sizes`. A symbolic size has no arithmetic, so several terms become constants.
pub fn sum<S: Size>(sizes: impl IntoIterator<Item = S>) -> S {
    match sizes.into_iter().collect::<Vec<_>>()[..] {
        [only] => only,
        ref terms => terms.iter().map(|term| term.constant()).fold(0, usize::saturating_add).into(),
    }
}

/// The product of `sizes`. Several factors other than 1 become constants.
pub fn product<S: Size>(sizes: &[S]) -> S {
    match sizes.iter().filter(|size| !size.is_one()).collect::<Vec<_>>()[..] {
        [&only] => only,
        ref all => all.iter().map(|size| size.constant()).fold(1, usize::saturating_mul).into(),
    }
}
