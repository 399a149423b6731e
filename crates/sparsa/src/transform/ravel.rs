//! A tree of tensors as one vector.

use super::tree::{Flat, Tree};
use crate::{Error, Result, Tensor};

/// The elements of the tensors of `tree`, joined into a vector in the tree's order. A sparse tensor counts as its
/// stored values.
///
/// With [`unravel`], it gives a function of several tensors a [`sparse_jacobian`](crate::sparse_jacobian):
///
/// ```
/// # use sparsa::{Tensor, ravel, sparse_jacobian, unravel};
/// let point = (Tensor::new([1.0, 2.0])?, Tensor::new(3.0)?);
/// let f = |x: &Tensor| unravel(&point, x).and_then(|(a, b)| a.mul(b));
/// let j = sparse_jacobian(f).at(&ravel(&point)?)?;
/// assert_eq!(j.to_dense()?.to_vec::<f64>()?, [3.0, 0.0, 1.0, 0.0, 3.0, 2.0]);
/// # Ok::<(), sparsa::Error>(())
/// ```
pub fn ravel(tree: &impl Tree) -> Result<Tensor> {
    let mut parts = Flat::of(tree)?.values().map(Tensor::flatten).collect::<Result<Vec<_>>>()?;
    match parts.len() {
        0 => Err(Error::tree("a tree", "it must hold a tensor")),
        _ if parts.iter().any(|own| own.dtype() != parts[0].dtype()) => {
            Err(Error::tree("a tree", "its tensors must have one dtype"))
        }
        1 => Ok(parts.remove(0)),
        _ => Tensor::cat(&parts, 0),
    }
}

/// The inverse of [`ravel`]: a tree with the structure of `like`, and the elements of `vector`.
pub fn unravel<T: Tree>(like: &T, vector: &Tensor) -> Result<T> {
    let (flat, mut start) = (Flat::of(like)?, 0);
    let len = flat.values().map(Tensor::numel).sum::<usize>();
    if vector.shape() != [len] {
        return Err(Error::shape(
            "the vector",
            vector.shape(),
            format!("the tree has {len} elements"),
        ));
    }
    let parts = flat.values().map(|own| {
        start += own.numel();
        match own.numel() == len {
            true => vector.reshaped(own.shape()),
            false => vector
                .narrow(0, (start - own.numel()) as _, own.numel() as _)?
                .reshaped(own.shape()),
        }
    });
    Ok(Flat::rebuild(like, parts.collect::<Result<_>>()?))
}
