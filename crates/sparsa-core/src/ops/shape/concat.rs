//! Building one tensor from several.

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::pattern::{Entries, Layout, Pattern};
use sparsa_base::remap::Remap;
use sparsa_base::shape;
use sparsa_base::structure::Operand;

use crate::dense::Arithmetic;
use crate::ops::Planned;
use crate::ops::elementwise::arithmetic::paired;
use crate::ops::planner::{Planner, Sparse, plan};
use crate::ops::regroup::{first_pattern, hull};

/// Plans an operation on several tensors. A dense one counts as storing every position.
fn joining(
    ctx: &Context,
    name: &'static str,
    operands: &[Operand],
    body: impl FnOnce(&mut Planner, Vec<Sparse>) -> Result<Sparse>,
) -> Result<Planned> {
    plan(ctx, name, |b| {
        if operands.is_empty() {
            return Err(Error::value("tensors", "empty", "at least one is needed"));
        }
        let values: Vec<_> = operands.iter().map(|operand| b.operand(operand)).collect();
        let first = first_pattern(&values)?;
        let result = body(
            b,
            values
                .into_iter()
                .map(|value| value.into_sparse(ctx, &first))
                .collect::<Result<_>>()?,
        )?;
        b.inherit(result, &first)
    })
}

/// Joins tensors along a dimension.
pub fn cat(ctx: &Context, operands: &[Operand], dim: i64) -> Result<Planned> {
    joining(ctx, "cat", operands, |b, parts| {
        let dim = shape::dim(dim, parts[0].structure.ndim())?;
        b.join(parts, &[dim])
    })
}

/// Joins tensors of one shape along a new dimension.
pub fn stack(ctx: &Context, operands: &[Operand], dim: i64) -> Result<Planned> {
    joining(ctx, "stack", operands, |b, parts| {
        let (shape, dim) = (parts[0].shape(), shape::dim(dim, parts[0].structure.ndim() + 1)?);
        if let Some(odd) = parts.iter().find(|part| part.shape() != shape) {
            return Err(Error::mismatch(&shape, &odd.shape(), "they must be equal"));
        }
        let parts = parts.iter().map(|part| b.unsqueeze(part, dim)).collect::<Result<_>>()?;
        b.join(parts, &[dim])
    })
}

/// Places matrices along the diagonal of the last two dimensions. A vector counts as a row.
pub fn block_diag(ctx: &Context, operands: &[Operand]) -> Result<Planned> {
    joining(ctx, "block_diag", operands, |b, parts| {
        let parts: Vec<_> = parts.into_iter().map(|part| part.padded(2)).collect();
        let ndim = parts[0].structure.ndim();
        b.join(parts, &[ndim - 2, ndim - 1])
    })
}

/// A matrix, in the last two dimensions, from a grid of blocks. Each row of `present` says which of its
/// places take the next operand; the others store nothing.
pub fn block(ctx: &Context, operands: &[Operand], present: &[Vec<bool>]) -> Result<Planned> {
    joining(ctx, "block", operands, |b, parts| {
        let width = present.first().map_or(0, Vec::len);
        let count = present.iter().flatten().filter(|&&is| is).count();
        if present.iter().any(|row| row.len() != width) || count != parts.len() {
            return Err(Error::value("blocks", "ragged", "all rows need as many blocks"));
        }
        let mut parts = parts.into_iter().map(|part| part.padded(2));
        let mut take = |&is: &bool| if is { parts.next() } else { None };
        let grid: Vec<Vec<_>> =
            present.iter().map(|row| row.iter().map(&mut take).collect()).collect();
        let first = grid.iter().flatten().flatten().next().expect("there is an operand").clone();
        let (last, format) = (first.structure.ndim() - 2, first.pattern().format().inherited(2));
        let size = |side: usize, line: &mut dyn Iterator<Item = &Sparse>| {
            let found = line.next().map(|part| part.shape()[part.structure.ndim() - 2 + side]);
            found.ok_or_else(|| {
                Error::value(["a row", "a column"][side], "all None", "its size must be known")
            })
        };
        let mut rows = Vec::new();
        for row in &grid {
            let mut filled = |(column, part): (usize, &Option<Sparse>)| {
                if let Some(part) = part {
                    return Ok(part.clone());
                }
                let height = size(0, &mut row.iter().flatten())?;
                let width = size(1, &mut grid.iter().filter_map(|row| row[column].as_ref()))?;
                let nothing = Entries::from_fn(ctx, &[height, width], 0, |_, _| 0)?;
                let batch = &first.shape()[..last];
                let values = b.full(0.0, &[batch, &[0]].concat());
                Ok(Sparse::new(Pattern::from_entries(ctx, &nothing, format)?.0, batch, &[], values))
            };
            let row = row.iter().enumerate().map(&mut filled).collect::<Result<Vec<_>>>()?;
            if let Some(odd) = row.iter().find(|part| part.structure.ndim() != last + 2) {
                return Err(Error::mismatch(
                    &first.shape(),
                    &odd.shape(),
                    "they need as many dimensions",
                ));
            }
            rows.push(row);
        }
        for (own, above) in rows.iter().flat_map(|row| row.iter().zip(&rows[0])) {
            if own.shape()[last + 1] != above.shape()[last + 1] {
                return Err(Error::mismatch(
                    &above.shape(),
                    &own.shape(),
                    "a column needs one width",
                ));
            }
        }
        let rows = rows.into_iter().map(|row| b.join(row, &[last + 1])).collect::<Result<_>>()?;
        b.join(rows, &[last])
    })
}

/// The Kronecker product.
pub fn kron(ctx: &Context, left: &Operand, right: &Operand) -> Result<Planned> {
    joining(ctx, "kron", &[left.clone(), right.clone()], |b, parts| {
        let ndim = parts[0].structure.ndim().max(parts[1].structure.ndim());
        let mut parts = parts
            .into_iter()
            .map(|part| b.absorb(part.padded(ndim), 0..ndim))
            .collect::<Result<Vec<_>>>()?;
        // Two operands that are compressed alike give their product in order, with no sort.
        let format = parts[0].pattern().format().inherited(ndim);
        let by_lanes = format.layout() != Layout::Coo
            && parts[0].pattern().nnz() > 0
            && parts[0].pattern().ordered().is_none_or(|entries| entries.has_full_lanes());
        if by_lanes {
            parts[1] = b.convert(parts[1].clone(), format)?;
        }
        let (left, right) = (parts[0].pattern(), parts[1].pattern());
        let derived = left.derive("kron", &[], &[right], || {
            let sizes = left.shape().iter().zip(right.shape());
            let shape = sizes
                .map(|(&l, &r)| shape::size(l as u128 * r as u128))
                .collect::<Result<Vec<_>>>()?;
            if let (Some(outer), Some(inner), true) = (left.lanes(), right.lanes(), by_lanes) {
                let (lanes, [own, other]) = outer.kronecker(ctx, inner)?;
                let plans = [Remap::gather(outer.len(), own), Remap::gather(inner.len(), other)];
                return Ok((Pattern::from_lanes(&shape, format, lanes)?, plans));
            }
            let pairs = Entries::all(ctx, &[left.nnz(), right.nnz()])?;
            let (outer, inner) = (left.entries(ctx)?, right.entries(ctx)?);
            let entries = Entries::from_fn(ctx, &shape, pairs.len(), |dim, k| {
                outer.at(dim, pairs.at(0, k)) * right.shape()[dim] + inner.at(dim, pairs.at(1, k))
            })?;
            paired(ctx, [left, right], [0, 1].map(|side| pairs.coords()[side].clone()), &entries)
        })?;
        let values = [
            b.remap_values(&parts[0], &derived.plan[0])?,
            b.remap_values(&parts[1], &derived.plan[1])?,
        ];
        Ok(parts[0].with(derived.pattern, b.arithmetic(Arithmetic::Mul, &values[0], &values[1])?))
    })
}

impl Planner<'_> {
    /// Places each part after the last in all of the consecutive `dims`.
    fn join(&mut self, parts: Vec<Sparse>, dims: &[usize]) -> Result<Sparse> {
        let shape = shape::joined(&parts.iter().map(Sparse::shape).collect::<Vec<_>>(), dims)?;
        let (own, first) = (parts[0].structure.sparse_dims(), parts[0].pattern().clone());
        if let [dim] = *dims
            && !own.contains(&dim)
            && parts
                .iter()
                .all(|part| *part.pattern() == first && part.structure.sparse_dims() == own)
        {
            let axis = if dim < own.start { dim } else { dim + 1 - own.len() };
            let values = self.concat(&parts.iter().map(Sparse::flat).collect::<Vec<_>>(), axis)?;
            return Ok(Sparse::new(first, &shape[..own.start], &shape[own.end..], values));
        }

        let joined = dims[0]..dims[dims.len() - 1] + 1;
        let sparse = parts.iter().map(|part| part.structure.sparse_dims()).fold(joined, hull);
        let parts = parts
            .into_iter()
            .map(|part| self.absorb(part, sparse.clone()))
            .collect::<Result<Vec<_>>>()?;
        let patterns: Vec<_> = parts.iter().map(Sparse::pattern).collect();
        let dims: Vec<_> = dims.iter().map(|dim| dim - sparse.start).collect();
        let format = patterns[0].format().inherited(sparse.len());
        let derived = patterns[0].derive("join", &dims, &patterns[1..], || {
            Pattern::join(self.ctx, &patterns, &dims, (&shape[sparse.clone()], format))
        })?;
        let values =
            self.concat(&parts.iter().map(Sparse::flat).collect::<Vec<_>>(), sparse.start)?;
        let (batch, dense) = (&shape[..sparse.start], &shape[sparse.end..]);
        Ok(Sparse::new(
            derived.pattern,
            batch,
            dense,
            self.remap(&values, &derived.plan, [batch, dense])?,
        ))
    }
}
