//! Restoring the sign of −0.0 after a scatter. Sums start from +0.0, which loses it.

use bytemuck::Pod;

use crate::element::DType;
use crate::error::Result;
use crate::indices::Indices;

/// Sets each of the `sums` to −0.0 if all its terms are −0.0. Item `k` of `terms` was added to item
/// `targets[k]`. `targets` is called only if some term is −0.0.
pub fn restore_zero_signs(
    dtype: DType,
    targets: impl FnOnce() -> Result<Indices>,
    terms: &[u8],
    item: usize,
    sums: &mut [u8],
) -> Result<()> {
    match dtype {
        _ if terms.is_empty() => Ok(()),
        DType::F16 | DType::BF16 => restore(1u16 << 15, targets, terms, item, sums),
        DType::F32 | DType::C64 => restore(1u32 << 31, targets, terms, item, sums),
        DType::F64 | DType::C128 => restore(1u64 << 63, targets, terms, item, sums),
        _ => Ok(()),
    }
}

/// Works on the bits of real numbers, or of the parts of complex ones.
fn restore<Bits: Pod + Eq>(
    negative_zero: Bits,
    targets: impl FnOnce() -> Result<Indices>,
    terms: &[u8],
    item: usize,
    sums: &mut [u8],
) -> Result<()> {
    let (terms, sums): (&[Bits], &mut [Bits]) =
        (bytemuck::cast_slice(terms), bytemuck::cast_slice_mut(sums));
    if !terms.contains(&negative_zero) {
        return Ok(());
    }
    let (targets, width) = (targets()?, item / size_of::<Bits>());
    // A zero sum becomes negative if any term is −0.0, and positive again if any is not.
    let zeros = [Bits::zeroed(), negative_zero];
    for to_negative in [true, false] {
        for (k, &term) in terms.iter().enumerate() {
            let sum = &mut sums[targets.at(k / width) * width + k % width];
            if (term == negative_zero) == to_negative && zeros.contains(sum) {
                *sum = zeros[usize::from(to_negative)];
            }
        }
    }
    Ok(())
}
