//! The steps of sparse Jacobians and of Newton's method that run on values, and so appear in graphs.

use sparsa_base::element::DType;
use sparsa_base::shape;
use sparsa_core::jacobian;
use sparsa_core::jacobian::coloring::{PROBE_STATE, ProbeSettings, Verdict};
use sparsa_linalg::{Newton, STATE};

use crate::declaration::operations;
use crate::shape_rules::product;

operations! { |ctx|
    "decompress" [results @ .., target: sparse, sources: sparse] () {
        plan: jacobian::decompress(ctx, results, &target.pattern, &sources.pattern),
        shape: target.clone(),
        properties: [inlined_when_traced],
    }
    // Given a seed and its image it returns the next state, and otherwise the next seed.
    "probe" [state, J: sparse, reference, seed_and_image @ ..] (
        output_rank: usize,
        reverse: bool,
        precision: DType,
    ) {
        plan: {
            let settings = ProbeSettings { output_rank, reverse, precision };
            jacobian::probe(ctx, J, settings, !seed_and_image.is_empty())
        },
        shape: match seed_and_image {
            [] => vec![product(if reverse { &J[..output_rank] } else { &J[output_rank..] })],
            _ => vec![PROBE_STATE.into()],
        },
    }
    "verdict" [state] (reverse: bool, is_given: bool) {
        plan: jacobian::verdict(ctx, Verdict { reverse, is_given }),
        shape: Vec::new(),
    }
    "underived" [input] (reason: String) {
        plan: jacobian::underived(ctx, &input.shape(), reason),
        shape: input.clone(),
    }
    "newton" [state, x, others @ ..] (trial: bool, rtol: Option<f64>, maxiter: Option<usize>) {
        plan: {
            let newton = Newton { trial, rtol, maxiter };
            sparsa_linalg::ops::newton(ctx, shape::count(&x.shape())?, newton)
        },
        shape: vec![STATE.into()],
    }
    "root_step" [step] () {
        plan: sparsa_linalg::ops::root_step(ctx, &step.shape()),
        shape: step.clone(),
    }
    "root" [root] () {
        plan: sparsa_linalg::ops::root(ctx, &root.shape()),
        shape: root.clone(),
    }
}
