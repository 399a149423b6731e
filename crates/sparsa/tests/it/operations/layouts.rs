//! The layouts and patterns of results, and conversions between layouts.

use sparsa::DType::F64;
use sparsa::{Assembly, Layout, Result, SparseTensor, Tensor};

use crate::support::known::{check, diagonal, example};

#[test]
fn chains_of_conversions() -> Result<()> {
    let x = Tensor::new([2.0, -1.0])?;
    let converted = |a: &SparseTensor| {
        let a = Layout::ALL.iter().rev().try_fold(a.clone(), |a, &layout| a.to_sparse(layout))?;
        a.to_sparse_blocks(Layout::Bsr, [2, 2])?.to_sparse_dim(1)?.matmul(&x)
    };
    check(&diagonal(&[4.0, 6.0])?, converted, 2.0, &[2.0, -1.0]);
    Ok(())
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
