use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use sparsa_base::{Format, Layout};

use super::*;

const MODES: [JacobianMode; 4] =
    [JacobianMode::Auto, JacobianMode::Forward, JacobianMode::Reverse, JacobianMode::Both];

fn pattern(
    shape: [usize; 2],
    format: Format,
    mut has: impl FnMut(usize, usize) -> bool,
) -> Pattern {
    let mask: Vec<_> =
        (0..shape[0] * shape[1]).map(|k| u8::from(has(k / shape[1], k % shape[1]))).collect();
    Pattern::from_mask(&Context::default(), &shape, &mask, format).unwrap()
}

/// Checks that the passes give back a matrix with the values `value(row, column)`.
fn assert_recovers(coloring: &Coloring, value: impl Fn(usize, usize) -> usize) {
    let ctx = Context::default();
    let pairs = |pattern: &Pattern| {
        let entries = pattern.entries(&ctx).unwrap();
        (0..entries.len()).map(|k| [entries.at(0, k), entries.at(1, k)]).collect::<Vec<_>>()
    };
    let (entries, mut found) = (pairs(coloring.pattern()), vec![0; coloring.pattern().nnz()]);
    for pass in coloring.passes() {
        let side = usize::from(pass.reverse);
        let (height, mut results) =
            (coloring.pattern().shape()[side], vec![0; pass.sources.shape()[1]]);
        for [seed, line] in pairs(&pass.seeds) {
            for entry in entries.iter().filter(|entry| entry[1 - side] == line) {
                results[seed * height + entry[side]] += value(entry[0], entry[1]);
            }
        }
        pairs(&pass.sources).into_iter().for_each(|[slot, place]| found[slot] += results[place]);
    }
    assert_eq!(found, entries.iter().map(|entry| value(entry[0], entry[1])).collect::<Vec<_>>());
}

#[test]
fn every_mode_gives_back_random_matrices_in_every_layout() {
    let (ctx, mut rng) = (Context::default(), StdRng::seed_from_u64(1));
    for round in 0..120 {
        let most = if round % 20 == 0 { 50 } else { 10 };
        let (shape, density) =
            ([0, 1].map(|_| 2 * rng.random_range(0..most)), rng.random_range(0.0..0.6f64).powi(2));
        let layout = Layout::ALL[round % 5];
        let format =
            Format::new(layout, if layout.is_blocked() { [2, 1] } else { [1, 1] }).unwrap();
        let mut has = |i: usize, j: usize| {
            rng.random_bool(if (i == 3 || j == 2) && round % 2 == 0 { 0.9 } else { density })
        };
        let general = pattern(shape, format, &mut has);
        let counts = MODES.map(|mode| {
            let coloring =
                Coloring::of_jacobian(&ctx, &general, [&shape[..1], &shape[1..]], mode).unwrap();
            assert_recovers(&coloring, |i, j| 1 + 1000 * i + j);
            coloring.colors()
        });
        assert!(counts[0] <= counts[1].min(counts[2]) + 1, "{counts:?}");
        let square = pattern([shape[0]; 2], format, &mut has);
        assert_recovers(&Coloring::of_hessian(&ctx, &square, &shape[..1]).unwrap(), |i, j| {
            1 + 1000 * i.max(j) + i.min(j)
        });
    }
}

#[test]
fn an_arrow_takes_a_few_colours_and_a_grid_at_most_seven() {
    let (ctx, n) = (Context::default(), 400);
    let arrow = pattern([n, n], Layout::Csr.into(), |i, j| i == j || i == 0 || j == 0);
    let colors = |pattern: &Pattern, mode| {
        Coloring::of_jacobian(&ctx, pattern, [&[n], &[n]], mode).unwrap().colors()
    };
    assert_eq!(MODES.map(|mode| colors(&arrow, mode)), [3, n, n, 3]);
    assert_eq!(Coloring::of_hessian(&ctx, &arrow, &[n]).unwrap().colors(), 2);
    let grid = pattern([n, n], Layout::Csr.into(), |i, j| {
        (i / 20).abs_diff(j / 20) + (i % 20).abs_diff(j % 20) < 2
    });
    assert!(colors(&grid, JacobianMode::Auto) <= 7);
    assert_eq!(Coloring::of_hessian(&ctx, &grid, &[n]).unwrap().colors(), 5);
}
