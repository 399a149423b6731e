use sparsa::{Attention, Complex64, Reduce, SparseTensor, einsum, sparse_grad, tensordot};

use super::Arg::{Dense, Sparse};
use super::{A, CUBE, Entry, M, N, X, entries, ones_on};
use crate::support::oracle::{Nd, Twin, at, build, kron, max, mean, min, reshape, sum, zip};

fn product(t: &[Twin]) -> Nd {
    t[0].product(&t[1], sum)
}

fn sampled(t: &[Twin]) -> Nd {
    t[2].sample(&product(t))
}

fn added(t: &[Twin]) -> Nd {
    zip(&t[0].x, &t[1].x, |left, right| left + right)
}

/// `f` of every pair of a query and a key, which have one number each.
fn outer(t: &[Twin], f: impl Fn(Complex64, Complex64) -> Complex64) -> Nd {
    let mut row = t[1].x.shape().to_vec();
    row.swap(t[1].x.ndim() - 2, t[1].x.ndim() - 1);
    zip(&t[0].x, &reshape(&t[1].x, &row), f)
}

/// The values, which are the third operand, under the softmax of `scores` on the fourth.
fn attended(scores: &Nd, t: &[Twin]) -> Nd {
    let stored = build(scores.shape(), |position| at(&t[3].stored, position));
    let x = Twin { x: scores.clone(), stored: stored.clone() }.softmax(&[scores.ndim() - 1], false);
    Twin { x, stored }.product(&t[2], sum)
}

/// The sum of `term` over all indices of these sizes.
fn over(sizes: &[usize], term: impl FnMut(&[usize]) -> Complex64) -> Complex64 {
    build(sizes, term).sum()
}

pub fn all() -> Vec<Vec<Entry>> {
    vec![entries! {
        [A, Dense(&[N, 3])] |a| a.s(0).matmul(a.d(1)) => |t| product(t);
        [A, Dense(&[N, 3])] |a| tensordot(a.s(0), a.d(1), &[-1], &[0]) => |t| product(t);
        [CUBE, Dense(&[M, 3]), Dense(&[N, 3])] |a| einsum("ijk,jr,kr->ir", a.0) => |t| build(&[2, 3], |p| over(&[M, N], |q| t[0].x[[p[0], q[0], q[1]]] * t[1].x[[q[0], p[1]]] * t[2].x[[q[1], p[1]]]));
        [A, A] |a| einsum("ij,kj->ki", a.0) => |t| build(&[M, M], |p| over(&[N], |q| t[0].x[[p[1], q[0]]] * t[1].x[[p[0], q[0]]]));
        [A, Dense(&[N])] |a| a.s(0).matmul(a.d(1)) => |t| product(t);
        [Sparse(&[2, 9]), Dense(&[2, 9, 17])] |a| a.s(0).matmul(a.d(1)) => |t| product(t);
        [A, Dense(&[2, N, 1])] |a| a.s(0).matmul(a.d(1)) => |t| product(t);
        [CUBE, Dense(&[N, 2])] |a| a.s(0).matmul(a.d(1)) => |t| product(t);
        [CUBE, Dense(&[2, N, 2])] |a| a.s(0).matmul(a.d(1)) => |t| product(t);
        [Sparse(&[N]), Dense(&[N, 3])] |a| a.s(0).matmul(a.d(1)) => |t| product(t);
        [Dense(&[3, M]), A] |a| a.d(0).matmul(a.s(1)) => |t| product(t);
        [Dense(&[M]), CUBE] |a| a.d(0).matmul(a.s(1)) => |t| product(t);
        [Dense(&[3, 1, 2, 2]), Sparse(&[2, 2, 9])] |a| a.d(0).matmul(a.s(1)) => |t| product(t);
        [Dense(&[2, 16]), Sparse(&[16, 18])] |a| a.d(0).matmul(a.s(1)) => |t| product(t);
        [A, Dense(&[N, 3])] |a| sparse_grad::matmul(&a.s(0), &a.d(1)) => |t| product(t);
        [CUBE, Dense(&[N])] |a| sparse_grad::matmul(&a.s(0), &a.d(1)) => |t| product(t);
        [Dense(&[M, 2]), Dense(&[2, N]), CUBE] |a| sparse_grad::sampled_matmul(&a.d(0), &a.d(1).t()?, &ones_on(&a.s(2))?) => |t| sampled(t);
        [A, Sparse(&[N, M])] |a| a.s(0).matmul(a.s(1)) => |t| product(t);
        [A, Sparse(&[N])] |a| a.s(0).matmul(a.s(1)) => |t| product(t);
        [Sparse(&[N]), Sparse(&[N])] |a| a.s(0).matmul(a.s(1)) => |t| product(t);
        [CUBE, Sparse(&[N, M])] |a| a.s(0).matmul(a.s(1)) => |t| product(t);
        [A, Sparse(&[2, N, M])] |a| a.s(0).matmul(a.s(1)) => |t| product(t);
        [CUBE, Sparse(&[2, N, M])] |a| a.s(0).matmul(a.s(1)) => |t| product(t);
        [Sparse(&[N, N])] |a| a.s(0).matmul(a.s(0)) => |t| t[0].product(&t[0], sum);
        [A, Dense(&[N, 2])] |a| a.s(0).matmul_reduce(&a.d(1), Reduce::Mean) => |t| t[0].product(&t[1], mean);
        [A, Dense(&[N, 2])] |a| a.s(0).matmul_reduce(&a.d(1), Reduce::Amax) => |t| t[0].product(&t[1], max), real();
        [CUBE, Dense(&[N])] |a| a.s(0).matmul_reduce(&a.d(1), Reduce::Amin) => |t| t[0].product(&t[1], min), real();
        [Dense(&[M, 2]), Dense(&[2, N]), A] |a| SparseTensor::sampled_matmul(a.d(0), a.d(1), &ones_on(&a.s(2))?) => |t| sampled(t);
        [Dense(&[2, M, 1]), Dense(&[2, 1, N]), A] |a| SparseTensor::sampled_matmul(a.d(0), a.d(1), &ones_on(&a.s(2))?) => |t| sampled(t);
        [Dense(&[2, M, 1]), Dense(&[1, N]), CUBE] |a| SparseTensor::sampled_matmul(a.d(0), a.d(1), &ones_on(&a.s(2))?) => |t| sampled(t);
        [A, Sparse(&[N, N]), A] |a| SparseTensor::sampled_matmul(a.s(0), a.s(1), &ones_on(&a.s(2))?) => |t| sampled(t);
        [Sparse(&[M, 2]), Dense(&[2, N]), A] |a| SparseTensor::sampled_matmul(a.s(0), a.d(1), &ones_on(&a.s(2))?) => |t| sampled(t);
        [Dense(&[2, M, 1]), Dense(&[N]), A] |a| SparseTensor::sampled_add(a.d(0), a.d(1), &ones_on(&a.s(2))?) => |t| t[2].sample(&added(t));
        [A, Dense(&[N]), CUBE] |a| SparseTensor::sampled_add(a.s(0), a.d(1), &ones_on(&a.s(2))?) => |t| t[2].sample(&added(t));
        [Dense(&[2, M, 1]), Dense(&[N, 1]), Dense(&[2, N, 2]), A] |a| sparsa::attention(&a.d(0), &a.d(1), &a.d(2), &ones_on(&a.s(3))?) => |t| attended(&outer(t, |q, k| q * k), t), real();
        [Dense(&[2, M, 1]), Dense(&[1, N, 1]), Dense(&[1, N, 2]), A] |a| Attention::new().enable_gqa(true).apply(&a.d(0), &a.d(1), &a.d(2), &ones_on(&a.s(3))?) => |t| attended(&outer(t, |q, k| q * k), t), real();
        [Dense(&[M, 1]), Dense(&[2, N, 1]), Dense(&[N, 1]), CUBE, A] |a| Attention::new().scale(0.5).bias(a.s(4).mul(1)?).apply(&a.d(0), &a.d(1), &a.d(2), &ones_on(&a.s(3))?) => |t| attended(&zip(&outer(t, |q, k| q * k / 2.0), &t[4].x, |s, b| s + b), t), real();
        [Dense(&[M]), Dense(&[N]), Dense(&[N, 2]), A] |a| Attention::new().additive([&a.d(0), &a.d(1)], 0.25, &a.d(2), &ones_on(&a.s(3))?) => |t| attended(&zip(&reshape(&t[0].x, &[M, 1]), &t[1].x, |a, b| (a + b) * if (a + b).re > 0.0 { 1.0 } else { 0.25 }), t), real();
        [Dense(&[M, 1]), Dense(&[N, 1]), Dense(&[N, 2]), A, Dense(&[1])] |a| Attention::new().weighted_additive([&a.d(0), &a.d(1)], 0.25, &a.d(4), &a.d(2), &ones_on(&a.s(3))?) => |t| attended(&zip(&outer(t, |a, b| (a + b) * if (a + b).re > 0.0 { 1.0 } else { 0.25 }), &t[4].x, |s, w| s * w), t), real();
        [A, Sparse(&[2, 3])] |a| SparseTensor::kron(a.s(0), a.s(1)) => |t| kron(&t[0].x, &t[1].x);
        [Dense(&[2, 2]), A] |a| SparseTensor::kron(a.d(0), a.s(1)) => |t| kron(&t[0].x, &t[1].x);
        [X, Dense(&[5, 2])] |a| a.d(0).matmul(a.d(1)) => |t| product(t);
        [Dense(&[5]), Dense(&[5])] |a| a.d(0).matmul(a.d(1)) => |t| product(t);
        [Dense(&[5]), Dense(&[2, 5, 3])] |a| a.d(0).matmul(a.d(1)) => |t| product(t);
        [Dense(&[2, 3, 5]), Dense(&[5])] |a| a.d(0).matmul(a.d(1)) => |t| product(t);
        [Dense(&[2, 1, 3, 5]), Dense(&[3, 5, 2])] |a| a.d(0).matmul(a.d(1)) => |t| product(t);
        [Dense(&[3, 0]), Dense(&[0, 2])] |a| a.d(0).matmul(a.d(1)) => |t| product(t);
    }]
}
