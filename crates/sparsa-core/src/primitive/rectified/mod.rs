//! The scores of GATv2, and their transpose. [`kernel`] explains why they can be treated as linear.

mod kernel;

use sparsa_base::array::{Input, Output};
use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::shape;
use sparsa_base::simd::real::Real;

use self::kernel::Slopes;
use super::attention::MaskPlan;
use crate::dense::{Arithmetic, over_members};
use crate::field::with_real;
use crate::program::{Builder, Inputs, Primitive, Residuals, Site, Var, filling};

/// The form `Σ s[slot, head] · slope(u[i] + v[j]) · (p[i] + q[j])` over entries, heads and features.
///
/// The first two inputs are `u` and `v`, as `[…, rows, heads, width]`. They only choose the slopes,
/// so their derivatives are zero. From `p` and `q` the primitive computes the partial derivative of
/// the form for `s`, which is the scores. From `s` it computes the one for `p` or for `q`.
#[derive(Debug, Clone)]
struct Rectified {
    mask: MaskPlan,
    slope: f64,
    /// `Some(0)` computes the derivative for `p`, `Some(1)` that for `q`, and `None` the scores.
    side: Option<usize>,
}

impl Rectified {
    fn apply(&self, b: &mut Builder, side: Option<usize>, signs: &[Var], rest: &[Var]) -> Var {
        let shape = match (side, &signs[0].shape[..]) {
            (None, [lead @ .., _, heads, _]) => [lead, &[self.mask.matrix.nnz(), *heads]].concat(),
            _ => signs[side.unwrap_or(0)].shape.clone(),
        };
        let inputs: Vec<_> = signs[..2].iter().chain(rest).collect();
        b.step(Self { side, ..self.clone() }, &inputs, shape)
    }

    /// The scores from `p` and `q`, where `None` stands for zeros.
    fn scores(&self, b: &mut Builder, signs: &[Var], given: [Option<&Var>; 2]) -> Var {
        let terms = [0, 1].map(|side| match given[side] {
            Some(term) => term.clone(),
            None => b.full(0.0, &signs[side].shape),
        });
        self.apply(b, None, signs, &terms)
    }

    /// `pair[0][i] + pair[1][j]` of each entry, as `[…, slots, heads, width]`.
    fn on_entries(&self, b: &mut Builder, pair: &[Var]) -> Result<Var> {
        let (mut sum, mut shape) = (None, pair[0].shape.clone());
        for (side, array) in pair.iter().enumerate() {
            let plan = self.mask.segments(side)?.sums().transposed();
            let term = b.remapped(&plan, &with_flat_rows(array));
            b.accumulate(&mut sum, term)?;
        }
        shape[pair[0].shape.len() - 3] = self.mask.matrix.nnz();
        Ok(sum.expect("a pair has terms").reshaped(shape))
    }

    fn typed<T: Real>(&self, ctx: &Context, inputs: &[Input], out: Output) -> Result<()> {
        let (batch, &[_, heads, width]) =
            inputs[0].shape().split_last_chunk().expect("the planner gives three axes");
        let arrays = inputs.iter().map(Input::as_slice::<T>).collect::<Result<Vec<_>>>()?;
        let (matrix, out) = (&self.mask.matrix, out.into_slice::<T>()?);
        if matrix.nnz() == 0 || arrays[0].is_empty() {
            out.fill(T::ZERO);
            return Ok(());
        }
        let (own, members) = (self.side.unwrap_or(0), shape::count(batch)?);
        let lanes = if own == 0 { matrix.by_row(ctx)? } else { matrix.by_column(ctx)? }.lanes;
        let work = matrix.nnz().saturating_mul(heads);
        over_members(ctx, &[batch], batch, work, out, |ctx, member, out| {
            let of = |input: usize| {
                let len = arrays[input].len() / members;
                &arrays[input][member[0] * len..][..len]
            };
            let (u, v, negative_slope) = (of(own), of(1 - own), T::from_real(self.slope));
            let slopes = Slopes { lanes, heads, width, u, v, negative_slope };
            match self.side {
                None => slopes.scores(ctx, of(2), of(3), out),
                Some(_) => slopes.sums(ctx, of(2), out),
            }
        })
    }
}

fn with_flat_rows(array: &Var) -> Var {
    let (lead, last) = array.shape.split_at(array.shape.len() - 2);
    array.reshaped([lead, &[last[0] * last[1]]].concat())
}

impl Primitive for Rectified {
    fn name(&self) -> &'static str {
        "rectified"
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        filling(
            outputs,
            |out| with_real!(out.dtype(), T => self.typed::<T>(ctx, inputs.arrays, out)),
        )
    }

    fn definition(&self, b: &mut Builder, site: Site) -> Result<Option<Vec<Var>>> {
        let (sums, shape) = (self.on_entries(b, &site.inputs[..2])?, &site.outputs[0].shape);
        let slopes = b.by_sign(&sums, [1.0, self.slope]);
        let column = [&sums.shape[..sums.shape.len() - 1], &[1]].concat();
        let result = match self.side {
            None => {
                let terms = self.on_entries(b, &site.inputs[2..])?;
                let terms = b.arithmetic(Arithmetic::Mul, &slopes, &terms)?;
                b.sum_to(&terms, &column)
            }
            Some(side) => {
                let factors = site.inputs[2].reshaped(column);
                let terms = b.arithmetic(Arithmetic::Mul, &slopes, &factors)?;
                b.remapped(self.mask.segments(side)?.sums(), &with_flat_rows(&terms))
            }
        };
        Ok(Some(vec![result.reshaped(&shape[..])]))
    }

    fn has_rules(&self) -> bool {
        true
    }

    fn jvp(
        &self,
        b: &mut Builder,
        site: Site,
        tangents: &[Option<Var>],
    ) -> Result<Vec<Option<Var>>> {
        Ok(vec![match &tangents[2..] {
            [Some(s)] => Some(self.apply(b, self.side, site.inputs, std::slice::from_ref(s))),
            [p, q] if p.is_some() || q.is_some() => {
                Some(self.scores(b, site.inputs, [p.as_ref(), q.as_ref()]))
            }
            _ => None,
        }])
    }

    fn vjp(
        &self,
        b: &mut Builder,
        site: Site,
        given: &[Option<Var>],
        wanted: &[bool],
    ) -> Result<Vec<Option<Var>>> {
        let mut found = vec![None; wanted.len()];
        let Some(given) = &given[0] else { return Ok(found) };
        for input in (2..wanted.len()).filter(|&input| wanted[input]) {
            found[input] = Some(match self.side {
                None => self.apply(b, Some(input - 2), site.inputs, std::slice::from_ref(given)),
                Some(own) => {
                    self.scores(b, site.inputs, [0, 1].map(|side| (side == own).then_some(given)))
                }
            });
        }
        Ok(found)
    }

    fn weigh(&self, scale: &mut Scale) {
        self.mask.weigh(scale);
    }
}

impl Builder {
    /// `Σ_f slope(u[i] + v[j]) · (p[i] + q[j])` as `[…, slots, heads]`, from `[u, v, p, q]`. The slope is
    /// 1 above zero, and otherwise `slope`.
    pub fn rectified_scores(&mut self, mask: &MaskPlan, slope: f64, inputs: &[Var]) -> Var {
        Rectified { mask: mask.clone(), slope, side: None }.apply(self, None, inputs, &inputs[2..])
    }
}
