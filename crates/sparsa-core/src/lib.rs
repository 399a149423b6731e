//! The engine of Sparsa: planners, programs, primitives and their derivatives. It has no tape and no
//! Python, and it is not a stable API.
//!
//! The planners in [`ops`] look at patterns and shapes alone, and return a
//! [`Program`](program::Program): a short list of [primitives](primitive). The derivatives and the
//! batched form of a program are programs too, so a front end only runs programs.

pub mod dense;
pub mod dependence;
pub mod field;
pub mod gradcheck;
pub mod jacobian;
pub mod ops;
pub mod partition;
pub mod primitive;
pub mod program;
pub mod sampling;
#[cfg(test)]
mod testing;
