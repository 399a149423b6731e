//! The inner loops of the dense product, over a run of lanes.
//!
//! Each entry names a row of the `cross` operand. One visit to that row serves both things that can
//! be asked: the lane's sum of rows weighted by the values, and the entry's dot product with the
//! lane's `own` row.
#![allow(unsafe_code)]

use std::ops::Range;

use pulp::{Simd, WithSimd};

use super::simd::{Isa, Vectorised, lanes};
use super::tile::Tile;
use crate::indices::{Index, Indices};
use crate::pattern::{Lanes, WINDOW};
use crate::with_indices;

/// How a run goes through memory. None of it changes a result.
#[derive(Clone, Copy)]
pub struct Pace<'a> {
    /// The order in which to take the lanes of each window. Runs are then whole windows.
    pub order: Option<&'a [u8]>,
    /// How many entries ahead to fetch rows of `cross`, or 0.
    pub ahead: usize,
}

/// One run of lanes. Slices other than `cross` cover just that run, and are empty if unused.
pub struct Run<'a, T> {
    pub lanes: &'a Lanes,
    pub range: Range<usize>,
    pub width: usize,
    pub pace: Pace<'a>,
    pub cross: &'a [T],
    /// In lane order.
    pub values: &'a [T],
    pub sums: &'a mut [T],
    pub own: &'a [T],
    /// In lane order.
    pub dots: &'a mut [T],
}

impl<T: Vectorised> Run<'_, T> {
    /// Fills `sums` if `SUM`, and `dots` if `DOT`.
    pub fn compute<const SUM: bool, const DOT: bool>(self, isa: Isa) {
        let (offsets, Range { start, end }) = (self.lanes.offsets(), self.range.clone());
        let (entries, rows) = (offsets.at(start)..offsets.at(end), self.range.len() * self.width);
        // The unchecked accesses below rest on these facts and on the invariants of `Lanes`.
        assert_eq!(self.cross.len(), self.lanes.extent() * self.width);
        assert!(!SUM || (self.values.len() == entries.len() && self.sums.len() == rows));
        assert!(!DOT || (self.dots.len() == entries.len() && self.own.len() == rows));
        let whole = start % WINDOW == 0 && (end % WINDOW == 0 || end == self.lanes.count());
        assert!(self.pace.order.is_none() || whole);
        let order = self.pace.order.map(|order| &order[start..end]);
        match (offsets, self.lanes.indices()) {
            (Indices::Narrow(offsets), Indices::Narrow(indices)) => {
                let turns = Turns { offsets: &offsets[start..=end], order };
                isa.dispatch(Kernel::<_, _, _, SUM, DOT> { run: self, turns, indices });
            }
            (_, indices) => with_indices!(indices, indices => {
                let offsets: Vec<_> = (start..=end).map(|lane| offsets.at(lane) as u64).collect();
                let turns = Turns { offsets: &offsets, order };
                isa.dispatch(Kernel::<_, _, _, SUM, DOT> { run: self, turns, indices });
            }),
        }
    }
}

/// The lanes of a run, in the order in which they are taken.
#[derive(Clone, Copy)]
struct Turns<'a, O> {
    offsets: &'a [O],
    order: Option<&'a [u8]>,
}

impl<O: Index> Turns<'_, O> {
    /// The row, within the run, that comes `turn`-th, and its entries.
    ///
    /// # Safety
    /// `turn` must be below the number of lanes in the run.
    #[inline(always)]
    unsafe fn lane(self, turn: usize) -> (usize, Range<usize>) {
        // SAFETY: the run is whole windows, each of which `order` permutes, and `offsets` has one
        // item more than it has lanes.
        unsafe {
            let row = match self.order {
                Some(order) => turn / WINDOW * WINDOW + usize::from(*order.get_unchecked(turn)),
                None => turn,
            };
            (row, self.offsets.get_unchecked(row).get()..self.offsets.get_unchecked(row + 1).get())
        }
    }
}

struct Kernel<'a, T, O, I, const SUM: bool, const DOT: bool> {
    run: Run<'a, T>,
    turns: Turns<'a, O>,
    /// Of the whole matrix.
    indices: &'a [I],
}

impl<T: Vectorised, O: Index, I: Index, const SUM: bool, const DOT: bool> WithSimd
    for Kernel<'_, T, O, I, SUM, DOT>
{
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        if self.run.width == 1 {
            return self.single();
        }
        let mut start = 0;
        while start < self.run.width {
            let vectors = (self.run.width - start).div_ceil(lanes::<T, S>());
            // The widest tile whose sums, or own row, or both, take at most half the registers.
            macro_rules! widest {
                ($($w:literal)+) => {
                    $(if const {
                        T::TUNED && size_of::<O>() == 4 && !S::IS_SCALAR
                            && 2 * $w * (SUM as usize + DOT as usize) <= S::REGISTER_COUNT
                    } {
                        if vectors >= $w {
                            start += self.tile::<S, $w>(simd, start);
                            continue;
                        }
                    })+
                };
            }
            widest!(16 8 4 3 2);
            start += self.tile::<S, 1>(simd, start);
        }
    }
}

impl<T: Vectorised, O: Index, I: Index, const SUM: bool, const DOT: bool>
    Kernel<'_, T, O, I, SUM, DOT>
{
    /// The values and the dots, as if they covered the whole matrix.
    #[inline(always)]
    fn by_entry(&mut self) -> (*const T, *mut T) {
        let first = self.turns.offsets[0].get();
        (
            self.run.values.as_ptr().wrapping_sub(first),
            self.run.dots.as_mut_ptr().wrapping_sub(first),
        )
    }

    /// Does up to `W` vectors of features from `start`, and returns how many features that was.
    #[inline(always)]
    fn tile<S: Simd, const W: usize>(&mut self, simd: S, start: usize) -> usize {
        let Run { width, pace: Pace { ahead, .. }, .. } = self.run;
        let len = (width - start).min(W * lanes::<T, S>());
        let tile = Tile::<T, S, W>::new(simd, len);
        let (indices, last) = (self.indices.as_ptr(), self.indices.len().saturating_sub(1));
        let ((values, dots), turns) = (self.by_entry(), self.turns);
        let [cross, owns] =
            [self.run.cross, self.run.own].map(|rows| rows.as_ptr().wrapping_add(start));
        let out = self.run.sums.as_mut_ptr().wrapping_add(start);
        for turn in 0..self.run.range.len() {
            // SAFETY: `compute` checked that each slice in use has an item for every entry or a
            // row for every lane; indices are below the extent, and the tile is inside a row.
            unsafe {
                let (row, Range { start: mut entry, end }) = turns.lane(turn);
                let own = if DOT { tile.load(owns.add(row * width)) } else { tile.zeros() };
                macro_rules! fetch_ahead {
                    ($count:expr) => {
                        if ahead != 0 {
                            for later in (0..$count).map(|k| last.min(entry + ahead + k)) {
                                tile.prefetch(cross.add((*indices.add(later)).get() * width));
                            }
                        }
                    };
                }
                // Adds an entry's row to the sums, and gives its products with the own row.
                macro_rules! visit {
                    ($entry:expr, $sums:expr) => {{
                        let other = tile.load(cross.add((*indices.add($entry)).get() * width));
                        if SUM {
                            tile.add_scaled(&mut $sums, *values.wrapping_add($entry), &other);
                        }
                        if DOT { tile.products(&own, &other) } else { other[0] }
                    }};
                }
                let mut sums = tile.zeros();
                // Four entries at a time share the work of reducing their dot products, and keep a
                // narrow tile from waiting on one chain of additions.
                if const { T::TUNED && size_of::<O>() == 4 && (W <= 2 || (W <= 4 && !SUM)) } {
                    let (mut more, any) = ([tile.zeros(); 3], entry + 4 <= end);
                    while entry + 4 <= end {
                        fetch_ahead!(4);
                        let products = [
                            visit!(entry, sums),
                            visit!(entry + 1, more[0]),
                            visit!(entry + 2, more[1]),
                            visit!(entry + 3, more[2]),
                        ];
                        if DOT {
                            let (mut four, to) = (
                                T::sum_four(simd, products),
                                dots.wrapping_add(entry).cast::<[T; 4]>(),
                            );
                            if start != 0 {
                                four = std::array::from_fn(|k| four[k].plus((*to)[k]));
                            }
                            *to = four;
                        }
                        entry += 4;
                    }
                    for v in (0..W).filter(|_| any) {
                        sums[v] = T::add(
                            simd,
                            T::add(simd, sums[v], more[0][v]),
                            T::add(simd, more[1][v], more[2][v]),
                        );
                    }
                }
                while entry < end {
                    fetch_ahead!(1);
                    let products = visit!(entry, sums);
                    if DOT {
                        let dot = T::sum(simd, products);
                        *dots.wrapping_add(entry) =
                            if start == 0 { dot } else { dot.plus(*dots.wrapping_add(entry)) };
                    }
                    entry += 1;
                }
                if SUM {
                    tile.store(out.add(row * width), sums);
                }
            }
        }
        len
    }

    /// Width 1, where there are no features to vectorise over. Vector gathers are no faster here.
    #[inline(always)]
    fn single(&mut self) {
        let ((values, dots), turns, indices) = (self.by_entry(), self.turns, self.indices.as_ptr());
        let (cross, owns, out) = (self.run.cross.as_ptr(), self.run.own, &mut *self.run.sums);
        for turn in 0..self.run.range.len() {
            // SAFETY: the turn is in the run.
            let (row, Range { start: mut entry, end }) = unsafe { turns.lane(turn) };
            let own = if DOT { owns[row] } else { T::ZERO };
            // SAFETY: as in `tile`.
            let visit = |entry: usize, sum: &mut T| unsafe {
                let other = *cross.add((*indices.add(entry)).get());
                if SUM {
                    *sum = sum.plus(other.times(*values.wrapping_add(entry)));
                }
                if DOT {
                    *dots.wrapping_add(entry) = own.times(other);
                }
            };
            let mut sums = [T::ZERO; 4];
            while entry + 4 <= end {
                (0..4).for_each(|k| visit(entry + k, &mut sums[k]));
                entry += 4;
            }
            for k in 0..3 {
                if entry + k == end {
                    break;
                }
                visit(entry + k, &mut sums[0]);
            }
            if SUM {
                out[row] = sums[0].plus(sums[1]).plus(sums[2].plus(sums[3]));
            }
        }
    }
}
