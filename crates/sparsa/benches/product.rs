//! Times the product of a sparse and a dense `f32` matrix in Sparsa, sprs and faer.
//!
//! `cargo bench -p sparsa -- [FILE or FOLDER]...`
//!
//! Without an argument it reads `$SPARSA_DATA/matrices`, and without that it generates matrices.
//! Sparsa runs through its public API and allocates its result. The others write into memory that
//! exists already, each in the better of its two arrangements, and faer with or without threads.

use std::hint::black_box;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use faer::sparse::linalg::matmul::{dense_sparse_matmul, sparse_dense_matmul};
use faer::sparse::{SparseColMatRef, SymbolicSparseColMatRef};
use faer::{Accum, Mat, MatRef, Par};
use ndarray::{Array2, ArrayView2, ShapeBuilder};
use sparsa::{DType, Layout, Rng, SparseTensor, Tensor};
use sprs::{CsMatViewI, prod};

type Fallible<T> = Result<T, Box<dyn std::error::Error>>;

const WIDTHS: [usize; 4] = [1, 16, 64, 256];
/// How long each contender runs, unless its three runs take longer.
const BUDGET: Duration = Duration::from_millis(60);

/// The median time of a call, in seconds.
fn time(mut call: impl FnMut()) -> f64 {
    call();
    let (start, mut times) = (Instant::now(), Vec::new());
    while times.len() < 3 || start.elapsed() < BUDGET {
        let before = Instant::now();
        call();
        times.push(before.elapsed());
    }
    times.sort_unstable();
    times[times.len() / 2].as_secs_f64()
}

/// The arrays of a compressed matrix, with the 32-bit indices that Sparsa uses too.
struct Compressed {
    offsets: Vec<u32>,
    indices: Vec<u32>,
    values: Vec<f32>,
    /// The number of rows and of columns.
    shape: (usize, usize),
}

impl Compressed {
    fn by_rows(a: &SparseTensor) -> Fallible<Self> {
        let a = a.to_sparse(Layout::Csr)?;
        let narrow = |indices: Tensor| -> Fallible<Vec<u32>> {
            Ok(indices.to_vec::<i64>()?.into_iter().map(u32::try_from).collect::<Result<_, _>>()?)
        };
        let (offsets, indices) = (narrow(a.crow_indices()?)?, narrow(a.col_indices()?)?);
        Ok(Self {
            offsets,
            indices,
            values: a.values().to_vec()?,
            shape: (a.shape()[0], a.shape()[1]),
        })
    }

    /// The transposed matrix, which faer stores by columns in the same arrays.
    fn faer_transpose(&self) -> SparseColMatRef<'_, u32, f32> {
        let (rows, cols) = self.shape;
        let pattern =
            SymbolicSparseColMatRef::new_checked(cols, rows, &self.offsets, None, &self.indices);
        SparseColMatRef::new(pattern, &self.values)
    }
}

/// Fails unless a rival has computed the same product.
fn check(
    name: &str,
    expected: ArrayView2<f32>,
    found: impl Fn(usize, usize) -> f32,
) -> Fallible<()> {
    let scale = expected.iter().fold(0.0, |most: f32, x| most.max(x.abs()));
    let agree = expected.indexed_iter().all(|((i, j), x)| (x - found(i, j)).abs() <= 1e-4 * scale);
    if agree { Ok(()) } else { Err(format!("{name} gives another product").into()) }
}

fn time_sprs(a: &Compressed, x: ArrayView2<f32>, expected: ArrayView2<f32>) -> Fallible<f64> {
    let a = CsMatViewI::new(a.shape, &a.offsets[..], &a.indices[..], &a.values[..]);
    let mut best = f64::INFINITY;
    for by_column in [false, true] {
        let mut out = Array2::zeros(expected.dim().set_f(by_column));
        let mut arranged = Array2::zeros(x.dim().set_f(by_column));
        arranged.assign(&x);
        best = best.min(time(|| {
            out.fill(0.0);
            match (arranged.as_slice(), out.as_slice_mut()) {
                (Some(vector), Some(out)) if x.ncols() == 1 => {
                    prod::mul_acc_mat_vec_csr(a, vector, out)
                }
                _ if by_column => prod::csr_mulacc_dense_colmaj(a, arranged.view(), out.view_mut()),
                _ => prod::csr_mulacc_dense_rowmaj(a, arranged.view(), out.view_mut()),
            }
        }));
        check("sprs", expected, |i, j| out[[i, j]])?;
    }
    Ok(best)
}

fn time_faer(
    [a, transpose]: [&Compressed; 2],
    x: ArrayView2<f32>,
    expected: ArrayView2<f32>,
) -> Fallible<f64> {
    let ((rows, width), mut best) = (expected.dim(), f64::INFINITY);
    let by_columns = Mat::from_fn(x.nrows(), width, |i, j| x[[i, j]]);
    let flipped: Mat<f32> = MatRef::transpose(by_columns.as_ref()).to_owned();
    let (mut out, mut flipped_out) = (Mat::zeros(rows, width), Mat::zeros(width, rows));
    let (a, a_t) = (transpose.faer_transpose(), a.faer_transpose());
    for threads in [Par::Seq, Par::rayon(0)] {
        let direct = time(|| {
            sparse_dense_matmul(out.as_mut(), Accum::Replace, a, by_columns.as_ref(), 1.0, threads)
        });
        let transposed = time(|| {
            dense_sparse_matmul(
                flipped_out.as_mut(),
                Accum::Replace,
                flipped.as_ref(),
                a_t,
                1.0,
                threads,
            )
        });
        check("faer", expected, |i, j| out[(i, j)])?;
        check("faer", expected, |i, j| flipped_out[(j, i)])?;
        best = best.min(direct).min(transposed);
    }
    Ok(best)
}

/// Prints a line for each width, and returns how many times faster Sparsa is than sprs, than faer,
/// and than the faster of the two.
fn compare(name: &str, a: &SparseTensor) -> Fallible<Vec<[f64; 3]>> {
    let a = a.to_dtype(DType::F32)?.to_sparse(Layout::Csr)?;
    let (arrays, transpose) = (Compressed::by_rows(&a)?, Compressed::by_rows(&a.t()?)?);
    let at_width = |width: usize| {
        let x = Rng::new(0).uniform(&[a.shape()[1], width], -1.0..1.0, DType::F32)?;
        let product = a.matmul(&x)?;
        let ours = time(|| drop(black_box(a.matmul(&x))));
        let (x, product) =
            (x.as_ndarray()?.into_dimensionality()?, product.as_ndarray()?.into_dimensionality()?);
        let (sprs, faer) =
            (time_sprs(&arrays, x, product)?, time_faer([&arrays, &transpose], x, product)?);
        let ratios = [sprs, faer, sprs.min(faer)].map(|theirs| theirs / ours);
        let [ours, sprs, faer] = [ours, sprs, faer].map(|seconds| seconds * 1e6);
        println!(
            "{name:30}{:9}{width:7}{ours:11.0}{sprs:11.0}{faer:11.0}{:8.2}",
            a.nnz(),
            ratios[2]
        );
        Ok(ratios)
    };
    WIDTHS.into_iter().map(at_width).collect()
}

fn generated() -> Fallible<Vec<(String, SparseTensor)>> {
    const SIDE: usize = 200;
    let (mut rng, order) = (Rng::new(0), SIDE * SIDE);
    let mut scattered = |skew: f64| -> Fallible<_> {
        let places = rng.uniform(&[2, 10 * order], 0.0..1.0, DType::F64)?.pow(skew)? * order as f64;
        let coords = [places.index(0)?.to_vec::<i64>()?, places.index(1)?.to_vec()?];
        Ok(SparseTensor::coo(&coords, &rng.normal(&[10 * order], DType::F32)?, Some(&[order; 2]))?)
    };
    let stencil = [4.0, -1.0, -1.0, -1.0, -1.0]
        .map(Tensor::new)
        .into_iter()
        .collect::<Result<Vec<_>, _>>()?;
    let offsets = [0, 1, -1, SIDE as i64, -(SIDE as i64)];
    Ok(vec![
        (
            "five diagonals".into(),
            SparseTensor::diags(&stencil, &offsets, Some([order; 2]), Layout::Csr)?,
        ),
        ("uniform".into(), scattered(1.0)?),
        ("power law".into(), scattered(3.0)?),
    ])
}

/// The real matrices in these files and folders.
fn loaded(paths: Vec<PathBuf>) -> Fallible<Vec<(String, SparseTensor)>> {
    let mut files = Vec::new();
    for path in paths {
        match path.read_dir() {
            Ok(entries) => files.extend(entries.flatten().map(|entry| entry.path())),
            Err(_) => files.push(path),
        }
    }
    files.sort();
    let mut matrices = Vec::new();
    for file in files {
        let (name, a) =
            (file.file_name().unwrap_or_default().to_string_lossy(), sparsa::load(&file)?);
        if a.dtype().is_complex() || a.ndim() != 2 {
            println!("{name} is left out: it is not a real matrix");
        } else {
            matrices.push((name.trim_end_matches(".gz").trim_end_matches(".mtx").into(), a));
        }
    }
    Ok(matrices)
}

fn summarise(label: &str, ratios: &[[f64; 3]]) {
    let mean = |k: usize| {
        (ratios.iter().map(|each| each[k].ln()).sum::<f64>() / ratios.len() as f64).exp()
    };
    println!("{label:12}{:8.2}{:8.2}{:16.2}", mean(0), mean(1), mean(2));
}

fn main() -> Fallible<()> {
    let mut paths: Vec<_> =
        std::env::args().skip(1).filter(|a| !a.starts_with("--")).map(PathBuf::from).collect();
    if paths.is_empty() {
        paths.extend(
            std::env::var_os("SPARSA_DATA").map(|data| PathBuf::from(data).join("matrices")),
        );
    }
    let matrices = if paths.is_empty() { generated()? } else { loaded(paths)? };
    println!(
        "{:30}{:>9}{:>7}{:>11}{:>11}{:>11}{:>8}",
        "matrix", "entries", "width", "Sparsa µs", "sprs µs", "faer µs", "ratio"
    );
    let ratios = matrices.iter().map(|(name, a)| compare(name, a)).collect::<Fallible<Vec<_>>>()?;
    println!(
        "\nHow many times faster Sparsa is, as geometric means over {} matrices:",
        ratios.len()
    );
    println!("{:12}{:>8}{:>8}{:>16}", "", "sprs", "faer", "the faster one");
    for (k, width) in WIDTHS.into_iter().enumerate() {
        summarise(
            &format!("width {width}"),
            &ratios.iter().map(|each| each[k]).collect::<Vec<_>>(),
        );
    }
    summarise("all widths", &ratios.concat());
    Ok(())
}
