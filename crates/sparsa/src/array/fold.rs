//! Reductions. They combine halves, so rounding errors grow with the logarithm of the count.

use sparsa_core::element::Scalar;
use sparsa_core::plan::Extreme;
use sparsa_core::shape;

use super::math::{greater, lesser};
use super::runs::{CHEAP, in_pieces};
use super::{Array, with_accumulator, with_ordered};
use crate::{Error, Result};

/// How many terms one accumulator takes in a row.
const BLOCK: usize = 64;
/// How many accumulators share a contiguous run, so that it vectorises.
const LANES: usize = 16;

impl Array {
    /// Sums over the axes at which `shape`, of the same rank, has size 1.
    pub fn sum_to(&self, shape: &[usize]) -> Result<Self> {
        if self.len() == 0 {
            return Self::zeros(self.dtype(), shape);
        }
        with_accumulator!(self.dtype(), T => self.fold(shape, <T as Scalar>::plus))
    }

    /// Like [`Self::sum_to`], for the greatest or least element. A NaN beats every number.
    pub fn extreme_to(&self, extreme: Extreme, shape: &[usize]) -> Result<Self> {
        if self.len() == 0 && shape.contains(&0) {
            return Self::zeros(self.dtype(), shape);
        } else if self.len() == 0 {
            let expected = "a reduced dimension cannot be empty";
            return Err(Error::shape("the tensor", self.shape(), expected));
        }
        with_ordered!(self.dtype(), T => match extreme {
            Extreme::Max => self.fold(shape, greater::<T>),
            Extreme::Min => self.fold(shape, lesser::<T>),
        })
    }

    /// Reduces one run of neighbouring axes at a time.
    fn fold<T: Scalar>(&self, target: &[usize], f: impl Fn(T, T) -> T + Sync) -> Result<Self> {
        let mut array = self.clone();
        while let Some(start) = array.shape().iter().zip(target).position(|(own, to)| own != to) {
            let end = (start..target.len()).find(|&dim| target[dim] != 1).unwrap_or(target.len());
            let (own, input) = (array.shape(), array.slice::<T>());
            let (count, inner) = (shape::count(&own[start..end])?, shape::count(&own[end..])?);
            array = Self::build(T::DTYPE, &[&target[..end], &own[end..]].concat(), |out| {
                in_pieces(out, inner, count * CHEAP, &|first, out| {
                    let groups = input.chunks_exact(count * inner).skip(first);
                    for (out, group) in out.chunks_exact_mut(inner).zip(groups) {
                        match out {
                            [out] => *out = fold_run(group, &f),
                            _ => fold_rows(group, out, &f),
                        }
                    }
                })
            })?;
        }
        Ok(array)
    }
}

fn fold_run<T: Scalar>(run: &[T], f: &impl Fn(T, T) -> T) -> T {
    if run.len() < 2 * LANES {
        return run[1..].iter().fold(run[0], |sum, &x| f(sum, x));
    }
    let (body, tail) = run.split_at(run.len() / LANES * LANES);
    let mut lanes = [T::ZERO; LANES];
    fold_rows(body, &mut lanes, f);
    tail.iter().fold(fold_run(&lanes, f), |sum, &x| f(sum, x))
}

/// Combines the rows of `rows`, of which there is at least one, each as long as `out`.
fn fold_rows<T: Scalar>(rows: &[T], out: &mut [T], f: &impl Fn(T, T) -> T) {
    let (width, count) = (out.len(), rows.len() / out.len());
    let absorb =
        |out: &mut [T], row: &[T]| out.iter_mut().zip(row).for_each(|(o, &x)| *o = f(*o, x));
    if count <= BLOCK {
        out.copy_from_slice(&rows[..width]);
        return rows[width..].chunks_exact(width).for_each(|row| absorb(out, row));
    }
    let (first, second) = rows.split_at(count / 2 * width);
    let mut other = vec![T::ZERO; width];
    fold_rows(first, out, f);
    fold_rows(second, &mut other, f);
    absorb(out, &other);
}
