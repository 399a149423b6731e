//! Indexing and stacking, with known gradients.

use sparsa::{Result, SparseTensor};

use crate::support::known::check;
use crate::{O, assert_near, matrix};

#[test]
fn indexing() -> Result<()> {
    let a = matrix([[O, 2.0, O], [-3.0, O, 5.0]])?;
    check(&a, |a| a.index(1)?.sparse()?.square()?.sum(..), 34.0, &[0.0, -6.0, 10.0]);
    check(&a, |a| a.index(0)?.sparse()?.add(a.index(1)?.sparse()?)?.sum(..), 4.0, &[1.0; 3]);
    check(&a, |a| a.index((0, 0))?.dense(), 0.0, &[0.0; 3]);
    Ok(())
}

#[test]
fn samples_stack_into_a_batch() -> Result<()> {
    let samples = [matrix([[O, 7.0, O]])?.squeeze(0)?, matrix([[1.0, O, 0.0]])?.squeeze(0)?];
    let batch = SparseTensor::stack(&samples, 0)?;
    assert_eq!((batch.shape(), batch.nnz()), (&[2, 3][..], 3));
    assert_near(&batch.to_dense()?, &[0.0, 7.0, 0.0, 1.0, 0.0, 0.0]);
    Ok(())
}
