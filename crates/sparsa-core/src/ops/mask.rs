//! Choosing which positions are stored.

use std::borrow::Cow;

use super::Planned;
use super::builder::{Sparse, Value, plan};
use super::elementwise::{flagged, matches, merging_format, union};
use super::regroup::{absorbed, converted, filtered, hull};
use crate::error::{Error, Result};
use crate::executor::Context;
use crate::indices::Bits;
use crate::pattern::Derived;
use crate::plan::Remap;
use crate::structure::{Operand, Structure};
use crate::{memory, shape};

/// For flags of shape `[outer…, middle…, inner…]`, whether any is set at each middle position.
pub(super) fn any_flag<'a>(flags: &'a [u8], parts: [&[usize]; 3]) -> Result<Cow<'a, [u8]>> {
    let shape = parts.concat();
    if shape::count(&shape)? != flags.len() {
        return Err(Error::shape("the flags", &[flags.len()], format!("{shape:?} is needed")));
    }
    let (middle, inner) = (shape::count(parts[1])?, shape::count(parts[2])?);
    if middle == flags.len() {
        return Ok(flags.into());
    }
    let mut any = memory::zeroed::<u8>(middle)?;
    for (place, item) in flags.chunks_exact(inner.max(1)).enumerate() {
        any[place % middle] |= item.iter().fold(0, |any, flag| any | flag);
    }
    Ok(any.into())
}

/// Keeps the positions at which any flag of `keep`, one for each value, is set.
pub fn prune(ctx: &Context, a: &Structure, keep: &[u8]) -> Result<Planned> {
    plan(ctx, "prune", |b| {
        let (sparse, pattern) = (b.sparse(a), &a.pattern);
        let keep = any_flag(keep, [&a.batch, &[pattern.nnz()], &a.dense])?;
        let kept = Bits::passing(ctx, &keep, |flag| flag != 0)?;
        if kept.is_full() {
            return b.convert(sparse, pattern.format().inherited(pattern.ndim()));
        }
        let (pattern, plan) = filtered(ctx, pattern, kept)?;
        b.moved(&sparse, Derived { pattern, plan })
    })
}

/// The structure of `mask` for a tensor of this shape. Extra dimensions are dense if the shape
/// starts with the mask's, and are otherwise a leading batch.
fn fitted(mask: &Structure, shape: &[usize]) -> Result<Structure> {
    let (own, mut fitted) = (mask.shape(), mask.clone());
    if let Some(extra) = shape.strip_prefix(&own[..]) {
        fitted.dense.extend(extra);
        return Ok(fitted);
    }
    let full = shape::broadcast(shape, &own)?;
    let Some(extra) = full.strip_suffix(&own[..]) else {
        return Err(Error::mismatch(shape, &own, "the tensor must broadcast to the mask"));
    };
    fitted.batch = [extra, &mask.batch].concat();
    Ok(fitted)
}

/// The elements of `x` at the stored positions of `mask`.
pub fn sparse_mask(ctx: &Context, x: &Operand, mask: &Structure) -> Result<Planned> {
    plan(ctx, "sparse_mask", |b| {
        let mask = fitted(mask, &x.shape())?;
        let (own, ndim) = (mask.sparse_dims(), mask.ndim());
        let (values, dims) = match b.operand(x) {
            Value::Dense(x) => (b.sample(&x.reshaped(shape::padded(&x.shape, ndim)), &mask)?, own),
            Value::Sparse(x) => {
                let x = x.padded(ndim);
                let dims = hull(x.structure.sparse_dims(), own);
                let (x, target) =
                    (b.absorb(x, dims.clone())?, absorbed(ctx, &mask, dims.clone())?.0.pattern);
                if *x.pattern() == target {
                    return b.release(&x.flat(), &mask, dims);
                }
                if x.pattern().shape() == target.shape() && !target.layout().is_blocked() {
                    let x = b.convert(x, target.format())?;
                    let plans = x.pattern().cached("mask", &[], &[&target], || {
                        let [own, other] = x.pattern().shared_entries(ctx, &target)?;
                        Ok([flagged(own), flagged(other).transposed()])
                    })?;
                    let values = b.remap_in_turn(&x, &plans)?;
                    return b.release(&values, &mask, dims);
                }
                let plan = x.pattern().cached("broadcast mask", &[], &[&target], || {
                    let [src, dst] =
                        matches(ctx, &x.pattern().entries(ctx)?, &target.entries(ctx)?)?;
                    Ok(Remap::new(x.pattern().nnz(), Some(src), target.nnz(), Some(dst)))
                })?;
                (b.remap_values(&x, &plan)?, dims)
            }
        };
        b.release(&values, &mask, dims)
    })
}

/// Stores zeros at the positions of `other` that `a` lacks.
pub fn extend(ctx: &Context, a: &Structure, other: &Structure) -> Result<Planned> {
    plan(ctx, "extend", |b| -> Result<Sparse> {
        let sparse = b.sparse(a);
        let other =
            match other.pattern.shape() == a.pattern.shape() && other.ndim() == a.pattern.ndim() {
                true => Structure { pattern: other.pattern.clone(), ..a.clone() },
                false => other.clone(),
            };
        if other.shape() != a.shape() {
            return Err(Error::mismatch(&a.shape(), &other.shape(), "they must be equal"));
        }
        let dims = hull(a.sparse_dims(), other.sparse_dims());
        let sparse = b.absorb(sparse, dims.clone())?;
        let other = absorbed(ctx, &other, dims)?.0.pattern;
        let format = merging_format(sparse.pattern(), &other);
        let (sparse, other) = (b.convert(sparse, format)?, converted(ctx, &other, format)?.pattern);
        let Derived { pattern, plan: [plan, _] } = union(ctx, sparse.pattern(), &other)?;
        let extended = b.moved(&sparse, Derived { pattern, plan })?;
        b.inherit(extended, &a.pattern)
    })
}
