//! Factors that are found again by the values that they came from.

use std::any::Any;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use super::direct::Factored;
use super::field::Field;
use super::matrix::Matrix;
use crate::error::Result;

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
pub(super) struct Kept<T> {
    pub recipe: Recipe,
    pub values: Vec<T>,
    pub factors: Vec<Result<Factored<T>>>,
}

/// A [`Kept`] of any type.
pub(super) type Erased = dyn Any + Send + Sync;

impl<T: Field> Kept<T> {
    /// The factors of `matrix`, which comes `number`-th, if it has an inverse.
    pub fn invertible(&self, number: usize, matrix: Matrix<T>) -> Result<&Factored<T>> {
        let factored = self.factors[number].as_ref().map_err(Clone::clone)?;
        factored.verify(matrix)?;
        Ok(factored)
    }

    /// Whether `recipe` would compute these very factors from `count` matrices with `values`.
    fn serves(&self, recipe: Recipe, values: &[T], count: usize) -> bool {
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

/// The factors of one pattern that some plan still holds, each with a digest of its values. It
/// keeps none of them alive.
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
    ) -> Option<Arc<Kept<T>>> {
        let (wanted, entries) =
            (digest(values), self.0.lock().unwrap_or_else(PoisonError::into_inner));
        let similar = entries.iter().rev().filter(|entry| entry.0 == wanted);
        let similar: Vec<_> = similar.filter_map(|entry| entry.1.upgrade()).collect();
        drop(entries);
        let mut typed = similar.into_iter().filter_map(|kept| kept.downcast::<Kept<T>>().ok());
        typed.find(|kept| kept.serves(recipe, values, count))
    }

    pub fn add<T: Field>(&self, kept: &Arc<Kept<T>>) {
        let mut entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        entries.retain(|entry| entry.1.strong_count() > 0);
        entries.push((digest(&kept.values), Arc::<Kept<T>>::downgrade(kept)));
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Algorithm, Method, Solver};
    use super::*;
    use crate::{Context, Layout, Pattern};

    #[test]
    fn factors_are_shared_while_a_plan_holds_them_and_freed_with_it() {
        let pattern =
            Pattern::from_mask(&Context::default(), &[2, 2], &[1; 4], Layout::Csr.into()).unwrap();
        let plan = |algorithm| Solver::new("test", &pattern, algorithm).unwrap();
        let factors = |solver: &Solver, values: [f64; 4]| {
            Arc::downgrade(&solver.factors(&Context::default(), (&values, 1)).unwrap().unwrap())
        };
        let (auto, values) = (Algorithm::Solve(Method::Auto), [2.0, 1.0, 1.0, 2.0]);
        let holder = plan(auto);
        let first = factors(&holder, values);
        assert!(first.ptr_eq(&factors(&holder, values)));
        assert!(first.ptr_eq(&factors(&plan(auto), values)));
        assert!(first.ptr_eq(&factors(&plan(Algorithm::Determinant), values)));
        assert!(!first.ptr_eq(&factors(&plan(Algorithm::Solve(Method::Lu)), values)));
        assert!(!first.ptr_eq(&factors(&plan(auto), [2.0, 1.0, 1.0, 3.0])));
        assert_eq!(first.strong_count(), 1);
        drop(holder);
        assert_eq!(first.strong_count(), 0);
    }
}
