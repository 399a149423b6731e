//! The greatest or least `k` elements of each line of an array of shape `[…, entries, inner]`.
//!
//! The first input chooses, and has no derivative. What is moved by that choice is a second input, in
//! which the primitive is linear.

mod dispatch;
pub(crate) mod kernel;

use std::sync::Arc;

use sparsa_base::array::Output;
use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::element::DType;
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::indices::{Indices, offsets};
use sparsa_base::with_element;

use self::kernel::Order;
use crate::dependence::{Ids, Relation, Sets};
use crate::program::{Builder, Inputs, Primitive, Residuals, Site, Type, Var, filling};

/// The lines, and how many elements of each are chosen.
#[derive(Debug, Clone)]
pub(crate) struct Ranking {
    /// Where the consecutive entries of each line start.
    pub offsets: Indices,
    /// The index of each entry in its line, which rises.
    pub indices: Indices,
    /// The length of a line, stored or not.
    pub extent: usize,
    pub k: usize,
    pub order: Order,
}

/// What is made of the choice.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Chosen {
    /// 1 for each entry that is among the first `k` stored ones, and 0 for the others.
    Flags,
    /// The indices, as `[…, lines, k, inner]` in this type. From here on unstored zeros compete.
    Indices(DType),
    /// The second input's entries, in that shape.
    Gather,
    /// The transpose of that.
    Scatter,
}

#[derive(Debug)]
struct TopK(Ranking, Chosen);

impl Primitive for TopK {
    fn name(&self) -> &'static str {
        "topk"
    }

    fn is_constant(&self) -> bool {
        matches!(self.1, Chosen::Flags | Chosen::Indices(_))
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        let dtype = inputs.arrays[0].dtype();
        filling(outputs, |out| {
            with_element!(dtype, T => self.fill::<T>(ctx, inputs, out),
                [I32: i32, I64: i64, F32: f32, F64: f64],
                else Err(Error::dtype("the input", dtype, "a real type is needed")))
        })
    }

    fn jvp(
        &self,
        b: &mut Builder,
        site: Site,
        tangents: &[Option<Var>],
    ) -> Result<Vec<Option<Var>>> {
        Ok(vec![tangents[1].as_ref().map(|t| b.topk(&self.0, self.1, &[&site.inputs[0], t]))])
    }

    fn vjp(
        &self,
        b: &mut Builder,
        site: Site,
        given: &[Option<Var>],
        _: &[bool],
    ) -> Result<Vec<Option<Var>>> {
        let back = if self.1 == Chosen::Gather { Chosen::Scatter } else { Chosen::Gather };
        Ok(vec![None, given[0].as_ref().map(|t| b.topk(&self.0, back, &[&site.inputs[0], t]))])
    }

    fn dependence(
        &self,
        ctx: &Context,
        sets: &mut Sets,
        inputs: &[Ids],
        shapes: &[&[usize]],
    ) -> Result<Vec<Ids>> {
        let (lines, count) = (offsets::expand(ctx, &self.0.offsets)?, self.0.offsets.len() - 1);
        let (input, entries) = (&inputs[1], lines.len());
        let (outer, inner) =
            (&input.shape()[..inputs[0].shape().len() - 2], input.shape()[input.shape().len() - 1]);
        let (flat, ranked) =
            ([outer, &[count, inner]].concat(), [outer, &[count, 1, inner]].concat());
        Ok(vec![if self.1 == Chosen::Gather {
            let relation = Relation::of_pairs(ctx, [count, entries], lines.iter().zip(0..))?;
            sets.related(ctx, &relation, input)?.reshaped(&ranked).expanded(ctx, shapes[0])?
        } else {
            let relation = Relation::of_pairs(ctx, [entries, count], lines.iter().enumerate())?;
            let of_line = sets.reduced(ctx, input, &ranked)?.reshaped(&flat);
            sets.related(ctx, &relation, &of_line)?
        }])
    }

    fn weigh(&self, scale: &mut Scale) {
        self.0.offsets.weigh(scale);
        self.0.indices.weigh(scale);
    }
}

impl Builder {
    /// See [`Chosen`].
    pub(crate) fn topk(&mut self, ranking: &Ranking, chosen: Chosen, inputs: &[&Var]) -> Var {
        let own = &inputs[0].shape;
        let (outer, last) = own.split_at(own.len() - 2);
        let ranked = [outer, &[ranking.offsets.len() - 1, ranking.k, last[1]]].concat();
        let kind = match chosen {
            Chosen::Flags | Chosen::Scatter => Type::Values(own.clone()),
            Chosen::Indices(dtype) => Type::Fixed(dtype, ranked),
            Chosen::Gather => Type::Values(ranked),
        };
        let inputs: Vec<_> = inputs.iter().copied().cloned().collect();
        self.call(Arc::new(TopK(ranking.clone(), chosen)), &inputs, vec![kind]).remove(0)
    }
}
