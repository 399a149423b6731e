//! Planner steps that several subjects share.

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::pattern::{Derived, Entries, Layout, Pattern};
use sparsa_base::remap::Remap;
use sparsa_base::shape::{self, Size};
use sparsa_base::structure::Structure;
use sparsa_base::typing::Typing;
use sparsa_core::ops::planner::{Planner, Sparse, Value};
use sparsa_core::program::{Builder, Var};

/// The batch shape of the square matrices in `a`, and their order.
pub(crate) fn batch_and_order(a: &Structure) -> Result<(Vec<usize>, usize)> {
    match a.shape()[..] {
        [ref batch @ .., rows, cols] if rows == cols => Ok((batch.to_vec(), rows)),
        _ => Err(Error::shape("A", &a.shape(), "it must be a square matrix or a batch of them")),
    }
}

/// A dense right-hand side, in which a vector has become a single column.
pub(crate) struct RightHandSide {
    /// The columns, `[batch…, rows, width]`, broadcast against the batch of the matrix.
    pub array: Var,
    pub is_vector: bool,
}

/// Makes the last two dimensions of `a` sparse, and the result's dtype a floating one.
pub(crate) fn sparse_matrices(b: &mut Planner, a: Sparse) -> Result<Sparse> {
    let lead =
        a.structure.ndim().checked_sub(2).ok_or_else(|| {
            Error::shape("A", &a.shape(), "it must be a matrix or a batch of them")
        })?;
    b.typing = Typing::Fraction;
    b.absorb(a, lead..lead + 2)
}

/// [`sparse_matrices`] for matrices that must be square.
pub(crate) fn square_matrices(b: &mut Planner, a: Sparse) -> Result<Sparse> {
    batch_and_order(&a.structure)?;
    sparse_matrices(b, a)
}

/// As in `torch.linalg.solve`, `b` holds vectors if it has one dimension, or the shape of `a` without its
/// last. Otherwise it holds matrices.
pub fn holds_vectors<S: Size>(a: &[S], b: &[S]) -> bool {
    b.len() == 1 || (b.len() + 1 == a.len() && shape::starts_with(a, b))
}

/// Checks the right-hand side of `a @ x = b`, and gives the shape of `x`. `a` has at least two dimensions.
pub fn solution_shape<S: Size>(a: &[S], b: &[S]) -> Result<Vec<S>> {
    let refused = |rule| Error::mismatch(&shape::examples(a), &shape::examples(b), rule);
    let (own_batch, matrix) = a.split_at(a.len() - 2);
    let lead = b.len().checked_sub(if holds_vectors(a, b) { 1 } else { 2 });
    let Some(lead) = lead.filter(|&lead| b[lead] == matrix[0]) else {
        return Err(refused("b must have as many rows as A"));
    };
    let batch = shape::broadcast(own_batch, &b[..lead])
        .map_err(|_| refused("their batch dimensions must broadcast"))?;
    Ok([&batch, &matrix[1..], &b[lead + 1..]].concat())
}

/// Reads `rhs` as columns.
pub(crate) fn as_columns(b: &mut Planner, a: &Sparse, rhs: Value) -> Result<RightHandSide> {
    let (shape, given) = (a.shape(), rhs.shape());
    let is_vector = holds_vectors(&shape, &given);
    let [columns, mut whole] = [&given, &solution_shape(&shape, &given)?]
        .map(|shape| [&shape[..], if is_vector { &[1] } else { &[] }].concat());
    let rows = whole.len() - 2;
    whole[rows] = shape[shape.len() - 2];
    let array = b.densified(rhs)?.reshaped(columns);
    Ok(RightHandSide { array: b.expand(&array, &whole), is_vector })
}

/// Calls `apply` with the values of the square `a`, and with `arrays` rearranged from the shape of
/// [`RightHandSide::array`] to `[members…, rows, width]`. Its result is rearranged back.
pub(crate) fn apply_to_columns(
    b: &mut Planner,
    a: &Sparse,
    arrays: &[Var],
    apply: impl FnOnce(&mut Planner, Var, &[Var]) -> Result<Var>,
) -> Result<Var> {
    // A batch dimension that only the arrays have is folded into their columns. One that is sparse
    // in `a` is folded into the rows, which makes `a` one block diagonal matrix.
    let (own, result) = (batch_and_order(&a.structure)?.0, &arrays[0].shape);
    let lead = result.len() - 2;
    let start = lead - own.len() + a.structure.batch.len();
    let own = shape::padded(&own, lead);
    let (mut features, kept): (Vec<_>, Vec<_>) = (0..lead).partition(|&dim| own[dim] == 1);
    let (members, blocks) = kept.split_at(kept.partition_point(|&dim| dim < start));
    let rows = [blocks, &[lead]].concat();
    features.push(lead + 1);
    let axes = [members, &rows, &features].concat();
    let size = |dims: &[usize]| shape::count(&shape::select(result, dims));
    let (members, member) = (shape::select(result, members), [size(&rows)?, size(&features)?]);

    let arrays: Vec<_> = arrays
        .iter()
        .map(|array| b.permute(array, &axes).reshaped([&members[..], &member].concat()))
        .collect();
    let x = apply(b, a.flat().reshaped([&members[..], &[a.pattern().nnz()]].concat()), &arrays)?;
    Ok(b.permute(&x.reshaped(shape::select(result, &axes)), &shape::inverse(&axes)))
}

/// The union of several lists of entries, as a pattern that is cached with the first of `sources`,
/// and the remap that sums their concatenated values onto it.
pub(crate) fn union_of_entries(
    b: &mut Planner,
    (kind, key): (&'static str, &[usize]),
    sources: &[&Pattern],
    lists: impl FnOnce() -> Result<Vec<Entries>>,
) -> Result<Derived<Remap>> {
    sources[0].derive(kind, key, &sources[1..], || {
        let lists = lists()?;
        let (shape, own) = (lists[0].shape(), sources[0].format());
        let format = if own.layout().is_blocked() { Layout::Csr.into() } else { own };
        Pattern::from_entries(b.ctx, &Entries::concat(b.ctx, shape, &lists, |_, _| 0)?, format)
    })
}

/// The diagonal entries of a batch of square matrices with this shape.
pub(crate) fn diagonals(ctx: &Context, shape: &[usize]) -> Result<Entries> {
    let all = Entries::all(ctx, &shape[..shape.len() - 1])?;
    Ok(all.project(&(0..shape.len()).map(|dim| dim.min(shape.len() - 2)).collect::<Vec<_>>()))
}

impl RightHandSide {
    /// Drops the column axis of a solution `x` if the right-hand side held vectors.
    pub fn result(&self, x: &Var) -> Var {
        x.reshaped(&x.shape[..x.shape.len() - usize::from(self.is_vector)])
    }
}

/// `entries` with their last two coordinates swapped.
pub(crate) fn transposed_entries(entries: &Entries) -> Entries {
    let (mut dims, ndim) = ((0..entries.shape().len()).collect::<Vec<_>>(), entries.shape().len());
    dims.swap(ndim - 2, ndim - 1);
    entries.project(&dims)
}

/// The Hermitian matrix `[· B; Bᴴ ·]` with this `diagonal`, which is `[matrices, order]`. `B` is
/// `a`, or its adjoint if `adjoint` is set.
pub(crate) fn augmented(
    b: &mut Planner,
    a: &Sparse,
    adjoint: bool,
    diagonal: &Var,
) -> Result<Sparse> {
    let (ctx, own, batch) = (b.ctx, a.pattern(), &a.structure.batch);
    let joint = union_of_entries(b, ("augmented", &[usize::from(adjoint)]), &[own], || {
        let (entries, ndim) = (own.entries(ctx)?, own.ndim());
        let entries = if adjoint { transposed_entries(&entries) } else { entries };
        let shape = [&own.shape()[..ndim - 2], &[diagonal.shape[1]; 2]].concat();
        let right = entries.shape()[ndim - 2];
        let upper = Entries::from_fn(ctx, &shape, entries.len(), |dim, k| {
            entries.at(dim, k) + if dim == ndim - 1 { right } else { 0 }
        })?;
        Ok(vec![transposed_entries(&upper), upper, diagonals(ctx, &shape)?])
    })?;
    let values = a.flat();
    let len = shape::count(&diagonal.shape)?;
    let mut parts = [
        b.conj(&values),
        values,
        b.expand(&diagonal.reshaped([len]), &[batch, &[len][..]].concat()),
    ];
    parts[..2].rotate_left(usize::from(adjoint));
    let values = b.concat(&parts, batch.len())?;
    Ok(a.with(joint.pattern, b.remap(&values, &joint.plan, [batch, &[]])?))
}

/// Applies `plan` along the last axis of `input`.
pub(crate) fn remap_last_axis(b: &mut Builder, plan: &Remap, input: &Var) -> Var {
    let moved = b.remapped(plan, &input.reshaped([&input.shape[..], &[1]].concat()));
    moved.reshaped(&moved.shape[..input.shape.len()])
}
