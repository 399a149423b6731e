//! One array of `Σ x[k] · W[index[k]] · y[k]` from the other two: each row `k` has a matrix of its own
//! choice. Rows with the same matrix are multiplied together, in bands.
#![allow(unsafe_code)]

use std::ops::Range;

use sparsa_base::array::{Input, Output};
use sparsa_base::error::Result;
use sparsa_base::executor::{Context, Disjoint, parts};
use sparsa_base::indices::{Index, offsets};
use sparsa_base::memory;
use sparsa_factor::Dense;

use super::dispatch::{Kernel, lead};
use super::kernel::Number;
use super::list::{EdgeList, Sorted, narrow};
use super::product::Relations;
use super::{At, Edges, Place};
use crate::dependence::{Ids, Sets};
use crate::program::{
    Builder, DeviceForm, Inputs, Primitive, Residuals, Site, Var, per_input, sum_of_terms,
};

/// The most rows in one dense product.
const BAND: usize = 512;
/// The most partial sums of one matrix's gradient, which threads compute side by side.
const MOST_PARTS: usize = 16;
/// The multiplications that count as one unit of [`Context::grain`].
const UNIT: usize = 64;

/// The array that is computed, from the other two in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Role {
    X,
    Weights,
    Y,
}

/// The rows are the edges, and the matrices lie at the targets. The `width` of `edges` is the size
/// of a matrix.
#[derive(Debug, Clone, Copy)]
struct Matrices {
    edges: Edges,
    /// The lengths of the rows of `x` and `y`.
    shape: [usize; 2],
    role: Role,
}

impl Matrices {
    fn operands(&self) -> [Role; 2] {
        match self.role {
            Role::X => [Role::Weights, Role::Y],
            Role::Weights => [Role::X, Role::Y],
            Role::Y => [Role::X, Role::Weights],
        }
    }

    fn place(&self, role: Role) -> Place {
        match role {
            Role::X => Place { at: At::Edge, len: self.shape[0] },
            Role::Weights => self.edges.full(At::Target),
            Role::Y => Place { at: At::Edge, len: self.shape[1] },
        }
    }

    fn record(self, b: &mut Builder, arrays: &[Var], index: &Var) -> Result<Var> {
        b.on_edges(self, (self.edges, self.place(self.role)), arrays, index)
    }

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

impl Primitive for Matrices {
    fn name(&self) -> &'static str {
        "gather_mm"
    }

    fn device_form(&self) -> Option<DeviceForm> {
        let (edges, matrix, omit) = (self.edges.form(), self.shape.to_vec(), self.role as usize);
        Some(DeviceForm::GatherMm { edges, matrix, omit })
    }

    fn broadcasts(&self) -> bool {
        true
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        self.edges.run(ctx, self, inputs, outputs)
    }

    fn jvp(
        &self,
        b: &mut Builder,
        site: Site,
        tangents: &[Option<Var>],
    ) -> Result<Vec<Option<Var>>> {
        let tangent = sum_of_terms(b, &tangents[..2], |b, input, tangent| {
            let mut arrays = site.inputs[..2].to_vec();
            arrays[input] = tangent.clone();
            self.record(b, &arrays, &site.inputs[2])
        });
        Ok(vec![tangent?])
    }

    fn vjp(
        &self,
        b: &mut Builder,
        site: Site,
        given: &[Option<Var>],
        wanted: &[bool],
    ) -> Result<Vec<Option<Var>>> {
        per_input(given, &wanted[..2], |input, cotangent| {
            let transposed = Self { role: self.operands()[input], ..*self };
            let array = |role| if role == self.role { cotangent } else { &site.inputs[1 - input] };
            transposed.record(b, &transposed.operands().map(array).map(Var::clone), &site.inputs[2])
        })
    }

    fn dependence_at(
        &self,
        ctx: &Context,
        sets: &mut Sets,
        (inputs, index): (&[Ids], Input),
        shape: &[usize],
    ) -> Result<Option<Ids>> {
        let Some(relations) = Relations::of(ctx, &self.edges, index)? else { return Ok(None) };
        // A row of each array is a matrix, which has size 1 along the axis that the array lacks.
        let [rows, columns] = self.shape;
        let matrix = |role: Role| [[rows, 1], [rows, columns], [1, columns]][role as usize];
        let shaped =
            |ids: &Ids, last: &[usize]| [&ids.shape()[..lead(shape).len() + 1], last].concat();
        let (result, mut terms) = (matrix(self.role), Vec::new());
        for (role, ids) in self.operands().into_iter().zip(inputs) {
            let common = [0, 1].map(|axis| matrix(role)[axis].min(result[axis]));
            let ids = sets.reduced(
                ctx,
                &ids.reshaped(&shaped(ids, &matrix(role))),
                &shaped(ids, &common),
            )?;
            let ids = ids.reshaped(&shaped(&ids, &[common[0] * common[1]]));
            let ids = relations.gather(ctx, sets, self.place(role).at, &ids)?;
            let ids = relations.scatter(ctx, sets, self.place(self.role).at, &ids)?;
            terms.push(ids.reshaped(&shaped(&ids, &common)));
        }
        let whole = [&shape[..shape.len() - 1], &result].concat();
        Ok(Some(sets.union(ctx, &[&terms[0], &terms[1]], &whole)?.reshaped(shape)))
    }
}

impl Builder {
    /// `x[k] · weights[index[k]]` for each row `k`. Each matrix has this `shape`, and is flattened.
    pub fn gather_mm(
        &mut self,
        (edges, shape): (Edges, [usize; 2]),
        [x, weights]: [Var; 2],
        index: &Var,
    ) -> Result<Var> {
        Matrices { edges, shape, role: Role::Y }.record(self, &[x, weights], index)
    }
}
