//! Orderings that always eliminate the vertex that seems cheapest.

use faer::dyn_stack::MemStack;
use faer::sparse::SymbolicSparseColMatRef;
use faer::sparse::linalg::amd;

use super::graph::{ABSENT, Graph};
use crate::control::Result;
use crate::memory::scratch;

/// The most vertices that [`least_fill`] takes.
pub(super) const SMALL: usize = 1 << 10;
/// The most neighbours outside them that it counts.
const HALO: usize = 1 << 10;

/// Approximate minimum degree.
pub(super) fn least_degree(graph: &Graph) -> Result<Vec<u32>> {
    let (len, [starts, links]) = (graph.len(), graph.lists());
    let (mut order, mut places) = (vec![0; len], vec![0; len]);
    let mut memory = scratch(amd::order_maybe_unsorted_scratch::<u32>(len, graph.link_count()))?;
    let view = SymbolicSparseColMatRef::new_unsorted_checked(len, len, starts, None, links);
    let stack = MemStack::new(&mut memory);
    amd::order_maybe_unsorted(&mut order, &mut places, view, Default::default(), stack)?;
    Ok(order)
}

/// Orders a few `vertices` of a graph by approximate minimum fill (Rothberg and Eisenstat), on rows of
/// bits. Their other neighbours count as vertices that are eliminated later. `local` is [`ABSENT`]
/// throughout, before and after.
pub(super) fn least_fill(graph: &Graph, vertices: &[u32], local: &mut [u32]) -> Vec<u32> {
    let mut known = vertices.to_vec();
    (0..).zip(vertices).for_each(|(own, &vertex)| local[vertex as usize] = own);
    for &other in vertices.iter().flat_map(|&vertex| graph.neighbours(vertex)) {
        if local[other as usize] == ABSENT && known.len() < vertices.len() + HALO {
            local[other as usize] = known.len() as u32;
            known.push(other);
        }
    }
    let words = known.len().div_ceil(256).max(1) * 4;
    let mut rows = vec![0u64; vertices.len() * words];
    for (row, vertex) in rows.chunks_exact_mut(words).zip(vertices) {
        let places =
            graph.neighbours(*vertex).iter().chain([vertex]).map(|&other| local[other as usize]);
        places
            .filter(|&own| own != ABSENT)
            .for_each(|own| row[own as usize / 64] |= 1 << (own % 64));
    }
    known.iter().for_each(|&vertex| local[vertex as usize] = ABSENT);
    let order = sparsa_base::simd::Isa::best().run(
        #[inline(always)]
        || eliminated(rows.as_chunks_mut().0, words / 4),
    );
    order.into_iter().map(|own| vertices[own]).collect()
}

/// The order of elimination of the vertices that have `rows`, each of `len` blocks of bits.
#[inline(always)]
fn eliminated(rows: &mut [[u64; 4]], len: usize) -> Vec<usize> {
    let count = rows.len() / len;
    let ones =
        |row: &[[u64; 4]]| row.as_flattened().iter().map(|word| word.count_ones()).sum::<u32>();
    // The new edges if `inside` neighbours are joined already, and then the vertex.
    let key = |vertex: usize, inside: u32, outside: u32| {
        let fill = outside * (outside + 2 * inside).saturating_sub(1) / 2;
        fill.min(u32::MAX / SMALL as u32 - 1) * SMALL as u32 + vertex as u32
    };
    let mut keys = Vec::with_capacity(count);
    for (vertex, row) in rows.chunks_exact(len).enumerate() {
        keys.push(key(vertex, 0, ones(row) - 1));
    }
    let (mut order, mut reached) = (Vec::with_capacity(count), Vec::with_capacity(count));
    let (mut alive, mut clique) = (vec![[u64::MAX; 4]; len], vec![[0; 4]; len]);
    while order.len() < count {
        let pivot = keys.iter().fold(u32::MAX, |least, &key| least.min(key)) as usize % SMALL;
        alive.as_flattened_mut()[pivot / 64] ^= 1 << (pivot % 64);
        keys[pivot] = u32::MAX;
        order.push(pivot);
        for ((clique, own), alive) in clique.iter_mut().zip(&rows[pivot * len..]).zip(&alive) {
            *clique = std::array::from_fn(|k| own[k] & alive[k]);
        }
        let mut size = ones(&clique);
        for (first, &word) in (0..count).step_by(64).zip(clique.as_flattened()) {
            let mut word = word & u64::MAX >> (first + 64).saturating_sub(count);
            while word != 0 {
                let (vertex, mut outside) = (first + word.trailing_zeros() as usize, 0);
                word &= word - 1;
                for ((own, clique), alive) in
                    rows[vertex * len..].iter_mut().zip(&clique).zip(&alive)
                {
                    for k in 0..4 {
                        outside += (own[k] & alive[k] & !clique[k]).count_ones();
                        own[k] |= clique[k];
                    }
                }
                reached.push((vertex, outside));
            }
        }
        // A vertex with no neighbour outside the clique causes no fill.
        for &(vertex, _) in reached.iter().filter(|own| own.1 == 0) {
            alive.as_flattened_mut()[vertex / 64] ^= 1 << (vertex % 64);
            (keys[vertex], size) = (u32::MAX, size - 1);
            order.push(vertex);
        }
        for (vertex, outside) in reached.drain(..).filter(|own| own.1 > 0) {
            keys[vertex] = key(vertex, size - 1, outside);
        }
    }
    order
}
