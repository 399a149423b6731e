//! Sparse tensors whose derivatives are right, stay sparse, and are fast on a CPU.
//!
//! A [`SparseTensor`] is a shared [`Pattern`] and a dense [`Tensor`] of values. Every operation has
//! derivatives of any order, in forward and reverse mode and in every [`Layout`]. The gradient of a
//! sparse tensor has exactly its pattern, and nothing dense in the sparse shape is ever formed
//! unless it is the result that you ask for.
//!
//! ```
//! use sparsa::{SparseTensor, Tensor, grad};
//!
//! // [[2, ·],
//! //  [·, 5]]
//! let a = SparseTensor::csr(&[0, 1, 2], &[0, 1], &Tensor::new([2.0, 5.0])?, None)?;
//! let x = Tensor::new([3.0, 7.0])?;
//!
//! let (da, dx) = grad(|(a, x)| a.matmul(x)?.sum(..), &(a.clone(), x))?;
//! assert_eq!(da.pattern(), a.pattern());
//! assert_eq!(da.values().to_vec::<f64>()?, [3.0, 7.0]);
//! assert_eq!(dx.to_vec::<f64>()?, [2.0, 5.0]);
//! # Ok::<(), sparsa::Error>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | build a sparse tensor | [`SparseTensor::coo`], [`SparseTensor::csr`], [`Assembly`], [`Tensor::to_sparse`], [`load`] |
//! | differentiate a function | [`grad`], [`vjp`], [`jvp`], [`jacobian`], [`hessian`], [`hvp`], over any [`Tree`](trait@Tree) |
//! | get a sparse derivative of a dense function | [`sparse_jacobian`], [`sparse_hessian`] |
//! | differentiate as in PyTorch | [`Tensor::requires_grad`], [`Tensor::backward`], [`no_grad`] |
//! | solve a linear system | [`linalg`] |
//! | train | [`optim`], [`sparse_grad`], [`Rng`], [`Tensor::dropout`], [`Tensor::cross_entropy`] |
//! | save a model and its optimiser | [`save_tree`], [`load_tree`], [`#[derive(Tree)]`](trait@Tree) |
//! | sample or partition a graph | [`SparseTensor::sample_neighbors`], [`sampling`], [`SparseTensor::partition`] |
//! | add an operation | [`CustomOp`], [`gradcheck`] |
//! | run the kernels under another framework | [`plan`] |
//!
//! Bad input is an [`Error`] that names the operation, the argument and the value; so is a
//! derivative that cannot be given. Only the operators `+ - * /` panic, with the same message.
//!
//! Tensors are immutable, `Send` and `Sync`. Large operations use every core, or as many as the
//! environment variable `SPARSA_NUM_THREADS` says, and give the same bits for any number of them.

/// Calls a macro with the type parameters and field numbers of each tuple of up to six items.
macro_rules! for_each_tuple {
    ($each:ident) => {
        $each!(A 0);
        $each!(A 0, B 1);
        $each!(A 0, B 1, C 2);
        $each!(A 0, B 1, C 2, D 3);
        $each!(A 0, B 1, C 2, D 3, E 4);
        $each!(A 0, B 1, C 2, D 3, E 4, F 5);
    };
}

mod array;
mod attention;
mod caches;
#[cfg(feature = "io")]
mod checkpoint;
mod contraction;
mod conv;
mod dense_ops;
mod dims;
mod display;
mod dtype;
mod edges;
mod engine;
mod index;
#[cfg(any(feature = "faer", feature = "nalgebra-sparse", feature = "sprs"))]
mod interop;
#[cfg(feature = "linalg")]
pub mod linalg;
mod operand;
mod operators;
pub mod optim;
pub mod plan;
mod planned;
mod random;
pub mod sampling;
mod setting;
mod sparse;
pub mod sparse_grad;
mod tensor;
mod transform;

pub use attention::{Attention, attention, window_mask};
pub use caches::{CacheInfo, cache_info, clear_caches, set_cache_budget};
#[cfg(feature = "io")]
pub use checkpoint::{load_tree, save_tree};
pub use contraction::{einsum, tensordot};
pub use conv::{Conv, conv, conv_transpose, max_pool, voxelize};
pub use dense_ops::CustomOp;
pub use dims::{Dims, KeepDim};
pub use dtype::{Element, Integer};
pub use edges::{MessagePassing, edge_dot, gather_mm, propagate, scatter, scatter_softmax};
pub use engine::no_grad;
pub use index::{Index, Indices};
pub use ndarray;
pub use operand::{AnyTensor, DenseOperand, Mask, Operand, SparseOperand, TensorOperand};
pub use random::Rng;
#[doc(inline)]
pub use sparsa_base::DType;
pub use sparsa_base::element::{Complex32, Complex64, bf16, f16};
pub use sparsa_base::{Error, ErrorKind, Layout, Result};
pub use sparsa_core::jacobian::coloring::JacobianMode;
pub use sparsa_core::ops::Reduce;
pub use sparsa_core::ops::edges::Activation;
pub use sparsa_core::primitive::edges::Combine;
pub use sparsa_derive::Tree;
pub use sparse::{Assembly, Pattern, SparseTensor};
#[cfg(feature = "io")]
pub use sparse::{load, save};
pub use tensor::{Data, Gradients, Tensor};
pub use transform::{
    Gradcheck, Pullback, SparseDerivative, Tree, Walker, grad, gradcheck, hessian, hvp, jacobian,
    jvp, ravel, sparse_hessian, sparse_jacobian, unravel, value_and_grad, vjp,
};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct Guide;
