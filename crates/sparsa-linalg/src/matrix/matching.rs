//! Maximum bipartite matching: a row permutation that leaves no structural zero on the diagonal.
//!
//! A matrix without one is singular. Elimination would find that too, but only after paying for the
//! fill.

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_base::pattern::Lanes;

/// The owner of a column that is not matched.
pub(crate) const FREE: usize = usize::MAX;

/// A partial matching of the rows of a square pattern with its columns.
pub(crate) struct Matching<'a> {
    rows: &'a Lanes,
    /// The row of each column.
    pub owners: Vec<usize>,
    pub free_rows: Vec<usize>,
}

impl<'a> Matching<'a> {
    /// The initial matching: each diagonal entry for which `is_usable(row, entry)` holds.
    pub fn diagonal(rows: &'a Lanes, is_usable: impl Fn(usize, usize) -> bool) -> Result<Self> {
        let (order, columns) = (rows.count(), rows.indices());
        let owners = memory::collected((0..order).map(|row| {
            let entry = columns.lower_bound(rows.range(row), row);
            let is_stored = entry < rows.range(row).end && columns.at(entry) == row;
            if is_stored && is_usable(row, entry) { row } else { FREE }
        }))?;
        let mut free_rows = memory::reserved(owners.iter().filter(|&&row| row == FREE).count())?;
        free_rows.extend((0..order).filter(|&row| owners[row] == FREE));
        Ok(Self { rows, owners, free_rows })
    }

    /// Grows to a maximum matching among the usable entries, in `O(entries · √order)` time
    /// (Hopcroft and Karp).
    pub fn maximize(
        &mut self,
        ctx: &Context,
        is_usable: impl Fn(usize, usize) -> bool,
    ) -> Result<()> {
        if self.free_rows.is_empty() {
            return Ok(());
        }
        let Self { rows, owners, free_rows } = self;
        let column = |entry: usize| rows.indices().at(entry);
        // For each column, the number of rows on a shortest alternating path to it, or zero if
        // there is no path.
        let (mut levels, mut queue) =
            (memory::zeroed::<usize>(owners.len())?, memory::reserved(owners.len())?);
        // The current augmenting path: each row, with the entry whose column it would take from the
        // next row.
        let mut path: Vec<(usize, usize)> = Vec::new();
        while !free_rows.is_empty() {
            ctx.check_interrupt()?;
            levels.fill(0);
            queue.clear();
            queue.extend(free_rows.iter().map(|&row| (row, 1)));
            let (mut next, mut reached) = (0, 0);
            while let Some(&(row, level)) = queue.get(next) {
                for entry in rows.range(row) {
                    if levels[column(entry)] == 0 && is_usable(row, entry) {
                        levels[column(entry)] = level;
                        match owners[column(entry)] {
                            FREE => reached += 1,
                            owner => queue.push((owner, level + 1)),
                        }
                    }
                }
                next += 1;
            }
            if reached == 0 {
                break;
            }
            memory::reserve(&mut path, queue[queue.len() - 1].1)?;
            // Augment along disjoint paths that go up one level per step. A visited column loses
            // its level.
            free_rows.retain(|&start| {
                path.push((start, rows.range(start).start));
                while let Some(&(row, from)) = path.last() {
                    let level = path.len();
                    let is_next =
                        |&entry: &usize| levels[column(entry)] == level && is_usable(row, entry);
                    let Some(entry) = (from..rows.range(row).end).find(is_next) else {
                        path.pop();
                        continue;
                    };
                    (path[level - 1].1, levels[column(entry)]) = (entry, 0);
                    match owners[column(entry)] {
                        FREE => {
                            path.drain(..).for_each(|(row, entry)| owners[column(entry)] = row);
                            return false;
                        }
                        owner => path.push((owner, rows.range(owner).start)),
                    }
                }
                true
            });
        }
        Ok(())
    }
}

/// A perfect matching of a square pattern, as the row of each column, if one exists.
pub(crate) fn structural(ctx: &Context, rows: &Lanes) -> Result<Option<Vec<usize>>> {
    let mut matching = Matching::diagonal(rows, |_, _| true)?;
    matching.maximize(ctx, |_, _| true)?;
    Ok(matching.free_rows.is_empty().then_some(matching.owners))
}
