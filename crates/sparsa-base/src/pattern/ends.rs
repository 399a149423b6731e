//! Where lanes end among blocks of sixteen consecutive entries, as masks for sums in a vector register.

use super::Lanes;
use crate::cache::{Scale, Weigh};
use crate::error::Result;
use crate::indices::Index;
use crate::{memory, with_indices};

/// The masks of each block. Bit `k` stands for its entry `k`. The blocks cover a whole number of
/// [groups](Self::GROUP).
#[derive(Debug)]
pub struct Ends {
    last: Vec<u16>,
    steps: Vec<u16>,
}

impl Ends {
    /// The entries in four blocks.
    pub const GROUP: usize = 64;

    pub(super) fn new(lanes: &Lanes) -> Result<Self> {
        let mut last = memory::zeroed::<u16>(4 * lanes.len().div_ceil(Self::GROUP))?;
        with_indices!(lanes.offsets(), offsets => {
            // An empty lane marks the end of the lane before it once more.
            let (mut block, mut bits) = (0, 0);
            for entry in offsets.iter().filter_map(|end| end.get().checked_sub(1)) {
                bits = std::hint::select_unpredictable(entry / 16 == block, bits, 0) | 1 << (entry % 16);
                block = entry / 16;
                last[block] = bits;
            }
        });
        let mut steps = Vec::new();
        if lanes.len() < 24 * lanes.count() {
            steps = memory::zeroed(5 * last.len())?;
            let mut is_open = false;
            for (steps, &last) in steps.as_chunks_mut().0.iter_mut().zip(&last) {
                let one = !(last << 1 | 1);
                let two = one & one << 1;
                let four = two & two << 2;
                let first_lane = if is_open { last ^ last.wrapping_sub(1) } else { 0 };
                *steps = [one, two, four, four & four << 4, first_lane];
                is_open = last >> 15 == 0;
            }
        }
        crate::cache::grew(2 * (last.len() + steps.len()));
        Ok(Self { last, steps })
    }

    /// The entries that are the last of their lane. Kernels rely on one set bit for each lane with entries.
    #[inline]
    pub fn last(&self) -> &[u16] {
        &self.last
    }

    /// If lanes are short, the masks of a segmented scan: the entries whose lane has the entry 1, 2, 4
    /// and 8 places before them in the block, and those whose lane began in an earlier block.
    #[inline]
    pub fn steps(&self) -> Option<&[[u16; 5]]> {
        (!self.steps.is_empty()).then(|| self.steps.as_chunks().0)
    }
}

impl Weigh for Ends {
    fn weigh(&self, scale: &mut Scale) {
        self.last.weigh(scale);
        self.steps.weigh(scale);
    }
}
