//! The traversals of an edge list: they cut it into tasks and blocks, for the steps of [`rows`].

pub mod rows;

use std::ops::Range;

use rows::{BLOCK, Rows, RowsMut, Step};
use sparsa_base::error::Result;
use sparsa_base::executor::{Context, parts};
use sparsa_base::indices::{Index, offsets};
use sparsa_base::memory;
use sparsa_base::simd::Isa;

use super::list::{EdgeList, Order, narrow};
use super::{At, Combine, Edges, Filter, Message, Place};
pub use crate::primitive::number::Number;
use crate::primitive::spmm::kernel::cost;

/// The numbers in a block of intermediate rows.
const BLOCK_NUMBERS: usize = 2048;
/// A longer sum is taken in pieces of this many terms, which bounds its rounding error.
const PIECE: usize = 4096;
/// Up to this many edges times features, sorting costs more than threads would gain.
const SMALL: usize = 1 << 17;
/// Rows that are read out of order from an array of more bytes than this are prefetched.
const NEAR: usize = 32 << 10;

/// An array with its place.
#[derive(Clone, Copy)]
pub struct Operand<'a, T>(pub &'a [T], pub Place);

/// Consecutive edges of some order.
pub struct Block<'a> {
    pub isa: Isa,
    order: &'a Order,
    range: Range<usize>,
    width: usize,
}

impl<'a> Block<'a> {
    /// The rows of `operand` that these edges use.
    pub fn rows<T>(&self, Operand(data, Place { at, len }): Operand<'a, T>) -> Rows<'a, T> {
        let numbers = match (at, &self.order.edges) {
            (At::Edge, None) => return Rows::consecutive(&data[self.range.start * len..], len),
            (At::Edge, Some(edges)) => edges,
            _ => &self.order.ends[at as usize],
        };
        let numbers = &narrow(numbers)[self.range.start..];
        Rows { data, numbers, stride: len, len, is_far: size_of_val(data) > NEAR }
    }

    /// Two sets of intermediate rows, in the memory of `scratch`.
    pub fn scratch<'s, T>(&self, scratch: &'s mut [T]) -> [RowsMut<'s, T>; 2] {
        let (first, second) = scratch.split_at_mut(scratch.len() / 2);
        [first, second].map(|data| RowsMut::consecutive(data, self.range.len(), self.width))
    }

    /// Writes the message of each edge, from its `arrays`.
    pub fn send<T: Number>(&self, message: &Message, arrays: &[&'a [T]], out: &mut RowsMut<T>) {
        let x = self.rows(Operand(arrays[0], message.x));
        let Some((combine, place)) = message.attribute else {
            return Step::Copy.unary(self.isa, out, x);
        };
        let step = if combine == Combine::Mul { Step::Mul } else { Step::Add };
        step.binary(self.isa, out, x, self.rows(Operand(arrays[1], place)));
    }

    /// The message of each edge, which is computed into `room` unless it is a row of an array.
    pub fn messages<T: Number>(
        &self,
        message: &Message,
        arrays: &[&'a [T]],
        room: &'a mut RowsMut<T>,
    ) -> Rows<'a, T> {
        if message.attribute.is_none() {
            return self.rows(Operand(arrays[0], message.x));
        }
        self.send(message, arrays, room);
        room.written()
    }
}

/// What a kernel does with a block, given the rows of the result and memory for [`Block::scratch`].
pub type Body<'a, T> = dyn Fn(&Block, &mut RowsMut<T>, &mut [T]) + Sync + 'a;

/// An edge list with the threads that traverse it.
#[derive(Clone, Copy)]
pub struct Traversal<'a> {
    pub ctx: &'a Context<'a>,
    pub list: &'a EdgeList,
    pub edges: &'a Edges,
}

impl<'a> Traversal<'a> {
    fn block_len(&self) -> usize {
        (BLOCK_NUMBERS / self.edges.width).clamp(1, BLOCK)
    }

    fn blocks(&self, order: &'a Order, range: Range<usize>) -> impl Iterator<Item = Block<'a>> {
        let (isa, width, len, end) = (self.ctx.isa, self.edges.width, self.block_len(), range.end);
        range.step_by(len).map(move |k| Block { isa, order, range: k..end.min(k + len), width })
    }

    fn scratch<T: Number>(&self) -> Result<Vec<T>> {
        memory::zeroed(2 * self.block_len().min(self.edges.count) * self.edges.width)
    }

    /// Whether reductions take the edges as they are listed, on one thread.
    pub fn is_small(&self) -> bool {
        self.edges.count <= PIECE && self.edges.count.saturating_mul(self.edges.width) <= SMALL
    }

    /// Has `body` write the row of each edge, of `len` numbers. Padding gets zeros.
    pub fn map<T: Number>(&self, len: usize, out: &mut [T], body: &Body<T>) -> Result<()> {
        if self.list.listed.edges.is_some() {
            let shares = self.ctx.split(out.len(), out.len() / 32);
            self.ctx.map(parts(out, shares, 1), |(_, part)| {
                part.fill(T::ZERO);
                Ok(())
            })?;
        }
        self.update(len, out, body)
    }

    /// [`Self::map`], which leaves the rows of padding as they are.
    pub fn update<T: Number>(&self, len: usize, out: &mut [T], body: &Body<T>) -> Result<()> {
        let (order, count) = (&self.list.listed, self.list.listed.len());
        let tasks = self.ctx.split(count, count.saturating_mul(cost(self.edges.width)));
        let row = |k: usize| match k {
            0 => 0,
            _ if k == count => self.edges.count,
            _ => order.row(At::Edge, k),
        };
        let shares = tasks.iter().map(|task| row(task.start)..row(task.end)).collect();
        let done = self.ctx.map(parts(out, shares, len).zip(tasks), |((share, data), task)| {
            let (mut scratch, first) = (self.scratch()?, share.start);
            for block in self.blocks(order, task) {
                let range = block.range.clone();
                let mut rows = match &order.edges {
                    Some(edges) => RowsMut { data, first, numbers: &narrow(edges)[range], len },
                    None => {
                        let data = &mut data[(range.start - first) * len..];
                        RowsMut::consecutive(data, range.len(), len)
                    }
                };
                body(&block, &mut rows, &mut scratch);
            }
            Ok(())
        });
        done.map(drop)
    }

    /// Has `body` add each edge's term to the row of its source or target.
    pub fn sum<T: Number>(&self, by: At, out: &mut [T], body: &Body<T>) -> Result<()> {
        match self.edges.width == 1 && T::DTYPE.is_float() && !self.is_small() {
            true => self.sum_numbers(by, out, body),
            false => self.fold(by, None, out, body),
        }
    }

    /// [`Self::sum`] at width 1, where a sort would cost more than the sums. They are taken in double
    /// precision, which bounds their rounding error.
    fn sum_numbers<T: Number>(&self, by: At, out: &mut [T], body: &Body<T>) -> Result<()> {
        let (order, mut scratch) = (&self.list.listed, self.scratch()?);
        let mut sums = memory::zeroed::<f64>(out.len())?;
        for block in self.blocks(order, 0..order.len()) {
            let mut terms = [T::ZERO; BLOCK];
            body(&block, &mut RowsMut::consecutive(&mut terms, block.range.len(), 1), &mut scratch);
            for (row, term) in narrow(&order.ends[by as usize])[block.range].iter().zip(&terms) {
                sums[row.get()] += term.real();
            }
        }
        out.iter_mut().zip(sums).for_each(|(out, sum)| *out = T::from_real(sum));
        Ok(())
    }

    /// The extreme message of each target and feature, or the opposite limit where there is none.
    pub fn extremes<T: Number>(
        &self,
        (message, filter): (&Message, Filter),
        arrays: &[&[T]],
        out: &mut [T],
    ) -> Result<()> {
        let is_least = filter == Filter::Least;
        let step = if is_least { Step::Least } else { Step::Greatest };
        self.fold(
            At::Target,
            Some(T::LIMITS[usize::from(is_least)]),
            out,
            &|block, out, scratch| {
                let [mut room, _] = block.scratch(scratch);
                step.unary(block.isa, out, block.messages(message, arrays, &mut room));
            },
        )
    }

    /// Has `body` update the row of each edge's source or target, in the order of the edges. Rows
    /// start as `limit`. Without one they are sums.
    fn fold<T: Number>(
        &self,
        by: At,
        limit: Option<T>,
        out: &mut [T],
        body: &Body<T>,
    ) -> Result<()> {
        let len = self.edges.width;
        let fill = |rows: &mut [T]| match limit {
            Some(limit) => rows.fill(limit),
            None => bytemuck::fill_zeroes(rows),
        };
        let update = |order, range, (data, first): (&mut [T], usize), scratch: &mut [T]| {
            fill(data);
            for block in self.blocks(order, range) {
                let numbers = &narrow(&order.ends[by as usize])[block.range.clone()];
                body(&block, &mut RowsMut { data, first, numbers, len }, scratch);
            }
        };
        if self.is_small() {
            update(&self.list.listed, 0..self.list.listed.len(), (out, 0), &mut self.scratch()?);
            return Ok(());
        }
        let sorted = self.list.sorted(self.ctx, by)?;
        let (order, starts) = (&sorted.order, narrow(&sorted.offsets));
        let (out, rest) = out.split_at_mut((starts.len() - 1) * len);
        fill(rest);
        let span = |groups: Range<usize>| starts[groups.start].get()..starts[groups.end].get();
        let tasks = offsets::split(self.ctx, &sorted.offsets, cost(len));
        let done = self.ctx.map(parts(out, tasks, len), |(task, out)| {
            let (mut scratch, mut partial, mut first) = (self.scratch()?, Vec::new(), task.start);
            while first < task.end {
                // A run is one long group, or as many short ones as fill a few blocks.
                let fits = |&end: &usize| span(first..end).len() <= 4 * self.block_len();
                let end = (first + 1..=task.end).take_while(fits).last().unwrap_or(first + 1);
                let data = &mut out[(first - task.start) * len..(end - task.start) * len];
                let (all, most) =
                    (span(first..end), if limit.is_none() { PIECE } else { usize::MAX });
                let piece = |k: usize| k..all.end.min(k.saturating_add(most));
                update(order, piece(all.start), (data, first), &mut scratch);
                for k in all.clone().step_by(most).skip(1) {
                    memory::resize(&mut partial, len, T::ZERO)?;
                    update(order, piece(k), (&mut partial, first), &mut scratch);
                    data.iter_mut().zip(&partial).for_each(|(sum, &more)| *sum = sum.plus(more));
                }
                first = end;
            }
            Ok(())
        });
        done.map(drop)
    }

    /// Calls `body` with the number of edges of each target and its row of `out`.
    pub fn for_targets<T: Number>(
        &self,
        out: &mut [T],
        body: &(dyn Fn(u32, &mut [T]) + Sync),
    ) -> Result<()> {
        let (degrees, len) = (self.list.degrees()?, self.edges.width);
        let tasks = self.ctx.split(self.edges.targets, out.len() / 16);
        let done = self.ctx.map(parts(out, tasks, len), |(task, out)| {
            for (target, row) in task.zip(out.chunks_exact_mut(len)) {
                body(degrees.get(target).copied().unwrap_or(0), row);
            }
            Ok(())
        });
        done.map(drop)
    }

    /// Divides the row of each target by its number of edges, if it has any.
    pub fn average<T: Number>(&self, out: &mut [T]) -> Result<()> {
        self.for_targets(out, &|degree, row| {
            let degree = T::from_real(degree.max(1).into());
            row.iter_mut().for_each(|sum| *sum = sum.over(degree));
        })
    }
}
