//! What is made of a batch of matrices in order to solve: the state that a solve hands to its derivatives.

use std::any::Any;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::error::Result;
use sparsa_core::field::Field;
use sparsa_core::program::State;

use crate::factored::Factored;
use crate::krylov::Prepared;
use crate::least_squares::Augmented;
use crate::method::{Krylov, Method, Preconditioner};
use crate::pivoted::Kind;

/// What is to be made of each matrix.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Recipe {
    /// Factors by a direct method, which show their pivots if the flag is set.
    Direct(Method, bool),
    Iterative(Krylov, Preconditioner),
    /// For least squares with this many rows.
    Augmented {
        rows: usize,
        is_wide: bool,
    },
}

/// What solves with one matrix.
pub(super) enum Inverse<T: Field> {
    Direct(Factored<T>),
    Iterative(Box<Prepared<T>>),
    Augmented(Box<Augmented<T::Double>>),
}

/// That for every matrix of an array of values, or why its values allow none.
pub(super) struct Factors<T: Field> {
    /// The id of the pattern.
    pub pattern: u64,
    pub recipe: Recipe,
    /// The factors that precondition an iteration.
    pub older: Option<Arc<Self>>,
    pub values: Vec<T>,
    pub inverses: Vec<Result<Inverse<T>>>,
}

impl<T: Field> State for Factors<T> {}

impl<T: Field> Weigh for Factors<T> {
    fn weigh(&self, scale: &mut Scale) {
        let each = self.values.len() / self.inverses.len().max(1);
        let bytes = self.inverses.iter().flatten().map(|inverse| match inverse {
            Inverse::Direct(factored) => factored.bytes(each),
            Inverse::Iterative(prepared) => prepared.len() * size_of::<T::Double>(),
            Inverse::Augmented(augmented) => augmented.len() * size_of::<T::Double>(),
        });
        scale.add(size_of_val(&self.values[..]) + bytes.sum::<usize>());
    }
}

type Erased = dyn Any + Send + Sync;

/// What factors are looked for.
#[derive(Clone, Copy)]
pub(super) struct Wanted<'a, T: Field> {
    pub recipe: Recipe,
    pub older: Option<&'a Arc<Factors<T>>>,
    pub values: &'a [T],
    /// The number of matrices.
    pub count: usize,
}

impl<T: Field> Factors<T> {
    /// The factors of the matrix that comes `number`-th. The recipe must be direct.
    pub fn direct(&self, number: usize) -> Result<&Factored<T>> {
        match self.inverses[number].as_ref().map_err(Clone::clone)? {
            Inverse::Direct(factored) => Ok(factored),
            _ => unreachable!("a planner asks for factors by a direct method"),
        }
    }

    /// Whether these are the very factors that would be computed.
    pub fn serves(&self, wanted: Wanted<T>) -> bool {
        let is_alike = |inverse: &Result<_>| match (wanted.recipe, self.recipe, inverse) {
            (Recipe::Direct(method, _), Recipe::Direct(own, _), Ok(Inverse::Direct(factored))) => {
                match factored.kind() {
                    Some(Kind::Cholesky) => matches!(method, Method::Auto | Method::Cholesky),
                    Some(Kind::Ldl) => {
                        (method == own && own == Method::Auto) || method == Method::Ldl
                    }
                    Some(Kind::Lu) => method == own || method == Method::Lu,
                    Some(Kind::Matched | Kind::Partial) | None => false,
                }
            }
            _ => false,
        };
        let bytes = bytemuck::cast_slice::<T, u8>;
        self.inverses.len() == wanted.count
            && self.older.as_ref().map(Arc::as_ptr) == wanted.older.map(Arc::as_ptr)
            && (wanted.recipe == self.recipe || self.inverses.iter().all(is_alike))
            && bytes(&self.values) == bytes(wanted.values)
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
    pub fn find<T: Field>(&self, wanted: Wanted<T>) -> Option<Arc<Factors<T>>> {
        let (digest, entries) =
            (digest(wanted.values), self.0.lock().unwrap_or_else(PoisonError::into_inner));
        let similar = entries.iter().rev().filter(|entry| entry.0 == digest);
        let similar: Vec<_> = similar.filter_map(|entry| entry.1.upgrade()).collect();
        drop(entries);
        let mut typed =
            similar.into_iter().filter_map(|factors| factors.downcast::<Factors<T>>().ok());
        typed.find(|factors| factors.serves(wanted))
    }

    pub fn add<T: Field>(&self, factors: &Arc<Factors<T>>) {
        let mut entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        entries.retain(|entry| entry.1.strong_count() > 0);
        entries.push((digest(&factors.values), Arc::<Factors<T>>::downgrade(factors)));
    }
}

#[cfg(test)]
mod tests {
    use sparsa_base::{Context, Input, Layout, Pattern};
    use sparsa_core::program::Residuals;

    use super::super::{Algorithm, OnFailure, Solver};
    use super::*;

    #[test]
    fn factors_are_shared_while_they_are_held_and_freed_afterwards() {
        let ctx = Context::default();
        let pattern = Pattern::from_mask(&ctx, &[2, 2], &[1; 4], Layout::Csr.into()).unwrap();
        let factors = |algorithm, values: [f64; 4], given: &Residuals| {
            let solver =
                Solver::new(&Context::alone(), "test", &pattern, algorithm, OnFailure::Raise)
                    .unwrap();
            solver.factorize(&ctx, &[Input::new(&values, &[4]).unwrap()], given).unwrap()
        };
        let watch =
            |held: &Residuals| Arc::downgrade(&held.of_type::<Factors<f64>>().next().unwrap());
        let (auto, values, none) =
            (Algorithm::Solve(Method::Auto, None), [2.0, 1.0, 1.0, 2.0], Residuals::default());
        let holder = factors(auto, values, &none);
        let first = watch(&holder);
        assert!(first.ptr_eq(&watch(&factors(auto, values, &none))));
        assert!(first.ptr_eq(&watch(&factors(Algorithm::Pivots(Method::Auto), values, &none))));
        assert!(!first.ptr_eq(&watch(&factors(
            Algorithm::Solve(Method::Lu, None),
            values,
            &holder
        ))));
        assert!(!first.ptr_eq(&watch(&factors(auto, [2.0, 1.0, 1.0, 3.0], &holder))));
        // Residuals need no register, which goes with the pattern's cache.
        pattern.cache().clear();
        assert!(first.ptr_eq(&watch(&factors(auto, values, &holder))));
        assert_eq!(first.strong_count(), 1);
        drop(holder);
        assert_eq!(first.strong_count(), 0);
    }
}
