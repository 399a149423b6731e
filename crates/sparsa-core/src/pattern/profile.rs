//! What a kernel can learn about lanes before it walks them.

use super::Lanes;

/// Lanes are reordered only within windows of this many, which keeps their entries close together.
pub(crate) const WINDOW: usize = 128;

/// Facts that choose how the dense product goes through memory, and never what it computes.
#[derive(Debug, Clone)]
pub(crate) struct Profile {
    /// For each window, its lanes in order of length, if lengths are short and irregular. In that
    /// order the processor predicts where each lane ends; otherwise it pays as much for that
    /// branch as for twenty entries.
    pub order: Option<Vec<u8>>,
    /// Whether entries jump about, so that the processor cannot guess which row comes next.
    pub scattered: bool,
}

impl Profile {
    pub fn new(lanes: &Lanes) -> Self {
        Self { order: by_length(lanes), scattered: is_scattered(lanes) }
    }
}

fn by_length(lanes: &Lanes) -> Option<Vec<u8>> {
    const LONG: usize = 32;
    let count = lanes.count();
    if count < 8 * WINDOW || lanes.len() > LONG * count {
        return None;
    }
    let lengths: Vec<u8> = (0..count).map(|lane| lanes.range(lane).len().min(LONG) as u8).collect();
    if lengths.windows(2).filter(|pair| pair[0] != pair[1]).count() < count / 2 {
        return None;
    }
    let mut order = vec![0; count];
    for (order, lengths) in order.chunks_mut(WINDOW).zip(lengths.chunks(WINDOW)) {
        let mut next = [0u8; LONG + 1];
        lengths.iter().for_each(|&length| next[usize::from(length)] += 1);
        next.iter_mut().fold(0, |total, place| total + std::mem::replace(place, total));
        for (lane, &length) in lengths.iter().enumerate() {
            let place = &mut next[usize::from(length)];
            order[usize::from(*place)] = lane as u8;
            *place += 1;
        }
    }
    Some(order)
}

/// Plays a sample of the entries against a small cache of groups of neighbouring rows.
fn is_scattered(lanes: &Lanes) -> bool {
    let sample = lanes.len() / 2..lanes.len().min(lanes.len() / 2 + 2048);
    let mut recent = [usize::MAX; 128];
    let groups = sample.clone().map(|entry| lanes.indices().at(entry) / 4);
    let misses =
        groups.filter(|&group| std::mem::replace(&mut recent[group % 128], group) != group);
    misses.count() > sample.len() / 2
}
