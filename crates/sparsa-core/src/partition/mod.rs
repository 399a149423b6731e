//! Dividing a graph into balanced parts with few edges between them, by recursive multilevel
//! bisection.
//!
//! `feral-metis` coarsens the graph and grows the first halves. Its own driver gives only orderings,
//! and its refinement only equal halves, so the recursion and the refinement are here.

mod bisection;
mod refinement;

use std::ops::{Range, RangeInclusive};

use feral_metis::internals::graph::Graph;
use sparsa_base::error::{Error, Result, named};
use sparsa_base::executor::Context;
use sparsa_base::indices::Indices;
use sparsa_base::memory;
use sparsa_base::pattern::{Lanes, Pattern};

/// The fraction by which the size of a part may differ from the mean.
const IMBALANCE: f64 = 0.03;
/// The most rows and entries. The partitioner counts in `i32`, and stores each entry twice.
const LARGEST: usize = 1 << 29;

/// The part of each row of a square pattern, from 0 to `parts - 1`.
///
/// The parts' numbers of rows are within 3% of their mean, or are the mean rounded. Few stored
/// entries have their row and column in different parts. The result depends on nothing but the
/// stored positions and `parts`.
pub fn partition(ctx: &Context, pattern: &Pattern, parts: usize) -> Result<Vec<usize>> {
    named("partition", || {
        let order = match *pattern.shape() {
            [rows, columns] if rows == columns => rows,
            _ => return Err(Error::shape("A", pattern.shape(), "a square matrix is needed")),
        };
        if parts == 0 {
            return Err(Error::value("parts", 0, "it must be positive"));
        }
        if order.max(pattern.nnz()) > LARGEST {
            let expected = format!("at most {LARGEST} of each can be partitioned");
            let found = order.max(pattern.nnz());
            return Err(Error::value("the number of rows or entries", found, expected));
        }
        if parts >= order {
            return memory::collected(0..order);
        }
        // The partitioner aborts if an allocation fails, so check for enough memory first.
        drop(memory::reserved::<[u8; 128]>(order + pattern.nnz())?);
        let mean = order as f64 / parts as f64;
        let least = (mean * (1.0 - IMBALANCE)).ceil().min(mean.floor());
        let sizes = least as usize..=(mean * (1.0 + IMBALANCE)).floor().max(mean.ceil()) as usize;
        let whole =
            Piece { graph: undirected(ctx, pattern)?, rows: (0..order).collect(), parts: 0..parts };
        let (mut pieces, mut result) = (vec![whole], memory::zeroed(order)?);
        while !pieces.is_empty() {
            for done in pieces.extract_if(.., |piece| piece.parts.len() == 1) {
                done.rows.iter().for_each(|&row| result[row] = done.parts.start);
            }
            pieces = ctx.map(pieces, |piece| piece.halves(ctx, &sizes))?.into_flattened();
        }
        Ok(result)
    })
}

/// The graph of `A + Aᵀ` without loops. An edge weighs as much as the entries that it stands for.
fn undirected(ctx: &Context, pattern: &Pattern) -> Result<Graph> {
    let (entries, order) = (pattern.entries(ctx)?, pattern.shape()[0]);
    let ends = |first: usize| {
        let both = [first, 1 - first].map(|dim| (&entries.coords()[dim], 0..entries.len(), 0));
        Indices::concat(ctx, &both, order)
    };
    let lanes = Lanes::group(ctx, order, &ends(0)?, order, &ends(1)?)?;
    let mut neighbours = Vec::new();
    Ok(graph_of(vec![1; order], |vertex, add| {
        neighbours.clear();
        neighbours.extend(lanes.range(vertex).map(|entry| lanes.indices().at(entry)));
        neighbours.sort_unstable();
        for same in neighbours.chunk_by(|a, b| a == b).filter(|same| same[0] != vertex) {
            add(same[0], same.len() as i32);
        }
    }))
}

/// A graph with vertices of these `weights`. `list` adds the neighbours of one, with edge weights.
fn graph_of(weights: Vec<i32>, mut list: impl FnMut(usize, &mut dyn FnMut(usize, i32))) -> Graph {
    let (mut xadj, mut adjncy, mut adjwgt) = (vec![0], Vec::new(), Vec::new());
    for vertex in 0..weights.len() {
        list(vertex, &mut |neighbour, weight| {
            adjncy.push(neighbour as i32);
            adjwgt.push(weight);
        });
        xadj.push(adjncy.len() as i32);
    }
    Graph { nvtxs: weights.len() as i32, xadj, adjncy, vwgt: weights, adjwgt }
}

/// The neighbours of `vertex`, with the weights of the edges.
#[inline]
fn edges(graph: &Graph, vertex: usize) -> impl Iterator<Item = (usize, i32)> {
    let range = graph.xadj[vertex] as usize..graph.xadj[vertex + 1] as usize;
    let neighbours = graph.adjncy[range.clone()].iter().map(|&neighbour| neighbour as usize);
    neighbours.zip(graph.adjwgt[range].iter().copied())
}

/// Rows that are still to be divided among some parts.
struct Piece {
    graph: Graph,
    /// The row of each vertex.
    rows: Vec<usize>,
    parts: Range<usize>,
}

impl Piece {
    /// Bisects it so that every part can still get one of the `sizes`.
    fn halves(self, ctx: &Context, sizes: &RangeInclusive<usize>) -> Result<[Self; 2]> {
        let (len, count) = (self.rows.len(), self.parts.len());
        let (first, second) = (count / 2, count - count / 2);
        let least = (first * sizes.start()).max(len.saturating_sub(second * sizes.end()));
        let most = (first * sizes.end()).min(len - second * sizes.start());
        // Each level of the recursion gets an equal share of the room that is left.
        let (ideal, levels) = ((len * first) as f64 / count as f64, (count - 1).ilog2() + 1);
        let share = |bound: usize| ideal + (bound as f64 - ideal) / f64::from(levels);
        let allowed = (share(least).floor() as i64).max(least as i64)
            ..=(share(most).ceil() as i64).min(most as i64);
        let sides = bisection::bisect(ctx, &self.graph, allowed)?;

        let (mut members, mut numbers) = ([Vec::new(), Vec::new()], Vec::with_capacity(len));
        for (vertex, &side) in sides.iter().enumerate() {
            numbers.push(members[usize::from(side)].len());
            members[usize::from(side)].push(vertex);
        }
        let middle = self.parts.start + first;
        let parts = [self.parts.start..middle, middle..self.parts.end];
        Ok([0, 1].map(|side| {
            let (members, parts) = (&members[side], parts[side].clone());
            let size = if parts.len() > 1 { members.len() } else { 0 };
            let graph = graph_of(vec![1; size], |vertex, add| {
                edges(&self.graph, members[vertex])
                    .filter(|&(neighbour, _)| usize::from(sides[neighbour]) == side)
                    .for_each(|(neighbour, weight)| add(numbers[neighbour], weight));
            });
            Self { graph, rows: members.iter().map(|&vertex| self.rows[vertex]).collect(), parts }
        }))
    }
}
