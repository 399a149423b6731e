//! Caches. Each belongs to an owner, usually a pattern, and all share one budget in bytes.
//!
//! An entry dies with its owner, or when the budget needs its room. The least recently used go
//! first, and those that were never needed a second time get only a small share. Nothing that is
//! cached ever changes a result.

mod budget;
mod memo;
mod table;
mod weigh;

pub use budget::{clear, grew, set_budget, size};
pub use memo::{Memo, Memos};
pub use table::{Cache, Cacheable, Key, mix};
pub use weigh::{Scale, Weigh};
