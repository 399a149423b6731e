//! Kernels that only copy elements: strided copies, gathers, concatenation and splitting.

use bytemuck::Pod;
use sparsa_base::array::{Input, Output};
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::indices::Indices;
use sparsa_base::{executor, shape, with_element};

use super::runs::{Axis, CHEAP, COSTLY, Runs, in_pieces};
use super::transpose::transpose;

/// Fills `out` with the elements that lie in `input` at `strides`, one for each axis of `out`.
pub fn copy(ctx: &Context, input: &[u8], strides: Vec<usize>, out: Output) -> Result<()> {
    let (runs, dtype, out) = (Runs::new(out.shape(), [strides]), out.dtype(), out.into_bytes());
    // The other sizes of an empty array may have a product that overflows.
    if out.is_empty() {
        return Ok(());
    }
    // Arrays of bytes, so that the loops are compiled once for each size of element.
    with_element!(dtype, T => {
        let (input, out) = (bytemuck::cast_slice(input), bytemuck::cast_slice_mut(out));
        gather::<[u8; size_of::<T>()]>(ctx, &runs, input, out)
    })
}

fn gather<T: Pod + Send + Sync>(
    ctx: &Context,
    runs: &Runs<1>,
    input: &[T],
    out: &mut [T],
) -> Result<()> {
    if let [Axis { size: rows, steps: [step] }, Axis { size: cols, steps: [1] }, ref batch @ ..] =
        runs.axes[..]
        && step == cols
        && batch.len() < 2
        && batch.iter().all(|axis| axis.steps == [rows * cols])
    {
        return transpose(ctx, [rows, cols], input, out);
    }
    let [step] = runs.steps();
    runs.fill(ctx, out, CHEAP, &|[start], out: &mut [T]| match step {
        0 => out.fill(input[start]),
        1 => out.copy_from_slice(&input[start..][..out.len()]),
        _ => out.iter_mut().zip(input[start..].iter().step_by(step)).for_each(|(o, &x)| *o = x),
    })
}

/// An array at any strides, as bytes.
pub struct StridedBytes<'a> {
    /// The memory from its first element to its last.
    pub bytes: &'a [u8],
    /// The shape.
    pub shape: &'a [usize],
    /// The strides in elements.
    pub strides: &'a [usize],
}

/// Gathers `out[o, k, i] = input[o, picks[k], i]`, with `input` read as `[outer, sources, inner]`. Only
/// the picked elements are touched.
pub fn pick(
    ctx: &Context,
    StridedBytes { bytes: input, shape, strides }: StridedBytes,
    picks: &Indices,
    sources: usize,
    out: Output,
) -> Result<()> {
    let (dtype, inner, out) = (out.dtype(), out.shape()[out.shape().len() - 1], out.into_bytes());
    if out.is_empty() {
        return Ok(());
    }
    with_element!(dtype, T => {
        let (input, out): (&[[u8; size_of::<T>()]], _) =
            (bytemuck::cast_slice(input), bytemuck::cast_slice_mut(out));
        // An item consists of runs along the last axis, so an offset is computed once for each run.
        let (run, step) = match (shape.last(), strides.last()) {
            (Some(&len), Some(&step)) if inner.is_multiple_of(len) => (len, step),
            _ => (1, 0),
        };
        in_pieces(ctx, out, inner, COSTLY.div_ceil(run), &|first, out| {
            for (item, out) in (first..).zip(out.chunks_exact_mut(inner)) {
                let source = item / picks.len() * sources + picks.at(item % picks.len());
                for (element, out) in (source * inner..).step_by(run).zip(out.chunks_exact_mut(run)) {
                    let input = &input[shape::offset(element, shape, strides)..];
                    match step {
                        1 => out.copy_from_slice(&input[..run]),
                        _ => out.iter_mut().enumerate().for_each(|(k, out)| *out = input[k * step]),
                    }
                }
            }
        })
    })
}

/// Joins `parts`, which have the type of `out` and its sizes except along `axis`.
pub fn concat(ctx: &Context, parts: &[Input], axis: usize, out: Output) -> Result<()> {
    let (shape, out) = (out.shape(), out.into_bytes());
    if out.is_empty() {
        return Ok(());
    }
    let rows = shape::count(&shape[..axis])?;
    let (width, mut start) = (out.len() / rows, 0);
    for bytes in parts.iter().map(Input::bytes).filter(|bytes| !bytes.is_empty()) {
        let own = bytes.len() / rows;
        for (out, row) in out.chunks_exact_mut(width).zip(bytes.chunks_exact(own)) {
            copy_bytes(ctx, row, &mut out[start..start + own])?;
        }
        start += own;
    }
    Ok(())
}

fn copy_bytes(ctx: &Context, input: &[u8], out: &mut [u8]) -> Result<()> {
    if input.len() < 64 * ctx.grain {
        out.copy_from_slice(input);
        return Ok(());
    }
    let shares = executor::parts(out, ctx.split(input.len(), input.len() / 32), 1);
    ctx.map(shares, |(share, out)| {
        out.copy_from_slice(&input[share]);
        Ok(())
    })
    .map(drop)
}

/// Undoes [`concat`].
pub fn split(ctx: &Context, whole: Input, axis: usize, parts: Vec<Output>) -> Result<()> {
    let bytes = whole.bytes();
    if bytes.is_empty() {
        return Ok(());
    }
    let rows = shape::count(&whole.shape()[..axis])?;
    let (width, mut start) = (bytes.len() / rows, 0);
    for out in parts.into_iter().map(Output::into_bytes).filter(|out| !out.is_empty()) {
        let own = out.len() / rows;
        for (out, row) in out.chunks_exact_mut(own).zip(bytes.chunks_exact(width)) {
            copy_bytes(ctx, &row[start..start + own], out)?;
        }
        start += own;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use sparsa_base::Output;

    use crate::testing::everywhere;

    #[test]
    fn transposed_copies() {
        let (shape, data) = ([2, 50, 37], (0..3700).collect::<Vec<i16>>());
        let found = everywhere(|ctx| {
            let (mut out, strides) = (vec![0i16; 3700], vec![1850, 1, 50]);
            let into = Output::new(&mut out, &shape).unwrap();
            super::copy(ctx, bytemuck::cast_slice(&data), strides, into).unwrap();
            out
        });
        assert!(
            (0..3700).all(|k| found[0][k] == data[k / 1850 * 1850 + k % 37 * 50 + k % 1850 / 37])
        );
    }
}
