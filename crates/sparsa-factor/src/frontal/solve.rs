//! Forward and backward substitution through the assembly tree.

use faer::linalg::matmul::matmul;
use faer::linalg::triangular_solve::{
    solve_unit_lower_triangular_in_place, solve_unit_upper_triangular_in_place,
};
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, MatMut, MatRef, Par};
use sparsa_base::simd::Isa;

use super::schedule::{self, Shared};
use super::{Frontal, Panel};
use crate::columns::NONE;
use crate::control::{Control, Result};
use crate::kernels::{STREAMS, dots, subtract_product};
use crate::memory::{copied, grow, reserve, reserved};
use crate::number::Number;
use crate::workspace;

/// A panel goes to faer if there are at least `WIDE` right-hand sides, and its size times their
/// number is at least `LARGE`.
const WIDE: usize = 4;
const LARGE: usize = 1 << 10;

impl<T: Number> Panel<'_, T> {
    fn by_blocks(&self, count: usize) -> bool {
        count >= WIDE && self.width() > 1 && self.sides[0].len() * count >= LARGE
    }

    fn halves(&self, side: usize) -> (MatRef<'_, T>, MatRef<'_, T>) {
        MatRef::from_column_major_slice(self.sides[side], self.height(), self.width())
            .split_at_row(self.width())
    }

    /// Forward substitution with `L` (`side` 0) or `U` (`side` 1). The `count` columns are as tall
    /// as the front.
    #[inline(always)]
    fn forward(&self, isa: Isa, side: usize, count: usize, all: &mut [T]) {
        let height = self.height();
        if self.by_blocks(count) {
            let (triangle, below) = self.halves(side);
            let (mut own, rest) = MatMut::from_column_major_slice_mut(all, height, count)
                .split_at_row_mut(self.width());
            solve_unit_lower_triangular_in_place(triangle, own.rb_mut(), Par::Seq);
            return matmul(rest, Accum::Add, below, own.rb(), -T::one_impl(), Par::Seq);
        }
        for first in (0..self.width()).step_by(STREAMS) {
            let (own, width) =
                (&self.sides[side][first * height + first..], STREAMS.min(self.width() - first));
            for x in (0..count).map(|k| k * height) {
                let (top, below) = all[x + first..x + height].split_at_mut(width);
                for k in 1..width {
                    top[k] = (0..k).fold(top[k], |left, j| left - own[j * height + k] * top[j]);
                }
                subtract_product(isa, below, (&own[width..], height), top);
            }
        }
    }

    /// Backward substitution with the transpose of `L` or `U`.
    #[inline(always)]
    fn backward(&self, isa: Isa, side: usize, count: usize, all: &mut [T]) {
        let height = self.height();
        if self.by_blocks(count) {
            let (triangle, below) = self.halves(side);
            let (mut own, rest) = MatMut::from_column_major_slice_mut(all, height, count)
                .split_at_row_mut(self.width());
            matmul(
                own.rb_mut(),
                Accum::Add,
                below.transpose(),
                rest.rb(),
                -T::one_impl(),
                Par::Seq,
            );
            return solve_unit_upper_triangular_in_place(triangle.transpose(), own, Par::Seq);
        }
        for first in (0..self.width().div_ceil(4)).rev().map(|group| 4 * group) {
            let (own, width) =
                (&self.sides[side][first * height + first..], 4.min(self.width() - first));
            for x in (0..count).map(|k| k * height) {
                let (top, below) = all[x + first..x + height].split_at_mut(width);
                let known = dots(isa, (&own[width..], height), width, below);
                for k in (0..width).rev() {
                    top[k] = (k + 1..width)
                        .rfold(top[k] - known[k], |left, j| left - own[k * height + j] * top[j]);
                }
            }
        }
    }

    /// `out = D⁻¹ x` in the rows of the pivots.
    #[inline(always)]
    pub(super) fn divide(&self, x: &[T], mut out: impl FnMut(usize, T)) {
        let mut carried = T::zero_impl();
        for (k, &[diagonal, next]) in self.inverses.iter().enumerate() {
            let mut value = diagonal * x[k] + std::mem::replace(&mut carried, T::zero_impl());
            if next != T::zero_impl() {
                (value, carried) = (value + self.pivoting.image(next) * x[k + 1], next * x[k]);
            }
            out(k, value);
        }
    }
}

/// The partial sums that a top node of a task passes to its parent: the node, its number of delayed
/// rows, and for each right-hand side the sums of those rows and the rows below.
type Sums<T> = (usize, usize, Vec<T>);

impl<T: Number> Frontal<T> {
    pub(super) fn substitute(
        &self,
        transposed: bool,
        columns: &mut [T],
        control: Control,
    ) -> Result<()> {
        let flip = |columns: &mut [T]| {
            if transposed && self.pivoting.conjugates::<T>() {
                columns.iter_mut().for_each(|value| *value = T::conj_impl(value));
            }
        };
        let side = usize::from(transposed && !self.pivoting.is_symmetric());
        flip(columns);
        let halfway = self.forward(side, columns, control)?;
        self.backward(1 - side, &halfway, columns, control)?;
        flip(columns);
        Ok(())
    }

    /// `L⁻ᴴ √D⁻¹ z`.
    pub(super) fn correlate(&self, columns: &mut [T], control: Control) -> Result<()> {
        let order = &self.analysis.order;
        let halfway = (0..self.parts.len()).map(|task| {
            let mut scaled =
                reserved(self.parts[task].inverses.len() * (columns.len() / order.len()))?;
            for (panel, z) in self.panels(task).flat_map(|panel| {
                columns.chunks_exact(order.len()).map(move |z| ((panel.labels, panel.inverses), z))
            }) {
                let each = panel.0.iter().zip(panel.1);
                scaled.extend(each.map(|(label, inverse)| {
                    z[order[label.places[0] as usize]] * T::sqrt_impl(&inverse[0])
                }));
            }
            Ok(scaled)
        });
        self.backward(1, &halfway.collect::<Result<Vec<_>>>()?, columns, control)
    }

    /// Computes `D⁻¹ L⁻¹ b`, stored per task and node. The contributions to later rows go up the
    /// tree, as updates do.
    fn forward(&self, side: usize, b: &[T], control: Control) -> Result<Vec<Vec<T>>> {
        let (analysis, len) = (&*self.analysis, self.analysis.order.len());
        let (count, isa) = (b.len() / len, Isa::best());
        schedule::upward::<Sums<T>, _>(&analysis.tasks, control, &|task, given| {
            self.prepare(count)?;
            let mut solved = reserved(self.parts[task].inverses.len() * count)?;
            // `stack` holds the pending sums. `waiting` lists each with its node, its number of
            // delayed rows and its offset.
            let (mut waiting, mut stack, mut x) = (Vec::new(), Vec::new(), Vec::new());
            reserve(&mut waiting, given.len())?;
            for (node, delayed, sums) in given {
                reserve(&mut stack, sums.len())?;
                waiting.push((node, delayed, stack.len()));
                stack.extend(sums);
            }
            isa.run(
                #[inline(always)]
                || {
                    for (panel, number) in self.panels(task).zip(analysis.tasks[task].nodes.clone())
                    {
                        let (height, shift) =
                            (panel.height(), panel.labels.len() - panel.node.columns.len());
                        grow(&mut x, 2 * height * count, T::zero_impl())?;
                        let (x, moved) = x[..2 * height * count].split_at_mut(height * count);
                        x.fill(T::zero_impl());
                        let children = &waiting[waiting.len() - panel.node.children..];
                        for (k, (x, b)) in
                            x.chunks_exact_mut(height).zip(b.chunks_exact(len)).enumerate()
                        {
                            x[shift..]
                                .iter_mut()
                                .zip(&analysis.order[panel.node.columns.clone()])
                                .for_each(|(x, &row)| *x = b[row]);
                            let mut first = 0;
                            for &(child, delayed, start) in children {
                                let relative = analysis.relative(&analysis.nodes[child]);
                                let sums = &stack[start + k * (delayed + relative.len())..];
                                x[first..first + delayed].copy_from_slice(&sums[..delayed]);
                                relative
                                    .iter()
                                    .zip(&sums[delayed..])
                                    .for_each(|(&row, &sum)| x[shift + row as usize] += sum);
                                first += delayed;
                            }
                            if self.pivoting != crate::factors::Pivoting::Cholesky {
                                moved.iter_mut().zip(panel.labels).for_each(|(moved, label)| {
                                    *moved = x[label.origins[side] as usize]
                                });
                                x[..panel.labels.len()]
                                    .copy_from_slice(&moved[..panel.labels.len()]);
                            }
                        }
                        stack.truncate(children.first().map_or(stack.len(), |first| first.2));
                        waiting.truncate(waiting.len() - panel.node.children);
                        panel.forward(isa, side, count, x);
                        reserve(&mut stack, (height - panel.width()) * count)?;
                        if panel.node.parent != NONE {
                            reserve(&mut waiting, 1)?;
                            waiting.push((number, panel.labels.len() - panel.width(), stack.len()));
                        }
                        for x in x.chunks_exact(height) {
                            panel.divide(x, |_, value| solved.push(value));
                            stack.extend_from_slice(&x[panel.width()..]);
                        }
                    }
                    Result::Ok(())
                },
            )?;
            let mut left = reserved(waiting.len())?;
            for (k, &(node, delayed, start)) in waiting.iter().enumerate() {
                let end = waiting.get(k + 1).map_or(stack.len(), |next| next.2);
                left.push((node, delayed, copied(&stack[start..end])?));
            }
            Ok((solved, left))
        })
    }

    /// Backward substitution, from the result `halfway` of the forward pass.
    fn backward(
        &self,
        side: usize,
        halfway: &[Vec<T>],
        out: &mut [T],
        control: Control,
    ) -> Result<()> {
        let (analysis, len) = (&*self.analysis, self.analysis.order.len());
        // `Lᴴ x = y` is `Lᵀ conj(x) = conj(y)`.
        let (count, isa, kind) = (out.len() / len, Isa::best(), self.pivoting);
        let solution = Shared::new(out.len())?;
        schedule::downward::<()>(&analysis.tasks, control, &|task, _| {
            self.prepare(count)?;
            let (mut x, mut given) = (Vec::new(), &halfway[task][..]);
            isa.run(
                #[inline(always)]
                || {
                    for panel in self.panels(task).rev().filter(|panel| panel.width() > 0) {
                        let (height, width) = (panel.height(), panel.width());
                        grow(&mut x, height * count, T::zero_impl())?;
                        let (x, own) = (
                            &mut x[..height * count],
                            given.split_off(given.len() - width * count..).unwrap_or_default(),
                        );
                        let (pivots, delayed) = panel.labels.split_at(width);
                        for (k, (x, own)) in
                            x.chunks_exact_mut(height).zip(own.chunks_exact(width)).enumerate()
                        {
                            x.iter_mut().zip(own).for_each(|(x, &own)| *x = kind.image(own));
                            let known = |place: u32| solution.get(k * len + place as usize);
                            x[width..]
                                .iter_mut()
                                .zip(delayed)
                                .for_each(|(x, label)| *x = known(label.places[side]));
                            x[panel.labels.len()..]
                                .iter_mut()
                                .zip(panel.below)
                                .for_each(|(x, &place)| *x = known(place));
                        }
                        panel.backward(isa, side, count, x);
                        for (k, x) in x.chunks_exact(height).enumerate() {
                            pivots.iter().zip(x).for_each(|(label, &x)| {
                                solution.set(k * len + label.places[side] as usize, x)
                            });
                        }
                    }
                    Result::Ok(())
                },
            )
        })?;
        for (k, out) in out.chunks_exact_mut(len).enumerate() {
            analysis
                .order
                .iter()
                .enumerate()
                .for_each(|(place, &row)| out[row] = kind.image(solution.get(k * len + place)));
        }
        Ok(())
    }

    fn prepare(&self, count: usize) -> Result<()> {
        workspace::prepare_for(if count >= WIDE { self.analysis.order.len() } else { 0 }, Par::Seq)
    }
}
