//! Linear algebra over the last two dimensions of a tensor.

mod determinant;
mod rectangular;
mod root;
mod solve;
mod spectrum;

pub use determinant::{logdet, selected_inverse, slogdet};
pub use rectangular::{lstsq, svds};
pub use root::{newton, root, root_step};
pub use solve::{Extras, expm_multiply, factorize, sample, solve, solve_triangular};
use sparsa_base::error::{Error, Result};
use sparsa_base::pattern::{Derived, Entries, Layout, Pattern};
use sparsa_base::remap::Remap;
use sparsa_base::shape;
use sparsa_base::structure::Structure;
use sparsa_base::typing::Typing;
use sparsa_core::ops::planner::{Planner, Sparse, Value};
use sparsa_core::program::Var;
pub use spectrum::eigsh;

/// The shape of the batch of matrices that `a` is, and their order.
fn matrices(a: &Structure) -> Result<(Vec<usize>, usize)> {
    match a.shape()[..] {
        [ref batch @ .., rows, cols] if rows == cols => Ok((batch.to_vec(), rows)),
        _ => Err(Error::shape("A", &a.shape(), "it must be a square matrix or a batch of them")),
    }
}

/// A right-hand side as matrices.
struct Columns {
    array: Var,
    is_vector: bool,
}

/// Makes the last two dimensions of `a` sparse.
fn rectangles(b: &mut Planner, a: Sparse) -> Result<Sparse> {
    let lead =
        a.structure.ndim().checked_sub(2).ok_or_else(|| {
            Error::shape("A", &a.shape(), "it must be a matrix or a batch of them")
        })?;
    b.typing = Typing::Fraction;
    b.absorb(a, lead..lead + 2)
}

/// The same if it is square.
fn square_matrices(b: &mut Planner, a: Sparse) -> Result<Sparse> {
    matrices(&a.structure)?;
    rectangles(b, a)
}

/// `rhs` holds vectors if it has one dimension, or the shape of `a` without its last.
fn as_columns(b: &mut Planner, a: &Sparse, rhs: Value) -> Result<Columns> {
    let (shape, given) = (a.shape(), rhs.shape());
    let (is_vector, lead) =
        (given.len() == 1 || given == shape[..shape.len() - 1], shape.len() - 2);
    let columns = [&given[..], if is_vector { &[1] } else { &[] }].concat();
    let refused = |rule| Error::mismatch(&shape, &given, rule);
    let batch = match columns[..] {
        [ref batch @ .., rows, _] if rows == shape[lead] => shape::broadcast(&shape[..lead], batch),
        _ => return Err(refused("b must have as many rows as A")),
    };
    let batch = batch.map_err(|_| refused("their batch dimensions must broadcast"))?;
    let array = b.densified(rhs)?.reshaped(&columns[..]);
    Ok(Columns {
        array: b.expand(&array, &[&batch[..], &columns[columns.len() - 2..]].concat()),
        is_vector,
    })
}

/// What `apply` makes of the values of the square `a` and of `arrays`, which have the shape of
/// [`Columns`] and go to it as `[members…, rows, width]`.
fn applied(
    b: &mut Planner,
    a: &Sparse,
    arrays: &[Var],
    apply: impl FnOnce(&mut Planner, Var, &[Var]) -> Result<Var>,
) -> Result<Var> {
    // A batch dimension that only `b` has joins its columns. One that is sparse in `a` joins
    // the rows, of a block-diagonal matrix.
    let (own, result) = (matrices(&a.structure)?.0, &arrays[0].shape);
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

/// The pattern of several lists of entries, derived from the first of `sources`, and the remap that sums
/// their values, laid end to end.
fn summed_lists(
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

/// The diagonals of the square matrices of a pattern of this shape.
fn diagonals(ctx: &sparsa_base::Context, shape: &[usize]) -> Result<Entries> {
    let all = Entries::all(ctx, &shape[..shape.len() - 1])?;
    Ok(all.project(&(0..shape.len()).map(|dim| dim.min(shape.len() - 2)).collect::<Vec<_>>()))
}

impl Columns {
    /// `x` without the dimension that a vector was given.
    fn result(&self, x: &Var) -> Var {
        x.reshaped(&x.shape[..x.shape.len() - usize::from(self.is_vector)])
    }
}

/// The same entries with their last two coordinates swapped.
fn mirrored(entries: &Entries) -> Entries {
    let (mut dims, ndim) = ((0..entries.shape().len()).collect::<Vec<_>>(), entries.shape().len());
    dims.swap(ndim - 2, ndim - 1);
    entries.project(&dims)
}
