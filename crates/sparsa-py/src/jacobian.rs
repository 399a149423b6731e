//! Sparse Jacobians: their plans, and the core's driver with callbacks into Python.

use pyo3::exceptions::{PyRuntimeError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use sparsa_base::{Error, Pattern};
use sparsa_core::jacobian::check::{self, Findings};
use sparsa_core::jacobian::{
    self, Capabilities, Derivative, Detected, Frontend, Plan, Problem, Run, Strategy,
};
use sparsa_linalg::newton;

use crate::errors::{Raise, exception};
use crate::pattern::PyPattern;
use crate::threads::compute;

/// Adds the constants of the loops that Python runs. `torch.compile` can read those, but cannot call us.
pub fn add_constants(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("NEIGHBORHOOD_STEP", check::neighborhood::NEIGHBORHOOD_STEP)?;
    module.add("MARQUARDT_STATE", newton::MARQUARDT_STATE)?;
    module.add("NEWTON_DONE", newton::Phase::Done as u8)?;
    module.add("NEWTON_SEARCHING", newton::Phase::Searching as u8)?;
    module.add("NEWTON_STATE", newton::STATE)?;
    let [a, b, c, d] = check::PRECISIONS.map(|dtype| dtype.to_string());
    module.add("PRECISIONS", (a, b, c, d))?;
    module.add("PROBE_PASSED", check::PROBE_PASSED)?;
    module.add("PROBE_STATE", check::PROBE_STATE)?;
    module.add("PROBE_STEPS_IN_GRAPH", check::PROBE_STEPS_IN_GRAPH)?;
    module.add("REMEMBERED_PLANS", jacobian::REMEMBERED_PLANS)?;
    module.add("ROOT_ORDER", newton::ROOT_ORDER)
}

/// Whether none of the checks whose states lie end to end in `states` needs another pass.
#[pyfunction]
pub fn checks_are_finished(states: Vec<f64>) -> bool {
    Findings::of(&states).is_finished
}

/// A coloured pattern, and the strategy by which its passes run.
#[pyclass(frozen, eq, name = "JacobianPlan", module = "sparsa._core")]
#[derive(PartialEq)]
pub struct PyPlan(Plan);

#[pymethods]
impl PyPlan {
    #[getter]
    fn pattern(&self) -> PyPattern {
        self.0.pattern().clone().into()
    }

    #[getter]
    fn colors(&self) -> usize {
        self.0.colors()
    }

    #[getter]
    fn shapes(&self) -> (&[usize], &[usize]) {
        (self.0.output(), self.0.input())
    }

    #[getter]
    fn is_batched(&self) -> bool {
        self.0.strategy().is_batched
    }

    #[getter]
    fn is_eager_only(&self) -> bool {
        self.0.is_eager_only()
    }

    #[getter]
    fn checked_modes(&self) -> Vec<bool> {
        self.0.checked_modes()
    }

    /// For each pass, whether it is in reverse mode, its seeds and its sources.
    fn passes(&self) -> Vec<(bool, PyPattern, PyPattern)> {
        let passes = self.0.passes().iter().cloned();
        passes.map(|pass| (pass.reverse, pass.seeds.into(), pass.sources.into())).collect()
    }
}

/// A Jacobian or Hessian, as one framework computes it.
#[pyclass(frozen, name = "Derivative", module = "sparsa._core")]
pub struct PyDerivative {
    /// The function that the user called, for errors.
    name: &'static str,
    derivative: Derivative,
    capabilities: Capabilities,
    threads: usize,
}

#[pymethods]
impl PyDerivative {
    /// A `mode` of None means a Hessian.
    #[new]
    fn new(
        name: &str,
        mode: Option<&str>,
        trusts_forward_mode: bool,
        threads: usize,
    ) -> PyResult<Self> {
        let (is_hessian, mode) = (mode.is_none(), mode.unwrap_or("auto").parse().raise()?);
        let name = ["hessian", "root"].into_iter().find(|&own| own == name).unwrap_or("jacobian");
        let capabilities = Capabilities { can_batch: true, trusts_forward_mode };
        Ok(Self { name, derivative: Derivative { is_hessian, mode }, capabilities, threads })
    }

    /// The plan of the preferred strategy, for where the function cannot be run to choose one.
    fn first_plan(&self, py: Python, pattern: &PyPattern, input: Vec<usize>) -> PyResult<PyPlan> {
        let strategy = self.derivative.strategies(self.capabilities)[0];
        self.plan(py, &pattern.pattern, &input, strategy).map(PyPlan)
    }

    /// Runs the driver on the methods of `frontend`. Returns the chosen result of its `run`, and the flags
    /// `has_failed`, `is_confirmed` and `needs_neighborhood_check`.
    #[pyo3(signature = (frontend, *, input, given, remembered, can_detect, is_detached))]
    fn evaluate<'py>(
        &self,
        frontend: Bound<'py, PyAny>,
        input: Vec<usize>,
        given: Option<&PyPattern>,
        remembered: Option<&PyPlan>,
        can_detect: bool,
        is_detached: bool,
    ) -> PyResult<(Bound<'py, PyAny>, bool, bool, bool)> {
        let problem = Problem {
            derivative: self.derivative,
            capabilities: self.capabilities,
            input: &input,
            given: given.map(|given| &given.pattern),
            remembered: remembered.map(|plan| &plan.0),
            can_detect,
            is_detached,
        };
        let found =
            jacobian::evaluate(&mut Callbacks { frontend, owner: self, input: &input }, &problem)?;
        Ok((found.result, found.has_failed, found.is_confirmed, found.needs_neighborhood_check))
    }
}

impl PyDerivative {
    fn plan(
        &self,
        py: Python,
        pattern: &Pattern,
        input: &[usize],
        strategy: Strategy,
    ) -> PyResult<Plan> {
        compute(py, self.threads, |ctx| {
            Plan::new(ctx, self.derivative, pattern, input, strategy)
                .map_err(|error| error.during(self.name))
        })
    }
}

/// The driver's front end: an `Evaluation` of `sparsa/_autodiff/evaluation.py`.
struct Callbacks<'a, 'py> {
    frontend: Bound<'py, PyAny>,
    owner: &'a PyDerivative,
    input: &'a [usize],
}

impl<'py> Frontend for Callbacks<'_, 'py> {
    type Result = Bound<'py, PyAny>;
    type Error = PyErr;

    fn detect(&mut self) -> PyResult<Detected> {
        let (pattern, needs_reverse_mode, prefers_reverse_mode): (PyRef<PyPattern>, _, _) =
            self.frontend.call_method0("detect")?.extract()?;
        Ok(Detected { pattern: pattern.pattern.clone(), needs_reverse_mode, prefers_reverse_mode })
    }

    fn known_plans(&self) -> PyResult<Vec<Plan>> {
        let plans: Vec<PyRef<PyPlan>> = self.frontend.call_method0("known_plans")?.extract()?;
        Ok(plans.iter().map(|plan| plan.0.clone()).collect())
    }

    fn color(&mut self, pattern: &Pattern, strategy: Strategy) -> PyResult<Plan> {
        self.owner.plan(self.frontend.py(), pattern, self.input, strategy)
    }

    fn run(&mut self, plan: &Plan) -> PyResult<Run<Self::Result>> {
        let (result, states, is_constant): (_, Option<Vec<f64>>, _) =
            self.frontend.call_method1("run", (PyPlan(plan.clone()),))?.extract()?;
        Ok(Run { result, findings: states.as_deref().map(Findings::of), is_constant })
    }

    fn is_recoverable(&self, error: &PyErr) -> bool {
        let py = self.frontend.py();
        error.is_instance_of::<PyRuntimeError>(py)
            || error.is_instance_of::<PyTypeError>(py)
            || error.is_instance_of::<PyValueError>(py)
    }

    fn error(&self, error: Error) -> PyErr {
        exception(&error.during(self.owner.name))
    }

    fn recall(&mut self) -> PyResult<Option<Plan>> {
        let plan: Option<PyRef<PyPlan>> = self.frontend.call_method0("recall")?.extract()?;
        Ok(plan.map(|plan| plan.0.clone()))
    }

    fn compare_in_reverse(
        &mut self,
        _: &Plan,
        result: &Self::Result,
    ) -> PyResult<Option<Findings>> {
        let states: Option<Vec<f64>> =
            self.frontend.call_method1("compare_in_reverse", (result,))?.extract()?;
        Ok(states.as_deref().map(Findings::of))
    }
}
