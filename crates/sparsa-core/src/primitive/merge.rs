//! The sum or difference of two sparse tensors' values on the union of their patterns, in one pass.

use sparsa_base::array::{Input, Output};
use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::error::Result;
use sparsa_base::executor::{Context, parts};
use sparsa_base::indices::Bits;
use sparsa_base::memory::Buffer;
use sparsa_base::remap::Remap;

use crate::dense;
use crate::dense::Arithmetic;
use crate::program::{Builder, Inputs, Primitive, Residuals, Site, Var, filling};

/// How many bytes of each operand are expanded at a time, so that they stay in the cache.
const PIECE: usize = 16 << 10;

/// `op` on two arrays of shape `[…, entries, inner]`. Each is first expanded to the union: its
/// entries go to the positions of the set bits of its `flags`, and the rest are zero.
#[derive(Debug)]
struct Merge {
    op: Arithmetic,
    plans: [Remap; 2],
    flags: [Bits; 2],
}

impl Merge {
    fn member(&self, ctx: &Context, inputs: [&[u8]; 2], inner: usize, out: Output) -> Result<()> {
        let (dtype, alone) = (out.dtype(), ctx.serial());
        let item = inner * dtype.size();
        let ([tasks, shares], step) =
            (self.flags[0].split(ctx, 2 * item), PIECE.div_ceil(64 * item));
        ctx.map(
            tasks.into_iter().zip(parts(out.into_bytes(), shares, item)),
            |(words, (_, out))| {
                let most = out.len().min(step * 64 * item);
                let mut spread = [Buffer::new(most, 1)?, Buffer::new(most, 1)?];
                for (first, out) in words.clone().step_by(step).zip(out.chunks_mut(most.max(1))) {
                    let (words, len, shape) =
                        (first..words.end.min(first + step), out.len(), [out.len() / dtype.size()]);
                    for ((flags, input), spread) in self.flags.iter().zip(inputs).zip(&mut spread) {
                        spread.as_mut_slice::<u8>().fill(0);
                        flags.expand(
                            ctx,
                            words.clone(),
                            input,
                            item,
                            &mut spread.as_mut_slice()[..len],
                        );
                    }
                    let [left, right] = spread
                        .each_ref()
                        .map(|own| Input::from_bytes(dtype, &shape, &own.as_slice()[..len]));
                    dense::arithmetic(
                        &alone,
                        self.op,
                        [left?, right?],
                        Output::from_bytes(dtype, &shape, out)?,
                    )?;
                }
                Ok(())
            },
        )
        .map(drop)
    }
}

impl Primitive for Merge {
    fn name(&self) -> &'static str {
        "merge"
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        filling(outputs, |out| {
            let (dtype, shape) = (out.dtype(), &out.shape()[out.shape().len() - 2..]);
            let (item, out) = (shape[1].saturating_mul(dtype.size()), out.into_bytes());
            for (member, out) in
                out.chunks_exact_mut(shape[0].saturating_mul(item).max(1)).enumerate()
            {
                let own = |side: usize| {
                    &inputs.arrays[side].bytes()[member * self.flags[side].count() * item..]
                };
                self.member(
                    ctx,
                    [own(0), own(1)],
                    shape[1],
                    Output::from_bytes(dtype, shape, out)?,
                )?;
            }
            Ok(())
        })
    }

    fn definition(&self, b: &mut Builder, site: Site) -> Result<Option<Vec<Var>>> {
        let [left, right] = [0, 1].map(|side| match self.plans[side].is_identity() {
            true => site.inputs[side].clone(),
            false => b.remapped(&self.plans[side], &site.inputs[side]),
        });
        Ok(Some(vec![b.arithmetic(self.op, &left, &right)?]))
    }

    fn weigh(&self, scale: &mut Scale) {
        self.plans.weigh(scale);
    }
}

impl Builder {
    /// `op` on two remapped arrays as one fused step, or `None` unless both remaps keep their
    /// targets as bit sets. The arrays may differ only in their number of entries.
    pub(crate) fn merged(
        &mut self,
        op: Arithmetic,
        plans: &[Remap; 2],
        inputs: [&Var; 2],
    ) -> Option<Var> {
        let flags = [plans[0].target_flags()?.clone(), plans[1].target_flags()?.clone()];
        let mut shape = inputs[0].shape.clone();
        shape[inputs[0].shape.len() - 2] = plans[0].targets();
        Some(self.step(Merge { op, plans: plans.clone(), flags }, &inputs, shape))
    }
}
