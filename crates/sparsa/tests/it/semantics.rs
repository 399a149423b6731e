//! What the table cannot see: the layouts, patterns and types of results, operators, and printing.

use sparsa::DType::{BF16, Bool, C64, C128, F16, F32, F64, I8, I16, I32, I64, U8};
use sparsa::{AnyTensor, Assembly, Complex64, Layout, Result, SparseTensor, Tensor, ndarray};

use crate::{O, assert_near, matrix};

fn example(layout: Layout) -> Result<SparseTensor> {
    let blocksize = if layout.is_blocked() { [1, 2] } else { [1, 1] };
    matrix([[1.0, O, O, 2.0], [O, O, 3.0, O]])?.to_sparse_blocks(layout, blocksize)
}

#[test]
fn results_share_the_pattern_or_inherit_the_layout() -> Result<()> {
    let transposes = [Layout::Coo, Layout::Csc, Layout::Csr, Layout::Bsc, Layout::Bsr];
    for (&layout, transposed) in Layout::ALL.iter().zip(transposes) {
        let (a, other, dense) = (
            example(layout)?,
            SparseTensor::eye(2, 4, F64, Layout::Csc)?,
            Tensor::ones(&[2, 4], F64)?,
        );
        let sampled = SparseTensor::sampled_matmul(dense.narrow(1, 0, 2)?, &dense, &a.pattern())?;
        let kept = [
            a.to_sparse(layout)?,
            a.sin()?,
            &a + &a,
            &dense * &a,
            a.softmax(0)?,
            other.sparse_mask(&a)?,
            sampled,
        ];
        assert!(
            kept.iter().all(|result| result.pattern().is_shared_with(&a.pattern())),
            "{layout}"
        );

        let inherited = if layout.is_blocked() { Layout::Coo } else { layout };
        let new = [
            &a + &other,
            &a * &other,
            a.tril(0)?,
            a.matmul(other.t()?)?,
            a.reshape(&[4, 2])?,
            a.prune(0.0)?,
        ];
        assert!(new.iter().all(|result| result.layout() == inherited), "{layout}");
        assert_eq!((a.t()?.layout(), a.unsqueeze(0)?.layout()), (transposed, Layout::Coo));
        assert_eq!((&a - &a).nnz(), a.nnz());
        assert_eq!(a.prune(0.0)?.nnz(), 3);
    }
    Ok(())
}

#[test]
fn a_reduction_is_dense_once_at_most_one_sparse_dimension_remains() -> Result<()> {
    let cube = SparseTensor::stack(&[example(Layout::Csr)?, example(Layout::Coo)?.tril(0)?], 0)?;
    assert!(
        matches!(cube.sum(1)?, AnyTensor::Sparse(_))
            && matches!(cube.sum([0, 1])?, AnyTensor::Dense(_))
    );
    assert!(matches!(cube.index((1, 0))?, AnyTensor::Sparse(_)));
    assert!(matches!(cube.to_sparse_dim(2)?.index((1, 0))?, AnyTensor::Dense(_)));
    Ok(())
}

#[test]
fn index_arrays_describe_the_layout() -> Result<()> {
    let (csr, csc, bsr) = (example(Layout::Csr)?, example(Layout::Csc)?, example(Layout::Bsr)?);
    let arrays = [
        (csr.crow_indices()?, vec![0, 2, 3]),
        (csr.col_indices()?, vec![0, 3, 2]),
        (csc.ccol_indices()?, vec![0, 1, 1, 2, 3]),
        (csc.row_indices()?, vec![0, 1, 0]),
        (csc.indices()?, vec![0, 1, 0, 0, 2, 3]),
        (bsr.col_indices()?, vec![0, 1, 1]),
    ];
    for (found, expected) in arrays {
        assert_eq!(found.as_slice::<i64>()?, expected);
    }
    assert_eq!((bsr.nnz(), bsr.values().shape()), (6, &[3, 1, 2][..]));
    let again = example(Layout::Csr)?.pattern();
    assert!(
        csr.pattern() == again
            && !csr.pattern().is_shared_with(&again)
            && csr.pattern() != csc.pattern()
    );

    let assembly = Assembly::new(&[[1, 0, 0], [2, 3, 0]], None, Layout::Csr)?;
    assert!(assembly.assemble(csr.values())?.pattern().is_shared_with(&assembly.pattern()));
    assert_eq!(assembly.pattern(), again);
    Ok(())
}

#[test]
fn types_are_promoted_as_in_pytorch() -> Result<()> {
    let pairs = [
        (Bool, U8, U8),
        (U8, I8, I16),
        (I64, F16, F16),
        (F16, BF16, F32),
        (I32, I16, I32),
        (F64, C64, C128),
        (F16, C64, C64),
    ];
    for (left, right, common) in pairs {
        let (a, x) = (SparseTensor::eye(2, 2, left, Layout::Csr)?, Tensor::ones(&[2, 2], right)?);
        let results = [a.matmul(&x)?, x.matmul(a.to_dense()?)?, &x + &a, (&a * &x).to_dense()?];
        assert!(results.iter().all(|result| result.dtype() == common), "{left} and {right}");
    }
    let of = |dtype| SparseTensor::eye(2, 2, dtype, Layout::Coo);
    let results = [
        (of(F16)? * 2.0, F16),
        (of(I8)? * 2, I8),
        (of(I8)? * 2.0, F32),
        (of(I64)? / 2, F32),
        (of(F32)? * Complex64::I, C64),
        (of(C64)?.abs()?, F32),
        (of(U8)?.sqrt()?, F32),
        (of(Bool)?.relu()?, Bool),
    ];
    assert!(results.iter().all(|(result, dtype)| result.dtype() == *dtype));
    assert_eq!(
        [of(Bool)?.sum(..)?, of(I8)?.mean(..)?, of(C128)?.norm(2.0, ..)?].map(|x| x.dtype()),
        [I64, F32, F64]
    );
    assert!(Tensor::new(200_u8)?.lt(300)?.item::<bool>()?);
    assert_eq!((Tensor::new(i64::MAX - 1)? + 1).item::<i64>()?, i64::MAX);
    Ok(())
}

#[test]
fn half_precision_accumulates_in_single() -> Result<()> {
    for dtype in [F16, BF16] {
        let ones = Tensor::ones(&[4096], dtype)?;
        let row = ones.unsqueeze(0)?.to_sparse(Layout::Csr)?;
        for total in [ones.sum(..)?, ones.matmul(&ones)?, row.matmul(&ones)?, row.sum(1)?.dense()?]
        {
            assert_eq!((total.dtype(), total.item::<f32>()?), (dtype, 4096.0));
        }
        assert_near(&(&row * 512).norm(2.0, ..)?, &[32768.0]);
    }
    Ok(())
}

#[test]
fn nan_and_infinity_pass_through() -> Result<()> {
    let a = example(Layout::Csr)?.with_values(&Tensor::new([f64::NAN, 1.0, f64::NEG_INFINITY])?)?;
    let x = a.to_dense()?;
    for result in [a.amax_stored(1)?.dense()?, a.logsumexp(1)?, a.sum(1)?.dense()?, x.amin(1)?] {
        assert!(
            result.to_vec::<f64>()?[0].is_nan() && result.to_vec::<f64>()?[1] == f64::NEG_INFINITY
        );
    }
    assert_eq!((a.prune(5.0)?.nnz(), x.to_sparse(Layout::Coo)?.nnz()), (2, 3));
    assert_eq!(a.relu()?.isnan()?.values().to_vec::<bool>()?, [true, false, false]);
    assert_eq!(a.isinf()?.values().to_vec::<bool>()?, [false, false, true]);
    assert_eq!(x.argmax(1)?.to_vec::<i64>()?, [0, 0]);
    assert_near(&x.index(1)?.logsumexp(0)?, &[3f64.ln()]);
    Ok(())
}

#[test]
fn empty_dense_tensors_work() -> Result<()> {
    let x = Tensor::zeros(&[2, 0, 3], F64)?;
    assert_near(&x.sum(1)?, &[0.0; 6]);
    assert_near(&x.logsumexp([1, 2])?, &[f64::NEG_INFINITY; 2]);
    for result in [
        x.softmax(1)?,
        x.t()?.t()?,
        (&x + Tensor::ones(&[3], F32)?).exp()?,
        x.amax(sparsa::KeepDim(2))?.expand(x.shape())?,
    ] {
        assert_eq!(result.shape(), x.shape());
    }
    sparsa::gradcheck(|x| Tensor::cat(&[x.amax(2)?, x.sum(1)?], 1), &x)?;
    assert_eq!(Tensor::new(Vec::<[f32; 0]>::new())?.shape(), [0, 0]);
    Ok(())
}

#[test]
fn operators_are_the_methods() -> Result<()> {
    let (x, a) = (Tensor::new([[2.0, 4.0]])?, matrix([[O, 3.0]])?);
    assert_near(&(1.0 + 8.0 / &x - 0.5 * -&x), &[6.0, 5.0]);
    assert_near(&((1.0 - &x) * &x / 2), &[-1.0, -6.0]);
    assert_near(&(&x - &a + (&a - &x) + &a), &[0.0, 3.0]);
    assert_near((-(2.0 * &a) / &x + &x * &a).values(), &[10.5]);
    Ok(())
}

#[test]
#[should_panic(expected = "add: shapes [2] and [3] do not match")]
fn operators_panic_with_the_message_of_the_error() {
    let _ = Tensor::new([1, 2]).unwrap() + Tensor::new([1, 2, 3]).unwrap();
}

#[test]
fn ndarray_arrays_go_in_and_out() -> Result<()> {
    let array = ndarray::array![[1, 2, 3], [4, 5, 6]];
    let x = Tensor::new(array.t())?;
    assert_eq!(x.as_ndarray::<i32>()?, array.t().into_dyn());
    assert_eq!(x.to_ndarray::<f64>()?, array.t().mapv(f64::from).into_dyn());
    Ok(())
}

#[test]
fn printing() -> Result<()> {
    let a = example(Layout::Csr)?.requires_grad()?;
    let summary = "SparseTensor(shape=[2, 4], nnz=3, layout=csr, dtype=float64, tracked)";
    assert_eq!(
        format!("{a:.1}"),
        format!("{summary}\nindices:\n[[0, 0, 1],\n [0, 3, 2]]\nvalues:\n[1.0, 2.0, 3.0]")
    );
    assert_eq!(
        format!("{:?}", Tensor::new([true, false])?),
        "Tensor(shape=[2], dtype=bool) [true, false]"
    );
    assert_eq!(a.spy()?, "#..#\n..#.\n");
    let large = SparseTensor::eye(4000, 4000, F16, Layout::Csr)?;
    assert!(large.to_string().len() < 400 && large.spy()?.matches('#').count() == 40);
    Ok(())
}

#[test]
fn a_constructor_keeps_the_sign_of_zero_beside_repeated_indices() -> Result<()> {
    let indices = [[1, 0, 0, 1, 1, 0, 0], [1, 0, 1, 0, 0, 1, 0]];
    let values = Tensor::new([-0.0, -0.0, -0.0, 2.0, -2.0, 0.0, -0.0])?;
    for dtype in [F16, F32, F64] {
        let a = SparseTensor::coo(&indices, &values.to_dtype(dtype)?, None)?;
        assert_eq!(a.values().signbit()?.to_vec::<bool>()?, [true, false, false, true]);
    }
    Ok(())
}

#[test]
fn norms_of_lines_take_no_memory_for_empty_ones() -> Result<()> {
    let (size, values) = (1 << 50, Tensor::new([3.0, -4.0, 2.0])?);
    let a = SparseTensor::coo(&[[1, 1, size - 1], [0, 7, 7]], &values, Some(&[size, size]))?;
    assert_near(a.normalize(2.0, 1, 1e-12)?.values(), &[0.6, -0.8, 1.0]);
    assert_near(a.normalize(f64::INFINITY, 0, 1e-12)?.values(), &[1.0, -1.0, 0.5]);
    assert_near(&sparsa::linalg::matrix_norm(&a, sparsa::linalg::MatrixNorm::One)?, &[6.0]);
    Ok(())
}
