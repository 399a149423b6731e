//! The primitives of linear algebra, against residuals and dense elimination. The planners' rules
//! of shape and the derivatives are tested through the front ends.

mod data;
mod extension;
mod failures;
mod matrix;
mod values;
