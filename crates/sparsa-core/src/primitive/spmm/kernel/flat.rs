//! SpMV, and SDDMM on short lanes, by loops over all entries of a run, whatever their lanes.
//!
//! A mispredicted end of a lane costs as much as twenty entries here. So one pass computes a number
//! for each entry, and a separate pass with few branches moves numbers between entries and lanes.
#![allow(unsafe_code)]

use std::ops::Range;

use bytemuck::Pod;
use pulp::{Simd, WithSimd};
use sparsa_base::element::Element;
use sparsa_base::error::Result;
use sparsa_base::executor::{Context, parts};
use sparsa_base::indices::{Index, Indices, offsets};
use sparsa_base::memory;
use sparsa_base::pattern::Lanes;
use sparsa_base::simd::tile::Tile;
use sparsa_base::simd::{Isa, Vectorised, enabled, half, lanes, leading, with_simd};

use super::rows::four_indices;
use super::sweep::{L2_CACHE, RUN, prefetch_distance};
use super::{Sddmm, cost, narrow};

/// Scratch memory reaches this many bytes past the last entry, for reads and writes of whole vectors.
const SLACK: usize = 128;

fn is_plain(isa: Isa, lanes: &Lanes) -> bool {
    let is_narrow = |indices| matches!(indices, &Indices::Narrow(_));
    isa.has_vectors()
        && is_narrow(lanes.offsets())
        && is_narrow(lanes.indices())
        && lanes.slots().is_none()
}

/// Whether [`spmv`] is possible and fastest, for values of the real type `X`.
pub fn takes_spmv<X: Element>(isa: Isa, lanes: &Lanes) -> bool {
    // Main memory limits a large product, so there the indices of 16 bits pay.
    let pays = || (are_short(lanes) && lanes.is_irregular()) || lanes.len() > 1 << 22;
    is_plain(isa, lanes) && (half::is_half::<X>() || (pays() && !lanes.has_repeated_lanes()))
}

/// Whether [`sddmm`] is possible and fastest, for the real type `T`.
pub fn takes_sddmm<T>(isa: Isa, lanes: &Lanes, width: usize) -> bool {
    is_plain(isa, lanes) && (width == 1 || (are_short(lanes) && narrow::applies::<T>(isa, width)))
}

/// Whether lanes are so short on average that their ends take much of the time.
pub fn are_short(lanes: &Lanes) -> bool {
    lanes.len() < 24 * lanes.count()
}

/// Cuts a task into runs of lanes, and gives each with its entries.
pub fn runs(
    lanes: &Lanes,
    task: Range<usize>,
) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
    let mean = offsets::span(lanes.offsets(), &task).len() / task.len().max(1);
    let step = RUN.div_ceil(mean + 1).next_multiple_of(4);
    task.clone().step_by(step).map(move |start| {
        let run = start..task.end.min(start + step);
        (run.clone(), offsets::span(lanes.offsets(), &run))
    })
}

/// Room in `items` for `len` entries and the [`SLACK`] after them.
pub fn scratch<T: Pod>(items: &mut Vec<T>, len: usize) -> Result<&mut [T]> {
    let len = len + SLACK / size_of::<T>();
    if items.len() < len {
        memory::resize(items, len, T::zeroed())?;
    }
    Ok(&mut items[..len])
}

/// `out[i] = Σⱼ A(i, j) · x[j]`, where [`takes_spmv`] holds.
pub fn spmv<X: Element<Accumulator = T>, T: Vectorised>(
    ctx: &Context,
    lanes: &Lanes,
    values: &[X],
    x: &[T],
    out: &mut [T],
) -> Result<()> {
    assert!(!half::is_half::<X>() || half::is_supported(X::DTYPE));
    let (terms, isa) = (Terms::new(lanes, x), ctx.isa.at_most_32_bytes());
    let (starts, is_short) =
        (u32::view(lanes.offsets()), !lanes.often(|lane| lanes.range(lane).len() > 7));
    ctx.map(parts(out, lanes.split(ctx, 1), 1), |(task, out)| {
        let mut products = Vec::new();
        for (run, entries) in runs(lanes, task.clone()) {
            let (products, values) =
                (scratch(&mut products, entries.len())?, &values[entries.clone()]);
            let starts = &starts[run.start..=run.end];
            let out = &mut out[run.start - task.start..run.end - task.start];
            // SAFETY: there is a value and a product for each entry, and the slack after those.
            with_simd!(isa, simd => unsafe {
                terms.multiply(simd, entries, values.as_ptr(), products.as_mut_ptr());
                match is_short {
                    true => sum_lanes::<T, _, 8>(simd, starts, products.as_ptr(), out),
                    false => sum_lanes::<T, _, 16>(simd, starts, products.as_ptr(), out),
                }
            });
        }
        Ok(())
    })
    .map(drop)
}

/// Adds up the `products` of each lane, where most have at most `STEP` and so take no branch.
///
/// # Safety
/// `starts` must not fall. `products` must be readable for their entries and the [`SLACK`] after.
#[inline(always)]
unsafe fn sum_lanes<T: Vectorised, S: Simd, const STEP: usize>(
    simd: S,
    starts: &[u32],
    products: *const T,
    out: &mut [T],
) {
    assert_eq!(starts.len(), out.len() + 1);
    let products = products.wrapping_sub(starts[0] as usize);
    macro_rules! partial_sums {
        ($lane:expr) => {
            // SAFETY: the lane is in the run, and a step ends within the slack.
            unsafe {
                let start = starts.get_unchecked($lane).get();
                let (from, len) =
                    (products.wrapping_add(start), starts.get_unchecked($lane + 1).get() - start);
                if len <= STEP {
                    step::<T, S, STEP>(simd, from, len)
                } else {
                    let whole = (len - 1) / 16 * 16;
                    let mut sum = step::<T, S, 16>(simd, from.add(whole), len - whole);
                    for first in (0..whole).step_by(16) {
                        let mut more = half::read(simd, from.add(first));
                        for next in (lanes::<T, S>()..16).step_by(lanes::<T, S>()) {
                            more = T::add(simd, more, half::read(simd, from.add(first + next)));
                        }
                        sum = T::add(simd, sum, more);
                        // Unrolling would add branches that cannot be predicted.
                        std::hint::black_box(());
                    }
                    sum
                }
            }
        };
    }
    let (fours, rest) = out.as_chunks_mut::<4>();
    for (nth, out) in fours.iter_mut().enumerate() {
        let lane = 4 * nth;
        let sums = [
            partial_sums!(lane),
            partial_sums!(lane + 1),
            partial_sums!(lane + 2),
            partial_sums!(lane + 3),
        ];
        *out = T::sum_four(simd, sums);
    }
    for (nth, out) in rest.iter_mut().enumerate() {
        *out = T::sum_four(simd, [partial_sums!(4 * fours.len() + nth); 4])[0];
    }
}

/// Adds the first `len` of `STEP` numbers into one vector.
///
/// # Safety
/// `STEP` numbers must be readable, and `len` must not exceed that.
#[inline(always)]
unsafe fn step<T: Vectorised, S: Simd, const STEP: usize>(
    simd: S,
    from: *const T,
    len: usize,
) -> T::Vector<S> {
    // SAFETY: the caller vouches for the numbers, of which there are at most 128 bytes.
    unsafe {
        let mut sum = leading::<T, S>(simd, half::read(simd, from), len as isize);
        for first in (lanes::<T, S>()..STEP).step_by(lanes::<T, S>()) {
            let own = leading::<T, S>(
                simd,
                half::read(simd, from.add(first)),
                len as isize - first as isize,
            );
            sum = T::add(simd, sum, own);
        }
        sum
    }
}

/// The operands of `a(i, j) · x[j]` that are the same for all runs.
struct Terms<'a, T> {
    indices: &'a [u32],
    short: Option<&'a sparsa_base::pattern::ShortIndices>,
    x: &'a [T],
}

impl<'a, T: Vectorised> Terms<'a, T> {
    fn new(lanes: &'a Lanes, x: &'a [T]) -> Self {
        let Indices::Narrow(indices) = lanes.indices() else { unreachable!("they are plain") };
        assert_eq!(x.len(), lanes.extent());
        let is_large = size_of_val(&indices[..]) > L2_CACHE / 2;
        let short = (is_large && lanes.is_reused()).then(|| lanes.short_indices()).flatten();
        Self { indices, short, x }
    }

    /// Writes `a(i, j) · x[j]` for `entries`.
    ///
    /// # Safety
    /// `a` must be readable and `out` writable, from the first of `entries` to the last. They may
    /// be the same. A 16-bit `X` must be supported.
    #[inline(always)]
    unsafe fn multiply<X: Element<Accumulator = T>, S: Simd>(
        &self,
        simd: S,
        entries: Range<usize>,
        a: *const X,
        out: *mut T,
    ) {
        let x = self.x.as_ptr();
        // SAFETY: the caller vouches for the entries, and indices are below the length of `x`.
        unsafe {
            let Some(short) = self.short else {
                return multiply(simd, &self.indices[entries], x, a, out);
            };
            for (first, base, distances) in short.pieces(entries.clone()) {
                let skipped = first - entries.start;
                multiply(simd, distances, x.add(base), a.add(skipped), out.add(skipped));
            }
        }
    }
}

/// `out[k] = a[k] · x[indices[k]]`, for indices of 16 or 32 bits.
///
/// # Safety
/// All those elements must exist, and a 16-bit `X` must be supported.
#[inline(always)]
unsafe fn multiply<X: Element<Accumulator = T>, T: Vectorised, I: Pod + Into<u32>, S: Simd>(
    simd: S,
    indices: &[I],
    x: *const T,
    a: *const X,
    out: *mut T,
) {
    let whole = indices.len() / 8 * 8;
    // SAFETY: the caller vouches for the elements, and a vector has at most eight.
    unsafe {
        let vectors = if const { lanes::<T, S>() <= 8 } { whole } else { 0 };
        for first in (0..vectors).step_by(8) {
            let mut gathered = [T::ZERO; 16];
            for k in (0..8).step_by(2) {
                // Loads are the bottleneck, so indices are read in pairs.
                let pair = indices.as_ptr().add(first + k);
                let [i, j] = if const { cfg!(target_endian = "big") } {
                    pair.cast::<[I; 2]>().read().map(Into::into)
                } else if const { size_of::<I>() == 2 } {
                    let pair = pair.cast::<u32>().read_unaligned();
                    [pair & 0xffff, pair >> 16]
                } else {
                    let pair = pair.cast::<u64>().read_unaligned();
                    [pair as u32, (pair >> 32) as u32]
                };
                (gathered[k], gathered[k + 1]) = (*x.add(i as usize), *x.add(j as usize));
            }
            for k in (0..8).step_by(lanes::<T, S>()) {
                let x = half::read(simd, gathered.as_ptr().add(k));
                let product = T::mul(simd, half::read(simd, a.add(first + k)), x);
                out.add(first + k).cast::<T::Vector<S>>().write_unaligned(product);
            }
        }
        for (k, &index) in indices.iter().enumerate().skip(vectors) {
            *out.add(k) = (*a.add(k)).widen().times(*x.add(index.into() as usize));
        }
    }
}

/// `out(i, j) = y[i] · x[j]`, where [`takes_sddmm`] holds.
pub fn sddmm<T: Vectorised>(
    ctx: &Context,
    lanes: &Lanes,
    width: usize,
    x: &[T],
    Sddmm { y, out }: Sddmm<T>,
) -> Result<()> {
    assert!(x.len() == lanes.extent() * width && y.len() == lanes.count() * width);
    let (tasks, all) = (lanes.split(ctx, cost(width)), u32::view(lanes.indices()));
    let shares = tasks.iter().map(|task| offsets::span(lanes.offsets(), task)).collect();
    let terms = (width == 1).then(|| Terms::new(lanes, x));
    let ahead = prefetch_distance::<T>(lanes, width);
    ctx.map(tasks.into_iter().zip(parts(out, shares, 1)), |(task, (share, out))| {
        let (mut repeated, mut numbers) = (Vec::new(), Vec::new());
        for (run, entries) in runs(lanes, task) {
            let out = &mut out[entries.start - share.start..entries.end - share.start];
            if let Some(terms) = &terms {
                let repeated = scratch(&mut repeated, entries.len())?;
                with_simd!(ctx.isa.at_most_32_bytes(), simd => {
                    offsets::repeat(lanes.offsets(), run, repeated, |lane| y[lane]);
                    // SAFETY: both arrays have an item for each entry.
                    unsafe { terms.multiply(simd, entries, repeated.as_ptr(), out.as_mut_ptr()) };
                });
                continue;
            }
            let (starts, y) = (scratch(&mut numbers, entries.len())?, &y[run.start * width..]);
            let start_of = move |lane: usize| ((lane - run.start) * width) as u32;
            ctx.isa.run(
                #[inline(always)]
                || offsets::repeat(lanes.offsets(), run.clone(), starts, start_of),
            );
            let dots = Dots { starts, indices: &all[entries.start..], width, ahead, y, x, out };
            narrow::dispatch::<T, _>(ctx.isa, width, dots);
        }
        Ok(())
    })
    .map(drop)
}

/// `out[k] = y[starts[k]..] · x[indices[k]]` for narrow rows. Those rows exist. `starts` and
/// `indices` may be longer than `out`.
struct Dots<'a, T> {
    starts: &'a [u32],
    indices: &'a [u32],
    width: usize,
    ahead: usize,
    y: &'a [T],
    x: &'a [T],
    out: &'a mut [T],
}

impl<T: Vectorised> WithSimd for Dots<'_, T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        narrow::by_width!(self.all(simd, self.width));
    }
}

impl<T: Vectorised> Dots<'_, T> {
    #[inline(always)]
    fn all<S: Simd, const W: usize>(self, simd: S, width: usize) {
        let Self { starts, indices, ahead, y, x, out, .. } = self;
        let (tile, (fours, rest)) = (Tile::<T, S, W>::new(simd, width), out.as_chunks_mut::<4>());
        assert!(4 * fours.len() + rest.len() <= starts.len().min(indices.len()));
        macro_rules! products {
            ($start:expr, $index:expr) => {{
                let own = tile.load(y.as_ptr().add($start));
                tile.products(&own, &tile.load(x.as_ptr().add($index * width)))
            }};
        }
        // SAFETY: the assertion covers the entries, and their rows exist.
        unsafe {
            for (nth, out) in fours.iter_mut().enumerate() {
                if ahead != 0 && 4 * nth + ahead + 4 <= indices.len() {
                    for later in four_indices(indices.as_ptr().add(4 * nth + ahead)) {
                        tile.prefetch(x.as_ptr().add(later * width));
                    }
                }
                let i = four_indices(starts.as_ptr().add(4 * nth));
                let j = indices.as_ptr().add(4 * nth).cast::<[u32; 4]>().read().map(u32::get);
                let products = [
                    products!(i[0], j[0]),
                    products!(i[1], j[1]),
                    products!(i[2], j[2]),
                    products!(i[3], j[3]),
                ];
                *out = T::sum_four(simd, products);
            }
            for (entry, out) in (4 * fours.len()..).zip(rest) {
                *out =
                    T::sum_four(simd, [products!(starts[entry].get(), indices[entry].get()); 4])[0];
            }
        }
    }
}
