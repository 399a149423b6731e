//! Choosing which positions are stored.

use std::borrow::Cow;
use std::ops::Range;

use sparsa_base::array::{Input, Output};
use sparsa_base::element::DType;
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::indices::Bits;
use sparsa_base::pattern::Derived;
use sparsa_base::remap::Remap;
use sparsa_base::structure::{Operand, Structure};
use sparsa_base::{memory, shape};

use super::arithmetic::{flagged, matches, merging_format, union};
use crate::dense::Arithmetic;
use crate::ops::Planned;
use crate::ops::planner::{Planner, Sparse, Value, plan};
use crate::ops::regroup::{absorbed, converted, filtered, hull};

/// For flags of shape `[outer…, middle…, inner…]`, whether any is set at each middle position.
pub(crate) fn any_flag<'a>(flags: &'a [u8], parts: [&[usize]; 3]) -> Result<Cow<'a, [u8]>> {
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
        let sparse = b.sparse(a);
        b.keep(sparse, &any_flag(keep, [&a.batch, &[a.pattern.nnz()], &a.dense])?)
    })
}

/// Keeps the entries whose flags are set. The flags have the `shape` of the pattern's values, and may
/// have the batch dimensions too, or those and the dense ones, which then become sparse.
pub fn filter(ctx: &Context, a: &Structure, shape: &[usize], keep: &[u8]) -> Result<Planned> {
    plan(ctx, "filter", |b| {
        let (sparse, own) = (b.sparse(a), a.sparse_dims());
        let fits = |dims: &Range<usize>| {
            let (batch, dense) = (&a.batch[dims.start..], &a.dense[..dims.end - own.end]);
            [vec![a.pattern.nnz()], a.pattern.values_shape()]
                .iter()
                .any(|stored| [batch, stored, dense].concat() == shape)
        };
        let Some(dims) = [own.clone(), 0..own.end, 0..a.ndim()].into_iter().find(fits) else {
            let expected =
                format!("the values have {:?}, and each entry needs a flag", a.values_shape());
            return Err(Error::shape("keep", shape, expected));
        };
        let (sorting, mut sorted) = (absorbed(ctx, a, dims.clone())?.1, Vec::new());
        if !sorting.is_identity() {
            sorted = memory::zeroed(keep.len())?;
            let (input, out) = (
                Input::from_bytes(DType::U8, shape, keep)?,
                Output::from_bytes(DType::U8, shape, &mut sorted)?,
            );
            sorting.run(ctx, 1, 1, input, out)?;
        }
        let sparse = b.absorb(sparse, dims)?;
        b.keep(sparse, if sorting.is_identity() { keep } else { &sorted })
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
    batched(mask, shape)
}

/// The structure of `mask`, with the batch that a tensor of this shape needs.
fn batched(mask: &Structure, shape: &[usize]) -> Result<Structure> {
    let full = shape::broadcast(shape, &mask.shape())?;
    let Some(batch) = full.strip_suffix(&mask.shape()[mask.batch.len()..]) else {
        return Err(Error::mismatch(shape, &mask.shape(), "the tensor must broadcast to the mask"));
    };
    Ok(Structure { batch: batch.to_vec(), ..mask.clone() })
}

/// The elements of `x` at the stored positions of `mask`.
pub fn sparse_mask(ctx: &Context, x: &Operand, mask: &Structure) -> Result<Planned> {
    plan(ctx, "sparse_mask", |b| {
        let mask = fitted(mask, &x.shape())?;
        let x = b.operand(x);
        b.masked(x, &mask)
    })
}

/// `x + y`, broadcast, at the stored positions of `mask`. Dimensions that the mask lacks are a leading
/// batch.
pub fn sampled_add(ctx: &Context, x: &Operand, y: &Operand, mask: &Structure) -> Result<Planned> {
    plan(ctx, "sampled_add", |b| {
        let (operands, sum) =
            ([b.operand(x), b.operand(y)], shape::broadcast(&x.shape(), &y.shape())?);
        let mask = batched(mask, &sum)?;
        let [x, y] = operands.map(|operand| match operand {
            Value::Dense(array) => {
                b.sample(&array.reshaped(shape::padded(&array.shape, mask.ndim())), &mask)
            }
            sparse => b.masked(sparse, &mask).map(|masked| masked.flat()),
        });
        let sum = b.arithmetic(Arithmetic::Add, &x?, &y?)?;
        let sum = b.expand(&sum, &mask.flat_shape());
        Ok(Sparse::new(mask.pattern.clone(), &mask.batch, &mask.dense, sum))
    })
}

impl Planner<'_> {
    /// Keeps the positions whose flags are set.
    fn keep(&mut self, sparse: Sparse, flags: &[u8]) -> Result<Sparse> {
        let (pattern, kept) =
            (sparse.pattern().clone(), Bits::passing(self.ctx, flags, |flag| flag != 0)?);
        if kept.is_full() {
            return self.convert(sparse, pattern.format().inherited(pattern.ndim()));
        }
        let (pattern, plan) = filtered(self.ctx, &pattern, kept)?;
        self.moved(&sparse, Derived { pattern, plan })
    }

    /// The elements of `x`, which broadcasts to `mask`, at its stored positions.
    pub fn masked(&mut self, x: Value, mask: &Structure) -> Result<Sparse> {
        let ctx = self.ctx;
        let (own, ndim) = (mask.sparse_dims(), mask.ndim());
        let (values, dims) = match x {
            Value::Dense(x) => {
                (self.sample(&x.reshaped(shape::padded(&x.shape, ndim)), mask)?, own)
            }
            Value::Sparse(x) => {
                let x = x.padded(ndim);
                let dims = hull(x.structure.sparse_dims(), own);
                let (x, target) =
                    (self.absorb(x, dims.clone())?, absorbed(ctx, mask, dims.clone())?.0.pattern);
                if *x.pattern() == target {
                    return self.release(&x.flat(), mask, dims);
                }
                if x.pattern().shape() == target.shape() && !target.layout().is_blocked() {
                    let x = self.convert(x, target.format())?;
                    let plans = x.pattern().cached("mask", &[], &[&target], || {
                        let [own, other] = x.pattern().shared_entries(ctx, &target)?;
                        Ok([flagged(own), flagged(other).transposed()])
                    })?;
                    let values = self.remap_in_turn(&x, &plans)?;
                    return self.release(&values, mask, dims);
                }
                let plan = x.pattern().cached("broadcast mask", &[], &[&target], || {
                    let [src, dst] =
                        matches(ctx, &x.pattern().entries(ctx)?, &target.entries(ctx)?)?;
                    Ok(Remap::new(x.pattern().nnz(), Some(src), target.nnz(), Some(dst)))
                })?;
                (self.remap_values(&x, &plan)?, dims)
            }
        };
        self.release(&values, mask, dims)
    }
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
