//! Attention over the stored positions of a mask.

use sparsa_base::Context;
use sparsa_base::error::named;
use sparsa_base::pattern::SlidingWindow;
use sparsa_core::ops;
use sparsa_core::ops::Scoring;
use sparsa_core::primitive::attention::SEED;

use crate::planned::{plan_and_run, run};
use crate::{AnyTensor, DType, Mask, Pattern, Result, Rng, SparseTensor, Tensor};

/// `softmax(q @ kᵀ / √d) @ v`, where each query attends to the keys that its row of `mask` stores.
///
/// The shapes are `(…, n, d)`, `(…, m, d)`, `(…, m, e)` and `(…, n, m)`, and leading dimensions broadcast.
/// Stored `false`s of a boolean mask are masked out. Another mask may hold any values, except that a zero
/// in a block is an error, since it cannot be told from padding. A row with nothing to attend to gives
/// zeros. No array of scores is formed. [`Attention`] has more settings.
///
/// ```
/// # use sparsa::{DType, Layout, Rng, SparseTensor};
/// let (heads, nodes, width, mut rng) = (4, 10, 8, Rng::new(0));
/// let itself = SparseTensor::eye(nodes, nodes, DType::F32, Layout::Csr)?;
/// let x = rng.normal(&[heads, nodes, width], DType::F32)?;
/// let attended = sparsa::attention(&x, &x, &x, &itself)?;
/// assert_eq!(attended.to_vec::<f32>()?, x.to_vec::<f32>()?);
/// # Ok::<(), sparsa::Error>(())
/// ```
pub fn attention(q: &Tensor, k: &Tensor, v: &Tensor, mask: &impl Mask) -> Result<Tensor> {
    Attention::new().apply(q, k, v, mask)
}

/// The boolean `n × m` mask of sliding-window attention, in CSR. The queries are the last `n` of the `m`
/// positions, and each sees its own position, `left` before it and `right` after it.
///
/// Every query also sees the first `global_tokens` positions, whose own queries see every key. With a `right`
/// of 0 the mask is causal, for those too.
///
/// ```
/// let mask = sparsa::window_mask(1, 6, 1, 0, 2)?;
/// assert_eq!(mask.to_dense()?.to_vec::<bool>()?, [true, true, false, false, true, true]);
/// # Ok::<(), sparsa::Error>(())
/// ```
pub fn window_mask(
    n: usize,
    m: usize,
    left: usize,
    right: usize,
    global_tokens: usize,
) -> Result<SparseTensor> {
    named("window_mask", || {
        let window = SlidingWindow { left, right, global_tokens };
        let pattern = Pattern(sparsa_base::Pattern::window(&Context::default(), n, m, window)?);
        SparseTensor::new(&pattern, &Tensor::ones(&[pattern.nnz()], DType::Bool)?)
    })
}

/// The settings of one [`attention`].
///
/// ```
/// # use sparsa::{Attention, DType, Layout, Rng, SparseTensor, Tensor};
/// let mut rng = Rng::new(0);
/// let (x, edges) = (rng.normal(&[3, 8], DType::F32)?, SparseTensor::eye(3, 3, DType::F32, Layout::Csr)?);
/// let is_key = Tensor::new([true, true, false])?;
/// let attended = Attention::new().bias(is_key).dropout(0.1, &mut rng).apply(&x, &x, &x, &edges)?;
/// assert_eq!(attended.index(2)?.to_vec::<f32>()?, [0.0; 8]);
/// # Ok::<(), sparsa::Error>(())
/// ```
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Attention {
    scale: Option<f64>,
    grouped: bool,
    bias: Option<AnyTensor>,
    dropout: f64,
    seed: [u8; SEED],
}

impl Attention {
    /// The default scale, no bias and no dropout.
    pub fn new() -> Self {
        Self::default()
    }

    /// The factor of the products, in place of `1 / √d`.
    pub fn scale(self, scale: f64) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Grouped-query attention, as in PyTorch: `k` and `v` may have fewer heads than `q`, in the dimension
    /// before the rows, and consecutive heads of `q` then share one. It does not apply to additive scores.
    pub fn enable_gqa(self, enable_gqa: bool) -> Self {
        Self { grouped: enable_gqa, ..self }
    }

    /// A dense or sparse tensor that broadcasts to `(…, n, m)`, and is added to the scores at the mask's
    /// positions. A boolean one masks out where it is not true.
    pub fn bias(self, bias: impl Into<AnyTensor>) -> Self {
        Self { bias: Some(bias.into()), ..self }
    }

    /// Zeroes each weight with probability `p`, and divides the others by `1 - p`. The draw is made
    /// here, so these settings drop the same weights each time.
    pub fn dropout(self, p: f64, rng: &mut Rng) -> Self {
        Self { dropout: p, seed: self.seed.map(|_| (256.0 * rng.fraction()) as u8), ..self }
    }

    /// [`attention`] with these settings.
    pub fn apply(&self, q: &Tensor, k: &Tensor, v: &Tensor, mask: &impl Mask) -> Result<Tensor> {
        self.run(Scoring::Product { scale: self.scale, grouped: self.grouped }, &[q, k, v], mask)
    }

    /// The attention of graph attention networks, whose scores are `leaky_relu(own[i] + other[j], slope)`.
    /// The shapes are `(…, n)`, `(…, m)` and `(…, m, e)`. There is no scale.
    pub fn additive(
        &self,
        [own, other]: [&Tensor; 2],
        slope: f64,
        v: &Tensor,
        mask: &impl Mask,
    ) -> Result<Tensor> {
        self.run(Scoring::Sum(slope), &[own, other, v], mask)
    }

    /// The attention of GATv2, whose scores are `leaky_relu(own[i] + other[j], slope) @ weight`. The shapes
    /// are `(…, n, d)`, `(…, m, d)`, `(…, d)` and `(…, m, e)`. It holds one score for each entry, and no sums.
    pub fn weighted_additive(
        &self,
        [own, other]: [&Tensor; 2],
        slope: f64,
        weight: &Tensor,
        v: &Tensor,
        mask: &impl Mask,
    ) -> Result<Tensor> {
        self.run(Scoring::Weighted(slope), &[own, other, v, weight], mask)
    }

    fn run(&self, scoring: Scoring, dense: &[&Tensor], mask: &impl Mask) -> Result<Tensor> {
        let is_boolean = |term: &AnyTensor| term.values().dtype() == DType::Bool;
        let flags = mask
            .tensor()
            .filter(is_boolean)
            .filter(|flags| flags.values().array.slice::<u8>().contains(&0));
        let terms: Vec<_> = flags.into_iter().chain(self.bias.clone()).collect();
        let booleans: Vec<_> = terms.iter().map(is_boolean).collect();
        let seed = (self.dropout > 0.0).then(|| Tensor::new(self.seed)).transpose()?;
        let dense = dense.iter().map(|&tensor| AnyTensor::from(tensor.clone()));
        let mut operands: Vec<_> = dense.chain(terms).chain(seed.map(AnyTensor::from)).collect();
        if let Some(AnyTensor::Sparse(mask)) = mask.tensor().filter(|mask| !is_boolean(mask))
            && mask.blocksize() != [1, 1]
        {
            let check = ops::whole_blocks(&Context::default(), &mask.structure)?;
            let is_whole = run(check, &[&mask.values().ne(0)?])?.dense()?;
            operands[0] = operands[0].values().mul(is_whole)?.into();
        }
        let (ctx, mask, settings) = (Context::default(), mask.structure(), (scoring, self.dropout));
        plan_and_run(&operands, |operands| {
            ops::attention(&ctx, operands, &mask, settings, &booleans)
        })?
        .dense()
    }
}
