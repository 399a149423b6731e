//! Statistics of a pattern, computed once, from which SpMM and SDDMM choose the order of the lanes
//! and whether to prefetch.

use std::ops::Range;

use super::Lanes;
use crate::cache::{Scale, Weigh};
use crate::with_indices;

/// Lanes are reordered only within windows of this many, which keeps their entries close together.
pub(crate) const WINDOW: usize = 96;

/// The statistics. They depend on the pattern alone, never on values or threads.
#[derive(Debug, Clone)]
pub(crate) struct Profile {
    /// The lanes sorted by length within each window, if lengths are short and irregular. In that
    /// order the processor predicts where each lane ends; a misprediction costs as much as twenty
    /// entries.
    pub by_length: Option<Schedule>,
    /// The first lane of each supernode, and the lanes outside them, if supernodes hold most
    /// entries. A supernode is three consecutive lanes of one window with the same indices, as in
    /// finite elements with several unknowns at a node.
    pub supernodes: Option<[Schedule; 2]>,
    /// Whether indices have so little locality that the hardware cannot prefetch the dense rows.
    pub scattered: bool,
}

/// An order in which to visit lanes. None repeats, and those of one window precede the next's.
#[derive(Debug, Clone)]
pub(crate) struct Schedule(Vec<u32>);

impl Schedule {
    /// The scheduled lanes in `range`, which must consist of whole windows.
    pub fn within(&self, range: &Range<usize>) -> &[u32] {
        let before = |end: usize| self.0.partition_point(|&lane| (lane as usize) < end);
        &self.0[before(range.start)..before(range.end)]
    }
}

impl Profile {
    pub fn new(lanes: &Lanes) -> Self {
        let listable = u32::try_from(lanes.count()).is_ok();
        Self {
            by_length: listable.then(|| by_length(lanes)).flatten(),
            supernodes: listable.then(|| supernodes(lanes)).flatten(),
            scattered: is_scattered(lanes),
        }
    }
}

fn by_length(lanes: &Lanes) -> Option<Schedule> {
    const LONG: usize = 32;
    // More entries come from main memory, which is quick only when they are read in order.
    const MOST: usize = 1 << 21;
    let count = lanes.count();
    if count < 8 * WINDOW || lanes.len() > MOST.min(LONG * count) {
        return None;
    }
    let lengths: Vec<u8> = (0..count).map(|lane| lanes.range(lane).len().min(LONG) as u8).collect();
    if lengths.windows(2).filter(|pair| pair[0] != pair[1]).count() < count / 2 {
        return None;
    }
    let mut order = vec![0; count];
    for (window, (order, lengths)) in
        order.chunks_mut(WINDOW).zip(lengths.chunks(WINDOW)).enumerate()
    {
        let mut next = [0u8; LONG + 1];
        lengths.iter().for_each(|&length| next[usize::from(length)] += 1);
        next.iter_mut().fold(0, |total, place| total + std::mem::replace(place, total));
        for (lane, &length) in lengths.iter().enumerate() {
            let place = &mut next[usize::from(length)];
            order[usize::from(*place)] = (window * WINDOW + lane) as u32;
            *place += 1;
        }
    }
    Some(Schedule(order))
}

fn supernodes(lanes: &Lanes) -> Option<[Schedule; 2]> {
    if lanes.len() < 8 * lanes.count() {
        return None;
    }
    let repeats = |lane: usize| {
        with_indices!(lanes.indices(), indices => {
            indices[lanes.range(lane)] == indices[lanes.range(lane - 1)]
        })
    };
    // Most patterns have none, which a sample shows.
    let sample = (1..lanes.count()).step_by(lanes.count() / 384 * 6 + 1);
    if 4 * sample.clone().filter(|&lane| repeats(lane)).count() < sample.len() {
        return None;
    }
    let ([mut firsts, mut others], mut lane, mut covered) = ([Vec::new(), Vec::new()], 0, 0);
    while lane < lanes.count() {
        let fits = lane % WINDOW + 3 <= WINDOW && lane + 3 <= lanes.count();
        if fits && repeats(lane + 1) && repeats(lane + 2) {
            firsts.push(lane as u32);
            covered += 3 * lanes.range(lane).len();
            lane += 3;
        } else {
            others.push(lane as u32);
            lane += 1;
        }
    }
    (2 * covered > lanes.len()).then_some([firsts, others].map(Schedule))
}

/// Simulates a small direct-mapped cache, with four dense rows to a line, on a sample of the
/// indices, and says whether most of them miss.
fn is_scattered(lanes: &Lanes) -> bool {
    let sample = lanes.len() / 2..lanes.len().min(lanes.len() / 2 + 2048);
    let mut recent = [usize::MAX; 128];
    let groups = sample.clone().map(|entry| lanes.indices().at(entry) / 4);
    let misses =
        groups.filter(|&group| std::mem::replace(&mut recent[group % 128], group) != group);
    misses.count() > sample.len() / 2
}

impl Weigh for Profile {
    fn weigh(&self, scale: &mut Scale) {
        self.by_length
            .iter()
            .chain(self.supernodes.iter().flatten())
            .for_each(|lanes| lanes.0.weigh(scale));
    }
}
