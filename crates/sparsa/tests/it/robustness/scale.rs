//! Large inputs: memory, complexity, depth, and the kernels' threaded and tiled paths.

use allocation_counter::measure;
use sparsa::ndarray::{Array3, Axis, Ix2};
use sparsa::{
    DType, Index, Layout, Result, Rng, SparseTensor, Tensor, grad, hvp, jvp, value_and_grad,
};

use crate::{assert_near, assert_refused};

const ORDER: usize = 200_000;

/// Runs `body`, and asserts that this thread never held more than `megabytes` for it.
fn within<T>(megabytes: u64, body: impl FnOnce() -> T) -> T {
    let mut result = None;
    let peak = measure(|| result = Some(body())).bytes_max;
    assert!(peak < megabytes << 20, "{peak} bytes were held at once");
    result.unwrap()
}

fn assert_rows(tensor: &Tensor, row: &[f32]) {
    assert!(tensor.as_slice::<f32>().unwrap().chunks(row.len()).all(|each| each == row));
}

#[test]
fn memory_of_a_product() -> Result<()> {
    let inputs = (
        SparseTensor::eye(ORDER, ORDER, DType::F32, Layout::Csr)?,
        Tensor::ones(&[ORDER, 8], DType::F32)?,
    );
    let (da, dx) = within(40, || grad(|(a, x)| a.matmul(x)?.sum(..), &inputs))?;
    assert_rows(da.values(), &[8.0]);
    assert_rows(&dx, &[1.0]);
    Ok(())
}

#[test]
fn memory_of_a_sampled_product() -> Result<()> {
    let mask = SparseTensor::eye(ORDER, ORDER, DType::F32, Layout::Csr)?.pattern();
    let rows = |row: [f32; 2]| Tensor::new(row)?.expand(&[ORDER, 2]);
    let total = |(u, v): &(Tensor, Tensor)| {
        let product = SparseTensor::sampled_matmul(u, v.t()?, &mask)?;
        assert_rows(product.values(), &[11.0]);
        product.sum(..)
    };
    let (du, dv) = within(40, || grad(total, &(rows([1.0, 2.0])?, rows([3.0, 4.0])?)))?;
    assert_rows(&du, &[3.0, 4.0]);
    assert_rows(&dv, &[1.0, 2.0]);
    Ok(())
}

#[test]
fn size_of_a_sparse_product() -> Result<()> {
    let eye = SparseTensor::eye(100_000, 100_000, DType::F32, Layout::Csr)?;
    let product = within(40, || (2.0 * &eye).matmul(3.0 * &eye))?;
    assert_eq!(product.nnz(), 100_000);
    assert_rows(product.values(), &[6.0]);
    Ok(())
}

/// The bytes allocated for the gradient, or with `second` a Hessian product, of a loop over rows.
fn cost_of_a_loop(rows: usize, layout: Layout, second: bool) -> Result<u64> {
    let diagonals = vec![Tensor::new(0.5)?; 8];
    let a =
        SparseTensor::diags(&diagonals, &[0, 1, 2, 3, 4, 5, 6, 7], Some([rows, rows + 7]), layout)?;
    let f = |a: &SparseTensor| {
        let term = |row| a.index(row)?.sparse()?.square()?.sum(..);
        (0..rows).try_fold(Tensor::new(0.0)?, |total, row| total.add(term(row)?))
    };
    let mut found = Ok(a.clone());
    let cost = measure(|| found = if second { hvp(f, &a, &a) } else { grad(f, &a) }).bytes_total;
    assert_near(found?.values(), &vec![1.0; 8 * rows]);
    Ok(cost)
}

#[test]
fn a_loop_over_rows_costs_in_proportion_to_their_number() -> Result<()> {
    // Below the size from which results come from a pool, where they would not be counted.
    for (layout, second) in
        Layout::ALL.iter().map(|&layout| (layout, false)).chain([(Layout::Csr, true)])
    {
        let [small, large] = [120, 480].map(|rows| cost_of_a_loop(rows, layout, second));
        let (small, large) = (small?, large?);
        assert!(
            large < 5 * small,
            "{layout}: {small} bytes grow to {large} for four times the rows"
        );
    }
    Ok(())
}

#[test]
fn a_chain_of_a_million_operations_differentiates_and_drops() -> Result<()> {
    let chain = |x: &Tensor| (0..1_000_001).try_fold(x.clone(), |x, _| x.neg());
    assert_near(&grad(chain, &Tensor::new(1.0)?)?, &[-1.0]);
    Ok(())
}

#[test]
fn a_long_chain_drops_under_nested_transforms() -> Result<()> {
    let chain = |x: &Tensor| (0..20_000).try_fold(x.square()?, |x, _| x.neg());
    let x = Tensor::new(3.0)?.requires_grad()?;
    let slope = jvp(|x| grad(chain, x), &x, &x)?.1;
    assert_near(&slope.backward()?.get(&x)?, &[2.0]);
    Ok(())
}

#[test]
fn shapes_beyond_every_integer_work() -> Result<()> {
    const SIZE: usize = 1 << 40;
    let coords = [[SIZE - 1, 5, 5], [7, SIZE - 1, 7], [0, 1 << 33, 1 << 33]];
    let a = SparseTensor::coo(&coords, &Tensor::new([1.0, 2.0, 3.0])?, Some(&[SIZE; 3]))?;
    let f = |a: &SparseTensor| {
        let b = a.permute(&[2, 0, 1])?.reshape(&[1_i64 << 60, 1 << 60])?.reshape(&[SIZE; 3])?;
        let c = b.add(&b)?.sum(0)?.sparse()?.index((Index::step(-1), ..))?.sparse()?;
        c.matmul(c.t()?)?.trace()
    };
    let (value, da) = value_and_grad(f, &a)?;
    assert_near(&value, &[56.0]);
    assert_near(da.values(), &[24.0, 16.0, 8.0]);
    assert_near(
        a.softmax(1)?.values(),
        &[1.0 / (1.0 + (-1f64).exp()), 1.0 / (1.0 + 1f64.exp()), 1.0],
    );
    assert_near(&(a.mean(..)? * 2f64.powi(120)), &[6.0]);
    assert_refused!("to_dense", Memory, a.to_dense());
    assert_refused!("sum", Memory, a.sum([0, 1]));
    assert_refused!("zeros", Memory, Tensor::zeros(&[SIZE, SIZE], DType::U8));
    assert_refused!("expand", Memory, Tensor::new(1.0)?.expand(&[SIZE]));
    Ok(())
}

#[test]
fn one_very_long_row_sums_accurately() -> Result<()> {
    let values = Tensor::full(&[ORDER], 0.1, DType::F32)?;
    let row = SparseTensor::csr(&[0, 0, ORDER], &(0..ORDER).collect::<Vec<_>>(), &values, None)?;
    for sum in
        [row.sum(1)?.dense()?.index(1)?, row.sum(..)?, values.reshape(&[-1, 2])?.sum(0)?.sum(..)?]
    {
        assert!((sum.item::<f64>()? - 20_000.0).abs() < 0.05, "{sum}");
    }
    assert!((row.softmax(1)?.values().sum(..)?.item::<f64>()? - 1.0).abs() < 1e-5);
    Ok(())
}

#[test]
fn large_dense_kernels_agree_with_ndarray() -> Result<()> {
    // Small integers, so that every order of summation is exact.
    let mut rng = Rng::new(0);
    let mut draw = |shape: &[usize]| rng.uniform(shape, -4.0..4.0, DType::I8)?.to_dtype(DType::F32);
    let (x, column, weights) = (draw(&[3, 1031, 173])?, draw(&[1031, 1])?, draw(&[173, 9])?);
    let (nx, ncolumn) = (x.as_ndarray::<f32>()?, column.as_ndarray::<f32>()?);
    assert_eq!((&x * &column).as_ndarray::<f32>()?, &nx * &ncolumn);
    assert_eq!(x.relu()?.as_ndarray::<f32>()?, nx.mapv(|x| x.max(0.0)));
    assert_eq!(x.permute(&[2, 0, 1])?.as_ndarray::<f32>()?, nx.view().permuted_axes(vec![2, 0, 1]));
    assert_eq!(x.transpose(1, 2)?.as_ndarray::<f32>()?, nx.view().permuted_axes(vec![0, 2, 1]));
    for dim in 0..3 {
        assert_eq!(x.sum(dim as i64)?.as_ndarray::<f32>()?, nx.sum_axis(Axis(dim)));
    }
    let matrix = weights.as_ndarray::<f32>()?.into_dimensionality::<Ix2>().unwrap();
    let product = nx.to_shape((3 * 1031, 173)).unwrap().dot(&matrix);
    let product: Array3<f32> = product.to_shape((3, 1031, 9)).unwrap().into_owned();
    assert_eq!(x.matmul(&weights)?.as_ndarray::<f32>()?, product.into_dyn());
    Ok(())
}

/// A graph in which node 0 is linked to every node, itself included.
fn star(nodes: usize) -> Result<SparseTensor> {
    let (hub, leaves) = (|| (1..nodes).map(|_| 0), || 1..nodes);
    let coords: [Vec<usize>; 2] =
        [hub().chain(leaves()).chain([0]).collect(), leaves().chain(hub()).chain([0]).collect()];
    SparseTensor::coo(&coords, &Tensor::ones(&[2 * nodes - 1], DType::F64)?, None)
}

#[test]
fn a_masked_product_on_a_star_does_not_list_the_paths_through_its_hub() -> Result<()> {
    // There are 4e10 such paths.
    let a = star(ORDER)?;
    let total = |a: &SparseTensor| SparseTensor::sampled_matmul(a, a, a)?.sum(..);
    let (value, da) = value_and_grad(total, &a)?;
    assert_near(&value, &[(3 * ORDER - 2) as f64]);
    let mut expected = vec![2.0; a.nnz()];
    expected[0] = (2 * ORDER) as f64;
    assert_near(da.values(), &expected);
    Ok(())
}
