//! Attention over the stored positions of a mask.

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::shape;
use sparsa_base::structure::{Operand, Structure};
use sparsa_base::typing::Typing;

use super::attention_axes::Axes;
use crate::dense::Arithmetic;
use crate::ops::Planned;
use crate::ops::planner::{Planner, Value, plan};
use crate::primitive::attention::{AttentionPlan, SEED, Score};
use crate::program::Var;

/// How scores are made from the first two operands.
#[derive(Debug, Clone, Copy)]
pub enum Scoring {
    /// `(…, n, d)` and `(…, m, d)`: their products times a scale, by default `1 / √d`.
    Product {
        /// The scale.
        scale: Option<f64>,
        /// Whether the keys and values may have fewer heads than the queries, in the dimension before
        /// the rows. Consecutive query heads then share one, as with PyTorch's `enable_gqa`.
        grouped: bool,
    },
    /// `(…, n)` and `(…, m)`: the leaky ReLU, with this slope, of their sums.
    Sum(f64),
    /// `(…, n, d)` and `(…, m, d)`: the leaky ReLU of their sums, times a weight `(…, d)`.
    Weighted(f64),
}

/// `softmax(scores + terms) @ values` over the stored positions of `mask`.
///
/// The operands are those of the scores, the values, the weight if the scoring has one, a term for each of
/// `booleans`, and if `dropout` is not 0, a seed of [`SEED`] numbers below 256. A boolean term masks out
/// where it is not true.
pub fn attention(
    ctx: &Context,
    operands: &[Operand],
    mask: &Structure,
    (scoring, dropout): (Scoring, f64),
    booleans: &[bool],
) -> Result<Planned> {
    let name =
        if let Scoring::Product { .. } = scoring { "attention" } else { "additive_attention" };
    plan(ctx, name, |b| {
        (b.typing, b.real_only, b.is_product) = (Typing::Widening, true, true);
        let mut terms: Vec<_> = operands.iter().map(|operand| b.operand(operand)).collect();
        if !(0.0..=1.0).contains(&dropout) {
            return Err(Error::value("dropout_p", dropout, "a probability lies between 0 and 1"));
        }
        let seed = match (dropout > 0.0).then(|| terms.pop()) {
            Some(Some(Value::Dense(seed))) if seed.shape == [SEED] => Some(seed),
            Some(_) => return Err(Error::operand("the seed", "a vector of eight numbers")),
            None => None,
        };
        let is_weighted = matches!(scoring, Scoring::Weighted(_)) && terms.len() > 3;
        let weight = is_weighted.then(|| terms.remove(3));
        let (dense, terms) = match &terms[..] {
            [Value::Dense(q), Value::Dense(k), Value::Dense(v), terms @ ..]
                if terms.len() == booleans.len() =>
            {
                ([q, k, v].map(Var::clone), terms.to_vec())
            }
            _ => return Err(Error::operand("each of the first three operands", "dense")),
        };
        let (mut dense, score) = scored(dense, scoring)?;
        let signs = weight.map(|weight| weighted(b, &mut dense, weight)).transpose()?;
        let heads = match scoring {
            Scoring::Product { grouped: true, .. } => Some(grouped_heads(&dense)?),
            _ => None,
        };
        let mut axes = Axes::new(ctx, &dense, &terms, mask, heads)?;
        if let Score::Product { .. } = score {
            axes.keep_used_keys(b, &mut dense[1..])?;
        }
        if let Some(heads) = heads {
            dense[1..].iter_mut().for_each(|array| *array = repeat_heads(b, array, heads));
        }

        let mut inputs =
            dense.iter().map(|array| axes.gathered(b, array)).collect::<Result<Vec<_>>>()?;
        let mut bias = None;
        for (term, &is_boolean) in terms.iter().zip(booleans) {
            let term = axes.on_mask(b, term.clone())?;
            let term = if is_boolean { b.by_sign(&term, [0.0, f64::NEG_INFINITY]) } else { term };
            b.accumulate(&mut bias, term)?;
        }
        let mut bias = bias.map(|bias| axes.by_member_and_head(b, &bias)).transpose()?;
        let mask = axes.plan(ctx)?;
        // Weighted scores have a kernel of their own, and come in as a bias on scores of zero.
        if let (Some([u, v]), Score::Sum { slope }) = (signs, score) {
            let signs = [axes.gathered(b, &u)?, axes.gathered(b, &v)?];
            let scores = b.rectified_scores(&mask, slope, &[&signs, &inputs[..2]].concat());
            let scores = b.permute(&scores, &[1, 0]);
            b.accumulate(&mut bias, scores)?;
            for input in &mut inputs[..2] {
                *input = b.full(0.0, &[&input.shape[..3], &[1]].concat());
            }
        }
        let plan = AttentionPlan {
            mask,
            score,
            has_bias: bias.is_some(),
            dropout: seed.as_ref().map(|_| dropout),
        };
        inputs.extend(bias);
        inputs.extend(seed);
        let result = b.attention(plan, &inputs);
        Ok(axes.scattered(b, &result))
    })
}

/// True, or an error if the boolean `mask` stores a false. A front end runs this on `mask != 0` for a mask
/// in blocks that is not boolean, whose zeros cannot be told from padding. It multiplies the queries by the
/// result, which keeps the check in a compiled graph.
pub fn whole_blocks(ctx: &Context, mask: &Structure) -> Result<Planned> {
    plan(ctx, "attention", |b| {
        let flags = b.sparse(mask).flat();
        Ok(b.whole_blocks(&flags.reshaped([shape::count(&flags.shape)?])))
    })
}

/// Checks the operands' shapes, and gives them as `(…, rows, width)` with their kind of score.
fn scored([mut q, mut k, v]: [Var; 3], scoring: Scoring) -> Result<([Var; 3], Score)> {
    let given = [q.shape.clone(), k.shape.clone()];
    let (name, number) = match scoring {
        Scoring::Product { scale, .. } => ("scale", scale.unwrap_or(1.0)),
        Scoring::Sum(slope) => {
            q.shape.push(1);
            k.shape.push(1);
            ("negative_slope", slope)
        }
        Scoring::Weighted(slope) => ("negative_slope", slope),
    };
    if !number.is_finite() {
        return Err(Error::value(name, number, "it must be finite"));
    }
    let (&[.., _, width], &[.., keys, key_width]) = (&q.shape[..], &k.shape[..]) else {
        return Err(Error::mismatch(&given[0], &given[1], "each needs a dimension for its rows"));
    };
    if width != key_width {
        return Err(Error::mismatch(&given[0], &given[1], "queries and keys must be equally wide"));
    }
    if !matches!(v.shape[..], [.., rows, _] if rows == keys) {
        return Err(Error::mismatch(&given[1], &v.shape, "each key needs a row of the values"));
    }
    let score = match scoring {
        Scoring::Product { scale, .. } => {
            Score::Product { scale: scale.unwrap_or((width.max(1) as f64).sqrt().recip()) }
        }
        Scoring::Sum(slope) | Scoring::Weighted(slope) => Score::Sum { slope },
    };
    Ok(([q, k, v], score))
}

/// The number of query heads, after checking that those of the keys and of the values divide it.
fn grouped_heads(dense: &[Var; 3]) -> Result<usize> {
    let heads_of = |array: &Var| array.shape.len().checked_sub(3).map(|dim| array.shape[dim]);
    let [Some(heads), Some(key_heads), Some(value_heads)] = dense.each_ref().map(heads_of) else {
        let rule = "with enable_gqa the queries, keys and values need a dimension for their heads";
        return Err(Error::mismatch(&dense[0].shape, &dense[1].shape, rule));
    };
    for (array, own) in dense[1..].iter().zip([key_heads, value_heads]) {
        if !heads.is_multiple_of(own) {
            let rule = "the heads of the keys and of the values must divide those of the queries";
            return Err(Error::mismatch(&dense[0].shape, &array.shape, rule));
        }
    }
    Ok(heads)
}

/// Repeats each head of `array` until there are so many. The kernel reads the result where it lies.
fn repeat_heads(b: &mut Planner, array: &Var, heads: usize) -> Var {
    let (lead, &[own, rows, width]) = array.shape.split_last_chunk().expect("it has heads");
    let with = |sizes: &[usize]| [lead, sizes, &[rows, width]].concat();
    let repeated = b.expand(&array.reshaped(with(&[own, 1])), &with(&[own, heads / own.max(1)]));
    repeated.reshaped(with(&[heads]))
}

/// Multiplies the first two operands by the weight, and returns them as they were.
fn weighted(b: &mut Planner, [q, k, _]: &mut [Var; 3], weight: Value) -> Result<[Var; 2]> {
    let Value::Dense(mut weight) = weight else {
        return Err(Error::operand("the weight", "dense"));
    };
    if weight.shape.last() != q.shape.last() {
        let rule = "the weight needs a number for each feature";
        return Err(Error::mismatch(&q.shape, &weight.shape, rule));
    }
    weight.shape.insert(weight.shape.len() - 1, 1);
    let given = [q.clone(), k.clone()];
    for operand in [q, k] {
        *operand = b.arithmetic(Arithmetic::Mul, operand, &weight)?;
    }
    Ok(given)
}
