//! Operands and reference results for the unit tests of SpMM, argmax products and SpGEMM.

use std::sync::Arc;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use sparsa_base::element::{Element, Scalar};
use sparsa_base::indices::Indices;
use sparsa_base::pattern::Lanes;
use sparsa_base::{Context, Format, Input, Layout, Pattern};

use super::{BothGradients, Product, Role};
use crate::primitive::spmm::SpmmPlan;
use crate::testing::filled;

pub const SHAPE: [usize; 2] = [60, 90];

/// A pattern with empty, short and full rows, and with more entries than one run of the kernel.
pub fn pattern(layout: Layout, block: [usize; 2], shape: [usize; 2]) -> Pattern {
    let mut rng = StdRng::seed_from_u64(1);
    let density = |row: usize| [0.0, 0.03, 0.2, 0.9, 1.0][row / 3 % 5];
    let mask: Vec<_> = (0..shape[0] * shape[1])
        .map(|k| u8::from(rng.random_bool(density(k / shape[1]))))
        .collect();
    Pattern::from_mask(&Context::default(), &shape, &mask, Format::new(layout, block).unwrap())
        .unwrap()
}

pub fn plans() -> Vec<SpmmPlan> {
    let formats = [
        (Layout::Csr, [1, 1]),
        (Layout::Csc, [1, 1]),
        (Layout::Bsr, [3, 2]),
        (Layout::Bsc, [5, 6]),
    ];
    let mut plans: Vec<_> = formats
        .map(|(layout, block)| {
            SpmmPlan::of_blocks(&Context::alone(), &pattern(layout, block, SHAPE)).unwrap()
        })
        .into();
    let rows = plans[0].native().0.lanes;
    let wide =
        |narrow: &Indices| Indices::Wide(Arc::new(narrow.iter().map(|at| at as u64).collect()));
    plans.push(SpmmPlan::from_rows(
        Lanes::new(&Context::alone(), [rows.offsets(), rows.indices()].map(wide), rows.extent())
            .unwrap(),
    ));
    plans
}

pub fn one_role<X: Element>(
    ctx: &Context,
    product: &Product,
    omit: Role,
    shapes: &[Vec<usize>; 3],
    data: &[Vec<X>; 3],
) -> Vec<X> {
    let input = |role: Role| Input::new(&data[role as usize], &shapes[role as usize]).unwrap();
    let mut inputs = omit.others().map(input).to_vec();
    if matches!(product, Product::Argmax(_)) {
        inputs.extend([Role::A, Role::X].map(input));
    }
    filled(&shapes[omit as usize], |out| product.run(ctx, omit, &inputs, out))
}

/// Computes each of the three operands, and checks that the fused gradients equal two of them.
pub fn products<T: Scalar>(
    ctx: &Context,
    product: &Product,
    shapes: &[Vec<usize>; 3],
    data: &[Vec<T>; 3],
) -> [Vec<T>; 3] {
    let input = |role: Role| Input::new(&data[role as usize], &shapes[role as usize]).unwrap();
    let results = Role::ALL.map(|omit| {
        filled(&shapes[omit as usize], |out| product.run(ctx, omit, &omit.others().map(input), out))
    });
    let ([a, x, dy], mut dx) = (Role::ALL.map(input), Vec::new());
    let da: Vec<T> = filled(&shapes[0], |da| {
        dx = filled(&shapes[1], |dx| product.gradients(ctx, BothGradients { a, x, dy, da, dx }));
        Ok(())
    });
    [da, dx, results[2].clone()]
        .into_iter()
        .zip(&results)
        .for_each(|(fused, plain)| assert_eq!(&fused, plain));
    results
}

/// Each of the three operands by a plain loop over `terms`, which hold an index into every operand.
pub fn by_terms<T: Scalar>(
    data: &[Vec<T>; 3],
    terms: impl Iterator<Item = [usize; 3]>,
) -> [Vec<T>; 3] {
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

pub fn random<T>(shapes: &[Vec<usize>; 3], number: impl Fn(&mut StdRng) -> T) -> [Vec<T>; 3] {
    let mut rng = StdRng::seed_from_u64(2);
    shapes.each_ref().map(|shape| (0..shape.iter().product()).map(|_| number(&mut rng)).collect())
}

/// Small integers, whose sums are exact in any order.
pub fn small(rng: &mut StdRng) -> i8 {
    rng.random_range(-4..=4)
}
