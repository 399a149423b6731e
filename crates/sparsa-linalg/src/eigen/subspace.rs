//! The kernels that run over a batch: the invariant subspace, and the solve in its complement.

use std::sync::Arc;

use sparsa_base::array::{Input, Output};
use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::error::{Result, named};
use sparsa_base::executor::Context;
use sparsa_base::{memory, shape};
use sparsa_core::dense::over_members;
use sparsa_core::field::{Field, all_finite, largest, with_field};
use sparsa_core::primitive::product::Product;
use sparsa_core::program::{Inputs, Residuals, State};

use super::clusters::Clusters;
use super::pairs::Pairs;
use super::pencil::Route;
use super::problem::EigenProblem;
use crate::matrix::stack::MatrixStack;
use crate::matrix::vectors::copy;
use crate::solver::batch::{BatchOperand, PreparedBatch};
use crate::solver::interface::ApproximateSolve;
use crate::solver::options::OnFailure;

/// The primitive that computes an invariant subspace of each matrix. Its inputs are the values of
/// `A` and of `M`, on one pattern and in one shape. The starting vectors and the state of the preconditioner may follow.
#[derive(Debug, Clone)]
pub(super) struct InvariantSubspace {
    /// The operation that the user called, for error messages.
    pub name: &'static str,
    pub stack: Arc<MatrixStack>,
    pub problem: EigenProblem,
    pub on_failure: OnFailure,
    pub is_preconditioned: bool,
}

/// The eigenpairs of every matrix in a batch: the state that the derivatives reuse.
struct Spectra<T: Field> {
    key: (u64, EigenProblem),
    values: [Vec<T>; 2],
    /// `None` for a matrix that failed under [`OnFailure::Nan`].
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

/// The route that applies the preconditioner of a prepared iteration.
fn preconditioner<T: Field>(ctx: &Context, prepared: BatchOperand<T>) -> Result<Route<T::Double>> {
    prepared.verify(ctx)?;
    Ok(Route::Preconditioned(Box::new(move |ctx, b| {
        // A small residual would underflow in single precision.
        let size = largest(b).max(f64::MIN_POSITIVE);
        let b = memory::collected(b.iter().map(|own| own.scaled(size.recip()).cast::<T>()))?;
        let mut x = memory::zeroed(b.len())?;
        prepared.apply(ctx, false, &b, &mut x)?;
        memory::collected(x.into_iter().map(|own| own.cast::<T::Double>().scaled(size)))
    })))
}

impl InvariantSubspace {
    /// The product with the block diagonal matrix of the whole stack.
    pub fn product(&self) -> Product {
        Product::Spmm(self.stack.whole.clone())
    }

    /// The number of matrices in the pattern, and their order.
    pub fn sizes(&self) -> [usize; 2] {
        [self.stack.squares.len(), self.stack.order]
    }

    /// The pairs of each matrix in this `batch` of members, to which the inputs broadcast.
    fn spectra<T: Field>(
        &self,
        ctx: &Context,
        inputs: Inputs,
        batch: &[usize],
    ) -> Result<Arc<Spectra<T>>> {
        let (key, arrays, [squares, order]) =
            ((self.stack.pattern, self.problem), inputs.arrays, self.sizes());
        let values = [arrays[0].as_slice::<T>()?, arrays[1].as_slice()?];
        let (count, bytes) = (shape::count(batch)? * squares, bytemuck::cast_slice::<T, u8>);
        let serves = |own: &Arc<Spectra<T>>| {
            (own.key, own.pairs.len()) == (key, count)
                && own.values.iter().zip(values).all(|(own, given)| bytes(own) == bytes(given))
        };
        if let Some(found) = inputs.residuals.of_type().find(serves) {
            return Ok(found);
        }
        let (outside, inside) = ctx.nest(count, 256 * self.stack.whole.nnz() / squares.max(1));
        let pairs = outside.map(0..count, |number| {
            let own = |k: usize| {
                let strides = shape::strides(&arrays[k].shape()[..batch.len()]);
                shape::offset(number / squares, batch, &strides) * squares + number % squares
            };
            let matrices = [0, 1].map(|k| self.stack.matrix(values[k], own(k), count));
            let mut start = Vec::new();
            if let Some(given) = arrays.get(2) {
                let width = given.shape()[given.shape().len() - 1];
                let rows = &given.as_slice::<T>()?[own(2) * order * width..][..order * width];
                for j in 0..width {
                    let size = rows[j..]
                        .iter()
                        .step_by(width)
                        .fold(f64::MIN_POSITIVE, |most, own| own.size().max(most));
                    let column = rows[j..]
                        .iter()
                        .step_by(width)
                        .map(|own| own.cast::<T::Double>().scaled(size.recip()));
                    // What a failed search has returned is no guess.
                    start.extend(Some(memory::collected(column)?).filter(|own| all_finite(own)));
                }
            }
            let route = match inputs
                .states
                .of_type::<PreparedBatch<T>>()
                .next()
                .filter(|_| self.is_preconditioned)
            {
                Some(batch) => preconditioner(
                    &inside,
                    BatchOperand { stack: self.stack.clone(), batch, number: own(0) },
                ),
                None => Ok(Route::Lanczos),
            };
            match route
                .and_then(|route| Pairs::new(&inside, matrices, &self.problem, (route, &start)))
            {
                Err(error) if self.on_failure.forgives(&error) => Ok(None),
                found => found.map(Some),
            }
        })?;
        Ok(Arc::new(Spectra { key, values: [copy(values[0])?, copy(values[1])?], pairs }))
    }

    /// Writes the arrays of [`Pairs::write`] for each matrix.
    pub fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        let (k, order) = (self.problem.k, self.sizes()[1]);
        let batch = &outputs[0].shape()[..outputs[0].shape().len() - 3];
        named(self.name, || {
            with_field!(inputs.arrays[0].dtype(), T => {
                let spectra = self.spectra::<T>(ctx, inputs, batch)?;
                let mut outputs = outputs.into_iter().map(Output::into_slice::<T>).collect::<Result<Vec<_>>>()?;
                for pairs in &spectra.pairs {
                    let mut own = outputs.iter_mut().zip([k * k, order * k, k * k, k, k * k, k]).map(|(out, len)| out.split_off_mut(..len).unwrap_or_default());
                    let mut own: [_; 6] = std::array::from_fn(|_| own.next().unwrap_or_default());
                    match pairs.as_ref().map(|pairs| pairs.write(own.each_mut().map(|out| &mut **out))) {
                        Some(Ok(())) => {}
                        Some(Err(error)) if !self.on_failure.forgives(&error) => return Err(error),
                        _ => {
                            let [values, vectors, flags @ .., signs] = own;
                            signs.fill(1.0.cast());
                            values.iter_mut().chain(vectors).for_each(|out| *out = <T as Field>::nan());
                            Clusters::apart(k).write(|_, _| f64::NAN, flags);
                        }
                    }
                }
                Ok([spectra as Arc<dyn State>].into_iter().collect())
            })
        })
    }

    /// Solves `(A − λⱼ M) y = b` in the complement of the `vectors`, for each column `j` of `b`.
    /// `states` comes from the run that computed those vectors.
    pub fn solve_in_complement(
        &self,
        ctx: &Context,
        states: &Residuals,
        [vectors, b]: [Input; 2],
        out: Output,
    ) -> Result<()> {
        let ([count, order], batches) =
            (self.sizes(), [vectors, b].map(|input| &input.shape()[..input.shape().len() - 3]));
        let (batch, len) = (&out.shape()[..out.shape().len() - 3], order * self.problem.k);
        named(self.name, || {
            with_field!(b.dtype(), T => {
                let (spectra, b) = (states.of_type::<Spectra<T>>().next().expect("the pairs are an input"), b.as_slice::<T>()?);
                over_members(ctx, &batches, batch, 256 * len, out.into_slice::<T>()?, |ctx, numbers, out| {
                    for (k, (out, square)) in out.chunks_exact_mut(len).zip(&self.stack.squares).enumerate() {
                        let done = match &spectra.pairs[numbers[0] * count + k] {
                            Some(pairs) => pairs.solve_in_complement(ctx, square, &b[(numbers[1] * count + k) * len..][..len], out).map(|()| true),
                            None => Ok(false),
                        };
                        if !done.or_else(|error| if self.on_failure.forgives(&error) { Ok(false) } else { Err(error) })? {
                            out.fill(<T as Field>::nan());
                        }
                    }
                    Ok(())
                })
            })
        })
    }
}
