//! Operations with a user's own derivative rules.

use sparsa::{
    Complex64, CustomOp, DType, ErrorKind, Gradcheck, Layout, Result, SparseTensor, Tensor,
    gradcheck, vjp,
};

use crate::{O, assert_near, assert_refused, matrix, refusal};

use super::transforms::MODES;
/// `x²`, with rules that are right if `slope` gives `2x`.
#[derive(Clone, Copy)]
struct Square {
    slope: fn(&Tensor) -> Result<Tensor>,
    differentiable: bool,
}

impl CustomOp for Square {
    fn name(&self) -> &'static str {
        "my_square"
    }

    fn forward(&self, inputs: &[Tensor]) -> Result<Tensor> {
        inputs[0].square()
    }

    fn vjp(
        &self,
        inputs: &[Tensor],
        _: &Tensor,
        cotangent: &Tensor,
    ) -> Result<Vec<Option<Tensor>>> {
        Ok(vec![Some((self.slope)(&inputs[0])?.mul(cotangent)?)])
    }

    fn jvp(&self, inputs: &[Tensor], _: &Tensor, tangents: &[Option<Tensor>]) -> Result<Tensor> {
        (self.slope)(&inputs[0])?.mul(tangents[0].as_ref().unwrap())
    }

    fn has_differentiable_rules(&self) -> bool {
        self.differentiable
    }
}

/// Checks a [`Square`] of the values of a sparse tensor.
fn check(
    slope: fn(&Tensor) -> Result<Tensor>,
    differentiable: bool,
    order: usize,
    forward: bool,
) -> Result<()> {
    let mut check = Gradcheck::default();
    (check.order, check.forward, check.reverse) = (order, forward, !forward);
    let f = |a: &SparseTensor| {
        a.map_values(|values| Tensor::custom(Square { slope, differentiable }, &[values]))
    };
    check.run(f, &matrix([[0.5, O], [-1.0, 2.0]])?)
}

#[test]
fn gradcheck_accepts_right_rules_and_rejects_wrong_ones() -> Result<()> {
    for (forward, mode) in [(true, "forward"), (false, "reverse")] {
        check(|x| x.mul(2), true, 3, forward)?;
        check(|x| x.detach().mul(2), true, 1, forward)?;
        let wrong = [
            (check(|x| x.mul(2.001), true, 1, forward), format!("{mode} mode for input 0")),
            (check(|x| x.mul(f64::NAN), true, 1, forward), format!("{mode} mode for input 0")),
            (
                check(|x| x.detach().mul(2), true, 2, forward),
                format!("{mode}-over-{mode} mode for input 0"),
            ),
        ];
        for (verdict, blamed) in wrong {
            assert!(
                matches!(refusal("gradcheck", verdict), ErrorKind::Gradcheck { check, .. } if check == blamed)
            );
        }
    }
    let unconjugated = Square { slope: |z| z.mul(2), differentiable: true };
    let z = Tensor::new(Complex64::new(1.0, 2.0))?;
    assert_refused!("gradcheck", Gradcheck, gradcheck(|z| Tensor::custom(unconjugated, &[z]), &z));
    assert_refused!("gradcheck", Type, gradcheck(|x| x.exp(), &Tensor::new(1f32)?));
    assert_refused!(
        "gradcheck",
        NoDerivative,
        gradcheck(|x| x.to_sparse(Layout::Coo), &Tensor::new([0.0])?)
    );
    Ok(())
}

#[test]
fn a_custom_operation_never_gives_a_derivative_that_it_lacks() -> Result<()> {
    struct Scale(Tensor);
    impl CustomOp for Scale {
        fn name(&self) -> &'static str {
            "scale"
        }
        fn forward(&self, inputs: &[Tensor]) -> Result<Tensor> {
            inputs[0].mul(&self.0)
        }
    }
    let x = Tensor::new(2.0)?;
    for (mode, forward) in MODES.into_iter().zip([false, true]) {
        assert_refused!(
            "scale",
            NoDerivative,
            mode(&|y| Tensor::custom(Scale(x.clone()), &[y]), &x)
        );
        assert_refused!(
            "scale",
            NoDerivative,
            mode(&|y| Tensor::custom(Scale(y.clone()), &[&x]), &x)
        );
        check(|x| x.detach().mul(2), false, 1, forward)?;
        assert_refused!("my_square", NoDerivative, check(|x| x.detach().mul(2), false, 2, forward));
        assert_refused!("my_square", Shape, check(|x| x.unsqueeze(0), true, 1, forward));
        assert_refused!("my_square", Type, check(|x| x.to_dtype(DType::C128), true, 1, forward));
    }
    // A branch with no cotangent is not computed, so its missing rule does not matter.
    let (_, pullback) = vjp(|y| Ok((y.square()?, Tensor::custom(Scale(x.clone()), &[y])?)), &x)?;
    assert_near(&pullback.apply(&(x.ones_like()?, None::<Tensor>))?, &[4.0]);
    Ok(())
}
