//! The orthonormal basis of a search.

use sparsa_base::error::{Result, SolverError};
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::{Field, scramble_from};

use super::operator::Operator;
use crate::matrix::vectors::{combine, inner, orthogonalize, recombine, slices};

/// A pseudo-random vector. Its magnitudes vary, so that its elements cannot cancel by chance.
pub(super) fn random_vector<W: Field>(order: usize, seed: usize) -> Result<Vec<W>> {
    let mut vector = memory::zeroed::<W>(order)?;
    scramble_from(1 + seed, &mut vector);
    vector.iter_mut().for_each(|value| *value = value.scaled(value.size() - 1.0));
    Ok(vector)
}

/// `M`-orthonormal vectors, with their products with `M` unless that is the identity.
pub(super) struct Basis<W> {
    pub vectors: Vec<Vec<W>>,
    pub duals: Vec<Vec<W>>,
    /// Whether each projection is always repeated, which leaves components far below rounding
    /// level.
    pub is_graded: bool,
}

impl<W: Field> Basis<W> {
    pub fn new(is_graded: bool) -> Self {
        Self { vectors: Vec::new(), duals: Vec::new(), is_graded }
    }

    pub fn len(&self) -> usize {
        self.vectors.len()
    }

    pub fn duals(&self) -> &[Vec<W>] {
        if self.duals.is_empty() { &self.vectors } else { &self.duals }
    }

    pub fn pair(&self, k: usize) -> [&[W]; 2] {
        [&self.vectors[k], &self.duals()[k]]
    }

    pub fn split_off(&mut self, at: usize) -> Self {
        Self {
            vectors: self.vectors.split_off(at),
            duals: self.duals.split_off(at.min(self.duals.len())),
            is_graded: self.is_graded,
        }
    }

    /// Moves the vectors at these `places` into a new basis.
    pub fn taken(&mut self, places: &[usize]) -> Self {
        let [vectors, duals] = [&mut self.vectors, &mut self.duals]
            .map(|all| places.iter().filter_map(|&j| all.get_mut(j).map(std::mem::take)).collect());
        Self { vectors, duals, is_graded: self.is_graded }
    }

    pub fn append(&mut self, other: Self) {
        self.vectors.extend(other.vectors);
        self.duals.extend(other.duals);
    }

    /// Normalises `vector`, whose Euclidean norm is `plain`, and appends it. Returns its former `M`-norm.
    pub fn push(
        &mut self,
        ctx: &Context,
        operator: &dyn Operator<W>,
        (mut vector, plain): (Vec<W>, f64),
        member: Option<usize>,
    ) -> Result<f64> {
        let mut dual = operator.dual(ctx, &vector)?;
        let square = dual
            .as_ref()
            .map_or(Ok(plain * plain), |dual| inner(ctx, &vector, dual).map(Field::real))?;
        if square <= 0.0 || !square.is_finite() {
            return Err(SolverError::NotPositiveDefinite { member }.into());
        }
        for own in std::iter::once(&mut vector).chain(&mut dual) {
            combine(ctx, own, square.sqrt().recip().cast(), &[])?;
        }
        self.vectors.push(vector);
        self.duals.extend(dual);
        Ok(square.sqrt())
    }

    /// Orthogonalises `vector` against the first `count` vectors. Returns the coefficients and the
    /// remaining norm.
    pub fn project(&self, ctx: &Context, count: usize, vector: &mut [W]) -> Result<(Vec<W>, f64)> {
        let both = [&slices(&self.vectors[..count])[..], &slices(&self.duals()[..count])];
        let (parts, left) = orthogonalize(ctx, both, vector, 0.5)?;
        Ok((parts, if self.is_graded { self.purge(ctx, count, vector)? } else { left }))
    }

    /// Orthogonalises several times, for components that may exceed the rest of `vector` by far
    /// more than `1 / ε`.
    pub fn purge(&self, ctx: &Context, count: usize, vector: &mut [W]) -> Result<f64> {
        let both = [&slices(&self.vectors[..count])[..], &slices(&self.duals()[..count])];
        (0..2).try_fold(0.0, |_, _| Ok(orthogonalize(ctx, both, vector, f64::INFINITY)?.1))
    }

    /// Replaces the vectors from `first` on by their linear combinations with these `columns` of
    /// coefficients. Returns the vectors that are left over.
    pub fn recombine(
        &mut self,
        ctx: &Context,
        first: usize,
        columns: &[impl Field],
    ) -> Result<Vec<Vec<W>>> {
        let kept = columns.len() / (self.len() - first);
        for all in [&mut self.vectors, &mut self.duals].into_iter().filter(|all| !all.is_empty()) {
            recombine(ctx, &mut all[first..], columns)?;
        }
        Ok(self.split_off(first + kept).vectors)
    }
}
