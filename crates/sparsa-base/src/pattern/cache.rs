//! Caching values that are derived from a pattern. The cache belongs to that pattern.
//!
//! A cached value holds only patterns that are newer than its owner, so no reference cycle can
//! form.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use super::{Inner, Pattern};
use crate::cache::{Cache, Cacheable, Key, Scale, Weigh};
use crate::error::Result;

/// A cached pattern has a cache of its own. A loop such as `A = A.extend(B)` would keep its whole
/// history alive through the first `A`, so chains end here.
const DEEPEST: usize = 16;

/// A pattern computed from others, and the plan that moves values onto it.
#[derive(Clone)]
pub struct Derived<T> {
    /// The new pattern.
    pub pattern: Pattern,
    /// The plan that moves values onto it.
    pub plan: T,
}

/// A reference to a pattern that a cached value may hold without forming a cycle.
#[derive(Clone)]
pub struct Held {
    weak: Weak<Inner>,
    strong: Option<Pattern>,
}

impl Held {
    /// A reference to `pattern` for the cache of the first of `operands`.
    pub fn new(pattern: &Pattern, operands: &[&Pattern]) -> Self {
        let is_new = operands.iter().all(|operand| operand.id() < pattern.id());
        let strong = (is_new && pattern.0.depth.load(Relaxed) > 0).then(|| pattern.clone());
        Self { weak: Arc::downgrade(&pattern.0), strong }
    }

    /// The pattern, unless it has been dropped.
    pub fn get(&self) -> Option<Pattern> {
        self.weak.upgrade().map(Pattern)
    }
}

impl Weigh for Held {
    fn weigh(&self, scale: &mut Scale) {
        self.strong.weigh(scale);
    }
}

fn words(key: &[usize], others: &[&Pattern]) -> Vec<usize> {
    let ids = others.iter().map(|other| other.id() as usize);
    ids.chain(key.iter().copied()).chain([others.len()]).collect()
}

impl Pattern {
    /// The cache that lives as long as this pattern.
    pub fn cache(&self) -> &Cache {
        &self.0.cache
    }

    /// Looks up a value in this pattern's cache.
    pub fn find<T: Cacheable + Clone>(
        &self,
        kind: &'static str,
        key: &[usize],
        others: &[&Self],
    ) -> Option<T> {
        self.0.cache.find(Key { kind, words: &words(key, others) })
    }

    /// Adds a value to this pattern's cache.
    pub fn insert(
        &self,
        kind: &'static str,
        key: &[usize],
        others: &[&Self],
        value: impl Cacheable,
    ) {
        let weak = |pattern: &Self| Arc::downgrade(&pattern.0) as Weak<dyn Cacheable>;
        // The indices of a pattern that no cache holds belong to the user, and are not charged to
        // the budget.
        let free = (self.0.depth.load(Relaxed) == 0).then(|| weak(self));
        let (key, needs) =
            (Key { kind, words: &words(key, others) }, others.iter().copied().map(weak));
        self.0.cache.insert(key, Arc::new(value), needs.collect(), free, false);
    }

    /// The value that `make` computes from this pattern, `key` and `others`, computed once.
    /// It must hold no pattern, and be cheap to clone.
    pub fn cached<T: Cacheable + Clone>(
        &self,
        kind: &'static str,
        key: &[usize],
        others: &[&Self],
        make: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if let Some(value) = self.find(kind, key, others) {
            return Ok(value);
        }
        let value = make()?;
        self.insert(kind, key, others, value.clone());
        Ok(value)
    }

    /// Like [`Self::cached`] for a newly built pattern with its plan. A result that equals this
    /// pattern is replaced by it.
    pub fn derive<T: Cacheable + Clone>(
        &self,
        kind: &'static str,
        key: &[usize],
        others: &[&Self],
        make: impl FnOnce() -> Result<(Self, T)>,
    ) -> Result<Derived<T>> {
        let (pattern, plan) = match self.find::<(Option<Self>, T)>(kind, key, others) {
            Some(found) => found,
            None => {
                let (pattern, plan) = make()?;
                pattern.0.surrogate.fetch_or(self.is_surrogate(), Relaxed);
                let pattern = (pattern != *self).then_some(pattern);
                let depth = self.0.depth.load(Relaxed) + 1;
                if depth <= DEEPEST || pattern.is_none() {
                    pattern.iter().for_each(|new| new.0.depth.store(depth, Relaxed));
                    self.insert(kind, key, others, (pattern.clone(), plan.clone()));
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

    fn numbers(value: usize) -> Result<Vec<usize>> {
        Ok(vec![value])
    }

    #[test]
    fn a_stream_of_entries_is_bounded_and_keeps_what_is_in_use() {
        let (pattern, witness) = (diagonal(2), Arc::new(vec![0usize]));
        for key in 1..100 {
            assert_eq!(pattern.cached("kind", &[0], &[], || numbers(key)), numbers(1));
            pattern.cached("kind", &[key], &[], || Ok(witness.clone())).unwrap();
        }
        assert!(Arc::strong_count(&witness) <= 33);
    }

    #[test]
    fn a_loop_over_many_entries_keeps_them_from_its_second_pass() {
        let pattern = diagonal(2);
        let pass = |number| {
            let found = (0..100).map(|key| pattern.cached("kind", &[key], &[], || numbers(number)));
            found.filter(|found| *found == numbers(number)).count()
        };
        // The memory of evicted entries is shared and lossy, so a few may need another pass.
        let misses = [0, 1, 2].map(pass);
        assert!(misses[0] == 100 && misses[2] < 10, "{misses:?}");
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
