//! The dense arrays of attention, as `[members, rows, heads, width]`.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use sparsa_base::element::{DType, Element, bf16, f16};
use sparsa_base::executor::Disjoint;
use sparsa_base::simd::half;
use sparsa_base::simd::real::Real;

use crate::dense::{Addressing, Axis};

/// A type in which attention is computed, with the 16-bit floats that widen to it. A type that has none
/// names itself.
pub trait Number: Real {
    type F16: Element<Accumulator = Self>;
    type Bf16: Element<Accumulator = Self>;
}

impl Number for f32 {
    type F16 = f16;
    type Bf16 = bf16;
}

impl Number for f64 {
    type F16 = Self;
    type Bf16 = Self;
}

/// An array that is read where it lies. Only the features of one head must be adjacent.
pub struct Operand<'a, T> {
    bytes: &'a [u8],
    /// `T`, or a 16-bit float that widens to it.
    dtype: DType,
    members: Axis,
    rows: Axis,
    heads: Axis,
    pub width: usize,
    number: PhantomData<T>,
}

impl<'a, T: Real> Operand<'a, T> {
    /// Whether [`Self::new`] accepts an array.
    pub fn accepts(dtype: DType, addressing: &Addressing) -> bool {
        (dtype == T::DTYPE || (half::is_supported(dtype) && dtype.accumulator() == T::DTYPE))
            && addressing
                .axes
                .last()
                .is_some_and(|last| last.size() < 2 || last.stride() == Some(1))
    }

    /// The array `[members…, rows, heads, width]` in `bytes`. It checks the bounds on which the kernels
    /// rely.
    pub fn new(dtype: DType, bytes: &'a [u8], addressing: &Addressing) -> Self {
        let (members, [rows, heads, last]) =
            addressing.axes.split_last_chunk().expect("the planner gives four axes");
        let (bytes, width) = (&bytes[addressing.start * dtype.size()..], last.size());
        let mut axes = [Axis::merged(members), rows.clone(), heads.clone()];
        if width == 0 {
            // No element is read, so every row may start at the same place.
            axes = axes.map(|axis| Axis::strided(axis.size(), 0));
        }
        let end = axes.iter().map(Axis::reach).sum::<usize>() + width;
        assert!(Self::accepts(dtype, addressing) && end <= bytes.len() / dtype.size());
        assert!(width == 0 || bytes.as_ptr().addr().is_multiple_of(dtype.size()));
        let [members, rows, heads] = axes;
        Self { bytes, dtype, members, rows, heads, width, number: PhantomData }
    }

    /// The dtype in which the elements are stored.
    #[inline(always)]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The numbers of members, rows and heads.
    pub fn sizes(&self) -> [usize; 3] {
        [&self.members, &self.rows, &self.heads].map(Axis::size)
    }

    /// The offsets of the rows.
    #[inline(always)]
    pub fn rows(&self) -> &Axis {
        &self.rows
    }

    /// The number of consecutive heads that have a constant stride, and that stride.
    pub fn even_heads(&self) -> (usize, usize) {
        self.heads.innermost()
    }

    /// The memory to which the offsets of one head's [rows](Self::rows) refer.
    pub fn head_bytes(&self, member: usize, head: usize) -> &'a [u8] {
        &self.bytes[(self.members.offset(member) + self.heads.offset(head)) * self.dtype.size()..]
    }

    /// [`Self::head_bytes`] as numbers, which must be stored as `T`.
    pub fn head(&self, member: usize, head: usize) -> &'a [T] {
        assert!(self.dtype == T::DTYPE);
        if self.width == 0 { &[] } else { bytemuck::cast_slice(self.head_bytes(member, head)) }
    }
}

/// A row-major array that tasks fill together.
pub struct Target<'a, T> {
    data: Disjoint<'a, T>,
    rows: usize,
    heads: usize,
    width: usize,
}

impl<'a, T: Send> Target<'a, T> {
    pub fn new(data: &'a mut [T], [members, rows, heads, width]: [usize; 4]) -> Self {
        assert_eq!(data.len(), members * rows * heads * width);
        Self { data: Disjoint::new(data), rows, heads, width }
    }

    /// The address of one head of a row. The following heads come after it.
    #[inline(always)]
    pub fn at(&self, member: usize, row: usize, head: usize) -> *mut T {
        let place = (member * self.rows + row) * self.heads + head;
        self.data.start().wrapping_add(place * self.width)
    }

    /// The distance between rows.
    #[inline(always)]
    pub fn stride(&self) -> usize {
        self.heads * self.width
    }
}
