//! Where the elements of an array lie after views, broadcasts and gathers that have moved none of them.

use smallvec::{SmallVec, smallvec};
use sparsa_base::error::Result;
use sparsa_base::indices::{Index, Indices};
use sparsa_base::with_indices;

/// One digit of an index along an [`Axis`].
#[derive(Debug, Clone)]
enum Digit {
    Strided {
        len: usize,
        stride: usize,
    },
    /// Only some positions of a strided digit.
    Listed {
        picks: Indices,
        stride: usize,
    },
}

impl Digit {
    fn len(&self) -> usize {
        match self {
            Self::Strided { len, .. } => *len,
            Self::Listed { picks, .. } => picks.len(),
        }
    }

    #[inline]
    fn offset(&self, index: usize) -> usize {
        match self {
            Self::Strided { stride, .. } => index * stride,
            Self::Listed { picks, stride } => picks.at(index) * stride,
        }
    }
}

/// The offset in memory of each index along an axis. An axis that a reshape has merged from others has a
/// digit for each of those, the outermost first. No digit has the length 1.
#[derive(Debug, Clone, Default)]
pub struct Axis(SmallVec<[Digit; 2]>);

impl Axis {
    /// An axis with a constant stride.
    pub fn strided(len: usize, stride: usize) -> Self {
        Self(if len == 1 { SmallVec::new() } else { smallvec![Digit::Strided { len, stride }] })
    }

    /// The axes, outermost first, merged into one.
    pub fn merged<'a>(axes: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut digits = Self::default().0;
        for digit in axes.into_iter().flat_map(|axis| &axis.0) {
            match (digits.last_mut(), digit) {
                (
                    Some(Digit::Strided { len: outer, stride: step }),
                    &Digit::Strided { len, stride },
                ) if len.checked_mul(stride) == Some(*step) => {
                    (*outer, *step) = (outer.saturating_mul(len), stride);
                }
                _ => digits.push(digit.clone()),
            }
        }
        Self(digits)
    }

    /// The number of indices.
    pub fn size(&self) -> usize {
        self.0.iter().fold(1, |size, digit| size.saturating_mul(digit.len()))
    }

    /// The stride, if it is constant.
    #[inline]
    pub fn stride(&self) -> Option<usize> {
        match self.0[..] {
            [] => Some(0),
            [Digit::Strided { stride, .. }] => Some(stride),
            _ => None,
        }
    }

    /// The length of the blocks within which the stride is constant, and that stride.
    pub fn innermost(&self) -> (usize, usize) {
        match self.0.last() {
            Some(&Digit::Strided { len, stride }) => (len, stride),
            _ => (1, 0),
        }
    }

    /// The offset of an index.
    #[inline]
    pub fn offset(&self, mut index: usize) -> usize {
        let Some((first, inner)) = self.0.split_first() else { return 0 };
        let mut offset = 0;
        for digit in inner.iter().rev() {
            offset += digit.offset(index % digit.len());
            index /= digit.len();
        }
        offset + first.offset(index)
    }

    /// Appends the offsets of `indices`.
    pub fn extend_offsets(&self, indices: &[usize], offsets: &mut Vec<usize>) {
        match &self.0[..] {
            [Digit::Listed { picks, stride }] => with_indices!(picks, picks => {
                offsets.extend(indices.iter().map(|&index| picks[index].get() * stride));
            }),
            _ => offsets.extend(indices.iter().map(|&index| self.offset(index))),
        }
    }

    /// The greatest offset.
    pub fn reach(&self) -> usize {
        let each = self.0.iter().map(|digit| match digit {
            Digit::Strided { len, stride } => len.saturating_sub(1) * stride,
            Digit::Listed { picks, stride } => {
 stride * with_indices!(picks, picks => picks.iter().fold(0, |most, &pick| pick.max(most)).get())
}
        });
        each.sum()
    }

    /// Removes the outer digits that make an axis of this size, unless they would split a list.
    fn split_off(&mut self, mut size: usize) -> Option<Self> {
        let mut taken = Self::default().0;
        while size > 1 {
            match self.0.first_mut()? {
                digit if size.is_multiple_of(digit.len()) => taken.push(self.0.remove(0)),
                Digit::Strided { len, stride } if len.is_multiple_of(size) => {
                    *len /= size;
                    taken.push(Digit::Strided { len: size, stride: *len * *stride });
                }
                _ => return None,
            }
            size /= taken.last()?.len();
        }
        Some(Self(taken))
    }
}

/// The offset of an element is `start` plus the offset of its index along each axis.
#[derive(Debug, Clone)]
pub struct Addressing {
    /// In elements.
    pub start: usize,
    /// One for each dimension of the array.
    pub axes: Vec<Axis>,
}

impl Addressing {
    /// The addressing of a strided array.
    pub fn strided(shape: &[usize], strides: &[usize]) -> Self {
        let axes = shape.iter().zip(strides).map(|(&len, &stride)| Axis::strided(len, stride));
        Self { start: 0, axes: axes.collect() }
    }

    /// The shape of the array.
    pub fn shape(&self) -> Vec<usize> {
        self.axes.iter().map(Axis::size).collect()
    }

    /// Puts the last axes in the order `order`.
    pub fn permute(&mut self, order: &[usize]) {
        let mut last = self.axes.split_off(self.axes.len() - order.len());
        self.axes.extend(order.iter().map(|&axis| std::mem::take(&mut last[axis])));
    }

    /// Repeats the axes of size 1 up to `shape`.
    pub fn expand(&mut self, shape: &[usize]) {
        for (axis, &size) in self.axes.iter_mut().zip(shape).filter(|pair| pair.0.0.is_empty()) {
            *axis = Axis::strided(size, 0);
        }
    }

    /// The same elements in another shape, or `None` if that needs a copy. There must be some.
    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        let mut all = Axis::merged(&self.axes);
        let axes = shape.iter().map(|&size| all.split_off(size)).collect::<Option<_>>()?;
        Some(Self { start: self.start, axes })
    }

    /// Keeps the indices `picks` of one axis.
    pub fn gather(&mut self, axis: usize, picks: Indices) -> Result<()> {
        let axis = &mut self.axes[axis];
        let digit = match axis.stride() {
            Some(stride) => Digit::Listed { picks, stride },
            None => {
                let offsets =
                    Indices::from_fn(picks.len(), axis.reach(), |k| axis.offset(picks.at(k)))?;
                Digit::Listed { picks: offsets, stride: 1 }
            }
        };
        axis.0.clear();
        match digit.len() {
            1 => self.start += digit.offset(0),
            _ => axis.0.push(digit),
        }
        Ok(())
    }

    /// This addressing without the repeats that broadcasting has made, except along the `whole` last
    /// axes, and the addressing of the array in a row-major copy of what is left.
    pub fn distinct(&self, whole: usize) -> [Self; 2] {
        let is_kept = |from_last: usize, digit: &Digit| {
            from_last < whole || !matches!(digit, Digit::Strided { len: 1.., stride: 0 })
        };
        let (mut distinct, mut copy, mut stride) = (self.clone(), self.clone(), 1usize);
        for (nth, (own, axis)) in distinct.axes.iter_mut().zip(&mut copy.axes).rev().enumerate() {
            own.0.retain(|digit| is_kept(nth, &*digit));
            for digit in axis.0.iter_mut().rev().filter(|digit| is_kept(nth, digit)) {
                *digit = Digit::Strided { len: digit.len(), stride };
                stride = stride.saturating_mul(digit.len());
            }
            *axis = Axis::merged([&*axis]);
        }
        [distinct, Self { start: 0, ..copy }]
    }

    /// The elements in row-major order, as runs with a constant stride: the offset of each run, and
    /// their length and stride.
    pub(super) fn runs(&self) -> (Axis, usize, usize) {
        let mut all = Axis::merged(&self.axes);
        let (len, stride) = all.innermost();
        all.0.truncate(all.0.len() - usize::from(len != 1));
        (all, len, stride)
    }

    /// The length and the stride of each digit, unless one is a list.
    pub(super) fn digits(&self) -> Option<(Vec<usize>, Vec<usize>)> {
        let each = self.axes.iter().flat_map(|axis| &axis.0).map(|digit| match *digit {
            Digit::Strided { len, stride } => Some((len, stride)),
            Digit::Listed { .. } => None,
        });
        each.collect()
    }
}
