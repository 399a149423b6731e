//! Running a decision on each member of a batch.

use sparsa_base::array::{Input, Output};
use sparsa_base::error::{Error, Result};
use sparsa_base::{memory, shape, with_element};
use sparsa_core::field::Field;

/// From the vectors of a member, its dtype's epsilon, and its number if there are several, fills its output.
pub(super) type Decision<'a> = dyn Fn(&[&[f64]], f64, Option<usize>, &mut [f64]) -> Result<()> + 'a;

/// Runs `decide` in double precision. Only the last axis of `out` belongs to a member.
pub(super) fn for_each_member(inputs: &[Input], out: Output, decide: &Decision) -> Result<()> {
    let (members, len) =
        (shape::count(&out.shape()[..out.shape().len() - 1])?, out.shape()[out.shape().len() - 1]);
    let run = |arrays: Vec<&[f64]>, precision, out: &mut [f64]| {
        out.chunks_exact_mut(len.max(1)).enumerate().try_for_each(|(member, out)| {
            let own = arrays
                .iter()
                .map(|all| &all[member * (all.len() / members)..][..all.len() / members]);
            decide(&Vec::from_iter(own), precision, (members > 1).then_some(member), out)
        })
    };
    with_element!(out.dtype(), T => {
        if size_of::<T>() == size_of::<f64>() {
            return run(inputs.iter().map(Input::as_slice).collect::<Result<_>>()?, f64::EPSILON, out.into_slice()?);
        }
        let widened = |input: &Input| memory::collected(input.as_slice::<T>()?.iter().map(|own| own.real()));
        let (arrays, mut wide) = (inputs.iter().map(widened).collect::<Result<Vec<_>>>()?, memory::zeroed(members * len)?);
        run(arrays.iter().map(Vec::as_slice).collect(), <T as Field>::EPSILON, &mut wide)?;
        out.into_slice::<T>()?.iter_mut().zip(wide).for_each(|(out, own)| *out = own.cast());
        Ok(())
    }, [F32: f32, F64: f64], else Err(Error::dtype("x0", out.dtype(), "a real floating type is needed")))
}
