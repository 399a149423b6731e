//! Checking derivatives against finite differences.

use sparsa_core::error::named;

use super::{Flat, differentiable, jvp, vjp};
use crate::dtype::{self, is_differentiable};
use crate::setting::need_below;
use crate::{Complex64, DType, Error, Result, Rng, Tensor, Tree, no_grad};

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
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Gradcheck {
    /// The highest order to check, from 1 to 8; 2 by default.
    pub order: usize,
    /// Whether to check forward mode; true by default.
    pub forward: bool,
    /// Whether to check reverse mode; true by default.
    pub reverse: bool,
    /// The step of the differences; 1e-6 by default.
    pub step: f64,
    /// The error allowed in any number; 1e-6 by default.
    pub atol: f64,
    /// The further error allowed for each unit of its size; 1e-5 by default.
    pub rtol: f64,
    /// The seed of the directions; 0 by default.
    pub seed: u64,
}

impl Default for Gradcheck {
    fn default() -> Self {
        Self { order: 2, forward: true, reverse: true, step: 1e-6, atol: 1e-6, rtol: 1e-5, seed: 0 }
    }
}

type Function<'a> = &'a dyn Fn(&Vec<Tensor>) -> Result<Vec<Tensor>>;

/// Each order costs several times the one before, and takes more stack.
const HIGHEST_ORDER: usize = 8;

fn refused(error: Error) -> Error {
    error.during("gradcheck")
}

impl Gradcheck {
    /// Checks `f` at `input`. A disagreement is an
    /// [`ErrorKind::Gradcheck`](crate::ErrorKind::Gradcheck).
    pub fn run<X: Tree, Y: Tree>(&self, f: impl Fn(&X) -> Result<Y>, input: &X) -> Result<()> {
        let outputs = |x: &X| f(x).and_then(|y| named("gradcheck", || Flat::of(&y)));
        let flat = differentiable("gradcheck", input)?;
        no_grad(|| self.run_flat(&|x| outputs(&Flat::rebuild(input, x.to_vec())), &flat))
    }

    fn run_flat(&self, f: &dyn Fn(&[Tensor]) -> Result<Flat>, input: &Flat) -> Result<()> {
        let x: Vec<_> = input.values().map(Tensor::detach).collect();
        if let Some(coarse) = x.iter().find(|x| dtype::real(x.dtype()) != DType::F64) {
            let expected = "finite differences need float64 or complex128";
            return Err(refused(Error::dtype("an input", coarse.dtype(), expected)));
        }
        self.check_settings().map_err(refused)?;
        let forms = |outputs: &Flat| outputs.leaves.iter().map(|y| y.planned()).collect::<Vec<_>>();
        let usual = forms(&f(&x)?);
        let values = |x: &Vec<Tensor>| {
            let outputs = f(x)?;
            if forms(&outputs) != usual {
                return Err(refused(Error::no_derivative(
                    "an output's pattern changes near the input",
                )));
            }
            Ok(outputs.values().filter(|y| is_differentiable(y.dtype())).cloned().collect())
        };
        self.check(&values, &x, self.order, "", &mut Rng::new(self.seed))
    }

    fn check_settings(&self) -> Result<()> {
        if !(1..=HIGHEST_ORDER).contains(&self.order) {
            let expected = format!("it must be from 1 to {HIGHEST_ORDER}");
            return Err(Error::value("order", self.order, expected));
        }
        if !(self.forward || self.reverse) {
            return Err(Error::value("the check", "empty", "a mode is needed"));
        }
        if !(self.step > 0.0 && self.step.is_finite()) {
            return Err(Error::value("step", self.step, "it must be positive and finite"));
        }
        need_below("atol", self.atol, f64::INFINITY)?;
        need_below("rtol", self.rtol, f64::INFINITY)
    }

    /// `inner` names the modes by which `f` came from the user's function.
    fn check(
        &self,
        f: Function,
        x: &Vec<Tensor>,
        order: usize,
        inner: &str,
        rng: &mut Rng,
    ) -> Result<()> {
        let mut like = |tensors: &[Tensor]| -> Result<Vec<_>> {
            tensors.iter().map(|tensor| rng.normal(tensor.shape(), tensor.dtype())).collect()
        };
        let (directions, cotangents) = (like(x)?, like(&f(x)?)?);
        let gradients = self.reverse.then(|| vjp(f, x)?.1.apply(&cotangents)).transpose()?;
        for (input, direction) in directions.iter().enumerate() {
            let label = |mode: &str| format!("{mode}{inner} mode for input {input}");
            let slopes = self.differences(f, x, input, direction)?;
            if self.forward {
                let tangent: Vec<_> =
                    (0..x.len()).map(|k| (k == input).then(|| direction.clone())).collect();
                for (found, expected) in jvp(f, x, &tangent)?.1.iter().zip(&slopes) {
                    for (found, expected) in parts(found)?.into_iter().zip(parts(expected)?) {
                        self.compare(found, expected, || label("forward"))?;
                    }
                }
            }
            if let Some(gradients) = &gradients {
                let terms =
                    cotangents.iter().zip(&slopes).map(|(w, slope)| inner_product(w, slope));
                let found = inner_product(&gradients[input], direction)?;
                self.compare(found, terms.sum::<Result<f64>>()?, || label("reverse"))?;
            }
        }
        // Tangents and cotangents join the inputs: a rule must be differentiable in them as well.
        let split = |all: &Vec<Tensor>| (all[..x.len()].to_vec(), all[x.len()..].to_vec());
        if order > 1 && self.forward {
            let derivative = |all: &Vec<Tensor>| Ok(jvp(f, &split(all).0, &split(all).1)?.1);
            let (all, inner) = ([&x[..], &directions].concat(), format!("-over-forward{inner}"));
            self.check(&derivative, &all, order - 1, &inner, rng)?;
        }
        if order > 1 && self.reverse {
            let derivative = |all: &Vec<Tensor>| vjp(f, &split(all).0)?.1.apply(&split(all).1);
            let (all, inner) = ([&x[..], &cotangents].concat(), format!("-over-reverse{inner}"));
            self.check(&derivative, &all, order - 1, &inner, rng)?;
        }
        Ok(())
    }

    fn differences(
        &self,
        f: Function,
        x: &[Tensor],
        input: usize,
        direction: &Tensor,
    ) -> Result<Vec<Tensor>> {
        let moved = |step: f64| {
            let mut x = x.to_vec();
            x[input] = x[input].add(direction.mul(step)?)?;
            f(&x)
        };
        // An output that stays infinite has not moved.
        let slope = |(ahead, behind): (Tensor, Tensor)| {
            ahead.eq(&behind)?.if_else(0, ahead.sub(behind)?.div(2.0 * self.step)?)
        };
        moved(self.step)?.into_iter().zip(moved(-self.step)?).map(slope).collect()
    }

    fn compare(&self, found: f64, expected: f64, check: impl Fn() -> String) -> Result<()> {
        if expected.is_finite()
            && (found - expected).abs() <= self.atol + self.rtol * expected.abs()
        {
            return Ok(());
        }
        Err(refused(Error::gradcheck(check(), found, expected)))
    }
}

/// The real and imaginary part of each element.
fn parts(tensor: &Tensor) -> Result<Vec<f64>> {
    Ok(tensor.to_vec::<Complex64>()?.into_iter().flat_map(|z| [z.re, z.im]).collect())
}

fn inner_product(left: &Tensor, right: &Tensor) -> Result<f64> {
    Ok(parts(left)?.into_iter().zip(parts(right)?).map(|(x, y)| x * y).sum())
}
