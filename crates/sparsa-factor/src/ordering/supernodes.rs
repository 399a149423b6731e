//! Symbolic factorisation: the supernodes of an order of elimination, merged where that saves time.

use std::ops::Range;

use super::graph::{ABSENT, Graph, Members};
use crate::control::Result;
use crate::memory::{reserve, reserved};

/// The multiplications that LU needs for a supernode with `width` columns and `depth` rows below
/// them.
pub(crate) fn multiplications(width: usize, depth: usize) -> f64 {
    (((width + depth) as f64).powi(3) - (depth as f64).powi(3)) / 3.0
}

/// About the nanoseconds that a supernode adds to a factorisation and its first solves: a fixed
/// overhead, the traffic of its columns and of its update, and the arithmetic.
fn cost(width: u32, depth: u32) -> f64 {
    let arithmetic = 0.02 * multiplications(width as usize, depth as usize);
    let [width, depth] = [width, depth].map(f64::from);
    300.0 + 2.5 * width * (0.7 * width + depth) + (0.5 * depth + 5.0) * depth + arithmetic
}

/// The entries of a supernode on and below the diagonal. Merging leaves at most half of them zero.
fn entries(width: u32, depth: u32) -> u64 {
    u64::from(width) * (u64::from(width) + 1 + 2 * u64::from(depth)) / 2
}

/// Consecutive vertices with the same later neighbours in the filled graph.
struct Chain {
    /// Their places in the given order.
    places: Range<u32>,
    /// Where those neighbours are listed.
    below: Range<usize>,
    /// The rows of the matrix in the chain, with those of the chains that were merged into it, and below.
    width: u32,
    depth: u32,
    /// The place of the first of those neighbours.
    parent: u32,
    /// The next chain with the same `parent`.
    sibling: u32,
}

/// The structure of the factor of a graph.
pub(super) struct Forest {
    order: Vec<u32>,
    chains: Vec<Chain>,
    below: Vec<u32>,
}

/// A postordered elimination order, and the supernodes of its factor.
pub(crate) struct Supernodes {
    /// The row of the matrix at each place.
    pub order: Vec<usize>,
    /// The columns of each supernode, and where `below` has the places of the rows below them.
    pub ranges: Vec<[Range<usize>; 2]>,
    pub below: Vec<u32>,
}

impl Forest {
    pub fn new(graph: &Graph, mut order: Vec<u32>) -> Result<Self> {
        let len = order.len();
        let weights: Vec<_> = order.iter().map(|&vertex| graph.weights[vertex as usize]).collect();
        let (mut places, mut earliest) = (vec![0; len], vec![0; len]);
        (0..).zip(&order).for_each(|(place, &vertex)| places[vertex as usize] = place);
        let (mut chains, mut below) = (Vec::<Chain>::new(), Vec::new());
        // The later neighbours of the open chain, which starts at `first`. They are marked with that.
        let (mut open, mut marks, mut first) = (Vec::with_capacity(len), vec![ABSENT; len + 1], 0);
        let mut children = vec![ABSENT; len + 1];
        for place in 0..=len as u32 {
            let neighbours =
                order.get(place as usize).map_or(&[][..], |&own| graph.neighbours(own));
            let linked = || neighbours.iter().map(|&other| places[other as usize]);
            let is_covered = |other: u32| other <= place || marks[other as usize] == first;
            if let Some(&vertex) = order.get(place as usize) {
                earliest[vertex as usize] = linked().min().unwrap_or(0);
            }
            let handed = |chains: &[Chain], child: u32| {
                chains.get(child as usize).map(|own| (own.below.clone(), own.sibling))
            };
            let mut goes_on = marks[place as usize] == first && linked().all(is_covered);
            let mut child = children[place as usize];
            while let Some((range, sibling)) = handed(&chains, child).filter(|_| goes_on) {
                (goes_on, child) = (below[range].iter().all(|&other| is_covered(other)), sibling);
            }
            if goes_on {
                continue;
            }
            if place > 0 {
                let start = below.len();
                reserve(&mut below, open.len())?;
                below.extend(open.drain(..).filter(|&other| other >= place));
                let parent = below[start..].iter().copied().min().unwrap_or(len as u32);
                let depth = below[start..].iter().map(|&other| weights[other as usize]).sum();
                let width = weights[first as usize..place as usize].iter().sum();
                let sibling =
                    std::mem::replace(&mut children[parent as usize], chains.len() as u32);
                chains.push(Chain {
                    places: first..place,
                    below: start..below.len(),
                    width,
                    depth,
                    parent,
                    sibling,
                });
            }
            first = place;
            let mut add = |other: u32| {
                if other > place && std::mem::replace(&mut marks[other as usize], place) != place {
                    open.push(other);
                }
            };
            linked().for_each(&mut add);
            child = children[place as usize];
            while let Some((range, sibling)) = handed(&chains, child) {
                below[range].iter().for_each(|&other| add(other));
                child = sibling;
            }
        }
        // Vertices that touch the same subtree come together, so that its update has runs of rows.
        let mut moved = places.clone();
        for chain in chains.iter().filter(|chain| chain.places.len() > 8) {
            let own = &mut order[chain.places.start as usize..chain.places.end as usize];
            own.sort_by_key(|&vertex| earliest[vertex as usize]);
        }
        (0..)
            .zip(&order)
            .for_each(|(place, &vertex)| moved[places[vertex as usize] as usize] = place);
        below.iter_mut().for_each(|place| *place = moved[*place as usize]);
        Ok(Self { order, chains, below })
    }

    /// The multiplications of LU.
    pub fn work(&self) -> f64 {
        self.chains.iter().map(|own| multiplications(own.width as usize, own.depth as usize)).sum()
    }

    /// Merges chains into their parents. Returns the parent of each, and the top of its supernode.
    fn merged(&mut self) -> [Vec<u32>; 2] {
        let (count, chains) = (self.chains.len() as u32, &mut self.chains);
        let mut owners = Vec::with_capacity(self.order.len() + 1);
        (0..)
            .zip(&*chains)
            .for_each(|(number, own)| owners.resize(own.places.end as usize, number));
        owners.push(count);
        let parents: Vec<_> = chains.iter().map(|own| owners[own.parent as usize]).collect();
        let (children, mut sorted) = (Members::new(&parents, chains.len() + 1), Vec::new());
        let mut tops: Vec<_> = (0..count).collect();
        let mut nonzeros: Vec<_> = chains.iter().map(|own| entries(own.width, own.depth)).collect();
        for parent in 0..chains.len() {
            sorted.extend_from_slice(children.of(parent));
            sorted.sort_by_key(|&child| !chains[child as usize].depth);
            for child in sorted.drain(..).map(|child| child as usize) {
                let (own, &Chain { width, depth, .. }) = (&chains[child], &chains[parent]);
                let (both, filled) = (own.width + width, nonzeros[child] + nonzeros[parent]);
                let is_faster = cost(both, depth) < cost(own.width, own.depth) + cost(width, depth);
                if is_faster && (both <= 4 || entries(both, depth) <= 2 * filled) {
                    (chains[parent].width, nonzeros[parent], tops[child]) =
                        (both, filled, parent as u32);
                }
            }
        }
        (0..tops.len()).rev().for_each(|chain| tops[chain] = tops[tops[chain] as usize]);
        [parents, tops]
    }

    /// The supernodes of the matrix, where `rows` gives the rows of a vertex.
    pub fn supernodes<'a>(mut self, rows: impl Fn(u32) -> &'a [u32]) -> Result<Supernodes> {
        let [parents, tops] = self.merged();
        let (chains, count) = (&self.chains, self.chains.len());
        let heads = || (0..count).filter(|&chain| tops[chain] == chain as u32);
        let above =
            |chain: usize| tops.get(parents[chain] as usize).map_or(count, |&top| top as usize);
        let mut sizes = vec![0; count + 1];
        for head in heads() {
            sizes[head] += chains[head].width as usize;
            sizes[above(head)] += sizes[head];
        }
        // Going backwards, each subtree takes the end of the range that is still free in its parent's.
        let (mut free, mut next) = (sizes.clone(), vec![0; count]);
        for head in heads().rev() {
            next[head] = free[above(head)] - chains[head].width as usize;
            free[above(head)] -= sizes[head];
            free[head] = next[head];
        }
        let mut heads: Vec<_> = heads().collect();
        heads.sort_unstable_by_key(|&head| next[head]);
        let (mut order, mut spans) = (vec![0; sizes[count]], Vec::with_capacity(self.order.len()));
        for (chain, &top) in chains.iter().zip(&tops) {
            for place in chain.places.clone() {
                let (own, start) = (rows(self.order[place as usize]), next[top as usize]);
                order[start..].iter_mut().zip(own).for_each(|(out, &row)| *out = row as usize);
                next[top as usize] += own.len();
                spans.push((start as u64) << 32 | (start + own.len()) as u64);
            }
        }
        let mut below = reserved(heads.iter().map(|&head| chains[head].depth as usize).sum())?;
        let (mut ranges, mut sorted) = (Vec::with_capacity(heads.len()), Vec::new());
        for head in heads {
            let (chain, start) = (&chains[head], below.len());
            sorted.extend(self.below[chain.below.clone()].iter().map(|&own| spans[own as usize]));
            sorted.sort_unstable();
            sorted.drain(..).for_each(|span| below.extend((span >> 32) as u32..span as u32));
            ranges.push([next[head] - chain.width as usize..next[head], start..below.len()]);
        }
        Ok(Supernodes { order, ranges, below })
    }
}
