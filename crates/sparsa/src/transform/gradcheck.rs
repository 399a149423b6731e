//! Checking derivatives against finite differences.

use std::slice;

use sparsa_base::error::named;

use super::{Flat, differentiable, jvp, vjp};
use crate::dtype::is_differentiable;
use crate::linalg::SolverError;
use crate::setting::need_below;
use crate::{Complex64, DType, Error, ErrorKind, Result, Rng, Tensor, Tree, dtype, no_grad};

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

/// Multiples of the step to try where it finds a disagreement. Long ones escape the rounding in a
/// function, and short ones its curvature.
const OTHER_STEPS: [f64; 5] = [1e1, 1e2, 1e3, 1e-1, 1e-2];

fn refused(error: Error) -> Error {
    error.during("gradcheck")
}

impl Gradcheck {
    /// Checks `f` at `input`. A disagreement is an
    /// [`ErrorKind::Gradcheck`].
    pub fn run<X: Tree, Y: Tree>(&self, f: impl Fn(&X) -> Result<Y>, input: &X) -> Result<()> {
        let outputs = |x: &X| f(x).and_then(|y| named("gradcheck", || Flat::of(&y)));
        let flat = differentiable("gradcheck", input)?;
        no_grad(|| self.run_flat(&|x| outputs(&Flat::rebuild(input, x.to_vec())), &flat))
    }

    fn run_flat(&self, f: &dyn Fn(&[Tensor]) -> Result<Flat>, input: &Flat) -> Result<()> {
        let x: Vec<_> = input.values().map(Tensor::detach).collect();
        need_double("an input", x.iter())?;
        self.check_settings().map_err(refused)?;
        let forms = |outputs: &Flat| outputs.leaves.iter().map(|y| y.planned()).collect::<Vec<_>>();
        let output = f(&x)?;
        let usual = forms(&output);
        let values = |x: &Vec<Tensor>| {
            let outputs = f(x)?;
            if forms(&outputs) != usual {
                return Err(refused(Error::no_derivative(
                    "an output's pattern changes near the input",
                )));
            }
            Ok(outputs.values().filter(|y| is_differentiable(y.dtype())).cloned().collect())
        };
        let verdict = self.check(&values, &x, self.order, "", &mut Rng::new(self.seed));
        if verdict.as_ref().is_err_and(|error| matches!(error.kind(), ErrorKind::Gradcheck { .. }))
        {
            need_double("an output", output.values().filter(|y| is_differentiable(y.dtype())))?;
        }
        verdict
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
        let weights = parts(&cotangents)?;
        for (input, direction) in directions.iter().enumerate() {
            let label = |mode: &str| format!("{mode}{inner} mode for input {input}");
            let mut claims = Vec::new();
            if self.forward {
                let tangent: Vec<_> =
                    (0..x.len()).map(|k| (k == input).then(|| direction.clone())).collect();
                let found = parts(&jvp(f, x, &tangent)?.1)?.into_iter();
                claims.extend(found.enumerate().map(|(k, found)| (Claim::Element(k), found)));
            }
            if let Some(gradients) = &gradients {
                let [gradient, direction] = [&gradients[input], direction].map(slice::from_ref);
                let found = inner_product(&parts(gradient)?, &parts(direction)?);
                claims.push((Claim::Projection(&weights), found));
            }
            self.confirm(claims, |step| differences(f, x, input, direction, step), label)?;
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

    /// Fails unless each claimed slope agrees with `differences` at some step.
    fn confirm(
        &self,
        mut claims: Vec<(Claim, f64)>,
        differences: impl Fn(f64) -> Result<Differences>,
        label: impl Fn(&str) -> String,
    ) -> Result<()> {
        let allowed = |expected: f64| self.atol + self.rtol * expected.abs();
        let agree = |found: f64, expected: f64| {
            expected.is_finite() && (found - expected).abs() <= allowed(expected)
        };
        let first = differences(self.step).map_err(off_hermitian)?;
        claims.retain(|(claim, found)| !agree(*found, claim.slope(&first)));
        for factor in OTHER_STEPS {
            if claims.is_empty() {
                break;
            }
            // Such a step may leave the function's domain, and then says nothing.
            let [Ok(near), Ok(far)] = [1.0, 2.0].map(|k| differences(k * factor * self.step))
            else {
                continue;
            };
            claims.retain(|(claim, found)| {
                // Richardson's extrapolation cancels the error of second order.
                let expected = (4.0 * claim.slope(&near) - claim.slope(&far)) / 3.0;
                !(agree(*found, expected) && claim.resolution(&near) <= allowed(expected))
            });
        }
        let Some((claim, found)) = claims.first() else { return Ok(()) };
        let mode = if matches!(claim, Claim::Element(_)) { "forward" } else { "reverse" };
        Err(refused(Error::gradcheck(label(mode), *found, claim.slope(&first))))
    }
}

/// The central differences of all outputs at one step.
struct Differences {
    slopes: Vec<f64>,
    /// The least slope that rounding each output lets one see.
    resolutions: Vec<f64>,
}

/// What a mode gives the slope of.
enum Claim<'a> {
    /// One number of the outputs.
    Element(usize),
    /// Their inner product with these weights.
    Projection(&'a [f64]),
}

impl Claim<'_> {
    fn slope(&self, differences: &Differences) -> f64 {
        match *self {
            Self::Element(k) => differences.slopes[k],
            Self::Projection(weights) => inner_product(weights, &differences.slopes),
        }
    }

    fn resolution(&self, Differences { resolutions, .. }: &Differences) -> f64 {
        match *self {
            Self::Element(k) => resolutions[k],
            Self::Projection(weights) => {
                weights.iter().zip(resolutions).map(|(w, each)| w * each).fold(0.0, f64::hypot)
            }
        }
    }
}

fn differences(
    f: Function,
    x: &[Tensor],
    input: usize,
    direction: &Tensor,
    step: f64,
) -> Result<Differences> {
    let moved = |step: f64| {
        let mut x = x.to_vec();
        x[input] = x[input].add(direction.mul(step)?)?;
        parts(&f(&x)?)
    };
    let difference = |(ahead, behind): (f64, f64)| match ahead == behind && ahead.is_infinite() {
        // An output that stays infinite has not moved.
        true => (0.0, 0.0),
        false => ((ahead - behind) / (2.0 * step), f64::EPSILON * ahead.abs() / (4.0 * step)),
    };
    let (slopes, resolutions) = moved(step)?.into_iter().zip(moved(-step)?).map(difference).unzip();
    Ok(Differences { slopes, resolutions })
}

/// Explains a solver's refusal of a moved input, when it took the input itself.
fn off_hermitian(error: Error) -> Error {
    let ErrorKind::Solver(SolverError::NotHermitian { .. }) = error.kind() else { return error };
    let expected = "the function needs a Hermitian matrix; make it pass (A + Aᴴ) / 2 to the solver, \
                    or check with the method lu";
    refused(Error::value("each entry of the input", "moved on its own", expected))
}

fn need_double<'a>(
    argument: &'static str,
    mut tensors: impl Iterator<Item = &'a Tensor>,
) -> Result<()> {
    let Some(coarse) = tensors.find(|x| dtype::real(x.dtype()) != DType::F64) else {
        return Ok(());
    };
    let expected = "finite differences need float64 or complex128; convert the inputs with \
                    `to_dtype`, and keep that precision in the function";
    Err(refused(Error::dtype(argument, coarse.dtype(), expected)))
}

/// The real and imaginary part of each element.
fn parts(tensors: &[Tensor]) -> Result<Vec<f64>> {
    let elements = tensors.iter().map(Tensor::to_vec::<Complex64>).collect::<Result<Vec<_>>>()?;
    Ok(elements.into_iter().flatten().flat_map(|z| [z.re, z.im]).collect())
}

fn inner_product(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(x, y)| x * y).sum()
}
