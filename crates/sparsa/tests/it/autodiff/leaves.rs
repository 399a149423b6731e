//! Sparse constants and leaves under transforms, threads and an optimiser.

use sparsa::optim::Adam;
use sparsa::{DType, Result, Tensor, grad, jvp};

use crate::support::known::diagonal;
use crate::{O, assert_near, matrix};

#[test]
fn a_constant_matrix_under_a_transform() -> Result<()> {
    let (a, x) = (matrix([[2.0, O, -1.0]])?, Tensor::ones(&[3], DType::F64)?);
    assert_near(&grad(|x| a.matmul(x), &x)?, &[2.0, 0.0, -1.0]);
    assert_near(&jvp(|x| a.matmul(x), &x, &x)?.1, &[1.0]);
    Ok(())
}

#[test]
fn two_workers_share_one_leaf() -> Result<()> {
    let a = diagonal(&[1.0, 1.0])?.requires_grad()?;
    let work = |x: [f64; 2]| a.matmul(Tensor::new(x)?)?.sum(..)?.backward()?.get(&a);
    let (first, second) = std::thread::scope(|scope| {
        let first = scope.spawn(|| work([2.0, 4.0]));
        (work([6.0, 0.0]), first.join().unwrap())
    });
    assert_near(((first? + second?) / 2).values(), &[4.0, 2.0]);
    Ok(())
}

#[test]
fn adam_keeps_the_pattern() -> Result<()> {
    let before = diagonal(&[1.0, 2.0])?;
    let mut after = before.clone();
    Adam::new(0.1).eps(0.0).step(&mut after, &diagonal(&[4.0, -9.0])?)?;
    assert_near(after.values(), &[0.9, 2.1]);
    assert!(after.pattern().is_shared_with(&before.pattern()));
    Ok(())
}
