//! Validating index arrays and turning them into canonical patterns: sorted, without duplicates.

use std::sync::{Arc, Weak};

use super::{Compressed, Entries, Format, Lanes, Layout, Pattern, Storage, expand_offsets};
use crate::error::{Error, Result};
use crate::executor::Context;
use crate::indices::{Index, Indices, at_or_identity};
use crate::plan::Remap;
use crate::{memory, shape, with_indices, with_width};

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
    pub(crate) fn len(&self) -> usize {
        with_values!(self, values => values.len())
    }

    fn at(&self, position: usize) -> i64 {
        with_values!(self, values => signed(values[position]))
    }

    /// The smallest size of a dimension that holds these indices.
    pub(crate) fn extent(&self) -> usize {
        let most = with_values!(self, values => values.iter().map(|&v| signed(v)).max());
        most.map_or(0, |most| most.saturating_add(1).max(0) as usize)
    }

    /// A copy, if every index is inside dimension `dim` of `size`. It is the copy that is
    /// checked, so it is valid even if a foreign owner writes to the source meanwhile.
    pub(super) fn validated(&self, dim: usize, size: usize) -> Result<Indices> {
        with_width!(size, I => {
            // An index that is negative or too wide becomes the greatest, which no dimension holds.
            let mut copy = memory::reserved::<I>(self.len())?;
            with_values!(self, values => copy.extend(values.iter().map(|&at| at.try_into().unwrap_or(I::MAX))));
            if copy.iter().fold(true, |valid, &at| valid & (at < size as I)) {
                return Ok(I::share(copy));
            }
            let position = copy.iter().position(|&at| at >= size as I).unwrap_or(0);
            Err(Error::index(self.at(position), dim, size))
        })
    }

    /// A copy, if these are the offsets of `lanes` lanes with `len` entries in all.
    pub(super) fn validated_offsets(
        &self,
        name: &'static str,
        lanes: usize,
        len: usize,
    ) -> Result<Indices> {
        if self.len() != lanes + 1 {
            return Err(Error::shape(name, &[self.len()], format!("{} are needed", lanes + 1)));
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
    pub fn validate(shape: &[usize], coords: &[IndexSlice], len: usize) -> Result<Self> {
        shape::check(shape)?;
        let lengths: Vec<_> = coords.iter().map(IndexSlice::len).collect();
        if lengths != vec![len; shape.len()] {
            let expected = format!("{} arrays of length {len} are needed", shape.len());
            return Err(Error::value("indices", format!("of lengths {lengths:?}"), expected));
        }
        let coords = coords.iter().zip(shape).enumerate();
        let coords = coords.map(|(dim, (coords, &size))| coords.validated(dim, size));
        Ok(Self::new(shape.to_vec(), coords.collect::<Result<_>>()?, len))
    }
}

impl Pattern {
    /// The pattern of `entries`, and the remap that sums a value for each into its slot.
    pub fn from_entries(ctx: &Context, entries: &Entries, format: Format) -> Result<(Self, Remap)> {
        let (pattern, slots) = Self::with_slots(ctx, entries, format)?;
        let remap = match format.block_len() {
            1 => Remap::onto(entries.len(), pattern.nnz(), slots),
            _ => Remap::new(entries.len(), None, pattern.nnz(), slots),
        };
        Ok((pattern, remap))
    }

    /// The pattern of `entries`, and the slot of each unless they are in slot order.
    pub fn with_slots(
        ctx: &Context,
        entries: &Entries,
        format: Format,
    ) -> Result<(Self, Option<Indices>)> {
        let shape = entries.shape();
        if format.layout() == Layout::Coo {
            let (distinct, slots) = entries.distinct(ctx)?;
            let storage = Storage::Coordinates(distinct);
            return Ok((Self::new(shape.to_vec(), format, storage, Weak::new()), slots));
        }
        let (grid, block) = (format.grid(shape)?, format.blocksize());
        let dims = if format.layout().is_by_column() { [1, 0] } else { [0, 1] };
        if format.block_len() == 1 {
            return Self::from_blocks(ctx, shape, format, &entries.project(&dims));
        }
        let block_of = |axis: usize, entry| entries.at(dims[axis], entry) / block[dims[axis]];
        let blocks = Entries::from_fn(&grid, entries.len(), block_of)?;
        let (pattern, block_slots) = Self::from_blocks(ctx, shape, format, &blocks)?;
        let slots = Indices::from_fn(entries.len(), pattern.nnz(), |entry| {
            let inside =
                entries.at(0, entry) % block[0] * block[1] + entries.at(1, entry) % block[1];
            at_or_identity(block_slots.as_ref(), entry) * format.block_len() + inside
        })?;
        Ok((pattern, Some(slots)))
    }

    /// `blocks` holds the lane of each block and its index along that lane.
    fn from_blocks(
        ctx: &Context,
        shape: &[usize],
        format: Format,
        blocks: &Entries,
    ) -> Result<(Self, Option<Indices>)> {
        let (distinct, slots) = blocks.distinct(ctx)?;
        let (grid, coords) = (distinct.shape(), distinct.coords());
        let lanes = Lanes::group(grid[0], &coords[0], grid[1], &coords[1])?;
        Ok((Self::from_lanes(shape, format, lanes)?, slots))
    }

    /// `lanes` are in slot order, and each is strictly increasing.
    pub(crate) fn from_lanes(shape: &[usize], format: Format, lanes: Lanes) -> Result<Self> {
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
        let ([count, extent], len) = (format.grid(shape)?, indices.len());
        let lanes = Lanes::validate([count, extent], (name, offsets), (dim, indices))?;
        let (pattern, slots) = if is_canonical(&lanes) {
            (Self::from_lanes(shape, format, lanes)?, None)
        } else {
            let coords = vec![expand_offsets(lanes.offsets())?, lanes.indices().clone()];
            Self::from_blocks(ctx, shape, format, &Entries::new(vec![count, extent], coords, len))?
        };
        let remap = Remap::new(len, None, pattern.nnz() / format.block_len(), slots);
        Ok((pattern, remap))
    }

    /// The positions at which the row-major `mask` is not zero.
    pub fn from_mask(ctx: &Context, shape: &[usize], mask: &[u8], format: Format) -> Result<Self> {
        if shape::count(shape)? != mask.len() {
            return Err(Error::shape("mask", &[mask.len()], format!("{shape:?} is needed")));
        }
        let kept = true_positions(mask)?;
        let entries = Entries::from_numbers(shape, kept.len(), |entry| kept[entry])?;
        Ok(Self::with_slots(ctx, &entries, format)?.0)
    }
}

/// Whether every lane is strictly increasing. It counts the descents in the whole index array, a
/// loop that vectorises, and compares that with the descents at the starts of lanes.
fn is_canonical(lanes: &Lanes) -> bool {
    with_indices!(lanes.indices(), indices => {
        let falls = indices.iter().zip(indices.get(1..).unwrap_or(&[])).map(|(a, b)| usize::from(a >= b)).sum::<usize>();
        let ranges = (0..lanes.count()).map(|lane| lanes.range(lane));
        let later = ranges.filter(|range| !range.is_empty() && range.start > 0);
        falls == later.filter(|range| indices[range.start - 1] >= indices[range.start]).count()
    })
}

/// Where `mask` is not zero.
pub(crate) fn true_positions(mask: &[u8]) -> Result<Vec<usize>> {
    let mut positions = memory::reserved(mask.iter().filter(|&&flag| flag != 0).count())?;
    positions.extend((0..mask.len()).filter(|&position| mask[position] != 0));
    Ok(positions)
}
