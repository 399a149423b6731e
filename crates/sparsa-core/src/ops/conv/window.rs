//! The geometry of a convolution, which joins a *fine* grid, its input, to a *coarse* one, its output. A transposed
//! convolution goes the other way.

use sparsa_base::error::{Error, Result};
use sparsa_base::shape;

/// The largest size, stride, padding or reach of a kernel, so that their sums cannot overflow.
const MOST: usize = 1 << 60;

/// The settings of a window. Each has one number for all dimensions of space, or one for each.
#[derive(Debug, Clone, Copy)]
pub struct Window<'a> {
    /// The step between the windows of neighbouring results.
    pub stride: &'a [usize],
    /// The unstored positions before and after the grid.
    pub padding: &'a [usize],
    /// The step between neighbouring elements of the kernel.
    pub dilation: &'a [usize],
}

/// One dimension of space. The element `k` of the kernel joins the coarse position `c` to the fine position
/// `c · stride − padding + k · dilation`.
#[derive(Debug, Clone, Copy)]
pub(super) struct Axis {
    pub kernel: usize,
    pub stride: usize,
    pub padding: usize,
    pub dilation: usize,
}

/// The number for each of `dims` dimensions, none of which may be below `least`.
pub(super) fn for_each_dim(
    name: &'static str,
    given: &[usize],
    dims: usize,
    least: usize,
) -> Result<Vec<usize>> {
    if ![1, dims].contains(&given.len()) || given.iter().any(|own| !(least..=MOST).contains(own)) {
        let rule = format!("it must be one number from {least} to 2⁶⁰, or {dims} of them");
        return Err(Error::value(name, format!("{given:?}"), rule));
    }
    Ok(given.iter().copied().cycle().take(dims).collect())
}

impl Window<'_> {
    /// The axes for a `kernel` of these sizes.
    pub(super) fn axes(&self, kernel: &[usize]) -> Result<Vec<Axis>> {
        let dims = kernel.len();
        let (kernel, stride) = (
            for_each_dim("the kernel's size", kernel, dims, 1)?,
            for_each_dim("stride", self.stride, dims, 1)?,
        );
        let (padding, dilation) = (
            for_each_dim("padding", self.padding, dims, 0)?,
            for_each_dim("dilation", self.dilation, dims, 1)?,
        );
        let reach = Vec::from_iter(
            kernel.iter().zip(&dilation).map(|(size, step)| size.saturating_mul(*step)),
        );
        for_each_dim("the kernel's reach", &reach, dims, 1)?;
        Ok((0..dims)
            .map(|d| Axis {
                kernel: kernel[d],
                stride: stride[d],
                padding: padding[d],
                dilation: dilation[d],
            })
            .collect())
    }
}

impl Axis {
    /// The distance from the first element of the kernel to the last.
    pub fn reach(self) -> usize {
        (self.kernel - 1) * self.dilation
    }

    /// The size of the coarse grid.
    pub fn coarse_size(self, fine: usize) -> Result<usize> {
        match (fine as u128 + 2 * self.padding as u128).checked_sub(self.reach() as u128 + 1) {
            Some(room) if fine <= MOST => shape::size(room / self.stride as u128 + 1),
            _ => Err(Error::value(
                "a size of space",
                fine,
                "it must be at most 2⁶⁰, and with its padding hold the kernel",
            )),
        }
    }

    /// The least size of the fine grid, plus `extra`.
    pub fn fine_size(self, coarse: usize, extra: usize) -> Result<usize> {
        if extra >= self.stride.max(self.dilation) {
            return Err(Error::value(
                "output_padding",
                extra,
                "it must be below the stride or the dilation",
            ));
        }
        let size = (coarse as i128 - 1) * self.stride as i128 + (self.reach() + extra + 1) as i128
            - 2 * self.padding as i128;
        match (1..=MOST as i128).contains(&size) && coarse > 0 {
            true => Ok(size as usize),
            false => Err(Error::value("a size of the result", size, "it must be from 1 to 2⁶⁰")),
        }
    }

    /// The fine position of the kernel's first element at the position `coarse`.
    pub fn first(self, coarse: usize) -> i64 {
        (coarse * self.stride) as i64 - self.padding as i64
    }

    /// The positions below `size` that are joined to the position `from`, which is coarse if `to_fine`.
    pub fn reached(self, from: usize, to_fine: bool, size: usize) -> impl Iterator<Item = usize> {
        let (first, start) = (
            self.first(if to_fine { from } else { 0 }),
            (from + self.padding).saturating_sub(self.reach()).div_ceil(self.stride),
        );
        let candidates = if to_fine {
            0..self.kernel
        } else {
            start..size.min((from + self.padding) / self.stride + 1)
        };
        candidates.filter_map(move |own| match to_fine {
            true => usize::try_from(first + (own * self.dilation) as i64)
                .ok()
                .filter(|&fine| fine < size),
            false => (self.dilation == 1
                || (from + self.padding - own * self.stride).is_multiple_of(self.dilation))
            .then_some(own),
        })
    }
}

/// A cache key for these axes.
pub(super) fn key_of(axes: &[Axis]) -> Vec<usize> {
    axes.iter().flat_map(|own| [own.kernel, own.stride, own.padding, own.dilation]).collect()
}
