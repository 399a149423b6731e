//! The numeric factorisation: assembles each front, eliminates it, and stores its factors.

use std::sync::{Arc, Mutex, PoisonError};

use faer::Par;
use rayon::prelude::*;
use sparsa_base::simd::Isa;

use super::front::Front;
use super::room::{Spare, buffer};
use super::update::{Strip, Targets, Update};
use super::{Frontal, Label, Part, Shape, schedule};
use crate::analysis::SymmetricAnalysis;
use crate::columns::NONE;
use crate::control::{Control, Failure, Result};
use crate::factors::{Delays, Pivoting};
use crate::memory::{reserve, reserved};
use crate::number::Number;
use crate::workspace;

/// The room for a task's factors is larger by one part in this many if pivots may be delayed.
const SLACK: usize = 8;
/// A front is summed in strips of about this many elements, which stay in the cache.
const STRIP: usize = 1 << 15;
/// With limited delays, the fronts of a task may total `ALLOWANCE[0]` times their analysed size,
/// plus `ALLOWANCE[1]` elements.
const ALLOWANCE: [f64; 2] = [8.0, 65536.0];

struct Assembler<'a, T> {
    analysis: &'a SymmetricAnalysis,
    pivoting: Pivoting,
    values: &'a [T],
    part: Part<T>,
    /// The room that is left for the task's factors, and its offset in the room of all tasks.
    room: (&'a mut [T], usize),
    updates: Vec<Update<T>>,
    spare: Spare<T>,
    targets: Vec<Targets>,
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
        if let Some(Some(small)) = Self::if_small(analysis, pivoting, &[values], control)?.pop() {
            return Ok(small);
        }
        workspace::prepare_for(analysis.widest(), control.parallelism())?;
        let lens = analysis.tasks.iter().map(|task| {
            match (analysis.len_of(task.nodes.clone()), pivoting) {
                (len, Pivoting::Cholesky) => len,
                (len, Pivoting::Lu(_)) => 2 * (len + len / SLACK),
                (len, _) => len + len / SLACK,
            }
        });
        let mut store = buffer::<T>(lens.clone().sum())?;
        let (mut rest, mut end) = (store.as_mut_slice::<T>(), 0);
        let rooms = lens.map(|len| {
            end += len;
            (rest.split_off_mut(..len).unwrap_or_default(), end - len)
        });
        // What a task takes when it starts: its room, and the fronts that an earlier task has left.
        let shared = Mutex::new((Vec::from_iter(rooms), Vec::<Spare<T>>::new()));
        let shared = || shared.lock().unwrap_or_else(PoisonError::into_inner);
        let parts = schedule::upward(&analysis.tasks, control, &|task, updates| {
            let (nodes, par) = (
                analysis.tasks[task].nodes.clone(),
                schedule::parallelism(&analysis.tasks[task], control),
            );
            let width = analysis.nodes[nodes.end - 1].columns.end
                - analysis.nodes[nodes.start].columns.start;
            let part = Part {
                shapes: reserved(nodes.len())?,
                spilled: Vec::new(),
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
            let (targets, scratch, blocks) = Default::default();
            let room = std::mem::take(&mut shared().0[task]);
            let spare = shared().1.pop().unwrap_or_else(Spare::new);
            let mut state = Assembler {
                analysis,
                pivoting,
                values,
                part,
                room,
                updates,
                spare,
                targets,
                scratch,
                blocks,
                allowance,
            };
            for node in nodes {
                control.check()?;
                state.node(node, par, control)?;
            }
            shared().1.push(state.spare);
            Ok((state.part, state.updates))
        })?;
        Ok(Self { analysis: analysis.clone(), pivoting, parts, values: store })
    }
}

/// Adds the `updates` to `whole`, after clearing it if `clears`.
fn sum_updates<T: Number>(
    whole: Strip<T>,
    (updates, targets): (&[Update<T>], &[Targets]),
    [is_lower, clears]: [bool; 2],
    par: Par,
) {
    let Strip { values, columns, rows } = whole;
    if values.is_empty() || (updates.is_empty() && !clears) {
        return;
    }
    // Each strip searches each update, so very many updates get one strip.
    let width = if updates.len() > 64 { columns.len() } else { STRIP.div_ceil(rows.len()) };
    let sum = |(number, values): (usize, &mut [T])| {
        let first = columns.start + number * width;
        if clears && is_lower && rows.len() > 64 {
            // Products may add to a few elements above the diagonal, where nothing reads them.
            let tops = (first - rows.start..).map(|diagonal| diagonal.saturating_sub(16));
            values
                .chunks_exact_mut(rows.len())
                .zip(tops)
                .for_each(|(own, top)| own[top..].fill(T::zero_impl()));
        } else if clears {
            values.fill(T::zero_impl());
        }
        let mut strip =
            Strip { values, columns: first..columns.end.min(first + width), rows: rows.clone() };
        Isa::best().run(
            #[inline(always)]
            || {
                for (update, targets) in updates.iter().zip(targets) {
                    update.add_to(&mut strip, targets, is_lower);
                }
            },
        );
    };
    match par != Par::Seq && values.len() > 4 * STRIP {
        true => values.par_chunks_mut(width * rows.len()).enumerate().for_each(sum),
        false => values.chunks_mut(width * rows.len()).enumerate().for_each(sum),
    }
}

/// Writes the transpose of the first rows of `columns`, each scaled by its inverse pivot, into the
/// columns of `upper`. Both have the `height` of the front, and `columns` starts at its column `first`.
fn transpose_into<T: Number>(
    upper: &mut [T],
    (columns, first): (&[T], usize),
    height: usize,
    inverses: &[[T; 2]],
) {
    for (start, block) in (first..).step_by(8).zip(columns.chunks(8 * height)) {
        let rows = upper.chunks_exact_mut(height).zip(inverses).take(start + 8);
        for (row, (out, [scale, _])) in rows.enumerate() {
            out[start..]
                .iter_mut()
                .zip(block.chunks_exact(height))
                .for_each(|(out, own)| *out = own[row] * *scale);
        }
    }
}

impl<T: Number> Assembler<'_, T> {
    /// Assembles the front of a node from its entries and its children's updates, and eliminates it. The
    /// delayed columns come first, so that the rows of each update keep their order. The fully summed
    /// columns are assembled where their factors stay.
    fn node(&mut self, number: usize, par: Par, control: Control) -> Result<()> {
        let Self { analysis, pivoting, part, room, updates, targets, spare, .. } = self;
        let Part { shapes, spilled, labels, inverses, pivots } = part;
        let (node, start, is_lower) =
            (&analysis.nodes[number], labels.len(), pivoting.is_symmetric());
        let children = &updates[updates.len() - node.children..];
        let delayed: usize = children.iter().map(|update| update.delayed.len()).sum();
        let (summed, depth) = (delayed + node.columns.len(), analysis.below(node).len());
        let size = summed + depth;
        self.allowance -= (size as f64).powi(2);
        if self.allowance < 0.0 {
            return Err(Failure::Delays);
        }
        reserve(labels, summed)?;
        reserve(inverses, summed)?;
        reserve(pivots, summed)?;
        reserve(targets, children.len())?;
        let places = children.iter().flat_map(|update| &update.delayed).copied();
        let places = places.chain(node.columns.clone().map(|column| [column as u32; 2]));
        labels
            .extend(places.zip(0..).map(|(places, origin)| Label { places, origins: [origin; 2] }));
        targets.resize_with(targets.len().max(children.len()), Targets::default);
        let mut first = 0;
        for (update, targets) in children.iter().zip(&mut *targets) {
            let (relative, end) = (
                analysis.relative(&analysis.nodes[update.node]),
                first + update.delayed.len() as u32,
            );
            targets.set(
                std::mem::replace(&mut first, end)..end,
                relative.iter().map(|&place| place + delayed as u32),
            );
        }
        if delayed > 0 {
            workspace::prepare_for(size, Par::Seq)?;
        }

        let (sides, top) = if is_lower { (1, summed) } else { (2, 0) };
        let most = size.checked_mul(sides * summed).ok_or(Failure::Memory)?;
        let is_spilled = most > room.0.len();
        let offset = if is_spilled { spilled.len() } else { room.1 };
        let kept = if is_spilled {
            reserve(spilled, most)?;
            spilled.resize(offset + most, T::zero_impl());
            &mut spilled[offset..]
        } else {
            &mut room.0[..most]
        };
        let mut memory = spare.take((size - top).checked_mul(depth).ok_or(Failure::Memory)?)?;
        let (panel, rest) =
            (&mut kept[..size * summed], &mut memory.values_mut()[..(size - top) * depth]);
        let sum = |values: &mut [T], columns, rows, clears| {
            sum_updates(
                Strip { values, columns, rows },
                (children, targets),
                [is_lower, clears],
                par,
            );
        };
        sum(panel, 0..summed, 0..size, true);
        if !is_lower {
            sum(rest, summed..size, 0..size, true);
        }
        for entry in analysis.entries(node) {
            let (row, column, source) = (
                entry.row as usize + delayed,
                entry.column as usize + delayed,
                entry.source as usize,
            );
            if is_lower {
                let value = self.values[source];
                panel[column * size + row] +=
                    if entry.mirrored { pivoting.image(value) } else { value };
                continue;
            }
            let pair = &self.values[2 * source..][..2];
            panel[column * size + row] += pair[usize::from(entry.mirrored)];
            match row.checked_sub(summed) {
                Some(own) => rest[own * size + column] += pair[usize::from(!entry.mirrored)],
                None if row > column => {
                    panel[row * size + column] += pair[usize::from(!entry.mirrored)]
                }
                None => {}
            }
        }

        self.blocks.clear();
        let mut shape = Shape {
            summed,
            pivots: 0,
            values: offset,
            is_spilled,
            labels: start,
            inverses: inverses.len(),
        };
        let mut front = Front {
            values: panel,
            rest,
            size,
            labels: &mut labels[start..],
            done: 0,
            pivoting: *pivoting,
            blocks: &mut self.blocks,
            inverses,
            pivots,
            scratch: &mut self.scratch,
            par,
            control,
            isa: Isa::best(),
        };
        front.eliminate()?;
        let done = front.done;
        if done < summed && node.parent == NONE {
            return Err(Failure::Pivot);
        }
        // The product has overwritten these columns, which saves clearing them.
        if is_lower {
            sum(rest, summed..size, summed..size, done == 0);
        }
        let mut left = reserved((summed - done) * (size - done))?;
        panel[done * size..]
            .chunks_exact(size)
            .for_each(|own| left.extend_from_slice(&own[done..]));
        if !is_lower {
            let later = crate::memory::copied(&panel[done * size..])?;
            let ((lower, upper), own) =
                (kept.split_at_mut(done * size), &inverses[shape.inverses..]);
            for columns in [(&*lower, 0), (&later, done), (rest, summed)] {
                transpose_into(upper, columns, size, own);
            }
        }
        if is_spilled {
            spilled.truncate(offset + sides * size * done);
        } else {
            room.1 += room.0.split_off_mut(..sides * size * done).map_or(0, |used| used.len());
        }
        shape.pivots = done;
        shapes.push(shape);
        updates.drain(updates.len() - node.children..).for_each(|update| spare.give(update.rest));
        if node.parent == NONE {
            spare.give(memory);
            return Ok(());
        }
        let delayed = labels[start + done..].iter().map(|label| label.places).collect();
        reserve(updates, 1)?;
        updates.push(Update { node: number, delayed, left, rest: memory, stride: size - top });
        Ok(())
    }
}
