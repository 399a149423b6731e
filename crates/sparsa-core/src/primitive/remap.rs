//! The [`Remap`] as a primitive: a gather and a scatter-add, from `[…, sources, inner]` to `[…,
//! targets, inner]`.

use sparsa_base::array::Output;
use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::remap::Remap;
use sparsa_base::shape;

use crate::dependence::{Ids, Relation, Sets};
use crate::program::device::IndexArray;
use crate::program::{
    Builder, DeviceForm, Inputs, Primitive, Residuals, Site, Var, filling, unary,
};

/// The target of each pair of `plan`, unless it writes all targets in order.
fn device_targets(plan: Remap) -> Option<IndexArray> {
    (!plan.is_gather()).then(|| {
        let (bound, memo) = (plan.targets(), plan.memo());
        IndexArray::of(bound, memo, move |ctx| plan.transposed().origins(ctx))
    })
}

impl Primitive for Remap {
    fn name(&self) -> &'static str {
        "remap"
    }

    fn as_remap(&self) -> Option<&Remap> {
        Some(self)
    }

    fn device_form(&self) -> Option<DeviceForm> {
        Some(DeviceForm::Remap {
            sources: device_targets(self.transposed()),
            targets: device_targets(self.clone()),
        })
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        let input = inputs.arrays[0];
        let (outer, last) = input.shape().split_at(input.shape().len() - 2);
        filling(outputs, |out| Self::run(self, ctx, shape::count(outer)?, last[1], input, out))
    }

    fn jvp(&self, b: &mut Builder, _: Site, tangents: &[Option<Var>]) -> Result<Vec<Option<Var>>> {
        unary(tangents, |tangent| Ok(b.remapped(self, tangent)))
    }

    fn vjp(
        &self,
        b: &mut Builder,
        _: Site,
        given: &[Option<Var>],
        _: &[bool],
    ) -> Result<Vec<Option<Var>>> {
        unary(given, |given| Ok(b.remapped(&self.transposed(), given)))
    }

    fn dependence(
        &self,
        ctx: &Context,
        sets: &mut Sets,
        inputs: &[Ids],
        _: &[&[usize]],
    ) -> Result<Vec<Ids>> {
        let pairs = self.transposed().pairs(ctx)?;
        let relation = Relation::of_pairs(ctx, [self.targets(), self.sources()], pairs)?;
        Ok(vec![sets.related(ctx, &relation, &inputs[0])?])
    }

    fn weigh(&self, scale: &mut Scale) {
        Weigh::weigh(self, scale);
    }
}

impl Builder {
    /// Applies `plan` along the second-to-last axis.
    pub fn remapped(&mut self, plan: &Remap, input: &Var) -> Var {
        let mut shape = input.shape.clone();
        shape[input.shape.len() - 2] = plan.targets();
        self.step(plan.clone(), &[input], shape)
    }
}

#[cfg(test)]
mod tests {
    use sparsa_base::indices::Indices;
    use sparsa_base::remap::Remap;
    use sparsa_base::{Context, Input, Output};

    use crate::testing::everywhere;

    #[test]
    fn remaps_in_both_directions() {
        let sides = [|k| k * 7 % 50, |k| k / 9, |k| k * 3 % 11]
            .map(|at: fn(usize) -> usize| Indices::from_fn(50, 50, at).unwrap());
        let gathers = sides.iter().map(|side| Remap::gather(60, side.clone()));
        let mixed = Remap::new(60, Some(sides[2].clone()), 7, Some(sides[1].clone()));
        for plan in gathers.chain([mixed]).flat_map(|plan| [plan.transposed(), plan]) {
            for [outer, inner] in [[1, 1], [1, 5], [4, 1], [3, 2]] {
                let shapes = [plan.sources(), plan.targets()].map(|size| [outer, size, inner]);
                let data: Vec<_> =
                    (0..shapes[0].iter().product()).map(|k: usize| k as i16).collect();
                let mut expected = vec![0; shapes[1].iter().product()];
                for (k, (src, dst)) in (0..outer * inner)
                    .flat_map(|k| plan.pairs(&Context::alone()).unwrap().map(move |pair| (k, pair)))
                {
                    let place =
                        |size: usize, at: usize| (k / inner * size + at) * inner + k % inner;
                    expected[place(plan.targets(), dst)] += data[place(plan.sources(), src)];
                }
                let results = everywhere(|ctx| {
                    let mut out = vec![-1i16; expected.len()];
                    let (input, output) = (
                        Input::new(&data, &shapes[0]).unwrap(),
                        Output::new(&mut out, &shapes[1]).unwrap(),
                    );
                    plan.run(ctx, outer, inner, input, output).unwrap();
                    out
                });
                assert_eq!(results[0], expected);
            }
        }
    }
}
