//! Bipartite matchings: orders of the rows that leave no gap on the diagonal. A matrix without one has no inverse.
//!
//! Elimination also finds that there is none, but only after it has paid for the fill.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_base::pattern::Lanes;
use sparsa_core::field::Field;

use crate::matrix::Matrix;
use crate::scales::exponent;
use crate::square::entries;

const FREE: usize = usize::MAX;

/// A partial matching of the rows of a square pattern with its columns.
struct Matching<'a> {
    rows: &'a Lanes,
    /// The row of each column.
    owners: Vec<usize>,
    free_rows: Vec<usize>,
}

impl<'a> Matching<'a> {
    /// Starts from the diagonal, wherever that `is_usable`. The predicate gets a row and the number of an entry.
    fn diagonal(rows: &'a Lanes, is_usable: impl Fn(usize, usize) -> bool) -> Result<Self> {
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

    /// Grows to a maximum matching among the usable entries, in `O(entries · √order)` time (Hopcroft and Karp).
    fn maximize(&mut self, ctx: &Context, is_usable: impl Fn(usize, usize) -> bool) -> Result<()> {
        if self.free_rows.is_empty() {
            return Ok(());
        }
        let Self { rows, owners, free_rows } = self;
        let column = |entry: usize| rows.indices().at(entry);
        // For each column, how many rows lie on a shortest alternating path to it. Zero is for none.
        let (mut levels, mut queue) =
            (memory::zeroed::<usize>(owners.len())?, memory::reserved(owners.len())?);
        // Rows, each with the entry whose column it would take from the next.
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
            // Disjoint paths that rise by one level in each step. A column that has been tried loses its level.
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

/// For each column of a square pattern, a row of its own among its entries, if there are such.
pub(super) fn structural(ctx: &Context, rows: &Lanes) -> Result<Option<Vec<usize>>> {
    let mut matching = Matching::diagonal(rows, |_, _| true)?;
    matching.maximize(ctx, |_, _| true)?;
    Ok(matching.free_rows.is_empty().then_some(matching.owners))
}

/// The order of the rows that gives the diagonal the largest product, to within the rounding of each entry to a
/// power of two. No scaling of the rows or columns by powers of two changes that product's rank among the others.
pub(super) struct Weighted {
    /// The row of each column.
    pub rows: Vec<usize>,
    /// The binary exponents of scales for the rows and the columns, which bring that diagonal near 1 and leave no
    /// entry much larger (Olschowka and Neumaier).
    pub exponents: [Vec<i64>; 2],
}

/// By the Hungarian method, with all free rows at once. None if the entries that are not zero have no matching.
pub(super) fn weighted<T: Field>(ctx: &Context, matrix: Matrix<T>) -> Result<Option<Weighted>> {
    /// The weight of a zero. Sums with it stay far below all others.
    const ZERO: i64 = i64::MIN / 4;
    let (rows, order) = (matrix.square.rows(false)?, matrix.square.order());
    let column = |entry: usize| rows.indices().at(entry);
    let (mut weights, mut exponents) = (
        memory::reserved(rows.len())?,
        [memory::zeroed::<i64>(order)?, memory::collected(std::iter::repeat_n(-ZERO, order))?],
    );
    for row in 0..order {
        // The diagonal wins near ties, since that order shares the analysis of the pattern itself.
        weights.extend(entries(rows, row).map(|(column, slot)| match matrix.values[slot].size() {
            0.0 => ZERO,
            size => exponent(size) + i64::from(column == row),
        }));
        exponents[0][row] =
            -weights[rows.range(row)].iter().fold(-2048, |most, &own| own.max(most));
        for entry in rows.range(row) {
            let own = -(weights[entry] + exponents[0][row]);
            exponents[1][column(entry)] = own.min(exponents[1][column(entry)]);
        }
    }
    // By how many bits a scaled entry is below 1. It is never negative, and zero on the matching.
    let slack = |exponents: &[Vec<i64>; 2], row: usize, entry: usize| {
        (weights[entry] != ZERO)
            .then(|| -(weights[entry] + exponents[0][row] + exponents[1][column(entry)]))
    };
    let mut matching =
        Matching::diagonal(rows, |row, entry| slack(&exponents, row, entry) == Some(0))?;
    let (mut distances, mut settled) = (memory::zeroed::<i64>(order)?, memory::reserved(order)?);
    loop {
        matching.maximize(ctx, |row, entry| slack(&exponents, row, entry) == Some(0))?;
        let Matching { owners, free_rows, .. } = &matching;
        if free_rows.is_empty() {
            return Ok(Some(Weighted { rows: matching.owners, exponents }));
        }
        // Dijkstra's search from the free rows, until it has reached all free columns.
        let (mut heap, mut left, mut farthest) = (BinaryHeap::new(), free_rows.len(), 0);
        let visit = |heap: &mut BinaryHeap<_>, distances: &mut [i64], row: usize, distance: i64| {
            let bytes = (16 * (heap.len() + rows.range(row).len())) as f64;
            heap.try_reserve(rows.range(row).len()).map_err(|_| memory::exhausted(bytes))?;
            for entry in rows.range(row) {
                if let Some(slack) = slack(&exponents, row, entry)
                    && distance + slack < distances[column(entry)]
                {
                    distances[column(entry)] = distance + slack;
                    heap.push(Reverse((distance + slack, column(entry))));
                }
            }
            Result::<()>::Ok(())
        };
        distances.fill(i64::MAX);
        free_rows.iter().try_for_each(|&row| visit(&mut heap, &mut distances, row, 0))?;
        while left > 0 {
            let Some(Reverse((distance, column))) = heap.pop() else { return Ok(None) };
            if distance == distances[column] {
                settled.push(column);
                farthest = distance;
                match owners[column] {
                    FREE => left -= 1,
                    owner => visit(&mut heap, &mut distances, owner, distance)?,
                }
            }
        }
        // This takes the slack out of every shortest path.
        free_rows.iter().for_each(|&row| exponents[0][row] += farthest);
        for column in settled.drain(..) {
            exponents[1][column] -= farthest - distances[column];
            if let Some(own) = exponents[0].get_mut(owners[column]) {
                *own += farthest - distances[column];
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::super::square::Square;
    use super::*;

    /// The largest sum of weights over the matchings of the rows from `row` on with the columns that are not `taken`.
    fn best(weights: &[Vec<Option<i64>>], row: usize, taken: usize) -> Option<i64> {
        let Some(own) = weights.get(row) else { return Some(0) };
        let free = (0..own.len()).filter(|column| taken >> column & 1 == 0);
        free.filter_map(|column| Some(own[column]? + best(weights, row + 1, taken | 1 << column)?))
            .max()
    }

    #[test]
    fn matchings_agree_with_a_search_of_all_permutations() -> Result<()> {
        let (ctx, mut rng) = (Context::alone(), StdRng::seed_from_u64(0));
        for _ in 0..1000 {
            let order = rng.random_range(1..8);
            let mut weight = |_| rng.random_bool(0.45).then(|| rng.random_range(-60..60i64));
            let weights: Vec<Vec<_>> =
                (0..order).map(|_| (0..order).map(&mut weight).collect()).collect();
            let positions: Vec<_> = (0..order * order)
                .map(|k| [k / order, k % order])
                .filter(|&[i, j]| weights[i][j].is_some())
                .collect();
            // This takes back the favour that the diagonal gets.
            let value =
                |&[i, j]: &[usize; 2]| ((weights[i][j].unwrap() - i64::from(i == j)) as f64).exp2();
            let values: Vec<_> = positions.iter().map(value).collect();
            let square = Square::of(&ctx, order, positions.len(), |slot| positions[slot])?;
            let total = |rows: &[usize]| {
                rows.iter().enumerate().map(|(column, &row)| weights[row][column].unwrap()).sum()
            };
            let (expected, found) = (
                best(&weights, 0, 0),
                weighted(&ctx, Matrix { square: &square, values: &values, member: None })?,
            );
            assert_eq!(found.as_ref().map(|found| total(&found.rows)), expected);
            assert_eq!(
                structural(&ctx, square.rows(false)?)?.map(|rows| total(&rows)).is_some(),
                expected.is_some()
            );
            if let Some(Weighted { rows, exponents }) = found {
                for &[i, j] in &positions {
                    let scaled = weights[i][j].unwrap() + exponents[0][i] + exponents[1][j];
                    assert!(scaled == 0 || (scaled < 0 && rows[j] != i));
                }
            }
        }
        Ok(())
    }
}
