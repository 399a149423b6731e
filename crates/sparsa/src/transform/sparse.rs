//! Sparse Jacobians and Hessians: detecting the pattern, and running the passes of its colouring.

use std::cell::Cell;
use std::fmt;
use std::sync::PoisonError;

use sparsa_base::Context;
use sparsa_base::error::named;
use sparsa_core::dependence::{Ids, Sets};
use sparsa_core::jacobian::coloring::{
    Coloring, JacobianMode, PROBE_PASSED, PROBE_STATE, Pass, ProbeSettings, Verdict,
};

use super::{Pullback, grad, jvp, vjp};
use crate::array::Detection;
use crate::planned::{plan_and_run, run};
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
/// The zeros of a constant factor do count. Every call checks the pattern, and detects it again if what the
/// function captures has changed. A function that reads numbers which depend on its input needs
/// [`with_pattern`](Self::with_pattern).
pub struct SparseDerivative<F> {
    f: F,
    is_hessian: bool,
    mode: JacobianMode,
    given: Option<Pattern>,
    /// The latest comes last.
    plans: Vec<Plan>,
}

#[derive(Clone)]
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

    fn name(&self) -> &'static str {
        if self.is_hessian { "sparse_hessian" } else { "sparse_jacobian" }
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
        let name = self.name();
        let mut evaluate = || {
            need_real_float("the input", x)?;
            let mut known = None;
            if let Some(place) = self.plans.iter().position(|plan| plan.input == x.shape()) {
                self.plans[place..].rotate_left(1);
                match self.evaluate(&self.plans[self.plans.len() - 1], x) {
                    // The check sees values alone, and an entry that is zero now may have a derivative.
                    Ok(found) if found.nnz() > 0 && found.values().is_constant() => {
                        return Ok(found);
                    }
                    found if self.given.is_some() => return found,
                    found => known = found.ok(),
                }
            }
            let mut plan = self.planned(x)?;
            if let Some(found) = known.filter(|found| found.pattern().0 == *plan.coloring.pattern())
            {
                return Ok(found);
            }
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
            found.inspect(|_| {
                self.plans.retain(|older| older.input != plan.input);
                self.plans.push(plan);
            })
        };
        evaluate().map_err(|error| error.or_during(name))
    }

    /// The function whose Jacobian is wanted.
    fn function(&self, x: &Tensor) -> Result<Tensor> {
        if self.is_hessian { grad(&self.f, x) } else { (self.f)(x) }
    }

    fn colored(
        &self,
        pattern: &sparsa_base::Pattern,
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
        let is_like = |plan: &&Plan| plan.input == x.shape() && *plan.coloring.pattern() == pattern;
        if let Some(plan) = self.plans.iter().find(is_like) {
            return Ok(plan.clone());
        }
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
        let precision = Cell::new(x.dtype());
        let function = |x: &Tensor| match self.function(x)? {
            y if y.shape() == plan.output => {
                precision.set(std::cmp::min_by_key(x.dtype(), y.dtype(), |dtype| dtype.size()));
                Ok(y)
            }
            y => Err(Error::mismatch(y.shape(), &plan.output, "the output must fit the pattern")),
        };
        let mut product = |reverse: bool, seed: Tensor| {
            if !reverse {
                let seed = seed.to_dtype(x.dtype())?.reshaped(x.shape())?;
                return jvp(function, x, &seed)?.1.flatten();
            }
            let (y, pullback) = match &recorded {
                Some(recorded) => recorded,
                None => recorded.insert(vjp(function, x)?),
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
            let part = plan_and_run(&results, |results| {
                sparsa_core::jacobian::decompress(ctx, results, pattern, sources)
            })?;
            values = Some(
                values.map_or_else(|| Ok(part.values().clone()), |sum| sum.add(part.values()))?,
            );
        }
        let values =
            values.map_or_else(|| Tensor::zeros(&pattern.values_shape(), x.dtype()), Ok)?;
        let found = SparseTensor::new(&Pattern(pattern.clone()), &values)?;
        // An outer detection hides the numbers. The passes that follow it are checked.
        if values.array.is_varying() || x.array.is_varying() {
            return Ok(found);
        }
        // A missing entry spoils its row in forward mode and its column in reverse mode, so each mode checks.
        let has_both = plan.reverse
            && !self.is_hessian
            && plan.coloring.passes().iter().any(|pass| !pass.reverse);
        for reverse in has_both.then_some(false).into_iter().chain([plan.reverse]) {
            let settings = ProbeSettings {
                output_rank: plan.output.len(),
                reverse,
                precision: precision.get(),
            };
            let len = if reverse { x.numel() } else { plan.output.iter().product() };
            let state = probed(&found, settings, len, |seed| product(reverse, seed))?;
            let verdict = Verdict { reverse, is_given: self.given.is_some() };
            named(self.name(), || run(sparsa_core::jacobian::verdict(ctx, verdict)?, &[&state]))?;
        }
        Ok(found)
    }
}

/// The last state of the check of a Jacobian, by passes whose images have `len` elements.
fn probed(
    jacobian: &SparseTensor,
    settings: ProbeSettings,
    len: usize,
    mut pass: impl FnMut(Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let (values, dtype) = (jacobian.values().detach(), jacobian.dtype().accumulator());
    let step = |operands: &[&Tensor]| {
        let plan = sparsa_core::jacobian::probe(
            &Context::default(),
            &jacobian.structure,
            settings,
            operands.len() > 3,
        )?;
        run(plan, operands)?.dense()
    };
    let (mut state, mut reference) =
        (Tensor::zeros(&[PROBE_STATE], dtype)?, Tensor::zeros(&[len], dtype)?);
    loop {
        let phase = state.to_vec::<f64>()?[0] as u8;
        if phase >= PROBE_PASSED {
            return Ok(state);
        }
        let seed = step(&[&state, &values, &reference])?;
        let image = Tensor::constant(pass(seed.clone())?.array.unmarked()).to_dtype(dtype)?;
        if phase == 0 {
            reference = image.clone();
        }
        state = step(&[&state, &values, &reference, &seed, &image])?;
    }
}

fn need_real_float(argument: &'static str, x: &Tensor) -> Result<()> {
    dtype::need_differentiable(argument, x.dtype())?;
    dtype::need_real(x.dtype())
}
