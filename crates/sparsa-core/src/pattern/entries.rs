//! Coordinate lists (COO) in any order: the form in which planners transform patterns.

use std::cmp::Ordering;

use super::sort;
use crate::cache::{Scale, Weigh};
use crate::error::Result;
use crate::executor::Context;
use crate::indices::Indices;
use crate::{memory, shape, with_indices};

/// Positions in a shape, one array for each dimension. They may be unsorted and may repeat.
#[derive(Debug, Clone)]
pub struct Entries {
    shape: Vec<usize>,
    coords: Vec<Indices>,
    len: usize,
}

/// Flattens several dimensions into one index: a number for each entry, equal for equal positions
/// and rising in row-major order. All numbers are below `count`.
pub(crate) struct Numbering {
    pub of_entry: Indices,
    pub count: usize,
    shape: Vec<usize>,
    /// The position with each number. Without it, every position of the shape has a number.
    occupied: Option<Entries>,
}

impl Entries {
    /// Each array has `len` values, all inside their dimension.
    pub fn new(shape: Vec<usize>, coords: Vec<Indices>, len: usize) -> Self {
        debug_assert!(shape.len() == coords.len() && coords.iter().all(|c| c.len() == len));
        Self { shape, coords, len }
    }

    /// `len` entries whose coordinates are `coordinate(dim, entry)`.
    pub fn from_fn(
        shape: &[usize],
        len: usize,
        coordinate: impl Fn(usize, usize) -> usize,
    ) -> Result<Self> {
        // Sorting them and planning their values takes about two more words for each.
        memory::check(len as f64, 4 * shape.len() + 16)?;
        let along = |dim| Indices::from_fn(len, shape[dim], |entry| coordinate(dim, entry));
        Ok(Self::new(shape.to_vec(), (0..shape.len()).map(along).collect::<Result<_>>()?, len))
    }

    /// The positions with the row-major numbers `number(entry)`.
    pub(crate) fn from_numbers(
        shape: &[usize],
        len: usize,
        number: impl Fn(usize) -> usize,
    ) -> Result<Self> {
        let strides = shape::strides(shape);
        Self::from_fn(shape, len, |dim, entry| {
            number(entry).checked_div(strides[dim]).map_or(0, |above| above % shape[dim])
        })
    }

    /// The entries of all `parts`, each moved by `shift(part, dim)`, in `shape`.
    pub(crate) fn concat(
        shape: &[usize],
        parts: &[Self],
        shift: impl Fn(usize, usize) -> usize,
    ) -> Result<Self> {
        let len = parts.iter().map(Self::len).sum();
        let along = |dim: usize| {
            let mut values = parts.iter().enumerate().flat_map(|(index, part)| {
                let shift = shift(index, dim);
                part.coords[dim].iter().map(move |coordinate| coordinate + shift)
            });
            Indices::from_fn(len, shape[dim], |_| values.next().unwrap_or(0))
        };
        Ok(Self::new(shape.to_vec(), (0..shape.len()).map(along).collect::<Result<_>>()?, len))
    }

    /// The shape in which the positions lie.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The coordinates along each dimension.
    pub fn coords(&self) -> &[Indices] {
        &self.coords
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// One coordinate of one entry.
    #[inline(always)]
    pub fn at(&self, dim: usize, entry: usize) -> usize {
        self.coords[dim].at(entry)
    }

    /// The same entries, seen in the dimensions `dims` only.
    pub fn project(&self, dims: &[usize]) -> Self {
        let coords = dims.iter().map(|&dim| self.coords[dim].clone()).collect();
        Self::new(shape::select(&self.shape, dims), coords, self.len)
    }

    /// The entries with the given numbers.
    pub fn take(&self, chosen: &Indices) -> Result<Self> {
        let coords = self.coords.iter().map(|coords| coords.take(chosen)).collect::<Result<_>>()?;
        Ok(Self::new(self.shape.clone(), coords, chosen.len()))
    }

    /// Turns coordinates of blocks into those of their positions.
    pub(super) fn expand_blocks(self, [height, width]: [usize; 2]) -> Result<Self> {
        let area = height * width;
        if area == 1 {
            return Ok(self);
        }
        Self::from_fn(&self.shape, self.len * area, |dim, slot| match dim {
            0 => self.at(0, slot / area) * height + slot % area / width,
            _ => self.at(1, slot / area) * width + slot % width,
        })
    }

    #[inline]
    pub(super) fn compare(&self, left: usize, right: usize) -> Ordering {
        let mut orders = self.coords.iter().map(|coords| coords.at(left).cmp(&coords.at(right)));
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }

    /// The place of each entry in a dense array of shape `target`, which broadcasts to this shape.
    pub(crate) fn offsets_in(&self, target: &[usize]) -> Result<Indices> {
        let (count, strides) = (shape::count(target)?, shape::strides(target));
        let terms: Vec<_> = self.coords.iter().zip(strides).filter(|term| term.1 != 0).collect();
        if let [(coords, 1)] = terms[..] {
            return Ok(coords.clone());
        }
        Indices::from_fn(self.len, count, |entry| {
            terms.iter().map(|(coords, stride)| coords.at(entry) * stride).sum()
        })
    }

    fn is_increasing(&self) -> bool {
        const CHUNK: usize = 512;
        (1..self.len).step_by(CHUNK).all(|start| {
            // Dimension by dimension from the last, so that the comparisons vectorise.
            let (end, mut rises) = (self.len.min(start + CHUNK), [false; CHUNK]);
            for coords in self.coords.iter().rev() {
                with_indices!(coords, at => for ((rises, a), b) in rises.iter_mut().zip(&at[start - 1..]).zip(&at[start..end]) {
                    *rises = (a < b) | ((a == b) & *rises);
                });
            }
            !rises[..end - start].contains(&false)
        })
    }

    /// Sorts and merges duplicates: the distinct positions in row-major order, and which of them
    /// each entry is, or `None` if the entries were already sorted and distinct.
    pub(crate) fn distinct(&self, ctx: &Context) -> Result<(Self, Option<Indices>)> {
        if self.is_increasing() {
            return Ok((self.clone(), None));
        }
        sort::distinct(ctx, self).map(|(distinct, rank)| (distinct, Some(rank)))
    }

    /// Numbers every position of the shape.
    pub(crate) fn number_all(&self) -> Result<Numbering> {
        let (of_entry, count) = (self.offsets_in(&self.shape)?, shape::count(&self.shape)?);
        Ok(Numbering { of_entry, count, shape: self.shape.clone(), occupied: None })
    }

    /// Numbers the positions that occur.
    pub(crate) fn number_occupied(&self, ctx: &Context) -> Result<Numbering> {
        let (distinct, rank) = self.distinct(ctx)?;
        let of_entry = rank.map_or_else(|| Indices::from_fn(self.len, self.len, |k| k), Ok)?;
        let (count, shape) = (distinct.len, self.shape.clone());
        Ok(Numbering { of_entry, count, shape, occupied: Some(distinct) })
    }

    /// Numbers every position where that is cheap, and otherwise those that occur.
    pub(crate) fn number(&self, ctx: &Context) -> Result<Numbering> {
        if Self::is_crowded(&self.shape, self.len) {
            self.number_all()
        } else {
            self.number_occupied(ctx)
        }
    }

    /// Whether an array with an element for every position of `shape` takes O(`len`) memory.
    pub fn is_crowded(shape: &[usize], len: usize) -> bool {
        shape::volume(shape) <= 4.0 * len as f64 + 1024.0
    }

    /// Numbers the entries of several lists of one shape together, and returns each list's part.
    pub(crate) fn number_jointly(
        ctx: &Context,
        parts: &[Self],
    ) -> Result<(Numbering, Vec<Indices>)> {
        let shape = &parts[0].shape;
        if Self::is_crowded(shape, parts.iter().map(Self::len).sum()) {
            let numbers = parts.iter().map(|part| part.offsets_in(shape)).collect::<Result<_>>()?;
            return Ok((parts[0].number_all()?, numbers));
        }
        let numbering = Self::concat(shape, parts, |_, _| 0)?.number_occupied(ctx)?;
        let mut end = 0;
        let numbers = parts.iter().map(|part| {
            let start = end;
            end += part.len;
            Indices::from_fn(part.len, numbering.count, |k| numbering.of_entry.at(start + k))
        });
        let numbers = numbers.collect::<Result<_>>()?;
        Ok((numbering, numbers))
    }
}

impl Numbering {
    /// The positions that have the given numbers.
    pub fn positions(&self, numbers: &Indices) -> Result<Entries> {
        match &self.occupied {
            Some(occupied) => occupied.take(numbers),
            None if self.shape.len() == 1 => {
                Ok(Entries::new(self.shape.clone(), vec![numbers.clone()], numbers.len()))
            }
            None => Entries::from_numbers(&self.shape, numbers.len(), |k| numbers.at(k)),
        }
    }
}

impl Weigh for Entries {
    fn weigh(&self, scale: &mut Scale) {
        self.coords.weigh(scale);
    }
}
