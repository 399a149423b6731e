//! Fiduccia–Mattheyses refinement of a bisection whose sides may differ in size.
//!
//! A pass moves vertices across one by one, each at most once and the best first, even if that makes
//! the cut worse. It then goes back to the best state that it has seen.

use std::collections::BinaryHeap;
use std::ops::RangeInclusive;

use feral_metis::internals::graph::Graph;

use super::edges;

const PASSES: usize = 8;
/// A pass ends after as many moves without progress as the boundary has vertices, within these limits.
const PATIENCE: RangeInclusive<usize> = 30..=2000;

/// How far the weight of side 0 is from what is allowed, and then the weight of the cut edges.
pub(super) type Score = (i64, i64);

/// Improves `sides`. If all vertices weigh 1, side 0 ends with an `allowed` weight. Heavier vertices
/// get more room, since finer graphs can correct that.
pub(super) fn refine(graph: &Graph, sides: &mut [u8], allowed: &RangeInclusive<i64>) -> Score {
    let total: i64 = graph.vwgt.iter().copied().map(i64::from).sum();
    let room = total / sides.len() as i64 - 1;
    let mut state = Bisection::new(graph, sides, allowed.start() - room..=allowed.end() + room);
    for _ in 0..PASSES {
        let before = state.score();
        state.pass();
        if state.score() == before {
            break;
        }
    }
    state.score()
}

struct Bisection<'a> {
    graph: &'a Graph,
    sides: &'a mut [u8],
    allowed: RangeInclusive<i64>,
    /// The weight of each vertex's edges.
    degrees: Vec<i32>,
    /// By how much the cut falls if a vertex changes sides.
    gains: Vec<i32>,
    /// The weight of side 0.
    weight: i64,
    cut: i64,
}

/// The vertices of one side that may move in a pass.
#[derive(Default)]
struct Candidates {
    /// Gains, the times at which they were set, and vertices. Outdated items are skipped.
    boundary: BinaryHeap<(i32, u32, u32)>,
    /// Vertices without edges, which restore the balance for free.
    isolated: Vec<usize>,
}

impl<'a> Bisection<'a> {
    fn new(graph: &'a Graph, sides: &'a mut [u8], allowed: RangeInclusive<i64>) -> Self {
        let (mut weight, mut cut_twice) = (0, 0);
        let measure = |vertex: usize| {
            let (mut degree, mut outside) = (0, 0);
            for (neighbour, weight) in edges(graph, vertex) {
                degree += weight;
                outside += weight * i32::from(sides[neighbour] != sides[vertex]);
            }
            weight += i64::from(graph.vwgt[vertex]) * i64::from(sides[vertex] == 0);
            cut_twice += i64::from(outside);
            (degree, outside - (degree - outside))
        };
        let (degrees, gains) = (0..sides.len()).map(measure).unzip();
        Self { graph, sides, allowed, degrees, gains, weight, cut: cut_twice / 2 }
    }

    fn score(&self) -> Score {
        let excess = (self.weight - self.allowed.end()).max(self.allowed.start() - self.weight);
        (excess.max(0), self.cut)
    }

    /// Moves `vertex` to the other side.
    fn flip(&mut self, vertex: usize) {
        let (weight, left) = (i64::from(self.graph.vwgt[vertex]), self.sides[vertex]);
        self.weight += if left == 0 { -weight } else { weight };
        self.cut -= i64::from(self.gains[vertex]);
        (self.sides[vertex], self.gains[vertex]) = (1 - left, -self.gains[vertex]);
        for (neighbour, weight) in edges(self.graph, vertex) {
            self.gains[neighbour] += if self.sides[neighbour] == left { 2 } else { -2 } * weight;
        }
    }

    fn pass(&mut self) {
        let mut candidates: [Candidates; 2] = Default::default();
        for (vertex, (&gain, &degree)) in self.gains.iter().zip(&self.degrees).enumerate() {
            let own = &mut candidates[usize::from(self.sides[vertex])];
            if degree == 0 {
                own.isolated.push(vertex);
            } else if gain > -degree {
                own.boundary.push((gain, 0, vertex as u32));
            }
        }
        let boundary: usize = candidates.iter().map(|own| own.boundary.len()).sum();
        let patience = boundary.clamp(*PATIENCE.start(), *PATIENCE.end());
        let (mut is_moved, mut moves) = (vec![false; self.sides.len()], Vec::new());
        let (mut best, mut best_len) = (self.score(), 0);
        while moves.len() < best_len + patience
            && let Some(vertex) = self.next(&mut candidates, &is_moved)
        {
            self.flip(vertex);
            is_moved[vertex] = true;
            moves.push(vertex);
            // Among equal gains the latest goes first, so that moves continue along the boundary.
            for (other, _) in
                edges(self.graph, vertex).filter(|edge| !is_moved[edge.0] && edge.1 > 0)
            {
                let item = (self.gains[other], moves.len() as u32, other as u32);
                candidates[usize::from(self.sides[other])].boundary.push(item);
            }
            if self.score() < best {
                (best, best_len) = (self.score(), moves.len());
            }
        }
        moves[best_len..].iter().for_each(|&vertex| self.flip(vertex));
    }

    /// The vertex to move next: from a side that is too heavy, and otherwise from either.
    fn next(&self, candidates: &mut [Candidates; 2], is_moved: &[bool]) -> Option<usize> {
        let best = candidates.each_mut().map(|own| {
            while let Some(&(gain, time, vertex)) = own.boundary.peek() {
                if !is_moved[vertex as usize] && gain == self.gains[vertex as usize] {
                    return Some((gain, time));
                }
                own.boundary.pop();
            }
            None
        });
        let is_balanced = self.allowed.contains(&self.weight);
        let side = usize::from(if is_balanced {
            best[1] > best[0]
        } else {
            self.weight < *self.allowed.start()
        });
        let own = &mut candidates[side];
        if !is_balanced && best[side].is_none_or(|(gain, _)| gain < 0) && !own.isolated.is_empty() {
            return own.isolated.pop();
        }
        if !is_balanced && best[side].is_none() {
            // No edge leaves this side, so the cut must start inside it.
            let inside = (0..is_moved.len())
                .filter(|&vertex| usize::from(self.sides[vertex]) == side && !is_moved[vertex]);
            own.boundary.extend(inside.map(|vertex| (self.gains[vertex], 0, vertex as u32)));
        }
        own.boundary.pop().map(|item| item.2 as usize)
    }
}
