//! The Jacobi preconditioner.

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::Field;

use super::{ApproximateInverse, Precondition, Setup};
use crate::matrix::csr::Csr;
use crate::matrix::vectors::sweep;

/// Divides by the diagonal, or under a Hermitian method by its absolute value.
#[derive(Debug, PartialEq)]
pub(crate) struct Jacobi;

struct Diagonal<W>(Vec<W>);

/// The inverse of the diagonal, with ones in place of its zeros.
pub(super) fn inverse_diagonal<W: Field>(ctx: &Context, matrix: &Csr<W>) -> Result<Vec<W>> {
    let inverse = |value: W| if value == W::ZERO { W::one() } else { W::one().over(value) };
    matrix.per_row(ctx, |row| inverse(matrix.on_diagonal(row)))
}

impl<T: Field> Precondition<T> for Jacobi {
    fn set_up(&self, setup: Setup<T>) -> Result<Box<dyn ApproximateInverse<T::Double>>> {
        let mut diagonal = inverse_diagonal(setup.ctx, setup.matrix)?;
        if setup.is_hermitian {
            diagonal.iter_mut().for_each(|value| *value = value.modulus().cast());
        }
        Ok(Box::new(Diagonal(diagonal)))
    }

    fn renumbers(&self) -> Option<usize> {
        Some(1)
    }
}

impl<W: Field> ApproximateInverse<W> for Diagonal<W> {
    fn apply(
        &self,
        ctx: &Context,
        _: &Csr<W>,
        _: &mut [Vec<W>],
        b: &[W],
        x: &mut [W],
    ) -> Result<()> {
        let [] = sweep(ctx, b.len(), [x], |block, [x]| {
            let terms = b[block.clone()].iter().zip(&self.0[block]);
            x.iter_mut().zip(terms).for_each(|(x, (&b, &scale))| *x = b * scale);
            []
        })?;
        Ok(())
    }

    fn adjoint(&self, _: &Context) -> Result<Box<dyn ApproximateInverse<W>>> {
        Ok(Box::new(Self(memory::collected(self.0.iter().map(|value| value.conjugate()))?)))
    }

    fn stored_values(&self) -> usize {
        self.0.len()
    }

    fn as_diagonal(&self) -> Option<&[W]> {
        Some(&self.0)
    }
}
