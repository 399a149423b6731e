use super::ArgmaxPlan;
use crate::primitive::product::testing::{SHAPE, one_role, plans, random, small};
use crate::primitive::product::{Extreme, Product, Role};
use crate::testing::everywhere;

#[test]
fn extremes_share_their_gradients_among_ties() {
    for ((plan, extreme), width) in plans()
        .into_iter()
        .zip([Extreme::Max, Extreme::Min])
        .flat_map(|case| [1, 5, 19, 70].map(|width| (case.clone(), width)))
    {
        let shapes = [vec![plan.nnz()], vec![SHAPE[1], width], vec![SHAPE[0], width]];
        let (data, [rows, cols]) =
            (random(&shapes, |rng| f32::from(small(rng))), plan.coordinates().unwrap());
        let ([a, x, y], sign) = (&data, if extreme == Extreme::Max { 1.0 } else { -1.0 });
        let mut expected = data.each_ref().map(|operand| vec![0.0; operand.len()]);
        for row in 0..SHAPE[0] {
            let entries: Vec<_> = (0..plan.nnz()).filter(|&e| rows[e] as usize == row).collect();
            for (k, out) in (0..width).map(|k| (k, row * width + k)) {
                let term = |e: &usize| sign * a[*e] * x[cols[*e] as usize * width + k];
                let best = entries.iter().map(term).fold(f32::MIN, f32::max);
                let winners: Vec<_> = entries.iter().filter(|e| term(e) == best).collect();
                for (&&e, share) in winners.iter().map(|e| (e, y[out] / winners.len() as f32)) {
                    let at = cols[e] as usize * width + k;
                    expected[0][e] += share * x[at];
                    expected[1][at] += share * a[e];
                    expected[2][out] = sign * best;
                }
            }
        }
        let product = Product::Argmax(ArgmaxPlan { plan, extreme, zeros: None });
        for found in
            everywhere(|ctx| Role::ALL.map(|omit| one_role(ctx, &product, omit, &shapes, &data)))
        {
            let mut pairs = found.iter().flatten().zip(expected.iter().flatten());
            assert!(
                pairs.all(|(found, expected)| (found - expected).abs() < 1e-4),
                "width {width}"
            );
        }
    }
}
