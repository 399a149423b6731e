//! Data that a front end attaches to a plan, such as a copy of its indices on another device.

use std::any::Any;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

/// A slot that all copies of one plan share, and that is freed with the last of them.
///
/// Two live plans with the same slot compute the same thing, so its address identifies them. Its
/// content must not hold the plan, and does not count towards the budget of the host's caches.
pub type Memo = Arc<Slot>;

/// The storage behind a [`Memo`].
#[derive(Debug, Default)]
pub struct Slot {
    /// The data that the front end has attached.
    pub content: OnceLock<Box<dyn Any + Send + Sync>>,
}

#[derive(Debug)]
struct Variant {
    key: Vec<usize>,
    numbers: Option<Weak<Vec<f64>>>,
    memo: Memo,
}

/// The memos of the plans that are built on one index structure.
#[derive(Debug, Default)]
pub struct Memos(Mutex<Vec<Variant>>);

impl Memos {
    /// The memo of the plan that is identified by `key` and by the address of the array `numbers`.
    pub fn get(&self, key: &[usize], numbers: Option<&Arc<Vec<f64>>>) -> Memo {
        let mut variants = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        variants.retain(|variant| variant.numbers.as_ref().is_none_or(|n| n.strong_count() > 0));
        let found = variants.iter().find(|variant| {
            variant.key == key
                && variant.numbers.as_ref().map(Weak::as_ptr) == numbers.map(Arc::as_ptr)
        });
        found.map(|variant| variant.memo.clone()).unwrap_or_else(|| {
            let (numbers, memo) = (numbers.map(Arc::downgrade), Memo::default());
            variants.push(Variant { key: key.to_vec(), numbers, memo: memo.clone() });
            memo
        })
    }
}
