//! Shapes and arguments at the ends of their types give a sound result or an error.

use std::panic::{AssertUnwindSafe, catch_unwind};

use sparsa::linalg::{Method, Stopping, Triangle, factorize, slogdet, solve, solve_triangular};
use sparsa::{
    AnyTensor, DType, Index, KeepDim, Layout, Reduce, Result, SparseTensor, Tensor, jvp, vjp,
};

/// The largest size of a dimension.
const H: usize = isize::MAX as usize;
const NUMBERS: [i64; 6] = [0, 1, -1, 2, i64::MIN, i64::MAX];

fn ones(shape: &[usize]) -> Result<Tensor> {
    Tensor::ones(shape, DType::F64)
}

/// COO with these batch, sparse and dense sizes, which stores its first and last position if `filled`.
fn corners([batch, sparse, dense]: [&[usize]; 3], filled: bool) -> Result<SparseTensor> {
    let along = |&size: &usize| if filled { vec![0, size - 1] } else { Vec::new() };
    let coords: Vec<_> = sparse.iter().map(along).collect();
    let pattern = SparseTensor::coo(&coords, &ones(&[2 * usize::from(filled)])?, Some(sparse))?;
    let values = ones(&[batch, &[pattern.nnz()], dense].concat())?;
    SparseTensor::batched(&pattern.pattern(), &values, batch.len())
}

fn tensors() -> Result<Vec<AnyTensor>> {
    let mut sparse = Vec::new();
    for shape in [&[][..], &[H], &[1, 1], &[2, 2], &[2, H], &[H, 1], &[H, H], &[H, 2, 2], &[H; 3]] {
        sparse.push(corners([&[], shape, &[]], true)?);
    }
    for shape in [&[][..], &[0], &[0, 0], &[0, H], &[H, 0], &[H, H], &[H, H, 0], &[H, 0, 0]] {
        sparse.push(corners([&[], shape, &[]], false)?);
    }
    for (parts, filled) in [
        ([&[0][..], &[H, H], &[]], true),
        ([&[], &[H, H], &[0]], true),
        ([&[H, 0], &[2], &[H]], true),
        ([&[H], &[2, 2], &[]], false),
        ([&[H], &[0, 0], &[]], false),
        ([&[H, H], &[2], &[]], false),
        ([&[], &[2], &[H, H]], false),
    ] {
        sparse.push(corners(parts, filled)?);
    }
    let (wide, side) = (corners([&[], &[2, H], &[]], true)?.to_sparse(Layout::Csr)?, 1 << 61);
    sparse.extend([
        wide.t()?,
        wide,
        corners([&[H], &[2, 2], &[]], false)?.to_sparse_blocks(Layout::Bsc, [1, 2])?,
        SparseTensor::bsr::<i32>(&[0, 0], &[], &ones(&[0, 2, side])?, Some(&[2, 2 * side]))?,
    ]);
    let dense =
        [&[][..], &[0], &[2], &[2, 2], &[0, H], &[H, 0], &[H, 2, 0], &[H, 0, H], &[0, H, H]];
    let dense = dense.into_iter().map(|shape| ones(shape).map(AnyTensor::from));
    sparse.into_iter().map(|a| Ok(a.into())).chain(dense).collect()
}

/// An operation on tensors and two numbers.
type Operation = (&'static str, fn(&[AnyTensor], [i64; 2]) -> Result<AnyTensor>);

fn s(x: &[AnyTensor]) -> Result<SparseTensor> {
    x[0].clone().sparse()
}

fn d(x: &[AnyTensor]) -> Result<Tensor> {
    x[0].clone().dense()
}

macro_rules! operations {
    (|$x:ident, $numbers:pat_param| $($body:expr;)+) => {
        [$((stringify!($body), |$x, $numbers| { let _ = $x; $body.map(AnyTensor::from) })),+]
    };
}

/// Operations on `a`, which is the first tensor whether it is sparse or dense.
macro_rules! on_both {
    (|$a:ident, $numbers:pat_param| $($body:expr;)+) => {
        [$((stringify!($body), |x, $numbers| match &x[0] {
            AnyTensor::Dense($a) => $body.map(AnyTensor::from),
            AnyTensor::Sparse($a) => $body.map(AnyTensor::from),
        })),+]
    };
}

/// A result prints, and a sparse one comes back unchanged from the constructor, which checks it.
fn assert_sound(result: &AnyTensor) -> Result<()> {
    assert!(!format!("{result:?}").is_empty() && result.shape().iter().all(|&size| size <= H));
    let AnyTensor::Sparse(a) = result else { return Ok(()) };
    let indices = a.indices()?;
    let coords = (0..a.sparse_dim()).map(|dim| indices.index(dim)?.to_vec::<i64>());
    let (coords, pattern) = (coords.collect::<Result<Vec<_>>>()?, a.pattern());
    let again = SparseTensor::coo(&coords, &ones(&[a.nnz()])?, Some(pattern.shape())).unwrap();
    assert_eq!(again.nnz(), a.nnz());
    assert!(a.layout() != Layout::Coo || again.pattern() == pattern);
    a.spy().map(drop)
}

/// Runs an operation in both modes.
fn attempt((_, operation): &Operation, inputs: &Vec<AnyTensor>, numbers: [i64; 2]) -> Result<()> {
    let f = |x: &Vec<AnyTensor>| operation(x, numbers);
    let (result, pullback) = vjp(f, inputs)?;
    assert_sound(&result)?;
    if result.values().dtype().is_float() {
        for (gradient, input) in pullback.apply(&result)?.iter().zip(inputs) {
            assert_eq!(gradient.shape(), input.shape());
        }
        assert_eq!(jvp(f, inputs, inputs)?.1.shape(), result.shape());
    }
    Ok(())
}

/// Tries every combination, and reports each operation that panics or that never succeeds.
fn sweep(operations: &[Operation], inputs: &[Vec<AnyTensor>], numbers: &[[i64; 2]]) {
    let mut faults = Vec::new();
    for operation in operations {
        let (name, mut succeeded) = (operation.0, false);
        for (inputs, &numbers) in inputs.iter().flat_map(|x| numbers.iter().map(move |n| (x, n))) {
            let shapes: Vec<_> = inputs.iter().map(|x| (x.shape(), x.values().shape())).collect();
            match catch_unwind(AssertUnwindSafe(|| attempt(operation, inputs, numbers))) {
                Ok(Ok(())) => succeeded = true,
                Ok(Err(error)) if error.operation() != "sparsa" => {}
                outcome => {
                    faults.push(format!("{name} on {shapes:?} with {numbers:?}: {outcome:?}"))
                }
            }
        }
        faults.extend((!succeeded).then(|| format!("{name} never succeeds")));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

fn singles() -> Result<Vec<Vec<AnyTensor>>> {
    Ok(tensors()?.into_iter().map(|x| vec![x]).collect())
}

#[test]
fn operations_on_one_tensor() -> Result<()> {
    let shared: &[Operation] = &on_both! { |a, _|
        a.t(); a.mt(); a.squeeze(..); a.angle(); a.sum(..); a.mean(..); a.amax(..); a.logsumexp(..);
        a.norm(0.5, ..); a.softmax(..); a.index((Index::NewAxis, Index::Ellipsis, Index::NewAxis));
        a.to_sparse(Layout::Coo); a.to_sparse(Layout::Csr); a.to_sparse(Layout::Bsc);
    };
    let own: &[Operation] = &operations! { |x, _|
        x[0].to_dense(); s(x)?.prune(0.0); s(x)?.prune(f64::INFINITY); s(x)?.trace();
        s(x)?.crow_indices(); slogdet(&s(x)?).map(|both| both.1); d(x)?.flatten();
        factorize(&s(x)?, Method::Lu).map(|_| x[0].clone());
    };
    sweep(&[shared, own].concat(), &singles()?, &[[0, 0]]);
    Ok(())
}

#[test]
fn operations_with_a_number() -> Result<()> {
    let shared: &[Operation] = &on_both! { |a, [i, _]|
        a.sum(i); a.mean(KeepDim(i)); a.amin(i); a.logsumexp(i); a.norm(2.0, i); a.log_softmax(i);
        a.squeeze(i); a.unsqueeze(i); a.reshape(&[i]); a.to_sparse_dim(i as usize);
        a.index(i); a.index(Index::step(i)); a.index((Index::Ellipsis, [i, i]));
    };
    let own: &[Operation] = &operations! { |x, [i, _]|
        s(x)?.tril(i); s(x)?.triu(i); s(x)?.mean_stored(i); s(x)?.amax_stored(i); d(x)?.argmax(i);
        SparseTensor::batched(&s(x)?.pattern(), x[0].values(), i as usize);
        SparseTensor::diags(&[d(x)?], &[i], None, Layout::Coo);
    };
    sweep(&[shared, own].concat(), &singles()?, &NUMBERS.map(|i| [i, 0]));
    Ok(())
}

#[test]
fn operations_with_two_numbers() -> Result<()> {
    let shared: &[Operation] = &on_both! { |a, [i, j]|
        a.transpose(i, j); a.sum([i, j]); a.reshape(&[i, j]); a.reshape(&[i, -1, j]);
        a.index((i, j)); a.index((.., i..j)); a.index(([i], .., [j])); a.index_select(i, &[j]);
        a.index(Index::Slice { start: Some(i), stop: None, step: j });
        a.to_sparse_blocks(Layout::Bsr, [i as usize, j as usize]);
    };
    let own: &[Operation] = &operations! { |x, [i, j]|
        s(x)?.diagonal(i, j, -1); d(x)?.narrow(-1, i as usize, j as usize);
        d(x)?.expand(&[i as usize, 0, j as usize]); d(x)?.index_add(i, &[j, j], &d(x)?);
        SparseTensor::eye(i as usize, j as usize, DType::F64, Layout::Csc);
        SparseTensor::diags(&[d(x)?], &[i], Some([2, j as usize]), Layout::Csr);
    };
    let pairs: Vec<_> = NUMBERS.iter().flat_map(|&i| NUMBERS.map(|j| [i, j])).collect();
    sweep(&[shared, own].concat(), &singles()?, &pairs);
    Ok(())
}

#[test]
fn operations_on_two_tensors() -> Result<()> {
    let shared: &[Operation] = &operations! { |x, _|
        s(x)?.add(&x[1]); s(x)?.mul(&x[1]); d(x)?.sub(&x[1]); s(x)?.div(d(&x[1..])?);
        s(x)?.matmul(&x[1]); d(x)?.matmul(&x[1]); s(x)?.matmul_reduce(&d(&x[1..])?, Reduce::Amax);
        s(x)?.matmul_reduce(&d(&x[1..])?, Reduce::Mean);
        SparseTensor::sampled_matmul(&x[1], &x[1], &s(x)?);
        SparseTensor::sampled_matmul(&x[1], d(&x[1..])?.mt()?, &s(x)?);
        s(x)?.sparse_mask(&s(&x[1..])?); d(x)?.sparse_mask(&s(&x[1..])?); s(x)?.extend(&s(&x[1..])?);
        SparseTensor::cat(x, 0); SparseTensor::cat(x, -1); SparseTensor::stack(x, 1);
        SparseTensor::block_diag(x); SparseTensor::kron(&x[0], &x[1]);
        Tensor::cat(&[d(x)?, d(&x[1..])?], -1); d(x)?.mse_loss(&d(&x[1..])?);
        d(x)?.gather(-1, &d(&x[1..])?.to_dtype(DType::I64)?);
        d(x)?.cross_entropy(&d(&x[1..])?.to_dtype(DType::I64)?);
        s(x)?.index(d(&x[1..])?.to_dtype(DType::I64)?); d(x)?.index(d(&x[1..])?.to_dtype(DType::I64)?);
        s(x)?.index(d(&x[1..])?.gt(0)?); d(x)?.index(d(&x[1..])?.gt(0)?);
        solve(&s(x)?, &x[1], Method::Auto); solve(&s(x)?, &x[1], Method::Cg(Stopping::new()));
        solve_triangular(&s(x)?, &x[1], Triangle::UnitLower);
    };
    let all = tensors()?;
    let pairs = all.iter().flat_map(|x| all.iter().map(|y| vec![x.clone(), y.clone()]));
    sweep(shared, &pairs.collect::<Vec<_>>(), &[[0, 0]]);
    Ok(())
}

/// Runs again in a child process whose address space is capped well below what each call needs.
#[cfg(target_os = "linux")]
#[test]
fn a_memory_cap_gives_errors() -> Result<()> {
    const CHILD: &str = "SPARSA_TEST_CAPPED";
    const N: usize = 1 << 13;
    if std::env::var_os(CHILD).is_none() {
        let output = std::process::Command::new("sh")
            .args(["-c", "ulimit -v 300000 && exec \"$@\"", "sh"])
            .arg(std::env::current_exe().unwrap())
            .args(["--test-threads=1", "robustness::extremes::a_memory_cap"])
            .envs([(CHILD, "1"), ("SPARSA_NUM_THREADS", "1"), ("MALLOC_ARENA_MAX", "1")])
            .output()
            .unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
        return Ok(());
    }
    let (x, zeros) = (ones(&[N, 1])?, Tensor::zeros(&[N, 1], DType::I64)?);
    let (column, huge) = (x.to_sparse(Layout::Coo)?, corners([&[], &[2 * N * N; 2], &[]], true)?);
    let (row, grid) = (column.t()?, (&zeros, zeros.t()?));
    let calls: &[(&str, Result<AnyTensor>)] = &[
        ("zeros", Tensor::zeros(&[N, N], DType::F64).map(Into::into)),
        ("eye", SparseTensor::eye(2 * N * N, 2 * N * N, DType::F64, Layout::Coo).map(Into::into)),
        ("to_dense", corners([&[], &[N, N], &[]], true)?.to_dense().map(Into::into)),
        ("to_sparse", huge.to_sparse(Layout::Csr).map(Into::into)),
        ("to_sparse", huge.to_sparse_blocks(Layout::Bsr, [N, N]).map(Into::into)),
        ("sum", huge.sum(0)),
        ("amax", huge.amax(1)),
        ("slogdet", slogdet(&huge).map(|both| both.1.into())),
        ("add", column.add(&row).map(Into::into)),
        ("mul", column.mul(&row).map(Into::into)),
        ("kron", SparseTensor::kron(&column, &row).map(Into::into)),
        ("matmul", column.matmul(&row).map(Into::into)),
        ("matmul", x.matmul(x.t()?).map(Into::into)),
        ("index", column.index(grid.clone())),
        ("index", x.index(grid).map(Into::into)),
        ("index", x.t()?.index(vec![0; N]).map(Into::into)),
        ("index", x.t()?.index((vec![0; N], Index::step(-1))).map(Into::into)),
    ];
    for (operation, result) in calls {
        crate::assert_refused!(operation, Memory, result.clone());
    }
    Ok(())
}
