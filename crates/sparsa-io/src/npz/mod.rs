//! SciPy's `.npz` format: a zip archive of NumPy arrays that hold one sparse array.

mod archive;
mod npy;
mod read;
mod write;

pub use read::read;
pub use write::write;
