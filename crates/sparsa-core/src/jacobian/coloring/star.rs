//! Star colouring of a symmetric matrix: neighbours differ, and every path of four has three colours.
//!
//! An entry can then be read at its own place or at its mirror image (Coleman and Moré).

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_base::pattern::Lanes;

use super::greedy::{Colors, NONE, Palettes, largest_first};

/// The three sets of colours that each vertex keeps: those on at least one neighbour, those on at least
/// two, and those on a neighbour that has the vertex's own colour twice around it (the hub of a star).
const ONCE: usize = 0;
const TWICE: usize = 1;
const HUB: usize = 2;

fn place(color: u32) -> (usize, u64) {
    (color as usize / 64, 1 << (color % 64))
}

/// Colours the vertices in `order`. Returns `None` on reaching `limit` colours. A path is examined when its last
/// vertex is coloured.
fn greedy(ctx: &Context, graph: &Lanes, order: &[usize], limit: usize) -> Result<Option<Colors>> {
    let (mut palettes, mut colors) =
        (Palettes::<3>::new(graph.count()), Colors::none(graph.count())?);
    let neighbours =
        |v: usize| graph.range(v).map(|e| graph.indices().at(e)).filter(move |&w| w != v);
    let has = |palettes: &Palettes<3>, v: usize, kind: usize, color: u32| {
        color != NONE && palettes.layers[place(color).0][v][kind] & place(color).1 != 0
    };
    let add = |palettes: &mut Palettes<3>, v: usize, kind: usize, color: u32| {
        palettes.layers[place(color).0][v][kind] |= place(color).1;
    };
    let mut seen = Vec::new();
    for (step, &v) in order.iter().filter(|&&v| !graph.range(v).is_empty()).enumerate() {
        if step % (1 << 12) == 0 {
            ctx.check_interrupt()?;
        }
        // A path ends here through the hub of `w`, or passes through here between two of its colour.
        seen.clear();
        memory::reserve(&mut seen, graph.range(v).len())?;
        seen.extend(
            neighbours(v)
                .filter(|&w| colors.of[w] != NONE)
                .map(|w| (w, if has(&palettes, v, TWICE, colors.of[w]) { ONCE } else { HUB })),
        );
        let color = palettes.least(|layer| {
            seen.iter().fold(layer[v][ONCE], |all, &(w, kind)| all | layer[w][kind])
        })?;
        if color + 1 >= limit {
            return Ok(None);
        }
        colors.set(v, color);
        let color = color as u32;
        for &(w, _) in seen.iter().filter(|seen| seen.1 == ONCE) {
            add(&mut palettes, w, HUB, color);
        }
        for w in neighbours(v) {
            if !has(&palettes, w, ONCE, color) {
                add(&mut palettes, w, ONCE, color);
                continue;
            }
            if colors.of[w] != NONE {
                add(&mut palettes, v, HUB, colors.of[w]);
                if !has(&palettes, w, TWICE, color) {
                    let first = neighbours(w).find(|&x| x != v && colors.of[x] == color);
                    first.into_iter().for_each(|x| add(&mut palettes, x, HUB, colors.of[w]));
                }
            }
            add(&mut palettes, w, TWICE, color);
        }
    }
    Ok(Some(colors))
}

/// The better colouring from largest first and the natural order, unless both take `limit` colours.
pub(super) fn colored(ctx: &Context, graph: &Lanes, limit: usize) -> Result<Option<Colors>> {
    let first = greedy(ctx, graph, &largest_first(graph)?, limit)?;
    let limit = first.as_ref().map_or(limit, |first| first.count);
    Ok(greedy(ctx, graph, &memory::collected(0..graph.count())?, limit)?.or(first))
}
