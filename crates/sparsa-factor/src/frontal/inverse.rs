//! The inverse on the pattern of the factors, by Takahashi's recurrence from the roots down.
//!
//! For a front with pivots `J` and other rows `R`, and with `Y(L) = L[R,J] L[J,J]⁻¹`:
//!
//! ```text
//! Z[R,J] = −Z[R,R] Y(L)        Z[J,R] = −Y(U)ᵀ Z[R,R]
//! Z[J,J] = U[J,J]⁻ᵀ D⁻¹ L[J,J]⁻¹ − Y(U)ᵀ Z[R,J]
//! ```
//!
//! All of `Z[R,R]` lies in the front of the parent. Its rows are the columns of the matrix.

use std::sync::Arc;

use faer::linalg::matmul::matmul_with_conj;
use faer::linalg::triangular_solve::solve_unit_upper_triangular_in_place_with_conj as solve_upper;
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, Conj, MatMut, MatRef, Par};

use super::schedule::{self, Shared};
use super::{Frontal, Panel};
use crate::columns::NONE;
use crate::control::{Control, Result};
use crate::memory::{filled, reserved};
use crate::number::Number;
use crate::workspace;

/// The entries of the inverse on one front.
struct Known<T> {
    values: Vec<T>,
    size: usize,
    /// The position after pivoting of each fully summed row, and of each such column.
    moved: [Vec<usize>; 2],
    /// How many of the fully summed rows were delayed by the children.
    delayed: usize,
}

/// The inverse on a front, with the index of its node.
type Handed<T> = (Arc<Known<T>>, usize);

impl<T: Number> Frontal<T> {
    /// The transposed inverse at each entry of the analysed triangle and at its mirror image.
    pub(super) fn inverse(&self, control: Control) -> Result<Vec<[T; 2]>> {
        let analysis = &*self.analysis;
        workspace::prepare_for(analysis.order.len(), control.parallelism())?;
        let found = Shared::new(2 * analysis.entry_count())?;
        // For each node, the offset of its delayed rows in the parent's front.
        let (mut firsts, mut taken) =
            (filled(analysis.nodes.len(), 0)?, filled(analysis.nodes.len(), 0)?);
        for (number, panel) in (0..self.parts.len()).flat_map(|task| self.panels(task)).enumerate()
        {
            if let Some(taken) = taken.get_mut(panel.node.parent) {
                (firsts[number], *taken) = (*taken, *taken + panel.labels.len() - panel.width());
            }
        }
        schedule::downward::<Handed<T>>(&analysis.tasks, control, &|number, given| {
            let task = &analysis.tasks[number];
            // The ancestors' fronts that later nodes will read, with the nearest last.
            let mut path = Vec::from_iter(given);
            for (panel, node) in self.panels(number).rev().zip(task.nodes.clone().rev()) {
                control.check()?;
                while path.last().is_some_and(|last| last.1 != panel.node.parent) {
                    path.pop();
                }
                let known = self.front_inverse(
                    &panel,
                    path.last().map(|last| (&*last.0, firsts[node])),
                    schedule::parallelism(task, control),
                )?;
                for entry in analysis.entries(panel.node) {
                    let [row, column] =
                        [entry.row, entry.column].map(|place| place as usize + known.delayed);
                    let pair = [known.at(column, row), known.at(row, column)];
                    (0..2).for_each(|side| {
                        found.set(
                            2 * entry.source as usize + side,
                            pair[side ^ usize::from(entry.mirrored)],
                        )
                    });
                }
                if panel.node.parent != NONE && analysis.nodes[panel.node.parent].children == 1 {
                    path.pop();
                }
                path.push((Arc::new(known), node));
            }
            Ok(path.swap_remove(path.len() - 1))
        })?;
        let mut pairs = reserved(analysis.entry_count())?;
        pairs.extend(
            (0..analysis.entry_count()).map(|entry| [0, 1].map(|side| found.get(2 * entry + side))),
        );
        Ok(pairs)
    }

    fn front_inverse(
        &self,
        panel: &Panel<T>,
        parent: Option<(&Known<T>, usize)>,
        par: Par,
    ) -> Result<Known<T>> {
        let (size, width, zero) = (panel.height(), panel.width(), T::zero_impl());
        let mut values = filled(size * size, zero)?;
        if let Some((parent, first)) = parent {
            let below = self
                .analysis
                .relative(panel.node)
                .iter()
                .map(|&place| place as usize + parent.delayed);
            let places = (first..first + panel.labels.len() - width).chain(below);
            let [columns, rows] = [0, 1].map(|side| {
                places.clone().map(|place| parent.place(side, place)).collect::<Vec<_>>()
            });
            for (target, &column) in values.chunks_exact_mut(size).skip(width).zip(&columns) {
                let source = &parent.values[column * parent.size..][..parent.size];
                target[width..]
                    .iter_mut()
                    .zip(&rows)
                    .for_each(|(target, &row)| *target = source[row]);
            }
        }
        if width > 0 {
            let par = if size * size * width >= 1 << 22 { par } else { Par::Seq };
            self.recur(panel, MatMut::from_column_major_slice_mut(&mut values, size, size), par);
        }
        let moved = [0, 1].map(|side| {
            let mut moved = vec![0; panel.labels.len()];
            panel
                .labels
                .iter()
                .enumerate()
                .for_each(|(place, label)| moved[label.origins[side] as usize] = place);
            moved
        });
        Ok(Known { values, size, moved, delayed: panel.labels.len() - panel.node.columns.len() })
    }

    /// Computes the pivot rows and columns of `z` from its trailing block.
    fn recur(&self, panel: &Panel<T>, mut z: MatMut<T>, par: Par) {
        let (size, width, no) = (panel.height(), panel.width(), Conj::No);
        let conj = if self.pivoting.conjugates::<T>() { Conj::Yes } else { no };
        let [(l, below_l), (u, below_u)] = panel
            .sides
            .map(|side| MatRef::from_column_major_slice(side, size, width).split_at_row(width));
        let (mut own, mut right, mut under, rest) = z.rb_mut().split_at_mut(width, width);
        let minus = -T::one_impl();
        matmul_with_conj(
            right.rb_mut(),
            Accum::Replace,
            below_u.transpose(),
            conj,
            rest.rb(),
            no,
            minus,
            par,
        );
        solve_upper(u.transpose(), conj, right.rb_mut(), par);
        if conj == Conj::Yes {
            under.copy_from(right.rb().adjoint());
        } else if self.pivoting.is_symmetric() {
            under.copy_from(right.rb().transpose());
        } else {
            matmul_with_conj(
                under.rb_mut(),
                Accum::Replace,
                rest.rb(),
                no,
                below_l,
                no,
                minus,
                par,
            );
            solve_upper(l.transpose(), no, under.rb_mut().transpose_mut(), par);
        }
        // `Uᵀ Z[J,J] = D⁻¹ L⁻¹ − U[R,J]ᵀ Z[R,J]`.
        for (k, &[diagonal, next]) in panel.inverses.iter().enumerate() {
            own[(k, k)] = diagonal;
            if next != T::zero_impl() {
                (own[(k + 1, k)], own[(k, k + 1)]) = (next, self.pivoting.image(next));
            }
        }
        solve_upper(l.transpose(), no, own.rb_mut().transpose_mut(), par);
        matmul_with_conj(
            own.rb_mut(),
            Accum::Add,
            below_u.transpose(),
            conj,
            under.rb(),
            no,
            minus,
            par,
        );
        solve_upper(u.transpose(), conj, own, par);
    }
}

impl<T: Number> Known<T> {
    /// The position after pivoting of a row of the front, or for `side` 1 of a column.
    fn place(&self, side: usize, before: usize) -> usize {
        self.moved[side].get(before).copied().unwrap_or(before)
    }

    /// The inverse at a row and a column, both numbered as before pivoting.
    fn at(&self, row: usize, column: usize) -> T {
        self.values[self.place(0, column) * self.size + self.place(1, row)]
    }
}
