//! Reverse mode: the recorded graph, and the pass back through it. Neither recurses.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use sparsa_base::indices::Indices;
use sparsa_base::remap::Remap;
use sparsa_base::shape;

use super::program::Movement;
use super::{Reverse, accumulate};
use crate::{AnyTensor, Error, Result, SparseTensor, Tensor};

/// A recorded operation, or a leaf if it has no rule.
pub(crate) struct Node {
    /// The order of creation, so it is greater than the ids of the node's parents.
    id: u64,
    parents: Vec<Option<Arc<Node>>>,
    rule: Option<Reverse>,
}

impl Node {
    pub(super) fn new(parents: Vec<Option<Arc<Self>>>, rule: Option<Reverse>) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), parents, rule })
    }

    pub fn leaf() -> Arc<Self> {
        Self::new(Vec::new(), None)
    }

    pub fn is_leaf(&self) -> bool {
        self.rule.is_none()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let mut orphans = std::mem::take(&mut self.parents);
        while let Some(parent) = orphans.pop() {
            if let Some(mut node) = parent.and_then(Arc::into_inner) {
                orphans.append(&mut node.parents);
            }
        }
    }
}

/// One term of a tensor's cotangent.
pub(crate) enum Cotangent {
    Whole(Tensor),
    /// Values that have yet to be moved into place.
    Scattered(Movement, Tensor),
    /// Some rows of a table of `height` rows. A leaf that gets only such terms gets a row-sparse
    /// gradient.
    Rows {
        rows: Indices,
        height: usize,
        values: Tensor,
    },
}

/// A scatter is deferred if it has fewer values than its result's size over this number.
const DEFERRED_BELOW: usize = 8;

/// A cotangent being summed. Small scatters wait and then run as one, since a full-size array for
/// each row of a loop over rows would take quadratic time.
#[derive(Default)]
struct Sum {
    whole: Option<Tensor>,
    /// The deferred scatters, by the sizes before and after the remapped axis.
    waiting: BTreeMap<[usize; 2], Vec<(Movement, Tensor)>>,
    held: usize,
    rows: Vec<usize>,
    row_values: Vec<Tensor>,
    height: usize,
}

impl Sum {
    fn add(&mut self, term: Cotangent) -> Result<()> {
        let (movement, values) = match term {
            Cotangent::Whole(term) => return accumulate(&mut self.whole, term),
            Cotangent::Scattered(movement, values) => (movement, values),
            Cotangent::Rows { rows, height, values } => {
                self.rows.extend(rows.iter());
                self.row_values.push(values);
                self.height = height;
                return Ok(());
            }
        };
        let size = shape::count(&movement.shape)?;
        if values.numel() >= size / DEFERRED_BELOW {
            return accumulate(&mut self.whole, movement.apply(&values)?);
        }
        self.held += values.numel();
        self.waiting.entry(movement.around).or_default().push((movement, values));
        if self.held >= size { self.scatter() } else { Ok(()) }
    }

    fn scatter(&mut self) -> Result<()> {
        self.held = 0;
        for ([outer, inner], terms) in std::mem::take(&mut self.waiting) {
            let (mut movement, mut values) = terms[0].clone();
            if terms.len() > 1 {
                let plans: Vec<_> = terms.iter().map(|term| term.0.plan.clone()).collect();
                let parts = terms.iter().map(|(movement, values)| {
                    values.reshaped(&[outer, movement.plan.sources(), inner])
                });
                values = Tensor::cat(&parts.collect::<Result<Vec<_>>>()?, 1)?;
                movement.plan = Remap::joined(&sparsa_base::Context::default(), &plans)?;
            }
            accumulate(&mut self.whole, movement.apply(&values)?)?;
        }
        Ok(())
    }

    /// The sum, which is sparse if all its terms are rows.
    fn total(mut self) -> Result<Option<AnyTensor>> {
        self.scatter()?;
        let Some(first) = self.row_values.first() else { return Ok(self.whole.map(Into::into)) };
        let shape = [&[self.height], &first.shape()[1..]].concat();
        let rows =
            SparseTensor::coo(&[self.rows], &Tensor::cat(&self.row_values, 0)?, Some(&shape))?;
        Ok(Some(match self.whole {
            Some(whole) => whole.add(rows.to_dense()?)?.into(),
            None => rows.into(),
        }))
    }
}

/// The cotangents of the leaves that a pass reached.
pub(crate) struct Leaves(HashMap<u64, AnyTensor>);

impl Leaves {
    /// The cotangent of `leaf`, which stands for `tensor`.
    pub fn get(&self, leaf: &Node, tensor: &Tensor) -> Result<Tensor> {
        self.0.get(&leaf.id).map_or_else(|| tensor.zeros_like(), AnyTensor::to_dense)
    }

    /// The cotangent of `leaf` as a row-sparse tensor of the rows that the pass reached.
    pub fn rows(&self, leaf: &Node, tensor: &Tensor) -> Result<SparseTensor> {
        let Some(&height) = tensor.shape().first() else {
            return Err(Error::shape("the leaf", &[], "it needs a dimension of rows"));
        };
        let (count, values) = match self.0.get(&leaf.id) {
            Some(AnyTensor::Sparse(rows)) => return Ok(rows.clone()),
            Some(AnyTensor::Dense(whole)) => (height, whole.clone()),
            None => (0, tensor.detach().narrow(0, 0, 0)?),
        };
        SparseTensor::coo(&[Vec::from_iter(0..count)], &values, Some(tensor.shape()))
    }
}

/// Carries cotangents back to the leaves. Only nodes that a cotangent reaches are visited.
pub(crate) fn propagate<'a>(seeds: impl IntoIterator<Item = (&'a Node, Tensor)>) -> Result<Leaves> {
    walk_back(seeds).map_err(|error| error.or_during("backward"))
}

fn walk_back<'a>(seeds: impl IntoIterator<Item = (&'a Node, Tensor)>) -> Result<Leaves> {
    type Frontier<'a> = BTreeMap<u64, (&'a Node, Sum)>;
    fn send<'a>(frontier: &mut Frontier<'a>, node: &'a Node, term: Cotangent) -> Result<()> {
        frontier.entry(node.id).or_insert_with(|| (node, Sum::default())).1.add(term)
    }
    let (mut frontier, mut leaves) = (Frontier::new(), HashMap::new());
    for (node, seed) in seeds {
        send(&mut frontier, node, Cotangent::Whole(seed))?;
    }
    while let Some((id, (node, sum))) = frontier.pop_last() {
        let Some(cotangent) = sum.total()? else { continue };
        let Some(rule) = &node.rule else {
            leaves.insert(id, cotangent);
            continue;
        };
        for (parent, term) in node.parents.iter().zip(rule(&cotangent.to_dense()?)?) {
            if let (Some(parent), Some(term)) = (parent, term) {
                send(&mut frontier, parent, term)?;
            }
        }
    }
    Ok(Leaves(leaves))
}
