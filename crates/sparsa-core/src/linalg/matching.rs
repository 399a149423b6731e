//! An order of the rows that leaves no gap on the diagonal. A pattern without one has no inverse.

use crate::error::Result;
use crate::executor::Context;
use crate::memory;
use crate::pattern::Lanes;

const FREE: usize = usize::MAX;

/// For each column of a square pattern, a row of its own among its entries, if there are such.
///
/// Elimination also finds that there are none, but only after it has paid for the fill.
pub(super) fn matching(ctx: &Context, rows: &Lanes) -> Result<Option<Vec<usize>>> {
    let (order, columns) = (rows.count(), rows.indices());
    let mut owners = memory::reserved(order)?;
    owners.extend((0..order).map(|row| {
        let found = columns.lower_bound(rows.range(row), row);
        if found < rows.range(row).end && columns.at(found) == row { row } else { FREE }
    }));
    let mut waiting = memory::reserved(owners.iter().filter(|&&row| row == FREE).count())?;
    waiting.extend((0..order).filter(|&row| owners[row] == FREE));
    // A column never becomes free again, so each row is searched for a free one only once.
    let (mut searched, mut visited) = (memory::zeroed(order)?, memory::zeroed::<usize>(order)?);
    // Rows, each with the entry whose column it would take from the next.
    let mut path: Vec<(usize, usize)> = Vec::new();
    for (round, start) in (1..).zip(waiting) {
        if round % 1024 == 0 {
            ctx.check_interrupt()?;
        }
        let mut row = start;
        loop {
            let entries = rows.range(row);
            let unsearched = entries.start + searched[row]..entries.end;
            let free = unsearched.into_iter().find(|&entry| owners[columns.at(entry)] == FREE);
            searched[row] = free.unwrap_or(entries.end) - entries.start;
            memory::reserve(&mut path, 1)?;
            path.push((row, free.unwrap_or(entries.start)));
            if free.is_some() {
                break;
            }
            row = loop {
                let Some((row, entry)) = path.last_mut() else { return Ok(None) };
                match (*entry..rows.range(*row).end).find(|&e| visited[columns.at(e)] != round) {
                    Some(next) => {
                        (*entry, visited[columns.at(next)]) = (next, round);
                        break owners[columns.at(next)];
                    }
                    None => path.pop(),
                };
            };
        }
        for (row, entry) in path.drain(..) {
            owners[columns.at(entry)] = row;
        }
    }
    Ok(Some(owners))
}
