//! What a plan is made for, and what it runs on.

use sparsa_base::error::named;
use sparsa_base::{Operand, Structure, shape};
use sparsa_core::program::Array;

use crate::{Element, Error, Pattern, Result};

/// A dense or sparse tensor without its values.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Form(pub(super) Operand);

impl Form {
    /// A dense tensor of this shape.
    pub fn dense(shape: &[usize]) -> Self {
        Self(Operand::Dense(shape.to_vec()))
    }

    /// A sparse tensor whose values have the shape `values`, as for
    /// [`SparseTensor::batched`](crate::SparseTensor::batched).
    pub fn sparse(pattern: &Pattern, values: &[usize], batch_dims: usize) -> Result<Self> {
        let structure =
            named("Form::sparse", || Structure::new(pattern.0.clone(), values, batch_dims));
        Ok(Self(Operand::Sparse(structure?)))
    }

    /// The size of each dimension of the tensor.
    pub fn shape(&self) -> Vec<usize> {
        self.0.shape()
    }

    /// The shape of the array that holds its values.
    pub fn values_shape(&self) -> Vec<usize> {
        self.0.values_shape()
    }

    /// The stored positions, if it is sparse.
    pub fn pattern(&self) -> Option<Pattern> {
        self.0.pattern().cloned().map(Pattern)
    }

    /// The number of leading dimensions whose members share the pattern.
    pub fn batch_dim(&self) -> usize {
        if let Operand::Sparse(structure) = &self.0 { structure.batch.len() } else { 0 }
    }

    pub(crate) fn structure(&self, argument: &'static str) -> Result<&Structure> {
        match &self.0 {
            Operand::Sparse(structure) => Ok(structure),
            Operand::Dense(_) => Err(Error::operand(argument, "sparse")),
        }
    }
}

/// Borrowed elements with a shape. Nothing is copied.
#[derive(Debug, Clone)]
pub struct View<'a>(pub(super) Array<'a>);

impl<'a> View<'a> {
    /// The array that `elements` start with, in row-major order.
    pub fn new<T: Element>(elements: &'a [T], shape: &[usize]) -> Result<Self> {
        named("View::new", || {
            shape::check(shape)?;
            Self::strided(elements, shape, &shape::strides(shape))
        })
    }

    /// An array that starts with the first of `elements`. Strides count elements, and may be 0.
    pub fn strided<T: Element>(
        elements: &'a [T],
        shape: &[usize],
        strides: &[usize],
    ) -> Result<Self> {
        named("View::strided", || {
            shape::check(shape)?;
            let steps = shape
                .iter()
                .zip(strides)
                .map(|(size, &by)| size.saturating_sub(1).saturating_mul(by));
            let span = if shape.contains(&0) { 0 } else { steps.fold(1, usize::saturating_add) };
            let Some(own) = elements.get(..span).filter(|_| shape.len() == strides.len()) else {
                let expected =
                    format!("{} elements at strides {strides:?} lack it", elements.len());
                return Err(Error::shape("the view", shape, expected));
            };
            let bytes = bytemuck::cast_slice(own);
            Ok(Self(Array::strided(T::DTYPE, shape.to_vec(), strides.to_vec(), bytes)))
        })
    }
}
