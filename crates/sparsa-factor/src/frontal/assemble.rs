//! The numeric factorisation: assembles each front, eliminates it, and stores its factors.

use std::sync::Arc;

use faer::Par;

use super::front::Front;
use super::{Frontal, Label, Part, Shape, schedule};
use crate::analysis::{Node, SymmetricAnalysis};
use crate::columns::NONE;
use crate::control::{Control, Failure, Result};
use crate::factors::{Delays, Pivoting};
use crate::memory::{grow, reserve, reserved};
use crate::number::Number;
use crate::workspace;

/// A front with more elements than this is freed after use, and its memory is not reused.
const LARGE: usize = 1 << 20;
/// With limited delays, the fronts of a task may total `ALLOWANCE[0]` times their analysed size,
/// plus `ALLOWANCE[1]` elements.
const ALLOWANCE: [f64; 2] = [8.0, 65536.0];

/// A front after its elimination. The Schur complement beyond its pivots goes to the parent.
struct Update<T> {
    node: usize,
    front: Vec<T>,
    size: usize,
    pivots: usize,
    /// The places of the delayed rows and columns.
    delayed: Vec<[u32; 2]>,
}

struct Assembler<'a, T> {
    analysis: &'a SymmetricAnalysis,
    pivoting: Pivoting,
    values: &'a [T],
    part: Part<T>,
    updates: Vec<Update<T>>,
    spare: Vec<Vec<T>>,
    places: Vec<usize>,
    scratch: Vec<T>,
    blocks: Vec<[T; 2]>,
    /// How many more elements the fronts of this task may have in total.
    allowance: f64,
}

impl<T: Number> Frontal<T> {
    /// Factorises. `values` are those of the upper triangle; for LU, each `A[i, j]` is followed by
    /// `A[j, i]`.
    pub fn new(
        analysis: &Arc<SymmetricAnalysis>,
        pivoting: Pivoting,
        delays: Delays,
        values: &[T],
        control: Control,
    ) -> Result<Self> {
        workspace::prepare_for(analysis.widest(), control.parallelism())?;
        let parts = schedule::upward(&analysis.tasks, control, &|task, updates| {
            let (nodes, par) = (
                analysis.tasks[task].nodes.clone(),
                schedule::parallelism(&analysis.tasks[task], control),
            );
            let width = analysis.nodes[nodes.end - 1].columns.end
                - analysis.nodes[nodes.start].columns.start;
            let part = Part {
                shapes: reserved(nodes.len())?,
                values: reserved(
                    analysis.len_of(nodes.clone()) * if pivoting.is_hermitian() { 1 } else { 2 },
                )?,
                labels: reserved(width)?,
                inverses: reserved(width)?,
                pivots: reserved(width)?,
            };
            let allowance = match delays {
                Delays::Unlimited => f64::INFINITY,
                Delays::Limited => {
                    analysis.nodes[nodes.clone()].iter().fold(ALLOWANCE[1], |sum, node| {
                        sum + ALLOWANCE[0]
                            * ((node.columns.len() + analysis.below(node).len()) as f64).powi(2)
                    })
                }
            };
            let (spare, places, scratch, blocks) = Default::default();
            let mut state = Assembler {
                analysis,
                pivoting,
                values,
                part,
                updates,
                spare,
                places,
                scratch,
                blocks,
                allowance,
            };
            for node in nodes {
                control.check()?;
                pulp::Arch::new().dispatch(
                    #[inline(always)]
                    || state.node(node, par, control),
                )?;
            }
            Ok((state.part, state.updates))
        })?;
        Ok(Self { analysis: analysis.clone(), pivoting, parts })
    }
}

impl<T: Number> Assembler<'_, T> {
    /// Assembles the front of `node` from its entries and its children's updates. The delayed
    /// columns come first, so that the rows of each update keep their order.
    #[inline(always)]
    fn summed(&mut self, node: &Node, size: usize, delayed: usize) -> Result<Vec<T>> {
        let (is_lower, mut front) =
            (self.pivoting.is_hermitian(), self.spare.pop().unwrap_or_default());
        let known = front.len();
        grow(&mut front, size.checked_mul(size).ok_or(Failure::Memory)?, T::zero_impl())?;
        for (k, column) in front[..known.min(size * size)].chunks_mut(size).enumerate() {
            column.get_mut(if is_lower { k } else { 0 }..).unwrap_or_default().fill(T::zero_impl());
        }
        for entry in self.analysis.entries(node) {
            let (row, column) = (entry.row as usize + delayed, entry.column as usize + delayed);
            if is_lower {
                let value = self.values[entry.source];
                front[column * size + row] =
                    if entry.mirrored { T::conj_impl(&value) } else { value };
            } else {
                let pair = &self.values[2 * entry.source..][..2];
                front[row * size + column] = pair[usize::from(!entry.mirrored)];
                front[column * size + row] = pair[usize::from(entry.mirrored)];
            }
        }
        let mut first = 0;
        for update in self.updates.drain(self.updates.len() - node.children..) {
            let relative = self.analysis.relative(&self.analysis.nodes[update.node]);
            self.places.clear();
            self.places.extend(first..first + update.delayed.len());
            self.places.extend(relative.iter().map(|&place| place as usize + delayed));
            first += update.delayed.len();
            // The last rows of an update are often contiguous in the front, and are then added as
            // one slice.
            let run = self
                .places
                .windows(2)
                .rposition(|pair| pair[1] != pair[0] + 1)
                .map_or(0, |k| k + 1);
            let columns = update.front[..update.size * update.size]
                .chunks_exact(update.size)
                .skip(update.pivots);
            for (k, (column, &place)) in columns.zip(&self.places).enumerate() {
                let (top, target) =
                    (if is_lower { k } else { 0 }, &mut front[place * size..][..size]);
                let (column, run) = (&column[update.pivots..], run.max(top));
                self.places[top..run]
                    .iter()
                    .zip(&column[top..])
                    .for_each(|(&row, &value)| target[row] += value);
                target[self.places[run]..]
                    .iter_mut()
                    .zip(&column[run..])
                    .for_each(|(sum, &value)| *sum += value);
            }
            if update.front.len() <= LARGE && self.spare.len() < 16 {
                self.spare.push(update.front);
            }
        }
        Ok(front)
    }

    #[inline(always)]
    fn node(&mut self, number: usize, par: Par, control: Control) -> Result<()> {
        let (node, start) = (&self.analysis.nodes[number], self.part.labels.len());
        let delayed = self.updates[self.updates.len() - node.children..]
            .iter()
            .flat_map(|update| &update.delayed);
        let summed = delayed.clone().count() + node.columns.len();
        reserve(&mut self.part.labels, summed)?;
        let places = delayed.copied().chain(node.columns.clone().map(|column| [column as u32; 2]));
        self.part
            .labels
            .extend(places.zip(0..).map(|(places, origin)| Label { places, origins: [origin; 2] }));
        let size = summed + self.analysis.below(node).len();
        self.allowance -= (size as f64).powi(2);
        if self.allowance < 0.0 {
            return Err(Failure::Delays);
        }
        let mut values = self.summed(node, size, summed - node.columns.len())?;
        if summed > node.columns.len() {
            workspace::prepare_for(size, Par::Seq)?;
        }
        let Part { shapes, values: kept, labels, inverses, pivots } = &mut self.part;
        let mut shape = Shape {
            summed,
            pivots: 0,
            values: kept.len(),
            labels: start,
            inverses: inverses.len(),
        };
        self.blocks.clear();
        reserve(inverses, summed)?;
        reserve(pivots, summed)?;
        let mut front = Front {
            values: &mut values[..size * size],
            size,
            labels: &mut labels[start..],
            done: 0,
            pivoting: self.pivoting,
            blocks: &mut self.blocks,
            inverses,
            pivots,
            scratch: &mut self.scratch,
            par,
            control,
        };
        front.eliminate()?;
        shape.pivots = front.done;
        if shape.pivots < summed && node.parent == NONE {
            return Err(Failure::Pivot);
        }
        let (sides, len) = (if self.pivoting.is_hermitian() { 1 } else { 2 }, size * shape.pivots);
        reserve(kept, sides * len)?;
        kept.extend_from_slice(&values[..len]);
        if sides == 2 {
            kept.resize(shape.values + 2 * len, T::zero_impl());
            let (upper, scales) = (&mut kept[shape.values + len..], &inverses[shape.inverses..]);
            for top in (0..shape.pivots).step_by(16) {
                for (column, row) in
                    (top..size).flat_map(|j| (top..shape.pivots.min(top + 16)).map(move |i| (j, i)))
                {
                    upper[row * size + column] = values[column * size + row] * scales[row][0];
                }
            }
        }
        shapes.push(shape);
        if node.parent != NONE {
            let delayed = labels[start + shape.pivots..].iter().map(|label| label.places).collect();
            reserve(&mut self.updates, 1)?;
            self.updates.push(Update {
                node: number,
                front: values,
                size,
                pivots: shape.pivots,
                delayed,
            });
        } else if values.len() <= LARGE {
            self.spare.push(values);
        }
        Ok(())
    }
}
