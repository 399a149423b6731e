//! Propagating the input sets of a pattern detection through operations, beneath all autodiff
//! levels.

use std::sync::{Arc, PoisonError};

use sparsa_base::Context;
use sparsa_core::dependence::{Factor, Ids, Sets};
use sparsa_core::program::Program;

use super::{Application, DenseOp};
use crate::array::{Array, Detection};
use crate::dtype::is_differentiable;
use crate::{DType, Result, Tensor};

/// Which of the core's rules an operation follows.
pub(crate) enum Dependence<'a> {
    /// Elementwise, with broadcasting. Along an axis where the output has size 1 it is a reduction.
    Aligned,
    /// An elementwise product, in which the zeros of a constant factor remove dependencies.
    Product,
    /// The operation only moves elements, so it can move their sets.
    Moved,
    /// The first input where a mask is true, and the second elsewhere.
    Chosen(&'a Tensor),
    /// A running sum along an axis, from its start or backwards.
    Cumulative(usize, bool),
    /// A matrix product of operands that are transposed if their flags are set.
    Matmul([bool; 2]),
    /// Each result depends on the whole of its matrix, in the last two axes.
    #[cfg(feature = "linalg")]
    Matrices,
    /// A user's operation of this name, whose forward rule may be traced if the flag is set.
    Custom(&'static str, bool),
}

/// The inputs, with a mark on those that another transform differentiates, since they are not
/// constants either.
pub(super) fn with_tracked_marked(inputs: &[Tensor]) -> Option<Vec<Tensor>> {
    let detection = Detection::of(inputs.iter().map(|input| &input.array))?;
    let each = inputs.iter().map(|input| match input.is_tracked() && !input.array.is_varying() {
        true => Tensor { array: detection.marked(&input.array, None), trace: input.trace.clone() },
        false => input.clone(),
    });
    Some(each.collect())
}

fn flags(array: &Array) -> Result<Option<Array>> {
    (!array.is_varying()).then(|| array.cast(DType::Bool)).transpose()
}

fn factor<'a>(array: &'a Array, ids: Option<&'a Ids>, flags: &'a Option<Array>) -> Factor<'a> {
    Factor { shape: array.shape(), ids, nonzero: flags.as_ref().map(Array::slice) }
}

/// The result of an operation, marked if an input is.
pub(super) fn marked(op: &dyn DenseOp, inputs: &[Tensor], output: Array) -> Result<Array> {
    let mask = if let Dependence::Chosen(mask) = op.dependence() { Some(mask) } else { None };
    let Some(detection) = Detection::of(inputs.iter().chain(mask).map(|input| &input.array)) else {
        return Ok(output);
    };
    let ids: Vec<_> = inputs.iter().map(|input| detection.ids(&input.array)).collect();
    if !is_differentiable(output.dtype()) || ids.iter().all(Option::is_none) {
        return Ok(detection.marked(&output, None));
    }
    let found = match op.dependence() {
        Dependence::Custom(name, true) => match traced_rule(&detection, op, inputs, &output) {
            Ok(ids) => return Ok(detection.marked(&output, ids)),
            Err(_) => without_rule(&detection, name, &ids, output.shape()),
        },
        Dependence::Custom(name, false) => without_rule(&detection, name, &ids, output.shape()),
        _ => detection.with_sets(|sets| by_rule(sets, op, (inputs, &ids), output.shape())),
    };
    Ok(detection.marked(&output, Some(found?)))
}

fn without_rule(
    detection: &Detection,
    name: &'static str,
    ids: &[Option<&Ids>],
    shape: &[usize],
) -> Result<Ids> {
    detection.dense.lock().unwrap_or_else(PoisonError::into_inner).insert(name);
    let read: Vec<_> = ids.iter().flatten().copied().collect();
    detection.with_sets(|sets| sets.dense(&Context::default(), &read, shape))
}

/// The sets of the tangent that an operation's own rule gives.
fn traced_rule(
    detection: &Arc<Detection>,
    op: &dyn DenseOp,
    inputs: &[Tensor],
    output: &Array,
) -> Result<Option<Ids>> {
    let primals: Vec<_> = inputs.iter().map(Tensor::detach).collect();
    let tangents: Vec<_> = inputs
        .iter()
        .map(|x| detection.ids(&x.array).map(|_| Tensor::constant(x.array.clone())))
        .collect();
    let output = Tensor::constant(detection.marked(output, None));
    let tangent = op.tangent(Application { inputs: &primals, output: &output }, &tangents)?;
    Ok(detection.ids(&tangent.array).cloned())
}

fn by_rule(
    sets: &mut Sets,
    op: &dyn DenseOp,
    (inputs, ids): (&[Tensor], &[Option<&Ids>]),
    shape: &[usize],
) -> Result<Ids> {
    let (ctx, tracked) = (&Context::default(), ids.iter().flatten().copied().collect::<Vec<_>>());
    let array = |input: usize| &inputs[input].array;
    match op.dependence() {
        Dependence::Aligned | Dependence::Custom(..) => match tracked[..] {
            [one] if one.shape().len() > shape.len() && inputs.len() == 1 => {
                // The two parts of a complex number.
                Ok(sets.reduced(ctx, one, &[shape, &[1]].concat())?.reshaped(shape))
            }
            [one] if one.shape().len() < shape.len() && inputs.len() == 1 => {
                one.reshaped(&[one.shape(), &[1]].concat()).expanded(ctx, shape)
            }
            [one] => sets.reduced(ctx, one, shape),
            _ => sets.union(ctx, &tracked, shape),
        },
        #[cfg(feature = "linalg")]
        Dependence::Matrices => {
            let members = [&shape[..shape.len() - 2], &[1, 1]].concat();
            sets.reduced(ctx, tracked[0], &members)?.expanded(ctx, shape)
        }
        Dependence::Product => {
            let flags = [flags(array(0))?, flags(array(1))?];
            sets.product(ctx, [0, 1].map(|k| factor(array(k), ids[k], &flags[k])))
        }
        Dependence::Moved => {
            let numbers = inputs.iter().zip(ids).map(|(input, ids)| match ids {
                Some(ids) => {
                    Tensor::from_slice::<i32>(bytemuck::cast_slice(ids.items()), ids.shape())
                }
                None => Tensor::zeros(input.shape(), DType::I32),
            });
            sets.ids(shape, op.run(&numbers.collect::<Result<Vec<_>>>()?)?.slice())
        }
        Dependence::Chosen(mask) => {
            let sides = [flags(&mask.array)?, flags(&mask.logical_not()?.array)?];
            let terms = [0, 1].map(|k| {
                sets.product(
                    ctx,
                    [factor(array(k), ids[k], &None), factor(&mask.array, None, &sides[k])],
                )
            });
            let [first, second] = terms;
            sets.union(ctx, &[&first?, &second?], shape)
        }
        Dependence::Cumulative(axis, backwards) => sets.cumulative(tracked[0], axis, backwards),
        Dependence::Matmul(transposed) => {
            let [left, right] = [0, 1].map(|k| {
                let mut order: Vec<_> = (0..shape.len()).collect();
                order[shape.len() - 2..].rotate_left(usize::from(transposed[k]));
                let (own, ids) =
                    (array(k).permute(&order)?, ids[k].map(|ids| ids.permuted(ctx, &order)));
                Result::<_>::Ok((
                    ids.transpose()?,
                    flags(&own.clone().varying_with([array(k)]))?,
                    own,
                ))
            });
            sets.matmul(
                ctx,
                [&left?, &right?].map(|(ids, flags, own)| factor(own, ids.as_ref(), flags)),
            )
        }
    }
}

/// Marks the outputs of a program if an input is marked.
pub(super) fn mark_outputs(
    program: &Program,
    inputs: &[Tensor],
    outputs: &mut [Tensor],
) -> Result<()> {
    let Some(detection) = Detection::of(inputs.iter().map(|input| &input.array)) else {
        return Ok(());
    };
    let ids = inputs.iter().map(|input| detection.ids(&input.array).cloned()).collect();
    let index = program.index_input().map(|input| &inputs[input].array);
    let index = index.filter(|index| !index.is_varying()).map(Array::for_program);
    let (ctx, index) = (Context::default(), index.as_ref().and_then(|index| index.contiguous()));
    let found = detection.with_sets(|sets| program.dependence(&ctx, sets, ids, index))?;
    outputs
        .iter_mut()
        .zip(found)
        .for_each(|(output, ids)| output.array = detection.marked(&output.array, ids));
    Ok(())
}
