//! The decisions behind one call of a sparse Jacobian or Hessian, shared by all front ends.
//!
//! 1. A remembered plan runs first. Its result is accepted if its check is clean and nothing will
//!    differentiate it.
//! 2. The check sees only values, and an entry that is zero now may still have a derivative. So for a
//!    result that may be differentiated, the pattern is detected again.
//! 3. Without a usable plan, the pattern is detected, and the strategies are tried in turn.
//!
//! A given pattern, or one that cannot be detected again inside a graph, gets the
//! [neighbourhood check](super::check::neighborhood) in place of step 2.

use sparsa_base::error::Error;
use sparsa_base::pattern::Pattern;

use super::check::Findings;
use super::coloring::JacobianMode;
use super::plan::{Capabilities, Derivative, Plan, Strategy};

/// How many plans one sparse derivative keeps. The oldest is dropped first.
pub const REMEMBERED_PLANS: usize = 16;

/// One call of a sparse derivative.
#[derive(Debug, Clone, Copy)]
pub struct Problem<'a> {
    /// What is computed.
    pub derivative: Derivative,
    /// What the front end can do.
    pub capabilities: Capabilities,
    /// The shape of the point.
    pub input: &'a [usize],
    /// The user's pattern, if there is one.
    pub given: Option<&'a Pattern>,
    /// The plan of an earlier call with such arguments. It may be stale.
    pub remembered: Option<&'a Plan>,
    /// Whether a pattern could be detected now. It cannot while PyTorch records a graph.
    pub can_detect: bool,
    /// Whether the caller discards the result's derivatives, as Newton's method does.
    pub is_detached: bool,
}

/// A pattern, with what its detection learnt about the function.
#[derive(Debug, Clone)]
pub struct Detected {
    /// The pattern.
    pub pattern: Pattern,
    /// Whether forward mode would find entries that reverse mode does not, as under PyTorch's `no_grad`.
    pub needs_reverse_mode: bool,
    /// Whether a forward-mode result could not be differentiated again.
    pub prefers_reverse_mode: bool,
}

impl From<Pattern> for Detected {
    fn from(pattern: Pattern) -> Self {
        Self { pattern, needs_reverse_mode: false, prefers_reverse_mode: false }
    }
}

/// The outcome of running a plan and its checks.
#[derive(Debug)]
pub struct Run<T> {
    /// The front end's result, with the final states of the checks.
    pub result: T,
    /// `None` in a graph that is being recorded, where a failed check raises when the graph runs.
    pub findings: Option<Findings>,
    /// Whether the values are neither differentiated nor traced.
    pub is_constant: bool,
}

/// The result of [`evaluate`].
#[derive(Debug)]
pub struct Evaluated<T> {
    /// The plan that gave the result.
    pub plan: Plan,
    /// The result. The front end must still apply the verdicts of its checks.
    pub result: T,
    /// Whether a check failed. Its verdict then raises, and the plan must not be remembered.
    pub has_failed: bool,
    /// Whether the result may be differentiated, and its pattern was confirmed by detection.
    pub is_confirmed: bool,
    /// Whether the result may be differentiated, and needs the
    /// [neighbourhood check](super::check::neighborhood) for that.
    pub needs_neighborhood_check: bool,
}

/// The evaluations of the user's function that [`evaluate`] asks for.
pub trait Frontend {
    /// A computed derivative.
    type Result;
    /// An error of the front end or of the user's function.
    type Error;

    /// Detects the pattern at the point.
    fn detect(&mut self) -> Result<Detected, Self::Error>;

    /// The plans that the front end still holds. One with the right pattern saves colouring it again.
    fn known_plans(&self) -> Result<Vec<Plan>, Self::Error>;

    /// Calls [`Plan::new`] on the front end's threads.
    fn color(&mut self, pattern: &Pattern, strategy: Strategy) -> Result<Plan, Self::Error>;

    /// Runs the passes of `plan`, and a check for each of its [modes](Plan::checked_modes).
    fn run(&mut self, plan: &Plan) -> Result<Run<Self::Result>, Self::Error>;

    /// Whether another strategy or pattern might avoid `error`.
    fn is_recoverable(&self, error: &Self::Error) -> bool;

    /// Converts an error of the core.
    fn error(&self, error: Error) -> Self::Error;

    /// A shortcut for detecting again: the plan that was confirmed for a function that did exactly what
    /// this one does now, as told by a hash of its operations.
    fn recall(&mut self) -> Result<Option<Plan>, Self::Error> {
        Ok(None)
    }

    /// Compares `result` with one reverse pass, if one can run. It is called only for a front end that
    /// does not [trust forward mode](Capabilities::trusts_forward_mode).
    fn compare_in_reverse(
        &mut self,
        plan: &Plan,
        result: &Self::Result,
    ) -> Result<Option<Findings>, Self::Error> {
        let _ = (plan, result);
        Ok(None)
    }
}

/// A plan with the outcome of running it.
type Attempt<F> = (Plan, Run<<F as Frontend>::Result>);

/// Computes a sparse derivative at one point.
pub fn evaluate<F: Frontend>(
    frontend: &mut F,
    problem: &Problem,
) -> Result<Evaluated<F::Result>, F::Error> {
    // Empty values depend on nothing, so they cannot show that an input is differentiated.
    let may_be_differentiated = |(plan, run): &Attempt<F>| {
        !problem.is_detached && (!run.is_constant || plan.pattern().nnz() == 0)
    };
    let detects = problem.given.is_none() && problem.can_detect;
    let mut attempt = match problem.remembered {
        Some(plan) => reuse(frontend, problem, plan)?,
        None => None,
    };
    let mut is_current = !(detects && attempt.as_ref().is_some_and(may_be_differentiated));
    if !is_current && let Some(recalled) = frontend.recall()? {
        is_current = true;
        if problem.remembered != Some(&recalled) {
            attempt = reuse(frontend, problem, &recalled)?;
        }
    }
    let attempt = match attempt {
        Some(attempt) if is_current => attempt,
        attempt => {
            let detected = match problem.given {
                Some(pattern) => pattern.clone().into(),
                None => frontend.detect()?,
            };
            match attempt.filter(|(plan, _)| plan.has_source(&detected.pattern)) {
                Some(attempt) => attempt,
                None => search(frontend, problem, &detected)?,
            }
        }
    };
    let is_differentiated = may_be_differentiated(&attempt);
    let (plan, Run { result, findings, .. }) = attempt;
    Ok(Evaluated {
        plan,
        result,
        has_failed: findings.is_some_and(|found| found.has_failed),
        is_confirmed: is_differentiated && detects,
        needs_neighborhood_check: is_differentiated && !detects,
    })
}

/// Runs a plan that may be stale. Returns `None` if there is any reason to look for another.
fn reuse<F: Frontend>(
    frontend: &mut F,
    problem: &Problem,
    plan: &Plan,
) -> Result<Option<Attempt<F>>, F::Error> {
    let run = match frontend.run(plan) {
        Err(error) if problem.can_detect && frontend.is_recoverable(&error) => return Ok(None),
        run => run?,
    };
    // The check skips rows that are not finite, so those could hide a stale pattern.
    let is_clean = run.findings.is_none_or(|found| {
        found.has_finite_values && !found.has_failed && (plan.is_noisy() || !found.has_large_gap)
    });
    Ok(is_clean.then(|| (plan.clone(), run)))
}

/// Finds the first strategy that the derivative rules allow and the checks confirm.
fn search<F: Frontend>(
    frontend: &mut F,
    problem: &Problem,
    detected: &Detected,
) -> Result<Attempt<F>, F::Error> {
    let Derivative { is_hessian, mode } = problem.derivative;
    let chooses_mode = !is_hessian && mode == JacobianMode::Auto;
    let mut strategies = problem.derivative.strategies(problem.capabilities);
    if detected.needs_reverse_mode || (detected.prefers_reverse_mode && chooses_mode) {
        strategies.retain(|strategy| strategy.mode == JacobianMode::Reverse);
    }
    let confirms_forward_mode = chooses_mode && !problem.capabilities.trusts_forward_mode;
    let known = frontend.known_plans()?;
    let (mut first_failed, mut first_doubtful, mut first_error) = (None, None, None);
    for strategy in strategies {
        let fits = |plan: &&Plan| {
            (plan.strategy(), plan.input()) == (strategy, problem.input)
                && plan.has_source(&detected.pattern)
        };
        let plan = match known.iter().find(fits) {
            Some(plan) => plan.clone(),
            None => frontend.color(&detected.pattern, strategy)?,
        };
        match judged_run(frontend, &plan, confirms_forward_mode) {
            Ok((run, Judgement::Sound)) => {
                let others_disagree = first_failed.is_some() || first_doubtful.is_some();
                if others_disagree && problem.capabilities.can_batch && !strategy.is_batched {
                    plan.mark_eager_only();
                }
                return Ok((plan, run));
            }
            // Another mode would check the columns in place of the rows that failed, and could miss the
            // entry that the user left out.
            Ok((run, Judgement::Failed)) if problem.given.is_some() && !is_hessian => {
                return Ok((plan, run));
            }
            Ok((run, Judgement::Failed)) => first_failed = first_failed.or(Some((plan, run))),
            Ok((run, Judgement::Doubtful)) => first_doubtful = first_doubtful.or(Some((plan, run))),
            Err(error) if frontend.is_recoverable(&error) => {
                first_error = first_error.or(Some(error));
            }
            Err(error) => return Err(error),
        }
    }
    let noisy = || first_doubtful.inspect(|(plan, _)| plan.mark_noisy());
    first_failed.or_else(noisy).ok_or_else(|| {
        first_error.unwrap_or_else(|| {
            let advice =
                "f uses `no_grad`, which forward mode ignores; use `detach`, or the mode reverse";
            frontend.error(Error::value("the mode", "not reverse", advice))
        })
    })
}

enum Judgement {
    Sound,
    /// The check passed, but a large gap suggests a wrong derivative rule in this mode.
    Doubtful,
    Failed,
}

fn judged_run<F: Frontend>(
    frontend: &mut F,
    plan: &Plan,
    confirms_forward_mode: bool,
) -> Result<(Run<F::Result>, Judgement), F::Error> {
    let run = frontend.run(plan)?;
    let has_forward_passes = plan.passes().iter().any(|pass| !pass.reverse);
    let judgement = match run.findings {
        Some(found) if found.has_failed => Judgement::Failed,
        Some(found) if found.has_large_gap => Judgement::Doubtful,
        Some(_) if confirms_forward_mode && has_forward_passes => {
            let contradicts = |found: Findings| {
                found.has_large_gap || (found.has_finite_image && !found.has_finite_values)
            };
            match frontend.compare_in_reverse(plan, &run.result)?.is_some_and(contradicts) {
                true => Judgement::Doubtful,
                false => Judgement::Sound,
            }
        }
        _ => Judgement::Sound,
    };
    Ok((run, judgement))
}
