use sparsa::{Activation, Combine, Complex64, MessagePassing, Reduce, Tensor};

use super::Arg::Dense;
use super::{Entry, entries};
use crate::support::oracle::{Nd, build, max, mean, sum};

/// An edge repeats, and no edge has the target 1.
const EDGES: [[i32; 5]; 2] = [[2, 0, 2, 1, 2], [0, 2, 0, 2, 2]];

fn edges() -> Tensor {
    Tensor::new(EDGES).unwrap()
}

fn targets() -> Tensor {
    Tensor::new(EDGES[1]).unwrap()
}

fn end(side: usize, edge: usize) -> usize {
    EDGES[side][edge] as usize
}

/// The reduction of `message(edge, feature)` over the edges of each target.
fn reduced(
    reduce: fn(&[Complex64]) -> Complex64,
    message: impl Fn(usize, usize) -> Complex64,
) -> Nd {
    build(&[3, 2], |p| {
        let own = (0..5).filter(|&edge| end(1, edge) == p[0]);
        reduce(&own.map(|edge| message(edge, p[1])).collect::<Vec<_>>())
    })
}

fn softmax(x: &Nd) -> Nd {
    let sums = reduced(sum, |e, f| x[[e, f]].exp());
    build(&[5, 2], |p| x[[p[0], p[1]]].exp() / sums[[end(1, p[0]), p[1]]])
}

fn rectified() -> MessagePassing {
    MessagePassing::new().combine(Combine::Add).activation(Activation::Relu)
}

pub fn all() -> Vec<Vec<Entry>> {
    vec![entries! {
        [Dense(&[5, 2])] |a| sparsa::scatter(&a.d(0), &targets(), 0, Reduce::Mean) => |t| reduced(mean, |e, f| t[0].x[[e, f]]);
        [Dense(&[5, 2])] |a| sparsa::scatter(&a.d(0), &targets(), 0, Reduce::Amax) => |t| reduced(max, |e, f| t[0].x[[e, f]]), real();
        [Dense(&[5, 2])] |a| sparsa::scatter_softmax(&a.d(0), &targets(), 0) => |t| softmax(&t[0].x), real();
        [Dense(&[3, 2]), Dense(&[5])] |a| sparsa::propagate(&edges(), &a.d(0), Some(&a.d(1))) => |t| reduced(sum, |e, f| t[0].x[[end(0, e), f]] * t[1].x[[e]]);
        [Dense(&[3, 2]), Dense(&[5, 2])] |a| rectified().propagate(&edges(), &a.d(0), Some(&a.d(1))) => |t| reduced(sum, |e, f| (t[0].x[[end(0, e), f]] + t[1].x[[e, f]]).re.max(0.0).into()), real();
        [Dense(&[3, 2]), Dense(&[3, 2])] |a| sparsa::edge_dot(&edges(), &a.d(0), &a.d(1)) => |t| build(&[5], |p| sum(&[0, 1].map(|f| t[0].x[[end(0, p[0]), f]] * t[1].x[[end(1, p[0]), f]])));
        [Dense(&[5, 2]), Dense(&[3, 2, 3])] |a| sparsa::gather_mm(&a.d(0), &a.d(1), &targets()) => |t| build(&[5, 3], |p| sum(&[0, 1].map(|k| t[0].x[[p[0], k]] * t[1].x[[end(1, p[0]), k, p[1]]])));
    }]
}
