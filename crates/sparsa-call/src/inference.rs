//! The result of an operation for any patterns and sizes, so that a compiler needs only one graph.
//!
//! The shape comes from the operation's shape rule. The graph also needs a call to differentiate and to
//! read dtypes from, so the operation is planned once on surrogate patterns; that call shows which
//! operand's pattern the result has, if any. Each run of the graph checks the shape again.

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::pattern::Pattern;
use sparsa_base::shape::{self, Size};
use sparsa_base::structure::Operand;
use sparsa_core::ops::transposed_pattern;

use crate::call::Call;
use crate::description::Description;
use crate::shape_rules::require_equal;
use crate::symbolic::{Guards, SizeSource, SymbolicSize};

/// The operand whose pattern a sparse result has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PatternSource {
    /// The operand's position.
    pub operand: usize,
    /// Whether the result has the transpose of that pattern, which is a matrix.
    pub is_transposed: bool,
}

/// The result of an operation, for all patterns and for all sizes that pass the guards.
#[derive(Debug, Clone)]
pub struct Inferred {
    /// The call with the example's sizes, on surrogate patterns.
    pub call: Call,
    /// The source of the result's pattern, or `None` if the result is dense.
    pub pattern: Option<PatternSource>,
    /// The sizes before those of the pattern, which for a dense result are all.
    pub batch: Vec<SizeSource>,
    /// The sizes after those of the pattern.
    pub dense: Vec<SizeSource>,
    /// Pairs of sizes that must be equal if they are in the example, and must differ otherwise.
    pub guards: Vec<[SizeSource; 2]>,
}

fn pattern_source(ctx: &Context, operands: &[Operand], result: &Pattern) -> Option<PatternSource> {
    [false, true].into_iter().find_map(|is_transposed| {
        let matches = |own: &Pattern| match is_transposed {
            true => transposed_pattern(ctx, own).as_ref() == Ok(result),
            false => own == result,
        };
        let operand = operands.iter().position(|each| each.pattern().is_some_and(matches))?;
        Some(PatternSource { operand, is_transposed })
    })
}

impl Description {
    /// The result when the patterns change, and those of the example's `sizes` that are `symbolic`.
    /// It is `None` if the result has a new pattern, since that depends on the operands' entries.
    pub fn infer(
        &self,
        ctx: &Context,
        sizes: &[usize],
        symbolic: &[bool],
    ) -> Result<Option<Inferred>> {
        let operands = self.operands(ctx, sizes, None)?.0;
        let call = self.request(operands.clone())?.plan(ctx)?;
        let (operation, result) = (call.operation(), &call.planned().result);
        let source = match result.pattern().map(|own| pattern_source(ctx, &operands, own)) {
            Some(None) => return Ok(None),
            found => found.flatten(),
        };

        let guards = Guards::default();
        let mut symbols =
            sizes.iter().enumerate().map(|(position, &example)| match symbolic.get(position) {
                Some(true) => SymbolicSize::Symbol { position, example, guards: &guards },
                _ => example.into(),
            });
        let shapes: Vec<Vec<_>> = operands
            .iter()
            .map(|each| symbols.by_ref().take(each.shape().len()).collect())
            .collect();
        let shape = (operation.shape)(ctx, &shapes, &self.arguments)?.unwrap_or_else(|| {
            shapes.iter().flatten().for_each(|size| _ = size.constant());
            shape::constants(&result.shape())
        });
        if shape::examples(&shape) != result.shape() {
            let rule = "the shape rule must agree with the planner";
            let error = Error::mismatch(&shape::examples(&shape), &result.shape(), rule);
            return Err(error.during(operation.name));
        }

        let mut sparse_dims = shape.len()..shape.len();
        if let (Operand::Sparse(result), Some(source)) = (result, source)
            && let Operand::Sparse(operand) = &operands[source.operand]
        {
            sparse_dims = result.sparse_dims();
            let mut own = shapes[source.operand][operand.sparse_dims()].to_vec();
            if source.is_transposed {
                own.reverse();
            }
            // The result keeps the pattern only while it keeps the pattern's sizes.
            require_equal(&own, &shape[sparse_dims.clone()]);
        }
        let sources = |sizes: &[SymbolicSize]| sizes.iter().map(|size| size.source()).collect();
        let (batch, dense) =
            (sources(&shape[..sparse_dims.start]), sources(&shape[sparse_dims.end..]));
        Ok(Some(Inferred { call, pattern: source, batch, dense, guards: guards.take() }))
    }
}
