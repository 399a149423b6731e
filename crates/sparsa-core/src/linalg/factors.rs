//! The factors of a batch of matrices: the state that a solve hands to its derivatives.

use std::any::Any;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use super::direct::Factored;
use super::field::Field;
use super::matrix::Matrix;
use crate::cache::{Scale, Weigh};
use crate::error::Result;
use crate::program::State;

/// Which factorisation is wanted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Recipe {
    Cholesky,
    Lu,
    Auto,
    /// Like `Auto`, with factors that show their pivots.
    Determinant,
}

/// The factors of every matrix of an array of values. A singular matrix has an error instead.
pub(super) struct Factors<T> {
    /// The id of the pattern.
    pub pattern: u64,
    pub recipe: Recipe,
    pub values: Vec<T>,
    pub factors: Vec<Result<Factored<T>>>,
}

impl<T: Field> State for Factors<T> {}

impl<T: Field> Weigh for Factors<T> {
    fn weigh(&self, scale: &mut Scale) {
        let each = self.values.len() / self.factors.len().max(1);
        let entries: usize = self.factors.iter().flatten().map(|factored| factored.len(each)).sum();
        scale.add((self.values.len() + entries) * size_of::<T>());
    }
}

type Erased = dyn Any + Send + Sync;

impl<T: Field> Factors<T> {
    /// The factors of `matrix`, which comes `number`-th, if it has an inverse.
    pub fn invertible(&self, number: usize, matrix: Matrix<T>) -> Result<&Factored<T>> {
        let factored = self.factors[number].as_ref().map_err(Clone::clone)?;
        factored.verify(matrix)?;
        Ok(factored)
    }

    /// Whether `recipe` would compute these very factors from `count` matrices with `values`.
    pub fn serves(&self, recipe: Recipe, values: &[T], count: usize) -> bool {
        let is_auto = |recipe| matches!(recipe, Recipe::Auto | Recipe::Determinant);
        let on_diagonal =
            |factors: &Result<_>| factors.as_ref().is_ok_and(Factored::is_on_diagonal);
        let alike =
            || is_auto(recipe) && is_auto(self.recipe) && self.factors.iter().all(on_diagonal);
        let bytes = bytemuck::cast_slice::<T, u8>;
        self.factors.len() == count
            && (recipe == self.recipe || alike())
            && bytes(&self.values) == bytes(values)
    }
}

/// The factors on one pattern that are still alive, each with a digest of its values. Through it,
/// separate operations on one matrix share a factorisation. It keeps none of them alive.
#[derive(Debug, Default)]
pub(super) struct Register(Mutex<Vec<(u64, Weak<Erased>)>>);

/// A hash of a sample of `values`, which spares most comparisons of the whole.
fn digest<T: Field>(values: &[T]) -> u64 {
    values.iter().step_by(values.len() / 256 + 1).fold(0, |state, value| {
        (state.rotate_left(5) ^ value.to_complex().re.to_bits()).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    })
}

impl Register {
    pub fn find<T: Field>(
        &self,
        recipe: Recipe,
        values: &[T],
        count: usize,
    ) -> Option<Arc<Factors<T>>> {
        let (wanted, entries) =
            (digest(values), self.0.lock().unwrap_or_else(PoisonError::into_inner));
        let similar = entries.iter().rev().filter(|entry| entry.0 == wanted);
        let similar: Vec<_> = similar.filter_map(|entry| entry.1.upgrade()).collect();
        drop(entries);
        let mut typed =
            similar.into_iter().filter_map(|factors| factors.downcast::<Factors<T>>().ok());
        typed.find(|factors| factors.serves(recipe, values, count))
    }

    pub fn add<T: Field>(&self, factors: &Arc<Factors<T>>) {
        let mut entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        entries.retain(|entry| entry.1.strong_count() > 0);
        entries.push((digest(&factors.values), Arc::<Factors<T>>::downgrade(factors)));
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Algorithm, Method, Solver};
    use super::*;
    use crate::program::Residuals;
    use crate::{Context, Input, Layout, Pattern};

    #[test]
    fn factors_are_shared_while_they_are_held_and_freed_afterwards() {
        let ctx = Context::default();
        let pattern = Pattern::from_mask(&ctx, &[2, 2], &[1; 4], Layout::Csr.into()).unwrap();
        let factors = |algorithm, values: [f64; 4], given: &Residuals| {
            let solver = Solver::new(&Context::alone(), "test", &pattern, algorithm).unwrap();
            solver.factorize(&ctx, Input::new(&values, &[4]).unwrap(), given).unwrap()
        };
        let watch =
            |held: &Residuals| Arc::downgrade(&held.of_type::<Factors<f64>>().next().unwrap());
        let (auto, values, none) =
            (Algorithm::Solve(Method::Auto), [2.0, 1.0, 1.0, 2.0], Residuals::default());
        let holder = factors(auto, values, &none);
        let first = watch(&holder);
        assert!(first.ptr_eq(&watch(&factors(auto, values, &none))));
        assert!(first.ptr_eq(&watch(&factors(Algorithm::Determinant, values, &none))));
        assert!(!first.ptr_eq(&watch(&factors(Algorithm::Solve(Method::Lu), values, &holder))));
        assert!(!first.ptr_eq(&watch(&factors(auto, [2.0, 1.0, 1.0, 3.0], &holder))));
        // Residuals need no register, which goes with the pattern's cache.
        pattern.cache().clear();
        assert!(first.ptr_eq(&watch(&factors(auto, values, &holder))));
        assert_eq!(first.strong_count(), 1);
        drop(holder);
        assert_eq!(first.strong_count(), 0);
    }
}
