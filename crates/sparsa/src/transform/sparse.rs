//! Sparse Jacobians and Hessians. The core decides what to run; this detects patterns and keeps plans.

use std::fmt;
use std::sync::PoisonError;

use sparsa_base::Context;
use sparsa_base::error::named;
use sparsa_core::dependence::{Ids, Sets};
use sparsa_core::jacobian::coloring::JacobianMode;
use sparsa_core::jacobian::{
    self, Capabilities, Derivative, Detected, Frontend, Plan, Problem, REMEMBERED_PLANS, Run,
    Strategy,
};

use super::grad;
use super::sparse_passes::{Checked, Function, guard_derivatives, is_recoverable, need_real_float};
use crate::array::Detection;
use crate::{Error, Pattern, Result, SparseTensor, Tensor};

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
    derivative: Derivative,
    given: Option<Pattern>,
    is_detached: bool,
    /// A plan for each recent shape, with its [dense operations](Self::dense_operations). The latest
    /// comes last.
    plans: Vec<(Plan, Vec<&'static str>)>,
}

impl<F> fmt::Debug for SparseDerivative<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SparseDerivative").field("pattern", &self.pattern()).finish_non_exhaustive()
    }
}

impl<F> SparseDerivative<F> {
    fn new(f: F, is_hessian: bool) -> Self {
        let derivative = Derivative { is_hessian, mode: JacobianMode::Auto };
        Self { f, derivative, given: None, is_detached: false, plans: Vec::new() }
    }

    fn name(&self) -> &'static str {
        if self.derivative.is_hessian { "sparse_hessian" } else { "sparse_jacobian" }
    }

    /// Skips detection. The result lies on `pattern`, to which a Hessian adds any mirror images that
    /// it lacks. A pattern that lacks an entry is an error. If that entry is zero at the point but has a
    /// derivative, the error comes when the result is differentiated.
    #[must_use]
    pub fn with_pattern(self, pattern: &Pattern) -> Self {
        Self { given: Some(pattern.clone()), plans: Vec::new(), ..self }
    }

    /// Chooses between forward and reverse passes.
    #[must_use]
    pub fn with_mode(self, mode: JacobianMode) -> Self {
        Self { derivative: Derivative { mode, ..self.derivative }, plans: Vec::new(), ..self }
    }

    /// Declares that no result will be differentiated, which saves verifying the pattern for that.
    #[cfg(feature = "linalg")]
    pub(crate) fn detached(self) -> Self {
        Self { is_detached: true, ..self }
    }

    /// The pattern of the latest result, or before that the one that was given.
    pub fn pattern(&self) -> Option<Pattern> {
        let latest = self.plans.last().map(|(plan, _)| Pattern(plan.pattern().clone()));
        latest.or_else(|| self.given.clone())
    }

    /// How many derivative passes gave the latest result.
    pub fn colors(&self) -> Option<usize> {
        self.plans.last().map(|(plan, _)| plan.colors())
    }

    /// The [`CustomOp`](crate::CustomOp)s that the latest detection took as dense in what they read,
    /// since they have no forward rule that is declared differentiable.
    pub fn dense_operations(&self) -> &[&'static str] {
        self.plans.last().map_or(&[], |(_, names)| names)
    }
}

impl<F: Fn(&Tensor) -> Result<Tensor>> SparseDerivative<F> {
    /// The derivative at `x`. Its shape is that of the function's output followed by that of `x`, and it
    /// is CSR if that is a matrix, and otherwise COO. It can be differentiated again.
    pub fn at(&mut self, x: &Tensor) -> Result<SparseTensor> {
        self.evaluate(x).map_err(|error| error.or_during(self.name()))
    }

    fn evaluate(&mut self, x: &Tensor) -> Result<SparseTensor> {
        need_real_float("the input", x)?;
        let (derivative, is_given) = (self.derivative, self.given.is_some());
        let f = |x: &Tensor| if derivative.is_hessian { grad(&self.f, x) } else { (self.f)(x) };
        let remembered = self.plans.iter().find(|(plan, _)| plan.input() == x.shape());
        let problem = Problem {
            derivative,
            capabilities: Capabilities { can_batch: false, trusts_forward_mode: true },
            input: x.shape(),
            given: self.given.as_ref().map(|pattern| &pattern.0),
            remembered: remembered.map(|(plan, _)| plan),
            can_detect: true,
            is_detached: self.is_detached,
        };
        let dense_operations = remembered.map(|(_, names)| names.clone()).unwrap_or_default();
        let mut call = Evaluation { f: &f, x, problem, dense_operations };
        let found = jacobian::evaluate(&mut call, &problem)?;
        let mut result = named(self.name(), || found.result.accepted(is_given))?;
        if found.needs_neighborhood_check {
            result = guard_derivatives(result, &found.plan, &f, x)?;
        }
        let entry = (found.plan, call.dense_operations);
        self.plans.retain(|(plan, _)| plan.input() != x.shape());
        if self.plans.len() == REMEMBERED_PLANS {
            self.plans.remove(0);
        }
        self.plans.push(entry);
        Ok(result)
    }
}

/// One call of a [`SparseDerivative`].
struct Evaluation<'a> {
    /// The function whose Jacobian is wanted: for a Hessian, the gradient.
    f: Function<'a>,
    x: &'a Tensor,
    problem: Problem<'a>,
    dense_operations: Vec<&'static str>,
}

impl Frontend for Evaluation<'_> {
    type Result = Checked;
    type Error = Error;

    fn detect(&mut self) -> Result<Detected> {
        let (sets, ids) = Sets::of_input(self.x.shape())?;
        let detection = Detection::new(sets);
        let y = (self.f)(&Tensor::constant(detection.marked(&self.x.array.unmarked(), Some(ids))))?;
        need_real_float("the function's output", &y)?;
        let ids = detection.ids(&y.array).cloned().map_or_else(|| Ids::empty(y.shape()), Ok)?;
        let shapes = [y.shape(), self.x.shape()];
        let pattern =
            detection.with_sets(|sets| sets.pattern(&Context::default(), &ids, shapes, false))?;
        let names = detection.dense.lock().unwrap_or_else(PoisonError::into_inner);
        self.dense_operations = names.iter().copied().collect();
        Ok(pattern.into())
    }

    fn known_plans(&self) -> Result<Vec<Plan>> {
        Ok(self.problem.remembered.into_iter().cloned().collect())
    }

    fn color(&mut self, pattern: &sparsa_base::Pattern, strategy: Strategy) -> Result<Plan> {
        Plan::new(&Context::default(), self.problem.derivative, pattern, self.x.shape(), strategy)
    }

    fn run(&mut self, plan: &Plan) -> Result<Run<Checked>> {
        let result = Checked::compute(plan, self.f, self.x)?;
        Ok(Run { findings: result.findings()?, is_constant: result.is_constant(), result })
    }

    fn is_recoverable(&self, error: &Error) -> bool {
        is_recoverable(error)
    }

    fn error(&self, error: Error) -> Error {
        error
    }
}
