//! A few eigenpairs of Hermitian matrices, and singular triplets. They are computed in double precision.

mod beside;
mod clusters;
mod lanczos;
mod pairs;
mod pencil;
mod repeated;
mod residual;
mod singular;

use std::str::FromStr;
use std::sync::Arc;

use clusters::Clusters;
use pairs::Pairs;
pub(crate) use repeated::{Repeated, separated};
use sparsa_base::array::{Input, Output};
use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::error::{Error, Result, SolverError, named};
use sparsa_base::executor::Context;
use sparsa_base::{memory, shape};
use sparsa_core::dense::over_members;
use sparsa_core::field::{Field, scramble, with_field};
use sparsa_core::primitive::product::Product;
use sparsa_core::program::{Residuals, State};

use crate::solver::Solver;
use crate::vectors::copy;

/// Which eigenvalues are wanted. With a shift `σ`, it is said of `1 / (λ − σ)`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Which {
    /// Those of the largest magnitude; with a shift, the nearest to it.
    #[default]
    LargestMagnitude,
    /// The greatest.
    Largest,
    /// The least.
    Smallest,
    /// Those nearest to zero.
    SmallestMagnitude,
}

impl FromStr for Which {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "LM" => Ok(Self::LargestMagnitude),
            "LA" => Ok(Self::Largest),
            "SA" => Ok(Self::Smallest),
            "SM" => Ok(Self::SmallestMagnitude),
            _ => Err(Error::value("which", format!("{name:?}"), "it must be LM, LA, SA or SM")),
        }
    }
}

/// Which eigenvalues of an operator are best.
#[derive(Debug, Clone, Copy)]
enum End {
    Largest,
    Smallest,
    /// The farthest from this number.
    Magnitude(f64),
}

impl End {
    /// It is greater for a better eigenvalue.
    fn key(self, value: f64) -> f64 {
        match self {
            Self::Largest => value,
            Self::Smallest => -value,
            Self::Magnitude(centre) => (value - centre).abs(),
        }
    }

    /// The places of the values, with the best first.
    fn ranked(self, values: &[f64]) -> Vec<usize> {
        let mut order: Vec<_> = (0..values.len()).collect();
        order.sort_by(|&a, &b| self.key(values[b]).total_cmp(&self.key(values[a])));
        order
    }

    /// Where the key is `bar`, each with the sign of the direction in which it rises.
    fn edges(self, bar: f64) -> Vec<(f64, f64)> {
        match self {
            Self::Largest => vec![(bar, 1.0)],
            Self::Smallest => vec![(-bar, -1.0)],
            Self::Magnitude(centre) => vec![(centre + bar, 1.0), (centre - bar, -1.0)],
        }
    }
}

/// How well an eigenvalue and its vector are known.
#[derive(Debug, Clone, Copy)]
struct Accuracy {
    /// The norm of the residual, apart from rounding.
    residual: f64,
    /// The size of the terms that make up the value.
    size: f64,
}

impl Accuracy {
    /// How far the computed copies of a repeated eigenvalue may differ.
    fn rounding(self) -> f64 {
        128.0 * f64::EPSILON * self.size
    }

    /// The gap to another eigenvalue below which fewer than three digits of the vector are known.
    fn unresolved(self) -> f64 {
        1e3 * (self.residual + f64::EPSILON * self.size)
    }
}

fn unresolved(member: Option<usize>) -> Error {
    let advice = "some are lost in the rounding of far larger entries; ask for fewer, scale the matrix, or give eigsh a sigma near them";
    SolverError::Unresolved { member, subject: "the wanted values", advice }.into()
}

/// Positive weights that look random. Each vector is turned so that its weighted sum is positive, which
/// unlike the sign of its largest element does not jump in a symmetric problem.
pub(crate) fn gauge(order: usize) -> Result<Vec<f64>> {
    let mut weights = memory::zeroed::<f64>(order)?;
    scramble(&mut weights);
    weights.iter_mut().for_each(|weight| *weight = weight.abs());
    Ok(weights)
}

fn no_derivative(is_cut: bool) -> Error {
    Error::no_derivative(match is_cut {
        true => {
            "an eigenvalue is repeated beyond the k that were asked for, or a singular value is zero; choose k so that it takes all or none of equal values"
        }
        false => {
            "a value is repeated, or nearly so for this dtype, and the function or this order of its derivative tells the equal ones apart; use their sum, the subspace of their vectors, or float64"
        }
    })
}

/// What is asked of each matrix.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Request {
    /// How many pairs.
    pub k: usize,
    /// Which.
    pub which: Which,
    /// The shift.
    pub sigma: Option<f64>,
    /// It fails after this many products. By default 20 for each row, and at least 10,000.
    pub maxiter: Option<usize>,
    /// Whether `M` is not the identity.
    pub generalized: bool,
    /// The rows of `B`, if the matrix is `[0 B; Bᴴ 0]`.
    pub singular: Option<usize>,
}

impl Request {
    /// The most products or solves for a matrix of this `order`.
    fn most_steps(&self, order: usize) -> usize {
        self.maxiter.unwrap_or(order.saturating_mul(20).max(10_000))
    }

    /// Refuses a `k` that is not between 1 and `most`.
    pub(crate) fn checked(self, most: usize) -> Result<Self> {
        if (1..=most).contains(&self.k) {
            Ok(self)
        } else {
            Err(Error::value("k", self.k, format!("it must lie between 1 and {most}")))
        }
    }
}

/// The eigenproblems on one pattern. Its first inputs are the values of `A` and of `M`, in one shape.
#[derive(Debug, Clone)]
pub(crate) struct Eigen {
    pub solver: Arc<Solver>,
    pub request: Request,
}

/// The pairs of every matrix of some values: the state that they hand to their derivatives.
struct Spectra<T: Field> {
    key: (u64, Request),
    values: [Vec<T>; 2],
    /// None for a matrix that has failed.
    pairs: Vec<Option<Pairs<T::Double>>>,
}

impl<T: Field> State for Spectra<T> {}

impl<T: Field> Weigh for Spectra<T> {
    fn weigh(&self, scale: &mut Scale) {
        scale.add(
            self.pairs.iter().flatten().map(Pairs::len).sum::<usize>() * size_of::<T::Double>(),
        );
    }
}

impl Eigen {
    /// The product with the matrix that has all of the pattern's along its diagonal.
    pub fn product(&self) -> Product {
        Product::Spmm(self.solver.stack.whole.clone())
    }

    /// How many matrices the pattern has, and their order.
    pub fn sizes(&self) -> [usize; 2] {
        [self.solver.stack.squares.len(), self.solver.stack.order]
    }

    fn spectra<T: Field>(
        &self,
        ctx: &Context,
        inputs: &[Input],
        given: &Residuals,
    ) -> Result<Arc<Spectra<T>>> {
        let (key, values) = (
            (self.solver.stack.pattern, self.request),
            [inputs[0].as_slice::<T>()?, inputs[1].as_slice()?],
        );
        let members = shape::count(&inputs[0].shape()[..inputs[0].shape().len() - 1])?;
        let (count, bytes) = (members * self.sizes()[0], bytemuck::cast_slice::<T, u8>);
        let serves = |own: &Arc<Spectra<T>>| {
            (own.key, own.pairs.len()) == (key, count)
                && own.values.iter().zip(values).all(|(own, given)| bytes(own) == bytes(given))
        };
        if let Some(found) = given.of_type().find(serves) {
            return Ok(found);
        }
        let (outside, inside) = ctx.nest(count, 256 * values[0].len() / count.max(1));
        let pairs = outside.map(0..count, |number| {
            match Pairs::new(
                &inside,
                values.map(|own| self.solver.matrix((own, members), number)),
                &self.request,
            ) {
                Err(error) if self.solver.forgives(&error) => Ok(None),
                found => found.map(Some),
            }
        })?;
        Ok(Arc::new(Spectra { key, values: [copy(values[0])?, copy(values[1])?], pairs }))
    }

    /// Writes, for each matrix, its values as a diagonal `[k, k]`, its `[n, k]` vectors, and the three arrays of
    /// [`Clusters::write`].
    pub fn run(
        &self,
        ctx: &Context,
        inputs: &[Input],
        given: &Residuals,
        outputs: Vec<Output>,
    ) -> Result<Residuals> {
        let (k, order) = (self.request.k, self.sizes()[1]);
        named(self.solver.name, || {
            with_field!(inputs[0].dtype(), T => {
                let spectra = self.spectra::<T>(ctx, inputs, given)?;
                let mut outputs = outputs.into_iter().map(Output::into_slice::<T>).collect::<Result<Vec<_>>>()?;
                for pairs in &spectra.pairs {
                    let mut own = outputs.iter_mut().zip([k * k, order * k, k * k, k, k * k]).map(|(out, len)| out.split_off_mut(..len).unwrap_or_default());
                    let mut own: [_; 5] = std::array::from_fn(|_| own.next().unwrap_or_default());
                    match pairs.as_ref().map(|pairs| pairs.write(own.each_mut().map(|out| &mut **out))) {
                        Some(Ok(())) => {}
                        Some(Err(error)) if !self.solver.forgives(&error) => return Err(error),
                        _ => {
                            let [values, vectors, flags @ ..] = own;
                            values.iter_mut().chain(vectors).for_each(|out| *out = <T as Field>::nan());
                            Clusters::apart(k).write(|_, _| f64::NAN, flags);
                        }
                    }
                }
                Ok([spectra as Arc<dyn State>].into_iter().collect())
            })
        })
    }

    /// Solves `(A − λⱼ M) y = b` beside the `vectors`, for each column of `b`. The `states` are their run's.
    pub fn solve_beside(
        &self,
        ctx: &Context,
        states: &Residuals,
        [vectors, b]: [Input; 2],
        out: Output,
    ) -> Result<()> {
        let ([count, order], batches) =
            (self.sizes(), [vectors, b].map(|input| &input.shape()[..input.shape().len() - 3]));
        let (batch, len) = (&out.shape()[..out.shape().len() - 3], order * self.request.k);
        named(self.solver.name, || {
            with_field!(b.dtype(), T => {
                let (spectra, b) = (states.of_type::<Spectra<T>>().next().expect("the pairs are an input"), b.as_slice::<T>()?);
                over_members(ctx, &batches, batch, 256 * len, out.into_slice::<T>()?, |ctx, numbers, out| {
                    for (k, (out, square)) in out.chunks_exact_mut(len).zip(&self.solver.stack.squares).enumerate() {
                        let done = match &spectra.pairs[numbers[0] * count + k] {
                            Some(pairs) => pairs.solve_beside(ctx, square, &b[(numbers[1] * count + k) * len..][..len], out).map(|()| true),
                            None => Ok(false),
                        };
                        if !done.or_else(|error| if self.solver.forgives(&error) { Ok(false) } else { Err(error) })? {
                            out.fill(<T as Field>::nan());
                        }
                    }
                    Ok(())
                })
            })
        })
    }
}
