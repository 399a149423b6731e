//! Convolutions and pooling of tensors of the shape `(batch, *space, channels)`, whose channels are dense.

mod map;
mod voxels;
mod window;

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::pattern::{Entries, Layout, Pattern};
use sparsa_base::structure::{Operand, Structure};
use sparsa_base::typing::Typing;
use sparsa_base::{memory, shape};
pub use voxels::voxels;
pub use window::Window;

use self::map::{kernel_map, reached};
use self::window::{Axis, for_each_dim, key_of};
use super::planner::{Planner, Sparse, plan};
use super::{Planned, Reduce, Storage, matmul};
use crate::dense::Arithmetic;
use crate::program::Var;

/// The operands of a convolution, in their order.
#[derive(Debug, Clone, Copy)]
pub struct Filter<'a> {
    /// The input.
    pub x: &'a Structure,
    /// The shape of the weight.
    pub weight: &'a [usize],
    /// The shape of the bias, if there is one.
    pub bias: Option<&'a [usize]>,
}

/// The sizes of space in `x`, and its channels.
fn split_shape(x: &Structure) -> Result<(Vec<usize>, usize)> {
    match x.shape()[..] {
        [_, ref space @ .., channels] if (1..=3).contains(&space.len()) && !x.dense.is_empty() => {
            Ok((space.to_vec(), channels))
        }
        _ => Err(Error::shape(
            "x",
            &x.shape(),
            "it must be (batch, *space, channels), with 1 to 3 dimensions of space and dense channels, as `to_sparse(dense, sparse_dim=dense.ndim - 1)` gives",
        )),
    }
}

impl Planner<'_> {
    /// `x` in COO, with its first `dims` dimensions sparse.
    fn on_grid(&mut self, x: Sparse, dims: usize) -> Result<Sparse> {
        let x = self.absorb(x, 0..dims)?;
        self.convert(x, Layout::Coo.into())
    }

    /// Declares the operands of a `filter`, whose weight has its input channels along this `axis`. Returns the input
    /// on its grid, a row for each element of the kernel with its `[fine, coarse]` matrix, that shape, and the bias.
    fn filter(
        &mut self,
        filter: Filter,
        axis: usize,
    ) -> Result<(Sparse, Var, [usize; 2], Option<Var>)> {
        let (x, weight, bias) = (
            self.sparse(filter.x),
            self.dense(filter.weight),
            filter.bias.map(|own| self.dense(own)),
        );
        let ((space, channels), sizes) = (split_shape(filter.x)?, filter.weight);
        if sizes.len() != space.len() + 2 || sizes[axis] != channels {
            let rules = [
                "x must be (batch, *space, in), and weight (in, out, *kernel)",
                "x must be (batch, *space, in), and weight (out, in, *kernel)",
            ];
            return Err(Error::mismatch(&filter.x.shape(), sizes, rules[axis]));
        }
        if let Some(bias) = filter.bias.filter(|&own| own != [sizes[1 - axis]]) {
            return Err(Error::mismatch(
                sizes,
                bias,
                "bias needs a number for each output channel",
            ));
        }
        (self.typing, self.is_product) = (Typing::Accumulate, true);
        let elements = shape::count(&sizes[2..])?;
        let matrices = self.permute(&weight.reshaped([sizes[0], sizes[1], elements]), &[2, 1, 0]);
        Ok((
            self.on_grid(x, space.len() + 1)?,
            matrices.reshaped([elements, sizes[0] * sizes[1]]),
            [sizes[1], sizes[0]],
            bias,
        ))
    }

    /// The tensor with these `rows` on `pattern`, plus any `bias`.
    fn biased(&mut self, pattern: Pattern, mut rows: Var, bias: Option<Var>) -> Result<Sparse> {
        let channels = rows.shape[1];
        if let Some(bias) = bias {
            rows = self.arithmetic(Arithmetic::Add, &rows, &bias.reshaped([1, channels]))?;
        }
        Ok(Sparse::new(pattern, &[], &[channels], rows))
    }

    /// A `result` on the grid of `like`, back on its pattern if that is possible.
    fn on_pattern_of(&mut self, result: Sparse, like: &Structure) -> Result<Sparse> {
        let dims = result.pattern().ndim();
        if like.sparse_dims().end > dims || result.pattern().id() == like.pattern.id() {
            return Ok(result);
        }
        let dense = result.shape()[like.sparse_dims().end..].to_vec();
        self.masked(result.into(), &Structure { dense, ..like.clone() })
    }
}

/// The coarse pattern of the `fine` one.
fn coarse_pattern(ctx: &Context, fine: &Pattern, axes: &[Axis]) -> Result<Pattern> {
    let sizes = axes.iter().zip(&fine.shape()[1..]).map(|(axis, &size)| axis.coarse_size(size));
    reached(
        ctx,
        fine,
        axes,
        &std::iter::once(Ok(fine.shape()[0])).chain(sizes).collect::<Result<Vec<_>>>()?,
        false,
    )
}

/// The convolution with a weight of the shape `(out, in, *kernel)`. The result stores every position that the
/// input reaches, or as a `submanifold` convolution those of the input.
pub fn conv(ctx: &Context, filter: Filter, window: Window, submanifold: bool) -> Result<Planned> {
    plan(ctx, "conv", |b| {
        let ((x, matrices, shape, bias), mut axes) =
            (b.filter(filter, 1)?, window.axes(&filter.weight[2..])?);
        for axis in axes.iter_mut().filter(|_| submanifold) {
            if axis.stride > 1
                || axis.kernel % 2 == 0
                || ![0, axis.reach() / 2].contains(&axis.padding)
            {
                return Err(Error::custom(
                    "a submanifold convolution is centred, so it needs a kernel of odd sizes, stride 1, and no other padding than that",
                ));
            }
            axis.padding = axis.reach() / 2;
        }
        let coarse = coarse_or_same(ctx, x.pattern(), &axes, submanifold)?;
        let rows = b.routed(
            kernel_map(ctx, x.pattern(), &coarse, &axes)?,
            shape,
            false,
            &[x.flat(), matrices],
        );
        let result = b.biased(coarse, rows, bias)?;
        if submanifold { b.on_pattern_of(result, filter.x) } else { Ok(result) }
    })
}

fn coarse_or_same(ctx: &Context, fine: &Pattern, axes: &[Axis], is_same: bool) -> Result<Pattern> {
    if !is_same {
        return coarse_pattern(ctx, fine, axes);
    }
    axes.iter()
        .zip(&fine.shape()[1..])
        .try_for_each(|(axis, &size)| axis.coarse_size(size.max(1)).map(drop))?;
    Ok(fine.clone())
}

/// The transposed convolution with a weight of the shape `(in, out, *kernel)`. The result stores every position
/// that the input reaches, or those of `mask`, whose dimensions after those of space do not count.
pub fn conv_transpose(
    ctx: &Context,
    filter: Filter,
    window: Window,
    output_padding: &[usize],
    mask: Option<&Structure>,
) -> Result<Planned> {
    plan(ctx, "conv_transpose", |b| {
        let ((x, matrices, shape, bias), axes) =
            (b.filter(filter, 0)?, window.axes(&filter.weight[2..])?);
        let (coarse, extra) =
            (x.pattern(), for_each_dim("output_padding", output_padding, axes.len(), 0)?);
        let sizes = axes
            .iter()
            .zip(&coarse.shape()[1..])
            .zip(extra)
            .map(|((axis, &size), extra)| axis.fine_size(size, extra));
        let sizes =
            std::iter::once(Ok(coarse.shape()[0])).chain(sizes).collect::<Result<Vec<_>>>()?;
        let fine = match mask {
            None => reached(ctx, coarse, &axes, &sizes, true)?,
            Some(mask) => {
                let (own, dims) = (mask.shape(), coarse.ndim());
                let fits = |d: usize| axes[d - 1].coarse_size(own[d]) == Ok(coarse.shape()[d]);
                if own.len() < dims
                    || mask.sparse_dims().end > dims
                    || own[0] != sizes[0]
                    || !(1..dims).all(fits)
                {
                    let rule = "the mask must be sparse in no more than the batch and space, and the convolution of its shape must have that of x";
                    return Err(Error::mismatch(&filter.x.shape(), &own, rule));
                }
                let positions = b.without_values(&Structure {
                    dense: own[mask.sparse_dims().end..dims].to_vec(),
                    ..mask.clone()
                });
                b.on_grid(positions, dims)?.structure.pattern
            }
        };
        let rows =
            b.routed(kernel_map(ctx, &fine, coarse, &axes)?, shape, true, &[matrices, x.flat()]);
        let result = b.biased(fine, rows, bias)?;
        if let Some(mask) = mask { b.on_pattern_of(result, mask) } else { Ok(result) }
    })
}

/// The greatest stored value in each window, for each channel. Ties share the gradient.
pub fn max_pool(
    ctx: &Context,
    x: &Structure,
    kernel_size: &[usize],
    window: Window,
) -> Result<Planned> {
    plan(ctx, "max_pool", |b| {
        let (given, (space, channels)) = (b.sparse(x), split_shape(x)?);
        let (x, axes) = (
            b.on_grid(given, space.len() + 1)?,
            window.axes(&for_each_dim("kernel_size", kernel_size, space.len(), 1)?)?,
        );
        let (fine, coarse) = (x.pattern(), coarse_pattern(ctx, x.pattern(), &axes)?);
        let windows = fine.derive("windows", &key_of(&axes), &[], || {
            let routes = kernel_map(ctx, fine, &coarse, &axes)?;
            let list = routes.list();
            let entries =
                Entries::from_fn(ctx, &[coarse.nnz(), fine.nnz()], list.len(), |dim, at| {
                    list.rows[1 - dim][at] as usize
                })?;
            Ok((Pattern::with_slots(ctx, &entries, Layout::Csr.into())?.0, ()))
        })?;
        memory::check(coarse.nnz() as f64, channels)?;
        let ones = b.full(1.0, &[windows.pattern.nnz()]);
        let matrix = Operand::Sparse(Structure {
            pattern: windows.pattern,
            batch: Vec::new(),
            dense: Vec::new(),
        });
        let product = matmul(
            ctx,
            &matrix,
            &Operand::Dense(vec![fine.nnz(), channels]),
            Reduce::Amax,
            [Storage::Rows; 2],
        )?;
        (b.typing, b.real_only) = (Typing::Accumulate, true);
        let rows = b.include(product, &[ones, x.flat()])?;
        let rows = b.densified(rows)?;
        b.biased(coarse, rows, None)
    })
}
