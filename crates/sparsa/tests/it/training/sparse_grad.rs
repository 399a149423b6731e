//! Row-sparse gradients, and the optimisers' steps with them.

use sparsa::optim::{Adam, Sgd};
use sparsa::{
    DType, Layout, Result, Rng, SparseTensor, Tensor, grad, gradcheck, no_grad, sparse_grad,
};

use crate::{O, assert_near, assert_refused, matrix};

fn rows(positions: &[usize], values: Tensor, height: usize) -> Result<SparseTensor> {
    SparseTensor::coo(&[positions], &values, Some(&[&[height], &values.shape()[1..]].concat()))
}

#[test]
fn a_leaf_gets_the_touched_rows_of_the_ordinary_gradient() -> Result<()> {
    let mut rng = Rng::new(0);
    let mut table = |height| rng.normal(&[height, 3], DType::F64)?.requires_grad();
    let (u, v, unused) = (table(2)?, table(4)?, table(5)?);
    let (a, b) = (matrix([[O, 2.0, O, 0.0], [O; 4]])?, matrix([[O; 4], [5.0, 1.0, O, O]])?);
    for &layout in &[Layout::Coo, Layout::Csr, Layout::Csc] {
        let a = a.to_sparse(layout)?;
        let sampled = sparse_grad::sampled_matmul(&u, &v, &a)?;
        assert!(sampled.pattern().is_shared_with(&a.pattern()));
        let loss = sampled.square()?.sum(..)?.add(sparse_grad::matmul(&b, &v)?.sum(..)?)?;
        let ordinary = SparseTensor::sampled_matmul(&u, v.t()?, &a)?.square()?.sum(..)?;
        let (found, expected) =
            (loss.backward()?, ordinary.add(b.matmul(&v)?.sum(..)?)?.backward()?);
        for (leaf, touched) in [(&u, &[0][..]), (&v, &[0, 1, 3]), (&unused, &[])] {
            let (sparse, dense) = (found.get_sparse(leaf)?, expected.get(leaf)?.to_vec()?);
            assert_eq!(sparse.indices()?.to_vec::<i64>()?, touched);
            assert_near(&sparse.to_dense()?, &dense);
            assert_near(&found.get(leaf)?, &dense);
        }
    }
    let mixed =
        sparse_grad::matmul(&b, &v)?.sum(..)?.add(v.sum(..)?)?.backward()?.get_sparse(&v)?;
    assert_near(mixed.values(), &[6.0, 2.0, 1.0, 1.0].map(|x| [x; 3]).concat());
    assert_refused!("sparse_grad::matmul", Mismatch, sparse_grad::matmul(&a, &u));
    assert_refused!(
        "sparse_grad::sampled_matmul",
        Mismatch,
        sparse_grad::sampled_matmul(&v, &u, &a)
    );
    Ok(())
}

#[test]
fn only_touched_rows_move_and_decay() -> Result<()> {
    let mut adam = Adam::new(0.1).betas(0.5, 0.75).eps(0.0).decoupled_weight_decay(2.0);
    let mut w = Tensor::new([[1.0], [1.0], [1.0]])?.requires_grad()?;
    let start = w.clone();
    adam.step(&mut w, &rows(&[0], Tensor::new([[3.0]])?, 3)?)?;
    assert_near(&w, &[0.7, 1.0, 1.0]);
    // The second step's corrections are 3/4 and 7/16.
    let first_touch = (0.5 / 0.75) / (0.25_f64 / 0.4375).sqrt();
    adam.step(&mut w, &rows(&[2], Tensor::new([[-4.0]])?, 3)?)?;
    assert_near(&w, &[0.7, 1.0, 0.8 + 0.1 * first_touch]);
    assert_near(&start, &[1.0; 3]);
    assert_near(&w.sum(..)?.backward()?.get(&w)?, &[1.0; 3]);
    Ok(())
}

#[test]
fn a_gradient_of_all_rows_takes_the_dense_step() -> Result<()> {
    for dtype in [DType::F64, DType::C128, DType::BF16] {
        let mut rng = Rng::new(0);
        let mut pair = [(); 2].map(|()| Adam::new(0.1).weight_decay(0.1));
        let mut dense = rng.normal(&[3, 2], dtype)?;
        let mut lazy = dense.clone();
        for step in 0..3 {
            let gradient = rng.normal(&[3, 2], dtype)?;
            pair[0].step(&mut dense, &gradient)?;
            match step {
                1 => pair[1].step(&mut lazy, &gradient)?,
                _ => pair[1].step(&mut lazy, &rows(&[0, 1, 2], gradient, 3)?)?,
            }
        }
        assert_near(&lazy.sub(&dense)?.abs()?, &[0.0; 6]);
    }
    Ok(())
}

#[test]
fn rows_are_written_in_place_and_not_at_all_if_a_step_is_refused() -> Result<()> {
    let mut sgd = Sgd::new(1.0).momentum(0.5);
    let mut model = (Tensor::zeros(&[4, 2], DType::F64)?.requires_grad()?, Tensor::new(1.0)?);
    let address = model.0.as_slice::<f64>()?.as_ptr();
    for _ in 0..2 {
        let loss = sparse_grad::matmul(&matrix([[O, 1.0, O, O]])?, &model.0)?.sum(..)?;
        let gradient = loss.backward()?.get_sparse(&model.0)?;
        assert_refused!(
            "Sgd::step",
            Tree,
            sgd.step(&mut model, &(gradient.clone(), gradient.clone()))
        );
        sgd.step(&mut model, &(gradient, Tensor::new(1.0)?))?;
    }
    assert_eq!(model.0.as_slice::<f64>()?.as_ptr(), address);
    assert_near(&model.0, &[0.0, 0.0, -2.5, -2.5, 0.0, 0.0, 0.0, 0.0]);
    Ok(())
}

#[test]
fn a_transform_differentiates_through_lazy_steps() -> Result<()> {
    let trained = |start: &Tensor| {
        let (mut w, mut adam) = (start.clone(), Adam::new(0.1).decoupled_weight_decay(0.5));
        for touched in [[0, 2], [2, 3]] {
            let gradient = grad(|w| w.sin()?.sum(..), &w)?.index_select(0, &touched)?;
            adam.step(&mut w, &rows(&touched, gradient, 4)?)?;
        }
        Ok(w)
    };
    let start = Tensor::new([[0.3], [2.0], [1.0], [0.7]])?;
    gradcheck(trained, &start)?;
    assert_near(&sparsa::vjp(trained, &start)?.0, &trained(&start)?.to_vec()?);
    Ok(())
}

#[test]
fn a_lazy_step_under_no_grad_gives_a_constant_as_a_dense_one_does() -> Result<()> {
    let start = Tensor::new([[1.0], [2.0]])?.requires_grad()?;
    let (mut w, mut sgd) = (start.mul(3)?, Sgd::new(1.0).momentum(0.5));
    sgd.step(&mut w, &start.square()?)?;
    no_grad(|| sgd.step(&mut w, &rows(&[0], Tensor::new([[1.0]])?, 2)?))?;
    assert!(!w.is_tracked());
    // Nor does the momentum remember where it came from.
    sgd.step(&mut w, &Tensor::new([[0.0], [0.0]])?)?;
    assert!(!w.is_tracked());
    assert_near(&w, &[-0.25, 0.0]);
    Ok(())
}
