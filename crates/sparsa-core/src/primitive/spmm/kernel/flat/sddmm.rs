//! SDDMM in two passes: the row of `y` for each entry, and then the dot products, four at a time.
#![allow(unsafe_code)]

use pulp::{Simd, WithSimd};
use sparsa_base::error::Result;
use sparsa_base::executor::{Context, parts};
use sparsa_base::indices::{Index, offsets};
use sparsa_base::pattern::Lanes;
use sparsa_base::simd::tile::Tile;
use sparsa_base::simd::{Vectorised, enabled, lanes, with_simd};

use super::terms::Terms;
use super::{repeated, runs};
use crate::primitive::spmm::kernel::rows::four_indices;
use crate::primitive::spmm::kernel::sweep::prefetch_distance;
use crate::primitive::spmm::kernel::{Sddmm, cost, narrow};

/// `out(i, j) = y[i] · x[j]`, where [`takes_sddmm`](super::takes_sddmm) holds.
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
        let (mut scales, mut numbers) = (Vec::new(), Vec::new());
        for (run, entries) in runs(lanes, task) {
            let out = &mut out[entries.start - share.start..entries.end - share.start];
            if let Some(terms) = &terms {
                let isa = ctx.isa.at_most_32_bytes();
                let scales = repeated(isa, (lanes, run), &mut scales, |lane| y[lane])?;
                with_simd!(isa, simd => {
                    // SAFETY: both arrays have an item for each entry.
                    unsafe { terms.multiply(simd, entries, scales.as_ptr(), out.as_mut_ptr()) };
                });
                continue;
            }
            let y = &y[run.start * width..];
            let start_of = move |lane: usize| ((lane - run.start) * width) as u32;
            let starts = repeated(ctx.isa, (lanes, run.clone()), &mut numbers, start_of)?;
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
