//! The autodiff engine and its transforms.

mod custom;
mod gradcheck;
mod leaves;
mod transforms;
mod trees;
