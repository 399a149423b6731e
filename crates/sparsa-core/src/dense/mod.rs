//! Kernels on dense arrays, for the dense primitives and for the Rust API's dense tensors.

mod adam;
mod addressing;
mod arithmetic;
pub(crate) mod batch;
mod collect;
mod fold;
mod gamma;
mod matmul;
mod movement;
mod runs;
mod small;
mod special;
pub mod transpose;

pub use adam::{AdamOperand, AdamUpdate, AdamW};
pub use addressing::{Addressing, Axis};
pub use arithmetic::{Arithmetic, arithmetic, complex_quotient, negate};
pub use batch::over_members;
pub use collect::collect;
pub use fold::{fold, sum};
pub use gamma::polygamma;
pub(crate) use matmul::{floating_product, widened_product};
pub use matmul::{matmul, matmul_shape};
pub use movement::{StridedBytes, concat, copy, pick, split};
pub use runs::{CHEAP, COSTLY, Runs, convert, map, zip};
pub use small::{Eliminated, SMALL_ORDER, eliminate};
pub use special::erfinv;
