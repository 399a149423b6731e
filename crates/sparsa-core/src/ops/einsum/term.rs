//! A term of a contraction, which is an operand or an intermediate, and the operations on a single
//! term.

use sparsa_base::error::Result;
use sparsa_base::indices::{Indices, Positions};
use sparsa_base::pattern::{Derived, Pattern};
use sparsa_base::remap::Remap;
use sparsa_base::shape;

use super::equation::{ENTRY, Label, Labels, among, places_of, set};
use crate::ops::planner::{Planner, Sparse, Value};
use crate::ops::regroup::{places, rebuilt};
use crate::program::Var;

/// An array with a label for each axis. With a pattern, one of those is [`ENTRY`].
#[derive(Debug, Clone)]
pub(super) struct Term {
    pub values: Var,
    pub axes: Vec<Label>,
    pub pattern: Option<Pattern>,
    /// The labels of the pattern's dimensions.
    pub dims: Vec<Label>,
}

impl Term {
    pub fn new(value: Value, labels: &[Label]) -> Self {
        match value {
            Value::Dense(values) => Self::dense(values, labels.to_vec()),
            Value::Sparse(sparse) => {
                let own = sparse.structure.sparse_dims();
                let axes = [&labels[..own.start], &[ENTRY], &labels[own.end..]].concat();
                Self {
                    values: sparse.flat(),
                    axes,
                    pattern: Some(sparse.pattern().clone()),
                    dims: labels[own].to_vec(),
                }
            }
        }
    }

    pub fn dense(values: Var, axes: Vec<Label>) -> Self {
        Self { values, axes, pattern: None, dims: Vec::new() }
    }

    /// This term with its entries on `pattern`.
    pub fn on(self, pattern: &Pattern, dims: &[Label]) -> Self {
        Self { pattern: Some(pattern.clone()), dims: dims.to_vec(), ..self }
    }

    /// The labels of the axes, without that of the entries.
    pub fn features(&self) -> Labels {
        set(&self.axes) & !(1 << ENTRY)
    }

    pub fn labels(&self) -> Labels {
        self.features() | set(&self.dims)
    }

    /// The size of each of these axes, which is 1 for one that it lacks.
    pub fn sizes(&self, labels: &[Label]) -> Vec<usize> {
        labels
            .iter()
            .map(|label| {
                self.axes
                    .iter()
                    .position(|own| own == label)
                    .map_or(1, |axis| self.values.shape[axis])
            })
            .collect()
    }

    /// The shape of its pattern, with 1 outside the dimensions that are `kept`.
    pub fn grid(&self, kept: Labels) -> Vec<usize> {
        let sizes = self.dims.iter().zip(self.pattern.iter().flat_map(Pattern::shape));
        sizes.map(|(label, &size)| if kept >> label & 1 == 1 { size } else { 1 }).collect()
    }

    /// The term as a tensor, with the label of each dimension.
    pub fn value(&self) -> (Value, Vec<Label>) {
        let (Some(pattern), Some(axis)) =
            (&self.pattern, self.axes.iter().position(|&label| label == ENTRY))
        else {
            return (self.values.clone().into(), self.axes.clone());
        };
        let sparse = Sparse::new(
            pattern.clone(),
            &self.values.shape[..axis],
            &self.values.shape[axis + 1..],
            self.values.clone(),
        );
        (sparse.into(), [&self.axes[..axis], &self.dims, &self.axes[axis + 1..]].concat())
    }
}

impl Planner<'_> {
    /// The values with an axis for each of the `members`, and then one for each of the `groups` of labels.
    pub(super) fn arranged(
        &mut self,
        term: &Term,
        members: &[Label],
        groups: &[&[Label]],
    ) -> Result<Var> {
        let values = self
            .permute(&term.values, &places_of(&[members, &groups.concat()].concat(), &term.axes));
        let sizes = groups
            .iter()
            .map(|group| shape::count(&term.sizes(group)))
            .collect::<Result<Vec<_>>>()?;
        Ok(values.reshaped([term.sizes(members), sizes].concat()))
    }

    /// The term with its entries remapped, and without its pattern.
    pub(super) fn carried(&mut self, term: &Term, plan: &Remap) -> Result<Term> {
        let (axis, shape) = (places_of(&[ENTRY], &term.axes)[0], &term.values.shape);
        Ok(Term::dense(
            self.remap(&term.values, plan, [&shape[..axis], &shape[axis + 1..]])?,
            term.axes.clone(),
        ))
    }

    /// The positions of a pattern in these `dims` alone, and the remap that sums its entries there.
    pub(super) fn projection(&self, pattern: &Pattern, dims: &[usize]) -> Result<Derived<Remap>> {
        if dims.iter().copied().eq(0..pattern.ndim()) {
            return Ok(Derived { pattern: pattern.clone(), plan: Remap::identity(pattern.nnz()) });
        }
        let format = pattern.format().inherited(dims.len());
        pattern.derive("projection", dims, &[], || {
            Pattern::from_entries(self.ctx, &pattern.entries(self.ctx)?.project(dims), format)
        })
    }

    /// The term as a tensor whose dimensions are in this `order`.
    pub(super) fn ordered(&mut self, term: &Term, order: &[Label]) -> Result<Value> {
        let (value, labels) = term.value();
        Ok(match value {
            Value::Dense(values) => self.permute(&values, &places_of(order, &labels)).into(),
            Value::Sparse(sparse) => self.reorder(&sparse, &places_of(order, &labels))?.into(),
        })
    }

    /// A sparse term with the dimensions of its pattern in this `order`, which may also name some of its axes.
    pub(super) fn with_dims(&mut self, term: &Term, order: &[Label]) -> Result<Term> {
        if term.dims == order {
            return Ok(term.clone());
        }
        let members = among(&term.axes, term.features() & !set(order));
        let axes = [&members[..], &[ENTRY], &among(&term.axes, set(order))].concat();
        let moved = Term {
            values: self.permute(&term.values, &places_of(&axes, &term.axes)),
            axes,
            ..term.clone()
        };
        let (Value::Sparse(sparse), labels) = moved.value() else {
            unreachable!("it has a pattern")
        };
        let whole = self.absorb(sparse, members.len()..labels.len())?;
        let wanted = [&members[..], order].concat();
        Ok(Term::new(self.reorder(&whole, &places_of(&wanted, &labels))?.into(), &wanted))
    }

    /// An operand as a term in which no label comes twice, without the dimensions along which it broadcasts.
    pub(super) fn term(&mut self, value: Value, labels: &[Label], sizes: &[usize]) -> Result<Term> {
        let shape = value.shape();
        let (kept, dropped): (Vec<_>, Vec<_>) =
            (0..labels.len()).partition(|&dim| shape[dim] == sizes[labels[dim]]);
        let labels = shape::select(labels, &kept);
        let firsts = places_of(&labels, &labels);
        let distinct: Vec<_> = (0..labels.len()).filter(|&dim| firsts[dim] == dim).collect();
        let (once, own) = (shape::select(&labels, &distinct), shape::select(sizes, &labels));
        let value = match value {
            Value::Dense(array) if once == labels => array.reshaped(own).into(),
            Value::Dense(array) => {
                let (grid, len, mut strides) =
                    (shape::select(sizes, &once), shape::count(&own)?, vec![0; once.len()]);
                places_of(&labels, &once)
                    .into_iter()
                    .zip(shape::strides(&own))
                    .for_each(|(dim, stride)| strides[dim] += stride);
                let diagonal = Indices::from_fn(shape::count(&grid)?, len, |k| {
                    shape::offset(k, &grid, &strides)
                })?;
                self.remapped(&Remap::gather(len, diagonal), &array.reshaped([len, 1]))
                    .reshaped(grid)
                    .into()
            }
            Value::Sparse(sparse) if once == labels => self.squeeze(&sparse, &dropped)?.into(),
            Value::Sparse(sparse) => {
                let sparse = self.squeeze(&sparse, &dropped)?;
                let whole = self.absorb(sparse, 0..labels.len())?;
                let (ctx, pattern) = (self.ctx, whole.pattern());
                let derived = pattern.derive("equal coordinates", &firsts, &[], || {
                    let entries = pattern.entries(ctx)?;
                    let is_kept = |&entry: &usize| {
                        firsts
                            .iter()
                            .enumerate()
                            .all(|(dim, &first)| entries.at(dim, entry) == entries.at(first, entry))
                    };
                    let kept: Positions = Indices::from_slice(
                        &(0..entries.len()).filter(is_kept).collect::<Vec<_>>(),
                        entries.len(),
                    )?
                    .into();
                    rebuilt(
                        ctx,
                        pattern,
                        kept.clone(),
                        &entries.project(&distinct).take(ctx, &kept)?,
                        pattern.format().inherited(once.len()),
                    )
                })?;
                self.moved(&whole, derived)?.into()
            }
        };
        Ok(Term::new(value, &once))
    }

    /// The term summed over all labels that are not `kept`. With `dense`, the remaining sparse
    /// dimensions become dense.
    pub(super) fn reduced(&mut self, term: Term, kept: Labels, dense: bool) -> Result<Term> {
        let dims = among(&term.dims, kept);
        let kept_axes = kept | Labels::from(!dims.is_empty()) << ENTRY;
        let (summed, axes) =
            (places_of(&among(&term.axes, !kept_axes), &term.axes), among(&term.axes, kept_axes));
        let term = Term {
            values: self.sum(&term.values, &summed).reshaped(term.sizes(&axes)),
            axes,
            ..term
        };
        let Some(pattern) = term.pattern.as_ref().filter(|_| !dims.is_empty()) else {
            return Ok(Term::dense(term.values, term.axes));
        };
        let own = places_of(&dims, &term.dims);
        if !dense {
            let derived = self.projection(pattern, &own)?;
            return if dims == term.dims {
                Ok(term)
            } else {
                Ok(self.carried(&term, &derived.plan)?.on(&derived.pattern, &dims))
            };
        }
        let (axis, shape) = (places_of(&[ENTRY], &term.axes)[0], &term.values.shape);
        let whole =
            [&shape[..axis], &shape::select(pattern.shape(), &own), &shape[axis + 1..]].concat();
        sparsa_base::memory::check(shape::volume(&whole), 1)?;
        let plan = places(self.ctx, pattern, &term.grid(kept))?.transposed();
        let values = self.copy(&term.values, &plan, [&shape[..axis], &shape[axis + 1..]], whole)?;
        Ok(Term::dense(values, [&term.axes[..axis], &dims, &term.axes[axis + 1..]].concat()))
    }
}
