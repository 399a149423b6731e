//! Every kernel, under every instruction set and thread split, against plain loops.

mod attention;
mod spmm;

use std::sync::Arc;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use sparsa_base::element::{Element, Scalar};
use sparsa_base::executor::{Pool, Serial};
use sparsa_base::indices::Indices;
use sparsa_base::pattern::{Entries, IndexSlice};
use sparsa_base::remap::Remap;
use sparsa_base::{Context, Format, Input, Isa, Layout, Output, Pattern};

use super::attention::{AttentionPlan, MaskPlan, Score};
use super::product::{ArgmaxPlan, Extreme, Product, Role};
use super::softmax::{Segments, Softmax};
use super::spgemm::SpgemmPlan;
use super::spmm::SpmmPlan;

/// Empty, short and full rows, with more entries than one run of the kernel.
fn pattern(layout: Layout, block: [usize; 2], shape: [usize; 2]) -> Pattern {
    let mut rng = StdRng::seed_from_u64(1);
    let density = |row: usize| [0.0, 0.03, 0.2, 0.9, 1.0][row / 3 % 5];
    let mask: Vec<_> = (0..shape[0] * shape[1])
        .map(|k| u8::from(rng.random_bool(density(k / shape[1]))))
        .collect();
    Pattern::from_mask(&Context::default(), &shape, &mask, Format::new(layout, block).unwrap())
        .unwrap()
}

/// Calls `body` on the calling thread and cut into the smallest tasks, for each instruction set.
/// The two must give the same bits. Returns each instruction set's result.
fn everywhere<T: PartialEq + std::fmt::Debug>(body: impl Fn(&Context) -> T) -> Vec<T> {
    let results = Isa::available().into_iter().map(|isa| {
        let alone = body(&Context { isa, ..Context::new(&Serial) });
        assert_eq!(
            alone,
            body(&Context { isa, grain: 1, ..Context::new(&Pool::new(3)) }),
            "{}",
            isa.name()
        );
        alone
    });
    results.collect()
}

/// An output that starts as garbage, since kernels may not rely on zeros.
fn filled<T: Element>(
    shape: &[usize],
    run: impl FnOnce(Output) -> sparsa_base::Result<()>,
) -> Vec<T> {
    let mut out = vec![T::zeroed(); shape.iter().product()];
    bytemuck::cast_slice_mut::<T, u8>(&mut out).fill(0x7b);
    run(Output::new(&mut out, shape).unwrap()).unwrap();
    out
}

/// All three roles and the fused gradients.
fn products<T: Scalar>(
    ctx: &Context,
    product: &Product,
    shapes: &[Vec<usize>; 3],
    data: &[Vec<T>; 3],
) -> [Vec<T>; 3] {
    let input = |role: Role| Input::new(&data[role as usize], &shapes[role as usize]).unwrap();
    let results = Role::ALL.map(|omit| {
        filled(&shapes[omit as usize], |out| product.run(ctx, omit, &omit.others().map(input), out))
    });
    let mut dx = Vec::new();
    let da: Vec<T> = filled(&shapes[0], |da| {
        dx = filled(&shapes[1], |dx| product.gradients(ctx, Role::ALL.map(input), [da, dx]));
        Ok(())
    });
    [da, dx, results[2].clone()]
        .into_iter()
        .zip(&results)
        .for_each(|(fused, plain)| assert_eq!(&fused, plain));
    results
}

/// The sums over `terms`, each of which names an element of every operand.
fn by_terms<T: Scalar>(data: &[Vec<T>; 3], terms: impl Iterator<Item = [usize; 3]>) -> [Vec<T>; 3] {
    let mut sums = data.each_ref().map(|operand| vec![T::ZERO; operand.len()]);
    for term in terms {
        for omit in Role::ALL {
            let [p, q] = omit.others().map(|role| data[role as usize][term[role as usize]]);
            let sum = &mut sums[omit as usize][term[omit as usize]];
            *sum = sum.plus(p.times(q));
        }
    }
    sums
}

fn random<T>(shapes: &[Vec<usize>; 3], number: impl Fn(&mut StdRng) -> T) -> [Vec<T>; 3] {
    let mut rng = StdRng::seed_from_u64(2);
    shapes.each_ref().map(|shape| (0..shape.iter().product()).map(|_| number(&mut rng)).collect())
}

/// Small integers, whose sums are exact in any order.
fn small(rng: &mut StdRng) -> i8 {
    rng.random_range(-4..=4)
}

#[test]
fn sorting_by_rows_by_packed_positions_and_by_comparison() {
    let mut rng = StdRng::seed_from_u64(4);
    for (len, size) in
        [(3000, 40), (3000, 5000), (140_000, 300), (140_000, 1 << 23), (500, 1 << 40)]
    {
        let coords =
            [(); 2].map(|()| (0..len).map(|_| rng.random_range(0..size)).collect::<Vec<usize>>());
        let entries = Entries::validate(
            &Context::alone(),
            &[size; 2],
            &coords.each_ref().map(|at| IndexSlice::Usize(at)),
            len,
        )
        .unwrap();
        let threads = Pool::new(3);
        let (pattern, remap) =
            Pattern::from_entries(&Context::new(&threads), &entries, Layout::Coo.into()).unwrap();
        let (sorted, position) =
            (pattern.entries(&Context::alone()).unwrap(), |of: &Entries, k| {
                [of.at(0, k), of.at(1, k)]
            });
        assert!((1..sorted.len()).all(|k| position(&sorted, k - 1) < position(&sorted, k)));
        assert!(
            remap
                .pairs(&Context::alone())
                .unwrap()
                .all(|(src, dst)| position(&entries, src) == position(&sorted, dst))
        );
    }
}

#[test]
fn transposed_copies() {
    let (shape, data) = ([2, 50, 37], (0..3700).collect::<Vec<i16>>());
    let found = everywhere(|ctx| {
        let (mut out, strides) = (vec![0i16; 3700], vec![1850, 1, 50]);
        let into = Output::new(&mut out, &shape).unwrap();
        crate::dense::copy(ctx, bytemuck::cast_slice(&data), strides, into).unwrap();
        out
    });
    assert!((0..3700).all(|k| found[0][k] == data[k / 1850 * 1850 + k % 37 * 50 + k % 1850 / 37]));
}

#[test]
fn sparse_products_agree_with_their_exported_terms() {
    let [a, x, mask] = [[20, 30], [30, 70], [20, 70]].map(|shape| {
        SpmmPlan::of_matrix(&Context::alone(), &pattern(Layout::Csc, [1, 1], shape)).unwrap()
    });
    let reached = everywhere(|ctx| SpgemmPlan::symbolic(ctx, &a, &x).unwrap().0.indices().clone());
    let (lanes, count) = SpgemmPlan::symbolic(&Context::default(), &a, &x).unwrap();
    let full = SpmmPlan::from_rows(lanes);
    assert_eq!(reached[0].len(), full.nnz());
    for (y, masked) in [(full, false), (mask, true)] {
        let matrices = [a.clone(), x.clone(), y];
        let plan = Arc::new(match masked {
            true => SpgemmPlan::masked(&Context::alone(), matrices).unwrap(),
            false => SpgemmPlan::new(matrices, count),
        });
        let (mut terms, mut entry) = (Vec::new(), 0);
        while entry < a.nnz() {
            let (slots, next) = plan.terms(&Context::alone(), entry, 500).unwrap();
            assert!(slots[0].len() < 500 + 70);
            terms.extend(
                (0..slots[0].len()).map(|t| slots.each_ref().map(|slots| slots[t] as usize)),
            );
            entry = next;
        }
        assert!(masked || terms.len() == plan.term_count());
        let shapes = Role::ALL.map(|role| vec![plan.nnz(role)]);
        let data = random(&shapes, |rng| f64::from(small(rng)));
        let expected = by_terms(&data, terms.into_iter());
        let results =
            everywhere(|ctx| products(ctx, &Product::Spgemm(plan.clone()), &shapes, &data));
        assert!(results.iter().all(|found| *found == expected));
    }
}

#[test]
fn remaps_in_both_directions() {
    let sides = [|k| k * 7 % 50, |k| k / 9, |k| k * 3 % 11]
        .map(|at: fn(usize) -> usize| Indices::from_fn(50, 50, at).unwrap());
    let gathers = sides.iter().map(|side| Remap::gather(60, side.clone()));
    let mixed = Remap::new(60, Some(sides[2].clone()), 7, Some(sides[1].clone()));
    for plan in gathers.chain([mixed]).flat_map(|plan| [plan.transposed(), plan]) {
        for [outer, inner] in [[1, 1], [1, 5], [4, 1], [3, 2]] {
            let shapes = [plan.sources(), plan.targets()].map(|size| [outer, size, inner]);
            let data: Vec<_> = (0..shapes[0].iter().product()).map(|k: usize| k as i16).collect();
            let mut expected = vec![0; shapes[1].iter().product()];
            for (k, (src, dst)) in (0..outer * inner)
                .flat_map(|k| plan.pairs(&Context::alone()).unwrap().map(move |pair| (k, pair)))
            {
                let place = |size: usize, at: usize| (k / inner * size + at) * inner + k % inner;
                expected[place(plan.targets(), dst)] += data[place(plan.sources(), src)];
            }
            let results = everywhere(|ctx| {
                let mut out = vec![-1i16; expected.len()];
                let (input, output) = (
                    Input::new(&data, &shapes[0]).unwrap(),
                    Output::new(&mut out, &shapes[1]).unwrap(),
                );
                plan.run(ctx, [outer, inner], input, output).unwrap();
                out
            });
            assert_eq!(results[0], expected);
        }
    }
}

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

#[test]
fn masked_products_with_a_hub_have_terms_in_proportion_to_their_entries() {
    const NODES: usize = 500;
    let linked = |k: usize| (k / NODES).abs_diff(k % NODES) < 2 || k / NODES == 7 || k % NODES == 7;
    let flags: Vec<u8> = (0..NODES * NODES).map(|k| linked(k).into()).collect();
    let wheel = Pattern::from_mask(&Context::default(), &[NODES; 2], &flags, Layout::Csr.into());
    let wheel = SpmmPlan::of_matrix(&Context::alone(), &wheel.unwrap()).unwrap();
    let plan =
        Arc::new(SpgemmPlan::masked(&Context::alone(), [(); 3].map(|()| wheel.clone())).unwrap());
    assert!(plan.term_count() < 6 * wheel.nnz());

    let mut slots = vec![None; flags.len()];
    let positions: Vec<_> = (0..flags.len()).filter(|&k| linked(k)).collect();
    positions.iter().enumerate().for_each(|(slot, &k)| slots[k] = Some(slot));
    let mut terms = Vec::new();
    for (slot, at) in positions.iter().enumerate() {
        let rows = [at % NODES, at / NODES].map(|row| &slots[row * NODES..][..NODES]);
        terms.extend(rows[0].iter().zip(rows[1]).filter_map(|(&x, &y)| Some([slot, x?, y?])));
    }
    let listed = plan.terms(&Context::alone(), 0, usize::MAX).unwrap().0;
    let listed = (0..listed[0].len()).map(|t| listed.each_ref().map(|slots| slots[t] as usize));
    assert!(listed.eq(terms.iter().copied()));
    let shapes = Role::ALL.map(|role| vec![plan.nnz(role)]);
    let data = random(&shapes, |rng| f64::from(small(rng)));
    let expected = by_terms(&data, terms.into_iter());
    let results = everywhere(|ctx| products(ctx, &Product::Spgemm(plan.clone()), &shapes, &data));
    assert!(results.iter().all(|found| *found == expected));
}
