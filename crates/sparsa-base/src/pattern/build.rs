//! Validating index arrays and turning them into canonical patterns: sorted, without duplicates.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use super::sort::{Arrangement, canonical, into_lanes};
use super::{Compressed, Entries, Format, Lanes, Layout, Pattern, Storage};
use crate::error::{Error, Result};
use crate::executor::Context;
use crate::indices::{Bits, Index, Indices, Positions, at_or_identity};
use crate::remap::Remap;
use crate::{memory, shape, with_width};

/// Indices as a user holds them, not yet validated.
#[derive(Debug, Clone, Copy)]
pub enum IndexSlice<'a> {
    /// 32-bit indices.
    I32(&'a [i32]),
    /// 64-bit indices.
    I64(&'a [i64]),
    /// Indices of the machine's width.
    Usize(&'a [usize]),
}

macro_rules! with_values {
    ($slice:expr, $values:ident => $body:expr) => {
        match $slice {
            IndexSlice::I32($values) => $body,
            IndexSlice::I64($values) => $body,
            IndexSlice::Usize($values) => $body,
        }
    };
}

fn signed(value: impl TryInto<i64>) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

impl IndexSlice<'_> {
    /// The number of indices.
    pub fn len(&self) -> usize {
        with_values!(self, values => values.len())
    }

    fn at(&self, position: usize) -> i64 {
        with_values!(self, values => signed(values[position]))
    }

    /// The smallest size of a dimension that holds these indices.
    pub fn extent(&self) -> usize {
        let most = with_values!(self, values => values.iter().map(|&v| signed(v)).max());
        most.map_or(0, |most| most.saturating_add(1).max(0) as usize)
    }

    /// Copies the indices if all are below `size`, and otherwise gives the position of the first
    /// that is not. The copy is what is checked, so it is valid even if the owner writes to the
    /// source meanwhile.
    fn copied(&self, ctx: &Context, size: usize) -> Result<Result<Indices, usize>> {
        let (is_valid, shares) = (AtomicBool::new(true), ctx.split(self.len(), self.len() / 4));
        let copy = with_width!(size, I => I::share(memory::filled(ctx, shares, &|_, share, out: &mut [I]| {
            // An index that is negative or too wide becomes the greatest, which no dimension holds.
            let valid = with_values!(self, values => ctx.isa.run(#[inline(always)] || {
                out.iter_mut().zip(&values[share]).fold(true, |valid, (out, &at)| {
                    *out = at.try_into().unwrap_or(I::MAX);
                    valid & (*out < size as I)
                })
            }));
            is_valid.fetch_and(valid, Ordering::Relaxed);
        })?));
        Ok(match is_valid.into_inner() {
            true => Ok(copy),
            false => Err(copy.iter().position(|at| at >= size).unwrap_or(0)),
        })
    }

    /// A copy, if every index is inside dimension `dim` of `size`.
    pub fn validated(&self, ctx: &Context, dim: usize, size: usize) -> Result<Indices> {
        self.copied(ctx, size)?.map_err(|position| Error::index(self.at(position), dim, size))
    }

    /// A copy, if these are the offsets of `lanes` lanes with `len` entries in all.
    pub(super) fn validated_offsets(
        &self,
        ctx: &Context,
        name: &'static str,
        lanes: usize,
        len: usize,
    ) -> Result<Indices> {
        if self.len() != lanes + 1 {
            return Err(Error::shape(name, &[self.len()], format!("{} are needed", lanes + 1)));
        }
        if let Ok(copy) = self.copied(ctx, len + 1)?
            && [copy.at(0), copy.at(lanes)] == [0, len]
            && copy.is_sorted(ctx)
        {
            return Ok(copy);
        }
        let (mut fault, mut previous) = (None, 0);
        let copy = Indices::from_fn(self.len(), len, |position| {
            let value = self.at(position);
            let least = if position == lanes { len as i64 } else { previous };
            let most = if position == 0 { 0 } else { len as i64 };
            if value < least || value > most {
                fault.get_or_insert((position, value));
            }
            previous = value;
            value as usize
        })?;
        fault.map_or(Ok(copy), |(position, value)| {
            let rule = format!("offsets must rise from 0 to the number of indices, {len}");
            Err(Error::value(format!("{name}[{position}]"), value, rule))
        })
    }
}

impl Entries {
    /// Checks and copies one array of `len` coordinates for each dimension of `shape`.
    pub fn validate(
        ctx: &Context,
        shape: &[usize],
        coords: &[IndexSlice],
        len: usize,
    ) -> Result<Self> {
        shape::check(shape)?;
        let lengths: Vec<_> = coords.iter().map(IndexSlice::len).collect();
        if lengths != vec![len; shape.len()] {
            let expected = format!("{} arrays of length {len} are needed", shape.len());
            return Err(Error::value("indices", format!("of lengths {lengths:?}"), expected));
        }
        let coords = coords.iter().zip(shape).enumerate();
        let coords = coords.map(|(dim, (coords, &size))| coords.validated(ctx, dim, size));
        Ok(Self::new(shape.to_vec(), coords.collect::<Result<_>>()?, len))
    }
}

impl Pattern {
    /// The pattern of `entries`, and the remap that sums a value for each into its slot.
    pub fn from_entries(ctx: &Context, entries: &Entries, format: Format) -> Result<(Self, Remap)> {
        if format.block_len() == 1 {
            let (pattern, arrangement) = Self::from_blocks(ctx, entries.shape(), format, entries)?;
            return Ok((pattern, arrangement.remap()));
        }
        let (pattern, slots) = Self::with_slots(ctx, entries, format)?;
        let remap = Remap::new(entries.len(), None, pattern.nnz(), slots);
        Ok((pattern, remap))
    }

    /// The pattern of `entries`, and the slot of each unless they are in slot order.
    pub fn with_slots(
        ctx: &Context,
        entries: &Entries,
        format: Format,
    ) -> Result<(Self, Option<Indices>)> {
        let (shape, block) = (entries.shape(), format.blocksize());
        if format.block_len() == 1 {
            let (pattern, arrangement) = Self::from_blocks(ctx, shape, format, entries)?;
            return Ok((pattern, arrangement.ranks(ctx)?));
        }
        format.grid(shape)?;
        let grid = [0, 1].map(|dim| shape[dim] / block[dim]);
        let block_of = |dim: usize, entry| entries.at(dim, entry) / block[dim];
        let blocks = Entries::from_fn(ctx, &grid, entries.len(), block_of)?;
        let (pattern, arrangement) = Self::from_blocks(ctx, shape, format, &blocks)?;
        let block_slots = arrangement.ranks(ctx)?;
        let slots = Indices::tabulate(ctx, entries.len(), pattern.nnz(), |entry| {
            let inside =
                entries.at(0, entry) % block[0] * block[1] + entries.at(1, entry) % block[1];
            at_or_identity(block_slots.as_ref(), entry) * format.block_len() + inside
        })?;
        Ok((pattern, Some(slots)))
    }

    /// The pattern with these `blocks`, given by their coordinates. Without blocks they are single
    /// entries.
    fn from_blocks(
        ctx: &Context,
        shape: &[usize],
        format: Format,
        blocks: &Entries,
    ) -> Result<(Self, Arrangement)> {
        if format.layout() == Layout::Coo {
            let (distinct, arrangement) = blocks.distinct(ctx)?;
            return Ok((Self::from_sorted(distinct), arrangement));
        }
        let ([count, extent], major) = (format.grid(shape)?, format.layout().major());
        let coords = [major, 1 - major].map(|dim| &blocks.coords()[dim]);
        let (arrays, arrangement) = into_lanes(ctx, count, coords)?;
        Ok((Self::from_lanes(shape, format, Lanes::new(ctx, arrays, extent)?)?, arrangement))
    }

    /// COO, from entries that are in row-major order and distinct.
    pub fn from_sorted(entries: Entries) -> Self {
        debug_assert!(entries.is_increasing(&Context::alone()));
        let shape = entries.shape().to_vec();
        Self::new(shape, Layout::Coo.into(), Storage::Coordinates(entries), Weak::new())
    }

    /// A compressed pattern from `lanes` that are in slot order, and each strictly increasing.
    pub fn from_lanes(shape: &[usize], format: Format, lanes: Lanes) -> Result<Self> {
        memory::check(lanes.len() as f64, format.block_len())?;
        let storage =
            Storage::Compressed(Arc::new(Compressed { lanes, orientations: Default::default() }));
        Ok(Self::new(shape.to_vec(), format, storage, Weak::new()))
    }

    /// The pattern of a compressed layout, and the remap that sums the given blocks into its own.
    /// Indices may be in any order within a lane, and may repeat.
    pub fn from_compressed(
        ctx: &Context,
        shape: &[usize],
        format: Format,
        offsets: IndexSlice,
        indices: IndexSlice,
    ) -> Result<(Self, Remap)> {
        shape::check(shape)?;
        let (name, dim) = match format.layout() {
            Layout::Coo => return Err(Error::value("layout", "coo", "it must be compressed")),
            Layout::Csr | Layout::Bsr => ("crow_indices", 1),
            Layout::Csc | Layout::Bsc => ("ccol_indices", 0),
        };
        let [count, extent] = format.grid(shape)?;
        let lanes = Lanes::validate(ctx, [count, extent], (name, offsets), (dim, indices))?;
        let (arrays, arrangement) = canonical(ctx, lanes.arrays(), None)?;
        let remap = arrangement.remap();
        let lanes = if remap.is_identity() { lanes } else { Lanes::new(ctx, arrays, extent)? };
        Ok((Self::from_lanes(shape, format, lanes)?, remap))
    }

    /// The positions at which the row-major `mask` is not zero.
    pub fn from_mask(ctx: &Context, shape: &[usize], mask: &[u8], format: Format) -> Result<Self> {
        if shape::count(shape)? != mask.len() {
            return Err(Error::shape("mask", &[mask.len()], format!("{shape:?} is needed")));
        }
        let kept = Positions::Flagged(Bits::passing(ctx, mask, |flag| flag != 0)?);
        let entries = Entries::from_numbers(ctx, shape, &kept.listed(ctx, mask.len())?)?;
        Ok(Self::from_entries(ctx, &entries, format)?.0)
    }
}
