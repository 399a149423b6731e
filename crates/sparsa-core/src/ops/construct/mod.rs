//! Constructors, and conversions between dense arrays and the sparse layouts.

pub(super) mod assemble;
pub(super) mod convert;
