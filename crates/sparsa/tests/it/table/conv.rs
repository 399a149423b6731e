use sparsa::{Complex64 as C, Conv, Result, SparseTensor, max_pool};

use super::Arg::{Dense, Sparse};
use super::{Arg, Entry, N, entries};
use crate::support::oracle::{Nd, Twin, build, max};

/// `[batch, position, channel]`.
const LINE: Arg = Sparse(&[2, N, 3]);

fn voxels(x: SparseTensor) -> Result<SparseTensor> {
    x.to_sparse_dim(2 - x.batch_dim())
}

/// The sum of `x[batch, source, channel] * weight(channel, tap)` over the taps that have a source.
fn filtered(
    x: &Nd,
    len: usize,
    source: impl Fn(usize, usize) -> Option<usize>,
    weight: impl Fn([usize; 3]) -> C,
) -> Nd {
    build(&[2, len, 3], |i| {
        let term = |(channel, tap)| {
            let source = source(i[1], tap).filter(|&source| source < N)?;
            Some(x[[i[0], source, channel]] * weight([i[2], channel, tap]))
        };
        (0..3).flat_map(|channel| [(channel, 0), (channel, 1)]).filter_map(term).sum()
    })
}

/// A position with any stored channel takes part with all of them.
fn pooled(t: &Twin) -> Nd {
    build(&[2, N / 2, 3], |i| {
        let is_active = |&place: &usize| (0..3).any(|channel| t.stored[[i[0], place, channel]]);
        let window = (2 * i[1]..2 * i[1] + 2).filter(is_active);
        max(&window.map(|place| t.x[[i[0], place, i[2]]]).collect::<Vec<_>>())
    })
}

pub fn all() -> Vec<Vec<Entry>> {
    vec![entries! {
        [LINE, Dense(&[3, 3, 2])] |a| Conv::new().stride(&[2]).padding(&[1]).apply(&voxels(a.s(0))?, &a.d(1))
            => |t| filtered(&t[0].x, N / 2 + 1, |place, tap| (2 * place + tap).checked_sub(1), |k| t[1].x[k]);
        [LINE, Dense(&[3, 3, 2])] |a| Conv::new().dilation(&[2]).transposed(&voxels(a.s(0))?, &a.d(1))
            => |t| filtered(&t[0].x, N + 2, |place, tap| place.checked_sub(2 * tap), |[o, c, k]| t[1].x[[c, o, k]]);
        [LINE] |a| max_pool(&voxels(a.s(0))?, &[2]) => |t| pooled(&t[0]), real();
    }]
}
