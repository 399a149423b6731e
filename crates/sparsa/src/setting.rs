//! Checking numbers that configure an operation.

use crate::{Error, Result};

/// Refuses a setting that is NaN, negative, or not below `limit`.
pub(crate) fn need_below(name: &str, value: f64, limit: f64) -> Result<()> {
    if (0.0..limit).contains(&value) {
        return Ok(());
    }
    Err(Error::value(name, value, format!("it must be at least 0 and below {limit}")))
}
