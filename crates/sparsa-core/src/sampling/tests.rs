use std::collections::HashMap;

use sparsa_base::executor::{Context, Pool};

use super::draw::{Rule, Weights, choose};
use super::{EdgeType, NeighborSampler, Options, Seeds};

fn weights(each: &[f64]) -> Weights {
    let sums = (0..each.len()).map(|last| each[..=last].iter().sum()).collect();
    Weights { each: each.to_vec(), sums }
}

/// Draws two entries many times, and compares how often each pair comes with its `probability`.
/// The entries from `separate` on count as one.
fn check_pairs(rule: Rule, len: usize, separate: usize, probability: impl Fn(usize, usize) -> f64) {
    const DRAWS: usize = 20_000;
    let (_, chosen) = choose(&Context::alone(), &vec![0..len; DRAWS], rule, 5).unwrap();
    let key = |a: usize, b: usize| (a.min(b).min(separate), a.max(b).min(separate));
    let mut cells = HashMap::<_, [f64; 2]>::new();
    for (a, b) in (0..len).flat_map(|a| (0..len).map(move |b| (a, b))) {
        if rule.replace || a != b {
            cells.entry(key(a, b)).or_default()[0] += DRAWS as f64 * probability(a, b);
        }
    }
    for pair in chosen.chunks(2) {
        assert!(rule.replace || pair[0] < pair[1]);
        cells.get_mut(&key(pair[0], pair[1])).unwrap()[1] += 1.0;
    }
    let statistic: f64 =
        cells.values().map(|[expected, seen]| (seen - expected).powi(2) / expected).sum();
    let freedom = (cells.len() - 1) as f64;
    assert!(statistic < freedom + 5.0 * (2.0 * freedom).sqrt(), "{statistic} for {freedom}");
}

#[test]
fn every_pair_is_equally_likely() {
    let rule = Rule { count: Some(2), replace: false, weights: None };
    for len in [3, 10, 70] {
        check_pairs(rule, len, len, |_, _| 1.0 / (len * (len - 1)) as f64);
    }
    check_pairs(Rule { replace: true, ..rule }, 5, 5, |_, _| 1.0 / 25.0);
}

#[test]
fn pairs_follow_the_weights() {
    // These reach the arrival times at once, after repeats, and almost never.
    let long = [&[30.0, 20.0, 10.0][..], &[1.0; 40]].concat();
    for each in [&[1.0, 2.0, 5.0][..], &[40.0, 1.0, 2.0, 3.0, 4.0], &long] {
        let (total, weights) = (each.iter().sum::<f64>(), weights(each));
        let rule = Rule { count: Some(2), replace: false, weights: Some(&weights) };
        check_pairs(rule, each.len(), 5, |a, b| each[a] / total * each[b] / (total - each[a]));
        let rule = Rule { replace: true, ..rule };
        check_pairs(rule, each.len(), 5, |a, b| each[a] / total * each[b] / total);
    }
}

#[test]
fn a_row_of_any_length_takes_only_the_time_of_its_sample() {
    let rule = Rule { count: Some(1000), replace: false, weights: None };
    let (_, chosen) = choose(&Context::alone(), &[7..1 << 60, 0..3], rule, 0).unwrap();
    assert!(chosen[..1000].is_sorted_by(|a, b| a < b) && chosen[1000..] == [0, 1, 2]);
}

#[test]
fn the_threads_and_the_way_of_numbering_change_nothing() {
    let sources: Vec<i64> = (0..6000).map(|edge| edge * edge % 293).collect();
    let targets: Vec<i64> = (0..6000).map(|edge| edge * 7 % 300).collect();
    let (sources, targets, fanouts) =
        (&sources[..], &targets[..], &[Some(4), Some(3), Some(2)][..]);
    let edges = [EdgeType { sources, targets, fanouts, ..Default::default() }];
    let seeds = [Seeds { nodes: &[5, 9, 5, 200], ..Default::default() }];
    let pool = Pool::new(3);
    let threaded = Context { grain: 1, ..Context::new(&pool) };
    for disjoint in [false, true] {
        let sample = |ctx: &Context, nodes: usize| {
            let options = Options { disjoint, ..Default::default() };
            NeighborSampler::new(ctx, &[nodes], &edges, options).unwrap().sample(ctx, &seeds, 1)
        };
        // More nodes delay the change from a hash map to a table, or prevent it.
        for nodes in [300, 1500, 100_000] {
            assert_eq!(sample(&threaded, nodes).unwrap(), sample(&Context::alone(), 300).unwrap());
        }
    }
}
