//! Convolutions and pooling of tensors of the shape `(batch, *space, channels)`, whose channels are dense.

use sparsa_base::Context;
use sparsa_base::error::named;
use sparsa_core::ops::Planned;
use sparsa_core::ops::conv::{self, Filter, Window};

use crate::planned::run;
use crate::{DType, Mask, MessagePassing, Pattern, Reduce, Result, SparseTensor, Tensor};

/// The convolution of `x` with a `weight` of the shape `(out, in, *kernel)`, in one to three dimensions. The result
/// stores every position that `x` reaches. [`Conv`] has the settings.
pub fn conv(x: &SparseTensor, weight: &Tensor) -> Result<SparseTensor> {
    Conv::new().apply(x, weight)
}

/// The transposed convolution, with a `weight` of the shape `(in, out, *kernel)`.
pub fn conv_transpose(x: &SparseTensor, weight: &Tensor) -> Result<SparseTensor> {
    Conv::new().transposed(x, weight)
}

/// The greatest stored value in each window of this size. The windows do not overlap; see [`Conv::max_pool`].
pub fn max_pool(x: &SparseTensor, kernel_size: &[usize]) -> Result<SparseTensor> {
    Conv::new().stride(kernel_size).max_pool(x, kernel_size)
}

/// The tensor of the voxels that `points` fall into, with the mean of their `features`, and each point's entry.
///
/// A point lies in the voxel `floor(point / voxel_size)`. A dimension in which that is negative somewhere is
/// shifted to start at zero. `batch` has the number of each point's cloud.
pub fn voxelize(
    points: &Tensor,
    features: &Tensor,
    voxel_size: &[f64],
    batch: Option<&Tensor>,
    reduce: Reduce,
) -> Result<(SparseTensor, Tensor)> {
    named("voxelize", || {
        let batch = batch
            .map(|own| crate::edges::as_indices(own)?.to_dtype(DType::I64)?.to_vec::<i64>())
            .transpose()?;
        let numbers = points.detach().to_dtype(DType::F64)?.to_vec::<f64>()?;
        let (pattern, entries) = conv::voxels(
            &Context::default(),
            (&numbers, points.shape()),
            voxel_size,
            batch.as_deref(),
            None,
        )?;
        let entries = Tensor::from_slice(
            &Vec::from_iter(entries.iter().map(|own| own as i64)),
            &[entries.len()],
        )?;
        let values = MessagePassing::new()
            .reduce(reduce)
            .dim_size(pattern.nnz())
            .scatter(features, &entries, 0)?;
        Ok((SparseTensor::new(&Pattern(pattern), &values)?, entries))
    })
}

/// The settings of a convolution. Each takes one number for all dimensions of space, or one for each.
///
/// ```
/// # use sparsa::{Conv, DType, Reduce, Tensor, grad, voxelize};
/// let points = Tensor::new([[0.1, 0.1], [0.2, 1.1], [3.5, 3.5]])?;
/// let (x, _) = voxelize(&points, &Tensor::ones(&[3, 1], DType::F64)?, &[1.0], None, Reduce::Mean)?;
/// let weight = Tensor::ones(&[1, 1, 3, 3], DType::F64)?;
/// let y = Conv::new().submanifold().apply(&x, &weight)?;
/// assert_eq!(y.values().to_vec::<f64>()?, [2.0, 2.0, 1.0]);
///
/// let (down, block) = (Conv::new().stride(&[2]), Tensor::ones(&[1, 1, 2, 2], DType::F64)?);
/// let up = |block: &Tensor| down.transposed_onto(&down.apply(&x, block)?, block, &x);
/// assert_eq!(up(&block)?.values().to_vec::<f64>()?, [2.0, 2.0, 1.0]);
/// assert_eq!(grad(|block| up(block)?.values().sum(..), &block)?.to_vec::<f64>()?, [4.0, 4.0, 0.0, 2.0]);
/// assert_eq!(sparsa::max_pool(&y, &[2])?.values().to_vec::<f64>()?, [2.0, 1.0]);
/// # Ok::<(), sparsa::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Conv {
    stride: Vec<usize>,
    padding: Vec<usize>,
    dilation: Vec<usize>,
    output_padding: Vec<usize>,
    bias: Option<Tensor>,
    submanifold: bool,
}

impl Default for Conv {
    fn default() -> Self {
        Self {
            stride: vec![1],
            padding: vec![0],
            dilation: vec![1],
            output_padding: vec![0],
            bias: None,
            submanifold: false,
        }
    }
}

impl Conv {
    /// Stride 1, and no padding, dilation or bias.
    pub fn new() -> Self {
        Self::default()
    }

    /// The step between the windows of neighbouring results.
    #[must_use]
    pub fn stride(self, stride: &[usize]) -> Self {
        Self { stride: stride.into(), ..self }
    }

    /// The unstored positions before and after the grid.
    #[must_use]
    pub fn padding(self, padding: &[usize]) -> Self {
        Self { padding: padding.into(), ..self }
    }

    /// The step between neighbouring elements of the kernel.
    #[must_use]
    pub fn dilation(self, dilation: &[usize]) -> Self {
        Self { dilation: dilation.into(), ..self }
    }

    /// Positions that are added to the end of the result of [`Self::transposed`].
    #[must_use]
    pub fn output_padding(self, output_padding: &[usize]) -> Self {
        Self { output_padding: output_padding.into(), ..self }
    }

    /// Adds a number for each output channel, at the stored positions.
    #[must_use]
    pub fn bias(self, bias: &Tensor) -> Self {
        Self { bias: Some(bias.clone()), ..self }
    }

    /// Centres the kernel of [`Self::apply`], whose result then has the pattern of its input.
    #[must_use]
    pub fn submanifold(self) -> Self {
        Self { submanifold: true, ..self }
    }

    fn window(&self) -> Window<'_> {
        Window { stride: &self.stride, padding: &self.padding, dilation: &self.dilation }
    }

    fn run(
        &self,
        x: &SparseTensor,
        weight: &Tensor,
        plan: impl FnOnce(&Context, Filter) -> Result<Planned>,
    ) -> Result<SparseTensor> {
        let filter = Filter {
            x: &x.structure,
            weight: weight.shape(),
            bias: self.bias.as_ref().map(Tensor::shape),
        };
        run(
            plan(&Context::default(), filter)?,
            &Vec::from_iter([x.values(), weight].into_iter().chain(&self.bias)),
        )?
        .sparse()
    }

    /// [`conv()`] with these settings.
    pub fn apply(&self, x: &SparseTensor, weight: &Tensor) -> Result<SparseTensor> {
        self.run(x, weight, |ctx, filter| conv::conv(ctx, filter, self.window(), self.submanifold))
    }

    /// [`conv_transpose`] with these settings.
    pub fn transposed(&self, x: &SparseTensor, weight: &Tensor) -> Result<SparseTensor> {
        self.run(x, weight, |ctx, filter| {
            conv::conv_transpose(ctx, filter, self.window(), &self.output_padding, None)
        })
    }

    /// [`Self::transposed`] at the positions of `mask`, such as the input of the convolution that made `x`.
    pub fn transposed_onto(
        &self,
        x: &SparseTensor,
        weight: &Tensor,
        mask: &impl Mask,
    ) -> Result<SparseTensor> {
        let structure = mask.structure();
        let plan = |ctx: &Context, filter: Filter| {
            conv::conv_transpose(ctx, filter, self.window(), &self.output_padding, Some(&structure))
        };
        self.run(x, weight, plan)?.masked_out(mask)
    }

    /// [`max_pool`] with this stride, padding and dilation.
    pub fn max_pool(&self, x: &SparseTensor, kernel_size: &[usize]) -> Result<SparseTensor> {
        run(
            conv::max_pool(&Context::default(), &x.structure, kernel_size, self.window())?,
            &[x.values()],
        )?
        .sparse()
    }
}
