//! The bounded cache of structures derived from a pattern.
//!
//! Cached values never hold their owner or another operand, so no cycle can form.

use std::any::Any;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use super::{Inner, Pattern};
use crate::error::Result;

/// Entries for each kind of structure, so that a stream of fresh subscripts evicts only
/// subscripts.
const PER_KIND: usize = 8;
/// A cached pattern has a cache of its own. A loop such as `A = A.extend(B)` would keep its whole
/// history alive through the first `A`, so chains end here.
const DEEPEST: usize = 16;

struct Entry {
    kind: &'static str,
    key: Vec<usize>,
    others: Vec<Weak<Inner>>,
    value: Arc<dyn Any + Send + Sync>,
}

/// Entries from the least to the most recently used.
#[derive(Default)]
pub(super) struct Cache(Mutex<Vec<Entry>>);

impl Cache {
    fn lock(&self) -> MutexGuard<'_, Vec<Entry>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn find<T: Any + Clone>(&self, kind: &str, key: &[usize], others: &[&Pattern]) -> Option<T> {
        let mut entries = self.lock();
        entries.retain(|entry| entry.others.iter().all(|other| other.strong_count() > 0));
        let found = entries.iter().rposition(|entry| {
            let wanted = others.iter().map(|other| Arc::as_ptr(&other.0));
            entry.kind == kind
                && entry.key == key
                && entry.others.iter().map(Weak::as_ptr).eq(wanted)
        })?;
        entries[found..].rotate_left(1);
        entries.last()?.value.downcast_ref().cloned()
    }

    fn insert<T>(&self, kind: &'static str, key: &[usize], others: &[&Pattern], value: T)
    where
        T: Any + Send + Sync,
    {
        let others = others.iter().map(|other| Arc::downgrade(&other.0)).collect();
        let mut entries = self.lock();
        let same_kind: Vec<_> = (0..entries.len()).filter(|&k| entries[k].kind == kind).collect();
        if same_kind.len() >= PER_KIND {
            entries.remove(same_kind[0]);
        }
        entries.push(Entry { kind, key: key.to_vec(), others, value: Arc::new(value) });
    }
}

/// A pattern computed from others, and the plan that moves values onto it.
#[derive(Clone)]
pub(crate) struct Derived<T> {
    pub pattern: Pattern,
    pub plan: T,
}

impl Pattern {
    /// The value that `make` computes from this pattern, `key` and `others`, computed once.
    /// It must hold no pattern, and be cheap to clone.
    pub(crate) fn cached<T: Any + Clone + Send + Sync>(
        &self,
        kind: &'static str,
        key: &[usize],
        others: &[&Pattern],
        make: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if let Some(value) = self.0.cache.find(kind, key, others) {
            return Ok(value);
        }
        let value = make()?;
        self.0.cache.insert(kind, key, others, value.clone());
        Ok(value)
    }

    /// Like [`Self::cached`] for a newly built pattern with its plan. A result that equals this
    /// pattern is replaced by it.
    pub(crate) fn derive<T: Any + Clone + Send + Sync>(
        &self,
        kind: &'static str,
        key: &[usize],
        others: &[&Pattern],
        make: impl FnOnce() -> Result<(Pattern, T)>,
    ) -> Result<Derived<T>> {
        let found = self.0.cache.find::<(Option<Pattern>, T)>(kind, key, others);
        let (pattern, plan) = match found {
            Some(found) => found,
            None => {
                let (pattern, plan) = make()?;
                let pattern = (pattern != *self).then_some(pattern);
                let depth = self.0.depth.load(Ordering::Relaxed) + 1;
                if depth <= DEEPEST || pattern.is_none() {
                    pattern.iter().for_each(|new| new.0.depth.store(depth, Ordering::Relaxed));
                    self.0.cache.insert(kind, key, others, (pattern.clone(), plan.clone()));
                }
                (pattern, plan)
            }
        };
        Ok(Derived { pattern: pattern.unwrap_or_else(|| self.clone()), plan })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Context, Layout};

    fn diagonal(size: usize) -> Pattern {
        let mask: Vec<_> = (0..size * size).map(|k| u8::from(k % (size + 1) == 0)).collect();
        Pattern::from_mask(&Context::default(), &[size, size], &mask, Layout::Csr.into()).unwrap()
    }

    #[test]
    fn each_kind_is_bounded_and_keeps_what_is_in_use() {
        let pattern = diagonal(2);
        pattern.cached("other", &[], &[], || Ok(7)).unwrap();
        for key in 1..100 {
            assert_eq!(pattern.cached("kind", &[0], &[], || Ok(key)), Ok(1));
            pattern.cached("kind", &[key], &[], || Ok(key)).unwrap();
        }
        assert_eq!(pattern.0.cache.lock().len(), PER_KIND + 1);
        assert_eq!(pattern.cached("other", &[], &[], || Ok(8)), Ok(7));
    }

    #[test]
    fn patterns_that_cache_each_other_are_freed() {
        let (left, right) = (diagonal(2), diagonal(3));
        left.derive("pair", &[], &[&right], || Ok((diagonal(2), ()))).unwrap();
        right.derive("pair", &[], &[&left], || Ok((diagonal(4), ()))).unwrap();
        let transpose = left.flipped().unwrap();
        assert_eq!(transpose.flipped().unwrap().id(), left.id());
        let watched = [&left, &right, &transpose].map(|pattern| Arc::downgrade(&pattern.0));
        drop((left, right, transpose));
        assert!(watched.iter().all(|pattern| pattern.strong_count() == 0));
    }

    #[test]
    fn a_chain_of_results_does_not_stay_alive_through_its_start() {
        let start = diagonal(1);
        let (mut current, mut watched) = (start.clone(), Vec::new());
        for size in 2..100 {
            current =
                current.derive("grow", &[], &[], || Ok((diagonal(size), ()))).unwrap().pattern;
            watched.push(Arc::downgrade(&current.0));
        }
        drop(current);
        assert_eq!(watched.iter().filter(|pattern| pattern.strong_count() > 0).count(), DEEPEST);
    }
}
