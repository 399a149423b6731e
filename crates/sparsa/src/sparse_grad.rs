//! Products with tables so large that a step must not cost their size.
//!
//! These read only the rows of a table that meet a stored position. For a table that is a leaf,
//! [`Gradients::get_sparse`](crate::Gradients::get_sparse) then gives those rows alone, and the
//! [optimisers](crate::optim) update no others. Every other derivative is that of the ordinary product.
//! Give the sparse operand in COO, since a compressed layout has an offset for each row.
//!
//! ```
//! # use sparsa::{DType, Rng, SparseTensor, Tensor, optim::Adam, sparse_grad};
//! let mut rng = Rng::new(0);
//! let mut table = || rng.normal(&[1000, 8], DType::F64)?.requires_grad();
//! let (mut tables, mut adam) = ([table()?, table()?], Adam::new(0.1));
//! let ratings = SparseTensor::coo(&[[3, 3], [7, 9]], &Tensor::new([5.0, 1.0])?, Some(&[1000; 2]))?;
//!
//! let predicted = sparse_grad::sampled_matmul(&tables[0], &tables[1], &ratings)?;
//! let gradients = predicted.values().mse_loss(ratings.values())?.backward()?;
//! let rows = [gradients.get_sparse(&tables[0])?, gradients.get_sparse(&tables[1])?];
//! assert_eq!((rows[0].nnz(), rows[1].nnz()), (1, 2));
//! adam.step(&mut tables, &rows)?;
//! # Ok::<(), sparsa::Error>(())
//! ```

use sparsa_base::error::named;
use sparsa_base::{Context, Operand, Structure};
use sparsa_core::ops;

use crate::dense_ops::Rows;
use crate::planned::plan_and_run;
use crate::{Error, Mask, Result, SparseTensor, Tensor};

/// `a @ table`, for a `table` that is a matrix or a vector.
pub fn matmul(a: &SparseTensor, table: &Tensor) -> Result<Tensor> {
    named("sparse_grad::matmul", || {
        if !(1..=2).contains(&table.ndim()) {
            return Err(Error::shape("the table", table.shape(), "a matrix or a vector is needed"));
        }
        let (rows, compact) = touched(table, &a.structure, 1)?;
        SparseTensor::from_parts(compact, a.values().clone()).matmul(rows)
    })
}

/// `u @ vᵀ` at the stored positions of `mask`: the products of a row of `u` with a row of `v`.
pub fn sampled_matmul(u: &Tensor, v: &Tensor, mask: &impl Mask) -> Result<SparseTensor> {
    named("sparse_grad::sampled_matmul", || {
        if u.ndim() != 2 || v.ndim() != 2 || u.shape()[1] != v.shape()[1] {
            return Err(Error::mismatch(
                u.shape(),
                v.shape(),
                "two matrices of one width are needed",
            ));
        }
        let stored = mask.structure();
        let (u, compact) = touched(u, &stored, 2)?;
        let (v, compact) = touched(v, &compact, 1)?;
        let operands = [u.into(), v.t()?.into()];
        let plan = |x: &[Operand]| {
            ops::sampled_matmul(&Context::default(), &x[0], &x[1], &compact, Default::default())
        };
        SparseTensor::from_parts(stored, plan_and_run(&operands, plan)?.values().clone())
            .masked_out(mask)
    })
}

/// The rows of `table` that the dimension `back` from the end of a structure touches, and the
/// structure for those alone.
fn touched(table: &Tensor, structure: &Structure, back: usize) -> Result<(Tensor, Structure)> {
    let shape = structure.shape();
    let Some(dim) = shape.len().checked_sub(back).filter(|&dim| shape[dim] == table.shape()[0])
    else {
        let rule = "the table needs a row for each position of the dimension that it meets";
        return Err(Error::mismatch(&shape, table.shape(), rule));
    };
    if !structure.sparse_dims().contains(&dim) {
        return Ok((table.clone(), structure.clone()));
    }
    let (rows, pattern) =
        structure.pattern.compacted(&Context::default(), dim - structure.batch.len())?;
    Ok((Rows(rows).of(table)?, Structure { pattern, ..structure.clone() }))
}
