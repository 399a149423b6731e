//! Reading and updating a few rows of a framework's large tensors. Each function declines tensors
//! that are not contiguous in host memory, and Python then uses the framework's own operations.

use pyo3::prelude::*;
use sparsa_base::indices::Indices;
use sparsa_base::{DType, memory};
use sparsa_core::dense::AdamW;
use sparsa_core::program::Array;

use crate::tensors::{Tensor, Tensors};
use crate::threads::compute;

/// The row numbers in `positions` and the shape of those rows, if they increase and lie within `table`.
fn rows_within(
    native: &Tensors,
    table: &[usize],
    positions: &Tensor,
) -> Option<(Indices, Vec<usize>)> {
    let (array, (&height, row)) = (native.view(positions)?, table.split_first()?);
    let listed = array.contiguous()?.as_slice::<i64>().ok()?.iter();
    let listed = memory::collected(listed.map(|&at| at.try_into().unwrap_or(height))).ok()?;
    let are_rows =
        listed.is_sorted_by(|a, b| a < b) && listed.last().is_none_or(|&last| last < height);
    let rows = are_rows.then(|| Indices::from_slice(&listed, height).ok())??;
    Some((rows, [&[listed.len()], row].concat()))
}

/// The rows of a table at increasing `positions`.
#[pyfunction]
pub fn table_rows<'py>(
    native: &Tensors,
    table: Tensor<'py>,
    positions: Tensor<'py>,
    threads: usize,
) -> PyResult<Option<Tensor<'py>>> {
    let (py, array) = (table.py(), native.view(&table));
    let Some(input) = array.as_ref().and_then(Array::contiguous) else { return Ok(None) };
    let Some((rows, shape)) = rows_within(native, input.shape(), &positions) else {
        return Ok(None);
    };
    let Some(exchange) = native.exchange() else { return Ok(None) };
    let mut result = exchange.fresh(py, "matmul", input.dtype(), (&shape, None))?;
    let out = result.bytes();
    compute(py, threads, |ctx| rows.read_rows(ctx, input.bytes(), out))?;
    Ok(Some(result.into_tensor()))
}

/// Takes an AdamW step on rows of a parameter and its two moments, and returns whether it could. `numbers`
/// are the learning rate, the two betas, epsilon, the weight decay and the step count.
#[pyfunction]
pub fn adamw_rows(
    native: &Tensors,
    tables: [Tensor; 3],
    positions: Tensor,
    gradient: Tensor,
    numbers: [f64; 6],
    maximize: bool,
    threads: usize,
) -> PyResult<bool> {
    let [lr, first, second, eps, weight_decay, step] = numbers;
    let adamw = AdamW { lr, betas: [first, second], eps, weight_decay, maximize, step };
    let form = |tensor| {
        let array = native.view(tensor)?;
        array.contiguous().map(|input| (input.dtype(), input.shape().to_vec()))
    };
    let stepped = || {
        let (dtype, shape) = form(&tables[0])?;
        let (rows, part) = rows_within(native, &shape, &positions)?;
        let fits = form(&gradient)? == (dtype, part)
            && tables
                .iter()
                .all(|table| form(table).is_some_and(|own| own == (dtype, shape.clone())));
        if !fits
            || !matches!(dtype, DType::F32 | DType::F64)
            || shape.contains(&0)
            || rows.is_empty()
        {
            return None;
        }
        native.exchange()?.overwrite(&tables, &gradient, |tables, g| {
            use bytemuck::{cast_slice, cast_slice_mut};
            compute(gradient.py(), threads, |ctx| match dtype {
                DType::F32 => {
                    adamw.descend::<f32>(ctx, &rows, cast_slice(g), tables.map(cast_slice_mut))
                }
                _ => adamw.descend::<f64>(ctx, &rows, cast_slice(g), tables.map(cast_slice_mut)),
            })
        })
    };
    stepped().transpose().map(|done| done.is_some())
}
