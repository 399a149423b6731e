//! The graph of a symmetric pattern, and the smaller graphs that are made from it.

use crate::columns::Columns;

/// No vertex.
pub(super) const ABSENT: u32 = u32::MAX;

/// An undirected graph without loops, as adjacency lists.
#[derive(Default)]
pub(super) struct Graph {
    starts: Vec<u32>,
    links: Vec<u32>,
    /// How many edges of a finer graph each link stands for. Empty if that is one for all.
    strengths: Vec<u32>,
    /// How many rows of the matrix each vertex stands for.
    pub weights: Vec<u32>,
}

/// The items of each group, from the group of each item.
pub(super) struct Members {
    starts: Vec<u32>,
    items: Vec<u32>,
}

impl Members {
    pub fn new(groups: &[u32], count: usize) -> Self {
        let (mut starts, mut items) = (vec![0; count + 2], vec![0; groups.len()]);
        groups.iter().for_each(|&group| starts[group as usize + 2] += 1);
        (2..starts.len()).for_each(|k| starts[k] += starts[k - 1]);
        for (item, &group) in (0..).zip(groups) {
            let next = &mut starts[group as usize + 1];
            items[*next as usize] = item;
            *next += 1;
        }
        Self { starts, items }
    }

    #[inline]
    pub fn of(&self, group: usize) -> &[u32] {
        &self.items[self.starts[group] as usize..self.starts[group + 1] as usize]
    }
}

/// Numbers the sets of rows that have equal patterns, such as the unknowns at a node of a mesh.
/// Rows are compared by a hash, whose collisions would only add fill.
fn equal_rows(upper: &Columns) -> (Vec<u32>, usize) {
    let hash = |row: usize| {
        let mixed = (row as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9)
    };
    let mut hashes: Vec<_> = (0..upper.order()).map(hash).collect();
    for column in 0..hashes.len() {
        let (own, mut sum) = (hash(column), hashes[column]);
        for row in upper.above(column).iter().map(|&row| row as usize) {
            (hashes[row], sum) = (hashes[row].wrapping_add(own), sum.wrapping_add(hash(row)));
        }
        hashes[column] = sum;
    }
    let (mut groups, mut count) = (Vec::with_capacity(hashes.len()), 0);
    for (column, own) in hashes.iter().enumerate() {
        let twin = upper.above(column).iter().rfind(|&&row| hashes[row as usize] == *own);
        groups.push(twin.map_or(count, |&row| groups[row as usize]));
        count += u32::from(twin.is_none());
    }
    (groups, count as usize)
}

impl Graph {
    /// The graph whose vertices are the sets of equal rows, and the rows of each.
    pub fn of_equal_rows(upper: &Columns) -> (Self, Members) {
        let (groups, count) = equal_rows(upper);
        let members = Members::new(&groups, count);
        let (mut edges, mut latest, mut starts) =
            (Vec::new(), vec![ABSENT; count], vec![0; count + 2]);
        for vertex in 0..count {
            latest[vertex] = vertex as u32;
            for &column in members.of(vertex) {
                for &row in upper.above(column as usize) {
                    let other = groups[row as usize];
                    if std::mem::replace(&mut latest[other as usize], vertex as u32)
                        == vertex as u32
                    {
                        continue;
                    }
                    // Sets whose rows interleave meet twice, and the later one lists the edge.
                    let first = |set: usize| members.of(set)[0];
                    let is_met = || {
                        upper.above(first(other as usize) as usize).binary_search(&first(vertex))
                    };
                    if (other as usize) < vertex || is_met().is_err() {
                        edges.push([other, vertex as u32]);
                    }
                }
            }
        }
        edges.as_flattened().iter().for_each(|&end| starts[end as usize + 2] += 1);
        (2..starts.len()).for_each(|k| starts[k] += starts[k - 1]);
        let mut links = vec![0; 2 * edges.len()];
        for (from, to) in edges.into_iter().flat_map(|[a, b]| [(a, b), (b, a)]) {
            let next = &mut starts[from as usize + 1];
            links[*next as usize] = to;
            *next += 1;
        }
        starts.pop();
        let weights = (0..count).map(|vertex| members.of(vertex).len() as u32).collect();
        (Self { starts, links, strengths: Vec::new(), weights }, members)
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.weights.len()
    }

    pub fn link_count(&self) -> usize {
        self.links.len()
    }

    #[inline]
    pub fn neighbours(&self, vertex: u32) -> &[u32] {
        let bounds = &self.starts[vertex as usize..][..2];
        &self.links[bounds[0] as usize..bounds[1] as usize]
    }

    /// The strength of each link to the [`Self::neighbours`], or nothing if all are one.
    #[inline]
    pub fn strengths(&self, vertex: u32) -> &[u32] {
        let bounds = &self.starts[vertex as usize..][..2];
        self.strengths.get(bounds[0] as usize..bounds[1] as usize).unwrap_or_default()
    }

    /// The subgraph on these `vertices`, numbered in their order. `local` is [`ABSENT`] throughout,
    /// before and after.
    pub fn induced(&self, vertices: &[u32], local: &mut [u32]) -> Self {
        (0..).zip(vertices).for_each(|(own, &vertex)| local[vertex as usize] = own);
        let most: usize = vertices.iter().map(|&vertex| self.neighbours(vertex).len()).sum();
        let (mut links, mut len) = (vec![0; most], 0);
        let mut starts = Vec::with_capacity(vertices.len() + 1);
        starts.push(0);
        for &vertex in vertices {
            for &other in self.neighbours(vertex) {
                let own = local[other as usize];
                links[len] = own;
                len += usize::from(own != ABSENT);
            }
            starts.push(len as u32);
        }
        links.truncate(len);
        vertices.iter().for_each(|&vertex| local[vertex as usize] = ABSENT);
        let weights = vertices.iter().map(|&vertex| self.weights[vertex as usize]).collect();
        Self { starts, links, strengths: Vec::new(), weights }
    }

    /// The graph of `count` clusters, given the cluster of each vertex.
    pub fn contracted(&self, clusters: &[u32], count: usize) -> Self {
        let members = Members::new(clusters, count);
        let (mut links, mut strengths) =
            (vec![0; self.links.len() + 2], vec![0; self.links.len() + 2]);
        let (mut starts, mut weights) = (Vec::with_capacity(count + 1), Vec::with_capacity(count));
        // One more than the slot of the latest link to each cluster.
        let (mut slots, mut len) = (vec![0u32; count], 0);
        for cluster in 0..count {
            // A loop takes the first slot, and is removed at the end.
            let (start, mut weight) = (len, 0);
            (links[len as usize], slots[cluster], len) = (cluster as u32, len + 1, len + 1);
            for &vertex in members.of(cluster) {
                let mut add = |other: u32, strength: u32| {
                    let other = clusters[other as usize];
                    let known = slots[other as usize];
                    len += u32::from(known <= start);
                    let slot = std::hint::select_unpredictable(known <= start, len, known);
                    (slots[other as usize], links[slot as usize - 1]) = (slot, other);
                    strengths[slot as usize - 1] += strength;
                };
                let others = self.neighbours(vertex).iter();
                match self.strengths(vertex) {
                    [] => others.for_each(|&other| add(other, 1)),
                    own => others.zip(own).for_each(|(&other, &strength)| add(other, strength)),
                }
                weight += self.weights[vertex as usize];
            }
            len -= 1;
            let [first, last] = [start as usize, len as usize];
            (links[first], strengths[first], slots[links[last] as usize]) =
                (links[last], strengths[last], 0);
            strengths[last] = 0;
            starts.push(start);
            weights.push(weight);
        }
        starts.push(len);
        links.truncate(len as usize);
        strengths.truncate(len as usize);
        Self { starts, links, strengths, weights }
    }

    /// The vertices that are not `skipped` in breadth-first order, which keeps neighbours close in
    /// memory, and the number of levels of the deepest component.
    pub fn breadth_first(&self, mut skipped: Vec<bool>) -> (Vec<u32>, usize) {
        let (mut order, mut len, mut next, mut deepest) = (vec![0; self.len() + 1], 0, 0, 0);
        for root in 0..self.len() {
            if std::mem::replace(&mut skipped[root], true) {
                continue;
            }
            (order[len], len) = (root as u32, len + 1);
            for level in 1.. {
                let places = std::mem::replace(&mut next, len)..len;
                for place in places {
                    for &other in self.neighbours(order[place]) {
                        order[len] = other;
                        len += usize::from(!std::mem::replace(&mut skipped[other as usize], true));
                    }
                }
                if next == len {
                    deepest = deepest.max(level);
                    break;
                }
            }
        }
        order.truncate(len);
        (order, deepest)
    }

    /// The offsets of the adjacency lists, and the lists.
    pub fn lists(&self) -> [&[u32]; 2] {
        [&self.starts, &self.links]
    }
}
