//! The fuzz targets. Each takes any bytes, and panics if Sparsa goes wrong on them.
//!
//! The package in `fuzz/` gives them to libFuzzer, and the ordinary tests run them on a few inputs.

mod choices;
mod constructors;
mod files;

pub use constructors::{blocks, compressed, coordinates};
pub use files::{arrays, frostt, gzip, market, npz};
use sparsa_base::{Layout, Pattern};

use crate::support::positions;

/// Asserts that the positions lie in the shape, and rise strictly in the order of the layout.
fn assert_canonical(pattern: &Pattern) {
    let ([height, width], stored) = (pattern.blocksize(), positions(pattern));
    let key = |at: &Vec<usize>| match pattern.layout() {
        Layout::Coo => at.clone(),
        Layout::Csr | Layout::Bsr => vec![at[0] / height, at[1] / width, at[0], at[1]],
        _ => vec![at[1] / width, at[0] / height, at[0], at[1]],
    };
    assert_eq!(stored.len(), pattern.nnz());
    assert!(stored.iter().all(|at| at.iter().zip(pattern.shape()).all(|(at, size)| at < size)));
    assert!(stored.is_sorted_by(|left, right| key(left) < key(right)), "{stored:?}");
}
