//! Copying the floats that an [`Addressing`] selects.

use sparsa_base::array::Output;
use sparsa_base::element::{DType, Element, bf16, f16};
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::simd::half;

use super::Addressing;
use super::runs::{CHEAP, in_pieces};

/// Fills `out` with the floats that lie at `addressing` in `input`, which is a dtype and its memory. They
/// may be converted from 16 bits to `float32`, or back.
pub fn collect(
    ctx: &Context,
    (dtype, input): (DType, &[u8]),
    addressing: &Addressing,
    out: Output,
) -> Result<()> {
    let (wanted, out) = (out.dtype(), out.into_bytes());
    if out.is_empty() {
        return Ok(());
    }
    let input = &input[addressing.start * dtype.size()..];
    if let Some((shape, strides)) = addressing.digits().filter(|_| wanted == dtype) {
        return super::copy(ctx, input, strides, Output::from_bytes(dtype, &shape, out)?);
    }
    let (isa, runs) = (ctx.isa, (addressing, input, out));
    let has_vectors = half::is_supported(dtype) || half::is_supported(wanted);
    macro_rules! converting {
        ($X:ty, $Y:ty) => {
            by_runs::<$X, $Y>(ctx, runs, &|from, to| match has_vectors {
                true => half::convert(isa, from, to),
                false => to
                    .iter_mut()
                    .zip(from)
                    .for_each(|(to, &from)| *to = Element::narrow(from.widen())),
            })
        };
    }
    match (dtype, wanted) {
        (DType::F16, DType::F32) => converting!(f16, f32),
        (DType::BF16, DType::F32) => converting!(bf16, f32),
        (DType::F32, DType::F16) => converting!(f32, f16),
        (DType::F32, DType::BF16) => converting!(f32, bf16),
        (DType::F16, DType::F16) | (DType::BF16, DType::BF16) => {
            by_runs::<f16, f16>(ctx, runs, &|from, to| to.copy_from_slice(from))
        }
        (DType::F32, DType::F32) => {
            by_runs::<f32, f32>(ctx, runs, &|from, to| to.copy_from_slice(from))
        }
        (DType::F64, DType::F64) => {
            by_runs::<f64, f64>(ctx, runs, &|from, to| to.copy_from_slice(from))
        }
        _ => Err(Error::dtype("the input", dtype, "a real floating type is needed")),
    }
}

/// Calls `convert` on consecutive pieces of `out`, each with its elements of `input`.
fn by_runs<X: Element, Y: Element>(
    ctx: &Context,
    (addressing, input, out): (&Addressing, &[u8], &mut [u8]),
    convert: &(dyn Fn(&[X], &mut [Y]) + Sync),
) -> Result<()> {
    const PIECE: usize = 256;
    let (input, (starts, len, stride)) = (bytemuck::cast_slice::<_, X>(input), addressing.runs());
    in_pieces(ctx, bytemuck::cast_slice_mut(out), 1, CHEAP, &|mut done, mut out| {
        let mut piece = [X::zeroed(); PIECE];
        while !out.is_empty() {
            let (run, within) = (done / len, done % len);
            let from = &input[starts.offset(run) + within * stride..];
            let count = out.len().min(len - within).min(if stride == 1 { len } else { PIECE });
            if stride != 1 {
                piece[..count].iter_mut().enumerate().for_each(|(k, to)| *to = from[k * stride]);
            }
            let to = out.split_off_mut(..count).expect("it is at most the length");
            convert(if stride == 1 { &from[..count] } else { &piece[..count] }, to);
            done += count;
        }
    })
}
