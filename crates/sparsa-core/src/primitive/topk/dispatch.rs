//! Runs the selection on every line of an array, and writes what [`Chosen`] asks for.

use std::ops::Range;

use sparsa_base::array::Output;
use sparsa_base::element::{DType, Element};
use sparsa_base::error::Result;
use sparsa_base::executor::{Context, parts};
use sparsa_base::indices::offsets;

use super::kernel::{Candidates, Ranked, RankedElement, SparseLine};
use super::{Chosen, Ranking, TopK};
use crate::program::Inputs;

/// Where the data of one line lie, for one batch member and one index of the last axis.
struct Line {
    /// The offset of its first entry in an input with an element for each entry.
    entry: usize,
    /// The offset of its first rank in an input with `k` elements for each line.
    rank: usize,
    /// The offset of the line in the task's part of the output.
    out: usize,
    entries: Range<usize>,
}

impl TopK {
    fn over_lines<U: Element>(
        &self,
        ctx: &Context,
        inner: usize,
        out: &mut [U],
        body: impl Fn(&mut Candidates, Line, &mut [U]) -> Result<()> + Sync,
    ) -> Result<()> {
        let Ranking { offsets, k, .. } = &self.0;
        let by_entry = matches!(self.1, Chosen::Flags | Chosen::Scatter);
        let (entries, ranks) = (offsets::total(offsets), (offsets.len() - 1) * k);
        let start = |line: usize| if by_entry { offsets.at(line) } else { line * k };
        let runs = offsets::split(ctx, offsets, 4 * inner);
        let shares: Vec<_> = runs.iter().map(|run| start(run.start)..start(run.end)).collect();
        let members = out.chunks_exact_mut((start(offsets.len() - 1) * inner).max(1));
        for (member, out) in members.enumerate() {
            ctx.map(runs.iter().zip(parts(out, shares.clone(), inner)), |(run, (share, out))| {
                let mut candidates = Candidates::default();
                out.fill(U::zeroed());
                for (line, column) in
                    run.clone().flat_map(|line| (0..inner).map(move |c| (line, c)))
                {
                    let own = offsets::span(offsets, &(line..line + 1));
                    let line = Line {
                        entry: (member * entries + own.start) * inner + column,
                        rank: (member * ranks + line * k) * inner + column,
                        out: (start(line) - share.start) * inner + column,
                        entries: own,
                    };
                    body(&mut candidates, line, out)?;
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Calls `emit` with each of the first `k` elements of every line of `values`, and the output.
    fn over_ranks<T: Ranked, U: Element>(
        &self,
        ctx: &Context,
        values: &[T],
        inner: usize,
        out: &mut [U],
        emit: impl Fn(&Line, RankedElement, &mut [U]) + Sync,
    ) -> Result<()> {
        let Ranking { ref indices, extent, k, order, .. } = self.0;
        self.over_lines(ctx, inner, out, |candidates, line, out| {
            let entry =
                |nth| (indices.at(line.entries.start + nth), values[line.entry + nth * inner]);
            let sparse = SparseLine { stored: line.entries.len(), extent, entry };
            candidates.with_zeros(sparse, order, k, |pick| emit(&line, pick, out))
        })
    }

    pub(super) fn fill<T: Ranked>(&self, ctx: &Context, inputs: Inputs, out: Output) -> Result<()> {
        let (values, shape) = (inputs.arrays[0].as_slice::<T>()?, inputs.arrays[0].shape());
        let inner = shape[shape.len() - 1];
        match self.1 {
            Chosen::Flags => {
                self.over_lines(ctx, inner, out.into_slice::<T>()?, |candidates, line, out| {
                    let mut set = |nth: usize| out[line.out + nth * inner] = T::ONE;
                    if line.entries.len() <= self.0.k {
                        (0..line.entries.len()).for_each(set);
                        return Ok(());
                    }
                    let own = (0..line.entries.len()).map(|nth| values[line.entry + nth * inner]);
                    candidates.choose(own, self.0.order, self.0.k)?;
                    candidates.entries().for_each(&mut set);
                    Ok(())
                })
            }
            Chosen::Indices(DType::I32) => {
                self.over_ranks(ctx, values, inner, out.into_slice()?, |line, pick, out| {
                    out[line.out + pick.rank * inner] = pick.index as i32;
                })
            }
            Chosen::Indices(_) => {
                self.over_ranks(ctx, values, inner, out.into_slice()?, |line, pick, out| {
                    out[line.out + pick.rank * inner] = pick.index as i64;
                })
            }
            Chosen::Gather | Chosen::Scatter => {
                let moved = inputs.arrays[1].as_slice::<T>()?;
                self.over_ranks(ctx, values, inner, out.into_slice()?, |line, pick, out| {
                    let rank = pick.rank * inner;
                    match (pick.entry.map(|nth| nth * inner), self.1) {
                        (Some(nth), Chosen::Gather) => {
                            out[line.out + rank] = moved[line.entry + nth]
                        }
                        (Some(nth), _) => out[line.out + nth] = moved[line.rank + rank],
                        (None, _) => {}
                    }
                })
            }
        }
    }
}
