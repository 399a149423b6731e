//! The steps of sparse Jacobians and of Newton's method that run on values, and so appear in graphs.

use sparsa_base::element::DType;
use sparsa_base::shape;
use sparsa_core::jacobian::check::{self, PROBE_STATE, ProbeSettings, Verdict, neighborhood};
use sparsa_core::jacobian::coloring;
use sparsa_linalg::OnFailure;
use sparsa_linalg::newton::{self, Loss, Marquardt, Newton, STATE};

use crate::argument::from_name;
use crate::declaration::operations;
use crate::shape_rules::product;

from_name!(Loss);

operations! { |ctx|
    "decompress" [results @ .., target: sparse, sources: sparse] () {
        plan: coloring::decompress(ctx, results, &target.pattern, &sources.pattern),
        shape: target.clone(),
        properties: [inlined_when_traced],
    }
    // Given a seed and its image it returns the next state, and otherwise the next seed.
    "probe" [state, J: sparse, reference, seed_and_image @ ..] (
        output_rank: usize,
        reverse: bool,
        precision: DType,
        finds_small_entries: bool = false,
    ) {
        plan: {
            let settings = ProbeSettings { output_rank, reverse, precision, finds_small_entries };
            check::probe(ctx, J, settings, !seed_and_image.is_empty())
        },
        shape: match seed_and_image {
            [] => vec![product(if reverse { &J[..output_rank] } else { &J[output_rank..] })],
            _ => vec![PROBE_STATE.into()],
        },
    }
    "verdict" [state] (reverse: bool, is_given: bool) {
        plan: check::verdict(ctx, Verdict { reverse, is_given }),
        shape: Vec::new(),
    }
    "underived" [input] (reason: String) {
        plan: check::underived(ctx, &input.shape(), reason),
        shape: input.clone(),
    }
    "displacement" [input] (number: usize) {
        plan: neighborhood::displacement(ctx, &input.shape(), number),
        shape: input.clone(),
    }
    // Without the state of a check, it refuses the derivative in any case.
    "guard" [input, state @ ..] (order: usize, reverse: bool = false, is_given: bool = true) {
        plan: {
            let verdict = (!state.is_empty()).then_some(Verdict { reverse, is_given });
            neighborhood::guard(ctx, &input.shape(), order, verdict)
        },
        shape: input.clone(),
    }
    "newton" [state, x, others @ ..] (
        trial: bool,
        rtol: Option<f64>,
        maxiter: Option<usize>,
        on_failure: OnFailure = OnFailure::Raise,
    ) {
        plan: {
            let newton = Newton { trial, rtol, maxiter, on_failure };
            newton::newton(ctx, shape::count(&x.shape())?, newton)
        },
        shape: vec![STATE.into()],
    }
    "chord" [state, x, step, residual, responses @ ..] (rtol: Option<f64>) {
        plan: newton::chord(ctx, shape::count(&x.shape())?, !responses.is_empty(), rtol),
        shape: vec![STATE.into()],
    }
    "chord_probe" [x] (number: usize) {
        plan: newton::chord_probe(ctx, shape::count(&x.shape())?, number),
        shape: vec![product(x)],
    }
    "marquardt" [state, J: sparse, x, residual, trial @ ..] (
        loss: Loss,
        f_scale: f64,
        rtol: Option<f64>,
        maxiter: Option<usize>,
        on_failure: OnFailure = OnFailure::Raise,
    ) {
        plan: {
            let settings = Marquardt { loss, f_scale, rtol, maxiter, on_failure };
            newton::marquardt(ctx, J, !trial.is_empty(), settings)
        },
    }
    "root_fork" [residual] () {
        plan: newton::root_fork(ctx, shape::count(&residual.shape())?),
        shape: vec![2.into(), product(residual)],
    }
    "root_join" [rows] () {
        plan: newton::root_join(ctx, rows.shape().last().copied().unwrap_or(0)),
        shape: rows.last().cloned().into_iter().collect(),
    }
    "root_step" [step] (on_failure: OnFailure = OnFailure::Raise, is_minimum: bool = false) {
        plan: newton::root_step(ctx, &step.shape(), on_failure, is_minimum),
        shape: step.clone(),
    }
    "root" [root] () {
        plan: newton::root(ctx, &root.shape()),
        shape: root.clone(),
    }
}
