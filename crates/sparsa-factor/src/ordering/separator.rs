//! A vertex separator, improved by the moves of Fiduccia and Mattheyses to one side at a time.

use super::graph::{ABSENT, Graph};

/// The side of a vertex in the separator. The two halves are 0 and 1.
pub(super) const BETWEEN: u8 = 2;

/// Two halves of a graph with no edge between them, and the vertices that separate them.
#[derive(Clone)]
pub(super) struct Split {
    pub sides: Vec<u8>,
    pub separator: Vec<u32>,
    /// The weight of each side.
    pub weights: [u32; 3],
}

/// A priority queue of 64 stacks. A vertex is pushed again when its priority rises.
struct Buckets {
    tops: [u32; 64],
    occupied: u64,
    /// Each vertex, and the item below it.
    items: Vec<[u32; 2]>,
}

impl Buckets {
    #[inline]
    fn push(&mut self, vertex: u32, gain: f32) {
        let bucket = (gain + 52.5).clamp(0.0, 63.0) as usize % 64;
        let below = std::mem::replace(&mut self.tops[bucket], self.items.len() as u32);
        self.items.push([vertex, below]);
        self.occupied |= 1 << bucket;
    }

    #[inline]
    fn pop(&mut self) -> Option<u32> {
        let bucket = self.occupied.checked_ilog2()? as usize;
        let [vertex, below] = self.items[self.tops[bucket] as usize];
        self.tops[bucket] = below;
        self.occupied ^= u64::from(below == ABSENT) << bucket;
        Some(vertex)
    }
}

/// The memory of the moves on one graph and its coarser ones.
pub(super) struct Refiner {
    queue: Buckets,
    /// For each vertex of the separator, by how much the separator shrinks if it moves.
    gains: Vec<i32>,
    /// Each change of a side, as the vertex and its former side.
    changes: Vec<(u32, u8)>,
}

impl Split {
    /// Small for a light separator between halves of like weight.
    pub fn cost(&self) -> f64 {
        let [first, second, between] = self.weights.map(f64::from);
        (between + 0.5) / (first * second)
    }

    /// The same split of the finer graph whose vertices lie in these `clusters`.
    pub fn projected(&self, clusters: &[u32]) -> Self {
        let sides: Vec<_> = clusters.iter().map(|&cluster| self.sides[cluster as usize]).collect();
        let separator =
            (0..).zip(&sides).filter(|own| *own.1 == BETWEEN).map(|own| own.0).collect();
        Self { sides, separator, weights: self.weights }
    }

    #[inline]
    fn put(&mut self, graph: &Graph, vertex: u32, side: u8) -> u8 {
        let former = std::mem::replace(&mut self.sides[vertex as usize], side);
        self.weights[former as usize] -= graph.weights[vertex as usize];
        self.weights[side as usize] += graph.weights[vertex as usize];
        former
    }
}

impl Refiner {
    pub fn new(len: usize) -> Self {
        let queue = Buckets { tops: [ABSENT; 64], occupied: 0, items: Vec::new() };
        Self { queue, gains: vec![0; len], changes: Vec::new() }
    }

    /// The best split that is met while one half grows from a `seed`.
    pub fn grown(&mut self, graph: &Graph, seed: u32) -> Split {
        let weights = [0, graph.weights.iter().sum(), 0];
        let mut split = Split { sides: vec![1; graph.len()], separator: vec![seed], weights };
        split.put(graph, seed, BETWEEN);
        self.pass(graph, &mut split, 0, usize::MAX);
        split
    }

    /// Passes to alternate sides until they gain little. A pass ends after `patience` moves without a gain.
    pub fn refine(&mut self, graph: &Graph, split: &mut Split, patience: usize) {
        let (lighter, mut failures) = (u8::from(split.weights[1] < split.weights[0]), 0);
        for pass in 0..8 {
            let before = split.cost();
            self.pass(graph, split, (lighter + pass) % 2, patience);
            failures += usize::from(split.cost() > 0.995 * before);
            if failures > 0 && pass > 0 {
                break;
            }
        }
    }

    /// Moves vertices of the separator to the half `to`, and their neighbours in the other half into the
    /// separator. Then it returns to the best split that it has met.
    fn pass(&mut self, graph: &Graph, split: &mut Split, to: u8, patience: usize) {
        let Self { queue, gains, changes } = self;
        (queue.tops, queue.occupied) = ([ABSENT; 64], 0);
        queue.items.clear();
        let total: u32 = split.weights.iter().sum();
        let (from, unit) = (1 - to, 4.0 * graph.len() as f32 / total as f32);
        let weight = |vertex: u32| graph.weights[vertex as usize] as i32;
        for &vertex in &split.separator {
            let pulled =
                |&other: &u32| i32::from(split.sides[other as usize] == from) * weight(other);
            let gain = weight(vertex) - graph.neighbours(vertex).iter().map(pulled).sum::<i32>();
            gains[vertex as usize] = gain;
            queue.push(vertex, gain as f32 * unit);
        }
        let (mut best, mut kept, mut failures) = (split.cost(), 0, 0);
        // Once a component is used up, a growing half goes on in another.
        let mut unseen = 0..if patience == usize::MAX { graph.len() as u32 } else { 0 };
        while failures < patience && split.weights[from as usize] > total / 8 {
            let next =
                queue.pop().or_else(|| unseen.find(|&own| split.sides[own as usize] == from));
            let Some(vertex) = next else { break };
            if split.sides[vertex as usize] == to {
                continue;
            }
            changes.push((vertex, split.put(graph, vertex, to)));
            for &pulled in graph.neighbours(vertex) {
                if split.sides[pulled as usize] != from {
                    continue;
                }
                changes.push((pulled, split.put(graph, pulled, BETWEEN)));
                let (own, mut gain) = (weight(pulled), weight(pulled));
                for &other in graph.neighbours(pulled) {
                    let side = split.sides[other as usize];
                    gain -= i32::from(side == from) * weight(other);
                    if side == BETWEEN {
                        gains[other as usize] += own;
                        queue.push(other, gains[other as usize] as f32 * unit);
                    }
                }
                gains[pulled as usize] = gain;
                queue.push(pulled, gain as f32 * unit);
            }
            failures += 1;
            if split.cost() < best {
                (best, kept, failures) = (split.cost(), changes.len(), 0);
            }
        }
        for (vertex, former) in changes.drain(kept..).rev() {
            split.put(graph, vertex, former);
        }
        split.separator.extend(changes.drain(..).filter(|own| own.1 == from).map(|own| own.0));
        split.separator.retain(|&vertex| split.sides[vertex as usize] == BETWEEN);
    }
}
