//! The register tiles of the routed product, for the routes of one small real matrix.
#![allow(unsafe_code)]

use std::array::from_fn;
use std::ops::Range;

use pulp::Simd;
use sparsa_base::element::DType;
use sparsa_base::simd::tile::Tile;
use sparsa_base::simd::{Isa, Vectorised, lanes};
use sparsa_base::{for_each_tile, with_simd};

/// The bytes of the rows that pass through all tiles of an outer product together, in the L1 cache.
const STRETCH: usize = 24 << 10;

/// The rows that some routes read and those that they add to, and any indices into scales.
type Routes<'a, T> = ([&'a [u32]; 2], Option<(&'a [u32], &'a [T])>);

/// Adds to each route's row of `out`, whose first has this number, its row of `rows` times `matrix`.
pub(super) fn add_products<T: Vectorised>(
    isa: Isa,
    routes: Routes<T>,
    rows: (&[T], usize),
    matrix: &[T],
    out: (usize, &mut [T]),
) {
    if const { matches!(T::DTYPE, DType::F32 | DType::F64) } {
        with_simd!(isa, simd => products(simd, routes, rows, matrix, out));
    }
}

/// Adds to the matrix `out` of this `shape` the outer product of each route's rows of the two `arrays`.
pub(super) fn add_outer_products<T: Vectorised>(
    isa: Isa,
    routes: [&[u32]; 2],
    arrays: [&[T]; 2],
    shape: [usize; 2],
    out: &mut [T],
) {
    if const { matches!(T::DTYPE, DType::F32 | DType::F64) } {
        with_simd!(isa, simd => outer_products(simd, routes, arrays, shape, out));
    }
}

#[inline(always)]
fn products<T: Vectorised, S: Simd>(
    simd: S,
    routes: Routes<T>,
    rows: (&[T], usize),
    matrix: &[T],
    out: (usize, &mut [T]),
) {
    let (width, out) = (matrix.len() / rows.1, (out.0, out.1));
    for_each_tile!(simd, width, among [4 2 1], at most S::REGISTER_COUNT / 8, |W, features| {
        const R: usize = if W == 1 { 8 } else { 6 };
        product_tile::<T, S, R, W>(simd, routes, rows, (matrix, features), (out.0, &mut *out.1))
    });
}

/// [`add_products`] for some `features` of the result, with `R` routes at a time.
#[inline(always)]
fn product_tile<T: Vectorised, S: Simd, const R: usize, const W: usize>(
    simd: S,
    ([sources, targets], scales): Routes<T>,
    (rows, inner): (&[T], usize),
    (matrix, features): (&[T], Range<usize>),
    (first, out): (usize, &mut [T]),
) {
    let (tile, width) = (Tile::<T, S, W>::new(simd, features.len()), matrix.len() / inner);
    assert!(features.end <= width);
    for start in (0..sources.len()).step_by(R) {
        // A short strip repeats its last row.
        let source = |r: usize| sources[(start + r).min(sources.len() - 1)] as usize;
        let (mut given, mut sums) = ([rows.as_ptr(); R], [tile.zeros(); R]);
        for (r, given) in given.iter_mut().enumerate() {
            *given = rows[source(r) * inner..][..inner].as_ptr();
        }
        for k in 0..inner {
            // SAFETY: the matrix has `inner` rows with these features, and each given row has `inner` elements.
            unsafe {
                let row = tile.load(matrix.as_ptr().add(k * width + features.start));
                for r in 0..R {
                    tile.add_scaled(&mut sums[r], *given[r].add(k), &row);
                }
            }
        }
        for (r, sums) in sums.iter().enumerate() {
            let Some(&target) = targets.get(start + r) else { break };
            let own = out[(target as usize - first) * width..][features.clone()].as_mut_ptr();
            // SAFETY: the slice has the tile's features.
            let mut total = unsafe { tile.load(own) };
            match scales {
                Some((slots, scales)) => {
                    tile.add_scaled(&mut total, scales[slots[start + r] as usize], sums)
                }
                None => total = tile.add(total, *sums),
            }
            // SAFETY: as above.
            unsafe { tile.store(own, total) };
        }
    }
}

#[inline(always)]
fn outer_products<T: Vectorised, S: Simd>(
    simd: S,
    routes: [&[u32]; 2],
    arrays: [&[T]; 2],
    shape: [usize; 2],
    out: &mut [T],
) {
    let count = (STRETCH / size_of::<T>() / (shape[0] + shape[1].min(4 * lanes::<T, S>()))).max(16);
    for stretch in routes[0].chunks(count).zip(routes[1].chunks(count)) {
        let routes = [stretch.0, stretch.1];
        let within =
            |side: usize| routes[side].iter().fold(0, |most, &row| most.max(row)) as usize + 1;
        assert!((0..2).all(|side| within(side) * shape[side] <= arrays[side].len()));
        for_each_tile!(simd, shape[1], among [4 2 1], at most S::REGISTER_COUNT / 8, |W, features| {
            const R: usize = if W == 1 { 8 } else { 4 };
            let whole = shape[0] / R * R;
            // SAFETY: the assertion covers the rows of the routes.
            unsafe {
                outer_tile::<T, S, R, W>(simd, routes, arrays, shape, [0..whole, features.clone()], out);
                outer_tile::<T, S, 1, W>(simd, routes, arrays, shape, [whole..shape[0], features], out);
            }
        });
    }
}

/// [`add_outer_products`] for some rows and `features` of the result, with `R` rows at a time.
///
/// # Safety
/// The arrays must hold the rows of the routes.
#[inline(always)]
unsafe fn outer_tile<T: Vectorised, S: Simd, const R: usize, const W: usize>(
    simd: S,
    routes: [&[u32]; 2],
    [x, y]: [&[T]; 2],
    [inner, width]: [usize; 2],
    [rows, features]: [Range<usize>; 2],
    out: &mut [T],
) {
    let tile = Tile::<T, S, W>::new(simd, features.len());
    assert!(
        rows.end <= inner
            && rows.len().is_multiple_of(R)
            && features.end <= width
            && out.len() == inner * width
    );
    for first in rows.step_by(R) {
        // SAFETY: the assertion covers the tile in `out` and in each row, and the caller vouches for the rows.
        unsafe {
            let places: [_; R] =
                from_fn(|r| out.as_mut_ptr().wrapping_add((first + r) * width + features.start));
            let mut sums = [tile.zeros(); R];
            for (&source, &target) in routes[0].iter().zip(routes[1]) {
                let given = x.as_ptr().add(source as usize * inner + first);
                let row = tile.load(y.as_ptr().add(target as usize * width + features.start));
                for (r, sums) in sums.iter_mut().enumerate() {
                    tile.add_scaled(sums, *given.add(r), &row);
                }
            }
            for (place, sums) in places.into_iter().zip(sums) {
                tile.store(place, tile.add(tile.load(place), sums));
            }
        }
    }
}
