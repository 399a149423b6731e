//! How tensors are printed.

use sparsa::DType::F16;
use sparsa::{Layout, Result, SparseTensor, Tensor};

use crate::support::known::example;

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
