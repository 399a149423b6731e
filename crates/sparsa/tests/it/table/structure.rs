use sparsa::ndarray::Axis;
use sparsa::{AnyTensor, Assembly, Complex64 as C, Index, Layout, SparseTensor, Tensor};

use super::Arg::{Dense, Sparse};
use super::{A, CUBE, Entry, M, N, X, entries, for_both, ones_on};
use crate::support::oracle::{Nd, band, build, cat, diagonal, flag, reshape, stack};
use crate::support::sample::Domain::Positive;

const ROWS: [usize; 5] = [2, 0, 2, 0, 2];
const COLS: [usize; 5] = [1, 3, 0, 3, 1];
const OFFSETS: [usize; 4] = [0, 2, 2, 5];
/// The rows of the entries that [`OFFSETS`] divides.
const LANES: [usize; 5] = [0, 0, 2, 2, 2];

/// The 3 × 4 matrix with each item of `values` added at its row and column.
fn assembled(rows: [usize; 5], values: &Nd) -> Nd {
    build(&[&[3, 4], &values.shape()[1..]].concat(), |i| {
        let here = (0..5).filter(|&k| [rows[k], COLS[k]] == i[..2]);
        here.map(|k| values[&[&[k], &i[2..]].concat()[..]]).sum()
    })
}

/// A matrix of blocks, from `[block row, block column, row, column]`.
fn tiled(blocks: Nd) -> Nd {
    let &[down, across, rows, cols] = blocks.shape() else { unreachable!() };
    reshape(&blocks.permuted_axes(vec![0, 2, 1, 3]), &[down * rows, across * cols])
}

fn block_diagonal(first: &Nd, second: &Nd) -> Nd {
    let zeros = |rows: &Nd, cols: &Nd| Nd::zeros(vec![rows.shape()[0], cols.shape()[1]]);
    cat(&[&cat(&[first, &zeros(first, second)], 1), &cat(&[&zeros(second, first), second], 1)], 0)
}

fn banded(main: &Nd, below: &Nd) -> Nd {
    build(&[5, 5], |i| main[i[0]] * flag(i[0] == i[1]) + below[[]] * flag(i[0] == i[1] + 2))
}

pub fn all() -> Vec<Vec<Entry>> {
    let constructors = entries! {
        [X] |a| a.d(0).roll(-7, 1) => |t| build(&[3, 5], |i| t[0].x[[i[0], (i[1] + 7) % 5]]);
        [Dense(&[2, 3, 5])] |a| a.d(0).flip(&[-1, 0]) => |t| build(&[2, 3, 5], |i| t[0].x[[1 - i[0], i[1], 4 - i[2]]]);
        [Dense(&[2, 3, 5, 2])] |a| a.d(0).diagonal(-1, 2, 1) => |t| diagonal(&t[0].x.clone().permuted_axes(vec![0, 3, 2, 1]), -1);
        [Dense(&[3, 2, 5])] |a| a.d(0).diagonal(1, 0, 2) => |t| diagonal(&t[0].x.clone().permuted_axes(vec![1, 0, 2]), 1);
        [Dense(&[5])] |a| SparseTensor::coo(&[ROWS, COLS], &a.d(0), None) => |t| assembled(ROWS, &t[0].x);
        [Dense(&[5, 2])] |a| SparseTensor::coo(&[ROWS, COLS], &a.d(0), Some(&[3, 4, 2])) => |t| assembled(ROWS, &t[0].x);
        [Dense(&[5])] |a| SparseTensor::csr(&OFFSETS, &COLS, &a.d(0), None) => |t| assembled(LANES, &t[0].x);
        [Dense(&[5])] |a| SparseTensor::csc(&OFFSETS, &COLS, &a.d(0), Some(&[4, 3]))
            => |t| assembled(LANES, &t[0].x).reversed_axes();
        [Dense(&[5, 2, 3])] |a| SparseTensor::bsr(&OFFSETS, &COLS, &a.d(0), None) => |t| tiled(assembled(LANES, &t[0].x));
        [Dense(&[5, 2, 3])] |a| SparseTensor::bsc(&OFFSETS, &COLS, &a.d(0), None)
            => |t| tiled(assembled(LANES, &t[0].x).permuted_axes(vec![1, 0, 2, 3]));
        [Dense(&[2, 5])] |a| Assembly::new(&[ROWS, COLS], None, Layout::Csc)?.assemble_batched(&a.d(0), 1)
            => |t| assembled(ROWS, &t[0].x.t().to_owned()).permuted_axes(vec![2, 0, 1]);
        [Dense(&[5]), Dense(&[])] |a| SparseTensor::diags(&[a.d(0), a.d(1)], &[0, -2], None, Layout::Csr)
            => |t| banded(&t[0].x, &t[1].x);
    };
    let conversions = for_both! {
        &[M, N], |a| a.to_sparse(Layout::Coo) => |t| t.x.clone();
        &[M, N], |a| a.to_sparse(Layout::Csr) => |t| t.x.clone();
        &[M, N, 2], |a| a.to_sparse_dim(2)?.to_sparse(Layout::Csc) => |t| t.x.clone();
        &[M, N], |a| a.to_sparse_blocks(Layout::Bsr, [2, 3]) => |t| t.x.clone();
        &[M, N], |a| a.to_sparse_blocks(Layout::Bsc, [1, 2]) => |t| t.x.clone();
        &[M, 2, 3], |a| a.to_sparse_dim(1) => |t| t.x.clone();
        &[2, M, N], |a| a.to_sparse_dim(3) => |t| t.x.clone();
    };
    let patterns = entries! {
        [Sparse(&[2, 9])] |a| a.s(0).to_dense() => |t| t[0].x.clone();
        [Sparse(&[2, 3, 2])] |a| a.s(0).to_dense() => |t| t[0].x.clone();
        [Dense(&[2, 9]), Sparse(&[2, 9])] |a| a.d(0).sparse_mask(&ones_on(&a.s(1))?) => |t| t[1].sample(&t[0].x);
        [Dense(&[M, 1]), CUBE] |a| a.d(0).sparse_mask(&ones_on(&a.s(1))?) => |t| t[1].sample(&t[0].x);
        [A, A] |a| a.s(0).sparse_mask(&ones_on(&a.s(1))?) => |t| t[1].sample(&t[0].x);
        [CUBE, A] |a| a.s(0).sparse_mask(&ones_on(&a.s(1))?) => |t| t[1].sample(&t[0].x);
        [A, A] |a| a.s(0).extend(&a.s(1)) => |t| t[0].x.clone();
        [A] |a| a.s(0).to_sparse_dim(2)?.prune(1.25) => |t| t[0].map(|z| z * flag(z.norm() > 1.25));
        [A, Dense(&[])] |a| a.s(0).with_values(&a.d(1).expand(a.s(0).values().shape())?)
            => |t| t[0].map(|_| t[1].x[[]]), within(Positive);
    };
    let indexing = for_both! {
        &[M, N], |a| a.index(1) => |t| build(&[N], |i| t.x[[1, i[0]]]);
        &[M, N], |a| a.index((.., -1)) => |t| build(&[M], |i| t.x[[i[0], N - 1]]);
        &[M, N], |a| a.index((2, 3)) => |t| build(&[], |_| t.x[[2, 3]]);
        &[M, N], |a| a.index((1..3, Index::step(-2))) => |t| build(&[2, 3], |i| t.x[[1 + i[0], 5 - 2 * i[1]]]);
        &[M, N], |a| a.index([3, 0, 3]) => |t| build(&[3, N], |i| t.x[[[3, 0, 3][i[0]], i[1]]]);
        &[M, N], |a| a.index((ROWS, COLS)) => |t| build(&[5], |i| t.x[[ROWS[i[0]], COLS[i[0]]]]);
        &[M, N], |a| a.index((Tensor::new([[1], [3]])?, [0, 5, 0]))
            => |t| build(&[2, 3], |i| t.x[[1 + 2 * i[0], 5 * (i[1] % 2)]]);
        &[3, N], |a| a.index((Tensor::new([true, false, true])?, Index::NewAxis))
            => |t| build(&[2, 1, N], |i| t.x[[2 * i[0], i[2]]]);
        &[2, M, N], |a| a.index((Index::Ellipsis, 2..)) => |t| build(&[2, M, 4], |i| t.x[[i[0], i[1], i[2] + 2]]);
        &[2, M, N], |a| a.index(([1, 0], .., [2, 2])) => |t| build(&[2, M], |i| t.x[[1 - i[0], i[1], 2]]);
        &[M, N], |a| a.index_select(-1, &COLS) => |t| t.x.select(Axis(1), &COLS);
    };
    let shapes = for_both! {
        &[M, N], |a| a.t() => |t| t.x.t().to_owned();
        &[2, M, N], |a| a.transpose(-1, 1) => |t| t.x.clone().permuted_axes(vec![0, 2, 1]);
        &[2, M, N], |a| a.mt() => |t| t.x.clone().permuted_axes(vec![0, 2, 1]);
        &[2, M, N], |a| a.permute(&[2, 0, 1]) => |t| t.x.clone().permuted_axes(vec![2, 0, 1]);
        &[M, N], |a| a.reshape(&[-1]) => |t| reshape(&t.x, &[24]);
        &[2, M, N], |a| a.reshape(&[3, -1, 2]) => |t| reshape(&t.x, &[3, 8, 2]);
        &[M, 1, N], |a| a.squeeze(..) => |t| reshape(&t.x, &[M, N]);
        &[1, M, 1], |a| a.squeeze([1, 2]) => |t| reshape(&t.x, &[1, M]);
        &[1, M], |a| a.squeeze([]) => |t| t.x.clone();
        &[M, N], |a| a.unsqueeze(1) => |t| reshape(&t.x, &[M, 1, N]);
    };
    let others = entries! {
        [A] |a| a.s(0).diagonal(1, 0, 1) => |t| diagonal(&t[0].x, 1);
        [CUBE] |a| a.s(0).diagonal(-1, 2, 0) => |t| diagonal(&t[0].x.clone().permuted_axes(vec![1, 2, 0]), -1);
        [A] |a| a.s(0).tril(1) => |t| band(&t[0].x, |offset| offset <= 1);
        [CUBE] |a| a.s(0).triu(0) => |t| band(&t[0].x, |offset| offset >= 0);
        [A, Sparse(&[2, N])] |a| SparseTensor::cat(&[a.s(0), a.s(1)], 0) => |t| cat(&[&t[0].x, &t[1].x], 0);
        [CUBE] |a| SparseTensor::cat(&[a.s(0), a.s(0)], -1) => |t| cat(&[&t[0].x, &t[0].x], 2);
        [Sparse(&[3, N]), Dense(&[3, 2])] |a| SparseTensor::cat(&[AnyTensor::from(a.s(0)), a.d(1).into()], 1)
            => |t| cat(&[&t[0].x, &t[1].x], 1);
        [A, A] |a| SparseTensor::stack(&[a.s(0), a.s(1)], 1) => |t| stack(&t[0].x, &t[1].x, 1);
        [A, Sparse(&[2, M])] |a| SparseTensor::block_diag(&[a.s(0), a.s(1)]) => |t| block_diagonal(&t[0].x, &t[1].x);
        [X, Dense(&[3, 0]), Dense(&[3, 2])] |a| Tensor::cat(&[a.d(0), a.d(1), a.d(2)], 1)
            => |t| cat(&[&t[0].x, &t[2].x], 1);
        [X, X] |a| Tensor::stack(&[a.d(0), a.d(1)], -1) => |t| stack(&t[0].x, &t[1].x, 2);
        [X] |a| a.d(0).flatten() => |t| reshape(&t[0].x, &[15]);
        [Dense(&[3, 1])] |a| a.d(0).expand(&[2, 3, 5]) => |t| build(&[2, 3, 5], |i| t[0].x[[i[1], 0]]);
        [X] |a| a.d(0).narrow(1, 2, 2) => |t| build(&[3, 2], |i| t[0].x[[i[0], i[1] + 2]]);
        [X] |a| a.d(0).gather(1, &Tensor::new([[4, 4], [0, 2]])?)
            => |t| build(&[2, 2], |i| t[0].x[[i[0], [[4, 4], [0, 2]][i[0]][i[1]]]]);
        [X, X] |a| a.d(0).index_add(1, &COLS, &a.d(1))
            => |t| build(&[3, 5], |i| t[0].x[i] + (0..5).map(|k| t[1].x[[i[0], k]] * flag(COLS[k] == i[1])).sum::<C>());
    };
    vec![constructors, conversions, patterns, indexing, shapes, others]
}
