//! Sparse Jacobians and Hessians against dense ones, and roots.

use sparsa::linalg::{Root, SolverError, Stopping, root};
use sparsa::{
    CustomOp, DType, ErrorKind, JacobianMode, Layout, Result, Rng, SparseTensor, Tensor, grad,
    gradcheck, hessian, jacobian, sparse_hessian, sparse_jacobian,
};

use crate::{assert_near, assert_refused, refusal};

const N: usize = 12;
type Function = fn(&Tensor) -> Result<Tensor>;

fn band() -> Result<Tensor> {
    let ones = [Tensor::new(2.0)?, Tensor::new(3.0)?];
    SparseTensor::diags(&ones, &[0, 2], Some([N, N]), Layout::Csr)?.to_dense()
}

fn rolled(u: &Tensor) -> Result<Tensor> {
    Tensor::cat(&[u.index(1..)?, u.index(..1)?], 0)
}

/// Each keeps the shape, and must get exactly the positions that are not zero somewhere.
const FUNCTIONS: &[Function] = &[
    |u| u.sin()?.mul(rolled(u)?.exp()?),
    |u| u.gt(u.mean(..)?)?.if_else(u.square()?, rolled(u)?),
    |u| u.gt(0)?.to_dtype(DType::F64)?.mul(rolled(u)?),
    |u| u.floor()?.mul(rolled(u)?)?.add(u.detach().sum(..)?),
    |u| Tensor::arange(N, DType::I64)?.lt(4)?.if_else(u, rolled(u)?.square()?),
    |u| band()?.index(3)?.mul(u.square()?),
    |u| band()?.matmul(u.square()?),
    |u| u.square()?.matmul(band()?),
    |u| u.reshape(&[3, 2, 2])?.matmul(u.reshape(&[3, 2, 2])?.mt()?)?.flatten(),
    |u| u.reshape(&[3, 4])?.square()?.cumsum(1)?.t()?.flatten(),
    |u| u.reshape(&[6, 2])?.softmax(1)?.flatten(),
    |u| u.reshape(&[6, 2])?.amax(1)?.unsqueeze(1)?.expand(&[6, 2])?.flatten(),
    |u| u.index_add(0, &[3, 3, 7], &u.index_select(0, &[0, 5, 9])?.square()?),
    |u| u.reshape(&[6, 2])?.view_as_complex()?.pow(3)?.view_as_real()?.flatten(),
    |u| band()?.to_sparse(Layout::Csc)?.matmul(u.relu()?),
];

fn dense(f: impl Fn(&Tensor) -> Result<Tensor>, at: &Tensor) -> Result<Vec<f64>> {
    jacobian(f, at)?[0][0].to_vec()
}

#[test]
fn patterns_are_tight_and_hold_at_every_point() -> Result<()> {
    let mut rng = Rng::new(0);
    for (number, f) in FUNCTIONS.iter().enumerate() {
        let (mut sparse, mut met) = (sparse_jacobian(f), vec![false; N * N]);
        let first = sparse.at(&Tensor::zeros(&[N], DType::F64)?)?;
        for _ in 0..16 {
            let u = rng.normal(&[N], DType::F64)?;
            let (found, expected) = (sparse.at(&u)?, dense(f, &u)?);
            assert!(found.pattern().is_shared_with(&first.pattern()));
            assert_near(&found.to_dense()?, &expected);
            met.iter_mut().zip(expected).for_each(|(met, value)| *met |= value != 0.0);
        }
        assert_eq!(first.nnz(), met.iter().filter(|&&met| met).count(), "function {number}");
    }
    Ok(())
}

#[test]
fn random_programs_have_their_jacobians_in_every_mode_and_their_hessians() -> Result<()> {
    let mut rng = Rng::new(1);
    for round in 0..24 {
        let picks = rng.normal(&[3], DType::F64)?.abs()?.mul(1e4)?.to_vec::<i64>()?;
        let f = |u: &Tensor| {
            let step = |x: Tensor, pick: &i64| {
                FUNCTIONS[*pick as usize % FUNCTIONS.len()](&x)?.tanh()?.add(u)
            };
            picks.iter().try_fold(u.clone(), step)
        };
        let energy = |u: &Tensor| f(u)?.cos()?.sum(..);
        let mode =
            [JacobianMode::Auto, JacobianMode::Forward, JacobianMode::Reverse, JacobianMode::Both]
                [round % 4];
        let (mut first, mut second) =
            (sparse_jacobian(f).with_mode(mode), sparse_hessian(energy).with_mode(mode));
        for u in [Tensor::zeros(&[N], DType::F64)?, rng.normal(&[N], DType::F64)?] {
            assert_near(&first.at(&u)?.to_dense()?, &dense(f, &u)?);
            assert_near(&second.at(&u)?.to_dense()?, &hessian(energy, &u)?[0][0].to_vec()?);
        }
    }
    Ok(())
}

#[test]
fn the_result_is_differentiable_also_in_a_captured_zero() -> Result<()> {
    let point = (Rng::new(2).normal(&[4], DType::F64)?, Tensor::zeros(&[4], DType::F64)?);
    let values = |(u, a): &(Tensor, Tensor)| {
        sparse_jacobian(|u| a.mul(rolled(u)?.exp()?)?.add(u.pow(3)?)).at(u)?.to_dense()
    };
    gradcheck(values, &point)
}

#[test]
fn reading_numbers_needs_a_pattern_and_a_wrong_one_is_refused() -> Result<()> {
    let u = Tensor::new([1.0, 2.0, 3.0])?;
    let f = |u: &Tensor| if u.sum(..)?.gt(0)?.item::<bool>()? { u.square() } else { rolled(u) };
    assert_refused!("item", NoDerivative, sparse_jacobian(f).at(&u));
    let diagonal = SparseTensor::eye(3, 3, DType::F64, Layout::Csc)?.pattern();
    let mut given = sparse_jacobian(f).with_pattern(&diagonal);
    assert_near(given.at(&u)?.values(), &[2.0, 4.0, 6.0]);
    assert_refused!("sparse_jacobian", Value, given.at(&u.neg()?));
    assert_refused!("sparse_jacobian", Shape, given.at(&u.index(1..)?));
    assert_refused!("sparse_hessian", Type, sparse_hessian(f).at(&Tensor::new([1, 2])?));
    Ok(())
}

/// The cube, with rules for reverse mode alone or with differentiable ones for forward mode alone.
struct Cube(bool);

impl CustomOp for Cube {
    fn name(&self) -> &'static str {
        "cube"
    }

    fn forward(&self, inputs: &[Tensor]) -> Result<Tensor> {
        Tensor::new(inputs[0].as_ndarray::<f64>()?.mapv(|x| x * x * x))
    }

    fn vjp(&self, inputs: &[Tensor], _: &Tensor, g: &Tensor) -> Result<Vec<Option<Tensor>>> {
        Ok(vec![Some(inputs[0].square()? * 3.0 * g)])
    }

    fn jvp(&self, inputs: &[Tensor], _: &Tensor, tangents: &[Option<Tensor>]) -> Result<Tensor> {
        let tangent = tangents[0].as_ref().filter(|_| self.0);
        Ok(inputs[0].square()?
            * 3.0
            * tangent.ok_or_else(|| sparsa::Error::no_derivative("none"))?)
    }

    fn has_differentiable_rules(&self) -> bool {
        self.0
    }
}

#[test]
fn an_operation_of_the_user_is_followed_or_else_dense_and_named() -> Result<()> {
    for (is_followed, nnz, names) in [(true, 2, &[][..]), (false, 4, &["cube"])] {
        let mut sparse = sparse_jacobian(|u| Tensor::custom(Cube(is_followed), &[u]));
        let found = sparse.at(&Tensor::new([1.0, 2.0])?)?;
        assert_near(&found.to_dense()?, &[3.0, 0.0, 0.0, 12.0]);
        assert_eq!((found.nnz(), sparse.dense_operations()), (nnz, names));
    }
    Ok(())
}

#[test]
fn a_root_has_three_derivatives_and_a_failure_says_how_far_it_got() -> Result<()> {
    let start = Tensor::new([0.5, 1.8])?;
    let coupled = |a: &Tensor| root(|x| x.atan()?.add(rolled(x)?.div(9)?.tanh()?)?.sub(a), &start);
    gradcheck(coupled, &Tensor::new([0.3, -0.2])?)?;
    let cube_root = |a: &Tensor| root(|x| x.pow(3)?.sub(a), &a.ones_like()?);
    let third = |a: &Tensor| grad(|a| grad(|a| grad(cube_root, a), a), a);
    assert!((third(&Tensor::new(8.0)?)?.item::<f64>()? - 5.0 / 3456.0).abs() < 1e-9);
    assert_refused!("root", NoDerivative, grad(third, &Tensor::new(8.0)?));
    let kind =
        refusal("root", Root::new().stopping(Stopping::new().maxiter(5)).find(Tensor::exp, &start));
    assert!(matches!(kind, ErrorKind::Solver(SolverError::NoRoot { iterations: 5, .. })), "{kind}");
    Ok(())
}
