//! Renumbering a matrix whose entries lie far from its diagonal, as those of a mesh generator's often do.
//!
//! In breadth-first order, a product reads the vector in a narrow window that stays in the cache.

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::indices::{Index, Indices};
use sparsa_base::pattern::Lanes;
use sparsa_base::simd::prefetch::{AHEAD, prefetch};
use sparsa_base::{memory, with_indices};

/// The vectors of a matrix with fewer rows fit in the cache in any order.
const LEAST_ORDER: usize = 1 << 14;

/// The pattern of `P A Pᵀ`.
#[derive(Debug)]
pub(crate) struct Renumbered {
    /// The number of consecutive rows that stay together.
    pub group: usize,
    /// The original row at each place.
    pub order: Vec<u32>,
    pub rows: Lanes,
    /// The original slot of each entry.
    pub slots: Vec<u32>,
}

/// Whether most entries in a sample of the rows are far from the diagonal.
fn is_scattered(rows: &Lanes) -> bool {
    let (order, mut counts) = (rows.count(), [0; 2]);
    for row in (0..order).step_by(order / 257) {
        let columns = rows.range(row).take(64).map(|entry| rows.indices().at(entry));
        columns.for_each(|column| counts[usize::from(column.abs_diff(row) > order / 16)] += 1);
    }
    counts[1] > counts[0]
}

/// The rows in breadth-first order, and the place of each.
fn breadth_first<I: Index>(rows: &Lanes, columns: &[I], group: usize) -> Result<[Vec<u32>; 2]> {
    let mut order = memory::reserved::<u32>(rows.count())?;
    let (mut is_seen, mut roots) =
        (memory::collected(std::iter::repeat_n(false, rows.count()))?, 0..rows.count());
    for next in 0..rows.count() {
        let root = (next == order.len()).then(|| roots.find(|&row| !is_seen[row])).flatten();
        let mut visit = |order: &mut Vec<u32>, row: usize| {
            if !is_seen[row] {
                let first = if group == 1 { row } else { row / group * group };
                is_seen[first..first + group].fill(true);
                order.extend(first as u32..(first + group) as u32);
            }
        };
        root.into_iter().for_each(|root| visit(&mut order, root));
        if let Some(&later) = order.get(next + AHEAD) {
            prefetch(columns.as_ptr().wrapping_add(rows.range(later as usize).start));
        }
        columns[rows.range(order[next] as usize)]
            .iter()
            .for_each(|column| visit(&mut order, column.get()));
    }
    let mut places = memory::zeroed::<u32>(order.len())?;
    order.iter().zip(0..).for_each(|(&row, place)| places[row as usize] = place);
    Ok([order, places])
}

impl Renumbered {
    /// `None` if the given order is good enough. `group` must divide the number of rows.
    pub fn new(ctx: &Context, given: &Lanes, group: usize) -> Result<Option<Self>> {
        let len = given.count();
        if len < LEAST_ORDER || given.len().max(len) >= u32::MAX as usize || !is_scattered(given) {
            return Ok(None);
        }
        let [order, places] =
            with_indices!(given.indices(), columns => breadth_first(given, columns, group))?;
        let (mut starts, mut end) = (memory::reserved(len + 1)?, 0);
        starts.push(0);
        starts.extend(order.iter().map(|&row| {
            end += given.range(row as usize).len() as u32;
            end
        }));
        let (mut columns, mut slots) =
            (memory::zeroed::<u32>(given.len())?, memory::zeroed::<u32>(given.len())?);
        let mut rests = [&mut columns[..], &mut slots[..]];
        let tasks = ctx.split(len, 8 * given.len()).into_iter().map(|share| {
            let count = (starts[share.end] - starts[share.start]) as usize;
            (rests.each_mut().map(|rest| rest.split_off_mut(..count).unwrap_or_default()), share)
        });
        ctx.map(tasks, |([columns, slots], share)| {
            let (mut outs, mut sorted) = (columns.iter_mut().zip(slots), Vec::new());
            with_indices!(given.indices(), indices => for place in share {
                if let Some(&later) = order.get(place + AHEAD) {
                    prefetch(indices.as_ptr().wrapping_add(given.range(later as usize).start));
                }
                let entries = given.range(order[place] as usize);
                memory::reserve(&mut sorted, entries.len())?;
                sorted.extend(entries.map(|entry| u64::from(places[indices[entry].get()]) << 32 | given.slot(entry) as u64));
                sorted.sort_unstable();
                for (both, (column, slot)) in sorted.drain(..).zip(&mut outs) {
                    (*column, *slot) = ((both >> 32) as u32, both as u32);
                }
            });
            Ok(())
        })?;
        let arrays: [Indices; 2] = [starts, columns].map(u32::share);
        Ok(Some(Self { group, order, rows: Lanes::new(ctx, arrays, len)?, slots }))
    }
}
