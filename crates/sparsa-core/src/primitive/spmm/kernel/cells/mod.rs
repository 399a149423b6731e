//! SpMM and SDDMM of a fairly dense matrix, such as a pruned weight, cell by cell ([`Cells`](sparsa_base::pattern::Cells)).
//!
//! The features are cut into tiles of [`ROW`] bytes, and a dense operand is copied into one *panel*
//! for each tile. The rows of a panel that a cell reads stay in the L1 cache, so the loops run at
//! nearly the speed of a dense product. The copy also transposes and converts the operand.
#![allow(unsafe_code)]

pub(in crate::primitive::spmm) mod arithmetic;
mod loops;
mod panels;
#[cfg(test)]
mod tests;

use std::marker::PhantomData;
use std::ops::Range;

use sparsa_base::element::{Element, Scalar};
use sparsa_base::error::Result;
use sparsa_base::executor::{Context, Disjoint, parts};
use sparsa_base::indices::Positions;
use sparsa_base::memory::Buffer;
use sparsa_base::pattern::{BAND, Lanes};
use sparsa_base::simd::half;

use self::arithmetic::Arithmetic;
use self::loops::{CellSddmm, CellSpmm};
pub use self::panels::Order;
use self::panels::{Dense, Panels};
use super::{Sddmm, Spmm, cost};
use crate::dense::convert;

/// The bytes in a row of a panel.
const ROW: usize = 256;
/// Panels are made for this many bytes at a time, or else one for each thread.
const PANELS: usize = 1 << 20;

/// The features of each group of tiles whose panels, of `count` rows, are made together.
fn groups<P>(ctx: &Context, count: usize, width: usize) -> impl Iterator<Item = Range<usize>> {
    let threads = ctx.executor.threads();
    let step = (PANELS / (count * ROW)).max(1).next_multiple_of(threads) * ROW / size_of::<P>();
    (0..width).step_by(step).map(move |start| start..width.min(start + step))
}

/// `out[i] = Σⱼ A(i, j) · x[j]`, where `x` and `out` have `width` features and are stored in `order`.
pub fn spmm<X: Element<Accumulator = A::Sum>, A: Arithmetic>(
    ctx: &Context,
    lanes: &Lanes,
    (width, order): (usize, Order),
    x: &[X],
    Spmm { values, out }: Spmm<X>,
) -> Result<()> {
    assert!(values.len() == lanes.len() && out.len() == lanes.count() * width);
    let (bands, copy) = (lanes.cells(ctx)?.bands(), prepared::<X, A>(ctx, lanes, values)?);
    let values: &[A::Packed] =
        copy.as_ref().map_or_else(|| bytemuck::cast_slice(values), Buffer::as_slice);
    let [operand, result] =
        [lanes.extent(), lanes.count()].map(|count| Dense { count, width, order });
    let (out, tile) = (Disjoint::new(out), ROW / size_of::<A::Packed>());
    for features in groups::<A::Packed>(ctx, lanes.extent(), width) {
        let panels = Panels::<A::Packed>::new(ctx, operand, x, features.clone())?;
        let work = lanes.len().saturating_mul(cost(features.len()));
        ctx.map(ctx.split(panels.count() * bands.len(), work), |task| {
            let mut sums = Buffer::new(BAND * tile, size_of::<A::Sum>())?;
            let sums = sums.as_mut_slice::<A::Sum>();
            for (nth, band) in task.map(|unit| (unit / bands.len(), unit % bands.len())) {
                let (features, x) = panels.get(nth);
                sums.fill(Scalar::ZERO);
                for cell in (0..bands[band].count()).map(|cell| bands[band].cell(cell)) {
                    let (features, arithmetic) = (features.len(), PhantomData::<A>);
                    A::dispatch(ctx.isa, CellSpmm { cell, features, values, x, sums, arithmetic });
                }
                let rows = band * BAND..lanes.count().min((band + 1) * BAND);
                loops::order_features::<A>(sums);
                // SAFETY: `out` has the shape of `result`, and no other unit has this part of it.
                unsafe { result.write(ctx.isa, out.start(), [rows, features], (sums, tile)) };
            }
            Ok(())
        })?;
    }
    Ok(())
}

/// A copy of `values` in lane order and in the type that `A` reads, unless they are both already.
fn prepared<X: Element<Accumulator = A::Sum>, A: Arithmetic>(
    ctx: &Context,
    lanes: &Lanes,
    values: &[X],
) -> Result<Option<Buffer>> {
    let mut ordered = None;
    if let Some(slots) = lanes.slots() {
        let out = ordered.insert(Buffer::new(values.len(), size_of::<X>())?).as_mut_slice();
        let bytes = bytemuck::cast_slice(values);
        Positions::Listed(slots.clone()).gather(ctx, bytes, size_of::<X>(), out)?;
    }
    if X::DTYPE == A::Packed::DTYPE {
        return Ok(ordered);
    }
    let mut packed = Buffer::new(values.len(), size_of::<A::Packed>())?;
    let values = ordered.as_ref().map_or(values, Buffer::as_slice);
    convert::<_, A::Packed, _>(ctx, values, packed.as_mut_slice())?;
    Ok(Some(packed))
}

/// `out(i, j) = y[i] · x[j]`, where `x` and `y` have `width` features and are stored in `order`.
pub fn sddmm<X: Element<Accumulator = A::Sum>, A: Arithmetic>(
    ctx: &Context,
    lanes: &Lanes,
    (width, order): (usize, Order),
    x: &[X],
    Sddmm { y, out }: Sddmm<X>,
) -> Result<()> {
    assert_eq!(out.len(), lanes.len());
    let [along, across] =
        [lanes.extent(), lanes.count()].map(|count| Dense { count, width, order });
    let bands = lanes.cells(ctx)?.bands();
    let (cells, tile) = (bands[0].count(), ROW / size_of::<A::Packed>());
    let add_up = |dots: &mut [A::Sum]| {
        let shares = parts(dots, ctx.split(lanes.len(), lanes.len() / 8), 1);
        ctx.map(shares, |(_, dots)| {
            dots.fill(Scalar::ZERO);
            Ok(())
        })?;
        let dots = Disjoint::new(dots);
        for features in groups::<A::Packed>(ctx, lanes.extent() + lanes.count(), width) {
            let xs = Panels::<A::Packed>::new(ctx, along, x, features.clone())?;
            let ys = Panels::<A::Packed>::new(ctx, across, y, features.clone())?;
            let work = lanes.len().saturating_mul(cost(features.len()));
            ctx.map(ctx.split(bands.len() * cells, work), |task| {
                for nth in 0..xs.count() {
                    let ((features, x), (_, y)) = (xs.get(nth), ys.get(nth));
                    for (band, cell) in task.clone().map(|unit| (unit / cells, unit % cells)) {
                        let (cell, y) = (bands[band].cell(cell), &y[band * BAND * tile..]);
                        let (features, arithmetic) = (features.len(), PhantomData::<A>);
                        let dots = dots.start();
                        A::dispatch(ctx.isa, CellSddmm { cell, features, y, x, dots, arithmetic });
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    };
    let to_slots = lanes.scatter_to_slots();
    if !half::is_half::<X>() && to_slots.is_none() {
        return add_up(bytemuck::cast_slice_mut(out));
    }
    let mut dots = Buffer::new(lanes.len(), size_of::<A::Sum>())?;
    add_up(dots.as_mut_slice())?;
    if let Some(to_slots) = to_slots {
        let mut placed = Buffer::new(lanes.len(), size_of::<A::Sum>())?;
        to_slots.run::<A::Sum>(ctx, 1, dots.as_slice(), placed.as_mut_slice())?;
        dots = placed;
    }
    convert::<A::Sum, _, _>(ctx, dots.as_slice(), out)
}
