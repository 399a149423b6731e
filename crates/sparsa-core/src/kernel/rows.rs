//! The inner loops of the dense product, over a run of lanes.
//!
//! Each entry names a row of the `cross` operand. One visit to that row serves both things that can
//! be asked: the lane's sum of rows weighted by the values, and the entry's dot product with the
//! lane's `own` row.
#![allow(unsafe_code)]

use std::ops::Range;

use pulp::{Simd, WithSimd};

use super::simd::{Isa, Tile, Vectorised, lanes};
use crate::indices::Index;
use crate::pattern::Lanes;
use crate::with_indices;

/// One run of lanes. Slices other than `cross` cover just that run, and are empty if unused.
pub struct Run<'a, T> {
    pub lanes: &'a Lanes,
    pub range: Range<usize>,
    pub width: usize,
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
        let offsets = self.lanes.offsets();
        let entries = offsets.at(self.range.start)..offsets.at(self.range.end);
        let rows = self.range.len() * self.width;
        // The unchecked accesses below rest on these lengths and on the invariants of `Lanes`.
        assert_eq!(self.cross.len(), self.lanes.extent() * self.width);
        assert!(!SUM || (self.values.len() == entries.len() && self.sums.len() == rows));
        assert!(!DOT || (self.dots.len() == entries.len() && self.own.len() == rows));
        with_indices!(self.lanes.indices(), indices => {
            let (indices, first) = (&indices[entries.clone()], entries.start);
            isa.dispatch(Kernel::<_, _, SUM, DOT> { run: self, indices, first });
        });
    }
}

struct Kernel<'a, T, I, const SUM: bool, const DOT: bool> {
    run: Run<'a, T>,
    indices: &'a [I],
    /// The number of the run's first entry.
    first: usize,
}

impl<T: Vectorised, I: Index, const SUM: bool, const DOT: bool> WithSimd
    for Kernel<'_, T, I, SUM, DOT>
{
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        if self.run.width == 1 {
            return self.single();
        }
        // Sums, the own row and the loaded row must all stay in registers.
        let tuned = const { T::TUNED && size_of::<I>() == 4 && !S::IS_SCALAR };
        let widest = if tuned { (S::REGISTER_COUNT / 4).min(8) } else { 1 };
        for start in (0..self.run.width).step_by(widest * lanes::<T, S>()) {
            let len = (self.run.width - start).min(widest * lanes::<T, S>());
            macro_rules! by_width {
                ($($w:literal)+) => {
                    match len.div_ceil(lanes::<T, S>()) {
                        $($w if const {
                            T::TUNED && size_of::<I>() == 4 && !S::IS_SCALAR && 4 * $w <= S::REGISTER_COUNT
                        } => self.tile::<S, $w>(simd, start, len),)+
                        _ => self.tile::<S, 1>(simd, start, len),
                    }
                };
            }
            by_width!(2 3 4 5 6 7 8);
        }
    }
}

impl<T: Vectorised, I: Index, const SUM: bool, const DOT: bool> Kernel<'_, T, I, SUM, DOT> {
    /// The features `start..start + len` of every lane.
    #[inline(always)]
    fn tile<S: Simd, const W: usize>(&mut self, simd: S, start: usize, len: usize) {
        let tile = Tile::<T, S, W>::new(simd, len);
        let Run { lanes, width, .. } = self.run;
        let (indices, values, dots) =
            (self.indices.as_ptr(), self.run.values.as_ptr(), self.run.dots.as_mut_ptr());
        let cross = self.run.cross.as_ptr().wrapping_add(start);
        let mut entry = 0;
        for (row, lane) in self.run.range.clone().enumerate() {
            let end = lanes.offsets().at(lane + 1) - self.first;
            // SAFETY: `compute` checked that each slice in use has an item for every entry or a
            // row for every lane; indices are below the extent, and the tile is inside a row.
            unsafe {
                let own = if DOT {
                    tile.load(self.run.own.as_ptr().add(row * width + start))
                } else {
                    tile.zeros()
                };
                macro_rules! visit {
                    ($entry:expr, $sums:expr) => {
                        let other = tile.load(cross.add((*indices.add($entry)).get() * width));
                        if SUM {
                            tile.add_scaled(&mut $sums, *values.add($entry), &other);
                        }
                        if DOT {
                            let dot = T::sum(simd, tile.products(&own, &other));
                            *dots.add($entry) =
                                if start == 0 { dot } else { dot.plus(*dots.add($entry)) };
                        }
                    };
                }
                let mut sums = tile.zeros();
                // A narrow tile would wait on its one chain of additions.
                if W <= 2 && SUM && end - entry >= 16 {
                    let mut more = [tile.zeros(); 3];
                    while entry + 4 <= end {
                        visit!(entry, sums);
                        visit!(entry + 1, more[0]);
                        visit!(entry + 2, more[1]);
                        visit!(entry + 3, more[2]);
                        entry += 4;
                    }
                    for v in 0..W {
                        let halves = [
                            T::add(simd, sums[v], more[0][v]),
                            T::add(simd, more[1][v], more[2][v]),
                        ];
                        sums[v] = T::add(simd, halves[0], halves[1]);
                    }
                }
                while entry < end {
                    visit!(entry, sums);
                    entry += 1;
                }
                if SUM {
                    tile.store(self.run.sums.as_mut_ptr().add(row * width + start), sums);
                }
            }
        }
    }

    /// Width 1, where there are no features to vectorise over.
    #[inline(always)]
    fn single(&mut self) {
        let (indices, values, dots) =
            (self.indices.as_ptr(), self.run.values.as_ptr(), self.run.dots.as_mut_ptr());
        let cross = self.run.cross.as_ptr();
        let mut entry = 0;
        for (row, lane) in self.run.range.clone().enumerate() {
            let end = self.run.lanes.offsets().at(lane + 1) - self.first;
            let own = if DOT { self.run.own[row] } else { T::ZERO };
            // SAFETY: as in `tile`.
            let visit = |entry: usize, sum: &mut T| unsafe {
                let other = *cross.add((*indices.add(entry)).get());
                if SUM {
                    *sum = sum.plus(other.times(*values.add(entry)));
                }
                if DOT {
                    *dots.add(entry) = own.times(other);
                }
            };
            let mut sums = [T::ZERO; 4];
            while entry + 4 <= end {
                (0..4).for_each(|k| visit(entry + k, &mut sums[k]));
                entry += 4;
            }
            while entry < end {
                visit(entry, &mut sums[0]);
                entry += 1;
            }
            if SUM {
                self.run.sums[row] = sums[0].plus(sums[1]).plus(sums[2].plus(sums[3]));
            }
        }
    }
}
