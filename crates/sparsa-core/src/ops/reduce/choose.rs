//! Choosing elements by their values: `where`, and the greatest or least of each line.

use sparsa_base::element::DType;
use sparsa_base::error::{Error, ErrorKind, Result};
use sparsa_base::executor::Context;
use sparsa_base::pattern::Entries;
use sparsa_base::remap::Remap;
use sparsa_base::structure::{Operand, Structure};
use sparsa_base::typing::Typing;
use sparsa_base::{memory, shape};

use super::grouping::Grouping;
use crate::dense::Arithmetic;
use crate::ops::Planned;
use crate::ops::planner::{Planner, Sparse, Value, plan};
use crate::ops::regroup::first_pattern;
use crate::primitive::product::Extreme;
use crate::primitive::topk::kernel::Order;
use crate::primitive::topk::{Chosen, Ranking};
use crate::program::Var;

/// What an operand of [`choose`] is. A Python number is passed as an array with no dimension.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Branch {
    Tensor,
    Zero,
    /// Any other number.
    Number,
}

/// PyTorch's `where`: `yes` where `condition` is true and `no` elsewhere. The result is dense if a
/// dense branch would be chosen at unstored positions, and it is an error if a nonzero number
/// would.
pub fn choose(
    ctx: &Context,
    [condition, yes, no]: [&Operand; 3],
    mut branches: [Branch; 2],
) -> Result<Planned> {
    plan(ctx, "where", |b| -> Result<Value> {
        let [condition, yes, no] = [condition, yes, no].map(|operand| b.operand(operand));
        let first = first_pattern(&[yes.clone(), no.clone(), condition.clone()])?;
        let shape =
            shape::broadcast(&shape::broadcast(&condition.shape(), &yes.shape())?, &no.shape())?;
        if branches == [Branch::Zero; 2] {
            branches[0] = Branch::Number;
        }
        // Only the true side is confined to the positions that the condition stores.
        let is_confined = |truth: bool| truth && matches!(condition, Value::Sparse(_));
        if [true, false]
            .into_iter()
            .zip(branches)
            .any(|(t, is)| is == Branch::Number && !is_confined(t))
        {
            return Err(ErrorKind::NotSparse.into());
        }
        let sides = [(true, yes), (false, no)].into_iter().zip(branches);
        let mut sum = None;
        for ((truth, value), _) in sides.filter(|side| side.1 != Branch::Zero) {
            let side = b.side(truth, condition.clone(), value, &shape)?;
            sum = Some(match sum {
                Some(other) => b.elementwise(Arithmetic::Add, [other, side], &shape)?,
                None => side,
            });
        }
        match sum.expect("at most one branch is left out") {
            Value::Sparse(sparse) => Ok(b.inherit(sparse, &first)?.into()),
            Value::Dense(array) => Ok(b.expand(&array, &shape).into()),
        }
    })
}

/// The first `k` elements along `dim` in the order of `extreme`, where NaN is the greatest. They are
/// dense, and with a type for `indices` they are their indices.
pub fn topk(
    ctx: &Context,
    a: &Structure,
    (k, dim, extreme): (usize, i64, Extreme),
    indices: Option<DType>,
) -> Result<Planned> {
    plan(ctx, "topk", |b| {
        let (sparse, dim) = (b.sparse(a), shape::dim(dim, a.ndim())?);
        b.ranked(sparse, (k, dim, order(extreme)), indices)
    })
}

/// The index of the first extreme along `dim`, or among all elements in row-major order. NaN is always
/// the extreme. The result is dense, and has the type `dtype`.
pub fn arg_extreme(
    ctx: &Context,
    a: &Structure,
    (extreme, dim, keepdim): (Extreme, Option<i64>, bool),
    dtype: DType,
) -> Result<Planned> {
    let (name, order) = match extreme {
        Extreme::Max => ("argmax", Order::Descending),
        Extreme::Min => ("argmin", Order::AscendingAfterNan),
    };
    plan(ctx, name, |b| {
        let (mut sparse, dim) =
            (b.sparse(a), dim.map(|dim| shape::dim(dim, a.ndim())).transpose()?);
        let is_reduced = |each: usize| dim.is_none_or(|dim| dim == each);
        let sizes = a.shape().into_iter().enumerate();
        if sizes.clone().any(|(each, size)| is_reduced(each) && size == 0) {
            return Err(Error::shape("the tensor", &a.shape(), "no element has an index there"));
        }
        let kept = sizes.filter(|&(each, _)| keepdim || !is_reduced(each));
        let shape: Vec<_> =
            kept.map(|(each, size)| if is_reduced(each) { 1 } else { size }).collect();
        if dim.is_none() {
            sparse = b.reshape(sparse, &[-1])?;
        }
        Ok(b.ranked(sparse, (1, dim.unwrap_or(0), order), Some(dtype))?.reshaped(shape))
    })
}

/// On the pattern of `a`, 1 for the first `k` stored entries along `dim` in the order of `extreme`, and
/// 0 for the others.
pub fn among_topk(
    ctx: &Context,
    a: &Structure,
    (k, dim, extreme): (usize, i64, Extreme),
) -> Result<Planned> {
    plan(ctx, "keep_topk", |b| {
        let (sparse, dim) = (b.sparse(a), shape::dim(dim, a.ndim())?);
        let sparse = b.absorb(sparse, dim..dim + 1)?;
        let (ranking, sorting) = b.ranking(&sparse.structure, (k, dim, order(extreme)), false)?;
        let values = b.in_lines(&sparse, &sorting)?;
        let flags = b.topk(&ranking, Chosen::Flags, &[&values]);
        let Structure { batch, dense, .. } = &sparse.structure;
        let flags = b.remap(&flags, &sorting.transposed(), [batch, dense])?;
        b.release(&flags, a, dim..dim + 1)
    })
}

fn order(extreme: Extreme) -> Order {
    if extreme == Extreme::Max { Order::Descending } else { Order::Ascending }
}

impl Planner<'_> {
    /// `value` where `condition` has this truth, and zero elsewhere. A sparse one has the whole `shape`.
    fn side(
        &mut self,
        truth: bool,
        condition: Value,
        value: Value,
        shape: &[usize],
    ) -> Result<Value> {
        let (like, flags, values) = match (condition, value) {
            (Value::Sparse(condition), Value::Sparse(value)) if truth => {
                let [value, condition] = self.on_joint([value, condition], true)?;
                (value.structure.clone(), condition.flat(), value.flat())
            }
            (Value::Sparse(condition), Value::Dense(value)) if truth => {
                let (condition, values) = self.beside(condition, &value, shape)?;
                (condition.structure.clone(), condition.flat(), values)
            }
            (condition, Value::Sparse(value)) => {
                let value = self.broadcast(value, shape)?;
                let flags = self.masked(condition, &value.structure)?.flat();
                (value.structure.clone(), flags, value.flat())
            }
            (condition, Value::Dense(value)) => {
                let flags = self.densified(condition)?;
                return Ok(self.gate(truth, &flags, &value)?.into());
            }
        };
        let (gated, stored) = (self.gate(truth, &flags, &values)?, like.batch.len());
        let (batch, dense) = (gated.shape[..stored].to_vec(), gated.shape[stored + 1..].to_vec());
        Ok(self.broadcast(Sparse::new(like.pattern, &batch, &dense, gated), shape)?.into())
    }

    /// The lines along the sparse dimension `dim`, and the remap that makes the entries of each
    /// consecutive. Unless they must be `all` there, empty lines may be left out.
    fn ranking(
        &mut self,
        a: &Structure,
        (k, dim, order): (usize, usize, Order),
        all: bool,
    ) -> Result<(Ranking, Remap)> {
        (self.typing, self.real_only) = (Typing::Accumulate, true);
        let (along, mut others) = (dim - a.batch.len(), a.pattern.shape().to_vec());
        let (extent, nnz) = (others.remove(along), a.pattern.nnz());
        let (reduced, all) = (
            (0..a.ndim()).map(|each| each == dim).collect(),
            all || Entries::is_crowded(&others, nnz),
        );
        let segments = Grouping::new(self.ctx, a, reduced, false, all)?.segments()?;
        let (offsets, entries) = segments.members();
        let indices = match a.pattern.lanes().filter(|_| a.pattern.format().block_len() == 1) {
            Some(lanes) if along != a.pattern.layout().major() => lanes.indices().clone(),
            _ => a.pattern.entries(self.ctx)?.coords()[along].clone(),
        };
        let indices = entries.map_or(Ok(indices.clone()), |order| indices.take(self.ctx, order))?;
        let ranking = Ranking {
            offsets: offsets.clone(),
            indices,
            extent,
            k,
            order,
            memos: Default::default(),
        };
        Ok((ranking, Remap::new(nnz, entries.cloned(), nnz, None)))
    }

    /// The values after `sorting`, as `[outer, entries, inner]`.
    fn in_lines(&mut self, sparse: &Sparse, sorting: &Remap) -> Result<Var> {
        let Structure { batch, dense, .. } = &sparse.structure;
        self.remap(&sparse.flat(), sorting, [&[shape::count(batch)?], &[shape::count(dense)?]])
    }

    fn ranked(
        &mut self,
        sparse: Sparse,
        (k, dim, order): (usize, usize, Order),
        indices: Option<DType>,
    ) -> Result<Var> {
        let mut shape = sparse.shape();
        let extent = std::mem::replace(&mut shape[dim], k);
        if k > extent {
            return Err(Error::value("k", k, format!("the dimension has {extent} elements")));
        }
        if indices == Some(DType::I32) && extent > 1 << 31 {
            return Err(Error::value("the length", extent, "its indices need 64-bit integers"));
        }
        memory::check(shape::volume(&shape), 1)?;
        let sparse = self.absorb(sparse, dim..dim + 1)?;
        let (ranking, sorting) = self.ranking(&sparse.structure, (k, dim, order), true)?;
        let values = self.in_lines(&sparse, &sorting)?;
        let chosen = match indices {
            Some(dtype) => {
                self.typing = Typing::Indices;
                self.topk(&ranking, Chosen::Indices(dtype), &[&values])
            }
            None => self.topk(&ranking, Chosen::Gather, &[&values, &values]),
        };
        // The ranks come after all other sparse dimensions.
        let end = sparse.structure.sparse_dims().end;
        let [before, between, after] =
            [0..dim, dim + 1..end, end..shape.len()].map(|dims| shape::count(&shape[dims]));
        let chosen = chosen.reshaped([before?, between?, k, after?]);
        Ok(self.permute(&chosen, &[0, 2, 1, 3]).reshaped(shape))
    }
}
