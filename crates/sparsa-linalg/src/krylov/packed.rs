//! A matrix in the form that iterations multiply fastest, with its preconditioner.

use std::sync::{Arc, Mutex, PoisonError};

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::{Field, largest};

use super::preconditioner::ApproximateInverse;
use crate::matrix::csr::Csr;
use crate::matrix::locality::Renumbered;
use crate::matrix::view::{ASYMMETRY, Matrix};

/// How the user's matrix was changed.
#[derive(Clone)]
pub(super) struct Packing {
    /// It was divided by this, so that no inner product overflows or underflows.
    pub scale: f64,
    renumbered: Option<Arc<Renumbered>>,
}

impl Packing {
    /// Packs a matrix in double precision. With a `group`, its rows may be renumbered in such groups.
    pub fn of<T: Field>(
        ctx: &Context,
        given: Matrix<T>,
        group: Option<usize>,
    ) -> Result<(Self, Csr<T::Double>)> {
        let scale = largest(given.values).max(f64::MIN_POSITIVE);
        let scaled = |slot: usize| T::Double::from_complex(given.values[slot].to_complex() / scale);
        let renumbered = group.map_or(Ok(None), |group| given.square.renumbered(ctx, group))?;
        let matrix = match &renumbered {
            Some(own) => Csr::new(ctx, &own.rows, |entry| scaled(own.slots[entry] as usize))?,
            None => Csr::new(ctx, given.square.rows(false)?, scaled)?.sliced(ctx)?,
        };
        Ok((Self { scale, renumbered }, matrix))
    }

    /// The user's row at a place.
    #[inline]
    pub fn row(&self, place: usize) -> usize {
        self.renumbered.as_ref().map_or(place, |own| own.order[place] as usize)
    }

    /// The rows of a row-major array of this `width`, in the packed order.
    pub fn rows<T: Field>(&self, array: &[T], width: usize) -> Result<Vec<T::Double>> {
        let mut rows = memory::reserved(array.len())?;
        for place in 0..array.len().checked_div(width).unwrap_or(0) {
            rows.extend(
                array[self.row(place) * width..][..width]
                    .iter()
                    .map(|value| value.cast::<T::Double>()),
            );
        }
        Ok(rows)
    }
}

/// Fails unless the `given` matrix is Hermitian. Its `packed` form usually shows that it is, in less time.
pub(super) fn check_hermitian<T: Field>(
    ctx: &Context,
    given: Matrix<T>,
    packed: &Csr<T::Double>,
    diagonal: &[T::Double],
) -> Result<()> {
    match packed.is_hermitian(diagonal, 0.75 * ASYMMETRY * T::EPSILON)? {
        true => Ok(()),
        false => given.hermitian::<T>(ctx).map(drop),
    }
}

/// Workspaces of a preconditioner that is applied again and again.
pub(super) struct Workspaces<W>(pub Mutex<Vec<Vec<Vec<W>>>>);

impl<W: Field> Workspaces<W> {
    /// Applies the `inverse` of a packed `matrix` to the user's vector `b`. With `conjugates`, it applies
    /// the conjugate map.
    pub fn apply<T: Field<Double = W>>(
        &self,
        ctx: &Context,
        (packing, matrix, inverse): (&Packing, &Csr<W>, &dyn ApproximateInverse<W>),
        conjugates: bool,
        b: &[T],
        x: &mut [T],
    ) -> Result<()> {
        let free = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (kept, conjugated) =
            (free().pop(), |value: W| if conjugates { value.conjugate() } else { value });
        let mut workspace = kept.map_or_else(|| inverse.workspace(), Ok)?;
        let given =
            memory::collected((0..b.len()).map(|place| conjugated(b[packing.row(place)].cast())))?;
        let mut found = memory::zeroed(b.len())?;
        inverse.apply(ctx, matrix, &mut workspace, &given, &mut found)?;
        free().push(workspace);
        for (place, value) in found.into_iter().enumerate() {
            x[packing.row(place)] = conjugated(value).scaled(packing.scale.recip()).cast();
        }
        Ok(())
    }
}
