//! The Schur complement that a front passes to its parent, and its addition to the parent's front.

use std::ops::Range;

use super::room::Room;
use crate::number::Number;

/// Runs of rows are added as slices if they are this long on average.
const LONG_RUN: usize = 8;

/// The Schur complement of a front: its delayed rows and columns, and then those below its node.
pub(super) struct Update<T> {
    pub node: usize,
    /// The places of the delayed rows and columns.
    pub delayed: Vec<[u32; 2]>,
    /// The delayed columns.
    pub left: Vec<T>,
    /// The other columns, which start `stride` apart. The update is at the end of each.
    pub rest: Room<T>,
    pub stride: usize,
}

/// Where the rows of an update go in the front of its parent.
#[derive(Default)]
pub(super) struct Targets {
    places: Vec<u32>,
    /// The ends of the runs of consecutive places, if those are long.
    ends: Vec<u32>,
}

impl Targets {
    #[inline]
    pub fn set(&mut self, delayed: Range<u32>, others: impl Iterator<Item = u32>) {
        let Self { places, ends } = self;
        places.clear();
        places.extend(delayed);
        places.extend(others);
        ends.clear();
        if places.len() >= 4 * LONG_RUN {
            ends.extend(
                (1..)
                    .zip(places.windows(2))
                    .filter(|(_, pair)| pair[1] != pair[0] + 1)
                    .map(|end| end.0),
            );
            ends.push(places.len() as u32);
            ends.truncate(if ends.len() * LONG_RUN <= places.len() { ends.len() } else { 0 });
        }
    }
}

/// Some consecutive columns of a front.
pub(super) struct Strip<'a, T> {
    pub values: &'a mut [T],
    pub columns: Range<usize>,
    /// The rows of the front that each column holds.
    pub rows: Range<usize>,
}

impl<T: Number> Update<T> {
    /// Adds what lies in `strip`, or with `is_lower` in its lower triangle.
    #[inline(always)]
    pub fn add_to(&self, strip: &mut Strip<T>, Targets { places, ends }: &Targets, is_lower: bool) {
        let (len, delayed, height, top) =
            (places.len(), self.delayed.len(), strip.rows.len(), strip.rows.start);
        let [first, last] = [strip.columns.start, strip.columns.end]
            .map(|end| places.partition_point(|&place| (place as usize) < end));
        let (rest, mut ends) = (self.rest.values(), &ends[..]);
        for k in first..last {
            let mut row = if is_lower { k } else { 0 };
            let mut column = match k.checked_sub(delayed) {
                Some(own) => {
                    &rest[..(own + 1) * self.stride][(own + 1) * self.stride - (len - row)..]
                }
                None => &self.left[k * len + row..(k + 1) * len],
            };
            let target =
                &mut strip.values[(places[k] as usize - strip.columns.start) * height..][..height];
            if ends.is_empty() {
                places[row..]
                    .iter()
                    .zip(column)
                    .for_each(|(&place, &value)| target[place as usize - top] += value);
                continue;
            }
            while ends[0] as usize <= row {
                ends = &ends[1..];
            }
            for &end in ends {
                let run = column.split_off(..end as usize - row).unwrap_or_default();
                let sums = &mut target[places[row] as usize - top..][..run.len()];
                let ((sums, last_sums), (run, last)) =
                    (sums.as_chunks_mut::<4>(), run.as_chunks::<4>());
                sums.iter_mut()
                    .zip(run)
                    .for_each(|(sums, run)| *sums = std::array::from_fn(|k| sums[k] + run[k]));
                last_sums.iter_mut().zip(last).for_each(|(sum, &value)| *sum += value);
                row = end as usize;
            }
        }
    }
}
