//! Looks for cliffs in the Rust API: times operations in every layout, with gradients, and beside sprs.
//!
//! `cargo bench -p sparsa --bench sweep -- [NAME]`
//!
//! Each line has a ratio, Sparsa's time and the alternative's in microseconds, the comparison, the
//! operation and its variant. The worst come first. `benchmarks/sweep.py --rust` reads them.

use std::hint::black_box;
use std::time::{Duration, Instant};

use ndarray::{Array1, Array2};
use sparsa::{AnyTensor, DType, Layout, Reduce, Result, Rng, SparseTensor, Tensor};
use sprs::CsMat;

/// The name, shape and number of entries of each size. A wide matrix is a batch of sparse features.
const SIZES: [(&str, [usize; 2], usize); 3] =
    [("small", [64, 64], 256), ("large", [20_000, 20_000], 160_000), ("wide", [64, 200_000], 2000)];
const WIDTH: usize = 32;
/// How long a call is repeated, unless two calls take longer.
const BURST: Duration = Duration::from_millis(2);

/// Two sparse matrices of one shape, and dense operands with a row for each column or each row.
#[derive(Clone)]
struct Operands {
    a: SparseTensor,
    b: SparseTensor,
    vector: Tensor,
    x: Tensor,
    x_transposed: Tensor,
    y: Tensor,
}

/// [`Operands`] for sprs.
struct Peers {
    a: CsMat<f32>,
    b: CsMat<f32>,
    vector: Array1<f32>,
    x: Array2<f32>,
    y: Array2<f32>,
}

type Ours = fn(&Operands) -> Result<AnyTensor>;
type Peer = fn(&Peers);

macro_rules! operations {
    (|$o:ident, $p:ident| $($name:literal: $ours:expr $(=> $peer:expr)?;)+) => {
        [$(($name, (|$o| $ours.map(AnyTensor::from)) as Ours,
            None$(.or(Some((|$p| { black_box($peer); }) as Peer)))?)),+]
    };
}

fn operations() -> impl IntoIterator<Item = (&'static str, Ours, Option<Peer>)> {
    operations! { |o, p|
        "A @ x": o.a.matmul(&o.vector) => &p.a * &p.vector;
        "A @ X": o.a.matmul(&o.x) => &p.a * &p.x;
        "A.T @ Y": o.a.t()?.matmul(&o.y) => &p.a.transpose_view() * &p.y;
        "X.T @ A.T": o.x_transposed.matmul(o.a.t()?) => &p.a * &p.x;
        "A @ B.T": o.a.matmul(o.b.t()?) => &p.a * &p.b.transpose_view();
        "A + B": o.a.add(&o.b) => &p.a + &p.b;
        "A * B": o.a.mul(&o.b) => sprs::binop::csmat_binop(p.a.view(), p.b.view(), |x: &f32, y: &f32| x * y);
        "2 * A": o.a.mul(2.0) => &p.a * 2.0;
        "tanh": o.a.tanh() => p.a.map(|v| v.tanh());
        "to CSC": o.a.to_sparse(Layout::Csc) => p.a.to_csc();
        "cat": SparseTensor::cat(&[&o.a, &o.b], 0) => sprs::vstack(&[p.a.view(), p.b.view()]);
        "narrow": o.a.narrow(0, 8, 32) => p.a.slice_outer(8..40).to_owned();
        "diagonal": o.a.diagonal(0, 0, 1) => p.a.diag();
        "sum(1)": o.a.sum(1) => Vec::from_iter(p.a.outer_iterator().map(|row| row.data().iter().sum::<f32>()));
        "matmul amax": o.a.matmul_reduce(&o.x, Reduce::Amax);
        "sampled_matmul": SparseTensor::sampled_matmul(&o.y, &o.x_transposed, &o.a);
        "einsum": sparsa::einsum("ij,kj->ik", &[o.a.clone().into(), o.x_transposed.clone().into()]);
        "A * x": o.a.mul(&o.vector);
        "maximum": o.a.maximum(&o.b);
        "sum": o.a.sum(..);
        "sum(0)": o.a.sum(0);
        "amax(1)": o.a.amax(1);
        "var(1)": o.a.var(1, 1.0);
        "norm(2, 1)": o.a.norm(2.0, 1);
        "softmax(1)": o.a.softmax(1);
        "keep_topk": o.a.keep_topk(2, 1, true);
        "index_select": o.a.index_select(0, &[5, 3, 60, 3]);
        "tril": o.a.tril(0);
        "reshape": o.a.reshape(&[32, -1]);
        "prune": o.a.prune(0.5);
    }
}

/// The least time of a call in microseconds, after a first one. `prepare` makes its argument, untimed.
fn time<T>(prepare: impl Fn() -> Result<T>, call: impl Fn(&T) -> Result<()>) -> Result<f64> {
    call(&prepare()?)?;
    let (start, mut times) = (Instant::now(), Vec::new());
    while times.len() < 2 || start.elapsed() < BURST {
        let (argument, before) = (prepare()?, Instant::now());
        call(&argument)?;
        times.push(before.elapsed().as_secs_f64() * 1e6);
    }
    Ok(times.into_iter().fold(f64::INFINITY, f64::min))
}

impl Operands {
    fn new([rows, columns]: [usize; 2], count: usize) -> Result<Self> {
        let (mut rng, density) = (Rng::new(0), count as f64 / (rows * columns) as f64);
        let mut sparse =
            || SparseTensor::random(&[rows, columns], density, DType::F32, Layout::Csr, &mut rng);
        let (a, b, ones) =
            (sparse()?, sparse()?, |shape: &[usize]| Tensor::ones(shape, DType::F32));
        let (x, y) = (ones(&[columns, WIDTH])?, ones(&[rows, WIDTH])?);
        Ok(Self { a, b, vector: ones(&[columns])?, x_transposed: x.t()?, x, y })
    }

    fn with(&self, change: impl Fn(&SparseTensor) -> Result<SparseTensor>) -> Result<Self> {
        Ok(Self { a: change(&self.a)?, b: change(&self.b)?, ..self.clone() })
    }

    fn peers(&self) -> Result<Peers> {
        let convert = |a: &SparseTensor| -> Result<CsMat<f32>> {
            let [offsets, indices] = [a.crow_indices()?, a.col_indices()?].map(|array| {
                array.to_vec::<i64>().map(|all| all.into_iter().map(|k| k as usize).collect())
            });
            Ok(CsMat::new((a.shape()[0], a.shape()[1]), offsets?, indices?, a.values().to_vec()?))
        };
        let (a, b) = (convert(&self.a)?, convert(&self.b)?);
        let [y, x] = [a.rows(), a.cols()].map(|len| Array2::ones((len, WIDTH)));
        Ok(Peers { vector: Array1::ones(a.cols()), a, b, x, y })
    }
}

/// A copy whose pattern has nothing cached.
fn renewed(a: &SparseTensor) -> Result<SparseTensor> {
    let (offsets, indices) = (a.crow_indices()?.to_vec::<i64>()?, a.col_indices()?.to_vec()?);
    SparseTensor::csr(&offsets, &indices, a.values(), Some(a.shape()))
}

fn main() -> Result<()> {
    let filter = std::env::args().skip(1).find(|arg| !arg.starts_with("--")).unwrap_or_default();
    let mut rows = Vec::new();
    for (size, shape, count) in SIZES {
        let csr = Operands::new(shape, count)?;
        let (peers, tracked) = (csr.peers()?, csr.with(SparseTensor::requires_grad)?);
        let layouts =
            [Layout::Coo, Layout::Csc].map(|layout| (layout, csr.with(|a| a.to_sparse(layout))));
        for (name, ours, peer) in operations().into_iter().filter(|op| op.0.contains(&filter)) {
            let run = |operands: &Operands| ours(operands).map(drop);
            let reused = |operands: &Operands| time(|| Ok(()), |()| run(operands));
            let plain = reused(&csr)?;
            if let Some(peer) = peer {
                let other = time(
                    || Ok(()),
                    |()| {
                        peer(&peers);
                        Ok(())
                    },
                )?;
                let new = time(|| csr.with(renewed), run)?;
                rows.push((plain, other, "Rust, reused pattern / sprs", name, size.to_owned()));
                rows.push((new, other, "Rust, new pattern / sprs", name, size.to_owned()));
            }
            for (layout, operands) in &layouts {
                let own = reused(operands.as_ref().map_err(Clone::clone)?)?;
                rows.push((
                    own,
                    plain,
                    "Rust, other layouts / CSR",
                    name,
                    format!("{size} {layout}"),
                ));
            }
            // A sampled product does not read the values of its mask.
            if ours(&tracked)?.values().is_tracked() {
                let both = |(): &()| ours(&tracked)?.values().sum(..)?.backward().map(drop);
                let group = "Rust backward / three forward passes";
                rows.push((time(|| Ok(()), both)?, 3.0 * plain, group, name, size.to_owned()));
            }
        }
    }
    rows.sort_by(|a, b| (b.0 / b.1).total_cmp(&(a.0 / a.1)));
    for (ours, other, group, name, variant) in rows {
        println!("{:7.2} | {ours:9.2} | {other:9.2} | {group} | {name} | {variant}", ours / other);
    }
    Ok(())
}
