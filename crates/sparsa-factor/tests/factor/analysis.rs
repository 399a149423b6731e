//! The fill-reducing ordering and the symbolic analysis.

use std::collections::BTreeSet;

use sparsa_factor::{Control, SymmetricAnalysis, is_odd};

use crate::oracle::{SERIAL, grid, random_edges, upper_triangle};

fn analysed(order: usize, edges: &[(usize, usize)]) -> SymmetricAnalysis {
    let analysis = SymmetricAnalysis::new(&upper_triangle(order, edges), SERIAL).unwrap();
    let mut rows = analysis.order().to_vec();
    rows.sort_unstable();
    assert!(rows.into_iter().eq(0..order), "the ordering is not a permutation");
    analysis
}

/// The positions of the Cholesky factor under `ordering`, by eliminating the graph node by node.
fn exact_fill(ordering: &[usize], edges: &[(usize, usize)]) -> BTreeSet<(usize, usize)> {
    let mut places = vec![0; ordering.len()];
    ordering.iter().enumerate().for_each(|(place, &row)| places[row] = place);
    let mut columns: Vec<_> = (0..ordering.len()).map(|k| BTreeSet::from([k])).collect();
    for &(a, b) in edges {
        columns[places[a].min(places[b])].insert(places[a].max(places[b]));
    }
    let mut fill = BTreeSet::new();
    for column in 0..ordering.len() {
        let rows = Vec::from_iter(std::mem::take(&mut columns[column]));
        if let Some(&parent) = rows.get(1) {
            columns[parent].extend(&rows[1..]);
        }
        fill.extend(rows.into_iter().map(|row| (row, column)));
    }
    fill
}

#[test]
fn the_analysed_fill_covers_the_exact_fill() {
    for (seed, order) in (0..).zip([1, 2, 3, 7, 20, 50, 120]) {
        for degree in [0, 1, 3] {
            let edges = random_edges(order, degree * order, seed);
            let analysis = analysed(order, &edges);
            let fill: BTreeSet<_> = analysis.fill().collect();
            assert_eq!(fill.len(), analysis.fill().count(), "a position is listed twice");
            assert!(fill.iter().all(|&(row, column)| column <= row && row < order));
            assert!(fill.is_superset(&exact_fill(analysis.order(), &edges)));
            assert!(fill.len() <= analysis.factor_len() && analysis.factor_len() < 2 * fill.len());
            let height = |column| fill.iter().filter(|at| at.1 == column).count();
            assert_eq!((0..order).map(height).max(), Some(analysis.widest()));
        }
    }
}

#[test]
fn the_ordering_reduces_fill() {
    // In their natural order the arrow matrix fills completely, and the grid fills its band.
    let arrow: Vec<_> = (1..200).map(|k| (0, k)).collect();
    assert_eq!(exact_fill(analysed(200, &arrow).order(), &arrow).len(), 200 + arrow.len());
    let (edges, natural) = (grid(30), Vec::from_iter(0..900));
    let reordered = exact_fill(analysed(900, &edges).order(), &edges);
    assert!(2 * reordered.len() < exact_fill(&natural, &edges).len());
}

#[test]
fn large_graphs_get_valid_orderings_that_do_not_depend_on_the_threads() {
    let (side, order) = (48, 48 * 48);
    let apart = grid(side).into_iter().flat_map(|(a, b)| [(a, b), (order + a, order + b)]);
    let hub = grid(side).into_iter().chain((0..order).map(|k| (k, order)));
    let cases =
        [(order, grid(side)), (2 * order + 50, apart.collect()), (order + 1, hub.collect())];
    let team = |workers: usize, work: &(dyn Fn(usize) + Sync)| {
        std::thread::scope(|scope| (0..workers).for_each(|k| drop(scope.spawn(move || work(k)))));
    };
    for (order, edges) in cases.into_iter().chain([(1500, random_edges(1500, 6000, 0))]) {
        let (analysis, control) =
            (analysed(order, &edges), Control { threads: 3, team: Some(&team), ..SERIAL });
        let threaded = SymmetricAnalysis::new(&upper_triangle(order, &edges), control).unwrap();
        assert_eq!(analysis.order(), threaded.order());
        if order > 1500 {
            let exact = exact_fill(analysis.order(), &edges);
            assert!(BTreeSet::from_iter(analysis.fill()).is_superset(&exact));
            assert!(exact.len() < 18 * order, "the natural order has 48 entries in a column");
        }
    }
}

#[test]
fn equal_rows_stay_together_however_they_are_numbered() {
    let (nodes, loops) = (64, (0..64).map(|node| (node, node)));
    let edges = Vec::from_iter(grid(8).into_iter().chain(loops));
    for strides in [[3, 1], [1, nodes]] {
        let row = |node: usize, own: usize| node * strides[0] + own * strides[1];
        let all =
            edges.iter().flat_map(|&(a, b)| (0..9).map(move |k| (row(a, k / 3), row(b, k % 3))));
        let all = Vec::from_iter(all);
        let analysis = analysed(3 * nodes, &all);
        assert!(
            BTreeSet::from_iter(analysis.fill()).is_superset(&exact_fill(analysis.order(), &all))
        );
        let node = |row: &usize| row / strides[0] % nodes;
        assert!(
            analysis.order().chunks(3).all(|own| own.iter().all(|row| node(row) == node(&own[0])))
        );
    }
}

#[test]
fn the_parity_of_a_permutation_is_that_of_its_inversions() {
    let mut permutation = Vec::from_iter(0..9);
    for (a, b) in random_edges(9, 50, 0) {
        permutation.swap(a, b);
        let smaller_after =
            |k: usize| permutation[k..].iter().filter(|&&x| x < permutation[k]).count();
        assert_eq!(is_odd(&permutation), Ok((0..9).map(smaller_after).sum::<usize>() % 2 == 1));
    }
    assert_eq!(is_odd(&[]), Ok(false));
}
