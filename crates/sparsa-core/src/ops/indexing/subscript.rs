//! NumPy's indexing rules, resolved against a shape.

use std::ops::Range;
use std::sync::Arc;

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::indices::{Bits, Indices, Positions};
use sparsa_base::pattern::{Entries, IndexSlice};
use sparsa_base::shape::{self, Size};

/// One item between the brackets of `a[…]`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Subscript {
    /// One position, which drops the dimension. Negative ones count from the end.
    At(i64),
    /// Python's `start:stop:step`.
    Slice {
        /// The first position; by default the first in the direction of `step`.
        start: Option<i64>,
        /// The position to stop before; by default past the last in the direction of `step`.
        stop: Option<i64>,
        /// The distance between positions, which may be negative but not 0.
        step: i64,
    },
    /// As many whole dimensions as the other items leave.
    Ellipsis,
    /// A new dimension of size 1.
    NewAxis,
    /// An array of positions, which may repeat. All arrays broadcast together.
    Array {
        /// The shape of the array.
        shape: Vec<usize>,
        /// Its elements in row-major order.
        indices: Arc<Vec<i64>>,
    },
    /// The positions at which a mask over as many dimensions is true.
    Mask {
        /// The shape of the mask.
        shape: Vec<usize>,
        /// Its elements in row-major order; all but 0 are true.
        flags: Arc<Vec<u8>>,
    },
    /// The positions at which a sparse mask is true.
    SparseMask {
        /// The shape of the mask.
        shape: Vec<usize>,
        /// Where it is true, in row-major order: the coordinates along each dimension in turn.
        coords: Arc<Vec<i64>>,
    },
}

impl Subscript {
    /// A whole dimension.
    pub const ALL: Self = Self::Slice { start: None, stop: None, step: 1 };

    fn dims(&self) -> usize {
        match self {
            Self::Ellipsis | Self::NewAxis => 0,
            Self::Mask { shape, .. } | Self::SparseMask { shape, .. } => shape.len(),
            _ => 1,
        }
    }
}

/// The shape of `a[subscripts]`. A symbolic size stays so where its dimension is taken whole.
pub fn index_shape<S: Size>(ctx: &Context, a: &[S], subscripts: &[Subscript]) -> Result<Vec<S>> {
    let selection = Selection::new(ctx, &shape::examples(a), subscripts)?;
    let unnamed = a.len() - subscripts.iter().map(Subscript::dims).sum::<usize>();
    let (mut lengths, mut first) = (a.to_vec(), 0);
    for item in subscripts {
        let dims = first..first + if *item == Subscript::Ellipsis { unnamed } else { item.dims() };
        first = dims.end;
        match item {
            Subscript::Slice { start: None, stop: None, step: 1 | -1 } => {}
            Subscript::Slice { .. } | Subscript::Mask { .. } | Subscript::SparseMask { .. } => {
                for dim in dims {
                    a[dim].constant();
                    lengths[dim] = selection.picks[dim].len().into();
                }
            }
            _ => {}
        }
    }
    let sizes = selection.origins.iter().flat_map(|&origin| match origin {
        Origin::Range(dim) => vec![lengths[dim]],
        _ => shape::constants(&selection.sizes(&[origin])),
    });
    Ok(sizes.collect())
}

/// The positions that a subscript takes from one dimension.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Pick {
    One(usize),
    Range {
        start: usize,
        step: i64,
        len: usize,
    },
    /// The elements of an index array, whose `shape` broadcasts to the *joint* shape of all index
    /// arrays.
    Points {
        shape: Vec<usize>,
        points: Indices,
    },
}

impl Pick {
    pub fn is_all(&self, size: usize) -> bool {
        *self == Self::Range { start: 0, step: 1, len: size }
    }

    /// How many positions it takes.
    pub fn len(&self) -> usize {
        match self {
            Self::One(_) => 1,
            Self::Range { len, .. } => *len,
            Self::Points { points, .. } => points.len(),
        }
    }

    /// Its positions, if they are consecutive and no array.
    pub fn as_range(&self) -> Option<Range<usize>> {
        match *self {
            Self::One(at) => Some(at..at + 1),
            Self::Range { start, step: 1, len } => Some(start..start + len),
            _ => None,
        }
    }

    /// The elements of an array.
    pub fn points(&self) -> Option<&Indices> {
        if let Self::Points { points, .. } = self { Some(points) } else { None }
    }

    /// Its positions in a dimension of `size`.
    pub fn listed(&self, ctx: &Context, size: usize) -> Result<Indices> {
        match *self {
            Self::One(at) => Indices::from_slice(&[at], size),
            Self::Range { start, step, len } => {
                Indices::tabulate(ctx, len, size, |k| (start as i64 + k as i64 * step) as usize)
            }
            Self::Points { ref points, .. } => Ok(points.clone()),
        }
    }
}

/// Which step of a range reaches `at`, if one does.
#[inline]
pub(crate) fn step_of(at: usize, start: usize, step: i64, len: usize) -> Option<usize> {
    let distance = at as i64 - start as i64;
    let steps = if step == 1 {
        distance
    } else if distance % step == 0 {
        distance / step
    } else {
        return None;
    };
    usize::try_from(steps).ok().filter(|&steps| steps < len)
}

/// Where a run of the result's dimensions comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    /// A range of this dimension.
    Range(usize),
    /// The joint shape of the index arrays.
    Joint,
    New,
}

pub(crate) struct Selection {
    pub picks: Vec<Pick>,
    pub origins: Vec<Origin>,
    pub joint: Vec<usize>,
    /// Whether other subscripts separate the arrays. As in NumPy, the joint dimensions then move to
    /// the front.
    pub apart: bool,
}

fn refused<T>(reason: String) -> Result<T> {
    Err(Error::subscript(reason))
}

fn position(index: i64, dim: usize, size: usize) -> Result<usize> {
    let counted = if index < 0 { index + size as i64 } else { index };
    usize::try_from(counted)
        .ok()
        .filter(|&at| at < size)
        .ok_or_else(|| Error::index(index, dim, size))
}

/// Checks `indices` against dimension `dim` of `size`. Negative ones count from the end.
pub(super) fn positions(
    ctx: &Context,
    indices: &[i64],
    dim: usize,
    size: usize,
) -> Result<Indices> {
    IndexSlice::I64(indices).validated(ctx, dim, size).or_else(|_| {
        indices.iter().try_for_each(|&index| position(index, dim, size).map(drop))?;
        Indices::tabulate(ctx, indices.len(), size, |k| {
            position(indices[k], dim, size).unwrap_or(0)
        })
    })
}

fn range(start: Option<i64>, stop: Option<i64>, step: i64, size: usize) -> Result<Pick> {
    if step == 0 {
        return Err(Error::value("a slice's step", 0, "it cannot be zero"));
    }
    let (size, stride) = (size as i128, i128::from(step));
    let (low, high) = if step > 0 { (0, size) } else { (-1, size - 1) };
    let clamped = |at: i64| (i128::from(at) + if at < 0 { size } else { 0 }).clamp(low, high);
    let (first, last) = if step > 0 { (low, high) } else { (high, low) };
    let (start, stop) = (start.map_or(first, clamped), stop.map_or(last, clamped));
    let len = (((stop - start) * stride.signum()).max(0) as u128).div_ceil(stride.unsigned_abs())
        as usize;
    Ok(Pick::Range {
        start: if len == 0 { 0 } else { start as usize },
        step: if len > 1 { step } else { 1 },
        len,
    })
}

impl Selection {
    pub fn new(ctx: &Context, sizes: &[usize], subscripts: &[Subscript]) -> Result<Self> {
        let used: usize = subscripts.iter().map(Subscript::dims).sum();
        let ellipses = subscripts.iter().filter(|item| **item == Subscript::Ellipsis).count();
        if used > sizes.len() {
            return refused(format!("{used} indices are too many for {} dimensions", sizes.len()));
        }
        if ellipses > 1 {
            return refused("an index can have only one ellipsis".into());
        }
        let mut this =
            Self { picks: Vec::new(), origins: Vec::new(), joint: Vec::new(), apart: false };
        let is_array = |item: &Subscript| {
            matches!(
                item,
                Subscript::Array { .. } | Subscript::Mask { .. } | Subscript::SparseMask { .. }
            )
        };
        // Once there is an array, single positions count as arrays too.
        let joins = |item: &Subscript| is_array(item) || matches!(item, Subscript::At(_));
        let first = subscripts.iter().position(joins).filter(|_| subscripts.iter().any(is_array));
        if let (Some(first), Some(last)) = (first, subscripts.iter().rposition(joins)) {
            this.apart = !subscripts[first..last].iter().all(joins);
        }
        let implied = (ellipses == 0).then_some(&Subscript::Ellipsis);
        for (place, item) in subscripts.iter().chain(implied).enumerate() {
            if Some(place) == first {
                this.origins.insert(if this.apart { 0 } else { this.origins.len() }, Origin::Joint);
            }
            match item {
                Subscript::Ellipsis => {
                    (used..sizes.len()).try_for_each(|_| this.push(ctx, &Subscript::ALL, sizes))?
                }
                _ => this.push(ctx, item, sizes)?,
            }
        }
        for pick in &mut this.picks {
            if let Pick::Points { shape, .. } = pick {
                *shape = shape::padded(shape, this.joint.len());
            }
        }
        Ok(this)
    }

    fn push(&mut self, ctx: &Context, item: &Subscript, sizes: &[usize]) -> Result<()> {
        let dim = self.picks.len();
        match item {
            Subscript::Ellipsis | Subscript::NewAxis => self.origins.push(Origin::New),
            &Subscript::At(index) => self.picks.push(Pick::One(position(index, dim, sizes[dim])?)),
            &Subscript::Slice { start, stop, step } => {
                self.picks.push(range(start, stop, step, sizes[dim])?);
                self.origins.push(Origin::Range(dim));
            }
            Subscript::Array { shape, indices } => {
                self.widen(shape, shape, indices.len())?;
                let points = positions(ctx, indices, dim, sizes[dim])?;
                self.picks.push(if shape.is_empty() {
                    Pick::One(points.at(0))
                } else {
                    Pick::Points { shape: shape.clone(), points }
                });
            }
            Subscript::Mask { shape, .. } | Subscript::SparseMask { shape, .. }
                if sizes[dim..dim + shape.len()] != *shape =>
            {
                let covered = &sizes[dim..dim + shape.len()];
                return refused(format!(
                    "a mask of shape {shape:?} does not match the sizes {covered:?}"
                ));
            }
            Subscript::SparseMask { shape, coords } => {
                let count = coords.len().checked_div(shape.len()).unwrap_or(0);
                self.widen(&[count], &[shape.len(), count], coords.len())?;
                for (nth, &size) in shape.iter().enumerate() {
                    let points = positions(ctx, &coords[nth * count..][..count], dim + nth, size)?;
                    self.picks.push(Pick::Points { shape: vec![count], points });
                }
            }
            Subscript::Mask { shape, flags } => {
                let kept = Positions::Flagged(Bits::passing(ctx, flags, |flag| flag != 0)?);
                self.widen(&[kept.len()], shape, flags.len())?;
                let entries = Entries::from_numbers(ctx, shape, &kept.listed(ctx, flags.len())?)?;
                let pick = |points: &Indices| Pick::Points {
                    shape: vec![kept.len()],
                    points: points.clone(),
                };
                self.picks.extend(entries.coords().iter().map(pick));
            }
        }
        Ok(())
    }

    /// Broadcasts the joint shape with `own`, for an array of `len` elements in the shape `given`.
    fn widen(&mut self, own: &[usize], given: &[usize], len: usize) -> Result<()> {
        if shape::count(given) != Ok(len) {
            return refused(format!(
                "an index array of shape {given:?} cannot have {len} elements"
            ));
        }
        self.joint = shape::broadcast(&self.joint, own).or_else(|_| {
            refused(format!("index arrays of shapes {:?} and {own:?} do not broadcast", self.joint))
        })?;
        Ok(())
    }

    /// The sizes of the result's dimensions that come from `origins`.
    pub fn sizes(&self, origins: &[Origin]) -> Vec<usize> {
        let sizes = |origin: &Origin| match *origin {
            Origin::Joint => self.joint.clone(),
            Origin::Range(dim) => match self.picks[dim] {
                Pick::Range { len, .. } => vec![len],
                _ => Vec::new(),
            },
            Origin::New => vec![1],
        };
        origins.iter().flat_map(sizes).collect()
    }
}
