//! Limited-memory BFGS, with a line search for the strong Wolfe conditions.

use std::collections::VecDeque;

use sparsa_base::error::named;
use sparsa_base::typing::{Kind, kind};

use crate::setting::need_below;
use crate::transform::Flat;
use crate::{DType, Error, Result, Tensor, Tree, value_and_grad};

/// The part of the promised decrease that a step must reach, and the part of the slope that it may leave.
const WOLFE: [f64; 2] = [1e-4, 0.9];
/// The most evaluations of one line search.
const TRIALS: usize = 40;

/// L-BFGS, for a smooth function without noise. It is not differentiable itself.
///
/// A step that makes the function infinite or NaN is shortened, so
/// [`OnFailure::Nan`](crate::linalg::OnFailure::Nan) keeps it among matrices that can be factorised.
///
/// ```
/// # use sparsa::{Tensor, optim::Lbfgs};
/// let (mut w, target) = (Tensor::new([0.0, 0.0])?, Tensor::new([1.0, -1.0])?);
/// let minimum = Lbfgs::new().minimize(|w| w.mse_loss(&target), &mut w)?;
/// assert!(minimum.converged && minimum.value < 1e-12);
/// # Ok::<(), sparsa::Error>(())
/// ```
#[derive(Debug, Clone, Copy)]
pub struct Lbfgs {
    history: usize,
    maxiter: usize,
    tolerance: f64,
}

/// How far [`Lbfgs::minimize`] got.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Minimum {
    /// The value of the function.
    pub value: f64,
    /// The largest magnitude in its gradient.
    pub gradient: f64,
    /// Whether that is within the tolerance. If not, the steps ran out, or rounding hid any further decrease.
    pub converged: bool,
    /// How many steps were taken.
    pub iterations: usize,
    /// How often the function and its gradient were evaluated.
    pub evaluations: usize,
}

/// All parameters as one real vector, with the function and its gradient there.
#[derive(Clone)]
struct Point {
    x: Vec<f64>,
    value: f64,
    gradient: Vec<f64>,
}

fn dot(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(left, right)| left * right).sum()
}

fn moved(x: &[f64], step: f64, direction: &[f64]) -> Vec<f64> {
    x.iter().zip(direction).map(|(x, direction)| x + step * direction).collect()
}

/// The real numbers of a leaf, unless it has no derivative.
fn parts(leaf: &Tensor) -> Result<Option<Tensor>> {
    match kind(leaf.dtype()) {
        Kind::Complex => leaf.detach().view_as_real().map(Some),
        own => Ok((own == Kind::Real).then(|| leaf.detach())),
    }
}

fn packed(tree: &impl Tree) -> Result<Vec<f64>> {
    let mut numbers = Vec::new();
    for leaf in Flat::of(tree)?.values() {
        parts(leaf)?.into_iter().try_for_each(|parts| {
            parts.to_dtype(DType::F64)?.to_vec::<f64>().map(|own| numbers.extend(own))
        })?;
    }
    Ok(numbers)
}

fn unpacked<P: Tree>(like: &P, mut numbers: &[f64]) -> Result<P> {
    let flat = Flat::of(like)?;
    let leaves = flat.values().map(|leaf| {
        let Some(parts) = parts(leaf)? else { return Ok(leaf.clone()) };
        let own = Tensor::from_slice(
            numbers.split_off(..parts.numel()).unwrap_or_default(),
            parts.shape(),
        )?
        .to_dtype(parts.dtype())?;
        let own = if leaf.dtype().is_complex() { own.view_as_complex()? } else { own };
        Ok(if leaf.is_leaf() { own.new_leaf() } else { own })
    });
    Ok(Flat::rebuild(like, leaves.collect::<Result<_>>()?))
}

/// A point along `direction` that meets the conditions, or else the lowest that was found, if any is lower.
fn searched(
    start: &Point,
    direction: &[f64],
    mut step: f64,
    evaluate: &mut dyn FnMut(Vec<f64>) -> Result<Point>,
) -> Result<Option<Point>> {
    let initial = dot(&start.gradient, direction);
    // Each end of the bracket is a step, with the value and the slope there.
    let (mut low, mut high, mut best) = ([0.0, start.value, initial], None::<[f64; 3]>, None);
    for _ in 0..TRIALS {
        let point = evaluate(moved(&start.x, step, direction))?;
        let own = [step, point.value, dot(&point.gradient, direction)];
        if !(own[1].is_finite()
            && own[2].is_finite()
            && own[1] <= (start.value + WOLFE[0] * step * initial).min(low[1]))
        {
            high = Some(own);
        } else if own[2].abs() <= -WOLFE[1] * initial {
            return Ok(Some(point));
        } else {
            high = if own[2] * (step - low[0]) >= 0.0 { Some(low) } else { high };
            (low, best) = (own, Some(point));
        }
        step = high.map_or(4.0 * step, |high| {
            // The minimum of the parabola through both values and the slope at the low end.
            let (width, fall) = (high[0] - low[0], -low[2] * (high[0] - low[0]));
            let part = 0.5 * fall / (high[1] - low[1] + fall);
            low[0] + width * if part.is_nan() { 0.25 } else { part.clamp(0.1, 0.9) }
        });
    }
    Ok(best.filter(|best| best.value < start.value))
}

impl Default for Lbfgs {
    fn default() -> Self {
        Self::new()
    }
}

impl Lbfgs {
    /// The defaults.
    pub const fn new() -> Self {
        Self { history: 10, maxiter: 1000, tolerance: 1e-7 }
    }

    /// How many steps it remembers. The default is 10.
    #[must_use]
    pub const fn history(self, history: usize) -> Self {
        Self { history, ..self }
    }

    /// The most steps. The default is 1000.
    #[must_use]
    pub const fn maxiter(self, maxiter: usize) -> Self {
        Self { maxiter, ..self }
    }

    /// It ends once no element of the gradient is larger than this. The default is 1e-7.
    #[must_use]
    pub const fn tolerance(self, tolerance: f64) -> Self {
        Self { tolerance, ..self }
    }

    /// Moves `parameters` to a local minimum of the real scalar `f`. After an error of `f` they are at the last
    /// step that was taken.
    pub fn minimize<P: Tree>(
        &self,
        mut f: impl FnMut(&P) -> Result<Tensor>,
        parameters: &mut P,
    ) -> Result<Minimum> {
        const NAME: &str = "Lbfgs::minimize";
        let x = named(NAME, || {
            need_below("tolerance", self.tolerance, f64::INFINITY)?;
            Flat::of(parameters)?.values().try_for_each(Tensor::need_no_transform)?;
            packed(parameters)
        })?;
        let (like, mut evaluations) = (unpacked(parameters, &x)?, 0);
        let mut evaluate = |x: Vec<f64>| {
            evaluations += 1;
            let (value, gradient) = value_and_grad(&mut f, &unpacked(&like, &x)?)?;
            Ok(Point {
                x,
                value: value.to_dtype(DType::F64)?.item()?,
                gradient: packed(&gradient)?,
            })
        };
        let (mut point, mut pairs, mut iterations) =
            (evaluate(x)?, VecDeque::<[Vec<f64>; 2]>::new(), 0);
        if !(point.value.is_finite() && point.gradient.iter().all(|slope| slope.is_finite())) {
            return Err(Error::value(
                "the function at the start",
                point.value,
                "it and its gradient must be finite",
            )
            .during(NAME));
        }
        let largest =
            |point: &Point| point.gradient.iter().fold(0.0, |most, slope| slope.abs().max(most));
        while largest(&point) > self.tolerance && iterations < self.maxiter {
            let mut direction: Vec<_> = point.gradient.iter().map(|slope| -slope).collect();
            let mut weights = Vec::new();
            for [step, change] in pairs.iter().rev() {
                weights.push(dot(step, &direction) / dot(step, change));
                direction = moved(&direction, -weights[weights.len() - 1], change);
            }
            let scale =
                pairs.back().map_or(1.0, |[step, change]| dot(step, change) / dot(change, change));
            direction.iter_mut().for_each(|own| *own *= scale);
            for ([step, change], weight) in pairs.iter().zip(weights.into_iter().rev()) {
                direction =
                    moved(&direction, weight - dot(change, &direction) / dot(step, change), step);
            }
            let first = if pairs.is_empty() {
                dot(&direction, &direction).sqrt().recip().min(1.0)
            } else {
                1.0
            };
            let Some(next) = searched(&point, &direction, first, &mut evaluate)? else {
                if std::mem::take(&mut pairs).is_empty() {
                    break;
                }
                continue;
            };
            let pair =
                [moved(&next.x, -1.0, &point.x), moved(&next.gradient, -1.0, &point.gradient)];
            if dot(&pair[0], &pair[1]) > 0.0 {
                pairs.push_back(pair);
                pairs.drain(..pairs.len().saturating_sub(self.history));
            }
            (*parameters, point, iterations) = (unpacked(&like, &next.x)?, next, iterations + 1);
        }
        let gradient = largest(&point);
        Ok(Minimum {
            value: point.value,
            gradient,
            converged: gradient <= self.tolerance,
            iterations,
            evaluations,
        })
    }
}
