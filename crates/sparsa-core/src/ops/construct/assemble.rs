//! Constructors.

use std::collections::HashSet;

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::indices::Indices;
use sparsa_base::pattern::{Entries, Format, IndexSlice, Layout, Pattern};
use sparsa_base::remap::Remap;
use sparsa_base::shape;

use crate::ops::Planned;
use crate::ops::planner::{Planner, Sparse, plan};
use crate::program::Var;

/// Validated, sorted indices, ready for values that arrive in the order in which they were given.
#[derive(Debug, Clone)]
pub struct Assembly {
    pattern: Pattern,
    plan: Remap,
    /// The shape of what one index addresses: the block size, or empty for a single entry.
    item: Vec<usize>,
    /// The dense dimensions, unless the values decide them.
    dense: Option<Vec<usize>>,
}

/// A tensor's shape as its sparse and dense parts. Without one, the sparse part is `inferred`.
fn split_shape(
    shape: Option<&[usize]>,
    ndim: usize,
    inferred: impl FnOnce() -> Vec<usize>,
) -> Result<(Vec<usize>, Option<Vec<usize>>)> {
    let Some(shape) = shape else { return Ok((inferred(), None)) };
    let parts =
        shape.split_at_checked(ndim).map(|(sparse, dense)| (sparse.to_vec(), Some(dense.to_vec())));
    parts.ok_or_else(|| {
        Error::shape("the tensor", shape, format!("its indices have {ndim} dimensions"))
    })
}

impl Assembly {
    /// From one array of `len` coordinates for each sparse dimension.
    pub fn coordinates(
        ctx: &Context,
        coords: &[IndexSlice],
        len: usize,
        shape: Option<&[usize]>,
        format: Format,
    ) -> Result<Self> {
        let (sparse, dense) =
            split_shape(shape, coords.len(), || coords.iter().map(IndexSlice::extent).collect())?;
        let (pattern, plan) =
            Pattern::from_entries(ctx, &Entries::validate(ctx, &sparse, coords, len)?, format)?;
        Ok(Self { pattern, plan, item: Vec::new(), dense })
    }

    /// From the arrays of a compressed layout. The block size is read from the values' shape.
    pub fn compressed(
        ctx: &Context,
        layout: Layout,
        [offsets, indices]: [IndexSlice; 2],
        shape: Option<&[usize]>,
        values: &[usize],
    ) -> Result<Self> {
        let (format, item) = match *values {
            _ if !layout.is_blocked() => (layout.into(), Vec::new()),
            [_, rows, cols, ..] => (Format::new(layout, [rows, cols])?, vec![rows, cols]),
            _ => return Err(Error::shape("values", values, "[blocks, rows, columns] is needed")),
        };
        let (sparse, dense) = split_shape(shape, 2, || {
            let mut grid = [offsets.len().saturating_sub(1), indices.extent()];
            if layout.is_by_column() {
                grid.reverse();
            }
            grid.iter()
                .zip(format.blocksize())
                .map(|(count, size)| count.saturating_mul(size))
                .collect()
        })?;
        let (pattern, plan) = Pattern::from_compressed(ctx, &sparse, format, offsets, indices)?;
        Ok(Self { pattern, plan, item, dense })
    }

    /// The pattern of every tensor that this assembles.
    pub fn pattern(&self) -> &Pattern {
        &self.pattern
    }

    /// The incidence matrix, whose row `k` has an entry at the slot to which the `k`-th value goes.
    /// Together with the pattern it describes the assembly in a form that a graph can store.
    pub fn incidence(&self, ctx: &Context) -> Result<Pattern> {
        let shape = [self.plan.sources(), self.plan.targets()];
        let rows = Indices::tabulate(ctx, shape[0], shape[0], |k| k)?;
        let coords = vec![rows, self.plan.target_of_each(ctx)?];
        Ok(Pattern::from_sorted(Entries::new(shape.to_vec(), coords, shape[0])))
    }

    /// Whether each index stands for a block, and the dense dimensions if they are fixed.
    pub fn settings(&self) -> (bool, Option<&[usize]>) {
        (!self.item.is_empty(), self.dense.as_deref())
    }

    /// The assembly with this pattern, [incidence](Self::incidence) and [settings](Self::settings).
    pub fn restored(
        ctx: &Context,
        pattern: &Pattern,
        incidence: &Pattern,
        blocks: bool,
        dense: Option<Vec<usize>>,
    ) -> Result<Self> {
        let item = if blocks { pattern.blocksize().to_vec() } else { Vec::new() };
        let (entries, targets) = (incidence.entries(ctx)?, pattern.nnz() / shape::count(&item)?);
        let plan = match (entries.shape(), entries.coords()) {
            (&[count, size], [rows, places]) if size == targets || pattern.is_surrogate() => {
                let is_whole = rows.iter().eq(0..count);
                Remap::new(count, (!is_whole).then(|| rows.clone()), targets, Some(places.clone()))
            }
            (found, _) => {
                return Err(Error::shape(
                    "the incidence",
                    found,
                    format!("{targets} columns are needed"),
                ));
            }
        };
        Ok(Self { pattern: pattern.clone(), plan, item, dense })
    }

    /// Copies values of this shape into place, summing duplicates.
    pub fn program(
        &self,
        ctx: &Context,
        name: &'static str,
        values: &[usize],
        batch_dims: usize,
    ) -> Result<Planned> {
        plan(ctx, name, |b| {
            let values = b.dense(values);
            self.assemble(b, &values, batch_dims)
        })
    }

    fn assemble(&self, b: &mut Planner, values: &Var, batch_dims: usize) -> Result<Sparse> {
        let given = [&[self.plan.sources()], &self.item[..]].concat();
        let dense = values.shape.get(batch_dims..).and_then(|rest| rest.strip_prefix(&given[..]));
        let Some(dense) =
            dense.filter(|&dense| self.dense.as_ref().is_none_or(|known| known == dense))
        else {
            let needed = [&given[..], self.dense.as_deref().unwrap_or(&[])].concat();
            let expected = format!("{} values are needed, in the shape {needed:?}", given[0]);
            return Err(Error::shape("values", &values.shape, expected));
        };
        let batch = &values.shape[..batch_dims];
        let shape = [batch, &self.pattern.values_shape(), dense].concat();
        let plan = self.plan.keeping_zero_signs();
        let values = b.copy(values, &plan, [batch, &[&self.item, dense].concat()], shape)?;
        Ok(Sparse::new(self.pattern.clone(), batch, dense, values))
    }
}

/// The first row, first column and length of a diagonal of a matrix.
pub(crate) fn diagonal_extent([rows, cols]: [usize; 2], offset: i64) -> [usize; 3] {
    let distance = usize::try_from(offset.unsigned_abs()).unwrap_or(usize::MAX);
    let (row, col) = if offset < 0 { (distance, 0) } else { (0, distance) };
    [row, col, rows.saturating_sub(row).min(cols.saturating_sub(col))]
}

/// A matrix from its diagonals, each a vector of the right length or one number. Without a `shape`
/// it is the smallest square matrix that holds the first diagonal.
pub fn diags(
    ctx: &Context,
    diagonals: &[Vec<usize>],
    offsets: &[i64],
    shape: Option<[usize; 2]>,
    format: Format,
) -> Result<Planned> {
    plan(ctx, "diags", |b| {
        let arrays: Vec<_> = diagonals.iter().map(|diagonal| b.dense(diagonal)).collect();
        let repeats = offsets.iter().collect::<HashSet<_>>().len() < offsets.len();
        if arrays.is_empty() || arrays.len() != offsets.len() || repeats {
            let expected = format!("each of the {} diagonals needs one of its own", arrays.len());
            return Err(Error::value("offsets", format!("{offsets:?}"), expected));
        }
        let shape = match (shape, &diagonals[0][..]) {
            (Some(shape), _) => shape,
            (None, &[len]) => {
                [shape::size(len as u128 + u128::from(offsets[0].unsigned_abs()))?; 2]
            }
            (None, found) => {
                return Err(Error::shape(
                    "a diagonal",
                    found,
                    "without `shape` a vector is needed",
                ));
            }
        };
        shape::check(&shape)?;
        let (mut values, mut entries) = (Vec::new(), Vec::new());
        for (array, &offset) in arrays.iter().zip(offsets) {
            let [row, col, len] = diagonal_extent(shape, offset);
            if row > shape[0] || col > shape[1] {
                return Err(Error::value("an offset", offset, format!("the shape is {shape:?}")));
            }
            if !matches!(array.shape[..], [] | [1]) && array.shape != [len] {
                return Err(Error::shape(
                    "a diagonal",
                    &array.shape,
                    format!("offset {offset} needs [{len}]"),
                ));
            }
            values.push(b.expand(array, &[len]));
            entries.push(Entries::from_fn(ctx, &shape, len, |dim, k| [row, col][dim] + k)?);
        }
        let (pattern, plan) =
            Pattern::from_entries(ctx, &Entries::concat(ctx, &shape, &entries, |_, _| 0)?, format)?;
        let values = b.concat(&values, 0)?;
        Assembly { pattern, plan, item: Vec::new(), dense: None }.assemble(b, &values, 0)
    })
}
