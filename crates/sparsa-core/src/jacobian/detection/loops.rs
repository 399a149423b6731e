//! The dependence rules of loops, derived from the relation of a single step.
//!
//! A step reads a carry, then constants, and then its own row of an input. It gives the next carry, and
//! then a row of the output.

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::memory;

use crate::dependence::{Ids, Relation, Sets};

impl Sets {
    /// The last carry and the `[steps, _]` output of a loop over the rows of `input`.
    pub fn scanned(
        &mut self,
        ctx: &Context,
        step: &Relation,
        [carry, constants, input]: [&Ids; 3],
    ) -> Result<[Ids; 2]> {
        let (lanes, carried) = (&step.0, carry.items.len());
        let mut read = memory::gathered(carry.items.iter().chain(&*constants.items).copied())?;
        let (steps, width) = match input.shape[..] {
            [steps, width] if read.len() + width == lanes.extent() && carried <= lanes.count() => {
                (steps, width)
            }
            _ => return Err(Error::shape("the input", &input.shape, "the step needs another")),
        };
        let mut output = memory::reserved(steps.saturating_mul(lanes.count() - carried))?;
        memory::reserve(&mut read, width)?;
        let (mut made, mut members, mut scratch) =
            (memory::reserved(lanes.count())?, Vec::new(), Vec::new());
        for row in 0..steps {
            ctx.check_interrupt()?;
            read.truncate(lanes.extent() - width);
            read.extend_from_slice(&input.items[row * width..][..width]);
            made.clear();
            for target in 0..lanes.count() {
                members.clear();
                memory::reserve(&mut members, lanes.range(target).len())?;
                members.extend(lanes.range(target).map(|entry| read[lanes.indices().at(entry)]));
                made.push(self.unite(&mut members, &mut scratch)?);
            }
            read[..carried].copy_from_slice(&made[..carried]);
            output.extend_from_slice(&made[carried..]);
        }
        read.truncate(carried);
        let output = Ids { shape: vec![steps, lanes.count() - carried], items: output.into() };
        Ok([Ids { shape: carry.shape.clone(), items: read.into() }, output])
    }

    /// The carry after any number of steps of a `while` loop, which has no rows of input or output.
    pub fn repeated(
        &mut self,
        ctx: &Context,
        step: &Relation,
        [carry, constants]: [&Ids; 2],
    ) -> Result<Ids> {
        let (lanes, order) = (&step.0, carry.items.len());
        let [once, _] = self.scanned(ctx, step, [carry, constants, &Ids::empty(&[1, 0])?])?;
        let reached = self.union(ctx, &[carry, &once], &carry.shape)?.reshaped(&[order, 1]);
        let edges = (0..order)
            .flat_map(|target| lanes.range(target).map(move |e| (target, lanes.indices().at(e))));
        let components = Relation::of_components(ctx, order, edges.filter(|edge| edge.1 < order))?;
        Ok(self.mixed(ctx, &components, &reached)?.reshaped(&carry.shape))
    }
}
