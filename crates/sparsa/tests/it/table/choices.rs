use sparsa::linalg::{MatrixNorm, matrix_norm};
use sparsa::{Complex64 as C, DType, Index, Layout, Rng, SparseTensor, Tensor};

use super::Arg::{Dense, Sparse};
use super::{A, CUBE, Entry, M, N, X, entries};
use crate::support::oracle::{
    Nd, Twin, at, broadcast, build, cat, flag, max, mean, min, norm, reshape, sum, zip,
};

fn choice(condition: &Nd, yes: &Nd, no: &Nd) -> Nd {
    let shape = broadcast(&broadcast(condition.shape(), yes.shape()), no.shape());
    build(&shape, |i| if at(condition, i).re > 0.0 { at(yes, i) } else { at(no, i) })
}

fn number(value: f64) -> Nd {
    build(&[], |_| value.into())
}

/// The columns of a row that `admits`, from the greatest element down.
fn ranked(x: &Nd, row: usize, admits: impl Fn(usize) -> bool) -> Vec<usize> {
    let mut columns: Vec<_> = (0..x.shape()[1]).filter(|&column| admits(column)).collect();
    columns.sort_by(|&a, &b| x[[row, b]].re.partial_cmp(&x[[row, a]].re).unwrap());
    columns
}

fn top_stored(t: &Twin) -> Nd {
    let kept = |row, column| {
        ranked(&t.x, row, |c| t.stored[[row, c]]).iter().take(2).any(|&c| c == column)
    };
    build(&[M, N], |i| t.x[i] * flag(kept(i[0], i[1])))
}

const NODES: [usize; 3] = [1, 0, 1];

/// The choice of `sample_neighbors` follows from the stored positions, whatever their layout and values.
fn sampled(t: &Twin) -> Nd {
    let stored = Tensor::new(t.stored.clone()).unwrap().to_sparse(Layout::Csr).unwrap();
    let drawn = stored.sample_neighbors(&NODES, 2, &mut Rng::new(3)).unwrap();
    let drawn = drawn.to_dense().unwrap().to_vec::<bool>().unwrap();
    build(&[3, N], |i| t.x[[NODES[i[0]], i[1]]] * flag(drawn[i[0] * N + i[1]]))
}

fn first(best: fn(&[C]) -> C) -> impl Fn(&[C]) -> C {
    move |line| (line.iter().position(|&x| x == best(line)).unwrap() as f64).into()
}

fn variance(correction: f64) -> impl Fn(&[C]) -> C {
    move |terms| {
        let squares: f64 = terms.iter().map(|x| (x - mean(terms)).norm_sqr()).sum();
        if terms.is_empty() {
            C::ZERO
        } else {
            (squares / (terms.len() as f64 - correction)).into()
        }
    }
}

pub fn all() -> Vec<Vec<Entry>> {
    let comparisons = entries! {
        [A] |a| a.s(0).gt(0) => |t| t[0].x.mapv(|x| flag(x.re > 0.0)), real();
        [A] |a| a.s(0).le(-0.5) => |t| t[0].x.mapv(|x| flag(x.re <= -0.5)), real();
        [A, CUBE] |a| a.s(0).lt(a.s(1)) => |t| zip(&t[0].x, &t[1].x, |x, y| flag(x.re < y.re)), real();
        [A, A] |a| a.s(0).ne(a.s(1)) => |t| zip(&t[0].x, &t[1].x, |x, y| flag(x != y));
        [A, A] |a| a.s(0).logical_and(a.s(1)) => |t| zip(&t[0].x, &t[1].x, |x, y| flag(x * y != C::ZERO));
        [A, A] |a| a.s(0).logical_or(a.s(1)) => |t| zip(&t[0].x, &t[1].x, |x, y| flag([x, y] != [C::ZERO; 2]));
        [A, A] |a| a.s(0).logical_xor(a.s(1)) => |t| zip(&t[0].x, &t[1].x, |x, y| flag((x == C::ZERO) != (y == C::ZERO)));
        [A, A] |a| a.s(0).maximum(a.s(1)) => |t| zip(&t[0].x, &t[1].x, |x, y| max(&[x, y])), real();
        [A] |a| a.s(0).minimum(0) => |t| t[0].x.mapv(|x| min(&[x, C::ZERO])), real();
        [A, A, CUBE] |a| a.s(0).gt(0)?.if_else(a.s(1), a.s(2)) => |t| choice(&t[0].x, &t[1].x, &t[2].x), real();
        [A, Dense(&[3, 1, N])] |a| a.s(0).gt(0)?.if_else(a.d(1), 0) => |t| choice(&t[0].x, &t[1].x, &number(0.0)), real();
        [A, A] |a| a.s(0).masked_fill(a.s(1).gt(0)?, 1) => |t| choice(&t[1].x, &number(1.0), &t[0].x), real();
        [A, Dense(&[N])] |a| a.s(0).masked_fill(a.d(1).gt(0)?, 0) => |t| choice(&t[1].x, &number(0.0), &t[0].x), real();
    };
    let choices = entries! {
        [A, A] |a| a.s(0).filter(a.s(1).gt(0)?) => |t| choice(&t[1].x, &t[0].x, &number(0.0)), real();
        [CUBE] |a| a.s(0).filter(a.s(0).values().gt(0)?) => |t| choice(&t[0].x, &t[0].x, &number(0.0)), real();
        [A] |a| a.s(0).index(a.s(0).gt(0)?)
            => |t| t[0].x.iter().copied().filter(|x| x.re > 0.0).collect::<sparsa::ndarray::Array1<C>>().into_dyn(), real();
        [A] |a| a.s(0).sample_neighbors(&NODES, 2, &mut Rng::new(3)) => |t| sampled(&t[0]);
        [A] |a| a.s(0).keep_topk(2, 1, true) => |t| top_stored(&t[0]), real();
        [A] |a| Ok(a.s(0).topk(3, 1, true)?.0) => |t| build(&[M, 3], |i| t[0].x[[i[0], ranked(&t[0].x, i[0], |_| true)[i[1]]]]), real();
        [A] |a| a.s(0).argmax(1) => |t| t[0].reduce(&[1], false, first(max)), real();
        [CUBE] |a| a.s(0).argmin(None) => |t| t[0].reduce(&[0, 1, 2], false, first(min)), real();
    };
    let reductions = entries! {
        [CUBE] |a| a.s(0).count_nonzero(0) => |t| t[0].reduce(&[0], false, |x| norm(0.0, x));
        [A] |a| a.s(0).any(1) => |t| t[0].reduce(&[1], false, |x| norm(0.0, x));
        [CUBE] |a| a.s(0).all(0) => |t| t[0].reduce(&[0], false, |x| flag(!x.contains(&C::ZERO)));
        [CUBE] |a| a.s(0).prod(0) => |t| t[0].reduce(&[0], false, |x| x.iter().product());
        [A] |a| a.s(0).prod_stored(1) => |t| t[0].reduce(&[1], true, |x| x.iter().product());
        [CUBE] |a| a.s(0).var(0, 1.0) => |t| t[0].reduce(&[0], false, variance(1.0));
        [X] |a| a.d(0).var(1, 1.0) => |t| t[0].reduce(&[1], false, variance(1.0));
        [X] |a| a.d(0).var(sparsa::KeepDim(..), 0.0) => |t| t[0].reduce_kept(&[0, 1], false, variance(0.0));
        [X] |a| a.d(0).prod(0) => |t| t[0].reduce(&[0], false, |x| x.iter().product());
        [X] |a| a.d(0).layer_norm(-1, 0.5) => |t| {
            let centred = &t[0].x - t[0].reduce_kept(&[1], false, crate::support::oracle::mean);
            centred / t[0].reduce_kept(&[1], false, variance(0.0)).mapv(|z| (z + 0.5).sqrt())
        }, real();
        [A] |a| a.s(0).var_stored(0, 0.0) => |t| t[0].reduce(&[0], true, variance(0.0));
        [A] |a| a.s(0).std(.., 1.0) => |t| t[0].reduce(&[0, 1], false, variance(1.0)).mapv(C::sqrt);
        [A] |a| a.s(0).normalize(2.0, 1, 0.01)
            => |t| zip(&t[0].x, &t[0].reduce_kept(&[1], false, |x| norm(2.0, x)), |x, size| x / size.re.max(0.01));
        [CUBE] |a| matrix_norm(&a.s(0), MatrixNorm::One)
            => |t| build(&[2], |i| max(&(0..N).map(|c| (0..M).map(|r| t[0].x[[i[0], r, c]].norm()).sum::<f64>().into()).collect::<Vec<_>>()));
    };
    let updates = entries! {
        [A, Dense(&[3])] |a| a.s(0).index_put(([1, 0, 1], [2, 5, 2]), a.d(1), false)
            => |t| build(&[M, N], |i| match i { [1, 2] => t[1].x[2], [0, 5] => t[1].x[1], _ => t[0].x[i] });
        [CUBE, Dense(&[2, 1])] |a| a.s(0).index_put((Index::Ellipsis, [1, 1], 2), a.d(1), true)
            => |t| build(&[2, M, N], |i| t[0].x[i] + t[1].x[[i[0], 0]] * 2.0 * flag(i[1..] == [1, 2]));
        [A, Dense(&[M])] |a| a.s(0).diagonal_scatter(a.d(1), 1, 0, 1)
            => |t| build(&[M, N], |i| if i[1] == i[0] + 1 { t[1].x[i[0]] } else { t[0].x[i] });
        [CUBE] |a| a.s(0).flatten(1, -1) => |t| reshape(&t[0].x, &[2, M * N]);
        [A] |a| a.s(0).narrow(1, 2, 3) => |t| build(&[M, 3], |i| t[0].x[[i[0], i[1] + 2]]);
        [Sparse(&[3, N])] |a| Ok(a.s(0).split(&[1, 2], 0)?.remove(1)) => |t| build(&[2, N], |i| t[0].x[[i[0] + 1, i[1]]]);
        [Sparse(&[1, 5])] |a| a.s(0).broadcast_to(&[2, 3, 5]) => |t| build(&[2, 3, 5], |i| t[0].x[[0, i[2]]]);
        [A, Sparse(&[2, N]), Sparse(&[2, 3])] |a| SparseTensor::block(&[[Some(a.s(0)), None], [Some(a.s(1)), Some(a.s(2))]])
            => |t| cat(&[&cat(&[&t[0].x, &Nd::zeros(vec![M, 3])], 1), &cat(&[&t[1].x, &t[2].x], 1)], 0);
    };
    let dense = entries! {
        [Dense(&[2, 3, 2])] |a| a.d(0).cumsum(1) => |t| build(&[2, 3, 2], |i| (0..=i[1]).map(|k| t[0].x[[i[0], k, i[2]]]).sum());
        [Dense(&[3]), Dense(&[3])] |a| a.d(0).dot(&a.d(1)) => |t| build(&[], |_| sum(&(&t[0].x * &t[1].x).into_iter().collect::<Vec<_>>()));
        [Dense(&[2, 2]), Dense(&[2])] |a| a.d(0).add(sparsa::Tensor::eye(2, 2, DType::U8)?.mul(9)?)?.solve(&a.d(1))
            => |t| {
                let [a, b, c, d] = [t[0].x[[0, 0]] + 9.0, t[0].x[[0, 1]], t[0].x[[1, 0]], t[0].x[[1, 1]] + 9.0];
                build(&[2], |i| [d * t[1].x[0] - b * t[1].x[1], a * t[1].x[1] - c * t[1].x[0]][i[0]] / (a * d - b * c))
            };
    };
    vec![comparisons, choices, reductions, updates, dense]
}
