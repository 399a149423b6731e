//! The greatest or least `k` elements of each line of an array of shape `[…, entries, inner]`.
//!
//! The first input chooses, and has no derivative. What is moved by that choice is a second input, in
//! which the primitive is linear.

pub(crate) mod kernel;

use std::ops::Range;
use std::sync::Arc;

use sparsa_base::array::Output;
use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::element::{DType, Element};
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::{Context, parts};
use sparsa_base::indices::{Indices, offsets};
use sparsa_base::with_element;

use self::kernel::{Candidates, Order, Ranked};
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

/// A line of one member, in one column.
struct Line {
    /// Where its entries, and its `k` ranks, start in the inputs.
    entry: usize,
    rank: usize,
    /// Where it starts in its task's part of the output.
    out: usize,
    entries: Range<usize>,
}

impl TopK {
    fn over_lines<U: Element>(
        &self,
        ctx: &Context,
        inner: usize,
        out: &mut [U],
        body: impl Fn(&mut Candidates, Line, &mut [U]) -> Result<()> + Sync,
    ) -> Result<()> {
        let Ranking { offsets, k, .. } = &self.0;
        let by_entry = matches!(self.1, Chosen::Flags | Chosen::Scatter);
        let (entries, ranks) = (offsets::total(offsets), (offsets.len() - 1) * k);
        let start = |line: usize| if by_entry { offsets.at(line) } else { line * k };
        let runs = offsets::split(ctx, offsets, 4 * inner);
        let shares: Vec<_> = runs.iter().map(|run| start(run.start)..start(run.end)).collect();
        let members = out.chunks_exact_mut((start(offsets.len() - 1) * inner).max(1));
        for (member, out) in members.enumerate() {
            ctx.map(runs.iter().zip(parts(out, shares.clone(), inner)), |(run, (share, out))| {
                let mut candidates = Candidates::default();
                out.fill(U::zeroed());
                for (line, column) in
                    run.clone().flat_map(|line| (0..inner).map(move |c| (line, c)))
                {
                    let own = offsets::span(offsets, &(line..line + 1));
                    let line = Line {
                        entry: (member * entries + own.start) * inner + column,
                        rank: (member * ranks + line * k) * inner + column,
                        out: (start(line) - share.start) * inner + column,
                        entries: own,
                    };
                    body(&mut candidates, line, out)?;
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Calls `emit` as [`Candidates::with_zeros`] does, for every line.
    fn over_ranks<T: Ranked, U: Element>(
        &self,
        ctx: &Context,
        (values, inner): (&[T], usize),
        out: &mut [U],
        emit: impl Fn(&Line, &mut [U], usize, usize, Option<usize>) + Sync,
    ) -> Result<()> {
        let Ranking { ref indices, extent, k, order, .. } = self.0;
        self.over_lines(ctx, inner, out, |candidates, line, out| {
            let entry =
                |nth| (indices.at(line.entries.start + nth), values[line.entry + nth * inner]);
            candidates.with_zeros(
                (line.entries.len(), entry),
                (order, k, extent),
                |rank, index, nth| {
                    emit(&line, out, rank * inner, index, nth.map(|nth| nth * inner));
                },
            )
        })
    }

    fn fill<T: Ranked>(&self, ctx: &Context, inputs: Inputs, out: Output) -> Result<()> {
        let (values, shape) = (inputs.arrays[0].as_slice::<T>()?, inputs.arrays[0].shape());
        let (inner, moved) =
            (shape[shape.len() - 1], inputs.arrays[inputs.arrays.len() - 1].as_slice::<T>()?);
        match self.1 {
            Chosen::Flags => {
                self.over_lines(ctx, inner, out.into_slice::<T>()?, |candidates, line, out| {
                    let mut set = |nth: usize| out[line.out + nth * inner] = T::ONE;
                    if line.entries.len() <= self.0.k {
                        (0..line.entries.len()).for_each(set);
                        return Ok(());
                    }
                    let own = (0..line.entries.len()).map(|nth| values[line.entry + nth * inner]);
                    candidates.choose(own, self.0.order, self.0.k)?;
                    candidates.entries().for_each(&mut set);
                    Ok(())
                })
            }
            Chosen::Indices(DType::I32) => self.over_ranks(
                ctx,
                (values, inner),
                out.into_slice()?,
                |line, out, rank, index, _| {
                    out[line.out + rank] = index as i32;
                },
            ),
            Chosen::Indices(_) => self.over_ranks(
                ctx,
                (values, inner),
                out.into_slice()?,
                |line, out, rank, index, _| {
                    out[line.out + rank] = index as i64;
                },
            ),
            Chosen::Gather | Chosen::Scatter => self.over_ranks(
                ctx,
                (values, inner),
                out.into_slice()?,
                |line, out, rank, _, nth| match (nth, self.1) {
                    (Some(nth), Chosen::Gather) => out[line.out + rank] = moved[line.entry + nth],
                    (Some(nth), _) => out[line.out + nth] = moved[line.rank + rank],
                    (None, _) => {}
                },
            ),
        }
    }
}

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
