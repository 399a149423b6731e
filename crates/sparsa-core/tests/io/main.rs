//! Reading and writing files.

mod frostt;
mod limits;
mod market;
mod mutated;
mod npz;
mod samples;
mod saving;
mod spelling;
mod support;
