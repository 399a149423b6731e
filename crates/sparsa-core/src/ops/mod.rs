//! The planners: every rule about shapes and patterns, once, for all front ends.
//!
//! Each takes its operands without their values and returns a [`Planned`] operation, whose program
//! takes those operands' arrays in order. A mask has no array.
//! The first argument is a [`Context`](crate::Context), on whose threads new patterns are built.

mod attention;
mod build;
mod builder;
mod choose;
mod concat;
mod convert;
mod derivative;
mod einsum;
mod elementwise;
mod grouping;
mod index;
mod linalg;
mod mask;
mod matmul;
mod moments;
mod planned;
mod reduce;
mod regroup;
mod reshape;
mod search;
mod select;
mod sparse_matmul;
mod subscript;
mod triangle;
mod update;

pub use attention::{Scoring, attention, whole_blocks};
pub use build::{Assembly, diags};
pub use choose::{Branch, among_topk, arg_extreme, choose, topk};
pub use concat::{block, block_diag, cat, kron, stack};
pub use convert::{to_dense, to_flat_coo, to_format, to_sparse};
pub use derivative::{decompress, newton, probe, root, root_step, underived, verdict};
pub use einsum::{adjacent_dims, einsum, tensordot};
pub use elementwise::{arithmetic, broadcast_to, pair_up};
pub use grouping::Over;
pub use index::{index, index_select, narrow};
pub use linalg::{
    Extras, eigsh, expm_multiply, factorize, logdet, lstsq, sample, selected_inverse, slogdet,
    solve, solve_triangular, svds,
};
pub use mask::{extend, filter, prune, sampled_add, sparse_mask};
pub use matmul::{Reduce, matmul, product_batch, sampled_matmul};
pub use moments::{prod, var};
pub use planned::Planned;
pub use reduce::{Reduction, reduce, softmax};
pub use reshape::{flatten, permute, reshape, resolve_shape, squeeze, transpose, unsqueeze};
pub use subscript::Subscript;
pub use triangle::{diagonal, trace, tril, triu};
pub use update::{diagonal_scatter, index_put};
