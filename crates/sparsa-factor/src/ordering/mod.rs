//! Orderings that reduce fill: nested dissection for a mesh, and otherwise minimum degree.
//!
//! Equal rows are merged first, and the vertices are numbered so that neighbours are close in memory.

mod bisection;
mod dissection;
mod graph;
mod greedy;
mod separator;
mod supernodes;

use self::dissection::dissected;
use self::graph::{ABSENT, Graph};
use self::greedy::{SMALL, least_degree, least_fill};
use self::supernodes::Forest;
pub(crate) use self::supernodes::{Supernodes, multiplications};
use crate::columns::Columns;
use crate::control::{Control, Failure, Result};
use crate::workspace;

/// Nested dissection is also tried if minimum degree needs this many multiplications per entry. It
/// then takes no longer than the factorisation that it may shorten.
const DISSECT_ABOVE: f64 = 2e4;
/// A graph with fewer vertices than this in a level of a breadth-first search is like a band.
const NARROW: usize = 20;

/// Whether the graph has even degrees and is deep but not narrow, as a mesh in two or three dimensions is.
fn is_like_a_mesh(graph: &Graph, levels: usize) -> bool {
    let (len, links) = (graph.len(), graph.link_count());
    let most = (0..len as u32).map(|vertex| graph.neighbours(vertex).len()).max().unwrap_or(0);
    let is_even = 2 * links >= 5 * len && most * len <= 16 * links;
    let is_deep = (levels as f64).powi(3) * (links as f64 / len as f64) >= len as f64;
    is_even && is_deep && len >= NARROW * levels
}

/// The order of elimination and the supernodes, for the pattern with this `upper` triangle.
pub(crate) fn ordered(upper: &Columns, control: Control) -> Result<Supernodes> {
    // Minimum degree needs this much room, in signed integers.
    i32::try_from(3 * upper.rows.len()).map_err(|_| Failure::Memory)?;
    // The graphs abort if an allocation fails, so check for enough memory first.
    workspace::need_headroom(96 * upper.rows.len() + (256 + 4 * control.threads) * upper.order())?;
    let (given, rows) = Graph::of_equal_rows(upper);
    let (len, mut local) = (given.len() as u32, vec![ABSENT; given.len()]);
    // Vertices that touch a large part of the graph come last.
    let most = 10 * given.len().isqrt();
    let are_dense: Vec<_> = (0..len).map(|vertex| given.neighbours(vertex).len() > most).collect();
    let (mut vertices, levels) = given.breadth_first(are_dense.clone());
    let (graph, count) = (given.induced(&vertices, &mut local), vertices.len() as u32);
    vertices.extend((0..len).filter(|&vertex| are_dense[vertex as usize]));
    let whole = (count < len).then(|| given.induced(&vertices, &mut local));
    drop(given);
    let forest = |mut order: Vec<u32>| {
        order.extend(count..len);
        Forest::new(whole.as_ref().unwrap_or(&graph), order)
    };
    let mut best;
    if graph.len() <= SMALL {
        best = forest(least_fill(&graph, &Vec::from_iter(0..count), &mut local))?;
    } else if is_like_a_mesh(&graph, levels) {
        best = forest(dissected(&graph, control)?)?;
    } else {
        best = forest(least_degree(&graph)?)?;
        if best.work() > DISSECT_ABOVE * upper.rows.len() as f64 {
            let nested = forest(dissected(&graph, control)?)?;
            best = if nested.work() < best.work() { nested } else { best };
        }
    }
    best.supernodes(|vertex| rows.of(vertices[vertex as usize] as usize))
}
