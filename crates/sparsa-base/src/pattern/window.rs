//! The pattern of sliding-window attention.

use std::ops::Range;

use super::{Lanes, Layout, Pattern};
use crate::error::{Error, Result};
use crate::executor::Context;
use crate::indices::{Indices, Positions, offsets};
use crate::{memory, shape};

/// Which keys a query attends to, by their positions in the sequence.
#[derive(Debug, Clone, Copy)]
pub struct SlidingWindow {
    /// How many positions before its own a query sees.
    pub left: usize,
    /// How many positions after its own a query sees. With 0 the whole mask is causal.
    pub right: usize,
    /// The first positions, which every query sees and whose queries see every key.
    pub global_tokens: usize,
}

impl SlidingWindow {
    /// The global keys and then the other keys, out of `keys`, that the query at `position` sees.
    fn visible(self, position: usize, keys: usize) -> [Range<usize>; 2] {
        let is_global = position < self.global_tokens;
        let end = match is_global && self.right > 0 {
            true => keys,
            false => keys.min(position.saturating_add(self.right).saturating_add(1)),
        };
        let globals = self.global_tokens.min(end);
        [0..globals, position.saturating_sub(self.left).max(globals)..end]
    }
}

impl Pattern {
    /// The CSR pattern of `queries × keys` for a window, where the queries are the last positions.
    pub fn window(
        ctx: &Context,
        queries: usize,
        keys: usize,
        window: SlidingWindow,
    ) -> Result<Self> {
        shape::check(&[queries, keys])?;
        let Some(first) = keys.checked_sub(queries) else {
            return Err(Error::value("n", queries, format!("it must be at most m, {keys}")));
        };
        memory::check(queries as f64, 32)?;
        let run = |nth: usize| window.visible(first + nth / 2, keys)[nth % 2].clone();
        let count: f64 = (0..2 * queries).map(|nth| run(nth).len() as f64).sum();
        memory::check(count, 8)?;
        let run_offsets = offsets::of_lengths(2 * queries, |nth| run(nth).len())?;
        let starts = Indices::tabulate(ctx, 2 * queries, keys, |nth| run(nth).start)?;
        let rows =
            Indices::tabulate(ctx, queries + 1, count as usize, |row| run_offsets.at(2 * row))?;
        let columns = Positions::Runs { starts, offsets: run_offsets }.listed(ctx, keys)?;
        Self::from_lanes(
            &[queries, keys],
            Layout::Csr.into(),
            Lanes::new(ctx, [rows, columns], keys)?,
        )
    }
}
