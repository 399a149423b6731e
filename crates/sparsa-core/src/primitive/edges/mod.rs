//! Primitives on edge lists. Their indices are an input, so one program serves all edges.
//!
//! The last input of each is an array of indices, `[…, ends, edges]`. With two ends, an edge has a
//! source and a target; with one, only a target. Every other array is `[…, rows, features]`, and its
//! [`Place`] says which row an edge uses. Leading axes broadcast.
//!
//! [`product`] is linear in each factor, and the derivatives of the others are made of it. Each
//! target's terms are added in the order of the edges, whatever the threads.

mod aggregate;
mod dispatch;
mod edge_sum;
mod kernel;
mod list;
mod locate;
mod matrices;
mod product;
mod softmax;
#[cfg(test)]
mod tests;

pub use list::MOST_INDICES;
use sparsa_base::error::Result;
use sparsa_base::shape;

use crate::program::device::{EdgeSizes, RowPlace};
use crate::program::{Builder, Primitive, Var};

/// The row of an array that an edge uses.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum At {
    /// That of its source.
    Source,
    /// That of its target.
    Target,
    /// A row of its own.
    Edge,
}

/// How an array is laid over the edges and the features.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Place {
    /// The row that an edge uses.
    pub at: At,
    /// The length of a row: the number of features, or that of the heads, whose features share a number.
    pub len: usize,
}

impl Place {
    fn form(&self) -> RowPlace {
        (["source", "target", "edge"][self.at as usize], self.len)
    }
}

/// The sizes of an edge list.
#[derive(Debug, Clone, Copy)]
pub struct Edges {
    /// The number of edges.
    pub count: usize,
    /// The number of sources, if edges have one.
    pub sources: Option<usize>,
    /// The number of targets.
    pub targets: usize,
    /// An edge that has this index at either end is padding.
    pub ignored: Option<i64>,
    /// The number of features in a row.
    pub width: usize,
}

impl Edges {
    /// The place of an array that has all the features.
    pub fn full(&self, at: At) -> Place {
        Place { at, len: self.width }
    }

    fn form(&self) -> EdgeSizes {
        (self.sources, self.targets, self.ignored.map(|index| index as isize), self.width)
    }

    fn rows(&self, at: At) -> usize {
        match at {
            At::Source => self.sources.unwrap_or(self.targets),
            At::Target => self.targets,
            At::Edge => self.count,
        }
    }
}

/// How `propagate` combines a source's features with those of an edge.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Combine {
    /// Their product.
    Mul,
    /// Their sum.
    Add,
}

/// Which messages count in their target's sum.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Filter {
    /// Those above zero, as in a ReLU.
    Positive,
    /// The greatest of each target and feature.
    Greatest,
    /// The least of each target and feature.
    Least,
}

impl Filter {
    fn name(self) -> &'static str {
        ["relu", "amax", "amin"][self as usize]
    }
}

/// What an edge sends: a row of one array, which may be combined with a row of a second.
#[derive(Debug, Clone, Copy)]
pub struct Message {
    /// The first array.
    pub x: Place,
    /// The second array.
    pub attribute: Option<(Combine, Place)>,
}

impl Message {
    fn places(&self) -> Vec<Place> {
        [self.x].into_iter().chain(self.attribute.map(|own| own.1)).collect()
    }

    fn form(&self) -> Vec<RowPlace> {
        self.places().iter().map(Place::form).collect()
    }

    fn is_sum(&self) -> bool {
        matches!(self.attribute, Some((Combine::Add, _)))
    }
}

impl Builder {
    /// Adds a step on `arrays` and `index`, whose result lies at `place`.
    fn on_edges(
        &mut self,
        primitive: impl Primitive,
        (edges, place): (Edges, Place),
        arrays: &[Var],
        index: &Var,
    ) -> Result<Var> {
        let inputs: Vec<_> = arrays.iter().chain([index]).collect();
        let lead = inputs.iter().try_fold(Vec::new(), |lead, input| {
            shape::broadcast(&lead, &input.shape[..input.shape.len() - 2])
        })?;
        Ok(self.step(primitive, &inputs, [lead, vec![edges.rows(place.at), place.len]].concat()))
    }
}

/// The arrays of a step, and its indices.
fn split_inputs<T>(inputs: &[T]) -> (&[T], &T) {
    let (index, arrays) = inputs.split_last().expect("the indices are an input");
    (arrays, index)
}
