//! Whole Jacobians and Hessians, and products with a Hessian.

use sparsa_base::error::named;
use sparsa_base::{memory, shape};

use super::{Recording, grad, jvp};
use crate::{Result, Tensor, Tree, dtype};

/// The Jacobian, by one reverse pass for each element of the output.
///
/// `jacobian(f, x)?[i][j]` is the block for the `i`-th tensor of the output and the `j`-th of the
/// input, and has the shape of the first followed by that of the second. A sparse tensor counts by
/// its [values](crate::SparseTensor::values). All must be real: pass complex ones through
/// [`Tensor::view_as_real`].
///
/// ```
/// # use sparsa::{Tensor, jacobian};
/// let blocks = jacobian(|x| x.square(), &Tensor::new([1.0, 2.0])?)?;
/// assert_eq!(blocks[0][0].to_vec::<f64>()?, [2.0, 0.0, 0.0, 4.0]);
/// # Ok::<(), sparsa::Error>(())
/// ```
pub fn jacobian<X: Tree, Y: Tree>(
    f: impl FnOnce(&X) -> Result<Y>,
    input: &X,
) -> Result<Vec<Vec<Tensor>>> {
    Recording::of("jacobian", f, input)?.1.blocks("jacobian")
}

/// The [`jacobian`] of the gradient of `f`.
pub fn hessian<X: Tree>(
    f: impl FnOnce(&X) -> Result<Tensor>,
    input: &X,
) -> Result<Vec<Vec<Tensor>>> {
    Recording::of("hessian", |x| grad(f, x), input)?.1.blocks("hessian")
}

/// The Hessian of `f` times `vector`, by forward mode over reverse mode, at the cost of a few
/// gradients. `vector` is a tangent as for [`jvp`].
pub fn hvp<X: Tree>(
    f: impl FnOnce(&X) -> Result<Tensor>,
    input: &X,
    vector: &impl Tree,
) -> Result<X> {
    Ok(jvp(|x| grad(f, x), input, vector)?.1)
}

impl Recording {
    fn blocks(&self, name: &'static str) -> Result<Vec<Vec<Tensor>>> {
        let inputs = || self.inputs.iter().map(|(_, input)| input);
        named(name, || {
            inputs().chain(self.outputs.values()).try_for_each(|x| dtype::need_real(x.dtype()))?;
            let height: f64 = self.outputs.values().map(|y| shape::volume(y.shape())).sum();
            memory::check(height, inputs().map(|x| x.numel() * x.dtype().size()).sum())
        })?;
        self.outputs.values().enumerate().map(|(number, y)| self.block_row(number, y)).collect()
    }

    fn block_row(&self, number: usize, output: &Tensor) -> Result<Vec<Tensor>> {
        let positions =
            Tensor::arange(output.numel(), crate::DType::I64)?.reshaped(output.shape())?;
        let mut rows = vec![Vec::new(); self.inputs.len()];
        for position in 0..output.numel() as i64 {
            let mut seeds = vec![None; self.nodes.len()];
            seeds[number] = Some(positions.eq(position)?.to_dtype(output.dtype())?);
            rows.iter_mut().zip(self.pull(seeds)?).for_each(|(rows, row)| rows.push(row));
        }
        let blocks = rows.iter().zip(&self.inputs).map(|(rows, (_, input))| {
            let shape = [output.shape(), input.shape()].concat();
            match rows.is_empty() {
                true => Tensor::zeros(&shape, input.dtype()),
                false => Tensor::stack(rows, 0)?.reshaped(&shape),
            }
        });
        blocks.collect()
    }
}
