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

    fn is_consecutive(&self) -> bool {
        self.numbers.as_ptr() == CONSECUTIVE.as_ptr() && self.stride == self.len
    }

    /// Checks that the rows of the first `count` edges lie in the array.
    #[inline(always)]
    fn checked(&self, count: usize) -> Checked<'a, T> {
        let (numbers, start) = (&self.numbers[..count], self.data.as_ptr());
        let last = numbers.iter().copied().fold(0, u32::max).get();
        assert!(count == 0 || last * self.stride + self.len <= self.data.len());
        let later = self.numbers.get(AHEAD..AHEAD + count).filter(|_| self.is_far);
        Checked { start, numbers, later: later.unwrap_or(numbers), stride: self.stride }
    }
}

/// [`Rows`] that are known to lie in their array.
#[derive(Clone, Copy)]
struct Checked<'a, T> {
    start: *const T,
    numbers: &'a [u32],
    /// For each edge, the row to prefetch.
    later: &'a [u32],
    stride: usize,
}

/// The start of a row, and that of the row to prefetch.
type Row<T> = [*const T; 2];

impl<T> Checked<'_, T> {
    #[inline(always)]
    fn row(&self, edge: usize) -> Row<T> {
        let start = |row: u32| self.start.wrapping_add(row.get() * self.stride);
        [start(self.numbers[edge]), start(self.later[edge])]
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

    /// Checks that the rows lie in the array, and gives the address that row 0 would have.
    #[inline(always)]
    fn origin(&mut self) -> *mut T {
        let place = |number: &u32| number.wrapping_sub(self.first as u32);
        let last = self.numbers.iter().map(place).fold(0, u32::max).get();
        assert!(self.numbers.is_empty() || (last + 1) * self.len <= self.data.len());
        assert!(self.first + last <= u32::MAX.get());
        self.data.as_mut_ptr().wrapping_sub(self.first * self.len)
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
fn passed<T: Number>(passes: bool, x: T) -> T {
    if passes { x } else { T::ZERO }
}

#[inline(always)]
fn relu<T: Number>(x: T) -> T {
    passed(is_positive(x), x)
}

impl Step {
    /// Applies a step that reads only `a`.
    pub fn unary<T: Number>(self, isa: Isa, out: &mut RowsMut<T>, a: Rows<T>) {
        self.binary(isa, out, a, a);
    }

    /// Applies the step. In `Mul`, `Add`, `SumMul` and `SumRelu`, `b` may have a number for each head.
    pub fn binary<T: Number>(self, isa: Isa, out: &mut RowsMut<T>, a: Rows<T>, b: Rows<T>) {
        let (count, len) = (out.numbers.len(), out.len);
        let is_flat = out.first == 0 && out.numbers.as_ptr() == CONSECUTIVE.as_ptr();
        if is_flat && count > 1 && b.len == len && a.is_consecutive() && b.is_consecutive() {
            let [a, b] = [a, b].map(|rows| Rows::consecutive(rows.data, count * len));
            return self.binary(isa, &mut RowsMut::consecutive(out.data, 1, count * len), a, b);
        }
        macro_rules! each {
            ($loop:expr, |$o:pat_param, $a:ident, $b:pat_param| $value:expr) => {{
                let f = {
                    #[inline(always)]
                    |$o: T, $a: T, $b: T| $value
                };
                match const { is_tuned::<T>() } {
                    true => isa.run(
                        #[inline(always)]
                        || $loop(out, a, b, f),
                    ),
                    false => $loop(out, a, b, f),
                }
            }};
        }
        macro_rules! of_one {
            ($($formula:tt)+) => { each!(whole::<T, { Second::UNUSED }>, $($formula)+) };
        }
        macro_rules! of_two {
            ($($formula:tt)+) => { each!(whole::<T, { Second::ROW }>, $($formula)+) };
        }
        macro_rules! or_by_heads {
            ($($formula:tt)+) => {
                if b.len == len { of_two!($($formula)+) } else { each!(by_heads, $($formula)+) }
            };
        }
        // The formulas capture nothing and always change `o`. Otherwise the compiler chooses between
        // addresses, or uses masked stores, which are several times slower.
        match self {
            Self::Copy => of_one!(|_, a, _| a),
            Self::Mul => or_by_heads!(|_, a, b| a.times(b)),
            Self::Add => or_by_heads!(|_, a, b| a.plus(b)),
            Self::Sub => of_two!(|_, a, b| a.minus(b)),
            Self::Divide => of_one!(|o, a, _| o.over(a)),
            Self::Sum => of_one!(|o, a, _| o.plus(a)),
            Self::SumMul => or_by_heads!(|o, a, b| o.plus(a.times(b))),
            Self::SumRelu => or_by_heads!(|o, a, b| o.plus(relu(a.plus(b)))),
            Self::ReluOfSum => of_one!(|o, a, _| relu(o.plus(a))),
            Self::CountTies => of_two!(|o, a, b| o.plus(passed(ties(a, b), T::from_real(1.0)))),
            Self::Greatest => of_one!(|o, a, _| (if a.exceeds(o) { a } else { o }).or_nan(a)),
            Self::Least => of_one!(|o, a, _| (if o.exceeds(a) { a } else { o }).or_nan(a)),
            Self::IfPositive => of_one!(|o, a, _| passed(is_positive(o), a)),
            Self::IfTie => of_two!(|o, a, b| passed(ties(o, b), a)),
        }
    }
}

/// Whether the loops are unrolled and specialised for `T`. For rarer types they stay small.
const fn is_tuned<T: Number>() -> bool {
    T::WIDEST_TILE > 4
}

/// How [`along`] reads its second operand.
struct Second;

impl Second {
    const UNUSED: u8 = 0;
    const ROW: u8 = 1;
    const NUMBER: u8 = 2;
}

/// Evaluates `$body` with `$name` as a constant, if `$len` is one of the common `$lengths`.
macro_rules! with_length {
    ($len:expr, [$($lengths:literal),+], $name:ident => $body:expr) => {
        match $len {
            $($lengths if const { is_tuned::<T>() } => {
                let $name = $lengths;
                $body
            })+
            $name => $body,
        }
    };
}

#[inline(always)]
fn whole<T: Number, const B: u8>(
    out: &mut RowsMut<T>,
    a: Rows<T>,
    b: Rows<T>,
    f: impl Fn(T, T, T) -> T,
) {
    assert!(a.len == out.len && b.len == out.len);
    let (numbers, origin) = (out.numbers, out.origin());
    let a = a.checked(numbers.len());
    let b = if B == Second::UNUSED { a } else { b.checked(numbers.len()) };
    with_length!(out.len, [1, 4, 8], len => for (edge, number) in numbers.iter().enumerate() {
        let out = origin.wrapping_add(number.get() * len);
        // SAFETY: the three rows have been checked, and have `len` numbers.
        unsafe { along::<T, B>(len, out, a.row(edge), b.row(edge), &f) };
    });
}

#[inline(always)]
fn by_heads<T: Number>(out: &mut RowsMut<T>, a: Rows<T>, b: Rows<T>, f: impl Fn(T, T, T) -> T) {
    let (numbers, origin, len, heads) = (out.numbers, out.origin(), out.len, b.len);
    assert!(a.len == len);
    let (a, b) = (a.checked(numbers.len()), b.checked(numbers.len()));
    with_length!(len / heads, [8, 16, 32], each => for (edge, number) in numbers.iter().enumerate() {
        let (out, [a, later], b) = (origin.wrapping_add(number.get() * len), a.row(edge), b.row(edge));
        prefetch(b[1]);
        for head in 0..heads {
            let (a, b) = ([a, later].map(|row| row.wrapping_add(head * each)), b[0].wrapping_add(head));
            // SAFETY: the rows have been checked. Two have `heads` times `each` numbers, and `b` has `heads`.
            unsafe { along::<T, { Second::NUMBER }>(each, out.add(head * each), a, [b, b], &f) };
        }
    });
}

/// Applies `f` along a row, in pieces of fixed lengths that become whole vectors.
///
/// # Safety
/// `out` and `a` must have `len` numbers. So must `b`, unless it is one number.
#[inline(always)]
unsafe fn along<T: Number, const B: u8>(
    len: usize,
    out: *mut T,
    a: Row<T>,
    b: Row<T>,
    f: &impl Fn(T, T, T) -> T,
) {
    let mut done = 0;
    macro_rules! prefetch_line {
        () => {
            prefetch(a[1].wrapping_add(done));
            if B == Second::ROW {
                prefetch(b[1].wrapping_add(done));
            }
        };
    }
    macro_rules! piece {
        ($size:literal) => {{
            // SAFETY: the piece ends within the `len` numbers that each row has.
            unsafe {
                let read = |row: *const T| row.add(done).cast::<[T; $size]>().read();
                let (mut o, a) = (read(out), read(a[0]));
                let b = if B == Second::NUMBER { [*b[0]; $size] } else { read(b[0]) };
                for k in 0..$size {
                    o[k] = f(o[k], a[k], b[k]);
                }
                out.add(done).cast::<[T; $size]>().write(o);
            }
            done += $size;
        }};
    }
    if const { is_tuned::<T>() } {
        while done + 16 <= len {
            prefetch_line!();
            piece!(16);
        }
        if done == len {
            return;
        }
        prefetch_line!();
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
    let is_short = a.len / out.len * size_of::<T>() < 64;
    let isa = if is_short { isa.at_most_32_bytes() } else { isa };
    with_simd!(isa, simd => dot_with(simd, out, a, b));
}

/// Takes four edges at a time, whose sums share one reduction. The last edge fills a short group.
#[inline(always)]
fn dot_with<T: Number, S: Simd>(simd: S, out: &mut RowsMut<T>, a: Rows<T>, b: Rows<T>) {
    assert!(a.len == b.len);
    let (numbers, origin, heads, each) = (out.numbers, out.origin(), out.len, a.len / out.len);
    let (step, zeros) = (lanes::<T, S>(), T::splat(simd, T::ZERO));
    let (whole, mask) = (each - each % step, T::mask(simd, each % step));
    let lines = (a.len * size_of::<T>()).div_ceil(64).min(8);
    let far = [a, b].map(|rows| if rows.is_far { lines } else { 0 });
    let (a, b) = (a.checked(numbers.len()), b.checked(numbers.len()));
    for first in (0..numbers.len()).step_by(4) {
        let edges = [0, 1, 2, 3].map(|k| (first + k).min(numbers.len() - 1));
        let rows = [edges.map(|edge| a.row(edge)), edges.map(|edge| b.row(edge))];
        for (rows, lines) in rows.iter().zip(far) {
            for line in 0..lines {
                rows.iter().for_each(|row| prefetch(row[1].wrapping_byte_add(64 * line)));
            }
        }
        for head in 0..heads {
            let (mut sums, mut done) = ([zeros; 4], head * each);
            // SAFETY: the rows have been checked. A head has `each` numbers, and the mask ends with them.
            unsafe {
                while done < head * each + whole {
                    for (k, sum) in sums.iter_mut().enumerate() {
                        let left = rows[0][k][0].add(done).cast::<T::Vector<S>>().read_unaligned();
                        let right = rows[1][k][0].add(done).cast::<T::Vector<S>>().read_unaligned();
                        *sum = T::mul_add(simd, left, right, *sum);
                    }
                    done += step;
                }
                if whole < each {
                    for (k, sum) in sums.iter_mut().enumerate() {
                        let left = T::load_masked(simd, mask, rows[0][k][0].add(done));
                        let right = T::load_masked(simd, mask, rows[1][k][0].add(done));
                        *sum = T::mul_add(simd, left, right, *sum);
                    }
                }
                for (edge, sum) in edges.into_iter().zip(T::sum_four(simd, sums)) {
                    origin.wrapping_add(numbers[edge].get() * heads + head).write(sum);
                }
            }
        }
    }
}
