//! Coordinate lists (COO) in any order: the form that serves any rank and any rearrangement.

use std::cmp::Ordering;

use crate::cache::{Scale, Weigh};
use crate::error::Result;
use crate::executor::Context;
use crate::indices::{Index, Indices, Positions};
use crate::{memory, shape, with_indices, with_width};

/// Positions in a shape, one array for each dimension. They may be unsorted and may repeat.
#[derive(Debug, Clone)]
pub struct Entries {
    shape: Vec<usize>,
    coords: Vec<Indices>,
    len: usize,
}

/// Flattens several dimensions into one index: a number for each entry, equal for equal positions
/// and rising in row-major order. All numbers are below `count`.
pub struct Numbering {
    pub of_entry: Indices,
    pub count: usize,
    shape: Vec<usize>,
    /// The position with each number. Without it, every position of the shape has a number.
    occupied: Option<Entries>,
}

impl Entries {
    /// Entries from one coordinate array for each dimension. Each has `len` values, all inside
    /// their dimension.
    pub fn new(shape: Vec<usize>, coords: Vec<Indices>, len: usize) -> Self {
        debug_assert!(shape.len() == coords.len() && coords.iter().all(|c| c.len() == len));
        Self { shape, coords, len }
    }

    /// `len` entries whose coordinates are `coordinate(dim, entry)`.
    pub fn from_fn(
        ctx: &Context,
        shape: &[usize],
        len: usize,
        coordinate: impl Fn(usize, usize) -> usize + Sync,
    ) -> Result<Self> {
        // Sorting them and planning their values takes about two more words for each.
        memory::check(len as f64, 4 * shape.len() + 16)?;
        let along = |dim| Indices::tabulate(ctx, len, shape[dim], |entry| coordinate(dim, entry));
        Ok(Self::new(shape.to_vec(), (0..shape.len()).map(along).collect::<Result<_>>()?, len))
    }

    /// The positions with these row-major numbers.
    pub fn from_numbers(ctx: &Context, shape: &[usize], numbers: &Indices) -> Result<Self> {
        let (mut coords, mut rest) = (Vec::with_capacity(shape.len()), numbers.clone());
        for &size in shape.iter().skip(1).rev() {
            let divisor = size.max(1);
            coords.push(rest.map(ctx, size, |number| number % divisor)?);
            let most = shape::count(&shape[..shape.len() - coords.len()]).unwrap_or(usize::MAX);
            rest = rest.map(ctx, most, |number| number / divisor)?;
        }
        coords.extend(shape.first().map(|&size| rest.fitted(ctx, size)).transpose()?);
        coords.reverse();
        Ok(Self::new(shape.to_vec(), coords, numbers.len()))
    }

    /// Every position of `shape`, in order.
    pub fn all(ctx: &Context, shape: &[usize]) -> Result<Self> {
        let len = shape::count(shape)?;
        memory::check(len as f64, 4 * shape.len() + 16)?;
        Self::from_numbers(ctx, shape, &Indices::tabulate(ctx, len, len, |k| k)?)
    }

    /// The entries of all `parts`, each moved by `shift(part, dim)`, in `shape`.
    pub fn concat(
        ctx: &Context,
        shape: &[usize],
        parts: &[Self],
        shift: impl Fn(usize, usize) -> usize,
    ) -> Result<Self> {
        let along = |dim: usize| {
            let pieces = parts.iter().enumerate();
            let pieces =
                pieces.map(|(nth, part)| (&part.coords[dim], 0..part.len, shift(nth, dim)));
            Indices::concat(ctx, &pieces.collect::<Vec<_>>(), shape[dim])
        };
        let coords = (0..shape.len()).map(along).collect::<Result<_>>()?;
        Ok(Self::new(shape.to_vec(), coords, parts.iter().map(Self::len).sum()))
    }

    /// The shape in which the positions lie.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The coordinates along each dimension.
    #[inline]
    pub fn coords(&self) -> &[Indices] {
        &self.coords
    }

    /// The number of entries.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// One coordinate of one entry.
    #[inline(always)]
    pub fn at(&self, dim: usize, entry: usize) -> usize {
        self.coords[dim].at(entry)
    }

    /// These entries, with only the dimensions `dims`.
    pub fn project(&self, dims: &[usize]) -> Self {
        let coords = dims.iter().map(|&dim| self.coords[dim].clone()).collect();
        Self::new(shape::select(&self.shape, dims), coords, self.len)
    }

    /// The entries with the given numbers.
    pub fn take(&self, ctx: &Context, chosen: &Positions) -> Result<Self> {
        let coords = self.coords.iter().map(|coords| chosen.take(ctx, coords));
        Ok(Self::new(self.shape.clone(), coords.collect::<Result<_>>()?, chosen.len()))
    }

    /// Turns coordinates of blocks into those of their positions.
    pub(super) fn expand_blocks(self, ctx: &Context, [height, width]: [usize; 2]) -> Result<Self> {
        let area = height * width;
        if area == 1 {
            return Ok(self);
        }
        memory::check(self.len as f64 * area as f64, 24)?;
        let blocks = ctx.split(self.len, self.len * area / 2);
        let shares = blocks.iter().map(|blocks| blocks.start * area..blocks.end * area);
        let along = |dim: usize| {
            with_width!(self.shape[dim], I => memory::filled(ctx, shares.clone().collect(), &|task, _, out: &mut [I]| {
                for (block, out) in blocks[task].clone().zip(out.chunks_exact_mut(area)) {
                    let corner = self.at(dim, block) * [height, width][dim];
                    for (r, row) in out.chunks_exact_mut(width).enumerate() {
                        row.iter_mut().zip(0..).for_each(|(out, c)| *out = I::new(corner + [r, c][dim]));
                    }
                }
            }).map(I::share))
        };
        Ok(Self::new(self.shape.clone(), vec![along(0)?, along(1)?], self.len * area))
    }

    #[inline]
    pub(super) fn compare(&self, left: usize, right: usize) -> Ordering {
        let mut orders = self.coords.iter().map(|coords| coords.at(left).cmp(&coords.at(right)));
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }

    /// The place of each entry in a dense array of shape `target`, which broadcasts to this shape.
    pub fn offsets_in(&self, ctx: &Context, target: &[usize]) -> Result<Indices> {
        self.dot(ctx, &shape::strides(target), shape::count(target)?)
    }

    /// The sum of each entry's coordinates times `strides`, which never exceeds `most`.
    pub(super) fn dot(&self, ctx: &Context, strides: &[usize], most: usize) -> Result<Indices> {
        let terms: Vec<_> = self.coords.iter().zip(strides).filter(|term| *term.1 != 0).collect();
        if let [(coords, 1)] = terms[..] {
            return Ok(coords.clone());
        }
        let shares = ctx.split(self.len, self.len * terms.len() / 2);
        with_width!(most, I => memory::filled(ctx, shares, &|_, share, out: &mut [I]| {
            for &(coords, &stride) in &terms {
                with_indices!(coords, coords => for (out, at) in out.iter_mut().zip(&coords[share.start..]) {
                    *out += I::new(at.get() * stride);
                });
            }
        }).map(I::share))
    }

    pub(super) fn is_increasing(&self, ctx: &Context) -> bool {
        const CHUNK: usize = 256;
        ctx.all(self.len.saturating_sub(1), self.len * self.coords.len() / 4, &|piece| {
            piece.clone().step_by(CHUNK).all(|start| {
                // Dimension by dimension from the last, so that the comparisons vectorise.
                let (end, mut rises) = (piece.end.min(start + CHUNK), [0u32; CHUNK]);
                for coords in self.coords.iter().rev() {
                    with_indices!(coords, at => for ((rises, a), b) in rises.iter_mut().zip(&at[start..end]).zip(&at[start + 1..]) {
                        *rises = u32::from(a < b) | (u32::from(a == b) & *rises);
                    });
                }
                rises.iter().sum::<u32>() as usize == end - start
            })
        })
    }

    /// Numbers every position of the shape.
    pub(crate) fn number_all(&self, ctx: &Context) -> Result<Numbering> {
        let (of_entry, count) = (self.offsets_in(ctx, &self.shape)?, shape::count(&self.shape)?);
        Ok(Numbering { of_entry, count, shape: self.shape.clone(), occupied: None })
    }

    /// Numbers the positions that occur.
    pub(crate) fn number_occupied(&self, ctx: &Context) -> Result<Numbering> {
        let (distinct, arrangement) = self.distinct(ctx)?;
        let of_entry = arrangement.remap().target_of_each(ctx)?;
        let (count, shape) = (distinct.len, self.shape.clone());
        Ok(Numbering { of_entry, count, shape, occupied: Some(distinct) })
    }

    /// Numbers every position where that is cheap, and otherwise those that occur.
    pub fn number(&self, ctx: &Context) -> Result<Numbering> {
        if Self::is_crowded(&self.shape, self.len) {
            self.number_all(ctx)
        } else {
            self.number_occupied(ctx)
        }
    }

    /// Whether an array with an element for every position of `shape` takes O(`len`) memory.
    pub fn is_crowded(shape: &[usize], len: usize) -> bool {
        shape::volume(shape) <= 4.0 * len as f64 + 1024.0
    }

    /// Numbers the entries of several lists of one shape together, and returns each list's part.
    pub fn number_jointly(ctx: &Context, parts: &[Self]) -> Result<(Numbering, Vec<Indices>)> {
        let shape = &parts[0].shape;
        if Self::is_crowded(shape, parts.iter().map(Self::len).sum()) {
            let numbers =
                parts.iter().map(|part| part.offsets_in(ctx, shape)).collect::<Result<_>>()?;
            return Ok((parts[0].number_all(ctx)?, numbers));
        }
        let numbering = Self::concat(ctx, shape, parts, |_, _| 0)?.number_occupied(ctx)?;
        let mut end = 0;
        let numbers = parts.iter().map(|part| {
            let start = end;
            end += part.len;
            Positions::Range(start..end).take(ctx, &numbering.of_entry)
        });
        let numbers = numbers.collect::<Result<_>>()?;
        Ok((numbering, numbers))
    }
}

impl Numbering {
    /// The positions that have the given numbers.
    pub fn positions(&self, ctx: &Context, numbers: &Indices) -> Result<Entries> {
        match &self.occupied {
            Some(occupied) => occupied.take(ctx, &numbers.clone().into()),
            None => Entries::from_numbers(ctx, &self.shape, numbers),
        }
    }
}

impl Weigh for Entries {
    fn weigh(&self, scale: &mut Scale) {
        self.coords.weigh(scale);
    }
}
