//! The core's loops over elements, giving new arrays.

use bytemuck::Pod;
use sparsa_base::{Context, Element, shape};
use sparsa_core::dense;
use sparsa_core::dense::Runs;
use sparsa_core::primitive::product::Extreme;

use super::math::{greater, lesser};
use super::{Array, with_ordered};
use crate::{Error, Result};

impl Array {
    pub(super) fn map<T: Pod + Sync, U: Element>(
        &self,
        cost: usize,
        f: impl Fn(T) -> U + Sync,
    ) -> Result<Self> {
        Self::build(U::DTYPE, self.shape(), |out| {
            dense::map(&Context::default(), self.slice(), out, cost, f)
        })
    }

    /// Combines two arrays of one type, with broadcasting.
    pub(super) fn zip<T: Pod + Sync, U: Element>(
        &self,
        other: &Self,
        cost: usize,
        f: impl Fn(T, T) -> U + Sync,
    ) -> Result<Self> {
        let shape = shape::broadcast(self.shape(), other.shape())?;
        let runs = Runs::broadcast(&shape, [self.shape(), other.shape()]);
        let inputs = (&runs, [self.slice(), other.slice()]);
        Self::build(U::DTYPE, &shape, |out| dense::zip(&Context::default(), inputs, out, cost, f))
    }

    /// Sums over the axes at which `shape`, of the same rank, has size 1.
    pub fn sum_to(&self, shape: &[usize]) -> Result<Self> {
        Self::compute(self.dtype(), shape, |out| {
            dense::sum(&Context::default(), self.input()?, out)
        })
    }

    /// Like [`Self::sum_to`], for the greatest or least element. A NaN beats every number.
    pub fn extreme_to(&self, extreme: Extreme, shape: &[usize]) -> Result<Self> {
        if self.len() == 0 && shape.contains(&0) {
            return Self::zeros(self.dtype(), shape);
        } else if self.len() == 0 {
            let expected = "a reduced dimension cannot be empty";
            return Err(Error::shape("the tensor", self.shape(), expected));
        }
        let (ctx, shapes) = (Context::default(), [self.shape(), shape]);
        with_ordered!(self.dtype(), T => Self::build(self.dtype(), shape, |out| match extreme {
            Extreme::Max => dense::fold(&ctx, shapes, self.slice(), out, greater::<T>),
            Extreme::Min => dense::fold(&ctx, shapes, self.slice(), out, lesser::<T>),
        }))
    }
}
