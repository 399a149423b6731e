//! Handles: how a framework's graph passes a pattern or residuals, as a few integers in an array.
//!
//! A *reference* is `[-1, id, check]`. It is valid only in this process, while its handle lives;
//! the check keeps it from resolving to anything else in another process. A saved graph holds a
//! pattern *in full* instead: its number of entries, and then [`Pattern::encoded`].

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, Weak};

use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::{Context, Error, Pattern, Result};
use sparsa_core::program::Residuals;

const REFERENCE: i64 = -1;

/// A random number that identifies this process, as the check of its references.
static PROCESS: LazyLock<i64> = LazyLock::new(|| RandomState::new().hash_one(0) as i64);

/// The live handles by id. A pattern's handle has the pattern's id, and residuals have negative ids.
fn live() -> MutexGuard<'static, BTreeMap<i64, Weak<Handle>>> {
    static LIVE: Mutex<BTreeMap<i64, Weak<Handle>>> = Mutex::new(BTreeMap::new());
    LIVE.lock().unwrap_or_else(PoisonError::into_inner)
}

enum Content {
    Pattern(Pattern),
    Residuals(Residuals),
}

/// Keeps a pattern or residuals alive, so that a reference to them resolves.
pub struct Handle {
    id: i64,
    content: Content,
}

impl Handle {
    fn find(id: i64) -> Option<Arc<Self>> {
        live().get(&id)?.upgrade()
    }

    fn new(id: i64, content: Content) -> Arc<Self> {
        let mut live = live();
        live.get(&id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let handle = Arc::new(Self { id, content });
            live.insert(id, Arc::downgrade(&handle));
            handle
        })
    }

    pub fn of_pattern(pattern: &Pattern) -> Arc<Self> {
        Self::new(pattern.id() as i64, Content::Pattern(pattern.clone()))
    }

    pub fn of_residuals(residuals: Residuals) -> Arc<Self> {
        static NEXT: AtomicI64 = AtomicI64::new(-1);
        Self::new(NEXT.fetch_sub(1, Ordering::Relaxed), Content::Residuals(residuals))
    }

    pub fn reference(&self) -> [i64; 3] {
        [REFERENCE, self.id, *PROCESS]
    }

    /// A reference whose check is the pattern's fingerprint. It is the same each time that a script
    /// runs, which a persistent compilation cache needs.
    pub fn repeatable_reference(pattern: &Pattern) -> [i64; 3] {
        [REFERENCE, pattern.id() as i64, pattern.fingerprint() as i64]
    }

    /// The whole pattern, as a saved graph stores it.
    pub fn in_full(pattern: &Pattern) -> Result<Vec<i64>> {
        let mut words = pattern.encoded(0)?;
        words.insert(0, pattern.nnz() as i64);
        Ok(words)
    }

    pub fn pattern(&self) -> Option<&Pattern> {
        if let Content::Pattern(pattern) = &self.content { Some(pattern) } else { None }
    }

    /// The pattern that `words` refer to or hold, with a handle that keeps references to it valid.
    pub fn resolve(ctx: &Context, words: &[i64]) -> Result<(Pattern, Arc<Self>)> {
        let pattern = match *words {
            [REFERENCE, id, check] => {
                let found = Self::find(id).and_then(|handle| handle.pattern().cloned());
                let found = found
                    .filter(|pattern| check == *PROCESS || check == pattern.fingerprint() as i64);
                found.ok_or_else(|| {
                    Error::custom("the graph refers to a pattern of another process, or to one that has expired; export the model to save it")
                })?
            }
            [count, ref encoded @ ..] if count >= 0 => {
                // Operations that hold equal patterns then share their plans and factors.
                let decoded = Pattern::decoded(ctx, encoded, &[count as usize])?.0;
                let handles: Vec<_> =
                    live().range(0..).filter_map(|entry| entry.1.upgrade()).collect();
                handles
                    .iter()
                    .filter_map(|handle| handle.pattern())
                    .find(|&known| *known == decoded)
                    .cloned()
                    .unwrap_or(decoded)
            }
            _ => return Err(Error::custom("the graph's record of a pattern is damaged")),
        };
        let handle = Self::of_pattern(&pattern);
        Ok((pattern, handle))
    }

    pub fn residuals(&self) -> Residuals {
        if let Content::Residuals(residuals) = &self.content {
            residuals.clone()
        } else {
            Residuals::default()
        }
    }

    /// The residuals that `words` refer to. If they have expired there are none, which costs time
    /// and changes no result.
    pub fn residuals_of(words: &[i64]) -> Residuals {
        match *words {
            [REFERENCE, id, check] if check == *PROCESS => {
                Self::find(id).map(|handle| handle.residuals()).unwrap_or_default()
            }
            _ => Residuals::default(),
        }
    }
}

impl Weigh for Handle {
    fn weigh(&self, scale: &mut Scale) {
        self.residuals().weigh(scale);
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let mut live = live();
        // Another thread may have made a new handle for the same pattern.
        if live.get(&self.id).is_some_and(|known| known.strong_count() == 0) {
            live.remove(&self.id);
        }
    }
}
