//! Optimisers, checkpoints, row-sparse gradients and the example models.

mod checkpoints;
mod examples;
mod optim;
mod sparse_grad;
