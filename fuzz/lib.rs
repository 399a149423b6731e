//! The fuzz targets. They live with the core's tests, which run them too.

#[path = "../crates/sparsa-core/tests/io/fuzz/mod.rs"]
mod fuzz;
#[path = "../crates/sparsa-core/tests/io/support.rs"]
#[allow(dead_code)]
mod support;

pub use fuzz::*;

const FIXTURES: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../crates/sparsa-core/tests/io/fixtures");
