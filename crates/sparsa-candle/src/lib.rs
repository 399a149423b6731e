#![doc = include_str!("../../../docs/candle.md")]

mod arrays;
mod autograd;
mod functions;
mod sparse;

pub use functions::{
    additive_attention, attention, edge_dot, gather_mm, propagate, scatter, scatter_softmax,
};
pub use sparsa;
pub use sparse::SparseTensor;

/// Gives a result of Sparsa's the error type of candle.
pub trait ForCandle<T> {
    /// The value, or the error as `candle_core::Error::Wrapped`.
    fn for_candle(self) -> candle_core::Result<T>;
}

impl<T> ForCandle<T> for sparsa::Result<T> {
    fn for_candle(self) -> candle_core::Result<T> {
        self.map_err(candle_core::Error::wrap)
    }
}
