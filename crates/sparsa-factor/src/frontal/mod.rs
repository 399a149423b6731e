//! Multifrontal factorisation, `A = L D Uᵀ` with unit triangular `L` and `U`, on the assembly tree
//! of a symmetric pattern.
//!
//! Each node sums its entries and its children's updates into a dense front, and eliminates its own
//! columns there. A column with no stable pivot among those is *delayed*: it goes to the parent
//! with the update. faer's sparse factorisations cannot delay pivots, do not expose the pivots of
//! LU, and do not run subtrees in parallel. Its dense products do the arithmetic here.

mod assemble;
mod front;
mod hermitian;
mod inverse;
mod schedule;
mod solve;
mod unsymmetric;

use std::sync::Arc;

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
}

/// The factors of the nodes of one task.
struct Part<T> {
    shapes: Vec<Shape>,
    /// For each node, the columns of `L` and then, for LU, those of `U`. Each column is as tall as
    /// the front.
    values: Vec<T>,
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
    labels: &'a [Label],
    below: &'a [u32],
    inverses: &'a [[T; 2]],
    /// `L` and `U`. For a Hermitian matrix the second is `L` too, and must be conjugated on use.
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
    fn is_hermitian(&self) -> bool {
        self.pivoting.is_hermitian()
    }

    #[inline(always)]
    fn panels(&self, task: usize) -> impl DoubleEndedIterator<Item = Panel<'_, T>> {
        let (part, nodes) = (&self.parts[task], self.analysis.tasks[task].nodes.clone());
        part.shapes.iter().zip(&self.analysis.nodes[nodes]).map(move |(shape, node)| {
            let below = self.analysis.below(node);
            let len = (shape.summed + below.len()) * shape.pivots;
            let side = |side: usize| &part.values[shape.values + side * len..][..len];
            Panel {
                node,
                labels: &part.labels[shape.labels..][..shape.summed],
                below,
                inverses: &part.inverses[shape.inverses..][..shape.pivots],
                sides: [side(0), side(usize::from(!self.is_hermitian()))],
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
        Some(self.parts.iter().map(|part| part.values.len()).sum())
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
