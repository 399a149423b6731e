//! Nesting of transforms, `backward` and `no_grad`.

use std::cell::RefCell;

use sparsa::{
    Complex64, DType, Gradcheck, Gradients, Layout, Pullback, Result, Rng, SparseTensor, Tensor,
    grad, gradcheck, hessian, hvp, jacobian, jvp, no_grad,
};

use crate::{O, assert_near, assert_refused, matrix};

type Function<'a> = &'a dyn Fn(&Tensor) -> Result<Tensor>;
type Derivative = fn(Function, &Tensor) -> Result<Tensor>;

pub const MODES: [Derivative; 2] = [|f, x| grad(f, x), |f, x| Ok(jvp(f, x, &x.ones_like()?)?.1)];

#[test]
fn nested_transforms_do_not_confuse_their_perturbations() -> Result<()> {
    let one = Tensor::new(1.0)?;
    for (outer, inner) in MODES.into_iter().flat_map(|outer| MODES.map(|inner| (outer, inner))) {
        assert_near(&outer(&|x| x.mul(inner(&|y| x.add(y), &one)?), &one)?, &[1.0]);
        assert_near(&outer(&|x| x.mul(inner(&|y| x.mul(y), x)?), &Tensor::new(3.0)?)?, &[6.0]);
        assert_near(&outer(&|x| inner(&|_| Ok(x.clone()), x), &one)?, &[0.0]);
    }
    Ok(())
}

#[test]
fn every_mix_of_modes_gives_the_fourth_derivative() -> Result<()> {
    fn derivative(order: usize, mix: usize, x: &Tensor) -> Result<Tensor> {
        if order > 0 {
            return MODES[mix % 2](&|x| derivative(order - 1, mix / 2, x), x);
        }
        let a = SparseTensor::coo(&[[1], [1]], &x.unsqueeze(0)?, None)?;
        a.matmul(&a)?.pow(2)?.matmul(x.expand(&[2])?)?.sum(..)
    }
    for mix in 0..16 {
        assert_near(&derivative(4, mix, &Tensor::new(0.5)?)?, &[60.0]);
    }
    Ok(())
}

#[test]
fn primitives_pass_a_third_order_check() -> Result<()> {
    let (mut check, mut rng) = (Gradcheck::default(), Rng::new(0));
    check.order = 3;
    let a = matrix([[0.3, O, -0.8], [O, O, O], [0.5, 1.1, O]])?.to_sparse(Layout::Csr)?;
    check.run(
        |(a, x)| a.softmax(1)?.matmul(x.matmul(x)?)?.tanh(),
        &(a.clone(), rng.normal(&[3, 3], DType::F64)?),
    )?;
    check.run(|a| Ok((a.matmul(a)?.logsumexp(0)?, a.log_softmax(0)?.amax_stored(1)?)), &a)
}

#[test]
fn powers_have_right_derivatives_at_zero() -> Result<()> {
    let zero = Tensor::new(0.0)?;
    assert_near(&grad(|x| x.pow(0), &zero)?, &[0.0]);
    assert_near(&grad(|x| grad(|x| x.pow(2), x), &zero)?, &[2.0]);
    assert_near(&grad(|x| grad(|x| grad(|x| x.pow(2), x), x), &zero)?, &[0.0]);
    assert_near(&grad(|p| zero.pow(p), &Tensor::new(2.0)?)?, &[0.0]);
    gradcheck(|(x, p)| x.pow(p), &(Tensor::new(2.0)?, zero))
}

#[test]
fn what_is_not_chosen_gets_no_infinite_gradient() -> Result<()> {
    assert_near(&grad(|x| x.relu()?.sqrt()?.sum(..), &Tensor::new([-1.0, 4.0])?)?, &[0.0, 0.25]);
    assert_near(&grad(|x| x.elu()?.sum(..), &Tensor::new([1e4])?)?, &[1.0]);
    assert_near(
        &grad(|x| x.maximum(1)?.sum(..), &Tensor::new([0.0, 1.0, 2.0])?)?,
        &[0.0, 0.5, 1.0],
    );
    Ok(())
}

#[test]
fn a_complex_gradient_points_uphill() -> Result<()> {
    let z = Tensor::new([Complex64::new(3.0, -4.0)])?.to_sparse(Layout::Coo)?;
    assert_near(&grad(|z| z.abs()?.square()?.sum(..), &z)?.values().view_as_real()?, &[6.0, -8.0]);
    gradcheck(
        |x| x.view_as_complex()?.acosh()?.view_as_real(),
        &Tensor::new([[-2.0, 0.5], [0.3, -1.0]])?,
    )
}

#[test]
fn jacobians_and_hessians_are_taken_over_stored_values() -> Result<()> {
    let inputs = (matrix([[2.0, O], [3.0, 4.0]])?, Tensor::new([5.0, 7.0])?);
    let blocks = jacobian(|(a, x)| Ok((a.matmul(x)?, x.narrow(0, 0, 0)?)), &inputs)?;
    assert_eq!([blocks[0][0].shape(), blocks[1][1].shape()], [[2, 3], [0, 2]]);
    assert_near(&blocks[0][0], &[5.0, 0.0, 0.0, 0.0, 5.0, 7.0]);
    assert_near(&blocks[0][1], &[2.0, 0.0, 3.0, 4.0]);

    let form = |(a, x): &(SparseTensor, Tensor)| x.matmul(a.matmul(x)?);
    assert_near(&hessian(form, &inputs)?[1][1], &[4.0, 3.0, 3.0, 8.0]);
    let (da, dx) = hvp(form, &inputs, &(None::<Tensor>, Tensor::new([1.0, 0.0])?))?;
    assert_near(da.values(), &[10.0, 7.0, 0.0]);
    assert_near(&dx, &[4.0, 3.0]);
    gradcheck(|x| jacobian(|x| x.softmax(0), x), &inputs.1)?;
    assert_refused!("jacobian", Type, jacobian(|x| x.mul(Complex64::I), &inputs.1));
    Ok(())
}

#[test]
fn a_gradient_can_be_part_of_a_loss() -> Result<()> {
    let (w, unused) = (Tensor::new(3.0)?.requires_grad()?, matrix([[1.0, O]])?.requires_grad()?);
    let penalty = grad(|x| x.square()?.mul(&w), &Tensor::new(2.0)?)?.square()?;
    for _ in 0..2 {
        let (dw, dunused) = penalty.backward()?.get(&(w.clone(), unused.clone()))?;
        assert_near(&dw, &[96.0]);
        assert_near(dunused.values(), &[0.0]);
        assert!(!dw.is_tracked());
    }
    Ok(())
}

#[test]
fn misuse_that_would_detach_is_an_error() -> Result<()> {
    let (x, whole) = (Tensor::new(2.0)?, Tensor::new(2)?);
    let w = x.requires_grad()?;
    for mode in MODES {
        assert_refused!("backward", NoDerivative, mode(&|x| x.mul(&w)?.backward()?.get(&w), &x));
        assert_refused!("requires_grad", NoDerivative, mode(&Tensor::requires_grad, &x));
    }
    assert_refused!("backward", NoDerivative, x.square()?.backward());
    assert_refused!("backward", Shape, w.expand(&[2])?.backward());
    assert_refused!("requires_grad", NoDerivative, w.square()?.requires_grad());
    assert_refused!("Gradients::get", NoDerivative, w.backward()?.get(&w.square()?));
    assert_refused!("Gradients::get", NoDerivative, w.backward()?.get(&x));
    assert_refused!("requires_grad", Type, whole.requires_grad());
    assert_refused!("grad", Type, grad(|x| x.exp(), &whole));
    assert_refused!("grad", Type, grad(|x| x.mul(Complex64::I), &x));
    assert_refused!("jvp", Type, jvp(|x| x.exp(), &whole, &whole));
    Ok(())
}

#[test]
fn no_grad_and_detach_stop_every_enclosing_transform() -> Result<()> {
    let x = Tensor::new(3.0)?;
    for mode in MODES {
        assert_near(&mode(&|x| x.mul(x.detach()), &x)?, &[3.0]);
        assert_near(&mode(&|x| x.mul(no_grad(|| x.square())?), &x)?, &[9.0]);
        assert_near(&mode(&|x| x.mul(no_grad(|| x.sum(..))?), &x)?, &[3.0]);
        assert_near(&mode(&|x| x.mul(no_grad(|| mode(&Tensor::square, x))?), &x)?, &[6.0]);
    }
    assert!(
        std::panic::catch_unwind(|| no_grad(
            || Tensor::new([1, 2]).unwrap() + Tensor::new([1; 3]).unwrap()
        ))
        .is_err()
    );
    assert!(x.requires_grad()?.square()?.is_tracked());
    Ok(())
}

#[test]
fn a_tensor_that_outlives_its_transform_keeps_only_older_dependencies() -> Result<()> {
    let w = Tensor::new(3.0)?.requires_grad()?;
    for mode in MODES {
        let escaped = RefCell::new(Vec::new());
        let keep = |x: &Tensor| x.square().inspect(|y| escaped.borrow_mut().push(y.clone()));
        mode(&keep, &w)?;
        mode(&keep, &w.detach())?;
        let escaped = escaped.into_inner();
        assert_near(&escaped[0].mul(&w)?.backward()?.get(&w)?, &[27.0]);
        assert!(!escaped[1].is_tracked());
        assert_near(&mode(&|x| x.mul(&escaped[1]), &escaped[1])?, &[9.0]);
    }
    Ok(())
}

#[test]
fn a_transform_follows_work_on_other_threads() -> Result<()> {
    fn shareable<T: Send + Sync>() {}
    shareable::<(Tensor, SparseTensor, Gradients, Pullback<Tensor>, sparsa::Error)>();
    let f =
        |x: &Tensor| std::thread::scope(|scope| x.mul(scope.spawn(|| x.square()).join().unwrap()?));
    for mode in MODES {
        assert_near(&mode(&f, &Tensor::new(2.0)?)?, &[12.0]);
    }
    Ok(())
}
