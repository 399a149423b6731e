//! Sampling subgraphs around seed nodes, for training a graph network in batches.
//!
//! ```
//! use sparsa::Rng;
//! use sparsa::sampling::{EdgeType, NeighborSampler, Options, Seeds};
//!
//! // The path 3 → 2 → 1 → 0, and two hops with up to five edges into each node.
//! let (sources, targets) = (&[3, 2, 1], &[2, 1, 0]);
//! let edges = EdgeType { sources, targets, fanouts: &[Some(5); 2], ..Default::default() };
//! let sampler = NeighborSampler::new(&[4], &[edges], Options::default())?;
//!
//! let seeds = Seeds { nodes: &[1], ..Default::default() };
//! let subgraph = sampler.sample(&[seeds], &mut Rng::new(0))?;
//! assert_eq!(subgraph.nodes[0].ids, [1, 2, 3]);
//! assert_eq!(subgraph.edges[0].sources, [1, 2]);
//! assert_eq!(subgraph.edges[0].targets, [0, 1]);
//! # Ok::<(), sparsa::Error>(())
//! ```

use std::fmt;

use sparsa_base::Context;
use sparsa_base::error::named;
use sparsa_core::sampling;
#[doc(inline)]
pub use sparsa_core::sampling::{EdgeType, Options, SampledEdges, SampledNodes, Seeds, Subgraph};

use crate::{Result, Rng};

/// A copy of a graph with any number of node and edge types, from which subgraphs are sampled at a
/// cost that follows their size.
pub struct NeighborSampler(sampling::NeighborSampler);

impl NeighborSampler {
    /// Checks and copies the `edges`. `node_counts` has the number of nodes of each type.
    pub fn new(node_counts: &[usize], edges: &[EdgeType], options: Options) -> Result<Self> {
        let made =
            || sampling::NeighborSampler::new(&Context::default(), node_counts, edges, options);
        named("NeighborSampler", made).map(Self)
    }

    /// The subgraph around the `seeds`. Each hop draws edges into the nodes that the hop before
    /// added, and adds their sources.
    pub fn sample(&self, seeds: &[Seeds], rng: &mut Rng) -> Result<Subgraph> {
        named("sample", || self.0.sample(&Context::default(), seeds, rng.seed()))
    }
}

impl fmt::Debug for NeighborSampler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NeighborSampler").finish_non_exhaustive()
    }
}
