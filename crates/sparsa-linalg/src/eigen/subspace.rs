//! The kernels that run over a batch: the invariant subspace, and the solve in its complement.

use std::sync::Arc;

use sparsa_base::array::{Input, Output};
use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::error::{Result, named};
use sparsa_base::executor::Context;
use sparsa_core::dense::over_members;
use sparsa_core::field::{Field, with_field};
use sparsa_core::primitive::product::Product;
use sparsa_core::program::{Residuals, State};

use super::clusters::Clusters;
use super::pairs::Pairs;
use super::problem::EigenProblem;
use crate::matrix::stack::MatrixStack;
use crate::matrix::vectors::copy;
use crate::solver::options::OnFailure;

/// The primitive that computes an invariant subspace of each matrix. Its inputs are the values of
/// `A` and of `M`, on one pattern and in one shape.
#[derive(Debug, Clone)]
pub(super) struct InvariantSubspace {
    /// The operation that the user called, for error messages.
    pub name: &'static str,
    pub stack: Arc<MatrixStack>,
    pub problem: EigenProblem,
    pub on_failure: OnFailure,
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

impl InvariantSubspace {
    /// The product with the block diagonal matrix of the whole stack.
    pub fn product(&self) -> Product {
        Product::Spmm(self.stack.whole.clone())
    }

    /// The number of matrices in the pattern, and their order.
    pub fn sizes(&self) -> [usize; 2] {
        [self.stack.squares.len(), self.stack.order]
    }

    fn spectra<T: Field>(
        &self,
        ctx: &Context,
        inputs: &[Input],
        given: &Residuals,
    ) -> Result<Arc<Spectra<T>>> {
        let (key, values) = (
            (self.stack.pattern, self.problem),
            [inputs[0].as_slice::<T>()?, inputs[1].as_slice()?],
        );
        let (count, bytes) = (self.stack.count_in(inputs[0])?, bytemuck::cast_slice::<T, u8>);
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
                values.map(|own| self.stack.matrix(own, number, count)),
                &self.problem,
            ) {
                Err(error) if self.on_failure.forgives(&error) => Ok(None),
                found => found.map(Some),
            }
        })?;
        Ok(Arc::new(Spectra { key, values: [copy(values[0])?, copy(values[1])?], pairs }))
    }

    /// Writes, for each matrix, its values as a diagonal `[k, k]`, its `[n, k]` vectors, and the
    /// three arrays of [`Clusters::write`].
    pub fn run(
        &self,
        ctx: &Context,
        inputs: &[Input],
        given: &Residuals,
        outputs: Vec<Output>,
    ) -> Result<Residuals> {
        let (k, order) = (self.problem.k, self.sizes()[1]);
        named(self.name, || {
            with_field!(inputs[0].dtype(), T => {
                let spectra = self.spectra::<T>(ctx, inputs, given)?;
                let mut outputs = outputs.into_iter().map(Output::into_slice::<T>).collect::<Result<Vec<_>>>()?;
                for pairs in &spectra.pairs {
                    let mut own = outputs.iter_mut().zip([k * k, order * k, k * k, k, k * k]).map(|(out, len)| out.split_off_mut(..len).unwrap_or_default());
                    let mut own: [_; 5] = std::array::from_fn(|_| own.next().unwrap_or_default());
                    match pairs.as_ref().map(|pairs| pairs.write(own.each_mut().map(|out| &mut **out))) {
                        Some(Ok(())) => {}
                        Some(Err(error)) if !self.on_failure.forgives(&error) => return Err(error),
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
