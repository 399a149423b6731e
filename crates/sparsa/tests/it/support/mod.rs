//! What tests share.

pub mod known;
pub mod oracle;
pub mod sample;
