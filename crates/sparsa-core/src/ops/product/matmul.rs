//! Matrix products, with the broadcasting of `numpy.matmul`.

use std::str::FromStr;
use std::sync::Arc;

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::shape::Size;
use sparsa_base::structure::{Operand, Structure};
use sparsa_base::typing::Typing;
use sparsa_base::{memory, shape};

use super::used_slices::{DenseOperand, Storage};
use crate::dense::Arithmetic;
use crate::ops::Planned;
use crate::ops::planner::{Planner, Sparse, Value, plan};
use crate::ops::regroup::{absorbed, first_pattern, hull};
use crate::primitive::argmax::ArgmaxPlan;
use crate::primitive::product::{Extreme, Product, Role};
use crate::primitive::spmm::{SpmmPlan, from_left_pays};
use crate::program::Var;

/// How a product combines the terms of the stored entries of a row. A row with none gives 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduce {
    /// Their sum: the usual product.
    Sum,
    /// Their mean.
    Mean,
    /// The greatest. Ties share the gradient.
    Amax,
    /// The least. Ties share the gradient.
    Amin,
}

impl FromStr for Reduce {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "sum" | "add" => Ok(Self::Sum),
            "mean" => Ok(Self::Mean),
            "amax" | "max" => Ok(Self::Amax),
            "amin" | "min" => Ok(Self::Amin),
            _ => Err(Error::value(
                "reduce",
                format!("{name:?}"),
                "it must be sum, mean, amax or amin",
            )
            .during("matmul")),
        }
    }
}

/// Checks the shapes of a product's operands, and gives its batch shape.
pub fn product_batch<S: Size>(left: &[S], right: &[S]) -> Result<Vec<S>> {
    let refused =
        |rule| Err(Error::mismatch(&shape::examples(left), &shape::examples(right), rule));
    if left.is_empty() || right.is_empty() {
        return refused("each operand needs at least one dimension");
    }
    if left[left.len() - 1] != right[right.len().saturating_sub(2)] {
        return refused("the first must have as many columns as the second has rows");
    }
    shape::broadcast(&left[..left.len().saturating_sub(2)], &right[..right.len().saturating_sub(2)])
        .or_else(|_| refused("their batch dimensions must broadcast"))
}

/// The shape of `left @ right`.
pub fn product_shape<S: Size>(left: &[S], right: &[S]) -> Result<Vec<S>> {
    let mut shape = product_batch(left, right)?;
    shape.extend(left.last_chunk().map(|&[rows, _]| rows));
    shape.extend(right.last_chunk().map(|&[_, columns]| columns));
    Ok(shape)
}

/// `left @ right`, of which at least one is sparse. The result is sparse if both are.
pub fn matmul(
    ctx: &Context,
    left: &Operand,
    right: &Operand,
    reduce: Reduce,
    storage: [Storage; 2],
) -> Result<Planned> {
    plan(ctx, "matmul", |b| -> Result<Value> {
        b.is_product = true;
        let operands = [b.operand(left), b.operand(right)];
        let (first, batch) =
            (first_pattern(&operands)?, product_batch(&left.shape(), &right.shape())?);
        b.typing = match reduce {
            Reduce::Sum if left.pattern().is_none() || right.pattern().is_none() => Typing::Product,
            Reduce::Mean => Typing::Fraction,
            _ => Typing::Accumulate,
        };
        b.real_only = matches!(reduce, Reduce::Amax | Reduce::Amin);
        // A vector counts as a row on the left and a column on the right, and that dimension is
        // dropped from the result.
        let dropped: Vec<_> = (0..2)
            .filter(|&side| operands[side].shape().len() == 1)
            .map(|side| batch.len() + side)
            .collect();
        let [left, right] = operands;
        let product = match (b.as_matrix(left, 0)?, b.as_matrix(right, 1)?) {
            (Value::Sparse(a), Value::Dense(x)) => {
                b.apply(a, (&x, storage[1]), &batch, false, reduce)?
            }
            (Value::Dense(x), Value::Sparse(a)) => {
                b.apply(a, (&x, storage[0]), &batch, true, reduce)?
            }
            _ if reduce != Reduce::Sum => {
                return Err(Error::value(
                    "reduce",
                    format!("{reduce:?}").to_lowercase(),
                    "two sparse operands can only be summed",
                ));
            }
            (left, right) => {
                let product = b.multiply(
                    [left.into_sparse(ctx, &first)?, right.into_sparse(ctx, &first)?],
                    None,
                )?;
                let product = b.squeeze(&product, &dropped)?;
                return Ok(match product.structure.ndim() {
                    0 => b.densify(&product)?.into(),
                    _ => b.inherit(product, &first)?.into(),
                });
            }
        };
        let kept = (0..product.shape.len()).filter(|dim| !dropped.contains(dim));
        Ok(product.reshaped(kept.map(|dim| product.shape[dim]).collect::<Vec<_>>()).into())
    })
}

/// `left @ right` at the stored positions of `mask`.
pub fn sampled_matmul(
    ctx: &Context,
    left: &Operand,
    right: &Operand,
    mask: &Structure,
    storage: [Storage; 2],
) -> Result<Planned> {
    plan(ctx, "sampled_matmul", |b| {
        b.is_product = true;
        let (operands, left, right) =
            ([b.operand(left), b.operand(right)], left.shape(), right.shape());
        b.typing = Typing::Accumulate;
        if left.len() < 2 || right.len() < 2 {
            return Err(Error::mismatch(
                &left,
                &right,
                "each operand needs at least two dimensions",
            ));
        }
        let product = product_shape(&left, &right)?;
        let unfit =
            || Error::mismatch(&product, &mask.shape(), "the product must have the mask's shape");
        let shape = shape::broadcast(&product, &mask.shape()).map_err(|_| unfit())?;
        let (ndim, mut result) = (shape.len(), mask.padded(shape.len()));
        result.batch = shape[..result.batch.len()].to_vec();
        if result.shape() != shape || !mask.shape().ends_with(&product[product.len() - 2..]) {
            return Err(unfit());
        }
        let mut dims = hull(result.sparse_dims(), ndim - 2..ndim);
        let values = match operands {
            [Value::Dense(left), Value::Dense(right)] => {
                b.typing = Typing::Product;
                b.sampled([left, right], storage, &absorbed(ctx, &result, dims.clone())?.0)?
            }
            [left, right] => {
                let operands = [
                    left.into_sparse(ctx, &mask.pattern)?.padded(ndim),
                    right.into_sparse(ctx, &mask.pattern)?.padded(ndim),
                ];
                dims =
                    operands.iter().map(|operand| operand.structure.sparse_dims()).fold(dims, hull);
                b.multiply(operands, Some(&absorbed(ctx, &result, dims.clone())?.0))?.flat()
            }
        };
        b.release(&values, &result, dims)
    })
}

impl Planner<'_> {
    /// A vector with a dimension of size 1 inserted at `dim`; anything else as it is.
    fn as_matrix(&mut self, value: Value, dim: usize) -> Result<Value> {
        Ok(match value {
            Value::Sparse(vector) if vector.structure.ndim() == 1 => {
                self.unsqueeze(&vector, dim)?.into()
            }
            Value::Dense(mut vector) if vector.shape.len() == 1 => {
                vector.shape.insert(dim, 1);
                vector.into()
            }
            matrix => matrix,
        })
    }

    /// `a @ x`, or `x @ a` if `from_left`, with the batch shape `batch`.
    fn apply(
        &mut self,
        a: Sparse,
        (x, storage): (&Var, Storage),
        batch: &[usize],
        from_left: bool,
        reduce: Reduce,
    ) -> Result<Var> {
        let (lead, ndim) = (batch.len(), batch.len() + 2);
        let a = self.absorb(a.padded(ndim), lead..ndim)?;
        let (own, start, given) =
            (a.shape(), a.structure.batch.len(), shape::padded(&x.shape, ndim));
        let (contracted, free) = if from_left { (lead + 1, lead) } else { (lead, lead + 1) };
        // A batch dimension that only `x` has is merged into the features, unless those are wide
        // and contiguous already. One that is sparse in `a` is merged into the rows of a
        // block-diagonal matrix.
        let joins_features =
            |dim: &usize| own[*dim] == 1 && (*dim >= start || from_left || given[free] < 16);
        let (mut features, kept): (Vec<_>, Vec<_>) = (0..lead).partition(joins_features);
        let (members, blocks) = kept.split_at(kept.partition_point(|&dim| dim < start));
        features.push(free);
        let order = [members, blocks, &[contracted], &features].concat();
        // The dimension of `a` that is summed over has the number of the free axis of `x`.
        let x =
            DenseOperand { array: &x.reshaped(given), storage, order: &order, axis: contracted };
        let (pattern, x) = self.used_slices(a.pattern(), free - start, x)?;
        let a = a.with(pattern, a.flat());
        let (own, given) = (a.shape(), x.shape.clone());

        let x_lead: Vec<_> =
            (start..lead).map(|dim| if blocks.contains(&dim) { given[dim] } else { 1 }).collect();
        let (row_lead, col_lead) = if from_left {
            (&x_lead[..], &own[start..lead])
        } else {
            (&own[start..lead], &x_lead[..])
        };
        let (rows, cols) =
            ([row_lead, &[own[lead], 1]].concat(), [col_lead, &[1, own[lead + 1]]].concat());
        let mut result = [batch, &[0, 0]].concat();
        (result[contracted], result[free]) = (own[contracted], given[free]);
        memory::check(shape::volume(&result), 1)?;
        let plan = SpmmPlan::over(
            self.ctx,
            a.pattern(),
            &rows,
            &cols,
            matches!(reduce, Reduce::Sum | Reduce::Mean),
        )?;
        let plan = if from_left { plan.transposed() } else { plan };

        let ([height, depth], width) =
            (plan.shape(), shape::count(&shape::select(&given, &features))?);
        let with_members =
            |sizes: &[usize], rest: &[usize]| [&shape::select(sizes, members), rest].concat();
        if from_left && reduce == Reduce::Sum && kept.is_empty() && from_left_pays(&plan, width) {
            let (values, x) = (a.flat().reshaped([plan.nnz()]), x.reshaped([width, depth]));
            let y = self.spmm_from_left(plan, [&values, &x], vec![width, height]);
            return Ok(y.reshaped(result));
        }
        let x = self.permute(&x, &order).reshaped(with_members(&given, &[depth, width]));
        let values = a.flat().reshaped(with_members(&own, &[plan.nnz()]));
        let product = match reduce {
            Reduce::Sum | Reduce::Mean => Product::Spmm(plan.clone()),
            Reduce::Amax => Product::Argmax(ArgmaxPlan {
                plan: plan.clone(),
                extreme: Extreme::Max,
                zeros: None,
            }),
            Reduce::Amin => Product::Argmax(ArgmaxPlan {
                plan: plan.clone(),
                extreme: Extreme::Min,
                zeros: None,
            }),
        };
        let mut y =
            self.product(product, Role::Y, [&values, &x], with_members(batch, &[height, width]));
        if reduce == Reduce::Mean {
            let key = [&rows[..], &cols, &[usize::from(from_left)]].concat();
            let lengths =
                a.pattern().cached("row lengths", &key, &[], || row_lengths(self.ctx, &plan))?;
            let counts = self.constant(lengths, vec![height, 1]);
            y = self.arithmetic(Arithmetic::Div, &y, &counts)?;
        }
        Ok(self.permute(&y.reshaped(shape::select(&result, &order)), &shape::inverse(&order)))
    }

    /// The product of dense matrices on `mask`, whose last two dimensions are sparse.
    fn sampled(&mut self, pair: [Var; 2], storage: [Storage; 2], mask: &Structure) -> Result<Var> {
        let (ndim, start) = (mask.ndim(), mask.batch.len());
        let (mut pattern, mut order) = (mask.pattern.clone(), Vec::from_iter(0..ndim));
        // Each operand as a row of features for each of its indices.
        let mut rows_of = |side: usize| {
            let array = &pair[side].reshaped(shape::padded(&pair[side].shape, ndim));
            let axis = ndim - 2 + side;
            order.swap(ndim - 2, axis);
            let operand = DenseOperand { array, storage: storage[side], order: &order, axis };
            let used;
            (pattern, used) = self.used_slices(&pattern, axis - start, operand)?;
            Ok::<_, Error>(self.permute(&used, &order))
        };
        let (left, right) = (rows_of(0)?, rows_of(1)?);
        let rows = [&left.shape[start..ndim - 1], &[1]].concat();
        let cols = [&right.shape[start..ndim - 2], &[1, right.shape[ndim - 2]]].concat();
        let plan = SpmmPlan::over(self.ctx, &pattern, &rows, &cols, true)?;
        let [y, x] = [(&left, 0), (&right, 1)].map(|(array, side)| {
            array.reshaped(
                [&array.shape[..start], &[plan.shape()[side], array.shape[ndim - 1]]].concat(),
            )
        });
        Ok(self.product(Product::Spmm(plan), Role::A, [&x, &y], mask.flat_shape()))
    }
}

/// How many entries each row stores, but at least 1.
fn row_lengths(ctx: &Context, plan: &SpmmPlan) -> Result<Arc<Vec<f64>>> {
    let (view, rows) = (plan.by_row(ctx)?, plan.shape()[0]);
    let mut lengths = memory::reserved(rows)?;
    lengths.extend((0..rows).map(|row| {
        (view.lanes.range(row / view.block.rows).len() * view.block.cols).max(1) as f64
    }));
    Ok(Arc::new(lengths))
}
