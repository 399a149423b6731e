//! The kernels of the routed product. Small real matrices are multiplied in [register tiles](super::tiles), which
//! read and write the rows where they lie. For others, a band of rows is gathered for a dense product.
//!
//! The cuts depend only on the routes and the shape, so results do not depend on the threads.

use std::ops::Range;

use sparsa_base::element::DType;
use sparsa_base::error::Result;
use sparsa_base::executor::{Context, parts};
use sparsa_base::memory;
use sparsa_factor::Dense;

use super::tiles::{add_outer_products, add_products};
use super::{Role, RouteList};
use crate::primitive::number::Number;

/// The most rows in one dense product.
const BAND: usize = 512;
/// The number of bands that are multiplied side by side.
const WAVE: usize = 16;
/// The most partial sums of the weights' gradient, which threads compute side by side.
const MOST_PARTS: usize = 32;
/// The multiplications that count as one unit of [`Context::grain`].
const UNIT: usize = 64;
/// The bytes of the largest matrix for register tiles, and of the rows of the result that one task sums.
const SMALL: usize = 1 << 17;

/// A list of routes, and the shape of their matrices.
pub(crate) struct Routing<'a> {
    pub list: &'a RouteList,
    pub shape: [usize; 2],
}

impl Routing<'_> {
    pub fn work(&self) -> usize {
        self.list.len().saturating_mul((self.shape[0] * self.shape[1]).div_ceil(UNIT))
    }

    /// Computes the array `omit` from the other `arrays`, which are indexed by role. For `x` or `y`, the routes
    /// of each matrix must be sorted by its rows.
    pub fn compute<T: Number>(
        &self,
        ctx: &Context,
        omit: Role,
        arrays: [&[T]; 4],
        out: &mut [T],
    ) -> Result<()> {
        let ctx = &if ctx.task_count(self.work()) > 1 { *ctx } else { ctx.serial() };
        let ([x, weights, y, scales], size) = (arrays, self.shape[0] * self.shape[1]);
        if self.work() == 0 {
            out.fill(T::ZERO);
            return Ok(());
        }
        let is_real = const { matches!(T::DTYPE, DType::F32 | DType::F64) };
        let is_tiled = is_real
            && size * size_of::<T>() <= SMALL
            && self.list.len() >= 64 * (self.list.starts.len() - 1);
        let (side, scale) = (usize::from(omit == Role::X), |route: usize| {
            Some(scales[self.list.slots.as_ref()?[route] as usize])
        });
        match omit {
            Role::Weights => {
                self.weights(ctx, [x, y, scales], is_tiled && self.list.slots.is_none(), out)
            }
            Role::Scales => self.in_bands(ctx, 0, [x, weights], &mut |route, product| {
                let other = &y[self.list.rows[1][route] as usize * product.len()..];
                let slot = self.list.slots.as_ref().map_or(route, |slots| slots[route] as usize);
                out[slot] =
                    product.iter().zip(other).fold(T::ZERO, |sum, (&a, &b)| sum.plus(a.times(b)));
            }),
            _ if is_tiled => self.in_blocks(ctx, side, [[x, y][side], weights, scales], out),
            _ => {
                out.fill(T::ZERO);
                self.in_bands(ctx, side, [[x, y][side], weights], &mut |route, product| {
                    let sums = out[self.list.rows[1 - side][route] as usize * product.len()..]
                        .iter_mut()
                        .zip(product);
                    match scale(route) {
                        Some(scale) => {
                            sums.for_each(|(sum, &own)| *sum = sum.plus(scale.times(own)))
                        }
                        None => sums.for_each(|(sum, &own)| *sum = sum.plus(own)),
                    }
                })
            }
        }
    }

    /// The rows of the other side, from the `rows` of this `side`. A task sums a block of them, which stays in cache.
    fn in_blocks<T: Number>(
        &self,
        ctx: &Context,
        side: usize,
        [rows, weights, scales]: [&[T]; 3],
        out: &mut [T],
    ) -> Result<()> {
        let (list, [inner, width]) = (self.list, [side, 1 - side].map(|axis| self.shape[axis]));
        let (size, height) = (inner * width, out.len() / width);
        let element =
            |at: usize| weights[at / size * size + at % width * inner + at % size / width];
        let transposed = memory::collected((0..weights.len() * side).map(element))?;
        let weights = if side == 1 { &transposed[..] } else { weights };
        let blocks = size_of_val(out)
            .div_ceil(SMALL)
            .max(16)
            .min(list.len() / (32 * list.starts.len()))
            .max(1);
        let blocks = Vec::from_iter(cut(0..height, height.div_ceil(blocks)));
        let done = ctx.map(parts(out, blocks, width), |(block, out)| {
            out.fill(T::ZERO);
            for (matrix, all) in list.groups() {
                let find = |row: usize| {
                    all.start
                        + list.rows[1 - side][all.clone()]
                            .partition_point(|&own| (own as usize) < row)
                };
                let own = find(block.start)..find(block.end);
                let ends = [side, 1 - side].map(|side| &list.rows[side][own.clone()]);
                let scales = list.slots.as_ref().map(|slots| (&slots[own.clone()], scales));
                add_products(
                    ctx.isa,
                    (ends, scales),
                    (rows, inner),
                    &weights[matrix * size..][..size],
                    (block.start, out),
                );
            }
            Ok(())
        });
        done.map(drop)
    }

    /// Gives `sink` each route, in order, with the product of its row on this `side` and its matrix.
    fn in_bands<T: Number>(
        &self,
        ctx: &Context,
        side: usize,
        [rows, weights]: [&[T]; 2],
        sink: &mut dyn FnMut(usize, &[T]),
    ) -> Result<()> {
        let (shape, list) = ([side, 1 - side].map(|axis| self.shape[axis]), self.list);
        let bands = memory::gathered(
            list.groups().flat_map(|(k, all)| cut(all, BAND).map(move |band| (k, band))),
        )?;
        // Short bands share a task. A large matrix is work enough for one, however few rows it has.
        let rows_of_task = if shape[0] * shape[1] * size_of::<T>() > SMALL { 1 } else { BAND };
        let tasks = Vec::from_iter(
            bands.chunk_by(|a, b| a.1.start / rows_of_task == b.1.start / rows_of_task),
        );
        let mut rooms = vec![[Vec::new(), Vec::new()]; WAVE.min(tasks.len())];
        for wave in tasks.chunks(WAVE) {
            ctx.map(wave.iter().zip(&mut rooms), |(bands, [gathered, products])| {
                let first = bands[0].1.start;
                memory::resize(
                    products,
                    (bands[bands.len() - 1].1.end - first) * shape[1],
                    T::ZERO,
                )?;
                bands.iter().try_for_each(|(matrix, band)| {
                    let right = Dense {
                        values: &weights[matrix * shape[0] * shape[1]..],
                        shape,
                        stride: self.shape[1],
                        transposed: side == 1,
                    };
                    let left = band_of(&list.rows[side][band.clone()], (rows, shape[0]), gathered)?;
                    T::matmul(
                        left,
                        right,
                        &mut products[(band.start - first) * shape[1]..][..band.len() * shape[1]],
                    )
                })
            })?;
            for (bands, [_, products]) in wave.iter().zip(&rooms) {
                (bands[0].1.start..)
                    .zip(products.chunks_exact(shape[1]))
                    .for_each(|(route, own)| sink(route, own));
            }
        }
        Ok(())
    }

    /// The sum of `a · xᵀ y` over the routes of each matrix.
    fn weights<T: Number>(
        &self,
        ctx: &Context,
        [x, y, scales]: [&[T]; 3],
        is_tiled: bool,
        out: &mut [T],
    ) -> Result<()> {
        let (list, [inner, width], size) = (self.list, self.shape, self.shape[0] * self.shape[1]);
        let sum_into =
            |routes: Range<usize>, out: &mut [T], [xs, ys, scaled, term]: &mut [Vec<T>; 4]| {
                if is_tiled || routes.is_empty() {
                    out.fill(T::ZERO);
                    add_outer_products(
                        ctx.isa,
                        [0, 1].map(|side| &list.rows[side][routes.clone()]),
                        [x, y],
                        self.shape,
                        out,
                    );
                    return Ok(());
                }
                for (nth, band) in cut(routes, BAND).enumerate() {
                    let left = band_of(&list.rows[0][band.clone()], (x, inner), xs)?;
                    let mut left = Dense { shape: [inner, band.len()], transposed: true, ..left };
                    if let Some(slots) = &list.slots {
                        memory::resize(scaled, band.len() * inner, T::ZERO)?;
                        for ((out, row), &slot) in scaled
                            .chunks_exact_mut(inner)
                            .zip(left.values.chunks(inner))
                            .zip(&slots[band.clone()])
                        {
                            out.iter_mut()
                                .zip(row)
                                .for_each(|(out, &own)| *out = scales[slot as usize].times(own));
                        }
                        left.values = scaled;
                    }
                    let right = band_of(&list.rows[1][band], (y, width), ys)?;
                    if nth == 0 {
                        T::matmul(left, right, out)?;
                        continue;
                    }
                    memory::resize(term, size, T::ZERO)?;
                    T::matmul(left, right, term)?;
                    add(out, term);
                }
                Result::<_>::Ok(())
            };
        // A part has enough rows that its partial sum is no larger than they are.
        let most = list.len().div_ceil(MOST_PARTS).max(4 * BAND).max(inner.min(width));
        let later = memory::gathered(
            list.groups().flat_map(|(k, all)| cut(all, most).skip(1).map(move |part| (k, part))),
        )?;
        let (mut partial, count) =
            (memory::zeroed::<T>(later.len() * size)?, list.starts.len() - 1);
        let firsts = parts(&mut *out, cut(0..count, count.div_ceil(MOST_PARTS)).collect(), size)
            .map(|(matrices, out)| {
                let first = |k: usize| {
                    cut(list.starts[k]..list.starts[k + 1], most).next().unwrap_or_default()
                };
                (Vec::from_iter(matrices.map(first)), out)
            });
        let others = later.iter().map(|part| vec![part.1.clone()]).zip(partial.chunks_mut(size));
        ctx.map(firsts.chain(others), |(routes, out)| {
            let mut rooms = Default::default();
            routes
                .into_iter()
                .zip(out.chunks_mut(size))
                .try_for_each(|(routes, out)| sum_into(routes, out, &mut rooms))
        })?;
        for ((matrix, _), more) in later.iter().zip(partial.chunks(size)) {
            add(&mut out[matrix * size..], more);
        }
        Ok(())
    }
}

fn add<T: Number>(sums: &mut [T], terms: &[T]) {
    sums.iter_mut().zip(terms).for_each(|(sum, &term)| *sum = sum.plus(term));
}

/// `all` in pieces of nearly equal lengths, up to `most`.
fn cut(all: Range<usize>, most: usize) -> impl Iterator<Item = Range<usize>> {
    let len = all.len().div_ceil(all.len().div_ceil(most).max(1)).max(1);
    all.clone().step_by(len).map(move |start| start..all.end.min(start + len))
}

/// The `chosen` rows as a matrix, which is gathered into `room` unless they are consecutive.
fn band_of<'a, T: Number>(
    chosen: &[u32],
    (rows, len): (&'a [T], usize),
    room: &'a mut Vec<T>,
) -> Result<Dense<'a, T>> {
    let mut values = &rows[chosen[0] as usize * len..];
    if !chosen.is_sorted_by(|a, b| a + 1 == *b) {
        room.clear();
        memory::reserve(room, chosen.len() * len)?;
        chosen.iter().for_each(|&row| room.extend_from_slice(&rows[row as usize * len..][..len]));
        values = room;
    }
    Ok(Dense { values, shape: [chosen.len(), len], stride: len, transposed: false })
}
