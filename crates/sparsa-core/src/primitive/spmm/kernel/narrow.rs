//! SpMM for rows of one or two vectors. There an entry costs so little that the latency of addition
//! and the branches at the end of a lane decide the speed.
//!
//! Entry `k` of a lane goes to the partial sum `k mod 4`, in any traversal.
#![allow(unsafe_code)]

use std::hint::select_unpredictable;
use std::ops::Range;

use pulp::{Simd, WithSimd};
use sparsa_base::element::Element;
use sparsa_base::indices::Index;
use sparsa_base::simd::tile::Tile;
use sparsa_base::simd::{Isa, Vectorised, enabled, half, lanes};

use super::rows::four_indices;
use super::run::Checked;
use super::supernodes::Supernodes;

/// Whether a row of `width` numbers of type `T` is narrow.
pub fn applies<T>(isa: Isa, width: usize) -> bool {
    width > 1 && isa.has_vectors() && width * size_of::<T>() <= 2 * isa.vector_bytes()
}

/// Runs `op` with the narrowest vectors that hold a row of `width` numbers, which saves masked
/// loads and stores.
#[inline(always)]
pub fn dispatch<X: Element, Op: WithSimd>(isa: Isa, width: usize, op: Op) -> Op::Output {
    let row = width * size_of::<X::Accumulator>();
    if const { !half::is_half::<X>() } && row <= 16 {
        return isa.dispatch_16_bytes(op);
    }
    if row <= 32 { isa.at_most_32_bytes() } else { isa }.dispatch(op)
}

/// Calls `$op.$method::<S, W>(simd, width)` with the number of vectors in a narrow row. A width
/// that fills its vectors is passed as a constant. It uses the caller's `T` and `S`.
macro_rules! by_width {
    ($op:ident.$method:ident($simd:ident, $width:expr)) => {{
        let (width, one) = ($width, lanes::<T, S>());
        if const { S::IS_SCALAR } {
            unreachable!("no row is narrow without vectors");
        } else if width == one {
            enabled(
                $simd,
                #[inline(always)]
                || $op.$method::<S, 1>($simd, lanes::<T, S>()),
            );
        } else if width < one {
            enabled(
                $simd,
                #[inline(always)]
                || $op.$method::<S, 1>($simd, width),
            );
        } else if width == 2 * one {
            enabled(
                $simd,
                #[inline(always)]
                || $op.$method::<S, 2>($simd, 2 * lanes::<T, S>()),
            );
        } else {
            enabled(
                $simd,
                #[inline(always)]
                || $op.$method::<S, 2>($simd, width),
            );
        }
    }};
}

pub(super) use by_width;

/// Computes the SpMM of a run whose rows are narrow.
pub struct Narrow<'a, X, T, O, I> {
    /// The lanes outside supernodes.
    pub singles: Checked<'a, X, T, O, I>,
    pub supernodes: Option<Checked<'a, X, T, O, I>>,
}

impl<X: Element<Accumulator = T>, T: Vectorised, O: Index, I: Index> WithSimd
    for Narrow<'_, X, T, O, I>
{
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        by_width!(self.all(simd, self.singles.width));
    }
}

impl<X: Element<Accumulator = T>, T: Vectorised, O: Index, I: Index> Narrow<'_, X, T, O, I> {
    #[inline(always)]
    fn all<S: Simd, const W: usize>(&self, simd: S, width: usize) {
        let mut run = self.singles;
        run.width = width;
        let tile = Tile::<T, S, W>::new(simd, width);
        // Padding reads up to four indices after a lane, so the last lanes of a matrix have none.
        let mut padded = if run.pads { run.count } else { 0 };
        // SAFETY: only the run's own lanes are visited, and padded ones end early enough.
        unsafe {
            while padded > 0 && run.lane(padded - 1).1.end + 4 > run.indices.len() {
                padded -= 1;
            }
            // The common traversals get loops of their own, which keep their state in registers.
            match (run.order, run.ahead != 0 || run.streams) {
                (None, false) if const { !half::is_half::<X>() } => {
                    for nth in 0..padded {
                        sum_lane(&tile, &run, nth, true);
                    }
                    for nth in padded..run.count {
                        sum_lane(&tile, &run, nth, false);
                    }
                }
                (Some(_), false) if const { !half::is_half::<X>() } => {
                    for nth in 0..run.count {
                        sum_lane(&tile, &run, nth, false);
                    }
                }
                _ => {
                    for nth in 0..run.count {
                        sum_lane(&tile, &run, nth, nth < padded);
                    }
                }
            }
        }
        if let Some(mut run) = self.supernodes {
            run.width = width;
            Supernodes(run).tile::<S, W>(simd, 0..width);
        }
    }
}

/// A row of zeros, for the entries that pad a lane.
static ZEROS: [u64; 16] = [0; 16];

/// Computes the `nth` lane of a run. If it `pads`, its last entries are filled up to four with ones
/// that add `-0 · 0`, which changes no bit of any sum.
///
/// # Safety
/// The run must have that lane. If it `pads`, four indices must be readable at its end.
#[inline(always)]
unsafe fn sum_lane<X, T, O, I, S, const W: usize>(
    tile: &Tile<T, S, W>,
    run: &Checked<X, T, O, I>,
    nth: usize,
    pads: bool,
) where
    X: Element<Accumulator = T>,
    T: Vectorised,
    O: Index,
    I: Index,
    S: Simd,
{
    static MINUS_ZERO: (f32, f64) = (-0.0, -0.0);
    let (&Checked { width, ahead, values, x, .. }, indices) = (run, run.indices.as_ptr());
    let minus_zero: *const T = match size_of::<T>() {
        4 => (&raw const MINUS_ZERO.0).cast(),
        _ => (&raw const MINUS_ZERO.1).cast(),
    };
    // SAFETY: each array has an item for every entry or a row for every lane of the run, and
    // indices are below the extent. The values and rows of entries after the lane are not read.
    unsafe {
        let (lane, Range { start: mut entry, end }) = run.lane(nth);
        let mut sums = [tile.zeros(); 4];
        let fetch_ahead = |entry: usize| {
            if ahead != 0 && entry + ahead + 4 <= run.indices.len() {
                for later in four_indices(indices.add(entry + ahead)) {
                    tile.prefetch(x.add(later * width));
                }
            }
        };
        // With padding, the last four entries are left over too.
        while entry + 4 + usize::from(pads) <= end {
            fetch_ahead(entry);
            for (k, index) in four_indices(indices.add(entry)).into_iter().enumerate() {
                let row = tile.load(x.add(index * width));
                tile.add_scaled(&mut sums[k], *values.wrapping_add(entry + k), &row);
            }
            entry += 4;
        }
        fetch_ahead(entry);
        let (left, values) = (end - entry, values.wrapping_add(entry));
        for (k, sums) in sums.iter_mut().enumerate() {
            if !pads && (k == 3 || k == left) {
                break;
            }
            let mut row = x.add((*indices.add(entry + k)).get() * width);
            let mut value = values.wrapping_add(k);
            if pads {
                row = select_unpredictable(k < left, row, ZEROS.as_ptr().cast());
                value = select_unpredictable(k < left, value, minus_zero);
            }
            tile.add_scaled(sums, *value, &tile.load(row));
        }
        let total = tile.add(tile.add(sums[0], sums[1]), tile.add(sums[2], sums[3]));
        tile.finish(run.spmm_out.wrapping_add(lane * width), total, run.streams);
    }
}
