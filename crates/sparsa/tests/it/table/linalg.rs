use sparsa::linalg::{
    Eigsh, Method, Preconditioner, Solver, Stopping, Triangle, Which, expm_multiply, factorize,
    logdet, lstsq, selected_inverse, slogdet, solve, solve_triangular, svds,
};
use sparsa::{Complex64 as C, DType, Layout, Result, SparseTensor, Tensor};

use super::Arg::{Dense, Sparse};
use super::{Arg, Entry, entries};
use crate::support::oracle::{Nd, Twin, at, band, build, flag, reshape, sum};

/// Outweighs the rest of a row of the matrices here.
const SHIFT: f64 = 16.0;
const SQUARE: Arg = Sparse(&[3, 3]);
const STACK: Arg = Sparse(&[2, 3, 3]);
const RHS: Arg = Dense(&[3, 2]);
const TIGHT: Stopping = Stopping::new().rtol(1e-14);

/// With a heavy diagonal. A matrix keeps its layout.
fn shifted(a: SparseTensor) -> Result<SparseTensor> {
    let sum = a.add(SparseTensor::eye(3, 3, DType::F32, Layout::Coo)?.mul(SHIFT)?)?;
    match a.layout().is_blocked() && sum.sparse_dim() == 2 {
        true => sum.to_sparse_blocks(a.layout(), a.pattern().blocksize()),
        false => Ok(sum),
    }
}

fn definite(a: SparseTensor) -> Result<SparseTensor> {
    let a = shifted(a)?;
    a.add(a.t()?.conj()?)
}

fn heavy(t: &Twin) -> Nd {
    build(t.x.shape(), |p| at(&t.x, p) + flag(p[p.len() - 2] == p[p.len() - 1]) * SHIFT)
}

fn hermitian(t: &Twin) -> Nd {
    heavy(t) + heavy(t).t().mapv(|z| z.conj())
}

/// A cofactor of the matrix of order 3 at the position `batch`.
fn cofactor(a: &Nd, batch: &[usize], row: usize, col: usize) -> C {
    let entry = |i: usize, j: usize| at(a, &[batch, &[(row + i) % 3, (col + j) % 3]].concat());
    entry(1, 1) * entry(2, 2) - entry(1, 2) * entry(2, 1)
}

fn det(a: &Nd) -> Nd {
    build(&a.shape()[..a.ndim() - 2], |p| {
        (0..3).map(|k| at(a, &[p, &[0, k]].concat()) * cofactor(a, p, 0, k)).sum()
    })
}

/// By Cramer's rule.
fn solved(a: &Nd, b: &Nd) -> Nd {
    let (lead, determinants) = (a.ndim() - 2, det(a));
    let inverse = build(a.shape(), |p| {
        cofactor(a, &p[..lead], p[lead + 1], p[lead]) / at(&determinants, &p[..lead])
    });
    let [inverse, b] = [inverse, b.clone()].map(|x| Twin { stored: x.mapv(|_| true), x });
    inverse.product(&b, sum)
}

fn solved_twice(a: SparseTensor, b: Tensor) -> Result<Tensor> {
    let factors = factorize(&a, Method::Auto)?;
    factors.solve(factors.solve(b)?)
}

fn identity() -> Nd {
    build(&[3, 3], |p| flag(p[0] == p[1]))
}

fn adjoint(x: &Nd) -> Nd {
    x.t().mapv(|z| z.conj())
}

fn times(left: &Nd, right: &Nd) -> Nd {
    let [left, right] = [left, right].map(|x| Twin { stored: x.mapv(|_| true), x: x.clone() });
    left.product(&right, sum)
}

fn preconditioned(a: SparseTensor, b: Tensor) -> Result<Tensor> {
    let older = factorize(&shifted(a.clone())?, Method::Lu)?;
    Solver::new(Method::Gmres(TIGHT)).preconditioned_by(&older).x0(&b).solve(&a, &b)
}

/// `S Sᴴ b` for the `S` that a sample applies.
fn through_samples(a: SparseTensor, b: Tensor) -> Result<Tensor> {
    let (factors, eye) =
        (factorize(&a, Method::Auto)?, SparseTensor::eye(3, 3, DType::F32, Layout::Coo)?);
    factors.sample(factors.sample(eye)?.t()?.conj()?.matmul(b)?)
}

/// With a diagonal of 16, 32 and 48, so that its eigenvalues and singular values lie apart.
fn graded(a: SparseTensor) -> Result<SparseTensor> {
    a.add(SparseTensor::csr(&[0, 1, 2, 3], &[0, 1, 2], &Tensor::new([16f32, 32.0, 48.0])?, None)?)
}

fn steep(t: &Twin) -> Nd {
    build(&[3, 3], |p| at(&t.x, p) + flag(p[0] == p[1]) * SHIFT * (1 + p[0]) as f64)
}

/// The projector on the greatest eigenvector of a positive definite matrix, by squaring it.
fn dominant(a: &Nd) -> Nd {
    (0..8).fold(a.clone(), |power, _| {
        let square = times(&power, &power);
        &square / (0..3).map(|k| at(&square, &[k, k])).sum::<C>()
    })
}

fn greatest_pair(a: SparseTensor) -> Result<Tensor> {
    let (value, vector) =
        Eigsh::new(1).which(Which::Largest).pairs(&graded(a.clone())?.add(a.t()?.conj()?)?)?;
    vector.mul(value)?.matmul(vector.t()?.conj()?)
}

fn exponential(a: &Nd, b: &Nd) -> Nd {
    (1..60).rev().fold(b.clone(), |tail, order| b + times(a, &tail) / C::from(f64::from(order)))
}

pub fn all() -> Vec<Vec<Entry>> {
    vec![entries! {
        [SQUARE, Dense(&[3])] |a| solve(&shifted(a.s(0))?, a.d(1), Method::Auto) => |t| solved(&heavy(&t[0]), &t[1].x);
        [SQUARE, Sparse(&[3, 2])] |a| solve(&shifted(a.s(0))?, a.s(1), Method::Lu) => |t| solved(&heavy(&t[0]), &t[1].x);
        [SQUARE, RHS] |a| solve(&definite(a.s(0))?, a.d(1), Method::Cholesky) => |t| solved(&hermitian(&t[0]), &t[1].x);
        [SQUARE, RHS] |a| solve(&definite(a.s(0))?, a.d(1), Method::Cg(TIGHT)) => |t| solved(&hermitian(&t[0]), &t[1].x);
        [SQUARE, RHS] |a| solve(&shifted(a.s(0))?, a.d(1), Method::Bicgstab(TIGHT)) => |t| solved(&heavy(&t[0]), &t[1].x);
        [STACK, Dense(&[2, 1, 3, 1])] |a| solve(&shifted(a.s(0))?, a.d(1), Method::Auto) => |t| solved(&heavy(&t[0]), &t[1].x);
        [STACK, Dense(&[2, 3])] |a| solve(&shifted(a.s(0))?, a.d(1), Method::Auto) => |t| reshape(&solved(&heavy(&t[0]), &reshape(&t[1].x, &[2, 3, 1])), &[2, 3]);
        [SQUARE, RHS] |a| solved_twice(shifted(a.s(0))?, a.d(1)) => |t| solved(&heavy(&t[0]), &solved(&heavy(&t[0]), &t[1].x));
        [STACK, RHS] |a| solve_triangular(&shifted(a.s(0))?, a.d(1), Triangle::Upper) => |t| solved(&band(&heavy(&t[0]), |k| k >= 0), &t[1].x);
        [SQUARE, RHS] |a| solve_triangular(&a.s(0), a.d(1), Triangle::UnitLower) => |t| solved(&(band(&t[0].x, |k| k < 0) + identity()), &t[1].x);
        [SQUARE, RHS] |a| solve(&definite(a.s(0))?.neg()?, a.d(1), Method::Ldl) => |t| solved(&-hermitian(&t[0]), &t[1].x);
        [SQUARE, RHS] |a| Solver::new(Method::Minres(TIGHT)).preconditioner(Preconditioner::Ic).solve(&definite(a.s(0))?, a.d(1)) => |t| solved(&hermitian(&t[0]), &t[1].x);
        [SQUARE, RHS] |a| preconditioned(shifted(a.s(0))?, a.d(1)) => |t| solved(&heavy(&t[0]), &t[1].x);
        [SQUARE, RHS] |a| factorize(&shifted(a.s(0))?, Method::Auto)?.solve_adjoint(a.d(1)) => |t| solved(&adjoint(&heavy(&t[0])), &t[1].x);
        [SQUARE, RHS] |a| through_samples(definite(a.s(0))?, a.d(1)) => |t| solved(&hermitian(&t[0]), &t[1].x);
        [SQUARE] |a| selected_inverse(&shifted(a.s(0))?)?.mul(a.s(0)) => |t| solved(&heavy(&t[0]), &identity()) * &t[0].x;
        [Sparse(&[4, 3]), Dense(&[4, 2])] |a| lstsq(&a.s(0), a.d(1), 2.0) => |t| solved(&(times(&adjoint(&t[0].x), &t[0].x) + identity() * C::from(4.0)), &times(&adjoint(&t[0].x), &t[1].x));
        [SQUARE, RHS] |a| expm_multiply(&a.s(0).div(4.0)?, a.d(1)) => |t| exponential(&(&t[0].x / C::from(4.0)), &t[1].x);
        [SQUARE] |a| greatest_pair(a.s(0)) => |t| { let whole = steep(&t[0]) + adjoint(&t[0].x); times(&whole, &dominant(&whole)) };
        [SQUARE] |a| svds(&graded(a.s(0))?, 1).and_then(|(u, s, vh)| u.mul(s)?.matmul(vh)) => |t| times(&dominant(&times(&steep(&t[0]), &adjoint(&steep(&t[0])))), &steep(&t[0]));
        [Dense(&[3, 3, 3])] |a| a.d(0).add(Tensor::eye(3, 3, DType::I8)?.mul(16)?)?.inv() => |t| solved(&heavy(&t[0]), &identity());
        [Dense(&[2, 3, 3])] |a| a.d(0).add(Tensor::eye(3, 3, DType::I8)?.mul(16)?)?.div(-16)?.det() => |t| det(&(heavy(&t[0]) / C::from(-SHIFT)));
        [STACK] |a| logdet(&shifted(a.s(0))?) => |t| det(&heavy(&t[0])).mapv(C::ln);
        [SQUARE] |a| logdet(&definite(a.s(0))?) => |t| det(&hermitian(&t[0])).mapv(C::ln);
        [STACK] |a| slogdet(&shifted(a.s(0))?.neg()?).and_then(|(sign, log)| sign.mul(log)) => |t| det(&-heavy(&t[0])).mapv(|z| z / z.norm() * z.norm().ln());
    }]
}
