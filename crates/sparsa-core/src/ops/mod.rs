//! The planners. They hold every rule about shapes and patterns, once for all front ends.
//!
//! Each takes its operands without their values and returns a [`Planned`] operation, whose program
//! takes those operands' arrays in order. A mask has no array.
//! The first argument is a [`Context`](sparsa_base::Context), on whose threads new patterns are built.

mod construct;
pub mod conv;
pub mod edges;
mod einsum;
mod elementwise;
mod indexing;
mod planned;
pub mod planner;
mod product;
mod reduce;
pub mod regroup;
mod shape;

pub use construct::assemble::{Assembly, diags};
pub use construct::convert::{to_dense, to_flat_coo, to_format, to_sparse};
pub use einsum::{adjacent_dims, einsum, einsum_shape, tensordot, tensordot_shape};
pub use elementwise::arithmetic::{arithmetic, broadcast_to, pair_up};
pub use elementwise::mask::{extend, filter, prune, sampled_add, sparse_mask};
pub use indexing::index::{index, index_select, narrow};
pub use indexing::sample::sample_neighbors;
pub use indexing::subscript::{Subscript, index_shape};
pub use indexing::triangle::{diagonal, trace, tril, triu};
pub use indexing::update::{diagonal_scatter, index_put};
pub use planned::Planned;
pub use product::attention::{Scoring, attention, whole_blocks};
pub use product::matmul::{Reduce, matmul, product_batch, product_shape, sampled_matmul};
pub use product::used_slices::Storage;
pub use reduce::choose::{Branch, among_topk, arg_extreme, choose, topk};
pub use reduce::grouping::{Over, Parts, reduced_shape};
pub use reduce::moments::{Variance, prod, std, var};
pub use reduce::norm::{dense_norm, norm, normalize};
pub use reduce::reduction::{Reduction, reduce, softmax};
pub use shape::concat::{block, block_diag, cat, kron, stack};
pub use shape::reshape::{
    flatten, permute, reshape, resolve_shape, squeeze, transpose, transposed_pattern, unsqueeze,
};
