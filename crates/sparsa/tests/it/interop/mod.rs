//! Files, other crates and printing.

mod crates;
mod display;
mod files;
mod plans;
