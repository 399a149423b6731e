//! Weak references to the factors that are alive on one pattern.

use std::any::Any;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use sparsa_core::field::Field;

type Erased = dyn Any + Send + Sync;

/// Lets separate operations on one matrix share a factorisation, without keeping any alive.
#[derive(Debug, Default)]
pub(crate) struct Registry(Mutex<Vec<(u64, Weak<Erased>)>>);

/// A hash of a sample of `values`, which avoids most comparisons of all of them.
fn digest<T: Field>(values: &[T]) -> u64 {
    values.iter().step_by(values.len() / 256 + 1).fold(0, |state, value| {
        (state.rotate_left(5) ^ value.to_complex().re.to_bits()).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    })
}

impl Registry {
    /// The live states of type `S` that may have been computed from `values`, newest first.
    pub fn candidates<S: Any + Send + Sync>(&self, values: &[impl Field]) -> Vec<Arc<S>> {
        let digest = digest(values);
        let entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let similar = entries.iter().rev().filter(|entry| entry.0 == digest);
        let alive: Vec<_> = similar.filter_map(|entry| entry.1.upgrade()).collect();
        drop(entries);
        alive.into_iter().filter_map(|state| state.downcast().ok()).collect()
    }

    /// Registers a `state` that was computed from `values`.
    pub fn add<S: Any + Send + Sync>(&self, values: &[impl Field], state: &Arc<S>) {
        let mut entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        entries.retain(|entry| entry.1.strong_count() > 0);
        entries.push((digest(values), Arc::<S>::downgrade(state)));
    }
}
