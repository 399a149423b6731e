//! Optimisers against their formulas, dropout, and random numbers.

use sparsa::optim::{Adam, Sgd};
use sparsa::{Complex64, DType, Result, Rng, Tensor, grad, gradcheck};

use crate::{O, assert_near, assert_refused, matrix};

const GRADIENTS: [f64; 4] = [0.5, -2.0, 0.0, 1.5];

#[test]
fn sgd_follows_its_formula() -> Result<()> {
    let (mut sgd, mut w) = (Sgd::new(0.1).momentum(0.9).weight_decay(0.01), Tensor::new(1.0)?);
    let (mut expected, mut velocity) = (1.0, 0.0);
    for (gradient, rate) in GRADIENTS.into_iter().zip([0.1, 0.1, 0.05, 0.02]) {
        sgd.set_rate(rate);
        sgd.step(&mut w, &Tensor::new(gradient)?)?;
        velocity = 0.9 * velocity + gradient + 0.01 * expected;
        expected -= rate * velocity;
        assert_near(&w, &[expected]);
    }
    Ok(())
}

#[test]
fn adam_follows_its_formula_for_each_part_of_a_complex_number() -> Result<()> {
    let mut adam = Adam::new(0.1).betas(0.8, 0.9).eps(1e-3).weight_decay(0.01);
    let mut w = (Tensor::new(Complex64::new(1.0, -1.0))?, Tensor::new(7.0)?);
    let (mut expected, mut mean, mut square) = (1.0, 0.0, 0.0);
    for (g, step) in GRADIENTS.into_iter().zip(1..) {
        adam.step(&mut w, &(Tensor::new(Complex64::new(g, -g))?, None::<Tensor>))?;
        let g: f64 = g + 0.01 * expected;
        (mean, square) = (0.8 * mean + 0.2 * g, 0.9 * square + 0.1 * g * g);
        expected -= 0.1 * mean
            / (1.0 - 0.8f64.powi(step))
            / ((square / (1.0 - 0.9f64.powi(step))).sqrt() + 1e-3);
        assert_near(&w.0.view_as_real()?, &[expected, -expected]);
        assert_near(&w.1, &[7.0]);
    }
    Ok(())
}

#[test]
fn leaves_stay_leaves() -> Result<()> {
    let (mut a, mut sgd) = (matrix([[4.0, O]])?.requires_grad()?, Sgd::new(0.25));
    for expected in [2.0, 1.0] {
        let gradient = a.square()?.sum(..)?.backward()?.get(&a)?;
        sgd.step(&mut a, &gradient)?;
        assert_near(a.values(), &[expected]);
    }
    Ok(())
}

#[test]
fn a_transform_differentiates_through_steps() -> Result<()> {
    let trained = |start: &Tensor| {
        let (mut w, mut adam) = (start.clone(), Adam::new(0.1));
        for _ in 0..2 {
            let gradient = grad(|w| w.sin()?.sum(..), &w)?;
            adam.step(&mut w, &gradient)?;
        }
        Ok(w)
    };
    gradcheck(trained, &Tensor::new([0.3, 2.0])?)?;
    let start = Tensor::new(0.3)?;
    assert_near(&grad(trained, &start.requires_grad()?)?, &grad(trained, &start)?.to_vec()?);
    let mut leaf = Tensor::new(1.0)?.requires_grad()?;
    let hidden =
        grad(|g| Sgd::new(0.1).step(&mut leaf, g).map(|()| leaf.clone()), &Tensor::new(1.0)?);
    assert_refused!("Sgd::step", NoDerivative, hidden);
    Ok(())
}

#[test]
fn a_refused_step_changes_nothing() -> Result<()> {
    let (mut a, mut other, mut adam) =
        (matrix([[1.0, O]])?, matrix([[O, 1.0]])?, Adam::new(0.5).eps(0.0));
    let gradient = a.clone();
    adam.step(&mut a, &gradient)?;
    assert_refused!("Adam::step", Tree, adam.step(&mut a, &other));
    assert_refused!("Adam::step", Value, adam.step(&mut other.clone(), &other));
    assert_refused!("Adam::step", Value, Adam::new(-1.0).step(&mut a, &gradient));
    assert_refused!("Adam::step", Value, Adam::new(0.1).betas(0.9, 1.0).step(&mut a, &gradient));
    assert_refused!(
        "Sgd::step",
        Value,
        Sgd::new(0.1).momentum(f64::NAN).step(&mut other, &None::<Tensor>)
    );
    adam.step(&mut a, &gradient)?;
    assert_near(a.values(), &[0.0]);
    Ok(())
}

#[test]
fn random_tensors_have_their_moments_and_repeat_with_their_seed() -> Result<()> {
    let (mut rng, shape) = (Rng::new(7), [20_000]);
    let drawn = [
        (rng.uniform(&shape, -1.0..3.0, DType::F32)?, 1.0, 7.0 / 3.0),
        (rng.uniform(&shape, -1.0..2.0, DType::I8)?, 0.0, 2.0 / 3.0),
        (rng.normal(&shape, DType::F64)?, 0.0, 1.0),
        (rng.normal(&shape, DType::C64)?, 0.0, 1.0),
        (Tensor::ones(&shape, DType::F32)?.dropout(0.2, &mut rng)?, 1.0, 1.25),
    ];
    for (x, mean, square) in &drawn {
        assert!((x.mean(..)?.item::<f64>()? - mean).abs() < 0.04);
        assert!((x.abs()?.square()?.mean(..)?.item::<f64>()? / square - 1.0).abs() < 0.04);
    }
    assert_eq!(
        Rng::new(7).uniform(&shape, -1.0..3.0, DType::F32)?.as_ndarray::<f32>()?,
        drawn[0].0.as_ndarray::<f32>()?
    );

    let a = matrix([[1.0, O, 2.0]])?;
    assert_near(a.dropout(0.0, &mut rng)?.values(), &[1.0, 2.0]);
    assert_near(a.dropout(1.0, &mut rng)?.values(), &[0.0, 0.0]);
    Ok(())
}

#[test]
fn lbfgs_follows_a_curved_valley_and_backs_out_of_nan() -> sparsa::Result<()> {
    use sparsa::SparseTensor;
    use sparsa::linalg::{Method, OnFailure, Solver};
    use sparsa::optim::Lbfgs;

    let rosenbrock = |(x, y): &(Tensor, Tensor)| {
        y.sub(x.square()?)?.square()?.mul(100.0)?.add(x.sub(1.0)?.square()?)
    };
    let mut point = (Tensor::new(-1.2)?, Tensor::new(1.0)?);
    assert!(!Lbfgs::new().maxiter(3).minimize(rosenbrock, &mut point)?.converged);
    let minimum = Lbfgs::new().minimize(rosenbrock, &mut point)?;
    assert!(minimum.converged && minimum.evaluations < 70, "{minimum:?}");
    assert!((point.1.item::<f64>()? - 1.0).abs() < 1e-6);

    // The first step leaves the definite matrices. The likeliest precision is the inverse of the variances.
    let (solver, variances) =
        (Solver::new(Method::Cholesky).on_failure(OnFailure::Nan), Tensor::new([50.0, 20.0])?);
    let mut precision = SparseTensor::csr(&[0, 1, 2], &[0, 1], &Tensor::new([0.3, 0.3])?, None)?;
    let unlikeliness = |q: &SparseTensor| q.values().dot(&variances)?.sub(solver.logdet(q)?);
    Lbfgs::new().minimize(unlikeliness, &mut precision)?;
    assert!(precision.values().mul(&variances)?.sub(1.0)?.abs()?.sum(..)?.item::<f64>()? < 1e-6);
    Ok(())
}
