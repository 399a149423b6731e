//! Caches. Each belongs to an owner, usually a pattern, and all share one budget in bytes.
//!
//! An entry is dropped with its owner, or evicted when the budget is exceeded. The least recently
//! used go first, and entries that were never reused get only a small share. Caching never changes
//! a result.

mod budget;
mod memo;
mod table;
mod weigh;

pub use budget::{clear, grew, set_budget, size};
pub use memo::{Memo, Memos, Slot};
pub use table::{Cache, Cacheable, Key, mix};
pub use weigh::{Scale, Weigh};
