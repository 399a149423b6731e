//! Sparse Jacobians and Hessians: detecting the pattern, and running the passes of its colouring.

use std::fmt;
use std::sync::PoisonError;

use sparsa_core::coloring::{Coloring, JacobianMode, Pass};
use sparsa_core::sparsity::{Ids, Sets};
use sparsa_core::{Context, ops};

use super::{Pullback, grad, jvp, vjp};
use crate::array::Detection;
use crate::planned::plan_and_run;
use crate::{DType, Error, ErrorKind, Pattern, Result, SparseTensor, Tensor, dtype};

/// The sparse Jacobian of `f`, as a function of the point.
///
/// ```
/// # use sparsa::{DType, Tensor, sparse_jacobian};
/// let differences = |u: &Tensor| u.index(1..)?.sub(u.index(..-1)?)?.square();
/// let mut jacobian = sparse_jacobian(differences);
/// let j = jacobian.at(&Tensor::arange(1000, DType::F64)?)?;
/// assert_eq!((j.shape(), j.nnz(), jacobian.colors()), (&[999, 1000][..], 1998, Some(2)));
/// # Ok::<(), sparsa::Error>(())
/// ```
pub fn sparse_jacobian<F: Fn(&Tensor) -> Result<Tensor>>(f: F) -> SparseDerivative<F> {
    SparseDerivative::new(f, false)
}

/// The sparse Hessian of `f`, whose result is one real number. Its values are exactly symmetric.
///
/// ```
/// # use sparsa::{DType, Tensor, sparse_hessian};
/// let energy = |u: &Tensor| u.index(1..)?.mul(u.index(..-1)?)?.sum(..);
/// let h = sparse_hessian(energy).at(&Tensor::zeros(&[3], DType::F64)?)?;
/// assert_eq!(h.to_dense()?.to_vec::<f64>()?, [0., 1., 0., 1., 0., 1., 0., 1., 0.]);
/// # Ok::<(), sparsa::Error>(())
/// ```
pub fn sparse_hessian<F: Fn(&Tensor) -> Result<Tensor>>(f: F) -> SparseDerivative<F> {
    SparseDerivative::new(f, true)
}

/// A function with the pattern and the colouring of its derivative, from [`sparse_jacobian`] or
/// [`sparse_hessian`].
///
/// The pattern is detected at the first point of each shape, and holds for every point of it: both
/// sides of an [`if_else`](Tensor::if_else) count, and a value that happens to be zero hides nothing.
/// The zeros of a constant factor do count, so what the function captures must not change. One that reads
/// numbers which depend on its input needs [`with_pattern`](Self::with_pattern).
pub struct SparseDerivative<F> {
    f: F,
    is_hessian: bool,
    mode: JacobianMode,
    given: Option<Pattern>,
    /// The latest comes last.
    plans: Vec<Plan>,
}

struct Plan {
    input: Vec<usize>,
    output: Vec<usize>,
    coloring: Coloring,
    /// Whether a Hessian's passes, and the probe, run in reverse mode.
    reverse: bool,
    dense: Vec<&'static str>,
}

impl<F> fmt::Debug for SparseDerivative<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SparseDerivative").field("pattern", &self.pattern()).finish_non_exhaustive()
    }
}

impl<F> SparseDerivative<F> {
    fn new(f: F, is_hessian: bool) -> Self {
        Self { f, is_hessian, mode: JacobianMode::Auto, given: None, plans: Vec::new() }
    }

    /// Skips detection. The result lies on `pattern`, to which a Hessian adds any mirror images that
    /// it lacks. One that is found to lack an entry of the derivative is an error.
    #[must_use]
    pub fn with_pattern(self, pattern: &Pattern) -> Self {
        Self { given: Some(pattern.clone()), plans: Vec::new(), ..self }
    }

    /// Chooses the passes.
    #[must_use]
    pub fn with_mode(self, mode: JacobianMode) -> Self {
        Self { mode, plans: Vec::new(), ..self }
    }

    /// The pattern of the latest result, or before that the one that was given.
    pub fn pattern(&self) -> Option<Pattern> {
        let latest = self.plans.last().map(|plan| Pattern(plan.coloring.pattern().clone()));
        latest.or_else(|| self.given.clone())
    }

    /// How many derivative passes gave the latest result.
    pub fn colors(&self) -> Option<usize> {
        self.plans.last().map(|plan| plan.coloring.colors())
    }

    /// The [`CustomOp`](crate::CustomOp)s that the latest detection took as dense in what they read,
    /// since they have no forward rule that is declared differentiable.
    pub fn dense_operations(&self) -> &[&'static str] {
        self.plans.last().map_or(&[], |plan| &plan.dense)
    }
}

impl<F: Fn(&Tensor) -> Result<Tensor>> SparseDerivative<F> {
    /// The derivative at `x`, of the shape of the function's output and then of `x`: CSR if that is a
    /// matrix, and otherwise COO. It can be differentiated again.
    pub fn at(&mut self, x: &Tensor) -> Result<SparseTensor> {
        let name = if self.is_hessian { "sparse_hessian" } else { "sparse_jacobian" };
        let mut evaluate = || {
            need_real_float("the input", x)?;
            if let Some(known) = self.plans.iter().position(|plan| plan.input == x.shape()) {
                self.plans[known..].rotate_left(1);
                return self.evaluate(&self.plans[self.plans.len() - 1], x);
            }
            let mut plan = self.planned(x)?;
            let mut found = self.evaluate(&plan, x);
            // A user's operation may have a rule for one mode alone.
            for mode in [JacobianMode::Reverse, JacobianMode::Forward] {
                let lacks_rule =
                    |error: &Error| matches!(error.kind(), ErrorKind::NoDerivative { .. });
                if self.mode == JacobianMode::Auto && found.as_ref().is_err_and(lacks_rule) {
                    (plan.coloring, plan.reverse) =
                        self.colored(plan.coloring.pattern(), [&plan.output, x.shape()], mode)?;
                    found = self.evaluate(&plan, x).or(found);
                }
            }
            found.inspect(|_| self.plans.push(plan))
        };
        evaluate().map_err(|error| error.or_during(name))
    }

    /// The function whose Jacobian is wanted.
    fn function(&self, x: &Tensor) -> Result<Tensor> {
        if self.is_hessian { grad(&self.f, x) } else { (self.f)(x) }
    }

    fn colored(
        &self,
        pattern: &sparsa_core::Pattern,
        shapes: [&[usize]; 2],
        mode: JacobianMode,
    ) -> Result<(Coloring, bool)> {
        if self.is_hessian {
            return Ok((
                Coloring::of_hessian(&Context::default(), pattern, shapes[1])?,
                mode == JacobianMode::Reverse,
            ));
        }
        let coloring = Coloring::of_jacobian(&Context::default(), pattern, shapes, mode)?;
        let reverse = coloring.passes().last().is_some_and(|pass| pass.reverse);
        Ok((coloring, reverse))
    }

    fn planned(&self, x: &Tensor) -> Result<Plan> {
        let (sets, ids) = Sets::of_input(x.shape())?;
        let (detection, x) = (Detection::new(sets), x.array.unmarked());
        let marked = if self.given.is_some() { x.clone() } else { detection.marked(&x, Some(ids)) };
        let y = self.function(&Tensor::constant(marked))?;
        need_real_float("the function's output", &y)?;
        let shapes = [y.shape(), x.shape()];
        let pattern = match &self.given {
            Some(pattern) => pattern.0.clone(),
            None => {
                let ids =
                    detection.ids(&y.array).cloned().map_or_else(|| Ids::empty(y.shape()), Ok)?;
                detection
                    .with_sets(|sets| sets.pattern(&Context::default(), &ids, shapes, false))?
            }
        };
        let (coloring, reverse) = self.colored(&pattern, shapes, self.mode)?;
        let dense = detection
            .dense
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .iter()
            .copied()
            .collect();
        Ok(Plan { input: x.shape().to_vec(), output: y.shape().to_vec(), coloring, reverse, dense })
    }

    fn evaluate(&self, plan: &Plan, x: &Tensor) -> Result<SparseTensor> {
        let (ctx, pattern) = (&Context::default(), plan.coloring.pattern());
        let mut recorded: Option<(Tensor, Pullback<Tensor>)> = None;
        let mut product = |reverse: bool, seed: Tensor| {
            if !reverse {
                let seed = seed.to_dtype(x.dtype())?.reshaped(x.shape())?;
                return jvp(|x| self.function(x), x, &seed)?.1.flatten();
            }
            let (y, pullback) = match &recorded {
                Some(recorded) => recorded,
                None => recorded.insert(vjp(|x| self.function(x), x)?),
            };
            pullback.apply(&seed.to_dtype(y.dtype())?.reshaped(&plan.output)?)?.flatten()
        };
        let mut values: Option<Tensor> = None;
        for Pass { reverse, seeds, sources } in plan.coloring.passes() {
            let reverse = *reverse || (self.is_hessian && plan.reverse);
            let ones = Tensor::ones(&[seeds.nnz()], DType::Bool)?;
            let seeds = SparseTensor::new(&Pattern(seeds.clone()), &ones)?.to_dense()?;
            let each = |k| Ok(product(reverse, seeds.index(k)?)?.to_dtype(x.dtype())?.into());
            let results = (0..seeds.shape()[0] as i64).map(each).collect::<Result<Vec<_>>>()?;
            let part =
                plan_and_run(&results, |results| ops::decompress(ctx, results, pattern, sources))?;
            values = Some(
                values.map_or_else(|| Ok(part.values().clone()), |sum| sum.add(part.values()))?,
            );
        }
        let values =
            values.map_or_else(|| Tensor::zeros(&pattern.values_shape(), x.dtype()), Ok)?;
        if !values.array.is_varying() {
            let probe = plan.coloring.probe(plan.reverse)?;
            let result = product(plan.reverse, Tensor::from_slice(&probe, &[probe.len()])?)?;
            let [own, result] =
                [&values, &result].map(|array| array.detach().to_dtype(x.dtype().accumulator()));
            if !plan.coloring.explains(
                ctx,
                plan.reverse,
                [own?.array.input()?, result?.array.input()?],
                x.dtype(),
            )? {
                return Err(Error::value(
                    "the pattern",
                    format!("{pattern:?}"),
                    "the derivative has entries outside it",
                ));
            }
        }
        SparseTensor::new(&Pattern(pattern.clone()), &values)
    }
}

fn need_real_float(argument: &'static str, x: &Tensor) -> Result<()> {
    dtype::need_differentiable(argument, x.dtype())?;
    dtype::need_real(x.dtype())
}
