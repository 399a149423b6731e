//! Sums start from +0.0, which loses the sign of a lone −0.0. This pass puts it back.

use bytemuck::Pod;

use crate::element::DType;
use crate::error::Result;
use crate::indices::Indices;

/// Sets those of the `sums` to −0.0 whose terms all are. The `k`-th item of `terms` has been added to
/// the item `targets[k]`, which are listed only if a term is −0.0.
pub fn restore_zero_signs(
    dtype: DType,
    targets: impl FnOnce() -> Result<Indices>,
    (terms, item): (&[u8], usize),
    sums: &mut [u8],
) -> Result<()> {
    match dtype {
        _ if terms.is_empty() => Ok(()),
        DType::F16 | DType::BF16 => restore(1u16 << 15, targets, (terms, item), sums),
        DType::F32 | DType::C64 => restore(1u32 << 31, targets, (terms, item), sums),
        DType::F64 | DType::C128 => restore(1u64 << 63, targets, (terms, item), sums),
        _ => Ok(()),
    }
}

/// Works on the bits of real numbers, or of the parts of complex ones.
fn restore<Bits: Pod + Eq>(
    negative_zero: Bits,
    targets: impl FnOnce() -> Result<Indices>,
    (terms, item): (&[u8], usize),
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
