//! The positions of a nearly dense matrix as one bit each.

use super::Lanes;
use crate::cache::{Scale, Weigh};
use crate::error::Result;
use crate::executor::Context;
use crate::indices::{Index, offsets};
use crate::{memory, with_indices};

/// Whole words for each lane. Bit `k` of word `w` is set if the lane stores the index `64w + k`. Kernels
/// rely on each lane having as many set bits as entries.
#[derive(Debug)]
pub struct Bitmap {
    words: Vec<u64>,
    step: usize,
}

impl Bitmap {
    /// `None` unless the indices of every lane strictly increase.
    pub(super) fn new(ctx: &Context, lanes: &Lanes) -> Result<Option<Self>> {
        if !offsets::are_increasing(ctx, lanes.offsets(), lanes.indices()) {
            return Ok(None);
        }
        let (step, tasks) = (lanes.extent().div_ceil(64), lanes.split(ctx, 1));
        memory::check(lanes.count() as f64, 8 * step)?;
        let shares = tasks.iter().map(|task| task.start * step..task.end * step).collect();
        let words = memory::filled(ctx, shares, &|task, _, words: &mut [u64]| {
            for (lane, words) in tasks[task].clone().zip(words.chunks_exact_mut(step.max(1))) {
                with_indices!(lanes.indices(), indices => for index in &indices[lanes.range(lane)] {
                    words[index.get() / 64] |= 1 << (index.get() % 64);
                });
            }
        })?;
        crate::cache::grew(size_of_val(&words[..]));
        Ok(Some(Self { words, step }))
    }

    /// The words of one lane.
    #[inline]
    pub fn lane(&self, lane: usize) -> &[u64] {
        &self.words[lane * self.step..][..self.step]
    }
}

impl Weigh for Bitmap {
    fn weigh(&self, scale: &mut Scale) {
        self.words.weigh(scale);
    }
}
