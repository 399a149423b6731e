//! Multifrontal factorisation, `A = L D Uᵀ` with unit triangular `L` and `U`, on the assembly tree
//! of a symmetric pattern.
//!
//! Each node sums its entries and its children's updates into a dense front, and eliminates its own
//! columns there. A column with no stable pivot among those is *delayed*: it goes to the parent
//! with the update. faer's sparse factorisations cannot delay pivots, do not expose the pivots of
//! LU, and do not run subtrees in parallel. Its dense products do the arithmetic here.

mod assemble;
mod front;
mod inverse;
mod room;
mod schedule;
mod small;
mod solve;
mod symmetric;
mod unsymmetric;
mod update;

use std::sync::Arc;

use sparsa_base::memory::Buffer;

pub use self::small::LANES;
use crate::analysis::{Node, SymmetricAnalysis};
use crate::control::{Control, Result};
use crate::factors::{Factors, Pivoting};
use crate::memory::{copied, filled};
use crate::number::Number;

pub(crate) struct Frontal<T> {
    analysis: Arc<SymmetricAnalysis>,
    pivoting: Pivoting,
    /// The factors of each task.
    parts: Vec<Part<T>>,
    /// For each node, the columns of `L` and then, for LU, those of `U`. Each column is as tall as
    /// the front.
    values: Buffer,
}

/// The factors of the nodes of one task.
struct Part<T> {
    shapes: Vec<Shape>,
    /// The columns for which delayed pivots have left no room in [`Frontal::values`].
    spilled: Vec<T>,
    labels: Vec<Label>,
    /// The diagonal and the subdiagonal of `D⁻¹`. The latter is zero outside a 2×2 pivot.
    inverses: Vec<[T; 2]>,
    /// Numbers whose product is the determinant of `D`.
    pivots: Vec<T>,
}

/// The sizes of one node's factors, and their offsets in its [`Part`].
#[derive(Clone, Copy)]
struct Shape {
    /// The number of fully summed columns. `pivots` is how many of them were eliminated.
    summed: usize,
    pivots: usize,
    values: usize,
    is_spilled: bool,
    labels: usize,
    inverses: usize,
}

/// Identifies a fully summed row and column of a front.
#[derive(Clone, Copy)]
struct Label {
    /// The places of the row and the column in the order of the analysis.
    places: [u32; 2],
    /// The positions of the row and the column in the front before pivoting.
    origins: [u32; 2],
}

/// The factors of one node.
struct Panel<'a, T> {
    node: &'a Node,
    pivoting: Pivoting,
    labels: &'a [Label],
    below: &'a [u32],
    inverses: &'a [[T; 2]],
    /// `L` and `U`. For a symmetric matrix the second is `L` too, and is mirrored on use.
    sides: [&'a [T]; 2],
}

impl<T> Panel<'_, T> {
    fn height(&self) -> usize {
        self.labels.len() + self.below.len()
    }

    fn width(&self) -> usize {
        self.inverses.len()
    }
}

impl<T: Number> Frontal<T> {
    #[inline(always)]
    fn panels(&self, task: usize) -> impl DoubleEndedIterator<Item = Panel<'_, T>> {
        let (part, nodes) = (&self.parts[task], self.analysis.tasks[task].nodes.clone());
        let (values, pivoting) = (self.values.as_slice(), self.pivoting);
        part.shapes.iter().zip(&self.analysis.nodes[nodes]).map(move |(shape, node)| {
            let below = self.analysis.below(node);
            let len = (shape.summed + below.len()) * shape.pivots;
            let values = if shape.is_spilled { &part.spilled } else { values };
            let side = |side: usize| &values[shape.values + side * len..][..len];
            Panel {
                node,
                pivoting,
                labels: &part.labels[shape.labels..][..shape.summed],
                below,
                inverses: &part.inverses[shape.inverses..][..shape.pivots],
                sides: [side(0), side(usize::from(!pivoting.is_symmetric()))],
            }
        })
    }
}

/// Whether a permutation is odd.
pub fn is_odd(permutation: &[usize]) -> Result<bool> {
    let (mut order, mut odd) = (copied(permutation)?, false);
    for place in 0..order.len() {
        while order[place] != place {
            let target = order[place];
            order.swap(place, target);
            odd = !odd;
        }
    }
    Ok(odd)
}

impl<T: Number> Factors<T> for Frontal<T> {
    fn solve(&self, transposed: bool, columns: &mut [T], control: Control) -> Result<()> {
        self.substitute(transposed, columns, control)
    }

    fn len(&self) -> Option<usize> {
        Some(
            self.values.as_slice::<T>().len()
                + self.parts.iter().map(|part| part.spilled.len()).sum::<usize>(),
        )
    }

    fn entries(&self) -> Option<usize> {
        let sides = 2 - usize::from(self.pivoting.is_symmetric());
        let panels = (0..self.parts.len()).flat_map(|task| self.panels(task));
        let each = |own: Panel<T>| {
            own.width() + sides * own.width() * (2 * own.height() - own.width() - 1) / 2
        };
        Some(panels.filter(|panel| panel.width() > 0).map(each).sum())
    }

    fn negative_pivots(&self) -> Option<usize> {
        // A 2×2 pivot is listed as a positive number and its determinant over that.
        let count = |part: &Part<T>| {
            let each = part.inverses.iter().zip(&part.pivots).enumerate();
            let is_negative = |(k, (inverse, pivot)): (usize, (&[T; 2], &T))| match inverse[1]
                == T::zero_impl()
            {
                true if k == 0 || part.inverses[k - 1][1] == T::zero_impl() => {
                    pivot.real_part() < 0.0
                }
                true => pivot.real_part() < 0.0 || inverse[0].real_part() < 0.0,
                false => part.pivots[k + 1].real_part() > 0.0 && inverse[0].real_part() < 0.0,
            };
            each.filter(|&own| is_negative(own)).count()
        };
        matches!(self.pivoting, Pivoting::Cholesky | Pivoting::Ldl)
            .then(|| self.parts.iter().map(count).sum())
    }

    fn determinant(&self, factor: &mut dyn FnMut(T)) -> Result<bool> {
        self.parts.iter().flat_map(|part| &part.pivots).for_each(|&pivot| factor(pivot));
        let mut partners = filled(self.analysis.order.len(), 0)?;
        for panel in (0..self.parts.len()).flat_map(|task| self.panels(task)) {
            panel.labels[..panel.width()]
                .iter()
                .for_each(|label| partners[label.places[0] as usize] = label.places[1] as usize);
        }
        if is_odd(&partners)? {
            factor(-T::one_impl());
        }
        Ok(true)
    }

    fn selected_inverse(&self, control: Control) -> Result<Option<Vec<[T; 2]>>> {
        self.inverse(control).map(Some)
    }

    fn sample(&self, columns: &mut [T], control: Control) -> Result<bool> {
        let is_definite = self.pivoting == Pivoting::Cholesky;
        if is_definite {
            self.correlate(columns, control)?;
        }
        Ok(is_definite)
    }
}
