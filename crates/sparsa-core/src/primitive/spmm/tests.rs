//! SpMM and SDDMM under every instruction set and thread split, against plain loops.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use sparsa_base::element::{Complex32, Complex64, Element, bf16, f16};
use sparsa_base::indices::Indices;
use sparsa_base::simd::Vectorised;
use sparsa_base::{Context, Isa, Layout, Pattern};

use super::SpmmPlan;
use super::kernel::fusing_pays;
use crate::primitive::product::testing::{
    SHAPE, by_terms, one_role, plans, products, random, small,
};
use crate::primitive::product::{BothGradients, Product, Role};
use crate::testing::everywhere;

/// Widths around every multiple of a vector and of a tile.
const WIDTHS: [usize; 23] =
    [0, 1, 2, 3, 4, 7, 8, 15, 16, 17, 32, 40, 45, 50, 64, 72, 77, 88, 90, 100, 128, 129, 261];

fn check_spmm<T: Vectorised>(
    plans: &[SpmmPlan],
    widths: &[usize],
    number: impl Fn(&mut StdRng) -> T,
) {
    for (plan, &width) in
        plans.iter().flat_map(|plan| widths.iter().map(move |width| (plan, width)))
    {
        let shapes = [vec![plan.nnz()], vec![plan.shape()[1], width], vec![plan.shape()[0], width]];
        let (data, [rows, cols]) = (random(&shapes, &number), plan.coordinates().unwrap());
        let terms = (0..plan.nnz() * width).map(|t| (t / width, t % width));
        let expected = by_terms(
            &data,
            terms.map(|(e, k)| [e, cols[e] as usize * width + k, rows[e] as usize * width + k]),
        );
        // The first runs take the lanes in their natural order, and the later ones by a schedule.
        for found in everywhere(|ctx| products(ctx, &Product::Spmm(plan.clone()), &shapes, &data)) {
            assert!(found == expected, "{} at width {width}", T::DTYPE);
        }
        // `Product::gradients` fuses only large operands, so call the fused kernel directly.
        let columns = plan.by_column(&Context::alone()).unwrap();
        if columns.block.len() == 1 {
            let fused = everywhere(|ctx| {
                let ([a, x, dy], [mut da, mut dx, _]) = (&data, data.clone());
                plan.gradients::<T>(
                    ctx,
                    width,
                    BothGradients { a, x, dy, da: &mut da, dx: &mut dx },
                )
                .unwrap();
                [da, dx]
            });
            assert!(fused.iter().all(|found| *found == expected[..2]), "fused at width {width}");
        }
    }
}

#[test]
fn spmm_of_f32() {
    check_spmm(&plans()[..1], &WIDTHS, |rng| f32::from(small(rng)));
    check_spmm(&plans()[1..], &[1, 5, 16, 70], |rng| f32::from(small(rng)));
}

#[test]
fn large_products_reorder_lanes_prefetch_and_fuse() {
    let mut rng = StdRng::seed_from_u64(3);
    let mut scattered = |size: usize| {
        let [rows, cols] =
            [(); 2].map(|()| Indices::from_fn(4000, size, |_| rng.random_range(0..size)).unwrap());
        [SpmmPlan::from_coordinates(&Context::alone(), [size; 2], &rows, &cols).unwrap()]
    };
    let (crowded, wide) = (scattered(2100), scattered(17_000));
    assert!(crowded[0].by_column(&Context::alone()).unwrap().lanes.by_length().is_some());
    check_spmm(&crowded, &[1, 9, 70], |rng| f32::from(small(rng)));
    let fuses = |isa| fusing_pays(isa, wide[0].by_column(&Context::alone()).unwrap(), 4 * 31);
    assert!(Isa::available().into_iter().all(|isa| fuses(isa) || isa.name() == "scalar"));
    check_spmm(&wide, &[31], |rng| f32::from(small(rng)));
}

/// A square matrix whose rows have up to `longest` entries within `reach` of the diagonal.
fn irregular(size: usize, longest: usize, reach: usize) -> SpmmPlan {
    let mut rng = StdRng::seed_from_u64(9);
    let rows: Vec<_> = (0..size).flat_map(|row| vec![row; rng.random_range(0..=longest)]).collect();
    let cols = Indices::from_fn(rows.len(), size, |k| {
        (size - 1).min(rows[k] + rng.random_range(0..reach))
    });
    let rows = Indices::from_slice(&rows, size).unwrap();
    SpmmPlan::from_coordinates(&Context::alone(), [size; 2], &rows, &cols.unwrap()).unwrap()
}

#[test]
fn short_lanes_give_the_same_bits_padded_and_sorted() {
    for (longest, width) in [(5, 1), (19, 1), (5, 2), (9, 4), (9, 7), (19, 16), (5, 32)] {
        let fresh = || irregular(803, longest, 400);
        let (plan, lanes) = (fresh(), fresh().native().0.lanes.clone());
        assert!(lanes.is_irregular() && lanes.by_length().is_some());
        let shapes = [vec![plan.nnz()], vec![803, width], vec![803, width]];
        let mut data = random(&shapes, |rng| rng.random::<f32>() - 0.5);
        // A padding entry must not read the next lane's.
        (data[0][100], data[1][300 * width]) = (f32::NAN, f32::INFINITY);
        let bits = |ctx: &Context, plan: &SpmmPlan| {
            let sums = one_role(ctx, &Product::Spmm(plan.clone()), Role::Y, &shapes, &data);
            sums.into_iter().map(|sum| (!sum.is_nan()).then(|| sum.to_bits())).collect::<Vec<_>>()
        };
        let first = everywhere(|ctx| bits(ctx, &fresh()));
        assert!(first == everywhere(|ctx| bits(ctx, &plan)), "width {width}");
        let finite = |bits: &Option<u32>| bits.is_some_and(|bits| f32::from_bits(bits).is_finite());
        assert!(first.iter().all(|own| own.iter().map(finite).eq(first[0].iter().map(finite))));
        check_spmm(&[fresh()], &[width], |rng| f32::from(small(rng)));
        check_spmm(&[plan], &[width.div_ceil(2)], |rng| f64::from(small(rng)));
    }
}

#[test]
fn a_reused_spmv_reads_indices_of_16_bits_where_they_fit() {
    for reach in [900, 70_000] {
        let plan = irregular(70_000, 4, reach);
        assert_eq!(plan.native().0.lanes.short_indices().is_some(), reach == 900);
        check_spmm(&[plan], &[1], |rng| f32::from(small(rng)));
    }
}

#[test]
fn an_spmv_keeps_its_lanes_apart_at_every_length() {
    // Empty lanes, several ends in one vector, several runs, and a last vector that is not whole.
    for (size, longest) in [(9001, 1), (5003, 7), (1201, 40), (701, 70), (401, 300)] {
        let plan = irregular(size, longest, 150);
        check_spmm(std::slice::from_ref(&plan), &[1], |rng| f32::from(small(rng)));
        let shapes = [vec![plan.nnz()], vec![size, 1], vec![size, 1]];
        let mut data = random(&shapes, |rng| rng.random::<f32>());
        data[0].iter_mut().step_by(193).for_each(|value| *value = f32::INFINITY);
        let (lanes, product) = (plan.native().0.lanes, Product::Spmm(plan.clone()));
        let holds_one = |lane| lanes.range(lane).any(|entry| entry % 193 == 0);
        for sums in everywhere(|ctx| one_role(ctx, &product, Role::Y, &shapes, &data)) {
            assert!(sums.iter().map(|sum| !sum.is_finite()).eq((0..size).map(holds_one)));
        }
    }
}

#[test]
fn a_nearly_dense_spmv_multiplies_no_unstored_position_by_an_infinity() {
    // `check_spmm` and `check_halves` cover these plans with finite vectors, which are expanded.
    for plan in &plans()[..2] {
        assert!(plan.nnz() > SHAPE[0] * SHAPE[1] * 2 / 5);
        let (shapes, [rows, cols]) =
            ([vec![plan.nnz()], vec![SHAPE[1], 1], vec![SHAPE[0], 1]], plan.coordinates().unwrap());
        let mut data = random(&shapes, |_| 1f32);
        (data[1][5], data[2][7]) = (f32::INFINITY, f32::INFINITY);
        let expected =
            by_terms(&data, (0..plan.nnz()).map(|e| [e, cols[e] as usize, rows[e] as usize]));
        let found = everywhere(|ctx| products(ctx, &Product::Spmm(plan.clone()), &shapes, &data));
        assert!(found.iter().all(|found| *found == expected));
    }
}

#[test]
fn a_transposed_spmv_adds_its_strips_alike_on_any_threads() {
    let mut rng = StdRng::seed_from_u64(6);
    for reach in [40, 9000] {
        let rows = Indices::from_fn(70_000, 9000, |k| k / 8).unwrap();
        let cols = Indices::from_fn(70_000, 9000, |k| (k / 8 + rng.random_range(0..reach)) % 9000);
        let plan = SpmmPlan::from_coordinates(&Context::alone(), [9000; 2], &rows, &cols.unwrap())
            .unwrap();
        assert!(plan.native().0.lanes.strips(&Context::alone()).unwrap().len() > 1);
        let shapes = [vec![plan.nnz()], vec![9000, 1], vec![9000, 1]];
        let data = random(&shapes, |rng| rng.random::<f32>());
        everywhere(|ctx| products(ctx, &Product::Spmm(plan.clone()), &shapes, &data));
        check_spmm(&[plan], &[1], |rng| f32::from(small(rng)));
    }
}

#[test]
fn lanes_with_the_same_indices_are_summed_together() {
    // Nodes with one to seven unknowns, some of which straddle a window.
    let node: Vec<_> =
        (0..60).flat_map(|node| vec![node; [3, 6, 4, 1, 7, 3, 2][node % 7]]).collect();
    let meet = |i: usize, j: usize| u8::from((node[i] + node[j]) % 9 == 0 && node[i] != 7);
    let mask: Vec<_> =
        (0..node.len().pow(2)).map(|k| meet(k / node.len(), k % node.len())).collect();
    let pattern =
        Pattern::from_mask(&Context::default(), &[node.len(); 2], &mask, Layout::Csr.into())
            .unwrap();
    let plans = [SpmmPlan::of_matrix(&Context::alone(), &pattern).unwrap()];
    for view in [plans[0].by_row(&Context::alone()), plans[0].by_column(&Context::alone())] {
        assert!(view.unwrap().lanes.supernodes().is_some());
    }
    check_spmm(&plans, &[1, 3, 16, 23, 70], |rng| f32::from(small(rng)));
    check_spmm(&plans, &[1, 5], |rng| Complex32::new(small(rng).into(), small(rng).into()));
}

#[test]
fn an_infinity_counts_once_where_vectors_overlap() {
    let plan = plans().swap_remove(0);
    let product = Product::Spmm(plan.clone());
    for width in [11, 19, 35] {
        let shapes = [vec![plan.nnz()], vec![SHAPE[1], width], vec![SHAPE[0], width]];
        let mut data = random(&shapes, |_| 1f32);
        data[1].iter_mut().skip(width - 4).step_by(width).for_each(|x| *x = f32::INFINITY);
        for [dots, ..] in everywhere(|ctx| products(ctx, &product, &shapes, &data)) {
            assert!(dots.iter().all(|&dot| dot == f32::INFINITY));
        }
    }
}

#[test]
fn spmm_of_f64() {
    check_spmm(&plans()[1..2], &WIDTHS[..15], |rng| f64::from(small(rng)));
    check_spmm(&plans()[2..], &[1, 37], |rng| f64::from(small(rng)));
}

#[test]
fn spmm_of_other_types() {
    let plans = &plans()[1..3];
    check_spmm(plans, &[1, 11], |rng| Complex32::new(small(rng).into(), small(rng).into()));
    check_spmm(plans, &[1, 5], |rng| Complex64::new(small(rng).into(), small(rng).into()));
    check_spmm(plans, &[1, 3], |rng| i64::from(small(rng)));
}

#[test]
fn rounding_does_not_depend_on_threads_or_batches() {
    for (plan, width) in plans().into_iter().zip([1, 16, 20, 3, 9]) {
        // The values are shared by the batch, so their gradient is a sum over it.
        let shapes = [vec![1, plan.nnz()], vec![13, SHAPE[1], width], vec![13, SHAPE[0], width]];
        let data = random(&shapes, |rng| rng.random::<f32>());
        let results = everywhere(|ctx| products(ctx, &Product::Spmm(plan.clone()), &shapes, &data));
        for vectorised in &results[1..] {
            let mut pairs = vectorised.iter().flatten().zip(results[0].iter().flatten());
            assert!(pairs.all(|(found, scalar)| (found - scalar).abs() <= 1e-5 * scalar));
        }
    }
}

#[test]
fn a_very_long_row_is_summed_in_pieces() {
    let rows = Indices::from_fn(40_000, 4, |k| if k < 3 { k.min(1) } else { 2 }).unwrap();
    let cols = Indices::from_fn(40_000, 500, |k| k * 7 % 500).unwrap();
    let plan = SpmmPlan::from_coordinates(&Context::alone(), [4, 500], &rows, &cols).unwrap();
    assert!(plan.native().0.lanes.pieces().unwrap().is_some());
    for width in [1, 3] {
        let shapes = [vec![plan.nnz()], vec![500, width], vec![4, width]];
        let (data, product) =
            (random(&shapes, |rng| rng.random::<f32>()), Product::Spmm(plan.clone()));
        everywhere(|ctx| products(ctx, &product, &shapes, &data));
    }
    check_spmm(&[plan], &[1, 3], |rng| f32::from(small(rng)));
}

fn check_halves<X: Element<Accumulator = f32>>(is_finite: bool, widths: &[usize]) {
    let mut plans = plans();
    let with_blocks = plans.split_off(2).into_iter().filter(|plan| plan.native().0.block.len() > 1);
    plans.extend(with_blocks.take(2));
    for (plan, width) in
        plans.iter().flat_map(|plan| widths.iter().map(move |&width| (plan, width)))
    {
        let (product, shapes) = (
            Product::Spmm(plan.clone()),
            [vec![plan.nnz()], vec![SHAPE[1], width], vec![SHAPE[0], width]],
        );
        // The sums are exact in `f32`, and too long for 16 bits.
        let mut wide = random(&shapes, |rng| f32::from(rng.random_range(-100..100i8)) / 8.0);
        if !is_finite {
            (wide[1][0], wide[1][width + 1]) = (f32::NAN, f32::INFINITY);
        }
        let narrow =
            wide.each_ref().map(|data| data.iter().map(|&x| X::narrow(x)).collect::<Vec<_>>());
        let bits = |x: X| (!x.widen().is_nan()).then(|| (x.widen() + 0.0).to_bits());
        for (omit, exact) in Role::ALL
            .into_iter()
            .zip(Role::ALL.map(|omit| one_role(&Context::alone(), &product, omit, &shapes, &wide)))
        {
            let expected: Vec<_> = exact.into_iter().map(|x| bits(X::narrow(x))).collect();
            let found = everywhere(|ctx| {
                one_role(ctx, &product, omit, &shapes, &narrow)
                    .into_iter()
                    .map(bits)
                    .collect::<Vec<_>>()
            });
            assert!(found.iter().all(|found| *found == expected), "{} at width {width}", X::DTYPE);
        }
    }
}

#[test]
fn sixteen_bit_floats_are_rounded_once() {
    for (is_finite, widths) in [(true, &[1][..]), (false, &[1, 3, 8, 13, 16, 21, 64])] {
        check_halves::<f16>(is_finite, widths);
        check_halves::<bf16>(is_finite, widths);
    }
}
