//! Constructors, and conversions between layouts.

use sparsa_base::error::Error;
use sparsa_base::pattern::{Format, Layout};
use sparsa_base::structure::Operand;
use sparsa_core::ops::{self, Assembly};

use crate::argument::Flags;
use crate::declaration::operations;

operations! { |ctx|
    "to_dense" [input: sparse] () {
        plan: ops::to_dense(ctx, input),
        shape: input.clone(),
    }
    "to_sparse" [input] (
        sparse_dim: Option<usize>,
        layout: Option<Layout>,
        blocksize: Option<[usize; 2]>,
        nonzero: Option<Flags> = None,
    ) {
        plan: match (input, nonzero) {
            (Operand::Sparse(a), _) => ops::to_format(ctx, a, sparse_dim, layout, blocksize),
            (Operand::Dense(shape), Some(nonzero)) => {
                ops::to_sparse(ctx, shape, &nonzero.items, sparse_dim, layout, blocksize)
            }
            (Operand::Dense(_), None) => Err(Error::operand("nonzero", "given for a dense input")),
        },
        shape: input.clone(),
        properties: [may_alias],
    }
    "to_flat_coo" [input: sparse] (hybrid: bool) {
        plan: ops::to_flat_coo(ctx, input, hybrid),
        shape: input.clone(),
        properties: [may_alias, keeps_error_name],
    }
    "assemble" [values, target: sparse, incidence: sparse] (
        batch_dims: usize,
        blocks: bool,
        dense: Option<Vec<usize>> = None,
    ) {
        plan: Assembly::restored(ctx, &target.pattern, &incidence.pattern, blocks, dense)?
            .program(ctx, "Assembly", &values.shape(), batch_dims),
        shape: {
            let first_dense = batch_dims + if blocks { 3 } else { 1 };
            [&values[..batch_dims], target, &values[first_dense..]].concat()
        },
        properties: [keeps_error_name],
    }
    "diags" [diagonals @ ..] (
        offsets: Vec<i64>,
        shape: Option<[usize; 2]>,
        layout: Layout,
        blocksize: [usize; 2] = [1, 1],
    ) {
        plan: {
            let diagonals: Vec<_> = diagonals.iter().map(Operand::shape).collect();
            ops::diags(ctx, &diagonals, &offsets, shape, Format::new(layout, blocksize)?)
        },
    }
}
