//! Running the passes of a sparse Jacobian, and those of its checks.

use std::cell::Cell;

use sparsa_base::Context;
use sparsa_core::jacobian::Plan;
use sparsa_core::jacobian::check::neighborhood::{NEIGHBORHOOD_STEP, guard};
use sparsa_core::jacobian::check::{
    self, Findings, PRECISIONS, PROBE_STATE, ProbeSettings, Verdict,
};
use sparsa_core::jacobian::coloring::{Pass, decompress};

use super::{Pullback, jvp, vjp};
use crate::engine::{Mode, Scope, with_moved_inputs};
use crate::planned::{plan_and_run, run};
use crate::{DType, Error, ErrorKind, Pattern, Result, SparseTensor, Tensor, dtype};

pub(super) type Function<'a> = &'a dyn Fn(&Tensor) -> Result<Tensor>;

/// A Jacobian with the outcome of its checks.
pub(super) struct Checked {
    jacobian: SparseTensor,
    /// For each check, whether it ran in reverse mode, and its final state. There are none under an outer
    /// detection, which hides the numbers; the passes that follow that detection are checked.
    checks: Vec<(bool, Tensor)>,
}

impl Checked {
    /// Runs the passes of `plan` and their checks.
    pub fn compute(plan: &Plan, f: Function, x: &Tensor) -> Result<Self> {
        let (ctx, pattern) = (&Context::default(), plan.pattern());
        let mut recorded: Option<(Tensor, Pullback<Tensor>)> = None;
        let output_dtype = Cell::new(x.dtype());
        let f = |x: &Tensor| {
            let y = f(x)?;
            need_real_float("the function's output", &y)?;
            if y.shape() != plan.output() {
                let expected = format!("the pattern is for {:?}", plan.output());
                return Err(Error::shape("the function's output", y.shape(), expected));
            }
            output_dtype.set(y.dtype());
            Ok(y)
        };
        let mut product = |reverse: bool, seed: Tensor| {
            if !reverse {
                let seed = seed.to_dtype(x.dtype())?.reshaped(x.shape())?;
                return jvp(f, x, &seed)?.1.flatten();
            }
            let (y, pullback) = match &recorded {
                Some(recorded) => recorded,
                None => recorded.insert(vjp(f, x)?),
            };
            pullback.apply(&seed.to_dtype(y.dtype())?.reshaped(plan.output())?)?.flatten()
        };
        let mut values: Option<Tensor> = None;
        for Pass { reverse, seeds, sources } in plan.passes() {
            let ones = Tensor::ones(&[seeds.nnz()], DType::Bool)?;
            let seeds = SparseTensor::new(&Pattern(seeds.clone()), &ones)?.to_dense()?;
            let each = |k| Ok(product(*reverse, seeds.index(k)?)?.to_dtype(x.dtype())?.into());
            let images = (0..seeds.shape()[0] as i64).map(each).collect::<Result<Vec<_>>>()?;
            let part = plan_and_run(&images, |images| decompress(ctx, images, pattern, sources))?;
            values = Some(
                values.map_or_else(|| Ok(part.values().clone()), |sum| sum.add(part.values()))?,
            );
        }
        let values =
            values.map_or_else(|| Tensor::zeros(&pattern.values_shape(), x.dtype()), Ok)?;
        let (jacobian, mut checks) =
            (SparseTensor::new(&Pattern(pattern.clone()), &values)?, Vec::new());
        if !(values.array.is_varying() || x.array.is_varying()) {
            let dtypes = [x.dtype(), output_dtype.get()];
            let precision =
                PRECISIONS.into_iter().find(|dtype| dtypes.contains(dtype)).unwrap_or(x.dtype());
            for reverse in plan.checked_modes() {
                let settings = ProbeSettings {
                    output_rank: plan.output().len(),
                    reverse,
                    precision,
                    finds_small_entries: true,
                };
                let len = if reverse { x.numel() } else { plan.output().iter().product() };
                checks.push((
                    reverse,
                    probe(&jacobian, settings, len, |seed| product(reverse, seed))?,
                ));
            }
        }
        Ok(Self { jacobian, checks })
    }

    pub fn findings(&self) -> Result<Option<Findings>> {
        let states = self.checks.iter().map(|(_, state)| state.to_vec::<f64>());
        let states = states.collect::<Result<Vec<_>>>()?.concat();
        Ok((!states.is_empty()).then(|| Findings::of(&states)))
    }

    pub fn is_constant(&self) -> bool {
        self.jacobian.values().is_constant()
    }

    /// The Jacobian, or the error of a check that failed.
    pub fn accepted(self, is_given: bool) -> Result<SparseTensor> {
        for &(reverse, ref state) in &self.checks {
            run(check::verdict(&Context::default(), Verdict { reverse, is_given })?, &[state])?;
        }
        Ok(self.jacobian)
    }
}

/// Runs one check to its end, and returns its final state. The images of `pass` have `len` elements.
fn probe(
    jacobian: &SparseTensor,
    settings: ProbeSettings,
    len: usize,
    mut pass: impl FnMut(Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let (values, dtype) = (jacobian.values().detach(), jacobian.dtype().accumulator());
    let step = |operands: &[&Tensor]| {
        let judges = operands.len() > 3;
        run(check::probe(&Context::default(), &jacobian.structure, settings, judges)?, operands)?
            .dense()
    };
    let (mut state, mut reference) =
        (Tensor::zeros(&[PROBE_STATE], dtype)?, Tensor::zeros(&[len], dtype)?);
    loop {
        let numbers = state.to_vec::<f64>()?;
        if Findings::of(&numbers).is_finished {
            return Ok(state);
        }
        let seed = step(&[&state, &values, &reference])?;
        let image = Tensor::constant(pass(seed.clone())?.array.unmarked()).to_dtype(dtype)?;
        if numbers[0] == 0.0 {
            reference = image.clone();
        }
        state = step(&[&state, &values, &reference, &seed, &image])?;
    }
}

/// Returns `jacobian`, such that differentiating it fails unless its given pattern holds around `x`. See
/// [`neighborhood`](check::neighborhood).
pub(super) fn guard_derivatives(
    jacobian: SparseTensor,
    plan: &Plan,
    f: Function,
    x: &Tensor,
) -> Result<SparseTensor> {
    let (scope, ctx) = (Scope::open(Mode::Forward), &Context::default());
    let moved = |x: &Tensor, step: &Tensor| with_moved_inputs(f, x, step, scope.level());
    let [zero, one, step] = [0.0, 1.0, NEIGHBORHOOD_STEP].map(Tensor::new);
    let (zero, one, step) = (zero?, one?, step?);
    let slope = |x: &Tensor| {
        if plan.uses_forward_mode() {
            return Ok(jvp(|t| moved(x, t), &zero, &one)?.1);
        }
        // The pullback is linear, and its own pullback gives what forward mode would.
        let (y, pullback) = vjp(|t| moved(x, t), &zero)?;
        vjp(|u| pullback.apply(u), &y.zeros_like()?)?.1.apply(&one)
    };
    let attempt = |g: Function| match Checked::compute(plan, g, x) {
        Err(error) if is_recoverable(&error) => Ok(None),
        found => found.map(Some),
    };
    let at_step = attempt(&|x| moved(x, &step))?;
    // Values that are still differentiated read an input that was not moved, on another thread.
    let has_moved_all = at_step.as_ref().is_none_or(Checked::is_constant);
    let at_point = attempt(&slope)?;
    let mut values = jacobian.values().clone();
    for (order, checked) in [(1, at_point.as_ref().or(at_step.as_ref())), (2, at_step.as_ref())] {
        let Some(checked) = checked.filter(|_| has_moved_all) else {
            values = run(guard(ctx, values.shape(), order, None)?, &[&values])?.dense()?;
            continue;
        };
        // Empty values have no derivative that could raise later.
        let order = if values.numel() == 0 { 0 } else { order };
        for &(reverse, ref state) in &checked.checks {
            let plan =
                guard(ctx, values.shape(), order, Some(Verdict { reverse, is_given: true }))?;
            values = run(plan, &[&values, state])?.dense()?;
        }
    }
    jacobian.with_values(&values.to_dtype(jacobian.dtype())?)
}

/// Whether evaluating the function in another way, or at another point, might avoid `error`.
pub(super) fn is_recoverable(error: &Error) -> bool {
    !matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::Memory { .. })
}

pub(crate) fn need_real_float(argument: &'static str, x: &Tensor) -> Result<()> {
    dtype::need_differentiable(argument, x.dtype())?;
    dtype::need_real(x.dtype())
}
