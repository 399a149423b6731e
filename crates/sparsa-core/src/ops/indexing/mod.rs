//! Reading and replacing elements by their position.

pub(super) mod index;
pub(super) mod sample;
pub(super) mod search;
pub(super) mod select;
pub(super) mod subscript;
pub(super) mod triangle;
pub(super) mod update;
