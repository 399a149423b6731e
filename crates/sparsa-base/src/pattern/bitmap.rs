//! The positions of a nearly dense matrix as one bit each.

use super::Lanes;
use crate::cache::{Scale, Weigh};
use crate::error::Result;
use crate::executor::Context;
use crate::indices::{Index, offsets};
use crate::{memory, with_indices};

/// Whole bytes for each lane. Bit `k` of byte `b` is set if the lane stores the index `8b + k`. Kernels
/// rely on each lane having as many set bits as entries.
#[derive(Debug)]
pub struct Bitmap {
    bytes: Vec<u8>,
    step: usize,
}

impl Bitmap {
    /// `None` unless the indices of every lane strictly increase.
    pub(super) fn new(ctx: &Context, lanes: &Lanes) -> Result<Option<Self>> {
        if !offsets::are_increasing(ctx, lanes.offsets(), lanes.indices()) {
            return Ok(None);
        }
        let (step, tasks) = (lanes.extent().div_ceil(8), lanes.split(ctx, 1));
        memory::check(lanes.count() as f64, step)?;
        let shares = tasks.iter().map(|task| task.start * step..task.end * step).collect();
        let bytes = memory::filled(ctx, shares, &|task, _, bytes: &mut [u8]| {
            for (lane, bytes) in tasks[task].clone().zip(bytes.chunks_exact_mut(step.max(1))) {
                with_indices!(lanes.indices(), indices => for index in &indices[lanes.range(lane)] {
                    bytes[index.get() / 8] |= 1 << (index.get() % 8);
                });
            }
        })?;
        crate::cache::grew(bytes.len());
        Ok(Some(Self { bytes, step }))
    }

    /// The bytes of one lane.
    #[inline]
    pub fn lane(&self, lane: usize) -> &[u8] {
        &self.bytes[lane * self.step..][..self.step]
    }
}

impl Weigh for Bitmap {
    fn weigh(&self, scale: &mut Scale) {
        self.bytes.weigh(scale);
    }
}
