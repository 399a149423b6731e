//! Contractions: `einsum` and `tensordot`.
//!
//! Each operand becomes a *term*, and each step contracts several terms into one, until one is
//! left. A step sums every index that it can without forming an array for it, and leaves the rest
//! to a reduction. The result's structure does not depend on the order of the steps, so a compiler
//! can know it without the patterns.

mod arrays;
mod equation;
mod factors;
mod join;
mod order;
mod patterns;
mod routes;
mod term;
mod wide;

use equation::{ENTRY, Equation, Labels, among, set};
use sparsa_base::error::{Error, Result, named};
use sparsa_base::executor::Context;
use sparsa_base::pattern::Entries;
use sparsa_base::shape::Size;
use sparsa_base::structure::Operand;
use sparsa_base::typing::Typing;
use sparsa_base::{memory, shape};
use term::Term;

use super::planner::{Planner, Value, plan};
use super::{Planned, Storage};

/// The sum of products that `equation` spells, as in NumPy and PyTorch.
///
/// The result is sparse if it has several dimensions, and either one sparse operand holds all of its indices
/// or all operands are sparse. An operand that has no `storage` counts as row-major.
pub fn einsum(
    ctx: &Context,
    equation: &str,
    operands: &[Operand],
    storage: &[Storage],
) -> Result<Planned> {
    let shapes: Vec<_> = operands.iter().map(Operand::shape).collect();
    named("einsum", || {
        contract(ctx, "einsum", &Equation::parse(equation, &shapes)?, operands, storage)
    })
}

/// The sum of products over pairs of dimensions. See [`einsum`].
pub fn tensordot(
    ctx: &Context,
    operands: [&Operand; 2],
    dims: [&[i64]; 2],
    storage: [Storage; 2],
) -> Result<Planned> {
    named("tensordot", || {
        contract(
            ctx,
            "tensordot",
            &Equation::of_tensordot(&operands.map(Operand::shape), dims)?,
            &operands.map(Clone::clone),
            &storage,
        )
    })
}

/// The shape of the result of [`einsum`].
pub fn einsum_shape<S: Size>(equation: &str, shapes: &[Vec<S>]) -> Result<Vec<S>> {
    let examples: Vec<_> = shapes.iter().map(|each| shape::examples(each)).collect();
    Equation::parse(equation, &examples)?.output_shape(shapes)
}

/// The shape of the result of [`tensordot`].
pub fn tensordot_shape<S: Size>(shapes: [&[S]; 2], dims: [&[i64]; 2]) -> Result<Vec<S>> {
    Equation::of_tensordot(&shapes.map(shape::examples), dims)?.output_shape(&shapes)
}

/// The last `count` dimensions of one operand, and the first of another, for [`tensordot`].
pub fn adjacent_dims(count: i64) -> Result<[Vec<i64>; 2]> {
    if !(0..ENTRY as i64).contains(&count) {
        return Err(
            Error::value("dims", count, "it must be a number of dimensions").during("tensordot")
        );
    }
    Ok([(-count..0).collect(), (0..count).collect()])
}

fn contract(
    ctx: &Context,
    name: &'static str,
    equation: &Equation,
    operands: &[Operand],
    storage: &[Storage],
) -> Result<Planned> {
    let mut gathers = 0;
    let mut planned = plan(ctx, name, |b| {
        let (values, output) = (
            operands.iter().map(|operand| b.operand(operand)).collect::<Vec<_>>(),
            set(&equation.output),
        );
        let holds = |&place: &usize| {
            operands[place].pattern().is_some() && output & !set(&equation.inputs[place]) == 0
        };
        let holders: Vec<_> = (0..operands.len()).filter(holds).collect();
        let is_sparse = equation.output.len() > 1
            && (!holders.is_empty() || operands.iter().all(|operand| operand.pattern().is_some()));
        if !is_sparse {
            memory::check(equation.volume(output), 1)?;
        }
        let (values, narrowed) = b.on_used_slices(values, equation, storage)?;
        gathers = narrowed.sizes.iter().zip(&equation.sizes).filter(|(new, old)| new < old).count();
        let equation = &narrowed;
        let terms = values
            .into_iter()
            .zip(&equation.inputs)
            .map(|(value, labels)| b.term(value, labels, &equation.sizes));
        let terms = terms.collect::<Result<Vec<_>>>()?;
        let product = b.contracted(equation, terms.clone(), is_sparse)?;
        let result = b.ordered(&product, &equation.output)?;
        if !is_sparse {
            return Ok(result);
        }
        let first =
            operands[holders.first().copied().unwrap_or(0)].pattern().expect("it is sparse");
        let holders = holders.iter().map(|&place| terms[place].clone());
        let result = match (b.support(equation, holders)?, result) {
            (Some(support), result) => {
                b.masked(result, &support.into_sparse(ctx, first)?.structure)?
            }
            (None, result) => {
                let result = result.into_sparse(ctx, first)?;
                b.inherit(result, first)?
            }
        };
        Ok(if result.pattern().ndim() == 0 {
            b.absorb(result, 0..equation.output.len())?
        } else {
            result
        }
        .into())
    })?;
    planned.is_product = equation.sums_products();
    // A contraction that only moves values, or is a single product, keeps 16-bit floats as that
    // operation does. The gathers of used slices come first, and change nothing about that.
    let steps = planned.program.steps().iter().filter(|step| step.primitive.view().is_none());
    planned.typing = match steps.skip(gathers).collect::<Vec<_>>()[..] {
        _ if equation.has_lone_sum(operands) => Typing::LoneSum,
        [] => Typing::Same,
        [step] if step.primitive.accumulates_halves() => Typing::Product,
        _ => Typing::Accumulate,
    };
    Ok(planned)
}

impl Planner<'_> {
    /// Contracts `terms` into one. It is dense unless the result `is_sparse`.
    fn contracted(
        &mut self,
        equation: &Equation,
        mut terms: Vec<Term>,
        is_sparse: bool,
    ) -> Result<Term> {
        // The remaining sparse dimensions become dense for a dense result, or in an intermediate
        // that has one well-filled sparse dimension.
        let becomes_dense = |term: &Term, kept: Labels, is_last: bool| {
            let is_filled = among(&term.dims, kept).len() == 1
                && term.dims.len() > 1
                && Entries::is_crowded(
                    &term.grid(kept),
                    term.pattern.as_ref().map_or(0, |own| own.nnz() / 4),
                );
            !is_sparse && (is_last || is_filled)
        };
        for place in 0..terms.len() {
            let others = terms.iter().enumerate().filter(|other| other.0 != place);
            let kept = others.fold(set(&equation.output), |kept, other| kept | other.1.labels());
            let dense = becomes_dense(&terms[place], kept, terms.len() == 1);
            terms[place] = self.reduced(terms[place].clone(), kept, dense)?;
        }
        if !is_sparse && let Some(product) = self.by_routes(&terms, set(&equation.output))? {
            return Ok(product);
        }
        while terms.len() > 1 {
            let order::ContractionStep { terms: chosen, masks, kept } =
                order::next(self.ctx, equation, &terms)?;
            let (own, is_last): (Vec<_>, _) =
                (chosen.iter().map(|&place| &terms[place]).collect(), chosen.len() == terms.len());
            let product = match (&own[0].pattern, &own[1].pattern) {
                (None, _) => self.of_arrays([own[0], own[1]], kept)?,
                (_, None) => self.around(
                    own[0],
                    &own[1..],
                    kept,
                    set(&own[0].dims) & !kept != 0 && becomes_dense(own[0], kept, is_last),
                )?,
                _ => {
                    let masks: Vec<_> = masks.iter().map(|&place| &terms[place]).collect();
                    self.of_patterns([own[0], own[1]], &masks, kept)?
                }
            };
            let dense = becomes_dense(&product, kept, is_last);
            let product = self.reduced(product, kept, dense)?;
            terms = (0..terms.len())
                .filter(|place| !chosen.contains(place))
                .map(|place| terms[place].clone())
                .collect();
            terms.insert(chosen.into_iter().min().unwrap_or(0), product);
        }
        Ok(terms.remove(0))
    }

    /// Zeros on the pattern of the result: the positions of the first of the operands that hold all of its
    /// indices, and of each other one that has the same of them sparse.
    fn support(
        &mut self,
        equation: &Equation,
        holders: impl Iterator<Item = Term>,
    ) -> Result<Option<Value>> {
        let (output, mut support) = (set(&equation.output), None::<Term>);
        for holder in holders {
            let own = self.reduced(holder, output, false)?;
            support = Some(match support {
                Some(first) if first.pattern.is_some() && set(&first.dims) == set(&own.dims) => {
                    self.of_patterns([&first, &own], &[], output)?
                }
                first => first.unwrap_or(own),
            });
        }
        let Some(support) = support else { return Ok(None) };
        let (entries, features) =
            (among(&support.axes, 1 << ENTRY), among(&equation.output, !set(&support.dims)));
        let shape = [support.sizes(&entries), shape::select(&equation.sizes, &features)].concat();
        let zeros =
            Term { values: self.full(0.0, &shape), axes: [entries, features].concat(), ..support };
        self.ordered(&zeros, &equation.output).map(Some)
    }
}
