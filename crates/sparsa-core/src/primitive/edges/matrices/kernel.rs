//! The kernel of [`Matrices`]. Rows with the same matrix are multiplied together, in bands.
#![allow(unsafe_code)]

use std::ops::Range;

use sparsa_base::error::Result;
use sparsa_base::executor::{Context, Disjoint, parts};
use sparsa_base::indices::{Index, offsets};
use sparsa_base::memory;
use sparsa_factor::Dense;

use super::{Matrices, Role};
use crate::primitive::edges::At;
use crate::primitive::edges::dispatch::Kernel;
use crate::primitive::edges::kernel::Number;
use crate::primitive::edges::list::{EdgeList, Sorted, narrow};

/// The most rows in one dense product.
const BAND: usize = 512;
/// The most partial sums of one matrix's gradient, which threads compute side by side.
const MOST_PARTS: usize = 16;
/// The multiplications that count as one unit of [`Context::grain`].
const UNIT: usize = 64;

impl Matrices {
    /// The threads for this product.
    fn threads<'a>(&self, ctx: &Context<'a>) -> Context<'a> {
        let work = self.edges.count.saturating_mul(self.edges.width.div_ceil(UNIT));
        if ctx.task_count(work) > 1 { *ctx } else { ctx.serial() }
    }

    /// The rows of `x` or `y`, from those of the other.
    fn rows<T: Number>(
        &self,
        ctx: &Context,
        sorted: &Sorted,
        [rows, weights]: [&[T]; 2],
        out: &mut [T],
    ) -> Result<()> {
        let (transposed, mut shape) = (self.role == Role::X, self.shape);
        shape.rotate_left(usize::from(transposed));
        if sorted.order.len() < self.edges.count {
            out.fill(T::ZERO);
        }
        let bands = groups(sorted).flat_map(|(k, all)| cut(all, BAND).map(move |band| (k, band)));
        let (bands, out) = (memory::gathered(bands)?, Disjoint::new(out));
        let tasks = ctx.split(bands.len(), usize::MAX);
        let done = ctx.map(tasks, |task| {
            let (mut gathered, mut products) = (Vec::new(), Vec::new());
            for (matrix, band) in &bands[task] {
                let values = &weights[matrix * self.edges.width..];
                let right = Dense { values, shape, stride: self.shape[1], transposed };
                let left = band_of(sorted, band, (rows, shape[0]), &mut gathered)?;
                memory::resize(&mut products, band.len() * shape[1], T::ZERO)?;
                T::matmul(left, right, &mut products)?;
                for (k, row) in band.clone().zip(products.chunks_exact(shape[1])) {
                    let start = sorted.order.row(At::Edge, k) * shape[1];
                    // SAFETY: `out` has a row for each edge, and an edge is in only one band.
                    unsafe {
                        out.start().add(start).copy_from_nonoverlapping(row.as_ptr(), shape[1])
                    };
                }
            }
            Ok(())
        });
        done.map(drop)
    }

    /// The sum of `x[k]ᵀ y[k]` for each matrix. Its parts depend only on the indices.
    fn weights<T: Number>(
        &self,
        ctx: &Context,
        sorted: &Sorted,
        [x, y]: [&[T]; 2],
        out: &mut [T],
    ) -> Result<()> {
        let size = self.edges.width;
        let sum_into = |rows: Range<usize>, out: &mut [T]| {
            let (mut xs, mut ys, mut term) = (Vec::new(), Vec::new(), Vec::new());
            for (nth, band) in cut(rows, BAND).enumerate() {
                let left = band_of(sorted, &band, (x, self.shape[0]), &mut xs)?;
                let left = Dense { shape: [self.shape[0], band.len()], transposed: true, ..left };
                let right = band_of(sorted, &band, (y, self.shape[1]), &mut ys)?;
                if nth == 0 {
                    T::matmul(left, right, out)?;
                    continue;
                }
                memory::resize(&mut term, size, T::ZERO)?;
                T::matmul(left, right, &mut term)?;
                add(out, &term);
            }
            Ok(())
        };
        out.fill(T::ZERO);
        // A part has enough rows that its partial sum is no larger than they are.
        let most =
            sorted.order.len().div_ceil(MOST_PARTS).max(BAND).max(self.shape[0].min(self.shape[1]));
        let later =
            groups(sorted).flat_map(|(k, all)| cut(all, most).skip(1).map(move |part| (k, part)));
        let later = memory::gathered(later)?;
        let mut partial = memory::zeroed::<T>(later.len() * size)?;
        let matrices = offsets::split_by(ctx, &sorted.offsets, |_| usize::MAX);
        let firsts = parts(&mut *out, matrices, size).map(|(matrices, out)| {
            let first = |k: usize| cut(offsets::span(&sorted.offsets, &(k..k + 1)), most).next();
            (matrices.map(first).collect::<Vec<_>>(), out)
        });
        let others =
            later.iter().map(|part| vec![Some(part.1.clone())]).zip(partial.chunks_mut(size));
        ctx.map(firsts.chain(others), |(rows, out)| {
            let mut each = rows.into_iter().zip(out.chunks_mut(size));
            each.try_for_each(|(rows, out)| rows.map_or(Ok(()), |rows| sum_into(rows, out)))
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

/// Each matrix, with its rows among the sorted ones.
fn groups(sorted: &Sorted) -> impl Iterator<Item = (usize, Range<usize>)> {
    narrow(&sorted.offsets).windows(2).map(|ends| ends[0].get()..ends[1].get()).enumerate()
}

/// `all` in pieces of nearly equal lengths, up to `most`.
fn cut(all: Range<usize>, most: usize) -> impl Iterator<Item = Range<usize>> {
    let len = all.len().div_ceil(all.len().div_ceil(most).max(1)).max(1);
    all.clone().step_by(len).map(move |start| start..all.end.min(start + len))
}

/// A `band` of the sorted rows as a matrix, which is gathered into `room` unless they are consecutive.
fn band_of<'a, T: Number>(
    sorted: &Sorted,
    band: &Range<usize>,
    (rows, len): (&'a [T], usize),
    room: &'a mut Vec<T>,
) -> Result<Dense<'a, T>> {
    let mut values = &rows[band.start * len..];
    if let Some(edges) = &sorted.order.edges {
        room.clear();
        memory::reserve(room, band.len() * len)?;
        for edge in &narrow(edges)[band.clone()] {
            room.extend_from_slice(&rows[edge.get() * len..][..len]);
        }
        values = room;
    }
    Ok(Dense { values, shape: [band.len(), len], stride: len, transposed: false })
}

impl Kernel for Matrices {
    fn compute<T: Number>(
        &self,
        ctx: &Context,
        list: &EdgeList,
        arrays: &[&[T]],
        out: &mut [T],
    ) -> Result<()> {
        assert_eq!(
            out.len(),
            self.edges.rows(self.place(self.role).at) * self.place(self.role).len
        );
        let (sorted, ctx) = (list.sorted(ctx, At::Target)?, &self.threads(ctx));
        match self.role {
            Role::X => self.rows(ctx, sorted, [arrays[1], arrays[0]], out),
            Role::Weights => self.weights(ctx, sorted, [arrays[0], arrays[1]], out),
            Role::Y => self.rows(ctx, sorted, [arrays[0], arrays[1]], out),
        }
    }
}
