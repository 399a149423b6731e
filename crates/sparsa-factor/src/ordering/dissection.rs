//! Nested dissection: a separator is eliminated after the two halves, which are ordered in parallel.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};

use super::bisection::bisected;
use super::graph::{ABSENT, Graph};
use super::greedy::{least_degree, least_fill};
use super::separator::BETWEEN;
use crate::control::{Abandon, Control, Result};

/// A piece with at most this many vertices is not divided.
const LEAF: usize = 800;
/// The separators of pieces with over one in this many vertices cause most of the work.
const WEIGHTY: usize = 12;
/// A half with less than this fraction of the weight is not worth a separator.
const LEAST_SHARE: f64 = 0.02;

/// A subgraph that is still to be ordered.
struct Piece<'a> {
    /// Its vertices in the whole graph, which are then put into the order of elimination.
    vertices: &'a mut [u32],
    graph: Graph,
}

/// Orders a `piece`, except for the halves that it returns.
fn divided<'a>(whole: &Graph, piece: Piece<'a>, local: &mut [u32]) -> Result<Vec<Piece<'a>>> {
    let Piece { mut vertices, graph } = piece;
    let graph = if graph.len() == 0 { whole } else { &graph };
    let (split, given) = (bisected(graph, WEIGHTY * graph.len() > whole.len()), vertices.to_vec());
    let place = |out: &mut [u32], order: &[u32]| {
        out.iter_mut().zip(order).for_each(|(out, &own)| *out = given[own as usize]);
    };
    let [first, second, between] = split.weights.map(f64::from);
    if first.min(second) < LEAST_SHARE * (first + second + between) {
        place(vertices, &least_degree(graph)?);
        return Ok(Vec::new());
    }
    let mut sides = [const { Vec::new() }; 3];
    (0..).zip(&split.sides).for_each(|(vertex, &side)| sides[side as usize].push(vertex));
    let mut halves = Vec::new();
    for side in &sides[..2] {
        let own = vertices.split_off_mut(..side.len()).unwrap_or_default();
        place(own, side);
        match side.len() <= LEAF {
            true => own.copy_from_slice(&least_fill(whole, own, local)),
            false => halves.push(Piece { vertices: own, graph: graph.induced(side, local) }),
        }
    }
    place(vertices, &sides[BETWEEN as usize]);
    Ok(halves)
}

/// The order of elimination. It does not depend on the threads.
pub(super) fn dissected(whole: &Graph, control: Control) -> Result<Vec<u32>> {
    let mut order: Vec<_> = (0..whole.len() as u32).collect();
    let pieces = Mutex::new(vec![Piece { vertices: &mut order, graph: Graph::default() }]);
    let (left, failure) = (AtomicUsize::new(1), OnceLock::new());
    let waiting = || pieces.lock().unwrap_or_else(PoisonError::into_inner);
    control.share(whole.len() / 1000, &|| {
        let (_guard, mut local) = (Abandon(&failure), vec![ABSENT; whole.len()]);
        while left.load(Ordering::Acquire) > 0 && failure.get().is_none() {
            let Some(piece) = waiting().pop() else {
                std::thread::yield_now();
                continue;
            };
            match control.check().and_then(|()| divided(whole, piece, &mut local)) {
                Ok(halves) => {
                    left.fetch_add(halves.len(), Ordering::AcqRel);
                    waiting().extend(halves);
                }
                Err(error) => drop(failure.set(error)),
            }
            left.fetch_sub(1, Ordering::AcqRel);
        }
    });
    drop(pieces);
    failure.into_inner().map_or(Ok(order), Err)
}
