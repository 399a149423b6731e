//! The autodiff engine and its transforms.

mod gradcheck;
mod leaves;
mod transforms;
mod trees;
