//! Checking derivatives against finite differences. The core decides, and this evaluates the function.

use sparsa_base::error::{SolverError, named};
use sparsa_base::structure::Operand;
use sparsa_core::gradcheck::{self, Array, Derivative, Failure, Function, Leaf, Settings};

use super::{Flat, differentiable, jvp, vjp};
use crate::dtype::is_differentiable;
use crate::{Complex64, Error, ErrorKind, Result, Tensor, Tree, no_grad};

/// Checks the first and second derivatives of `f` at `input`, in forward and reverse mode and every
/// mix of them. See [`Gradcheck`] for the method and its settings.
///
/// ```
/// # use sparsa::{Layout, Tensor, gradcheck};
/// let a = Tensor::new([[0.0, 2.0], [3.0, 4.0]])?.to_sparse(Layout::Csr)?;
/// gradcheck(|a| a.matmul(a)?.softmax(1), &a)?;
/// assert!(gradcheck(|a| a.mul(a.detach()), &a).is_err());
/// # Ok::<(), sparsa::Error>(())
/// ```
pub fn gradcheck<X: Tree, Y: Tree>(f: impl Fn(&X) -> Result<Y>, input: &X) -> Result<()> {
    Gradcheck::default().run(f, input)
}

/// The settings of a gradient check. Change the fields of the default.
///
/// Each tensor of the input is moved along a random direction. The central difference is compared
/// with forward mode element by element, and with reverse mode through a random cotangent. Higher
/// orders check both derivative functions in the same way. Inputs must be `f64` or complex128. A
/// sparse tensor counts by its stored values, and the patterns of the output must not change.
///
/// No one step suits every function. A number that disagrees is compared again, to the same
/// tolerance, with differences of fourth order at steps from a hundredth to a thousand times as
/// long. It passes if it agrees at a step that is not lost in the rounding of the output.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Gradcheck {
    /// The highest order to check, from 1 to 8; 2 by default.
    pub order: usize,
    /// Whether to check forward mode; true by default.
    pub forward: bool,
    /// Whether to check reverse mode; true by default.
    pub reverse: bool,
    /// The first step of the differences; 1e-6 by default.
    pub step: f64,
    /// The error allowed in any number; 1e-6 by default. At the default, outputs and slopes that are much
    /// smaller than 1 are held to less, down to 1e-9.
    pub atol: f64,
    /// The further error allowed for each unit of a number's size; 1e-5 by default.
    pub rtol: f64,
    /// The seed of the directions; 0 by default.
    pub seed: u64,
}

impl Default for Gradcheck {
    fn default() -> Self {
        let Settings { order, forward, reverse, step, atol, rtol, seed, .. } = Settings::default();
        Self { order, forward, reverse, step, atol, rtol, seed }
    }
}

impl Gradcheck {
    /// Checks `f` at `input`. A disagreement is an [`ErrorKind::Gradcheck`].
    pub fn run<X: Tree, Y: Tree>(&self, f: impl Fn(&X) -> Result<Y>, input: &X) -> Result<()> {
        let outputs = |x: &X| f(x).and_then(|y| named("gradcheck", || Flat::of(&y)));
        let flat = differentiable("gradcheck", input)?;
        no_grad(|| self.run_flat(&|x| outputs(&Flat::rebuild(input, x.to_vec())), &flat))
    }

    fn run_flat(&self, f: &dyn Fn(&[Tensor]) -> Result<Flat>, input: &Flat) -> Result<()> {
        let Self { order, forward, reverse, step, atol, rtol, seed } = *self;
        let accepts_single_precision = false;
        let settings =
            Settings { order, forward, reverse, step, atol, rtol, seed, accepts_single_precision };
        let inputs: Vec<_> = input.values().map(Tensor::detach).collect();
        let output = f(&inputs)?;
        let outputs = differentiable_values(&output);
        let point = inputs.iter().map(numbers).collect::<Result<_>>()?;
        let (structures, leaves) = (structures(&output), [&inputs[..], &outputs].concat());
        let [inputs, outputs] =
            [inputs, outputs].map(|all| all.iter().map(leaf).collect::<Vec<_>>());
        gradcheck::check(
            &mut Checked { f, structures, leaves },
            &settings,
            point,
            &inputs,
            &outputs,
        )
    }
}

/// The user's function, on flat lists of tensors.
struct Checked<'a> {
    f: &'a dyn Fn(&[Tensor]) -> Result<Flat>,
    /// The shapes and patterns of its outputs at the start.
    structures: Vec<Operand>,
    /// Its inputs and differentiable outputs at the start.
    leaves: Vec<Tensor>,
}

impl Checked<'_> {
    fn derived(
        &self,
        derivatives: &[Derivative],
        arguments: &[Option<Tensor>],
    ) -> Result<Vec<Tensor>> {
        let (primals, seeds) =
            arguments.split_at(derivatives.last().map_or(arguments.len(), |last| last.inputs));
        let (primals, seeds) = (Vec::from_iter(primals.iter().flatten().cloned()), seeds.to_vec());
        let Some((last, inner)) = derivatives.split_last() else {
            let output = (self.f)(&primals)?;
            return match structures(&output) == self.structures {
                true => Ok(differentiable_values(&output)),
                false => Err(gradcheck::pattern_changed()),
            };
        };
        let g = |x: &Vec<Tensor>| self.derived(inner, &Vec::from_iter(x.iter().cloned().map(Some)));
        if last.reverse {
            vjp(g, &primals)?.1.apply(&seeds)
        } else {
            Ok(jvp(g, &primals, &seeds)?.1)
        }
    }

    fn tensor(&self, array: &Array) -> Result<Tensor> {
        let like = &self.leaves[array.like];
        let wide = match like.dtype().is_complex() {
            true => {
                Tensor::from_slice::<Complex64>(bytemuck::cast_slice(&array.numbers), like.shape())
            }
            false => Tensor::from_slice(&array.numbers, like.shape()),
        };
        wide?.to_dtype(like.dtype())
    }
}

impl Function for Checked<'_> {
    type Error = Error;

    fn evaluate(
        &mut self,
        derivatives: &[Derivative],
        arguments: &[Option<&Array>],
    ) -> Result<Vec<f64>> {
        let tensors =
            arguments.iter().map(|array| array.map(|array| self.tensor(array)).transpose());
        let outputs = self.derived(derivatives, &tensors.collect::<Result<Vec<_>>>()?)?;
        Ok(outputs.iter().map(numbers).collect::<Result<Vec<_>>>()?.concat())
    }

    fn failure(&self, error: &Error) -> Failure {
        match error.kind() {
            ErrorKind::Solver(SolverError::NotHermitian { .. }) => Failure::NotHermitian,
            ErrorKind::Interrupted | ErrorKind::Memory { .. } => Failure::Fatal,
            _ => Failure::Domain,
        }
    }

    fn error(&self, error: Error) -> Error {
        error
    }
}

fn structures(output: &Flat) -> Vec<Operand> {
    output.leaves.iter().map(|leaf| leaf.planned()).collect()
}

fn differentiable_values(output: &Flat) -> Vec<Tensor> {
    output.values().filter(|y| is_differentiable(y.dtype())).cloned().collect()
}

fn leaf(tensor: &Tensor) -> Leaf {
    let dtype = tensor.dtype();
    Leaf { dtype, len: tensor.numel() * if dtype.is_complex() { 2 } else { 1 } }
}

/// The elements of a tensor, with two numbers for a complex one.
fn numbers(tensor: &Tensor) -> Result<Vec<f64>> {
    match tensor.dtype().is_complex() {
        true => Ok(bytemuck::cast_slice(&tensor.to_vec::<Complex64>()?).to_vec()),
        false => tensor.to_vec(),
    }
}
