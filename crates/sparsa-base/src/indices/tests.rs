//! The algorithms on index arrays, under every instruction set and thread split, against plain loops.

use std::collections::BTreeSet;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::Isa;
use crate::executor::Pool;

fn everywhere(body: impl Fn(&Context, &mut StdRng)) {
    let threads = Pool::new(3);
    for isa in Isa::available() {
        for ctx in [Context::alone(), Context { grain: 1, ..Context::new(&threads) }] {
            body(&Context { isa, ..ctx }, &mut StdRng::seed_from_u64(5));
        }
    }
}

fn list(values: &[usize]) -> Indices {
    Indices::from_slice(values, values.iter().copied().max().unwrap_or(0)).unwrap()
}

fn values(indices: &Indices) -> Vec<usize> {
    indices.iter().collect()
}

/// Lengths around every size at which an algorithm changes.
const LENGTHS: [usize; 14] = [0, 1, 0, 2, 8, 9, 31, 32, 33, 64, 65, 700, 3, 0];

fn lanes(rng: &mut StdRng, size: usize) -> Vec<Vec<usize>> {
    let lane = |&len: &usize| (0..len).map(|_| rng.random_range(0..size)).collect();
    LENGTHS.iter().map(lane).collect()
}

fn packed(lanes: &[Vec<usize>]) -> [Indices; 2] {
    [offsets::of_lengths(lanes.len(), |lane| lanes[lane].len()).unwrap(), list(&lanes.concat())]
}

#[test]
fn every_form_of_positions_moves_what_its_list_does() {
    const SIZE: usize = 1000;
    everywhere(|ctx, rng| {
        let offsets = packed(&lanes(rng, 1))[0].clone();
        let spaced = offsets.iter().enumerate().map(|(run, start)| start + 3 * run);
        let starts = [spaced.take(LENGTHS.len()).collect(), vec![290; LENGTHS.len()]];
        let runs = starts
            .map(|starts| Positions::Runs { starts: list(&starts), offsets: offsets.clone() });
        let flags: Vec<_> =
            (0..SIZE).map(|k| rng.random_bool([0.5, 1.0, 0.0, 0.03][k / 140 % 4])).collect();
        let flagged = Positions::Flagged(Bits::passing(ctx, &flags, |flag| flag).unwrap());
        assert!(flagged.listed(ctx, SIZE).unwrap().iter().eq((0..SIZE).filter(|&k| flags[k])));
        assert_eq!(runs.each_ref().map(Positions::are_increasing), [true, false]);
        let others = [flagged, Positions::Range(17..900), Positions::Repeats(offsets.clone())];
        for positions in runs.iter().chain(&others) {
            let listed = values(&positions.listed(ctx, SIZE).unwrap());
            for item in [1, 2, 4, 8, 12, 16] {
                let input: Vec<u8> = (0..SIZE * item).map(|_| rng.random()).collect();
                let expected: Vec<_> =
                    listed.iter().flat_map(|at| &input[at * item..][..item]).copied().collect();
                for positions in [positions, &list(&listed).into()] {
                    let mut out = vec![7; expected.len()];
                    positions.gather(ctx, &input, item, &mut out).unwrap();
                    assert!(out == expected, "{positions:?}");
                }
                if positions.are_increasing() {
                    let mut out = vec![7; input.len()];
                    positions.scatter(ctx, &expected, item, &mut out).unwrap();
                    let kept = |k: usize| {
                        if listed.binary_search(&(k / item)).is_ok() { input[k] } else { 0 }
                    };
                    assert!((0..out.len()).all(|k| out[k] == kept(k)), "{positions:?}");
                }
            }
        }
    });
}

#[test]
fn offsets_expand_and_compress() {
    everywhere(|ctx, rng| {
        let offsets = packed(&lanes(rng, 1))[0].clone();
        let lane_of = offsets::expand(ctx, &offsets).unwrap();
        assert!(
            lane_of.iter().eq(LENGTHS.iter().enumerate().flat_map(|(lane, &len)| vec![lane; len]))
        );
        assert_eq!(offsets::compress(ctx, LENGTHS.len(), &lane_of).unwrap(), offsets);
    });
}

#[test]
fn hollow_lanes_give_what_full_ones_do() {
    everywhere(|ctx, rng| {
        // Gaps around the stride of the search, and none or a long one at each end.
        for ends in [0, 5000] {
            let gaps = [ends, 0, 1, 62, 63, 64, 65, 127, 128, 9000];
            let mut lanes = Vec::new();
            for (nth, gap) in gaps.into_iter().enumerate() {
                lanes.extend(vec![Vec::new(); gap]);
                lanes.push((0..=nth * nth).map(|_| rng.random_range(0..1 << 30)).collect());
            }
            lanes.extend(vec![Vec::new(); ends]);
            let ([offsets, keys], count) = (packed(&lanes), lanes.len());
            assert!(offsets::are_hollow(count, keys.len()));
            let lane_of = offsets::expand(ctx, &offsets).unwrap();
            assert!(lane_of.iter().eq((0..count).flat_map(|lane| vec![lane; lanes[lane].len()])));
            assert_eq!(offsets::compress(ctx, count, &lane_of).unwrap(), offsets);
            let halved = offsets::renumbered(ctx, &offsets, keys.len(), |entry| entry / 2);
            assert_eq!(halved, offsets.map(ctx, keys.len(), |entry| entry / 2));

            let [sorted, _] = sort_lanes(ctx, &offsets, keys.clone(), None).unwrap();
            lanes.iter_mut().for_each(|lane| lane.sort_unstable());
            assert_eq!(values(&sorted), lanes.concat());
            assert!(offsets::are_increasing(ctx, &offsets, &sorted));
            assert!(!offsets::are_increasing(ctx, &offsets, &keys));

            let reversed = list(&lane_of.iter().rev().collect::<Vec<_>>());
            let grouped = group(ctx, count, &reversed, Some(&keys)).unwrap();
            let mut order: Vec<_> = (0..keys.len()).collect();
            order.sort_by_key(|&k| reversed.at(k));
            assert_eq!(grouped.carried, keys.take(ctx, &list(&order)).ok());
            assert_eq!((grouped.offsets, grouped.order), (offsets, Some(list(&order))));
        }
    });
}

#[test]
fn grouping_and_sorting_are_stable() {
    everywhere(|ctx, rng| {
        for size in [3, 5000, 1 << 40] {
            let lanes = lanes(rng, size);
            let [offsets, keys] = packed(&lanes);
            let lane_of = offsets::expand(ctx, &offsets).unwrap();
            let mut expected: Vec<_> = (0..keys.len()).collect();
            expected.sort_by_key(|&k| (lane_of.at(k), keys.at(k)));
            let [sorted, order] = sort_lanes(ctx, &offsets, keys.clone(), None).unwrap();
            assert_eq!((values(&order), &sorted), (expected, &keys.take(ctx, &order).unwrap()));
            let is_distinct = |lane: &Vec<_>| BTreeSet::from_iter(lane).len() == lane.len();
            assert_eq!(
                offsets::are_increasing(ctx, &offsets, &sorted),
                lanes.iter().all(is_distinct)
            );
            assert!(!offsets::are_increasing(ctx, &offsets, &keys));

            let small = keys.map(ctx, 5000, |key| key % 5000).unwrap();
            let grouped = group(ctx, size.min(5000), &small, Some(&keys)).unwrap();
            let mut expected: Vec<_> = (0..keys.len()).collect();
            expected.sort_by_key(|&k| small.at(k));
            assert_eq!(grouped.order, Some(list(&expected)));
            assert_eq!(grouped.carried, keys.take(ctx, &list(&expected)).ok());
            assert_eq!(offsets::expand(ctx, &grouped.offsets), small.take(ctx, &list(&expected)));
        }
    });
}

#[test]
fn a_transpose_shares_the_arrays_of_a_symmetric_pattern_only() {
    everywhere(|ctx, rng| {
        let edges: Vec<_> = (0..1500).map(|_| [(); 2].map(|()| rng.random_range(0..70))).collect();
        let both_ways: Vec<_> = edges.iter().flat_map(|&[i, j]| [[i, j], [j, i]]).collect();
        // With a cycle, each row still has as many entries as its column.
        let with_cycle = [&both_ways[..], &[[70, 71], [71, 72], [72, 70]]].concat();
        for (mut entries, is_symmetric) in [(edges, false), (both_ways, true), (with_cycle, false)]
        {
            entries.sort_unstable();
            let [rows, cols] =
                [0, 1].map(|dim| list(&entries.iter().map(|at| at[dim]).collect::<Vec<_>>()));
            let found =
                transpose(ctx, [&offsets::compress(ctx, 73, &rows).unwrap(), &cols], 73).unwrap();
            let mut order: Vec<_> = (0..entries.len()).collect();
            order.sort_by_key(|&k| cols.at(k));
            let (order, carried) = (list(&order), found.carried.unwrap());
            assert_eq!(offsets::expand(ctx, &found.offsets), cols.take(ctx, &order));
            assert_eq!((&carried, found.order), (&rows.take(ctx, &order).unwrap(), Some(order)));
            assert_eq!(u32::view(&carried).as_ptr() == u32::view(&cols).as_ptr(), is_symmetric);
        }
    });
}

#[test]
fn merging_gives_the_union_and_the_intersection_of_sets() {
    everywhere(|ctx, rng| {
        for (size, empty) in [(90, 0), (90, 200), (1500, 0), (1500, 200), (90, 9000), (1 << 40, 0)]
        {
            let set = |lane: Vec<usize>| BTreeSet::from_iter(lane).into_iter().collect::<Vec<_>>();
            // Empty lanes lower the mean length, by which the window is chosen.
            let mut all = || lanes(rng, size).into_iter().chain(vec![vec![]; empty]).map(set);
            let [left, mut right] = [(); 2].map(|()| all().collect::<Vec<_>>());
            right[..11].rotate_left(3);
            right[10] = left[10].clone();
            let arrays = [packed(&left), packed(&right)];
            let sides = arrays.each_ref().map(|[offsets, keys]| (offsets, keys));
            let pairs = || left.iter().zip(&right);
            let union =
                packed(&pairs().map(|(a, b)| set([&a[..], b].concat())).collect::<Vec<_>>());
            let (offsets, flags) = unite(ctx, sides).unwrap();
            let keys = Indices::united(ctx, [0, 1].map(|side| (&flags[side], sides[side].1)), size);
            assert_eq!([offsets, keys.unwrap()], union);

            let shared: Vec<_> = pairs()
                .flat_map(|(a, b)| a.iter().filter(|&key| b.contains(key)))
                .copied()
                .collect();
            for (flags, side) in intersect(ctx, sides).unwrap().into_iter().zip(sides) {
                assert_eq!(flags.len(), side.1.len());
                assert_eq!(values(&Positions::Flagged(flags).take(ctx, side.1).unwrap()), shared);
            }
        }
    });
}
