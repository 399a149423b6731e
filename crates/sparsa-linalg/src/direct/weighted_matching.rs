//! Maximum-weight bipartite matching: the row order that puts the largest entries on the diagonal.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::Field;

use crate::matrix::matching::{FREE, Matching};
use crate::matrix::scaling::exponent;
use crate::matrix::square::entries;
use crate::matrix::view::Matrix;

/// The row order that maximises the product of the diagonal, with each entry rounded to a power of
/// two. Scaling rows or columns by powers of two does not change which order is best.
pub(super) struct Weighted {
    /// The row of each column.
    pub rows: Vec<usize>,
    /// The binary exponents of row and column scales that bring the matched entries near 1 and
    /// leave no entry much larger (Olschowka and Neumaier).
    pub exponents: [Vec<i64>; 2],
}

/// Finds the maximum-weight matching by the Hungarian method, augmenting from all free rows at
/// once. `None` if the nonzero entries have no perfect matching.
pub(super) fn weighted<T: Field>(ctx: &Context, matrix: Matrix<T>) -> Result<Option<Weighted>> {
    /// The weight of a zero entry. A sum that includes it stays far below every other sum.
    const ZERO: i64 = i64::MIN / 4;
    let (rows, order) = (matrix.square.rows(false)?, matrix.square.order());
    let column = |entry: usize| rows.indices().at(entry);
    let (mut weights, mut exponents) = (
        memory::reserved(rows.len())?,
        [memory::zeroed::<i64>(order)?, memory::collected(std::iter::repeat_n(-ZERO, order))?],
    );
    for row in 0..order {
        // The diagonal wins near ties, since the identity order reuses the analysis of the pattern.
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
        // Update the dual variables, so that every shortest path has zero slack.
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

    use super::*;
    use crate::matrix::matching::structural;
    use crate::matrix::square::SquarePattern;

    /// The largest sum of weights over the matchings of the rows from `row` on with the columns
    /// that are not `taken`.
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
            // Undo the bonus that the matching gives to diagonal entries.
            let value =
                |&[i, j]: &[usize; 2]| ((weights[i][j].unwrap() - i64::from(i == j)) as f64).exp2();
            let values: Vec<_> = positions.iter().map(value).collect();
            let square = SquarePattern::of(&ctx, order, positions.len(), |slot| positions[slot])?;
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
