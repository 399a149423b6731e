//! Reductions, softmax and top-k.

use sparsa_base::element::DType;
use sparsa_base::error::{Error, Result};
use sparsa_base::shape::{self, Size};
use sparsa_base::structure::{Operand, Structure};
use sparsa_core::ops::{self, Over, Parts, Reduction, Variance};
use sparsa_core::primitive::product::Extreme;

use crate::argument::Dims;
use crate::declaration::operations;
use crate::parameter::{Unused, parameter_group};
use crate::shape_rules::{with_new_dim, with_size};

/// The `dim` and `keepdim` with which the arguments of a reduction start.
struct ReducedDims {
    dims: Vec<i64>,
    keepdim: bool,
}

parameter_group!(ReducedDims, (dim: Option<Dims>, keepdim: bool) => ReducedDims {
    dims: dim.unwrap_or_default().0,
    keepdim,
});

parameter_group!(Variance, (correction: f64, stored: bool) => Variance { correction, stored });

impl ReducedDims {
    fn over(&self, stays_sparse: bool) -> Over<'_> {
        Over { dims: Some(&self.dims), keepdim: self.keepdim, stays_sparse }
    }

    fn shape<S: Size>(&self, input: &[S]) -> Result<Vec<S>> {
        ops::reduced_shape(input, &self.dims, self.keepdim)
    }
}

operations! { |ctx|
    // Only stored graphs set `stays_sparse`: the first release built its norms from `sum` and `amax`.
    "sum" [input: sparse] (
        dims: ReducedDims,
        _: Unused = Unused,
        _: Unused = Unused,
        stays_sparse: bool = false,
    ) {
        plan: ops::reduce(ctx, input, Reduction::Sum, dims.over(stays_sparse)),
        shape: dims.shape(input)?,
    }
    "mean" [input: sparse] (dims: ReducedDims, stored: bool) {
        plan: ops::reduce(ctx, input, Reduction::Mean { stored }, dims.over(false)),
        shape: dims.shape(input)?,
    }
    "amax" [input: sparse] (
        dims: ReducedDims,
        stored: bool,
        _: Unused = Unused,
        stays_sparse: bool = false,
    ) {
        plan: {
            let reduction = Reduction::Extreme { extreme: Extreme::Max, stored };
            ops::reduce(ctx, input, reduction, dims.over(stays_sparse))
        },
        shape: dims.shape(input)?,
    }
    "amin" [input: sparse] (dims: ReducedDims, stored: bool) {
        plan: {
            let reduction = Reduction::Extreme { extreme: Extreme::Min, stored };
            ops::reduce(ctx, input, reduction, dims.over(false))
        },
        shape: dims.shape(input)?,
    }
    "logsumexp" [input: sparse] (dims: ReducedDims) {
        plan: ops::reduce(ctx, input, Reduction::LogSumExp, dims.over(false)),
        shape: dims.shape(input)?,
    }
    "prod" [input: sparse] (dims: ReducedDims, stored: bool) {
        plan: ops::prod(ctx, input, dims.over(false), stored),
        shape: dims.shape(input)?,
    }
    "var" [input: sparse, imag @ ..] (dims: ReducedDims, variance: Variance) {
        plan: ops::var(ctx, input, parts(input, imag)?, dims.over(false), variance),
        shape: variance_shape(input, &dims, variance)?,
    }
    "std" [input: sparse, imag @ ..] (dims: ReducedDims, variance: Variance) {
        plan: ops::std(ctx, input, parts(input, imag)?, dims.over(false), variance),
        shape: variance_shape(input, &dims, variance)?,
    }
    "norm" [input: sparse, imag @ ..] (dims: ReducedDims, p: f64) {
        plan: ops::norm(ctx, input, parts(input, imag)?, p, dims.over(false)),
        shape: dims.shape(input)?,
    }
    "normalize" [input: sparse, imag @ ..] (dim: Option<Dims>, p: f64, eps: f64, stacks: bool = false) {
        plan: {
            let dims = dim.as_ref().map(|dims| &dims.0[..]);
            ops::normalize(ctx, input, parts(input, imag)?, p, dims, eps, stacks)
        },
        shape: if stacks { with_new_dim(input, 0, 1 + imag.len())? } else { input.clone() },
    }
    "softmax" [input: sparse] (dim: Option<Dims>) {
        plan: ops::softmax(ctx, input, &dim.unwrap_or_default().0, false),
        shape: input.clone(),
    }
    "log_softmax" [input: sparse] (dim: Option<Dims>) {
        plan: ops::softmax(ctx, input, &dim.unwrap_or_default().0, true),
        shape: input.clone(),
    }
    "argmax" [input: sparse] (dim: Option<i64>, keepdim: bool, dtype: DType) {
        plan: ops::arg_extreme(ctx, input, (Extreme::Max, dim, keepdim), dtype),
        shape: ops::reduced_shape(input, dim.as_slice(), keepdim)?,
    }
    "argmin" [input: sparse] (dim: Option<i64>, keepdim: bool, dtype: DType) {
        plan: ops::arg_extreme(ctx, input, (Extreme::Min, dim, keepdim), dtype),
        shape: ops::reduced_shape(input, dim.as_slice(), keepdim)?,
    }
    "topk" [input: sparse] (k: usize, dim: i64, largest: bool, index_dtype: Option<DType> = None) {
        plan: ops::topk(ctx, input, (k, dim, extreme(largest)), index_dtype),
        shape: with_size(input, dim, k.into())?,
    }
    "keep_topk" [input: sparse] (k: usize, dim: i64, largest: bool) {
        plan: ops::among_topk(ctx, input, (k, dim, extreme(largest))),
        shape: input.clone(),
    }
}

/// An operation with a real result takes a complex tensor as two operands: `real`, and one in `imag`.
pub(super) fn parts(real: &Structure, imag: &[Operand]) -> Result<Parts> {
    match imag {
        [] => Ok(Parts::Real),
        [Operand::Sparse(imag)] if imag == real => Ok(Parts::Complex),
        _ => Err(Error::operand("the operands", "one tensor or its two parts")),
    }
}

fn extreme(largest: bool) -> Extreme {
    if largest { Extreme::Max } else { Extreme::Min }
}

/// With no more terms than `correction` the variance is not finite, and so dense. Where the result could
/// otherwise be sparse, this guards on which side of `correction` each reduced size lies.
fn variance_shape<S: Size>(
    input: &[S],
    reduced: &ReducedDims,
    Variance { correction, stored }: Variance,
) -> Result<Vec<S>> {
    /// Guards are equalities, so a lower bound takes one for each size that it excludes.
    const MOST_EXCLUDED: usize = 8;
    if !stored && input.len() >= reduced.dims.len() + 2 {
        let bound = correction as usize;
        for size in shape::select(input, &shape::dims(&reduced.dims, input.len())?) {
            if size.example() <= bound || bound > MOST_EXCLUDED {
                size.constant();
            } else {
                (2..=bound).for_each(|excluded| _ = size == excluded.into());
            }
        }
    }
    reduced.shape(input)
}
