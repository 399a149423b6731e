//! Elementwise arithmetic with broadcasting.

use sparsa_base::error::{Error, ErrorKind, Result};
use sparsa_base::executor::Context;
use sparsa_base::indices::{Bits, Grouped, Indices, Positions, at_or_identity, group};
use sparsa_base::pattern::{Derived, Entries, Format, Pattern};
use sparsa_base::remap::Remap;
use sparsa_base::structure::{Operand, Structure};
use sparsa_base::typing::Typing;
use sparsa_base::{memory, shape};

use crate::dense::Arithmetic;
use crate::ops::Planned;
use crate::ops::planner::{Planner, Sparse, Value, plan};
use crate::ops::regroup::{filtered, first_pattern};
use crate::program::Var;

/// `left op right`, of which at least one is sparse.
pub fn arithmetic(
    ctx: &Context,
    op: Arithmetic,
    left: &Operand,
    right: &Operand,
) -> Result<Planned> {
    plan(ctx, op.name(), |b| -> Result<Value> {
        let operands = [b.operand(left), b.operand(right)];
        let (first, shape) =
            (first_pattern(&operands)?, shape::broadcast(&left.shape(), &right.shape())?);
        b.subtracts = op == Arithmetic::Sub;
        if op == Arithmetic::Div {
            b.typing = Typing::Fraction;
        }
        match b.elementwise(op, operands, &shape)? {
            Value::Sparse(result) => Ok(b.inherit(result, &first)?.into()),
            dense => Ok(dense),
        }
    })
}

/// One of two tensors, broadcast onto the union of their patterns, or onto the intersection if
/// `shared`. The other tensor is a mask, and `side` says which is the left one. The two results of
/// one pair differ only in their values, so a front end can apply any binary function to those.
pub fn pair_up(
    ctx: &Context,
    (a, other): (&Structure, &Structure),
    side: bool,
    shared: bool,
) -> Result<Planned> {
    plan(ctx, "pair_up", |b| {
        let mut pair = [b.sparse(a), b.without_values(other)];
        pair.rotate_left(side.into());
        let (first, shape) =
            (pair[0].pattern().clone(), shape::broadcast(&pair[0].shape(), &pair[1].shape())?);
        let [left, right] = b.on_joint(pair, shared)?;
        let result = b.broadcast(if side { right } else { left }, &shape)?;
        b.inherit(result, &first)
    })
}

/// `a` repeated along its dimensions of size 1, and new leading ones, up to `shape`.
pub fn broadcast_to(ctx: &Context, a: &Structure, shape: &[usize]) -> Result<Planned> {
    plan(ctx, "broadcast_to", |b| {
        let sparse = b.sparse(a);
        shape::check(shape)?;
        if shape::broadcast(&a.shape(), shape)? != shape {
            return Err(Error::mismatch(&a.shape(), shape, "only sizes of 1 can change"));
        }
        b.broadcast(sparse, shape)
    })
}

/// A tensor of shape `shape` with `values` on `pattern`, whose sparse dimensions are those of
/// `like`.
fn shaped(pattern: Pattern, like: &Structure, shape: &[usize], values: Var) -> Sparse {
    let dims = like.sparse_dims();
    Sparse::new(pattern, &shape[..dims.start], &shape[dims.end..], values)
}

impl Planner<'_> {
    /// `left op right`, whose broadcast shape is `shape`.
    pub fn elementwise(
        &mut self,
        op: Arithmetic,
        operands: [Value; 2],
        shape: &[usize],
    ) -> Result<Value> {
        match operands {
            [_, Value::Sparse(_)] if op == Arithmetic::Div => Err(ErrorKind::NotSparse.into()),
            [Value::Sparse(left), Value::Sparse(right)] => {
                Ok(self.combine(op, [left, right], shape)?.into())
            }
            [Value::Sparse(sparse), Value::Dense(dense)]
            | [Value::Dense(dense), Value::Sparse(sparse)]
                if matches!(op, Arithmetic::Mul | Arithmetic::Div) =>
            {
                let (sparse, factors) = self.beside(sparse, &dense, shape)?;
                let values = self.arithmetic(op, &sparse.flat(), &factors)?;
                Ok(shaped(sparse.pattern().clone(), &sparse.structure, shape, values).into())
            }
            operands => {
                let [left, right] = operands.map(|operand| self.densified(operand));
                Ok(self.arithmetic(op, &left?, &right?)?.into())
            }
        }
    }

    /// Broadcasts `sparse` to the rank and the sparse sizes of `shape`, and samples `dense` at its
    /// stored positions. The samples broadcast against its flat values.
    pub fn beside(
        &mut self,
        sparse: Sparse,
        dense: &Var,
        shape: &[usize],
    ) -> Result<(Sparse, Var)> {
        let sparse = sparse.padded(shape.len());
        let dims = sparse.structure.sparse_dims();
        let sparse = self.spread(sparse, &shape[dims.clone()])?;
        let own = shape::padded(&dense.shape, shape.len());
        let elements = match own[dims.clone()].iter().all(|&size| size == 1) {
            true if dense.shape.is_empty() => dense.clone(),
            true => dense.reshaped([&own[..dims.start], &[1], &own[dims.end..]].concat()),
            false => self.sample(&dense.reshaped(own), &sparse.structure)?,
        };
        Ok((sparse, elements))
    }

    /// Broadcasts `sparse` to `shape`.
    pub fn broadcast(&mut self, sparse: Sparse, shape: &[usize]) -> Result<Sparse> {
        let sparse = sparse.padded(shape.len());
        let dims = sparse.structure.sparse_dims();
        let sparse = self.spread(sparse, &shape[dims.clone()])?;
        let flat = [&shape[..dims.start], &[sparse.pattern().nnz()], &shape[dims.end..]].concat();
        let values = self.expand(&sparse.flat(), &flat);
        Ok(shaped(sparse.pattern().clone(), &sparse.structure, shape, values))
    }

    /// The union of two patterns after broadcasting, or their intersection if `shared`. Also gives
    /// the two tensors whose values its remaps take.
    fn joint(
        &mut self,
        [left, right]: [Sparse; 2],
        shared: bool,
    ) -> Result<(Derived<[Remap; 2]>, [Sparse; 2])> {
        let [left, right] = self.align(left, right)?;
        let target = &shape::broadcast(left.pattern().shape(), right.pattern().shape())?;
        Ok(if !shared {
            let operands = [self.spread(left, target)?, self.spread(right, target)?];
            let [left, right] = self.alike(operands)?;
            (union(self.ctx, left.pattern(), right.pattern())?, [left, right])
        } else if left.pattern().shape() == right.pattern().shape() {
            let [left, right] = self.alike([left, right])?;
            (intersection(self.ctx, left.pattern(), right.pattern())?, [left, right])
        } else {
            (broadcast_pairs(self.ctx, left.pattern(), right.pattern(), target)?, [left, right])
        })
    }

    /// Both tensors on their [joint](Self::joint) pattern, each with its own batch and dense sizes.
    pub fn on_joint(&mut self, pair: [Sparse; 2], shared: bool) -> Result<[Sparse; 2]> {
        let (Derived { pattern, plan }, pair) = self.joint(pair, shared)?;
        let [left, right] = [0, 1].map(|side| self.remap_values(&pair[side], &plan[side]));
        Ok([pair[0].with(pattern.clone(), left?), pair[1].with(pattern, right?)])
    }

    fn combine(&mut self, op: Arithmetic, pair: [Sparse; 2], shape: &[usize]) -> Result<Sparse> {
        let (joint, [left, right]) = self.joint(pair, op == Arithmetic::Mul)?;
        let like = &left.structure;
        if (&like.batch, &like.dense) == (&right.structure.batch, &right.structure.dense) {
            let [outer, inner] = [shape::count(&like.batch)?, shape::count(&like.dense)?];
            let [x, y] = [&left, &right]
                .map(|side| side.flat().reshaped([outer, side.pattern().nnz(), inner]));
            if let Some(values) = self.merged(op, &joint.plan, [&x, &y]) {
                return Ok(shaped(joint.pattern, like, shape, values));
            }
        }
        let values =
            [self.remap_values(&left, &joint.plan[0])?, self.remap_values(&right, &joint.plan[1])?];
        let values = self.arithmetic(op, &values[0], &values[1])?;
        Ok(shaped(joint.pattern, &left.structure, shape, values))
    }

    /// Two tensors in the format in which their patterns are [merged](merging_format).
    fn alike(&mut self, [left, right]: [Sparse; 2]) -> Result<[Sparse; 2]> {
        let format = merging_format(left.pattern(), right.pattern());
        Ok([self.convert(left, format)?, self.convert(right, format)?])
    }
}

/// The format in which two patterns of one shape are merged. Only equal ones may keep their blocks.
pub(crate) fn merging_format(left: &Pattern, right: &Pattern) -> Format {
    let own = left.format();
    if own.layout().is_blocked() && left == right { own } else { own.inherited(left.ndim()) }
}

/// Combines two patterns by `make`, unless they are equal.
fn pair(
    kind: &'static str,
    left: &Pattern,
    right: &Pattern,
    make: impl FnOnce() -> Result<(Pattern, [Remap; 2])>,
) -> Result<Derived<[Remap; 2]>> {
    let same = || (left.clone(), [(); 2].map(|()| Remap::identity(left.nnz())));
    if left.id() == right.id() {
        let (pattern, plan) = same();
        return Ok(Derived { pattern, plan });
    }
    left.derive(kind, &[], &[right], || if left == right { Ok(same()) } else { make() })
}

/// The gather of the entries whose flags are set.
pub(crate) fn flagged(flags: Bits) -> Remap {
    Remap::gather(flags.len(), Positions::Flagged(flags))
}

/// The union of two patterns in their [`merging_format`], and the remap of each onto it.
pub(crate) fn union(ctx: &Context, left: &Pattern, right: &Pattern) -> Result<Derived<[Remap; 2]>> {
    pair("union", left, right, || {
        let (pattern, flags) = left.union(ctx, right)?;
        Ok((pattern, flags.map(|flags| flagged(flags).transposed())))
    })
}

/// The intersection of two patterns in their [`merging_format`], and the remap of each onto it.
fn intersection(ctx: &Context, left: &Pattern, right: &Pattern) -> Result<Derived<[Remap; 2]>> {
    pair("intersection", left, right, || {
        let [own, other] = left.shared_entries(ctx, right)?;
        let (pattern, plan) = filtered(ctx, left, own)?;
        Ok((pattern, [plan, flagged(other)]))
    })
}

/// The positions that both store, once broadcast to `shape`. Neither is expanded to find them.
fn broadcast_pairs(
    ctx: &Context,
    left: &Pattern,
    right: &Pattern,
    shape: &[usize],
) -> Result<Derived<[Remap; 2]>> {
    left.derive("broadcast product", &[], &[right], || {
        let entries = [left.entries(ctx)?, right.entries(ctx)?];
        let src = matches(ctx, &entries[0], &entries[1])?;
        let joint = Entries::from_fn(ctx, shape, src[0].len(), |dim, k| {
            let side = usize::from(left.shape()[dim] != shape[dim]);
            entries[side].at(dim, src[side].at(k))
        })?;
        paired(ctx, [left, right], src, &joint)
    })
}

/// The pattern of `entries`, each of which pairs the slots `src` of two patterns.
pub(crate) fn paired(
    ctx: &Context,
    sources: [&Pattern; 2],
    src: [Indices; 2],
    entries: &Entries,
) -> Result<(Pattern, [Remap; 2])> {
    let format = sources[0].format().inherited(entries.shape().len());
    let (pattern, remap) = Pattern::from_entries(ctx, entries, format)?;
    let [left, right] =
        [0, 1].map(|side| remap.after(ctx, sources[side].nnz(), src[side].clone().into()));
    Ok((pattern, [left?, right?]))
}

/// Every pair of entries that agree in the dimensions where both lists have the same size.
pub(crate) fn matches(ctx: &Context, left: &Entries, right: &Entries) -> Result<[Indices; 2]> {
    let shared: Vec<_> =
        (0..left.shape().len()).filter(|&dim| left.shape()[dim] == right.shape()[dim]).collect();
    let (numbering, keys) =
        Entries::number_jointly(ctx, &[left.project(&shared), right.project(&shared)])?;
    let Grouped { offsets, order, .. } = group(ctx, numbering.count, &keys[1], None)?;
    let partners = |entry: usize| offsets.at(keys[0].at(entry))..offsets.at(keys[0].at(entry) + 1);
    let count: f64 = (0..left.len()).map(|entry| partners(entry).len() as f64).sum();
    memory::check(count, 32)?;
    let pairs =
        || (0..left.len()).flat_map(|entry| partners(entry).map(move |other| [entry, other]));
    let (mut firsts, mut seconds) =
        (pairs().map(|pair| pair[0]), pairs().map(|pair| at_or_identity(order.as_ref(), pair[1])));
    Ok([
        Indices::from_fn(count as usize, left.len(), |_| firsts.next().unwrap_or(0))?,
        Indices::from_fn(count as usize, right.len(), |_| seconds.next().unwrap_or(0))?,
    ])
}
