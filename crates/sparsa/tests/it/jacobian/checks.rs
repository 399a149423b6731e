//! The check of a Jacobian's pattern on random problems: it finds a missing entry however rows and
//! columns are scaled, and takes no rounding for one. `SPARSA_EXHAUSTIVE=1` runs many more.

use std::cell::{Cell, RefCell};

use sparsa::linalg::root;
use sparsa::{
    DType, ErrorKind, JacobianMode, Layout, Result, Rng, SparseTensor, Tensor, grad, jacobian,
    sparse_hessian, sparse_jacobian,
};

use crate::{assert_near, assert_refused};

const MODES: [JacobianMode; 4] =
    [JacobianMode::Auto, JacobianMode::Forward, JacobianMode::Reverse, JacobianMode::Both];

fn rounds() -> usize {
    if std::env::var_os("SPARSA_EXHAUSTIVE").is_some() { 8_000 } else { 64 }
}

fn uniform(rng: &mut Rng, len: usize) -> Result<Vec<f64>> {
    rng.uniform(&[len], 0.0..1.0, DType::F64)?.to_vec()
}

/// A square matrix whose entries are of size 1 to 2 before its rows and columns are scaled.
struct Problem {
    n: usize,
    dtype: DType,
    mode: JacobianMode,
    /// Every position has a number, so that any can be the missing one.
    numbers: Vec<f64>,
    is_stored: Vec<bool>,
    missing: usize,
    scales: [Vec<f64>; 2],
}

impl Problem {
    /// Diagonal, banded, random or with hubs; scaled by rows, by columns, by both or not at all.
    fn new(rng: &mut Rng, round: usize, symmetric: bool) -> Result<Self> {
        let picks = uniform(rng, 3)?;
        let (n, mode) = (5 + (picks[0] * 20.0) as usize, MODES[(picks[1] * 4.0) as usize]);
        let scaled = if symmetric { 3 * (round % 2) } else { round % 4 };
        // An entry between unconnected parts has no size of its own once both sides are scaled.
        let kind = (round / 4 % 4).max(usize::from(scaled == 3));
        let dtype = [DType::F64, DType::F32][round / 16 % 2];
        let (sizes, coins) = (uniform(rng, n * n)?, uniform(rng, n * n)?);
        let mirror = |k: usize| if symmetric { k.min(k % n * n + k / n) } else { k };
        let is_stored: Vec<_> = (0..n * n)
            .map(|k| match (kind, k / n, k % n) {
                (0, i, j) => i == j,
                (_, i, j) if i.abs_diff(j) < 2 => true,
                (2, ..) => coins[mirror(k)] < 0.1 && k != n - 1 && k != n * (n - 1),
                (_, i, j) => kind == 3 && i.min(j) < 2,
            })
            .collect();
        let number = |k: usize| if sizes[k] < 0.5 { 1.0 + 2.0 * sizes[k] } else { -2.0 * sizes[k] };
        let free: Vec<_> = (0..n * n).filter(|&k| !is_stored[k]).collect();
        let mut scale = |is_scaled: bool| {
            let power = |x: f64| if is_scaled { 2f64.powi((x * 121.0) as i32 - 60) } else { 1.0 };
            uniform(rng, n).map(|numbers| numbers.into_iter().map(power).collect::<Vec<_>>())
        };
        let rows = scale(scaled & 1 == 1)?;
        let columns = if symmetric { rows.clone() } else { scale(scaled & 2 == 2)? };
        let missing = free[(picks[2] * free.len() as f64) as usize];
        let numbers = (0..n * n).map(|k| number(mirror(k))).collect();
        Ok(Self { n, dtype, mode, numbers, is_stored, missing, scales: [rows, columns] })
    }

    fn tensor(&self, numbers: &[f64], shape: &[usize]) -> Result<Tensor> {
        Tensor::from_slice(numbers, shape)?.to_dtype(self.dtype)
    }

    /// The scaled matrix, with the `extra` positions too.
    fn matrix(&self, extra: &[usize]) -> Result<Tensor> {
        let entry = |k: usize| match self.is_stored[k] || extra.contains(&k) {
            true => self.numbers[k] * self.scales[0][k / self.n] * self.scales[1][k % self.n],
            false => 0.0,
        };
        self.tensor(&(0..self.n * self.n).map(entry).collect::<Vec<_>>(), &[self.n; 2])
    }
}

fn is_too_small<T>(result: &Result<T>) -> bool {
    result.as_ref().is_err_and(|error| matches!(error.kind(), ErrorKind::Value { .. }))
}

#[test]
fn one_missing_entry_is_an_error_or_is_detected_again() -> Result<()> {
    let (mut rng, mut missed) = (Rng::new(0), Vec::new());
    for round in 0..rounds() {
        let problem = Problem::new(&mut rng, round, false)?;
        let (before, after) = (problem.matrix(&[])?, problem.matrix(&[problem.missing])?);
        let (captured, x) =
            (RefCell::new(before.clone()), Tensor::ones(&[problem.n], problem.dtype)?);
        let f = |u: &Tensor| captured.borrow().matmul(u);
        let mut detected = sparse_jacobian(f).with_mode(problem.mode);
        let pattern = detected.at(&x)?.pattern();
        let mut given = sparse_jacobian(f).with_pattern(&pattern).with_mode(problem.mode);
        assert_eq!(given.at(&x)?.to_dense()?.to_vec::<f64>()?, before.to_vec::<f64>()?);
        captured.replace(after.clone());
        let is_exact = detected.at(&x)?.to_dense()?.to_vec::<f64>()? == after.to_vec::<f64>()?;
        missed.extend((!(is_exact && is_too_small(&given.at(&x)))).then_some(round));
    }
    assert!(missed.is_empty(), "{} missed: {missed:?}", missed.len());
    Ok(())
}

#[test]
fn one_missing_entry_near_the_rounding_of_its_row_is_found_31_times_in_32() -> Result<()> {
    let (mut rng, mut missed) = (Rng::new(3), Vec::new());
    for round in (0..rounds()).filter(|round| round % 4 < 2) {
        let mut problem = Problem::new(&mut rng, round, false)?;
        let (n, k, before) = (problem.n, problem.missing, problem.matrix(&[])?);
        let epsilon = if problem.dtype == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
        let row = (k / n * n..).take(n).filter(|&k| problem.is_stored[k]);
        problem.numbers[k] = 8.0 * epsilon * row.map(|k| problem.numbers[k].abs()).sum::<f64>();
        let (after, pattern) = (problem.matrix(&[k])?, before.to_sparse(Layout::Csr)?.pattern());
        let given = sparse_jacobian(|u: &Tensor| after.matmul(u)).with_pattern(&pattern);
        let found = given.with_mode(JacobianMode::Forward).at(&Tensor::ones(&[n], problem.dtype)?);
        missed.extend((!is_too_small(&found)).then_some(round));
    }
    // The entry is added to another of its colour. It hides where the direction is nearly equal in the two.
    assert!(missed.len() <= rounds() / 64, "{} missed: {missed:?}", missed.len());
    Ok(())
}

#[test]
fn one_missing_pair_of_a_hessian_is_an_error() -> Result<()> {
    let (mut rng, mut missed) = (Rng::new(1), Vec::new());
    for round in 0..rounds() / 2 {
        let problem = Problem::new(&mut rng, round, true)?;
        let (n, k, before) = (problem.n, problem.missing, problem.matrix(&[])?);
        let (pattern, x) =
            (before.to_sparse(Layout::Csr)?.pattern(), Tensor::ones(&[n], problem.dtype)?);
        let at = |matrix: &Tensor| {
            let energy = |u: &Tensor| matrix.matmul(u)?.mul(u)?.sum(..)?.mul(0.5);
            sparse_hessian(energy).with_pattern(&pattern).at(&x)
        };
        assert_eq!(at(&before)?.to_dense()?.to_vec::<f64>()?, before.to_vec::<f64>()?);
        missed.extend(
            (!is_too_small(&at(&problem.matrix(&[k, k % n * n + k / n])?))).then_some(round),
        );
    }
    assert!(missed.is_empty(), "{} missed: {missed:?}", missed.len());
    Ok(())
}

#[test]
fn rows_that_lose_their_digits_raise_no_alarm() -> Result<()> {
    let mut rng = Rng::new(2);
    for round in 0..rounds() / 4 {
        let round = 5 * round;
        let mut problem = Problem::new(&mut rng, round, false)?;
        let (n, dtype) = (problem.n, problem.dtype);
        let scales = std::mem::replace(&mut problem.scales, [vec![1.0; n], vec![1.0; n]]);
        // Both together, and the cancelling terms, must fit single precision.
        let [rows, columns] = scales.map(|scales| problem.tensor(&scales, &[n])?.sqrt());
        let (rows, columns, matrix) = (rows?, columns?, problem.matrix(&[])?);
        let [a, b, x] = [(); 3].map(|()| rng.normal(&[n], dtype));
        let (a, b, x, picks) = (a?, b?, x?.div(&columns)?, uniform(&mut rng, 2)?);
        let (large, kind) = (2f64.powi((picks[0] * 60.0) as i32), (picks[1] * 4.0) as usize);
        let inner = |u: &Tensor| {
            let v = matrix.matmul(u.mul(&columns)?)?;
            let noise = a.mul(&v)?.add(b.mul(&v)?)?.sub(a.add(&b)?.mul(&v)?)?;
            match kind {
                0 => Ok(noise),
                1 => noise.mul(large.sqrt())?.add(v),
                2 => Tensor::stack(&[v.mul(30)?, u.mul(&columns)?], 1)?.softmax(1)?.index((.., 0)),
                _ => v.div(v.square()?.add(1.0 / large)?.sqrt()?),
            }
        };
        let f = |u: &Tensor| inner(u)?.mul(&rows);
        let found = sparse_jacobian(f).with_mode(problem.mode).at(&x)?.to_dense()?;
        let error = found.sub(&jacobian(f, &x)?[0][0])?.div(rows.unsqueeze(1)?)?.div(&columns)?;
        let precision = if dtype == DType::F64 { 1e-12 } else { 1e-4 };
        let terms = [1.0, large.sqrt(), 30.0, large.sqrt()][kind];
        assert!(error.abs()?.amax(..)?.item::<f64>()? <= precision * terms, "round {round}");
        sparse_hessian(|u| inner(u)?.sin()?.sum(..)).at(&x)?;
    }
    Ok(())
}

#[test]
fn a_long_row_hides_no_missing_entry_in_single_precision() -> Result<()> {
    let (n, has_all) = (30_000, Cell::new(false));
    let weights =
        |all: bool| Tensor::arange(n, DType::I64)?.ge(i64::from(!all))?.to_dtype(DType::F32);
    let f = |u: &Tensor| {
        let total = u.mul(weights(has_all.get())?)?.sum(..)?.reshape(&[1])?;
        Tensor::cat(&[u.mul(u.index(7)?)?.mul(weights(has_all.get())?)?, total], 0)
    };
    let (mut derivative, x) = (sparse_jacobian(f), Tensor::ones(&[n], DType::F32)?);
    let before = derivative.at(&x)?.nnz();
    has_all.set(true);
    assert_eq!((derivative.at(&x)?.nnz(), derivative.colors()), (before + 3, Some(3)));
    Ok(())
}

#[test]
fn a_switch_between_differentiated_zeros_gives_each_its_gradient() -> Result<()> {
    let (zeros, u) = (Tensor::zeros(&[3], DType::F64)?, Tensor::new([1.0, 2.0, 3.0])?);
    let captured = RefCell::new((zeros.clone(), [1, 2, 0]));
    let derivative = RefCell::new(sparse_jacobian(|u: &Tensor| {
        let (a, order) = &*captured.borrow();
        a.mul(u.index_select(0, order)?)?.add(u)
    }));
    for (order, expected) in [([1, 2, 0], [2.0, 3.0, 1.0]), ([2, 0, 1], [3.0, 1.0, 2.0])] {
        let loss = |a: &Tensor| {
            captured.replace((a.clone(), order));
            derivative.borrow_mut().at(&u)?.matmul(&u)?.sum(..)
        };
        assert_near(&grad(loss, &zeros)?, &expected);
    }
    Ok(())
}

#[test]
fn shared_parameters_cost_a_colour_each() -> Result<()> {
    let x = Tensor::linspace(0.0, 1.0, 300, DType::F64)?;
    for shared in [2, 5] {
        let gaps = |u: &Tensor| u.index(shared..)?.sub(u.index(..shared)?.unsqueeze(1)?)?.pow(4);
        let (mut first, mut second) = (sparse_jacobian(gaps), sparse_hessian(|u| gaps(u)?.sum(..)));
        let (_, found): (_, SparseTensor) = (first.at(&x)?, second.at(&x)?);
        assert_eq!([first.colors(), second.colors()], [Some(2), Some(shared as usize + 1)]);
        let expected = sparsa::hvp(|u| gaps(u)?.sum(..), &x, &x)?;
        assert_near(&found.matmul(&x)?.sub(expected)?.div(1e3)?, &[0.0; 300]);
    }
    Ok(())
}

#[test]
fn a_start_that_is_a_root_needs_an_inverse_only_for_its_derivative() -> Result<()> {
    let zeros = Tensor::zeros(&[2], DType::F64)?;
    let cube_root = |a: &Tensor| root(|x| x.pow(3)?.sub(a), &zeros);
    assert_near(&cube_root(&zeros)?, &[0.0, 0.0]);
    assert_refused!("root", NoDerivative, grad(|a| cube_root(a)?.sum(..), &zeros));
    assert_refused!("root", Solver, cube_root(&zeros.add(1)?));
    Ok(())
}
