//! Vector norms, and division by them.
//!
//! A program runs in one dtype, and a norm is real. So these planners take a tensor as its
//! [`Parts`].

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::structure::Structure;
use sparsa_base::typing::Typing;

use super::grouping::{Grouping, Over, Parts};
use crate::dense::Arithmetic::{Add, Div, Mul, Sub};
use crate::ops::Planned;
use crate::ops::planner::{Planner, Sparse, plan};
use crate::primitive::product::Extreme;
use crate::program::Var;

/// The vector `p`-norm, for `p` from 0 to infinity. Its derivatives are zero where it is zero.
pub fn norm(ctx: &Context, a: &Structure, parts: Parts, p: f64, over: Over) -> Result<Planned> {
    plan(ctx, "norm", |b| {
        check_order(p)?;
        let parts = b.real_parts(a, parts);
        b.reduction(a, over, |_| false, |b, groups| b.group_norms(&parts, p, groups))
    })
}

/// The first part of `a` divided by the [`norm`] of `a` over `dims`, or by `eps` if that is greater. If it
/// `stacks`, it gives every part so divided, along a new first dimension.
pub fn normalize(
    ctx: &Context,
    a: &Structure,
    parts: Parts,
    p: f64,
    dims: Option<&[i64]>,
    eps: f64,
    stacks: bool,
) -> Result<Planned> {
    plan(ctx, "normalize", |b| {
        check_order(p)?;
        let (parts, groups) = (b.real_parts(a, parts), Grouping::of_entries(ctx, a, dims)?);
        let (norms, floor) = (b.group_norms(&parts, p, &groups)?, b.full(eps, &[]));
        let shortfall = b.arithmetic(Sub, &floor, &norms)?;
        let (is_small, floors) =
            (b.by_sign(&shortfall, [1.0, 0.0]), b.by_sign(&shortfall, [eps, 0.0]));
        let large = b.gate(false, &is_small, &norms)?;
        let divisors = b.arithmetic(Add, &large, &floors)?;
        let divisors = b.for_each_entry(&divisors, &groups)?;
        let mut quotient = |part: &Var| b.arithmetic(Div, part, &divisors);
        if !stacks {
            return Ok(Sparse::new(a.pattern.clone(), &a.batch, &a.dense, quotient(&parts[0])?));
        }
        let shape = [&[1], &a.flat_shape()[..]].concat();
        let quotients = parts.iter().map(|part| Ok(quotient(part)?.reshaped(&shape[..])));
        let quotients = quotients.collect::<Result<Vec<_>>>()?;
        let batch = [&[parts.len()], &a.batch[..]].concat();
        Ok(Sparse::new(a.pattern.clone(), &batch, &a.dense, b.concat(&quotients, 0)?))
    })
}

/// The vector `p`-norm of a dense array over the axes at which `kept` has size 1. `p` is finite, and
/// may be negative.
pub fn dense_norm(
    ctx: &Context,
    shape: &[usize],
    parts: Parts,
    p: f64,
    kept: &[usize],
) -> Result<Planned> {
    plan(ctx, "norm", |b| {
        if p.is_nan() {
            return Err(Error::value("p", p, "a number is needed"));
        }
        b.typing = Typing::Fraction;
        let parts: Vec<_> = (0..parts.count()).map(|_| b.dense(shape)).collect();
        let magnitudes = b.magnitude(&parts);
        let norms = b.finite_norms(&parts, &magnitudes, p, |b, terms| Ok(b.sum_to(terms, kept)))?;
        if p >= 0.0 {
            return Ok(norms);
        }
        // One zero makes the sum of negative powers infinite, and so the norm zero.
        let one = b.full(1.0, &[]);
        let zeros = b.gate(false, &magnitudes, &one)?;
        let zeros = b.sum_to(&zeros, kept);
        b.gate(false, &zeros, &norms)
    })
}

fn check_order(p: f64) -> Result<()> {
    if p.is_nan() || p < 0.0 {
        return Err(Error::value("p", p, "it must be a number that is not negative"));
    }
    Ok(())
}

impl Planner<'_> {
    /// The norm of each group, as `[outer, groups, inner]`, from the flat values of each part.
    fn group_norms(&mut self, parts: &[Var], p: f64, groups: &Grouping) -> Result<Var> {
        let magnitudes = self.magnitude(parts);
        if p.is_finite() {
            return self.finite_norms(parts, &magnitudes, p, |b, terms| b.total(terms, groups));
        }
        self.extreme(&magnitudes, groups, Extreme::Max, false)
    }

    /// `(Σ |x|ᵖ)^(1/p)`, or for `p = 0` the count of nonzeros, where `total` takes the sums.
    fn finite_norms(
        &mut self,
        parts: &[Var],
        magnitudes: &Var,
        p: f64,
        total: impl FnOnce(&mut Self, &Var) -> Result<Var>,
    ) -> Result<Var> {
        let terms = if p == 2.0 {
            // The square of a magnitude would lose the second derivative at a stored zero.
            let mut sum = None;
            for part in parts {
                let square = self.arithmetic(Mul, part, part)?;
                self.accumulate(&mut sum, square)?;
            }
            sum.expect("there is a part")
        } else if p == 1.0 {
            magnitudes.clone()
        } else {
            self.power(magnitudes, p)
        };
        let sums = total(self, &terms)?;
        Ok(if p == 0.0 || p == 1.0 { sums } else { self.power(&sums, p.recip()) })
    }

    /// The number of each entry's group, from `[outer, groups, inner]`, in a shape that broadcasts to the
    /// flat values.
    fn for_each_entry(&mut self, numbers: &Var, groups: &Grouping) -> Result<Var> {
        let [before, after] = groups.kept_around();
        if groups.sparse_flags().iter().all(|&reduced| reduced) {
            return Ok(numbers.reshaped([before, vec![1], after].concat()));
        }
        self.remap(numbers, &groups.sums()?.transposed(), [&before, &after])
    }
}
