//! The dependence rule of dense products. A zero in a constant factor removes a dependence.

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::{memory, shape};

use super::{Ids, Sets};

/// An operand of a product.
#[derive(Debug, Clone, Copy)]
pub struct Factor<'a> {
    /// The operand's shape.
    pub shape: &'a [usize],
    /// The operand's sets, or `None` if all are empty.
    pub ids: Option<&'a Ids>,
    /// For a constant, a flag for each element that is not zero.
    pub nonzero: Option<&'a [u8]>,
}

impl Factor<'_> {
    pub(crate) fn check(&self) -> Result<()> {
        let len = shape::count(self.shape)?;
        let fits = self.ids.is_none_or(|ids| ids.shape == self.shape)
            && self.nonzero.is_none_or(|flags| flags.len() == len);
        if fits {
            Ok(())
        } else {
            Err(Error::shape("a factor", self.shape, "its parts must have that"))
        }
    }

    pub(crate) fn counts_at(&self, position: usize) -> bool {
        self.nonzero.is_none_or(|flags| flags[position] != 0)
    }
}

impl Sets {
    /// The product of `[…, m, k]` and `[…, k, n]`, whose batch axes broadcast.
    pub fn matmul(&mut self, ctx: &Context, factors: [Factor; 2]) -> Result<Ids> {
        factors.iter().try_for_each(Factor::check)?;
        let (batch, [m, k, n]) = match factors.map(|factor| factor.shape) {
            [[left @ .., m, k], [right @ .., other, n]] if k == other => {
                (shape::broadcast(left, right)?, [*m, *k, *n])
            }
            [left, right] => return Err(Error::mismatch(left, right, "matrices are needed")),
        };
        let shape = [&batch[..], &[m, n]].concat();
        let mut terms = Vec::new();
        for (side, (own, other)) in
            [(factors[0], factors[1]), (factors[1], factors[0])].into_iter().enumerate()
        {
            let Some(ids) = own.ids else { continue };
            if other.nonzero.is_none_or(|flags| !flags.contains(&0)) {
                let mut kept = own.shape.to_vec();
                kept[own.shape.len() - 1 - side] = 1;
                terms.push(self.reduced(ctx, ids, &kept)?);
                continue;
            }
            // The position of the `step`-th term of a row of the left factor, or a column of the right.
            let at = |side: usize, member: usize, line: usize, step: usize| match side {
                0 => (member * m + line) * k + step,
                _ => (member * k + step) * n + line,
            };
            let [own_batch, other_batch] = [own, other]
                .map(|factor| shape::padded(&factor.shape[..factor.shape.len() - 2], batch.len()));
            let (lines, mut starts, mut steps) = ([n, m][side], vec![0], Vec::new());
            for line in 0..shape::count(&other_batch)? * lines {
                memory::reserve(&mut steps, k)?;
                steps.extend((0..k).filter(|&step| {
                    other.counts_at(at(1 - side, line / lines, line % lines, step))
                }));
                memory::push(&mut starts, steps.len())?;
            }
            let strides = [own_batch, other_batch].map(|own| shape::strides(&own));
            let work = steps.len().saturating_mul([m, n][side]);
            terms.push(self.tabulate(ctx, (&shape, work), &|place, found| {
                let (member, lanes) = (place / (m * n), [place / n % m, place % n]);
                let [own, other] =
                    strides.each_ref().map(|strides| shape::offset(member, &batch, strides));
                let line = other * lines + lanes[1 - side];
                let steps = &steps[starts[line]..starts[line + 1]];
                found.extend(steps.iter().map(|&step| ids.items[at(side, own, lanes[side], step)]));
            })?);
        }
        self.union(ctx, &terms.iter().collect::<Vec<_>>(), &shape)
    }

    /// The elementwise product of arrays that broadcast together. A scalar factor may be a setting
    /// that changes, so it removes no dependence even if it is zero.
    pub fn product(&mut self, ctx: &Context, factors: [Factor; 2]) -> Result<Ids> {
        factors.iter().try_for_each(Factor::check)?;
        let (shape, mut terms) =
            (shape::broadcast(factors[0].shape, factors[1].shape)?, Vec::new());
        for (own, other) in [(factors[0], factors[1]), (factors[1], factors[0])] {
            let Some(ids) = own.ids else { continue };
            let mut term = ids.expanded(ctx, &shape)?;
            if let Some(flags) = other.nonzero.filter(|flags| flags.len() > 1 && flags.contains(&0))
            {
                let masks = memory::collected(
                    flags.iter().map(|&flag| if flag == 0 { 0 } else { u32::MAX }),
                )?;
                let masks = Ids { shape: other.shape.to_vec(), items: masks.into() }
                    .expanded(ctx, &shape)?;
                let kept = term.items.iter().zip(masks.items()).map(|(id, mask)| id & mask);
                term.items = memory::collected(kept)?.into();
            }
            terms.push(term);
        }
        self.union(ctx, &terms.iter().collect::<Vec<_>>(), &shape)
    }
}
