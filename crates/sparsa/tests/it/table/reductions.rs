use sparsa::{Complex64 as C, KeepDim, Tensor};

use super::{A, CUBE, Entry, M, N, X, entries, for_both};
use crate::support::oracle::{
    Nd, Twin, build, diagonal, logsumexp, max, mean, min, norm, sum, zip,
};

const LABELS: [usize; 3] = [4, 0, 2];

fn labels() -> sparsa::Result<Tensor> {
    Tensor::new(LABELS.map(|label| label as i64))
}

fn average(terms: impl IntoIterator<Item = C>) -> Nd {
    let terms: Vec<_> = terms.into_iter().collect();
    build(&[], |_| mean(&terms))
}

fn likelihood(logs: &Nd) -> Nd {
    average((0..3).map(|row| -logs[[row, LABELS[row]]]))
}

fn position(t: &Twin, best: fn(&[C]) -> C) -> Nd {
    t.reduce(&[1], false, |row| (row.iter().position(|&x| x == best(row)).unwrap() as f64).into())
}

fn binary_entropy(logit: C, target: C) -> C {
    let p = 1.0 / (1.0 + (-logit).exp());
    -(target * p.ln() + (1.0 - target) * (1.0 - p).ln())
}

pub fn all() -> Vec<Vec<Entry>> {
    let both = for_both! {
        &[M, N], |a| a.sum(..) => |t| t.reduce(&[0, 1], false, sum);
        &[M, N], |a| a.sum(0) => |t| t.reduce(&[0], false, sum);
        &[M, N], |a| a.sum(KeepDim(-1)) => |t| t.reduce_kept(&[1], false, sum);
        &[2, M, N], |a| a.sum(0) => |t| t.reduce(&[0], false, sum);
        &[2, M, N], |a| a.sum([2, 0]) => |t| t.reduce(&[0, 2], false, sum);
        &[M, N], |a| a.mean(1) => |t| t.reduce(&[1], false, mean);
        &[2, M, N], |a| a.mean(KeepDim(1)) => |t| t.reduce_kept(&[1], false, mean);
        &[M, N], |a| a.amax(..) => |t| t.reduce(&[0, 1], false, max), real();
        &[M, N], |a| a.amax(0) => |t| t.reduce(&[0], false, max), real();
        &[2, M, N], |a| a.amin(0) => |t| t.reduce(&[0], false, min), real();
        &[M, N], |a| a.logsumexp(1) => |t| t.reduce(&[1], true, logsumexp), real();
        &[2, M, N], |a| a.logsumexp(KeepDim([0, 1])) => |t| t.reduce_kept(&[0, 1], true, logsumexp), real();
        &[M, N], |a| a.softmax(1) => |t| t.softmax(&[1], false), real();
        &[2, M, N], |a| a.softmax(0) => |t| t.softmax(&[0], false), real();
        &[M, N], |a| a.log_softmax(0) => |t| t.softmax(&[0], true), real();
        &[M, N], |a| a.log_softmax(..) => |t| t.softmax(&[0, 1], true), real();
        &[M, N], |a| a.norm(2.0, ..) => |t| t.reduce(&[0, 1], false, |x| norm(2.0, x));
        &[2, M, N], |a| a.norm(2.0, 0) => |t| t.reduce(&[0], false, |x| norm(2.0, x));
        &[M, N], |a| a.norm(1.0, 1) => |t| t.reduce(&[1], false, |x| norm(1.0, x));
        &[M, N], |a| a.norm(3.0, 0) => |t| t.reduce(&[0], false, |x| norm(3.0, x));
        &[M, N], |a| a.norm(0.0, 1) => |t| t.reduce(&[1], false, |x| norm(0.0, x));
        &[M, N], |a| a.norm(f64::INFINITY, 1) => |t| t.reduce(&[1], false, |x| norm(f64::INFINITY, x));
    };
    let others = entries! {
        [A] |a| a.s(0).mean_stored(0) => |t| t[0].reduce(&[0], true, mean);
        [CUBE] |a| a.s(0).mean_stored([0, 2]) => |t| t[0].reduce(&[0, 2], true, mean);
        [CUBE] |a| a.s(0).amax_stored(KeepDim(2)) => |t| t[0].reduce_kept(&[2], true, max), real();
        [A] |a| a.s(0).amin_stored(1) => |t| t[0].reduce(&[1], true, min), real();
        [A] |a| a.s(0).trace() => |t| build(&[], |_| diagonal(&t[0].x, 0).sum());
        [X] |a| a.d(0).norm(-1.5, 1) => |t| t[0].reduce(&[1], false, |x| norm(-1.5, x));
        [X] |a| a.d(0).norm(f64::NEG_INFINITY, 1) => |t| t[0].reduce(&[1], false, |x| norm(f64::NEG_INFINITY, x));
        [X] |a| a.d(0).argmax(1) => |t| position(&t[0], max), real();
        [X] |a| a.d(0).argmin(-1) => |t| position(&t[0], min), real();
        [X] |a| a.d(0).nll_loss(&labels()?) => |t| likelihood(&t[0].x);
        [X] |a| a.d(0).cross_entropy(&labels()?) => |t| likelihood(&t[0].softmax(&[1], true)), real();
        [X, X] |a| a.d(0).mse_loss(&a.d(1)) => |t| average(zip(&t[0].x, &t[1].x, |x, y| (x - y).norm_sqr().into()));
        [X, X] |a| a.d(0).l1_loss(&a.d(1)) => |t| average(zip(&t[0].x, &t[1].x, |x, y| (x - y).norm().into()));
        [X, X] |a| a.d(0).binary_cross_entropy_with_logits(&a.d(1))
            => |t| average(zip(&t[0].x, &t[1].x, binary_entropy)), real();
    };
    vec![both, others]
}
