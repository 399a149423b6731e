//! The integration tests, in one binary so that they link once.

mod autodiff;
mod interop;
mod jacobian;
mod linalg;
mod operations;
mod robustness;
mod support;
mod table;
mod training;

use sparsa::{ErrorKind, Layout, Result, SparseTensor, Tensor};

/// A matrix in COO that stores the numbers which are not NaN.
fn matrix<const ROWS: usize, const COLS: usize>(rows: [[f64; COLS]; ROWS]) -> Result<SparseTensor> {
    let dense = Tensor::new(rows)?;
    dense.sparse_mask(&dense.isnan()?.logical_not()?.to_sparse(Layout::Coo)?)
}

/// An unstored position of a [`matrix`].
const O: f64 = f64::NAN;

/// Asserts that the elements are those expected, up to rounding.
#[track_caller]
fn assert_near(found: &Tensor, expected: &[f64]) {
    let found = found.to_vec::<f64>().unwrap();
    let near =
        |(x, y): (&f64, &f64)| x == y || (x - y).abs() <= 1e-12 * (1.0 + y.abs()) && y.is_finite();
    let agree = found.len() == expected.len() && found.iter().zip(expected).all(near);
    assert!(agree, "found {found:?}, expected {expected:?}");
}

/// The cause of a failure, which must be attributed to `operation`.
#[track_caller]
fn refusal<T>(operation: &str, result: Result<T>) -> ErrorKind {
    let Err(error) = result else { panic!("{operation} did not fail") };
    assert_eq!(error.operation(), operation, "{error}");
    error.kind().clone()
}

/// Asserts that an expression fails in an operation, with a kind of error.
macro_rules! assert_refused {
    ($operation:expr, $kind:ident, $result:expr) => {
        let kind = crate::refusal($operation, $result);
        assert!(matches!(kind, sparsa::ErrorKind::$kind { .. }), "{kind:?}");
    };
}
use assert_refused;
