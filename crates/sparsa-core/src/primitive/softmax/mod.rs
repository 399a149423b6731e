//! Softmax, log-softmax and logsumexp over [`Segments`] of the second-to-last axis.
//!
//! Let `S` sum each segment, `Sᵀ` be its transpose, and `p` the softmax of the input. The three
//! Jacobians then send a tangent `t` to `p·(t − Sᵀ S (p·t))`, `t − Sᵀ S (p·t)` and `S (p·t)`.

mod dispatch;
mod kernel;
mod plan;
#[cfg(test)]
mod tests;

pub use plan::{Segments, Softmax};
use sparsa_base::array::Output;
use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::simd::exponential::Exponential;

use crate::dense;
use crate::dense::{Arithmetic, CHEAP};
use crate::field::with_real;
use crate::program::{
    Builder, DeviceForm, Inputs, Primitive, Residuals, Site, Var, filling, unary,
};

/// The function `kind` over each of the `segments`.
#[derive(Debug)]
struct SegmentSoftmax {
    segments: Segments,
    kind: Softmax,
}

/// Broadcasts the total of each segment to its entries.
fn spread(b: &mut Builder, segments: &Segments, totals: &Var) -> Var {
    b.remapped(&segments.sums().transposed(), totals)
}

/// The mean of `t` under `p` in each segment.
fn means(b: &mut Builder, segments: &Segments, p: &Var, t: &Var) -> Result<Var> {
    let weighted = b.arithmetic(Arithmetic::Mul, p, t)?;
    Ok(b.remapped(segments.sums(), &weighted))
}

/// `t` minus its mean under `p` in each segment.
fn centred(b: &mut Builder, segments: &Segments, p: &Var, t: &Var) -> Result<Var> {
    let means = means(b, segments, p, t)?;
    let means = spread(b, segments, &means);
    b.arithmetic(Arithmetic::Sub, t, &means)
}

impl SegmentSoftmax {
    fn probabilities(&self, b: &mut Builder, site: Site) -> Var {
        let output = &site.outputs[0];
        match self.kind {
            Softmax::Plain | Softmax::Masked => output.clone(),
            Softmax::Log => b.step(Exp, &[output], output.shape.clone()),
            Softmax::LogSumExp => b.softmax(&self.segments, Softmax::Plain, &site.inputs[0]),
        }
    }
}

impl Primitive for SegmentSoftmax {
    fn name(&self) -> &'static str {
        self.kind.name()
    }

    fn device_form(&self) -> Option<DeviceForm> {
        Some(DeviceForm::Softmax {
            kind: self.kind.name(),
            segments: self.segments.device_indices(),
        })
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        filling(outputs, |out| self.segments.softmax(ctx, self.kind, inputs.arrays[0], out))
    }

    fn jvp(
        &self,
        b: &mut Builder,
        site: Site,
        tangents: &[Option<Var>],
    ) -> Result<Vec<Option<Var>>> {
        let (segments, p) = (&self.segments, self.probabilities(b, site));
        unary(tangents, |t| match self.kind {
            Softmax::Plain | Softmax::Masked => {
                Ok(b.step(SoftmaxJvp(segments.clone()), &[&p, t], p.shape.clone()))
            }
            Softmax::Log => centred(b, segments, &p, t),
            Softmax::LogSumExp => means(b, segments, &p, t),
        })
    }

    fn vjp(
        &self,
        b: &mut Builder,
        site: Site,
        given: &[Option<Var>],
        _: &[bool],
    ) -> Result<Vec<Option<Var>>> {
        if matches!(self.kind, Softmax::Plain | Softmax::Masked) {
            return self.jvp(b, site, given);
        }
        let (segments, p, is_log) =
            (&self.segments, self.probabilities(b, site), self.kind == Softmax::Log);
        unary(given, |t| {
            let totals = if is_log { b.remapped(segments.sums(), t) } else { t.clone() };
            let totals = spread(b, segments, &totals);
            let shares = b.arithmetic(Arithmetic::Mul, &p, &totals)?;
            if is_log { b.arithmetic(Arithmetic::Sub, t, &shares) } else { Ok(shares) }
        })
    }

    fn weigh(&self, scale: &mut Scale) {
        self.segments.weigh(scale);
    }
}

/// The Jacobian of the softmax `p`, which is symmetric, times `t`, in one pass.
#[derive(Debug)]
struct SoftmaxJvp(Segments);

impl Primitive for SoftmaxJvp {
    fn name(&self) -> &'static str {
        "softmax_gradient"
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        filling(outputs, |out| {
            self.0.softmax_gradient(ctx, inputs.arrays[0], inputs.arrays[1], out)
        })
    }

    fn definition(&self, b: &mut Builder, site: Site) -> Result<Option<Vec<Var>>> {
        let centred = centred(b, &self.0, &site.inputs[0], &site.inputs[1])?;
        Ok(Some(vec![b.arithmetic(Arithmetic::Mul, &site.inputs[0], &centred)?]))
    }

    fn weigh(&self, scale: &mut Scale) {
        self.0.weigh(scale);
    }
}

/// `exp(x)` for `x ≤ 0`, which turns log-probabilities into probabilities.
#[derive(Debug)]
struct Exp;

impl Primitive for Exp {
    fn name(&self) -> &'static str {
        "exp"
    }

    fn device_form(&self) -> Option<DeviceForm> {
        Some(DeviceForm::Exp)
    }

    fn is_dense(&self) -> bool {
        true
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        let input = inputs.arrays[0];
        filling(outputs, |out| {
            with_real!(out.dtype(), T => {
                let exp = <T as Exponential>::exp_nonpositive::<false>;
                dense::map(ctx, input.as_slice()?, out.into_slice()?, 8 * CHEAP, exp)
            })
        })
    }

    fn jvp(
        &self,
        b: &mut Builder,
        site: Site,
        tangents: &[Option<Var>],
    ) -> Result<Vec<Option<Var>>> {
        unary(tangents, |t| b.arithmetic(Arithmetic::Mul, t, &site.outputs[0]))
    }

    fn vjp(
        &self,
        b: &mut Builder,
        site: Site,
        given: &[Option<Var>],
        _: &[bool],
    ) -> Result<Vec<Option<Var>>> {
        self.jvp(b, site, given)
    }
}

impl Builder {
    /// The function `kind` over each segment of an input of shape `[…, entries, inner]`.
    pub fn softmax(&mut self, segments: &Segments, kind: Softmax, input: &Var) -> Var {
        let mut shape = input.shape.clone();
        if kind == Softmax::LogSumExp {
            shape[input.shape.len() - 2] = segments.count();
        }
        self.step(SegmentSoftmax { segments: segments.clone(), kind }, &[input], shape)
    }
}
