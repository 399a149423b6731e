//! Reductions over axes. They are pairwise, so rounding errors grow with the logarithm of the
//! count.

use sparsa_base::array::{Input, Output};
use sparsa_base::element::{Element, Scalar};
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::{memory, shape, with_element};

use super::runs::{CHEAP, in_pieces, map};

/// How many terms are added in sequence before the pairwise recursion takes over.
const BLOCK: usize = 64;
/// How many accumulators share a contiguous run, so that it vectorises.
const LANES: usize = 16;
/// How many columns are combined at a time, which bounds the memory for partial results.
const STRIP: usize = 1 << 12;

/// Sums over the axes at which `out`, which has as many axes as the input, has size 1.
pub fn sum(ctx: &Context, input: Input, out: Output) -> Result<()> {
    fn typed<T: Element>(ctx: &Context, input: Input, out: Output) -> Result<()> {
        let (shapes, input) = ([input.shape(), out.shape()], input.as_slice::<T>()?);
        let (out, plus) = (out.into_slice::<T>()?, <T::Accumulator as Scalar>::plus);
        if input.is_empty() {
            out.fill(T::zeroed());
            return Ok(());
        }
        if T::DTYPE == T::Accumulator::DTYPE {
            let (input, out) = (bytemuck::cast_slice(input), bytemuck::cast_slice_mut(out));
            return fold(ctx, shapes, input, out, plus);
        }
        let (mut wide, mut sums) = (memory::zeroed(input.len())?, memory::zeroed(out.len())?);
        map(ctx, input, &mut wide, CHEAP, T::widen)?;
        fold(ctx, shapes, &wide, &mut sums, plus)?;
        map(ctx, &sums, out, CHEAP, T::narrow)
    }
    with_element!(input.dtype(), T => typed::<T>(ctx, input, out))
}

/// Reduces by `f` from the input's shape `own` to the shape `target`, over the axes at which only
/// `target` has size 1. The input must not be empty.
pub fn fold<T: Scalar>(
    ctx: &Context,
    [own, target]: [&[usize]; 2],
    input: &[T],
    out: &mut [T],
    f: impl Fn(T, T) -> T + Sync + Copy,
) -> Result<()> {
    // Reduce one group of adjacent axes at a time.
    let Some(start) = own.iter().zip(target).position(|(own, to)| own != to) else {
        out.copy_from_slice(input);
        return Ok(());
    };
    let end = (start..target.len()).find(|&dim| target[dim] != 1).unwrap_or(target.len());
    let (count, inner) = (shape::count(&own[start..end])?, shape::count(&own[end..])?);
    let pass = |out: &mut [T]| {
        in_pieces(ctx, out, inner, count * CHEAP, &|first, out| {
            let groups = input.chunks_exact(count * inner).skip(first);
            for (out, group) in out.chunks_exact_mut(inner).zip(groups) {
                match out {
                    [out] => *out = fold_run(group, &f),
                    _ => {
                        (0..).step_by(STRIP).zip(out.chunks_mut(STRIP)).for_each(|(column, out)| {
                            fold_rows(&group[column..], inner, out, &f);
                        })
                    }
                }
            }
        })
    };
    if own[end..] == target[end..] {
        return pass(out);
    }
    let mut partial = memory::zeroed(input.len() / count)?;
    pass(&mut partial)?;
    fold(ctx, [&[&target[..end], &own[end..]].concat(), target], &partial, out, f)
}

fn fold_run<T: Scalar>(run: &[T], f: &impl Fn(T, T) -> T) -> T {
    if run.len() < 2 * LANES {
        return run[1..].iter().fold(run[0], |sum, &x| f(sum, x));
    }
    let (body, tail) = run.split_at(run.len() / LANES * LANES);
    let mut lanes = [T::ZERO; LANES];
    fold_rows(body, LANES, &mut lanes, f);
    tail.iter().fold(fold_run(&lanes, f), |sum, &x| f(sum, x))
}

/// Reduces rows of `out.len()` elements that start `stride` apart. There must be at least one.
fn fold_rows<T: Scalar>(rows: &[T], stride: usize, out: &mut [T], f: &impl Fn(T, T) -> T) {
    let (width, count) = (out.len(), rows.len().div_ceil(stride));
    let absorb =
        |out: &mut [T], row: &[T]| out.iter_mut().zip(row).for_each(|(o, &x)| *o = f(*o, x));
    if count <= BLOCK {
        out.copy_from_slice(&rows[..width]);
        return (1..count).for_each(|row| absorb(out, &rows[row * stride..][..width]));
    }
    let (first, second) = rows.split_at(count / 2 * stride);
    let mut other = vec![T::ZERO; width];
    fold_rows(first, stride, out, f);
    fold_rows(second, stride, &mut other, f);
    absorb(out, &other);
}
