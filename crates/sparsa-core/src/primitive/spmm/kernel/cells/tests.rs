//! Products by cells in both orders and with every arithmetic, against plain loops.

use pulp::Simd;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use sparsa_base::element::{Element, Scalar, bf16, f16};
use sparsa_base::indices::Indices;
use sparsa_base::pattern::{Cells, Lanes};
use sparsa_base::{Context, Isa};

use super::Order;
use super::arithmetic::{Arithmetic, Plain};
use crate::primitive::product::testing::{by_terms, random, small};
use crate::primitive::product::{Role, Wanted};
use crate::primitive::spmm::SpmmPlan;
use crate::testing::everywhere_on;

/// The arithmetic of `vdpbf16ps` in plain code, so that its loops are tested on every machine.
struct EmulatedPairs;

impl Arithmetic for EmulatedPairs {
    type Packed = bf16;
    type Sum = f32;

    fn add_products<S: Simd>(_: S, a_b: [S::f32s; 2], mut sums: S::f32s) -> S::f32s {
        let pairs: &[[bf16; 2]] = bytemuck::cast_slice(&a_b);
        let (a, b) = pairs.split_at(pairs.len() / 2);
        let each: &mut [f32] = bytemuck::cast_slice_mut(std::slice::from_mut(&mut sums));
        for ((sum, a), b) in each.iter_mut().zip(a).zip(b) {
            *sum += a[0].to_f32() * b[0].to_f32() + a[1].to_f32() * b[1].to_f32();
        }
        sums
    }

    fn interleave<S: Simd>(a_b: [S::f32s; 2]) -> [S::f32s; 2] {
        let (numbers, mut paired): (&[bf16], _) = (bytemuck::cast_slice(&a_b), a_b);
        let len = numbers.len() / 2;
        for (at, out) in bytemuck::cast_slice_mut::<_, bf16>(&mut paired).iter_mut().enumerate() {
            let (result, k) = (at / len, at % len);
            *out = numbers[k % 2 * len + k / 8 * 8 + result * 4 + k % 8 / 2];
        }
        paired
    }
}

/// A matrix of two bands, with empty and full rows.
fn sorted() -> SpmmPlan {
    let mut rng = StdRng::seed_from_u64(7);
    let density = |row: usize| [0.1, 0.0, 0.05, 0.1, 1.0, 0.02, 0.1][row % 7];
    let mut row = |row| (0..270).filter(|_| rng.random_bool(density(row))).collect::<Vec<_>>();
    let rows: Vec<_> = (0..133).map(&mut row).collect();
    let offsets = sparsa_base::indices::offsets::of_lengths(133, |row| rows[row].len()).unwrap();
    let indices = Indices::from_slice(&rows.concat(), 270).unwrap();
    SpmmPlan::from_rows(Lanes::new(&Context::alone(), [offsets, indices], 270).unwrap())
}

/// A thinner matrix, whose entries are in any order and may repeat.
fn shuffled() -> SpmmPlan {
    let (mut rng, shape) = (StdRng::seed_from_u64(8), [260, 300]);
    let [rows, cols] =
        shape.map(|size| Indices::from_fn(4600, size, |_| rng.random_range(0..size)).unwrap());
    SpmmPlan::from_coordinates(&Context::alone(), shape, &rows, &cols).unwrap()
}

fn check<X, A>(has: fn(Isa) -> bool, plan: &SpmmPlan, width: usize, order: Order)
where
    X: Element<Accumulator = A::Sum>,
    A: Arithmetic,
{
    assert!(Cells::pay(plan.native().0.lanes));
    let ([height, depth], [rows, cols]) = (plan.shape(), plan.coordinates().unwrap());
    let shapes = [vec![plan.nnz()], vec![depth, width], vec![height, width]];
    let mut exact = random(&shapes, |rng| A::Sum::from_real(small(rng).into()));
    // An infinity must reach only the sums that it is a term of.
    exact[1][width] = Scalar::from_real(f64::INFINITY);
    let at = |row: i64, count: usize, k: usize| match order {
        Order::RowMajor => row as usize * width + k,
        Order::ColumnMajor => k * count + row as usize,
    };
    let terms = (0..plan.nnz()).flat_map(|e| (0..width).map(move |k| (e, k)));
    let expected =
        by_terms(&exact, terms.map(|(e, k)| [e, at(cols[e], depth, k), at(rows[e], height, k)]));
    let data = exact.map(|all| all.into_iter().map(X::narrow).collect::<Vec<_>>());
    let comparable = |x: X| x.widen().eq(&x.widen()).then_some(x.widen());
    for (omit, expected) in Role::ALL.into_iter().zip(expected) {
        let [first, second] = omit.others().map(|role| &data[role as usize][..]);
        let expected: Vec<_> = expected.into_iter().map(X::narrow).map(comparable).collect();
        let found = everywhere_on(has, |ctx| {
            let (mut out, wanted) = (data[omit as usize].clone(), Wanted::new(omit, first, second));
            plan.cells_with::<X, A>(ctx, (width, order), wanted, &mut out).unwrap();
            out.into_iter().map(comparable).collect::<Vec<_>>()
        });
        assert!(found.iter().all(|found| *found == expected), "{omit:?} at width {width}");
    }
}

#[test]
fn every_number_of_lines_in_a_tile() {
    check::<f32, Plain<f32>>(Isa::has_vectors, &sorted(), 19, Order::RowMajor);
    check::<f32, Plain<f32>>(Isa::has_vectors, &sorted().transposed(), 70, Order::ColumnMajor);
    check::<f64, Plain<f64>>(Isa::has_vectors, &shuffled(), 21, Order::ColumnMajor);
}

#[test]
fn sixteen_bit_floats_are_rounded_once() {
    check::<bf16, Plain<f32>>(Isa::has_vectors, &sorted(), 33, Order::ColumnMajor);
    check::<f16, Plain<f32>>(Isa::has_vectors, &shuffled(), 17, Order::RowMajor);
}

#[test]
fn pairs_of_bfloat16() {
    for (plan, width, order) in
        [(sorted(), 131, Order::ColumnMajor), (shuffled(), 41, Order::RowMajor)]
    {
        check::<bf16, EmulatedPairs>(Isa::has_vectors, &plan, width, order);
        #[cfg(target_arch = "x86_64")]
        {
            use super::arithmetic::Bfloat16Pairs;
            check::<bf16, Bfloat16Pairs>(Bfloat16Pairs::exist, &plan, width, order);
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn pairs_are_not_used_on_numbers_whose_products_could_be_subnormal() {
    let accepts = |last: f32| {
        let numbers: Vec<_> =
            [0.0, -0.0, 1.0].repeat(900).into_iter().chain([last]).map(bf16::from_f32).collect();
        super::arithmetic::Bfloat16Pairs::meet_no_subnormal(&Context::alone(), &numbers)
    };
    assert!([2f32.powi(-56), -1e-10, f32::INFINITY, f32::NAN].into_iter().all(accepts));
    assert!(![0.99 * 2f32.powi(-56), -1e-30, 1e-39].into_iter().any(accepts));
}
