use std::sync::Arc;

use sparsa_base::{Context, Layout, Pattern};

use super::SpgemmPlan;
use crate::primitive::product::testing::{by_terms, pattern, products, random, small};
use crate::primitive::product::{Product, Role};
use crate::primitive::spmm::SpmmPlan;
use crate::testing::everywhere;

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
