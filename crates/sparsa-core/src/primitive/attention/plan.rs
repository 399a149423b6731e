//! The plan of attention: a mask, how scores are made, and dropout.

use std::sync::{Arc, OnceLock};

use sparsa_base::array::{Input, Output};
use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::element::Scalar;
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::simd::real::Real;
use sparsa_base::{shape, with_element};

use super::kernel::{Attention, Bias};
use crate::primitive::softmax::Segments;
use crate::primitive::spmm::SpmmPlan;

/// How many bytes a seed has. Each is a number of its own, which every element type holds exactly.
pub const SEED: usize = 8;

/// How a query and a key make a score.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Score {
    /// Their dot product times `scale`.
    Product {
        /// The factor.
        scale: f64,
    },
    /// Each is one number, and this is the leaky ReLU of their sum.
    Sum {
        /// The slope below zero.
        slope: f64,
    },
}

impl Score {
    /// The factors of a product or sum that is above zero, and of one that is not.
    pub(crate) fn slopes(self) -> [f64; 2] {
        match self {
            Self::Product { scale } => [scale; 2],
            Self::Sum { slope } => [1.0, slope],
        }
    }
}

/// Random factors that follow from a seed and their number, so that no pass has to keep them.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Dropout {
    state: u64,
    threshold: u64,
    scale: f64,
}

/// The step of SplitMix64.
const GAMMA: u64 = 0x9e37_79b9_7f4a_7c15;

#[inline(always)]
fn scrambled(mut word: u64) -> u64 {
    word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ word >> 31
}

impl Dropout {
    /// Zero with probability `p`, and otherwise `1 / (1 − p)`.
    pub fn new<T: Real>(p: f64, seed: &[T]) -> Self {
        let seed = seed.iter().fold(0, |word, &byte| word << 8 | u64::from(byte.into() as u8));
        let scale = if p < 1.0 { (1.0 - p).recip() } else { 0.0 };
        Self { state: scrambled(seed), threshold: (p * u64::MAX as f64) as u64, scale }
    }

    /// The same after `count` draws.
    #[must_use]
    #[inline(always)]
    pub fn skip(self, count: usize) -> Self {
        Self { state: self.state.wrapping_add(GAMMA.wrapping_mul(count as u64)), ..self }
    }

    #[inline(always)]
    pub fn factor<T: Scalar>(self, draw: usize) -> T {
        let is_kept = scrambled(self.skip(draw + 1).state) >= self.threshold;
        std::hint::select_unpredictable(is_kept, T::from_real(self.scale), T::ZERO)
    }
}

/// A mask as a matrix without blocks.
#[derive(Debug, Clone)]
pub struct MaskPlan {
    pub(crate) matrix: SpmmPlan,
    segments: Arc<[OnceLock<Segments>; 2]>,
}

impl MaskPlan {
    pub fn new(matrix: SpmmPlan) -> Self {
        Self { matrix, segments: Arc::default() }
    }

    /// The slots of each row, or of each column.
    pub(crate) fn segments(&self, by_column: bool) -> Result<&Segments> {
        let (matrix, ctx) = (&self.matrix, &Context::alone());
        let lanes = if by_column { matrix.by_column(ctx)? } else { matrix.by_row(ctx)? }.lanes;
        Ok(self.segments[usize::from(by_column)].get_or_init(|| Segments::of_lanes(lanes)))
    }
}

/// Its inputs are the queries, keys and values, as `[…, members, rows, heads, width]`. Then come the
/// bias if it has one, as `[…, members or 1, heads or 1, slots]`, and with dropout the seed, as
/// `[…, SEED]`.
#[derive(Debug, Clone)]
pub struct AttentionPlan {
    pub(crate) mask: MaskPlan,
    pub(crate) score: Score,
    pub(crate) has_bias: bool,
    /// The probability, if there is a seed.
    pub(crate) dropout: Option<f64>,
}

impl AttentionPlan {
    /// How many inputs it has.
    pub(crate) fn arity(&self) -> usize {
        3 + usize::from(self.has_bias) + usize::from(self.dropout.is_some())
    }

    /// With its inputs alone it computes the result. Given the cotangent of that as well, it computes
    /// the gradients of the queries, keys and values, and if there is a fourth output, of the bias for
    /// every member and head.
    pub fn run(&self, ctx: &Context, inputs: &[Input], outputs: Vec<Output>) -> Result<()> {
        let dtype = inputs[0].dtype();
        with_element!(dtype, T => self.typed::<T>(ctx, inputs, outputs), [F32: f32, F64: f64],
            else Err(Error::dtype("the input", dtype, "float32 or float64 is needed")))
    }

    fn typed<T: Real>(&self, ctx: &Context, inputs: &[Input], outputs: Vec<Output>) -> Result<()> {
        let (shape, slots) = (inputs[0].shape(), self.mask.matrix.nnz());
        let &[.., each, _, heads, width] = shape else {
            unreachable!("the planner gives four axes")
        };
        let arrays = inputs.iter().map(Input::as_slice::<T>).collect::<Result<Vec<_>>>()?;
        let mut outputs =
            outputs.into_iter().map(Output::into_slice::<T>).collect::<Result<Vec<_>>>()?;
        // Empty operands take no memory, so their batch may be too long to walk.
        if slots == 0 || arrays[2].is_empty() {
            outputs.iter_mut().for_each(|output| output.fill(T::ZERO));
            return Ok(());
        }
        let [own_members, own_heads] = match *inputs[inputs.len().min(4) - 1].shape() {
            [.., members, heads, _] if self.has_bias => [members, heads],
            _ => [1, 1],
        };
        let start = |member: usize| {
            (member / each * own_members + member % own_members) * own_heads * slots
        };
        let step = if own_heads > 1 { slots } else { 0 };
        let dropout = |member: usize| {
            let seed = &arrays[self.arity() - 1][member / each * SEED..][..SEED];
            Dropout::new(self.dropout.unwrap_or(0.0), seed).skip(member % each * heads * slots)
        };
        let attention = Attention {
            score: self.score,
            members: shape::count(&shape[..shape.len() - 3])?,
            heads,
            widths: [width, inputs[2].shape()[shape.len() - 1]],
            queries: arrays[0],
            keys: arrays[1],
            values: arrays[2],
            bias: self.has_bias.then(|| Bias { numbers: arrays[3], start: &start, step }),
            dropout: self.dropout.and(Some(&dropout)),
        };
        let rows = self.mask.matrix.by_row(ctx)?.lanes;
        let Some(cotangent) = arrays.get(self.arity()) else {
            return attention.forward(ctx, rows, outputs[0]);
        };
        let (columns, mut outputs) = (self.mask.matrix.by_column(ctx)?.lanes, outputs.into_iter());
        let outputs = [(); 4].map(|()| outputs.next().unwrap_or_default());
        attention.gradients(ctx, [rows, columns], cotangent, outputs)
    }
}

impl Weigh for MaskPlan {
    fn weigh(&self, scale: &mut Scale) {
        self.matrix.weigh(scale);
        self.segments.weigh(scale);
    }
}
