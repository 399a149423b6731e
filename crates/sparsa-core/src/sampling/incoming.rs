//! The edges of one type, grouped by their targets.

use std::ops::Range;

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::indices::Indices;
use sparsa_base::memory;
use sparsa_base::pattern::{IndexSlice, Lanes};

use super::draw::Weights;

/// The edges from one type of node to another or the same. They may repeat.
#[derive(Debug, Clone, Copy, Default)]
pub struct EdgeType<'a> {
    /// The node types of the sources and of the targets, as indices into the list of node counts.
    pub node_types: [usize; 2],
    /// The source of each edge.
    pub sources: &'a [i64],
    /// The target of each edge.
    pub targets: &'a [i64],
    /// For each hop, how many edges to draw into each node; `None` takes all.
    pub fanouts: &'a [Option<usize>],
    /// The time of each edge. A seed reaches only edges that are no later than its own time.
    pub times: Option<&'a [i64]>,
    /// Edges are drawn in proportion to these weights, and never with a weight of zero.
    pub weights: Option<&'a [f64]>,
}

/// Edges in lanes by target. Within a lane they are ordered by time, and then by id.
pub(super) struct Incoming {
    /// The index of an entry is its source.
    lanes: Lanes,
    /// The id of each entry's edge.
    ids: Indices,
    times: Option<Vec<i64>>,
    pub weights: Option<Weights>,
}

impl EdgeType<'_> {
    fn check(&self, node_counts: &[usize]) -> Result<()> {
        if let Some(kind) = self.node_types.iter().find(|&&kind| kind >= node_counts.len()) {
            return Err(Error::value("a node type", kind, "there is no node count for it"));
        }
        let lengths = [
            ("targets", Some(self.targets.len())),
            ("times", self.times.map(<[_]>::len)),
            ("weights", self.weights.map(<[_]>::len)),
        ];
        for (name, len) in lengths {
            if let Some(len) = len.filter(|&len| len != self.sources.len()) {
                return Err(Error::shape(name, &[len], "one is needed for each edge"));
            }
        }
        let is_bad = |weight: &&f64| !(0.0..f64::INFINITY).contains(*weight);
        match self.weights.into_iter().flatten().find(is_bad) {
            Some(weight) => {
                Err(Error::value("a weight", weight, "it must be finite and not negative"))
            }
            None => Ok(()),
        }
    }
}

impl Incoming {
    /// The edges that can be drawn, and all edges if that is more.
    pub fn new(
        ctx: &Context,
        node_counts: &[usize],
        edges: &EdgeType,
    ) -> Result<(Self, Option<Self>)> {
        edges.check(node_counts)?;
        let (sizes, len) = (edges.node_types.map(|kind| node_counts[kind]), edges.sources.len());
        let sources = IndexSlice::I64(edges.sources).validated(ctx, 0, sizes[0])?;
        let targets = IndexSlice::I64(edges.targets).validated(ctx, 1, sizes[1])?;
        let mut order = memory::collected(0..len)?;
        if let Some(times) = edges.times.filter(|times| !times.is_sorted()) {
            let mut timed = memory::collected(times.iter().copied().zip(0..len))?;
            timed.sort_unstable();
            order.iter_mut().zip(timed).for_each(|(edge, timed)| *edge = timed.1);
        }
        let grouped = |order: &[usize], weights: Option<&[f64]>| {
            let order = Indices::from_slice(order, len)?;
            let (sources, targets) = (sources.take(ctx, &order)?, targets.take(ctx, &order)?);
            let lanes = Lanes::group(ctx, sizes[1], &targets, sizes[0], &sources)?;
            let ids = lanes.slots().map_or(Ok(order.clone()), |slots| order.take(ctx, slots))?;
            let times = edges.times.map(|times| memory::collected(ids.iter().map(|id| times[id])));
            let weights = weights.map(|weights| summed(&lanes, &ids, weights)).transpose()?;
            Ok(Self { lanes: lanes.without_slots(), ids, times: times.transpose()?, weights })
        };
        let mut all = None;
        if let Some(weights) = edges.weights.filter(|weights| weights.contains(&0.0)) {
            all = Some(grouped(&order, None)?);
            order.retain(|&edge| weights[edge] > 0.0);
        }
        grouped(&order, edges.weights).map(|drawable| (drawable, all))
    }

    /// Whether the edges have times.
    pub fn is_timed(&self) -> bool {
        self.times.is_some()
    }

    /// The entries into `target` that are no later than `time`.
    #[inline]
    pub fn until(&self, target: usize, time: i64) -> Range<usize> {
        let all = self.lanes.range(target);
        let Some(times) = &self.times else { return all };
        all.start..all.start + times[all].partition_point(|&own| own <= time)
    }

    /// The source of each entry.
    pub fn sources(&self) -> &Indices {
        self.lanes.indices()
    }

    /// The id of each entry's edge.
    pub fn ids(&self) -> &Indices {
        &self.ids
    }
}

fn summed(lanes: &Lanes, ids: &Indices, weights: &[f64]) -> Result<Weights> {
    let each = memory::collected(ids.iter().map(|id| weights[id]))?;
    let mut sums = memory::reserved(each.len())?;
    for lane in 0..lanes.count() {
        // Relative to the greatest weight, no sum overflows.
        let own = &each[lanes.range(lane)];
        let greatest = own.iter().copied().fold(0.0, f64::max);
        sums.extend(own.iter().scan(0.0, |sum, weight| {
            *sum += weight / greatest;
            Some(*sum)
        }));
    }
    Ok(Weights { each, sums })
}
