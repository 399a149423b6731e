//! The declarations of all operations, by subject. [`operations!`](crate::declaration::operations)
//! explains their form.
//!
//! Stored graphs name operations and list their arguments in the declared order, so neither changes.

mod construct;
mod conv;
mod edges;
mod elementwise;
mod indexing;
mod jacobian;
mod linalg;
mod product;
mod reduce;
mod shape;

use std::sync::LazyLock;

use sparsa_base::error::{Error, Result};

use crate::declaration::Operation;

/// Lookup is linear, so the operations that programs call most often come first.
pub(crate) static OPERATIONS: LazyLock<Vec<Operation>> = LazyLock::new(|| {
    let subjects = [
        product::operations(),
        edges::operations(),
        elementwise::operations(),
        reduce::operations(),
        indexing::operations(),
        shape::operations(),
        construct::operations(),
        conv::operations(),
        linalg::operations(),
        jacobian::operations(),
    ];
    subjects.into_iter().flatten().collect()
});

/// The operation called `name`.
pub fn find_operation(name: &str) -> Result<&'static Operation> {
    let found = OPERATIONS.iter().find(|operation| operation.name == name);
    found.ok_or_else(|| Error::value("the operation", name, "this Sparsa has none of that name"))
}
