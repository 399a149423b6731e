//! The neighbour sampler behind `sparsa.pyg`'s loaders, and the graph partitioner.

use numpy::PyArray1;
use pyo3::prelude::*;
use sparsa_base::Context;
use sparsa_base::error::named;
use sparsa_core::sampling::{EdgeType, NeighborSampler, Options, Seeds};

use crate::arguments::argument;
use crate::arrays::{Array, int64};
use crate::errors::Raise;
use crate::pattern::PyPattern;
use crate::threads::compute;

type Vector<'py> = Bound<'py, PyArray1<i64>>;
/// The node types of the ends, the sources and targets, the fanouts, the times and the weights.
type Edges<'py> =
    ([usize; 2], [Array<'py>; 2], Vec<Option<usize>>, Option<Array<'py>>, Option<Array<'py>>);
/// For each node type or edge type, its arrays and its counts for each hop.
type Sampled<'py, const ARRAYS: usize> = Vec<([Vector<'py>; ARRAYS], Vec<usize>)>;

fn integers<'a>(array: &'a Array) -> PyResult<&'a [i64]> {
    array.input()?.as_slice().raise()
}

/// A graph from which subgraphs are sampled.
#[pyclass(frozen, name = "NeighborSampler", module = "sparsa._core")]
pub struct PyNeighborSampler(NeighborSampler);

const NAME: &str = "neighbor sampling";

#[pymethods]
impl PyNeighborSampler {
    #[new]
    fn new(
        py: Python,
        node_counts: Vec<usize>,
        edges: Vec<Edges>,
        options: [bool; 4],
        threads: usize,
    ) -> PyResult<Self> {
        let [replace, disjoint, induced, latest] = options;
        let options = Options { replace, disjoint, induced, latest };
        let edges =
            edges.iter().map(|(node_types, [sources, targets], fanouts, times, weights)| {
                Ok(EdgeType {
                    node_types: *node_types,
                    sources: integers(sources)?,
                    targets: integers(targets)?,
                    fanouts,
                    times: times.as_ref().map(integers).transpose()?,
                    weights: weights
                        .as_ref()
                        .map(|own| own.input()?.as_slice().raise())
                        .transpose()?,
                })
            });
        let edges = edges.collect::<PyResult<Vec<_>>>()?;
        compute(py, threads, |ctx| {
            named(NAME, || NeighborSampler::new(ctx, &node_counts, &edges, options)).map(Self)
        })
    }

    /// The ids and seeds of the nodes, and the sources, targets and ids of the edges. `seeds` are
    /// node types with their nodes and times.
    fn sample<'py>(
        &self,
        py: Python<'py>,
        seeds: Vec<(usize, Array, Option<Array>)>,
        random_seed: u64,
        threads: usize,
    ) -> PyResult<(Sampled<'py, 2>, Sampled<'py, 3>)> {
        let seeds = seeds.iter().map(|(node_type, nodes, times)| {
            let times = times.as_ref().map(integers).transpose()?;
            Ok(Seeds { node_type: *node_type, nodes: integers(nodes)?, times })
        });
        let seeds = seeds.collect::<PyResult<Vec<_>>>()?;
        let sample = |ctx: &Context| named(NAME, || self.0.sample(ctx, &seeds, random_seed));
        let subgraph = compute(py, threads, sample)?;
        let vector = |items| PyArray1::from_vec(py, items);
        let nodes =
            subgraph.nodes.into_iter().map(|own| ([own.ids, own.seeds].map(vector), own.per_hop));
        let edges = subgraph.edges.into_iter();
        let edges = edges.map(|own| ([own.sources, own.targets, own.ids].map(vector), own.per_hop));
        Ok((nodes.collect(), edges.collect()))
    }
}

/// The part of each row.
#[pyfunction]
pub fn partition<'py>(
    pattern: &PyPattern,
    parts: &Bound<'py, PyAny>,
    threads: usize,
) -> PyResult<Vector<'py>> {
    let (py, parts) = (parts.py(), argument("partition", "parts", parts)?);
    let pattern = &pattern.pattern;
    let found = compute(py, threads, |ctx| sparsa_core::partition::partition(ctx, pattern, parts))?;
    int64(py, found.len(), found.into_iter())
}
