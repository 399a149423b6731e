//! Five situations in which sparse autodiff usually fails, each with its right answer.
//!
//! `cargo run --example scenarios`

use std::collections::BTreeMap;

use sparsa::{
    DType, Layout, Result, Rng, SparseTensor, Tensor, grad, gradcheck, value_and_grad, vjp,
};

/// Prints a result, and fails unless it is the expected one.
fn show(what: &str, found: &Tensor, expected: &[f64]) -> Result<()> {
    let found = found.to_vec::<f64>()?;
    println!("  {what}: {found:?}");
    assert_eq!(found, expected, "{what}");
    Ok(())
}

/// Indexing is differentiable, and stays sparse.
fn indexing() -> Result<()> {
    let a = Tensor::new([[0.0, 2.0, 0.0], [-3.0, 0.0, 5.0]])?.to_sparse(Layout::Csr)?;

    let (loss, da) = value_and_grad(|a| a.index(1)?.sparse()?.square()?.sum(..), &a)?;
    show("sum of squares of A[1]", &loss, &[34.0])?;
    show("its gradient", da.values(), &[0.0, -6.0, 10.0])?;

    let row_sum = |a: &SparseTensor, row: i64| a.index(row)?.sparse()?.sum(..);
    let da = grad(|a| Ok(row_sum(a, 0)? + row_sum(a, 1)?), &a)?;
    show("gradient through every row", da.values(), &[1.0, 1.0, 1.0])?;

    let da = grad(|a| a.values().index(0)?.square(), &a)?;
    show("gradient through the first stored value", da.values(), &[4.0, 0.0, 0.0])?;

    let (unstored, da) = value_and_grad(|a| a.index((0, 0))?.dense(), &a)?;
    show("A[0, 0]", &unstored, &[0.0])?;
    show("its gradient", da.values(), &[0.0, 0.0, 0.0])
}

/// Converting to the layout that a tensor has copies nothing, and loses no gradient.
fn identity_conversion() -> Result<()> {
    let a =
        SparseTensor::csr(&[0, 1, 2], &[0, 1], &Tensor::new([4.0, 6.0])?, None)?.requires_grad()?;
    let (b, x) = (a.to_sparse(Layout::Csr)?, Tensor::new([2.0, -1.0])?);
    assert!(std::ptr::eq(a.values().as_slice::<f64>()?, b.values().as_slice()?));

    let loss = b.matmul(&x)?.sum(..)?;
    show("sum of B @ x", &loss, &[2.0])?;
    show("gradient at A", loss.backward()?.get(&a)?.values(), &[2.0, -1.0])?;

    for &first in Layout::ALL {
        for &second in Layout::ALL {
            let loss = a.to_sparse(first)?.to_sparse(second)?.matmul(&x)?.sum(..)?;
            assert_eq!(loss.backward()?.get(&a)?.values().to_vec::<f64>()?, [2.0, -1.0]);
        }
    }
    println!("  the same through all 25 pairs of layouts");
    Ok(())
}

/// The gradient of a sparse matrix has that matrix's pattern.
fn gradient_keeps_the_pattern() -> Result<()> {
    let diagonal = |values: &Tensor| SparseTensor::csr(&[0, 1, 2], &[0, 1], values, None);
    let (values, x) = (Tensor::new([2.0, 5.0])?, Tensor::new([3.0, 7.0])?);
    let a = diagonal(&values)?;

    let (loss, (da, dx)) = value_and_grad(|(a, x)| a.matmul(x)?.sum(..), &(a.clone(), x.clone()))?;
    assert!(da.pattern().is_shared_with(&a.pattern()));
    show("sum of A @ x", &loss, &[41.0])?;
    show("gradient of A", da.values(), &[3.0, 7.0])?;
    show("gradient of x", &dx, &[2.0, 5.0])?;

    let through = grad(|values| diagonal(values)?.matmul(&x)?.sum(..), &values)?;
    show("gradient through the constructor", &through, &[3.0, 7.0])?;

    let full = a.extend(&Tensor::ones(&[2, 2], DType::F64)?.to_sparse(Layout::Csr)?)?;
    let da = grad(|a| a.matmul(&x)?.sum(..), &full)?;
    show("gradient of A, extended to every position", da.values(), &[3.0, 7.0, 3.0, 7.0])
}

/// Going from dense to sparse and back is differentiable to any order.
fn masks() -> Result<()> {
    let (d, mask) =
        (Tensor::new([4.0, 5.0, 6.0])?, Tensor::new([1, 0, 1])?.to_sparse(Layout::Coo)?);
    let (loss, dd) = value_and_grad(|d| d.sparse_mask(&mask)?.square()?.sum(..), &d)?;
    show("masked sum of squares", &loss, &[52.0])?;
    show("its gradient", &dd, &[8.0, 0.0, 12.0])?;

    let x = Rng::new(0).normal(&[2, 2], DType::F64)?;
    gradcheck(|x| x.to_sparse(Layout::Coo)?.sin(), &x)?;
    gradcheck(|x| x.to_sparse_dim(1)?.sin(), &x)?;
    for flags in [[[1, 1], [1, 1]], [[0, 1], [1, 0]], [[0, 0], [0, 0]]] {
        let mask = Tensor::new(flags)?.to_sparse(Layout::Coo)?;
        gradcheck(|x| x.sparse_mask(&mask)?.sin(), &x)?;
        gradcheck(|a| a.to_dense()?.sin(), &x.sparse_mask(&mask)?)?;
    }
    println!("  to_sparse, sparse_mask and to_dense pass second-order gradient checks");
    Ok(())
}

/// Five smooth features of the points of each species that is present.
fn features(points: &Tensor, species: &Tensor) -> Result<BTreeMap<i64, Tensor>> {
    let powers = Tensor::arange(5, DType::F64)? + 1;
    let describe = |kind: i64| {
        let radii = points.index(species.eq(kind)?)?.norm(2.0, sparsa::KeepDim(1))?;
        Ok((kind, (radii * &powers).sin()?.sum(0)?))
    };
    species.to_vec()?.into_iter().map(describe).collect()
}

/// Transforms work on functions that take and return sparse tensors and maps.
fn functional_transforms() -> Result<()> {
    let mut rng = Rng::new(0);
    let (points, species) =
        (rng.normal(&[10, 3], DType::F64)?, Tensor::new([1, 6, 6, 8, 1, 1, 8, 6, 1, 1])?);

    let as_sparse = |points: &Tensor| {
        let (kinds, rows): (Vec<_>, Vec<_>) = features(points, &species)?.into_iter().unzip();
        SparseTensor::coo(&[kinds], &Tensor::stack(&rows, 0)?, None)
    };
    let (table, sparse_pullback) = vjp(as_sparse, &points)?;
    assert_eq!((table.shape(), table.sparse_dim(), table.nnz()), (&[9, 5][..], 1, 3));
    let cotangent = rng.normal(table.shape(), DType::F64)?;
    let weighted = |points: &Tensor| {
        let terms = features(points, &species)?
            .into_iter()
            .map(|(kind, row)| row.mul(cotangent.index(kind)?));
        Tensor::stack(&terms.collect::<Result<Vec<_>>>()?, 0)?.sum(..)
    };
    let gap = (sparse_pullback.apply(&cotangent)? - grad(weighted, &points)?).abs()?.amax(..)?;
    assert!(gap.item::<f64>()? < 1e-12);
    println!("  vjp of a hybrid COO result agrees with the dense computation");

    let da = vjp(|a| cotangent.add(a), &table)?.1.apply(&cotangent)?;
    assert_eq!(da.values().to_vec::<f64>()?, cotangent.index([1, 6, 8])?.to_vec::<f64>()?);
    println!("  vjp of dense + A gives A the cotangent at its stored positions");

    let (by_species, pullback) = vjp(|points| features(points, &species), &points)?;
    let nothing: BTreeMap<_, _> = by_species.keys().map(|&kind| (kind, None::<Tensor>)).collect();
    show(
        "norm of the gradient for a cotangent of None",
        &pullback.apply(&nothing)?.norm(2.0, ..)?,
        &[0.0],
    )?;
    let ones = Tensor::ones(&[5], DType::F64)?;
    let part = grad(|points| features(points, &species)?[&6].sum(..), &points)?;
    for (keys, expected) in
        [(vec![], points.zeros_like()?), (vec![99], points.zeros_like()?), (vec![6], part)]
    {
        let partial: BTreeMap<_, _> = keys.iter().map(|&kind| (kind, ones.clone())).collect();
        assert_eq!(
            pullback.apply_lenient(&partial)?.as_ndarray::<f64>()?,
            expected.as_ndarray::<f64>()?
        );
        println!(
            "  keys {keys:?} are accepted leniently; strictly, {}",
            pullback.apply(&partial).unwrap_err()
        );
    }
    Ok(())
}

/// Runs the scenarios.
pub fn main() -> Result<()> {
    println!("1. Indexing");
    indexing()?;
    println!("2. Identity conversion");
    identity_conversion()?;
    println!("3. The gradient keeps the pattern");
    gradient_keeps_the_pattern()?;
    println!("4. Dense to sparse, and masks");
    masks()?;
    println!("5. Functional transforms");
    functional_transforms()
}
