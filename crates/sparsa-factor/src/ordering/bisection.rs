//! Multilevel bisection: separators are found on a coarse graph, and improved on each finer one.

use super::graph::{ABSENT, Graph};
use super::separator::{Refiner, Split};

/// A graph with at most this many vertices is not coarsened.
const COARSEST: usize = 80;

/// Joins each vertex that is still free with its most strongly linked free neighbours, up to `most`
/// vertices and `heaviest` in weight. Returns the cluster of each vertex, and their number.
fn clustered(graph: &Graph, most: usize, heaviest: u32) -> (Vec<u32>, usize) {
    let (mut clusters, mut weights) = (vec![ABSENT; graph.len()], Vec::<u32>::new());
    let mut isolated = ABSENT;
    for vertex in 0..graph.len() as u32 {
        if clusters[vertex as usize] != ABSENT {
            continue;
        }
        let (others, strengths) = (graph.neighbours(vertex), graph.strengths(vertex));
        let (own, mut weight, mut size) = (weights.len() as u32, graph.weights[vertex as usize], 1);
        let mut rest = others.iter();
        while size < most && weight < heaviest {
            let is_free = |other: u32| clusters[other as usize] == ABSENT;
            let other = match strengths {
                [] => rest.find(|&&other| is_free(other)).copied(),
                _ => {
                    let key = |(&other, &strength): (&u32, &u32)| {
                        u64::from(is_free(other)) * (u64::from(strength) << 32 | u64::from(!other))
                    };
                    let best = others.iter().zip(strengths).map(key).max();
                    best.filter(|&key| key > 0).map(|key| !(key as u32))
                }
            };
            let Some(other) = other else { break };
            clusters[other as usize] = own;
            (weight, size) = (weight + graph.weights[other as usize], size + 1);
        }
        // A vertex that is left over joins the lightest cluster beside it.
        let beside = others.iter().map(|&other| clusters[other as usize]);
        let host = (size == 1).then(|| {
            let all =
                beside.chain(others.is_empty().then_some(isolated)).filter(|&own| own != ABSENT);
            all.min_by_key(|&own| weights[own as usize])
        });
        match host.flatten().filter(|&host| weights[host as usize] + weight <= heaviest) {
            Some(host) => {
                clusters[vertex as usize] = host;
                weights[host as usize] += weight;
            }
            None => {
                clusters[vertex as usize] = own;
                isolated = if others.is_empty() { own } else { isolated };
                weights.push(weight);
            }
        }
    }
    (clusters, weights.len())
}

/// A good split of `graph`. It tries harder if `is_weighty`.
pub(super) fn bisected(graph: &Graph, is_weighty: bool) -> Split {
    // The first separators, the vertices in a cluster, and the fruitless moves for each vertex of a separator.
    let (trials, most, moves) = if is_weighty { (6, 3, 2.0) } else { (2, 4, 0.7) };
    let heaviest = (2 * graph.weights.iter().sum::<u32>() / COARSEST as u32).max(2);
    let mut levels: Vec<(Vec<u32>, Graph)> = Vec::new();
    loop {
        let finer = levels.last().map_or(graph, |level| &level.1);
        if finer.len() <= COARSEST {
            break;
        }
        let (clusters, count) =
            clustered(finer, if levels.is_empty() { 2 * most } else { most }, heaviest);
        if 5 * count > 4 * finer.len() {
            break;
        }
        let coarse = finer.contracted(&clusters, count);
        levels.push((clusters, coarse));
    }
    let mut refiner = Refiner::new(graph.len());
    let top = levels.last().map_or(graph, |level| &level.1);
    let seeds = (0..trials).map(|trial| ((top.len() - 1) * trial / (trials - 1)) as u32);
    let mut splits: Vec<_> = seeds.map(|seed| refiner.grown(top, seed)).collect();
    loop {
        let own = levels.last().map_or(graph, |level| &level.1);
        for split in &mut splits {
            let patience = ((moves * split.separator.len() as f64) as usize).clamp(8, 1000);
            refiner.refine(own, split, patience);
        }
        splits.sort_by(|a, b| a.cost().total_cmp(&b.cost()));
        let Some((clusters, _)) = levels.pop() else { return splits.swap_remove(0) };
        splits.dedup_by_key(|split| split.weights);
        splits.truncate(splits.len().div_ceil(2));
        splits.iter_mut().for_each(|split| *split = split.projected(&clusters));
    }
}
