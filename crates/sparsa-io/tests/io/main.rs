//! Reading and writing files, and the constructors that untrusted indices reach.

mod frostt;
mod fuzz;
mod limits;
mod market;
mod mutated;
mod npz;
mod samples;
mod saving;
mod spelling;
mod support;

use proptest::test_runner::{Config, RngSeed};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/io/fixtures");

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}
