//! Attention entry by entry, with and without handing weights over, and on panels.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use sparsa_base::{Context, Input, Layout, Output, Pattern};

use super::{AttentionPlan, MaskPlan, Score};
use crate::primitive::spmm::SpmmPlan;
use crate::program::{Array, LazyArray};
use crate::testing::everywhere;

/// The result and the three gradients, from the queries, keys, values and a cotangent.
fn by_definition(
    plan: &AttentionPlan,
    [heads, width, value_width]: [usize; 3],
    data: &[Vec<f32>],
) -> Vec<Vec<f64>> {
    let [q, k, v, dy] =
        [0, 1, 2, 3].map(|n| data[n].iter().map(|&x| f64::from(x)).collect::<Vec<_>>());
    let [mut dq, mut dk, mut dv, mut y] = [&q, &k, &v, &dy].map(|array| vec![0.0; array.len()]);
    let ([rows, cols], [above, below]) =
        (plan.mask.matrix.coordinates().unwrap(), plan.score.slopes());
    let adds = matches!(plan.score, Score::Sum { .. });
    let dot = |[x, y]: [&[f64]; 2], [i, j]: [usize; 2], len: usize| {
        (0..len).map(|f| x[i * len + f] * y[j * len + f]).sum::<f64>()
    };
    for i in 0..plan.mask.matrix.shape()[0] * heads {
        let entries = rows.iter().zip(&cols).filter(|(row, _)| **row as usize == i / heads);
        let keys: Vec<_> = entries.map(|(_, &col)| col as usize * heads + i % heads).collect();
        let raw = |j: usize| if adds { q[i] + k[j] } else { dot([&q, &k], [i, j], width) };
        let slope = |j: usize| if raw(j) > 0.0 { above } else { below };
        let total: f64 = keys.iter().map(|&j| (raw(j) * slope(j)).exp()).sum();
        let weight = |j: usize| (raw(j) * slope(j)).exp() / total;
        let pull = |j: usize| dot([&dy, &v], [i, j], value_width);
        let mean: f64 = keys.iter().map(|&j| weight(j) * pull(j)).sum();
        for &j in &keys {
            let (weight, of_score) = (weight(j), weight(j) * (pull(j) - mean) * slope(j));
            for f in 0..value_width {
                y[i * value_width + f] += weight * v[j * value_width + f];
                dv[j * value_width + f] += weight * dy[i * value_width + f];
            }
            for f in 0..width {
                dq[i * width + f] += of_score * if adds { 1.0 } else { k[j * width + f] };
                dk[j * width + f] += of_score * if adds { 1.0 } else { q[i * width + f] };
            }
        }
    }
    vec![dq, dk, dv, y]
}

/// The heads, and the widths of the queries and of the values. Queries of width 1 have additive scores.
const SIZES: [[usize; 3]; 6] =
    [[1, 37, 2], [2, 1, 3], [3, 3, 1], [9, 16, 8], [17, 1, 1], [5, 40, 70]];

fn check(
    shape: [usize; 2],
    sizes: &[[usize; 3]],
    stored: impl Fn(usize, usize) -> bool,
    has_panels: bool,
) {
    let flags: Vec<_> =
        (0..shape[0] * shape[1]).map(|k| stored(k / shape[1], k % shape[1]).into()).collect();
    let (ctx, mut rng) = (&Context::alone(), StdRng::seed_from_u64(5));
    let matrix = SpmmPlan::of_matrix(
        ctx,
        &Pattern::from_mask(ctx, &shape, &flags, Layout::Csc.into()).unwrap(),
    )
    .unwrap();
    assert_eq!(matrix.by_row(ctx).unwrap().lanes.panels(ctx).unwrap().is_some(), has_panels);
    for &sizes @ [heads, width, value_width] in sizes {
        let score =
            if width == 1 { Score::Sum { slope: 0.2 } } else { Score::Product { scale: 0.7 } };
        let plan = AttentionPlan {
            mask: MaskPlan::new(matrix.clone()),
            score,
            has_bias: false,
            dropout: None,
        };
        let shapes = [(0, width), (1, width), (1, value_width), (0, value_width)]
            .map(|(side, width)| [1, shape[side], heads, width]);
        let data = shapes.map(|shape| {
            (0..shape.iter().product()).map(|_| rng.random_range(-1.0..1f32)).collect::<Vec<_>>()
        });
        let input =
            |n: usize| LazyArray::from(Array::from(Input::new(&data[n], &shapes[n]).unwrap()));
        let expected = by_definition(&plan, sizes, &data);
        for found in everywhere(|ctx| {
            let mut found = data.clone();
            let mut outputs: Vec<_> = found
                .iter_mut()
                .zip(&shapes)
                .map(|(array, shape)| Output::new(array, shape).unwrap())
                .collect();
            plan.compute(ctx, (0..3).map(input).collect(), None, outputs.split_off(3)).unwrap();
            plan.compute(ctx, (0..3).map(input).collect(), Some(input(3)), outputs).unwrap();
            found
        }) {
            let mut pairs = found.iter().flatten().zip(expected.iter().flatten());
            assert!(
                pairs.all(|(&found, expected)| (f64::from(found) - expected).abs() < 1e-5),
                "{sizes:?}"
            );
        }
    }
}

#[test]
fn on_a_graph_with_a_hub_and_empty_rows() {
    check([41, 70], &SIZES, |i, j| i == 7 || (i % 5 > 0 && (3 * i + j * j) % 19 == 0), false);
}

#[test]
fn on_a_band_with_an_empty_panel() {
    check([41, 70], &SIZES, |i, j| i < 32 && i.abs_diff(j) < 12, true);
}

#[test]
fn on_a_band_in_several_strips() {
    check([270, 290], &[[2, 8, 3]], |i, j| j == 0 || (i + 20).abs_diff(j) < 10, true);
}

#[test]
fn on_short_rows_in_order_of_length() {
    check([800, 30], &[[4, 8, 8], [4, 1, 2]], |i, j| (i * i + 7 * j) % 31 < i % 4, false);
}

#[test]
fn on_a_few_long_rows() {
    check([2, 300], &[[6, 20, 64]], |i, j| (i + j) % 7 > 0, false);
}
