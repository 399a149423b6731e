//! Copies between a dense operand and its panels, which transpose and convert on the way.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use sparsa_base::element::Element;
use sparsa_base::error::Result;
use sparsa_base::executor::{Context, parts};
use sparsa_base::memory::Buffer;
use sparsa_base::simd::half::{self, convert_with};
use sparsa_base::simd::{Isa, Vectorised, with_simd};

use super::ROW;
use crate::dense::transpose::transpose_block;

/// A transposition takes this many rows of a panel at a time, through scratch memory. That keeps
/// rows of the operand that are a power of two apart from evicting each other.
const STEP: usize = 32;
/// The most features in a tile.
const FEATURES: usize = ROW / 2;

/// How a dense operand is stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Order {
    /// The features of a row are consecutive, as in `A @ x`.
    RowMajor,
    /// The rows of a feature are consecutive, as in `x @ Aᵀ`.
    ColumnMajor,
}

/// The shape of a dense operand.
#[derive(Clone, Copy)]
pub struct Dense {
    /// The number of rows.
    pub count: usize,
    /// The number of features.
    pub width: usize,
    pub order: Order,
}

fn steps(rows: &Range<usize>) -> impl Iterator<Item = Range<usize>> {
    rows.clone().step_by(STEP).map(|start| start..rows.end.min(start + STEP))
}

impl Dense {
    /// Copies the `rows` and `features` of `data` to the rows of a panel, with zeros after them.
    fn read<X, P, T>(
        self,
        isa: Isa,
        data: &[X],
        [rows, features]: [Range<usize>; 2],
        panel: &mut [P],
    ) where
        X: Element<Accumulator = T>,
        P: Element<Accumulator = T>,
        T: Vectorised,
    {
        assert!(!half::is_half::<X>() || half::is_supported(X::DTYPE));
        let (tile, len) = (ROW / size_of::<P>(), features.len());
        if len < tile {
            panel.fill(P::zeroed());
        }
        // SAFETY: the type has just been checked, and a panel has that type or a wider one.
        with_simd!(isa, simd => unsafe {
            if self.order == Order::RowMajor {
                for (row, to) in rows.zip(panel.chunks_exact_mut(tile)) {
                    convert_with(simd, &data[row * self.width..][features.clone()], &mut to[..len]);
                }
                return;
            }
            let [mut columns, mut turned] = [[T::ZERO; STEP * FEATURES]; 2];
            for (rows, panel) in steps(&rows).zip(panel.chunks_mut(STEP * tile)) {
                for (feature, to) in features.clone().zip(columns.chunks_exact_mut(STEP)) {
                    convert_with(simd, &data[feature * self.count..][rows.clone()], &mut to[..rows.len()]);
                }
                if const { !half::is_half::<P>() } {
                    transpose_block([len, rows.len()], (&columns, STEP), (bytemuck::cast_slice_mut(panel), tile));
                } else {
                    transpose_block([len, rows.len()], (&columns, STEP), (&mut turned, tile));
                    convert_with(simd, &turned[..panel.len()], panel);
                }
            }
        });
    }

    /// Writes `sums`, whose rows are `tile` apart, to the `rows` and `features` of `data`.
    ///
    /// # Safety
    /// `data` must have this shape, which contains that part, and no other thread may use the part.
    pub unsafe fn write<X: Element<Accumulator = T>, T: Vectorised>(
        self,
        isa: Isa,
        data: *mut X,
        [rows, features]: [Range<usize>; 2],
        (sums, tile): (&[T], usize),
    ) {
        assert!(!half::is_half::<X>() || half::is_supported(X::DTYPE));
        // SAFETY: the type has just been checked, and the caller vouches for the memory.
        with_simd!(isa, simd => unsafe {
            let part = |start, len| std::slice::from_raw_parts_mut(data.add(start), len);
            if self.order == Order::RowMajor {
                for (row, from) in rows.zip(sums.chunks_exact(tile)) {
                    let to = part(row * self.width + features.start, features.len());
                    convert_with(simd, &from[..features.len()], to);
                }
                return;
            }
            let mut columns = [T::ZERO; STEP * FEATURES];
            for (rows, sums) in steps(&rows).zip(sums.chunks(STEP * tile)) {
                transpose_block([rows.len(), features.len()], (sums, tile), (&mut columns, STEP));
                for (feature, from) in features.clone().zip(columns.chunks_exact(STEP)) {
                    convert_with(simd, &from[..rows.len()], part(feature * self.count + rows.start, rows.len()));
                }
            }
        });
    }
}

/// The panels of some features of a dense operand, in the type `P`.
pub struct Panels<P> {
    memory: Buffer,
    rows: usize,
    features: Range<usize>,
    packed: PhantomData<P>,
}

impl<P: Element<Accumulator: Vectorised>> Panels<P> {
    const TILE: usize = ROW / size_of::<P>();

    pub fn new<X: Element<Accumulator = P::Accumulator>>(
        ctx: &Context,
        dense: Dense,
        data: &[X],
        features: Range<usize>,
    ) -> Result<Self> {
        assert_eq!(data.len(), dense.count * dense.width);
        let (rows, tiles) = (dense.count, features.len().div_ceil(Self::TILE));
        let (mut memory, all) = (Buffer::new(tiles * rows, ROW)?, tiles * rows);
        ctx.map(
            parts(memory.as_mut_slice::<P>(), ctx.split(all, 8 * all), Self::TILE),
            |(share, mut rest)| {
                for nth in share.start / rows..share.end.div_ceil(rows) {
                    let own =
                        share.start.saturating_sub(nth * rows)..rows.min(share.end - nth * rows);
                    let panel = rest.split_off_mut(..own.len() * Self::TILE).unwrap_or_default();
                    dense.read(ctx.isa, data, [own, Self::tile(&features, nth)], panel);
                }
                Ok(())
            },
        )?;
        Ok(Self { memory, rows, features, packed: PhantomData })
    }

    fn tile(features: &Range<usize>, nth: usize) -> Range<usize> {
        let start = features.start + nth * Self::TILE;
        start..features.end.min(start + Self::TILE)
    }

    /// The number of panels.
    pub fn count(&self) -> usize {
        self.features.len().div_ceil(Self::TILE)
    }

    /// The features of a panel, and the panel.
    pub fn get(&self, nth: usize) -> (Range<usize>, &[P]) {
        let len = self.rows * Self::TILE;
        (Self::tile(&self.features, nth), &self.memory.as_slice()[nth * len..][..len])
    }
}
