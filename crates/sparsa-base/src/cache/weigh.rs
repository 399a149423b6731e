//! Measuring how much memory a cached value keeps alive.

use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashSet;

/// A counter of bytes, which counts shared memory once.
#[derive(Debug)]
pub struct Scale {
    bytes: usize,
    seen: FxHashSet<usize>,
    /// What has been seen since the last [`Self::take`].
    recent: Vec<usize>,
}

impl Default for Scale {
    /// A scale with capacity for a typical entry.
    fn default() -> Self {
        let seen = FxHashSet::with_capacity_and_hasher(28, Default::default());
        Self { bytes: 0, seen, recent: Vec::with_capacity(28) }
    }
}

impl Scale {
    /// Adds memory that has one owner.
    pub fn add(&mut self, bytes: usize) {
        self.bytes += bytes;
    }

    /// Returns the bytes added since the last call, if `accept` agrees. Otherwise they are
    /// forgotten, so that a later value that shares them counts them again.
    pub(super) fn take(&mut self, accept: impl FnOnce(usize) -> bool) -> Option<usize> {
        let bytes = Some(std::mem::take(&mut self.bytes)).filter(|&bytes| accept(bytes));
        for address in self.recent.drain(..).filter(|_| bytes.is_none()) {
            self.seen.remove(&address);
        }
        bytes
    }
}

/// A value whose memory counts against the budget. Small parts may be left out.
pub trait Weigh {
    /// Adds the memory that this value keeps alive to `scale`.
    fn weigh(&self, scale: &mut Scale);
}

impl<T: Weigh + ?Sized> Weigh for Arc<T> {
    fn weigh(&self, scale: &mut Scale) {
        let address = Self::as_ptr(self).addr();
        if scale.seen.insert(address) {
            scale.recent.push(address);
            (**self).weigh(scale);
        }
    }
}

macro_rules! numbers {
    ($($type:ty),+) => {$(
        impl Weigh for Vec<$type> {
            fn weigh(&self, scale: &mut Scale) {
                scale.add(self.capacity() * size_of::<$type>());
            }
        }
    )+};
}

numbers!(u8, u16, u32, u64, usize, f64);

impl<T: Weigh> Weigh for [T] {
    fn weigh(&self, scale: &mut Scale) {
        self.iter().for_each(|item| item.weigh(scale));
    }
}

impl<T: Weigh, const N: usize> Weigh for [T; N] {
    fn weigh(&self, scale: &mut Scale) {
        self[..].weigh(scale);
    }
}

impl<T: Weigh> Weigh for Option<T> {
    fn weigh(&self, scale: &mut Scale) {
        self.as_slice().weigh(scale);
    }
}

impl<T: Weigh> Weigh for OnceLock<T> {
    fn weigh(&self, scale: &mut Scale) {
        self.get().into_iter().for_each(|item| item.weigh(scale));
    }
}

impl<A: Weigh, B: Weigh> Weigh for (A, B) {
    fn weigh(&self, scale: &mut Scale) {
        self.0.weigh(scale);
        self.1.weigh(scale);
    }
}

impl Weigh for () {
    fn weigh(&self, _: &mut Scale) {}
}
