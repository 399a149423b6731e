use sparsa_base::indices::Indices;
use sparsa_base::{Context, Input};

use super::{Segments, Softmax};
use crate::testing::{everywhere, filled};

#[test]
fn softmax_in_any_order_of_entries() {
    let sorted = |k: usize| (k * k / 9000).min(30);
    for (of_entry, inner) in [(sorted as fn(_) -> _, 1), (|k| k * k % 31, 1), (sorted, 2)] {
        let segments =
            Segments::new(&Context::alone(), 32, Indices::from_fn(600, 32, of_entry).unwrap())
                .unwrap();
        let shape = [2, 600, inner];
        let data: Vec<_> = (0..1200 * inner).map(|k| (k as f32).sin() * 8.0).collect();
        let group = |k: usize| (k / (600 * inner), of_entry(k / inner % 600), k % inner);
        let total = |k| {
            (0..data.len())
                .filter(|&j| group(j) == group(k))
                .map(|j| f64::from(data[j]).exp())
                .sum::<f64>()
        };
        let input = Input::new(&data, &shape).unwrap();
        for found in everywhere(|ctx| {
            filled::<f32>(&shape, |out| segments.softmax(ctx, Softmax::Plain, input, out))
        }) {
            for k in (0..data.len()).step_by(7) {
                assert!(
                    (f64::from(found[k]) * total(k) / f64::from(data[k]).exp() - 1.0).abs() < 1e-5
                );
            }
        }
    }
}
