//! The fuzz targets. They live with the tests of `sparsa-io`, which run them too.

#[path = "../crates/sparsa-io/tests/io/fuzz/mod.rs"]
mod fuzz;
#[path = "../crates/sparsa-io/tests/io/support.rs"]
#[allow(dead_code)]
mod support;

pub use fuzz::*;

const FIXTURES: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../crates/sparsa-io/tests/io/fixtures");
