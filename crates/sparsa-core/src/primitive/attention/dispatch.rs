//! Hands the inputs of attention to its kernels, and copies those that they cannot read in place.

use sparsa_base::array::Output;
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::simd::real::Real;

use super::dropout::{Dropout, SEED};
use super::kernel::{Attention, Bias, GradientOutputs, Number, Operand};
use super::{AttentionPlan, BIAS, Score};
use crate::field::with_real;
use crate::program::LazyArray;

/// Heads of at most this many bytes are read faster if they are adjacent.
const NARROW_HEAD: usize = 64;

fn operand<'a, T: Real>(array: &'a LazyArray) -> Operand<'a, T> {
    Operand::new(array.dtype(), array.bytes(), &array.addressing)
}

/// The elements of a row-major array.
fn numbers<'a, T: Real>(array: &'a LazyArray) -> &'a [T] {
    if array.bytes().is_empty() { &[] } else { bytemuck::cast_slice(array.bytes()) }
}

impl AttentionPlan {
    /// Computes the result or, given its `cotangent`, the gradients of the queries, the keys and the values.
    /// A fourth output, if there is one, gets that of the bias for every batch member and head.
    pub(super) fn compute<'a>(
        &self,
        ctx: &Context,
        inputs: Vec<LazyArray<'a>>,
        cotangent: Option<LazyArray<'a>>,
        outputs: Vec<Output>,
    ) -> Result<()> {
        with_real!(outputs[0].dtype(), T => {
            let outputs = outputs.into_iter().map(Output::into_slice::<T>);
            let mut outputs = outputs.collect::<Result<Vec<_>>>()?;
            // Empty operands take no memory, so their batch may be too long to loop over.
            if self.mask.matrix.nnz() == 0 || inputs[2].addressing.shape().contains(&0) {
                outputs.iter_mut().for_each(|output| output.fill(0.0));
                return Ok(());
            }
            self.typed(ctx, inputs, cotangent, &mut outputs)
        })
    }

    /// Whether the kernel for scattered masks can read input number `input` as it is stored, and does not
    /// gain more from a copy than that costs. The copy has the working dtype, and adjacent heads.
    fn reads_as_stored<T: Real>(&self, array: &LazyArray, input: usize, is_forward: bool) -> bool {
        let [rows, heads, width] = array.addressing.axes.last_chunk().expect("it has four axes");
        let is_reread = self.mask.matrix.nnz() / 2 >= rows.size();
        let adds = input < 2 && matches!(self.score, Score::Sum { .. });
        if array.dtype() != T::DTYPE {
            return is_forward && input > 0 && !adds && !is_reread;
        }
        let is_narrow = width.size() * size_of::<T>() <= NARROW_HEAD;
        [0, width.size()].contains(&heads.innermost().1) || !(adds || (is_narrow && is_reread))
    }

    fn typed<'a, T: Number>(
        &self,
        ctx: &Context,
        mut inputs: Vec<LazyArray<'a>>,
        mut cotangent: Option<LazyArray<'a>>,
        outputs: &mut [&mut [T]],
    ) -> Result<()> {
        let (matrix, is_forward) = (&self.mask.matrix, cotangent.is_none());
        let rows = matrix.by_row(ctx)?.lanes;
        let is_product = matches!(self.score, Score::Product { .. });
        let panels = if is_product { rows.panels(ctx)? } else { None };
        let (dense, rest) = inputs.split_at_mut(BIAS);
        for (input, array) in dense.iter_mut().chain(&mut cotangent).enumerate() {
            let stays = match panels {
                Some(_) => array.dtype() == T::DTYPE,
                None => self.reads_as_stored::<T>(array, input, is_forward),
            };
            if !(stays && Operand::<T>::accepts(array.dtype(), &array.addressing)) {
                *array = array.compacted(ctx, T::DTYPE, 1)?;
            }
        }
        let shape = dense[0].addressing.shape();
        let (&[.., each, _, heads, _], slots) = (&shape[..], matrix.nnz()) else {
            unreachable!("the planner gives four axes")
        };
        let [bias_members, bias_heads] =
            match self.has_bias.then(|| rest[0].addressing.shape()).as_deref() {
                Some(&[.., members, heads, _]) => [members, heads],
                _ => [1, 1],
            };
        let start = |member: usize| {
            (member / each * bias_members + member % bias_members) * bias_heads * slots
        };
        let (step, rest) = (if bias_heads > 1 { slots } else { 0 }, &*rest);
        let dropout = |member: usize| {
            let seed = &numbers::<T>(&rest[rest.len() - 1])[member / each * SEED..][..SEED];
            Dropout::new(self.dropout.unwrap_or(0.0), seed).skip(member % each * heads * slots)
        };
        let [queries, keys, values] = [0, 1, 2].map(|input| operand(&dense[input]));
        let attention = Attention {
            score: self.score,
            rows,
            panels,
            members: queries.sizes()[0],
            heads,
            queries,
            keys,
            values,
            bias: self.has_bias.then(|| Bias { numbers: numbers(&rest[0]), start: &start, step }),
            dropout: self.dropout.and(Some(&dropout)),
        };
        match (&cotangent, outputs) {
            (None, [out]) => attention.forward(ctx, out),
            (Some(cotangent), [queries, keys, values, bias @ ..]) => {
                let bias = bias.first_mut().map(|bias| &mut **bias);
                attention.gradients(
                    ctx,
                    || Ok(matrix.by_column(ctx)?.lanes),
                    &operand(cotangent),
                    GradientOutputs { queries, keys, values, bias },
                )
            }
            _ => unreachable!("the rules ask for the result, or for at least three gradients"),
        }
    }
}
