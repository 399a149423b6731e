//! Optimisers, row-sparse gradients and the example models.

mod examples;
mod optim;
mod sparse_grad;
