//! Attention over the stored positions of a mask.

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::shape;
use sparsa_base::structure::{Operand, Structure};
use sparsa_base::typing::Typing;

use super::attention_axes::{Axes, Side};
use crate::dense::Arithmetic;
use crate::ops::Planned;
use crate::ops::planner::{Planner, Sparse, Value, plan};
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
        (b.typing, b.real_only, b.is_product) = (Typing::Fraction, true, true);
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
        let (dense, mut terms) = match &terms[..] {
            [Value::Dense(q), Value::Dense(k), Value::Dense(v), terms @ ..]
                if terms.len() == booleans.len() =>
            {
                ([q, k, v].map(Var::clone), terms.to_vec())
            }
            _ => return Err(Error::operand("each of the first three operands", "dense")),
        };
        let (mut dense, score) = scored(dense, scoring)?;
        let signs = weight.map(|weight| weighted(b, &mut dense, weight)).transpose()?;
        let grouped_mask = match scoring {
            Scoring::Product { grouped: true, .. } => group_heads(b, &mut dense, &mut terms, mask)?,
            _ => None,
        };
        let is_grouped = grouped_mask.is_some();
        let mut axes =
            Axes::new(ctx, &dense, &terms, grouped_mask.as_ref().unwrap_or(mask), is_grouped)?;
        if let Score::Product { .. } = score {
            axes.keep_used_keys(b, &mut dense[1..])?;
        }

        let sides = dense.iter().zip([Side::Queries, Side::Keys, Side::Keys]);
        let mut inputs =
            sides.map(|(array, side)| axes.gathered(b, array, side)).collect::<Result<Vec<_>>>()?;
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
            let signs = [axes.gathered(b, &u, Side::Queries)?, axes.gathered(b, &v, Side::Keys)?];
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
        let result = axes.scattered(b, &result);
        Ok(match result.shape[..] {
            [ref lead @ .., heads, group, rows, width] if is_grouped => {
                result.reshaped([lead, &[heads * group, rows, width]].concat())
            }
            _ => result,
        })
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

/// Splits the dimension of the query heads in two: the key heads, and the group of query heads that shares
/// each. It returns the mask repeated along that group, or `None` if no head is shared.
///
/// The group becomes a sparse dimension of the mask. So its queries join the rows of one matrix, whose
/// columns are the keys, and no key is copied.
fn group_heads(
    b: &mut Planner,
    [q, k, v]: &mut [Var; 3],
    terms: &mut [Value],
    mask: &Structure,
) -> Result<Option<Structure>> {
    let heads_of = |shape: &[usize]| shape.len().checked_sub(3).map(|dim| shape[dim]);
    let [Some(heads), Some(key_heads), Some(value_heads)] = [&*q, k, v].map(|x| heads_of(&x.shape))
    else {
        let rule = "with enable_gqa the queries, keys and values need a dimension for their heads";
        return Err(Error::mismatch(&q.shape, &k.shape, rule));
    };
    if let Some(odd) = [&*k, v]
        .into_iter()
        .find(|x| !heads_of(&x.shape).is_some_and(|own| heads.is_multiple_of(own)))
    {
        let rule = "the heads of the keys and of the values must divide those of the queries";
        return Err(Error::mismatch(&q.shape, &odd.shape, rule));
    }
    if mask.ndim() < 2 {
        return Err(Error::shape("the mask", &mask.shape(), "it needs rows and columns"));
    }
    if heads == 0 {
        return Ok(None);
    }
    // `shape` with `sizes` in place of its heads.
    let with_heads = |shape: &[usize], sizes: &[usize]| {
        let shape = shape::padded(shape, 3);
        [&shape[..shape.len() - 3], sizes, &shape[shape.len() - 2..]].concat()
    };
    // Keys and values with different numbers of heads are repeated up to a common one.
    let shared = (1..=value_heads).map(|n| n * key_heads).find(|n| n.is_multiple_of(value_heads));
    let shared = shared.expect("the product is a common multiple");
    let group = heads / shared;
    for (array, own) in [(k, key_heads), (v, value_heads)] {
        let column = array.reshaped(with_heads(&array.shape, &[own, 1]));
        let repeated = b.expand(&column, &with_heads(&array.shape, &[own, shared / own]));
        let sizes = if group == 1 { &[shared][..] } else { &[shared, 1] };
        *array = repeated.reshaped(with_heads(&array.shape, sizes));
    }
    if group == 1 {
        return Ok(None);
    }
    let split = |b: &mut Planner, value: Value| -> Result<Value> {
        let sizes = match heads_of(&value.shape()) {
            None | Some(1) => [1, 1],
            Some(own) if own == heads => [shared, group],
            Some(own) => return Err(Error::mismatch(&[heads], &[own], "the heads must broadcast")),
        };
        let new = with_heads(&value.shape(), &sizes);
        Ok(match value {
            Value::Dense(array) => array.reshaped(new).into(),
            Value::Sparse(sparse) => {
                let new: Vec<_> = new.iter().map(|&size| size as i64).collect();
                b.reshape(sparse, &new)?.into()
            }
        })
    };
    *q = q.reshaped(with_heads(&q.shape, &[shared, group]));
    for term in terms {
        *term = split(b, term.clone())?;
    }
    // Only the structure is needed, so nothing reads these values.
    let unread = b.full(0.0, &mask.flat_shape());
    let sparse = Sparse::new(mask.pattern.clone(), &mask.batch, &mask.dense, unread);
    let mask = split(b, sparse.into())?.into_sparse(b.ctx, &mask.pattern)?;
    let (mut sizes, ndim) = (mask.shape(), mask.structure.ndim());
    let mask = b.absorb(mask, ndim - 3..ndim)?;
    sizes[ndim - 3] = group;
    Ok(Some(b.broadcast(mask, &sizes)?.structure))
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
