//! Multilevel bisection: coarsen the graph, cut the coarsest, and refine the cut on the way back.

use std::ops::RangeInclusive;

use feral_metis::internals::coarsen::{CoarseGraph, coarsen_level};
use feral_metis::internals::graph::Graph;
use feral_metis::internals::initial_partition::initial_bisect_ggp;
use feral_metis::internals::rng::SplitMix;
use sparsa_base::error::Result;
use sparsa_base::executor::Context;

use super::refinement::{Score, refine};
use super::{edges, graph_of};

/// Coarsening stops at this many vertices.
const COARSEST: usize = 100;
/// How many cuts of the coarsest graph are tried.
const FIRST_CUTS: usize = 4;
/// The coarsening decides where a cut lies, so from this fraction of the vertices on, or from
/// [`SMALL`], it is tried [`COARSENINGS`] times.
const RETRIED: usize = 32;
const SMALL: usize = 2000;
const COARSENINGS: usize = 5;

/// The side, 0 or 1, of each vertex. They all weigh 1, and the number on side 0 is `allowed`.
pub(super) fn bisect(
    ctx: &Context,
    graph: &Graph,
    allowed: RangeInclusive<i64>,
) -> Result<Vec<u8>> {
    let rng = &mut SplitMix::new(1);
    let size = SMALL.max(graph.vwgt.len() / RETRIED);
    let (_, sides) = multilevel(ctx, graph, &allowed, size, rng, &mut |graph, rng| {
        best_of(COARSENINGS, || {
            multilevel(ctx, graph, &allowed, COARSEST, rng, &mut |graph, rng| {
                best_of(FIRST_CUTS, || {
                    let mut sides = initial_bisect_ggp(graph, rng, *allowed.start());
                    Ok((refine(graph, &mut sides, &allowed), sides))
                })
            })
        })
    })?;
    Ok(sides)
}

/// The side of each vertex, and how good that is.
type Cut = (Score, Vec<u8>);

fn best_of(trials: usize, mut trial: impl FnMut() -> Result<Cut>) -> Result<Cut> {
    (1..trials).try_fold(trial()?, |best, _| Ok(best.min(trial()?)))
}

/// Coarsens `graph` to at most `size` vertices, has that graph `cut`, and refines the result.
fn multilevel(
    ctx: &Context,
    graph: &Graph,
    allowed: &RangeInclusive<i64>,
    size: usize,
    rng: &mut SplitMix,
    cut: &mut dyn FnMut(&Graph, &mut SplitMix) -> Result<Cut>,
) -> Result<Cut> {
    ctx.check_interrupt()?;
    let Some(coarse) = (graph.vwgt.len() > size).then(|| coarsened(graph, rng)).flatten() else {
        return cut(graph, rng);
    };
    let (_, sides) = multilevel(ctx, &coarse.graph, allowed, size, rng, cut)?;
    let mut sides: Vec<_> = coarse.cmap.iter().map(|&merged| sides[merged as usize]).collect();
    Ok((refine(graph, &mut sides, allowed), sides))
}

/// The graph with pairs of vertices merged, unless too few can be.
fn coarsened(graph: &Graph, rng: &mut SplitMix) -> Option<CoarseGraph> {
    // No ratio exceeds 1, which turns off the library's pairing of vertices that share a neighbour.
    // That takes quadratic time around a hub, and leaves isolated vertices alone.
    let mut matched = |graph: &Graph| coarsen_level(graph, rng, 1.0, &mut Default::default());
    let kept = |coarse: &CoarseGraph| coarse.graph.vwgt.len() as f64 / graph.vwgt.len() as f64;
    let coarse = matched(graph);
    if kept(&coarse) < 0.75 {
        return Some(coarse);
    }
    Some(matched(&with_siblings_joined(graph, &coarse))).filter(|coarse| kept(coarse) < 0.95)
}

/// `graph` with edges of no weight between pairs of the vertices that `coarse` left single. The
/// two have the same heaviest neighbour, or none. The matching takes such an edge as a last resort.
fn with_siblings_joined(graph: &Graph, coarse: &CoarseGraph) -> Graph {
    let len = graph.vwgt.len();
    let (mut waiting, mut siblings) = (vec![None; len + 1], vec![None; len]);
    let is_single = |&v: &usize| coarse.graph.vwgt[coarse.cmap[v] as usize] == graph.vwgt[v];
    for vertex in (0..len).filter(is_single) {
        let parent = edges(graph, vertex).max_by_key(|edge| edge.1).map_or(len, |edge| edge.0);
        match waiting[parent].take() {
            Some(other) => (siblings[vertex], siblings[other]) = (Some(other), Some(vertex)),
            None => waiting[parent] = Some(vertex),
        }
    }
    graph_of(graph.vwgt.clone(), |vertex, add| {
        let sibling = siblings[vertex].map(|sibling| (sibling, 0));
        edges(graph, vertex).chain(sibling).for_each(|(neighbour, weight)| add(neighbour, weight));
    })
}
