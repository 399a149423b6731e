//! Jacobians, roots and `gradcheck` give the outcomes of `tests/autodiff/outcomes.txt`, as they do in
//! Python.

use std::cell::RefCell;

use sparsa::linalg::{Root, root};
use sparsa::{
    DType, Gradcheck, JacobianMode, Layout, Pattern, Result, SparseTensor, Tensor, grad, gradcheck,
    jvp, sparse_hessian, sparse_jacobian,
};

fn swap(u: &Tensor) -> Result<Tensor> {
    u.index_select(0, &[1, 0])
}

fn eye() -> Result<SparseTensor> {
    SparseTensor::eye(2, 2, DType::F64, Layout::Csr)
}

/// The sum of the Jacobian on `pattern`.
fn total_on(
    f: impl Fn(&Tensor) -> Result<Tensor>,
    at: &Tensor,
    pattern: &Pattern,
) -> Result<Tensor> {
    sparse_jacobian(f).with_pattern(pattern).at(at)?.values().sum(..)
}

/// The sum of the Jacobian on a diagonal pattern.
fn total(f: impl Fn(&Tensor) -> Result<Tensor>, at: &Tensor) -> Result<Tensor> {
    total_on(f, at, &eye()?.pattern())
}

fn second(loss: impl Fn(&Tensor) -> Result<Tensor>, at: &Tensor) -> Result<Tensor> {
    grad(|u| grad(&loss, u)?.sum(..), at)
}

fn case(name: &str) -> Result<Tensor> {
    let [zeros, ones, point] =
        [[0.0, 0.0], [1.0, 1.0], [1.0, 2.0]].map(|x| Tensor::new(x).unwrap());
    let (diagonal, mask, zero) = (eye()?.pattern(), eye()?.to_dense()?, Tensor::new([0.0])?);
    let product = |u: &Tensor| u.mul(swap(u)?)?.add(u);
    let coupled = |a: &Tensor, u: &Tensor| a.mul(swap(u)?)?.add(u);
    let square_entry = |u: &Tensor| total(|u| u.square()?.add(swap(u)?.pow(3)?), u);
    let steep_root = |a: &Tensor| root(|x| x.mul(1e-200)?.sub(a), &zero);
    let passes = |verdict: Result<()>| verdict.and_then(|()| Tensor::new(1.0));
    match name {
        "values with an omitted zero" => {
            let tracked = zeros.requires_grad()?;
            Ok(sparse_jacobian(product).with_pattern(&diagonal).at(&tracked)?.values().clone())
        }
        "gradient in an omitted zero of the point" => grad(|u| total(product, u), &zeros),
        "tangent in an omitted zero of the point" => {
            Ok(jvp(|u| total(product, u), &zeros, &ones)?.1)
        }
        "gradient in an omitted captured zero" => {
            grad(|a| total(|u| coupled(a, u), &point), &zeros)
        }
        "gradient in an omitted zero, by reverse passes" => {
            let loss = |a: &Tensor| {
                let given = sparse_jacobian(|u| coupled(a, u)).with_pattern(&diagonal);
                given.with_mode(JacobianMode::Reverse).at(&point)?.values().sum(..)
            };
            grad(loss, &zeros)
        }
        "gradient in an omitted zero of a sparse matrix" => {
            let matrix = Tensor::new([[0.0, 1.0], [1.0, 0.0]])?.to_sparse(Layout::Csr)?;
            grad(|a| total(|u| matrix.with_values(a)?.matmul(u)?.add(u), &point), &zeros)
        }
        "gradient in an omitted zero beside large entries" => {
            grad(|a| total(|u| u.mul(1e15)?.add(a.mul(swap(u)?)?), &point), &zeros)
        }
        "gradient of an empty pattern" => {
            let empty = mask.mul(0)?.to_sparse(Layout::Csr)?.pattern();
            grad(|a: &Tensor| total_on(|u| a.mul(u), &point, &empty), &zeros)
        }
        "gradient of a Hessian in an omitted zero" => {
            let loss = |a: &Tensor| {
                let energy = |u: &Tensor| u.mul(coupled(a, u)?)?.sum(..);
                sparse_hessian(energy).with_pattern(&diagonal).at(&point)?.values().sum(..)
            };
            grad(loss, &zeros)
        }
        "gradient with an entry of second order" => grad(square_entry, &zeros),
        "second derivative with an entry of second order" => second(square_entry, &zeros),
        "second derivative with a pattern that holds" => second(|u| total(|u| u.pow(3), u), &zeros),
        "gradient with a mask inside the function" => {
            grad(|w: &Tensor| total(|u| w.mul(&mask)?.matmul(u.square()?), &point), &mask.mul(0)?)
        }
        "gradient beside a kink" => {
            let f = |u: &Tensor| u.gt(1)?.if_else(u.square()?, u.gt(0.999)?.if_else(swap(u)?, u)?);
            grad(|u| total(f, u), &Tensor::new([0.998, 2.0])?)
        }
        "gradient of a function that reads values" => {
            let f = |a: &Tensor, u: &Tensor| match u.index(0)?.item::<f64>()? > 0.0 {
                true => a.mul(u.square()?),
                false => swap(u),
            };
            grad(|a| total(|u| f(a, u), &point), &zeros)
        }
        "gradient of a root with an omitted zero" => {
            let settings = Root::new().pattern(&diagonal);
            grad(|a| settings.find(|x| coupled(a, x)?.add(x)?.sub(&point), &ones)?.sum(..), &zeros)
        }
        "gradient of a root whose solve overflows" => {
            grad(|a| steep_root(a)?.sum(..)?.mul(1e200), &zero)
        }
        "tangent of a root whose solve overflows" => {
            Ok(jvp(steep_root, &zero, &zero.add(1e200)?)?.1)
        }
        "gradient of a root for a cotangent that is NaN" => {
            grad(|a| steep_root(a)?.sum(..)?.mul(f64::NAN), &zero)
        }
        "root of a matrix with its pattern" => {
            let settings = Root::new().pattern(&eye()?.reshape(&[1, 2, 1, 2])?.pattern());
            settings.find(|x| x.pow(3)?.sub(8), &ones.unsqueeze(0)?)
        }
        "stale pattern behind an infinite value" => {
            let (captured, at) = (RefCell::new(zeros), Tensor::new([0.0, 1.0])?);
            let mut derivative =
                sparse_jacobian(|u| u.sqrt()?.add(captured.borrow().mul(swap(u)?)?));
            derivative.at(&at)?;
            captured.replace(swap(&at)?);
            Tensor::new(derivative.at(&at)?.nnz() as f64)
        }
        "gradcheck of a right derivative" => passes(gradcheck(|x| x.pow(3), &point)),
        "gradcheck of a wrong slope" => passes(gradcheck(|x| x.add(x.detach()), &point)),
        "gradcheck of a tiny function" => passes(gradcheck(|x| x.detach().mul(1e-7), &point)),
        "gradcheck under a large offset" => passes(gradcheck(|x| x.detach().add(1e9), &point)),
        "gradcheck of an infinite output" => {
            passes(gradcheck(|x| x.lt(1.5)?.if_else(x, f64::INFINITY), &point))
        }
        "gradcheck of order nine" => {
            let mut settings = Gradcheck::default();
            settings.order = 9;
            passes(settings.run(Tensor::sin, &point))
        }
        _ => panic!("no case is named {name:?}"),
    }
}

#[test]
fn every_outcome_is_that_of_python() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/autodiff/outcomes.txt");
    let (table, mut wrong) = (std::fs::read_to_string(path).unwrap(), Vec::new());
    for line in table.lines().filter(|line| !line.starts_with('#')) {
        let (name, outcome) = line.split_once(": ").unwrap();
        let found = case(name).and_then(|tensor| tensor.to_vec::<f64>());
        let is_right = match (outcome.strip_prefix("error "), &found) {
            (Some(message), Err(error)) => error.to_string().contains(message),
            (None, Ok(numbers)) => {
                let expected: Vec<f64> = outcome.split(' ').map(|x| x.parse().unwrap()).collect();
                let is_near =
                    |(x, y): (&f64, &f64)| (x - y).abs() < 1e-12 || (x.is_nan() && y.is_nan());
                numbers.len() == expected.len() && numbers.iter().zip(&expected).all(is_near)
            }
            _ => false,
        };
        wrong
            .extend((!is_right).then(|| format!("{name}: {:?}", found.map_err(|e| e.to_string()))));
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}
