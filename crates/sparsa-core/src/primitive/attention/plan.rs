//! The plan of attention: a mask, how scores are made, and dropout.

use std::sync::{Arc, OnceLock};

use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::error::Result;
use sparsa_base::executor::Context;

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
}

impl Weigh for MaskPlan {
    fn weigh(&self, scale: &mut Scale) {
        self.matrix.weigh(scale);
        self.segments.weigh(scale);
    }
}
