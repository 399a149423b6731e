//! The device form of top-k, which sorts the candidates of all lines at once.

use sparsa_base::error::Result;
use sparsa_base::indices::{Indices, offsets};
use sparsa_base::memory;

use super::kernel::Order;
use super::{Chosen, Ranking};
use crate::program::DeviceForm;
use crate::program::device::IndexArray;

pub(super) fn form(ranking: &Ranking, chosen: Chosen) -> DeviceForm {
    let (count, stored) = (ranking.offsets.len() - 1, offsets::total(&ranking.offsets));
    let zeros = if chosen == Chosen::Flags { 0 } else { ranking.k };
    let most = stored.saturating_add(count.saturating_mul(zeros));
    let bounds = [count, stored + 1, ranking.extent, most];
    let [lines, entries, indices, ranks] = std::array::from_fn(|nth| {
        let (own, memo) = (ranking.clone(), ranking.memos.get(&[nth, zeros], None));
        IndexArray::of(bounds[nth], memo, move |_| {
            Indices::from_slice(&own.listed(zeros, nth)?, bounds[nth])
        })
    });
    let gives = match chosen {
        Chosen::Flags => "flags",
        Chosen::Indices(dtype) => dtype.name(),
        Chosen::Gather => "gather",
        Chosen::Scatter => "scatter",
    };
    let (descending, nan_first) =
        (ranking.order == Order::Descending, ranking.order != Order::Ascending);
    DeviceForm::TopK { lines, entries, indices, ranks, descending, nan_first, gives }
}

impl Ranking {
    /// The `nth` array of the form, where the first so many unstored `zeros` of each line are candidates.
    fn listed(&self, zeros: usize, nth: usize) -> Result<Vec<usize>> {
        let (mut list, mut candidates) = (Vec::new(), 0);
        for line in 0..self.offsets.len() - 1 {
            let own = offsets::span(&self.offsets, &(line..line + 1));
            let mut left = zeros.min(self.extent - own.len());
            let (mut entry, mut index) = (own.start, 0);
            for rank in 0..own.len() + left {
                let next = if entry < own.end { self.indices.at(entry) } else { self.extent };
                let is_zero = left > 0 && index < next;
                let fields = match is_zero {
                    true => [line, self.indices.len(), index, candidates],
                    false => [line, entry, next, candidates],
                };
                if nth < 3 || rank < self.k {
                    memory::push(&mut list, fields[nth])?;
                }
                (entry, left) = (entry + usize::from(!is_zero), left - usize::from(is_zero));
                (index, candidates) = (fields[2] + 1, candidates + 1);
            }
        }
        Ok(list)
    }
}
