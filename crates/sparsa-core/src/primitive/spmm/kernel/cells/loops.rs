//! The inner loops for one cell and one tile. A row of a panel is read in whole cache lines.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use pulp::{Simd, WithSimd};
use sparsa_base::element::Scalar;
use sparsa_base::pattern::{Cell, Segment};
use sparsa_base::simd::Vectorised;
use sparsa_base::simd::prefetch::prefetch;

use super::ROW;
use super::arithmetic::{Arithmetic, Register};

/// The bytes in a cache line.
const LINE: usize = 64;
/// How many segments ahead the values are prefetched.
const AHEAD: usize = 6;

/// The registers for `L` cache lines. A line takes as many of its four as it needs.
type Lines<A, S, const L: usize> = [[Register<A, S>; 4]; L];

/// Evaluates `$body` for each register `[$line][$v]` that is in use, which starts `$at` bytes into a row.
/// It uses the caller's `A`, `S` and `L`.
macro_rules! each_register {
    (|$line:ident, $v:ident, $at:ident| $body:expr) => {
        for $line in 0..L {
            for $v in 0..4.min(LINE / size_of::<Register<A, S>>()) {
                let $at = $line * LINE + $v * size_of::<Register<A, S>>();
                $body;
            }
        }
    };
}

/// Implements [`WithSimd`] by calling `run` with the number of lines that the features take.
macro_rules! by_lines {
    ($op:ident) => {
        impl<A: Arithmetic> WithSimd for $op<'_, A> {
            type Output = ();

            #[inline(always)]
            fn with_simd<S: Simd>(self, simd: S) {
                if const { S::IS_SCALAR } {
                    unreachable!("cells need vectors");
                }
                match (self.features * size_of::<A::Packed>()).div_ceil(LINE) {
                    1 => self.run::<S, 1>(simd),
                    2 => self.run::<S, 2>(simd),
                    3 => self.run::<S, 3>(simd),
                    _ => self.run::<S, 4>(simd),
                }
            }
        }
    };
}

/// # Safety
/// A register must be readable so many bytes after `row`.
#[inline(always)]
unsafe fn read<V, P>(row: *const P, bytes: usize) -> V {
    // SAFETY: the caller vouches for it.
    unsafe { row.byte_add(bytes).cast::<V>().read_unaligned() }
}

/// Prefetches the numbers of a later segment, which lie apart from those of the segment `nth`.
#[inline(always)]
fn fetch_ahead<T>(segments: &[Segment], nth: usize, numbers: *const T) {
    if let Some(&Segment { start, len, .. }) = segments.get(nth + AHEAD) {
        prefetch(numbers.wrapping_add(start as usize));
        prefetch(numbers.wrapping_add(start as usize + usize::from(len) - 1));
    }
}

/// Adds `A(i, j) · x[j]` to `sums[i]` for the entries of a cell.
pub struct CellSpmm<'a, A: Arithmetic> {
    pub cell: Cell<'a>,
    pub features: usize,
    /// The values of the whole matrix, in lane order.
    pub values: &'a [A::Packed],
    /// A panel with a row for every index.
    pub x: &'a [A::Packed],
    /// A tile for every lane of the band. [`order_features`] must follow the last cell.
    pub sums: &'a mut [A::Sum],
    pub arithmetic: PhantomData<A>,
}

by_lines!(CellSpmm);

impl<A: Arithmetic> CellSpmm<'_, A> {
    #[inline(always)]
    fn run<S: Simd, const L: usize>(self, simd: S) {
        let Cell { segments, base, indices } = self.cell;
        let (tile, zero) = (ROW / size_of::<A::Packed>(), A::Sum::splat(simd, Scalar::ZERO));
        let (x, mut indices) = (self.x[base * tile..].as_ptr(), indices.as_ptr());
        // With fewer than eight registers of sums, a second set hides the latency of addition.
        let in_twos = A::PAIRS || L * LINE < 8 * size_of::<Register<A, S>>();
        for (nth, &Segment { start, lane, len }) in segments.iter().enumerate() {
            fetch_ahead(segments, nth, self.values.as_ptr());
            // SAFETY: the segment lies in its lane, which has a tile of sums. Its indices come next
            // in the cell's, and each has a row in the panel.
            unsafe {
                let (values, len) = (self.values.as_ptr().add(start as usize), usize::from(len));
                let kept = self.sums.as_mut_ptr().add(usize::from(lane) * tile);
                let [mut first, mut second]: [Lines<A, S, L>; 2] = [[[zero; 4]; L]; 2];
                each_register!(|line, v, at| {
                    first[line][v] = read(kept, at);
                    if A::PAIRS {
                        second[line][v] = read(kept, ROW + at);
                    }
                });
                let row = |entry: usize| x.add(usize::from(*indices.add(entry)) * tile);
                // The value of `entry` in every place, paired with the next one's or else with zero.
                macro_rules! scale {
                    ($entry:expr, $count:expr) => {{
                        let mut scale: A::Sum = Scalar::ZERO;
                        values.add($entry).copy_to_nonoverlapping((&raw mut scale).cast(), $count);
                        A::Sum::splat(simd, scale)
                    }};
                }
                macro_rules! add_two {
                    ($scales:expr, $line:ident, $v:ident, $both:expr) => {{
                        let [a, b] = A::interleave::<S>($both);
                        first[$line][$v] = A::add_products(simd, [$scales[0], a], first[$line][$v]);
                        second[$line][$v] =
                            A::add_products(simd, [$scales[1], b], second[$line][$v]);
                    }};
                }
                let paired = if in_twos { len & !1 } else { 0 };
                for entry in (0..paired).step_by(2) {
                    let (a, b) = (row(entry), row(entry + 1));
                    let scales = match A::PAIRS {
                        true => [scale!(entry, 2); 2],
                        false => [scale!(entry, 1), scale!(entry + 1, 1)],
                    };
                    each_register!(|line, v, at| add_two!(
                        scales,
                        line,
                        v,
                        [read(a, at), read(b, at)]
                    ));
                }
                for entry in paired..len {
                    let (a, scale) = (row(entry), scale!(entry, 1));
                    each_register!(|line, v, at| if A::PAIRS {
                        add_two!([scale; 2], line, v, [read(a, at), zero]);
                    } else {
                        first[line][v] =
                            A::add_products(simd, [scale, read(a, at)], first[line][v]);
                    });
                }
                let write = |at: usize, sums| {
                    kept.byte_add(at).cast::<Register<A, S>>().write_unaligned(sums)
                };
                each_register!(|line, v, at| if A::PAIRS {
                    write(at, first[line][v]);
                    write(ROW + at, second[line][v]);
                } else if in_twos {
                    write(at, A::Sum::add(simd, first[line][v], second[line][v]));
                } else {
                    write(at, first[line][v]);
                });
                indices = indices.add(len);
            }
        }
    }
}

/// Puts the features of each tile of `sums` in order. With pairs, [`CellSpmm`] leaves the two
/// results of [`Arithmetic::interleave`] one after the other.
pub fn order_features<A: Arithmetic>(sums: &mut [A::Sum]) {
    const FOURS: usize = ROW / 16;
    if A::PAIRS {
        for tile in sums.as_chunks_mut::<4>().0.as_chunks_mut::<{ 2 * FOURS }>().0 {
            *tile = std::array::from_fn(|four| tile[four % 2 * FOURS + four / 2]);
        }
    }
}

/// Adds `y[i] · x[j]` to `dots` for the entries of a cell.
pub struct CellSddmm<'a, A: Arithmetic> {
    pub cell: Cell<'a>,
    pub features: usize,
    /// A panel from the first lane of the band on.
    pub y: &'a [A::Packed],
    /// A panel with a row for every index.
    pub x: &'a [A::Packed],
    /// A number for each entry of the matrix, in lane order. No other thread uses this cell's.
    pub dots: *mut A::Sum,
    pub arithmetic: PhantomData<A>,
}

by_lines!(CellSddmm);

impl<A: Arithmetic> CellSddmm<'_, A> {
    #[inline(always)]
    fn run<S: Simd, const L: usize>(self, simd: S) {
        let Cell { segments, base, indices } = self.cell;
        let (tile, zero) = (ROW / size_of::<A::Packed>(), A::Sum::splat(simd, Scalar::ZERO));
        let (x, mut indices) = (self.x[base * tile..].as_ptr(), indices.as_ptr());
        for (nth, &Segment { start, lane, len }) in segments.iter().enumerate() {
            fetch_ahead(segments, nth, self.dots);
            // SAFETY: as in `CellSpmm`, with a row of `y` for each lane.
            unsafe {
                let (y, mut own) = (self.y.as_ptr().add(usize::from(lane) * tile), [[zero; 4]; L]);
                each_register!(|line, v, at| own[line][v] = read(y, at));
                let (mut dots, mut left) = (self.dots.add(start as usize), len);
                // So many entries share one horizontal reduction.
                macro_rules! take {
                    ($count:literal) => {{
                        let mut sums = [zero; 4];
                        let rows: [_; $count] =
                            std::array::from_fn(|k| x.add(usize::from(*indices.add(k)) * tile));
                        each_register!(|line, v, at| for (sum, row) in sums.iter_mut().zip(rows) {
                            *sum = A::add_products(simd, [own[line][v], read(row, at)], *sum);
                        });
                        let (sums, to) =
                            (A::Sum::sum_four(simd, sums), dots.cast::<[A::Sum; $count]>());
                        *to = std::array::from_fn(|k| (*to)[k].plus(sums[k]));
                        indices = indices.add($count);
                    }};
                }
                while left >= 4 {
                    take!(4);
                    (dots, left) = (dots.add(4), left - 4);
                }
                match left {
                    3 => take!(3),
                    2 => take!(2),
                    1 => take!(1),
                    _ => {}
                }
            }
        }
    }
}
