//! SpMV, and SDDMM on short lanes, by loops over all entries of a run, whatever their lanes.
//!
//! A mispredicted end of a lane costs as much as twenty entries here. So one pass computes a number
//! for each entry, and a separate pass with few branches moves numbers between entries and lanes.

#[cfg(target_arch = "x86_64")]
mod scan;
mod sddmm;
mod spmv;
mod terms;

use std::ops::Range;

use bytemuck::Pod;
use sparsa_base::element::Element;
use sparsa_base::error::Result;
use sparsa_base::indices::{Indices, offsets};
use sparsa_base::memory;
use sparsa_base::pattern::Lanes;
use sparsa_base::simd::{Isa, half};

pub use self::sddmm::sddmm;
pub use self::spmv::spmv;
use super::narrow;
use super::sweep::{self, RUN};

/// Scratch memory reaches this many bytes past the last entry, for reads and writes of whole vectors.
const SLACK: usize = 128;

/// Whether these kernels can read `lanes`.
pub fn is_plain(isa: Isa, lanes: &Lanes) -> bool {
    let is_narrow = |indices| matches!(indices, &Indices::Narrow(_));
    isa.has_vectors()
        && is_narrow(lanes.offsets())
        && is_narrow(lanes.indices())
        && lanes.slots().is_none()
}

/// Whether [`spmv()`] is possible and fastest, for values of the real type `X`.
pub fn takes_spmv<X: Element>(isa: Isa, lanes: &Lanes) -> bool {
    // Main memory limits a large product, so there the indices of 16 bits pay.
    let pays = || (are_short(lanes) && lanes.is_irregular()) || lanes.len() > 1 << 22;
    #[cfg(target_arch = "x86_64")]
    let pays = || scan::applies::<X>(isa, lanes).is_some() || pays();
    is_plain(isa, lanes) && (half::is_half::<X>() || (pays() && !lanes.has_repeated_lanes()))
}

/// Whether [`sddmm()`] is possible and fastest, for the real type `T`.
pub fn takes_sddmm<T>(isa: Isa, lanes: &Lanes, width: usize) -> bool {
    is_plain(isa, lanes) && (width == 1 || (are_short(lanes) && narrow::applies::<T>(isa, width)))
}

/// Whether lanes are so short on average that their ends take much of the time.
pub fn are_short(lanes: &Lanes) -> bool {
    lanes.len() < 24 * lanes.count()
}

/// Cuts a task into runs of lanes, and gives each with its entries.
pub fn runs(
    lanes: &Lanes,
    task: Range<usize>,
) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
    let mean = offsets::span(lanes.offsets(), &task).len() / task.len().max(1);
    let step = RUN.div_ceil(mean + 1).next_multiple_of(4);
    sweep::runs(task, step).map(|run| (run.clone(), offsets::span(lanes.offsets(), &run)))
}

/// The `value` of each entry's lane, for the entries of `run`, in the [`scratch`] memory of `items`.
#[inline(always)]
pub fn repeated<'a, T: Pod>(
    isa: Isa,
    (lanes, run): (&Lanes, Range<usize>),
    items: &'a mut Vec<T>,
    value: impl Fn(usize) -> T,
) -> Result<&'a mut [T]> {
    let out = scratch(items, offsets::span(lanes.offsets(), &run).len())?;
    isa.run(
        #[inline(always)]
        || offsets::repeat(lanes.offsets(), run, out, value),
    );
    Ok(out)
}

/// Room in `items` for `len` entries and the [`SLACK`] after them.
pub fn scratch<T: Pod>(items: &mut Vec<T>, len: usize) -> Result<&mut [T]> {
    let len = len + SLACK / size_of::<T>();
    if items.len() < len {
        memory::resize(items, len, T::zeroed())?;
    }
    Ok(&mut items[..len])
}
