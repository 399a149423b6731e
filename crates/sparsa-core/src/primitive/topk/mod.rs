//! The greatest or least `k` elements of each *line* of an array of shape `[…, entries, inner]`. A
//! line is a segment of entries, such as a row of a matrix.
//!
//! The first input decides which elements are selected, and has no derivative. The elements that
//! are gathered or scattered come from a second input, in which the primitive is linear.

mod device;
mod dispatch;
pub(crate) mod kernel;

use std::sync::Arc;

use sparsa_base::array::Output;
use sparsa_base::cache::{Memos, Scale, Weigh};
use sparsa_base::element::DType;
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::indices::{Indices, offsets};
use sparsa_base::with_element;

use self::kernel::Order;
use crate::dependence::{Ids, Relation, Sets};
use crate::program::{Builder, DeviceForm, Inputs, Primitive, Residuals, Site, Type, Var, filling};

/// The plan of top-k: the lines, and how many elements of each are selected.
#[derive(Debug, Clone)]
pub(crate) struct Ranking {
    /// Where the consecutive entries of each line start.
    pub offsets: Indices,
    /// The index of each entry in its line. They increase within a line.
    pub indices: Indices,
    /// The length of a line, with its unstored zeros.
    pub extent: usize,
    pub k: usize,
    pub order: Order,
    /// The caches of its arrays on devices.
    pub memos: Arc<Memos>,
}

/// What the primitive outputs about the selected elements.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Chosen {
    /// 1 for each entry that is among the first `k` stored ones, and 0 for the others.
    Flags,
    /// Their indices in this dtype, as `[…, lines, k, inner]`. In this and the following variants,
    /// unstored zeros can be selected too.
    Indices(DType),
    /// The second input's elements at the selected places, as `[…, lines, k, inner]`.
    Gather,
    /// The transpose of [`Self::Gather`].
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

    fn device_form(&self) -> Option<DeviceForm> {
        Some(device::form(&self.0, self.1))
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
    /// Selects elements by the first input, and outputs what `chosen` says.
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
