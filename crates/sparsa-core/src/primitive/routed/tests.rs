//! Each array of the form, by each kernel, against plain loops.

use sparsa_base::Context;
use sparsa_base::indices::Indices;

use super::{Role, RouteList, Routes, Routing};
use crate::testing::{everywhere, filled};

#[test]
fn each_array_agrees_with_plain_loops_on_any_threads() {
    // Tiles with every kind of remainder, too few routes for tiles, and a matrix that is too large for them.
    for (count, [inner, outer], is_scaled) in
        [(2300, [11, 21], false), (400, [3, 70], true), (9, [5, 4], true), (200, [190, 180], false)]
    {
        let sizes = [37, 3, 29];
        let ends = [0, 1, 2].map(|role| {
            Indices::from_fn(count, sizes[role], |p| {
                (p * p * (role + 2) + p / 7) % (sizes[role] - 1)
            })
            .unwrap()
        });
        let mut routes = Routes::scaled(&Context::alone(), sizes, ends.each_ref()).unwrap();
        if !is_scaled {
            let RouteList { starts, rows, .. } = routes.list();
            routes = Routes::new(
                sizes,
                RouteList { starts: starts.clone(), rows: rows.clone(), slots: None },
            );
        }
        let lens = [sizes[0] * inner, sizes[1] * inner * outer, sizes[2] * outer, count];
        let number = |role: usize, k: usize| {
            if role == 3 && !is_scaled { 1.0 } else { ((k * 7 + role) % 5) as f32 - 2.0 }
        };
        let arrays =
            [0, 1, 2, 3].map(|role| Vec::from_iter((0..lens[role]).map(|k| number(role, k))));
        for omit in [Role::X, Role::Weights, Role::Y, Role::Scales]
            .into_iter()
            .take(3 + usize::from(is_scaled))
        {
            let mut expected = vec![0.0; lens[omit as usize]];
            for (p, at) in (0..count).flat_map(|p| (0..inner * outer).map(move |at| (p, at))) {
                let places = [
                    ends[0].at(p) * inner + at / outer,
                    ends[1].at(p) * inner * outer + at,
                    ends[2].at(p) * outer + at % outer,
                    p,
                ];
                let others = (0..4).filter(|&role| role != omit as usize);
                expected[places[omit as usize]] +=
                    others.map(|role| arrays[role][places[role]]).product::<f32>();
            }
            let routing = Routing { list: routes.sorted_for(omit).unwrap(), shape: [inner, outer] };
            let run = |ctx: &Context| {
                filled::<f32>(&[expected.len()], |out| {
                    routing.compute(
                        ctx,
                        omit,
                        arrays.each_ref().map(Vec::as_slice),
                        out.into_slice()?,
                    )
                })
            };
            assert!(everywhere(run).iter().all(|found| *found == expected), "{omit:?} of {count}");
        }
    }
}
