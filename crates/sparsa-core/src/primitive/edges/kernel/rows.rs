//! The inner loops: one elementwise step or dot product on the rows of a block of edges.
//!
//! A kernel is a few such steps on each block, with the intermediate rows in the L1 cache. So every
//! combination of message, filter and reduction is fused, and each loop is compiled once.
#![allow(unsafe_code)]

use pulp::Simd;
use sparsa_base::indices::Index;
use sparsa_base::simd::prefetch::{AHEAD, prefetch};
use sparsa_base::simd::{Isa, lanes, with_simd};

use super::Number;

/// The most edges in a block.
pub const BLOCK: usize = 256;

/// The numbers of the rows of a block, where they are consecutive.
static CONSECUTIVE: [u32; BLOCK] = {
    let (mut numbers, mut k) = ([0; BLOCK], 0);
    while k < BLOCK {
        numbers[k] = k as u32;
        k += 1;
    }
    numbers
};

/// The rows of an array that a block of edges reads.
#[derive(Clone, Copy)]
pub struct Rows<'a, T> {
    pub data: &'a [T],
    /// The row of each edge. Those of later edges may follow, for prefetching.
    pub numbers: &'a [u32],
    /// The distance between rows.
    pub stride: usize,
    /// The length of a row.
    pub len: usize,
    /// Whether to prefetch rows.
    pub is_far: bool,
}

impl<'a, T> Rows<'a, T> {
    /// The rows from the start of `data` on.
    pub fn consecutive(data: &'a [T], len: usize) -> Self {
        Self { data, numbers: &CONSECUTIVE, stride: len, len, is_far: false }
    }

    #[inline(always)]
    fn row(&self, edge: usize) -> &'a [T] {
        if self.is_far
            && let Some(later) = self.numbers.get(edge + AHEAD)
        {
            let start = self.data.as_ptr().wrapping_add(later.get() * self.stride);
            let lines = (self.len * size_of::<T>()).div_ceil(64).min(8);
            (0..lines).for_each(|line| prefetch(start.wrapping_byte_add(64 * line)));
        }
        &self.data[self.numbers[edge].get() * self.stride..][..self.len]
    }
}

/// The rows of an array that a block of edges writes.
pub struct RowsMut<'a, T> {
    /// The rows from the number `first` on.
    pub data: &'a mut [T],
    pub first: usize,
    /// The row of each edge.
    pub numbers: &'a [u32],
    pub len: usize,
}

impl<'a, T> RowsMut<'a, T> {
    /// `count` rows from the start of `data` on.
    pub fn consecutive(data: &'a mut [T], count: usize, len: usize) -> Self {
        Self { data, first: 0, numbers: &CONSECUTIVE[..count], len }
    }

    /// These rows, to read them. They must have been made by [`Self::consecutive`].
    pub fn written(&self) -> Rows<'_, T> {
        Rows::consecutive(self.data, self.len)
    }
}

/// What becomes of each element `o` of the output, given the elements `a` and `b` of the inputs.
#[derive(Debug, Clone, Copy)]
pub enum Step {
    /// `a`.
    Copy,
    /// `a · b`.
    Mul,
    /// `a + b`.
    Add,
    /// `a − b`.
    Sub,
    /// `o / a`.
    Divide,
    /// `o + a`.
    Sum,
    /// `o + a · b`.
    SumMul,
    /// `o + relu(a + b)`.
    SumRelu,
    /// `relu(o + a)`.
    ReluOfSum,
    /// `o + 1` if `a` ties with `b`.
    CountTies,
    /// The greater of `o` and `a`, or NaN if either is.
    Greatest,
    /// The lesser of `o` and `a`, or NaN if either is.
    Least,
    /// Zero if `o ≤ 0`, and otherwise `a`.
    IfPositive,
    /// `a` if `o` ties with `b`, and otherwise zero.
    IfTie,
}

/// Whether `x` is its group's `extreme`. A NaN always is.
#[inline(always)]
fn ties<T: Number>(x: T, extreme: T) -> bool {
    (x == extreme) | x.is_nan()
}

#[inline(always)]
fn is_positive<T: Number>(x: T) -> bool {
    x.exceeds(T::ZERO) | x.is_nan()
}

#[inline(always)]
fn relu<T: Number>(x: T) -> T {
    if is_positive(x) { x } else { T::ZERO }
}

impl Step {
    /// Applies a step that reads only `a`.
    pub fn unary<T: Number>(self, isa: Isa, out: &mut RowsMut<T>, a: Rows<T>) {
        self.binary(isa, out, a, Rows { is_far: false, ..a });
    }

    /// Applies the step. In `Mul`, `Add`, `SumMul` and `SumRelu`, `b` may have a number for each head.
    pub fn binary<T: Number>(self, isa: Isa, out: &mut RowsMut<T>, a: Rows<T>, b: Rows<T>) {
        let (zero, one) = (T::ZERO, T::from_real(1.0));
        macro_rules! each {
            ($loop:ident, |$o:pat_param, $a:ident, $b:pat_param| $value:expr) => {{
                let f = {
                    #[inline(always)]
                    |$o: T, $a: T, $b: T| $value
                };
                match const { T::WIDEST_TILE > 4 } {
                    true => isa.run(
                        #[inline(always)]
                        || $loop(out, a, b, f),
                    ),
                    false => $loop(out, a, b, f),
                }
            }};
        }
        macro_rules! or_by_heads {
            ($($formula:tt)+) => {
                if b.len == a.len { each!(whole, $($formula)+) } else { each!(by_heads, $($formula)+) }
            };
        }
        match self {
            Self::Copy => each!(whole, |_, a, _| a),
            Self::Mul => or_by_heads!(|_, a, b| a.times(b)),
            Self::Add => or_by_heads!(|_, a, b| a.plus(b)),
            Self::Sub => each!(whole, |_, a, b| a.minus(b)),
            Self::Divide => each!(whole, |o, a, _| o.over(a)),
            Self::Sum => each!(whole, |o, a, _| o.plus(a)),
            Self::SumMul => or_by_heads!(|o, a, b| o.plus(a.times(b))),
            Self::SumRelu => or_by_heads!(|o, a, b| o.plus(relu(a.plus(b)))),
            Self::ReluOfSum => each!(whole, |o, a, _| relu(o.plus(a))),
            Self::CountTies => each!(whole, |o, a, b| o.plus(if ties(a, b) { one } else { zero })),
            Self::Greatest => each!(whole, |o, a, _| if a.exceeds(o) | a.is_nan() { a } else { o }),
            Self::Least => each!(whole, |o, a, _| if o.exceeds(a) | a.is_nan() { a } else { o }),
            Self::IfPositive => each!(whole, |o, a, _| if is_positive(o) { a } else { zero }),
            Self::IfTie => each!(whole, |o, a, b| if ties(o, b) { a } else { zero }),
        }
    }
}

#[inline(always)]
fn whole<T: Number>(out: &mut RowsMut<T>, a: Rows<T>, b: Rows<T>, f: impl Fn(T, T, T) -> T) {
    let (data, first, len) = (&mut *out.data, out.first, out.len);
    for (edge, number) in out.numbers.iter().enumerate() {
        let out = &mut data[(number.get() - first) * len..][..len];
        along::<T, false>(out, a.row(edge), b.row(edge), &f);
    }
}

#[inline(always)]
fn by_heads<T: Number>(out: &mut RowsMut<T>, a: Rows<T>, b: Rows<T>, f: impl Fn(T, T, T) -> T) {
    let (data, first, len, each) = (&mut *out.data, out.first, out.len, out.len / b.len);
    for (edge, number) in out.numbers.iter().enumerate() {
        let (out, a) = (&mut data[(number.get() - first) * len..][..len], a.row(edge));
        for (head, &b) in b.row(edge).iter().enumerate() {
            along::<T, true>(&mut out[head * each..][..each], &a[head * each..], &[b], &f);
        }
    }
}

/// Applies `f` along a row, in pieces of fixed lengths that become whole vectors. With `SHARED`, `b`
/// is one number.
#[inline(always)]
fn along<T: Number, const SHARED: bool>(
    out: &mut [T],
    a: &[T],
    b: &[T],
    f: &impl Fn(T, T, T) -> T,
) {
    let (len, mut done) = (out.len(), 0);
    let (a, b) = (&a[..len], &b[..if SHARED { 1 } else { len }]);
    macro_rules! piece {
        ($size:literal) => {{
            // SAFETY: the piece ends within the `len` numbers that each row has.
            unsafe {
                let read = |row: *const T| row.add(done).cast::<[T; $size]>().read();
                let (mut o, a) = (read(out.as_ptr()), read(a.as_ptr()));
                let b = if SHARED { [b[0]; $size] } else { read(b.as_ptr()) };
                for k in 0..$size {
                    o[k] = f(o[k], a[k], b[k]);
                }
                out.as_mut_ptr().add(done).cast::<[T; $size]>().write(o);
            }
            done += $size;
        }};
    }
    if const { T::WIDEST_TILE > 4 } {
        while done + 16 <= len {
            piece!(16);
        }
        if len & 8 != 0 {
            piece!(8);
        }
        if len & 4 != 0 {
            piece!(4);
        }
        for _ in 0..len & 3 {
            piece!(1);
        }
        return;
    }
    while done < len {
        piece!(1);
    }
}

/// Writes the dot product of `a` and `b` within each head.
pub fn dot<T: Number>(isa: Isa, out: &mut RowsMut<T>, a: Rows<T>, b: Rows<T>) {
    with_simd!(isa, simd => dot_with(simd, out, a, b));
}

#[inline(always)]
fn dot_with<T: Number, S: Simd>(simd: S, out: &mut RowsMut<T>, a: Rows<T>, b: Rows<T>) {
    let (data, first, heads, each) = (&mut *out.data, out.first, out.len, a.len / out.len);
    let (step, zeros) = (lanes::<T, S>(), T::splat(simd, T::ZERO));
    let (whole, mask) = (each - each % step, T::mask(simd, each % step));
    for (edge, number) in out.numbers.iter().enumerate() {
        let (left, right) = (a.row(edge), &b.row(edge)[..a.len]);
        for (head, out) in data[(number.get() - first) * heads..][..heads].iter_mut().enumerate() {
            let mut sum = zeros;
            // SAFETY: a head has `each` numbers in both rows, and the mask ends with them.
            unsafe {
                let (left, right) =
                    (left.as_ptr().add(head * each), right.as_ptr().add(head * each));
                let mut done = 0;
                while done < whole {
                    let left = left.add(done).cast::<T::Vector<S>>().read_unaligned();
                    let right = right.add(done).cast::<T::Vector<S>>().read_unaligned();
                    (sum, done) = (T::mul_add(simd, left, right, sum), done + step);
                }
                if whole < each {
                    let left = T::load_masked(simd, mask, left.add(whole));
                    sum = T::mul_add(simd, left, T::load_masked(simd, mask, right.add(whole)), sum);
                }
            }
            *out = T::sum(simd, sum);
        }
    }
}
