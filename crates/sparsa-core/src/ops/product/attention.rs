//! Attention over the stored positions of a mask.

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::pattern::Pattern;
use sparsa_base::shape;
use sparsa_base::structure::{Operand, Structure};
use sparsa_base::typing::Typing;

use crate::dense::Arithmetic;
use crate::ops::Planned;
use crate::ops::planner::{Planner, Value, plan};
use crate::ops::regroup::absorbed;
use crate::ops::shape::reshape::regridded;
use crate::primitive::attention::{AttentionPlan, MaskPlan, SEED, Score};
use crate::primitive::spmm::SpmmPlan;
use crate::program::Var;

/// How scores are made from the first two operands.
#[derive(Debug, Clone, Copy)]
pub enum Scoring {
    /// `(…, n, d)` and `(…, m, d)`: their products times a scale, by default `1 / √d`.
    Product(Option<f64>),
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
    let name = if let Scoring::Product(_) = scoring { "attention" } else { "additive_attention" };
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
        let (dense, terms) = match &terms[..] {
            [Value::Dense(q), Value::Dense(k), Value::Dense(v), terms @ ..]
                if terms.len() == booleans.len() =>
            {
                ([q, k, v].map(Var::clone), terms)
            }
            _ => return Err(Error::operand("each of the first three operands", "dense")),
        };
        let (mut dense, score) = scored(dense, scoring)?;
        let signs = weight.map(|weight| weighted(b, &mut dense, weight)).transpose()?;
        let axes = Axes::new(ctx, &dense, terms, mask)?;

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
        Scoring::Product(scale) => ("scale", scale.unwrap_or(1.0)),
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
        Scoring::Product(scale) => {
            Score::Product { scale: scale.unwrap_or((width.max(1) as f64).sqrt().recip()) }
        }
        Scoring::Sum(slope) | Scoring::Weighted(slope) => Score::Sum { slope },
    };
    Ok(([q, k, v], score))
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

/// How the leading dimensions map to the kernel's axes. Those along which the mask's pattern
/// changes join the rows of a block-diagonal matrix. The last of the others is the heads, and the
/// rest are the batch members.
struct Axes {
    lead: Vec<usize>,
    members: Vec<usize>,
    heads: Option<usize>,
    blocks: Vec<usize>,
    /// The dimensions `blocks`, the rows and the columns.
    pattern: Pattern,
}

impl Axes {
    fn new(ctx: &Context, dense: &[Var; 3], terms: &[Value], mask: &Structure) -> Result<Self> {
        let split = |shape: &[usize]| {
            shape::padded(shape, 2)
                .split_last_chunk::<2>()
                .map(|(lead, last)| (lead.to_vec(), *last))
        };
        let rows = |array: &Var| array.shape[array.shape.len() - 2];
        let (matrix, mut lead) = ([rows(&dense[0]), rows(&dense[1])], Vec::new());
        if !mask.shape().ends_with(&matrix) {
            return Err(Error::shape(
                "the mask",
                &mask.shape(),
                format!("it must end with {matrix:?}, for the queries and keys"),
            ));
        }
        for term in terms {
            if split(&term.shape())
                .is_none_or(|(_, last)| (0..2).any(|k| ![1, matrix[k]].contains(&last[k])))
            {
                return Err(Error::shape(
                    "the bias",
                    &term.shape(),
                    format!("it must broadcast to {matrix:?}"),
                ));
            }
        }
        let shapes =
            dense.iter().map(|array| array.shape.clone()).chain(terms.iter().map(Value::shape));
        for (own, _) in shapes.chain([mask.shape()]).filter_map(|shape| split(&shape)) {
            lead = shape::broadcast(&lead, &own)
                .map_err(|_| Error::mismatch(&lead, &own, "the batch dimensions must broadcast"))?;
        }
        let ndim = lead.len() + 2;
        let mask = absorbed(ctx, &mask.padded(ndim), lead.len()..ndim)?.0;
        let (sizes, start) = (mask.shape(), mask.batch.len());
        let (blocks, mut members): (Vec<_>, Vec<_>) =
            (0..lead.len()).partition(|&dim| dim >= start && sizes[dim] != 1);
        let pattern =
            regridded(ctx, &mask.pattern, &[&shape::select(&lead, &blocks)[..], &matrix].concat())?
                .pattern;
        Ok(Self { lead, heads: members.pop(), members, blocks, pattern })
    }

    fn plan(&self, ctx: &Context) -> Result<MaskPlan> {
        self.pattern.cached("attention", &[], &[], || {
            let (blocks, matrix) = self.pattern.shape().split_at(self.blocks.len());
            let (rows, cols) =
                ([blocks, &[matrix[0], 1]].concat(), [blocks, &[1, matrix[1]]].concat());
            SpmmPlan::over(ctx, &self.pattern, &rows, &cols, false).map(MaskPlan::new)
        })
    }

    /// The dimensions of a dense operand in the order in which the kernel reads them.
    fn order(&self) -> Vec<usize> {
        let rows = self.lead.len();
        [&self.members, &self.blocks, &[rows][..], self.heads.as_slice(), &[rows + 1]].concat()
    }

    fn count(&self, dims: &[usize]) -> Result<usize> {
        shape::count(&shape::select(&self.lead, dims))
    }

    /// An operand as `[members, rows, heads, width]`. This copies nothing if the heads of a row are
    /// adjacent.
    fn gathered(&self, b: &mut Planner, array: &Var) -> Result<Var> {
        let last = &array.shape[array.shape.len() - 2..];
        let array = b.permute(
            &array.reshaped(shape::padded(&array.shape, self.lead.len() + 2)),
            &self.order(),
        );
        let array = b.expand(&array, &shape::select(&[&self.lead, last].concat(), &self.order()));
        let rows = shape::count(&[self.count(&self.blocks)?, last[0]])?;
        Ok(array.reshaped([
            self.count(&self.members)?,
            rows,
            self.count(self.heads.as_slice())?,
            last[1],
        ]))
    }

    /// Undoes [`Self::gathered`], for the result.
    fn scattered(&self, b: &mut Planner, result: &Var) -> Var {
        let shape =
            [&self.lead[..], &[self.pattern.shape()[self.blocks.len()], result.shape[3]]].concat();
        b.permute(
            &result.reshaped(shape::select(&shape, &self.order())),
            &shape::inverse(&self.order()),
        )
    }

    /// A term at the stored positions: its own sizes along the members and the heads, and then the slots.
    fn on_mask(&self, b: &mut Planner, term: Value) -> Result<Var> {
        let (others, ndim) = ([&self.members, self.heads.as_slice()].concat(), self.lead.len() + 2);
        let (order, own) = (
            [&others, &self.blocks, &[ndim - 2, ndim - 1][..]].concat(),
            shape::padded(&term.shape(), ndim),
        );
        let term = match term {
            Value::Dense(array) => b.permute(&array.reshaped(&own[..]), &order).into(),
            Value::Sparse(sparse) => b.reorder(&sparse.padded(ndim), &order)?.into(),
        };
        let batch = shape::select(&own, &others);
        Ok(b.masked(term, &Structure { pattern: self.pattern.clone(), batch, dense: Vec::new() })?
            .flat())
    }

    /// `[members or 1, heads or 1, slots]`, from the sum of such terms.
    fn by_member_and_head(&self, b: &mut Planner, bias: &Var) -> Result<Var> {
        let (own, rest) = bias.shape.split_at(self.members.len());
        let last = shape::padded(rest, 2);
        if own.iter().all(|&size| size == 1) {
            return Ok(bias.reshaped([&[1], &last[..]].concat()));
        }
        let bias = b.expand(bias, &[&shape::select(&self.lead, &self.members), rest].concat());
        Ok(bias.reshaped([&[self.count(&self.members)?], &last[..]].concat()))
    }
}
