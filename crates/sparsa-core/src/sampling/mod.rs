//! Sampling the neighbours of a graph's nodes.
//!
//! `draw` chooses among the entries of one row. The planner of `sample_neighbors` applies it to a
//! matrix, and [`NeighborSampler`] to the edges of a graph, for several hops.

pub(crate) mod draw;
mod incoming;
mod numbering;
mod sampler;
#[cfg(test)]
mod tests;

pub use incoming::EdgeType;
pub use sampler::{NeighborSampler, Options, SampledEdges, SampledNodes, Seeds, Subgraph};
