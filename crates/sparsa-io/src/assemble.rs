//! Putting the entries of a file into canonical order.

use sparsa_base::array::{Input, Output};
use sparsa_base::element::{DType, Element, Scalar};
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_base::memory::Buffer;
use sparsa_base::pattern::Pattern;
use sparsa_base::remap::Remap;
use sparsa_base::structure::Structure;

/// A tensor that was read from a file: canonical, with duplicates summed and stored zeros kept.
#[derive(Debug)]
pub struct Loaded {
    /// The stored positions. There are no batch or dense dimensions.
    pub structure: Structure,
    /// The element type of the values.
    pub dtype: DType,
    /// The values, of shape [`Structure::values_shape`].
    pub values: Buffer,
}

/// The tensor on `pattern` whose blocks `remap` sums from `values`. `overflow` makes the error for
/// the block at which a sum of integers leaves their type.
pub fn assemble<T: Element>(
    ctx: &Context,
    (pattern, remap): (Pattern, Remap),
    values: &[T],
    overflow: impl Fn(usize, String) -> Error,
) -> Result<Loaded> {
    ctx.check_interrupt()?;
    let area = pattern.format().block_len();
    let mut buffer = Buffer::new(pattern.nnz(), size_of::<T>())?;
    let out = buffer.as_mut_slice::<T>();
    if remap.sources() == remap.targets() {
        let (from, to) = ([values.len()], [out.len()]);
        remap.run(ctx, 1, area, Input::new(values, &from)?, Output::new(out, &to)?)?;
    } else {
        // Duplicates are summed here, since `Remap::run` lets integers wrap.
        let mut seen = memory::zeroed::<u8>(remap.targets())?;
        for (source, target) in remap.pairs(ctx)? {
            let (block, sums) =
                (&values[source * area..][..area], &mut out[target * area..][..area]);
            if std::mem::replace(&mut seen[target], 1) == 0 {
                sums.copy_from_slice(block);
                continue;
            }
            for (sum, &value) in sums.iter_mut().zip(block) {
                *sum = checked_sum(*sum, value).ok_or_else(|| {
                    overflow(source, format!("the sum of duplicate entries overflows {}", T::DTYPE))
                })?;
            }
        }
    }
    Ok(Loaded { structure: pattern.into(), dtype: T::DTYPE, values: buffer })
}

/// The sum, unless it overflows an integer type.
fn checked_sum<T: Element>(left: T, right: T) -> Option<T> {
    let sum = T::narrow(left.widen().plus(right.widen()));
    if T::Accumulator::DTYPE != DType::I64 || T::DTYPE == DType::Bool {
        return Some(sum);
    }
    let integer = |value: T| bytemuck::cast::<_, i64>(value.widen());
    (integer(left).checked_add(integer(right)) == Some(integer(sum))).then_some(sum)
}
