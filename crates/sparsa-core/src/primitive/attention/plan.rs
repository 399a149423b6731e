//! The plan of attention: a mask, how scores are made, and dropout.

use std::sync::{Arc, OnceLock};

use sparsa_base::array::{Input, Output};
use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::simd::real::Real;
use sparsa_base::{shape, with_element};

use super::BIAS;
use super::dropout::{Dropout, SEED};
use super::kernel::{Attention, Bias, GradientOutputs};
use crate::primitive::softmax::Segments;
use crate::primitive::spmm::SpmmPlan;

/// How a query and a key make a score.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Score {
    /// The dot product of the query and the key, times `scale`.
    Product {
        /// The factor.
        scale: f64,
    },
    /// The leaky ReLU of the sum of the query and the key, which are one number each, as in GAT.
    Sum {
        /// The slope below zero.
        slope: f64,
    },
}

impl Score {
    /// The factor of a raw score that is above zero, and that of any other.
    pub(crate) fn slopes(self) -> [f64; 2] {
        match self {
            Self::Product { scale } => [scale; 2],
            Self::Sum { slope } => [1.0, slope],
        }
    }
}

/// An attention mask as a matrix without blocks, with its rows and columns as segments.
#[derive(Debug, Clone)]
pub struct MaskPlan {
    pub(crate) matrix: SpmmPlan,
    segments: Arc<[OnceLock<Segments>; 2]>,
}

impl MaskPlan {
    /// The plan of the mask that has the pattern of `matrix`.
    pub fn new(matrix: SpmmPlan) -> Self {
        Self { matrix, segments: Arc::default() }
    }

    /// The slots grouped by their index along `axis`: by row for 0, and by column for 1.
    pub(crate) fn segments(&self, axis: usize) -> Result<&Segments> {
        let (matrix, ctx) = (&self.matrix, &Context::alone());
        let lanes = if axis == 0 { matrix.by_row(ctx)? } else { matrix.by_column(ctx)? }.lanes;
        Ok(self.segments[axis].get_or_init(|| Segments::of_lanes(lanes)))
    }
}

/// The plan of fused attention. The inputs are the queries, keys and values, as `[…, members, rows,
/// heads, width]`, where the members are those of a batch. Then come the bias if there is one, as
/// `[…, members or 1, heads or 1, slots]`, and with dropout the seed, as `[…, SEED]`.
#[derive(Debug, Clone)]
pub struct AttentionPlan {
    pub(crate) mask: MaskPlan,
    pub(crate) score: Score,
    pub(crate) has_bias: bool,
    /// The probability of dropout, if the inputs end with a seed.
    pub(crate) dropout: Option<f64>,
}

impl AttentionPlan {
    /// The number of inputs.
    pub(crate) fn arity(&self) -> usize {
        3 + usize::from(self.has_bias) + usize::from(self.dropout.is_some())
    }

    /// Computes the result.
    pub(super) fn forward(&self, ctx: &Context, inputs: &[Input], out: Output) -> Result<()> {
        with_element!(out.dtype(), T => {
            let out = out.into_slice::<T>()?;
            if self.is_empty(inputs) {
                out.fill(0.0);
                return Ok(());
            }
            let rows = self.mask.matrix.by_row(ctx)?.lanes;
            self.with_kernel(inputs, |kernel| kernel.forward(ctx, rows, out))
        }, [F32: f32, F64: f64], else Err(not_real(&inputs[0])))
    }

    /// Computes the gradients of the queries, the keys and the values. A fourth output, if there is one,
    /// gets that of the bias for every batch member and head.
    pub(super) fn gradients(
        &self,
        ctx: &Context,
        inputs: &[Input],
        cotangent: &Input,
        outputs: Vec<Output>,
    ) -> Result<()> {
        with_element!(cotangent.dtype(), T => {
            let outputs = outputs.into_iter().map(Output::into_slice::<T>);
            let mut outputs = outputs.collect::<Result<Vec<_>>>()?;
            if self.is_empty(inputs) {
                outputs.iter_mut().for_each(|output| output.fill(0.0));
                return Ok(());
            }
            let [queries, keys, values, bias @ ..] = &mut outputs[..] else {
                unreachable!("the rule asks for at least three gradients")
            };
            let out = GradientOutputs { queries, keys, values, bias: bias.first_mut().map(|bias| &mut **bias) };
            let (matrix, cotangent) = (&self.mask.matrix, cotangent.as_slice()?);
            let (rows, columns) = (matrix.by_row(ctx)?.lanes, matrix.by_column(ctx)?.lanes);
            self.with_kernel(inputs, |kernel| kernel.gradients(ctx, rows, columns, cotangent, out))
        }, [F32: f32, F64: f64], else Err(not_real(&inputs[0])))
    }

    /// Whether all outputs are zero. Empty operands take no memory, so their batch may be too long to
    /// loop over.
    fn is_empty(&self, inputs: &[Input]) -> bool {
        self.mask.matrix.nnz() == 0 || inputs[2].bytes().is_empty()
    }

    /// Calls `run` with the inputs as the kernel takes them.
    fn with_kernel<T: Real>(
        &self,
        inputs: &[Input],
        run: impl FnOnce(&Attention<T>) -> Result<()>,
    ) -> Result<()> {
        let (shape, slots) = (inputs[0].shape(), self.mask.matrix.nnz());
        let &[.., each, _, heads, width] = shape else {
            unreachable!("the planner gives four axes")
        };
        let arrays = inputs.iter().map(Input::as_slice::<T>).collect::<Result<Vec<_>>>()?;
        let [bias_members, bias_heads] = match self.has_bias.then(|| inputs[BIAS].shape()) {
            Some(&[.., members, heads, _]) => [members, heads],
            _ => [1, 1],
        };
        let start = |member: usize| {
            (member / each * bias_members + member % bias_members) * bias_heads * slots
        };
        let step = if bias_heads > 1 { slots } else { 0 };
        let dropout = |member: usize| {
            let seed = &arrays[self.arity() - 1][member / each * SEED..][..SEED];
            Dropout::new(self.dropout.unwrap_or(0.0), seed).skip(member % each * heads * slots)
        };
        run(&Attention {
            score: self.score,
            members: shape::count(&shape[..shape.len() - 3])?,
            heads,
            widths: [width, inputs[2].shape()[shape.len() - 1]],
            queries: arrays[0],
            keys: arrays[1],
            values: arrays[2],
            bias: self.has_bias.then(|| Bias { numbers: arrays[BIAS], start: &start, step }),
            dropout: self.dropout.and(Some(&dropout)),
        })
    }
}

fn not_real(input: &Input) -> Error {
    Error::dtype("the input", input.dtype(), "float32 or float64 is needed")
}

impl Weigh for MaskPlan {
    fn weigh(&self, scale: &mut Scale) {
        self.matrix.weigh(scale);
        self.segments.weigh(scale);
    }
}
