//! Panels: runs of lanes that share most of their indices, as in a band or in blocks, and so can be
//! computed as dense matrices.

use std::ops::Range;

use super::Lanes;
use crate::cache::{Scale, Weigh};
use crate::error::Result;
use crate::executor::{Context, parts};
use crate::indices::{Indices, offsets};
use crate::memory;

/// How many lanes a panel has.
pub const PANEL: usize = 32;
/// Panels pay if their density is at least one over this number.
const THINNEST: usize = 3;

/// The panels of a matrix: for each run of [`PANEL`] lanes, the indices that occur in it.
#[derive(Debug)]
pub struct Panels {
    /// For each panel, the indices that any of its lanes has, in rising order.
    indices: Vec<Vec<u32>>,
    /// For each of those indices, a bit for each lane of the panel that lacks it.
    gaps: Vec<Vec<u32>>,
    /// For each entry, where its index is among those of its panel.
    places: Vec<u32>,
}

impl Panels {
    /// The panels of `lanes`, or `None` if they would be mostly empty or a lane has an index twice.
    pub fn new(ctx: &Context, lanes: &Lanes) -> Result<Option<Self>> {
        let (Indices::Narrow(all), count) = (lanes.indices(), lanes.count().div_ceil(PANEL)) else {
            return Ok(None);
        };
        if THINNEST * lanes.count() < PANEL {
            return Ok(None);
        }
        let entries = |panels: &Range<usize>| {
            let lane = |panel: usize| lanes.count().min(panel * PANEL);
            offsets::span(lanes.offsets(), &(lane(panels.start)..lane(panels.end)))
        };
        // Most patterns are too thin, which a sample shows.
        let (mut held, mut room) = (0, 0);
        for panel in (0..count).skip(count / 16).step_by(count / 8 + 1) {
            let mut own = memory::collected(all[entries(&(panel..panel + 1))].iter().copied())?;
            held += own.len();
            own.sort_unstable();
            own.dedup();
            room += own.len() * PANEL;
        }
        if held == 0
            || room > THINNEST * held
            || !offsets::are_increasing(ctx, lanes.offsets(), lanes.indices())
        {
            return Ok(None);
        }

        let (mut places, tasks) =
            (memory::cleared::<u32>(ctx, lanes.len())?, ctx.split(count, 2 * lanes.len()));
        let shares = parts(&mut places, tasks.iter().map(entries).collect(), 1);
        let found = ctx.map(tasks.iter().cloned().zip(shares), |(panels, (_, mut places))| {
            // For each index, one more than its place in the present panel, or 0.
            let mut marks = memory::zeroed::<u32>(lanes.extent())?;
            let each = panels.map(|panel| -> Result<_> {
                let (own, mut distinct) = (&all[entries(&(panel..panel + 1))], Vec::new());
                for &index in own {
                    if std::mem::replace(&mut marks[index as usize], 1) == 0 {
                        memory::push(&mut distinct, index)?;
                    }
                }
                distinct.sort_unstable();
                (1..)
                    .zip(&distinct)
                    .for_each(|(mark, &index): (_, &u32)| marks[index as usize] = mark);
                let places = places.split_off_mut(..own.len()).unwrap_or_default();
                places
                    .iter_mut()
                    .zip(own)
                    .for_each(|(place, &index)| *place = marks[index as usize] - 1);
                distinct.iter().for_each(|&index| marks[index as usize] = 0);
                let members = panel * PANEL..lanes.count().min((panel + 1) * PANEL);
                let (mut gaps, mut places) = (Vec::new(), places.iter());
                memory::resize(&mut gaps, distinct.len(), u32::MAX >> (PANEL - members.len()))?;
                for (nth, lane) in members.enumerate() {
                    let own = places.by_ref().take(lanes.range(lane).len());
                    own.for_each(|&place| gaps[place as usize] &= !(1 << nth));
                }
                Ok((distinct, gaps))
            });
            let mut found = memory::reserved(each.len())?;
            for distinct in each {
                found.push(distinct?);
            }
            Ok(found)
        })?;
        let mut both = (memory::reserved(count)?, memory::reserved(count)?);
        both.extend(found.into_iter().flatten());
        let (indices, gaps): (Vec<Vec<u32>>, _) = both;
        let room = indices.iter().map(Vec::len).sum::<usize>() * PANEL;
        crate::cache::grew(4 * places.len());
        Ok((room <= THINNEST * lanes.len()).then_some(Self { indices, gaps, places }))
    }

    /// The indices that occur in a panel, in increasing order.
    #[inline]
    pub fn indices(&self, panel: usize) -> &[u32] {
        &self.indices[panel]
    }

    /// For each of a panel's [indices](Self::indices), a bit for each of its lanes that lacks it.
    #[inline]
    pub fn gaps(&self, panel: usize) -> &[u32] {
        &self.gaps[panel]
    }

    /// For each of `entries`, the position of its index among those of its panel.
    #[inline]
    pub fn places(&self, entries: Range<usize>) -> &[u32] {
        &self.places[entries]
    }
}

impl Weigh for Panels {
    fn weigh(&self, scale: &mut Scale) {
        self.indices[..].weigh(scale);
        self.gaps[..].weigh(scale);
        self.places.weigh(scale);
    }
}
